"""The posterior of each set of causes, for the support search."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Complexes, Floats, Ints
from topowatch.grid.causes import (
    BRANCH_KINDS,
    CHANNEL_KINDS,
    RATES,
    RIVAL_KINDS,
    SWITCHING_KINDS,
    Causes,
    Kind,
    level_gains,
)
from topowatch.grid.comparison import Comparison, Doubt
from topowatch.grid.fit import Problem, new_system, settle
from topowatch.grid.islands import Connections, connections
from topowatch.grid.screen import Screen, screen

Support = frozenset[int]

_PAIRED = 4.5  # log odds: what one generator gives up, another takes on
_DEAD_SENSOR = -4.5  # the log odds of a zero reading at a live bus
_TRIED_BRANCHES, _TRIED_RIVALS = 6, 3
_SCREEN_ERROR = 0.1  # the share of its gain by which a linear screen may undersell a cause
_MANY = 6  # more rivals than this are taken together, and not swapped one by one
_BENT = 0.15  # in angle or log magnitude
_UNMOVED = 4.0  # about the gain from finding that a load has not moved after all
_GROSS = 3.0  # misfit per reading
_MOVED_SHARE = 0.2
_KEPT_SCREENS = 4


class Fit(NamedTuple):
    state: Floats
    misfit: float
    score: float


class GridScorer:
    def __init__(self, comparison: Comparison, branch_odds: float) -> None:
        """`branch_odds` scales the prior odds that any branch has changed; 0 rules that out."""
        self.comparison, self.causes = comparison, Causes.of(comparison)
        self.grid = comparison.grid
        self.system = new_system(self.grid.pattern)
        self.allowed: Collection[Kind] = tuple(Kind) if branch_odds else RIVAL_KINDS  # in extensions
        self.fits: dict[Support, Fit] = {}
        self.readings = int(np.isfinite(comparison.fixed[: self.grid.rows.usual_voltage]).sum())
        self._log_rates = np.log(RATES)
        self._log_branch_odds = math.log(branch_odds or 1)
        self._kinds, self._subjects = self.causes.kind.tolist(), self.causes.subject.tolist()
        self._entries = {kind: np.flatnonzero(self.causes.kind == kind) for kind in Kind}
        self._identity = self.causes.kind * self.grid.rows.stop + self.causes.subject
        self._metered = comparison.metered
        self._usual = comparison.fixed + comparison.doubts.sum(axis=0)
        # A load or generator that is seen to move needs no cause, unless its meter is to blame.
        self._believed = comparison.believed()
        self._usual[self.grid.rows.usual_voltage : self.grid.rows.leak] += self._believed
        doubts = comparison.doubts.copy()
        # With a baseline, only the flow that has moved carries the error of an admittance.
        moved = _MOVED_SHARE**2 if comparison.baseline else 1
        doubts[Doubt.MODEL, self.grid.rows.error :: 2, 0] = moved * comparison.model_variance
        self._doubts = doubts.reshape(len(Doubt), -1)
        self._starts: dict[Support, Floats] = {}
        self._links: dict[Support, Connections] = {}
        self._gains: dict[Support, list[tuple[float, Support]]] = {}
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
            shape = frozenset(branches + self.of_kinds(support, Kind.CLOCK, Kind.VOLTAGE))
            kin = (self._starts.get(shape - {entry}) for entry in (-1, *branches))
            start = next((state for state in kin if state is not None), self.comparison.start)
            state, misfit, evidence = settle(self.grid.pattern, self.problem(support), start, self.system)
            dead_sensors = np.count_nonzero(self.comparison.summary.dark & self.links(support).live)
            self.fits[support] = Fit(
                state, misfit, evidence + self._prior(support) + _DEAD_SENSOR * dead_sensors
            )
            if misfit < _GROSS * self.readings and not self.of_kinds(support, Kind.LEAK, Kind.ALTERED):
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

    def extensions(self, support: Support, floor: float) -> Iterator[Support]:
        if support not in self._gains:
            self._gains[support] = self._promising(support)
        score = self.score(support)
        for gain, entries in self._gains[support]:
            hope = score + gain + _SCREEN_ERROR * max(gain, 0) + 1
            if hope > floor and all(self._kinds[entry] in self.allowed for entry in entries):
                levels = {self._identity[entry] for entry in self.of_kinds(entries, Kind.LEVEL)}
                yield entries.union(entry for entry in support if self._identity[entry] not in levels)

    def droppable(self, support: Support) -> list[int]:
        rivals = support.difference(self.of_kinds(support, *BRANCH_KINDS, Kind.LEVEL))
        return sorted(support if len(rivals) <= _MANY else support - rivals)

    def related(self, one: int, other: int) -> bool:
        return Kind.LEVEL not in (self._kinds[one], self._kinds[other])

    def problem(self, support: Support) -> Problem:
        comparison, causes, grid, rows = self.comparison, self.causes, self.grid, self.grid.rows
        value, variance, model_variance = comparison.value, self._usual.copy(), comparison.model_variance
        for entry in self.of_kinds(support, Kind.LEVEL):
            variance += (causes.size[entry] - 1) * comparison.doubts[self._subjects[entry]]
            if self._subjects[entry] == Doubt.MODEL:
                model_variance *= causes.size[entry]
        for entry in sorted(support):
            kind, subject = self._kinds[entry], self._subjects[entry]
            if kind == Kind.TRIP:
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
        return total + (self._log_branch_odds if self.of_kinds(support, *BRANCH_KINDS) else 0)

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

    def gains(self, support: Support) -> Floats:
        """Per entry: by how much adding it, or changing a level to it, is expected to raise the score."""
        causes, found, links = self.causes, self.screen(support), self.links(support)
        gains, misfit = causes.slab_gains(found.score, found.information), self.fits[support].misfit
        turned = self.comparison.baseline and np.ptp(self.fits[support].state - self.comparison.start) > _BENT
        if (turned or misfit > _GROSS * self.readings) and not self.of_kinds(support, *SWITCHING_KINDS):
            # A fit that a wild voltage has bent hides that voltage, which shows plainly where the fit began.
            first, faults = (
                self._screen_at(support, self.comparison.start),
                np.isin(causes.kind, CHANNEL_KINDS),
            )
            plain = causes.slab_gains(first.score, first.information)
            gains[faults] = np.maximum(gains, plain * min(1, misfit / 2 / max(plain.max(), 1)))[faults]
        # A generator that trips lets go of its voltage too.
        held, trips, freed = self._entries[Kind.SETPOINT], self._entries[Kind.TRIP], np.zeros(self.grid.buses)
        np.maximum.at(freed, causes.subject[held], gains[held])
        gains[trips] += freed[causes.subject[trips]]
        blamed = self._entries[Kind.POWER]
        blamed = blamed[causes.subject[blamed] < self.grid.rows.flow]
        gains[blamed] += _UNMOVED * self._believed[causes.subject[blamed]].any(axis=1)
        opening, closing = self._entries[Kind.OPENED], self._entries[Kind.CLOSED]
        # A part that is cut off and stays alive turns away, which no linear outage describes.
        gains[opening] = np.where(links.far_metered, found.loosening, found.opening)[causes.subject[opening]]
        gains[closing] = found.loosening[causes.subject[closing]] + 5
        counts = Counter(self._kinds[entry] for entry in support)
        odds = np.array([self._next_odds(kind, counts[kind]) for kind in Kind])
        if not self.of_kinds(support, *BRANCH_KINDS):
            odds[list(BRANCH_KINDS)] += self._log_branch_odds
        for entry in support:
            gains[self._identity == self._identity[entry]] = -np.inf
        gains[self._entries[Kind.LEVEL]] = self._level_gains(support, found)
        return np.nan_to_num(gains + causes.log_odds + odds[causes.kind], nan=-np.inf)

    def _level_gains(self, support: Support, found: Screen) -> Floats:
        causes, entries = self.causes, self._entries[Kind.LEVEL]
        doubt, change, paid = causes.subject[entries], causes.size[entries] - 1, np.zeros(len(entries))
        for entry in self.of_kinds(support, Kind.LEVEL):
            same = doubt == self._subjects[entry]
            change[same] -= causes.size[entry] - 1
            paid[same] = -causes.log_odds[entry]
        gains = level_gains(self._doubts, doubt, change, found.score.ravel(), found.information.ravel())
        # The rows are not independent, so the sum overstates either way.
        return np.where(change == 0, -np.inf, np.where(gains < 0, gains / 3, gains) + paid)

    def _screen_at(self, support: Support, state: Floats) -> Screen:
        problem, links = self.problem(support), self.links(support)
        return screen(self.grid.pattern, problem, state, self.system, links, self.grid.scale)

    def _promising(self, support: Support) -> list[tuple[float, Support]]:
        gains = self.gains(support)
        opening = self._entries[Kind.OPENED]
        best = np.r_[_largest(gains, 200), opening[_largest(gains[opening], _TRIED_BRANCHES)]]
        best = np.union1d(best, self._entries[Kind.LEVEL])
        room = dict.fromkeys(Kind, _TRIED_RIVALS) | dict.fromkeys((Kind.OPENED, Kind.LEVEL), _TRIED_BRANCHES)
        found, seen, faults = list[tuple[float, Support]](), Counter[int](), list[int]()
        for entry in best[np.lexsort((best, -gains[best]))].tolist():
            kind, identity = Kind(self._kinds[entry]), int(self._identity[entry])
            # A rival that does not pay changes no branch's odds.
            # The screen is rough about levels, so each gets two tries.
            if seen[identity] > (kind == Kind.LEVEL) or gains[entry] < (-1e3 if kind in BRANCH_KINDS else -1):
                continue
            seen[identity] += 1
            if kind == Kind.POWER and gains[entry] > 3:
                faults.append(entry)
            if room[kind]:
                room[kind] -= 1
                found.append((float(gains[entry]), frozenset([entry])))
        if len(faults) > _MANY:
            found.append((float(gains[faults].sum()), frozenset(faults[: len(faults) // 2])))
        return sorted(found + self._blackouts(support), key=lambda pair: -pair[0])

    def _blackouts(self, support: Support) -> list[tuple[float, Support]]:
        """For each live bus that reads zero, the opening of all its branches at once."""
        dark = np.flatnonzero(self.comparison.summary.dark & self.links(support).live)
        opening, wiring = self._entries[Kind.OPENED], self.grid.wiring
        if not len(dark):
            return []
        ends = np.c_[wiring.source, wiring.target][self.causes.subject[opening]]
        cuts = [(ends == bus).any(axis=1) for bus in dark[:_MANY]]
        cuts.append(np.isin(ends, dark).sum(axis=1) == 1)
        hope = self.fits[support].misfit / 2
        return [(hope, more) for cut in cuts if (more := frozenset(opening[cut].tolist()) - support)]


def _largest(values: Floats, count: int) -> Ints:
    return np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
