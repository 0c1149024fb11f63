import math
from dataclasses import dataclass, replace
import narwhals as nw
import numpy as np
import polars as pl

from cohortveil.data.cohort import LABEL, PATIENT, Cohort
from cohortveil.data.engine import RECORDS, by_code, mapped, pinned
from cohortveil.privacy import gaussian
from cohortveil.privacy.mechanisms import Gaussian, ThresholdedGaussian
from cohortveil.privacy.noise import Randomness
from cohortveil.privacy.weighted import NoisySums
from cohortveil.synthesis.budget import *
from cohortveil.synthesis.columns.categories import category_weight, measure_categories
from cohortveil.synthesis.columns.numbers import measure_numbers, number_weights
from cohortveil.synthesis.columns.outcome import *
from cohortveil.synthesis.columns.visits import *
from cohortveil.synthesis.table.basis import *
from cohortveil.synthesis.table.model import Chain, Regression, _GOLDEN
from cohortveil.synthesis.table.moments import *
from cohortveil.synthesis.table.shrinkage import believed
from cohortveil.synthesis.tune import t
from cohortveil.synthesis.weights import *
DEBUG = {}

def is_numeric(f):
    return f.column.type in ("number", "age", "date") and not (f.hierarchy or f.column.values or f.level)

def synthesize(cohort, study, epsilon, delta, seed, rows=None):
    randomness = Randomness(seed)
    count = UnitCount.of(cohort, "patient", epsilon, delta, randomness)
    units, delta = count.units, count.delta(delta, None, 10)
    whole = gaussian.noise_for(epsilon, delta * 0.95)
    left = (whole**-2 - count.mechanism.noise**-2) ** -0.5
    d = len(cohort.fields)
    scarce = whole * math.sqrt(d) / units > t("scarce", 0.003)
    nw_ = number_weights(scarce)
    y = cohort.outcome
    weights = {n: t("w_y", 1.0) if n == y else sum(nw_) if is_numeric(f) else category_weight(f) for n, f in cohort.fields.items()}
    total = sum(weights.values())
    if y: weights[y] = max(1.0, total * t("w_y", 0.04))
    rep = repeats(cohort, "patient")
    if rep: weights[RECORDS] = total * t("w_s", 0.1)
    share = float(np.clip(t("share", 0.3) * (whole * math.sqrt(total) / units / 0.003) ** t("sharep", 0.25), 0.1, t("sharemax", 0.5)))
    sums = NoisySums(ThresholdedGaussian(name="columns", noise=left / share**0.5 * t("o_col", 1), threshold_delta=0.05 * delta), sum(weights.values()), randomness)
    pairs = NoisySums(Gaussian(name="pairs", noise=left / (1 - share) ** 0.5), 1, randomness)
    random = np.random.default_rng(randomness.words(4))
    frame = weighted(cohort, "patient").with_columns(nw.col(RECORDS).clip(upper_bound=MOST_RECORDS))
    marginals, bins, bases = {}, {}, {}
    noise = pairs.deviation(0.6) * d / units
    if rep:
        marginals[RECORDS], bins[RECORDS] = measure_visits(weight_by_code(frame, RECORDS, MOST_RECORDS + 1), units, sums, weights[RECORDS])
        bases[RECORDS] = visits_basis(marginals[RECORDS])
    for n in sorted(cohort.fields, key=lambda n: n == y):
        f = cohort.fields[n]
        w = weight_by_code(frame, n, len(f.values))
        if n == y:
            if y not in study.columns and type(f).__name__ == "Field":
                labels = flag_labels(f, study.outcome)
                f = replace(f, values=pl.Series(labels), column=f.column.model_copy(update={"values": labels}))
            marginals[n], bins[n] = measure_outcome(f, w, units, sums, weights[n], study.outcome)
            bases[n] = outcome_basis(marginals[n])
            continue
        marginals[n], bins[n] = measure_numbers(f, w, units, sums, nw_) if is_numeric(f) else measure_categories(f, w, units, sums)
        bases[n] = basis_of(marginals[n], noise, t("most", 48))
    if t("order", 0):
        sign = t("order", 0)
        bases = dict(sorted(bases.items(), key=lambda it: (it[0] != RECORDS, it[0] == y, sign * len(it[1].scales))))
    lookups = {}
    for n, b in bases.items():
        cells = np.append(b.cells, -1)[bins[n]]
        lookups[n] = by_code(n, pl.Series(np.where(cells < 0, len(b.shares), cells), dtype=pl.Int32))
    frame = pinned(mapped(frame, lookups))
    live = {n: b.scales for n, b in bases.items() if len(b.scales)}
    inputs = {n: s for n, s in live.items() if n not in (RECORDS, y)}
    ws = t("p_s", 0.12) * (RECORDS in live)
    wy = float(np.clip(t("p_y", 0.4) * (noise / 0.01) ** t("p_yp", 0.2), 0.1, 0.7)) * (y in live) * (1 - ws)
    wx = 1 - ws - wy
    places = feature_places(bases)
    priors = np.concatenate([b.priors for b in bases.values()])
    owners = np.repeat(np.arange(len(bases)), [len(it.scales) for it in bases.values()])
    def measure(scales, target, w):
        keep = pairs._deviation
        pairs._deviation *= t("o_y" if target == y and y else "o_s" if target else "o_x", 1)
        r = PairQuery(bases, scales, target).measured(frame, units, pairs, w, random)
        pairs._deviation = keep
        return r
    size = len(priors)
    m = Moments(np.zeros((size, size)), np.zeros((size, size)))
    if ws:
        sc = dict(live)
        if y in live: sc[y] = live[y] * t("s_y", 3.0)
        m += measure(sc, RECORDS, ws)
    xs = inputs
    if wy:
        fr = t("y_rounds", (0.4, 0.6))
        sc = inputs
        for k, f in enumerate(fr):
            m += measure({**sc, y: live[y]}, y, wy * f)
            c = places[y].start
            z, v = m.means[:c, c:c + 1], 1 / m.precisions[:c, c:c + 1].clip(1e-3)
            b = believed(z, v, priors[:c, None], owners[:c])
            signal = ((b * z) ** 2 + b * v)[:, 0]
            # worth of further precision
            rel = (signal / (signal + t("y_sat", 0.0) * v[:, 0] )if t("y_sat", 0) else signal) 
            if t("y_mode", 0) == 0:
                sc = {n: rel[places[n]] ** t("y_pow", 0.25) for n in inputs}
            else:
                sc = {n: s * (rel[places[n]] / priors[places[n]]) ** t("y_pow", 0.25) for n, s in inputs.items()}
        imp = {n: signal[places[n]].sum() for n in inputs}
        xs = {n: s * imp[n] ** t("x_imp", 0.0) for n, s in inputs.items()}
    fr = t("x_rounds", (1.0,))
    sc = xs
    for k, f in enumerate(fr):
        m += measure(sc, None, wx * f)
        if k + 1 < len(fr):
            sc = {}
            for n in inputs:
                rows_ = np.concatenate([np.arange(size)[places[o]] for o in inputs if o != n])
                z, v = m.means[rows_, places[n]], 1 / m.precisions[rows_, places[n]]
                pr = np.outer(priors[rows_], bases[n].priors)
                b = believed(z, v, pr, owners[rows_])
                sc[n] = xs[n] * (b.mean(axis=0)) ** t("x_pow", 0.25)
    chain = Chain.fitted(bases, m, t("M", 6000), random)
    DEBUG.update(share=share, noise=noise, wy=wy, size=size, marginals=marginals, bases=bases, m=m, frame=frame, chain=chain)
    n_rows = units
    if rep:
        mass = marginals[RECORDS].shares * marginals[RECORDS].sizes
        n_rows = round(units * mass.sum())
        chain = replace(chain, regressions={**chain.regressions, RECORDS: replace(chain.regressions[RECORDS], intercepts=np.log(mass))})
    n_rows = rows or n_rows
    cells = chain.drawn(n_rows, random)
    out = {}
    for n in cohort.fields:
        mg, b = marginals[n], bases[n]
        order = np.lexsort((random.random(n_rows), cells[y] if y else cells[n], cells[n]))
        u = np.empty(n_rows); u[order] = (random.random() + _GOLDEN * np.arange(n_rows)) % 1
        by_cell = np.argsort(b.cells, kind="stable"); by_cell = by_cell[b.cells[by_cell] >= 0]
        ends = np.cumsum(mg.shares[by_cell] / b.shares[b.cells[by_cell]])
        pos = cells[n] + u.clip(1e-9, 1 - 1e-9)
        k = np.searchsorted(ends, pos).clip(max=len(ends) - 1)
        off = (ends[k] - pos) / np.diff(ends, prepend=0)[k]
        labels, codes = mg.drawn(by_cell[k], off)
        out[n] = labels.gather(codes)
    return pl.DataFrame(out)
