"""The `[data]`, `[columns]` and `[outcome]` tables of a study file."""

import codecs
import datetime
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    ValidationError,
    field_validator,
    model_validator,
)

from cohortveil.errors import InputError
from cohortveil.settings import Settings, StudyPath


def _not_blank(name: str) -> str:
    if not name.strip():
        raise ValueError("this is empty. Fill it in, or leave the key out")
    return name


Role = Literal["identifier", "quasi", "sensitive", "feature"]
ColumnType = Literal["category", "number", "age", "date", "zip", "icd10", "icd9", "icd"]
CODE_TYPES: tuple[ColumnType, ...] = ("icd10", "icd9", "icd")
Hierarchy = tuple[tuple[str, ...], ...]
DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal[".", ","]
Name = Annotated[str, AfterValidator(_not_blank)]
AGE_UNITS = ("years", "months", "weeks", "days", "hours")

Level = int | float | str
"""A band width, a hierarchy file's column number, or a name such as `chapter` or `hidden`."""
HIDDEN = "hidden"


def _as_texts(given: Any) -> Any:
    listed = given if isinstance(given, list | tuple) else [given]
    return [str(item) if isinstance(item, int | float) else item for item in listed]


def _date_as_text(given: Any) -> Any:
    return given.isoformat() if isinstance(given, datetime.date) else given


Texts = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]
"""Cell values, which may be written as numbers, and without brackets if there is only one."""


class Join(Settings):
    path: StudyPath
    on: Annotated[dict[Name, Name] | Texts, Field(min_length=1)]
    """Key columns, or a table from each key's name so far to its name in this file."""
    member: str | None = None
    optional: bool = False

    @property
    def keys(self) -> dict[str, str]:
        return self.on if isinstance(self.on, dict) else {name: name for name in self.on}


class Source(Settings):
    path: StudyPath | None = None
    member: str | None = None
    query: Name | None = None
    url_variable: Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")] = "COHORTVEIL_DATABASE_URL"
    patient: Name | None = None
    blank_patient: Literal["drop", "separate"] | None = None
    exact_ids: bool = False
    missing: Texts = ()
    encoding: str = "utf-8"
    delimiter: str | None = None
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

    @field_validator("delimiter")
    @classmethod
    def _possible_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter is not None and not re.fullmatch(r'[^"\r\n]+', delimiter):
            raise ValueError("give one or more characters, without a quote or a line break")
        return "\t" if delimiter == r"\t" else delimiter

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.path and self.query:
            raise ValueError("give either `path` or `query`, not both")
        return self

    def spelling(self) -> "Source":
        """Only the settings that say how values are written."""
        keys = {"missing", "encoding", "delimiter", "decimal", "date_order"}
        return Source(**self.model_dump(include=keys))


def source_of(**options: Any) -> Source:
    """`[data]` settings that were given as a command's options."""
    try:
        return Source(**options)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"--{str(problem['loc'][0]).replace('_', '-')}: {cause}.") from None


class Column(Settings):
    role: Role
    type: ColumnType = "category"
    version: Name | None = None
    born: Name | None = None
    at: Annotated[Name | None, BeforeValidator(_date_as_text)] = None
    """A column of dates, or one date for all records."""
    unit: Name | None = None
    """Of an age: one of `AGE_UNITS`, or the column that holds each record's unit."""
    separator: str | None = None
    """What stands between several codes in one cell."""
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    hierarchy: StudyPath | None = None
    range: tuple[float, float] | None = None
    values: Texts | None = None
    missing: Texts = ()
    """Markers for this column alone, beside those of `[data]`."""
    words_missing: bool = False
    """Whether a cell without a digit, such as `hemolysed`, is missing instead of an error."""
    release: StrictBool = True
    """If not, models and synthesis use the column, but no de-identified table holds it."""
    harmless: Texts | None = None
    """Sensitive values that a class may give away. By default the one that most patients have."""

    @model_validator(mode="after")
    def _keys_suit_the_type(self) -> Self:
        if (self.type == "icd") != (self.version is not None):
            raise ValueError('type = "icd" and `version`, the column with 9 or 10, go together')
        if (self.born or self.at) and not (self.born and self.at and self.type == "age"):
            raise ValueError('`born`, `at` and type = "age" go together')
        if self.at and re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", self.at) and not self.fixed_day:
            raise ValueError("`at` is a column, or a day such as 2024-12-31")
        is_age = self.type == "age" and not self.born
        suited = {
            "words_missing": ("any type but category", self.type != "category"),
            "unit": ("an age without `born`", is_age),
            "separator": ("a category or an ICD code", self.type in ("category", *CODE_TYPES)),
            "decimal": ("a number, or an age without `born`", is_age or self.type == "number"),
            "date_order": ("a date, or an age with `born`", self.type == "date" or self.born),
        }
        for key, (types, suits) in suited.items():
            if getattr(self, key) and not suits:
                raise ValueError(f"`{key}` is for {types}")
        if self.harmless is not None and self.role != "sensitive":
            raise ValueError('`harmless` is for a column with role = "sensitive"')
        barred = "^$|[*]" if self.type == "category" else r"^$|[\w*.:-]"
        if self.separator is not None and re.search(barred, self.separator):
            raise ValueError('`separator` must be no part of a code or label; try ";" or " "')
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("`range` is [lowest, highest], and lowest must be less than highest")
        return self

    @property
    def fixed_day(self) -> datetime.date | None:
        """The day that `at` gives, unless it names a column."""
        try:
            return datetime.date.fromisoformat(self.at) if self.at and "-" in self.at else None
        except ValueError:
            return None

    @property
    def dates(self) -> tuple[str, ...]:
        """The columns from which an age is derived."""
        return tuple(filter(None, (self.born, None if self.fixed_day else self.at)))

    @property
    def qualifier(self) -> str | None:
        """The column that says how to read each cell of this one: an ICD version, or a unit."""
        return self.version or (None if self.unit in AGE_UNITS else self.unit)


class Outcome(Settings):
    column: Name
    positive: Annotated[Texts, Field(min_length=1)] = ("1",)
    blank: Literal["drop", "negative"] | None = None
