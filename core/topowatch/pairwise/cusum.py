"""The cheap test that every frame passes: has anything stopped fitting?

Page's CUSUM, for each node's residual growing and for each link being cut. An alarm only calls for a solve.
"""

from typing import Any

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.pairwise.corroboration import support_for
from topowatch.pairwise.fit import GraphFit
from topowatch.pairwise.observed import Observed

_ALARM = 11.0  # nats
_MOST_PER_READING = 3.0


class Cusum:
    def __init__(self) -> None:
        self._keys: Ints = np.empty(0, np.int64)
        self._weight: Floats = np.empty(0)
        self._links: Floats = np.empty(0)  # the evidence of a cut
        self._offset: Floats = np.empty(0)
        self._noise: Floats = np.empty(0)
        self._nodes: Floats = np.empty(0)  # the evidence of a louder residual

    @property
    def nodes(self) -> int:
        """How many the last fit had."""
        return len(self._noise)

    def expect(self, fit: GraphFit) -> None:
        keys = fit.links[0].incidence.keys
        _, old, new = np.intersect1d(self._keys, keys, assume_unique=True, return_indices=True)
        links = np.zeros(len(keys))
        links[new] = self._links[old]
        self._keys, self._weight, self._links = keys, fit.links[1], links
        self._offset, self._noise = fit.offset, fit.noise
        self._nodes = np.r_[self._nodes, np.zeros(self.nodes - len(self._nodes))]

    def alarmed(self, observed: Observed) -> bool:
        """Take the frames in `observed`, which are newer than the fit."""
        keys, weight = self._keys, self._weight
        incidence, design = candidates = observed.candidates(keys)
        residual, precision = observed.unexplained(candidates, weight, self._offset, self._noise)
        # The log likelihood ratio of four times the variance.
        louder = np.minimum(0.375 * precision * residual**2 - np.log(2) * (precision > 0), _MOST_PER_READING)
        effect = weight[incidence.pair, None] * design
        absent = -support_for(effect, residual[incidence.node], precision[incidence.node])
        cut = np.bincount(incidence.pair, absent.clip(max=_MOST_PER_READING * design.shape[1]), len(keys))
        self._nodes = np.clip(self._nodes + louder.sum(axis=1), 0, _ALARM + 2)
        self._links = np.clip(self._links + cut, 0, _ALARM + 2)
        return bool(self._nodes.max() > _ALARM or self._links.max(initial=0) > _ALARM)

    def memory(self) -> list[Any]:
        return [self._keys, self._weight, self._links, self._offset, self._noise, self._nodes]

    def recall(self, memory: list[Any]) -> None:
        self._keys, self._weight, self._links, self._offset, self._noise, self._nodes = memory
