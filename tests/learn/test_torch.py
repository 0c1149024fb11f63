import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

from cohortveil.errors import InputError
from cohortveil.learn.export.model_file import load_model, write_model
from cohortveil.learn.families.pytorch import TorchLearner
from cohortveil.learn.features.design import Design, Examples
from cohortveil.learn.fit import fit
from cohortveil.learn.recipe import recipe_of
from cohortveil.privacy.noise import Randomness
from tests.learn.tables import cohort_of, recipe_with, records

torch = pytest.importorskip("torch")
nn = torch.nn

MODULE_FILE = """
from pathlib import Path
from torch import nn

Path(__file__).with_name("ran").touch()

def build(inputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.LayerNorm(8), nn.Dropout(0.1), nn.Linear(8, 1))
"""


@pytest.fixture(scope="module")
def cohort():
    return cohort_of(records())


@pytest.mark.parametrize("settings", [{}, {"noise": 3}])
def test_it_learns_repeats_and_leaves_the_callers_generator_alone(settings, cohort):
    recipe, before = recipe_with(kind="torch", hidden=(8,), **settings), torch.get_rng_state()
    first, again = (fit(cohort, recipe, "patient", 0) for _ in range(2))
    assert roc_auc_score(cohort.labels, first.predict(cohort)) > 0.68
    assert np.array_equal(first.predict(cohort), again.predict(cohort))
    assert torch.equal(before, torch.get_rng_state())
    assert (
        first.guarantee == fit(cohort, recipe_with(kind="mlp", **settings), "patient", 0).guarantee
    )


def test_a_file_runs_no_code_unless_the_user_names_the_module(cohort, tmp_path):
    (tmp_path / "net.py").write_text(MODULE_FILE)
    settings = {"kind": "torch", "module": "net.py:build", "noise": 3, "epochs": 2}
    model = fit(cohort, recipe_of(settings, {"folder": tmp_path}), "patient", None)
    with (tmp_path / "model").open("wb") as stream:
        write_model(model, stream)
    (tmp_path / "ran").unlink()
    with pytest.raises(InputError, match=r"'net\.py:build'.*--module"):
        load_model(tmp_path / "model")
    assert not (tmp_path / "ran").exists()
    loaded = load_model(tmp_path / "model", module=f"{tmp_path}/net.py:build")
    assert np.array_equal(loaded.predict(cohort), model.predict(cohort))
    with pytest.raises(InputError, match="does not match"):
        load_model(tmp_path / "model", module=lambda inputs: nn.Linear(inputs, 1)).predict(cohort)


class Centring(nn.Module):
    def forward(self, batch):
        return batch - batch.mean(dim=0)


class RunningTotal(nn.Module):
    def forward(self, batch):
        return batch.cumsum(dim=0)


def zero_layer(inputs):
    layer = nn.Linear(inputs, 1)
    nn.init.zeros_(layer.weight)
    return layer


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda n: nn.Sequential(nn.BatchNorm1d(n), nn.Linear(n, 1)), "other records.*statistics"),
        (lambda n: nn.Sequential(Centring(), nn.Linear(n, 1)), "other records"),
        (lambda n: nn.Sequential(Centring(), zero_layer(n)), "other records"),
        (lambda n: nn.Sequential(RunningTotal(), nn.Linear(n, 1)), "other records"),
        (lambda n: nn.Linear(n, 2), "one logit"),
        (lambda n: nn.Linear(n + 1, 1), "cannot take"),
        (lambda n: n, "torch.nn.Module"),
        ("no_such_package.nets:build", "Cannot load"),
    ],
)
def test_unsuitable_modules_are_refused(build, cause, cohort):
    with pytest.raises(InputError, match=cause):
        fit(cohort, recipe_with(kind="torch", module=build, noise=1), "patient", 0)


class FillsZeros(nn.Module):
    def forward(self, batch):
        return torch.where(batch == 0, batch.mean(0), batch)


class CountsZeros(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("zeros", torch.zeros(()))
        self.seen = []

    def forward(self, batch):
        self.zeros += (batch == 0).sum()
        self.seen.append(batch.sum().detach())
        return batch + sum(self.seen[:-1]) * (batch == 0)


class Branches(nn.Module):
    def forward(self, batch):
        return batch + 9 if (batch > 50).any() else batch


@pytest.mark.parametrize(
    "first", [FillsZeros, CountsZeros, Branches, lambda: nn.ReLU(inplace=True)]
)
def test_no_module_can_mix_records_or_store_them(first):
    random = np.random.default_rng(0)
    matrix = (random.normal(size=(21, 3)) * (random.random((21, 3)) < 0.5)).astype(np.float32)
    matrix[-1] = 1000

    def build():
        return nn.Sequential(first(), nn.Linear(3, 4), nn.ReLU(inplace=True), nn.Linear(4, 1))

    module = build()
    design = Design(matrix, sparse.csr_array((21, 0), dtype=np.float32))
    learner = TorchLearner(
        module,
        build,
        Examples.grouped(design, matrix[:, 0] > 0, np.arange(21)),
        "cpu",
        Randomness(0),
    )
    alone = [learner.gradient_sum(np.array([unit]), 0.1) for unit in range(21)]
    assert all(np.linalg.norm(own) <= 0.1 for own in alone)
    np.testing.assert_allclose(learner.gradient_sum(np.arange(21), 0.1), sum(alone), atol=1e-6)
    assert not any(module.buffers())


def test_a_module_with_state_and_inplace_steps_trains_and_is_saved_without_counts(cohort):
    def build(inputs):
        return nn.Sequential(CountsZeros(), nn.ReLU(inplace=True), nn.Linear(inputs, 1))

    recipe = recipe_with(kind="torch", module=build, noise=1, epochs=1, batch_size=1000)
    assert fit(cohort.take(np.arange(200)), recipe, "patient", 0).scorer.state["0.zeros"] == 0


class Hooked(nn.Module):
    """Reaches its layer through a lambda, and counts records through a hook."""

    def __init__(self, inputs):
        super().__init__()
        self.layer, self.seen = nn.Linear(inputs, 1), []
        self.step = lambda batch: self.layer(batch)
        self.layer.register_forward_hook(lambda *_: self.seen.append(1))

    def forward(self, batch):
        return self.step(batch)

    def get_extra_state(self):
        return torch.tensor(len(self.seen))

    def set_extra_state(self, state):
        pass


def test_lambdas_are_trained_and_hooks_store_nothing(cohort):
    model = fit(
        cohort,
        recipe_with(kind="torch", module=Hooked, noise=3, epochs=3, batch_size=200),
        "patient",
        0,
    )
    assert roc_auc_score(cohort.labels, model.predict(cohort)) > 0.68
    assert model.scorer.state["_extra_state"] == 1  # the made-up batch that checked the module


def test_a_gpu_that_is_not_there(cohort):
    with pytest.raises(InputError, match="no CUDA GPU"):
        fit(cohort, recipe_with(kind="torch", device="cuda:99"), "patient", 0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_trains_the_same_model_as_the_cpu(cohort):
    on_cpu, on_gpu = (
        fit(cohort, recipe_with(kind="torch", noise=3, epochs=2, device=device), "patient", 0)
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(on_gpu.predict(cohort), on_cpu.predict(cohort), atol=1e-3)
