"""The tables of how well models predict, whatever their outcome."""

from collections.abc import Iterator

from cohortveil.findings.metrics import SKILLS
from cohortveil.report.document import Document, Row, Rows
from cohortveil.report.tables.pivot import Reader, Table, detail, figure, pivot, subject
from cohortveil.report.words.formats import count, group_name

_HEADLINES = {
    **{skill.name: metric for metric, skill in SKILLS.items()},
    "AUPRC": "auprc",
    "Accuracy": "accuracy",
    "F1": "f1",
    "Brier": "brier",
    "Log loss": "log_loss",
    "ECE": "ece",
    "Mean absolute error": "mean_absolute_error",
    "Root mean squared error": "rmse",
}
_CALIBRATION = {
    "Mean risk": "mean_risk",
    "Observed rate": "prevalence",
    "Mean prediction": "mean_prediction",
    "Observed mean": "mean_outcome",
    "Slope": "calibration_slope",
    "Intercept": "calibration_intercept",
}
_NOTES = {
    "f1": "Accuracy and F1 use a threshold of 0.5, which says little when the outcome is rare.",
    "c_index": "The Brier score is at the last horizon, weighted for censoring.",
}


def _figures(metrics: dict[str, str]) -> dict[str, Reader]:
    return {title: figure(metric) for title, metric in metrics.items()}


def _part(row: Row) -> str:
    return f"{row['method'].capitalize()} {row['of']}"


def utility_tables(document: Document) -> Iterator[Table]:
    rows, skill = document.of_analysis("utility"), document.skill
    overall, name = rows.where(group="all"), SKILLS[skill].name
    no_skill = overall.about(document.focus).where(method="no_skill")
    is_evaluation = document.provenance["command"] == "evaluate"
    notes = (note for metric, note in _NOTES.items() if overall.first(metric=metric))
    yield pivot(
        "Utility on these records" if is_evaluation else "Utility on held-back patients",
        " ".join(["No skill gives everyone the same, average answer.", *notes]),
        Rows((*overall.where(method=None), *no_skill)),
        ("Model", lambda row: "No skill" if row["method"] else subject(row)),
        _figures(_HEADLINES),
    )
    meaning = (
        "A slope below 1 means that answers are too extreme, and an intercept above 0 that they "
        "are too low. For risks, both are on the scale of log-odds."
    )
    yield pivot(
        "Calibration",
        meaning,
        overall.where(method=None),
        ("Model", subject),
        _figures(_CALIBRATION),
    )
    parts = _figures({"AUROC": "auroc", "Brier": "brier"} | _CALIBRATION)
    for method, note in (
        ("class", "Each against the rest."),
        ("horizon", "Weighted for censoring."),
    ):
        yield pivot(
            f"Each {method}",
            f"{note} {meaning}",
            overall.where(method=method),
            (method.capitalize(), lambda row: str(row["of"])),
            parts,
            subject,
        )
    yield pivot(
        "What protection costs",
        "Changes are from the least protected model, on the same records. The last columns show "
        "how a model does on the kinds of patient that suppression removed.",
        rows.where(method=None),
        ("Model", subject),
        {
            f"Change in {name}": figure(f"{skill}_change", group="all"),
            f"{name}, released": figure(skill, group="release=released"),
            f"{name}, suppressed": figure(skill, group="release=suppressed"),
        },
    )
    if is_evaluation:
        errors = {
            title: _HEADLINES[title] for title in (name, "AUROC", "Brier", "Mean absolute error")
        }
        yield pivot(
            "Subgroups",
            "Groups of fewer than 11 patients are left out.",
            rows.subgroups().where(method={None, "class", "horizon"}),
            ("Group", lambda row: group_name(row["group"])),
            {"Patients": detail("patients", count)} | _figures(errors | _CALIBRATION),
            lambda row: _part(row) if row["method"] else "",
        )
