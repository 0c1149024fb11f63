"""The base of every table in a study file."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator

from cohortveil.errors import suggestion

Unit = Literal["patient", "record"]
Engine = Literal["polars", "spark"]
TableFormat = Literal["csv", "parquet", "xlsx"]
Audience = Literal["controlled", "public"]
Accountant = Literal["pld", "rdp"]
Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Frozen, typed settings in which an unknown key is an error with a suggestion."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            problems = [
                f"unknown key '{key}'.{suggestion(key, cls.model_fields)}"
                for key in given
                if key not in cls.model_fields
            ]
            if problems:
                raise ValueError(" ".join(problems))
        return given


def beside_study(path: Path, info: ValidationInfo) -> Path:
    """Resolve a path against the study file's folder, which the validation context carries."""
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


StudyPath = Annotated[Path, AfterValidator(beside_study)]
