"""All that a model file says besides its weights. A plain `Json` is a table of a study file."""

from typing import Literal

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


class StoredTuning(Schema):
    learning_rate: float
    clip: float | None
    optimizer: str
    momentum: float
    weight_decay: float
    average: float
    first_logit: float


class StoredModel(StoredFile):
    recipe: Json
    unit: Literal["patient", "record"]
    spelling: Json
    inputs: dict[str, StoredInput]
    layout: dict[Literal["parts"], list[StoredTransform | StoredVocabulary]]
    calibration: dict[Literal["slope", "intercept"], float]
    tuning: StoredTuning | None
    guarantee: StoredGuarantee | None
    group_epsilons: dict[str, float | None]

    @staticmethod
    def from_format_1(document: Json) -> Json:
        for part in document["layout"]["parts"]:
            part["kind"] = part["kind"].replace("curve", "quantile_transform")
        return with_tagged_mechanisms(document)
