"""How near a synthetic table lies to its source. It is for the board, and decides nothing."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np
import polars as pl

from cohortveil.data.cohort import Cohort
from cohortveil.data.parse.values import commonest_spellings
from cohortveil.findings import SMALLEST_NAMED_GROUP, Findings, Measure
from cohortveil.stats.marginals import Marginals, common_cells
from cohortveil.stats.transfer import transfer_aurocs
from cohortveil.synthesis.naming import places
from cohortveil.synthesis.table.drawing import SyntheticTable

_CELLS = 10
_SAMPLED_RECORDS = 50_000
_WORST_PAIRS = 10
_MOST_COLUMN_DISTANCE = 0.25
_row = partial(Measure, "synthesis")


def spelled_alike(source: Cohort, synthetic: Cohort) -> Cohort:
    """The source with one spelling for each category: the synthetic table's, if it has one."""
    for name, field in source.fields.items():
        if field.column.type == "category" and not field.hierarchy:
            written = synthetic.fields[name].values
            known = pl.Series([*written, None], dtype=pl.String)[
                places(field.values, list(written))
            ]
            others = commonest_spellings(field.values, pl.ones(len(known), eager=True))
            source = source.recoded(name, known.fill_null(others))
    return source


def measure_likeness(real: Cohort, table: SyntheticTable, seed: int) -> Findings:
    made, records = table.cohort, len(real)
    sample = real.sample(_SAMPLED_RECORDS / records)
    rows = [_row("rows", len(made)), *_distances(real, sample, made, seed)]
    rows += [
        _row("pooled", share, group=f"column={name}", details={"column": name})
        for name, share in table.pooled.items()
        if share
    ]
    for name in real.task.columns if real.task else ():
        if made.fields[name].values.count() < 2 <= real.fields[name].values.count():
            rows.append(_row("unfit", 1.0, details={"reason": "lost_outcome", "column": name}))
    if table.visits:
        written = table.visits.shares @ np.asarray(table.visits.sizes)
        # More digits could count a few patients' records.
        rows.append(_row("shortfall", round(float(1 - written * real.patient_count / records), 2)))
    if real.outcome and real.inputs and _fewer_of_outcome(sample) >= SMALLEST_NAMED_GROUP:
        training = made.take(np.arange(min(len(made), _SAMPLED_RECORDS)))
        areas = transfer_aurocs(sample, training, seed)
        rows += map(
            lambda it, name: _row("model_auroc", it, method=name), areas, ("synthetic", "real")
        )
    return Findings(tuple(rows))


def usefulness(likeness: Findings) -> Findings:
    """A row that says so, if the table is useless."""
    found = {(it.metric, it.method): it.value for it in likeness.measures if it.group == "all"}
    area, real = found.get(("model_auroc", "synthetic")), found.get(("model_auroc", "real"))
    if (distance := found["column_distance", "synthetic"] or 0) > _MOST_COLUMN_DISTANCE:
        return Findings((_row("unfit", distance, details={"reason": "unlike"}),))
    if area is not None and real and real > 0.6 and area - 0.5 < (real - 0.5) / 2:
        return Findings((_row("unfit", area, details={"reason": "untrained", "real": real}),))
    return Findings()


def _distances(real: Cohort, sample: Cohort, made: Cohort, seed: int) -> Iterator[Measure]:
    """A fresh sample's distance is that between two halves, scaled to the tables' sizes."""
    ours, theirs = common_cells([real, made], _CELLS)
    source = Marginals.of(real, ours, _CELLS + 1)
    found = {"synthetic": source.distances(Marginals.of(made, theirs, _CELLS + 1))}
    side = np.random.default_rng(seed).integers(0, 2, sample.patient_count)[sample.patients] == 1
    halves = sample.take(side), sample.take(~side)
    if all(map(len, halves)):
        one, other = (Marginals.of(it, ours, _CELLS + 1) for it in halves)
        scale = math.sqrt((1 / len(real) + 1 / len(made)) / sum(1 / len(it) for it in halves))
        singles, pairs = one.distances(other)
        found["fresh"] = (
            {name: min(it * scale, 1) for name, it in singles.items()},
            {names: min(it * scale, 1) for names, it in pairs.items()},
        )
    found["shuffled"] = {}, source.distances(source.shuffled())[1]
    worst = sorted(found["synthetic"][1], key=lambda it: -found["synthetic"][1][it])[:_WORST_PAIRS]
    for method, (singles, pairs) in found.items():
        for metric, distances in (("column_distance", singles), ("pair_distance", pairs)):
            if distances:
                yield _row(metric, fmean(distances.values()), method=method)
        for name, distance in singles.items():
            row = _row("column_distance", distance, method=method, group=f"column={name}")
            yield replace(row, details={"column": name})
        for names in worst:
            row = _row("pair_distance", pairs[names], method=method, group="×".join(names))
            yield replace(row, details={"columns": list(names)})


def _fewer_of_outcome(sample: Cohort) -> int:
    """The patients in the outcome's smaller class."""
    return min(len(np.unique(sample.patients[sample.labels == it])) for it in (False, True))
