"""A study file drafted from an extract, for a person to review. It quotes no patient's value."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
from pydantic import ValidationError

from cohortveil.data.engine import Lookup, counted, fetched
from cohortveil.data.engine.polars import looked_up
from cohortveil.data.parse import dates, numbers
from cohortveil.data.parse.values import Conventions
from cohortveil.data.read.extract import Extract, as_path, open_extract
from cohortveil.data.read.table import LINE
from cohortveil.data.recognize.identifiers import unmistakable_kind
from cohortveil.data.records import outcome_labels
from cohortveil.data.schema import Column, Outcome, Source
from cohortveil.data.spelling import among, as_text, header_key, keys_of, present_text
from cohortveil.draft import writing
from cohortveil.draft.giveaways import giveaway
from cohortveil.draft.patients import patient_column
from cohortveil.draft.profiles import SURE_MARKERS, Profile
from cohortveil.draft.proposals import Proposal, propose
from cohortveil.draft.redundancy import without_redundant
from cohortveil.errors import InputError

_INTRODUCTION = """\
# A draft by `cohortveil init`. Roles and types are guesses from names and the shape of values:
# review every line. Only the columns that it declares are read, released or learned from."""
_NO_OUTCOME = """\
# Models need an outcome. Add one here, or draft again with --outcome COLUMN --positive VALUE.
# [outcome]
# column = "COLUMN"
# positive = ["VALUE"]"""
_NUMERIC = r"^[-+]?[0-9][0-9., ]*$"
_YES_AND_NO = (
    *(("1", "0"), ("true", "false"), ("yes", "no"), ("Y", "N"), ("T", "F")),
    *(("positive", "negative"), ("예", "아니오"), ("예", "아니요"), ("유", "무"), ("양성", "음성")),
    *(("dead", "alive"), ("died", "survived"), ("사망", "생존")),
)


class _Cells(Mapping[str, pl.Series]):
    """Each column as the keys of its cells, made only when it is asked for."""

    def __init__(self, table: pl.DataFrame, missing: Sequence[str]) -> None:
        self.table, self.missing = table, missing
        self._lookups: dict[str, Lookup] = {}

    def __getitem__(self, name: str) -> pl.Series:
        if name not in self._lookups:
            distinct = self.table[name].unique()
            keys = keys_of(present_text(distinct, self.missing))
            self._lookups[name] = Lookup(name, distinct, keys)
        return looked_up(self.table[name], self._lookups[name]).alias(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.columns)

    def __len__(self) -> int:
        return self.table.width


def draft_study(
    data: Any,
    outcome: str | None = None,
    positive: Sequence[str] | None = None,
    encoding: str = "utf-8",
    member: str | None = None,
) -> str:
    """The text of a study file for a path or a frame. With an outcome, it is ready for `run`."""
    if positive and outcome is None:
        raise InputError("--positive needs --outcome, the column that holds the value.")
    try:
        source = Source(encoding=encoding, member=member)
    except ValidationError:
        raise InputError(f"'{encoding}' is not a text encoding. Try utf-8 or cp949.") from None
    extract = open_extract(source, None, data)
    table = fetched(extract.frame).drop(LINE, strict=False)
    profiles, missing = _profiles(extract, table)
    cells = _Cells(table, missing)

    chosen = None if outcome is None else _outcome(outcome, positive, extract, profiles, cells)
    others = {name: one for name, one in profiles.items() if not chosen or name != chosen.column}
    patient = patient_column(others, cells)
    patients = profiles[patient].distinct if patient else table.height
    proposals = {
        name: propose(one, cells, patients) for name, one in others.items() if name != patient
    }
    proposals = without_redundant(proposals, profiles, cells, patient)
    if chosen:
        labels = outcome_labels(cells[chosen.column], chosen)
        proposals = _without_giveaways(proposals, profiles, cells, labels, chosen.column)
    columns = {name: one.column for name, one in proposals.items() if one.column}
    days = {name: _days(profiles[name], cells) for name in columns if columns[name].type == "date"}
    births = [name for name in days if "birth" in profiles[name].about]
    proposals |= _derived_age(columns, births, days, profiles)
    columns = {name: one.column for name, one in proposals.items() if one.column}
    births += [name for name in _long_before_the_rest(days) if name not in births]

    path = as_path(data)
    blanks = table.height - profiles[patient].filled if patient else 0
    conventions = next(iter(profiles.values())).conventions
    settings = {
        "path": path and str(path.absolute()),
        "member": member,
        "encoding": source.encoding != "utf-8" and encoding,
        "patient": patient,
        "blank_patient": "drop" if 0 < blanks < table.height / 2 else None,
        "missing": missing,
        "decimal": conventions.decimal,
        "date_order": conventions.date_order,
    }
    parts = [
        _INTRODUCTION,
        writing.table("data", settings, *_about_the_patient(settings, profiles)),
        writing.columns_table(proposals),
        writing.table("outcome", chosen.model_dump()) if chosen else _NO_OUTCOME,
        *writing.strategy_tables(columns, births, patients),
    ]
    return "\n\n".join(parts) + "\n"


def _about_the_patient(settings: Mapping[str, Any], profiles: Mapping[str, Profile]) -> list[str]:
    if not settings["patient"]:
        return [
            "No patient column was found, so each row counts as a person. If not, set `patient`."
        ]
    comments = []
    if "patient" not in profiles[settings["patient"]].about:
        comments.append("The patient column is a guess from its values. k depends on it.")
    if settings["blank_patient"]:
        comments.append("Some records have no patient id, and are left out.")
    return comments


