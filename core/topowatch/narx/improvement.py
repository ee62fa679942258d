"""Whom to perturb: how many wrong links an experiment on each node is expected to put right."""

import numpy as np

from topowatch.acquisition import decision_improvement
from topowatch.arrays import Floats
from topowatch.narx.model.record import Record

_PUSH = 3.0  # usual steps by which an experiment is taken to move its node
_MOST_FRAMES = 30  # in an experiment
_TYPICAL = 0.3  # a link's effect for a usual step of its source, over the target's noise
_OPEN = 2.0  # standard errors: a typical link that would be no larger cannot have shown yet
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
    # The posterior's slab narrows with the evidence, so it never rules a link out. A typical link's does.
    still_open = np.minimum(_OPEN * error / _TYPICAL, 1)
    chance = np.where(
        probability < 0.5, probability * (still_open + (1 - still_open) * probability), probability
    )
    separation = np.maximum(effect, _TYPICAL * (unit > 0)) * _PUSH * np.sqrt(frames)
    gain = decision_improvement(chance, separation) * (probability % 1 > 0)
    np.fill_diagonal(gain, 0.0)
    moves = probability * np.minimum(weight * usual[:, None] / (usual + 1e-100), 1)
    np.fill_diagonal(moves, 0.0)
    own = gain.sum(axis=1)
    found: Floats = (own + _PASSED_ON * np.minimum(2 * (moves + moves @ moves), 1) @ own) * (own > 0)
    return found / (1 + _AGAIN * record.held.sum(axis=1) / frames)
