"""The `[data]`, `[columns]` and `[outcome]` tables of a study file."""

from typing import Literal

from cohortveil.settings import Settings, StudyPath

Role = Literal["identifier", "quasi", "sensitive", "feature"]
ColumnType = Literal["category", "number", "age", "date", "zip", "icd10", "icd9", "icd"]

Level = int | float | str
"""A band width, a hierarchy file's column number, or a name such as `chapter` or `hidden`."""


class Join(Settings):
    path: StudyPath
    on: tuple[str, ...]


class Source(Settings):
    path: StudyPath | None = None
    member: str | None = None
    patient: str | None = None
    missing: tuple[str, ...] = ()
    encoding: str = "utf-8"
    join: tuple[Join, ...] = ()


class Column(Settings):
    role: Role
    type: ColumnType = "category"
    version: str | None = None
    hierarchy: StudyPath | None = None
    range: tuple[float, float] | None = None
    values: tuple[str, ...] | None = None


class Outcome(Settings):
    column: str
    positive: tuple[str, ...] = ("1",)
