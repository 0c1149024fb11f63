"""Any PyTorch module under our sampler, clipping, noise and accounting.

A private module only ever sees one record at a time, and only a throwaway build of it sees any. So
it can't mix records, and what it stores of them is never saved. PyTorch loads only when it is used.
"""

import copy
import importlib
import itertools
import runpy
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cohortveil.arrays import FloatArray, IntArray
from cohortveil.data.cohort import Cohort
from cohortveil.errors import InputError, import_extra
from cohortveil.learn.contents import Search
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
Builder = Callable[[], Any]
"""Makes a new module. A copy would not do: its hooks and lambdas would still reach the old one."""


@dataclass(frozen=True, eq=False)
class TorchModel:
    """A module's state as arrays, and the recipe that builds the module around it."""

    recipe: TorchRecipe
    state: Mapping[str, Any]

    def score(self, layout: MatrixLayout, cohort: Cohort) -> FloatArray:
        return self.logits(Design.of(layout, cohort))

    def inspect(self, layout: MatrixLayout, members: Cohort, search: Search) -> None:
        for array in self.state.values():
            search.stores(array)
        for piece, rows in enumerate(Design.of(layout, members).pieces(_ROWS_AT_ONCE)):
            search.computes(rows.as_array(), piece * _ROWS_AT_ONCE)

    def logits(self, design: Design) -> FloatArray:
        torch = import_extra("torch", "torch")
        build = _builder(self.recipe, design.width, seed=0)
        state = {name: torch.tensor(array) for name, array in self.state.items()}
        fresh = partial(_with_state, build, state, training=False)
        with torch.no_grad():
            pieces = [
                _for_each_record(fresh, _logit, torch.from_numpy(rows.as_array())).numpy()
                for rows in design.pieces(_ROWS_AT_ONCE)
            ]
        return np.concatenate([np.empty(0), *pieces])


def _with_state(build: Builder, state: Mapping[str, Any], training: bool) -> Any:
    module = build()
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise InputError("The module does not match the weights of this model.") from error
    return module.train(training)


def _logit(module: Any, record: Any) -> Any:
    return module(record[None].clone()).reshape(())


def _for_each_record(fresh: Builder, function: Callable[..., Any], *columns: Any) -> Any:
    """`vmap` is a loop that runs as one batch. What it can't express takes a real loop."""
    torch = import_extra("torch", "torch")
    with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
        return torch.func.vmap(partial(function, fresh()), randomness="different")(*columns)
    return torch.stack([function(fresh(), *row) for row in zip(*columns, strict=True)])


