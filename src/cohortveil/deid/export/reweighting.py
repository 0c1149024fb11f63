"""Inverse-probability weights that make up for suppression."""

import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.data.engine import RECORDS, fetched, tallied
from cohortveil.deid.classes import CLASS, KEPT, class_table
from cohortveil.deid.release import Release

HEAVIEST = 10.0
_SWEEPS = 50


def class_weights(release: Release, target: str) -> pl.DataFrame:
    """One weight for each released class, so that a weight never tells its records apart.

    The chance that a record is kept is taken to be logistic in its quasi-identifiers, which makes
    its inverse 1 plus a product of one factor per column. Raking fits the factors, so that the
    weighted records have the source's totals for every label that is still released.
    """
    names = release.cohort.named("quasi")
    kept, removed = (release.marked.filter(mark) for mark in (nw.col(KEPT), ~nw.col(KEPT)))
    classes = fetched(class_table(kept, names)).sort(CLASS)
    records = classes[RECORDS].to_numpy()
    margins = []
    for name in names:
        lost = fetched(tallied(removed, name))
        wanted = np.zeros(len(release.cohort.fields[name].values))
        wanted[lost[name].to_numpy()] = lost[RECORDS].to_numpy()
        margins.append((classes[name].to_numpy(), wanted))
    extra = np.ones(len(records))
    for codes, wanted in margins * _SWEEPS:
        present = np.bincount(codes, records * extra, len(wanted))
        factors = np.divide(wanted, present, out=np.zeros(len(wanted)), where=present > 1e-100)
        extra = np.minimum(extra * factors[codes], HEAVIEST - 1)
    return classes.select(CLASS, pl.Series(target, 1 + extra).round(3))
