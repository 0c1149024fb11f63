"""Any PyTorch module under our sampler, clipping, noise and accounting.

Opacus supplies each record's gradient, and nothing else. PyTorch loads only when it is used.
"""

import copy
import importlib
import runpy
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.errors import InputError, import_extra
from cohortveil.learn.families.descent import fit_by_descent
from cohortveil.learn.features.design import Block, Design, Examples
from cohortveil.learn.features.layout import MatrixLayout
from cohortveil.learn.model import Model
from cohortveil.learn.recipe import TorchRecipe
from cohortveil.learn.sgd.clipping import clipping_factors
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.privacy.noise import Randomness
from cohortveil.settings import Unit

_ROWS_AT_ONCE = 2048
_GRADIENT_FLOATS = 1 << 24
"""How many numbers of per-record gradients exist at once."""
to_onnx = None


@dataclass(frozen=True, eq=False)
class TorchModel:
    """A module's state as arrays, and the recipe that builds the module around it."""

    recipe: TorchRecipe
    state: Mapping[str, Any]

    def module(self, inputs: int) -> Any:
        torch = import_extra("torch", "torch")
        with torch.random.fork_rng(devices=[]):
            module = _build(self.recipe, inputs)
        try:
            module.load_state_dict({name: torch.tensor(at) for name, at in self.state.items()})
        except RuntimeError as error:
            raise InputError("The module does not match the weights of this model.") from error
        return module.eval()

    def score(self, layout: MatrixLayout, cohort: Cohort) -> FloatArray:
        return self.logits(Design.of(layout, cohort))

    def logits(self, design: Design) -> FloatArray:
        torch = import_extra("torch", "torch")
        module = self.module(design.width)
        with torch.no_grad():
            pieces = [
                module(torch.from_numpy(rows.as_array())).reshape(-1).numpy()
                for rows in design.pieces(_ROWS_AT_ONCE)
            ]
        return np.concatenate([np.empty(0), *pieces])


