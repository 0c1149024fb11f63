import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from cohortveil.errors import InputError
from cohortveil.learn.features.design import Design, Examples
from cohortveil.learn.sgd.linear import LinearLearner
from cohortveil.learn.sgd.network import NetworkLearner, network_in
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan
from cohortveil.outcomes.losses import as_targets
from cohortveil.privacy.noise import Randomness
from tests.learn.tables import planned, recipe_with

SHAPES = [(), (19,), (64, 32)]
DENSE, SPARSE = 3, 7


def features(count, seed=0):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(count, DENSE + SPARSE)).astype(np.float32)
    matrix[:, DENSE:] *= random.random((count, SPARSE)) < 0.3
    return matrix, random.random(count) < 0.4


def examples_of(matrix, labels, owners):
    design = Design(matrix[:, :DENSE], sparse.csr_array(matrix[:, DENSE:]))
    return Examples.grouped(design, as_targets(labels), owners)


def learner_of(matrix, labels, owners, hidden):
    examples = examples_of(matrix, labels, owners)
    learner = NetworkLearner(examples, hidden, Randomness(0)) if hidden else LinearLearner(examples)
    learner.parameters[:] = 0.2 * Randomness(1).normal(len(learner.parameters))
    return learner


def naive_gradient(layers, matrix, labels):
    """The gradient of these records' summed loss, in float64 and with nothing sparse."""
    inputs = [matrix.astype(float)]
    for weights, bias in layers[:-1]:
        inputs.append(np.maximum(inputs[-1] @ weights + bias, 0))
    errors = (
        1 / (1 + np.exp(-(inputs[-1] @ layers[-1].weights + layers[-1].bias))) - labels[:, None]
    )
    pieces = []
    for below, layer in zip(inputs[::-1], layers[::-1], strict=True):
        pieces = [(below.T @ errors).ravel(), errors.sum(axis=0), *pieces]
        errors = (errors @ layer.weights.T) * (below > 0)
    return np.concatenate(pieces)


@pytest.mark.parametrize("hidden", SHAPES)
@pytest.mark.parametrize("clip", [None, 0.1, 2.0])
@pytest.mark.parametrize("batch", [range(20), [1, 4, 5, 19], []])
def test_clipped_sums_equal_naive_per_patient_gradients(hidden, clip, batch):
    matrix, labels = features(60)
    owners = np.random.default_rng(0).permutation([*range(20), *[4] * 25, *range(15)])
    learner = learner_of(matrix, labels, owners, hidden)
    expected = np.zeros(len(learner.parameters))
    for owner in batch:
        own = naive_gradient(
            network_in(learner.parameters, learner._examples, hidden).layers,
            matrix[owners == owner],
            labels[owners == owner],
        )
        expected += own * min(1, (clip or np.inf) / np.linalg.norm(own))
    learner.gradient_sum(np.arange(3), 1.0)
    summed = learner.gradient_sum(np.array(batch, np.int64), clip)
    np.testing.assert_allclose(summed, expected, rtol=1e-4, atol=1e-5)


def influence(added, added_labels, hidden, clip, weight_scale=1.0):
    matrix, labels = features(30)
    owners = np.concatenate([np.arange(30) // 2, np.full(len(added), 15)])
    learner = learner_of(
        np.vstack([matrix, added]), np.append(labels, added_labels), owners, hidden
    )
    learner.parameters *= weight_scale
    without = learner.gradient_sum(np.arange(15), clip).astype(float)
    return np.linalg.norm(learner.gradient_sum(np.arange(16), clip) - without)


@given(
    added=arrays(
        np.float32,
        st.tuples(st.integers(1, 40), st.just(DENSE + SPARSE)),
        elements=st.floats(width=32),
    ),
    hidden=st.sampled_from(SHAPES),
    clip=st.sampled_from([0.01, 1.0, 50.0]),
    weight_scale=st.sampled_from([0.0, 1.0, 1e4]),
    seed=st.integers(0, 99),
)
def test_any_added_patient_moves_the_sum_by_at_most_the_clip(
    added, hidden, clip, weight_scale, seed
):
    labels = np.random.default_rng(seed).random(len(added)) < 0.5
    assert influence(added, labels, hidden, clip, weight_scale) <= clip * (1 + 1e-5)


@pytest.mark.parametrize("hidden", SHAPES)
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30, 1.0])
def test_a_patient_with_thousands_of_extreme_records(hidden, value):
    added = np.full((5000, DENSE + SPARSE), value, np.float32)
    assert influence(added, np.arange(5000) % 3 == 0, hidden, 1.0) <= 1 + 1e-3


@pytest.mark.parametrize("hidden", [(), (8,)])
@pytest.mark.parametrize("records", [2, 200, 3000, 100_000, 1_000_000])
def test_a_patient_with_any_number_of_records_weighs_at_most_the_clip(hidden, records):
    matrix = np.tile(features(1)[0] + np.float32(0.1), (records, 1))
    for share in (0.49, 0.5, 1):
        learner = learner_of(
            matrix, np.arange(records) < share * records, np.zeros(records, int), hidden
        )
        learner.parameters *= 0.1
        weight = np.linalg.norm(learner.gradient_sum(np.arange(1), 1e-3).astype(float))
        assert 0.99e-3 * (share == 1) <= weight <= 1e-3


def test_gradients_that_cancel_do_not_round_away_other_patients():
    added = np.full((2000, DENSE + SPARSE), 1e6, np.float32)
    assert influence(added, np.arange(2000) < 1000, (), 0.01, weight_scale=0.0) <= 0.01


