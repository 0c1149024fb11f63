"""Which column says whose record each row is."""

from collections.abc import Mapping

import polars as pl

from cohortveil.data.recognize.identifiers import identifier_kind
from cohortveil.draft.profiles import Profile

_FEWEST_GROUPS = 10
_NOT_PATIENTS = {"date", "birth", "age", "diagnosis", "zip", "address", "staff", "amount"}
_SHARED_BY_PEOPLE = {"names", "phone numbers", "e-mail addresses", "street addresses"}


def patient_column(profiles: Mapping[str, Profile], table: Mapping[str, pl.Series]) -> str | None:
    """The best candidate, by its name and by whether its repeats agree in sex, birth and age.

    Among equals, the one with the fewest values wins, since too many patients would overstate k.
    """
    traits = _Traits(profiles, table)
    ranked = [
        (rank, _people(profile, traits.rows), "patient" not in profile.about, name)
        for place, (name, profile) in enumerate(profiles.items())
        if (rank := _rank(profile, place == 0, traits)) is not None
    ]
    return min(ranked)[-1] if ranked else None


def _people(profile: Profile, rows: int) -> int:
    """Many blanks count as people, or an id that some patients lack would look the coarser one."""
    blanks = rows - profile.filled
    return profile.distinct + (blanks if blanks > rows / 100 else 0)


def _agree(ids: pl.Series, traits: list[pl.Series], agree: pl.Expr, nearly: float) -> bool | None:
    """Whether nearly all repeated ids have records that agree, or None if that is unclear."""
    if not traits:
        return None
    records = pl.DataFrame([ids.alias("__id"), *traits]).drop_nulls("__id")
    groups = records.group_by("__id").agg(__records=pl.len(), __agree=agree)
    repeated = groups.filter(pl.col("__records") > 1)["__agree"].drop_nulls()
    share = repeated.sum() / max(len(repeated), 1)
    # Typing mistakes must not rule out the true patient column.
    if share <= 0.75 and len(repeated) >= 3:
        return False
    return True if share >= nearly and len(repeated) >= _FEWEST_GROUPS else None


def settles(ids: pl.Series, traits: list[pl.Series]) -> bool | None:
    """Whether records with the same id have the same traits, or None if that is unclear."""
    same = (pl.nth(place + 1).drop_nulls().n_unique() <= 1 for place in range(len(traits)))
    return _agree(ids, traits, pl.all_horizontal(True, *same), 0.97)


class _Traits:
    """What stays the same, or nearly so, in the records of one person."""

    def __init__(self, profiles: Mapping[str, Profile], table: Mapping[str, pl.Series]) -> None:
        self.table = table
        self.rows = len(next(iter(table.values())))
        self.fixed = [
            table[name]
            for name, profile in profiles.items()
            if ("sex" in profile.about or profile.holds_sexes or {"birth", "date"} <= profile.about)
            and (profile.records < 0.9 * profile.filled).all()
        ]
        ages = (
            table[name].cast(pl.Float64, strict=False).alias("age")
            for name, profile in profiles.items()
            if "age" in profile.about and "short unit" not in profile.about
        )
        # In a cohort of like ages, any records would agree.
        self.ages = [
            age for age in ages if (age.quantile(0.9) or 0) - (age.quantile(0.1) or 0) > 25
        ][:1]

    def fit(self, profile: Profile) -> bool | None:
        """Whether records with the same value look like one person's, or None if nothing shows."""
        if profile.distinct == profile.filled:
            return None
        ids = self.table[profile.name]
        if self.fixed:
            return settles(ids, self.fixed)
        return _agree(ids, self.ages, pl.col("age").max() - pl.col("age").min() <= 10, 0.9)


def _rank(profile: Profile, is_first: bool, traits: _Traits) -> int | None:
    """Lower is likelier. None rules the column out."""
    about, repeats = profile.about, profile.distinct < profile.filled
    is_full, is_many = profile.filled >= traits.rows / 2, profile.distinct > _FEWEST_GROUPS
    if profile.distinct < 2 or profile.is_measured:
        return None
    if "patient" in about:
        if not is_many and profile.distinct < profile.filled / 5:
            # A few values may be a site's number, or a flag such as `member`.
            is_numbered = profile.distinct > 2 and profile.always("[0-9]")
            may_be = is_numbered or "key" in about
            return 5 if may_be and traits.fit(profile) is not False else None
        return 5 if not is_full else 3 if traits.fit(profile) is False else 0 if repeats else 2
    is_named = bool(about & {"personal number", "study number"}) and profile.distinct > 2
    may_be = not about & _NOT_PATIENTS and is_many and profile.distinct > profile.filled / 2000
    may_be = may_be and profile.is_spread
    if is_named and is_full and not repeats:
        return 6  # so that the draft is the same once a patient has a second record
    if not (repeats and is_full and (is_named or may_be)):
        return None
    fits = traits.fit(profile)
    if fits and (traits.fixed or is_named or profile.holds_serials):
        kind = identifier_kind(profile.name, profile.text, profile.distinct)
        return 0 if "personal number" in about else 4 if kind in _SHARED_BY_PEOPLE else 1
    by_shape = is_first and profile.holds_serials and not about & {"place", "concept"}
    return 4 if fits is None and (is_named or by_shape) else None