class TorchLearner:
    """Gradient sums from the device. Noise and updates stay in NumPy, on the CPU."""

    def __init__(self, module: Any, examples: Examples, device: str, private: bool) -> None:
        self._torch = import_extra("torch", "torch")
        self._device = device
        self._examples = examples
        self._module = module.to(device).train()
        self._trained = [tensor for tensor in module.parameters() if tensor.requires_grad]
        if private:
            opacus = import_extra("opacus", "torch")
            self._module = opacus.GradSampleModule(module, loss_reduction="sum")
        self.units = examples.units
        flat = self._torch.nn.utils.parameters_to_vector(self._trained)
        self.parameters: FloatArray = flat.detach().cpu().numpy().copy()

    def load_parameters(self) -> None:
        flat = self._torch.tensor(self.parameters, device=self._device)
        self._torch.nn.utils.vector_to_parameters(flat, self._trained)

    def gradient_sum(self, batch: IntArray, clip: float | None) -> FloatArray:
        self.load_parameters()
        total = self._torch.zeros(len(self.parameters), device=self._device)
        at_once = _ROWS_AT_ONCE if clip is None else max(1, _GRADIENT_FLOATS // len(total))
        for block in self._examples.blocks(batch, at_once):
            if clip is None:
                total += self._flat("grad", block, 0, len(block.labels))
            else:
                total += self._clipped(block, clip, at_once)
        summed: FloatArray = total.cpu().numpy()
        return summed

    def _clipped(self, block: Block, clip: float, at_once: int) -> Any:
        """Each unit's gradient is summed before it is clipped, however many rows it has."""
        torch, starts, units = self._torch, block.starts, len(block.starts) - 1
        owners = torch.tensor(np.repeat(np.arange(units), np.diff(starts)), device=self._device)
        sums = torch.zeros(units, len(self.parameters), device=self._device)
        for begin in range(0, len(owners), at_once):
            end = begin + at_once
            sums.index_add_(0, owners[begin:end], self._flat("grad_sample", block, begin, end))
        norms = torch.linalg.vector_norm(sums, dim=1, dtype=torch.float64).cpu().numpy()
        factors = clipping_factors(norms**2, np.zeros(units), np.arange(units + 1), clip)
        return torch.tensor(factors, device=self._device) @ sums.nan_to_num_(0, 0, 0)

    def _flat(self, attribute: str, block: Block, begin: int, end: int) -> Any:
        """Backpropagate these rows. A parameter that the module didn't use gets zeros."""
        torch = self._torch
        inputs = torch.from_numpy(block.rows.as_array(begin, end)).to(self._device)
        labels = torch.from_numpy(block.labels[begin:end]).to(self._device)
        leading = (len(labels),) if attribute == "grad_sample" else ()
        self._module.zero_grad(set_to_none=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            torch.nn.functional.binary_cross_entropy_with_logits(
                self._module(inputs).reshape(-1), labels, reduction="sum"
            ).backward()
        pieces = [
            tensor.new_zeros((*leading, tensor.numel()))
            if getattr(tensor, attribute) is None
            else getattr(tensor, attribute).reshape(*leading, tensor.numel())
            for tensor in self._trained
        ]
        return torch.cat(pieces, dim=-1)


def fit(cohort: Cohort, recipe: TorchRecipe, unit: Unit, randomness: Randomness) -> Model:
    def descend(examples: Examples, plan: TrainingPlan, tuning: Tuning, _: object) -> TorchModel:
        device, width = recipe.device or "cpu", examples.design.width
        with _own_generator(device, randomness.public_seed()):
            module = _build(recipe, width)
            _refuse_unsuitable(module, width, recipe.private)
            if recipe.module is None:
                module[-1].bias.data.fill_(tuning.first_logit)
            learner = TorchLearner(module, examples, device, recipe.private)
            plan.descend(learner, tuning, randomness)
            learner.load_parameters()
        state = {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}
        return TorchModel(recipe, state)

    return fit_by_descent(cohort, recipe, unit, randomness, descend)


def to_tensors(model: TorchModel) -> dict[str, Any]:
    return dict(model.state)


def from_tensors(recipe: TorchRecipe, layout: MatrixLayout, tensors: dict[str, Any]) -> TorchModel:
    return TorchModel(recipe, tensors)


@contextmanager
def _own_generator(device: str, seed: int) -> Iterator[None]:
    """Seed initialization and dropout, and leave the caller's generators as they were."""
    torch = import_extra("torch", "torch")
    gpus = [torch.device(device).index or 0] if device != "cpu" else []
    if gpus and gpus[0] >= torch.cuda.device_count():
        raise InputError(f"PyTorch finds no CUDA GPU for device = '{device}'.")
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield


def _build(recipe: TorchRecipe, inputs: int) -> Any:
    nn = import_extra("torch", "torch").nn
    if recipe.module is None:
        layers = []
        for width in recipe.layers:
            layers += [nn.Linear(inputs, width), nn.ReLU()]
            inputs = width
        return nn.Sequential(*layers, nn.Linear(inputs, 1))
    module = (_factory(recipe.module) if isinstance(recipe.module, str) else recipe.module)(inputs)
    if not isinstance(module, nn.Module):
        raise InputError("'module' must take the number of inputs and return a torch.nn.Module.")
    return module.float()


def _factory(name: str) -> Any:
    place, _, function = name.rpartition(":")
    try:
        if place.endswith(".py"):
            return runpy.run_path(str(Path(place)))[function]
        return getattr(importlib.import_module(place), function)
    except (OSError, ImportError, KeyError, AttributeError) as error:
        raise InputError(f"Cannot load module '{name}': {error}") from error


def _refuse_unsuitable(module: Any, inputs: int, private: bool) -> None:
    """Say all that is wrong at once. Only made-up inputs are used, so this costs no privacy."""
    torch = import_extra("torch", "torch")
    probe, problems = torch.randn(4, inputs), []
    with torch.no_grad():
        try:
            logits = module.eval()(probe)
        except RuntimeError as error:
            raise InputError(f"The module cannot take {inputs} inputs: {error}") from error
        if logits.shape not in ((4,), (4, 1)):
            raise InputError("The module must return one logit for each record.")
        if not any(tensor.requires_grad for tensor in module.parameters()):
            raise InputError("The module has no parameters to train.")
        if not private:
            return
        # A last layer that starts at zero would hide what lies below it.
        stirred = copy.deepcopy(module)
        for tensor in stirred.parameters():
            tensor.add_(torch.randn_like(tensor), alpha=0.1)
        before = {name: tensor.clone() for name, tensor in stirred.state_dict().items()}
        if any(_mixes_records(stirred.train(mode), probe) for mode in (False, True)):
            problems.append("a record's output depends on the other records of its batch")
        if any(not at.equal(before[name]) for name, at in stirred.state_dict().items()):
            problems.append("it stores statistics of its inputs")
    opacus = import_extra("opacus.validators", "torch")
    problems += [str(error) for error in opacus.ModuleValidator.validate(module.train())]
    if problems:
        raise InputError(f"The module cannot be trained privately: {'; '.join(problems)}")


def _mixes_records(module: Any, probe: Any) -> bool:
    """Each record in turn is changed, since a recurrence reaches only those that follow it."""
    torch = import_extra("torch", "torch")

    def answers(inputs: Any) -> Any:
        with torch.random.fork_rng(devices=[]):
            return module(inputs.clone())

    usual = answers(probe)
    return not all(
        answers(probe.where(kept[:, None], 3 * probe + 1))[kept].allclose(usual[kept], atol=1e-6)
        for kept in ~torch.eye(len(probe), dtype=torch.bool)
    )
