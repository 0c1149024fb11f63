"""A synthetic table is like its source, and reads like it."""

import itertools
import json

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import cohortveil
from cohortveil.stats.marginals import Marginals, common_cells
from cohortveil.stats.transfer import rank_auroc
from cohortveil.synthesis.table.plan import plan_synthesis


@pytest.fixture(scope="module")
def synthesized(read):
    def rows(settings, table, seed=0):
        study, cohort = read(settings, table)
        return plan_synthesis(cohort, study.synthesis, seed=seed).synthesize()

    return rows


def variation(one, other, columns):
    shares = [it.group_by(columns).agg(share=pl.len() / len(it)) for it in (one, other)]
    both = shares[0].join(shares[1], columns, "full", nulls_equal=True)
    return (both["share"].fill_null(0) - both["share_right"].fill_null(0)).abs().sum() / 2


def test_every_type_keeps_its_distribution_and_its_associations(synthesized, study_of, records):
    made = synthesized(study_of(synthesis={"epsilon": 4}), records).labels()
    assert made.columns == list(study_of()["columns"])
    assert len(made) == pytest.approx(len(records), rel=0.05)
    real = records.with_columns(pl.col("drugs").replace("", None))
    for name in ("sex", "department", "drugs", "zip", "readmitted"):
        assert variation(made, real, [name]) < 0.05, name
    assert made["diagnosis"].is_in(["I10"]).mean() == pytest.approx(
        real["diagnosis"].is_in(["I10"]).mean(), abs=0.015
    )
    ours, theirs = (
        it.select(
            pl.col("age", "creatinine").str.strip_suffix("+").cast(pl.Float64),
            pl.col("visit_date").str.to_date().to_physical(),
            aspirin=pl.col("drugs").str.contains("aspirin").fill_null(False),
        )
        for it in (made, real)
    )
    for name in ("age", "creatinine", "visit_date"):
        assert stats.ks_2samp(ours[name].drop_nulls(), theirs[name].drop_nulls()).statistic < 0.04
        assert ours[name].null_count() / len(ours) == pytest.approx(
            theirs[name].null_count() / len(theirs), abs=0.02
        )
    for name in ("creatinine", "aspirin"):
        found, wanted = (it.select(pl.corr("age", name)).item() for it in (ours, theirs))
        assert wanted > 0.3
        assert found == pytest.approx(wanted, abs=0.08)
    assert made["creatinine"].str.contains(r"^\d+(\.\d\d?)?$").all()


def test_repeat_visitors_do_not_bias_a_rate(synthesized):
    """A tenth of the patients have half of the records, and most of the outcomes."""
    random, visits = np.random.default_rng(0), np.tile([1] * 9 + [9], 2_000)
    patients = np.repeat(np.arange(len(visits)), visits)
    died = random.random(len(patients)) < np.where(visits[patients] > 1, 0.5, 0.1)
    table = pl.DataFrame({"id": patients, "y": died * 1, "x": random.choice(["a", "b"], len(died))})
    columns = {"x": {"role": "feature"}, "y": {"role": "sensitive"}}
    settings = {"data": {"patient": "id"}, "columns": columns, "outcome": {"column": "y"}}
    assert synthesized(settings, table).cohort.labels.mean() == pytest.approx(0.3, abs=0.02)


def test_the_adult_targets_are_met(synthesized, shared):
    reference = json.loads((shared / "reference" / "synthesis.json").read_text())
    assert "15,081" in reference["data"]
    table = pl.read_csv(shared / "data" / "adult" / "adult.csv", separator=";", infer_schema=False)
    training, test, outcome = table[::2], table[1::2], "salary-class"
    settings = {
        "columns": {it.name: {"role": "feature", "values": sorted(set(it))} for it in table},
        "outcome": {"column": outcome, "positive": ">50K"},
        "synthesis": {"delta": 1e-5},
    }
    figures = []
    for seed in range(5):
        made = synthesized(settings, training, seed).labels()
        model = make_pipeline(
            OneHotEncoder(handle_unknown="ignore"), LogisticRegression(max_iter=500)
        )
        model.fit(made.drop(outcome), made[outcome])
        sets = (map(list, itertools.combinations(table.columns, size)) for size in (2, 3))
        figures.append(
            [
                *(np.mean([variation(made, training, it) for it in each]) for each in sets),
                roc_auc_score(test[outcome], model.decision_function(test.drop(outcome))),
            ]
        )
    pairs, triples, auroc = np.mean(figures, axis=0)
    assert pairs <= 0.039
    assert triples <= 0.095
    assert auroc >= 0.873


