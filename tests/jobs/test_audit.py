import json
import sqlite3
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import cohortveil
from cohortveil.errors import InputError
from cohortveil.jobs.audit.records import AuditInput
from cohortveil.jobs.execution.context import read_input
from cohortveil.jobs.execution.workers import Workers
from cohortveil.study.file import load_study

INPUTS = ["ward", "age", "lab", "smoker"]
STUDY = {
    "study": {"bootstrap": 100},
    "data": {"patient": "id"},
    "columns": {
        "ward": {"role": "quasi", "type": "category"},
        "age": {"role": "quasi", "type": "age"},
        "lab": {"role": "feature", "type": "number"},
        "smoker": {"role": "sensitive", "type": "category"},
    },
    "outcome": {"column": "y"},
    "risk": {"query_budgets": [], "reference_models": 4},
}


def make_table(records=16_000):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": np.arange(records) * 3 // 4,
            "ward": random.choice(["A", "B", "C"], records),
            "age": random.integers(20, 90, records),
            "lab": random.normal(size=records).round(3),
            "smoker": random.choice(["yes", "no"], records),
        }
    )
    truth = expit(table.lab + (table.smoker == "yes") - 1.5)
    outcomes = (random.random(records) < truth).astype(int)
    return table.assign(y=outcomes, truth=truth, member=table.id % 2)


def trained(classifier, table):
    encode = make_column_transformer((OneHotEncoder(), ["ward", "smoker"]), remainder="passthrough")
    members = table[table.member == 1]
    return make_pipeline(encode, classifier).fit(members[INPUTS], members.y)


def audit(table, study=STUDY, **given):
    return cohortveil.audit(study, table, member="member", workers=1, **given)


def outcomes(results):
    return {verdict.analysis: verdict.outcome for verdict in results.verdicts}


def summary(results, analysis="membership"):
    return next(verdict.summary for verdict in results.verdicts if verdict.analysis == analysis)


def figure(results, method, metric="auroc", group="all", analysis="membership", unit="patient"):
    wanted = analysis, method, metric, group, unit
    (row,) = (
        row
        for row in results.measures
        if (row.analysis, row.method, row.metric, row.group, row.unit) == wanted
    )
    return row


def is_stand_in(results):
    return figure(results, None, "reference_models", unit=None).details["surrogate"]


def read(table, study=STUDY, *barred):
    return AuditInput.of(read_input(load_study(study), table, Workers()), "member", *barred)


@pytest.fixture(scope="module")
def table():
    return make_table()


@pytest.fixture(scope="module")
def forest(table):
    return trained(RandomForestClassifier(10), table)


def test_second_audit_in_a_folder_reuses_nothing_of_the_first(table, forest, tmp_path):
    """The first model is also a pipeline, has no random_state, and gives risks of 0 and 1."""
    first = cohortveil.audit(STUDY, table, tmp_path, member="member", model=forest, workers=2)
    assert (outcomes(first)["membership"], outcomes(first)["attribute"]) == ("exposed", "exposed")
    assert not is_stand_in(first)
    modest = trained(LogisticRegression(max_iter=500), table)
    second, alone = audit(table, model=modest, out=tmp_path), audit(table, model=modest)
    assert outcomes(second) == {
        "membership": "not_detected",
        "extraction": "exposed",
        "attribute": "not_detected",
        "contents": "not_detected",
    }
    written = json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
    assert [row["value"] for row in written["measures"] if row["analysis"] != "cost"] == [
        row.value for row in alone.measures if row.analysis != "cost"
    ]


def test_scores_alone_expose_a_model_with_an_odd_number_of_stand_ins(table, forest):
    study = STUDY | {"risk": STUDY["risk"] | {"reference_models": 3}}
    scored = table.assign(risk=forest.predict_proba(table[INPUTS])[:, 1])
    results = audit(scored, study | {"limits": {"membership_auroc": 0.6}}, score="risk")
    assert outcomes(results)["membership"] == "exposed"
    assert outcomes(results)["attribute"] == "undetermined"
    assert is_stand_in(results)
    assert "surrogate" in summary(results)
    assert figure(results, "lira").low > 0.6
    assert results.exceeded


def test_function_gets_only_the_studys_inputs(table, forest):
    def predict(cells):
        assert list(cells.columns) == INPUTS
        return forest.predict_proba(cells)

    study = STUDY | {"columns": STUDY["columns"] | {"Member": {"role": "feature"}}}
    results = audit(table, study, model=predict)
    assert outcomes(results)["membership"] == "exposed"
    assert is_stand_in(results)


class FitsOnce(LogisticRegression):
    def fit(self, inputs, labels, weights):
        return super().fit(inputs, labels, weights)


def test_recipe_that_cannot_be_refitted_gets_stand_ins(table):
    members = table[table.member == 1]
    model = FitsOnce().fit(members[["lab"]], members.y, members.age)
    assert is_stand_in(audit(table, model=model))


