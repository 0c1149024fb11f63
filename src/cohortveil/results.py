"""What a job hands back, and its stored form, `results.json`."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cohortveil.errors import InputError
from cohortveil.findings import Decision, Measure, Verdict
from cohortveil.formats import Json
from cohortveil.formats.results import StoredMeasure, StoredResults
from cohortveil.report.document import Document
from cohortveil.report.page import render

if TYPE_CHECKING:
    import polars as pl

    from cohortveil.learn.model import Model

_COLUMNS = tuple(StoredMeasure.model_fields)


@dataclass(frozen=True, repr=False)
class Results:
    """Provenance, verdicts, measures and decisions. These four hold no patient's values."""

    provenance: Mapping[str, Any]
    verdicts: tuple[Verdict, ...]
    measures: tuple[Measure, ...]
    decisions: tuple[Decision, ...] = ()
    model: "Model | None" = field(default=None, compare=False)
    """The model that `train` made, unless a limit was exceeded."""
    _make_table: Callable[[], Any] | None = field(default=None, compare=False)
    counts: "Mapping[str, pl.DataFrame] | None" = field(default=None, compare=False)
    """The tables that `count` made, by name, unless they were refused."""

    @cached_property
    def table(self) -> Any:
        """What `deidentify` or `synthesize` made, as a Polars or Spark frame. None past a limit."""
        return self._make_table() if self._make_table else None

    @property
    def exceeded(self) -> tuple[str, ...]:
        """A sentence for each limit that was not met, and each reason for a hold that gates."""
        checks = self.select(analysis="limit")
        unmet = [check.details["summary"] for check in checks if not check.details["met"]]
        holds = (it for it in self.decisions if it.gates and it.decision == "hold")
        return tuple(dict.fromkeys([*unmet, *(reason for it in holds for reason in it.reasons)]))

    def select(self, **wanted: Any) -> tuple[Measure, ...]:
        """The measures whose columns have these values."""
        return tuple(
            measure
            for measure in self.measures
            if all(_row(measure).get(column) == value for column, value in wanted.items())
        )

    def to_frame(self) -> "pl.DataFrame":
        """The measures as one tidy Polars frame."""
        import polars as pl

        figures = dict.fromkeys(("value", "low", "high"), pl.Float64)
        rows = [_row(measure) for measure in self.measures]
        return pl.from_dicts(rows, schema_overrides=figures, infer_schema_length=None, strict=False)

    def to_json(self) -> str:
        document = {
            "provenance": self.provenance,
            "verdicts": [vars(verdict) for verdict in self.verdicts],
            "decisions": [vars(decision) for decision in self.decisions],
            "measures": [_row(measure) for measure in self.measures],
        }
        return json.dumps(
            StoredResults.stored(document), ensure_ascii=False, allow_nan=False, indent=1
        )

    def to_html(self) -> str:
        return render(self.document)

    @cached_property
    def document(self) -> Document:
        """What reports are made from. It went through the stored form, so it holds nothing else."""
        return Document.of(json.loads(self.to_json()))

    def _repr_html_(self) -> str:
        # A frame keeps the report's styles apart from the notebook's.
        return (
            f'<iframe sandbox title="cohortveil report" srcdoc="{escape(self.to_html())}" '
            'style="width:100%;height:48rem;border:0"></iframe>'
        )

    def __repr__(self) -> str:
        command = self.provenance["command"]
        return (
            f"<Results of {command}: {len(self.verdicts)} verdicts, {len(self.measures)} measures>"
        )


def load_results(path: str | PathLike[str]) -> Results:
    """Open a `results.json` of this or any earlier release."""

    def build(document: Json) -> Results:
        verdicts = tuple(Verdict(**row) for row in document["verdicts"])
        decisions = tuple(Decision(**row) for row in document["decisions"])
        measures = tuple(map(_measure, document["measures"]))
        return Results(document["provenance"], verdicts, measures, decisions)

    try:
        return StoredResults.opened(Path(path).read_bytes(), f"The results file {path}", build)
    except OSError as error:
        raise InputError(f"{path} is not a readable cohortveil results file.") from error


def _row(measure: Measure) -> dict[str, Any]:
    return {column: getattr(measure, column) for column in _COLUMNS} | dict(measure.details)


def _measure(row: Mapping[str, Any]) -> Measure:
    details = {column: value for column, value in row.items() if column not in _COLUMNS}
    return Measure(**{column: row[column] for column in _COLUMNS}, details=details)
