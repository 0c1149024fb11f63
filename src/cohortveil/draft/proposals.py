"""A role and a type for one column, from its name and the shape of its values."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from cohortveil.data.coding import unit_columns
from cohortveil.data.parse import ages, diagnoses
from cohortveil.data.recognize.identifiers import identifier_kind, unmistakable_matches
from cohortveil.data.recognize.topics import WORDS, topics
from cohortveil.data.schema import Column, ColumnType, Role
from cohortveil.data.spelling import header_key
from cohortveil.draft.profiles import Profile
from cohortveil.draft.table import Table

_MOST_AGE_GROUPS = 30
_MOST_CATEGORIES = 1000
_HOLDS_A_YEAR = r"(?:^|[^0-9.]|[0-9]\.[0-9]{1,2}\.)(?:1[89]|2[0-2])[0-9]{2}"
_YEAR_LAST = r"^[0-9]{1,2}[-./] ?[0-9]{1,2}[-./] ?[0-9]{4}"
_MONTH_NAME = f"(?i:{WORDS['text']['months'].replace(' ', '|')})[a-z]*"
_SHORT_YEAR = (
    rf"^(?:[0-9]{{1,2}}[-./][0-9]{{1,2}}[-./]|(?:[0-9]{{1,2}}[- ]?)?{_MONTH_NAME}[- ]?)"
    r"[0-9]{2}(?:$|[ :])"
)
_SERIAL_DAYS = (32_874, 51_136)
"""The years 1990 to 2039, as a spreadsheet counts days."""
_ICD10_CODE = r"^([A-Z])[0-9]{2}(?:\.|$)"
_SEPARATORS = (";", "|", ",", "/", " ")


@dataclass(frozen=True)
class Proposal:
    column: Column | None
    """None leaves the column out."""
    note: str = ""


def _left_out(why: str) -> Proposal:
    return Proposal(None, why)


def _typed(profile: Profile, role: Role, kind: ColumnType, **keys: Any) -> Proposal | None:
    if not (column := profile.column(role, kind, **keys)):
        return None
    return Proposal(column, "some cells hold words, not values" if profile.often(r"^\D*$") else "")


def propose(profile: Profile, table: Table) -> Proposal:
    """In `table`, an ICD version or an age's unit may be looked up."""
    if not profile.filled:
        return _left_out("it is empty, or nearly")
    return (
        _date(profile)
        or _identifier(profile, table.patient_count)
        or _age(profile, table)
        or _diagnosis(profile, table)
        or _other_quasi(profile)
        or _key(profile)
        or _feature(profile)
    )


def _identifier(profile: Profile, patients: int) -> Proposal | None:
    about, many = profile.about, profile.distinct > 12
    # A release is still refused for one such cell, but the draft must not turn on it.
    text = profile.text
    for matches in unmistakable_matches(profile.text):
        text = text.set(matches, None) if matches.any() and not profile.many(matches) else text
    kind = identifier_kind(profile.name, text, patients)
    personal = {"patient", "study number", "personal number", "contact", "name"}
    if not kind and many and about & personal and not profile.is_measured:
        kind = "direct identifiers"
    if not kind and "staff" in about and profile.distinct > 2:
        kind = "names or numbers of staff"
    if not kind and many and "coordinates" in about:
        kind = "map coordinates"
    if not kind and "address" in about and profile.distinct > 0.2 * patients:
        kind = "addresses"
    if not kind and "free text" in about:
        kind = "free text"
    return Proposal(Column(role="identifier"), f"likely {kind}") if kind else None