def _profiles(extract: Extract, table: pl.DataFrame) -> tuple[dict[str, Profile], list[str]]:
    """Each column's profile, and the missing markers that occur."""
    origin = extract.origins[LINE].table
    if table.is_empty():
        raise InputError(f"There are no records in {origin}.")
    counts = counted(extract.frame, table.columns)
    texts = {name: as_text(cells["cell"]) for name, cells in counts.items()}
    _refuse_a_record_as_header(texts, origin)
    everything = pl.concat([text.alias("") for text in texts.values()])
    short = everything.filter(everything.str.len_bytes() <= max(map(len, SURE_MARKERS)))
    missing = [marker for marker in SURE_MARKERS if among(short, [marker]).any()]
    written = [texts[name].alias("") for name in texts if not table[name].dtype.is_numeric()]
    conventions = _conventions([text for text in written if text.str.contains("[-.,/]").any()])
    profiles = {}
    for name, cells in counts.items():
        present = present_text(texts[name], missing).is_not_null()
        profiles[name] = Profile(
            name, texts[name].filter(present), cells["records"].filter(present), conventions
        )
    return profiles, missing


def _conventions(columns: Sequence[pl.Series]) -> Conventions:
    """A decimal mark is given only if some number has a comma, and so needs one."""
    nothing = pl.Series([], dtype=pl.String)
    numeric = (text for text in columns if text.str.contains(_NUMERIC).sum() > 0.8 * len(text))
    figures = pl.concat([nothing, *numeric])
    mark = numbers.decimal_mark(figures) if figures.str.contains(",").any() else None
    return Conventions(mark, dates.date_order(pl.concat([nothing, *columns])))


def _refuse_a_record_as_header(texts: Mapping[str, pl.Series], origin: str) -> None:
    """The draft prints the names of columns, which without a header are a patient's values."""
    names = pl.Series(list(texts))
    like_values = sum(
        name in text or not any(sign.isalpha() for sign in name) or _has_form_of(name, text)
        for name, text in texts.items()
    )
    if like_values > len(texts) / 3 or unmistakable_kind(names):
        raise InputError(
            f"The first row of {origin} looks like a record. Add a row of column names."
        )


def _has_form_of(name: str, cells: pl.Series) -> bool:
    """Whether the name differs from most cells only in its digits, as one id does from others."""
    form = re.sub("[0-9]+", "0", name)
    return (cells.str.replace_all("[0-9]+", "0") == form).sum() > len(cells) / 2


def _outcome(
    name: str,
    positive: Sequence[str] | None,
    extract: Extract,
    profiles: Mapping[str, Profile],
    cells: Mapping[str, pl.Series],
) -> Outcome:
    extract.require([name])
    name = next(found for found in profiles if header_key(found) == header_key(name))
    text = profiles[name].text
    positive = positive or next(
        ([yes] for yes, no in _YES_AND_NO if among(text, [yes, no]).all()), None
    )
    if not positive:
        raise InputError(f"Say with --positive which value of '{name}' is the positive outcome.")
    return Outcome(
        column=name, positive=positive, blank="drop" if cells[name].has_nulls() else None
    )


def _without_giveaways(
    proposals: Mapping[str, Proposal],
    profiles: Mapping[str, Profile],
    cells: Mapping[str, pl.Series],
    labels: pl.Series,
    outcome: str,
) -> dict[str, Proposal]:
    kept = dict(proposals)
    for name, proposal in proposals.items():
        column = proposal.column
        if not column or column.role == "identifier":
            continue
        if why := giveaway(profiles[name], column.type, cells[name], labels, outcome):
            # A quasi-identifier such as a diagnosis may rightly decide the outcome.
            stays = column.role == "quasi" and column.type != "date"
            kept[name] = replace(proposal, note=why) if stays else Proposal(None, why)
    return kept


def _days(profile: Profile, cells: Mapping[str, pl.Series]) -> pl.Series:
    """Each record's date, in days."""
    starts = dates.period_starts(profile.labels("date")).to_physical()
    first = profile.keys.is_first_distinct()
    return cells[profile.name].replace_strict(
        profile.keys.filter(first), starts.filter(first), default=None
    )


def _long_before_the_rest(days: Mapping[str, pl.Series]) -> list[str]:
    """Dates that may be births, whatever their names."""
    middles = {name: dated.quantile(0.5) or 0 for name, dated in days.items()}
    return [name for name, middle in middles.items() if middle < max(middles.values()) - 20 * 365]


def _derived_age(
    columns: Mapping[str, Column],
    births: Sequence[str],
    days: Mapping[str, pl.Series],
    profiles: Mapping[str, Profile],
) -> dict[str, Proposal]:
    """An age from the finest birth date and the fullest other date that never precedes it."""
    if not births or any(header_key(name) == "age" for name in profiles):
        return {}
    if any(column.type == "age" for column in columns.values()):
        return {}
    born = max(births, key=lambda name: profiles[name].distinct)
    for visit in sorted(days, key=lambda name: -profiles[name].filled):
        if visit not in births and not (days[visit] < days[born]).any():
            return {"age": Proposal(Column(role="quasi", type="age", born=born, at=visit))}
    return {}
