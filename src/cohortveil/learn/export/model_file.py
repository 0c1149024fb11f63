"""Model files: safetensors, with everything but the weights as JSON in its metadata.

Loading one runs no code that the file names.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import ValidationError

from cohortveil.data.schema import Source
from cohortveil.errors import InputError
from cohortveil.formats import Json
from cohortveil.formats.model import StoredModel
from cohortveil.learn.families.registry import FAMILIES
from cohortveil.learn.features.layout import MatrixLayout
from cohortveil.learn.model import Input, Model
from cohortveil.learn.onnx_runtime import OnnxScorer, open_session
from cohortveil.learn.recipe import AnyRecipe, Recipe, recipe_of
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.outcomes.registry import AnyHead
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.settings import Settings, Unit

METADATA_KEY = "cohortveil"


class Description(Settings):
    """All that a file says besides its weights. For a private model, epsilon covers all of it."""

    recipe: AnyRecipe
    unit: Unit
    spelling: Source
    inputs: dict[str, Input]
    layout: MatrixLayout
    head: AnyHead
    importance: dict[str, float] | None
    tuning: Tuning | None
    guarantee: Guarantee | None

    @classmethod
    def read(cls, text: str, path: str | Path) -> dict[str, Any]:
        def build(stored: Json) -> dict[str, Any]:
            described = cls.model_validate({key: stored[key] for key in cls.model_fields})
            if not {part.column for part in described.layout.parts} <= described.inputs.keys():
                raise ValueError("a feature has no column")
            return dict(described)

        return StoredModel.opened(text, f"The model file {path}", build)


def write_model(model: Model, stream: BinaryIO) -> None:
    arrays = FAMILIES[model.recipe.kind].to_tensors(model.scorer)
    tensors = {name: np.array(array, order="C") for name, array in arrays.items()}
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
    described = Description(**{key: getattr(model, key) for key in Description.model_fields})
    described = described.model_copy(update={"spelling": model.spelling.spelling()})
    finite = {str(size): at if np.isfinite(at) else None for size, at in groups.items()}
    stored = StoredModel.stored(described.model_dump(mode="json") | {"group_epsilons": finite})
    return json.dumps(stored, ensure_ascii=False, separators=(",", ":"))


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
    described = Description.read(metadata[METADATA_KEY], path)
    if metadata.get("checksum") != _checksum(metadata[METADATA_KEY], tensors):
        raise InputError(f"The model file {path} is damaged: its checksum does not match.")
    recipe = described["recipe"] = _with_trusted_module(described["recipe"], module)
    try:
        scorer = FAMILIES[recipe.kind].from_tensors(
            recipe, described["layout"], described["head"].outputs, tensors
        )
        return Model(**described, scorer=scorer)
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise InputError(f"The model file {path} is damaged.") from error


def own_model(path: Path, module: Any = None) -> Model | None:
    """The model in either of the files that `train` writes, or None for any other file."""
    if path.suffix.lower() == ".safetensors":
        return load_model(path, module)
    return load_export(path) if path.suffix.lower() == ".onnx" and path.is_file() else None


def load_export(path: Path) -> Model | None:
    """The model in an ONNX file, or None if `train` did not write the file."""
    text = open_session(path).get_modelmeta().custom_metadata_map.get(METADATA_KEY)
    if text is None:
        return None
    described = Description.read(text, path)
    described["head"] = head = described["head"].uncalibrated()  # the graph has done that
    return Model(**described, scorer=OnnxScorer(path, head))


def _with_trusted_module(recipe: Recipe, module: Any) -> Recipe:
    if (named := getattr(recipe, "module", None)) is None:
        if module is not None:
            raise InputError("This model has no PyTorch module of its own, so leave out --module.")
        return recipe
    if module is None:
        raise InputError(
            f"This model needs the PyTorch module {named!r}. Loading that runs its code, "
            "so name it yourself with --module if you trust it."
        )
    try:
        return recipe_of({**dict(recipe), "module": module})
    except ValidationError:
        raise InputError(
            "--module must be 'package.module:function' or 'file.py:function'."
        ) from None


def _checksum(text: str, tensors: dict[str, Any]) -> str:
    """Of the file's own content, so that damage is found and not scored with."""
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()
