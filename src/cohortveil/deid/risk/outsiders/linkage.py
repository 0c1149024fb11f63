"""A linkage attack with Splink: match an outside table's people to released classes.

The attacker knows how the release was recoded and how often outside values are wrong. They claim
a match where one released patient is likelier than all other candidates together.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import fetched, join, left_join, scrambled
from cohortveil.data.schema import Source
from cohortveil.deid.classes import CLASS, SIZE, class_table, classified, group_sizes
from cohortveil.deid.release import Release
from cohortveil.deid.risk.outsiders.tables import OUTSIDE, RELEASED, covering_labels, load_outside
from cohortveil.deid.risk.rows import rows
from cohortveil.deid.strategy import ReidentificationSettings
from cohortveil.errors import InputError, import_extra
from cohortveil.findings import Measure

_TARGET, _DRAW, _ODDS = "__target", "__draw", "__odds"
_LEAST_ERRORS = 0.001


def linkage_measures(
    cohort: Cohort, release: Release, settings: ReidentificationSettings, source: Source
) -> Iterator[Measure]:
    if not cohort.named("quasi"):
        raise InputError('The linkage attack needs a column with role = "quasi".')
    if isinstance(settings.linkage, Path):
        outside = _given(load_outside(settings.linkage, cohort, source), cohort, settings)
    else:
        outside = _simulated(cohort, settings)
    targets = outside.table.with_row_index(_TARGET).cast({_TARGET: pl.Int64})
    kept = release.kept_rows
    sizes = fetched(group_sizes(kept, CLASS, cohort.patient_column is not None)).select(CLASS, SIZE)
    classes = fetched(class_table(kept, tuple(outside.fields))).sort(CLASS)
    candidates = _scored(release, outside, classes, settings.linkage_errors).join(sizes, CLASS)

    odds, size = pl.col(_ODDS), pl.col(SIZE)
    best = candidates.with_columns(
        claimed=(size == 1) & (odds > (0.5 + 1e-9) * (odds * size).sum().over(_TARGET))
    ).filter(odds >= (1 - 1e-9) * odds.max().over(_TARGET))
    claims = int(best["claimed"].sum())
    values = {"targets": targets.height, "matches": claims}
    verified = dict.fromkeys(["correct_matches", "false_matches", "expected_correct"])
    if PATIENT in targets:
        owners = left_join(kept.select(PATIENT, CLASS), targets.select(PATIENT, _TARGET), PATIENT)
        truth = fetched(owners.filter(~nw.col(_TARGET).is_null()).select(_TARGET, CLASS).unique())
        right = best.with_columns(chance=1 / size.sum().over(_TARGET)).join(truth, [_TARGET, CLASS])
        correct = int(right["claimed"].sum())
        verified = {
            "correct_matches": correct,
            "false_matches": claims - correct,
            "expected_correct": round(right["chance"].sum(), 6),
        }
    simulated = settings.linkage is True
    yield from rows(values | verified, "linkage", simulated=simulated, columns=list(outside.fields))


def _given(outside: Cohort, cohort: Cohort, settings: ReidentificationSettings) -> Cohort:
    """One row for each of a sample of the table's people, with `PATIENT` as the source has it."""
    table = outside.table.sort(PATIENT, *map(outside.table.get_column, outside.fields))
    table = table.filter(pl.col(PATIENT).is_first_distinct())
    table = table[np.random.default_rng(0).permutation(table.height)[: settings.linkage_patients]]
    if outside.patient_ids is None:
        return replace(outside, frame=nw.from_native(table.drop(PATIENT)))
    ids = outside.patient_ids.gather(table[PATIENT])
    if cohort.patient_ids is not None:
        numbers = pl.int_range(len(cohort.patient_ids), dtype=pl.Int32, eager=True)
        ids = ids.replace_strict(cohort.patient_ids, numbers, default=None)
    return replace(outside, frame=nw.from_native(table.with_columns(ids.alias(PATIENT))))


