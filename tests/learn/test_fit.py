import pickle
import tomllib

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import cohortveil
from benchmarks.one_hot import one_hot, standard_layout
from cohortveil.data.load import load_cohort
from cohortveil.data.schema import Column, Source
from cohortveil.errors import InputError
from cohortveil.learn.export.model_file import describe
from cohortveil.learn.families.boosting import from_scikit_learn, from_xgboost
from cohortveil.learn.families.trees import TreeEnsemble
from cohortveil.learn.features.layout import MatrixLayout
from cohortveil.learn.fit import fit
from cohortveil.learn.sgd.calibration import _LineLearner
from cohortveil.learn.sgd.linear import LinearLearner
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.learn.sgd.preconditioning import _MeanLearner
from cohortveil.outcomes.binary import Binary
from cohortveil.privacy.histograms import NoisyHistograms
from cohortveil.privacy.noise import Randomness
from tests.learn.tables import cohort_of, planned, recipe_with, records

CORE_RECIPES = [
    recipe_with(),
    recipe_with(epsilon=1),
    recipe_with(kind="mlp"),
    recipe_with(kind="mlp", epsilon=2),
    recipe_with(kind="boosting"),
]


@pytest.fixture(scope="module")
def cohort():
    return cohort_of(records(6000))


@pytest.fixture(scope="module")
def held_back():
    return cohort_of(records(6000, seed=1))


def plain_auroc(training, testing):
    layout = standard_layout(training)
    plain = LogisticRegression(C=0.03, max_iter=500).fit(one_hot(layout, training), training.labels)
    return roc_auc_score(testing.labels, plain.decision_function(one_hot(layout, testing)))


@pytest.mark.parametrize(
    "recipe",
    [*CORE_RECIPES, recipe_with(epsilon=1, batch_size=200), recipe_with(epsilon=1, epochs=3)],
)
def test_defaults_learn_and_are_calibrated(recipe, cohort, held_back):
    model = fit(cohort, recipe, "patient", 0)
    risks = pickle.loads(pickle.dumps(model)).predict(held_back)
    assert roc_auc_score(held_back.labels, risks) > plain_auroc(cohort, held_back) - 0.025
    assert risks.mean() == pytest.approx(held_back.labels.mean(), abs=0.025)
    assert bool(model.guarantee) == recipe.private


def test_the_private_default_on_real_stays(shared):
    study = tomllib.loads((shared / "studies/diabetes130.toml").read_text())
    context = {"folder": shared / "studies"}
    cohort = load_cohort(
        Source.model_validate(study["data"], context=context),
        {name: Column.model_validate(at, context=context) for name, at in study["columns"].items()},
        Binary(**study["outcome"]),
    ).generalized(study["strategies"]["baseline"]["generalize"])
    members = (np.random.default_rng(11).random(cohort.patient_count) < 0.5)[cohort.patients]
    training, testing = cohort.take(members), cohort.take(~members)
    labels, figures = testing.labels, []
    for seed in range(5):
        risks = fit(training, recipe_with(epsilon=1), "patient", seed).predict(testing)
        ece = abs(np.bincount((risks * 10).astype(int), labels - risks)).sum() / len(labels)
        figures.append((roc_auc_score(labels, risks), ece, np.mean((labels - risks) ** 2)))
    auroc, ece, brier = np.mean(figures, axis=0)
    assert auroc > plain_auroc(training, testing) - 0.015
    assert ece < 0.015
    assert brier < labels.var()


def test_a_seed_repeats_and_secret_noise_does_not(cohort):
    first, again, secret, other = (
        fit(cohort, recipe_with(epsilon=1), "patient", seed).predict(cohort)
        for seed in (0, 0, None, None)
    )
    assert np.array_equal(first, again)
    assert not np.allclose(secret, other)