@pytest.mark.parametrize("is_input", [False, True])
@pytest.mark.parametrize("given", ["model", "score"])
def test_after_a_split_by_time_only_a_model_that_memorizes_is_exposed(is_input, given):
    table = make_table(6000)
    table = table.assign(day=table.id, member=(table.id < 2700).astype(int))
    table["y"] |= np.random.default_rng(1).random(6000) < table.day / 30_000  # a drift
    study = STUDY | {"columns": STUDY["columns"] | {"day": {"role": "feature", "type": "number"}}}
    inputs, members = ["age", "lab", *["day"] * is_input], table[table.member == 1]
    found = []
    for classifier in (
        RandomForestClassifier(10, random_state=0),
        LogisticRegression(max_iter=999),
    ):
        model = classifier.fit(members[inputs], members.y)
        scored = table.assign(risk=model.predict_proba(table[inputs])[:, 1])
        results = audit(scored, study, **{given: model if given == "model" else "risk"})
        found.append(outcomes(results)["membership"])
    assert found == ["exposed", "undetermined"]
    assert "without the model" in summary(results)


def test_a_guarantee_that_an_attack_beats_is_no_proof(table):
    study = STUDY | {"strategies": {"none": {}}, "risk": STUDY["risk"] | {"reference_models": 2}}
    small = table[:3000]
    private, leaky = (
        cohortveil.train(
            study | {"models": {"it": recipe}}, small[small.member == 1], workers=1
        ).model
        for recipe in ({"epsilon": 1}, {"kind": "boosting", "min_leaf": 1, "trees": 60})
    )
    assert audit(small, model=private).verdicts[0].basis == "guarantee"
    forged = audit(small, model=replace(leaky, guarantee=private.guarantee)).verdicts[0]
    assert (forged.outcome, forged.reason) == ("exposed", "beats_bound")
    by_rows = private.guarantee.model_copy(update={"by_patient_id": False})
    assert audit(small, model=replace(private, guarantee=by_rows)).verdicts[0].basis == "attacks"


@pytest.mark.parametrize("risks", [lambda table: 0.5, lambda table: 1 - table.truth])
def test_risks_that_do_not_predict_the_outcome_clear_nothing(table, risks):
    results = audit(table.assign(risk=risks), score="risk")
    assert outcomes(results)["membership"] == "undetermined"
    assert "don't predict" in summary(results)


def test_equal_scores_tie_and_200_non_members_cannot_measure_the_far_tail():
    results = audit(make_table(400).assign(id=np.arange(400), risk=1.0), score="risk")
    assert figure(results, "confidence").value == 0.5
    assert figure(results, "confidence", "tpr_at_0.1pct").details["note"] == "not measurable"
    no_true_positives = figure(results, "confidence", "tpr_at_1pct")
    assert no_true_positives.value is None or no_true_positives.high > 0


def test_one_positive_record_breaks_no_reference_model():
    table = make_table(300).assign(y=lambda table: (table.index == 2).astype(int))
    results = audit(table, model=trained(LogisticRegression(max_iter=500), table))
    assert outcomes(results)["membership"] == "undetermined"
    json.loads(results.to_json(), parse_constant=pytest.fail)


def test_inputs_that_the_study_leaves_out_clear_nothing(table):
    model = trained(LogisticRegression(max_iter=500), table)
    columns = {name: column for name, column in STUDY["columns"].items() if name != "lab"}
    results = audit(table, STUDY | {"columns": columns}, model=model)
    assert outcomes(results)["extraction"] == "undetermined"
    assert "could not use 1 of" in summary(results, "extraction")


@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx"])
def test_own_private_model_file(name, table, tmp_path):
    if onnx := name.endswith("onnx"):
        pytest.importorskip("onnx")
        pytest.importorskip("onnxruntime")
    study = STUDY | {"strategies": {"bands": {"generalize": {"age": 10}}}}
    cohortveil.train(study, table[table.member == 1], tmp_path, onnx=onnx, workers=1)
    results = audit(table, model=str(tmp_path / name))
    assert outcomes(results)["membership"] == "not_detected"
    assert not is_stand_in(results)
    assert figure(results, "pld", "epsilon", analysis="privacy").value <= 1
    risks = cohortveil.predict(tmp_path / "model.safetensors", table[table.member == 0])
    brier = np.mean((risks - table.y[table.member == 0]) ** 2)
    assert figure(results, None, "brier", analysis="utility", unit=None).value == pytest.approx(
        brier
    )


def test_an_epsilon_for_records_meets_no_limit_for_patients():
    table, limited = make_table(1_000), STUDY | {"limits": {"epsilon": 2}}
    by_record = limited | {"study": STUDY["study"] | {"unit": "record"}}
    model = cohortveil.train(by_record, table[table.member == 1], workers=1).model
    assert not audit(table, by_record, model=model).exceeded
    (reason,) = audit(table, limited, model=model).exceeded
    assert "protects a record" in reason


