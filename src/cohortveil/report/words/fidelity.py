"""Sentences about what a released or synthetic table loses."""

from collections.abc import Callable, Iterator
from typing import Any

from cohortveil.report.document import Document, Row
from cohortveil.report.words.formats import brief, count, counted, listed, percent, signed

_GROUP = (
    "{share} of {who}",
    "The table {loses} {share} of the {who} ({lost} of {patients}), against {all_patients} of all "
    "patients.",
)
# A reason's headline and sentence.
_LOSSES = {
    "outcome": _GROUP,
    "group": _GROUP,
    "gone": (
        "All {who}",
        "All {everyone} are removed or no longer shown as such, so the table says nothing of them.",
    ),
    "obscured": (
        "{share} of {who}",
        "Of the {patients} {who}, {share} are removed or no longer shown as such.",
    ),
    "unnamed": (
        "Much of a small group",
        "A group that is too small to name loses far more than its share of patients.",
    ),
    "hidden": (
        "The values of {columns} for {share} of patients",
        "For {share} of its patients, the table has {columns} hidden, too coarse or as ‘Other’.",
    ),
    "hidden_for_all": (
        "Every value of {columns}",
        "Every value of {columns} is hidden, so no analysis can use it.",
    ),
    "kept_back": ("Every value of {columns}", "The strategy leaves out {columns}."),
    "constant": (
        "All detail of '{column}'",
        "The {values} values of '{column}' become one, so it no longer tells patients apart.",
    ),
    "outcome_absent": (
        "The outcome",
        "The outcome, '{column}', is not shown in the table, so it can't be studied there.",
    ),
    "removed": (
        "{share} of records",
        "The table {loses} {share} of the records and {all_patients} of the patients.",
    ),
    "small_group": ("A few patients' values", "A few patients' values are hidden or ‘Other’."),
    "generalized": (
        "Only detail, most of all in '{column}'",
        "'{column}' loses the most detail: its {values} values become {labels}.",
    ),
    "shifted": (
        "The mean of '{column}'",
        "The mean of '{column}' is no longer the source's: the standardized difference is "
        "{difference}.",
    ),
    "association": (
        "How '{column}' relates to the outcome",
        "An estimate for '{column}' changes from {effect_before} to {effect_after}, and the two "
        "intervals don't overlap.",
    ),
    "scarce": (
        "Too few {who}",
        "The {who} are {share_before} of the source, but {share_after} of this table.",
    ),
    "nothing": (
        "No patient and no group",
        "The strategy removes no record and generalizes no column.",
    ),
    "no_clear_difference": (
        "No clear loss",
        "No main group is clearly rarer than in the source, and no mean is far from the source's.",
    ),
}
_WHO = {
    "outcome": "patients with the outcome",
    "no_outcome": "patients without the outcome",
    "value": "patients whose {column} is ‘{label}’",
}
_STYLES: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(("all_patients", "share_before", "share_after"), percent),
    **dict.fromkeys(("lost", "patients", "values", "labels"), count),
    **dict.fromkeys(("effect_before", "effect_after"), brief),
    "difference": signed,
    "columns": lambda names: listed(names, 3),
}


def loss_headline(row: Row) -> str:
    """What is lost, in a few words, from a stored `worst_loss` row."""
    headline = _worded(row)[0]
    return headline[0].upper() + headline[1:]


def fidelity_sentences(document: Document) -> Iterator[str]:
    """What the table of the first screen loses, and what becomes of its regression."""
    rows = document.of_analysis("fidelity", strategy=document.focus[0])
    loses = "would lose" if document.provenance.get("released") is False else "loses"
    for row in rows.where(method="loss"):
        yield _worded(row, loses)[1]
    if (fitted := rows.first(metric="compared_terms")) and fitted["value"]:
        sample = ", fitted on a sample," if fitted["sampled"] else ""
        overlap, lost = percent(rows.value(metric="mean_overlap")), fitted["lost_terms"]
        ending = f", with {lost} of {counted(fitted['value'], 'term')} lost" if lost else ""
        yield (
            f"In the outcome's regression{sample} the intervals before and after overlap by "
            f"{overlap} on average{ending}."
        )


def _worded(row: Row, loses: str = "loses") -> list[str]:
    fields = {key: style(row[key]) for key, style in _STYLES.items() if row.get(key) is not None}
    fields |= {"loses": loses, "share": percent(row["value"] or row["low"] or 0)}
    if row["low"] is not None:
        fields |= {"share": f"at least {fields['share']}", "lost": f"{fields.get('lost')} or more"}
    if "line" in row:
        who = _WHO[row["line"]]
        if (row["reason"], row.get("unit")) == ("scarce", "record"):
            who = who.replace("patients", "records")
        fields["who"] = who = who.format_map(row)
        fields["everyone"] = f"{fields['patients']} {who}" if "patients" in fields else who
    is_whole = (row["reason"], row["value"]) == ("hidden", 1)
    templates = _LOSSES["hidden_for_all" if is_whole else row["reason"]]
    return [it.format_map({**row, **fields}) for it in templates]