def _date(profile: Profile) -> Proposal | None:
    """Full dates speak for themselves. Years and months need a name that says so."""
    about = profile.about
    if about & {"patient", "personal number"} or ("age" in about and "date" not in about):
        return None
    if {"birth", "part of a date"} <= about and profile.distinct <= 31:
        return _left_out("part of a birth date")
    named = "date" in about
    if profile.often(_HOLDS_A_YEAR):
        full = profile.share(profile.labels("date").str.len_bytes() == 10)
        is_plain = full > 0.5 or profile.always("^[0-9]{4}-(?:0[1-9]|1[0-2]|Q[1-4])$")
        if (named or is_plain) and (proposal := _typed(profile, "quasi", "date")):
            return proposal
        if is_plain or profile.matching(_YEAR_LAST) > 0.5:
            return _unread("dates")
    if profile.matching(_SHORT_YEAR) > 0.5 or (named and profile.matching("^[0-9]{6}$") > 0.5):
        return _left_out("dates with two-digit years, whose century is unknown; export all four")
    is_other = profile.distinct <= 12 or about & {
        "key",
        "code",
        "zip",
        "place",
        "address",
        "amount",
    }
    may_be_days = profile.whole_numbers is not None and (named or not is_other)
    if may_be_days and not profile.many(~profile.figures.is_between(*_SERIAL_DAYS)):
        return _left_out("likely dates as a spreadsheet counts days; format them as dates")
    if (named or "birth" in about) and profile.matching(r"^[0-9./: -]{5,}$") > 0.5:
        return None if profile.matching(r"^[0-9]*\.[0-9]*$") > 0.5 else _unread("dates")
    if "part of a date" in about and 3 < profile.distinct <= 12:
        return Proposal(Column(role="quasi"))
    return None


def _unread(what: str) -> Proposal:
    return _left_out(f"{what}, not all of which can be read; declare it to see which lines")


def _age(profile: Profile, table: Table) -> Proposal | None:
    if "age" not in profile.about:
        return None
    unit = _unit_of(profile, table)
    if unit and (proposal := _typed(profile, "quasi", "age", unit=unit)):
        return proposal
    if unit or "short unit" in profile.about or profile.share(profile.figures > 130) > 0.5:
        return _left_out("an age that is not in years; declare it with its `unit`")
    are_few = not profile.many((profile.figures > _MOST_AGE_GROUPS).fill_null(True))
    if "code" in profile.about and are_few:
        return Proposal(Column(role="quasi"))
    if proposal := _typed(profile, "quasi", "age"):
        return proposal
    # As a category, ages over 89 would not be pooled.
    return _unread("ages") if profile.often("[0-9]") else Proposal(Column(role="quasi"))


def _unit_of(profile: Profile, table: Table) -> str | None:
    """The unit in this age's name, or else the column of its units."""
    if unit := ages.unit_in_name(profile.name):
        return None if "gest" in profile.name.lower() else unit
    keys = {*map(header_key, unit_columns({profile.name: Column(role="quasi", type="age")}))}
    others = [it for it in table.profiles.values() if it is not profile]
    is_only_age = not any("age" in it.about and header_key(it.name) not in keys for it in others)
    for other in others:
        key = header_key(other.name)
        is_named = key in keys and (is_only_age or key.startswith(header_key(profile.name)))
        if is_named and other.share(ages.unit_names(other.text).is_not_null()) > 0.5:
            return other.name
    return None


def _version_of(profile: Profile, table: Table) -> str | None:
    """A column of 9 and 10 under which the codes of this one can be read."""
    for name in table:
        if "version" not in topics(name):
            continue
        cells = pl.DataFrame({"version": table[name], "code": table[profile.name]})
        pairs = cells.unique().filter(pl.col("code").str.contains("[0-9]"))
        codes = diagnoses.version_prefixes(pairs["version"]) + pairs["code"]
        pairs = pairs.with_columns(unread=diagnoses.parse_versioned(codes).is_null())
        rows = cells.join(pairs, cells.columns, "left", nulls_equal=True, maintain_order="left")
        if table.many(~rows["unread"]) and not table.many(rows["unread"]):
            return name
    return None


