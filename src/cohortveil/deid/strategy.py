"""A `[strategies.NAME]` table, and the re-identification keys of `[risk]`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from cohortveil.data.schema import CODE_TYPES, Column, Level
from cohortveil.findings import SMALLEST_NAMED_GROUP
from cohortveil.settings import Settings, Share, StudyPath, Unit
from cohortveil.toml_text import toml_key, toml_pairs

Distance = Literal["equal", "ordered", "hierarchical"]
Objective = Literal["loss", "discernibility", "entropy"]
Count = Annotated[int, Field(ge=1, le=10**9, strict=True)]

SEARCH_MAX_SUPPRESSED = 0.05
_SEARCH_KEYS = ("objective", "weights", "min_level", "max_level", "time_limit")


class LDiversity(Settings):
    l: float = Field(ge=1)  # noqa: E741
    kind: Literal["distinct", "entropy", "recursive"] = "distinct"
    c: float | None = Field(default=None, gt=0)
    column: str | None = None
    """Every sensitive column, if left out."""

    @model_validator(mode="after")
    def _check_parameters(self) -> Self:
        if (self.kind == "recursive") != (self.c is not None):
            raise ValueError("'c' and kind = \"recursive\" go together.")
        if self.kind != "entropy" and not self.l.is_integer():
            raise ValueError(f"{self.kind} l-diversity needs a whole number for 'l'.")
        return self


class TCloseness(Settings):
    t: Share
    distance: Distance | None = None
    """Ordered for numbers, ages and dates, and otherwise equal, if left out."""
    column: str | None = None


def _criteria(key: str) -> BeforeValidator:
    """Accept a bare number, one table or a list of tables."""

    def as_list(given: Any) -> Any:
        listed = given if isinstance(given, list | tuple) else [given]
        return [{key: item} if isinstance(item, int | float) else item for item in listed]

    return BeforeValidator(as_list)


class Strategy(Settings):
    generalize: dict[str, Level] = Field(default_factory=dict)
    group_rare: dict[str, Count] = Field(default_factory=dict)
    k: Count = 1
    l_diversity: Annotated[tuple[LDiversity, ...], _criteria("l")] = ()
    t_closeness: Annotated[tuple[TCloseness, ...], _criteria("t")] = ()
    no_disclosure: bool = False
    """No class may give away a sensitive value that isn't harmless."""
    all_columns: bool = False
    """Every released feature counts as a quasi-identifier."""
    keep_back: tuple[str, ...] = ()
    """Columns that this strategy treats as if they had `release = false`."""
    max_suppressed: Share | None = None

    search: Literal["global", "local"] | None = None
    objective: Objective = "loss"
    weights: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    min_level: dict[str, Level] = Field(default_factory=dict)
    max_level: dict[str, Level] = Field(default_factory=dict)
    time_limit: float = Field(default=30, gt=0)

    link_records: bool = False
    known_records: int = Field(default=2, ge=1, le=10)
    key_file: StudyPath | None = None
    date_shift: Annotated[int, Field(ge=1, le=3650)] | None = None

    safe_harbor: bool = False
    suppression_weights: bool = False

    @model_validator(mode="after")
    def _refuse_keys_without_effect(self) -> Self:
        given = self.model_dump(exclude_defaults=True)
        problems = [
            f"'{key}' needs a search." for key in _SEARCH_KEYS if key in given and not self.search
        ]
        if self.search and not self.suppresses:
            problems.append("A search needs k above 1, no_disclosure, l_diversity or t_closeness.")
        if self.search == "local" and self.objective == "discernibility":
            problems.append('A local search takes the objective "loss" or "entropy".')
        if "known_records" in given and not self.link_records:
            problems.append("'known_records' needs link_records = true.")
        if self.date_shift and not self.key_file:
            problems.append("'date_shift' needs a key_file, so that it can be repeated.")
        if self.key_file and not (self.link_records or self.date_shift):
            problems.append("'key_file' needs link_records or date_shift.")
        if problems:
            raise ValueError(" ".join(problems))
        return self

    @property
    def suppresses(self) -> bool:
        return bool(self.k > 1 or self.no_disclosure or self.l_diversity or self.t_closeness)

    @property
    def suppression_limit(self) -> float:
        if self.max_suppressed is None:
            return SEARCH_MAX_SUPPRESSED if self.search else 1.0
        return self.max_suppressed

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.key_file,) if self.key_file else ()

    def demands(self, unit: Unit) -> str:
        """The criteria in words, for messages."""
        known = f" for any {self.known_records} linked records" if self.link_records else ""
        criteria = [f"k = {self.k} {unit}s{known}"] if self.k > 1 else []
        criteria += [f"{each.kind} l = {each.l:g}" for each in self.l_diversity]
        criteria += [f"t = {each.t:g}" for each in self.t_closeness]
        return " and ".join(criteria + ["no_disclosure"] * self.no_disclosure) or "group_rare"

    def with_levels(self, levels: Mapping[str, Level]) -> "Strategy":
        """The same requirements at fixed levels, with no search."""
        kept = self.model_dump(exclude_defaults=True, exclude={"search", *_SEARCH_KEYS})
        return Strategy(**kept | {"generalize": levels, "max_suppressed": self.suppression_limit})

    def as_toml(self, name: str) -> str:
        """The table to paste into a study file."""
        settings = self.model_dump(mode="json", exclude_defaults=True)
        if self.key_file:
            settings["key_file"] = str(self.key_file.absolute())
        return "\n".join([f"[strategies.{toml_key(name)}]", *toml_pairs(settings)])


class ReidentificationSettings(Settings):
    quasi_sets: tuple[Annotated[tuple[str, ...], Field(min_length=1)], ...] = ()
    risk_threshold: float = Field(default=0.2, gt=0, lt=1)
    population: StudyPath | None = None
    population_size: Annotated[int, Field(ge=1)] | None = None
    linkage: StrictBool | StudyPath = False
    """An outside table to link with, or true to simulate one from the source."""
    linkage_errors: Share = 0.05
    linkage_patients: Count = 1000

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(path for path in (self.population, self.linkage) if isinstance(path, Path))


_BASELINE: dict[str, Level] = {"age": 3, "date": "quarter"}
_BASELINE |= dict.fromkeys(CODE_TYPES, "category")
_ENHANCED: dict[str, Level] = {"age": 10, "date": "quarter", "zip": "zip3"}
_ENHANCED |= dict.fromkeys(CODE_TYPES, "prefix2")


def default_strategies(
    columns: Mapping[str, Column], outcome: str | None = None
) -> dict[str, Strategy]:
    """The three strategies of the paper, for whichever column types the study has."""
    released = {
        name: column
        for name, column in columns.items()
        if column.role != "identifier" and name != outcome
    }

    def levels(by_type: Mapping[str, Level]) -> dict[str, Level]:
        # With a hierarchy file a number means one of its columns, not a band width.
        return {
            name: 1 if column.hierarchy and column.type == "age" else by_type[column.type]
            for name, column in released.items()
            if column.type in by_type
        }

    rare = {
        name: SMALLEST_NAMED_GROUP for name, column in released.items() if column.type == "category"
    }
    return {
        "baseline": Strategy(generalize=levels(_BASELINE)),
        "enhanced": Strategy(generalize=levels(_ENHANCED), group_rare=rare),
        "suppressed": Strategy(
            generalize=levels(_ENHANCED), group_rare=rare, k=5, no_disclosure=True
        ),
    }
