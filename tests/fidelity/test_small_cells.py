"""No arithmetic on the published figures gives a count of 1 to 10 patients."""

from itertools import product

import numpy as np
import polars as pl
import pytest

from tests.fidelity.conftest import cohort, isolating, one, released

COLUMNS = {"town": {"role": "quasi"}, "group": {"role": "quasi"}}
SIZES = [0, 0, 1, 4, 10, 11, 15, 40, 300]


def published(results, labels, **which):
    """Each exact figure as a sum of cells: every label's kept patients, then its removed ones."""
    is_kept = np.repeat([True, False], len(labels))
    sums = [is_kept, ~is_kept]
    ignores_removal = one(results, "count_after", line="patients").details["ignores_removal"]
    for label in labels:
        own = np.tile(np.array(labels) == label, 2)
        rows = results.select(group=f"group={label}", **which)
        exact = {it.metric for it in rows if it.value is not None}
        if "share_before" in exact or any("patients" in it.details for it in rows):
            sums.append(own)
        if "share_after" in exact:
            sums.append(own if ignores_removal else own & is_kept)
        if "lost_share" in exact:
            sums.append(own & ~is_kept)
        if "suppression_rate" in exact:
            sums += [own & is_kept, own & ~is_kept]
        if any(it.details.get("reason") == "gone" for it in rows):
            sums.append(own & is_kept)
    return np.array(sums, float)


@pytest.mark.parametrize("seed", range(60))
def test_no_small_cell_follows_from_table_1_and_the_removal_rates(seed):
    random = np.random.default_rng(seed)
    cells = random.choice(SIZES, (2, random.integers(2, 6)))
    cells[0, 0] = 300
    cells = cells[:, cells.any(axis=0)]
    labels = [f"label{n}" for n in range(cells.shape[1])]
    table = cohort(cells.sum()).with_columns(group=np.repeat(labels * 2, cells.ravel()))
    table = isolating(table, pl.int_range(pl.len()) >= cells[0].sum())
    results = released(table, {"k": 2}, COLUMNS)
    kept = results.table["group"].to_list()
    kept = np.array([kept.count(it) for it in labels])
    cells = np.array([kept, cells.sum(axis=0) - kept])
    for label, patients in zip(labels, cells.sum(axis=0), strict=True):
        assert patients > 10 or f'{label}"' not in results.to_json()
    assert not small_cells(cells, published(results, labels))
    for row in results.select(metric="share_after", column="group", value=None):
        share = cells[0, labels.index(row.details["label"])] / cells[0].sum()
        assert row.low - 1e-9 <= share <= row.high + 1e-9


def small_cells(cells, sums):
    """The sums of 1 to 10 patients that follow from the figures, and not from the totals alone."""
    subsets = product([0, 1], repeat=cells.shape[1])
    tried = (np.outer(*it).ravel() for it in product(([1, 0], [0, 1], [1, 1]), subsets))
    small = (it for it in tried if 0 < it @ cells.ravel() <= 10)
    return [it for it in small if follows(it, sums) and not follows(it, sums[:2])]


def follows(wanted, sums):
    return np.linalg.matrix_rank(np.vstack([sums, wanted])) == np.linalg.matrix_rank(sums)


def test_a_few_removed_patients_change_no_figure_below_the_totals():
    results = released(
        isolating(cohort(), pl.int_range(pl.len()) < 3), {"k": 2, "generalize": {"age": 40}}
    )
    assert one(results, "count_after", line="patients").value == 2_997
    assert one(results, "standardized_difference", column="sodium").value == 0
    assert one(results, "standardized_difference", line="outcome").value == 0


def test_many_records_of_a_few_patients_are_still_a_few():
    table = cohort(most_records=2)
    few = table.head(40).with_columns(
        patient="Q" + (pl.int_range(40) % 10).cast(str), race=pl.lit("Sami")
    )
    for unit in ("patient", "record"):
        results = released(pl.concat([table, few]), {}, study={"unit": unit})
        assert "Sami" not in results.to_json()
        assert len(results.select(metric="share_before", column="race")) == 2


def test_a_regression_on_one_category_is_not_shown_since_it_is_a_table_of_counts():
    results = released(cohort(), {}, {"sex": {"role": "quasi"}})
    assert one(results, "compared_terms").details["reason"] == "one_column"
    assert not results.select(metric="odds_ratio_before")
