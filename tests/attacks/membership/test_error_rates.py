"""The bounds and corrections keep their promises, in simulations where the truth is known."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score, roc_curve

from cohortveil.attacks.membership.exposure import find_exposure
from cohortveil.attacks.membership.population import Population
from cohortveil.attacks.membership.scoring.performance import Examiner, best_threshold
from cohortveil.attacks.membership.scoring.rates import Scoreboard
from cohortveil.attacks.membership.scoring.roster import Roster
from cohortveil.attacks.membership.screen import screen_labels
from cohortveil.attacks.membership.splits import halves
from cohortveil.attacks.settings import AttackSettings, Margins
from cohortveil.stats.bootstrap import Resampler
from cohortveil.stats.groups import Group

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def consecutive_groups(sizes):
    parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    groups = [Group("code", str(index), rows) for index, rows in enumerate(parts)]
    return Population.of(np.arange(sum(sizes)), groups)


@pytest.mark.parametrize("decimals", [0, 9])
def test_overlapping_groups_get_scikit_learns_auroc(decimals):
    random = np.random.default_rng(0)
    members = random.random(900) < 0.4
    scores = (members + random.normal(size=900)).round(decimals)
    groups = [random.choice(900, size, replace=False) for size in (900, 300, 15)]
    rates = Scoreboard([members], Roster.of(groups, 900), [0.01]).rate([scores])
    expected = [roc_auc_score(members[rows], scores[rows]) for rows in groups]
    assert rates.auroc == pytest.approx(expected)


def test_tail_rates_lie_on_scikit_learns_curve():
    random = np.random.default_rng(1)
    members = np.arange(6000) < 3000
    scores = members + random.normal(size=6000)
    rates = Scoreboard([members], Roster.everyone(6000), [0.001, 0.01]).rate([scores])
    fprs, tprs, _ = roc_curve(members, scores, drop_intermediate=False)
    assert rates.tpr[0] == pytest.approx([tprs[fprs < fpr].max() for fpr in (0.001, 0.01)])


def test_an_attack_with_no_true_positives_has_an_upper_bound_above_zero():
    members = np.arange(1000) < 500
    rates = Scoreboard([members], Roster.everyone(1000), [0.01]).rate([np.arange(1000.0)])
    assert rates.tpr == rates.tpr_low == 0
    assert rates.tpr_high == pytest.approx(1 - 0.0125 ** (1 / 500))


def test_a_tie_at_the_top_does_not_hide_a_leak():
    members, scores = np.arange(8000) < 4000, (np.arange(8000) < 4200).astype(float)
    rates = Scoreboard([members], Roster.everyone(8000), [0.01]).rate([scores])
    assert rates.tpr == pytest.approx(0.2, abs=0.005)


@pytest.mark.parametrize(("patient_count", "records"), [(240, 1), (4000, 1), (1000, 6)])
def test_tail_bounds_cover_the_truth_though_the_threshold_is_estimated(patient_count, records):
    random = np.random.default_rng(2)
    owners = np.repeat(np.arange(patient_count), records)
    members = owners % 2 == 0
    board = Scoreboard([members], Roster.everyone(len(owners)), [0.01], owners=owners)
    truth = norm.sf(norm.isf(0.01) - 2)
    trials = [
        board.rate([2.0 * members + random.normal(size=patient_count)[owners]]) for _ in range(300)
    ]
    assert np.mean([rates.tpr_low > truth for rates in trials]) <= 0.025
    assert np.mean([rates.tpr_high < truth for rates in trials]) <= 0.025


def test_thresholds_and_attacks_chosen_on_other_patients_gain_nothing_from_luck():
    random = np.random.default_rng(3)
    population, members = consecutive_groups([60]), [np.arange(60) % 2 == 0]
    examiner = Examiner(
        "patient", population.owners, members, population.folds, Resampler.draw(60, 0, 0)
    )
    in_sample, advantages, aurocs = [], [], []
    for _ in range(150):
        scores = {name: [random.normal(size=60)] for name in "abcd"}
        flagged = scores["a"][0] >= best_threshold(scores["a"][0], members[0])
        in_sample.append(flagged[::2].mean() - flagged[1::2].mean())
        advantages.append(next(examiner.decision_rows("a", examiner.flags(scores["a"]))).value)
        aurocs.append(find_exposure(population, members, scores)[0].auroc.value)
    assert np.mean(in_sample) > 0.1
    assert np.mean(advantages) == pytest.approx(0, abs=0.03)
    assert np.mean(aurocs) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("runs", [1, 4])
def test_a_model_right_at_the_margin_in_every_group_is_rarely_exposed(runs):
    random = np.random.default_rng(4)
    population = consecutive_groups([12] * 30 + [60] * 10 + [220] * 10)
    count, shift = len(population), norm.ppf(0.6) * np.sqrt(2)
    alarms = []
    for seed in range(100):
        members = list(halves(count, runs, seed))
        own = 0.8 * random.normal(size=count)
        scores = [shift * run + own + 0.6 * random.normal(size=count) for run in members]
        found = find_exposure(population, members, {"attack": scores})
        alarms.append(any(exposure.exceeds(Margins()) for exposure in found))
    assert np.mean(alarms) <= 0.05


def test_more_looks_lower_the_bound():
    population, members = consecutive_groups([1000]), [np.arange(1000) % 2 == 0]
    scores = {"attack": [members[0] + np.random.default_rng(5).normal(size=1000)]}
    one, many = (
        find_exposure(population, members, scores, comparisons)[0] for comparisons in (1, 50)
    )
    assert many.auroc.low < one.auroc.low < one.auroc.value == many.auroc.value


@pytest.mark.parametrize("runs", [1, 4])
def test_the_screen_rarely_confirms_a_label_when_none_leaks(runs):
    random = np.random.default_rng(6)
    population = consecutive_groups([11] * 15 + [25] * 15)
    count, settings = len(population), AttackSettings(screen_records=1, screen_resamples=200)
    any_confirmed = []
    for seed in range(100):
        members, resampler = list(halves(count, runs, seed)), Resampler.draw(count, 0, seed)
        # The two models of a pair err in opposite directions, so their AUROCs err together.
        noise = random.normal(size=(runs, count))
        scores = [(-1) ** run * noise[run // 2] for run in range(runs)]
        flags = [run > 0 for run in scores]
        rows = screen_labels(population, ["code"], members, scores, flags, resampler, settings)
        any_confirmed += [row.value > 0 for row in rows if row.metric == "labels_confirmed"]
    assert np.mean(any_confirmed) <= 0.15
