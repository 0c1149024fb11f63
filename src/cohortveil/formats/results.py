"""`results.json`."""

from typing import Literal

from pydantic import ConfigDict

from cohortveil.formats import Json, Schema, StoredFile


class StoredVerdict(Schema):
    analysis: str
    outcome: Literal["exposed", "not_detected", "undetermined"]
    basis: Literal["guarantee", "count", "attacks"]
    reason: str | None
    facts: Json
    strategy: str | None
    model: str | None
    summary: str


class StoredDecision(Schema):
    product: Literal["table", "model", "synthetic", "counts"]
    strategy: str | None
    model: str | None
    audience: Literal["controlled", "public"]
    decision: Literal["release", "hold"]
    gates: bool
    facts: Json
    reasons: list[str]
    remedies: list[str]


class StoredMeasure(Schema):
    model_config = ConfigDict(extra="allow")  # whatever else a row needs

    strategy: str | None
    model: str | None
    analysis: str
    method: str | None
    unit: str | None
    group: str
    metric: str
    value: int | float | None
    low: int | float | None
    high: int | float | None


class StoredResults(StoredFile):
    provenance: Json
    verdicts: list[StoredVerdict]
    decisions: list[StoredDecision]
    measures: list[StoredMeasure]

    @staticmethod
    def from_format_1(document: Json) -> Json:
        for verdict in document["verdicts"]:
            basis = "count" if verdict["analysis"] == "reidentification" else "attacks"
            verdict |= {"basis": basis, "reason": None, "facts": {}}
        return document | {"decisions": []}
