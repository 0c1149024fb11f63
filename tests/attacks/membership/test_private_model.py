import pytest

import cohortveil
from cohortveil.attacks.membership.attacks import ATTACKS


def test_the_private_default_on_real_stays_stays_under_its_bound(shared, tmp_path):
    study = cohortveil.load_study(shared / "studies" / "diabetes130.toml")
    results = cohortveil.train(study, ledger=tmp_path / "ledger.json", workers=1)
    (verdict,) = (it for it in results.verdicts if it.analysis == "membership")
    assert (verdict.outcome, verdict.basis) == ("not_detected", "guarantee")
    bounds = {row.details["fpr"]: row.value for row in results.select(metric="roc_bound")}
    assert bounds[0.01] == pytest.approx(0.0186, abs=0.0002)
    curves = results.select(metric="roc", unit="patient")
    assert len(curves) > 20
    assert all(row.low <= bounds[row.details["fpr"]] for row in curves)
    (area,) = results.select(metric="auroc_bound")
    for method in ATTACKS:
        (row,) = results.select(method=method, metric="auroc", unit="patient", group="all")
        assert row.high < area.value
