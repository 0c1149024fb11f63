"""DP-SGD beside Opacus: the time of a step, and the model that one epsilon buys."""

import itertools
import tempfile
import time
import tomllib
import warnings
from pathlib import Path

import numpy as np
import opacus
import polars as pl
import torch
from opacus.accountants.utils import get_noise_multiplier
from opacus.utils.uniform_sampler import UniformWithReplacementSampler
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.harness import COHORTVEIL, SHARED, markdown_table, run_process
from benchmarks.one_hot import one_hot, standard_layout
from cohortveil.data.load import load_cohort
from cohortveil.data.schema import Column, Source
from cohortveil.learn.features.design import Design, Examples
from cohortveil.learn.fit import fit
from cohortveil.learn.recipe import DescentRecipe
from cohortveil.learn.sgd.linear import LinearLearner
from cohortveil.learn.sgd.network import NetworkLearner
from cohortveil.learn.sgd.optimizer import Tuning
from cohortveil.learn.sgd.plan import TrainingPlan, default_delta
from cohortveil.outcomes.binary import Binary
from cohortveil.outcomes.losses import as_targets
from cohortveil.privacy.noise import Randomness
from cohortveil.results import load_results

RUNS = 5
PAPER = {"hidden": (32,), "batch": 256, "rate": 0.01, "clip": 1.0, "noise": 1.1, "epochs": 150}


def section() -> str:
    torch.set_num_threads(1)
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return "\n\n".join(["## Private training", _steps(), _utility(), _devices()])


def _study(name):
    return tomllib.loads((SHARED / "studies" / name).read_text())


def _cohort(study, data=None):
    context = {"folder": SHARED / "studies"}
    columns = {
        name: Column.model_validate(given, context=context)
        for name, given in study["columns"].items()
    }
    source = Source.model_validate(study["data"], context=context)
    return load_cohort(source, columns, Binary(**study["outcome"]), data)


def _diabetes(name, strategy):
    study = _study(name)
    return _cohort(study).generalized(study["strategies"][strategy]["generalize"])


def _physionet():
    files = sorted((SHARED / "data/physionet2012").glob("*.csv.gz"))
    table = pl.concat([pl.read_csv(file, infer_schema=False) for file in files], how="diagonal")
    inputs = table.drop("recordid", "Survival", "Length_of_stay", "In-hospital_death").columns
    columns = {name: {"role": "feature", "type": "number"} for name in inputs}
    return _cohort(
        {"data": {}, "columns": columns, "outcome": {"column": "In-hospital_death"}}, table
    )


def _adult():
    return _cohort(
        _study("adult.toml") | {"outcome": {"column": "salary-class", "positive": ">50K"}}
    )


def _halves(cohort, seed):
    members = (np.random.default_rng(seed).random(cohort.patient_count) < 0.5)[cohort.patients]
    return cohort.take(members), cohort.take(~members)


class _Opacus:
    """Opacus set up as its tutorials show, with its faster, non-cryptographic noise."""

    def __init__(self, matrix, labels, hidden, batch, noise, mode):
        self.tensors = torch.tensor(matrix), torch.tensor(labels).long()
        layers = []
        for shape in itertools.pairwise([matrix.shape[1], *hidden, 2]):
            layers += [torch.nn.Linear(*shape), torch.nn.ReLU()]
        module, self.criterion = torch.nn.Sequential(*layers[:-1]), torch.nn.CrossEntropyLoss()
        self.module, self.optimizer, *ghost, self.loader = opacus.PrivacyEngine().make_private(
            module=module,
            optimizer=torch.optim.SGD(module.parameters(), lr=PAPER["rate"]),
            criterion=self.criterion,
            data_loader=torch.utils.data.DataLoader(
                torch.utils.data.TensorDataset(*self.tensors), batch_size=batch
            ),
            noise_multiplier=noise,
            max_grad_norm=PAPER["clip"],
            grad_sample_mode=mode,
        )
        self.criterion = ghost[0] if ghost else self.criterion

    def train(self, steps, loader):
        batches = self._loaded() if loader else self._indexed()
        for inputs, labels in itertools.islice(batches, steps):
            self.optimizer.zero_grad()
            self.criterion(self.module(inputs), labels).backward()
            self.optimizer.step()

    def risks(self, matrix):
        with torch.no_grad():
            return self.module.eval()(torch.tensor(matrix)).softmax(dim=1)[:, 1].numpy()

    def _loaded(self):
        while True:
            yield from self.loader

    def _indexed(self):
        inputs, labels = self.tensors
        sampler = UniformWithReplacementSampler(
            num_samples=len(labels), sample_rate=self.loader.sample_rate
        )
        while True:
            yield from ((inputs[rows], labels[rows]) for rows in map(torch.tensor, sampler))


