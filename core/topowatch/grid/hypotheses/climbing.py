"""Hill climbing over sets of hypotheses. It knows no family by name.

Long work is a generator, which yields about how long it has taken, so that its caller may do other things.
"""

import math
import weakref
from collections.abc import Collection, Generator
from typing import TypeVar

from topowatch.grid.hypotheses.comparison import Comparison
from topowatch.grid.hypotheses.hypothesis import Support
from topowatch.grid.hypotheses.moves import Depth, Moves, Neighbour
from topowatch.grid.hypotheses.scorer import Scorer

# The settings of effort. Margins are in log posterior.
MARGIN = 5.0  # a change of topology this far below the best is still fitted
DECIDED = 40.0  # a rival that is this far behind, and gaining little, is given up
MOST_PARTS = 8  # that are taken out, besides the changes of topology
_LONG_SHOT = 3.0  # as `MARGIN`, for a change that only adds to the best
_WORK, _LEAST_FITS, _MOST_FITS = 400_000, 300, 900  # buses times fits
_FITS_PER_STEP, _FITS_FAR_BEHIND, _FITS_BESIDE_AREAS = 20, 2, 3
_FITS_PER_RIVAL, _FITS_PER_VIEW = 30, 2
_RELATED = 1.0  # a move that gains less than this by a part's absence has nothing to do with it

Identity = tuple[str, int]
Result = TypeVar("Result")
Work = Generator[float, None, Result]


def fit_s(buses: int, channels: int) -> float:
    """About how long a fit takes. No clock is read, so that a replay does the same."""
    return 2.2e-6 * (150 + buses + channels / 4)


def finished(work: Work[Result]) -> Result:
    while True:
        try:
            next(work)
        except StopIteration as done:
            result: Result = done.value
            return result


def events(support: Support) -> Support:
    return frozenset(one for one in support if one.is_event())


