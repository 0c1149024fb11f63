"""`predict` at a receiving hospital: each row on its own, and none that is coded otherwise."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cohortveil
from cohortveil.data.load import code_records, load_cohort
from cohortveil.data.schema import Column, Outcome, Source
from cohortveil.errors import InputError, InputWarning
from cohortveil.learn.export.model_file import write_model
from cohortveil.learn.features.layout import Vocabulary
from cohortveil.learn.fit import fit
from cohortveil.learn.recipe import recipe_of

pytestmark = pytest.mark.filterwarnings("ignore::cohortveil.errors.InputWarning")
FIXTURES = Path(__file__).parent / "fixtures" / "format1"
TYPES = {
    "sex": "category",
    "ward": "category",
    "gravity": "number",
    "glucose": "number",
    "seen": "date",
}
RECIPES = {"trees": {"kind": "boosting"}, "plain": {}, "private": {"epsilon": 2}}


def records(count, seed):
    random = np.random.default_rng(seed)
    sex, ward = random.integers(1, 3, count), random.choice(3, count, p=[0.6, 0.25, 0.15])
    gravity, glucose = random.integers(1, 31, count), random.lognormal(4.8, 0.3, count).round()
    logit = sex + ward + gravity / 10 + glucose / 50 - 7
    days = np.datetime64("2019-01-01") + random.integers(0, 700, count)
    return pl.DataFrame(
        {
            "sex": sex,
            "ward": np.array(["Day", "Médecine", "ICU"])[ward],
            "gravity": [f"1.{it:03}" for it in gravity],
            "glucose": glucose.astype(int),
            "seen": pl.Series(days).dt.to_string("%d/%m/%Y"),
            "id": [f"{it:04}" for it in range(count)],
            "died": (random.logistic(size=count) < logit).astype(int),
        }
    ).cast(pl.String)


NEW = records(200, seed=1)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Saved as `train` saves them, from a file in CP1252."""
    folder = tmp_path_factory.mktemp("models")
    (folder / "old.csv").write_bytes(records(4000, 0).write_csv(separator="~").encode("cp1252"))
    columns = {name: Column(role="feature", type=kind) for name, kind in TYPES.items()}
    for name, given_keys in RECIPES.items():
        recipe = recipe_of(given_keys)
        source = Source(
            encoding="cp1252", delimiter="~", date_order="dmy" if recipe.private else None
        )
        cohort = load_cohort(
            source, columns, Outcome(column="died"), folder / "old.csv", private=recipe.private
        )
        model = replace(fit(cohort, recipe, "patient", 0), seeded=False, spelling=source.spelling())
        with (folder / name).open("wb") as file:
            write_model(model, file)
    return {name: folder / name for name in RECIPES}


@pytest.fixture(params=RECIPES)
def model(request, models):
    return models[request.param]


@pytest.fixture
def predict(command, tmp_path):
    def predict(model, content, *options):
        content = content.write_csv() if isinstance(content, pl.DataFrame) else content
        (tmp_path / "new.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        status, printed, error = command("predict", model, tmp_path / "new.csv", *options)
        assert (status, bool(printed)) in ((0, True), (2, False)), error
        return None if status else pl.read_csv(io.StringIO(printed), infer_schema=False), error

    return predict


def test_a_comma_in_another_row_changes_no_risk(model):
    row = NEW[0].with_columns(gravity=pl.lit("1.005"), seen=pl.lit("03/04/2019"))
    (alone,) = cohortveil.predict(model, row)
    states_its_mark = cohortveil.load_model(model).columns["gravity"].decimal
    for column in ("glucose", "gravity") if states_its_mark else ("glucose",):
        company = pl.concat([NEW[1].with_columns(pl.lit("1,5").alias(column)), row])
        assert cohortveil.predict(model, company)[1] == pytest.approx(alone, rel=1e-6)
    typed = row.with_columns(gravity=1.005, seen=pl.date(2019, 4, 3))
    assert cohortveil.predict(model, typed)[0] == alone


ODD = {
    "gravity": ["1.005", "1,5", "1,005", "<1.001", None],
    "glucose": ["1.200", "99,5", "NA", "120"],
    "seen": ["03/04/2019", "2019-04-03", "9999-12-31"],
    "ward": ["icu", "ICU", "Moon", None],
}


@settings(max_examples=12)
@given(
    st.lists(
        st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in ODD.items()}),
        min_size=2,
        max_size=4,
    ),
    st.sampled_from(list(RECIPES)),
    st.randoms(),
)
def test_a_rows_risk_is_the_same_in_any_company_and_order(models, changes, name, random):
    model = cohortveil.load_model(models[name])
    rows = [row | change for row, change in zip(NEW.to_dicts(), changes, strict=False)]

    def risks(rows):
        try:
            scored = cohortveil.predict(
                model, pl.DataFrame(rows, NEW.schema), keep="id", force=True
            )
        except InputError:
            return {}
        return dict(scored.rows())

    alone = {key: risk for row in rows for key, risk in risks([row]).items()}
    rows = [row for row in rows if row["id"] in alone] + NEW[10:14].to_dicts()
    together = risks(random.sample(rows, len(rows)))
    assert not together or alone == pytest.approx({key: together[key] for key in alone}, rel=1e-6)


