"""Progress bars and the short summary that a command prints."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from cohortveil.findings import SOURCE, Measure
from cohortveil.jobs.execution import workers
from cohortveil.results import Results

_COLOURS = {"exposed": "bold red", "undetermined": "yellow", "not_detected": "blue"}


@contextmanager
def progress_bars() -> Iterator[workers.Progress]:
    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as bars:
        tasks: dict[str, TaskID] = {}

        def advance(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done)

        yield advance


def print_summary(results: Results, out: Path) -> None:
    # Names come from users, and must never be read as markup.
    console = Console(markup=False, highlight=False, emoji=False)
    provenance = results.provenance
    kind = "synthetic records" if provenance["synthetic"] else "records"
    size = provenance["input"]
    console.print(f"{size['records']:,} {kind} of {size['patients']:,} patients")
    if provenance["unit"] == "record":
        console.print("k and epsilon count records, not patients.")
    for table in (_tables(results), _models(results)):
        if table.row_count:
            console.print()
            console.print(table)
    console.print()
    for line in _conclusions(results):
        console.print(line)
    for toml in provenance.get("reusable", {}).values():
        # A line that was wrapped could not be pasted.
        console.print(f"\nTo reuse what the search chose:\n{toml}\n", soft_wrap=True)
    for failure in results.exceeded:
        console.print(failure, style="bold red")
    for name in ("report.html", *provenance["files"]):
        console.print(f"Wrote {out / name}", soft_wrap=True)


def _tables(results: Results) -> Table:
    table = _table(
        "Strategy", "Smallest class", "Suppressed", "Singled out by all columns", "Verdict"
    )
    for verdict in results.verdicts:
        if verdict.analysis == "reidentification":
            rows = results.select(strategy=verdict.strategy, model=None, method=None, group="all")
            figures = (
                _figure(rows, metric, ",.0f")
                for metric in ("smallest_class", "suppressed_records", "singled_out_patients")
            )
            name = "(as it is)" if verdict.strategy == SOURCE else verdict.strategy
            table.add_row(name, *figures, _outcome(verdict.outcome))
    return table


def _models(results: Results) -> Table:
    table = _table("Strategy", "Model", "Epsilon", "AUROC", "Membership", "Copying")
    outcomes = {(it.strategy, it.model, it.analysis): it.outcome for it in results.verdicts}
    for strategy, model, analysis in outcomes:
        if analysis == "membership":
            rows = results.select(strategy=strategy, model=model, group="all")
            utility = tuple(row for row in rows if row.analysis == "utility" and not row.method)
            table.add_row(
                strategy,
                model,
                _figure(rows, "epsilon", ".3g"),
                _figure(utility, "auroc", ".3f"),
                _outcome(outcomes[strategy, model, analysis]),
                _outcome(outcomes.get((strategy, model, "extraction"), "undetermined")),
            )
    return table


def _conclusions(results: Results) -> Iterator[str]:
    choices = results.select(analysis="choice")
    for choice in choices:
        yield f"{choice.details['summary']} {choice.details['caveat']}"
        yield from choice.details["advice"]
    chosen = {(it.strategy, model) for it in choices for model in (it.model, None)}
    for verdict in results.verdicts:
        if not chosen or (verdict.strategy, verdict.model) in chosen:
            yield verdict.summary
    for total in results.select(metric="total_epsilon"):
        spent = "unbounded" if total.value is None else f"{total.value:.3g}"
        yield f"Ledger: epsilon per {total.unit} is {spent} over {total.details['models']} saved."


def _table(*headers: str) -> Table:
    return Table(*headers, box=None, pad_edge=False)


def _figure(rows: tuple[Measure, ...], metric: str, style: str) -> str:
    value = next((row.value for row in rows if row.metric == metric), None)
    return "-" if value is None else format(value, style)


def _outcome(outcome: str) -> Text:
    return Text(outcome.replace("_", " "), _COLOURS[outcome])