def _diagnosis(profile: Profile, table: Table) -> Proposal | None:
    named = "diagnosis" in profile.about
    as_icd10 = (
        profile.labels("icd10") if named or profile.matching("^[A-Za-z][0-9]") > 0.5 else None
    )
    if not named:
        letters = None if as_icd10 is None else as_icd10.str.extract(_ICD10_CODE)
        varied = letters is not None and _are_varied(letters, profile)
        if varied and not profile.about & {"key", "patient"}:
            return _typed(profile, "quasi", "icd10")
        is_icd9 = profile.often(r"^V[0-9]{2}") and profile.matching(r"^[0-9]{3}") > 0.5
        return _typed(profile, "quasi", "icd9") if is_icd9 else None
    if profile.always(r"^(?:[0-9]{1,2}(?:\.0)?|[A-Za-z]{1,5}|.|아니.)$") and (
        profile.distinct <= 3 or profile.about & {"count", "version"}
    ):
        return None
    if "concept" in profile.about:
        return Proposal(Column(role="quasi"))
    if version := _version_of(profile, table):
        return Proposal(Column(role="quasi", type="icd", version=version, words_missing=True))
    may_be_icd9 = profile.matching("[0-9]{3}|V[0-9]{2}") > 0.5
    for separator in (None, *(it for it in _SEPARATORS if profile.often(f"[{it}]"))):
        typed = _typed(profile, "quasi", "icd10", separator=separator)
        if not typed and may_be_icd9:
            typed = _typed(profile, "quasi", "icd9", separator=separator)
        if typed:
            return typed
    return Proposal(Column(role="quasi"), "diagnoses, but not all are ICD codes")


def _are_varied(letters: pl.Series, profile: Profile) -> bool:
    """Whether many patients have codes outside the four commonest letters."""
    shares = {letter: profile.share(letters == letter) for letter in letters.drop_nulls().unique()}
    return profile.many(letters.is_in(sorted(shares, key=shares.__getitem__)[:-4]))


def _other_quasi(profile: Profile) -> Proposal | None:
    about = profile.about
    if "zip" in about:
        return _typed(profile, "quasi", "zip") or Proposal(Column(role="quasi"))
    named = about & {"sex", "place", "address", "demographic"} and not profile.is_measured
    if profile.holds_sexes or (named and not about & {"death", "end of stay"}):
        return Proposal(Column(role="quasi"))
    return None


def _key(profile: Profile) -> Proposal | None:
    """Numbers of visits, orders or staff, which outside systems can look up."""
    if profile.is_measured or "amount" in profile.about:
        return None
    mostly_unique = profile.distinct > 0.5 * profile.filled and profile.distinct > 20
    if "key" in profile.about and (mostly_unique or _is_sparse(profile) or profile.distinct > 100):
        is_count = profile.matching(r"^[0-9]{1,2}$") > 0.9 and not mostly_unique
        return None if is_count else Proposal(Column(role="identifier"), "likely record numbers")
    if profile.whole_numbers is None or profile.distinct <= 20:
        return None
    lengths = profile.keys.str.len_bytes()
    usual = lengths.sort()[len(lengths) // 2]
    is_padded = profile.holds_serials and usual >= 6 and not profile.many(lengths != usual)
    if not profile.many(profile.records > 1) or (is_padded and "concept" not in profile.about):
        return _left_out("whole numbers that look like record numbers")
    return None


def _is_sparse(profile: Profile) -> bool:
    """Whether values repeat too seldom to be categories."""
    return profile.distinct > max(
        min(12, profile.filled / 2), min(profile.filled / 10, _MOST_CATEGORIES)
    )


def _feature(profile: Profile) -> Proposal:
    role: Role = "sensitive" if "sensitive" in profile.about else "feature"
    is_coded = profile.always(r"^-?[0-9]+(?:\.0)?$") and (
        (bool(profile.about & {"code", "key"}) and "count" not in profile.about)
        or profile.often("^0[0-9]")
    )
    is_measured = profile.distinct > 2 and profile.matching("^[<>]") < 0.5
    if is_measured and not is_coded and (number := _typed(profile, role, "number")):
        return number
    if profile.distinct > 12 and not is_coded and profile.matching(r"^-?[0-9.,]+$") > 0.8:
        return _unread("numbers")
    once = (profile.records == 1) & profile.text.str.contains(" ")
    if _is_sparse(profile) or (once.sum() >= max(3, profile.distinct / 2) and profile.many(once)):
        return _left_out("text that seldom repeats, which may be free text or identify someone")
    return Proposal(Column(role=role))
