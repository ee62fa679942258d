"""What an estimator believes. Nodes are indices here; the estimate gives them their ids."""

from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from topowatch.arrays import Floats, Ints


class Caveat(TypedDict):
    code: str
    message: str


@dataclass(frozen=True, eq=False)
class Posterior:
    """Each undirected pair is listed at most once, with `source < target`."""

    source: Ints
    target: Ints
    probability: Floats
    weight: Floats  # given that the link exists
    weight_sd: Floats
    prior_probability: float  # of any one link; pairs that are no likelier may be left out
    noise_sd: Floats  # per node; NaN where there is no response
    improvement: Floats  # per node: how many wrong edges its reply is expected to put right
    ripe: bool = True  # whether enough frames have passed for a reply to identify a node's links
    warnings: list[Caveat] = field(default_factory=list)
    provisional: bool = False  # good enough to choose a request by, but a preview would do better

    @classmethod
    def blank(cls, nodes: int) -> "Posterior":
        ends, values = np.empty(0, np.int64), np.empty(0)
        return cls(
            ends, ends, values, values, values, 0.0, np.full(nodes, np.nan), np.zeros(nodes), ripe=False
        )

    def link(self, source: int, target: int) -> tuple[float, float, float]:
        """A pair's probability, weight and weight_sd; zeros if it is left out."""
        for index in np.flatnonzero((self.source == source) & (self.target == target)):
            return float(self.probability[index]), float(self.weight[index]), float(self.weight_sd[index])
        return 0.0, 0.0, 0.0
