"""The probabilities that the user has given single links."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.pairwise.engines.incidence import pair_keys


class LinkPrior(NamedTuple):
    keys: Ints  # sorted
    probability: Floats

    @classmethod
    def of(cls, links: Sequence[tuple[str, str, float]], nodes: Sequence[str]) -> "LinkPrior":
        """A link waits until both of its nodes have reported."""
        index = {node: at for at, node in enumerate(nodes)} if links else {}
        rows = [(index[a], index[b], chance) for a, b, chance in links if a in index and b in index]
        source, target, probability = np.array(rows, float).reshape(-1, 3).T
        keys = pair_keys(source.astype(np.int64), target.astype(np.int64))
        order = keys.argsort()
        return cls(keys[order], probability[order])

    @property
    def forbidden(self) -> Ints:
        return self.keys[self.probability == 0]

    def given(self, keys: Ints) -> Floats:
        """These pairs' probabilities; NaN where the user has given none."""
        if not len(self.keys):
            return np.full(len(keys), np.nan)
        at = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.probability[at], np.nan)

    def odds_factor(self, nodes: int, density: float) -> float:
        """On the odds of the other pairs, among which the links must lie where some are forbidden."""
        if not (forbidden := len(self.forbidden)):
            return 1.0
        pairs = nodes * (nodes - 1) / 2
        chance = min(density * pairs / max(pairs - forbidden, 1), 0.9)
        return chance / (1 - chance) * (1 - density) / density

    def favoured(self, density: float, count: int) -> Ints:
        """The pairs to sample whatever the screen says: the required, and the `count` likeliest others."""
        likeliest = np.argsort(-self.probability, kind="stable")[: count + np.sum(self.probability == 1)]
        return self.keys[likeliest[self.probability[likeliest] > density]]
