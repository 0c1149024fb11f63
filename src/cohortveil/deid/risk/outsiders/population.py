"""Risk from someone who doesn't know whether a person is in the table."""

from collections.abc import Iterator

import polars as pl

from cohortveil.data.cohort import PATIENT, Cohort
from cohortveil.data.engine import RECORDS, Frame, fetched
from cohortveil.deid.classes import CLASS, SIZE, Sizes, class_table, group_sizes
from cohortveil.deid.release import Release
from cohortveil.deid.risk.outsiders.tables import OUTSIDE, RELEASED, covering_labels
from cohortveil.deid.risk.rows import rows
from cohortveil.errors import InputError
from cohortveil.findings import Measure


def population_sizes(release: Release, frame: Frame, population: Cohort) -> Sizes | None:
    """The released classes, each with its size in the population.

    A class is never taken to be smaller there than in the release. None if the classes rest
    on a column that is not a declared quasi-identifier, and that the population lacks.
    """
    names = release.known_columns
    if absent := set(names) - population.fields.keys():
        for name in absent & set(release.plan.source.named("quasi")):
            raise InputError(f"The population table lacks the quasi-identifier '{name}'.")
        return None
    classes = fetched(class_table(frame, names))
    people = population.table.select(*map(population.table.get_column, (*names, PATIENT))).unique()
    for known, name in enumerate(names, start=1):
        labels = covering_labels(release, population.fields[name]).rename({OUTSIDE: name})
        people = people.join(labels, name).drop(name).rename({RELEASED: name})
        people = people.join(classes, names[:known], "semi")
    found = people.join(classes, names).group_by(CLASS).agg(pl.col(PATIENT).n_unique())
    own = fetched(group_sizes(frame, CLASS, release.requirement.per_patient))
    table = own.join(found, CLASS, "left").select(pl.max_horizontal(SIZE, PATIENT), RECORDS)
    histogram = table.group_by(SIZE, RECORDS).len().sort(SIZE, RECORDS).cast(pl.Int64)
    return Sizes(*(column.to_numpy() for column in histogram))


def journalist_measures(sizes: Sizes, threshold: float, has_population: bool) -> Iterator[Measure]:
    """Without a population table, the sizes are the table's own, which is the worst case."""
    per_class = sizes.classes.sum() / (sizes.sizes @ sizes.classes)
    values = {
        "journalist_highest": 1 / sizes.smallest,
        "journalist_average": max(per_class, sizes.average_risk)
        if has_population
        else sizes.average_risk,
        "journalist_records_at_risk": sizes.share_above(threshold),
        "marketer": sizes.average_risk,
    }
    yield from rows(values, population=has_population)


def uniqueness_measures(sizes: Sizes, people: int, population: int) -> Iterator[Measure]:
    """`people` is the number of patients in the table, and `population` those it is drawn from."""
    from cohortveil.deid.risk.outsiders.uniqueness import pitman_uniques, zayatz_uniques

    if population < people:
        raise InputError(f"The population of {population:,} is below the {people:,} patients.")
    # A patient can be in several classes. The population is taken to repeat as the table does.
    scaled = round(population * int(sizes.sizes @ sizes.classes) / people)
    for name, estimate in (("pitman", pitman_uniques), ("zayatz", zayatz_uniques)):
        uniques = estimate(sizes.sizes, sizes.classes, scaled)
        values = {
            f"population_uniques_{name}": uniques,
            f"population_uniques_{name}_share": None if uniques is None else uniques / scaled,
        }
        yield from rows(values, population_size=population)
