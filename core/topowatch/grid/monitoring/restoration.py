"""What may be said during a blackout and its restoration. Crews act on "open" and "dead".

With few sensors the blackout's extent is a guess, and a fit that starts from a wrong guess takes a closing
for an opening. The estimator goes on with its best guess, but says only what does not rest on it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topowatch.arrays import Bools
from topowatch.grid.estimation.grid_model import pairs
from topowatch.grid.estimation.topology import normally_energised
from topowatch.grid.hypotheses.branches import OpenAllAlong, Opened
from topowatch.grid.hypotheses.buses import AREA, Blackout, Unexplained
from topowatch.grid.hypotheses.climbing import DECIDED, events
from topowatch.grid.hypotheses.comparison import FLOWING
from topowatch.grid.hypotheses.hypothesis import Hypothesis
from topowatch.grid.monitoring.claims import Claims
from topowatch.grid.monitoring.groups import LIKELY, SURE, WORTH_KEEPING, Group, differs
from topowatch.grid.priors import LOG_ODDS

_CLUSTER = 4  # so many neighbouring openings are more likely a dead area, or a split bus


@dataclass(frozen=True, eq=False)
class Restoration:
    claims: Claims

    @cached_property
    def disturbed(self) -> frozenset[int]:
        """The buses at which this examination has found a blackout, or what may be one."""
        search = self.claims.search
        case, best, topology = search.case, search.best, search.view.fit.topology
        energised = np.ones(case.grid.buses, bool)
        for support, probability in self.claims.posterior.items():
            rival = case.baseline and probability > WORTH_KEEPING and not events(support) >= events(best)
            if support == best or rival:
                energised &= search.scorer.fits[support].energised
        died = ~energised & (~case.earlier.dead | self._reads_dead) & normally_energised(case.grid)
        # An island that no sensor shows to be live may as well be dead.
        parted = (topology.islands.label > 0) & (case.topology.islands.label == 0)
        died |= parted & ~topology.anywhere_in_island(self._reads_live | case.grid.slack)
        if any(one.is_ambient or one.moves_grid for one in best):
            died |= self._fallen_dead  # a sensor that fails moves nothing else
        suspects: set[Hypothesis] = {one for one in best if isinstance(one, Unexplained)}
        for claim in (one for one in best if one.changes_topology and case.baseline):
            near = case.topology.around(claim.buses(case), AREA + 1)
            gross = [
                one
                for one in best - {claim}
                if one.is_gross
                and (not one.about or one.changes_topology or near.intersection(one.buses(case)))
            ]
            suspects.update([claim, *gross] if gross else ())
        # No blackout can hide among buses that all report, and an early look's guesses are soon replaced.
        unread = set(np.flatnonzero(~case.buses_where(case.reads_live)).tolist())
        hiding = [one.buses(case) for one in suspects if one.reach(case) & unread]
        early = self.claims.caution.least_log_odds is not None
        return frozenset(np.flatnonzero(died).tolist()).union(self._clustered, *([] if early else hiding))

    @cached_property
    def doubted(self) -> frozenset[int]:
        """The branches that may well be as the model has them."""
        belief = self.claims.belief
        if not (self.disturbed or self._before):
            return belief.doubted
        lesser = self._opened([group for group in belief.groups if group.probability < LIKELY])
        for branch, group in self._opened(self.claims.groups).items():
            if group.probability >= LIKELY:
                lesser.pop(branch, None)
        shown = set(np.flatnonzero(self._shown_open).tolist()).difference(lesser)
        doubted = belief.doubted.union(self._maybe_closed(), self._guessed) - shown
        return doubted.union(one for one in lesser if self._touches(one, self._before))

    @cached_property
    def surely_dead(self) -> frozenset[int]:
        """An area is no longer surely dead once a step has put a circuit into it in doubt."""
        belief, search = self.claims.belief, self.claims.search
        case, fit, posterior = search.case, search.view.fit, self.claims.posterior
        live = sum(chance * search.scorer.fits[one].energised for one, chance in posterior.items())
        sure = set(np.flatnonzero(np.asarray(live)[: case.grid.modelled_buses] < (1 - SURE) ** 2).tolist())
        if not (sure or belief.surely_dead):
            return frozenset()
        stepped = self.doubted if case.log_odds != LOG_ODDS.without_step else ()
        kept = belief.surely_dead - self._behind(stepped) - set(np.flatnonzero(fit.energised).tolist())
        opened = self._opened([*belief.groups, *self.claims.groups])
        unsure = [one for one, group in opened.items() if group.lead.probability < SURE]
        entrances = fit.topology.ends[sorted(self._guessed & self.doubted)].ravel().tolist()
        return kept | sure.difference(belief.dead, self._before, self._behind(unsure), entrances)

    def _maybe_closed(self) -> list[int]:
        """A step may have been any closing in the area, unless something else accounts for it."""
        claims, view = self.claims, self.claims.search.view
        case, near = view.case, self._before | view.case.topology.around(self.disturbed, AREA)
        if case.log_odds == LOG_ODDS.without_step or claims.caution.least_log_odds is not None:
            return []
        causes = {bus for one in view.support if one.mimics_topology for bus in one.buses(case)}
        closed = any(one.lead.state.share and one.lead.probability > LIKELY for one in claims.groups)
        accounted = bool(case.baseline and causes) and (closed or not causes & near)
        return [
            branch
            for branch in self._opened(claims.belief.groups)
            if self._touches(branch, near)
            and not (accounted and self._closing_gain(branch) < -LOG_ODDS.analog)
        ]

    @cached_property
    def _guessed(self) -> set[int]:
        """Those of this examination's openings that rest on a guess, or that could be undone unseen."""
        claims, view = self.claims, self.claims.search.view
        case, found = view.case, set[int]()
        causes = [one for one in view.support if one.changes_topology or one.is_gross]
        # The swing after a blackout may pass for an opening anywhere.
        blackout = bool(view.of_family(Blackout) or self._fallen_dead.any())
        tangled = self.disturbed and (len(causes) > 1 or blackout or view.of_family(Unexplained))
        least = SURE if tangled else LIKELY if self._before else 0.0
        for branch, group in self._opened(claims.groups).items():
            live = view.fit.energised[case.topology.ends[branch]].all()
            # A meter that has just fallen to nothing, between buses that stay live, has seen a trip.
            tripped = live and case.branches_where(case.dropped)[branch]
            if (
                self._touches(branch, self._clustered if tripped else self._clustered | self._before)
                or (not claims.is_read(group) and group.probability < least)
                or (tangled and (branch in claims.faint or (live and blackout and not claims.is_read(group))))
                or (tangled and not live and self._closing_gain(branch) > LOG_ODDS.observed)
            ):
                found.add(branch)
        return found

    def _closing_gain(self, branch: int) -> float:
        """In log evidence. Onto a dead area, it may bring back only part of the first bus's load."""
        view = self.claims.search.view
        grid, ends = view.case.grid, view.case.topology.ends[branch]
        if (live := view.fit.energised[ends]).all():
            return float(view.switching_gain[branch])
        if not live.any():
            return 0.0
        if self._reads_dead[ends[~live]].all() and self._shown_live[ends[live]].all():
            return LOG_ODDS.impossible
        rows, drawn = grid.at.balance[ends[live]], pairs(grid.load[ends[~live]]) / 2
        return float(view.sensitivities.gain_from_shift(rows, -drawn, (drawn / 4) ** 2)[0])

    def _behind(self, branches: Collection[int]) -> set[int]:
        """The buses of the areas that closing one of these would supply."""
        fit = self.claims.search.view.fit
        ends, entered = fit.topology.ends[sorted(branches)], np.zeros(len(fit.energised), bool)
        entered[ends[fit.energised[ends].any(axis=1)].ravel()] = True
        return set(np.flatnonzero(fit.topology.anywhere_in_island(entered)).tolist())

    @cached_property
    def _clustered(self) -> set[int]:
        """The buses of neighbouring circuits that seem to have opened at once."""
        case, view = self.claims.search.case, self.claims.search.view
        opened = view.of_family(Opened, OpenAllAlong) if case.baseline else []
        unread = {one: {bus for bus in one.buses(case) if not self._reads_live[bus]} for one in opened}
        clustered: set[int] = set()
        for buses in unread.values():
            near = case.topology.around(buses)
            group = [other for other, own in unread.items() if own & near]
            if len(group) + any(isinstance(one, OpenAllAlong) for one in group) >= _CLUSTER:
                clustered.update(*(one.buses(case) for one in group))
        return clustered

    @cached_property
    def _before(self) -> set[int]:
        """The buses in or near what was disturbed already."""
        case, belief = self.claims.search.case, self.claims.belief
        still_dead = np.flatnonzero(case.earlier.dead & normally_energised(case.grid)).tolist()
        return case.topology.around([*belief.disturbed_at(self.claims.since), *still_dead], AREA)

    @cached_property
    def _reads_live(self) -> Bools:
        view = self.claims.search.view
        return view.case.buses_where(view.case.reads_live & ~view.ignored)

    @cached_property
    def _shown_live(self) -> Bools:
        """Per bus: it reads live, or the readings show that one of its circuits carries power."""
        view = self.claims.search.view
        carrying = view.problem.model.closed & (view.switching_gain < -DECIDED)
        return self._reads_live | np.isin(np.arange(view.case.grid.buses), view.fit.topology.ends[carrying])

    @cached_property
    def _reads_dead(self) -> Bools:
        return self.claims.search.case.buses_where(self.claims.search.case.summary.dead)

    @cached_property
    def _fallen_dead(self) -> Bools:
        """Per bus: it read live before the step, and now only reads dead."""
        case = self.claims.search.case
        return case.buses_where(case.died) & ~self._reads_live

    @cached_property
    def _shown_open(self) -> Bools:
        """Per branch: its own readings show it, or those of all the buses around it."""
        view = self.claims.search.view
        case, ends = view.case, view.case.topology.ends
        unread_beside = np.bincount(
            ends.ravel(),
            np.repeat(case.topology.present, 2) & ~self._reads_live[ends[:, ::-1]].ravel(),
            len(self._reads_live),
        )
        parted = (self._reads_live & (unread_beside == 0))[ends].all(axis=1) & ~view.fit.topology.closed
        if parted.any():
            parted &= view.switching_gain < LOG_ODDS.observed
        # A dead bus says nothing of a circuit whose other end may be dead too, so it only upholds a claim.
        upheld = ~np.isin(np.arange(len(ends)), [*self._guessed, *self.claims.belief.doubted])
        dead = (self._reads_dead & ~view.fit.energised)[ends].any(axis=1)
        dead &= upheld | self._reads_live[ends].any(axis=1)
        return (case.reported == 0) | self._metered_open | dead | parted

    @cached_property
    def _metered_open(self) -> Bools:
        """Per branch: a meter reads nothing, and would not if it were closed."""
        view = self.claims.search.view
        case, ends, flowing = view.case, view.case.topology.ends, FLOWING * view.case.grid.scale
        load = np.abs(case.grid.load)
        # A bus that draws nothing may be fed through that very circuit.
        fed = (view.fit.topology.islands.label == 0) & ~case.earlier.blacked_out & ~case.earlier.dead
        fed |= (load > flowing) | case.buses_where(case.reads_flow)
        drawn = np.abs(case.topology.nominal.legs.sum(axis=1))[:, None] + load[ends[:, ::-1]]
        idle = case.ends_where(case.reads_nothing & ~view.ignored)
        return np.asarray((idle & fed[ends] & (drawn > flowing)).any(axis=1))

    def _opened(self, groups: Sequence[Group]) -> dict[int, Group]:
        return {
            lead.element: group
            for group in groups
            if isinstance((lead := group.lead).element, int)
            and not lead.state.share
            and differs(self.claims.belief.grid, lead)
        }

    def _touches(self, branch: int, buses: set[int]) -> bool:
        return not buses.isdisjoint(self.claims.search.case.topology.ends[branch].tolist())
