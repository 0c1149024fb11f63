"""All that a model file says besides its weights. A plain `Json` is a table of a study file."""

from typing import Annotated, Literal

from pydantic import Field

from cohortveil.formats import Json, Schema, StoredFile
from cohortveil.formats.ledger import StoredGuarantee, with_tagged_mechanisms


class StoredInput(Schema):
    column: Json
    level: int | float | str | None
    hierarchy: list[list[str]] | None


class StoredTransform(Schema):
    kind: Literal["quantile_transform"]
    column: str
    knots: list[float]
    heights: list[list[float]]
    blank: list[float]


class StoredVocabulary(Schema):
    kind: Literal["vocabulary"]
    column: str
    grouping: str | None
    keys: list[str | None]
    heights: list[float]
    shares: list[float] = Field(default_factory=list)


class StoredTuning(Schema):
    learning_rate: float
    clip: float | None
    optimizer: str
    momentum: float
    weight_decay: float
    average: float
    first_logits: list[float]


class StoredHead(Schema):
    column: str | None
    slope: float
    intercepts: Annotated[list[float], Field(min_length=1)]


class StoredBinary(StoredHead):
    type: Literal["binary"]
    positive: list[str]


class StoredClasses(StoredHead):
    type: Literal["classes"]
    classes: list[str]


class StoredNumber(StoredHead):
    type: Literal["number"]
    centre: float
    scale: float
    lowest: float | None
    highest: float | None


class StoredSurvival(StoredHead):
    type: Literal["survival"]
    time: str
    positive: list[str]
    horizons: list[float]
    edges: list[float]
    hazards: list[float]


class StoredModel(StoredFile):
    recipe: Json
    unit: Literal["patient", "record"]
    spelling: Json
    inputs: dict[str, StoredInput]
    layout: dict[Literal["parts"], list[StoredTransform | StoredVocabulary]]
    head: Annotated[
        StoredBinary | StoredClasses | StoredNumber | StoredSurvival, Field(discriminator="type")
    ]
    importance: dict[str, float] | None
    tuning: StoredTuning | None
    guarantee: StoredGuarantee | None
    group_epsilons: dict[str, float | None]

    @staticmethod
    def from_format_1(document: Json) -> Json:
        for part in document["layout"]["parts"]:
            part["kind"] = part["kind"].replace("curve", "quantile_transform")
        line = document.pop("calibration")
        line |= {"intercepts": [line.pop("intercept")], "column": None, "positive": []}
        document |= {"head": {"type": "binary", **line}, "importance": None}
        if tuning := document["tuning"]:
            tuning["first_logits"] = [tuning.pop("first_logit")]
        return with_tagged_mechanisms(document)
