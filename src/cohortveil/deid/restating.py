"""Which columns restate a quasi-identifier, found from the values of a sample of patients.

Whoever knows a patient's quasi-identifiers also knows what follows from them, such as the month
of a date or the days between two. Records are sorted by one column, and if neighbours then differ
in another far less than random pairs do, the one predicts the other. Only pairs of different
patients count, since a date that one patient alone has would seem to predict all else.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from operator import or_
from weakref import WeakKeyDictionary

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import DRAW, Cohort
from cohortveil.data.engine import figures

SAMPLED_RECORDS, RARE_RECORDS = 10_000, 200
MOST_LEFT = 0.25
"""The share of random pairs' differences that neighbours may keep: a correlation near 0.97."""
MOST_LEFT_BY_SPAN = 0.4
"""Days between dates miss a length of stay by up to a day, since the dates have lost their hour."""
_CHANCE = 3.0
"""Among n differences, luck removes less than a share of this over the root of n."""
_YEAR = 365.25


@dataclass(frozen=True)
class Restatement:
    column: str
    of: tuple[str, ...]
    """The quasi-identifiers."""
    follows: bool = True
    """Whether it follows from them. If not, it is finer, and they follow from it."""
    beside: tuple[str, ...] = ()
    """Other columns without which it says nothing of them."""


_found: WeakKeyDictionary[Cohort, tuple[Restatement, ...]] = WeakKeyDictionary()


def restatements(cohort: Cohort) -> tuple[Restatement, ...]:
    """Found once for each cohort, since every strategy asks."""
    if cohort not in _found:
        is_needed = cohort.named("quasi") and cohort.named("feature", "sensitive")
        _found[cohort] = tuple(dict.fromkeys(_search(_sample(cohort)))) if is_needed else ()
    return _found[cohort]


def _sample(cohort: Cohort) -> Cohort:
    """Some patients, and more of those who differ from nearly all others in some column."""
    share = SAMPLED_RECORDS / len(cohort)
    sample = cohort.sample(share)
    counts = {name: np.bincount(sample.codes(name), minlength=1) for name in cohort.fields}
    unusual = [
        nw.col(name) != int(it.argmax())
        for name, it in counts.items()
        if it.sum() - it.max() < RARE_RECORDS and len(cohort.fields[name].values) > 1
    ]
    if share >= 1 or not unusual:
        return sample
    wanted = np.clip(SAMPLED_RECORDS / len(unusual), RARE_RECORDS / 5, RARE_RECORDS)
    totals = figures(cohort.frame, *(it.cast(nw.Int64).sum() for it in unusual))
    shares = (float(wanted / max(total, 1)) for total in totals)
    rare = (it & (nw.col(DRAW) < share) for it, share in zip(unusual, shares, strict=True))
    return cohort.sample(share, reduce(or_, rare))


def _search(sample: Cohort) -> Iterator[Restatement]:
    # A shuffle of the patients, so that their order says nothing of their values.
    patients = np.random.default_rng(0).permutation(sample.patient_count)[sample.patients]
    sample, patients = sample.take(order := patients.argsort(kind="stable")), patients[order]
    quasi, others = sample.named("quasi"), sample.named("feature", "sensitive")
    views = [(name, view) for name in quasi for view in _views(sample, name)]
    known = _Targets(patients, views)
    rest = _Targets(patients, [(name, it) for name in others for it in _views(sample, name, False)])
    direct = [Restatement(it, (name,)) for name, view in views for it in _below(rest.left_by(view))]
    yield from direct
    together = pl.DataFrame([sample.table[name] for name in quasi])
    tuples = together.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy()
    for other in _below(rest.left_by(tuples.astype(float))):
        if all(it.column != other for it in direct):
            yield Restatement(other, quasi)
    for other in others:
        predicted = _below(known.left_by(_views(sample, other, False)[0]))
        yield from (Restatement(other, (name,), follows=False) for name in predicted)
    yield from _by_spans(sample, _Targets(patients, [*known.views, *rest.views]))