def test_records_written_in_another_locale(predict, model):
    expected, _ = predict(model, NEW)
    german = NEW.with_columns(
        pl.col("gravity").str.replace(r"\.", ","), glucose=pl.col("glucose") + ",0"
    )
    american = NEW.with_columns(pl.col("seen").str.replace("(..)/(..)", "${2}/${1}"))
    for table, option, value in ((german, "--decimal", ","), (american, "--date-order", "mdy")):
        assert option in predict(model, table)[1]
        assert predict(model, table, option, value)[0].equals(expected)


def test_the_encoding_is_the_files_and_not_the_models(predict, model):
    expected, error = predict(model, NEW)
    assert (expected.columns, error) == (["risk"], "")
    western = NEW.write_csv(separator="~").encode("cp1252")
    assert "--encoding" in predict(model, western)[1]
    assert predict(model, western, "--encoding", "cp1252")[0].equals(expected)
    assert expected["risk"].cast(float).to_list() == pytest.approx(cohortveil.predict(model, NEW))


@pytest.mark.parametrize("count", [12, 200])
@pytest.mark.parametrize(
    "change",
    [
        pl.col("sex").replace({"1": "M", "2": "F"}),
        pl.col("ward").replace({"Day": "D", "ICU": "I", "Médecine": "M"}),
        (pl.col("glucose").cast(float) / 18).round(1),
        pl.col("gravity").cast(float) * 1000,
    ],
    ids=lambda change: change.meta.output_name(),
)
def test_records_coded_otherwise_are_refused_by_column(predict, model, change, count):
    table, name = NEW[:count].with_columns(change), change.meta.output_name()
    risks, error = predict(model, table)
    assert risks is None
    assert [it for it in TYPES if f"'{it}'" in error] == [name]
    assert "--force" in error
    risks, warning = predict(model, table, "--force")
    assert (risks.height, f"Warning: Column '{name}'" in warning) == (count, True)


def test_other_patients_are_not_another_coding(model):
    loaded = cohortveil.load_model(model)
    sick = NEW.sort(pl.col("glucose").cast(int)).tail(20)
    later = NEW.with_columns(pl.col("seen").str.replace("20..$", "2031"))
    lone = NEW[0].with_columns(ward=pl.lit("Moon"), glucose=pl.lit("900"))
    for table in (
        NEW.filter(sex="1"),
        NEW.filter(sex="2"),
        NEW.filter(ward="Day"),
        sick,
        later,
        lone,
    ):
        assert len(cohortveil.predict(loaded, table)) == table.height
    with pytest.warns(InputWarning, match="'glucose' has far higher numbers"):
        cohortveil.predict(loaded, lone)


