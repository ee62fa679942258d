"""The slab: the prior on a link's weight, as a mixture of Gaussians.

Evidence about one weight w is a likelihood exp(pull * w - precision * w^2 / 2).
"""

import math

import numpy as np

from topowatch.arrays import Floats
from topowatch.inference.compiled import compiled

SHARE, MEAN, VARIANCE = range(3)  # the rows of a slab; a column is a component
_STEPS = np.linspace(-2.25, 2.25, 6)


@compiled
def log_normal_slab(median: float, spread: float) -> Floats:
    """Positive weights whose logarithm has sd `spread`, and a little room for any other weight."""
    slab = np.empty((3, len(_STEPS) + 1))
    for k, step in enumerate(_STEPS):
        slab[SHARE, k] = math.exp(-step * step / 2)
        slab[MEAN, k] = median * math.exp(0.9 * spread * step)
        slab[VARIANCE, k] = (0.45 * spread * slab[MEAN, k]) ** 2
    slab[SHARE, -1], slab[MEAN, -1], slab[VARIANCE, -1] = 0.02, 0.0, (4 * median * math.exp(spread)) ** 2
    slab[SHARE] /= slab[SHARE].sum()
    return slab


@compiled
def normal_slab(mean: float, spread: float) -> Floats:
    slab = np.empty((3, 1))
    slab[SHARE, 0], slab[MEAN, 0], slab[VARIANCE, 0] = 1.0, mean, (spread * mean) ** 2
    return slab


@compiled
def log_bayes_factor(pull: float, precision: float, slab: Floats, shares: Floats) -> float:
    """Of the slab against the spike. `shares` receives each component's posterior share."""
    top = -np.inf
    for k in range(len(shares)):
        mean, variance = slab[MEAN, k], slab[VARIANCE, k]
        shares[k] = (pull * (pull * variance + 2 * mean) - precision * mean * mean) / (2 + 2 * precision * variance)
        top = max(top, shares[k])
    total = 0.0
    for k in range(len(shares)):
        if shares[k] < top - 25:
            shares[k] = 0.0
        else:
            shares[k] = slab[SHARE, k] * math.exp(shares[k] - top) / math.sqrt(1 + precision * slab[VARIANCE, k])
            total += shares[k]
    for k in range(len(shares)):
        shares[k] /= total
    return top + math.log(total)


@compiled
def weight_moments(pull: float, precision: float, slab: Floats, shares: Floats) -> tuple[float, float]:
    """The posterior mean of the weight and of its square, given the `shares` from `log_bayes_factor`."""
    first = second = 0.0
    for k in range(len(shares)):
        if shares[k] > 0:
            shrink = 1 / (1 + precision * slab[VARIANCE, k])
            mean = (slab[MEAN, k] + pull * slab[VARIANCE, k]) * shrink
            first += shares[k] * mean
            second += shares[k] * (mean * mean + slab[VARIANCE, k] * shrink)
    return first, second


@compiled
def pick(shares: Floats, uniform: float) -> int:
    """The index that a uniform draw selects, in proportion to `shares`."""
    total = 0.0
    for share in shares:
        total += share
    left = uniform * total
    for k in range(len(shares) - 1):
        left -= shares[k]
        if left < 0:
            return k
    return len(shares) - 1