def _by_spans(sample: Cohort, targets: "_Targets") -> Iterator[Restatement]:
    """A third column that is the difference of two: a length of stay, or a year of birth."""
    quasi = sample.named("quasi")
    days = {name: it for name in sample.fields if (it := _days(sample, name)) is not None}
    alone = {name: targets.left_by(it) for name, it in days.items() if len(days) > 1}
    for first, second in combinations(days, 2):
        left = targets.left_by(days[first] - days[second])
        for third in _below(left, MOST_LEFT_BY_SPAN):
            if 2 * left[third] > min(alone[first][third], alone[second][third]):
                continue  # one of the two explains it without the other
            of = tuple(name for name in (first, second, third) if name in quasi)
            others = [name for name in (first, second, third) if name not in quasi]
            for name in others if of else ():
                yield Restatement(name, of, beside=tuple(it for it in others if it != name))


def _days(sample: Cohort, name: str) -> FloatArray | None:
    """Each record's value in days, if the column may be a time or an age."""
    field = sample.fields[name]
    numbers = field.numbers
    if numbers is None:
        numbers = field.values.cast(pl.Float64, strict=False).to_numpy()
    present = numbers[np.isfinite(numbers)]
    is_year = field.column.type != "date" and len(present) and (abs(present - 2000) < 250).all()
    if field.column.type == "age" or is_year:
        return numbers[sample.codes(name)] * _YEAR
    is_count_of_days = field.column.type == "number" and field.column.role == "quasi"
    return numbers[sample.codes(name)] if field.column.type == "date" or is_count_of_days else None


def _views(sample: Cohort, name: str, with_parts: bool = True) -> list[FloatArray]:
    """The column in its order, with NaN for blanks; where it is blank; and the parts of a date."""
    field, codes = sample.fields[name], sample.codes(name)
    blank = field.blanks[codes]
    views = [np.where(blank, np.nan, codes), *([blank.astype(float)] if blank.any() else [])]
    if with_parts and field.column.type == "date" and field.numbers is not None:
        dates = pl.Series(field.numbers[codes]).cast(pl.Int32, strict=False).cast(pl.Date).dt
        parts = dates.month().cast(pl.Int16) * 31 + dates.day(), dates.day(), dates.weekday()
        views += [part.cast(pl.Float64).to_numpy() for part in parts]
    return views


def _below(left: dict[str, float], most: float = MOST_LEFT) -> list[str]:
    return [name for name, share in left.items() if share <= most]


class _Targets:
    """Columns as ranks, side by side. Each patient's records are together."""

    def __init__(self, patients: IntArray, views: list[tuple[str, FloatArray]]) -> None:
        self.views, self._patients = views, patients
        ranks = [pl.Series(view).fill_nan(None).rank().cast(pl.Float32) for _, view in views]
        self._ranks = np.column_stack([rank.to_numpy() for rank in ranks])

    def left_by(self, view: FloatArray) -> dict[str, float]:
        """For each column, how much neighbours in a view differ, as a share of what others do."""
        order = view.argsort(kind="stable")[: np.isfinite(view).sum()]
        apart = self._patients[order[:-1]] != self._patients[order[1:]]
        first, second = order[:-1][apart], order[1:][apart]
        tied = view[first] == view[second]
        shares = self._left(first[tied], second[tied])
        if tied.sum() < 0.98 * len(tied):
            shares = np.minimum(shares, self._left(first, second))
        left: dict[str, float] = {}
        for (name, _), share in zip(self.views, shares, strict=True):
            left[name] = min(share, left.get(name, 1.0))
        return left

    def _left(self, first: IntArray, second: IntArray) -> FloatArray:
        """By whether ranks differ or by how far, whichever is less. 1 if luck could explain it."""
        ours, theirs = self._ranks[first], self._ranks[second]
        strangers = theirs[np.random.default_rng(0).permutation(len(second))]
        (near, differing, pairs), (far, unlike, random_pairs) = (
            _differences(ours, it) for it in (theirs, strangers)
        )
        with np.errstate(all="ignore"):
            left = np.minimum(near / far, differing / unlike) * random_pairs / pairs
            evidence = unlike * np.minimum(pairs / random_pairs, 1)
            return np.where(left <= 1 - _CHANCE / np.sqrt(evidence), left, 1.0)


def _differences(ours: FloatArray, theirs: FloatArray) -> tuple[FloatArray, IntArray, IntArray]:
    """For each column: the summed distance, the pairs that differ, and the pairs with no blank."""
    distances = np.abs(ours - theirs)
    pairs = (distances >= 0).sum(axis=0)
    np.fmax(distances, 0, out=distances)
    return distances.sum(axis=0), (distances > 0).sum(axis=0), pairs
