import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from cohortveil.attacks.additive import Basis, fit_logistic, gram, solve_ridge
from cohortveil.data.load import code_records
from cohortveil.data.schema import Column


@pytest.fixture
def problem(request):
    density = getattr(request, "param", 0.3)
    random = np.random.default_rng(0)
    features = random.normal(size=(400, 12)) * (random.random((400, 12)) < density)
    features[:, 5] = 0
    signal = features @ random.normal(size=12) - 1
    design = sparse.csr_array(np.column_stack([np.ones(400), features]))
    return design, features, signal + random.logistic(size=400)


@pytest.mark.parametrize("problem", [0.1, 0.3], ids=["sparse", "dense"], indirect=True)
def test_weighted_ridge_matches_scikit_learn(problem):
    design, features, target = problem
    weights = np.linspace(0.5, 2, len(target))
    ours = solve_ridge(gram(design, weights), (weights * target) @ design, 3.0)
    theirs = Ridge(3.0).fit(features, target, weights)
    assert ours == pytest.approx([theirs.intercept_, *theirs.coef_], abs=1e-6)


def test_logistic_matches_scikit_learn(problem):
    design, features, target = problem
    ours = fit_logistic(design, (target > 0).astype(float), 0.5)
    theirs = LogisticRegression(C=2, tol=1e-10).fit(features, target > 0)
    assert ours == pytest.approx([*theirs.intercept_, *theirs.coef_[0]], abs=0.01)


def test_logistic_with_one_class_stays_finite(problem):
    design, _, target = problem
    assert np.isfinite(fit_logistic(design, np.zeros(len(target)), 0.5)).all()


def test_looked_up_effects_equal_the_matrix_product_on_awkward_values():
    table = pl.DataFrame(
        {
            "lab": [1.5, None, 1e30, -3.0, 1.5, 7.0],
            "empty": [None] * 6,
            "code": ["E11.9", "E11.4", None, "I10", "E10", "I10"],
        }
    )
    types = {"lab": "number", "empty": "number", "code": "icd10"}
    columns = {name: Column(role="feature", type=kind) for name, kind in types.items()}
    cohort = code_records(table, columns)
    basis = Basis.of(cohort, cohort.inputs, 100)
    values = basis.values(cohort)
    design = basis.design(values)
    weights = np.random.default_rng(0).normal(size=design.shape[1])
    assert np.isfinite(design.data).all()
    assert basis.effects(weights)[values].sum(axis=1) == pytest.approx(design @ weights)
