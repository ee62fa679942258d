"""What a link is worth where nodes also move together within a frame.

A hidden cause, or effects that are faster than the sampling, make one node's past help to predict another.
They also correlate the residuals, and about as strongly. So a link is trusted as far as it is stronger than
that correlation could make it. This is Cornfield's argument.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, logit, ndtr

from topowatch.arrays import Floats
from topowatch.narx.confounding.association import Association
from topowatch.narx.confounding.innovations import Innovations

_BOUND = 2.0  # the lagged effect that a correlation within the frame can give, as a multiple of it
_DIRECT = 0.45  # the chance that an effect is direct, where it could have come through another node
# The odds of a direction grow by the first if it has a lagged effect, and the second if that is trusted.
_LAGGED, _TRUSTED = 2.0, 8.0
_LEANING = 0.1  # the power to which a lagged effect that is too weak to count still tilts them
_BY_LEVELS = 0.8  # values go together for more reasons than residuals do
_FAINT = 0.1  # a pair that is less likely is not worth a direction
_MOST = 0.9  # a doubted link stays below this


class Weighed(NamedTuple):
    probability: Floats  # [source, target]
    together: Floats  # [node, node]: that they move together within a frame


def weighed(
    lagged: Floats, strength: Floats, possible: Floats, found: Innovations, levels: Association, cost: float
) -> Weighed:
    """All are [source, target]. `lagged` is the probability that the source's past helps, `strength` its
    effect over the target's noise, and `possible` its prior odds over those of any link.
    """
    either = np.maximum(lagged, lagged.T)
    together = expit(found.evidence - cost * (1 - either))
    np.fill_diagonal(together, 0.0)
    error = 1 / np.sqrt(np.count_nonzero(found.residuals, axis=1).clip(1))

    def within(correlation: Floats) -> Floats:
        bound = _BOUND * correlation / np.sqrt(1 - correlation**2)
        return np.asarray(ndtr((bound - strength) / (_BOUND * error)))

    # An effect can reach the target within a frame through any of the nodes that it moves with.
    _, group = connected_components(together > 0.5, directed=False)
    peers = (group[:, None] == group) & ~np.eye(len(group), dtype=bool)
    reaches = np.maximum(peers, 1 - np.exp(np.log1p(-lagged.clip(max=1 - 1e-9)) @ peers))
    fastest = (found.correlation * (together > 0.5)).max(axis=0)
    doubt = np.maximum(together * within(found.correlation), reaches * within(fastest) * (fastest > 0))

    trusted = lagged * (1 - doubt)
    # Nodes that go together are linked one way, or the other way, or through a hidden cause.
    related = np.maximum(together, _BY_LEVELS * expit(levels.evidence - cost))
    leaning = logit(lagged.clip(1e-6, 0.5))
    odds = possible * (1 + _LAGGED * lagged + _TRUSTED * trusted)
    odds *= np.exp(levels.leaning(related > _FAINT) + _LEANING * (leaning - leaning.T))
    direction = odds / (1 + odds + odds.T)
    direction *= 0.5 + (_MOST - 0.5) * lagged  # going together is never enough to call a link
    doubted = (lagged - trusted) * (1 - together) * _DIRECT
    rest = doubted + (1 - trusted - doubted) * related**2 * direction
    return Weighed(trusted + rest, expit(found.evidence - cost) * ~np.eye(len(lagged), dtype=bool))
