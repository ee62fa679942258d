"""What each end of a link says by itself.

The noise is taken to be white. A node's unexplained signal, say from a neighbour that never reports, is not,
and some false link will fit it. The false link's other end then does not bear it out.
"""

import numpy as np
import scipy

from topowatch.arrays import Bools, Floats, Ints
from topowatch.pairwise.engines.changepoints import AFTER, BEFORE, FRAME, Series
from topowatch.pairwise.fit import GraphFit

_LOUD = 3.0  # times the noise variance of a quiet node
_UNSETTLED = 6.0  # times a node's earlier variance
_ATTESTS, _DENIES = 2.0, 4.0  # nats
_SPARE_FRAMES = 10  # beyond one for each link, to tell the noise by


def corroborate_links(fit: GraphFit) -> Floats:
    """The probabilities, with a link at a loud node held to what its other end supports."""
    dataset = fit.dataset
    levels = np.sort(fit.noise[dataset.informed & (dataset.counts > 0)])
    if (
        not len(levels)
        or not (loud := dataset.informed & (fit.noise > _LOUD * levels[len(levels) // 4])).any()
    ):
        return fit.probability
    (incidence, design), weight = fit.links
    residual, precision = fit.residual
    support = support_for(
        weight[incidence.pair, None] * design, residual[incidence.node], precision[incidence.node]
    )
    pull, own = dataset.archive.on_each_end(incidence, weight)
    support += weight[incidence.pair] * (pull - weight[incidence.pair] * own / 2)
    # A loud end need not support the link, but it must not deny it.
    odds = support + np.where(loud[incidence.node], _DENIES, np.log(50 * fit.density))
    judges = loud[incidence.neighbour] & dataset.informed[incidence.node]
    probability = fit.probability.copy()
    np.minimum.at(
        probability,
        fit.keys.searchsorted(incidence.keys[incidence.pair[judges]]),
        scipy.special.expit(odds[judges]),
    )
    if not dataset.observed.kernel.equal_weights:
        for node in np.flatnonzero(loud):
            ends = slice(incidence.start[node], incidence.start[node + 1])
            pairs = incidence.pair[ends]
            disowned = _disowned(weight[pairs, None] * design[ends], residual[node], precision[node])
            probability[fit.keys.searchsorted(incidence.keys[pairs[disowned]])] = fit.density
    return probability


def _disowned(effects: Floats, residual: Floats, precision: Floats) -> Bools:
    """The links that a loud node's own response has no use for, if it fits well with the others alone.

    A node that moves like an absent hub is given all of the hub's links. They make it so loud that it can
    deny none of them by itself.
    """
    size, frames = len(effects), np.count_nonzero(precision)
    if size < 2 or frames < size + _SPARE_FRAMES:
        return np.zeros(size, bool)
    design, left = (
        np.c_[effects.T, np.ones(len(residual))] * np.sqrt(precision[:, None]),
        residual * np.sqrt(precision),
    )
    inverse = np.linalg.inv(design.T @ design + 1e-6 * np.eye(size + 1))
    step = inverse @ (design.T @ left)
    variance = np.sum((left - design @ step) ** 2) / (frames - size - 1)
    share, sd = 1 + step[:size], np.sqrt(variance * inverse.diagonal()[:size])  # of each link's weight
    # A sensor that is stuck or wrongly scaled upholds no link, and then has no say.
    credible = _LOUD * variance < left @ left / frames and ((np.abs(share - 1) < 0.3) & (sd < 0.2)).any()
    disowned: Bools = credible & ((0.5 - share) / sd**2 > _DENIES) & (np.abs(share) < 3 * sd + 0.1)
    return disowned


def corroborate_change(fit: GraphFit, series: Series, ends: Ints, change: Floats, earlier: Floats) -> bool:
    """Whether a change can be believed. `earlier` is the archive's pull and precision at `ends`."""
    dataset, nodes, frame = fit.dataset, series.incidence.node[ends], int(change[FRAME])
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
        and counts[:, before].sum(axis=1).min() >= 0.4 * dataset.needed
    ):
        return bool(support.min() > 0)

    # An end has few readings. A wrong link that drifts out of step then looks like a change: it leaves
    # something unexplained at the other end, and often has a negative weight.
    clean = (variance(slice(None)) <= 2) | ~dataset.informed[nodes]
    long_seen = counts[:, linked].sum(axis=1).max() >= 3 * dataset.needed and support.min() > -_ATTESTS
    positive = min(change[BEFORE], change[AFTER]) >= 0
    return bool(clean.all() and positive and (support.min() > _ATTESTS or long_seen))


def support_for(effect: Floats, residual: Floats, precision: Floats) -> Floats:
    """Per row, the log likelihood ratio of an effect that has been taken off the residual, against none."""
    support: Floats = (precision * effect * (residual + effect / 2)).sum(axis=1)
    return support
