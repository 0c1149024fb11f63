"""The tables about models: their utility, their guarantees and the attacks on them."""

from collections.abc import Iterator

from cohortveil.report.document import Document, Row, Rows
from cohortveil.report.tables.pivot import Cell, Reader, Table, detail, figure, pivot, subject
from cohortveil.report.tables.utility import utility_tables
from cohortveil.report.words.formats import (
    ATTACKS,
    brief,
    count,
    decimal,
    group_name,
    percent,
)

_MODEL = ("Model", subject)
_CONTROLS = {
    "memorizing_control": "Control that memorizes",
    "null_control": "Control with random membership",
    "model_free": "Without the model",
    "model_free_within_outcome": "The same, within outcome",
    "shift_control": "Model of other members",
}


def model_tables(document: Document) -> list[Table]:
    membership = document.of_analysis("membership")
    tables = [
        *utility_tables(document),
        *_privacy(document.of_analysis("privacy")),
        *_membership(membership),
        pivot(
            "What the model holds",
            "Members' rows, and categories or leaves of 1 to 10 patients.",
            document.of_analysis("contents"),
            _MODEL,
            {
                "Rows": figure("stored_rows"),
                "Categories": figure("rare_categories"),
                "Leaves": figure("small_leaves"),
            },
        ),
        *_screen(membership.where(method="screen")),
        *_extraction(document.of_analysis("extraction")),
        _attribute(document.of_analysis("attribute")),
    ]
    return [table for table in tables if table.sections]


def _group(row: Row) -> str:
    return group_name(row["group"])


def _privacy(rows: Rows) -> Iterator[Table]:
    yield pivot(
        "Privacy guarantees",
        "Epsilon follows from the settings, so it has no interval. The total adds the private "
        "encoding and calibration to DP-SGD. Canaries give a lower bound on DP-SGD's epsilon, "
        "which would pass it if the trainer were broken.",
        rows.without("total_epsilon"),
        _MODEL,
        {
            "Epsilon": figure("epsilon"),
            "Delta": figure("delta"),
            "Per": detail("unit"),
            "Holds for": detail("holds_for", prose=True),
            "DP-SGD alone": figure("sgd_epsilon"),
            "Canary bound": figure("epsilon_lower_bound"),
            "Noise": figure("noise"),
            "Steps": figure("steps"),
            **{f"With {n} records": figure("group_epsilon", records=n) for n in (2, 5, 10)},
        },
    )
    yield ledger_table(rows)


def ledger_table(rows: Rows) -> Table:
    return pivot(
        "The ledger",
        "All products entered for this study together, also private ones that were held. "
        "One plain model makes the total unbounded.",
        rows.where(metric="total_epsilon"),
        ("Per", lambda row: str(row["unit"])),
        {
            "Epsilon": lambda it: Cell("unbounded" if it.value() is None else brief(it.value())),
            "Delta": detail("delta", brief),
            "Entries": detail("models", count),
        },
    )


def _membership(rows: Rows) -> Iterator[Table]:
    overall = rows.where(group="all")
    yield pivot(
        "Behind the membership verdicts",
        "The attack is chosen on other patients than those scored, and its bounds are corrected "
        "for every comparison. The first control must be caught, and the second must not.",
        overall,
        _MODEL,
        {
            "AUROC": figure("auroc", method="best"),
            "Found at 1% FPR": figure("tpr_at_1pct", method="best"),
            "Proven highest AUROC": figure("auroc_bound"),
            "Proven most found": figure("tpr_bound"),
            "Groups examined": figure("groups_examined"),
            "Groups exposed": figure("groups_exposed"),
            "Too small to judge": figure("groups_too_small"),
            **{title: figure("auroc", method=method) for method, title in _CONTROLS.items()},
        },
    )
    for unit in ("patient", "record"):
        yield pivot(
            f"Membership attacks, per {unit}",
            "The counterpart of the paper's Tables 4, 5 and 7. Thresholds use other patients. "
            "The simple attacks often sit at chance on a model that the calibrated ones expose.",
            overall.where(unit=unit, method=set(ATTACKS)),
            ("Attack", lambda row: ATTACKS[row["method"]]),
            {
                "AUROC": figure("auroc"),
                "Accuracy": figure("accuracy"),
                "Advantage": figure("advantage"),
                "Found at 1% FPR": figure("tpr_at_1pct"),
                "Found at 0.1% FPR": figure("tpr_at_0.1pct"),
                "Precision": figure("precision"),
                "If members are": detail("membership_rate", percent),
            },
            subject,
        )