def _simulated(cohort: Cohort, settings: ReidentificationSettings) -> Cohort:
    """One record of each of a sample of patients, in which some values are someone else's.

    The sample depends on the records' content, so that their order and the engine don't matter.
    """
    names = cohort.named("quasi")
    records = scrambled(classified(cohort, tuple(cohort.fields)), CLASS, [_DRAW])
    patients = records.group_by(PATIENT).agg(nw.col(_DRAW).sum().alias(_TARGET))
    twin = nw.col(PATIENT).cum_count().over(_TARGET, order_by=PATIENT).cast(nw.Int64)
    patients = scrambled(patients.with_columns(nw.col(_TARGET) + twin * 2**33), _TARGET, [_TARGET])
    sample = join(records, patients.sort(_TARGET).head(settings.linkage_patients), "inner", PATIENT)
    table = fetched(sample).sort(_TARGET, _DRAW).filter(pl.col(PATIENT).is_first_distinct())
    random, columns = np.random.default_rng(0), [table[PATIENT]]
    for name in names:
        wrong = pl.Series(random.random(table.height) < settings.linkage_errors)
        columns.append(table[name][random.permutation(table.height)].zip_with(wrong, table[name]))
    fields = {name: cohort.fields[name] for name in names}
    return replace(cohort, frame=nw.from_native(pl.DataFrame(columns)), fields=fields)


def _scored(
    release: Release, outside: Cohort, classes: pl.DataFrame, errors: float
) -> pl.DataFrame:
    """The odds of each pair of a target and a class that disagree on at most one column."""
    # Splink gets codes under plain names, so no text of the user's enters its SQL.
    left = {"unique_id": pl.int_range(len(outside), eager=True)}
    right = {"unique_id": classes[CLASS]}
    for place, (name, field) in enumerate(outside.fields.items()):
        covers = covering_labels(release, field).group_by(OUTSIDE).agg(RELEASED)
        codes = outside.table[name].to_frame(OUTSIDE)
        lists = codes.join(covers, OUTSIDE, "left", maintain_order="left")[RELEASED]
        left[f"c{place}"] = lists.fill_null([-1]).cast(pl.List(pl.Int32))
        right[f"c{place}"] = classes[name].reshape((-1, 1)).cast(pl.List(pl.Int32))
    pairs = _predicted(pl.DataFrame(left), pl.DataFrame(right), max(errors, _LEAST_ERRORS))
    return pairs.select(
        pl.col("unique_id_l").alias(_TARGET),
        pl.col("unique_id_r").alias(CLASS),
        (2 ** pl.col("match_weight")).alias(_ODDS),
    )


def _predicted(left: pl.DataFrame, right: pl.DataFrame, errors: float) -> pl.DataFrame:
    splink = import_extra("splink", "linkage")
    duckdb = import_extra("duckdb", "linkage")
    names = left.columns[1:]
    blocks = [[other for other in names if other != name] or names for name in names]
    settings = splink.SettingsCreator(
        link_type="link_only",
        comparisons=[_comparison(name, left, right, errors) for name in names],
        blocking_rules_to_generate_predictions=[
            splink.block_on(*block, arrays_to_explode=block) for block in blocks
        ],
        retain_matching_columns=False,
    )
    # DuckDB must neither spill records to a temporary folder nor fetch extensions.
    options = {"temp_directory": "", "autoinstall_known_extensions": False}
    with duckdb.connect(config=options) as connection:
        database = splink.DuckDBAPI(connection)
        tables = [
            database.register(table.to_arrow(), dataset_display_name=name)
            for name, table in (("outside", left), ("released", right))
        ]
        linker = splink.Linker(tables, settings, log_level=None)
        return pl.DataFrame(linker.inference.predict(warning_mode="never").as_pyarrow_table())


def _comparison(name: str, left: pl.DataFrame, right: pl.DataFrame, errors: float) -> object:
    """Agreement by chance is counted exactly, since both tables are at hand."""
    from splink.comparison_library import ArrayIntersectAtSizes

    ours, theirs = (
        table.select(name).explode(name).group_by(name).len() for table in (left, right)
    )
    both = ours.join(theirs, name).cast(pl.Float64)
    agreeing = float((both["len"] * both["len_right"]).sum())
    chance = float(np.clip(agreeing / (left.height * right.height), 1e-9, 1 - 1e-9))
    # A wrong value can still fall under the right label.
    missed = min(errors, 0.5) * (1 - chance)
    return ArrayIntersectAtSizes(name, 1).configure(
        m_probabilities=[1 - missed, missed], u_probabilities=[chance, 1 - chance]
    )
