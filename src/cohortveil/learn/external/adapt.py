"""Telling which kind of model, or of model file, a user gave."""

from collections.abc import Sequence
from functools import partial
from inspect import isbuiltin, isfunction
from pathlib import Path
from typing import Any

from cohortveil.errors import InputError
from cohortveil.learn.contents import Search
from cohortveil.learn.external.contents.watching import inspect_object
from cohortveil.learn.external.estimators import from_estimator
from cohortveil.learn.external.lightgbm_models import from_lightgbm, load_lightgbm
from cohortveil.learn.external.model import ExternalModel
from cohortveil.learn.external.networks import from_onnx, from_torch
from cohortveil.learn.external.xgboost_models import from_xgboost, load_xgboost

_PICKLES = (".pkl", ".pickle", ".joblib", ".sav", ".pt", ".pth")


def adapt(model: Any, positive: Sequence[str]) -> ExternalModel:
    """`positive` holds the outcome's positive values, for a model whose classes are those."""
    if isinstance(model, Path):
        return _from_file(model, positive)
    # By name, so that a library is imported only by those who use it.
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "xgboost" in libraries:
        return from_xgboost(model)
    if "lightgbm" in libraries:
        return from_lightgbm(model, positive)
    if "torch" in libraries:
        return from_torch(model)
    if "sklearn" in libraries:
        return from_estimator(model, positive)
    predict = getattr(model, "predict_proba", model)
    if not callable(predict):
        raise InputError(
            "The model must be a fitted scikit-learn, XGBoost or LightGBM model, a torch module, "
            "a function from a data frame to probabilities, or the path of a model file."
        )

    def inspect(cells: Any, search: Search) -> None:
        if isfunction(predict) or isbuiltin(predict) or isinstance(predict, partial):
            search.skips("queries_only")  # what a function calls may be anywhere
        inspect_object(model, predict, cells, search)

    return ExternalModel("function", predict, inspect)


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
        return from_xgboost(load_xgboost(path))
    if suffix in (".txt", ".lgb"):
        return from_lightgbm(load_lightgbm(path), positive)
    if suffix in _PICKLES:
        raise InputError(
            f"{path.name} is a pickle, and loading one can run any code. If you trust it, run "
            f"these lines where it was made, and audit the new file:\n\n{_conversion(path)}"
        )
    raise InputError(
        f"{path.name} must end in .skops, .onnx, .json or .ubj (XGBoost), .txt or .lgb (LightGBM), "
        "or .safetensors."
    )


def _conversion(path: Path) -> str:
    if path.suffix.lower() in (".pt", ".pth"):
        return (
            "import torch\n"
            f"model = torch.load({str(path)!r}, weights_only=False).eval()\n"
            "inputs = next(it for it in model.parameters() if it.ndim == 2).shape[1]\n"
            f"target = {str(path.with_suffix('.onnx'))!r}\n"
            "torch.onnx.export(model, (torch.zeros(2, inputs),), target, dynamo=False,\n"
            "    input_names=['inputs'], dynamic_axes={'inputs': {0: 'records'}})"
        )
    return (
        "import joblib, skops.io\n"
        f"model = joblib.load({str(path)!r})\n"
        f"skops.io.dump(model, {str(path.with_suffix('.skops'))!r})"
    )
