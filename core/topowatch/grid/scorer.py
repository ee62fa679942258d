"""The posterior of each set of causes, for the support search."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Complexes, Floats
from topowatch.grid.causes import BRANCH_KINDS, RATES, Causes, Kind
from topowatch.grid.comparison import Comparison, Doubt
from topowatch.grid.fit import Problem, new_system, settle
from topowatch.grid.islands import Connections, connections
from topowatch.grid.screen import Screen, screen

Support = frozenset[int]

_DEAD_SENSOR = -4.5  # the log odds of a zero reading at a live bus
_TRIED_BRANCHES, _TRIED_RIVALS = 6, 3
_SCREEN_ERROR = 0.1  # the share of its gain by which a linear screen may undersell a cause
_MANY = 6  # more rivals than this are taken together, and not swapped one by one
_KEPT_SCREENS = 4


class Fit(NamedTuple):
    state: Floats
    misfit: float
    score: float


class GridScorer:
    def __init__(self, comparison: Comparison, branch_odds: float) -> None:
        """`branch_odds` scales the prior odds of every change to a branch; 0 rules them out."""
        self.comparison, self.causes = comparison, Causes.of(comparison)
        self.grid = comparison.grid
        self.system = new_system(self.grid.pattern)
        self.fits: dict[Support, Fit] = {}
        self.readings = int(np.isfinite(comparison.fixed[: self.grid.rows.usual_voltage]).sum())
        self._log_rates = np.log(RATES)
        self._log_rates[list(BRANCH_KINDS)] += math.log(branch_odds) if branch_odds else -1e40
        self._kinds, self._subjects = self.causes.kind.tolist(), self.causes.subject.tolist()
        self._entries = {kind: np.flatnonzero(self.causes.kind == kind) for kind in Kind}
        self._identity = self.causes.kind * self.grid.rows.stop + self.causes.subject
        self._metered = comparison.metered
        self._usual = comparison.fixed + comparison.doubts.sum(axis=0)
        self._start, self._start_score = comparison.start, -math.inf
        self._links: dict[Support, Connections] = {}
        self._gains: dict[Support, list[tuple[float, Support]]] = {}
        self._screens: dict[Support, Screen] = {}

    def of_kinds(self, support: Support, *kinds: Kind) -> list[int]:
        return sorted(entry for entry in support if self._kinds[entry] in kinds)

    def status(self, support: Support) -> Complexes:
        status = self.comparison.status.copy()
        for entry in self.of_kinds(support, Kind.OPENED, Kind.CLOSED):
            status[self._subjects[entry]] = self._kinds[entry] == Kind.CLOSED
        return status

    def links(self, support: Support) -> Connections:
        switched, wiring = frozenset(self.of_kinds(support, Kind.OPENED, Kind.CLOSED)), self.grid.wiring
        if switched not in self._links:
            self._links[switched] = connections(
                wiring.source, wiring.target, self.status(support) != 0, self._metered
            )
        return self._links[switched]

    def score(self, support: Support) -> float:
        if support not in self.fits:
            state, misfit, evidence = settle(
                self.grid.pattern, self.problem(support), self._start, self.system
            )
            dead_sensors = np.count_nonzero(self.comparison.summary.dark & self.links(support).live)
            score = evidence + self._prior(support) + _DEAD_SENSOR * dead_sensors
            self.fits[support] = Fit(state, misfit, score)
            if score > self._start_score and misfit < 10 * self.readings:
                self._start, self._start_score = state, score
        return self.fits[support].score

    def screen(self, support: Support, *, afresh: bool = False) -> Screen:
        """With `afresh`, `system` is left factorised for this support."""
        if afresh or support not in self._screens:
            self.score(support)
            if len(self._screens) >= _KEPT_SCREENS:
                del self._screens[next(iter(self._screens))]
            problem, state = self.problem(support), self.fits[support].state
            self._screens[support] = screen(
                self.grid.pattern, problem, state, self.system, self.links(support), self.grid.scale
            )
        return self._screens[support]

    def extensions(self, support: Support, floor: float) -> Iterator[Support]:
        if support not in self._gains:
            self._gains[support] = self._promising(support)
        score = self.score(support)
        for gain, entries in self._gains[support]:
            if score + gain + _SCREEN_ERROR * max(gain, 0) + 1 > floor:
                yield support | entries

    def droppable(self, support: Support) -> list[int]:
        rivals = support.difference(self.of_kinds(support, *BRANCH_KINDS, Kind.LEVEL))
        return sorted(support if len(rivals) <= _MANY else support - rivals)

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
            grid.wiring, rows, series, links.live, value, variance, model_variance, comparison.reference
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
        return total

    def _next_odds(self, kind: int, count: int) -> float:
        """The prior is on how many there are of a kind, and all sets of that many share it."""
        if kind == Kind.LEVEL:
            return 0.0
        return float(self._log_rates[kind]) - math.log(
            max(self.causes.counts[kind] - count, count + 1) / (count + 1)
        )

    def gains(self, support: Support) -> Floats:
        """Per entry: by how much adding it is expected to raise the score."""
        causes, found, links = self.causes, self.screen(support), self.links(support)
        gains = causes.slab_gains(found.score, found.information)
        opening, closing = self._entries[Kind.OPENED], self._entries[Kind.CLOSED]
        # A part that is cut off and stays alive turns away, which no linear outage describes.
        branches = causes.subject[opening]
        gains[opening] = np.where(links.far_metered, found.loosening, found.opening)[branches]
        gains[closing] = found.loosening[causes.subject[closing]] + 5
        self._level_gains(support, found, gains)
        counts = Counter(self._kinds[entry] for entry in support)
        gains += (
            causes.log_odds + np.array([self._next_odds(kind, counts[kind]) for kind in Kind])[causes.kind]
        )
        for entry in support:
            gains[self._identity == self._identity[entry]] = -np.inf
        return np.nan_to_num(gains, nan=-np.inf)

    def _level_gains(self, support: Support, found: Screen, gains: Floats) -> None:
        doubts, rows = self.comparison.doubts.reshape(len(Doubt), -1), self.grid.rows
        explained, freedom = doubts @ found.score.ravel() ** 2, doubts @ found.information.ravel()
        if not self.comparison.baseline:
            sizes = slice(rows.error, None, 2)
            explained[Doubt.MODEL] = self.comparison.model_variance * (found.score[sizes, 0] ** 2).sum()
            freedom[Doubt.MODEL] = self.comparison.model_variance * found.information[sizes, 0].sum()
        entries = self._entries[Kind.LEVEL]
        doubt, level = self.causes.subject[entries], self.causes.size[entries]
        gains[entries] = (explained[doubt] * (1 - 1 / level) - freedom[doubt] * np.log(level)) / 2
        # That holds where the class alone sets its rows' variance. Where others share it, a drop is milder.
        quieter = (freedom[doubt] - explained[doubt]) * (1 - level) / 2
        gains[entries] = np.where(level < 1, np.maximum(gains[entries], quieter), gains[entries])

    def _promising(self, support: Support) -> list[tuple[float, Support]]:
        gains = self.gains(support)
        count = min(len(gains) - 1, 200)
        best = np.argpartition(-gains, count)[:count]
        room = dict.fromkeys(Kind, _TRIED_RIVALS) | {Kind.OPENED: _TRIED_BRANCHES}
        found, seen, faults = list[tuple[float, Support]](), set[int](), list[int]()
        for entry in best[np.lexsort((best, -gains[best]))].tolist():
            kind, identity = Kind(self._kinds[entry]), int(self._identity[entry])
            if identity in seen or gains[entry] < -1e3:
                continue
            seen.add(identity)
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
        if not len(dark) or self._log_rates[Kind.OPENED] < -1e3:
            return []
        ends = np.c_[wiring.source, wiring.target][self.causes.subject[opening]]
        cuts = [(ends == bus).any(axis=1) for bus in dark[:_MANY]]
        cuts.append(np.isin(ends, dark).sum(axis=1) == 1)
        hope = self.fits[support].misfit / 2
        return [(hope, more) for cut in cuts if (more := frozenset(opening[cut].tolist()) - support)]
