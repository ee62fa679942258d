"""The prior on equations, part of which each node learns from the others."""

import math
from collections.abc import Mapping

import numpy as np

from topowatch.arrays import Floats

P = dict(
    term=0.5,
    lag=2.5,
    nonlin=1.0,
    auto=2.0,
    off=0.5,
    src=1.0,
    slab=0.3,
    sweeps=30,
    far=1e9,
    carry=0.15,
    alpha=1.0,
    clip=3.0,
    deep=1,
    rounds=5,
    per=0.05,
)
DEGREES = 7  # from none; the last counts for any more
_EXPECTED = np.array([math.exp(-1.5) * 1.5**count / math.factorial(count) for count in range(DEGREES)])
FLAT = np.zeros(1)


def lag_cost(lag: int) -> float:
    """The log prior odds against a term, once its source is in."""
    return P["term"] + P["lag"] * math.log(lag)


def lag_saving(lag: int) -> float:
    """How much likelier a linear term is if the lag before it is in, as in a filter."""
    return lag_cost(lag) - P["carry"] * min(lag - 1, 10)


def source_cost(sources: int) -> float:
    return P["src"] + math.log(max(sources / 2 - 1, 1))


def count_costs(likelihoods: Mapping[int, Floats]) -> dict[int, Floats]:
    """For each node, a correction for each number of sources, toward the numbers that the others have."""
    if not likelihoods:
        return {}
    likelihood = np.array([likelihoods[node] for node in sorted(likelihoods)])
    odds = np.ones(likelihood.shape)
    for _ in range(P["rounds"]):
        share = likelihood * odds
        share /= share.sum(axis=1)[:, None]
        odds = (share.sum(axis=0) - share) / _EXPECTED + P["alpha"] + P["per"] * len(share)
    steps = np.diff(-np.log(odds)).clip(-P["clip"], P["clip"])
    return dict(zip(sorted(likelihoods), np.c_[np.zeros(len(steps)), steps.cumsum(axis=1)], strict=True))
