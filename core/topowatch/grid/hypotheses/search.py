"""The search for the likeliest sets of hypotheses. It knows no family by name.

It climbs by the moves that the families' screens propose. Greedy adding would keep its early mistakes, so
each part of the best set is then taken out, and the search climbs again without it.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

from topowatch.grid.hypotheses import branches, buses, devices, operation, sensors
from topowatch.grid.hypotheses.comparison import Comparison
from topowatch.grid.hypotheses.hypothesis import Hypothesis, Move, Support, View, in_order
from topowatch.grid.hypotheses.scorer import Scorer

FAMILIES: tuple[type[Hypothesis], ...] = (
    branches.Opened,
    branches.Closed,
    branches.ClosedUnseen,
    branches.OpenAllAlong,
    branches.Altered,
    branches.Added,
    buses.Split,
    buses.Blackout,
    buses.Unexplained,
    operation.LoadChange,
    operation.GenerationChange,
    operation.SetpointChange,
    operation.ShuntSwitched,
    operation.TapMoved,
    operation.UnitsOff,
    operation.Trip,
    operation.Level,
    sensors.BadChannel,
    sensors.ZeroChannel,
    sensors.ClockFault,
    devices.FalseDevice,
)

# The settings of effort.
MARGIN = 5.0  # in log posterior: a change of topology this far below the best is still fitted
_LONG_SHOT = 3.0  # the same, for one that only adds to the best
_WORK, _LEAST_FITS, _MOST_FITS = 400_000, 300, 900  # buses times fits
_FITS_PER_STEP, _FITS_FAR_BEHIND = 20, 2
_FITS_PER_RIVAL = 30
_RUNNERS_UP = 2
_SIGNIFICANT = 12.0  # in log posterior: less cannot be hiding a change of topology
_MOST_PARTS = 8  # that are taken out, besides the changes of topology
_BEATEN = 20.0
_DECIDED = 40.0  # a rival that is this far behind, and gaining little, is given up

Identity = tuple[str, int]


class Neighbour(NamedTuple):
    """Where a move leads."""

    gain: float  # as screened, with the prior
    error: float  # by how much that may fall short
    support: Support


class Depth(Enum):
    """How hard the families look."""

    NUISANCES = auto()  # the screens of those that are no events
    SCREEN = auto()
    RIVALS = auto()
    ALL = auto()


def _proposed(family: type[Hypothesis], view: View, depth: Depth) -> Iterable[Move]:
    if depth is Depth.NUISANCES and family.is_event():
        return ()
    return {Depth.RIVALS: family.close_look, Depth.ALL: family.joint_moves}.get(depth, family.screen)(view)


def _events(support: Support) -> Support:
    return frozenset(one for one in support if one.is_event())


class Progress(NamedTuple):
    """Where a search has got to, so that one on more of the same readings can go on from there."""

    best: Support = frozenset()
    summits: Mapping[Support, Support] = {}  # by each part that was challenged: the best without it
    standing: Support = frozenset()  # nuisances that earlier searches have challenged


class Search:
    def __init__(self, case: Comparison, start: Progress, *, topology: bool = True) -> None:
        """Without `topology`, it only fits the grid as it is believed to be."""
        self.case, self.scorer, self.best = case, Scorer(case), start.best
        self._families = [family for family in FAMILIES if topology or not family.changes_topology]
        self._budget = min(max(_WORK // case.grid.buses, _LEAST_FITS), _MOST_FITS)
        self._moves: dict[tuple[Support, Depth], list[Neighbour]] = {}
        self._joint, self._summits = topology, dict[Support, Support]()
        self._climb(self.best)
        for part, summit in start.summits.items():  # a challenge that failed badly need not be made again
            if part <= self.best and self._placed(self.best) >= _events(start.best):
                moved = self._rebased(summit, start.best)
                if self._score(moved, self.best) < self._score(self.best) - _BEATEN:
                    self._summits[part] = moved
        tuned: set[Support] = set()
        while topology:
            self._fit_look_alikes()
            if len(self.scorer.fits) >= self._budget:
                break
            if parts := [
                part for part in self._parts(self.best - start.standing) if part not in self._summits
            ]:
                self._challenge(parts[0])
            elif rivals := [one for one in self._runners_up() if _events(one) not in tuned]:
                tuned.add(_events(rivals[0]))
                self._tune(rivals[0])
            else:
                break

    @property
    def progress(self) -> Progress:
        return Progress(self.best, self._summits)

    @property
    def unchallenged(self) -> Support:
        """The changes of topology that the budget left untested."""
        return frozenset(one for one in self.best if one.changes_topology).difference(*self._summits)

    @property
    def view(self) -> View:
        return self.scorer.view(self.best)

    def posterior(self) -> dict[Support, float]:
        """The probability of each support that counts, normalised over those fitted; the likeliest first.

        Of those that differ only in their levels, the best stands for all, since some have had more tried.
        """
        top, likeliest = self.scorer.score(self.scorer.best), dict[Support, Support]()
        for support, fit in sorted(self.scorer.fits.items(), key=lambda item: -item[1].score):
            if fit.score > top - 2 * MARGIN:
                likeliest.setdefault(self._placed(support), support)
        weights = {support: math.exp(self.scorer.score(support) - top) for support in likeliest.values()}
        total = sum(weights.values())
        return {support: weight / total for support, weight in weights.items()}

    def _score(self, support: Support, near: Support | None = None) -> float:
        score = self.scorer.score(support, near)
        self.best = self.scorer.best  # a family's closer look may have fitted it
        return score

    def _fit_look_alikes(self) -> None:
        """Whatever the budget, since a claim is wrong without them."""
        for _ in range(_MOST_PARTS):
            before, present = self.best, {one.identity for one in self.best}
            for one in in_order(before)[: 4 * _MOST_PARTS]:
                for other in one.look_alikes(self.case):
                    if other.identity == one.identity or other.identity not in present:
                        self._score(before - {one} | {other}, before)
            if self.best == before:
                return

    def _challenge(self, part: Support) -> None:
        before = self.best
        # Levels that were tuned to a wrong explanation would be too strict with the right one.
        tuned = (one for one in before if not one.buses(self.case) and not one.is_ambient)
        strict = frozenset(tuned if len(part) > 1 else ())
        self._summits[part] = self._climb(before - part - strict, part)
        rivals = frozenset(one for one in self._placed(before) if not one.changes_topology)
        if rivals & part:
            # One loose rival can stand in for several circuits, none of which pays by itself beside it.
            self._climb(self._climb(before - part - rivals, topology_only=True), rivals)
        if self.best != before:
            self._climb(self.best)

    def _runners_up(self) -> list[Support]:
        """The best support for each of the likeliest other sets of events; and the same among the supports
        that were fitted before the best's levels were found.
        """
        best, levels = self._score(self.best), self.best - self._placed(self.best)
        found: dict[Support, Support] = {}
        for support, fit in self.scorer.fits.items():
            if fit.score > best - _DECIDED:
                events = _events(support)
                found[events] = max(found.get(events, support), support, key=self._score)
        found.pop(_events(self.best), None)
        ranked = sorted(found.values(), key=self._score, reverse=True)
        rivals = [one for one in ranked if not one >= self.best or self._score(one) > best - MARGIN]
        return rivals[:_RUNNERS_UP] + [one for one in ranked if not one >= levels][:_RUNNERS_UP]

    def _tune(self, support: Support) -> None:
        """Climb by the nuisances alone, since those of the best have been chosen to suit it."""
        before, events = self.best, _events(support)
        near = {bus for one in events ^ _events(before) for bus in self._reach(one)}
        props = {one for one in support - events if one.is_ambient or near.intersection(one.buses(self.case))}
        self._score(support - props, support)
        support -= props
        while len(self.scorer.fits) < self._budget:
            moves = self._ranked(support, Depth.NUISANCES) + self._drops(support)
            found = self._best_of(support, [move for move in moves if _events(move.support) == events], ())
            if found == support or self._is_hopeless(support, found, 2 * MARGIN):
                break
            support = found
        if self.best != before:
            self._climb(self.best)

    def _is_hopeless(self, support: Support, found: Support, margin: float, steps: float = 2) -> bool:
        """Whether `found` is far behind the best, and so many steps like the last would leave it there."""
        behind = self._score(self.best) - self._score(found)
        return behind > margin and behind > steps * (self._score(found) - self._score(support))

    def _placed(self, support: Support) -> Support:
        return frozenset(one for one in support if one.mimics_topology and one.buses(self.case))

    def _rebased(self, support: Support, base: Support) -> Support:
        own = {one.identity for one in support ^ base}
        return frozenset(one for one in self.best if one.identity not in own) | (support - base)

    def _parts(self, support: Support) -> Iterator[Support]:
        """Among these of the best: each group of neighbours, each claim, and whatever explains much."""
        losses = {one: one.gain_if_dropped(self.view) for one in in_order(self._placed(support))}
        weighty = [
            one for one, gain in losses.items() if one.changes_topology or not -_SIGNIFICANT < gain < math.inf
        ]
        rivals = [one for one in weighty if not one.changes_topology]
        yield from (
            frozenset(group) for group in self.neighbourhoods(weighty) if 1 < len(group) <= 3 * _MOST_PARTS
        )
        if len(rivals) > 2:  # they may all be standing in for one thing
            yield frozenset(rivals)
        for claim in (one for one in weighty if one.changes_topology and len(rivals) <= _MOST_PARTS):
            reach = self._reach(claim)  # the rivals beside it may only be there to prop it up
            yield frozenset([claim, *(one for one in rivals if reach.intersection(one.buses(self.case)))])
        yield from (frozenset([one]) for one in weighty if one.changes_topology or len(rivals) <= _MOST_PARTS)

    def neighbourhoods(self, hypotheses: list[Hypothesis]) -> list[list[Hypothesis]]:
        groups: list[tuple[set[int], list[Hypothesis]]] = []
        for one in hypotheses:
            reach, members = self._reach(one), [one]
            for group in [group for group in groups if group[0] & reach]:
                groups.remove(group)
                reach, members = reach | group[0], group[1] + members
            groups.append((reach, members))
        return [members for _, members in groups]

    def _reach(self, one: Hypothesis) -> set[int]:
        return self.case.topology.around(one.buses(self.case))

    def _climb(
        self, support: Support, without: Support = frozenset(), topology_only: bool = False
    ) -> Support:
        """Go uphill. In a challenge, `without` was taken out; its one change of topology stays out."""
        limit = min(len(self.scorer.fits) + (_FITS_PER_RIVAL * len(without) or math.inf), self._budget)
        claims = [one for one in without if one.changes_topology]
        banned = {
            one.identity for one in (claims if len(claims) == 1 else without if len(without) == 1 else ())
        }
        lone_claim = len(without) == 1 and all(one.changes_topology for one in without)
        self._score(support, self.best if self.best in self.scorer.fits else None)
        first, looked_at = bool(without), set[Support]()
        while len(self.scorer.fits) < limit:
            moves = self._ranked(support, Depth.SCREEN)
            if topology_only:
                moves = [
                    move
                    for move in moves
                    if all(one.changes_topology for one in self._placed(move.support - support))
                ]
            found = self._best_of(support, moves, banned, far_behind=not topology_only, near_misses=False)
            if found == support or without or not looked_at:
                found = self._best_of(support, moves, banned, found)
            placed = self._placed(support)
            # While only levels are moving, a closer look would show what it showed before.
            tuning = found != support and self._placed(found) == placed and placed in looked_at
            plain = any(self._is_plain(support, moved, found) for _, _, moved in moves)
            if self._joint and not topology_only and (first or not (lone_claim or plain or tuning)):
                looked_at.add(placed)
                for depth in (Depth.RIVALS,) if lone_claim else (Depth.RIVALS, Depth.ALL):
                    found = self._best_of(support, self._ranked(support, depth), banned, found)
            if found == support:  # false hopes may have crowded the levels out
                levels = [move for move in moves if self._placed(move.support) == placed]
                found = self._best_of(support, levels, banned)
            if found == support or len(self._placed(support)) > 2 * _MOST_PARTS:
                found = self._best_of(support, self._drops(support), banned, found)
            margin = 2 * MARGIN if lone_claim else _DECIDED
            if found == support or self._is_hopeless(support, found, margin, 20 if topology_only else 2):
                return found
            support, first = found, False
        return support

    def _is_plain(self, support: Support, moved: Support, found: Support) -> bool:
        """Whether a move changes the topology, and has gained a fair share of what the best move has."""
        if moved not in self.scorer.fits or not any(one.changes_topology for one in moved - support):
            return False
        gained = self._score(moved) - self._score(support)
        return moved == found or gained > max(_DECIDED, (self._score(found) - self._score(support)) / 10)

    def _best_of(
        self,
        support: Support,
        moves: list[Neighbour],
        banned: Collection[Identity],
        found: Support | None = None,
        *,
        far_behind: bool = True,
        near_misses: bool = True,
    ) -> Support:
        """Fit the moves that could beat what has been found, the most promising first.

        Near misses are the changes of topology that could come close to the best, and so belong to a group.
        """
        found, score, fitted = (
            support if found is None else found,
            self._score(support),
            len(self.scorer.fits),
        )
        best, tried = self._score(self.best), list[tuple[float, float]]()  # screened gains, and the real ones
        for gain, error, moved in moves:
            allowed = not any(one.identity in banned for one in moved - support)
            if moved not in self.scorer.fits:
                floor = self._score(found) if allowed else best
                if near_misses and any(one.changes_topology for one in support ^ moved):
                    floor = min(floor, best - (_LONG_SHOT if moved > self.best else MARGIN))
                # Where the screen has undersold one large change, it will have undersold its twin too.
                kin = (real / screened for screened, real in tried if 0 < gain < 2 * screened < 4 * gain)
                hope = score + gain * max(1.0, max(kin, default=1.0)) + error
                room = _FITS_PER_STEP if hope > best - _DECIDED or not far_behind else _FITS_FAR_BEHIND
                if hope <= floor or len(self.scorer.fits) >= fitted + room:
                    continue
            tried.append((gain, self._score(moved, support) - score))
            found = moved if allowed and self._score(moved) > self._score(found) else found
            best = self._score(self.best)
        return found

    def _ranked(self, support: Support, depth: Depth) -> list[Neighbour]:
        if (support, depth) not in self._moves:
            view, present = self.scorer.view(support), {one.identity for one in support}
            found: dict[Support, Neighbour] = {}
            for family in self._families:
                for move in _proposed(family, view, depth):
                    fresh = [one for one in move.add if one.identity not in present or move.drop]
                    moved = support.difference(move.drop).union(fresh)
                    if moved != support and (
                        not move.drop or len({one.identity for one in moved}) == len(moved)
                    ):
                        gain = move.gain + self._prior_gain(support, move, moved)
                        if moved not in found or gain > found[moved].gain:
                            found[moved] = Neighbour(gain, family.screen_error * (abs(move.gain) + 4), moved)
            ranked = sorted(found.values(), key=lambda one: -one.gain)
            screened = depth in (Depth.NUISANCES, Depth.SCREEN)
            self._moves[support, depth] = self._together(support, ranked) + ranked if screened else ranked
        return self._moves[support, depth]

    def _prior_gain(self, support: Support, move: Move, moved: Support) -> float:
        if len(move.add) == 1 and not move.drop:
            return move.add[0].log_prior(self.case, list(support))
        return self.scorer.log_prior(moved) - self.scorer.log_prior(support)

    def _together(self, support: Support, ranked: list[Neighbour]) -> list[Neighbour]:
        """Moves that lie far apart hardly affect each other, so a large grid takes many in one step."""
        taken: list[Hypothesis] = []
        covered: set[int] = set()
        total = 0.0
        for gain, _, moved in ranked:
            if gain > 1 and len(added := moved - support) == 1 and support < moved:
                (one,) = added
                if (reach := self._reach(one)) and not covered & reach:
                    taken.append(one)
                    total += gain
                covered |= reach
        return [Neighbour(total, 1.0, support.union(taken))] if len(taken) > 2 else []

    def _drops(self, support: Support) -> list[Neighbour]:
        view, ordered = self.scorer.view(support), in_order(support)
        gains = [
            one.gain_if_dropped(view) - one.log_prior(self.case, ordered[:place] + ordered[place + 1 :])
            for place, one in enumerate(ordered)
        ]
        moves = [
            Neighbour(gain, one.screen_error * (abs(gain) + 4), support - {one})
            for gain, one in zip(gains, ordered, strict=True)
            if gain > -math.inf
        ]
        needless = [one for gain, one in zip(gains, ordered, strict=True) if 0 < gain < math.inf]
        if len(needless) > 1:
            moves.append(Neighbour(math.inf, 0.0, support.difference(needless)))
        return sorted(moves, key=lambda one: -one.gain)