class Idle:
    """A learner with no gradient, whose parameters therefore move by the noise alone."""

    def __init__(self, units, size=20_000):
        self.units, self.parameters, self.batches = units, np.zeros(size, np.float32), []

    def gradient_sum(self, batch, clip):
        self.batches.append(batch)
        return np.zeros_like(self.parameters)


def test_noise_is_sigma_times_clip_on_the_sum_over_the_expected_batch():
    plan, idle = TrainingPlan("patient", 1000, 0.05, steps=9, noise=1.5), Idle(1000)
    plan.descend(idle, Tuning(learning_rate=1.0, clip=4.0), Randomness(0))
    assert idle.parameters.std() == pytest.approx(1.5 * 4.0 * 3 / 50, rel=0.015)


def test_an_empty_batch_still_adds_noise_and_counts():
    plan, idle = TrainingPlan("patient", 10, 1e-6, steps=4, noise=1.0), Idle(10)
    plan.descend(idle, Tuning(learning_rate=1e-5, clip=1.0), Randomness(0))
    assert [len(batch) for batch in idle.batches] == [0] * 4
    assert idle.parameters.std() == pytest.approx(2, rel=0.015)


def test_the_steps_that_run_are_the_steps_that_are_accounted():
    plan, idle = (
        planned(recipe_with(noise=1, batch_size=10, epochs=1, public_count=930), 930, "record"),
        Idle(930, 1),
    )
    plan.descend(idle, Tuning(learning_rate=1.0, clip=1.0), Randomness(0))
    assert len(idle.batches) == plan.guarantee().mechanism("dp-sgd").steps == 93


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_divergence_is_an_error_and_not_a_model():
    plan = TrainingPlan("patient", 10, 1.0, steps=40, noise=1.0)
    with pytest.raises(InputError, match="diverged"):
        plan.descend(Idle(10, 5), Tuning(1e3, clip=1.0, weight_decay=1e3), Randomness(0))


def torch_copy(layers):
    pytest.importorskip("opacus")
    torch = pytest.importorskip("torch")
    modules = []
    for weights, bias in layers:
        linear = torch.nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
        modules += [linear, torch.nn.ReLU()]
    return torch.nn.Sequential(*modules[:-1])


def flat(module):
    return np.concatenate([tensor.detach().numpy().T.ravel() for tensor in module.parameters()])


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("hidden", SHAPES)
@pytest.mark.parametrize(
    "tuning",
    [
        Tuning(0.3, clip=0.7),
        Tuning(0.05, clip=0.7, momentum=0.9, weight_decay=0.01),
        Tuning(0.01, clip=0.7, optimizer="adam"),
    ],
)
def test_weights_match_opacus_with_the_noise_off(hidden, tuning):
    torch, opacus = pytest.importorskip("torch"), pytest.importorskip("opacus")
    matrix, labels = features(200)
    learner = learner_of(matrix, labels, np.arange(200), hidden)
    module = opacus.GradSampleModule(
        torch_copy(network_in(learner.parameters, learner._examples, hidden).layers)
    )
    options = {"lr": tuning.learning_rate, "weight_decay": tuning.weight_decay}
    inner = torch.optim.SGD(module.parameters(), momentum=tuning.momentum, **options)
    if tuning.optimizer == "adam":
        inner = torch.optim.Adam(module.parameters(), **options)
    optimizer = opacus.optimizers.DPOptimizer(
        inner, noise_multiplier=0, max_grad_norm=tuning.clip, expected_batch_size=40
    )
    plan, before = TrainingPlan("record", 200, 0.2, steps=30), learner.parameters.copy()
    for batch in plan.batches(200, Randomness(5)):
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(
            module(torch.tensor(matrix[batch]))[:, 0], torch.tensor(labels[batch]).float()
        ).backward()
        optimizer.step()
    plan.descend(learner, tuning, Randomness(5))
    assert abs(learner.parameters - before).max() > 0.1
    rounding = 1e-4 if tuning.optimizer == "adam" else 1e-5  # Adam magnifies tiny gradients
    np.testing.assert_allclose(learner.parameters, flat(module), rtol=1.3e-6, atol=rounding)


@pytest.mark.parametrize("clip", [None, 0.5])
def test_a_torch_module_is_clipped_per_patient_like_our_network(clip, monkeypatch):
    from cohortveil.learn.families import pytorch as torch_module

    monkeypatch.setattr(torch_module, "_GRADIENT_FLOATS", 500)
    matrix, labels = features(60)
    matrix[7, 0] = np.nan
    owners = np.array([*range(20), *[4] * 25, *range(15)])
    ours = learner_of(matrix, labels, owners, (5,))
    module = torch_copy(ours.network.layers)
    theirs = torch_module.TorchLearner(
        module,
        lambda: torch_copy(ours.network.layers),
        examples_of(matrix, labels, owners),
        "cpu",
        Randomness(0),
    )
    plan = TrainingPlan("patient", 20, 0.1, steps=40)
    assert min(map(len, plan.batches(20, Randomness(0)))) == 0
    for learner in (ours, theirs):
        plan.descend(learner, Tuning(0.02, clip=clip), Randomness(0))
    theirs.load_parameters()
    np.testing.assert_allclose(ours.parameters, flat(module), atol=1e-5)


def test_rounding_in_a_huge_batch_stays_far_below_the_clip():
    matrix, labels = features(200_000)
    owners = np.append(np.arange(190_000), np.full(10_000, 190_000))
    learner = learner_of(abs(matrix), labels | True, owners, ())
    learner.parameters[:] = 0
    without = learner.gradient_sum(np.arange(190_000), 1.0).astype(float)
    moved = np.linalg.norm(learner.gradient_sum(np.arange(190_001), 1.0) - without)
    assert moved == pytest.approx(1, abs=0.005)
