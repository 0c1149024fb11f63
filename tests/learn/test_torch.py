import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from cohortveil.errors import InputError
from cohortveil.learn.export.model_file import load_model, write_model
from cohortveil.learn.fit import fit, planned_guarantee
from cohortveil.learn.recipe import recipe_of
from tests.learn.tables import cohort_of, recipe_with, records

torch = pytest.importorskip("torch")
pytest.importorskip("opacus")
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
    assert first.guarantee == planned_guarantee(
        recipe_with(kind="mlp", **settings), cohort, "patient"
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
