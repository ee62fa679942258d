"""The slab: the prior on a link's weight, as a mixture of Gaussians.

Evidence about one weight w is a likelihood exp(pull * w - precision * w^2 / 2).
"""

import math

import numpy as np

from topowatch.arrays import Floats
from topowatch.compiled import compiled, compiled_step

SHARE, MEAN, VARIANCE = range(3)  # the rows of a slab; a column is a component
_STEPS = np.linspace(-2.4, 2.4, 7)
LOG_NORMAL_SHARES = np.exp(-(_STEPS**2) / 2) / np.exp(-(_STEPS**2) / 2).sum()


@compiled
def positive_slab(median: float, spread: float, shares: Floats, other: float) -> Floats:
    """Components in geometric steps, and a share `other` for any other weight, negative ones included.

    With `LOG_NORMAL_SHARES`, the weight's logarithm has an sd of about `spread`.
    """
    slab = np.empty((3, len(_STEPS) + (other > 0)))
    slab[SHARE, -1], slab[MEAN, -1], slab[VARIANCE, -1] = other, 0.0, (4 * median * math.exp(spread)) ** 2
    for k, step in enumerate(_STEPS):
        slab[SHARE, k] = (1 - other) * shares[k]
        slab[MEAN, k] = median * math.exp(spread * step)
        slab[VARIANCE, k] = (0.35 * spread * slab[MEAN, k]) ** 2
    return slab


@compiled
def normal_slab(mean: float, spread: float) -> Floats:
    slab = np.empty((3, 1))
    slab[SHARE, 0], slab[MEAN, 0], slab[VARIANCE, 0] = 1.0, mean, (spread * mean) ** 2
    return slab


@compiled_step
def log_bayes_factor(pull: float, precision: float, slab: Floats, shares: Floats) -> float:
    """Of the slab against the spike. `shares` receives each component's posterior share."""
    top = -np.inf
    for k in range(len(shares)):
        mean, variance = slab[MEAN, k], slab[VARIANCE, k]
        shares[k] = (pull * (pull * variance + 2 * mean) - precision * mean * mean) / (
            2 + 2 * precision * variance
        )
        top = max(top, shares[k])
    if len(shares) == 1:
        shares[0] = 1.0
        return top - math.log(1 + precision * slab[VARIANCE, 0]) / 2
    total = 0.0
    for k in range(len(shares)):
        if shares[k] < top - 14:
            shares[k] = 0.0
        else:
            shares[k] = (
                slab[SHARE, k] * math.exp(shares[k] - top) / math.sqrt(1 + precision * slab[VARIANCE, k])
            )
            total += shares[k]
    for k in range(len(shares)):
        shares[k] /= total
    return top + math.log(total)


@compiled_step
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


@compiled_step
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


@compiled_step
def shares_given(weight: float, slab: Floats, shares: Floats) -> None:
    """Each component's share, unnormalised, of a known weight."""
    for k in range(len(shares)):
        distance = (weight - slab[MEAN, k]) ** 2 / slab[VARIANCE, k]
        shares[k] = (
            slab[SHARE, k] * math.exp(-distance / 2) / math.sqrt(slab[VARIANCE, k]) if distance < 50 else 0.0
        )


@compiled_step
def draw_weight(
    pull: float, precision: float, slab: Floats, shares: Floats, rng: np.random.Generator
) -> float:
    """From the posterior, given the `shares` from `log_bayes_factor`."""
    k = pick(shares, rng.random()) if len(shares) > 1 else 0
    shrink = 1 / (1 + precision * slab[VARIANCE, k])
    mean = (slab[MEAN, k] + pull * slab[VARIANCE, k]) * shrink
    weight: float = mean + math.sqrt(slab[VARIANCE, k] * shrink) * rng.standard_normal()
    return weight