@pytest.mark.parametrize(
    "spellings", [(False, True), (0.0, 1.0), ("No", " YES"), ("test", "Train"), ("false", "1")]
)
def test_member_spellings(table, spellings):
    spelled = table.assign(member=[spellings[side] for side in table.member])
    assert list(read(spelled).members("member")) == list(table.member == 1)


def test_patients_on_both_sides_are_refused_with_their_count(table):
    mixed = table.assign(member=table.member.where(~table.index.isin([0, 8, 16]), 1))
    with pytest.raises(InputError, match=r"^3 of the patients"):
        audit(mixed, score="truth")


@pytest.mark.parametrize(
    ("column", "cell"),
    [("member", "secret"), ("member", ""), ("truth", "secret"), ("truth", "1.5"), ("truth", "nan")],
)
def test_unreadable_cell_is_placed_but_not_shown(table, tmp_path, column, cell):
    broken = table.astype({column: str})
    broken.loc[5, column] = cell
    broken.to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(InputError, match=f"Column '{column}', line 7 .*expected") as caught:
        audit(tmp_path / "table.csv", score="truth")
    assert "secret" not in str(caught.value)


def test_bad_requests_are_refused(table):
    with pytest.raises(InputError, match="every record"):
        audit(table.assign(member=1), score="truth")
    with pytest.raises(InputError, match="no column 'risk'"):
        audit(table, score="risk")
    with pytest.raises(InputError, match="outcome column"):
        audit(table, score="Y")
    with pytest.raises(InputError, match=r"\[outcome\]"):
        audit(table, STUDY | {"outcome": None}, score="truth")


def test_score_column_is_never_a_feature(table):
    columns = STUDY["columns"] | {"truth": {"role": "feature", "type": "number"}}
    assert read(table, STUDY | {"columns": columns}, "truth").cohort.inputs == tuple(INPUTS)


def test_query_that_shuffles_its_rows_stays_aligned(table, tmp_path, monkeypatch):
    database = sqlite3.connect(tmp_path / "records.db")
    table.assign(truth=table.y).to_sql("records", database, index=False)
    database.close()
    monkeypatch.setenv("RECORDS_URL", f"sqlite:///{tmp_path / 'records.db'}")
    query = {"query": "SELECT * FROM records ORDER BY random()", "url_variable": "RECORDS_URL"}
    records = read(None, STUDY | {"data": STUDY["data"] | query})
    assert list(records.scores("truth")) == list(records.cohort.labels)


def test_default_xgboost_on_half_of_diabetes130_is_exposed(shared):
    xgboost = pytest.importorskip("xgboost")
    study = load_study(shared / "studies" / "diabetes130.toml")
    with zipfile.ZipFile(study.data.path) as archive, archive.open(study.data.member) as file:
        table = pd.read_csv(file, low_memory=False)
    patients, _ = pd.factorize(table.patient_nbr)
    table["member"] = (np.random.default_rng(0).random(patients.max() + 1) < 0.5)[patients]
    kept = {name: column for name, column in study.columns.items() if column.role != "identifier"}
    inputs = table[list(kept)].astype(
        {name: "category" for name, column in kept.items() if column.type != "number"}
    )
    model = xgboost.XGBClassifier(enable_categorical=True, n_jobs=1)
    model.fit(inputs[table.member], table.readmitted[table.member] == "<30")
    quick = study.model_copy(update={"risk": load_study(STUDY).risk})
    results = audit(table, quick, model=model)
    assert outcomes(results)["membership"] == "exposed"
    assert figure(results, "best").value >= 0.58
    assert figure(results, "best", group="outcome=positive").value >= 0.80
    scored = table.assign(risk=model.predict_proba(inputs)[:, 1])
    assert outcomes(audit(scored, quick, score="risk"))["membership"] == "exposed"


@pytest.mark.parametrize("seed", range(3))
def test_a_formula_that_only_suits_the_members_site_is_not_exposed(seed):
    table = make_table(3000).sample(frac=1, random_state=seed).assign(id=np.arange(3000))
    table["member"] = (table.age < 50 + 10 * np.random.default_rng(seed).random(3000)).astype(int)
    table["risk"] = expit(table.lab - 1 + 0.15 * (table.age - 55).clip(0))
    assert outcomes(audit(table, score="risk"))["membership"] == "undetermined"


def test_a_private_classifier_is_audited_with_its_guarantee(table):
    small = table[:2000]
    members = small[small.member == 1]
    model = cohortveil.PrivateClassifier(patient="id").fit(members[["id", *INPUTS]], members.y)
    results = audit(small, STUDY | {"limits": {"epsilon": 1, "membership_auroc": 0.6}}, model=model)
    assert (results.verdicts[0].basis, results.exceeded) == ("guarantee", ())
