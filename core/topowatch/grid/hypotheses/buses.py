"""A bus splits, loses its supply, or does something that no other family describes."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations

import msgspec
import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.grid.estimation.grid_model import Numbering
from topowatch.grid.estimation.measurement_model import unknowns
from topowatch.grid.estimation.sensitivities import bordered
from topowatch.grid.estimation.topology import OPEN, Coupler, renumbered
from topowatch.grid.hypotheses.branches import Closed, Opened, first_change
from topowatch.grid.hypotheses.comparison import Comparison
from topowatch.grid.hypotheses.hypothesis import (
    STRAINED,
    Draft,
    Hypothesis,
    Move,
    View,
    bus_name,
    in_order,
    largest,
)
from topowatch.grid.hypotheses.tables import share_injection
from topowatch.grid.priors import LOG_ODDS, RATES

_SPLIT_BUSES, _PARTITIONS, _BEAM = 4, 2, 128
_ACROSS_SECTIONS = 0.1  # per unit, and radians
_NEIGHBOURS, _TIES, _EDGE = 6, 8, 3
AREA = 2  # branches from its middle
_FREED = 0.7  # of the power or voltage there


class Split(Hypothesis, frozen=True):
    """Its variant is the `Coupler` that has opened."""

    changes_topology, rate = True, RATES.split

    @property
    def is_gross(self) -> bool:
        return True

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        partitions = len(case.topology.ends_at(self.subject)) * math.log(2)
        return super().log_prior(case, earlier) - partitions + first_change(case, earlier)

    def apply(self, draft: Draft) -> None:
        case, at, coupler = draft.case, draft.case.grid.at, self.variant
        draft.switch(coupler, OPEN)
        if coupler not in draft.topology.spares:  # there is no room for another
            return
        if coupler.shares_injection:
            share_injection(draft.table, draft.topology, coupler, case.load, case.generation)
        if case.baseline:  # what the coupler carried is only as sure as the fit
            moved = at.flow[list(coupler.ends)]
            draft.table.variance[at.series[draft.topology.branch_of(coupler)]] += case.baseline.variance[
                moved
            ].sum(axis=0)

    def describe(self, case: Comparison) -> str:
        return f"a split of bus {bus_name(case, self.subject)}"

    def renumbered(self, numbering: Numbering) -> Hypothesis | None:
        coupler = renumbered(self.variant, numbering)
        return Split(coupler.bus, coupler) if isinstance(coupler, Coupler) else None

    def look_alikes(self, case: Comparison) -> list[Hypothesis]:
        """With the injection on the other side; and, unless the flows are metered, with any one end there."""
        (bus, far, shares), ends = msgspec.structs.astuple(self.variant), case.topology.ends_at(self.subject)
        ends = ends[case.topology.closed[ends // 2] & (ends // 2 < case.grid.modelled_branches)]
        near = {*ends.tolist()} - {*far}
        unmetered = ends[~case.branches_where(case.cells > 0)[ends // 2]].tolist()
        sets = [({*far}, not shares), (near, shares), *(({*far} ^ {end}, shares) for end in unmetered)]
        splits = [
            Split(bus, Coupler(bus, tuple(sorted(moved)), shared))
            for moved, shared in sets
            if 1 < len(moved) < len(ends) - 1
        ]
        # If a section has two circuits and one is idle, the other might as well be open.
        return [
            *splits,
            *(Opened(end // 2) for side in (far, sorted(near)) if len(side) == 2 for end in side),
        ]

    @classmethod
    def close_look(cls, view: View) -> Iterator[Move]:
        yield from cls._instead_of_openings(view)
        topology, at_bus = view.fit.topology, view.strain.copy()
        at_bus[np.bincount(topology.ends[view.problem.model.closed].ravel(), minlength=len(at_bus)) < 3] = 0
        at_bus[[spare.bus for spare in topology.spares if isinstance(spare, Coupler)]] = 0
        for bus, _ in largest(at_bus[: view.case.grid.modelled_buses], _SPLIT_BUSES, STRAINED):
            ends = topology.ends_at(bus)
            ends = ends[view.problem.model.closed[ends // 2] & (ends // 2 < view.case.grid.modelled_branches)]
            if len(ends) > 2:
                referred = (view.case.summary.derived & (view.case.bus == bus) & (view.case.end >= 0)).any()
                loose = view.of(view.support | {_EitherSection(bus)}) if referred else view
                gained = loose.fit.solution.log_evidence - view.fit.solution.log_evidence
                yield from (
                    move._replace(gain=move.gain + gained) for move in cls._partitions(loose, bus, ends)
                )

    @classmethod
    def _instead_of_openings(cls, view: View) -> Iterator[Move]:
        """Two circuits that seem to have opened at one bus may be alone on a section of it."""
        case, topology = view.case, view.case.topology
        for pair in combinations(view.of_family(Opened), 2):
            for bus in set(pair[0].buses(case)).intersection(pair[1].buses(case)):
                ends = topology.ends_at(bus)
                ends = ends[topology.closed[ends // 2]]
                moved = tuple(end for end in ends.tolist() if end // 2 in (one.subject for one in pair))
                if len(ends) > 3 and ends.max() // 2 < case.grid.modelled_branches and len(moved) == 2:
                    for far in (moved, tuple(end for end in ends.tolist() if end not in moved)):
                        yield Move(math.inf, (cls(bus, Coupler(bus, far, False)),), pair)

    @classmethod
    def _partitions(cls, view: View, bus: int, ends: Ints) -> Iterator[Move]:
        """Opening a coupler frees one voltage that all its far ends share, and makes their flows sum to zero.

        That is `Sensitivities.switching` on sums over those ends. A beam search grows the sets.
        """
        case, at = view.case, view.case.grid.at
        means, block = view.sensitivities.joint(at.series[ends // 2])
        sign = np.where(ends % 2, -1.0, 1.0)
        y, block = means * sign[:, None], block * np.multiply.outer(sign, sign)[:, None, :, None]
        y[:, 2:] = view.fitted[at.flow[ends]]
        doubt = case.baseline.variance[at.flow[ends]] if case.baseline else np.zeros((len(ends), 2))
        injection = abs(case.load[bus]) + abs(case.generation[bus])

        def gains(sets: Bools, passed: float) -> Floats:
            members = sets.astype(float)
            summed = np.einsum(
                "saj,sbj->sab",
                np.tensordot(members, block, 1).transpose(0, 1, 3, 2).reshape(-1, 16, len(ends)),
                members[:, None],
            )
            summed = summed.reshape(-1, 4, 4)
            summed[:, [0, 1], [0, 1]] -= _ACROSS_SECTIONS**-2
            summed[:, [2, 3], [2, 3]] += members @ doubt + passed**2 + (0.002 * case.grid.scale) ** 2
            return -bordered(members @ y, summed)[0] / 2

        beam = single = np.eye(len(ends), dtype=bool)
        visited = [beam]
        for _ in range(len(ends) - 2):
            grown = (beam[:, None] | single)[~beam]
            grown = grown[np.unique(grown @ 2.0 ** np.arange(len(ends)), return_index=True)[1]]
            visited.append(
                beam := grown[np.argsort(-gains(grown, 10 * case.grid.scale), kind="stable")[:_BEAM]]
            )
        sets = np.concatenate(visited)
        # One end that may have no injection behind it is only an open circuit.
        sizes, has_injection = sets.sum(axis=1), injection > 0.02 * case.grid.scale
        for shares in (False, True)[: 1 + has_injection]:
            allowed = (sizes > 1) & (sizes < len(ends) - 1 + (has_injection and not shares))
            scores = np.where(allowed, gains(sets, injection * shares), -np.inf)
            for place, gain in largest(scores, _PARTITIONS, STRAINED):
                moved = ends[sets[place]]
                parallel = not shares and len(set(case.topology.ends.ravel()[moved ^ 1].tolist())) == 1
                if not parallel:
                    yield Move(gain, (cls(bus, Coupler(bus, tuple(moved.tolist()), shares)),))
                # A section that passes little power looks as if its circuits were open.
                for side in (moved, ends[~sets[place]]):
                    if len(side) == 2 or (parallel and side is moved):
                        yield Move(gain, tuple(map(Opened, (side // 2).tolist())))


class _EitherSection(Hypothesis, frozen=True):
    """For the screen alone: a PMU's currents may be on another section than its voltage."""

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        return -1e9

    def apply(self, draft: Draft) -> None:
        case = draft.case
        rows = case.meters[case.summary.derived & (case.bus == self.subject)]
        draft.table.variance[rows] += (_ACROSS_SECTIONS * np.hypot(*draft.table.value[rows].T)[:, None]) ** 2


