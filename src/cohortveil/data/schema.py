"""The `[data]`, `[columns]` and `[outcome]` tables of a study file."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from cohortveil.settings import Settings, StudyPath

Role = Literal["identifier", "quasi", "sensitive", "feature"]
ColumnType = Literal["category", "number", "age", "date", "zip", "icd10", "icd9", "icd"]
CODE_TYPES: tuple[ColumnType, ...] = ("icd10", "icd9", "icd")
Hierarchy = tuple[tuple[str, ...], ...]
DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal[".", ","]

Level = int | float | str
"""A band width, a hierarchy file's column number, or a name such as `chapter` or `hidden`."""
HIDDEN = "hidden"


def _as_texts(given: Any) -> Any:
    listed = given if isinstance(given, list | tuple) else [given]
    return [str(item) if isinstance(item, int | float) else item for item in listed]


Texts = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]
"""Cell values, which may be written as numbers, and without brackets if there is only one."""


class Join(Settings):
    path: StudyPath
    on: Annotated[dict[str, str] | Texts, Field(min_length=1)]
    """Key columns, or a table from each key's name so far to its name in this file."""
    member: str | None = None
    optional: bool = False

    @property
    def keys(self) -> dict[str, str]:
        return self.on if isinstance(self.on, dict) else {name: name for name in self.on}


class Source(Settings):
    path: StudyPath | None = None
    member: str | None = None
    query: str | None = None
    url_variable: Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")] = "COHORTVEIL_DATABASE_URL"
    patient: str | None = None
    blank_patient: Literal["drop", "separate"] | None = None
    exact_ids: bool = False
    missing: Texts = ()
    encoding: str = "utf-8"
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    join: tuple[Join, ...] = ()

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"'{name}' is not a text encoding; try utf-8 or cp949") from None
        return codecs.lookup(name).name

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.path and self.query:
            raise ValueError("give either `path` or `query`, not both")
        return self

    def spelling(self) -> "Source":
        """Only the settings that say how values are written."""
        return Source(**self.model_dump(include={"missing", "encoding", "decimal", "date_order"}))


class Column(Settings):
    role: Role
    type: ColumnType = "category"
    version: str | None = None
    born: str | None = None
    at: str | None = None
    hierarchy: StudyPath | None = None
    range: tuple[float, float] | None = None
    values: Texts | None = None
    missing: Texts = ()
    """Markers for this column alone, beside those of `[data]`."""
    words_missing: bool = False
    """Whether a cell without a digit, such as `hemolysed`, is missing instead of an error."""

    @model_validator(mode="after")
    def _keys_suit_the_type(self) -> Self:
        if (self.type == "icd") != (self.version is not None):
            raise ValueError('type = "icd" and `version`, the column with 9 or 10, go together')
        if (self.born or self.at) and not (self.born and self.at and self.type == "age"):
            raise ValueError('`born`, `at` and type = "age" go together')
        if self.words_missing and (self.type in ("category", "icd") or self.born):
            raise ValueError("`words_missing` is not for a category, icd or a derived age")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("`range` is [lowest, highest], and lowest must be less than highest")
        return self


class Outcome(Settings):
    column: str
    positive: Annotated[Texts, Field(min_length=1)] = ("1",)
    blank: Literal["drop", "negative"] | None = None
