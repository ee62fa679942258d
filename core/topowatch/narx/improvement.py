"""Whom to perturb: how many wrong links an experiment on each node is expected to put right."""

import numpy as np

from topowatch.acquisition import decision_improvement
from topowatch.arrays import Floats
from topowatch.narx.model.record import Record

_PUSH = 3.0  # standard deviations by which an experiment is taken to move its node
_MOST_FRAMES = 30  # in an experiment
_FAINT = 2.0  # the standard score of a link that is there but has not shown


def perturbation_improvement(
    record: Record, probability: Floats, weight: Floats, weight_sd: Floats, noise_sd: Floats
) -> Floats:
    """Per node. The matrices are [source, target].

    Holding a source d from its usual value for m frames moves a target by weight * d, which is
    weight * d * sqrt(m) / noise standard errors. A node that has been held gains less from being held again,
    since a link that did not show then must be weak.
    """
    frames = min(float(np.median([stop - start for start, stop in record.spans])), _MOST_FRAMES)
    # Steps within a series show a node's own movement, and not what experiments on others did to it.
    free = ~record.held & record.known
    steps = np.abs(np.diff(record.filled)) * (free[:, 1:] & free[:, :-1] & (record.depth[1:] > 0))
    usual = np.sqrt((steps**2).sum(axis=1) / np.count_nonzero(steps, axis=1).clip(1))
    size = np.maximum(weight, _FAINT * weight_sd) * _PUSH * usual[:, None]
    separation = np.nan_to_num(size * np.sqrt(frames) / (noise_sd + 1e-300), posinf=0).clip(max=10)
    gain = decision_improvement(probability, separation) * (probability > 0) * (probability < 1)
    np.fill_diagonal(gain, 0.0)
    found: Floats = gain.sum(axis=1) / (1 + record.held.sum(axis=1) / frames * 4)
    return found
