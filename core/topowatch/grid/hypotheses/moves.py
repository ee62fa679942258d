"""The moves that lead from one set of hypotheses to its neighbours, ranked by the families' screens."""

import math
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from topowatch.grid.hypotheses import branches, buses, devices, operation, sensors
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


class Moves:
    def __init__(self, scorer: Scorer, *, topology: bool) -> None:
        self._scorer, self._case = scorer, scorer.case
        self._families = [family for family in FAMILIES if topology or not family.changes_topology]
        self._known: dict[tuple[Support, Depth], list[Neighbour]] = {}

    def ranked(self, support: Support, depth: Depth) -> list[Neighbour]:
        if (support, depth) not in self._known:
            view, present = self._scorer.view(support), {one.identity for one in support}
            found: dict[Support, Neighbour] = {}
            for family in self._families:
                for move in _proposed(family, view, depth):
                    fresh = [one for one in move.add if one.identity not in present or move.drop]
                    moved = support.difference(move.drop).union(fresh)
                    if moved != support and (not move.drop or is_consistent(moved)):
                        gain = move.gain + self._prior_gain(support, move, moved)
                        if moved not in found or gain > found[moved].gain:
                            found[moved] = Neighbour(gain, family.screen_error * (abs(move.gain) + 4), moved)
            ranked = sorted(found.values(), key=lambda one: -one.gain)
            screened = depth in (Depth.NUISANCES, Depth.SCREEN)
            self._known[support, depth] = self._together(support, ranked) + ranked if screened else ranked
        return self._known[support, depth]

    def drops(self, support: Support) -> list[Neighbour]:
        view, ordered = self._scorer.view(support), in_order(support)
        gains = [
            one.gain_if_dropped(view) - one.log_prior(self._case, ordered[:place] + ordered[place + 1 :])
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

    def _prior_gain(self, support: Support, move: Move, moved: Support) -> float:
        if len(move.add) == 1 and not move.drop:
            return move.add[0].log_prior(self._case, list(support))
        return self._scorer.log_prior(moved) - self._scorer.log_prior(support)

    def _together(self, support: Support, ranked: list[Neighbour]) -> list[Neighbour]:
        """Moves that lie far apart hardly affect each other, so a large grid takes many in one step."""
        taken: list[Hypothesis] = []
        covered: set[int] = set()
        total = 0.0
        for gain, _, moved in ranked:
            if gain > 1 and len(added := moved - support) == 1 and support < moved:
                (one,) = added
                if (reach := one.reach(self._case)) and not covered & reach:
                    taken.append(one)
                    total += gain
                covered |= reach
        return [Neighbour(total, 1.0, support.union(taken))] if len(taken) > 2 else []


def is_consistent(support: Support) -> bool:
    return len({one.identity for one in support}) == len(support)


def _proposed(family: type[Hypothesis], view: View, depth: Depth) -> Iterable[Move]:
    if depth is Depth.NUISANCES and family.is_event():
        return ()
    return {Depth.RIVALS: family.close_look, Depth.ALL: family.joint_moves}.get(depth, family.screen)(view)
