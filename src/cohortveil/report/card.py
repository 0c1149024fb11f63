"""A model's card: what it needs, what it has learned and what its guarantee means."""

import datetime
from collections.abc import Iterator, Mapping
from typing import Any

from cohortveil.report.charts.plotting import Axis, Chart, Series, pen
from cohortveil.report.tables.pivot import Cell, Table
from cohortveil.report.words.formats import brief, listed, percent
from cohortveil.report.words.outcomes import EFFECTS

Card = Mapping[str, Any]
_MOST_VALUES, _MOST_CURVES = 12, 8
_TYPES = {
    "category": "A category, in any letter case",
    "number": "A number, in the unit of the training records",
    "age": "An age",
    "date": "A date",
    "zip": "A ZIP code",
    "icd10": "An ICD-10 code",
    "icd9": "An ICD-9 code",
    "icd": "An ICD-9 or ICD-10 code",
    "version": "9 or 10: the ICD version",
    "unit": "Years, months, weeks, days or hours: the unit",
}
_CODINGS = {
    "for": "It is read for '{}'.",
    "unit": "Its unit: {}.",
    "separator": "Several in a cell are parted by '{}'.",
    "decimal": "The decimal mark is '{}'.",
    "date_order": "The order of day, month and year is {}.",
}


def needs_table(card: Card) -> Table:
    def coding(need: Card) -> Iterator[str]:
        yield from (text.format(need[key]) for key, text in _CODINGS.items() if need.get(key))
        if need.get("values"):
            yield f"It knows {listed(need['values'], 30)}, and takes all other values alike."
        if card["importance"].get(need["column"]) == 0:
            yield "It has no effect on the answer, and may be left empty."
        if need.get("missing"):
            yield f"Missing: {listed(need['missing'])}."

    lines = [
        [
            Cell(it["column"]),
            Cell(_TYPES[it["type"]], prose=True),
            Cell(" ".join(coding(it)), prose=True),
        ]
        for it in card["needs"]
    ]
    markers = f" So is {listed(card['missing'], 20)}." if card["missing"] else ""
    note = f"Every one of these columns must be there. An empty cell is a missing value.{markers}"
    return Table("What it needs", note, ["Column", "Holds", "Coding"], {"": lines})


def explanation_tables(card: Card) -> list[Table]:
    lines = [[Cell(name), Cell(percent(share))] for name, share in card["importance"].items()]
    note = "Each input's share in how far the answers move when one input is shuffled."
    tables = [Table("Which inputs matter", note, ["Input", "Share"], {"": lines})]
    return [*tables, _effects(card)] if card["effects"] else tables


def _title(row: Card) -> str:
    return EFFECTS[row["measure"]] + (f", {row['of']}" if row["of"] else "")


def _number(card: Card, column: str, number: float) -> str:
    if any((it["column"], it["type"]) == (column, "date") for it in card["needs"]):
        return str(datetime.date(1970, 1, 1) + datetime.timedelta(min(max(number, -7e5), 29e5)))
    return f"{number:,g}"


def _effects(card: Card) -> Table:
    found: dict[tuple[str, Any], dict[Any, list[Card]]] = {
        (it, None): {} for it in card["importance"]
    }
    for row in card["effects"]:
        found.setdefault((row["column"], row.get("grouping")), {}).setdefault(
            row["value"], []
        ).append(row)
    sections, order = {}, list(card["importance"])
    for (column, grouping), values in sorted(found.items(), key=lambda it: order.index(it[0][0])):
        rows = sorted(values.values(), key=lambda it: -(it[0].get("share") or 0))[:_MOST_VALUES]
        if not rows:
            continue
        is_number = "reference" in rows[0][0]
        against = (
            _number(card, column, rows[0][0]["reference"])
            if is_number
            else rows[0][0].get("against") or "other values"
        )
        title = f"{column}{f', by {grouping}' if grouping else ''}, against {against}"
        cut = f" (the {len(rows)} commonest of {len(values):,})" if len(values) > len(rows) else ""
        sections[title + cut] = [
            [
                Cell(
                    "missing"
                    if (value := own[0]["value"]) is None
                    else _number(card, column, value)
                    if is_number
                    else value
                ),
                *(Cell(brief(it["effect"])) for it in own),
            ]
            for own in rows
        ]
    note = (
        "With all other inputs equal. A code gets the effect of each of its groups too. These "
        "describe the model, and are no estimates of causes: training shrinks or stretches them"
    )
    note += ", and adds noise." if card["guarantee"] else "."
    header = ["Value", *dict.fromkeys(map(_title, card["effects"]))]
    return Table("What each value does", note, header, sections)


def curves(card: Card) -> Iterator[Chart]:
    """For the numbers that matter most."""
    rows = [it for it in card["effects"] if "reference" in it and it["value"] is not None]
    dates = {it["column"] for it in card["needs"] if it["type"] == "date"}
    numbers = [it for it in card["importance"] if it in {row["column"] for row in rows} - dates]
    for name in numbers[:_MOST_CURVES]:
        own = [it for it in rows if it["column"] == name]
        series = [
            Series(
                title,
                [(it["value"], it["effect"]) for it in own if _title(it) == title],
                *pen(index),
            )
            for index, title in enumerate(dict.fromkeys(map(_title, own)))
        ]
        caption = f"Against {own[0]['reference']:,g}, with all other inputs equal."
        yield Chart(name, caption, Axis("Value"), Axis(EFFECTS[own[0]["measure"]]), series)


def guarantee_sentences(card: Card) -> list[str]:
    if not (guarantee := card["guarantee"]):
        return [
            "This model has no privacy guarantee. Treat it as you would the records that it was "
            "trained on."
        ]
    whose = "all of one patient's records" if guarantee["unit"] == "patient" else "any one record"
    return [
        f"The model was trained with noise, which limits how much it can depend on {whose}.",
        f"Suppose that someone holds it, knows {whose}, and tests whether they were used. A test "
        f"that wrongly names 1 in 100 of those who were left out finds at most "
        f"{100 * guarantee['tpr']:.1f} in 100 of those who were used.",
        f"In figures, epsilon is {brief(guarantee['epsilon'])} and delta is "
        f"{brief(guarantee['delta'])} for each {guarantee['unit']}. That covers this page too.",
    ]
