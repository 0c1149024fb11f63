"""A trial: one model fitted, asked about every record, and probed while it is at hand."""

from dataclasses import dataclass, field, replace

import numpy as np

from cohortveil.arrays import BoolArray
from cohortveil.attacks.attribute.probe import probe_attribute
from cohortveil.attacks.extraction.probe import probe_extraction
from cohortveil.attacks.target import Probe, Scored, Target
from cohortveil.jobs.assess.leakage import probe_importance
from cohortveil.jobs.execution.cost import Meter, StageCost


@dataclass(frozen=True, eq=False)
class Trial:
    scored: Scored
    """Answers on every source record, released or not."""
    extraction: Probe = field(default_factory=dict)
    attribute: Probe = field(default_factory=dict)
    importance: Probe = field(default_factory=dict)
    costs: tuple[StageCost, ...] = ()


def probe(target: Target, kept: BoolArray, meter: Meter) -> Trial:
    """Run the attacks that need to query the model, on the kept records."""
    attacked = replace(
        target, cohort=target.cohort.take(kept), scored=restricted(target.scored, kept)
    )
    with meter.stage("extraction"):
        extraction = probe_extraction(attacked)
    with meter.stage("attribute"):
        attribute = probe_attribute(attacked)
    return Trial(target.scored, extraction, attribute, probe_importance(target), tuple(meter.costs))


def restricted(scored: Scored, kept: BoolArray) -> Scored:
    return Scored(scored.members[kept], scored.risks[kept])


def derived_seed(seed: int, *path: int) -> int:
    """An independent seed for each task, which no other task or worker can affect."""
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0] >> 1)
