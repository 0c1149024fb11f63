import itertools
import tomllib

import numpy as np
import polars as pl
import pytest

import cohortveil
from cohortveil.deid.search import optimal
from tests.deid import oracle
from tests.deid.conftest import CRITERIA, HIERARCHIES, PARENTS, figure, release

CASES = list(itertools.product(CRITERIA, range(6)))


def brute_force(rows, strategy):
    """The scores of every combination of levels that is allowed."""
    lowest, highest = strategy.get("min_level", {}), strategy.get("max_level", {})
    ranges = (
        range(lowest.get(name, 0), highest.get(name, len(next(iter(it.values()))) - 1) + 1)
        for name, it in HIERARCHIES.items()
    )
    for levels in itertools.product(*ranges):
        generalized = oracle.at_levels(
            rows, HIERARCHIES, dict(zip(HIERARCHIES, levels, strict=True))
        )
        kept = oracle.released(generalized, HIERARCHIES, strategy, PARENTS)
        if len(rows) - len(kept) <= strategy["max_suppressed"] * len(rows) + 1e-9:
            yield {
                "loss": oracle.loss(kept, len(rows), HIERARCHIES, strategy.get("weights", {})),
                "discernibility": oracle.discernibility(kept, len(rows), HIERARCHIES),
            }


@pytest.mark.parametrize(("criterion", "seed"), CASES)
def test_the_global_search_equals_brute_force(example, criterion, seed, monkeypatch):
    monkeypatch.setattr(optimal, "ROWS_WORTH_A_THREAD", 0)
    table, objective = example(100 + seed), "discernibility" if seed in (2, 3) else "loss"
    strategy = {"search": "global", "objective": objective, "k": 2 + seed % 4} | criterion
    strategy["max_suppressed"] = (0.1, 0.3, 0.05, 0.2, 0.5, 0.0)[seed]
    if seed > 3:
        strategy |= {"weights": {"a": 4, "c": 0.5}, "min_level": {"b": 1}}
    best = min(scores[objective] for scores in brute_force(table.rows, strategy))
    results = table.deidentify(strategy)
    assert figure(results, objective, optimal=True if objective == "loss" else None) == (
        pytest.approx(best, abs=1e-9)
    )


def test_a_search_stays_below_its_highest_level(example):
    table = example(7)
    strategy = {"search": "global", "k": 4, "max_suppressed": 0.2, "max_level": {"a": 1}}
    best = min(scores["loss"] for scores in brute_force(table.rows, strategy))
    assert figure(table.deidentify(strategy), "loss") == pytest.approx(best)


@pytest.mark.parametrize(("criterion", "seed"), CASES)
def test_local_recoding_is_truthful_and_meets_every_criterion(example, criterion, seed):
    table = example(200 + seed, records=150)
    strategy = {"search": "local", "k": 2 + seed, "max_suppressed": 0.1 * (seed % 3)} | criterion
    results = table.deidentify(strategy)
    rows = table.traced(results)
    assert len(rows) >= 150 * (1 - strategy["max_suppressed"])
    for row, (name, hierarchy) in itertools.product(rows, HIERARCHIES.items()):
        assert row[name] in hierarchy[table.rows[row["row"]][name]]
    for members in oracle.classes(rows, HIERARCHIES).values():
        assert oracle.passes(members, table.rows, strategy, PARENTS)
    loss = oracle.loss(rows, 150, HIERARCHIES, {})
    assert figure(results, "loss") == pytest.approx(loss)
    assert loss <= min(scores["loss"] for scores in brute_force(table.rows, strategy)) + 1e-9


@pytest.mark.parametrize("search", ["global", "local"])
def test_the_order_of_the_rows_changes_no_figure(example, search):
    table = example(4, records=300)
    strategy = {"search": search, "k": 4, "l_diversity": 2}
    first = table.deidentify(strategy)
    table.rows.reverse()
    second = table.deidentify(strategy)
    assert first.select(analysis="reidentification") == second.select(analysis="reidentification")
    assert first.table.sort("row").equals(second.table.sort("row"))


def test_a_search_that_runs_out_of_time_passes_off_no_hidden_table():
    data = pl.DataFrame(np.random.default_rng(0).integers(0, 90, (10, 15)))
    columns, strategy = dict.fromkeys(data.columns, "age"), {"search": "global", "k": 2}
    results = release(data, columns, strategy | {"time_limit": 5})
    assert results.table.group_by(data.columns).len()["len"].min() >= 2
    assert results.select(metric="loss")[0].details["optimal"] is True
    with pytest.raises(cohortveil.InputError, match="ran out of its time_limit"):
        release(data, columns, strategy | {"time_limit": 1e-9})


def test_the_chosen_levels_can_be_pasted_and_verified_on_another_extract():
    columns = {"sex": "category", "age": "age", "diagnosis": "icd10", "visit_date": "date"}
    this_month, next_month = (
        cohortveil.synthetic_records(size).rename({"patient_id": "patient"})
        for size in (3000, 9000)
    )
    searched = release(this_month, columns, {"search": "global", "k": 5})
    pasted = tomllib.loads(searched.provenance["reusable"]["only"])["strategies"]["only"]
    assert "search" not in pasted
    again = release(this_month, columns, pasted)
    assert again.table.sort(pl.all()).equals(searched.table.sort(pl.all()))
    assert figure(release(next_month, columns, pasted), "smallest_class") >= 5
    with pytest.raises(cohortveil.InputError, match="k = 5"):
        release(this_month.head(100), columns, pasted)
