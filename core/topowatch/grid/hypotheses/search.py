"""The search for the likeliest sets of hypotheses, and for their rivals.

Greedy climbing would keep its early mistakes, so each part of the best set is taken out in turn, and the
search climbs again without it. On a large grid, that is done on the area around each event.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from topowatch.grid.hypotheses.area import Area, has_areas
from topowatch.grid.hypotheses.climbing import DECIDED, MARGIN, MOST_PARTS, Climber, Identity, Work, events
from topowatch.grid.hypotheses.comparison import Comparison
from topowatch.grid.hypotheses.hypothesis import Hypothesis, Support, View, in_order
from topowatch.grid.hypotheses.moves import Depth, is_consistent

BEATEN = 20.0  # in log posterior, as are the next
_SIGNIFICANT = 12.0  # less cannot be hiding a change of topology
_RUNNERS_UP, _KEPT_RIVALS = 2, 8
_PROPOSED = 12.0  # how far behind an area's rival may be, for the whole grid to score it
_GLANCE_FITS = 20
_MOST_AREAS = 40
_STRONG = 0.05  # of the largest gain: a lesser one may only be its echo


class Rival(NamedTuple):
    """Another explanation, as it differs from the best, so that it outlasts changes elsewhere."""

    drop: Support
    add: Support
    behind: float

    def of(self, best: Support) -> Support:
        replaced = {one.identity for one in self.drop | self.add}
        return frozenset(one for one in best if one.identity not in replaced) | self.add


class Progress(NamedTuple):
    """Where a search has got to, so that one on more of the same readings can go on from there."""

    best: Support = frozenset()
    rivals: Mapping[Support, Sequence[Rival]] = {}  # by each part that was challenged; the likeliest first
    standing: Support = frozenset()  # those that other searches have challenged
    outdated: bool = False  # there are more channels now, which may speak for other rivals too


class Search(Climber):
    def __init__(self, case: Comparison, start: Progress, *, topology: bool = True) -> None:
        super().__init__(case, topology=topology)
        self.areas: list[tuple[Area, Search]] = []
        self._start, self._standing = start, start.standing
        self._rivals: dict[Support, Sequence[Rival]] = {}

    def run(self) -> Work["Search"]:
        self.scorer.score(self._start.best)
        if self.topology and has_areas(self.case):
            # Only areas are looked at closely, unless a dead area may be larger than they are.
            self._looks_closely = bool(self.case.summary.dead.any())
            yield from self._search_areas()
        yield from self.climb(self.best)
        if self.topology:
            self._carry_rivals()
            yield from self._test()
        yield from self.pause()
        return self

    def glance(self) -> Work[bool]:
        """Look only as far as the changes that their own meters show. False if there is none."""
        if has_areas(self.case):
            return False
        start = self._start.best
        self.scorer.score(start)
        # Climbing from nothing would first blame the device, which needs no nuisances to fit.
        shown = {
            one.identity: one
            for gain, _, moved in reversed(self.moves.ranked(start, Depth.SCREEN))
            if gain > 0 and len(moved - start) == 1
            for one in moved - start
            if one.is_metered(self.case)
        }
        budget, self._budget = self._budget, _GLANCE_FITS
        if shown:
            yield from self.tune(start.union(shown.values()))
        yield from self.climb(self.best)
        metered = [one for one in in_order(self.best) if one.is_metered(self.case)]
        for claim in metered:
            self._budget = self.scorer.tried + _GLANCE_FITS
            if claim in self.best:
                yield from self._challenge(frozenset([claim]))
        if metered and self.placed(self.best).difference(metered):
            # What props up a faked change would also handicap its rivals, so they begin without it.
            for _, _, rival in self.moves.ranked(start, Depth.RIVALS):
                if events(rival - start) and not self._claims(rival - start):
                    self._budget = self.scorer.tried + _GLANCE_FITS
                    yield from self.tune(rival)
        if metered:
            yield from self._fit_look_alikes()
        self._budget = budget
        return bool(metered) and self.best.issuperset(metered)

    @property
    def progress(self) -> Progress:
        rivals = dict(self._rivals)
        for area, local in self.areas:
            rivals |= _renumbered(local.progress.rivals, area.outward)
        return Progress(self.best, rivals)

    @property
    def unchallenged(self) -> Support:
        """The changes of topology that the budget left untested."""
        return self._claims(self.best).difference(self._standing, *self._rivals)

    @property
    def view(self) -> View:
        return self.scorer.view(self.best)

    def posterior(self) -> dict[Support, float]:
        """The probability of each support that counts, normalised over those fitted; the likeliest first.

        Of those that differ only in their levels, the best stands for all, since some have had more tried.
        """
        top, likeliest = self.scorer.score(self.best), dict[Support, Support]()
        for support in self._fitted_within(2 * MARGIN):
            likeliest.setdefault(self.placed(support), support)
        weights = {support: math.exp(self.scorer.score(support) - top) for support in likeliest.values()}
        total = sum(weights.values())
        return {support: weight / total for support, weight in weights.items()}

    def best_without(self, part: Support) -> Support | None:
        return next((one for one in self._fitted_within(math.inf) if not part <= one), None)

    def neighbourhoods(self, hypotheses: Iterable[Hypothesis]) -> list[list[Hypothesis]]:
        groups: list[tuple[set[int], list[Hypothesis]]] = []
        for one in hypotheses:
            reach, members = one.reach(self.case), [one]
            for group in [group for group in groups if group[0] & reach]:
                groups.remove(group)
                reach, members = reach | group[0], group[1] + members
            groups.append((reach, members))
        return [members for _, members in groups]

    @staticmethod
    def _claims(support: Support) -> Support:
        return frozenset(one for one in support if one.changes_topology)

    def _fitted_within(self, margin: float) -> list[Support]:
        """Of the best; the likeliest first."""
        fits, floor = self.scorer.fits, self.scorer.score(self.best) - margin
        return sorted((one for one in fits if fits[one].score >= floor), key=lambda one: -fits[one].score)

    def _test(self) -> Work[None]:
        tuned: set[Support] = set()
        yield from self._fit_look_alikes()
        while True:
            before = self.best
            parts = (
                part
                for part in self._parts(before - self._standing)
                if part not in self._rivals and (self._looks_closely or self._claims(part))
            )
            if self.has_budget and (part := next(parts, None)):
                yield from self._challenge(part)
                continue
            # These are fitted whatever the budget, since a claim is too sure without them.
            yield from self._fit_look_alikes()
            yield from self._fit_rivals()
            if self.best == before:
                rival = next((one for one in self._runners_up() if events(one) not in tuned), None)
                if rival is None or self.areas or not self.has_budget:
                    return
                tuned.add(events(rival))
                yield from self._tune(rival)
            if self.best != before:
                yield from self.climb(self.best)

    def _fit_look_alikes(self) -> Work[None]:
        for _ in range(MOST_PARTS):
            before, present = self.best, {one.identity for one in self.best}
            for one in in_order(before - self._start.standing)[: 4 * MOST_PARTS]:
                for other in one.look_alikes(self.case):
                    if other.identity == one.identity or other.identity not in present:
                        self.scorer.score(before - {one} | {other}, before)
                yield from self.pause()
            if self.best == before:
                return

    def _fit_rivals(self) -> Work[None]:
        """The best may have gained elsewhere since they were found, and they would gain as much."""
        best = self.best
        for part, rivals in self._rivals.items():
            for rival in rivals:
                if part <= best and rival.behind < DECIDED and is_consistent(rival.of(best)):
                    self.scorer.score(rival.of(best), best)
            yield from self.pause()
        for area, local in self.areas:
            for proposed in (area.outward(one, best) for one in local.proposals()):
                if self._claims(proposed) != self._claims(best):
                    self.scorer.score(proposed, best)
                    # The area's own nuisances may suit the whole grid less than those of the best.
                    if is_consistent(swapped := best - events(best) | events(proposed)):
                        self.scorer.score(swapped, best)
            yield from self.pause()

    def _carry_rivals(self) -> None:
        """A part that still beats its rivals need not be challenged again."""
        best, score = self.best, self.scorer.score
        if self.placed(best) >= events(self._start.best):
            for part, rivals in self._start.rivals.items():
                fitted = [
                    one for one in rivals if part <= best - self._standing and is_consistent(one.of(best))
                ]
                fitted = [one._replace(behind=score(best) - score(one.of(best), best)) for one in fitted]
                if fitted and self.best == best and not self._start.outdated:
                    self._rivals[part] = sorted(fitted, key=lambda one: one.behind)

    def _challenge(self, part: Support) -> Work[None]:
        before = self.best
        if any(map(self._needs_area, events(part))):
            yield from self._search_around(in_order(events(part)))
            yield from self.climb(self.best)
            return
        # Levels that were tuned to a wrong explanation would be too strict with the right one.
        tuned = (one for one in before if not one.about and not one.is_ambient)
        strict = frozenset(tuned if len(part) > 1 else ())
        yield from self.climb(before - part - strict, part)
        rivals = frozenset(one for one in self.placed(before) if not one.changes_topology)
        if rivals & part:
            # One loose rival can stand in for several circuits, none of which pays by itself beside it.
            circuits = yield from self.climb(before - part - rivals, topology_only=True)
            yield from self.climb(circuits, rivals)
        self._rivals[part] = self._rivals_of(part, before)
        if self.best != before:
            yield from self.climb(self.best)

    def _rivals_of(self, part: Support, best: Support) -> list[Rival]:
        """One for each set of places, or the variants of the part itself would crowd out the rest."""
        found: dict[frozenset[Identity], Rival] = {}
        self.scorer.score(best - part, best)
        for support in (one for one in self._fitted_within(math.inf) if not part <= one):
            behind = self.scorer.score(best) - self.scorer.score(support)
            if found and (behind > 3 * MARGIN or len(found) == _KEPT_RIVALS):
                break
            found.setdefault(_places(support), Rival(best - support, support - best, behind))
        return list(found.values())

    def _parts(self, support: Support) -> Iterator[Support]:
        """Among these of the best: each group of neighbours, each claim, and whatever explains much."""
        losses = {one: one.gain_if_dropped(self.view) for one in in_order(self.placed(support))}
        weighty = [
            one for one, gain in losses.items() if one.changes_topology or not -_SIGNIFICANT < gain < math.inf
        ]
        rivals = [one for one in weighty if not one.changes_topology]
        yield from (
            frozenset(group) for group in self.neighbourhoods(weighty) if 1 < len(group) <= 3 * MOST_PARTS
        )
        if len(rivals) > 2:  # they may all be standing in for one thing
            yield frozenset(rivals)
        for claim in (one for one in weighty if one.changes_topology and len(rivals) <= MOST_PARTS):
            reach = claim.reach(self.case)  # the rivals beside it may only be there to prop it up
            yield frozenset([claim, *(one for one in rivals if reach.intersection(one.buses(self.case)))])
        yield from (frozenset([one]) for one in weighty if one.changes_topology or len(rivals) <= MOST_PARTS)

    def _runners_up(self) -> list[Support]:
        """The best support for each of the likeliest other sets of events; and the same among the supports
        that were fitted before the best's levels were found.
        """
        best, score, found = self.best, self.scorer.score, dict[Support, Support]()
        for support in self._fitted_within(DECIDED):
            found.setdefault(events(support), support)
        ranked, levels = list(found.values())[1:], best - self.placed(best)
        rivals = [one for one in ranked if not one >= best or score(one) > score(best) - MARGIN]
        return rivals[:_RUNNERS_UP] + [one for one in ranked if not one >= levels][:_RUNNERS_UP]

    def _tune(self, support: Support) -> Work[None]:
        """The nuisances of the best have been chosen to suit it, so a rival is given its own."""
        own = events(support)
        near = {bus for one in own ^ events(self.best) for bus in one.reach(self.case)}
        props = {one for one in support - own if one.is_ambient or near.intersection(one.buses(self.case))}
        self.scorer.score(support - props, support)
        yield from self.tune(support - props)

    def _search_areas(self) -> Work[None]:
        """Each area proposes its best explanation and the rivals, which the whole grid then scores."""
        seeds = in_order(events(self.best))
        while self.has_budget:
            before, count = self.best, len(self.areas)
            yield from self._search_around(seeds or self._strained())
            yield from self.pause()
            if not seeds and len(self.areas) == count and self.nuisance_step(before) == before:
                return
            seeds = []

    def _needs_area(self, one: Hypothesis) -> bool:
        unsearched = not self._searched.issuperset(one.buses(self.case))
        return unsearched and len(self.areas) < _MOST_AREAS and has_areas(self.case)

    def _strained(self) -> list[Hypothesis]:
        """The events that the screen speaks for most."""
        best, moves = self.best, self.moves.ranked(self.best, Depth.SCREEN)
        gains = {
            one: gain
            for gain, _, moved in reversed(moves)
            for one in moved - best
            if len(moved - best) == 1
            and (one.about or one.is_ambient)
            and (not one.is_event() or self._needs_area(one))
        }
        least = _STRONG * max([0.0, *gains.values()])
        strong = (one for one, gain in gains.items() if one.is_event() and gain > least)
        return sorted(strong, key=lambda one: -gains[one])

    def _search_around(self, seeds: Iterable[Hypothesis]) -> Work[None]:
        before, proposed, count = self.best, self.best, len(self.areas)
        for seed in filter(self._needs_area, seeds):
            area = Area(self.case, seed.buses(self.case))
            rivals = _renumbered(self._start.rivals, area.inward)
            standing = area.inward(proposed - area.own(proposed))
            start = Progress(area.inward(proposed), rivals, standing, self._start.outdated)
            local = yield from Search(area.case, start).run()
            self.areas.append((area, local))
            self._searched |= area.core.union(seed.buses(self.case))
            self._standing |= area.outward(frozenset().union(*local.proposals()) - local.unchallenged)
            proposed = area.outward(local.best, proposed)
        self.scorer.score(proposed, before)
        for area, local in self.areas[count:] if self.best != proposed else ():
            self.scorer.score(area.outward(local.best, self.best), self.best)

    def proposals(self) -> list[Support]:
        """The likeliest supports, of which no two have events at the same places."""
        found: dict[frozenset[Identity], Support] = {}
        for support in self._fitted_within(_PROPOSED):
            found.setdefault(_places(support), support)
        return list(found.values())[:_KEPT_RIVALS]


def _places(support: Support) -> frozenset[Identity]:
    return frozenset(one.identity for one in events(support))


def _renumbered(
    rivals: Mapping[Support, Sequence[Rival]], renumber: Callable[[Support], Support]
) -> dict[Support, Sequence[Rival]]:
    return {
        own: [Rival(renumber(one.drop), renumber(one.add), one.behind) for one in found]
        for part, found in rivals.items()
        if len(own := renumber(part)) == len(part)
    }
