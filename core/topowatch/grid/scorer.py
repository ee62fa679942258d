"""Which sets of causes the support search should try next."""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.grid.causes import (
    BRANCH_KINDS,
    CHANNEL_KINDS,
    RIVAL_KINDS,
    SWITCHING_KINDS,
    Kind,
    level_gains,
)
from topowatch.grid.comparison import Comparison, Doubt
from topowatch.grid.evidence import GROSS, Evidence, Support
from topowatch.grid.screen import Screen

_TRIED_BRANCHES, _TRIED_RIVALS = 6, 3
_SCREEN_ERROR = 0.1  # the share of its gain by which a linear screen may undersell a cause
_MANY = 6  # more rivals than this are taken together, and not swapped one by one,
_NEEDED = 9.0  # unless they absorb fewer squared standard deviations than this
_BENT = 0.15  # in angle or log magnitude
_UNMOVED = 4.0  # about the gain from finding that a load has not moved after all
_KNOWN_SIZE = 5.0  # about what a closing gains on a free change in the flows
_MOVED_SHARE = 0.2


class GridScorer(Evidence):
    def __init__(self, comparison: Comparison, branch_odds: float) -> None:
        super().__init__(comparison, branch_odds)
        self.allowed: Collection[Kind] = tuple(Kind) if branch_odds else RIVAL_KINDS  # in extensions
        self._entries = {kind: np.flatnonzero(self.causes.kind == kind) for kind in Kind}
        self._identity = self.causes.kind * self.grid.rows.stop + self.causes.subject
        self._gains: dict[Support, list[tuple[float, Support]]] = {}
        doubts = comparison.doubts.copy()
        # With a baseline, only the flow that has moved carries the error of an admittance.
        moved = _MOVED_SHARE**2 if comparison.baseline else 1
        doubts[Doubt.MODEL, self.grid.rows.error :: 2, 0] = moved * comparison.model_variance
        self._doubts = doubts.reshape(len(Doubt), -1)

    def extensions(self, support: Support, floor: float) -> Iterator[Support]:
        if support not in self._gains:
            self._gains[support] = self._promising(support)
        score = self.score(support)
        for gain, entries in self._gains[support]:
            hope = score + gain + _SCREEN_ERROR * max(gain, 0) + 1
            if (
                self.comparison.baseline
                and self.of_kinds(entries, Kind.OPENED)
                == self.of_kinds(support | entries, *BRANCH_KINDS)
                != []
            ):
                hope -= self.log_branch_odds  # a long shot is still worth asking about
            if hope > floor and all(self._kinds[entry] in self.allowed for entry in entries):
                levels = {self._identity[entry] for entry in self.of_kinds(entries, Kind.LEVEL)}
                yield entries.union(entry for entry in support if self._identity[entry] not in levels)

    def droppable(self, support: Support) -> list[int]:
        rivals = support.difference(self.of_kinds(support, *BRANCH_KINDS, Kind.LEVEL))
        if len(rivals) <= _MANY:
            return sorted(support)
        entries = np.array(sorted(rivals))
        cells, slabs = self.causes.cells[entries], self.causes.variance[entries]
        absorbed = (self.screen(support).score.ravel()[cells] * slabs) ** 2 / (
            self._usual.ravel()[cells] + 1e-12
        )
        return sorted(support.difference(entries[absorbed.sum(axis=1) > _NEEDED].tolist()))

    def related(self, one: int, other: int) -> bool:
        if self.comparison.baseline and self.is_watched(one) and self.is_watched(other):
            return False
        return Kind.LEVEL not in (self._kinds[one], self._kinds[other])

    def is_watched(self, entry: int) -> bool:
        """Whether it opens a branch whose buses both have voltage and injection meters."""
        if self._kinds[entry] != Kind.OPENED:
            return False
        ends = self.grid.end_bus.reshape(-1, 2)[self._subjects[entry]]
        return bool(np.isfinite(self.comparison.fixed[[ends, self.grid.rows.injection + ends]]).all())

    def gains(self, support: Support) -> Floats:
        """Per entry: by how much adding it, or changing a level to it, is expected to raise the score."""
        causes, found, links = self.causes, self.screen(support), self.links(support)
        gains, misfit = causes.slab_gains(found.score, found.information), self.fits[support].misfit
        turned = self.comparison.baseline and np.ptp(self.fits[support].state - self.comparison.start) > _BENT
        if (turned or misfit > GROSS * self.readings) and not self.of_kinds(support, *SWITCHING_KINDS):
            # A fit that a wild voltage has bent hides that voltage, which shows plainly where the fit began.
            first, faults = (
                self._screen_at(support, self.comparison.start),
                np.isin(causes.kind, CHANNEL_KINDS),
            )
            plain = causes.slab_gains(first.score, first.information)
            gains[faults] = np.maximum(gains, plain * min(1, misfit / 2 / max(plain.max(), 1)))[faults]
        # A generator that trips lets go of its voltage too.
        held, trips, freed = self._entries[Kind.SETPOINT], self._entries[Kind.TRIP], np.zeros(self.grid.buses)
        np.maximum.at(freed, causes.subject[held], gains[held])
        gains[trips] += freed[causes.subject[trips]]
        blamed = self._entries[Kind.POWER]
        blamed = blamed[causes.subject[blamed] < self.grid.rows.flow]
        gains[blamed] += _UNMOVED * self._believed[causes.subject[blamed]].any(axis=1)
        opening, closing = self._entries[Kind.OPENED], self._entries[Kind.CLOSED]
        # A part that is cut off and stays alive turns away, which no linear outage describes.
        gains[opening] = np.where(links.far_metered, found.loosening, found.opening)[causes.subject[opening]]
        gains[closing] = found.loosening[causes.subject[closing]] + _KNOWN_SIZE
        counts = Counter(self._kinds[entry] for entry in support)
        odds = np.array([self._next_odds(kind, counts[kind]) for kind in Kind])
        gains[causes.restores] += self._log_restoring_odds
        if causes.restores[self.of_kinds(support, *BRANCH_KINDS)].all():
            gains[(causes.kind <= max(BRANCH_KINDS)) & ~causes.restores] += self.log_branch_odds
        gains[self._entries[Kind.SLIP]] = misfit / 2
        for entry in support:
            gains[self._identity == self._identity[entry]] = -np.inf
        gains[self._entries[Kind.LEVEL]] = self._level_gains(support, found)
        return np.nan_to_num(gains + causes.log_odds + odds[causes.kind], nan=-np.inf)

    def _level_gains(self, support: Support, found: Screen) -> Floats:
        causes, entries = self.causes, self._entries[Kind.LEVEL]
        doubt, change, paid = causes.subject[entries], causes.size[entries] - 1, np.zeros(len(entries))
        for entry in self.of_kinds(support, Kind.LEVEL):
            same = doubt == self._subjects[entry]
            change[same] -= causes.size[entry] - 1
            paid[same] = -causes.log_odds[entry]
        gains = level_gains(self._doubts, doubt, change, found.score.ravel(), found.information.ravel())
        # The rows are not independent, so the sum overstates either way.
        return np.where(change == 0, -np.inf, np.where(gains < 0, gains / 3, gains) + paid)

    def _promising(self, support: Support) -> list[tuple[float, Support]]:
        gains = self.gains(support)
        opening = self._entries[Kind.OPENED]
        best = np.r_[_largest(gains, 200), opening[_largest(gains[opening], _TRIED_BRANCHES)]]
        best = np.union1d(best, self._entries[Kind.LEVEL])
        room = dict.fromkeys(Kind, _TRIED_RIVALS) | dict.fromkeys((Kind.OPENED, Kind.LEVEL), _TRIED_BRANCHES)
        found, seen, faults = list[tuple[float, Support]](), Counter[int](), list[int]()
        for entry in best[np.lexsort((best, -gains[best]))].tolist():
            kind, identity = Kind(self._kinds[entry]), int(self._identity[entry])
            # A rival that does not pay changes no branch's odds.
            # The screen is rough about levels, so each gets two tries.
            if seen[identity] > (kind == Kind.LEVEL) or gains[entry] < (-1e3 if kind in BRANCH_KINDS else -1):
                continue
            seen[identity] += 1
            if kind == Kind.POWER and gains[entry] > 3:
                faults.append(entry)
            if room[kind]:
                room[kind] -= 1
                found.append((float(gains[entry]), frozenset([entry])))
        if len(faults) > _MANY:
            found.append((float(gains[faults].sum()), frozenset(faults[: len(faults) // 2])))
        return sorted(found + self._blackouts(support), key=lambda pair: -pair[0])

    def _blackouts(self, support: Support) -> list[tuple[float, Support]]:
        """For each live bus that reads zero, the opening of all its branches at once."""
        dark = np.flatnonzero(self.comparison.summary.dark & self.links(support).live)
        opening, wiring = self._entries[Kind.OPENED], self.grid.wiring
        if not len(dark):
            return []
        ends = np.c_[wiring.source, wiring.target][self.causes.subject[opening]]
        cuts = [(ends == bus).any(axis=1) for bus in dark[:_MANY]]
        cuts.append(np.isin(ends, dark).sum(axis=1) == 1)
        hope = self.fits[support].misfit / 2
        return [(hope, more) for cut in cuts if (more := frozenset(opening[cut].tolist()) - support)]


def _largest(values: Floats, count: int) -> Ints:
    return np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