def test_every_risk_can_be_matched_to_its_row(predict, models):
    header, *rows = (
        NEW[:3].with_columns(id=pl.Series(["007", "=1+1", "a,b"])).write_csv().splitlines()
    )
    text = "\n".join(
        [header, rows[0], "", header, rows[1], ",,,,,,", rows[2], "", "1,,,,,,", ",,,,,,"]
    )
    scored, error = predict(models["private"], text, "--keep", "id", "--keep", "seen")
    assert scored.columns == ["id", "seen", "risk"]
    assert scored["id"].to_list() == ["007", "'=1+1", None, "a,b", None]
    assert scored["risk"][0, 1, 3].equals(predict(models["private"], NEW[:3])[0]["risk"])
    assert error.splitlines() == [
        "Warning: Skipped 3 blank rows of new.csv: lines 3, 8, 10.",
        "Warning: Skipped 1 repeated header of new.csv: line 4.",
        "Warning: 1 record(s) of new.csv got a risk without any input, first on line 6.",
    ]


def test_no_records_get_no_risks(predict, model):
    assert predict(model, NEW[:0], "--keep", "id")[0].shape == (0, 2)


def test_a_category_that_only_its_punctuation_hides_is_told_of(predict, model):
    table = NEW.with_columns(NEW["ward"].scatter(0, "ICU."))
    assert "Column 'ward' has 1 record(s) whose category is unknown" in predict(model, table)[1]


def test_signs_that_fall_short_of_a_refusal_are_told_of(predict, models):
    # Two records in five stay among the training values.
    spread = pl.col("glucose").cast(int) * pl.Series([1, 10, 10, 1, 10] * 40)
    for change, warning in (
        (pl.col("sex").replace({"1": "0"}), "'sex' has an unknown category in"),
        (pl.lit(None, pl.String).alias("ward"), "'ward' has no value in any record"),
        (spread, "'glucose' has far higher numbers"),
    ):
        table = NEW.with_columns(change).sort("sex", descending=True)[:150]
        assert f"Warning: Column {warning}" in predict(models["trees"], table)[1]


def test_numbers_around_zero_have_no_ratio_to_warn_of(recwarn):
    excess = np.random.default_rng(0).normal(0, 3, 2000).round(1)
    table = pl.DataFrame({"excess": excess, "died": (excess > 1).astype(int)})
    columns = {"excess": Column(role="feature", type="number")}
    cohort = load_cohort(Source(), columns, Outcome(column="died"), table)
    model = fit(cohort, recipe_of({}), "patient", 0)
    for shift in (-1, 0, 1):
        cohortveil.predict(model, table[:100].with_columns(pl.col("excess") + shift))
    assert not [it for it in recwarn if it.category is InputWarning]


def test_a_remedy_is_an_option_also_beside_another_option(predict, models):
    table = NEW.with_columns(seen=pl.lit("07/31/2019"))
    assert "with --date-order" in predict(models["plain"], table, "--decimal", ".")[1]


def test_errors_name_every_missing_column(predict, models):
    for table in (NEW.drop("sex", "seen"), NEW.select("id", "died")):
        _, error = predict(models["trees"], table, "--keep", "mrn")
        assert all(f"'{name}'" in error for name in ("sex", "seen", "mrn"))


def test_a_format_1_model_refuses_an_open_cell_and_takes_the_convention(predict):
    model, table = FIXTURES / "model.safetensors", pl.read_csv(FIXTURES / "scored.csv")[:1]
    risks, error = predict(model, table.with_columns(lab=pl.lit("7,360")))
    assert (risks, "Column 'lab', line 2" in error, "--decimal" in error) == (None, True, True)
    risks, _ = predict(model, table.with_columns(lab=pl.lit("7,360")), "--decimal", ",")
    assert float(risks.item()) == pytest.approx(table["model"].item(), rel=1e-5)


@pytest.mark.parametrize(
    ("grouping", "stored", "code"),
    [
        (None, "i10.x", "I10X"),
        ("chapter", "c00-d48", "C16"),
        ("chapter", "v00-y98", "W19"),
        ("block", "a92-a99", "A97"),
        ("block", "z77-z99", "Z79.4"),
    ],
)
def test_a_format_1_vocabulary_keeps_the_codes_that_it_named(grouping, stored, code):
    columns = {"code": Column(role="feature", type="icd10")}
    cohort = code_records(pl.DataFrame({"code": [code, "Z85"]}), columns)
    vocabulary = Vocabulary(column="code", grouping=grouping, keys=("j", stored), heights=(1, 1))
    assert vocabulary.positions(cohort.fields["code"])[cohort.codes("code")].tolist() == [1, -1]
