"""Columns that hold direct identifiers, told by their values and their names."""

from collections.abc import Iterator

import polars as pl

from cohortveil.data.cohort import Cohort
from cohortveil.data.levels import single_codes
from cohortveil.data.recognize.topics import WORDS, topics
from cohortveil.errors import InputError

_BIRTHDAY = "[0-9]{2}(?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01])"
_BEFORE, _AFTER = "(?:^|[^0-9.-])", "(?:$|[^0-9-])"

# One match anywhere in one cell is enough for these.
_UNMISTAKABLE = {
    "e-mail addresses": r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}",
    "social security numbers": rf"{_BEFORE}[0-9]{{3}}-[0-9]{{2}}-[0-9]{{4}}{_AFTER}",
    "resident registration numbers": rf"{_BEFORE}{_BIRTHDAY} ?- ?[1-8][0-9*]{{6}}{_AFTER}",
    "phone numbers": (
        r"(?:^|[^0-9])(?:\([0-9]{2,4}\) ?|0[0-9]{1,3}[-. )]|[2-9][0-9]{2}[-. ])"
        rf"[0-9]{{3,4}}[-. ][0-9]{{4}}{_AFTER}|\+[1-9](?:[ .()-]{{0,2}}[0-9]){{9,13}}{_AFTER}"
    ),
}
# These also fit other things by chance, so most of a column's values must match.
_TYPICAL = {
    "resident registration numbers": rf"^{_BIRTHDAY}[1-8][0-9]{{6}}$",
    "phone numbers": r"^(?:0?1[016789][0-9]{8}|01[016789][0-9]{7}|1?[2-9][0-9]{2}[2-9][0-9]{6})$",
    "street addresses": (
        r"(?i)^[0-9]+\w? .*\b(?:st|street|ave|avenue|rd|road|blvd|lane|ln|drive|dr|way|court|ct)\b"
        r"|[가-힣0-9]+(?:로|길) ?[0-9]+|[가-힣]+(?:동|리) [0-9]+"
    ),
    "record numbers": r"(?i)^[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12,}$",
    "names": r"^(?:Mrs?|Ms|Miss|Dr|Prof)\.? \p{Lu}",
    "IP addresses": r"^(?:[0-9]{1,3}\.){3}[0-9]{1,3}$",
}
_TEXT = WORDS["text"]
_KOREAN_NAME = f"^[{_TEXT['korean_surnames']}] ?[가-힣*○O]{{1,2}}$"
_KOREAN_TERM = f"[{_TEXT['korean_term_endings']}]$"
_WORDS_OF_A_NAME = r"^[\p{L}*][\p{L}*.,'\u2019 -]{0,40}$"
_NO_NAME = ["*", "other", *(word.lower() for pair in WORDS["cells"]["yes_and_no"] for word in pair)]
_INSTITUTION, _COMMON_NAME = (
    rf"(?i)\b(?:{'|'.join(_TEXT[key].split())})\b" for key in ("institutions", "names")
)
_LONGEST_LABEL = 12
"""In words, on average. Longer cells are prose, in which anything may be written."""


def _share(matches: pl.Series) -> float:
    return float(matches.sum()) / max(len(matches), 1)


def _are_names(values: pl.Series) -> bool:
    korean = values.str.contains(_KOREAN_NAME) & ~values.str.contains(_KOREAN_TERM)
    if _share(korean) >= 0.7 and (korean & (values.str.len_chars() >= 3)).sum() >= 5:
        return True
    known = values.str.contains(_COMMON_NAME)
    known &= values.str.contains(_WORDS_OF_A_NAME) & ~values.str.contains(_INSTITUTION)
    return _share(known) >= 0.25 and known.sum() >= 3


def _by_name_and_shape(name: str, values: pl.Series, patients: int) -> str | None:
    about = topics(name)
    numbered = _share(values.str.count_matches("[0-9]") >= 6) >= 0.5
    worded = values.str.contains(_WORDS_OF_A_NAME) & ~values.str.to_lowercase().is_in(_NO_NAME)
    if "name" in about and _share(worded) >= 0.5:
        return "names"
    if about & {"contact", "personal number"} and numbered:
        return "phone numbers" if "contact" in about else "personal numbers"
    if len(values) >= 20 and "patient" in about:
        return "record numbers"
    one_each = len(values) >= max(0.9 * patients, 20)
    if one_each and "key" in about and numbered and "diagnosis" not in about:
        return "record numbers"
    return None


def identifier_kind(name: str, values: pl.Series, patients: int) -> str | None:
    """What kind of direct identifier a column's distinct values seem to be, if any."""
    values = values.drop_nulls()
    if values.is_empty():
        return None
    if kind := unmistakable_kind(values):
        return kind
    for kind, pattern in _TYPICAL.items():
        if _share(values.str.contains(pattern)) >= 0.8 and len(values) >= 3:
            return kind
    if _are_names(values):
        return "names"
    if _share(values.str.count_matches(" ") >= _LONGEST_LABEL) >= 0.5:
        return "free text"
    return _by_name_and_shape(name, values, patients)


def unmistakable_matches(values: pl.Series) -> Iterator[pl.Series]:
    """For each kind, which values hold one."""
    return map(values.str.contains, _UNMISTAKABLE.values())


def unmistakable_kind(values: pl.Series) -> str | None:
    found = (kind for kind, pattern in _UNMISTAKABLE.items() if values.str.contains(pattern).any())
    return next(found, None)


def refuse_identifiers(cohort: Cohort) -> None:
    """Refuse to release a column that holds direct identifiers, whatever its declared role.

    A column whose values the study lists, in `values` or a hierarchy file, is refused only for
    an unmistakable identifier.
    """
    problems = []
    for name, field in cohort.fields.items():
        if field.column.type not in ("category", "number"):
            continue
        if field.column.type == "number" and _share(field.values.str.contains(r"\.")) > 0.5:
            continue
        listed = pl.Series(field.column.values or (), dtype=pl.String).implode()
        values = single_codes(field)[1].values.unique()
        unlisted = values.filter(~values.is_in(listed))
        kind = unmistakable_kind(field.values)
        if not (kind or field.hierarchy):
            kind = identifier_kind(name, unlisted, cohort.patient_count)
        if kind:
            problems.append(
                f"Column '{name}' has the role {field.column.role} but seems to hold {kind}, so "
                'it is not released. Give it role = "identifier". If it holds none, list its '
                "categories in `values`."
            )
    if problems:
        raise InputError("\n".join(problems))
