"""The tables that set a released or synthetic table beside its source."""

import datetime
from collections.abc import Iterator

from cohortveil.findings import SMALLEST_NAMED_GROUP
from cohortveil.findings.metrics import METRICS
from cohortveil.report.document import Document, Row, Rows
from cohortveil.report.tables.pivot import Cell, Reader, Table, figure, pivot, subject
from cohortveil.report.words.fidelity import loss_headline
from cohortveil.report.words.formats import STYLES, brief, count, listed, percent

_NAMES_SHOWN = 12
_LINES = {
    "patients": "Patients",
    "records": "Records",
    "outcome": "With the outcome",
    "no_outcome": "Without the outcome",
    "value": "‘{label}’",
    "blank": "Blank",
    "hidden": "Hidden, too coarse or Other",
    "mean": "Mean (SD)",
    "labels": "Different values",
    "unlisted": "Values not listed",
    "withheld": "No figures",
}
_LINE_NOTES = {
    "labels": "Generalized. Figures for the source's single values can no longer be computed.",
    "withheld": "Any figure would describe fewer than {smallest} patients.",
    "banded": "From the midpoints of bands.",
    "hidden": "Can no longer be computed: the column is hidden.",
    "few": "An exact figure would describe fewer than {smallest} patients.",
}
_TABLE_1_NOTES = {
    "patient": "In shares and means each patient counts once, split evenly over their records.",
    "record": "Each record counts once.",
    "difference": "A standardized difference beyond 0.1 is usually taken to matter.",
    "paired": "A patient is lost from a line when none of their records is left in it. A loss of "
    "fewer than {smallest} patients isn't shown. A range stands where subtraction would describe "
    "so few. Generalized categories are compared as they are released.",
    "ignores_removal": "Fewer than {smallest} patients lose records. Below the totals they are "
    "counted on both sides, so that subtraction can't describe them.",
}
_TERM_NOTES = {
    "collinear": "Left out: it follows from other terms.",
    "separated": "No estimate in the source: the outcome is separated.",
    "hidden": "Lost: the column is hidden.",
    "gone": "Lost: this value or its reference is merged, removed or left with too few patients.",
    "inestimable": "Lost: it can no longer be estimated.",
    "generalized": "For groups of values. Single values can no longer be studied.",
    "banded": "After: from the midpoints of bands.",
}
_REGRESSION_NOTES = {
    "method": "Logistic regression of {outcome}, with 95% intervals that cluster by patient. "
    "Overlap is 100% for equal intervals, and 0% for intervals that don't meet or a term that is "
    "lost. Only a column's commonest values have terms.",
    "sampled": "It is fitted on a weighted sample of {records} source records, drawn by patient. "
    "The whole table would give narrower intervals, which may overlap less.",
    "crowded_out": "Left out, to keep the model small enough for its data: {names}.",
    "without_terms": "Left out, since too few patients with each outcome differ in them: {names}.",
}
_NOT_FITTED = {
    "outcome_absent": "The outcome is not in the table.",
    "few_outcomes": "Fewer than {smallest} patients have the outcome, or lack it.",
    "one_column": "With one column, its figures would give counts that may be of a few patients.",
    "no_terms": "No column has a term that the source can estimate.",
}
_SUMMARIES = {"mean_overlap": "Mean of all terms", "worst_overlap": "Worst term"}


def fidelity_tables(document: Document) -> list[Table]:
    """Table 1 and the regression are for the table that the first screen speaks of."""
    everything = document.of_analysis("fidelity")
    rows = everything.where(strategy=document.focus[0])
    if not rows:
        return []
    tables = [_table_1(rows.where(method="characteristics"))]
    tables += _regression(rows.where(method="regression"))
    return [_strategies(everything), *tables] if len(everything) > len(rows) else tables


def _strategies(rows: Rows) -> Table:
    return pivot(
        "What each strategy loses",
        "Overlap is that of the regression's intervals before and after.",
        rows,
        ("Strategy", subject),
        {
            "Worst loss": _worst_loss,
            "Mean overlap": figure("mean_overlap"),
            "Worst overlap": figure("worst_overlap"),
        },
    )


def _worst_loss(rows: Rows) -> Cell:
    (worst,) = rows.where(metric="worst_loss")
    return Cell(loss_headline(worst), prose=True)


def _filled(template: str, **fields: object) -> str:
    return template.format(smallest=SMALLEST_NAMED_GROUP, **fields)


