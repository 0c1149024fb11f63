"""Finished runs, kept in the output folder until the whole grid is done."""

import hashlib
import json
import shutil
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from cohortveil.arrays import BoolArray
from cohortveil.attacks.target import Probe, Scored
from cohortveil.data.cohort import Cohort
from cohortveil.jobs.assess.training_record import TrainingRecord
from cohortveil.jobs.assess.trial import Trial
from cohortveil.jobs.execution.cost import StageCost
from cohortveil.output import publish

FinishedRun = tuple[Trial, TrainingRecord]

_FOLDER = ".resume"
_PROBES = "extraction", "attribute", "importance"
_NOTES = TypeAdapter(tuple[tuple[StageCost, ...], TrainingRecord])


def content_key(cohort: Cohort, kept: BoolArray, settings: object) -> str:
    """A hash of all that a run depends on: the records as models see them, and the settings."""
    digest = hashlib.sha256(json.dumps(settings).encode())
    for field in cohort.fields.values():
        digest.update(json.dumps(field.values.to_list()).encode())
    for array in (*map(cohort.codes, cohort.table.columns), kept):
        digest.update(array.tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoints:
    """They hold models' scores, but no cell or id of the extract. Without `out`, none is kept."""

    out: Path | None

    def load(self, key: str) -> FinishedRun | None:
        """A run whose file is missing or damaged is done again."""
        if self.out is None:
            return None
        try:
            with (self.out / _FOLDER / f"{key}.npz").open("rb") as file:
                return self._run(dict(np.load(file, allow_pickle=False)))
        except (OSError, EOFError, ValueError, KeyError, RuntimeError, zipfile.BadZipFile):
            return None

    def count(self) -> int:
        return len(list((self.out / _FOLDER).glob("*.npz"))) if self.out else 0

    @staticmethod
    def _run(arrays: Probe) -> FinishedRun:
        def probe(prefix: str) -> Probe:
            named = (name for name in arrays if name.startswith(prefix))
            return {name.removeprefix(prefix): arrays[name] for name in named}

        costs, record = _NOTES.validate_json(arrays["notes"].tobytes())
        scored = Scored(arrays["members"], arrays["risks"])
        return Trial(scored, costs=costs, **{it: probe(f"{it}.") for it in _PROBES}), record

    def save(self, key: str, finished: FinishedRun) -> None:
        if self.out is None:
            return
        trial, record = finished
        arrays: Probe = {
            "members": trial.scored.members,
            "risks": trial.scored.risks,
            "notes": np.frombuffer(_NOTES.dump_json((trial.costs, record)), np.uint8),
        }
        for kind in _PROBES:
            arrays |= {f"{kind}.{name}": array for name, array in getattr(trial, kind).items()}
        self.out.mkdir(mode=0o700, parents=True, exist_ok=True)
        writers = {f"{key}.npz": lambda file: np.savez(file, allow_pickle=False, **arrays)}
        publish(self.out / _FOLDER, writers)

    def discard(self) -> None:
        if self.out is not None and (self.out / _FOLDER).exists():
            shutil.rmtree(self.out / _FOLDER)
            with suppress(OSError):  # it stays if anything else is in it
                self.out.rmdir()
