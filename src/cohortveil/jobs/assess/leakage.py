"""A model that is too good to be true, and the columns that make it so."""

from collections.abc import Sequence

import numpy as np

from cohortveil.arrays import BoolArray, FloatArray
from cohortveil.attacks.target import Probe, Target
from cohortveil.data.cohort import Cohort
from cohortveil.findings import Findings, Measure
from cohortveil.stats.ranking import roc_counts

IMPLAUSIBLE_AUROC = 0.95
_WORTH_ASKING, _SURELY_ABOVE = 0.9, 0.85
_MOST_RECORDS, _MOST_NAMED, _SHARE_OF_STRONGEST = 4_000, 5, 0.15


def probe_importance(target: Target) -> Probe:
    """Permutation importance (Breiman 2001): the log loss added by shuffling each input."""
    held_back = np.flatnonzero(~target.scored.members)
    labels, risks = target.cohort.labels[held_back], target.scored.risks[held_back]
    if target.run or not target.predict or not _auroc(labels, risks) >= _WORTH_ASKING:
        return {}
    random = np.random.default_rng(target.seed)
    records = target.cohort.take(random.permutation(held_back)[:_MOST_RECORDS])
    shuffled = (
        records.with_codes({name: random.permutation(records.codes(name))})
        for name in records.inputs
    )
    losses = np.array([_log_loss(records.labels, target.predict(it)) for it in shuffled])
    return {"added_loss": losses - _log_loss(records.labels, target.predict(records))}


def leakage_findings(cohort: Cohort, utility: Sequence[Measure], probe: Probe) -> Findings:
    area = next((it for it in utility if (it.metric, it.group) == ("auroc", "all")), None)
    if not area or (area.value or 0) < IMPLAUSIBLE_AUROC or (area.low or 1) < _SURELY_ABOVE:
        return Findings()
    added = probe.get("added_loss", np.zeros(0))
    strongest = (it for it in np.argsort(-added)[:_MOST_NAMED] if added[it] > 0)
    columns = [
        cohort.inputs[it] for it in strongest if added[it] >= _SHARE_OF_STRONGEST * max(added)
    ]
    return Findings(
        (Measure("utility", "implausible_auroc", area.value, details={"columns": columns}),)
    )


def _auroc(labels: BoolArray, risks: FloatArray) -> float:
    counts = roc_counts(labels, risks)
    pairs = int(counts.positives[-1]) * int(counts.negatives[-1])
    return float(np.trapezoid(counts.positives, counts.negatives)) / pairs if pairs else np.nan


def _log_loss(labels: BoolArray, risks: FloatArray) -> float:
    return -float(np.log(np.clip(np.where(labels, risks, 1 - risks), 1e-6, None)).mean())
