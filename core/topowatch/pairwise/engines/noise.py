"""The prior on each node's noise, learned from all nodes.

A node with few responses cannot show its links one by one, so its noise stands in for those that no informed
neighbour has shown. How far it exceeds the usual noise then says how many there are.
"""

from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats

# Variances, relative to the responses' own. The lowest is still well above single precision's rounding.
LEVELS = np.exp(np.arange(np.log(1e-10), np.log(1e4), 0.22))
_HIDDEN = np.array([0, 1, 2, 3, 4, 6, 9, 14, 22, 36, 60.0])  # numbers of unseen links


class NoisePrior(NamedTuple):
    log_prior: Floats  # (2, levels), as the chain takes it
    unseen_links: Floats  # (levels,) the expected number at a node with few responses, given its noise
    usual: float  # the typical informed node's variance


def learn_noise(
    levels: Floats,
    noise: Floats,
    counts: Floats,
    informed: Bools,
    link_variance: float,
    link_spread: float,
    hidden: float,
) -> NoisePrior:
    """`link_variance` is what a median link adds, and `link_spread` the sd of a weight's logarithm.

    `hidden` is the mean number of unseen links at a node that is not informed.
    """
    x, measured = np.log(levels), informed & (counts > 0)
    if measured.any():
        logs = np.sort(np.log(noise[measured]))
        centre = logs[len(logs) // 2]
        scatter = 1.48 * np.sort(np.abs(logs - centre))[len(logs) // 2]
        spread = np.sqrt(scatter**2 + 0.1**2 + 1 / len(logs))
    else:
        centre, spread = (
            np.log(np.quantile(noise[counts > 0], 0.1) if counts.any() else levels[-1] * 1e-6),
            1.5,
        )
    plain = _log_student(x, centre, spread)
    if informed.all():
        return NoisePrior(np.stack([plain, plain]), np.zeros(len(x)), float(np.exp(centre)))

    # A sum of log-normal terms is near log-normal: match its mean and variance.
    each = link_variance * np.exp(2 * link_spread**2)
    log_variance = np.log1p(np.expm1(min(4 * link_spread**2, 4.0)) / _HIDDEN[1:]) + 0.1
    added = np.log(_HIDDEN[1:] * each + levels[0]) - log_variance / 2
    excess = np.log(np.maximum(levels - np.exp(centre), levels * 0.05))
    density = np.exp(-((excess - added[:, None]) ** 2) / (2 * log_variance[:, None]) + x - excess) * (
        x >= centre - spread
    )
    density = np.vstack([np.exp(plain), density + 1e-300])
    chance = (hidden / (1 + hidden)) ** _HIDDEN * np.gradient(_HIDDEN)
    joint = density * (chance / density.sum(axis=1))[:, None]
    marginal = joint.sum(axis=0)
    return NoisePrior(np.stack([np.log(marginal), plain]), _HIDDEN @ joint / marginal, float(np.exp(centre)))


def _log_student(x: Floats, centre: float, spread: float) -> Floats:
    """Heavy tails, so that one noisy sensor is believed."""
    log_density: Floats = -2.5 * np.log1p(((x - centre) / spread) ** 2 / 4)
    return log_density
