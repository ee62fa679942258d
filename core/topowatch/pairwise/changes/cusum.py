"""The cheap test that every frame passes: has anything stopped fitting?

Page's CUSUM, for each node's residual growing and for each link being cut. An alarm only calls for a solve.
"""

import msgspec
import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.pairwise.corroboration import support_for
from topowatch.pairwise.fit import GraphFit
from topowatch.pairwise.observed import Observed

_ALARM = 11.0  # nats
_MOST_PER_READING = 3.0


class Cusum(msgspec.Struct, array_like=True):
    """The last fit, and the evidence against it since."""

    keys: Ints
    weight: Floats
    cut: Floats  # per link: the evidence that it is gone
    offset: Floats
    noise: Floats
    louder: Floats  # per node: the evidence that its residual has grown

    @classmethod
    def blank(cls) -> "Cusum":
        return cls(np.empty(0, np.int64), *np.empty((5, 0)))

    @property
    def nodes(self) -> int:
        """How many the last fit had."""
        return len(self.noise)

    def expecting(self, fit: GraphFit) -> "Cusum":
        keys = fit.links[0].incidence.keys
        _, old, new = np.intersect1d(self.keys, keys, assume_unique=True, return_indices=True)
        cut = np.zeros(len(keys))
        cut[new] = self.cut[old]
        louder = np.r_[self.louder, np.zeros(len(fit.noise) - self.nodes)]
        noise = fit.noise.copy()
        for node in fit.hidden:  # its angle in a new frame is not known, so its effect counts as noise
            noise[node.neighbours] += np.nanmean(node.effect**2, axis=1)
        return Cusum(keys, fit.links[1], cut, fit.offset, noise, louder)

    def alarmed(self, observed: Observed) -> bool:
        """Take the frames in `observed`, which are newer than the fit."""
        keys, weight = self.keys, self.weight
        incidence, design = candidates = observed.candidates(keys)
        residual, precision = observed.unexplained(candidates, weight, self.offset, self.noise)
        # The log likelihood ratio of four times the variance.
        louder = np.minimum(0.375 * precision * residual**2 - np.log(2) * (precision > 0), _MOST_PER_READING)
        effect = weight[incidence.pair, None] * design
        absent = -support_for(effect, residual[incidence.node], precision[incidence.node])
        cut = np.bincount(incidence.pair, absent.clip(max=_MOST_PER_READING * design.shape[1]), len(keys))
        self.louder = np.clip(self.louder + louder.sum(axis=1), 0, _ALARM + 2)
        self.cut = np.clip(self.cut + cut, 0, _ALARM + 2)
        return bool(self.louder.max() > _ALARM or self.cut.max(initial=0) > _ALARM)