class Blackout(Hypothesis, frozen=True):
    """A bus is dead, so every circuit between it and a live bus is open."""

    changes_topology, rate = True, RATES.blackout

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        """Each connected area costs as one event, and each further bus in it little."""
        if case.earlier.dead[self.subject]:
            return LOG_ODDS.stays_dead
        others = {one.subject for one in earlier if isinstance(one, Blackout)}
        joined, left = 0, others.intersection(case.topology.neighbours(self.subject))
        while left:  # count the areas that it joins
            joined, area = joined + 1, {left.pop()}
            while (
                grown := others.intersection(bus for one in area for bus in case.topology.neighbours(one))
                - area
            ):
                area |= grown
            left -= area
        new_area = math.log(self.rate / self.population(case.whole))
        if case.summary.dead[case.bus == self.subject].any() and others:  # its own reading has named it
            return LOG_ODDS.stays_dead
        return LOG_ODDS.spread + first_change(case, earlier) + (1 - joined) * new_area

    def apply(self, draft: Draft) -> None:
        draft.de_energised.append(self.subject)

    def describe(self, case: Comparison) -> str:
        return f"a blackout at bus {bus_name(case, self.subject)}"

    @classmethod
    def screen(cls, view: View) -> Iterator[Move]:
        """No linear screen describes a blackout, so these moves hope for the whole misfit."""
        case, topology, live = view.case, view.fit.topology, view.fit.energised
        hope, reads_live = (
            view.fit.solution.misfit / 2 - LOG_ODDS.impossible,
            case.buses_where(case.reads_live),
        )
        reads_dead = case.buses_where(case.summary.dead) & ~reads_live
        if len(wrong := np.flatnonzero(reads_dead & live)):
            yield Move(hope, tuple(map(cls, wrong.tolist())))
            yield from (Move(hope, (cls(bus),)) for bus in wrong[:_NEIGHBOURS].tolist() if len(wrong) > 1)
        yield from cls._restorations(view, hope, reads_live, reads_dead)
        if view.of_family(cls):
            edge = topology.ends[topology.present & (live[topology.ends].sum(axis=1) == 1)].ravel()
            yield from cls._likeliest(
                view, np.isin(np.arange(len(live)), edge) & live & ~reads_live, hope, _NEIGHBOURS
            )

    @classmethod
    def close_look(cls, view: View) -> Iterator[Move]:
        case = view.case
        unread = view.fit.energised & ~case.buses_where(case.reads_live)
        beyond = np.zeros(len(unread), bool)
        beyond[case.topology.ends[[one.subject for one in view.of_family(Opened)]].ravel()] = True
        emptied = case.branches_where(case.reads_nothing & (view.squared_residuals > 9))
        beyond[case.topology.ends[emptied].ravel()] = True
        yield from cls._likeliest(view, unread & beyond, view.fit.solution.misfit / 2, 2)
        yield from cls._likeliest(view, unread & ~beyond, None, 2)
        yield from cls._transfers(view)

    @classmethod
    def joint_moves(cls, view: View) -> Iterator[Move]:
        """An area with no sensor inside goes dark as a whole."""
        case, modelled = view.case, view.case.grid.modelled_buses
        unread = view.fit.energised & ~case.buses_where(case.reads_live)
        for bus, _ in largest(np.where(unread, view.leaking_gain, 0)[:modelled], 2, 5 * STRAINED):
            area = {bus}
            for _ in range(AREA):
                area = {one for one in case.topology.around(area) if unread[one] and one < modelled}
                yield Move(view.fit.solution.misfit / 2, tuple(map(cls, sorted(area))))
        yield from cls._enclosed(view, unread)

    @classmethod
    def _enclosed(cls, view: View, unread: Bools) -> Iterator[Move]:
        """Several circuits that seem to have opened may be the edge of a dead area."""
        case, opened = view.case, view.of_family(Opened)
        if not case.baseline or len(opened) < _EDGE:
            return
        near = Counter(bus for one in opened for bus in case.topology.around(one.buses(case), AREA))
        inner = {max(one.buses(case), key=lambda bus: near[bus] * unread[bus]) for one in opened}
        inner = {bus for bus in inner if near[bus] > 1 and unread[bus] and bus < case.grid.modelled_buses}
        between = Counter(bus for one in inner for bus in case.topology.neighbours(one) if unread[bus])
        for area in (
            (inner, inner | {bus for bus, count in between.items() if count > 1}) if len(inner) > 1 else ()
        ):
            reach = case.topology.around(area)
            dropped = tuple(
                one for one in in_order(view.support) if one.about and reach.intersection(one.buses(case))
            )
            yield Move(math.inf, tuple(map(cls, sorted(area))), dropped)

    @classmethod
    def _transfers(cls, view: View) -> Iterator[Move]:
        """An area that seems to have lost its supply may have been given another."""
        case, topology, live = view.case, view.fit.topology, view.fit.energised
        edge = case.topology.present & (live[topology.ends].sum(axis=1) == 1)
        lost = ~(live | case.earlier.dead | topology.anywhere_in_island(case.buses_where(case.summary.dead)))
        for tie in np.flatnonzero(edge & ~case.topology.closed & lost[topology.ends].any(axis=1))[
            :_TIES
        ].tolist():
            area = topology.anywhere_in_island(np.isin(np.arange(len(live)), topology.ends[tie]) & lost)
            cut = np.flatnonzero(edge & case.topology.closed & area[topology.ends].any(axis=1)).tolist()
            dropped = tuple(one for one in view.of_family(cls) if area[one.subject])
            yield Move(math.inf, (Closed(tie), *map(Opened, cut)), dropped)

    @classmethod
    def _likeliest(cls, view: View, among: Bools, hope: float | None, count: int) -> Iterator[Move]:
        """By the strain in their branches and their balance."""
        case, topology = view.case, view.fit.topology
        lost = view.sensitivities.gain_from_shift(
            case.grid.at.balance,
            -view.fitted[case.grid.at.injection],
            view.sensitivities.fitted_variance[case.grid.at.injection],
        )
        opening = np.repeat(np.where(view.problem.model.closed, view.switching_gain, 0).clip(0), 2)
        strain = lost.clip(0) + np.bincount(topology.ends.ravel(), opening, len(among))
        among = among[: case.grid.modelled_buses]
        for bus, gain in largest(
            np.where(among, strain[: len(among)], -1), count, STRAINED if hope is None else -1
        ):
            yield Move(gain if hope is None else hope, (cls(bus),))

    @classmethod
    def _restorations(cls, view: View, hope: float, reads_live: Bools, reads_dead: Bools) -> Iterator[Move]:
        """A circuit into a dead area closes, and brings back all of it, its first bus, or what reads live."""
        case, topology = view.case, view.fit.topology
        was_dead = ~(
            case.baseline.energised if case.baseline else topology.anywhere_in_island(case.grid.slack)
        )
        cut_off = was_dead & (topology.islands.label > 0)
        ties = case.topology.present & ~topology.closed & (cut_off[topology.ends].sum(axis=1) == 1)
        if not ties.any():
            return
        near = np.where(cut_off[topology.ends[:, 0]], topology.ends[:, 1], topology.ends[:, 0])
        signs = STRAINED * (
            2 * (reads_live & cut_off)[topology.ends].any(axis=1)
            + topology.anywhere_in_island(reads_live & cut_off)[topology.ends].any(axis=1)
            + 2 * case.branches_where(case.reads_flow)
            + ((case.reported == 1) & (case.earlier.reported != 1))
        )
        for tie, sign in largest(
            np.where(ties, signs + view.leaking_gain[near], -np.inf), _TIES, STRAINED / 2
        ):
            first = int(topology.ends[tie].sum() - near[tie])
            area = np.flatnonzero(topology.islands.label == topology.islands.label[first])
            area = area[(area < case.grid.modelled_buses) & (area != first)]
            held = tuple(one for one in view.of_family(cls) if one.subject == first)
            closing = (Closed(tie),) if not case.topology.closed[tie] else ()
            for left in {tuple(area[reads_dead[area]].tolist()), tuple(area[~reads_live[area]].tolist())}:
                yield Move(hope if signs[tie] else sign + STRAINED, (*closing, *map(cls, left)), held)


