"""De-identify health records, train private models, attack both and report what leaks."""

import importlib
from typing import TYPE_CHECKING, Any

from cohortveil.errors import InputError

if TYPE_CHECKING:
    from cohortveil.api import (
        audit,
        count,
        deidentify,
        demo,
        evaluate,
        predict,
        risk,
        run,
        synthesize,
        train,
    )
    from cohortveil.data.demo import synthetic_records
    from cohortveil.draft.study_file import draft_study as init
    from cohortveil.jobs.budget import budget
    from cohortveil.learn.estimator import PrivateClassifier, PrivateRegressor, PrivateSurvival
    from cohortveil.learn.export.model_file import load_model
    from cohortveil.results import Results, load_results
    from cohortveil.study.file import load_study

__all__ = [
    "InputError", "PrivateClassifier", "PrivateRegressor", "PrivateSurvival", "Results", "audit",
    "budget", "count", "deidentify", "demo", "evaluate", "init", "load_model", "load_results",
    "load_study", "predict", "risk", "run", "synthesize", "synthetic_records", "train",
]  # fmt: skip

# Names load on first use, which keeps `cohortveil --help` quick.
_HOMES = {
    "PrivateClassifier": "learn.estimator.PrivateClassifier",
    "PrivateRegressor": "learn.estimator.PrivateRegressor",
    "PrivateSurvival": "learn.estimator.PrivateSurvival",
    "Results": "results.Results",
    "budget": "jobs.budget.budget",
    "init": "draft.study_file.draft_study",
    "load_model": "learn.export.model_file.load_model",
    "load_results": "results.load_results",
    "load_study": "study.file.load_study",
    "synthetic_records": "data.demo.synthetic_records",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'cohortveil' has no attribute '{name}'")
    module, _, attribute = _HOMES.get(name, f"api.{name}").rpartition(".")
    return getattr(importlib.import_module(f"cohortveil.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