def _milliseconds(train, steps):
    """CPU time for one step, as the best of three after a warm-up."""
    train(2)
    timings = []
    for _ in range(3):
        start = time.process_time()
        train(steps)
        timings.append(time.process_time() - start)
    return 1000 * min(timings) / steps


def _step_row(name, design, labels, hidden, batch, owners=None):
    owners = np.arange(len(labels)) if owners is None else owners
    examples = Examples.grouped(design, as_targets(labels), owners)
    learner = (
        NetworkLearner(examples, hidden, Randomness(None)) if hidden else LinearLearner(examples)
    )

    def train(steps):
        plan = TrainingPlan("record", learner.units, batch / len(labels), steps, PAPER["noise"])
        plan.descend(learner, Tuning(PAPER["rate"], PAPER["clip"]), Randomness(None))

    ours = _milliseconds(train, 200_000 // batch)
    matrix, theirs = design.rows(0, len(labels)).as_array(), {}
    for mode in ("hooks", "ghost"):
        peer = _Opacus(matrix, labels, hidden, batch, PAPER["noise"], mode)
        for loader in (True, False):
            theirs[mode, loader] = _milliseconds(
                lambda steps, peer=peer, loader=loader: peer.train(steps, loader),
                max(2, 6000 // batch),
            )
    documented, bare = (
        min(theirs["hooks", with_], theirs["ghost", with_]) for with_ in (True, False)
    )
    return [
        name, f"{batch:,}", f"{ours:.3f}", f"{theirs['hooks', True]:.1f}",
        f"{theirs['ghost', True]:.1f}", f"{documented / ours:.0f}×", f"{bare:.1f}",
        f"{bare / ours:.0f}×",
    ]  # fmt: skip


def _steps():
    cohort, _ = _halves(_diabetes("diabetes130-paper.toml", "enhanced"), 0)
    coded, labels = Design.of(standard_layout(cohort), cohort), cohort.labels
    numbers = np.random.default_rng(0).normal(size=(len(cohort), 120)).astype(np.float32)
    dense = Design(numbers, sparse.csr_array((len(cohort), 0), dtype=np.float32))
    rows = [
        _step_row("**64-32 MLP** (target: 20×)", coded, labels, (64, 32), 256),
        _step_row(
            "64-32 MLP, ours clipped per patient", coded, labels, (64, 32), 256, cohort.patients
        ),
        _step_row("64-32 MLP", coded, labels, (64, 32), 4096),
        _step_row("64-32 MLP, dense", dense, labels, (64, 32), 256),
        _step_row("Logistic", coded, labels, (), 256),
        _step_row("Logistic", coded, labels, (), 4096),
        _step_row("Logistic, dense", dense, labels, (), 256),
    ]
    header = ["Model", "Batch", "cohortveil", "Opacus hooks", "Opacus ghost", "Speed-up"]
    return (
        f"### One step\n\nCPU milliseconds on one thread, with sampling, clipping, noise and the "
        f"update. Both get the same {len(cohort):,} diabetes130 stays with {coded.width} mostly "
        f"one-hot features; the dense rows use {dense.width} random numbers. Our noise is "
        f"cryptographic, and that of Opacus {opacus.__version__} is not. Speed-ups are over its "
        "faster mode.\n\n" + markdown_table([*header, "Opacus, no DataLoader", "Speed-up"], rows)
    )


def _figures(labels, risks):
    bins = np.minimum((risks * 10).astype(int), 9)
    ece = abs(np.bincount(bins, labels - risks)).sum() / len(labels)
    return roc_auc_score(labels, risks), ece, np.mean((labels - risks) ** 2)


def _plain_risks(training, testing):
    """The best is chosen on the test half, which can only flatter the reference."""
    layout = standard_layout(training)
    inputs, held_back = one_hot(layout, training), one_hot(layout, testing)
    fits = (
        LogisticRegression(C=c, max_iter=500).fit(inputs, training.labels) for c in (0.03, 0.1, 1)
    )
    candidates = [plain.predict_proba(held_back)[:, 1] for plain in fits]
    candidates.append(fit(training, DescentRecipe(), "patient", 0).predict(testing))
    return max(candidates, key=lambda risks: roc_auc_score(testing.labels, risks))


def _opacus_risks(training, testing):
    layout = standard_layout(training)
    steps_per_epoch = -(-len(training) // PAPER["batch"])
    noise = get_noise_multiplier(
        target_epsilon=1.0,
        target_delta=default_delta(len(training)),
        sample_rate=1 / steps_per_epoch,
        epochs=PAPER["epochs"],
    )
    torch.manual_seed(0)
    matrix = one_hot(layout, training).toarray()
    peer = _Opacus(matrix, training.labels, PAPER["hidden"], PAPER["batch"], noise, "ghost")
    peer.train(PAPER["epochs"] * steps_per_epoch, loader=False)
    return peer.risks(one_hot(layout, testing).toarray())


def _utility_rows(name, cohort, with_opacus):
    figures = {"Plain logistic regression": [], "cohortveil, epsilon 1": [], "Constant": []}
    for seed in range(RUNS):
        training, testing = _halves(cohort, seed)
        private = fit(training, DescentRecipe(epsilon=1), "patient", seed).predict(testing)
        constant = np.full(len(testing), training.labels.mean())
        answers = _plain_risks(training, testing), private, constant
        for runs, risks in zip(figures.values(), answers, strict=True):
            runs.append(_figures(testing.labels, risks))
    if with_opacus:
        figures["Opacus, epsilon 1"] = [_figures(testing.labels, _opacus_risks(training, testing))]
    means = {model: np.mean(runs, axis=0) for model, runs in figures.items()}
    plain = means["Plain logistic regression"][0]
    return [
        [name, model, f"{auroc:.3f}", f"{plain - auroc:.3f}", f"{ece:.3f}", f"{brier:.4f}"]
        for model, (auroc, ece, brier) in means.items()
    ]


def _utility():
    rows = [
        *_utility_rows("diabetes130", _diabetes("diabetes130.toml", "baseline"), False),
        *_utility_rows("physionet2012", _physionet(), True),
        *_utility_rows("Adult", _adult(), True),
    ]
    return (
        f"### What epsilon 1 per patient costs\n\nDefaults, trained on half of the patients and "
        f"scored on the rest, as a mean of {RUNS} splits. The plain reference is whichever scores "
        "best on the test half: ours, or scikit-learn's with one of three penalties. Opacus runs "
        "the paper's recipe on the last split, with its noise set for the same epsilon, and gets "
        "scales and vocabularies for free. The targets on diabetes130 are a gap and an ECE of at "
        "most 0.015, and a Brier score below the constant's. These tables were among those used "
        "to choose the defaults.\n\n"
        + markdown_table(["Data", "Model", "AUROC", "Gap", "ECE", "Brier"], rows)
    )


def _devices():
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    trainers = [("mlp", "cpu", ""), *(("torch", at, f'device = "{at}"') for at in devices)]
    table = (SHARED / "studies/diabetes130-paper.toml").read_text().split("[risk]")[0]
    table = table.replace('"../', f'"{SHARED}/').replace(
        '"diabetes130-', f'"{SHARED}/studies/diabetes130-'
    )
    rows = []
    for kind, device, setting in trainers:
        with tempfile.TemporaryDirectory() as folder:
            study, out = Path(folder, "study.toml"), Path(folder, "out")
            study.write_text(
                f'{table}[strategies.only]\ngeneralize = {{ diag_1 = "prefix2" }}\n[models.only]\n'
                f'kind = "{kind}"\nnoise = 1.1\nbatch_size = 256\nepochs = 2\n{setting}\n'
            )
            run_process([COHORTVEIL, "train", study, "--out", out, "--workers", 1])
            results = load_results(out / "results.json")
        figures = [
            results.select(analysis="cost", method=stage, metric=metric)[0].value / scale
            for stage in ("training", "reference models")
            for metric, scale in (("seconds", 1), ("peak_memory", 1e6))
        ]
        rows.append([kind, device, *(f"{figure:,.1f}" for figure in figures)])
    absent = "" if "cuda" in devices else " This machine has no GPU, so CUDA was not run."
    header = ["Kind", "Device", "Training, s", "Peak, MB", "Shadow models, s", "Peak, MB"]
    return (
        "### Devices\n\n`train` on diabetes130 with a private 32-unit MLP, batches of 256 and two "
        "epochs, then the shadow models of its membership audit, on one worker. Training includes "
        f"loading libraries, and memory is the whole process's on the host.{absent}\n\n"
        + markdown_table(header, rows)
    )
