"""One search for the causes of a comparison's misfit, and what follows from it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.grid.causes import (
    BRANCH_KINDS,
    CHANNEL_KINDS,
    FLAWLESS,
    RIVAL_KINDS,
    SWITCHING_KINDS,
    Cause,
    Kind,
)
from topowatch.grid.comparison import Baseline, Comparison, Doubt
from topowatch.grid.evidence import Support
from topowatch.grid.fit import Reference, wrapped
from topowatch.grid.groups import SAME_ADMITTANCE
from topowatch.grid.scorer import GridScorer
from topowatch.grid.screen import Screen
from topowatch.grid.triage import MOST_FAULTY, contradicted_flows, wild_voltages
from topowatch.inference.support_search import SupportSearch

Explanations = list[tuple[float, dict[int, complex]]]

_MARGIN = 5.0
_WORK = 200_000  # buses x supports; a large grid's changes lie apart, and need less searching
_LEAST_BUDGET, _MOST_BUDGET = 60, 1500
_UNNAMED = (0.2, 0.07)  # the spread of each branch's admittance, relative
_DETOUR = 100  # supports
_WORTH_A_CLIMB = 30.0  # a detour that ends further below the best than this is given up
_PLAIN = 100.0  # in log evidence
_RUNNERS_UP = 6
SEEN = -4.6  # a branch is observed if the data are a hundred to one against its being open
_LEAST_CHECKED, _TOO_GOOD, _GOOD = 20, 0.15, 1.0
_GUILTY = 0.8
_POOR_FIT = 4.0  # misfit per reading


class Fault(NamedTuple):
    reason: str
    offset: tuple[float, float]  # of the reading from what it should be


class Inquiry:
    def __init__(self, comparison: Comparison, branch_odds: float, earlier: Sequence[Cause] = ()) -> None:
        self._contradicted, fixed = contradicted_flows(comparison), comparison.fixed.copy()
        fixed[self._contradicted] = np.inf
        self.comparison = comparison = replace(comparison, fixed=fixed)
        self.grid = comparison.grid
        self.scorer = scorer = GridScorer(comparison, branch_odds)
        self.causes = causes = scorer.causes
        budget = int(np.clip(_WORK // self.grid.buses, _LEAST_BUDGET, _MOST_BUDGET))
        search = SupportSearch(scorer, margin=_MARGIN, budget=budget, related=scorer.related)
        # One size for each cause; those that the last search settled on come last, and stand.
        sizes = {(kind, subject): size for kind, subject, size in (*wild_voltages(comparison), *earlier)}
        start = frozenset(
            entry
            for (kind, subject), size in sizes.items()
            if kind in scorer.allowed
            for entry in causes.find(kind, subject, size)
        )
        search.climb(start)
        if wild := frozenset(scorer.of_kinds(search.best & start, Kind.CLOCK, Kind.VOLTAGE)):
            search.climb(start - wild, _DETOUR)  # a large event turns angles too
        if not comparison.baseline and not earlier and self._typical_square(search.best) < _TOO_GOOD:
            # Most meters fit so well that the allowance for their errors may be hiding something.
            levels = (causes.find(Kind.LEVEL, doubt, FLAWLESS) for doubt in (Doubt.SENSOR, Doubt.MODEL))
            if self._typical_square(flawless := frozenset(chain(*levels))) < _GOOD:
                search.climb(flawless, _DETOUR)
        known, now = (frozenset(scorer.of_kinds(s, *BRANCH_KINDS)) for s in (start, search.best))
        confirmed = known and known == now and not scorer.of_kinds(search.best, Kind.ALTERED, Kind.LEAK)
        plain = self._is_plain(search, start - known)
        if branch_odds and not confirmed and not (plain and comparison.baseline):
            self._start_again(search, start - known, branch_odds, plain)
        if not plain:
            self._try_neighbours(search)
        likely = (support for support, probability in search.posterior().items() if probability > 0.02)
        if any(scorer.of_kinds(support, *BRANCH_KINDS) for support in likely):
            search.widen(_RUNNERS_UP)
        self.best, self.score = search.best, search.scores[search.best]
        self.posterior = search.posterior()

    @cached_property
    def screen(self) -> Screen:
        return self.scorer.screen(self.best)

    @property
    def likeliest(self) -> list[Cause]:
        causes, entries = self.causes, sorted(self.best)
        parts = (part[entries].tolist() for part in (causes.kind, causes.subject, causes.size))
        return list(zip(*parts, strict=True))

    @property
    def fits(self) -> bool:
        """Whether anything explains the data well enough to be believed."""
        faulty = len(self.scorer.of_kinds(self.best, Kind.CLOCK, Kind.VOLTAGE))
        return (
            self.scorer.fits[self.best].misfit < _POOR_FIT * (self.scorer.readings + 10)
            and self.comparison.summary.dark.sum() <= self.comparison.metered.sum()
            and faulty <= MOST_FAULTY * self.comparison.metered.sum() + 1
        )

    @property
    def is_strained(self) -> bool:
        """Whether the best needs a cause that is rare, and loose enough to mimic others."""
        closed = self.causes.subject[self.scorer.of_kinds(self.best, Kind.CLOSED)]
        return bool(
            self.scorer.of_kinds(self.best, Kind.ALTERED, Kind.LEAK) or (closed >= self.grid.modelled).any()
        )

    def explanations(self) -> Explanations:
        """Each support's probability, and the new share of each branch that it changes."""
        scorer, causes, found, altered = self.scorer, self.causes, [], dict[int, complex]()
        for support, probability in self.posterior.items():
            changed: dict[int, complex] = {}
            for entry in scorer.of_kinds(support, *BRANCH_KINDS) if probability > 1e-4 else ():
                branch = int(causes.subject[entry])
                if causes.kind[entry] != Kind.ALTERED:
                    changed[branch] = complex(causes.kind[entry] == Kind.CLOSED)
                    continue
                if branch not in altered:
                    altered[branch] = self._alteration(support, entry)
                if abs(altered[branch] - 1) > SAME_ADMITTANCE:
                    # With hardly any admittance left, it is open.
                    gone = abs(altered[branch]) < SAME_ADMITTANCE
                    changed[branch] = (
                        0j if gone else complex(self.comparison.status[branch] * altered[branch])
                    )
            found.append((probability, changed))
        return found

    def faults(self) -> dict[int, Fault]:
        """The meter rows that are very likely wrong."""
        causes, blame, found = self.causes, dict.fromkeys(self._contradicted.tolist(), 1.0), {}
        for support, probability in self.posterior.items():
            slipped = causes.slipped.tolist() if self.scorer.of_kinds(support, Kind.SLIP) else []
            for row in {*causes.subject[self.scorer.of_kinds(support, *CHANNEL_KINDS)].tolist(), *slipped}:
                blame[row] = blame.get(row, 0.0) + probability
        for row in sorted(row for row, probability in blame.items() if probability > _GUILTY):
            found[row] = _fault(row < self.grid.buses, self.comparison.value[row], self.screen.fitted[row])
        return found

    def dead_sensors(self) -> list[int]:
        rows: list[int] = np.flatnonzero(
            self.comparison.summary.dark & self.scorer.links(self.best).live
        ).tolist()
        return rows

    def observed(self) -> Bools:
        """Per branch: whether the data, and not just the model, speak to its status."""
        links, found = self.scorer.links(self.best), self.screen
        closed = self.scorer.status(self.best) != 0
        observed: Bools = np.where(
            closed,
            links.live[self.grid.wiring.source] & (links.far_metered | (found.opening < SEEN)),
            found.through[:, 0] * self.grid.scale**2 > -2 * SEEN,
        )
        return observed

    def baseline(self) -> Baseline:
        found, system = self.scorer.screen(self.best, afresh=True), self.scorer.system
        fitted = found.fitted.copy()
        fitted[: self.grid.buses] = self.scorer.fits[self.best].state
        offset = fitted[self.grid.rows.flow :].reshape(-1, 4) - system.flow
        covariance = (found.flow_covariance + found.flow_covariance.transpose(0, 2, 1)) / 2
        reference = Reference(offset, system.directions[:, 0].copy(), covariance)
        summary = self.comparison.summary.without(np.array(list(self.faults()), np.int64))
        return Baseline(summary, fitted, found.fitted_variance, reference)

    def _typical_square(self, support: Support) -> float:
        """The median squared residual of the meters that others check; 0.45 if they are as assumed."""
        found, meters = self.scorer.screen(support), slice(self.grid.rows.usual_voltage)
        checked = (
            found.information[meters]
            * np.minimum(self.comparison.fixed[meters] + self.comparison.doubts[Doubt.SENSOR, meters], 1e30)
            > 0.1
        )
        squares = found.score[meters][checked] ** 2 / found.information[meters][checked]
        return float(np.median(squares)) if len(squares) > _LEAST_CHECKED else np.inf

    def _try_neighbours(self, search: SupportSearch[int]) -> None:
        """Neighbouring branches, or a trip at one end, can look alike where the linear screen does not."""
        best, ends, causes = search.best, self.grid.end_bus.reshape(-1, 2), self.causes
        for entry in self.scorer.of_kinds(best, Kind.OPENED):
            buses = ends[causes.subject[entry]]
            others = [
                (Kind.OPENED, branch) for branch in np.flatnonzero(np.isin(ends, buses).any(axis=1)).tolist()
            ]
            for kind, subject in others + [(Kind.TRIP, bus) for bus in buses.tolist()]:
                search.visit((best - {entry}).union(causes.find(kind, subject, 1)))
        search.climb(search.best)

    def _start_again(
        self, search: SupportSearch[int], start: Support, branch_odds: float, plain: bool
    ) -> None:
        """Greed may spend branches on what two rivals explain, or rivals on what several branches do."""
        scorer = self.scorer

        def detour(support: Support, allowed: Collection[Kind]) -> None:
            scorer.allowed = allowed
            support = search.climb(support, _DETOUR // 3)
            scorer.allowed = tuple(Kind)
            if search.scores[support] > search.scores[search.best] - _WORTH_A_CLIMB:
                search.climb(support, _DETOUR)

        levels = frozenset(scorer.of_kinds(search.best, Kind.LEVEL))
        if scorer.of_kinds(search.best, *BRANCH_KINDS) and not plain:
            detour(start, RIVAL_KINDS)
            detour(start, (Kind.GENERATION, Kind.LEVEL))
        if len(search.best - levels) > 1 or scorer.of_kinds(search.best, Kind.ALTERED, Kind.LEAK):
            steady = frozenset() if self.comparison.baseline else levels
            search.climb(steady | _annealed(self.comparison, branch_odds), _DETOUR)
            if search.best - levels != (
                switched := frozenset(scorer.of_kinds(search.best, *SWITCHING_KINDS))
            ):
                detour(steady | switched, SWITCHING_KINDS)

    def _is_plain(self, search: SupportSearch[int], start: Support) -> bool:
        """Whether the best is a large effect of opened branches, whose ends all have meters."""
        scorer, best = self.scorer, search.best
        specific = best.difference(scorer.of_kinds(best, Kind.LEVEL))
        if not specific or not all(map(scorer.is_watched, specific)):
            return False
        fits = scorer.fits[best].misfit < scorer.readings
        return fits and search.scores[best] - search.visit(start) > _PLAIN

    def _alteration(self, support: Support, entry: int) -> complex:
        """The factor by which the admittance has changed."""
        score = self.scorer.screen(support).score.ravel()[self.causes.cells[entry]]
        return 1 - complex(*(score * self.causes.variance[entry]))


def _annealed(comparison: Comparison, branch_odds: float) -> Support:
    """Switch branches one at a time, while those not yet named count as noise that shrinks."""
    support: Support = frozenset()
    for unnamed in _UNNAMED:
        fixed = comparison.fixed.copy()
        fixed[comparison.grid.rows.error :: 2, 0] += unnamed**2
        scorer = GridScorer(replace(comparison, fixed=fixed), branch_odds)
        scorer.allowed = SWITCHING_KINDS
        support = SupportSearch(
            scorer, margin=0, budget=_DETOUR // 2, related=lambda one, other: False
        ).climb(support)
    return support


def offset(is_voltage: bool, read: Floats, due: Floats) -> tuple[float, float]:
    first, second = (read - due).tolist()
    return wrapped(first) if is_voltage else first, second


def _fault(is_voltage: bool, read: Floats, due: Floats) -> Fault:
    off = offset(is_voltage, read, due)
    if is_voltage:
        return Fault("clock" if abs(off[0]) > abs(off[1]) else "ratio", off)
    ratio = complex(*read) / (complex(*due) or 1e-12)
    if abs(ratio) < 0.05:
        return Fault("zero", off)
    if abs(ratio + 1) < 0.5:
        return Fault("reversed", off)
    return Fault(
        "ratio" if abs(np.angle(ratio)) < 0.5 * abs(np.log(abs(ratio))) < np.inf else "inconsistent", off
    )
