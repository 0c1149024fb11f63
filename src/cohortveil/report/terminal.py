"""Progress bars and the short summary that a command prints."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from cohortveil.errors import printable
from cohortveil.findings import SOURCE, Subject
from cohortveil.findings.metrics import SKILLS
from cohortveil.report.answers import answers
from cohortveil.report.decisions import cards
from cohortveil.report.document import Document
from cohortveil.report.tables.pivot import figure
from cohortveil.report.words.fidelity import fidelity_sentences
from cohortveil.report.words.private import private_sentences
from cohortveil.report.words.reading import left_out
from cohortveil.report.words.releases import local_search_sentence

_COLOURS = {"exposed": "bold red", "undetermined": "yellow", "not_detected": "blue"}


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
    for card in cards(document):
        style = _COLOURS["exposed" if card.decision == "hold" else "not_detected"]
        console.print("", Text(f"{card.decision.upper()}: {card.title}", style), sep="\n")
        console.print(*card.reasons, *card.notes, sep="\n")
        for sentence, toml in card.remedies:
            how = " To use it, add this to the end of the study file:" * card.is_appended
            console.print(sentence + how)
            console.print(toml, soft_wrap=True)
    if found := provenance.get("local_search"):
        console.print("", local_search_sentence(found), sep="\n")
        console.print(found["toml"], soft_wrap=True)
    for toml in provenance.get("reusable", {}).values():
        # A line that was wrapped could not be pasted.
        console.print(f"\nTo reuse what the search chose:\n{toml}\n", soft_wrap=True)
    said = {reason for card in cards(document) for reason in card.reasons}
    for failure in document.of_analysis("limit", met=False):
        if failure["summary"] not in said:
            console.print(failure["summary"], style="bold red")
    console.print()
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
    headers = "Strategy", "Model", "Epsilon", SKILLS[document.skill].name, "Membership", "Copying"
    table = Table(*headers, box=None, pad_edge=False)
    for subject in document.models if document.verdicts else ():
        rows = document.measures.about(subject).where(group="all")
        cells = (
            figure("epsilon")(rows),
            figure(document.skill, analysis="utility", method=None)(rows),
        )
        outcomes = (_outcome(document, subject, it) for it in ("membership", "extraction"))
        table.add_row(
            subject[0] or "-", subject[1], *(cell.text or "-" for cell in cells), *outcomes
        )
    return table


def _conclusions(document: Document) -> Iterator[str]:
    if document.provenance["command"] == "evaluate":
        yield from (f"{it.question} {it.headline}. {it.text}" for it in answers(document))
    if choice := document.choice:
        yield f"{choice['summary']} {choice['caveat']}"
    said = {reason for card in cards(document) for reason in card.reasons}
    verdicts = document.verdicts.concerning(document.focus)
    yield from (verdict["summary"] for verdict in verdicts if verdict["summary"] not in said)
    yield from private_sentences(document)
    yield from fidelity_sentences(document)
    if document.verdicts:
        yield from (row["summary"] for row in document.measures.where(metric="useless"))
    for total in document.measures.where(metric="total_epsilon"):
        spent = "unbounded" if total["value"] is None else f"{total['value']:.3g}"
        yield f"Ledger: epsilon per {total['unit']} is {spent} for all {total['models']} entered."


def _outcome(document: Document, subject: Subject, analysis: str) -> Text:
    (verdict,) = document.verdicts.about(subject).where(analysis=analysis)
    return Text(verdict["outcome"].replace("_", " "), _COLOURS[verdict["outcome"]])
