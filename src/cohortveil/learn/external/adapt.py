"""Telling which kind of model, or of model file, a user gave."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cohortveil.errors import InputError, import_extra
from cohortveil.learn.external.boosters import from_xgboost
from cohortveil.learn.external.estimators import from_estimator
from cohortveil.learn.external.model import ExternalModel
from cohortveil.learn.external.networks import from_onnx, from_torch

_PICKLES = (".pkl", ".pickle", ".joblib", ".sav", ".pt", ".pth")


def adapt(model: Any, positive: Sequence[str]) -> ExternalModel:
    """`positive` holds the outcome's positive values, for a model whose classes are those."""
    if isinstance(model, Path):
        return _from_file(model, positive)
    # By name, so that a library is imported only by those who use it.
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "xgboost" in libraries:
        return from_xgboost(model)
    if "torch" in libraries:
        return from_torch(model)
    if "sklearn" in libraries:
        return from_estimator(model, positive)
    predict = getattr(model, "predict_proba", model)
    if not callable(predict):
        raise InputError(
            "The model must be a fitted scikit-learn or XGBoost model, a torch module, "
            "a function from a data frame to probabilities, or the path of a model file."
        )
    return ExternalModel("function", predict)


def _from_file(path: Path, positive: Sequence[str]) -> ExternalModel:
    if not path.is_file():
        raise InputError(f"The model file {path} does not exist.")
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        return from_onnx(path, positive)
    if suffix == ".skops":
        from cohortveil.learn.external.skops_files import load_skops  # imports all of scikit-learn

        return adapt(load_skops(path), positive)
    if suffix in (".json", ".ubj"):
        return from_xgboost(_load_xgboost(path))
    if suffix in _PICKLES:
        raise InputError(
            f"{path.name} is a pickle, and loading one can run any code. Save the model with "
            "skops.io.dump, XGBoost's save_model or as ONNX, or pass it to cohortveil.audit."
        )
    raise InputError(
        f"{path.name} must end in .skops, .onnx, .json or .ubj (XGBoost), or .safetensors."
    )


def _load_xgboost(path: Path) -> Any:
    xgboost = import_extra("xgboost", "xgboost")
    try:
        booster = xgboost.Booster(model_file=path)
    except (xgboost.core.XGBoostError, UnicodeDecodeError) as error:
        raise InputError(f"{path.name} is not a model saved by XGBoost's save_model.") from error
    if booster.attr("scikit_learn") and booster.attr("best_iteration"):
        return booster[: booster.best_iteration + 1]  # as the wrapper that saved it predicts
    return booster
