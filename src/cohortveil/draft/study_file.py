"""A study file drafted from an extract, for a person to review. It quotes no patient's value."""

import datetime
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw
import polars as pl

from cohortveil.data.cohort import LABEL, VALUE
from cohortveil.data.engine import fetched
from cohortveil.data.parse import dates
from cohortveil.data.read.extract import Extract, as_path, open_extract
from cohortveil.data.read.table import LINE, not_values
from cohortveil.data.recognize.identifiers import unmistakable_kind
from cohortveil.data.records import with_labels
from cohortveil.data.schema import Column, Source, source_of
from cohortveil.data.spelling import header_key
from cohortveil.draft import writing
from cohortveil.draft.conventions import with_conventions
from cohortveil.draft.giveaways import giveaways
from cohortveil.draft.outcome import drafted_outcome
from cohortveil.draft.patients import patient_column
from cohortveil.draft.profiles import SURE_MARKERS, Profile
from cohortveil.draft.proposals import Proposal, propose
from cohortveil.draft.redundancy import without_redundant
from cohortveil.draft.releasing import release_notes, with_release
from cohortveil.draft.table import Table
from cohortveil.errors import InputError, InputWarning
from cohortveil.outcomes.task import Task

_INTRODUCTION = """\
# A draft by `cohortveil init`. Roles and types are guesses from names and the shape of values:
# review every line. Only the columns that it declares are read, released or learned from."""
_NO_OUTCOME = """\
# Models need an outcome. Add one here, or draft again with --outcome COLUMN --positive VALUE.
# [outcome]
# column = "COLUMN"
# positive = ["VALUE"]"""
_AUDIENCES = '"controlled" is a named recipient under an agreement, and "public" is anyone.'
_MOST_ROWS = 50_000


def draft_study(
    data: Any,
    outcome: str | None = None,
    positive: Sequence[str] | None = None,
    encoding: str = "utf-8",
    member: str | None = None,
    delimiter: str | None = None,
    release: str | Sequence[str] | None = None,
    time: str | None = None,
) -> str:
    """The text of a study file for a path or a frame. With an outcome, it is ready for `run`.

    A column that is not recognized is kept back from released tables, unless `release` names it.
    """
    if positive and outcome is None:
        raise InputError("--positive needs --outcome, the column that holds the value.")
    if time and outcome is None:
        raise InputError("--time needs --outcome, the column that says how follow-up ended.")
    source = source_of(encoding=encoding, member=member, delimiter=delimiter)
    extract = open_extract(source, None, data)
    cells, origin = fetched(extract.frame).drop(LINE, strict=False), extract.origins[LINE].table
    if cells.is_empty():
        raise InputError(f"There are no records in {origin}.")
    whole = Table(cells)
    _refuse_a_record_as_header({name: it.text for name, it in whole.profiles.items()}, origin)
    outcome = outcome and _spelled(outcome, extract, cells.columns)
    time = time and _spelled(time, extract, cells.columns)
    if time and time == outcome:
        raise InputError("--time is the time of follow-up, and --outcome says how it ended.")
    asked = [_spelled(it, extract, cells.columns) for it in _names(release, cells.columns)]
    others = {name: one for name, one in whole.profiles.items() if name not in (outcome, time)}
    patient = patient_column(others, whole)
    table = whole.by_patient(patient)
    profiles = table.profiles

    proposals = {name: propose(profiles[name], table) for name in others if name != patient}
    if patient and "patient" not in profiles[patient].about:
        proposals[patient] = Proposal(Column(role="identifier"))  # should the guess be changed
    proposals, conventions = with_conventions(
        without_redundant(proposals, table, patient), profiles
    )
    chosen = None
    if outcome:
        followed = profiles[time] if time else None
        chosen = drafted_outcome(whole.profiles[outcome], profiles[outcome], positive, followed)
        reading = source_of(missing=SURE_MARKERS, decimal=conventions.get("decimal"))
        for labels in _labels(extract, reading, chosen):
            proposals = _without_giveaways(proposals, table, labels[table.rows], outcome)
    days = {
        name: _days(profiles[name], table)
        for name, one in proposals.items()
        if one.column and one.column.type == "date"
    }
    births = [name for name in days if "birth" in profiles[name].about]
    proposals |= _derived_age(proposals, births, days, table)
    if patient in asked:
        raise InputError(f"--release can't add '{patient}', which identifies patients.")
    proposals = with_release(proposals, asked)
    for note in release_notes(proposals, profiles):
        warnings.warn(note, InputWarning, stacklevel=2)
    columns = {name: one.column for name, one in proposals.items() if one.column}
    births += [name for name in _long_before_the_rest(days) if name not in births]

    path = as_path(data)
    has_ids = patient and whole.profiles[patient].filled > cells.height / 2
    settings = {
        "path": path and str(path.absolute()),
        "member": member,
        "encoding": source.encoding != "utf-8" and encoding,
        "delimiter": source.delimiter,
        "patient": patient,
        "blank_patient": has_ids and "drop",
        "missing": SURE_MARKERS,
    }
    parts = [
        _INTRODUCTION,
        writing.table("data", settings | conventions, *_about_the_patient(patient, profiles)),
        writing.columns_table(proposals),
        writing.table("outcome", chosen.model_dump()) if chosen else _NO_OUTCOME,
        writing.table("release", {"audience": "controlled"}, _AUDIENCES),
        *writing.strategy_tables(columns, births, table.patient_count),
    ]
    return "\n\n".join(parts) + "\n"


