"""What each end of a link says by itself.

The noise is taken to be white. A node's unexplained signal, say from a neighbour that never reports, is not,
and some false link will fit it. The false link's other end then does not bear it out.
"""

import numpy as np
from scipy.special import expit

from topowatch.arrays import Floats, Ints
from topowatch.inference.changepoints import AFTER, BEFORE, FRAME, Series
from topowatch.pairwise.fit import Fit

_LOUD = 3.0  # times the noise variance of a quiet node
_UNSETTLED = 6.0  # times a node's earlier variance
_ATTESTS, _DENIES = 2.0, 4.0  # nats


def bear_out_links(fit: Fit) -> Floats:
    """The probabilities, with a link at a loud node held to what its other end supports."""
    problem = fit.problem
    levels = np.sort(fit.noise[problem.informed & (problem.counts > 0)])
    if (
        not len(levels)
        or not (loud := problem.informed & (fit.noise > _LOUD * levels[len(levels) // 4])).any()
    ):
        return fit.probability
    (incidence, design), weight = fit.links
    residual, precision = fit.residual(problem.observed, *fit.links)
    support = support_for(
        weight[incidence.pair, None] * design, residual[incidence.node], precision[incidence.node]
    )
    pull, own = problem.archive.on_each_end(incidence, weight)
    support += weight[incidence.pair] * (pull - weight[incidence.pair] * own / 2)
    # A loud end need not support the link, but it must not deny it.
    odds = support + np.where(loud[incidence.node], _DENIES, np.log(50 * fit.density))
    judges = loud[incidence.neighbour] & problem.informed[incidence.node]
    probability = fit.probability.copy()
    np.minimum.at(
        probability, fit.keys.searchsorted(incidence.keys[incidence.pair[judges]]), expit(odds[judges])
    )
    return probability


def bear_out_change(fit: Fit, series: Series, ends: Ints, change: Floats, earlier: Floats) -> bool:
    """Whether a change can be believed. `earlier` is the archive's pull and precision at `ends`."""
    problem, nodes, frame = fit.problem, series.incidence.node[ends], int(change[FRAME])
    residual, precision = series.residual[nodes], series.precision[nodes]
    squares = np.minimum(residual**2 * precision * (fit.noise[nodes, None] / fit.usual_noise), 1e4)
    counts, before, after = precision > 0, slice(frame), slice(frame, None)

    def variance(span: slice) -> Floats:
        mean: Floats = (squares[:, span].sum(axis=1) + 2) / (counts[:, span].sum(axis=1) + 2)
        return mean

    # Both ends fit far worse than they did: a state is wrong, as when its sensor freezes.
    if (variance(after) > _UNSETTLED * variance(before)).all():
        return False
    linked = before if change[BEFORE] else after
    weight = change[BEFORE] or change[AFTER]
    support = support_for(weight * series.design[ends, linked], residual[:, linked], precision[:, linked])
    support += change[BEFORE] * (earlier[0] - change[BEFORE] * earlier[1] / 2)
    if (
        counts[:, after].sum(axis=1).min() >= 8
        and counts[:, before].sum(axis=1).min() >= 0.4 * problem.needed
    ):
        return bool(support.min() > 0)

    # An end has few readings. A wrong link that drifts out of step then looks like a change: it leaves
    # something unexplained at the other end, and often has a negative weight.
    clean = (variance(slice(None)) <= 2) | ~problem.informed[nodes]
    long_seen = counts[:, linked].sum(axis=1).max() >= 3 * problem.needed and support.min() > -_ATTESTS
    positive = min(change[BEFORE], change[AFTER]) >= 0
    return bool(clean.all() and positive and (support.min() > _ATTESTS or long_seen))


def support_for(effect: Floats, residual: Floats, precision: Floats) -> Floats:
    """Per row, the log likelihood ratio of an effect that has been taken off the residual, against none."""
    support: Floats = (precision * effect * (residual + effect / 2)).sum(axis=1)
    return support
