"""A circuit opens, closes, changes its impedance, or is not in the model at all."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from topowatch.arrays import Complexes, Floats, Ints
from topowatch.frames import MAX_NODES
from topowatch.grid.estimation.grid_model import Numbering, phasors
from topowatch.grid.estimation.measurement_model import unknowns
from topowatch.grid.estimation.topology import (
    CLOSED,
    OPEN,
    Element,
    NewCircuit,
    State,
    normal_state,
    renumbered,
)
from topowatch.grid.hypotheses.comparison import Comparison
from topowatch.grid.hypotheses.hypothesis import (
    STRAINED,
    Draft,
    Hypothesis,
    Move,
    View,
    branch_name,
    bus_name,
    in_order,
    largest,
)
from topowatch.grid.hypotheses.operation import Slab, tried
from topowatch.grid.measurements.channels import INJECTION
from topowatch.grid.measurements.new_circuits import circuit_between, is_balanced
from topowatch.grid.priors import LOG_ODDS, RATES

SAME_ADMITTANCE = 0.1  # a smaller change is within the errors of a model
_AS_GOOD_AS_OPEN = 0.25  # of its admittance
_TRIED = 4  # more than of a rival, since near misses make the groups
_CHARGING = 0.02  # typical injections: with less, it cannot be seen which end is open
_LEAKING_BUSES, _TIES = 5, 6


class Switched(Hypothesis, frozen=True):
    """Its subject is a branch."""

    about, changes_topology = "branch", True

    def buses(self, case: Comparison) -> tuple[int, ...]:
        return tuple(case.topology.ends[self.subject].tolist())

    def is_normal(self, case: Comparison, closed: bool) -> bool:
        return bool(normal_state(case.grid, case.topology.element_of(self.subject)).share) == closed

    def with_status(
        self, case: Comparison, closed: bool, log_prior: float, earlier: list[Hypothesis]
    ) -> float:
        """A status that has just come to say so sets the prior, and one that says otherwise lowers it."""
        reported = case.reported[self.subject]
        if reported == closed and case.earlier.reported[self.subject] != closed:
            return LOG_ODDS.status_for
        if self.is_normal(case, closed):
            log_prior = math.log(RATES.closed / max(len(case.whole.topology.states), 1))
            log_prior += 0.0 if case.baseline else LOG_ODDS.undone_without_step
        else:
            log_prior += first_change(case, earlier)
        return log_prior + LOG_ODDS.status_against * (reported == (not closed))

    @staticmethod
    def candidates(view: View, closed: bool) -> Iterator[tuple[int, float]]:
        """The closed or the open branches that the screen, their own meters or their status speak against."""
        case, eligible = (
            view.case,
            view.case.topology.present
            & (view.case.topology.closed == closed)
            & (view.fit.topology.closed == closed),
        )
        gains = np.where(eligible, view.switching_gain, -np.inf)
        yield from largest(gains, _TRIED + tried(case), -20.0)
        # The screen is rough for a line that carries only its own charging, and for a dead one.
        metered = case.idle_ends if closed else case.loaded_ends
        strained = case.ends_where(view.squared_residuals > 9)
        squares = np.bincount(case.end[case.end >= 0] // 2, view.squared_residuals[case.end >= 0], len(gains))
        hopes = np.where(eligible & (metered & strained).any(axis=1), np.maximum(squares / 2, gains), -np.inf)
        yield from largest(hopes, _TRIED + tried(case))
        claimed = eligible & (case.reported == (not closed)) & (case.earlier.reported != case.reported)
        for branch in np.flatnonzero(claimed).tolist():
            yield branch, float(np.nan_to_num(gains[branch], neginf=0.0))


class Opened(Switched, frozen=True):
    """Its variant is the end that alone is open, or -1."""

    variant: int = -1
    rate = RATES.opened

    @classmethod
    def population(cls, case: Comparison) -> int:
        return case.grid.modelled_branches

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        opened = [one for one in earlier if isinstance(one, Opened)]
        base = super().log_prior(case, earlier) + self.as_second(case, earlier)
        ties = sum(isinstance(one, Closed) and not one.is_normal(case, True) for one in earlier)
        radial = ties and case.topology.islands.far_end[self.subject] >= 0
        if radial and ties > len(opened):
            base = max(base, LOG_ODDS.transfer)
        buses = set(self.buses(case))
        if any(set(one.buses(case)) == buses for one in opened):
            base = max(base, LOG_ODDS.twin)
        odds = (
            LOG_ODDS.one_end * (self.variant >= 0)
            + LOG_ODDS.not_by_switch * case.grid.behind_switch[self.subject]
        )
        # Independent taps would drive a current round a bank, so its absence seems to speak for an opening.
        base += LOG_ODDS.same_taps * (case.grid.in_bank[self.subject] and not case.baseline)
        base = self.with_status(case, False, base, earlier)
        if liars := len(buses & case.earlier.forged):
            base = max(base, LOG_ODDS.hidden / liars)
        return base + odds

    @classmethod
    def as_second(cls, case: Comparison, earlier: list[Hypothesis]) -> float:
        """In log odds. Most steps open one circuit, but an attack that opens two may well open more."""
        return LOG_ODDS.multiple * bool(case.baseline and sum(isinstance(one, cls) for one in earlier) == 1)

    def is_metered(self, case: Comparison) -> bool:
        return bool(case.idle_ends[self.subject].any())

    def apply(self, draft: Draft) -> None:
        draft.switch(draft.topology.element_of(self.subject), State(0, self.variant))

    def describe(self, case: Comparison) -> str:
        return f"{branch_name(case, self.subject)} opened"

    def look_alikes(self, case: Comparison) -> list[Hypothesis]:
        """The circuits in parallel with it, or in series, or nearly so."""
        one, other = (set((case.topology.ends_at(bus) // 2).tolist()) for bus in self.buses(case))
        # Only a circuit in series could have emptied its meter.
        branches, most = (set[int](), 2) if self.is_metered(case) else (one & other, 3)
        branches = branches.union(*(own for own in (one, other) if len(own) <= most)) - {self.subject}
        idle = (branch for branch in sorted(branches) if not case.loaded_ends[branch].any())
        return [Opened(branch) for branch in idle if case.topology.closed[branch]]

    @classmethod
    def screen(cls, view: View) -> Iterator[Move]:
        case = view.case
        for branch, gain in cls.candidates(view, closed=True):
            yield Move(gain, (cls(branch),))
        for one in view.of_family(cls):
            charging = case.topology.nominal.legs[one.subject].sum().imag
            if one.variant < 0 and abs(charging) > _CHARGING * case.grid.scale:
                for end, bus in enumerate(case.topology.ends[one.subject].tolist()):
                    rows = case.grid.at.balance[[bus]]
                    shifted = view.sensitivities.gain_from_shift(
                        rows, np.array([[0, charging]]), np.zeros((1, 2))
                    )
                    own = view.squared_residuals[case.end == 2 * one.subject + end].sum() / 2
                    yield Move(max(float(shifted[0]), own - 2), (cls(one.subject, 1 - end),), (one,))


class Closed(Switched, frozen=True):
    """An open circuit is back, or an altered one is as the model has it."""

    rate = RATES.closed

    @classmethod
    def population(cls, case: Comparison) -> int:
        return int(np.count_nonzero(case.topology.present & ~case.topology.closed))

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        element = case.topology.element_of(self.subject)
        if isinstance(element, NewCircuit) and element.branch:
            return LOG_ODDS.named_circuit
        if self.subject in case.earlier.doubted and not case.baseline:
            return LOG_ODDS.stays_dead
        return self.with_status(case, True, super().log_prior(case, earlier), earlier)

    def is_metered(self, case: Comparison) -> bool:
        return bool(case.loaded_ends[self.subject].any())

    def apply(self, draft: Draft) -> None:
        draft.switch(draft.topology.element_of(self.subject), CLOSED)

    def describe(self, case: Comparison) -> str:
        return f"{branch_name(case, self.subject)} closed"

    @classmethod
    def screen(cls, view: View) -> Iterator[Move]:
        for branch, gain in cls.candidates(view, closed=False):
            yield Move(gain, (cls(branch),))
        status = view.fit.topology.status
        for branch in np.flatnonzero((status != 0) & (status != 1)).tolist():
            yield Move(float(view.freeing_gain[branch]) - LOG_ODDS.observed, (cls(branch),))

    @classmethod
    def joint_moves(cls, view: View) -> Iterator[Move]:
        """A load transfer. Neither half of it fits by itself."""
        case = view.case
        ties = case.topology.present & ~view.fit.topology.closed & ~case.topology.closed
        ties &= view.fit.energised[case.topology.ends].all(axis=1) & (view.freeing_gain.max() > STRAINED)
        radial = np.bincount(
            case.topology.ends[case.topology.islands.far_end >= 0].ravel(), minlength=case.grid.buses
        )
        ties &= radial[case.topology.ends].any(axis=1)
        for tie, _ in largest(np.where(ties, view.switching_gain, -np.inf), _TIES):
            looped = view.of(view.support | {cls(tie)})
            gained = looped.fit.solution.log_evidence - view.fit.solution.log_evidence
            for branch, gain in largest(np.where(case.topology.closed, looped.switching_gain, -np.inf), 2):
                yield Move(gained + gain + 0.5 * abs(gain), (cls(tie), Opened(branch)))


class ClosedUnseen(Hypothesis, frozen=True):
    """A circuit that was open, unknown to us, has closed. That looks like its opening with time run backward.

    Its variant is the voltage that stood across it.
    """

    about, rate = "branch", RATES.closed_unseen

    @classmethod
    def population(cls, case: Comparison) -> int:
        return case.grid.modelled_branches

    def apply(self, draft: Draft) -> None:
        row, shift = draft.case.grid.at.drop[self.subject], np.array(self.variant)
        draft.table.value[row] += shift
        draft.table.variance[row] += shift @ shift / 4

    def buses(self, case: Comparison) -> tuple[int, ...]:
        return tuple(case.topology.ends[self.subject].tolist())

    def describe(self, case: Comparison) -> str:
        return f"{branch_name(case, self.subject)} closed, after being open unseen"

    @classmethod
    def screen(cls, view: View) -> Iterator[Move]:
        case = view.case
        if case.baseline:
            shift = view.unmetered(view).switching.forcing[:, :2]
            unseen = (
                view.problem.model.closed & ~case.baseline.observed & (view.fit.topology.islands.far_end < 0)
            )
            branches = np.flatnonzero(unseen & case.topology.closed)
            spread = np.repeat((shift[branches] ** 2).sum(axis=1, keepdims=True) / 4, 2, axis=1)
            gains = view.sensitivities.gain_from_shift(case.grid.at.drop[branches], shift[branches], spread)
            for place, gain in largest(gains, 2, 2.0):
                yield Move(
                    gain, (cls(int(branches[place]), tuple(shift[branches[place]].round(4).tolist())),)
                )


class OpenAllAlong(Switched, frozen=True):
    """A circuit was open before the step too, unseen. It takes no share of the flow that has moved."""

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        return LOG_ODDS.out_unseen + LOG_ODDS.status_against * (case.reported[self.subject] == 1)

    def apply(self, draft: Draft) -> None:
        case, at, branch = draft.case, draft.case.grid.at, self.subject
        assert case.baseline
        draft.switch(branch, OPEN)
        # The baseline has it carrying power, which stays as it was, and which its neighbours really had.
        near = case.topology.branches_at(case.topology.around(self.buses(case), 2))
        carried = case.baseline.fitted[at.series[branch]]
        draft.table.variance[at.series[near[draft.topology.closed[near]]]] += carried**2
        draft.table.value[at.series[branch]] = 0.0
        draft.table.variance[at.series[branch]] = case.table.variance[at.balance].min()
        draft.table.value[at.balance[case.topology.ends[branch]]] -= case.baseline.fitted[
            at.flow[2 * branch : 2 * branch + 2]
        ]

    def describe(self, case: Comparison) -> str:
        return f"{branch_name(case, self.subject)} open all along"

    @classmethod
    def screen(cls, view: View) -> Iterator[Move]:
        case, series = view.case, view.case.grid.at.series
        if case.baseline and any(one.changes_topology for one in view.support):
            moved = (
                np.hypot(*(view.fitted[series] - case.baseline.fitted[series]).T)
                > _CHARGING * case.grid.scale
            )
            unseen = (
                moved
                & ~case.baseline.observed
                & view.problem.model.closed
                & (view.fit.topology.islands.far_end < 0)
            )
            gains = view.sensitivities.gain_from_holding(case.baseline.fitted[series]) * unseen
            for branch, gain in largest(gains[: case.grid.modelled_branches], _TRIED, 2.0):
                yield Move(gain, (cls(branch),))


class Altered(Slab, Switched, frozen=True):
    """An impedance z becomes z (1 + e), which leaves a drop of -e z conj(S) / |V|^2."""

    rate, sizes = RATES.altered, (0.4, 1.5)

    @classmethod
    def population(cls, case: Comparison) -> int:
        return case.grid.modelled_branches

    @classmethod
    def spread(cls, case: Comparison) -> tuple[Ints, Floats]:
        topology, flows = case.topology, unknowns(case.grid, case.start).series
        size = np.abs(topology.branches.impedance) * (np.hypot(*flows.T) + 0.1 * case.grid.scale)
        switch = case.grid.electrical.switch
        size[: case.grid.modelled_branches] *= 1 if switch is None else ~switch
        # Without readings at both ends, this could stand in for almost anything near the branch.
        pinned = case.buses_where(case.cells > 0)[topology.ends].all(axis=1)
        return case.grid.at.drop, np.outer(size * (topology.closed & topology.present & pinned), [1.0, 1.0])

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        return super().log_prior(case, earlier) + first_change(case, earlier)

    def describe(self, case: Comparison) -> str:
        return f"a new impedance of {branch_name(case, self.subject)}"

    def new_states(self, view: View) -> dict[Element, State]:
        at, branch, topology = view.case.grid.at, self.subject, view.fit.topology
        angle, size = view.fitted[at.drop[branch]] - view.problem.table.value[at.drop[branch]]
        power = complex(*view.fitted[at.series[branch]]) / np.exp(
            2 * view.fitted[at.voltage[topology.ends[branch, 0]], 1]
        )
        share = 1 / (
            1 - complex(size, angle) / (topology.branches.impedance[branch] * power.conjugate() or 1)
        )
        if abs(share - 1) < SAME_ADMITTANCE:
            return {}
        state = OPEN if abs(share) < _AS_GOOD_AS_OPEN else State(complex(share * topology.status[branch]))
        return {topology.element_of(branch): state}


class Added(Hypothesis, frozen=True):
    """Its variant is a `NewCircuit` with no meter: power vanishes at one bus, and appears at another."""

    changes_topology, rate = True, RATES.added

    @classmethod
    def population(cls, case: Comparison) -> int:
        return case.grid.modelled_buses**2 // 2

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        return super().log_prior(case, earlier) + first_change(case, earlier)

    def apply(self, draft: Draft) -> None:
        draft.switch(self.variant, CLOSED)

    def buses(self, case: Comparison) -> tuple[int, ...]:
        return self.variant.source, self.variant.target

    def renumbered(self, numbering: Numbering) -> Hypothesis | None:
        circuit = renumbered(self.variant, numbering)
        return self.of(circuit) if isinstance(circuit, NewCircuit) else None

    @classmethod
    def of(cls, circuit: NewCircuit) -> "Added":
        return cls(circuit.source * 2 * MAX_NODES + circuit.target, circuit)

    def describe(self, case: Comparison) -> str:
        return "a new circuit from {} to {}".format(*(bus_name(case, bus) for bus in self.buses(case)))

    @classmethod
    def joint_moves(cls, view: View) -> Iterator[Move]:
        case, at, found = view.case, view.case.grid.at, view.sensitivities
        phasor = np.isfinite(case.table.variance[case.meters]).all(axis=1) & (case.end == INJECTION)
        voltages = np.flatnonzero(phasor & case.reads_live)
        metered = case.buses_where(phasor & case.reads_live) & case.buses_where(phasor & ~case.reads_live)
        buses = np.array(
            [bus for bus, _ in largest(np.where(metered, view.leaking_gain, 0), _LEAKING_BUSES, 10.0)], int
        )
        voltage = np.zeros(case.grid.buses, complex)
        voltage[case.bus[voltages]] = phasors(case.table.value[case.meters[voltages]])
        if len(buses) > 1:
            means, block = found.joint(at.balance[buses])
            for pair in map(list, combinations(range(len(buses)), 2)):
                # The leaks that fit best are M^-1 g.
                score, information = (
                    -means[pair, :2].ravel(),
                    -block[pair][:, :2][:, :, pair][..., :2].reshape(4, 4),
                )
                leaks = np.linalg.lstsq(information, score)[0]
                for added in cls._between(case, buses[pair], voltage, leaks[::2] + 1j * leaks[1::2]):
                    yield Move(float(score @ leaks) / 2, (added,))
        # Or the leaks have been put down to both injection meters.
        blamed = [
            one
            for one in in_order(view.support)
            if one.channel is not None and phasor[one.channel] and one.channel % 2
        ]
        for both in combinations(blamed[:_LEAKING_BUSES], 2):
            rows = case.meters[[one.subject for one in both]]
            drawn = (case.table.value[rows] - view.fitted[case.table.quantity[rows]]) @ np.array([1, 1j])
            for added in cls._between(case, case.bus[rows - case.grid.quantities], voltage, drawn):
                yield Move(math.inf, (added,), both)

    @classmethod
    def _between(
        cls, case: Comparison, buses: Ints, voltage: Complexes, drawn: Complexes
    ) -> Iterator["Added"]:
        """The circuit that would draw these powers, if a line could."""
        (source, target), drawn = sorted(buses.tolist()), drawn[buses.argsort()]
        if is_balanced(drawn, case.grid.scale) and voltage[buses].all():
            circuit = circuit_between(source, target, None, voltage[[source, target]], drawn)
            if -2.0 < np.angle(circuit.series) < -0.5:
                yield cls.of(circuit)


def first_change(case: Comparison, earlier: list[Hypothesis]) -> float:
    """Changes come together, so only the first pays the odds that there was any. Repairs come alone."""
    repairs = [
        isinstance(one, Closed) and one.is_normal(case, True) for one in earlier if one.changes_topology
    ]
    return case.log_odds * all(repairs) + LOG_ODDS.beside_repair * (bool(repairs) and all(repairs))
