"""Model files: safetensors, with everything but the weights as JSON in its metadata.

Loading one runs no code that the file names.
"""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import ValidationError, model_validator

from cohortveil.data.schema import Source
from cohortveil.errors import InputError
from cohortveil.learn.families.pytorch import TorchModel
from cohortveil.learn.families.trees import TreeEnsemble
from cohortveil.learn.features.layout import MatrixLayout
from cohortveil.learn.model import Input, Model, Scorer
from cohortveil.learn.onnx_runtime import Export, open_session
from cohortveil.learn.recipe import Recipe
from cohortveil.learn.sgd.calibration import Calibration
from cohortveil.learn.sgd.network import Layer, Network
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.settings import Settings, Unit

FORMAT = 1
METADATA_KEY = "cohortveil"


class Description(Settings):
    """All that a file says besides its weights. For a private model, epsilon covers all of it."""

    format: Literal[1] = 1
    recipe: Recipe
    unit: Unit
    spelling: Source
    inputs: dict[str, Input]
    layout: MatrixLayout
    calibration: Calibration
    tuning: Tuning | None
    guarantee: Guarantee | None
    group_epsilons: dict[int, float | None]

    @model_validator(mode="after")
    def _check_columns(self) -> "Description":
        if not {part.column for part in self.layout.parts} <= self.inputs.keys():
            raise ValueError("a feature has no column")
        return self


def write_model(model: Model, stream: BinaryIO) -> None:
    tensors = {name: np.array(array, order="C") for name, array in _tensors(model.scorer).items()}
    text = describe(model)
    metadata = {METADATA_KEY: text, "checksum": _checksum(text, tensors)}
    stream.write(safetensors.numpy.save(tensors, metadata))


def describe(model: Model) -> str:
    """The JSON that goes out with a model's weights, in any format."""
    if model.seeded and model.recipe.private:
        raise InputError(
            "A private model trained from a seed cannot be saved: the seed would reveal its noise."
        )
    groups = model.guarantee.group_epsilons() if model.guarantee else {}
    description = Description(
        recipe=model.recipe,
        unit=model.unit,
        spelling=model.spelling.spelling(),
        inputs=dict(model.inputs),
        layout=model.layout,
        calibration=model.calibration,
        tuning=model.tuning,
        guarantee=model.guarantee,
        group_epsilons={size: at if np.isfinite(at) else None for size, at in groups.items()},
    )
    return description.model_dump_json()


def load_model(path: str | Path, module: Any = None) -> Model:
    """Open a model file. One with a PyTorch module of its own needs the user to name `module`."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise InputError(f"Cannot read the model file {path}.") from error
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not a safetensors file.") from error
    if METADATA_KEY not in metadata:
        raise InputError(f"{path} is not a cohortveil model file.")
    described = _description(metadata[METADATA_KEY], path)
    if metadata.get("checksum") != _checksum(metadata[METADATA_KEY], tensors):
        raise InputError(f"The model file {path} is damaged: its checksum does not match.")
    recipe = _with_trusted_module(described.recipe, module)
    try:
        return _model(described, recipe, _scorer(recipe, described.layout, tensors))
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise InputError(f"The model file {path} is damaged.") from error


def load_export(path: Path) -> Model | None:
    """The model in an ONNX file, or None if `train` did not write the file."""
    text = open_session(path).get_modelmeta().custom_metadata_map.get(METADATA_KEY)
    if text is None:
        return None
    described = _description(text, path)
    return _model(described, described.recipe, Export(path))


def _description(text: str, path: str | Path) -> Description:
    try:
        version = int(json.loads(text)["format"])
        if version <= FORMAT:
            return Description.model_validate_json(text)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The model file {path} is damaged.") from error
    raise InputError(
        f"{path} has model format {version}, and this cohortveil reads up to {FORMAT}. "
        "Upgrade cohortveil."
    )


def _scorer(recipe: Recipe, layout: MatrixLayout, tensors: dict[str, Any]) -> Scorer:
    if recipe.kind == "torch":
        return TorchModel(recipe, tensors)
    if recipe.grows_trees:
        ensemble = TreeEnsemble(**tensors)
        ensemble.check(len(layout.ordinal_parts))
        return ensemble
    depths = range(len(tensors) // 2)
    network = Network(tuple(Layer(tensors[f"{i}.weights"], tensors[f"{i}.bias"]) for i in depths))
    network.check(layout.width)
    return network


def _model(described: Description, recipe: Recipe, scorer: Scorer) -> Model:
    return Model(
        recipe,
        described.unit,
        described.inputs,
        described.layout,
        scorer,
        described.calibration,
        described.guarantee,
        described.tuning,
        spelling=described.spelling,
    )


def _with_trusted_module(recipe: Recipe, module: Any) -> Recipe:
    if recipe.module is None:
        if module is not None:
            raise InputError("This model has no PyTorch module of its own, so leave out --module.")
        return recipe
    if module is None:
        raise InputError(
            f"This model needs the PyTorch module {recipe.module!r}. Loading that runs its code, "
            "so name it yourself with --module if you trust it."
        )
    try:
        return Recipe.model_validate({**dict(recipe), "module": module})
    except ValidationError:
        raise InputError(
            "--module must be 'package.module:function' or 'file.py:function'."
        ) from None


def _tensors(scorer: Scorer) -> dict[str, Any]:
    if isinstance(scorer, TorchModel):
        return dict(scorer.state)
    if isinstance(scorer, TreeEnsemble):
        return dataclasses.asdict(scorer)
    assert isinstance(scorer, Network)
    return {
        f"{depth}.{name}": array
        for depth, layer in enumerate(scorer.layers)
        for name, array in layer._asdict().items()
    }


def _checksum(text: str, tensors: dict[str, Any]) -> str:
    """Of the file's own content, so that damage is found and not scored with."""
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()
