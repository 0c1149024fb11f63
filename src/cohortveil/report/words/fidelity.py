"""Sentences about what a released or synthetic table loses. Each is one whole template."""

from collections.abc import Callable, Iterator

from cohortveil.findings import SMALLEST_NAMED_GROUP
from cohortveil.report.document import Row, Rows
from cohortveil.report.words.formats import brief, count, counted, percent, signed

# A reason's headline and sentence. `_all` is for a share of 1, and `_least` for a lower bound.
_LOSSES = {
    "outcome": (
        "{share} of patients with the outcome",
        "The table loses {share} of the patients with the outcome ({lost} of {patients}), "
        "against {all_patients} of all patients.",
    ),
    "outcome_least": (
        "At least {share} of patients with the outcome",
        "The table loses at least {share} of the patients with the outcome ({lost} or more of "
        "{patients}), against {all_patients} of all patients.",
    ),
    "no_outcome": (
        "{share} of patients without the outcome",
        "The table loses {share} of the patients without the outcome ({lost} of {patients}), "
        "against {all_patients} of all patients.",
    ),
    "no_outcome_least": (
        "At least {share} of patients without the outcome",
        "The table loses at least {share} of the patients without the outcome ({lost} or more of "
        "{patients}), against {all_patients} of all patients.",
    ),
    "group": (
        "{share} of patients with {column} ‘{label}’",
        "The table loses {share} of the patients whose {column} is ‘{label}’ ({lost} of "
        "{patients}), against {all_patients} of all patients.",
    ),
    "group_least": (
        "At least {share} of patients with {column} ‘{label}’",
        "The table loses at least {share} of the patients whose {column} is ‘{label}’ ({lost} or "
        "more of {patients}), against {all_patients} of all patients.",
    ),
    "group_all": (
        "All patients with {column} ‘{label}’",
        "The table loses all {patients} patients whose {column} is ‘{label}’, so it can say "
        "nothing about them.",
    ),
    "obscured": (
        "{share} of patients with {column} ‘{label}’",
        "Of the {patients} patients whose {column} is ‘{label}’, {share} are removed or no longer "
        "shown as such.",
    ),
    "obscured_least": (
        "At least {share} of patients with {column} ‘{label}’",
        "Of the {patients} patients whose {column} is ‘{label}’, at least {share} are removed or "
        "no longer shown as such.",
    ),
    "merged": (
        "All patients with {column} ‘{label}’",
        "The patients whose {column} is ‘{label}’ can no longer be told from others, so the "
        "table can say nothing about them as a group.",
    ),
    "rare_group": (
        "Rare values of {column}",
        "The greatest loss is among the patients whose {column} is ‘{label}’, who are "
        "{share_before} of the source.",
    ),
    "hidden": (
        "{column} for {share} of patients",
        "The column {column} is hidden, too coarse to use or only ‘Other’ for {share} of the "
        "patients in the table.",
    ),
    "hidden_least": (
        "{column} for at least {share} of patients",
        "The column {column} is hidden, too coarse to use or only ‘Other’ for at least {share} of "
        "the patients in the table.",
    ),
    "hidden_all": (
        "All of {column}",
        "The column {column} is hidden for every patient, so no analysis can use it.",
    ),
    "constant": (
        "All detail of {column}",
        "The {values} values of {column} become one, so it no longer tells patients apart.",
    ),
    "outcome_absent": (
        "The outcome",
        "The outcome, {column}, is not in the table, so it can't be studied there.",
    ),
    "removed": (
        "{share} of records",
        "The table loses {share} of the records, and {all_patients} of the patients altogether.",
    ),
    "small_group": (
        "A group of fewer than {smallest} patients",
        "The greatest loss is of fewer than {smallest} patients of one group, who are too few to "
        "name.",
    ),
    "generalized": (
        "Only detail, most of all in {column}",
        "No record is removed. The column {column} loses the most detail: its {values} values "
        "become {labels}.",
    ),
    "shifted": (
        "The mean of {column}",
        "The mean of {column} is no longer the source's: the standardized difference is "
        "{difference}.",
    ),
    "association": (
        "How {column} relates to the outcome",
        "An odds ratio for {column} changes from {effect_before} to {effect_after}, and the two "
        "intervals don't overlap.",
    ),
    "scarce_group": (
        "Too few patients with {column} ‘{label}’",
        "Those whose {column} is ‘{label}’ are {share_before} of the source, but {share_after} of "
        "this table.",
    ),
    "scarce_outcome": (
        "Too few patients with the outcome",
        "Those with the outcome are {share_before} of the source, but {share_after} of this table.",
    ),
    "scarce_no_outcome": (
        "Too few patients without the outcome",
        "Those without the outcome are {share_before} of the source, but {share_after} of this "
        "table.",
    ),
    "nothing": ("No patient and no group", "No record is removed, and no column is generalized."),
    "no_clear_difference": (
        "No clear loss",
        "No main group is clearly rarer than in the source, and no mean is far from the source's.",
    ),
}
_STYLES: dict[str, Callable[[float], str]] = {
    **dict.fromkeys(("all_patients", "share_before", "share_after"), percent),
    **dict.fromkeys(("lost", "patients", "values", "labels"), count),
    **dict.fromkeys(("effect_before", "effect_after"), brief),
    "difference": signed,
}


def loss_headline(row: Row) -> str:
    """What is lost, in a few words, from a stored `worst_loss` row."""
    return _worded(row, 0)


def loss_sentence(row: Row) -> str:
    """From a stored `worst_loss` or `further_loss` row."""
    return _worded(row, 1)


def fidelity_sentences(rows: Rows) -> Iterator[str]:
    """From the `fidelity` rows about one table: its losses, and what becomes of the regression."""
    yield from map(loss_sentence, rows.where(metric={"worst_loss", "further_loss"}))
    fitted = rows.first(metric="compared_terms")
    if fitted and fitted["value"]:
        sample = ", on a sample," if fitted["sampled"] else ""
        lost = f" Of its {counted(fitted['value'], 'term')}, {fitted['lost_terms']} can't be estimated."
        yield (
            f"In the outcome's regression{sample} the intervals before and after overlap by "
            f"{percent(rows.value(metric='mean_overlap'))} on average."
            + (lost if fitted["lost_terms"] else "")
        )


def _worded(row: Row, part: int) -> str:
    ending = "_least" if row["low"] is not None else "_all" if row["value"] == 1 else ""
    templates = _LOSSES.get(row["reason"] + ending) or _LOSSES[row["reason"]]
    fields = {key: style(row[key]) for key, style in _STYLES.items() if row.get(key) is not None}
    fields |= {"share": percent(row["value"] or row["low"] or 0)}
    return templates[part].format_map({**row, **fields, "smallest": SMALLEST_NAMED_GROUP})
