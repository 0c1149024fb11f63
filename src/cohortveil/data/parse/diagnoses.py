"""ICD-9 and ICD-10 codes, and their categories, blocks and chapters."""

import polars as pl

from cohortveil.data.parse import code_tables

CODE_LEVELS = ("category", "prefix2", "block", "chapter")
NESTED_CODE_LEVELS = ("category", "block", "chapter")
_VERSION_PREFIXES = {"9": "ICD9:", "10": "ICD10:"}

_ICD10_CATEGORY = "[A-Z][0-9][0-9A-Z]|QA[0-9]"
_ICD9_CATEGORY = "[0-9]{3}|V[0-9]{2}|E[0-9]{3}"
_GAP = r"[\s,†‡*+!]+"
_SECOND_ICD10 = (
    rf"[0-9].*{_GAP}(?:[A-Z][0-9]|[A-WYZ][A-Z])|[0-9]{{2}}\.?[0-9][A-WYZ][0-9]{{2}}"
    rf"|\.[0-9]+{_GAP}[0-9]"
)
_SECOND_ICD9 = rf"[0-9]{_GAP}[0-9]{{3}}|(?:^[0-9]{{1,2}}\s|\.[0-9]+{_GAP})\s*[0-9]"


def _bare(text: pl.Series, second_code: str) -> pl.Series:
    """In capitals, without spaces, padding and the marks of dagger-asterisk pairs.

    Null if a second code or a word follows, which would otherwise pass for the detail of the first.
    """
    text = text.str.normalize("NFKC").str.to_uppercase()
    text = text.set(text.str.contains(second_code).fill_null(False), None)
    text = text.str.replace_all(r"[\s†‡*+!]", "").str.replace(",", ".", literal=True)
    return text.str.replace(r"^(...+?)[.X-]+$|^([0-9]+)\.-?$", "${1}${2}")


def _dotted(bare: pl.Series, form: str) -> pl.Series:
    category, detail = bare.str.extract(form, 1), bare.str.extract(form, 2)
    return (category + "." + detail).str.strip_suffix(".")


def _group_labels(bare: pl.Series, category: str, prefix: str) -> pl.Series:
    return bare.str.extract(rf"^((?:{category})-(?:{category})|{prefix})$")


def parse_icd10(text: pl.Series) -> pl.Series:
    """By form alone, so that WHO, CM and KCD codes of any year are all read."""
    bare = _bare(text, _SECOND_ICD10)
    codes = _dotted(bare, rf"^({_ICD10_CATEGORY})\.?([0-9A-Z]{{0,4}})$")
    return codes.fill_null(_group_labels(bare, _ICD10_CATEGORY, "[A-Z][0-9]"))


def parse_icd9(text: pl.Series) -> pl.Series:
    """Fewer than three digits before the dot, or in all, have lost their leading zeros."""
    bare = _bare(text, _SECOND_ICD9).str.replace(r"^([0-9]{1,2})(\.|$)", "0${1}${2}")
    bare = bare.str.replace(r"^([0-9]{2})(\.|$)", "0${1}${2}")
    codes = _dotted(bare, rf"^({_ICD9_CATEGORY})\.?([0-9]{{0,2}})$")
    return codes.fill_null(_group_labels(bare, _ICD9_CATEGORY, "[EV][0-9]"))


def _groups(labels: pl.Series, level: str, category: str, version: str) -> pl.Series:
    """A label that is already coarser than the level stays as it is."""
    if level == "chapter":
        groups = code_tables.chapters(labels.str.extract(rf"^({category})"), version)
        return groups.fill_null(labels)
    groups = labels.str.extract(rf"^({category})(?:\.|$)")
    if level == "block":
        groups = code_tables.blocks(groups, version)
    elif level == "prefix2":
        groups = groups.str.slice(0, 2)
    return groups.fill_null(labels)


def icd10_groups(labels: pl.Series, level: str) -> pl.Series:
    return _groups(labels, level, _ICD10_CATEGORY, "10")


def icd9_groups(labels: pl.Series, level: str) -> pl.Series:
    return _groups(labels, level, _ICD9_CATEGORY, "9")


def version_prefixes(text: pl.Series) -> pl.Series:
    """`ICD9:` or `ICD10:` for cells such as `9`, `10.0` or `ICD-10-CM`, and otherwise null."""
    versions = text.str.extract(r"(?i)^(?:icd)?[- ]?0?(9|10)(?:\.0|[- ]?cm)?$")
    return versions.replace(_VERSION_PREFIXES)


def _of_version(labels: pl.Series, version: str) -> pl.Series:
    """The codes after one version's prefix. A code that names its own version keeps it."""
    return labels.str.extract(rf"^(?:ICD[0-9]+:)?{_VERSION_PREFIXES[version]}(.*)$")


def parse_versioned(text: pl.Series) -> pl.Series:
    """Codes such as `ICD9:V58.61`. The prefix stays, since both versions have E and V codes."""
    nine = _VERSION_PREFIXES["9"] + parse_icd9(_of_version(text, "9"))
    return nine.fill_null(_VERSION_PREFIXES["10"] + parse_icd10(_of_version(text, "10")))


def versioned_groups(labels: pl.Series, level: str) -> pl.Series:
    nine = _VERSION_PREFIXES["9"] + icd9_groups(_of_version(labels, "9"), level)
    ten = _VERSION_PREFIXES["10"] + icd10_groups(_of_version(labels, "10"), level)
    return nine.fill_null(ten).fill_null(labels)