def _median(metric: str) -> Reader:
    def read(rows: Rows) -> Cell:
        row = rows.measured().first(metric=metric)
        if row is None:
            return Cell()
        return Cell(decimal(row["value"]), f"IQR {decimal(row['q1'])} to {decimal(row['q3'])}")

    return read


def _screen(rows: Rows) -> Iterator[Table]:
    yield pivot(
        "Screen of diagnoses",
        "The paper's screen with the RMIA attack, corrected by Benjamini-Hochberg over all "
        "labels of at least 11 patients. It sets no verdict.",
        rows.where(group="all"),
        _MODEL,
        {
            "Labels": figure("labels_tested"),
            "Shortlisted": figure("labels_shortlisted"),
            "Confirmed": figure("labels_confirmed"),
            "Median AUROC": _median("median_auroc"),
            "Median advantage": _median("median_advantage"),
        },
        lambda row: str(row["column"]),
    )
    sensitivity = rows.where(metric="screen_sensitivity")
    yield pivot(
        "Sensitivity of the screen",
        "Labels shortlisted under other thresholds of AUROC and advantage.",
        sensitivity,
        _MODEL,
        {
            f"{row['auroc_threshold']:g} / {row['advantage_threshold']:g}": figure(
                "screen_sensitivity",
                auroc_threshold=row["auroc_threshold"],
                advantage_threshold=row["advantage_threshold"],
            )
            for row in sensitivity
        },
        lambda row: str(row["column"]),
    )
    yield pivot(
        "Labels that the screen confirmed",
        "An AUROC below 0.5 is a leak with its sign reversed.",
        rows.where(metric="label_auroc", confirmed=True),
        ("Label", _group),
        {
            "Patients": detail("patients", count),
            "AUROC": figure("label_auroc"),
            "Advantage": detail("advantage", decimal),
            "q": detail("q_value", decimal),
        },
        subject,
    )


def _extraction(rows: Rows) -> Iterator[Table]:
    headline = rows.without("sweep_correlation", "sweep_agreement")
    yield pivot(
        "The best copy",
        "The counterpart of the paper's Tables 6 and 8, on patients that neither model saw. "
        "Differential privacy protects patients; it does not prevent copying.",
        headline,
        _MODEL,
        {
            "Student": detail("method"),
            "Queries": detail("queries", count),
            "Correlation": figure("correlation"),
            "MAE": figure("mae"),
            "Same high-risk flag": figure("agreement"),
            "High-risk flags found": figure("flags_found"),
            "Membership attack on the copy": figure("copy_membership_auroc"),
        },
    )
    yield pivot(
        "Model and copy side by side",
        "Both against the true outcomes. Of an outcome that is not binary, one risk is copied: "
        "that of a rare class, of a high value, or of the event.",
        headline,
        _MODEL,
        {
            f"{title}, {whose}": figure(prefix + title.lower())
            for title in ("AUROC", "Accuracy", "F1", "Brier")
            for whose, prefix in (("model", "victim_"), ("copy", ""))
        },
    )
    needed = rows.where(metric="queries_to_copy")
    yield pivot(
        "Queries needed to copy",
        "The smallest budget tried that gave a correlation of 0.95, by kind of query and answer.",
        needed,
        _MODEL,
        {
            f"{row['source']}, {row['answers']}".capitalize(): _queries(
                row["source"], row["answers"]
            )
            for row in needed
        },
    )


def _queries(source: str, answers: str) -> Reader:
    def read(rows: Rows) -> Cell:
        needed = rows.value(source=source, answers=answers)
        return Cell("", "not reached") if needed is None else Cell(count(needed))

    return read


def _attacked_column(row: Row) -> str:
    return str(row["method"]) + ("" if row["group"] == "all" else f", {_group(row)}")


def _attribute(rows: Rows) -> Table:
    return pivot(
        "Attribute inference",
        "How much more often a sensitive value is guessed with the model than without. Only the "
        "members' excess over non-members is a leak; the rest is what the model knows of everyone.",
        Rows(tuple(row for row in rows if row["method"])),
        ("Column", _attacked_column),
        {
            "Without the model": figure("imputation_accuracy"),
            "Gain, members": figure("member_gain"),
            "Gain, non-members": figure("nonmember_gain"),
            "Excess": figure("gain"),
            "Leaky control": figure("control_gain"),
        },
        subject,
    )
