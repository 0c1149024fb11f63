"""What a statistician needs to repeat a job: settings, seeds, versions, hardware and input."""

import os
import platform
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from cohortveil.data.inputs import fingerprint
from cohortveil.jobs.execution.context import JobInput
from cohortveil.study.file import Study

_LIBRARIES = (
    "cohortveil", "dp-accounting", "narwhals", "numba", "numpy", "polars", "scikit-learn", "scipy",
)  # fmt: skip


def provenance(command: str, job: JobInput) -> dict[str, Any]:
    study, cohort = job.study, job.cohort
    return {
        "command": command,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "title": study.path.stem if study.path else None,
        "synthetic": cohort.synthetic,
        "unit": study.study.unit,
        "seed": study.study.seed,
        "input": {
            "sha256": fingerprint(study.data, study.columns, job.data, study.outcome),
            "records": len(cohort),
            "patients": cohort.patient_count,
            "dropped_records": cohort.dropped_records,
            "skipped_rows": [asdict(skipped) for skipped in cohort.skipped],
            "words_missing": {name: it.words for name, it in cohort.fields.items() if it.words},
        },
        "settings": shown_settings(study),
        "versions": versions(),
        "hardware": {
            "system": f"{platform.system()} {platform.release()}",
            "processor": platform.machine(),
            "cores": os.cpu_count(),
            "memory": psutil.virtual_memory().total,
        },
    }


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def shown_settings(study: Study) -> Any:
    """The settings in force, less a query and declared values, which may quote a patient."""
    in_force = study.model_copy(
        update={"strategies": study.all_strategies, "models": study.all_models}
    )
    hidden: Any = {"data": {"query"}, "columns": {"__all__": {"values"}}}
    return _plain(in_force.model_dump(exclude=hidden, exclude_none=True))


def _plain(setting: Any) -> Any:
    if isinstance(setting, dict):
        return {key: _plain(value) for key, value in setting.items()}
    if isinstance(setting, list | tuple):
        return [_plain(item) for item in setting]
    if isinstance(setting, Path):
        return setting.name
    return (
        getattr(setting, "__qualname__", type(setting).__name__) if callable(setting) else setting
    )
