"""The weights that changed links had earlier in the window.

Their old effect is taken off the responses, so the frames before a change still speak for every other link.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats
from topowatch.pairwise.engines.incidence import pair_ends
from topowatch.pairwise.observed import Observed


class FormerWeight(NamedTuple):
    key: int
    weight: float
    until: float  # the position at which the link may first have changed
    at: float  # that at which it most likely did
    settled: float  # and that by which it surely had


@dataclass(frozen=True)
class LinkHistory:
    entries: tuple[FormerWeight, ...] = ()  # oldest first

    def plus(self, entries: list[FormerWeight]) -> "LinkHistory":
        return LinkHistory((*self.entries, *entries))

    def since(self, position: float) -> "LinkHistory":
        return LinkHistory(tuple(past for past in self.entries if past.settled > position))

    def incidents(self, position: Floats) -> Counter[int]:
        """How many links changed at each frame. One whose time is vague joins a sharper one that it spans."""
        counts: Counter[int] = Counter()
        for past in sorted(self.entries, key=lambda past: past.settled - past.until):
            until, at, settled = position.searchsorted([past.until, past.at, past.settled]).tolist()
            if at < len(position):
                counts[next((frame for frame in counts if until <= frame <= settled), at)] += 1
        return counts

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
