"""Exchanges of several links at once, which a sampler that changes one at a time would never find.

Nodes that act nearly alike make cycles of pairs whose designs nearly cancel, so two false links and a
shifted third can pass for one true link.
"""

import math

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.compiled import compiled, compiled_step
from topowatch.pairwise.engines.incidence import Evidence, Incidence, diagonal
from topowatch.pairwise.engines.regression import conditional, shift_weight, times_weights
from topowatch.pairwise.engines.slab import MEAN, log_bayes_factor

_MAX_LINKS = 24  # in one neighbourhood
_MAX_DROPS = 4  # in one exchange, and ways to begin it
_COLLINEAR = 0.5  # the squared correlation at one end that makes a pair worth trying


@compiled
def exchange(
    incidence: Incidence, evidence: Evidence, slab: Floats, log_odds: float, weight: Floats
) -> float:
    """Add each pair that resembles a link, drop what it makes needless, and keep the result if likelier.

    Changes `weight` in place, and returns the largest gain in log posterior.
    """
    own, fitted = diagonal(incidence, evidence.gram), times_weights(incidence, evidence.gram, weight)
    near, ends = np.zeros(len(incidence.start), np.int64), np.empty(_MAX_LINKS, np.int64)
    table, trial = np.empty((_MAX_LINKS + 1, _MAX_LINKS + 1)), np.empty((_MAX_LINKS + 1, _MAX_LINKS + 1))
    shares, best, kept = np.empty(slab.shape[1]), np.empty(_MAX_LINKS), np.empty(_MAX_LINKS, np.bool_)
    ridge, largest = (30 * slab[MEAN, slab.shape[1] // 2]) ** -2, 0.0
    for end in range(len(own)):
        if not _resembles_link(incidence, evidence.gram, own, weight, end):
            continue
        count = _neighbourhood(incidence, weight, end, near, ends)
        _tabulate(incidence, evidence, own, fitted, weight, ends[:count], ridge, table)
        # The first of `ends` is the newcomer, unless it is linked already.
        for k in range(1, count):
            _pivot(table, count, k, 1.0)
        gain = 0.0
        if weight[incidence.pair[end]] == 0:
            gain = log_odds + log_bayes_factor(table[0, count], table[0, 0], slab, shares)
        _pivot(table, count, 0, 1.0)
        record = 1.0
        if gain > record and table[:count, count].min() > 0:
            record = gain
            for k in range(count):
                best[k] = table[k, count]
        tries = 0
        for first in range(1, count):
            total, dropped = gain - log_odds - _worth(table, count, first, slab, shares), first
            if total < -8 or tries == _MAX_DROPS:
                continue
            tries += 1
            for a in range(count + 1):
                kept[min(a, count - 1)] = True
                for b in range(count + 1):
                    trial[a, b] = table[a, b]
            for _ in range(_MAX_DROPS):
                _pivot(trial, count, dropped, -1.0)
                kept[dropped], dropped, least, positive = False, 0, -log_odds, trial[0, count] > 0
                for k in range(1, count):
                    if kept[k]:
                        worth = _worth(trial, count, k, slab, shares)
                        positive &= trial[k, count] > 0
                        if worth < least:
                            dropped, least = k, worth
                if positive and total > record:
                    record = total
                    for k in range(count):
                        best[k] = trial[k, count] if kept[k] else 0.0
                if dropped == 0:
                    break
                total -= log_odds + least
        if record > 1:
            largest = max(largest, record)
            for k in range(count):
                shift_weight(incidence, evidence.gram, ends[k], best[k], weight, fitted)
    return largest


@compiled_step
def _resembles_link(incidence: Incidence, gram: Floats, own: Floats, weight: Floats, end: int) -> bool:
    i = incidence.node[end]
    first, size = incidence.start[i], incidence.start[i + 1] - incidence.start[i]
    row = incidence.block[i] + (end - first) * size
    for other in range(first, first + size):
        # A faint link comes and goes by itself in the sampler.
        linked = other != end and weight[incidence.pair[other]] ** 2 * own[other] > 12
        if linked and gram[row + other - first] ** 2 > _COLLINEAR * own[end] * own[other] > 0:
            return True
    return False


@compiled_step
def _neighbourhood(incidence: Incidence, weight: Floats, end: int, near: Ints, ends: Ints) -> int:
    """List the pair, the links at its two nodes, and the links that close a cycle of four with it."""
    ends[0], count, stamp = end, 1, end + 1
    for side in (end, incidence.mate[end]):
        i = incidence.node[side]
        for other in range(incidence.start[i], incidence.start[i + 1]):
            if other != side and weight[incidence.pair[other]] != 0 and count < len(ends):
                ends[count] = other
                count += 1
                if side == end:
                    near[incidence.neighbour[other]] = stamp
    for k in range(1, count):
        j = incidence.neighbour[ends[k]]
        if incidence.node[ends[k]] != incidence.node[end]:
            for other in range(incidence.start[j], incidence.start[j + 1]):
                fresh = near[incidence.neighbour[other]] == stamp and weight[incidence.pair[other]] != 0
                for m in range(count):
                    fresh &= incidence.pair[ends[m]] != incidence.pair[other]
                if fresh and count < len(ends):
                    ends[count] = other
                    count += 1
    return count


@compiled_step
def _tabulate(
    incidence: Incidence,
    evidence: Evidence,
    own: Floats,
    fitted: Floats,
    weight: Floats,
    ends: Ints,
    ridge: float,
    table: Floats,
) -> None:
    """The normal equations of these pairs, with the pull as the last row and column."""
    count = len(ends)
    for a in range(count):
        pull, precision = conditional(incidence, evidence, own, fitted, weight, ends[a])
        for b in range(count):
            table[a, b] = precision + ridge if a == b else 0.0
            for one in (ends[a], incidence.mate[ends[a]]):
                for other in (ends[b], incidence.mate[ends[b]]):
                    i = incidence.node[one]
                    if a != b and i == incidence.node[other]:
                        first, size = incidence.start[i], incidence.start[i + 1] - incidence.start[i]
                        table[a, b] = evidence.gram[incidence.block[i] + (one - first) * size + other - first]
                        pull += table[a, b] * weight[incidence.pair[other]]
        table[a, count] = table[count, a] = pull
    table[count, count] = 0.0


@compiled_step
def _pivot(table: Floats, count: int, k: int, way: float) -> None:
    """The sweep operator: `way` 1 takes variable k into the regression, and -1 takes it out again."""
    inverse = 1 / table[k, k]
    for a in range(count + 1):
        if a != k:
            factor = table[a, k] * inverse
            for b in range(count + 1):
                table[a, b] -= factor * table[k, b]
    for a in range(count + 1):
        table[a, k] = table[k, a] = way * inverse * table[k, a]
    table[k, k] = -inverse


@compiled_step
def _worth(table: Floats, count: int, k: int, slab: Floats, shares: Floats) -> float:
    """The log Bayes factor of a variable in the regression, with the others' weights free."""
    precision = math.fabs(1 / table[k, k])
    return log_bayes_factor(table[k, count] * precision, precision, slab, shares)
