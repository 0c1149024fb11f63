"""Exact discrete Gaussian noise (Canonne, Kamath and Steinke, 2020), in whole numbers alone."""

import math

import numpy as np

from cohortveil.arrays import BoolArray, IntArray
from cohortveil.privacy.mechanisms import DiscreteGaussian
from cohortveil.privacy.noise import Randomness

_ROUNDING_VARIANCE = 4
_LARGEST_SCALE = 2**31 - 1


def with_discrete_noise(
    counts: IntArray, sensitivity: float, mechanism: DiscreteGaussian, randomness: Randomness
) -> tuple[IntArray, int]:
    """Counts that one unit moves by at most `sensitivity` in L2, with noise; and its deviation.

    A discrete Gaussian is a continuous one that is then rounded at random (Peikert, 2010). With
    a rounding of variance 4, their probabilities agree to 33 digits. Rounding reveals nothing
    more, so the continuous Gaussian's guarantee holds.
    """
    scale = math.ceil(math.sqrt((mechanism.noise * sensitivity) ** 2 + _ROUNDING_VARIANCE))
    return counts + discrete_gaussian(scale, len(counts), randomness), scale


def discrete_gaussian(scale: int, count: int, randomness: Randomness) -> IntArray:
    """Integers whose chances are in proportion to exp(-x² / 2 scale²), by rejection."""
    if scale > _LARGEST_SCALE:
        raise OverflowError("The square of this scale does not fit in 64 bits.")
    draws = np.empty(0, np.int64)
    while len(draws) < count:
        tries = _discrete_laplace(scale, 2 * (count - len(draws)) + 8, randomness)
        # The chance is exp(-(|x| - scale)² / 2 scale²), in three factors so that none overflows.
        whole, part = np.divmod(np.abs(np.abs(tries) - scale), scale)
        factors = (whole * whole, 2), (whole * part, scale), (part * part, 2 * scale * scale)
        kept = np.all([_exp_coins(*factor, randomness) for factor in factors], axis=0)
        draws = np.concatenate([draws, tries[kept]])
    return draws[:count]


def _discrete_laplace(scale: int, tries: int, randomness: Randomness) -> IntArray:
    """Those of some tries that succeed."""
    parts = randomness.below(np.full(tries, scale))
    parts = parts[_exp_coins(parts, scale, randomness)]
    sizes = parts + scale * _geometric(len(parts), randomness)
    negative = randomness.below(np.full(len(sizes), 2)) == 1
    return np.asarray(np.where(negative, -sizes, sizes)[~negative | (sizes > 0)])


def _geometric(count: int, randomness: Randomness) -> IntArray:
    """How many coins of chance 1 / e come up in a row."""
    heads, going = np.zeros(count, np.int64), np.arange(count)
    while len(going):
        going = going[_exp_coins_to_one(np.ones(len(going), np.int64), 1, randomness)]
        heads[going] += 1
    return heads


def _exp_coins(numerators: IntArray, denominator: int, randomness: Randomness) -> BoolArray:
    """Coins of chance exp(-numerator / denominator)."""
    wholes, parts = np.divmod(numerators, denominator)
    coins = _exp_coins_to_one(parts, denominator, randomness)
    coins[wholes > 0] &= _geometric(int(np.sum(wholes > 0)), randomness) >= wholes[wholes > 0]
    return coins


def _exp_coins_to_one(numerators: IntArray, denominator: int, randomness: Randomness) -> BoolArray:
    """For a ratio r up to 1: whether the first to fail of coins r, r / 2, r / 3, ... is odd."""
    coins, going, step = np.ones(len(numerators), bool), np.arange(len(numerators)), 1
    while len(going):
        going = going[randomness.below(np.full(len(going), denominator)) < numerators[going]]
        if step > 1:
            going = going[randomness.below(np.full(len(going), step)) == 0]
        coins[going] ^= True
        step += 1
    return coins