class Climber:
    def __init__(self, case: Comparison, *, topology: bool) -> None:
        """Without `topology`, it only fits the grid as it is believed to be."""
        self.case, self.scorer, self.topology = case, Scorer(case), topology
        # Views refer to their scorer, and Python collects cycles too seldom for so many fits.
        weakref.finalize(self, self.scorer.forget_views)
        self.moves = Moves(self.scorer, topology=topology)
        self._budget = min(max(_WORK // case.grid.buses, _LEAST_FITS), _MOST_FITS)
        self._looks_closely = topology
        self._searched: set[int] = set()  # the buses that have had a closer look in an area of their own
        self._reported = 0
        self._lost: dict[Support, Support] = {}  # by what a move added in vain: what it was added to

    @property
    def best(self) -> Support:
        return self.scorer.best

    @property
    def has_budget(self) -> bool:
        return self.scorer.tried < self._budget

    def placed(self, support: Support) -> Support:
        """Those that may be standing in for a change at some place."""
        return frozenset(one for one in support if one.mimics_topology and one.about)

    def pause(self) -> Work[None]:
        fits = self.scorer.tried + _FITS_PER_VIEW * self.scorer.viewed
        yield (fits - self._reported) * fit_s(self.case.grid.buses, self.case.channels_read)
        self._reported = fits

    def climb(
        self, support: Support, without: Support = frozenset(), topology_only: bool = False
    ) -> Work[Support]:
        """Go uphill. In a challenge, `without` was taken out; its one change of topology stays out."""
        scorer = self.scorer
        limit = min(scorer.tried + (_FITS_PER_RIVAL * len(without) or math.inf), self._budget)
        claims = [one for one in without if one.changes_topology]
        banned = {
            one.identity for one in (claims if len(claims) == 1 else without if len(without) == 1 else ())
        }
        lone_claim = len(without) == 1 and bool(claims)
        usual = self._gains(self.best) if without else {}
        scorer.score(support, self.best if scorer.fits else None)
        first, looked_at = bool(without), set[Support]()
        while scorer.tried < limit:
            yield from self.pause()
            placed = self.placed(support)
            moves = [
                move
                for move in self.moves.ranked(support, Depth.SCREEN)
                for added in [self.placed(move.support) - placed]
                if move.gain > usual.get(added, -math.inf) + _RELATED
                and not (self._searched and self._has_lost(added, support))
                and (
                    all(one.changes_topology for one in added)
                    or not (topology_only or self._is_searched(events(added)))
                )
            ]
            found = self.best_of(support, moves, banned, far_behind=not topology_only, near_misses=False)
            if found == support or without or not looked_at:
                found = self.best_of(support, moves, banned, found)
            # While only levels are moving, a closer look would show what it showed before.
            tuning = found != support and self.placed(found) == placed and placed in looked_at
            plain = any(self._is_plain(support, moved, found) for _, _, moved in moves)
            if self._looks_closely and not topology_only and (first or not (lone_claim or plain or tuning)):
                looked_at.add(placed)
                for depth in (Depth.RIVALS,) if lone_claim else (Depth.RIVALS, Depth.ALL):
                    yield from self.pause()
                    found = self._look_closely(support, depth, banned, found)
            if found == support:  # false hopes may have crowded the levels out
                found = self.best_of(support, [one for one in moves if self.placed(one.support) == placed])
            if found == support or len(placed) > 2 * MOST_PARTS:
                found = self.best_of(support, self._drops(support), banned, found)
            margin = 2 * MARGIN if lone_claim else DECIDED
            if found == support or self._is_hopeless(support, found, margin, 20 if topology_only else 2):
                return found
            support, first = found, False
        return support

    def tune(self, support: Support) -> Work[None]:
        """Climb by the nuisances alone."""
        self.scorer.score(support, self.best)
        while self.has_budget:
            yield from self.pause()
            found = self.nuisance_step(support)
            if found == support or self._is_hopeless(support, found, 2 * MARGIN):
                return
            support = found

    def nuisance_step(self, support: Support) -> Support:
        moves = self.moves.ranked(support, Depth.NUISANCES) + self._drops(support)
        return self.best_of(support, [move for move in moves if events(move.support) == events(support)])

    def best_of(
        self,
        support: Support,
        moves: list[Neighbour],
        banned: Collection[Identity] = (),
        found: Support | None = None,
        *,
        far_behind: bool = True,
        near_misses: bool = True,
    ) -> Support:
        """Fit the moves that could beat what has been found, the most promising first.

        Near misses are the changes of topology that could come close to the best, and so belong to a group.
        """
        scorer, found = self.scorer, support if found is None else found
        score, began = scorer.score(support), scorer.tried
        tried: list[tuple[float, float]] = []  # screened gains, and the real ones
        for gain, error, moved in moves:
            allowed = not any(one.identity in banned for one in moved - support)
            if moved not in scorer.fits:
                best = scorer.score(self.best)
                floor = scorer.score(found) if allowed else best
                needed = floor - error  # by the screen
                if near_misses and any(one.changes_topology for one in support ^ moved):
                    floor = min(floor, best - (_LONG_SHOT if moved > self.best else MARGIN))
                    needed = min(needed, floor - (0.0 if moved > self.best else error))
                # Where the screen has undersold one large change, it will have undersold its twin too.
                kin = (real / screened for screened, real in tried if 0 < gain < 2 * screened < 4 * gain)
                hope = score + gain * max(1.0, max(kin, default=1.0))
                room = _FITS_PER_STEP if hope + error > best - DECIDED or not far_behind else _FITS_FAR_BEHIND
                room = min(room, _FITS_BESIDE_AREAS) if self._searched and not moved < support else room
                if hope <= needed or scorer.tried >= began + room:
                    continue
                reached = scorer.reaches(moved, support, floor)
                if scorer.known(moved) < score:
                    self._lost[self.placed(moved - support)] = support
                if not reached:
                    continue
            tried.append((gain, scorer.score(moved) - score))
            found = moved if allowed and scorer.score(moved) > scorer.score(found) else found
        return found

    def _is_searched(self, part: Support) -> bool:
        return bool(self._searched and part) and all(
            self._searched.issuperset(one.buses(self.case)) for one in part
        )

    def _drops(self, support: Support) -> list[Neighbour]:
        """A fault that no screen speaks against is left to its area."""
        moves, faults = (
            self.moves.drops(support),
            {one for one in events(support) if not one.changes_topology},
        )
        return [
            one
            for one in moves
            if one.gain < math.inf or not self._is_searched(frozenset(faults - one.support))
        ]

    def _look_closely(
        self, support: Support, depth: Depth, banned: Collection[Identity], found: Support
    ) -> Support:
        """These moves are mostly guesses, so one that has lost waits until something changes near it."""
        moves = [
            move
            for move in self.moves.ranked(support, depth)
            if not self._has_lost(move.support - support, support)
        ]
        return self.best_of(support, moves, banned, found)

    def _has_lost(self, added: Support, support: Support) -> bool:
        if (then := self._lost.get(added := self.placed(added))) is None or not added:
            return False
        changed = {bus for one in self.placed(then ^ support) for bus in one.reach(self.case)}
        return all(changed.isdisjoint(one.reach(self.case)) for one in added)

    def _gains(self, support: Support) -> dict[Support, float]:
        """As screened, by what each move adds."""
        moves = self.moves.ranked(support, Depth.SCREEN)
        return {
            added: gain
            for gain, _, moved in moves
            if moved > support and (added := self.placed(moved - support))
        }

    def _is_hopeless(self, support: Support, found: Support, margin: float, steps: float = 2) -> bool:
        """Whether `found` is far behind the best, and so many steps like the last would leave it there."""
        score = self.scorer.score
        behind = score(self.best) - score(found)
        return behind > margin and behind > steps * (score(found) - score(support))

    def _is_plain(self, support: Support, moved: Support, found: Support) -> bool:
        """Whether a move changes the topology, and has gained a fair share of what the best move has."""
        if moved not in self.scorer.fits or not any(one.changes_topology for one in moved - support):
            return False
        score = self.scorer.score
        gained = score(moved) - score(support)
        return moved == found or gained > max(DECIDED, (score(found) - score(support)) / 10)