def _table_1(rows: Rows) -> Table:
    totals = next(iter(rows))
    notes = [
        totals["unit"],
        "difference",
        *(it for it in ("paired", "ignores_removal") if totals[it]),
    ]
    return pivot(
        "Table 1, before and after",
        " ".join(_filled(_TABLE_1_NOTES[it]) for it in notes),
        rows,
        ("Characteristic", lambda row: _LINES[row["line"]].format_map(row)),
        {
            "Before": _either(_mean("before"), _ranged("share_before"), figure("count_before")),
            "After": _either(_mean("after"), _ranged("share_after"), figure("count_after")),
            "Standardized difference": _ranged("standardized_difference"),
            "Lost": _lost,
            "Note": _line_note,
        },
        lambda row: row.get("column", ""),
    )


def _either(*readers: Reader) -> Reader:
    return lambda rows: next((it for read in readers if (it := read(rows)).text), Cell())


def _ranged(metric: str) -> Reader:
    """A figure, or the range that stands for a withheld one."""

    def read(rows: Rows) -> Cell:
        row, style = rows.first(metric=metric), STYLES[METRICS["fidelity", metric].format]
        if row is None or (row["value"] is None and None in (row["low"], row["high"])):
            return Cell()
        low, high = (
            style(row[it] if row["value"] is None else row["value"]) for it in ("low", "high")
        )
        return Cell(low if low == high else f"{low} to {high}")

    return read


def _mean(side: str) -> Reader:
    def read(rows: Rows) -> Cell:
        row, sd = rows.first(metric=f"mean_{side}"), rows.value(metric=f"sd_{side}")
        if row is None or row["value"] is None:
            return Cell()
        if row["type"] == "date":
            day = datetime.date(1970, 1, 1) + datetime.timedelta(round(row["value"]))
            return Cell(day.isoformat(), f"({count(sd)} days)")
        return Cell(brief(row["value"]), f"({brief(sd)})")

    return read


def _lost(rows: Rows) -> Cell:
    row = rows.first(metric="lost_share")
    if row is None:
        return Cell()
    lost = count(row["lost"])
    if "patients" not in row:
        return Cell(percent(row["value"]), lost)
    if row["value"] is None:
        return Cell(
            f"at least {percent(row['low'])}", f"{lost} or more of {count(row['patients'])}"
        )
    return Cell(percent(row["value"]), f"{lost} of {count(row['patients'])}")


def _line_note(rows: Rows) -> Cell:
    line = next(iter(rows))["line"]
    statuses = (row["status"] for row in rows if row.get("status") and row["low"] is None)
    key = line if line in ("labels", "withheld") else next(statuses, None)
    return Cell(_filled(_LINE_NOTES[key]), prose=True) if key else Cell()


def _regression(rows: Rows) -> Iterator[Table]:
    title, summary = (
        "The outcome's regression, before and after",
        rows.first(metric="compared_terms"),
    )
    if summary is None or summary.get("reason") == "no_outcome":
        return
    if reason := summary.get("reason"):
        line = [Cell("Not fitted"), Cell(_filled(_NOT_FITTED[reason]), prose=True)]
        yield Table(title, "", ["Regression", "Why"], {"": [line]})
        return
    yield pivot(
        title,
        " ".join(_regression_notes(summary)),
        rows.without("compared_terms"),
        ("Term", _term),
        {
            "Odds ratio before": _either(figure("odds_ratio_before")),
            "Odds ratio after": _either(figure("odds_ratio_after")),
            "Overlap": _either(*map(figure, ("overlap", *_SUMMARIES))),
            "Note": _term_note,
        },
        lambda row: row.get("column", ""),
    )


def _regression_notes(summary: Row) -> Iterator[str]:
    yield _filled(_REGRESSION_NOTES["method"], outcome=summary["outcome"])
    if summary["sampled"]:
        yield _filled(_REGRESSION_NOTES["sampled"], records=count(summary["records"]))
    for key in ("crowded_out", "without_terms"):
        if summary[key]:
            yield _filled(_REGRESSION_NOTES[key], names=listed(summary[key], _NAMES_SHOWN))


def _term(row: Row) -> str:
    if row["metric"] in _SUMMARIES:
        return _SUMMARIES[row["metric"]]
    if "per" in row:
        is_year = row["type"] == "date" or (row["type"], row["per"]) == ("age", 1)
        years = " years" if row["type"] == "age" else ""
        return "Per year" if is_year else f"Per {brief(row['per'])}{years}"
    named = (f"‘{row[it]}’" if it in row else "Blank" for it in ("label", "reference"))
    return " against ".join(named)


def _term_note(rows: Rows) -> Cell:
    row = next(iter(rows))
    coarser = ("banded" if "per" in row else "generalized") if row.get("generalized") else None
    key = row.get("status") or coarser
    return Cell(_TERM_NOTES[key], prose=True) if key else Cell()
