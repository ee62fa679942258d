"""The search for the likeliest sets of hypotheses. It knows no family by name.

It climbs by the moves that the families' screens propose. Greedy adding would keep its early mistakes, so
each part of the best set is then taken out, and the search climbs again without it.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum

from topowatch.grid.hypotheses import branches, buses, operation, sensors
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
    sensors.FalseDevice,
)

# The settings of effort.
MARGIN = 5.0  # in log posterior: a change of topology this far below the best is still fitted
_SCREEN_ERROR = 0.25  # the share of its gain by which a linear screen may undersell a move
_WORK, _LEAST_FITS, _MOST_FITS = 400_000, 150, 900  # buses times fits
_FITS_PER_STEP, _FITS_FAR_BEHIND = 12, 2
_FITS_PER_RIVAL = 30
_SIGNIFICANT = 12.0  # in log posterior: less cannot be hiding a change of topology
_MOST_PARTS = 8  # that are taken out, besides the changes of topology
_DECIDED = 40.0  # a rival that is this far behind, and gaining little, is given up

Identity = tuple[str, int]


class Depth(Enum):
    """How hard the families look. Each is the name of their method."""

    SCREEN = "screen"
    RIVALS = "close_look"
    ALL = "joint_moves"


class Search:
    def __init__(
        self,
        case: Comparison,
        start: Iterable[Hypothesis] = (),
        *,
        topology: bool = True,
        known: Sequence[Support] = (),
    ) -> None:
        """Without `topology`, it only fits the grid as it is believed to be.

        `known` is the `notable` of a search on fewer of the same readings, whose challenges stand.
        If it is only that search's best, they are made again.
        """
        self.case, self.scorer = case, Scorer(case)
        self._families = [family for family in FAMILIES if topology or not family.changes_topology]
        self._budget = min(max(_WORK // case.grid.buses, _LEAST_FITS), _MOST_FITS)
        self._moves: dict[tuple[Support, Depth], list[tuple[float, Support]]] = {}
        self._joint, self._summits = topology, list[Support]()
        self.best: Support = frozenset(known[0] if known else start)
        self._climb(self.best)
        for support in known[1:]:  # with the nuisances that the further readings have changed
            self._summits.append(moved := self._rebased(support, known[0]))
            self._score(moved, self.best)
        challenged = (
            set(self._parts(known[0]))
            if len(known) > 1 and self._placed(self.best) >= self._placed(known[0])
            else set()
        )
        while topology and (
            part := next((part for part in self._parts(self.best) if part not in challenged), None)
        ):
            challenged.add(part)
            self._challenge(part)

    @property
    def notable(self) -> list[Support]:
        """The best support, its near rivals, and the best that each challenge reached."""
        near = [
            support
            for support, probability in self.posterior().items()
            if probability > 0.005 and self._placed(support) != self._placed(self.best)
        ]
        return list(dict.fromkeys([self.best, *near[:_MOST_PARTS], *self._summits[-2 * _MOST_PARTS :]]))

    @property
    def view(self) -> View:
        return self.scorer.view(self.best)

    def posterior(self) -> dict[Support, float]:
        """The probability of each support that counts, normalised over those fitted; the likeliest first."""
        top, ranked = (
            self.scorer.score(self.scorer.best),
            sorted(self.scorer.fits.items(), key=lambda item: -item[1].score),
        )
        weights = {
            support: math.exp(fit.score - top) for support, fit in ranked if fit.score > top - 2 * MARGIN
        }
        total = sum(weights.values())
        return {support: weight / total for support, weight in weights.items()}

    def _score(self, support: Support, near: Support | None = None) -> float:
        score = self.scorer.score(support, near)
        self.best = self.scorer.best  # a family's closer look may have fitted it
        return score

    def _challenge(self, part: Support) -> None:
        before = self.best
        # Levels that were tuned to a wrong explanation would be too strict with the right one.
        tuned = (one for one in before if not one.buses(self.case) and not one.is_ambient)
        strict = frozenset(tuned if self.case.baseline and len(part) > 1 else ())
        self._summits.append(self._climb(before - part - strict, part))
        present = {one.identity for one in before}
        for other in next(iter(part)).look_alikes(self.case) if len(part) == 1 else ():
            if other.identity not in present:
                self._score(before - part | {other})
        rivals = frozenset(one for one in self._placed(before) if not one.changes_topology)
        if rivals & part:
            # One loose rival can stand in for several circuits, none of which pays by itself beside it.
            self._climb(self._climb(before - part - rivals, topology_only=True), rivals)
        if self.best != before:
            self._climb(self.best)

    def _placed(self, support: Support) -> Support:
        return frozenset(one for one in support if one.mimics_topology and one.buses(self.case))

    def _rebased(self, support: Support, base: Support) -> Support:
        own = {one.identity for one in support ^ base}
        return frozenset(one for one in self.best if one.identity not in own) | (support - base)

    def _parts(self, support: Support) -> Iterator[Support]:
        """Each group of neighbours, each change of topology, and each other that explains much."""
        if len(self.scorer.fits) >= self._budget:
            return
        view = self.scorer.view(support)
        losses = {one: one.gain_if_dropped(view) for one in in_order(self._placed(support))}
        weighty = [
            one for one, gain in losses.items() if one.changes_topology or not -_SIGNIFICANT < gain < math.inf
        ]
        rivals = [one for one in weighty if not one.changes_topology]
        yield from (
            frozenset(group) for group in self._neighbourhoods(weighty) if 1 < len(group) <= 3 * _MOST_PARTS
        )
        for claim in (one for one in weighty if one.changes_topology and len(rivals) <= _MOST_PARTS):
            reach = self._reach(claim)  # the rivals beside it may only be there to prop it up
            yield frozenset([claim, *(one for one in rivals if reach.intersection(one.buses(self.case)))])
        yield from (frozenset([one]) for one in weighty if one.changes_topology or len(rivals) <= _MOST_PARTS)

    def _neighbourhoods(self, hypotheses: list[Hypothesis]) -> list[list[Hypothesis]]:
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
        first = bool(without)
        while len(self.scorer.fits) < limit:
            moves = self._ranked(support, Depth.SCREEN)
            if topology_only:
                moves = [
                    move
                    for move in moves
                    if all(one.changes_topology for one in self._placed(move[1] - support))
                ]
            found = self._best_of(support, moves, banned, far_behind=not topology_only)
            if (
                self._joint
                and not topology_only
                and (first or not (lone_claim or any(one.changes_topology for one in found - support)))
            ):
                for depth in (Depth.RIVALS,) if lone_claim else (Depth.RIVALS, Depth.ALL):
                    found = self._best_of(support, self._ranked(support, depth), banned, found)
            if found == support or len(self._placed(support)) > 2 * _MOST_PARTS:
                found = self._best_of(support, self._drops(support), banned, found)
            behind, gained = (
                self._score(self.best) - self._score(found),
                self._score(found) - self._score(support),
            )
            hopeless = behind > (2 * MARGIN if lone_claim else _DECIDED) and behind > 2 * gained
            if found == support or (hopeless and (not topology_only or behind > 20 * gained)):
                return found
            support, first = found, False
        return support

    def _best_of(
        self,
        support: Support,
        moves: list[tuple[float, Support]],
        banned: Collection[Identity],
        found: Support | None = None,
        far_behind: bool = True,
    ) -> Support:
        """Fit the moves that could beat what has been found, the most promising first."""
        found, score, fitted = (
            support if found is None else found,
            self._score(support),
            len(self.scorer.fits),
        )
        for gain, moved in moves:
            # Where the screen has undersold one large change, it will have undersold its twin too.
            kin = [
                (screened, one)
                for screened, one in moves
                if one in self.scorer.fits and 0 < gain < 2 * screened < 4 * gain
            ]
            undersold = max([1.0, *((self.scorer.score(one) - score) / screened for screened, one in kin)])
            allowed = not any(one.identity in banned for one in moved - support)
            best, floor = self._score(self.best), self._score(found if allowed else self.best)
            if any(one.changes_topology for one in support ^ moved):  # a near miss may belong to a group
                floor = min(floor, best - MARGIN)
            hope = score + gain * (undersold if gain > 0 else 1) + _SCREEN_ERROR * abs(gain) + 1
            room = _FITS_PER_STEP if hope > best - _DECIDED or not far_behind else _FITS_FAR_BEHIND
            if moved in self.scorer.fits or (hope > floor and len(self.scorer.fits) < fitted + room):
                found = moved if self._score(moved, support) > self._score(found) and allowed else found
        return found

    def _ranked(self, support: Support, depth: "Depth") -> list[tuple[float, Support]]:
        if (support, depth) not in self._moves:
            view, present = self.scorer.view(support), {one.identity for one in support}
            found: dict[Support, float] = {}
            for move in (move for family in self._families for move in getattr(family, depth.value)(view)):
                fresh = [one for one in move.add if one.identity not in present or move.drop]
                moved = support.difference(move.drop).union(fresh)
                if moved != support and len({one.identity for one in moved}) == len(moved):
                    found[moved] = max(
                        found.get(moved, -math.inf), move.gain + self._prior_gain(support, move, moved)
                    )
            ranked = sorted(((gain, moved) for moved, gain in found.items()), key=lambda pair: -pair[0])
            self._moves[support, depth] = (
                self._together(support, ranked) + ranked if depth is Depth.SCREEN else ranked
            )
        return self._moves[support, depth]

    def _prior_gain(self, support: Support, move: Move, moved: Support) -> float:
        if len(move.add) == 1 and not move.drop:
            return move.add[0].log_prior(self.case, list(support))
        return self.scorer.log_prior(moved) - self.scorer.log_prior(support)

    def _together(self, support: Support, ranked: list[tuple[float, Support]]) -> list[tuple[float, Support]]:
        """Moves that lie far apart hardly affect each other, so a large grid takes many in one step."""
        taken: list[Hypothesis] = []
        covered: set[int] = set()
        total = 0.0
        for gain, moved in ranked:
            if gain > 1 and len(added := moved - support) == 1 and support < moved:
                (one,) = added
                if (reach := self._reach(one)) and not covered & reach:
                    taken.append(one)
                    total += gain
                covered |= reach
        return [(total, support.union(taken))] if len(taken) > _MOST_PARTS // 2 else []

    def _drops(self, support: Support) -> list[tuple[float, Support]]:
        view, ordered = self.scorer.view(support), in_order(support)
        gains = [
            one.gain_if_dropped(view) - one.log_prior(self.case, ordered[:place] + ordered[place + 1 :])
            for place, one in enumerate(ordered)
        ]
        moves = [
            (gain, support - {one}) for gain, one in zip(gains, ordered, strict=True) if gain > -math.inf
        ]
        needless = [one for gain, one in zip(gains, ordered, strict=True) if 0 < gain < math.inf]
        if len(needless) > 1:
            moves.append((math.inf, support.difference(needless)))
        return sorted(moves, key=lambda pair: -pair[0])
