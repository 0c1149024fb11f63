"""Combinations of a patient's records: what someone knows who knows several of them.

A history is the multiset of a patient's classes. A combination is a part of it, and it points
to every patient whose history contains it.
"""

import math

import narwhals as nw

from cohortveil.data.cohort import PATIENT
from cohortveil.data.engine import RECORDS, Frame, densified, fetched, figures, join, keyed, tallied
from cohortveil.deid.classes import CLASS

COMBINATION = "__combination"
COPY = "__copy"


def member(place: int, name: str) -> str:
    """The column that holds `name` for one member of a combination."""
    return f"{name}_{place}"


def combination_count(histories: Frame, size: int) -> int:
    """An upper bound on the rows that `combinations` makes on its way to this size."""
    lengths = histories.group_by(PATIENT).agg(nw.col(RECORDS).clip(None, size).sum().alias("__n"))
    return sum(
        patients * math.comb(length, min(size, (length + 1) // 2))
        for length, patients in fetched(tallied(lengths, "__n")).iter_rows()
    )


def combinations(histories: Frame, size: int, carried: tuple[str, ...] = ()) -> Frame:
    """Each patient's distinct combinations of `size` records, numbered in `COMBINATION`.

    `histories` has one row for each patient and class, with `RECORDS`. Each member brings the
    carried columns, and `COPY`: how many earlier members are of its class.
    """
    histories = densified(histories, CLASS)
    classes = figures(histories, nw.col(CLASS).max())[0] + 1

    def members(place: int) -> Frame:
        names = (CLASS, RECORDS, *carried)
        return histories.select(PATIENT, *(nw.col(n).alias(member(place, n)) for n in names))

    found = members(0).with_columns(nw.lit(0, nw.Int8).alias(member(0, COPY)))
    for place in range(1, size):
        last, new = nw.col(member(place - 1, CLASS)), nw.col(member(place, CLASS))
        copy = nw.when(new == last).then(nw.col(member(place - 1, COPY)) + 1).otherwise(0)
        found = join(found.drop(member(place - 1, RECORDS)), members(place), "inner", PATIENT)
        found = found.filter(new >= last, copy < nw.col(member(place, RECORDS)))
        found = found.with_columns(copy.cast(nw.Int8).alias(member(place, COPY)))
    return keyed(found, {member(place, CLASS): classes for place in range(size)}, COMBINATION)


def held_by_fewer(found: Frame, patients: int) -> Frame:
    """The rows of combinations that fewer than so many patients have."""
    rare = tallied(found, COMBINATION).filter(nw.col(RECORDS) < patients)
    return join(found, rare.select(COMBINATION), "inner", COMBINATION)
