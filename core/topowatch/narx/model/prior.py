"""The prior on equations, part of which each node learns from the others. A cost is log odds against."""

import math
from collections.abc import Mapping

import numpy as np

from topowatch.arrays import Bools, Floats

FLAT = np.zeros(1)  # no correction for the number of sources
DEGREES = 7  # numbers of sources, from none; the last stands for any more
_EXPECTED = np.array([math.exp(-1.5) * 1.5**count / math.factorial(count) for count in range(DEGREES)])
_ROUNDS = 5
_MOST_LEARNED = 3.0  # the largest correction for one more source
_FEWEST_SOURCES = 8  # with fewer, a chain is too readily closed into a ring
_EVEN_SOURCES = 3  # imagined sources that drive others at random, to temper what few real ones show
_MOST_REACH = 4.0  # the largest factor on a link's odds, from its source's other links
_RARELY = 0.02  # the odds of a smoothed term against a plain one, where no other node shows any
_BY_CHANCE = 0.1  # the share of nodes that seem to; where half do, the odds are even


def source_cost(sources: int) -> float:
    return math.log(1.4 * sources + 6)


def lag_cost(lag: int) -> float:
    """Of a term, once its source is in."""
    return 0.5 + 2.5 * math.log(lag)


def lag_saving(lag: int) -> float:
    """How much likelier a linear term is if the lag before it is in, as in a filter."""
    return lag_cost(lag) - 0.15 * min(lag - 1, 10)


def smoothing_cost(used: int, nodes: int) -> float:
    """A correction for smoothed terms, where `used` of so many other nodes are better off with one."""
    return -math.log(_RARELY + max(used / (nodes + 1) - _BY_CHANCE, 0) / (0.5 - _BY_CHANCE))


def least_slab(rows: int) -> float:
    """The slab's least variance, in units of a coefficient's own: noise must not pass for a weak link."""
    return 1 + 0.3 * min(rows, 100)


def count_costs(likelihoods: Mapping[int, Floats]) -> dict[int, Floats]:
    """For each node, a correction for each number of sources, toward the numbers that the others have."""
    if not likelihoods:
        return {}
    likelihood = np.array([likelihoods[node] for node in sorted(likelihoods)])
    odds, pseudocount = np.ones(likelihood.shape), 1 + 0.05 * len(likelihood)
    for _ in range(_ROUNDS):
        share = likelihood * odds
        share /= share.sum(axis=1)[:, None]
        odds = (share.sum(axis=0) - share) / _EXPECTED + pseudocount
    steps = np.diff(-np.log(odds)).clip(-_MOST_LEARNED, _MOST_LEARNED)
    return dict(zip(sorted(likelihoods), np.c_[np.zeros(len(steps)), steps.cumsum(axis=1)], strict=True))


def reach_costs(links: Bools) -> Floats:
    """A correction for each link, [source, target], from how many others its source drives.

    Where there are hubs, a busy source is the likelier to drive one more; in a ring, an idle one is. Katz's
    family of distributions spans both, and is fitted to the mean and variance of the numbers driven.
    """
    driven = links.sum(axis=1)
    if len(driven) < _FEWEST_SOURCES or not driven.any():
        return np.zeros(links.shape)
    mean = driven.mean()
    variance = (len(driven) * driven.var() + _EVEN_SOURCES * mean) / (len(driven) + _EVEN_SOURCES)
    odds = 1 + (1 - mean / variance) * ((driven[:, None] - links) / mean - 1)
    costs: Floats = -np.log(odds.clip(1 / _MOST_REACH, _MOST_REACH))
    return costs
