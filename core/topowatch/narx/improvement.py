"""Whom to perturb: how many wrong links an experiment on each node is expected to put right."""

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from topowatch.acquisition import decision_improvement
from topowatch.arrays import Floats
from topowatch.narx.model.record import Record

_PUSH = 3.0  # usual steps by which an experiment is taken to move its node
_MOST_FRAMES = 30  # in an experiment
_TYPICAL = 0.3  # a link's effect for a usual step of its source, over the target's noise
_SIZES = _TYPICAL * np.array([-1.5, -1, -0.5, 0.5, 1, 1.5])
_WEAK = 0.2  # the least share of a push that a link is taken to pass on
_TARGETS, _KINDS = np.array([0.4, 1.5, 6.0]), np.array([0.4, 0.45, 0.15])  # idle, usual and hub sources
_UNCALLED = 2.0  # the most log likelihood that speaks for a link which has not been called
_AGAIN = 4.0  # how much less an experiment is worth for each time that it has been done
_PASSED_ON = 0.5  # what moving a node through another is worth, as their effects are then hard to tell apart


def perturbation_improvement(
    record: Record, probability: Floats, weight: Floats, weight_sd: Floats, noise_sd: Floats
) -> Floats:
    """Per node. The matrices are [source, target].

    Holding a source d from its usual value for m frames moves a target by weight * d, which is
    weight * d * sqrt(m) / noise standard errors. That settles the source's links, and moves its
    targets in turn.
    """
    frames = min(float(np.median([stop - start for start, stop in record.spans])), _MOST_FRAMES)
    # Steps within a series show a node's own movement, and not what experiments did to it.
    free = ~record.held & record.known
    steps = np.abs(np.diff(record.filled)) * (free[:, 1:] & free[:, :-1] & (record.depth[1:] > 0))
    usual = np.sqrt((steps**2).sum(axis=1) / np.count_nonzero(steps, axis=1).clip(1))
    unit = np.nan_to_num(usual[:, None] / (noise_sd + 1e-100)).clip(max=1e6)
    effect, error = weight * unit, weight_sd * unit
    chance = _chance(probability, effect, error)
    separation = np.maximum(effect, _TYPICAL * (unit > 0)) * _PUSH * np.sqrt(frames)
    gain = decision_improvement(chance, separation) * (probability % 1 > 0)
    # A link that is not called yet is gained whole, however likely it seems here.
    gain += np.maximum(2 * chance - 1, 0) * (probability < 0.5)
    np.fill_diagonal(gain, 0.0)
    moves = chance * np.minimum(np.maximum(weight * usual[:, None] / (usual + 1e-100), _WEAK), 1)
    np.fill_diagonal(moves, 0.0)
    own = gain.sum(axis=1)
    found: Floats = (own + _PASSED_ON * np.minimum(2 * (moves + moves @ moves), 1) @ own) * (own > 0)
    return found / (1 + _AGAIN * record.held.sum(axis=1) / frames)


def _chance(probability: Floats, effect: Floats, error: Floats) -> Floats:
    """That an experiment finds each link.

    A short recording shows few links, so its posterior expects few more, and never rules a faint one out.
    Here a link that is not called has a typical size instead, and a source with several hints may be a hub.
    """
    sizes, possible = (
        _SIZES[:, None, None],
        (probability > 0) & (error > 0) & ~np.eye(len(effect), dtype=bool),
    )
    hint = logsumexp((sizes * effect - sizes**2 / 2) / (error**2 + 1e-18), axis=0) - np.log(len(sizes))
    called = logit(probability.clip(0.5, 1 - 1e-6)) + _UNCALLED
    evidence = np.where(probability < 0.5, np.minimum(hint, _UNCALLED), called) * possible
    rate = (_TARGETS / (len(effect) + _TARGETS))[:, None, None]
    kinds = np.logaddexp(np.log1p(-rate), np.log(rate) + evidence).sum(axis=2) + np.log(_KINDS)[:, None]
    chance = (softmax(kinds, axis=0)[:, :, None] * expit(logit(rate) + evidence)).sum(axis=0)
    return np.where(possible & (probability < 0.5), chance, probability)
