"""The search for the likeliest sets of hypotheses. It knows no family by name.

It climbs by the moves that the families' screens propose. Greedy adding alone would keep its early mistakes, so
each part of the best set is then taken out, and the search climbs again without it.
"""

import math
from collections.abc import Collection, Iterable, Iterator

from topowatch.grid.hypotheses import branches, buses, operation, sensors
from topowatch.grid.hypotheses.comparison import Comparison
from topowatch.grid.hypotheses.hypothesis import Hypothesis, Move, Support, View, in_order
from topowatch.grid.hypotheses.scorer import Scorer

FAMILIES: tuple[type[Hypothesis], ...] = (
    branches.Opened,
    branches.Closed,
    branches.ClosedUnseen,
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
_SCREEN_ERROR = 0.1  # the share of its gain by which a linear screen may undersell a move
_WORK, _LEAST_FITS, _MOST_FITS = 400_000, 150, 900  # buses times fits
_FITS_PER_STEP = 8
_FITS_PER_RIVAL = 30
_SIGNIFICANT = 12.0  # in log posterior: less cannot be hiding a change of topology
_MOST_PARTS = 8  # that are taken out, besides the changes of topology
_DECIDED = 40.0  # a rival that is this far behind, and gaining little, is given up

Identity = tuple[str, int]


class Search:
    def __init__(self, case: Comparison, start: Iterable[Hypothesis] = (), *, topology: bool = True) -> None:
        """Without `topology`, it only fits the grid as it is believed to be."""
        self.case, self.scorer = case, Scorer(case)
        self._families = [family for family in FAMILIES if topology or not family.changes_topology]
        self._budget = min(max(_WORK // case.grid.buses, _LEAST_FITS), _MOST_FITS)
        self._moves: dict[tuple[Support, bool], list[tuple[float, Support]]] = {}
        self._joint = topology
        self.best: Support = frozenset(start)
        self._climb(self.best)
        challenged: set[Support] = set()
        while topology and (part := next((part for part in self._parts() if part not in challenged), None)):
            challenged.add(part)
            banned = {one.identity for one in part} if len(part) == 1 else set()
            before = self.best
            self._climb(self.best - part, banned, _FITS_PER_RIVAL * len(part))
            if self.best != before:
                self._climb(self.best)

    @property
    def view(self) -> View:
        return self.scorer.view(self.best)

    def posterior(self) -> dict[Support, float]:
        """The probability of each support that counts, normalised over those fitted; the likeliest first."""
        top, ranked = (
            self._score(self.best),
            sorted(self.scorer.fits.items(), key=lambda item: -item[1].score),
        )
        weights = {
            support: math.exp(fit.score - top) for support, fit in ranked if fit.score > top - 2 * MARGIN
        }
        total = sum(weights.values())
        return {support: weight / total for support, weight in weights.items()}

    def _score(self, support: Support, near: Support | None = None) -> float:
        score = self.scorer.score(support, near)
        if score > self.scorer.score(self.best):
            self.best = support
        return score

    def _parts(self) -> Iterator[Support]:
        """Each group of neighbouring hypotheses, each change of topology, and each other that explains much."""
        if len(self.scorer.fits) >= self._budget:
            return
        view, placed = self.view, [one for one in in_order(self.best) if one.buses(self.case)]
        weighty = [
            one
            for one in placed
            if one.changes_topology
            or one.gain_if_dropped(view) < -_SIGNIFICANT
            or one.gain_if_dropped(view) == math.inf
        ]
        rivals = [one for one in weighty if not one.changes_topology]
        if len(rivals) <= _MOST_PARTS:
            yield from (frozenset(group) for group in self._neighbourhoods(weighty) if len(group) > 1)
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
        own = one.buses(self.case)
        return set(own).union(*map(self.case.topology.neighbours, own))

    def _climb(self, support: Support, banned: Collection[Identity] = (), effort: float = math.inf) -> None:
        limit = min(len(self.scorer.fits) + effort, self._budget)
        self._score(support, self.best if self.best in self.scorer.fits else None)
        challenging = effort < math.inf
        while len(self.scorer.fits) < limit:
            found = self._best_of(support, self._ranked(support, joint=False), banned)
            plain = any(one.changes_topology for one in found - support)
            if self._joint and (challenging or not plain):
                found = self._best_of(support, self._ranked(support, joint=True), banned, found)
            if found == support or len(support) > _MOST_PARTS:
                found = self._best_of(support, self._drops(support), banned, found)
            behind, gained = (
                self._score(self.best) - self._score(found),
                self._score(found) - self._score(support),
            )
            if found == support or (behind > _DECIDED and behind > 2 * gained and not challenging):
                return
            support, challenging = found, False

    def _best_of(
        self,
        support: Support,
        moves: list[tuple[float, Support]],
        banned: Collection[Identity],
        found: Support | None = None,
    ) -> Support:
        """Fit the moves that could beat what has been found, the most promising first."""
        found, score, limit = (
            support if found is None else found,
            self._score(support),
            len(self.scorer.fits) + _FITS_PER_STEP,
        )
        for gain, moved in moves:
            added = moved - support
            allowed = not any(one.identity in banned for one in added)
            floor = self._score(found if allowed else self.best)
            if any(one.changes_topology for one in support ^ moved):
                floor = max(floor - MARGIN, min(floor, self._score(self.best) - MARGIN))
            hopeful = score + gain + _SCREEN_ERROR * abs(gain) + 1 > floor and len(self.scorer.fits) < limit
            if (
                (moved in self.scorer.fits or hopeful)
                and self._score(moved, support) > self._score(found)
                and allowed
            ):
                found = moved
        return found

    def _ranked(self, support: Support, joint: bool) -> list[tuple[float, Support]]:
        if (support, joint) not in self._moves:
            view, present = self.scorer.view(support), {one.identity for one in support}
            moves = [
                move
                for family in self._families
                for move in (family.joint_moves if joint else family.screen)(view)
            ]
            found: dict[Support, float] = {}
            for move in moves:
                fresh = [one for one in move.add if one.identity not in present or move.drop]
                moved = support.difference(move.drop).union(fresh)
                if moved != support and len({one.identity for one in moved}) == len(moved):
                    found[moved] = max(
                        found.get(moved, -math.inf), move.gain + self._prior_gain(support, move, moved)
                    )
            ranked = sorted(((gain, moved) for moved, gain in found.items()), key=lambda pair: -pair[0])
            self._moves[support, joint] = ranked if joint else self._together(support, ranked) + ranked
        return self._moves[support, joint]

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
