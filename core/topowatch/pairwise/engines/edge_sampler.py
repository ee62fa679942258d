"""Gibbs sampling of an undirected graph with one spike-and-slab weight per pair, seen from both ends."""

import math

import numpy as np

from topowatch.arrays import Floats
from topowatch.compiled import compiled, compiled_step
from topowatch.pairwise.engines.degrees import Degrees, link_odds, relink
from topowatch.pairwise.engines.incidence import Evidence, Incidence, diagonal
from topowatch.pairwise.engines.regression import conditional, shift_weight, times_weights
from topowatch.pairwise.engines.slab import MEAN, draw_weight, log_bayes_factor, pick, weight_moments

DECISIVE = 25.0  # a log Bayes factor that settles a link
_DOUBTFUL = 0.04  # few pairs are, and they need the most visits


@compiled
def sweep(
    incidence: Incidence,
    evidence: Evidence,
    degrees: Degrees,
    slab: Floats,
    weight: Floats,
    tally: Floats,
    moves: float,
    rng: np.random.Generator,
) -> None:
    """Update `weight` in place; 0 means no link. Each node tries `moves` other far ends per link.

    Adds each pair's conditional probability p to the (4, pairs) `tally`, then p times the weight's mean,
    then p times its mean square, then 1.
    """
    own, fitted = diagonal(incidence, evidence.gram), times_weights(incidence, evidence.gram, weight)
    shares, odds = np.empty(slab.shape[1]), np.empty(len(own))
    for margin in (0.0, _DOUBTFUL, _DOUBTFUL):
        _flip_links(incidence, evidence, own, fitted, degrees, slab, shares, weight, tally, margin, rng)
    _move_links(incidence, evidence, own, fitted, degrees, slab, shares, odds, weight, moves, rng)


@compiled_step
def _flip_links(
    incidence: Incidence,
    evidence: Evidence,
    own: Floats,
    fitted: Floats,
    degrees: Degrees,
    slab: Floats,
    shares: Floats,
    weight: Floats,
    tally: Floats,
    margin: float,
    rng: np.random.Generator,
) -> None:
    """Visit the pairs whose probability so far is at least `margin` from 0 and from 1."""
    for end in range(len(own)):
        i, j, pair = incidence.node[end], incidence.neighbour[end], incidence.pair[end]
        if i > j or min(tally[0, pair], tally[3, pair] - tally[0, pair]) < margin * tally[3, pair] - 1e-9:
            continue
        if weight[pair] != 0:
            relink(degrees, i, j, -1)
        pull, precision = conditional(incidence, evidence, own, fitted, weight, end)
        odds = link_odds(degrees, incidence, end)
        factor = math.exp(min(log_bayes_factor(pull, precision, slab, shares), 60.0))
        probability, drawn = 1.0 if odds == np.inf else odds * factor / (1 + odds * factor), 0.0
        mean, square = weight_moments(pull, precision, slab, shares)
        tally[0, pair] += probability
        tally[1, pair] += probability * mean
        tally[2, pair] += probability * square
        tally[3, pair] += 1
        if rng.random() < probability:
            drawn = draw_weight(pull, precision, slab, shares, rng)
            relink(degrees, i, j, 1)
        shift_weight(incidence, evidence.gram, end, drawn, weight, fitted)


@compiled_step
def _move_links(
    incidence: Incidence,
    evidence: Evidence,
    own: Floats,
    fitted: Floats,
    degrees: Degrees,
    slab: Floats,
    shares: Floats,
    odds: Floats,
    weight: Floats,
    moves: float,
    rng: np.random.Generator,
) -> None:
    """Redraw the far ends of links: between rivals, no likely path leads through both or neither."""
    typical = slab[MEAN, (slab.shape[1] - 1) // 2]
    for i in range(len(incidence.start) - 1):
        first, last, links = incidence.start[i], incidence.start[i + 1], degrees.of_node[i]
        weakest = np.inf
        for end in range(first, last):
            weakest = min(weakest, own[incidence.mate[end]])
        if links == last - first or weakest * typical**2 / 2 > DECISIVE:
            continue
        for _ in range(int(links * moves + rng.random())):
            old, passed = first - 1, int(rng.random() * links)
            while passed >= 0:
                old += 1
                passed -= weight[incidence.pair[old]] != 0
            if degrees.stated[incidence.pair[old]] == np.inf:
                continue
            relink(degrees, i, incidence.neighbour[old], -1)
            shift_weight(incidence, evidence.gram, old, 0.0, weight, fitted)
            pull, precision = conditional(incidence, evidence, own, fitted, weight, old)
            top = log_bayes_factor(pull, precision, slab, shares)
            for end in range(first, last):
                odds[end] = -np.inf
            odds[old] = top
            for end in range(first, last):
                if end != old and weight[incidence.pair[end]] == 0:
                    pull, precision = conditional(incidence, evidence, own, fitted, weight, end)
                    if pull * pull >= 2 * precision * (top - 7):  # else no weight at all comes near
                        odds[end] = log_bayes_factor(pull, precision, slab, shares)
                        top = max(top, odds[end])
            for end in range(first, last):
                near = odds[end] > top - 12
                odds[end] = link_odds(degrees, incidence, end) * math.exp(odds[end] - top) if near else 0.0
            new = first + pick(odds[first:last], rng.random())
            if not odds[new] > 0:  # rounding must never pick a pair that is linked already
                new = old
            pull, precision = conditional(incidence, evidence, own, fitted, weight, new)
            log_bayes_factor(pull, precision, slab, shares)
            relink(degrees, i, incidence.neighbour[new], 1)
            shift_weight(
                incidence, evidence.gram, new, draw_weight(pull, precision, slab, shares, rng), weight, fitted
            )
