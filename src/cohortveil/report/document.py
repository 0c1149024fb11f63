"""A stored `results.json`, in a form that is easy to ask questions of."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cohortveil.findings import SOURCE, Subject
from cohortveil.findings.metrics import METRICS, SKILLS

Row = Mapping[str, Any]
_METRIC_NAMES = {name for _, name in METRICS}


@dataclass(frozen=True)
class Rows:
    rows: tuple[Row, ...]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, **wanted: Any) -> "Rows":
        """The rows with these values. A set stands for any of its members."""
        rows = self.rows
        for column, value in wanted.items():
            allowed = value if isinstance(value, set) else {value}
            if column == "metric" and not allowed <= _METRIC_NAMES:
                raise ValueError(f"{value} is not a registered metric.")
            rows = tuple(row for row in rows if row.get(column) in allowed)
        return Rows(rows)

    def without(self, *metrics: str) -> "Rows":
        return Rows(tuple(row for row in self.rows if row["metric"] not in metrics))

    def about(self, subject: Subject) -> "Rows":
        return self.where(strategy=subject[0], model=subject[1])

    def concerning(self, subject: Subject) -> "Rows":
        """The rows about a model, and those about the table that it was trained on."""
        return self.where(strategy=subject[0], model={subject[1], None})

    def subgroups(self) -> "Rows":
        return Rows(tuple(row for row in self.rows if row["group"] != "all"))

    def measured(self) -> "Rows":
        return Rows(tuple(row for row in self.rows if row["value"] is not None))

    def first(self, **wanted: Any) -> Row | None:
        return next(iter(self.where(**wanted)), None)

    def value(self, **wanted: Any) -> Any:
        row = self.first(**wanted)
        return row["value"] if row else None


@dataclass(frozen=True)
class Document:
    provenance: Mapping[str, Any]
    verdicts: Rows
    measures: Rows
    decisions: Rows

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Document":
        parts = [Rows(tuple(stored[part])) for part in ("verdicts", "measures", "decisions")]
        provenance = stored["provenance"]
        if provenance["command"] == "train":
            # It takes only a strategy's levels, so that strategy's name would claim too much.
            unnamed = {"strategy": None}
            parts = [Rows(tuple({**row, **unnamed} for row in it)) for it in parts]
            provenance = provenance | unnamed
        return cls(provenance, *parts)

    def of_analysis(self, analysis: str, **wanted: Any) -> Rows:
        return self.measures.where(analysis=analysis, **wanted)

    @cached_property
    def strategies(self) -> list[str]:
        """The tables whose re-identification risk was measured, the source among them."""
        return [row["strategy"] for row in self.verdicts.where(analysis="reidentification")]

    @cached_property
    def models(self) -> list[Subject]:
        attacked = self.verdicts.where(analysis="membership") or self.measures.where(
            metric="constant", group="all"
        )
        return [(row["strategy"], row["model"]) for row in attacked if not self.is_private]

    @property
    def is_private(self) -> bool:
        """Whether it is about a synthetic table or about counts, and nothing else."""
        return self.provenance["command"] in ("synthesize", "count")

    @property
    def candidates(self) -> list[Subject]:
        return self.models or [(strategy, None) for strategy in self.strategies]

    @cached_property
    def skill(self) -> str:
        """The metric by which these models are compared."""
        row = self.of_analysis("utility", method=None).first(metric=set(SKILLS))
        return str(row["metric"]) if row else "auroc"

    @cached_property
    def audiences(self) -> list[str]:
        return list(dict.fromkeys(row["audience"] for row in self.decisions))

    @cached_property
    def choice(self) -> Row | None:
        return self.measures.first(analysis="choice")

    @cached_property
    def focus(self) -> Subject:
        """The strategy and model that the first screen speaks of."""
        named = self.choice or self.provenance
        return named.get("strategy"), named.get("model")

    @cached_property
    def compared(self) -> list[Subject]:
        """The models that share the focus's strategy. More lines than these crowd a chart."""
        return [subject for subject in self.models if subject[0] == self.focus[0]]


def strategy_name(strategy: str) -> str:
    return "table as it is" if strategy == SOURCE else strategy


def subject_name(subject: Subject) -> str:
    strategy, model = subject
    return " · ".join(filter(None, (strategy and strategy_name(strategy), model)))
