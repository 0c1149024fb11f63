"""The bootstrap beside a scikit-learn loop, and the membership audit beside SACRO-ML."""

import json
import subprocess
import tempfile
import time
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

import cohortveil
from benchmarks.harness import SHARED, best_seconds, markdown_table, peer_python
from cohortveil.attacks.membership.controls import check_controls
from cohortveil.attacks.membership.measure import measure_membership
from cohortveil.attacks.membership.splits import halves
from cohortveil.attacks.membership.subgroups import subgroups
from cohortveil.attacks.settings import Margins
from cohortveil.attacks.target import Scored
from cohortveil.data.demo import SYNTHETIC_STUDY
from cohortveil.data.load import load_cohort
from cohortveil.learn.features.layout import MatrixLayout
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.ranking import auroc

STUDY = SHARED / "studies" / "diabetes130.toml"
NULL_AUDITS = 200
SPLITS = 3

SACROML = """
import json, sys, time
import numpy as np
from sacroml.attacks.likelihood_attack import LIRAAttack
from sacroml.attacks.target import Target
from xgboost import XGBClassifier

data, model = np.load(sys.argv[1] + "/split.npz"), XGBClassifier()
model.load_model(sys.argv[1] + "/model.json")
x, y, members = data["x"], data["y"], data["members"]
target = Target(
    model=model, X_train=x[members], y_train=y[members], X_test=x[~members], y_test=y[~members]
)
attack = LIRAAttack(output_dir=sys.argv[1] + "/out", write_report=False)
start = time.perf_counter()
attack.attack(target)
seconds, (found,) = time.perf_counter() - start, attack.attack_metrics
print(json.dumps([attack.n_shadow_models, float(found["AUC"]), float(found["TPR@0.1%"]), seconds]))
"""


def bootstrap_table(records=100_000, patient_count=70_000, resamples=1_500):
    random = np.random.default_rng(0)
    patients = random.integers(patient_count, size=records)
    labels = random.random(records) < 0.11
    scores = 0.6 * labels + random.normal(size=records)

    def ours():
        resampler = Resampler.draw(patient_count, resamples, seed=0)
        return auroc(resampler, patients, labels, scores).interval()

    def loop():
        for _ in range(resamples):
            drawn = np.bincount(
                random.integers(patient_count, size=patient_count), None, patient_count
            )
            roc_auc_score(labels, scores, sample_weight=drawn[patients])

    fast, slow = best_seconds(ours), best_seconds(loop, repeats=1)
    row = [f"{fast:.3f} s", f"{slow:.1f} s", f"{slow / fast:,.0f}x", "50x"]
    return markdown_table(["cohortveil", "Loop over `roc_auc_score`", "Faster by", "Target"], [row])


def default_xgboost(stays=None, seed=0):
    """A study, its records as numbers, and default XGBoost fitted to half of the patients."""
    declared = tomllib.loads(STUDY.read_text())
    with zipfile.ZipFile(STUDY.parent / declared["data"]["path"]) as archive:
        source = pd.read_csv(archive.open(declared["data"]["member"]), na_filter=False, nrows=stays)
    columns = {
        name: {
            "role": column["role"],
            "type": "number" if column["type"] == "number" else "category",
        }
        for name, column in declared["columns"].items()
        if column["role"] != "identifier"
    }
    inputs = pd.DataFrame({name: pd.factorize(source[name], sort=True)[0] for name in columns})
    patients, ids = pd.factorize(source["patient_nbr"])
    members = (np.random.default_rng(seed).random(len(ids)) < 0.5)[patients]
    labels = (source["readmitted"] == "<30").astype(int)
    model = XGBClassifier().fit(inputs[members], labels[members])
    table = inputs.assign(
        patient=patients, early=labels, member=members, risk=model.predict_proba(inputs)[:, 1]
    )
    study = {"data": {"patient": "patient"}, "columns": columns, "outcome": {"column": "early"}}
    return study, table, model


def one_hot_xgboost(study, table):
    categories = [name for name, it in study["columns"].items() if it["type"] == "category"]
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), categories), remainder="passthrough"
    )
    members = table[table["member"]]
    inputs = members[list(study["columns"])]
    return make_pipeline(encoder, XGBClassifier()).fit(inputs, members["early"])


def figure(results, metric="auroc", method="best", unit="patient", **wanted):
    wanted = {"analysis": "membership", "group": "all"} | wanted
    (row,) = results.select(metric=metric, method=method, unit=unit, **wanted)
    return row.value


def outcome(results):
    (verdict,) = (it for it in results.verdicts if it.analysis == "membership")
    return verdict.outcome


def exposure_table():
    study, table, model = default_xgboost()
    with tempfile.TemporaryDirectory() as folder:
        private = cohortveil.train(STUDY, ledger=Path(folder) / "ledger.json")
    bound = figure(private, "auroc_bound", "epsilon_bound")
    audits = {
        "XGBoost, given the model": (
            cohortveil.audit(study, table, member="member", model=model),
            "0.58, 0.80, `exposed`",
        ),
        "XGBoost on one-hot inputs, given the model": (
            cohortveil.audit(study, table, member="member", model=one_hot_xgboost(study, table)),
            "0.58, 0.80, `exposed`",
        ),
        "XGBoost, given its scores": (
            cohortveil.audit(study, table, member="member", score="risk"),
            "`exposed`",
        ),
        "Private, epsilon 1": (private, f"Below its proven bound of {bound:.3f}"),
    }
    rows = [
        [
            title,
            f"{figure(results, method='confidence'):.3f}",
            f"{figure(results):.3f}",
            f"{figure(results, group='outcome=positive'):.3f}",
            f"`{outcome(results)}`",
            target,
        ]
        for title, (results, target) in audits.items()
    ]
    header = ["Model", "Confidence attack", "Best attack", "Among readmitted", "Outcome", "Target"]
    return markdown_table(header, rows)