class Unexplained(Hypothesis, frozen=True):
    """Something else near this bus. It frees the bus's balance, its branches' equations and its meters.

    If its variant is true, it frees every injection in the area around the bus instead.
    """

    rate = RATES.unexplained

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        again = case.topology.around([self.subject], AREA) & case.earlier.unexplained
        return max(
            super().log_prior(case, earlier) + LOG_ODDS.whole_area * self.variant,
            LOG_ODDS.persists if again and case.baseline else -math.inf,
        )

    def apply(self, draft: Draft) -> None:
        case, at, variance = draft.case, draft.case.grid.at, draft.table.variance
        if self.variant:
            area = sorted(case.topology.around([self.subject], AREA))
            size = np.abs(case.grid.load[area]) + np.abs(case.generation[area]) + case.grid.scale / 2
            variance[at.balance[area]] += (_FREED * size[:, None]) ** 2
            return
        branches, own = case.topology.ends_at(self.subject) // 2, np.flatnonzero(case.bus == self.subject)
        power = np.abs(unknowns(case.grid, case.start).series[branches]).max(initial=0) + case.grid.scale
        variance[at.balance[self.subject]] += (_FREED * power) ** 2
        variance[at.drop[branches]] += (_FREED * _ACROSS_SECTIONS) ** 2
        variance[case.meters[own]] += (_FREED * np.where(own % 2, power, _ACROSS_SECTIONS)[:, None]) ** 2

    def describe(self, case: Comparison) -> str:
        return f"something else near bus {bus_name(case, self.subject)}"

    @classmethod
    def close_look(cls, view: View) -> Iterator[Move]:
        case, modelled, most = view.case, view.case.grid.modelled_buses, view.fit.solution.misfit / 2
        strain = view.strain + np.bincount(
            case.bus, (view.squared_residuals - case.cells).clip(0) / 2, case.grid.buses
        )
        for bus, gain in largest(strain[:modelled], 2, STRAINED):
            yield Move(min(gain, most), (cls(bus, False),))
        for bus, gain in largest(view.leaking_gain[:modelled], 2, STRAINED):
            yield Move(min(2 * gain, most), (cls(bus, True),))
