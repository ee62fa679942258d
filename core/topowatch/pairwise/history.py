"""The weights that changed links had earlier in the window.

Their old effect is taken off the responses, so the frames before a change still speak for every other link.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats
from topowatch.inference.incidence import pair_ends
from topowatch.pairwise.observed import Observed


class Past(NamedTuple):
    key: int
    weight: float
    until: float  # the position at which the link may first have changed
    settled: float  # and that by which it surely had


@dataclass(frozen=True)
class History:
    entries: tuple[Past, ...] = ()  # oldest first

    def plus(self, entries: list[Past]) -> "History":
        return History((*self.entries, *entries))

    def since(self, position: float) -> "History":
        return History(tuple(past for past in self.entries if past.settled > position))

    def correct(self, observed: Observed, position: Floats) -> Observed:
        if not self.entries:
            return observed
        response, seen, present_from = observed.response.copy(), observed.seen.copy(), dict[int, int]()
        for past in self.entries:
            ends = np.concatenate(pair_ends(np.array([past.key])))
            start, (until, settled) = (
                present_from.get(past.key, 0),
                position.searchsorted([past.until, past.settled]),
            )
            response[ends, start:until] -= (
                past.weight * observed.kernel.design(ends, ends[::-1])[:, start:until]
            )
            seen[ends, until:settled] = False
            if past.weight:
                seen[ends, start:until] &= observed.kernel.known[ends[::-1], start:until]
            present_from[past.key] = max(start, int(settled))
        return replace(observed, response=response * seen, seen=seen, present_from=present_from)
