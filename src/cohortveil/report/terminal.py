"""Progress bars and the short summary that a command prints."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from cohortveil.errors import printable
from cohortveil.findings import SOURCE, Subject
from cohortveil.report.document import Document
from cohortveil.report.tables.pivot import figure
from cohortveil.report.words.formats import counted

_COLOURS = {"exposed": "bold red", "undetermined": "yellow", "not_detected": "blue"}
_ROWS = {
    "title": "title row",
    "labels": "label row",
    "header": "repeated header",
    "blank": "blank row",
    "total": "total row",
    "note": "note",
}
_LINES_SHOWN = 10


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as bars:
        tasks: dict[str, TaskID] = {}

        def advance(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done)

        yield advance


class _InertConsole(Console):
    """Names come from files, so their control characters must not reach the terminal."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str("\n".join(map(printable, text.split("\n"))), **options)


def print_summary(document: Document, out: Path) -> None:
    # Names come from users, and must never be read as markup.
    console = _InertConsole(markup=False, highlight=False, emoji=False)
    provenance = document.provenance
    kind, size = "synthetic records" if provenance["synthetic"] else "records", provenance["input"]
    console.print(f"{size['records']:,} {kind} of {size['patients']:,} patients")
    for sentence in left_out(size):
        console.print(sentence, soft_wrap=True)
    if provenance["unit"] == "record":
        console.print("k and epsilon count records, not patients.")
    for table in (_tables(document), _models(document)):
        if table.row_count:
            console.print("", table)
    console.print("", *_conclusions(document), sep="\n")
    for toml in provenance.get("reusable", {}).values():
        # A line that was wrapped could not be pasted.
        console.print(f"\nTo reuse what the search chose:\n{toml}\n", soft_wrap=True)
    for failure in document.of_analysis("limit", met=False):
        console.print(failure["summary"], style="bold red")
    for name in ("report.html", *provenance["files"]):
        console.print(f"Wrote {out / name}", soft_wrap=True)


def _tables(document: Document) -> Table:
    headers = "Strategy", "Smallest class", "Suppressed", "Singled out by all columns", "Verdict"
    table = Table(*headers, box=None, pad_edge=False)
    for name in document.strategies:
        rows = document.of_analysis("reidentification", strategy=name, method=None, group="all")
        metrics = "smallest_class", "suppressed_records", "singled_out_patients"
        outcome = _outcome(document, (name, None), "reidentification")
        figures = (figure(metric)(rows).text for metric in metrics)
        table.add_row("(as it is)" if name == SOURCE else name, *figures, outcome)
    return table


def _models(document: Document) -> Table:
    headers = "Strategy", "Model", "Epsilon", "AUROC", "Membership", "Copying"
    table = Table(*headers, box=None, pad_edge=False)
    for subject in document.models:
        rows = document.measures.about(subject).where(group="all")
        cells = figure("epsilon")(rows), figure("auroc", analysis="utility", method=None)(rows)
        outcomes = (_outcome(document, subject, it) for it in ("membership", "extraction"))
        table.add_row(*subject, *(cell.text or "-" for cell in cells), *outcomes)
    return table


def _conclusions(document: Document) -> Iterator[str]:
    if choice := document.choice:
        yield from (f"{choice['summary']} {choice['caveat']}", *choice["advice"])
    yield from (verdict["summary"] for verdict in document.verdicts.concerning(document.focus))
    for total in document.measures.where(metric="total_epsilon"):
        spent = "unbounded" if total["value"] is None else f"{total['value']:.3g}"
        yield f"Ledger: epsilon per {total['unit']} is {spent} over {total['models']} saved."


def _outcome(document: Document, subject: Subject, analysis: str) -> Text:
    (verdict,) = document.verdicts.about(subject).where(analysis=analysis)
    return Text(verdict["outcome"].replace("_", " "), _COLOURS[verdict["outcome"]])


def skipped_rows(table: str, kind: str, rows: int, lines: list[int]) -> str:
    more = f" and {rows - _LINES_SHOWN:,} more" if rows > _LINES_SHOWN else ""
    where = f"line{'s' * (rows > 1)} {', '.join(map(str, lines[:_LINES_SHOWN]))}{more}"
    return f"Skipped {counted(rows, _ROWS[kind])} of {table}: {where}."


def words_missing(name: str, cells: int) -> str:
    return f"In column '{name}', {counted(cells, 'word')} in place of a value counted as missing."


def left_out(read: Mapping[str, Any]) -> Iterator[str]:
    """From the `input` of a job's provenance."""
    if read["dropped_records"]:
        yield f"Left out {counted(read['dropped_records'], 'record')} without a patient or outcome."
    yield from (skipped_rows(**skipped) for skipped in read.get("skipped_rows", ()))
    yield from (words_missing(*column) for column in read.get("words_missing", {}).items())
