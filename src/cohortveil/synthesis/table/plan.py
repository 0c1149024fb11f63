"""A synthetic table: what it will spend, and then the spending."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from cohortveil.data.cohort import Cohort
from cohortveil.outcomes.task import task_of
from cohortveil.privacy.guarantee import Guarantee
from cohortveil.privacy.mechanisms import Gaussian, ThresholdedGaussian
from cohortveil.privacy.noise import Randomness
from cohortveil.privacy.weighted import NoisySums
from cohortveil.settings import Unit
from cohortveil.synthesis.budget import THRESHOLD_SHARE_OF_DELTA, OneUse, TooSmall, UnitCount
from cohortveil.synthesis.settings import MOST_ROWS, SynthesisSettings
from cohortveil.synthesis.table.drawing import SyntheticTable, drawn_table
from cohortveil.synthesis.table.measuring import Histograms, measure
from cohortveil.synthesis.weights import repeats, weighted

_DELTA_MARGIN = 10
_USUAL_ERROR = 0.003
"""Of a share, if all the budget went to histograms. Above it, they get more of the budget."""
_LEAST_DEVIATIONS = 12
"""With fewer units than this many errors of a histogram, even a common value goes unnamed."""
_COVERS = (
    "Every row, and anything that is computed from the rows.",
    "Which values are named, how they are spelled, and the range and decimals of each number.",
    "The number of rows.",
)


@dataclass(frozen=True, eq=False)
class SynthesisPlan:
    """So far it has spent one noisy count. `synthesize` spends the rest of `guarantee`, once."""

    guarantee: Guarantee
    refusal: TooSmall | None
    cohort: Cohort
    histograms: Histograms
    columns: ThresholdedGaussian
    pairs: Gaussian
    _randomness: OneUse = field(repr=False)

    def synthesize(self, rows: int | None = None, most_rows: int = MOST_ROWS) -> SyntheticTable:
        """By default with about as many rows as the source has records."""
        randomness, cohort, units = self._randomness.taken(), self.cohort, self.guarantee.units
        sums = (
            NoisySums(self.columns, self.histograms.total, randomness),
            NoisySums(self.pairs, 1, randomness),
        )
        random = np.random.default_rng(randomness.words(4))  # for steps that protect nobody
        frame = weighted(cohort, self.guarantee.unit)
        measured = measure(cohort, frame, units, self.histograms, sums, random)
        fields = {
            name: replace(it, values=it.values.clear(), words=0)
            for name, it in cohort.fields.items()
        }
        return drawn_table(
            measured, fields, task_of(cohort) if cohort.task else None, rows, most_rows, random
        )


def plan_synthesis(
    cohort: Cohort,
    settings: SynthesisSettings,
    unit: Unit = "patient",
    ledger_delta: float | None = None,
    seed: int | None = None,
) -> SynthesisPlan:
    """With a seed the noise repeats, so the table protects nobody and must not be handed out."""
    if cohort.outcome not in cohort.fields:
        cohort = replace(cohort, task=None)
    randomness, epsilon = Randomness(seed), settings.epsilon
    count = UnitCount.of(cohort, unit, epsilon, settings.delta or ledger_delta, randomness)
    delta = count.delta(settings.delta, ledger_delta, _DELTA_MARGIN)
    threshold_delta = THRESHOLD_SHARE_OF_DELTA * delta
    precision = count.precision_left(epsilon, delta - threshold_delta)

    def error(weight: float) -> float:
        return math.sqrt(weight / precision) / count.units / _USUAL_ERROR

    histograms = Histograms.of(cohort, repeats(cohort, unit), error(len(cohort.fields)) > 1)
    share = float(np.clip(0.3 * error(histograms.total) ** 0.25, 0.1, 0.5))
    columns = ThresholdedGaussian(
        name="columns", noise=(precision * share) ** -0.5, threshold_delta=threshold_delta
    )
    pairs = Gaussian(name="pairs", noise=(precision * (1 - share)) ** -0.5)
    return SynthesisPlan(
        count.guarantee(delta, _COVERS, columns, pairs),
        count.refusal(delta, _LEAST_DEVIATIONS * columns.noise * math.sqrt(histograms.total)),
        cohort,
        histograms,
        columns,
        pairs,
        OneUse(randomness),
    )
