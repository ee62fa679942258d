"""The prior on graphs: a configuration model whose degree distribution is learned from the graph itself.

Hubs then attract links where there are hubs, and a node of a mesh is expected to have as many as the others.
"""

from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.compiled import compiled, compiled_step
from topowatch.pairwise.engines.incidence import Incidence

_STRENGTH = 12.0  # the prior on the degree distribution counts as this many nodes
_SHAPE = 3.0  # of that prior's negative binomial, which leaves room for hubs


class Degrees(NamedTuple):
    odds: Floats  # per pair: of a link, before degrees are considered
    stated: Floats  # per pair: odds that the user has given, and that degrees do not alter; or NaN
    mean: float
    counted: Bools  # the nodes whose degree can be known; links among the others are independent
    of_node: Ints
    counts: Floats  # by degree: counted nodes, plus the Dirichlet prior's pseudo-counts


@compiled
def count_degrees(
    incidence: Incidence, weight: Floats, density: float, odds_factor: Floats, stated: Floats, counted: Bools
) -> Degrees:
    """`odds_factor` is a factor on each pair's odds."""
    mean = max(density * (len(counted) - 1), 0.5)
    counts, of_node = np.empty(len(counted) + 1), np.zeros(len(counted), np.int64)
    expected = _STRENGTH * (_SHAPE / (_SHAPE + mean)) ** _SHAPE
    for degree in range(len(counts)):
        counts[degree] = expected + 0.01 / (degree + 1)
        expected *= (degree + _SHAPE) / (degree + 1) * mean / (_SHAPE + mean) if expected > 1e-30 else 0.0
    for end, i in enumerate(incidence.node):
        of_node[i] += weight[incidence.pair[end]] != 0
    for node in range(len(counted)):
        counts[of_node[node]] += counted[node]
    return Degrees(
        odds_factor * density / (1 - density), odds_factor * stated, mean, counted, of_node, counts
    )


@compiled_step
def relink(degrees: Degrees, i: int, j: int, step: int) -> None:
    for node in (i, j):
        degrees.counts[degrees.of_node[node]] -= degrees.counted[node]
        degrees.of_node[node] += step
        degrees.counts[degrees.of_node[node]] += degrees.counted[node]


@compiled_step
def link_odds(degrees: Degrees, incidence: Incidence, end: int) -> float:
    """The prior odds of linking two nodes that are not linked now."""
    stated = degrees.stated[incidence.pair[end]]
    if not np.isnan(stated):
        return float(stated)
    i, j = incidence.node[end], incidence.neighbour[end]
    counts, one, other, odds = (
        degrees.counts,
        degrees.of_node[i],
        degrees.of_node[j],
        degrees.odds[incidence.pair[end]],
    )
    if degrees.counted[i]:
        odds *= (one + 1) * counts[one + 1] / ((counts[one] - 1) * degrees.mean)
    if degrees.counted[j]:
        # By now i has moved up by one.
        arriving = counts[other + 1] + degrees.counted[i] * (int(one == other) - int(one == other + 1))
        staying = counts[other] - 1 + degrees.counted[i] * (int(one + 1 == other) - int(one == other))
        odds *= (other + 1) * arriving / (staying * degrees.mean)
    return float(odds)
