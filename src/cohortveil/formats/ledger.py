"""A ledger, and the guarantee that it shares with model files."""

from typing import Literal

from cohortveil.formats import Json, Schema, StoredFile


class StoredMechanism(Schema):
    kind: Literal["gaussian", "sampled_gaussian", "thresholded_gaussian", "discrete_gaussian"]
    name: str
    noise: float
    sampling_rate: float = 1.0
    steps: int = 1
    threshold_delta: float = 0.0


class StoredGuarantee(Schema):
    epsilon: float
    delta: float
    unit: Literal["patient", "record"]
    units: int
    accountant: Literal["pld", "rdp"]
    orders: list[float] | None
    mechanisms: list[StoredMechanism]
    by_patient_id: bool | None = None
    conditional_on: tuple[str, ...] = ()
    covers: list[str]
    excludes: list[str]


class StoredEntry(Schema):
    id: str
    model: str
    time: str
    guarantee: StoredGuarantee | None


class StoredLedger(StoredFile):
    delta: float | None
    entries: list[StoredEntry]

    @staticmethod
    def from_format_1(document: Json) -> Json:
        """Totals were at the least delta, or at twice what thresholds used if that was more."""
        entries = [with_tagged_mechanisms(entry) for entry in document["entries"]]
        private = [entry["guarantee"] for entry in entries if entry["guarantee"]]
        used = sum(it["threshold_delta"] for each in private for it in each["mechanisms"])
        deltas = (max(guarantee["delta"], 2 * used) for guarantee in private)
        return {"delta": min(deltas, default=None), "entries": entries}


def with_tagged_mechanisms(holder: Json) -> Json:
    """Format 1 had one kind of mechanism, and stored DP-SGD's epsilon, which follows from it."""
    if guarantee := holder["guarantee"]:
        del guarantee["sgd_epsilon"]
        kinds = {"encoding": "thresholded_gaussian", "dp-sgd": "sampled_gaussian"}
        for mechanism in guarantee["mechanisms"]:
            mechanism["kind"] = kinds.get(mechanism["name"], "gaussian")
    return holder
