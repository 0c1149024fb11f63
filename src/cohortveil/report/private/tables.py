"""The board's tables about a synthetic table or counts, and in `run` about all products."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cohortveil.findings.metrics import SKILLS
from cohortveil.report.document import Document, Row, Rows
from cohortveil.report.tables.models import ledger_table
from cohortveil.report.tables.pivot import Cell, Reader, Table, detail, figure, pivot
from cohortveil.report.words.fidelity import loss_headline
from cohortveil.report.words.formats import decimal, percent
from cohortveil.report.words.private import likeness_sentences, unsupported

_DISTANCE = (
    "The share of rows that would have to move to match the source, on each column's ten "
    "commonest values or its deciles. A fresh real sample of the same size would lie apart too."
)
_SIDES = {"synthetic": "Synthetic", "fresh": "Fresh real sample", "shuffled": "Columns shuffled"}


@dataclass(frozen=True)
class Section:
    title: str
    tables: Sequence[Table]
    unsupported: Sequence[str] = ()


def private_section(document: Document) -> Section:
    if not document.is_private:
        has_synthetic = document.decisions.where(product="synthetic")
        return Section(
            "What each audience can have", [_audiences(document)] if has_synthetic else []
        )
    rows = document.of_analysis("synthesis")
    tables = [*_likeness(rows), _counts(document), *_spending(document)]
    limits = list(unsupported(document)) if rows.first(metric="rows") else []
    return Section("The product in figures", [it for it in tables if it.sections], limits)


def _likeness(rows: Rows) -> Iterator[Table]:
    def sides(metric: str) -> dict[str, Reader]:
        return {title: figure(metric, method=method) for method, title in _SIDES.items()}

    yield pivot(
        "Pairs of columns",
        f"{_DISTANCE} Shuffled columns keep no association at all. The worst pairs are listed.",
        rows.where(metric="pair_distance"),
        ("Pair", lambda row: " with ".join(row.get("columns", ())) or "Mean of all pairs"),
        sides("pair_distance"),
    )
    yield pivot(
        "Single columns",
        f"{_DISTANCE} Pooled is the share of patients whose value was too rare to be named.",
        rows.where(metric={"column_distance", "pooled"}),
        ("Column", lambda row: row.get("column", "Mean of all columns")),
        sides("column_distance") | {"Pooled": figure("pooled")},
    )
    yield pivot(
        "Models and attacks",
        "The model is a logistic regression of the outcome, scored on real records. For an "
        "outcome that is not binary, it predicts a rare class, a high value or the event. The "
        "attack tells members from others, and should expose the copy alone.",
        rows.where(metric={"model_auroc", "attack_auroc"}),
        ("From", lambda row: "Synthetic rows" if row["method"] == "synthetic" else "Real rows"),
        {"Model's AUROC": figure("model_auroc"), "Attack's AUROC": figure("attack_auroc")},
    )


def _counts(document: Document) -> Table:
    return pivot(
        "The tables",
        "A cell is clear if it is not Other, and its count is known to within a half. A patient in "
        "more cells than the bound counts as less than one in each, and the intervals don't allow "
        "for that.",
        document.of_analysis("counts"),
        ("Table", lambda row: row["table"]),
        {
            "Cells": figure("cells"),
            "Noise, as a standard deviation": figure("error"),
            "Total in clear cells": figure("clear_share"),
            "Bound on a patient's cells": figure("bound"),
            "Total lost to the bound": figure("shortfall"),
            "Intervals expected to hold": figure("coverage"),
        },
    )


def _spending(document: Document) -> Iterator[Table]:
    yield pivot(
        "The guarantee in figures",
        "Epsilon follows from the settings and a noisy count, so it has no interval.",
        document.measures.where(method={"pld", "epsilon_bound"}),
        ("Per", lambda row: row["unit"]),
        {
            "Epsilon": figure("epsilon"),
            "Delta": figure("delta"),
            "Proven highest AUROC": figure("auroc_bound"),
            "Proven most found at 1% FPR": figure("tpr_bound"),
            **{f"With {n} records": figure("group_epsilon", records=n) for n in (2, 5, 10)},
        },
    )
    yield ledger_table(document.of_analysis("privacy"))


def _audiences(document: Document) -> Table:
    def name(row: Row) -> str:
        return f"De-identified: {row['strategy']}" if row["strategy"] else "Synthetic"

    def cost(decisions: Rows) -> Cell:
        strategy = next(iter(decisions))["strategy"]
        if strategy is None:
            rows = document.of_analysis("synthesis")
            sentences = [it["summary"] for it in rows.where(metric="unfit")]
            sentences += likeness_sentences(rows)
            return Cell(" ".join(sentences) or "The cohort is too small.", prose=True)
        rows = document.measures.where(strategy=strategy)
        removed = rows.value(metric="suppression_rate", method=None, group="all")
        sentences = [f"It removes {percent(removed)} of the records."]
        sentences += [f"Worst loss: {loss_headline(it)}." for it in rows.where(metric="worst_loss")]
        areas = rows.where(
            analysis="utility", metric=document.skill, method=None, group="all"
        ).measured()
        if areas:
            best = decimal(max(row["value"] for row in areas))
            sentences.append(
                f"The best model trained on it reaches {SKILLS[document.skill].name} {best}."
            )
        return Cell(" ".join(sentences), prose=True)

    def decision(audience: str) -> Reader:
        return lambda rows: detail("decision", str.capitalize)(rows.where(audience=audience))

    return pivot(
        "Tables",
        "A de-identified table holds real records, and a synthetic one holds none.",
        document.decisions.where(product={"table", "synthetic"}),
        ("Table", name),
        {it.capitalize(): decision(it) for it in document.audiences} | {"Cost": cost},
    )
