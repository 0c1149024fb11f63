import numpy as np
import pytest

from cohortveil.privacy.tradeoff import tradeoff


@pytest.mark.parametrize(("epsilon", "delta"), [(0, 0), (1, 1e-5), (2, 0.1), (5000, 1e-5)])
def test_the_bound_is_the_curve_of_randomized_response(epsilon, delta):
    # With chance delta the mechanism confesses. Otherwise it lies with odds of 1 to e^epsilon.
    lie = (1 - delta) * np.exp(-np.logaddexp(0, epsilon))
    fprs, tprs = [0, lie, 1 - delta, 1], [delta, 1 - lie, 1, 1]
    at = np.geomspace(1e-4, 0.7, 10)
    area, points = tradeoff(epsilon, delta, at)
    assert area == pytest.approx(np.trapezoid(tprs, fprs))
    assert points == pytest.approx(np.interp(at, fprs, tprs))
