"""Which column says whose record each row is."""

from collections.abc import Mapping

import polars as pl

from cohortveil.cohort.drafting.profiles import Profile
from cohortveil.cohort.spelling import keys_of


def patient_column(profiles: Mapping[str, Profile], table: Mapping[str, pl.Series]) -> str | None:
    """The best candidate: named for patients, or else repeating with one sex and birth date each.

    Among equals, the one with the fewest values wins, since too many patients would overstate k.
    """
    rows = len(next(iter(table.values())))
    traits = [
        name
        for name, profile in profiles.items()
        if profile.distinct > 1
        and ("sex" in profile.about or profile.holds_sexes or {"birth", "date"} <= profile.about)
    ]
    ranked = []
    for name, profile in profiles.items():
        if profile.filled < rows / 2 or profile.distinct < 2:
            continue
        repeats = profile.distinct < profile.filled
        constant = None
        if repeats and name not in traits and _may_be_ids(profile):
            constant = _keeps_constant(table[name], [table[trait] for trait in traits])
        if "patient" in profile.about:
            ranked.append((2 if constant is False else 0, profile.distinct, name))
        elif constant or (constant is None and repeats and _is_plainly_an_id(profile)):
            ranked.append((2 if "name" in profile.about else 1, profile.distinct, name))
    return min(ranked)[2] if ranked else None


def _is_plainly_an_id(profile: Profile) -> bool:
    return "personal number" in profile.about or profile.name.strip().lower() in ("id", "study_id")


def _may_be_ids(profile: Profile) -> bool:
    if profile.about & {"patient", "personal number"}:
        return True
    is_other = profile.about & {"date", "age", "diagnosis", "zip", "address"}
    return not is_other and profile.distinct > max(10, profile.filled / 1000)


def _keeps_constant(ids: pl.Series, traits: list[pl.Series]) -> bool | None:
    """Whether records with the same id agree in every trait, or None if too few can show it."""
    if not traits:
        return None
    records = pl.DataFrame([keys_of(ids), *map(keys_of, traits)]).drop_nulls(ids.name)
    agree = pl.all_horizontal(pl.col(trait.name).drop_nulls().n_unique() <= 1 for trait in traits)
    groups = records.group_by(ids.name).agg(__records=pl.len(), __agree=agree)
    repeated = groups.filter(pl.col("__records") > 1)["__agree"]
    return None if len(repeated) < 10 else bool(repeated.sum() >= 0.97 * len(repeated))
