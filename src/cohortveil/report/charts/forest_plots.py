"""Forest plots of subgroups. They are mostly users' labels, so the page lays them out as text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cohortveil.findings import Subject
from cohortveil.findings.metrics import SKILLS
from cohortveil.report.document import Document, Row, Rows, subject_name
from cohortveil.report.words.formats import Style, decimal, signed

_GROUPS_SHOWN = 10


@dataclass(frozen=True)
class ForestPlot:
    title: str
    caption: str
    rows: Sequence[Row]
    marks: Sequence[float]
    """Where the upright lines stand."""
    style: Style

    def position(self, figure: float) -> str:
        ends = [*self.marks, *(row[end] for row in self.rows for end in ("low", "value", "high"))]
        low, high = min(ends), max(ends)
        return f"{6 + 88 * (figure - low) / (high - low or 1):.1f}%"


def forests(document: Document) -> list[ForestPlot]:
    return [forest for forest in (*_exposure(document), *_losses(document)) if len(forest.rows) > 1]


def _bounded(rows: Rows) -> list[Row]:
    return [row for row in rows.measured() if None not in (row["low"], row["high"])]


def _exposure(document: Document) -> Iterator[ForestPlot]:
    rows = document.of_analysis("membership", method="best", metric="auroc")
    margin = document.provenance["settings"]["limits"].get("membership_auroc", 0.6)

    def leak(row: Row) -> float:
        return float(max(row["low"], 1 - row["high"]))

    def worst_leak(subject: Subject) -> float:
        return max(map(leak, _bounded(rows.about(subject))), default=0)

    worst = [max(document.models, key=worst_leak)] if document.models else []
    for subject in dict.fromkeys([document.focus, *worst]):
        groups = sorted(_bounded(rows.about(subject).subgroups()), key=leak, reverse=True)
        yield ForestPlot(
            f"Who is most exposed: {subject_name(subject)}",
            "The membership attack's AUROC, with bounds corrected for the number of groups looked "
            f"at. The lines mark guessing (0.5) and the margin ({margin:g}).",
            [*_bounded(rows.about(subject).where(group="all")), *groups[:_GROUPS_SHOWN]],
            (0.5, margin),
            decimal,
        )


def _losses(document: Document) -> Iterator[ForestPlot]:
    rows = document.of_analysis("utility", metric=f"{document.skill}_change")
    private = {row["model"] for row in document.of_analysis("privacy", metric="epsilon")}
    protected = [it for it in (document.focus, *document.compared) if it[1] in private]
    rows = rows.about(protected[0] if protected else document.focus)
    if first := rows.first():
        baseline = document.provenance["baseline"]
        groups = sorted(_bounded(rows.subgroups()), key=lambda row: row["high"])
        yield ForestPlot(
            f"Who loses most accuracy: {subject_name((first['strategy'], first['model']))}",
            f"The change in {SKILLS[document.skill].name} from "
            f"{subject_name((baseline['strategy'], baseline['model']))}, "
            "on the same held-back records, with uncorrected 95% intervals.",
            [*_bounded(rows.where(group="all")), *groups[:_GROUPS_SHOWN]],
            (0,),
            signed,
        )