@pytest.mark.parametrize("unit", ["patient", "record"])
def test_the_count_is_as_noisy_as_its_mechanism_says_and_decides_the_rest(unit, cohort):
    exact = {"patient": 6000, "record": len(cohort)}
    model = fit(cohort, recipe_with(noise=1, batch_size=100, epochs=1), unit, 0)
    units, sgd = model.guarantee.units, model.guarantee.mechanism("dp-sgd")
    assert 0 < abs(units - exact[unit]) < 150
    assert (sgd.sampling_rate, sgd.steps) == (100 / units, -(-units // 100))
    recipe = recipe_with(epsilon=1)
    plans = [planned(recipe, 600, unit, seed=seed) for seed in range(100)]
    assert np.std([it.units for it in plans]) == pytest.approx(plans[0].count.noise, rel=0.2)


def test_nothing_in_a_private_model_follows_from_the_exact_count(cohort, monkeypatch):
    """With all noisy figures held fixed, one more patient must change nothing at all."""
    monkeypatch.setattr(
        NoisyHistograms, "noisy", lambda _, counts, weight=1: 3000.0 / (1 + np.arange(len(counts)))
    )
    for learner in (LinearLearner, _LineLearner, _MeanLearner):
        monkeypatch.setattr(learner, "gradient_sum", lambda self, *_: np.ones(len(self.parameters)))
    monkeypatch.setattr(Randomness, "add_noise", lambda *_: None)
    first, second = (
        describe(fit(cohort.take(cohort.patients < size), recipe_with(epsilon=1), "patient", None))
        for size in (3000, 3001)
    )
    assert first == second


def test_a_delta_beyond_the_reach_of_the_noise_is_refused(cohort):
    with pytest.raises(InputError, match="at least 1e-10"):
        fit(cohort, recipe_with(epsilon=1, delta=1e-15), "patient", 0)


def test_given_hyperparameters_are_used_exactly_and_nothing_is_added(cohort):
    recipe = recipe_with(
        kind="mlp", hidden=(3, 2), optimizer="sgd", learning_rate=0.01, batch_size=600, epochs=2,
        clip=1.5, noise=1.1, calibrate=False, public_count=6000,
    )  # fmt: skip
    model = fit(cohort, recipe, "patient", 0)
    tuning = model.tuning
    sgd = model.guarantee.mechanism("dp-sgd")
    assert (tuning.learning_rate, tuning.clip, sgd.noise, sgd.steps) == (
        0.01,
        1.5,
        1.1,
        20,
    )
    assert tuning.momentum == tuning.average == tuning.weight_decay == 0
    assert [len(layer.bias) for layer in model.scorer.layers] == [3, 2, 1]
    assert (model.head.slope, model.head.intercepts) == (1, (0,))


@pytest.mark.parametrize("recipe", CORE_RECIPES)
def test_extreme_values_give_finite_risks(recipe):
    table = records(1500)
    lab = table["lab"].scatter([0, 1, 2, 3], [np.inf, -np.inf, 1e30, 1e300])
    cohort = cohort_of(table.with_columns(lab))
    risks = fit(cohort, recipe, "patient", 0).predict(cohort)
    assert roc_auc_score(cohort.labels, risks) > 0.6


@pytest.mark.parametrize("recipe", CORE_RECIPES)
@pytest.mark.parametrize("rows", ["one", "negatives", "blank"])
def test_degenerate_training_sets_still_give_risks(recipe, rows, cohort):
    lab = cohort.fields["lab"].numbers[cohort.codes("lab")]
    chosen = {"one": np.arange(1), "negatives": ~cohort.labels, "blank": np.isnan(lab)}[rows]
    risks = fit(cohort.take(chosen), recipe, "patient", 0).predict(cohort)
    assert ((risks > 0) & (risks < 1)).all()


def test_a_declared_range_clips_inputs():
    table = records(1500)
    model = fit(
        cohort_of(table, lab={"type": "number", "range": (7.3, 7.5)}), recipe_with(), "patient", 0
    )
    risks = [
        model.predict(cohort_of(table.with_columns(lab=value), lab={"type": "number"}))
        for value in (7.4, 7.5, 99.0)
    ]
    assert np.array_equal(risks[1], risks[2])
    assert not np.allclose(risks[0], risks[1])


def test_declared_values_are_known_however_rare():
    wards = ("ICU", "Medical", "Surgical", "Day", "Burns")
    model = fit(cohort_of(records(), ward={"values": wards}), recipe_with(epsilon=1), "patient", 0)
    assert "burns" in model.layout.vocabularies[0].keys


def test_declared_codes_match_in_any_spelling():
    code = {"type": "icd10", "values": ("E119", "e11.4", "I10")}
    model = fit(cohort_of(records(), code=code), recipe_with(epsilon=1), "patient", 0)
    assert model.layout.vocabularies[1].keys[:3] == ("e11.9", "e11.4", "i10")


@pytest.mark.parametrize("library", ["scikit-learn", "xgboost"])
def test_forests_equal_their_library(library, cohort, held_back):
    layout = MatrixLayout.of(cohort)
    if library == "xgboost":
        classifier, convert = pytest.importorskip("xgboost").XGBClassifier(), from_xgboost
    else:
        classifier, convert = HistGradientBoostingClassifier(max_iter=30), from_scikit_learn
    classifier.fit(layout.ordinal(cohort), cohort.labels)
    matrix = layout.ordinal(held_back)
    matrix[::7, 0] = np.nan
    trees = TreeEnsemble.joined([tree for (tree,) in convert(classifier)])
    risks = 1 / (1 + np.exp(-trees.logits(matrix)[:, 0]))
    np.testing.assert_allclose(risks, classifier.predict_proba(matrix)[:, 1], atol=1e-5)


def test_the_matrix_matches_values_by_text_and_ignores_unseen_ones():
    table = pl.DataFrame({"patient": [1, 2, 3], "lab": [1.0, 3.0, None], "ward": ["a", "b", None]})
    table = table.with_columns(age=50, code=pl.lit("I10"), died=pl.Series([0, 1, 0]))
    layout = MatrixLayout(parts=standard_layout(cohort_of(table)).parts[1:3])
    other = cohort_of(table.with_columns(ward=pl.Series(["B", "0", None])))
    assert one_hot(layout, other).toarray().tolist() == [
        [-1, 0, 0, 1, 0],
        [1, 0, 0, 0, 0],
        [0, 1, 0, 0, 1],
    ]
    np.testing.assert_array_equal(layout.ordinal(other), [[1, 1], [3, np.nan], [np.nan, 2]])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "boosting", "epsilon": 1}, "'epsilon' does not apply to kind 'boosting'"),
        ({"hidden": [4]}, "'hidden' does not apply"),
        ({"clip": 1}, "'clip' needs 'epsilon' or 'noise'"),
        ({"epsilon": 1, "noise": 1}, "not both"),
        ({"noise": 0}, "noise"),
        ({"noise": 1, "clip": float("inf")}, "clip"),
        ({"optimizer": "adam", "momentum": 0.5}, "momentum"),
        ({"kind": "torch", "module": "no_function"}, "file.py:function"),
        ({"epsilom": 1}, "Did you mean 'epsilon'"),
    ],
)
def test_bad_recipes(settings, cause):
    with pytest.raises(ValueError, match=cause):
        recipe_with(**settings)


def test_no_records(cohort):
    with pytest.raises(InputError, match="no records"):
        fit(cohort.take(np.zeros(len(cohort), bool)), recipe_with(), "patient", 0)


def test_phases_take_the_steps_that_were_paid_for_and_no_more(monkeypatch):
    random, descents, descend = np.random.default_rng(0), [], TrainingPlan.descend
    X = random.uniform(64, 128, (1500, 30))

    def spy(plan, learner, tuning, randomness):
        descents.append((plan.steps, plan.noise, tuning.clip))
        descend(plan, learner, tuning, randomness)

    monkeypatch.setattr(TrainingPlan, "descend", spy)
    model = cohortveil.PrivateClassifier(settings={"calibrate": False}).fit(X, X[:, 0] > 96)
    paid = model.guarantee_.mechanism("dp-sgd")
    assert len(descents) > 2
    assert sum(steps for steps, _, _ in descents) == paid.steps
    assert all(noise == paid.noise and clip for _, noise, clip in descents)
    assert next(iter(model.importance_)) == "x0"