def test_the_studys_own_conventions_read_it_again(tmp_path):
    size, random = 6_000, np.random.default_rng(0)
    version = random.choice(["9", "10"], size)
    table = pl.DataFrame(
        {
            "병동": random.choice(["내과", "=SUM(A1)"], size),
            "days": random.integers(0, 100 * 365, size),
            "weight": [f"{it:.1f}".replace(".", ",") for it in random.normal(70, 10, size)],
            "seen": [f"{it:02}/03/2020" for it in random.integers(1, 29, size)],
            "code": np.where(version == "9", "4280", "I509"),
            "version": version,
            "died": random.choice(["Tot", "Lebt"], size, p=[0.3, 0.7]),
        }
    )
    (tmp_path / "source.csv").write_bytes(table.write_csv(separator="|").encode("cp949"))
    study = {
        "data": {"encoding": "cp949", "delimiter": "|", "decimal": ",", "date_order": "dmy"},
        "columns": {
            "병동": {"role": "quasi"},
            "days": {"role": "quasi", "type": "age", "unit": "days"},
            "weight": {"role": "feature", "type": "number"},
            "seen": {"role": "feature", "type": "date"},
            "code": {"role": "feature", "type": "icd", "version": "version"},
        },
        "outcome": {"column": "died", "positive": "Tot"},
        "synthesis": {"epsilon": 20},
    }
    cohortveil.synthesize(study, tmp_path / "source.csv", tmp_path / "out")
    file = tmp_path / "out" / "synthetic.csv"
    made = pl.read_csv(file, separator="|", encoding="cp949", decimal_comma=True)
    assert set(made.columns) == set(table.columns)
    assert set(made["병동"]) == {"내과", "'=SUM(A1)"}
    assert set(made["died"]) == {"Tot", "Lebt"}
    assert made["weight"].mean() == pytest.approx(70, abs=1)
    assert made["days"].median() == pytest.approx(50 * 365, rel=0.1)
    assert made["days"].max() < 91 * 365.25
    assert made["seen"].str.starts_with("2020-03").mean() > 0.95
    assert made["code"].is_in(["428.0", "I50.9"]).mean() > 0.99
    assert made.filter(code="428.0")["version"].unique().to_list() == [9]
    assert cohortveil.risk(study, file).provenance["input"]["records"] == len(made)


ODD_COLUMNS = {
    "empty number": ("number", [None]),
    "empty date": ("date", [None]),
    "empty category": ("category", [None]),
    "empty code": ("icd10", [None]),
    "constant": ("number", ["5"]),
    "zero": ("number", ["0"]),
    "huge": ("number", ["1e25", "-1e25", "3"]),
    "tiny": ("number", ["1e-12", "2e-12"]),
    "negative": ("number", ["-3.5", "-2.25", "-100"]),
    "censored": ("number", ["<0.1", "0.5", "0.7", ">100"]),
    "bands": ("age", ["20-29", "30-39", "80-89", "95"]),
    "oldest": ("age", ["95"]),
    "months": ("date", ["2020-01", "2020-02", "2021-07"]),
    "other": ("category", ["Other", "other", "*", "x"]),
    "all different": ("category", [f"v{it}" for it in range(3_000)]),
    "all rare codes": ("icd9", [f"{it:03}" for it in range(1, 999)]),
}


@pytest.mark.parametrize("names", [list(ODD_COLUMNS), ["empty number"], ["all different"]])
def test_odd_columns_give_a_table_that_the_study_can_read(names, read, tmp_path):
    table = pl.DataFrame(
        pl.Series(name, ODD_COLUMNS[name][1], pl.String).sample(
            3_000, with_replacement=True, seed=n
        )
        for n, name in enumerate(names)
    ).with_row_index()
    study = {"columns": {name: {"role": "feature", "type": ODD_COLUMNS[name][0]} for name in names}}
    made = cohortveil.synthesize(study, table, tmp_path).table
    assert made.columns == names
    assert len(read(study, tmp_path / "synthetic.csv")[1]) == len(made) > 2_500
    if "constant" in names:
        assert made["constant"].mode().item() == 5
        assert made["oldest"].mode().item() == 90


def test_the_boards_figures_agree_with_plain_ones(study_of, read, records):
    names = ["sex", "zip", "readmitted"]
    study = study_of()
    study["columns"] = {name: study["columns"][name] for name in names}
    tables = records.head(500), records.tail(700)
    cohorts = [read(study, it)[1] for it in tables]
    one, other = map(Marginals.of, cohorts, common_cells(cohorts, 10), (11, 11))
    singles, pairs = one.distances(other)
    assert singles == pytest.approx({it: variation(*tables, [it]) for it in names})
    assert pairs == pytest.approx({it: variation(*tables, list(it)) for it in pairs})
    scores, labels = (
        records["age"].cast(int).to_numpy(),
        (records["readmitted"] == "yes").to_numpy(),
    )
    assert rank_auroc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))
