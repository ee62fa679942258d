"""The cheap test that every frame passes: has anything stopped fitting?

Page's CUSUM, for each node's residual growing and for each link being cut. An alarm only calls for a solve.
"""

import numpy as np

from topowatch.pairwise.fit import Fit
from topowatch.pairwise.observed import Observed
from topowatch.pairwise.witness import support_for

_ALARM = 11.0  # nats
_MOST_PER_READING = 3.0


class Detector:
    def __init__(self) -> None:
        self._nodes = np.empty(0)
        self._links = np.empty(0)
        self._keys = np.empty(0, np.int64)

    def alarmed(self, fit: Fit, observed: Observed) -> bool:
        """Take the frames in `observed`, which are newer than the fit."""
        keys, weight = fit.links[0].incidence.keys, fit.links[1]
        self._follow(keys, observed.nodes)
        incidence, design = candidates = observed.candidates(keys)
        residual, precision = fit.residual(observed, candidates, weight)
        # The log likelihood ratio of four times the variance.
        louder = np.minimum(0.375 * precision * residual**2 - np.log(2) * (precision > 0), _MOST_PER_READING)
        effect = weight[incidence.pair, None] * design
        absent = -support_for(effect, residual[incidence.node], precision[incidence.node])
        cut = np.bincount(incidence.pair, absent.clip(max=_MOST_PER_READING * design.shape[1]), len(keys))
        self._nodes = np.clip(self._nodes + louder.sum(axis=1), 0, _ALARM + 2)
        self._links = np.clip(self._links + cut, 0, _ALARM + 2)
        return bool(self._nodes.max() > _ALARM or self._links.max(initial=0) > _ALARM)

    def _follow(self, keys: np.ndarray, nodes: int) -> None:
        if keys is not self._keys:
            _, old, new = np.intersect1d(self._keys, keys, assume_unique=True, return_indices=True)
            links = np.zeros(len(keys))
            links[new] = self._links[old]
            self._keys, self._links = keys, links
            self._nodes = np.r_[self._nodes, np.zeros(nodes - len(self._nodes))]
