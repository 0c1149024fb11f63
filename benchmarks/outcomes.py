"""What epsilon 1 costs for each kind of outcome, and how long `train` takes."""

import time
import tomllib
import warnings

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sksurv.datasets import load_flchain
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import kaplan_meier_estimator

import cohortveil
from benchmarks.harness import SHARED, markdown_table
from cohortveil.data.load import load_cohort
from cohortveil.learn.fit import fit
from cohortveil.learn.recipe import DescentRecipe
from cohortveil.outcomes.registry import task_from
from cohortveil.outcomes.task import Truth

SPLITS, HORIZONS = 5, [365, 1825, 3650]
OUTCOMES = {
    "Binary": {"column": "readmitted", "positive": "<30"},
    "Classes": {"column": "readmitted", "type": "classes"},
    "Number": {"column": "time_in_hospital", "type": "number"},
    "Survival": {
        "column": "readmitted", "positive": "<30", "type": "survival", "time": "time_in_hospital",
        "horizons": [3, 7],
    },
}  # fmt: skip


def section() -> str:
    with warnings.catch_warnings(action="ignore"):
        return "\n\n".join(["## Outcomes", _flchain(), _diabetes()])


def _flchain():
    X, y = load_flchain()
    X = X.drop(columns="chapter").astype({"flc.grp": float, "sample.yr": float})
    coding = make_column_transformer(
        (OneHotEncoder(drop="first"), make_column_selector(dtype_include="category")),
        remainder=make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
    )
    found = []
    for seed in range(SPLITS):
        train = np.random.default_rng(seed).random(len(X)) < 0.8
        ours = cohortveil.PrivateSurvival(horizons=HORIZONS, random_state=seed)
        models = ours, make_pipeline(coding, CoxPHSurvivalAnalysis(alpha=1.0))
        scores = [it.fit(X[train], y[train]).score(X[~train], y[~train]) for it in models]
        times, left = kaplan_meier_estimator(y["death"][~train], y["futime"][~train])
        seen = 1 - left[np.searchsorted(times, HORIZONS, "right") - 1]
        found.append([*scores, *(ours.predict_risk(X[~train]).mean(axis=0) - seen)])
    ours, cox, *errors = np.mean(found, axis=0)
    header = ["C-index, epsilon 1", "Cox", "Mean risk less Kaplan-Meier, at 1, 5 and 10 years"]
    row = [f"{ours:.3f}", f"{cox:.3f}", ", ".join(f"{it:+.3f}" for it in errors)]
    return (
        f"Survival on scikit-survival's `flchain`, 7,874 people, as a mean of {SPLITS} splits that "
        "hold back a fifth. Cox's model takes the numbers as they are. The targets are 0.01 of "
        f"C-index and 0.02 of risk.\n\n{markdown_table(header, [row])}"
    )


def _diabetes():
    path = SHARED / "studies/diabetes130.toml"
    whole, rows = cohortveil.load_study(path), []
    levels = tomllib.loads(path.read_text())["strategies"]["baseline"]["generalize"]
    columns = {name: it for name, it in whole.columns.items() if name != "time_in_hospital"}
    for name, outcome in OUTCOMES.items():
        study = {"data": whole.data, "columns": columns, "outcome": task_from(outcome)}
        study["strategies"] = {"baseline": {"generalize": levels}}
        cohort = load_cohort(whole.data, columns, study["outcome"]).generalized(levels)
        seconds = []
        for _ in range(2):
            started = time.perf_counter()
            cohortveil.train(study)
            seconds.append(time.perf_counter() - started)
        kept = f"{_gain_kept(cohort, name):.0%}" if name != "Survival" else ""
        rows.append([name, kept, f"{min(seconds):.1f} s"])
    return (
        "On diabetes130: readmission within 30 days, its three classes, and the length of stay. "
        "The gain is a plain linear model's over a constant, in log loss or squared error, with "
        f"half of the patients held back and as a mean of {SPLITS} splits. The target is 85%. "
        "`train` is timed through the API, as the best of 2, with a made-up survival outcome."
        f"\n\n{markdown_table(['Outcome', 'Gain kept at epsilon 1', '`train`'], rows)}"
    )


def _gain_kept(cohort, name):
    gains = []
    for seed in range(SPLITS):
        members = (np.random.default_rng(seed).random(cohort.patient_count) < 0.5)[cohort.patients]
        training, testing = cohort.take(members), cohort.take(~members)
        recipes = DescentRecipe(epsilon=1.0), DescentRecipe()
        answers = [fit(training, it, "patient", seed).predict(testing) for it in recipes]
        truth = Truth.of(testing)
        private, plain, constant = (
            np.mean((it - truth.values) ** 2 if name == "Number" else -np.log(truth.chances(it)))
            for it in (*answers, truth.constant())
        )
        gains.append([constant - private, constant - plain])
    return np.divide(*np.mean(gains, axis=0))