def beside_sacroml(python, seed):
    """Each attack's number of models, AUROC, TPR at 0.1% FPR and seconds, on one split."""
    study, table, model = default_xgboost(20_000, seed)
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(f"{folder}/model.json")
        inputs = table[list(study["columns"])]
        np.savez(f"{folder}/split.npz", x=inputs, y=table["early"], members=table["member"])
        done = subprocess.run(
            [python, "-c", SACROML, folder], cwd=folder, capture_output=True, check=True
        )
    start = time.perf_counter()
    results = cohortveil.audit(study, table, member="member", model=model)
    seconds = time.perf_counter() - start
    models = figure(results, "reference_models", None, None)
    stages = ("reading", "scoring", "reference models", "membership")
    membership = sum(results.select(metric="seconds", method=it)[0].value for it in stages)
    ours = [
        [models, *(figure(results, it, "rmia", unit) for it in ("auroc", "tpr_at_0.1pct")), spent]
        for unit, spent in (("record", seconds), ("record", membership), ("patient", seconds))
    ]
    return [json.loads(done.stdout.splitlines()[-1]), *ours]


def sacroml_table():
    python = peer_python("sacroml", ["torch==2.13.0"], ["sacroml>=2,<3"])
    means = np.mean([beside_sacroml(python, seed) for seed in range(SPLITS)], axis=0)
    titles = (
        "SACRO-ML's LiRA, per record",
        "Our RMIA, per record",
        "The same, membership stages alone",
        "Our RMIA, per patient",
    )
    rows = [
        [title, f"{models:.0f}", f"{area:.3f}", f"{tpr:.2%}", f"{seconds:.1f} s"]
        for title, (models, area, tpr, seconds) in zip(titles, means, strict=True)
    ]
    ratios = means[1] / means[0]
    rows.append(
        ["Better by, per record and in all", "", "", f"{ratios[2]:.1f}x", f"{1 / ratios[3]:.1f}x"]
    )
    rows.append(["Target", "", "", "2x", "5x"])
    return markdown_table(["Attack", "Models", "AUROC", "TPR at 0.1% FPR", "Time"], rows)


def null_outcomes(audits, records=10_000):
    """Verdicts on an overfitted model, each with membership drawn afresh and at random."""
    study = cohortveil.load_study(SYNTHETIC_STUDY)
    table = cohortveil.synthetic_records(records, 0)
    cohort = load_cohort(study.data, study.columns, study.outcome, table)
    inputs, patients = MatrixLayout.of(cohort).ordinal(cohort), cohort.patients

    def fitted(members):
        model = HistGradientBoostingClassifier(early_stopping=False, random_state=0)
        model.fit(inputs[members], cohort.labels[members])
        return Scored(members, model.predict_proba(inputs)[:, 1])

    *references, target = map(fitted, halves(cohort.patient_count, 5, seed=0)[:, patients])
    options = {
        "settings": study.risk,
        "margins": Margins(),
        "resampler": Resampler.draw(cohort.patient_count, 0, seed=0),
        "controls": check_controls(cohort, Margins(), seed=0),
        "groups": subgroups(cohort, study.risk),
    }
    for seed in range(1, audits + 1):
        null = Scored(halves(cohort.patient_count, 1, seed)[0, patients], target.answers)
        found = measure_membership(
            cohort, [null], [references], cross_fitted=lambda: target, **options
        )
        yield found.verdicts[0].outcome


def null_table():
    outcomes = list(null_outcomes(NULL_AUDITS))
    kinds = ("exposed", "not_detected", "undetermined")
    row = [len(outcomes), *map(outcomes.count, kinds), "At most 5% `exposed`"]
    return markdown_table(["Audits", *(f"`{kind}`" for kind in kinds), "Target"], [row])


def section():
    return f"""## Auditing

A 95% BCa interval for the AUROC of 100,000 records, from 1,500 resamples of 70,000 patients. Our
time includes drawing the weights, sorting and the jackknife. The loop only computes its resamples.

{bootstrap_table()}

The per-patient AUROC of membership attacks on diabetes130. XGBoost has its default settings, is
trained on half of the patients, and takes categories as integer codes unless it says otherwise. The
private model is the one that `train` saves by default.

{exposure_table()}

Such a model on the first 20,000 stays, attacked by both tools with their defaults, as a mean of
{SPLITS} splits. SACRO-ML's time covers one attack and no report. Ours covers the whole `audit`:
seven membership attacks with intervals and subgroups, extraction and attribute inference.

{sacroml_table()}

Null audits of an overfitted model on 10,000 synthetic records, with the members drawn at random.

{null_table()}"""
