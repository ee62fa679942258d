"""Buses that cannot be seen, as rivals to the links around them.

To the other buses, an absent one with links y_i looks exactly like links y_i y_j / sum(y) among its
neighbours (Kron's reduction), with its injection shared among them. A limit is the most that each pair's
probability may be, as (buses, buses).
"""

from itertools import combinations

import numpy as np
from scipy.special import expit

from topowatch.admittance.graph import Graph, Observations
from topowatch.arrays import Bools, Floats

DOUBTED = 0.85
_IN_TRIANGLE = 0.6  # a star of three can always stand in for a triangle
_IN_STAR = 0.3
_STAR_ODDS = 0.1  # that a triangle is the star of an absent bus with no injection
_TETRAD = 0.25  # how far, in the logarithm, two products of admittances may differ and be the same
_FIRM_Z = 7.0
_RESOLVED = 2.0  # times the noise's share of the variance of a difference in voltage


def star_limit(graph: Graph) -> Floats:
    """Doubt each clique of four in which y_ab y_cd = y_ac y_bd, as in a reduced star and seldom by chance."""
    linked, series = graph.linked, graph.matrix
    limit = np.ones(linked.shape)
    for a, b in graph.ends.T:
        for c, d in combinations(np.flatnonzero(linked[a] & linked[b] & (np.arange(len(linked)) > b)), 2):
            if linked[c, d]:
                products = series[[a, a, a], [b, c, d]] * series[[c, b, b], [d, d, c]]
                if np.abs(np.log(np.abs(products / np.roll(products, 1)))).min() < _TETRAD:
                    limit[np.ix_([a, b, c, d], [a, b, c, d])] = _IN_STAR
    return limit


def delta_limit(graph: Graph, weight_sd: Floats) -> Floats:
    """Doubt each triangle whose equivalent star would look more like the grid's other links than it does.

    The sides are about a third as strong as the arms, and one may have a negative resistance. Admittances
    are taken as log-normal, and in logarithms the star-delta transform has a Jacobian of 1.
    """
    linked, series, limit = graph.linked, -graph.matrix, np.ones(weight_sd.shape)
    if not len(graph.series):
        return limit
    usual, spread = np.log(np.abs(graph.series)).mean(), np.log(np.abs(graph.series)).var() + 0.01
    for a, b in graph.ends.T:
        for c in np.flatnonzero(linked[a] & linked[b] & (np.arange(len(linked)) > b)):
            pairs = [a, a, b], [b, c, c]
            sides = series[pairs]
            arms = sides @ np.roll(sides, 1) / sides
            misfit = ((np.log(np.abs([sides, arms])) - usual) ** 2).sum(axis=1) / (2 * spread)
            active = (sides.real < -_FIRM_Z * weight_sd[pairs]).any()
            real = 0.0 if active else expit(misfit[1] - misfit[0] - np.log(_STAR_ODDS))
            limit[pairs] = np.minimum(limit[pairs], max(real, _IN_TRIANGLE))
    return limit


def triangle_limit(graph: Graph, suspect: Bools) -> Floats:
    """Doubt the triangles with a corner at which an absent bus's injection may be showing."""
    linked = graph.linked
    cornered = (linked * suspect) @ linked | (linked @ linked & (suspect[:, None] | suspect))
    return np.where(cornered, _IN_TRIANGLE, 1.0)


def shortcut_limit(graph: Graph, weight: Floats, weight_sd: Floats) -> Floats:
    """Doubt a loosely fixed link beside a path of two: a small error at the middle bus can cause one."""
    return np.where(graph.linked @ graph.linked & (weight < _FIRM_Z * weight_sd), DOUBTED, 1.0)


def lacks_an_injection(data: Observations, graph: Graph) -> bool:
    """Whether the currents fail to sum to zero by about a bus's worth, and by more than sensors would.

    The fit takes that for noise in every current, since no link can alter the sum.
    """
    moving = data.metered & ~data.idle
    imbalance = graph.noise.current[moving].sum()
    by_sensors = np.median(graph.noise.voltage) * np.maximum(data.power[moving], 1).sum()
    return bool(
        data.metered.all() and imbalance > max(0.1 * np.median(data.variance[moving]), 10 * by_sensors)
    )


def unresolved(data: Observations, graph: Graph) -> Bools:
    """The buses with no injection whose voltage differs from another such bus's by little but noise.

    Either could be the end of the other's links, so each is as good as hidden.
    """
    noise = graph.noise.voltage[:, None] + graph.noise.voltage
    return np.asarray(data.idle & (data.idle & (data.distance < _RESOLVED * noise)).any(axis=1))
