"""The `[synthesis]` and `[counts.NAME]` tables of a study file."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from cohortveil.data.schema import Level, Texts
from cohortveil.errors import suggestion
from cohortveil.privacy.noise import SMALLEST_DELTA
from cohortveil.settings import Settings

DEFAULT_EPSILON = 1.0
MOST_ROWS = 10_000_000
COUNTS_FILE = "counts-{}.csv"
COUNT_COLUMNS = ("count", "low", "high")

Epsilon = Annotated[float, Field(ge=0.01, le=1_000)]
Delta = Annotated[float, Field(ge=SMALLEST_DELTA, lt=1)]


class SynthesisSettings(Settings):
    epsilon: Epsilon = DEFAULT_EPSILON
    delta: Delta | None = None


class CountSettings(Settings):
    by: Annotated[Texts, Field(min_length=1, max_length=8)]
    generalize: dict[str, Level] = Field(default_factory=dict)
    epsilon: Epsilon | None = None
    """Tables without one share an epsilon of 1."""
    delta: Delta | None = None
    cells_per_patient: Annotated[int, Field(ge=1, le=1_024)] | None = None
    """In how many cells a patient counts in full. If it is left out, it is found with noise."""

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if len(set(self.by)) < len(self.by):
            raise ValueError("`by` names a column twice")
        for name in set(self.by) & set(COUNT_COLUMNS):
            raise ValueError(f"a table of counts has a column '{name}' of its own")
        for name in self.generalize.keys() - set(self.by):
            raise ValueError(f"'{name}' is generalized but not in `by`.{suggestion(name, self.by)}")
        return self


def _check_names(tables: dict[str, CountSettings]) -> dict[str, CountSettings]:
    for name in tables:
        if not re.fullmatch(r"[\w-]{1,60}", name):
            raise ValueError(f"'{name}' names a file, so use letters, digits, - and _ only")
    if len({name.casefold() for name in tables}) < len(tables):
        raise ValueError("two names differ only in letter case, and so would their files")
    return tables


CountTables = Annotated[dict[str, CountSettings], AfterValidator(_check_names)]
