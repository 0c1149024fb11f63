import pytest

from cohortveil import InputError, load_study

COLUMNS = {"columns": {"age": {"role": "quasi", "type": "age"}}}
WITH_OUTCOME = COLUMNS | {"outcome": {"column": "died"}}


def test_defaults_are_three_strategies_and_two_models():
    study = load_study(WITH_OUTCOME)
    assert (study.study.unit, study.study.runs, study.study.bootstrap) == ("patient", 6, 1500)
    assert list(study.all_strategies) == ["baseline", "enhanced", "suppressed"]
    assert study.all_models["plain"].kind == "boosting"
    assert study.model(None)[1].epsilon == 1
    assert study.strategy(None)[1].k == 5


def test_without_an_outcome_no_model_applies():
    study = load_study(COLUMNS)
    assert study.all_models == {}
    with pytest.raises(InputError, match=r"\[outcome\]"):
        study.model(None)


def test_every_problem_is_reported_at_once_with_suggestions():
    with pytest.raises(InputError) as error:
        load_study(COLUMNS | {"study": {"rnus": 3}, "strategies": {"a": {"generalise": {}}}})
    assert "study: unknown key 'rnus'. Did you mean 'runs'?" in str(error.value)
    assert "strategies.a: unknown key 'generalise'. Did you mean 'generalize'?" in str(error.value)


def test_lists_become_one_model_for_each_combination():
    models = {"dp": {"epsilon": [0.5, 2], "clip": [0.1, 1]}, "sigma": {"noise": [1.5], "clip": 1}}
    swept = load_study(WITH_OUTCOME | {"models": models}).all_models
    assert {name: (it.epsilon, it.noise, it.clip) for name, it in swept.items()} == {
        "dp epsilon=0.5 clip=0.1": (0.5, None, 0.1),
        "dp epsilon=0.5 clip=1": (0.5, None, 1),
        "dp epsilon=2 clip=0.1": (2, None, 0.1),
        "dp epsilon=2 clip=1": (2, None, 1),
        "sigma noise=1.5": (None, 1.5, 1),
    }


def test_a_file_from_notepad_reads_like_a_clean_one(study):
    clean = load_study(study)
    study.write_bytes(b"\xef\xbb\xbf" + study.read_bytes().replace(b"\n", b"\r\n"))
    assert load_study(study) == clean
    assert clean.data.path == study.parent / "records.csv"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[columns\n", "not valid TOML.*line 1"),
        ("# 연구\n".encode("cp949"), "not UTF-8"),
        (b"", "columns"),
        (b"[columns]\na = { role = 'quasi' }\n[strategies.source]\nk = 2", "table as it is"),
    ],
)
def test_a_broken_file_names_its_cause(study, content, cause):
    study.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_study(study)
