"""Every family learns every outcome, within its clip, and is the same after saving."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.special import log_softmax
from sklearn.model_selection import cross_val_score
from sksurv.datasets import load_flchain
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import kaplan_meier_estimator

import cohortveil
from cohortveil.learn.export.model_file import describe, load_export, load_model, write_model
from cohortveil.learn.export.onnx_file import write_onnx
from cohortveil.learn.features.design import Design, Examples
from cohortveil.learn.fit import fit
from cohortveil.learn.recipe import recipe_of
from cohortveil.learn.sgd.linear import LinearLearner, clipped_total
from cohortveil.learn.sgd.network import NetworkLearner, network_in
from cohortveil.outcomes import losses
from cohortveil.outcomes.task import Truth
from cohortveil.outcomes.utility import skill_on
from cohortveil.privacy.noise import Randomness
from cohortveil.stats.bootstrap import Resampler
from tests.outcomes.conftest import cohort_of, every_outcome, stays

LEAST_SKILL = {"binary": 0.69, "classes": 0.63, "number": 0.2, "survival": 0.67}
RECIPES = [
    {},
    {"epsilon": 2.0},
    {"kind": "mlp", "epsilon": 2.0},
    {"kind": "boosting"},
    {"kind": "xgboost", "depth": 2, "trees": 30},
    {"kind": "torch", "hidden": [], "epsilon": 2.0, "epochs": 3, "batch_size": 400},
]


@pytest.mark.parametrize("kind", ["classes", "number", "survival"])
@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_a_model_learns_and_survives_its_files(table, kind, recipe, tmp_path):
    if recipe.get("kind") in ("torch", "xgboost"):
        pytest.importorskip(recipe["kind"])
    model = fit(cohort_of(kind, table), recipe_of(recipe), "patient", 1)
    other = cohort_of(kind, stays(seed=1))
    answers, truth = model.predict(other), Truth.of(other)
    resampler = Resampler.draw(other.patient_count, 0, 0)
    assert skill_on(other, answers, np.ones(len(other), bool), resampler).value > LEAST_SKILL[kind]
    usual = truth.constant()[0]
    shown = slice(0, 5) if kind == "survival" else ...
    assert answers.mean(axis=0)[shown] == pytest.approx(usual[shown], rel=0.1, abs=0.035)
    object.__setattr__(model, "seeded", False)
    with (tmp_path / "m.safetensors").open("wb") as file:
        write_model(model, file)
    assert load_model(tmp_path / "m.safetensors").predict(other) == pytest.approx(answers)
    if recipe.get("kind") != "torch":
        pytest.importorskip("onnxruntime")
        with (tmp_path / "m.onnx").open("wb") as file:
            write_onnx(model, file)
        assert load_export(tmp_path / "m.onnx").predict(other) == pytest.approx(answers, abs=1e-3)


def loss_of(loss, logits, targets):
    first, second, logit = targets[:, 0], targets[:, 1], logits[:, 0]
    if loss == losses.LOGISTIC:
        return np.logaddexp(0, logit) - first * logit
    if loss == losses.SQUARED:
        return (logit - 4 * first) ** 2 / 8
    if loss == losses.HAZARD:
        dying = np.where(second > 0, 1 - np.exp(-np.exp(logit) * second), 1)
        return np.exp(logit) * first - np.log(dying)
    return -log_softmax(logits, axis=1)[np.arange(len(first)), first.astype(int)] * (first >= 0)


@pytest.mark.parametrize("hidden", [(), (3,)])
@pytest.mark.parametrize("loss", range(4))
def test_clipped_sums_agree_with_each_patients_own_gradient(loss, hidden):
    random, outputs = np.random.default_rng(loss), 3 if loss == losses.SOFTMAX else 1
    dense, indicators = random.normal(size=(40, 2)), random.random((40, 3)) < 0.4
    first = [
        random.integers(0, 2, 40),
        random.normal(size=40),
        random.random(40),
        random.integers(-1, 3, 40),
    ]
    targets = losses.as_targets(first[loss], random.random(40) * (random.random(40) < 0.5))
    owners, matrix = random.integers(0, 12, 40), np.hstack([dense, indicators])
    design = Design(dense, sparse.csr_array(indicators.astype(np.float32)))
    examples = Examples.grouped(design, targets, owners, loss, outputs)
    is_simple = not hidden and outputs == 1
    learner = (
        LinearLearner(examples) if is_simple else NetworkLearner(examples, hidden, Randomness(0))
    )
    learner.parameters[:] = random.normal(0, 0.5, len(learner.parameters))

    def by_patient(parameters):
        values = matrix
        for depth, (weights, bias) in enumerate(network_in(parameters, examples, hidden).layers):
            values = (np.maximum(values, 0) if depth else values) @ weights + bias
        return np.bincount(owners, loss_of(loss, values, targets.astype(float)))

    at, steps = learner.parameters.astype(float), 1e-6 * np.eye(len(learner.parameters))
    own = np.array([by_patient(at + it) - by_patient(at - it) for it in steps]).T / 2e-6
    expected = (own / np.maximum(np.linalg.norm(own, axis=1, keepdims=True), 1)).sum(axis=0)
    assert learner.gradient_sum(np.arange(examples.units), 1.0) == pytest.approx(expected, abs=1e-3)
    assert clipped_total(own, np.arange(len(own) + 1), 1.0) == pytest.approx(expected)


@pytest.mark.parametrize("loss", range(4))
def test_pytorch_descends_the_same_losses(loss):
    torch = pytest.importorskip("torch")
    logits = torch.randn(6, 3 if loss == losses.SOFTMAX else 1, requires_grad=True)
    targets = losses.as_targets([0, 1, 1, 0, 1, 0], [0, 0.2, 0, 1, 0.01, 0])
    losses.torch_loss(torch, loss, logits, torch.tensor(targets)).backward()
    expected = losses.derivatives(loss, logits.detach().numpy(), targets)
    assert logits.grad.numpy() == pytest.approx(expected, abs=1e-5)


@every_outcome
def test_one_patients_outcome_is_in_no_private_file(table, kind):
    odd = {"patient": -1, "grade": "ZQX", "days": 987654.0, "years": 987654.0}
    rows = pl.concat([table.head(1).with_columns(**{k: pl.lit(v) for k, v in odd.items()})] * 300)
    cohort = cohort_of(kind, pl.concat([table, rows], how="vertical_relaxed"))
    text = describe(fit(cohort, recipe_of({"epsilon": 1.0}), "patient", None))
    head = json.loads(text)["head"]
    assert "zqx" not in text.lower()
    assert head.get("classes", ["mild", "moderate", "severe"]) == ["mild", "moderate", "severe"]
    assert head.get("scale", 1) < 20


def test_a_linear_model_gives_the_true_hazard_ratio():
    table = stays(20_000)
    model = cohortveil.PrivateSurvival(None, horizons=[5]).fit(
        table["sex", "age", "marker", "noise"], table["died", "years"].to_numpy()
    )
    (sex,) = (it for it in model.effects_ if it["column"] == "sex")
    assert sex["effect"] == pytest.approx(2 if sex["value"] == "m" else 0.5, rel=0.07)
    for row in (it for it in model.effects_ if it["column"] == "marker"):
        assert np.log(row["effect"]) == pytest.approx(
            0.6 * (row["value"] - row["reference"]), abs=0.15
        )
    assert model.feature_importances_.argmin() == 3


@pytest.mark.parametrize("kind", ["mlp", "boosting"])
def test_other_models_say_which_inputs_matter(table, kind):
    model = cohortveil.PrivateRegressor(4.0 if kind == "mlp" else None, kind=kind, random_state=0)
    model.fit(table["noise", "sex", "age", "marker"], table["days"])
    assert (list(model.importance_)[-1], model.effects_) == ("noise", [])


def test_the_estimators_work_in_scikit_learn(table):
    X = table["sex", "age", "marker"].to_pandas()
    classifier = cohortveil.PrivateClassifier(
        classes=["Severe", "Mild", "Moderate"], random_state=0
    )
    assert cross_val_score(classifier, X, table["grade"].to_numpy(), cv=2).mean() > 0.46
    assert classifier.fit(X, table["grade"]).predict_proba(X).mean(axis=0) == pytest.approx(
        [(table["grade"] == it).mean() for it in classifier.classes_], abs=0.03
    )
    regressor = cohortveil.PrivateRegressor(random_state=0)
    assert cross_val_score(regressor, X, table["days"].to_numpy(), cv=2).mean() > 0.2
    with pytest.raises(cohortveil.InputError, match="labels in `classes`"):
        cohortveil.PrivateClassifier().fit(X, table["grade"])


def test_flchain_at_epsilon_1_is_close_to_cox():
    X, y = load_flchain()
    X = X.drop(columns="chapter").astype({"flc.grp": float, "sample.yr": float})
    coded = X.assign(sex=X.sex == "M", mgus=X.mgus == "yes").astype(float)
    coded, gaps, errors = (coded.fillna(coded.median()) - coded.mean()) / coded.std(), [], []
    for seed in range(5):
        train = np.random.default_rng(seed).random(len(X)) < 0.8
        ours = cohortveil.PrivateSurvival(horizons=[365, 1825, 3650], random_state=seed)
        ours.fit(X[train], y[train])
        cox = CoxPHSurvivalAnalysis(alpha=1.0).fit(coded[train], y[train])
        gaps.append(cox.score(coded[~train], y[~train]) - ours.score(X[~train], y[~train]))
        times, left = kaplan_meier_estimator(y["death"][~train], y["futime"][~train])
        seen = 1 - left[np.searchsorted(times, ours.horizons, "right") - 1]
        errors.append(ours.predict_risk(X[~train]).mean(axis=0) - seen)
    assert np.mean(gaps) < 0.01
    assert np.abs(np.mean(errors, axis=0)).max() < 0.02