class TorchLearner:
    """Gradient sums from the device. Noise and updates stay in NumPy, on the CPU."""

    def __init__(
        self, module: Any, build: Builder, examples: Examples, device: str, randomness: Randomness
    ) -> None:
        """With a clip, `module` holds the weights and sees no record."""
        self._torch = import_extra("torch", "torch")
        self._device, self._examples = device, examples
        self._build, self._secret = build, randomness
        self._module = module.to(device).train()
        self._trained = {name: it for name, it in module.named_parameters() if it.requires_grad}
        self.units = examples.units
        flat = self._torch.nn.utils.parameters_to_vector(self._trained.values())
        self.parameters: FloatArray = flat.detach().cpu().numpy().copy()

    def load_parameters(self) -> None:
        flat = self._torch.tensor(self.parameters, device=self._device)
        self._torch.nn.utils.vector_to_parameters(flat, self._trained.values())

    def gradient_sum(self, batch: IntArray, clip: float | None) -> FloatArray:
        self.load_parameters()
        _seed(self._device, self._secret.public_seed())  # dropout's masks stay secret
        total = np.zeros(len(self.parameters))
        at_once = _ROWS_AT_ONCE if clip is None else max(1, _GRADIENT_FLOATS // len(total))
        for block in self._examples.blocks(batch, at_once):
            summed = self._plain(block) if clip is None else self._clipped(block, clip, at_once)
            total += summed.cpu().numpy()
        return total

    def _plain(self, block: Block) -> Any:
        inputs, labels = self._tensors(block, 0, len(block.labels))
        loss, trained = self._loss(self._module(inputs), labels), list(self._trained.values())
        gradients = self._torch.autograd.grad(loss, trained, materialize_grads=True)
        return self._torch.cat([gradient.flatten() for gradient in gradients])

    def _clipped(self, block: Block, clip: float, at_once: int) -> Any:
        """Each unit's gradient is summed before it is clipped, however many rows it has."""
        torch, starts, units = self._torch, block.starts, len(block.starts) - 1
        owners = torch.tensor(np.repeat(np.arange(units), np.diff(starts)), device=self._device)
        sums = torch.zeros(units, len(self.parameters), device=self._device)
        for begin in range(0, len(owners), at_once):
            records = self._tensors(block, begin, begin + at_once)
            gradients = _for_each_record(self._fresh, self._record_gradient, *records)
            sums.index_add_(0, owners[begin : begin + at_once], gradients)
        norms = torch.linalg.vector_norm(sums, dim=1, dtype=torch.float64).cpu().numpy()
        factors = clipping_factors(norms**2, np.zeros(units), np.arange(units + 1), clip)
        return torch.tensor(factors, device=self._device) @ sums.nan_to_num_(0, 0, 0)

    def _fresh(self) -> Any:
        return _with_state(self._build, self._module.state_dict(), True).to(self._device)

    def _record_gradient(self, module: Any, record: Any, label: Any) -> Any:
        torch = self._torch

        def loss(weights: dict[str, Any]) -> Any:
            buffers = {name: it.clone() for name, it in module.named_buffers()}
            logit = torch.func.functional_call(module, (weights, buffers), record[None].clone())
            return self._loss(logit, label[None])

        own = dict(module.named_parameters())
        gradients = torch.func.grad(loss)({name: own[name].detach() for name in self._trained})
        return torch.cat([gradient.flatten() for gradient in gradients.values()]).detach()

    def _loss(self, logits: Any, labels: Any) -> Any:
        log_loss = self._torch.nn.functional.binary_cross_entropy_with_logits
        return log_loss(logits.reshape(-1), labels, reduction="sum")

    def _tensors(self, block: Block, begin: int, end: int) -> list[Any]:
        arrays = block.rows.as_array(begin, end), block.labels[begin:end]
        return [self._torch.from_numpy(array).to(self._device) for array in arrays]


def fit(
    cohort: Cohort,
    recipe: TorchRecipe,
    unit: Unit,
    randomness: Randomness,
    plan: TrainingPlan | None,
) -> Model:
    def descend(examples: Examples, plan: TrainingPlan, tuning: Tuning, _: object) -> TorchModel:
        device, width = recipe.device or "cpu", examples.design.width
        build = _builder(recipe, width, randomness.public_seed())
        with _own_generator(device, randomness.public_seed()):
            module = build()
            _refuse_unsuitable(module, build, width, recipe.private)
            if recipe.module is None:
                module[-1].bias.data.fill_(tuning.first_logit)
            before = _arrays(module.state_dict())
            learner = TorchLearner(module, build, examples, device, randomness)
            plan.descend(learner, tuning, randomness)
            learner.load_parameters()
        trained = {
            name: it
            for name, it in module.named_parameters(remove_duplicate=False)
            if it.requires_grad
        }
        state = before | _arrays(trained if recipe.private else module.state_dict())
        return TorchModel(recipe, state)

    return fit_by_descent(cohort, recipe, unit, randomness, plan, descend)


def to_tensors(model: TorchModel) -> dict[str, Any]:
    return dict(model.state)


def from_tensors(recipe: TorchRecipe, layout: MatrixLayout, tensors: dict[str, Any]) -> TorchModel:
    return TorchModel(recipe, tensors)


def _arrays(tensors: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


@contextmanager
def _own_generator(device: str, seed: int) -> Iterator[None]:
    """Seed what is drawn inside, and leave the caller's generators as they were."""
    torch = import_extra("torch", "torch")
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch finds no CUDA GPU for device = '{device}'.")
    with torch.random.fork_rng(devices=[] if device == "cpu" else [torch.device(device)]):
        _seed(device, seed)
        yield


def _seed(device: str, seed: int) -> None:
    torch = import_extra("torch", "torch")
    torch.default_generator.manual_seed(seed)
    if device != "cpu":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def _builder(recipe: TorchRecipe, inputs: int, seed: int) -> Builder:
    nn = import_extra("torch", "torch").nn
    factory = _factory(recipe.module) if isinstance(recipe.module, str) else recipe.module
    made: list[Any] = []

    def layers(inputs: int) -> Any:
        widths = itertools.pairwise([inputs, *recipe.layers, 1])
        return nn.Sequential(*[it for pair in widths for it in (nn.Linear(*pair), nn.ReLU())][:-1])

    def build() -> Any:
        with _own_generator("cpu", seed):
            module = (factory or layers)(inputs)
        if not isinstance(module, nn.Module):
            raise InputError(
                "'module' must take the number of inputs and return a torch.nn.Module."
            )
        if not made:
            made.append(module)
        elif {*map(id, module.modules())} & {*map(id, made[0].modules())}:
            module = copy.deepcopy(module)  # the function hands out parts that it made once
        return module.float()

    return build


def _factory(name: str) -> Any:
    place, _, function = name.rpartition(":")
    try:
        if place.endswith(".py"):
            return runpy.run_path(str(Path(place)))[function]
        return getattr(importlib.import_module(place), function)
    except (OSError, ImportError, KeyError, AttributeError) as error:
        raise InputError(f"Cannot load module '{name}': {error}") from error


def _refuse_unsuitable(module: Any, build: Builder, inputs: int, private: bool) -> None:
    """Only made-up inputs are used, so this costs no privacy."""
    torch = import_extra("torch", "torch")
    probe = torch.randn(4, inputs)
    with torch.no_grad():
        try:
            logits = module.eval()(probe.clone())
        except RuntimeError as error:
            raise InputError(f"The module cannot take {inputs} inputs: {error}") from error
        if logits.shape not in ((4,), (4, 1)):
            raise InputError("The module must return one logit for each record.")
        if not any(tensor.requires_grad for tensor in module.parameters()):
            raise InputError("The module has no parameters to train.")
        if private and _needs_its_batch(module, build, probe):
            raise InputError(
                "The module cannot be trained privately: a record's output depends on the other "
                "records of its batch, or on their statistics, and it would only ever see one."
            )


def _needs_its_batch(module: Any, build: Builder, probe: Any) -> bool:
    """Such a module would be private too, but would not compute what its author meant."""
    torch = import_extra("torch", "torch")
    if any(isinstance(it, torch.nn.modules.batchnorm._BatchNorm) for it in module.modules()):
        return True
    # A last layer that starts at zero would hide what lies below it.
    state = module.state_dict()
    state |= {name: it + 0.1 * torch.randn_like(it) for name, it in module.named_parameters()}
    fresh = partial(_with_state, build, state, training=False)
    alone = _for_each_record(fresh, _logit, probe)
    return not alone.allclose(fresh()(probe.clone()).reshape(-1), rtol=1e-3, atol=1e-4)