def _names(given: str | Sequence[str] | None, columns: Sequence[str]) -> list[str]:
    """Commas part names, unless they are in a column's own."""
    items = [given] if isinstance(given, str) else given or ()
    parts = (part for it in items for part in ([it] if it in columns else it.split(",")))
    return [part.strip() for part in parts if part.strip()]


def _about_the_patient(patient: str | None, profiles: Mapping[str, Profile]) -> list[str]:
    if not patient:
        return [
            "No patient column was found, so each row counts as a person. If not, set `patient`."
        ]
    if "patient" in profiles[patient].about:
        return []
    return ["The patient column is a guess. k depends on it: no person may have two of its values."]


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


def _spelled(name: str, extract: Extract, columns: Sequence[str]) -> str:
    extract.require([name])
    for found in columns:
        if header_key(found) == header_key(name):
            return found
    raise not_values(name, extract.origins[LINE].table)


def _labels(extract: Extract, source: Source, outcome: Task) -> pl.DataFrame:
    """Each row's label, and whether its time or number is in the upper half."""
    cells = fetched(extract.frame).with_row_index("__row")
    labelled, _ = with_labels(replace(extract, frame=nw.from_native(cells)), source, outcome)
    found = fetched(labelled.frame)
    halves = [pl.col(VALUE) > pl.col(VALUE).median()] if VALUE in found else []
    found = found.select("__row", LABEL, *halves)
    return cells[["__row"]].join(found, "__row", "left", maintain_order="left").drop("__row")


def _without_giveaways(
    proposals: Mapping[str, Proposal], table: Table, labels: pl.Series, outcome: str
) -> dict[str, Proposal]:
    # A patient speaks once for each outcome, however many records they have.
    pairs = pl.DataFrame({"patient": table.patients, "label": labels})
    firsts = pairs.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    rows = (firsts & labels.is_not_null()).arg_true()
    rows = rows.gather_every(len(rows) // _MOST_ROWS + 1)
    columns = {
        name: it.column
        for name, it in proposals.items()
        if it.column and it.column.role != "identifier"
    }
    # A quasi-identifier such as a diagnosis may rightly decide the outcome.
    staying = {name for name, it in columns.items() if it.role == "quasi" and it.type != "date"}
    inputs = ((table.profiles[name], it.type, table[name][rows]) for name, it in columns.items())
    return dict(proposals) | {
        name: replace(proposals[name], note=why) if name in staying else Proposal(None, why)
        for name, why in giveaways(inputs, labels[rows], outcome).items()
    }


def _days(profile: Profile, table: Table) -> pl.Series:
    """Each record's date, in days."""
    labels = profile.labels("date")
    labels = labels.set(dates.are_open_ends(profile.text, labels), None)
    return profile.of_keys(table[profile.name], dates.period_starts(labels).to_physical())


def _long_before_the_rest(days: Mapping[str, pl.Series]) -> list[str]:
    """Dates that may be births, whatever their names."""
    middles = {name: dated.quantile(0.5) or 0 for name, dated in days.items()}
    return [name for name, middle in middles.items() if middle < max(middles.values()) - 20 * 365]


def _derived_age(
    proposals: Mapping[str, Proposal],
    births: Sequence[str],
    days: Mapping[str, pl.Series],
    table: Table,
) -> dict[str, Proposal]:
    """An age from the finest birth date, at the first date that nearly all records have."""
    profiles, columns = table.profiles, {name: it.column for name, it in proposals.items()}
    if not births or any(header_key(name) == "age" for name in profiles):
        return {}
    if any(column and column.type == "age" for column in columns.values()):
        return {}
    born = max(births, key=lambda name: profiles[name].matching("^.{8}") > 0.5)
    birth = days[born]
    # Age at death would be missing for the living, and would give away who died.
    visits = [name for name in days if name not in births and "death" not in profiles[name].about]
    today = datetime.date.today()
    later = {name: days[name] for name in visits if days[name].count() >= 0.9 * birth.count()}
    later[str(today)] = pl.repeat(today, len(birth), eager=True).to_physical()
    for at, day in later.items():
        if not table.many(day < birth):
            order = getattr(columns[born], "date_order", None)
            age = Column(
                role="quasi", type="age", born=born, at=at, date_order=order, words_missing=True
            )
            note = "" if at in days else "no date suits all patients, so check the day in `at`"
            return {"age": Proposal(age, note)}
    return {}
