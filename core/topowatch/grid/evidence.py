"""The posterior of each set of causes."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Complexes, Floats
from topowatch.grid.causes import (
    BRANCH_KINDS,
    CHANNEL_KINDS,
    RATES,
    SWITCHING_KINDS,
    Causes,
    Kind,
)
from topowatch.grid.comparison import Comparison, Doubt
from topowatch.grid.fit import Problem, new_system, settle
from topowatch.grid.islands import Connections, connections
from topowatch.grid.screen import Screen, screen

Support = frozenset[int]

_PAIRED = 4.5  # log odds: what one generator gives up, another takes on
_UNSEEN_RESTORING = -4.0  # the log odds that a change was mistaken, or has been undone with no step
_ROUTINE, _UNSEEN_FAULT = 1e-3, -4.0  # in a routine survey, a fault that came with no step is unlikely too
_LIVABLE, _LIVABLE_SD = 0.2, 0.03  # in log magnitude: protection does not let a voltage stray further
_COINCIDENCE = -3.0  # the log odds of a branch changing just as a sensor fails
_DEAD_SENSOR = -4.5  # the log odds of a zero reading at a live bus
GROSS = 3.0  # misfit per reading
_KEPT_SCREENS = 4


class Fit(NamedTuple):
    state: Floats
    misfit: float
    score: float


class Evidence:
    def __init__(self, comparison: Comparison, branch_odds: float) -> None:
        """`branch_odds` scales the prior odds that any branch has changed; 0 rules that out."""
        self.comparison, self.causes = comparison, Causes.of(comparison)
        self.grid = comparison.grid
        self.system = new_system(self.grid.pattern)
        self.fits: dict[Support, Fit] = {}
        self.readings = int(np.isfinite(comparison.fixed[: self.grid.rows.usual_voltage]).sum())
        self._log_rates = np.log(RATES)
        self.log_branch_odds = math.log(branch_odds or 1)
        self._log_restoring_odds = 0.0 if comparison.baseline else _UNSEEN_RESTORING
        if not comparison.baseline and branch_odds < _ROUTINE:
            self.causes.log_odds[np.isin(self.causes.kind, CHANNEL_KINDS)] += _UNSEEN_FAULT
        self._kinds, self._subjects = self.causes.kind.tolist(), self.causes.subject.tolist()
        self._metered = comparison.metered
        self._usual = comparison.fixed + comparison.doubts.sum(axis=0)
        # A load or generator that is seen to move needs no cause, unless its meter is to blame.
        self._believed = comparison.believed()
        self._usual[self.grid.rows.usual_voltage : self.grid.rows.leak] += self._believed
        self._starts: dict[Support, Floats] = {}
        self._links: dict[Support, Connections] = {}
        self._screens: dict[Support, Screen] = {}

    def of_kinds(self, support: Support, *kinds: Kind) -> list[int]:
        return sorted(entry for entry in support if self._kinds[entry] in kinds)

    def status(self, support: Support) -> Complexes:
        status = self.comparison.status.copy()
        for entry in self.of_kinds(support, *SWITCHING_KINDS):
            status[self._subjects[entry]] = self._kinds[entry] == Kind.CLOSED
        return status

    def links(self, support: Support) -> Connections:
        switched, wiring = frozenset(self.of_kinds(support, *SWITCHING_KINDS)), self.grid.wiring
        if switched not in self._links:
            self._links[switched] = connections(
                wiring.source, wiring.target, self.status(support) != 0, self._metered
            )
        return self._links[switched]

    def score(self, support: Support) -> float:
        if support not in self.fits:
            # A start that was bent to fit other branches, or a wild reading, could trap the fit.
            branches = self.of_kinds(support, *BRANCH_KINDS)
            shape = frozenset(branches + self.of_kinds(support, Kind.CLOCK, Kind.VOLTAGE, Kind.SLIP))
            kin = (self._starts.get(shape - {entry}) for entry in (-1, *branches))
            start = next((state for state in kin if state is not None), self.comparison.start)
            state, misfit, evidence = settle(self.grid.pattern, self.problem(support), start, self.system)
            live = self.links(support).live
            dead_sensors = np.count_nonzero(self.comparison.summary.dark & live)
            extreme = np.maximum(np.abs(state - self.comparison.start)[live, 1] - _LIVABLE, 0) / _LIVABLE_SD
            prior = self._prior(support) + _DEAD_SENSOR * dead_sensors - float(extreme @ extreme) / 2
            self.fits[support] = Fit(state, misfit, evidence + prior)
            if misfit < GROSS * self.readings and not self.of_kinds(support, Kind.LEAK, Kind.ALTERED):
                self._starts.setdefault(shape, state)
        return self.fits[support].score

    def screen(self, support: Support, *, afresh: bool = False) -> Screen:
        """With `afresh`, `system` is left factorised for this support."""
        if afresh or support not in self._screens:
            self.score(support)
            if len(self._screens) >= _KEPT_SCREENS:
                del self._screens[next(iter(self._screens))]
            self._screens[support] = self._screen_at(support, self.fits[support].state)
        return self._screens[support]

    def problem(self, support: Support) -> Problem:
        comparison, causes, grid, rows = self.comparison, self.causes, self.grid, self.grid.rows
        value, variance, model_variance = comparison.value, self._usual.copy(), comparison.model_variance
        for entry in self.of_kinds(support, Kind.LEVEL):
            variance += (causes.size[entry] - 1) * comparison.doubts[self._subjects[entry]]
            if self._subjects[entry] == Doubt.MODEL:
                model_variance *= causes.size[entry]
        for entry in sorted(support):
            kind, subject = self._kinds[entry], self._subjects[entry]
            if kind == Kind.SLIP:
                value = value.copy()
                self._set_clocks(value)
            elif kind == Kind.TRIP:
                value = value.copy()
                self._trip(subject, value, variance)
            elif kind != Kind.LEVEL:
                variance.ravel()[causes.cells[entry]] += causes.variance[entry]
            if kind in (Kind.VOLTAGE, Kind.POWER) and subject < rows.flow:
                row = rows.usual_voltage + subject
                variance[row] = np.maximum(
                    variance[row] - self._believed[subject], comparison.fixed[row] + 1e-12
                )
            if kind == Kind.VOLTAGE:  # the powers there may have been worked out from it
                powers = np.r_[rows.injection + subject, rows.flow + np.flatnonzero(grid.end_bus == subject)]
                variance[powers] += (causes.size[entry] * np.hypot(*value[powers].T))[:, None] ** 2
        links = self.links(support)
        if links.island.any():  # an island finds a balance of its own
            cut_off = np.flatnonzero(links.island)
            size = np.abs(comparison.load[cut_off]) + np.abs(comparison.generation[cut_off])
            variance[rows.usual_injection + cut_off] += size[:, None] ** 2
            variance[rows.usual_voltage + cut_off, 1] += 0.05**2
        series = grid.series * self.status(support)
        return Problem(
            grid.wiring,
            rows,
            series,
            links.live,
            value,
            variance,
            model_variance,
            comparison.voltage_dependence,
            comparison.reference,
        )

    def _set_clocks(self, value: Floats) -> None:
        slipped, turn = self.causes.slipped, value[: self.grid.buses, 0] - self.comparison.start[:, 0]
        steady = np.setdiff1d(
            np.flatnonzero(np.isfinite(self.comparison.fixed[: self.grid.buses, 0])), slipped
        )
        value[slipped, 0] -= turn[slipped].mean() - np.median(turn[steady])

    def _trip(self, bus: int, value: Floats, variance: Floats) -> None:
        comparison, rows = self.comparison, self.grid.rows
        row, generating = (
            rows.usual_injection + bus,
            abs(comparison.generation[bus].real) > 0.05 * self.grid.scale,
        )
        left = -comparison.load[bus] if generating else comparison.generation[bus]
        value[row] = left.real, left.imag
        doubt = (0.05 * abs(left) + 0.002 * self.grid.scale) ** 2
        if comparison.baseline:
            doubt += comparison.baseline.fitted_variance[rows.injection + bus]
        if generating or not self.grid.regulated[bus]:
            variance[row], variance[rows.usual_voltage + bus, 1] = doubt, 1.0

    def _prior(self, support: Support) -> float:
        total = float(self.causes.log_odds[sorted(support)].sum())
        for kind, count in Counter(self._kinds[entry] for entry in support).items():
            total += sum(self._next_odds(kind, before) for before in range(count))
        restores = self.causes.restores[self.of_kinds(support, *BRANCH_KINDS)]
        if self.comparison.baseline and len(restores) and self.of_kinds(support, *CHANNEL_KINDS):
            total += _COINCIDENCE
        return total + self._log_restoring_odds * restores.any() + self.log_branch_odds * (~restores).any()

    def _next_odds(self, kind: int, count: int) -> float:
        """The prior is on how many there are of a kind, and all sets of that many share it."""
        if kind == Kind.LEVEL:
            return 0.0
        paired = _PAIRED if kind == Kind.GENERATION and count == 1 else 0.0
        return (
            paired
            + float(self._log_rates[kind])
            - math.log(max(self.causes.counts[kind] - count, count + 1) / (count + 1))
        )

    def _screen_at(self, support: Support, state: Floats) -> Screen:
        problem, links = self.problem(support), self.links(support)
        return screen(self.grid.pattern, problem, state, self.system, links, self.grid.scale)
