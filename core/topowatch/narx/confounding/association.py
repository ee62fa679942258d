"""Which nodes' values go together, and which way round that looks more like cause and effect.

Smooth signals that are read with noise show their links far better in their values than in their changes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.narx.confounding.innovations import FEWEST_FRAMES, SLAB, neighbourhoods, symmetric
from topowatch.narx.selection.draft import Draft
from topowatch.narx.selection.identification import Identification

_MOST_LEANING = 1.0  # log odds
_TELLING = 10.0  # the log likelihood ratio that gives most of that
_SLOW = 0.04  # the product of two autocorrelations below which values say no more than residuals


@dataclass(frozen=True, eq=False)
class Association:
    values: Floats  # (nodes, frames) of unit variance, or zero
    evidence: Floats  # [node, node]: the log Bayes factor for a partial correlation

    def leaning(self, pairs: Bools) -> Floats:
        """[source, target]: log odds for this direction, by Hyvärinen and Smith's likelihood ratio.

        In the right direction, the cause and the effect's residual are further from normal.
        """
        found = np.zeros(pairs.shape)
        for one, other in np.argwhere(np.triu(pairs, 1)):
            x, y = self.values[one], self.values[other]
            slope = x @ y / len(x)
            ratio = len(x) * (_negentropy(x, y - slope * x) - _negentropy(y, x - slope * y))
            found[one, other] = _MOST_LEANING * np.tanh(ratio / _TELLING)
        return found - found.T


def association(problem: Identification, drafts: Mapping[int, Draft]) -> Association:
    count, frames = len(problem.drivers), len(problem.record)
    values = np.zeros((count, frames))
    for node, draft in drafts.items():
        sample = replace(draft.sample, weight=None)
        values[node] = sample.spread_out(sample.standardised(problem.record.filled[node, None])[0][0])
    whole = values @ values.T
    np.fill_diagonal(whole, 1.0)
    # Bartlett's formula: slow series hold fewer independent frames.
    memory = (values[:, 1:] * values[:, :-1]).sum(axis=1).clip(0, 0.95)
    both = np.outer(memory, memory)
    independent = np.count_nonzero(problem.record.depth) * (1 - both) / (1 + both) + 1
    slab = np.log1p(SLAB * independent) / 2
    cost = float(np.median(slab)) + problem.link_cost
    partial = neighbourhoods(whole, np.empty((0, count)), float(np.median(independent)), cost)[1]
    evidence = -independent / 2 * np.log1p(-(symmetric(partial, whole) ** 2)) - slab
    np.fill_diagonal(evidence, -np.inf)
    return Association(
        values * np.sqrt(frames), np.where((both > _SLOW) & (frames >= FEWEST_FRAMES), evidence, -np.inf)
    )


def _negentropy(*series: Floats) -> float:
    """Hyvärinen's approximation, summed."""
    units = [values / (values.std() or 1) for values in series]
    even = [np.logaddexp(u, -u).mean() - np.log(2) - 0.37457 for u in units]
    odd = [(u * np.exp(-u * u / 2)).mean() for u in units]
    return float(79.047 * np.square(even).sum() + 7.4129 * np.square(odd).sum())
