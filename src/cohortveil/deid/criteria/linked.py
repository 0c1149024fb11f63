"""k for linked records: whatever few records of a patient someone knows, k patients have them.

Removing the fewest records is a hitting-set problem in which each removal can make other
patients' combinations rare. So this is greedy. Each patient's classes get an order of
preference, and a record goes only if it is rare together with records that stay.
"""

import narwhals as nw

from cohortveil.data import engine
from cohortveil.data.cohort import PATIENT
from cohortveil.data.engine import RECORDS, Frame
from cohortveil.deid.classes import CLASS, KEPT, ORIGIN, WHOLE_CLASS
from cohortveil.deid.criteria.combinations import (
    COPY,
    combination_count,
    combinations,
    held_by_fewer,
    member,
)
from cohortveil.errors import InputError

MOST_COMBINATIONS = 100_000_000

_PLACE, _SETTLED, _ALLOWED, _RANK, _WORST = "__place", "__settled", "__allowed", "__rank", "__worst"
_PLACES = 2**31


def has_rare_combination(frame: Frame, k: int, known: int) -> bool:
    histories = engine.pinned(engine.tallied(frame, PATIENT, CLASS))
    return any(
        engine.count(held_by_fewer(combinations(histories, size), k))
        for size in range(1, known + 1)
    )


def without_rare_combinations(frame: Frame, k: int, known: int) -> Frame:
    """Clear `KEPT` on records until no combination of up to `known` kept records is rare."""
    histories = engine.pinned(
        _in_order_of_preference(engine.tallied(frame.filter(nw.col(KEPT)), PATIENT, CLASS))
    )
    if combination_count(histories, known) > MOST_COMBINATIONS:
        raise InputError(
            f"Patients have more than {MOST_COMBINATIONS:,} combinations of {known} records. "
            "Lower known_records, or generalize further."
        )
    (whole,) = engine.figures(histories, nw.col(RECORDS).sum())
    allowed = histories.select(PATIENT, CLASS, nw.lit(0, nw.Int64).alias(_ALLOWED))
    # A later pass keeps all that an earlier one kept, and tries the removed records again.
    for _ in range(2):
        settled = nw.col(_ALLOWED).fill_null(0).alias(_SETTLED)
        trial = (
            engine.left_join(histories, allowed, PATIENT, CLASS)
            .with_columns(settled)
            .drop(_ALLOWED)
        )
        allowed = _thinned(trial, k, known).select(PATIENT, CLASS, nw.col(RECORDS).alias(_ALLOWED))
        if engine.figures(allowed, nw.col(_ALLOWED).sum()) == (whole,):
            return frame
    return engine.pinned(_keeping(frame, allowed))


def _in_order_of_preference(histories: Frame) -> Frame:
    """Prefer the classes in which a patient has most records, and then those with most patients."""
    holders = engine.tallied(histories, CLASS).select(
        CLASS, (nw.col(RECORDS) * -1).alias("__rarity")
    )
    ranked = engine.left_join(histories, holders, CLASS).with_columns(
        (nw.col(RECORDS) * -1).alias("__few")
    )
    place = nw.col(CLASS).cum_count().over(PATIENT, order_by=["__few", "__rarity", CLASS])
    return ranked.with_columns(place.cast(nw.Int64).alias(_PLACE)).drop("__few", "__rarity")


def _thinned(histories: Frame, k: int, known: int) -> Frame:
    """Every removal starts the checks again, since it lowers the counts of other combinations."""
    size, clean = 1, 0
    while clean < known:
        rare = engine.pinned(held_by_fewer(combinations(histories, size, (_PLACE, _SETTLED)), k))
        if engine.count(rare):
            histories, clean = engine.pinned(_after_removals(histories, rare, size, known)), 0
        else:
            clean += 1
        size = size % known + 1
    return histories


def _after_removals(histories: Frame, rare: Frame, size: int, known: int) -> Frame:
    """Remove the worst member of each rare combination whose other members are nowhere worst."""
    ranks = [member(place, _RANK) for place in range(size)]
    rare = rare.select(PATIENT, *(_rank(place, known).alias(ranks[place]) for place in range(size)))
    worst = nw.max_horizontal(ranks) if size > 1 else nw.col(ranks[0])  # Spark needs two
    rare = rare.with_columns(worst.alias(_WORST))
    doubted = rare.select(PATIENT, _WORST).unique().with_columns(nw.lit(True).alias("__doubted"))
    for rank in ranks if size > 1 else ():
        rare = engine.left_join(rare, doubted.rename({_WORST: rank}), PATIENT, rank)
        stays = nw.col("__doubted").is_null() | (nw.col(rank) == nw.col(_WORST))
        rare = rare.filter(stays).drop("__doubted")
    removals = rare.select(
        PATIENT,
        (nw.col(_WORST) // known % _PLACES).cast(nw.Int64).alias(_PLACE),
        (nw.col(_WORST) % known).alias(_ALLOWED),
    )
    limits = removals.group_by(PATIENT, _PLACE).agg(nw.col(_ALLOWED).min())
    left = nw.coalesce(_ALLOWED, RECORDS).alias(RECORDS)
    histories = (
        engine.left_join(histories, limits, PATIENT, _PLACE).with_columns(left).drop(_ALLOWED)
    )
    return histories.filter(nw.col(RECORDS) > 0)


def _rank(place: int, known: int) -> nw.Expr:
    """Settled records come first, then classes by preference, then a class's earlier copies."""
    copy = nw.col(member(place, COPY)).cast(nw.Int64)
    unsettled = (copy >= nw.col(member(place, _SETTLED))).cast(nw.Int64)
    return (unsettled * _PLACES + nw.col(member(place, _PLACE))) * known + copy


def _keeping(frame: Frame, allowed: Frame) -> Frame:
    """Keep the allowed number of a patient's records in a class, chosen by content alone."""
    content = [name for name in frame.columns if name not in (PATIENT, CLASS, KEPT)]
    content = [name for name in content if not name.startswith((ORIGIN, WHOLE_CLASS))]
    # A hash comes first, so that the choice favours no value, such as a negative outcome.
    mixed = nw.col(CLASS) % _PLACES
    for name in content:
        mixed = (mixed * 1_000_003 + nw.col(name).cast(nw.Int64)) % _PLACES
    frame = frame.with_columns(mixed.alias("__draw"), (~nw.col(KEPT)).alias("__gone"))
    frame = engine.left_join(engine.scrambled(frame, "__draw", ["__draw"]), allowed, PATIENT, CLASS)
    turn = nw.col(KEPT).cum_count().over(PATIENT, CLASS, order_by=["__gone", "__draw", *content])
    kept = (turn <= nw.col(_ALLOWED).fill_null(0)).alias(KEPT)
    return frame.with_columns(kept).drop("__draw", "__gone", _ALLOWED)
