"""Expected improvement: how many wrong edges each node's reply would put right."""

import numpy as np
import scipy

from topowatch.acquisition import decision_improvement
from topowatch.arrays import Bools, Floats
from topowatch.options import Options
from topowatch.pairwise.changes.scan import ChangeScan
from topowatch.pairwise.engines.changepoints import AFTER, BEFORE, FRAME, LOG_ODDS, LONE_LOG_ODDS
from topowatch.pairwise.engines.incidence import pair_ends
from topowatch.pairwise.fit import GraphFit
from topowatch.pairwise.kernels import kernel_for
from topowatch.pairwise.observed import Observed
from topowatch.posterior import Posterior
from topowatch.tracking.estimator import Readings

# A missed change costs far more than a question, so one is looked into long before it would be announced.
_SUSPICION = np.log(300.0)
_CHANGE_WORTH = 4.0  # in wrong edges
_UNWATCHED = 0.3  # the doubt about a link when neither end has given a response for a while
_WATCH = 3  # that while, in multiples of the frames needed


def improvement(fit: GraphFit, scan: ChangeScan | None, unseen: Bools) -> Floats:
    """`unseen` marks the (nodes, frames) whose responses a reply would bring."""
    dataset, nodes = fit.dataset, len(unseen)
    if not unseen.any():
        return np.zeros(nodes)
    precision = (
        unseen / np.where(dataset.informed, fit.noise, np.minimum(fit.noise, fit.usual_noise))[:, None]
    )
    enough = np.minimum(unseen.sum(axis=1) / (0.6 * min(dataset.needed, unseen.shape[1])), 1)
    gain: Floats = fit.unseen_links * enough * _attraction(fit)

    incidence, design = dataset.observed.candidates(fit.keys)
    separation = np.abs(fit.weight[incidence.pair]) * np.sqrt(
        (design**2 * precision[incidence.node]).sum(axis=1)
    )
    settles = decision_improvement(fit.probability[incidence.pair], separation)
    watched = dataset.observed.seen[:, -_WATCH * dataset.needed :].sum(axis=1) > 0
    unwatched = ~(watched[incidence.node] | watched[incidence.neighbour]) * enough[incidence.node]
    gain += np.bincount(
        incidence.node, settles + _UNWATCHED * unwatched * fit.probability[incidence.pair], nodes
    )

    if scan is not None:
        incidence, design = scan.candidates
        found = scan.found[:, incidence.pair]
        after = np.arange(unseen.shape[1]) >= found[FRAME, :, None]
        energy = (design**2 * after * precision[incidence.node]).sum(axis=1)
        # A change that is likely but not yet sure enough to announce is as open as any question can be.
        chance = np.minimum(
            scipy.special.expit(np.logaddexp(found[LOG_ODDS], found[LONE_LOG_ODDS] + _SUSPICION)), 0.5
        )
        settles = decision_improvement(chance, np.abs(found[AFTER] - found[BEFORE]) * np.sqrt(energy))
        gain += _CHANGE_WORTH * np.bincount(incidence.node, settles, nodes)
    return gain


def _attraction(fit: GraphFit) -> Floats:
    """What a node's known links say of its unknown ones, where it has few responses to say more.

    Where degrees vary widely, many known links mark a hub. In a mesh they mean that few are left.
    """
    informed, nodes = fit.dataset.informed, len(fit.noise)
    if informed.sum() < 3 or informed.all():
        return np.ones(nodes)
    degree = np.bincount(np.concatenate(pair_ends(fit.keys)), np.tile(fit.probability >= 0.5, 2), nodes)
    known = degree.astype(int)
    total = np.arange(min(2 * known.max() + 20, nodes))
    # The informed nodes' degrees, smoothed, and a heavy tail in case no hub has been met yet.
    bumps = np.exp(-(((np.log1p(total) - np.log1p(known[informed, None])) / 0.12) ** 2) / 2)
    tail = np.maximum(total, 1) ** -2.5 * np.where(total, 1, 0.1)
    chance = (bumps / bumps.sum(axis=1, keepdims=True)).sum(axis=0) + 3 * tail / tail.sum()
    # Each of a node's links is known already if its other end is informed.
    shown = np.arange(known[~informed].max() + 1)[:, None]
    given_shown = (
        chance * scipy.special.comb(total, shown) * (1 - informed.mean()) ** np.maximum(total - shown, 0)
    )
    left = ((given_shown * (total - shown)).sum(axis=1) / given_shown.sum(axis=1) + 0.01)[
        np.where(informed, 0, known)
    ]
    # Links cluster, so those of a neighbour are the likelier to be shown by later replies anyway.
    left *= np.where(known > 0, 0.75, 1.0)
    attraction: Floats = (left / left[~informed].mean()) ** (1 / (1 + fit.dataset.counts))
    return attraction


def misfit(options: Options, readings: Readings, posterior: Posterior) -> tuple[Floats, Floats]:
    """Each node's residual norm, and the norm of its predictive sd, for eq. 14 of Wan et al."""
    observed = Observed.of(kernel_for(options, readings.values[:-1]), readings.values[-1])
    source, target = np.r_[posterior.source, posterior.target], np.r_[posterior.target, posterior.source]
    design = observed.kernel.design(source, target) * observed.seen[source]
    mean = posterior.probability * posterior.weight
    variance = np.tile(posterior.probability * (posterior.weight**2 + posterior.weight_sd**2) - mean**2, 2)
    residual = observed.response.copy()
    np.subtract.at(residual, source, np.tile(mean, 2)[:, None] * design)
    spread = np.bincount(source, variance.clip(0) * (design**2).sum(axis=1), len(residual))
    return np.linalg.norm(residual, axis=1), np.sqrt(spread)
