"""Makes an `Estimator`, which returns findings, of a learner, which returns shifts."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from topowatch.arrays import Floats
from topowatch.learning.expected import unmatched
from topowatch.learning.shifts import Departure, departures
from topowatch.options import Options
from topowatch.posterior import Finding, Posterior
from topowatch.tracking.estimator import Readings, Shift
from topowatch.tracking.packing import typed


class Learner(Protocol):
    """As `Estimator`, but for these."""

    stepwise: bool

    def take(self, frame: Readings) -> bool: ...

    def solve(self, readings: Readings, rng: np.random.Generator) -> tuple[Posterior, list[Shift]]:
        """Bring the belief up to date, forgetting what any newly found shift has outdated."""

    def preview(self, readings: Readings, rng: np.random.Generator) -> Posterior: ...

    def retire(self, readings: Readings) -> None:
        """Keep the evidence of frames that leave the window. They were part of the last solve."""

    def misfit(self, readings: Readings, posterior: Posterior) -> tuple[Floats, Floats]:
        """Each node's residual norm under `posterior`, and the predictive spread of that norm."""

    def memory(self) -> Any: ...

    def recall(self, memory: Any, readings: Readings) -> None: ...

    def warm_up(self) -> None: ...


class _Memory(Struct):
    learner: Any
    departures: list[Departure]
    shifted: list[tuple[tuple[str, str], float]]
    found: list[Finding]


class LearnedLinks:
    def __init__(self, learner: Learner, options: Options) -> None:
        self.learner, self.stepwise = learner, learner.stepwise
        self.take, self.warm_up = learner.take, learner.warm_up
        self._options = options
        self._departures: list[Departure] = []
        self._shifted: dict[tuple[str, str], float] = {}  # when each pair last did, under either order
        self._found: list[Finding] = []  # by the last solve
        self._warned: tuple[Posterior, Posterior] | None = None

    def solve(self, readings: Readings, rng: np.random.Generator) -> Posterior:
        posterior, shifts = self.learner.solve(readings, rng)
        if self._options.network is None:
            self._departures, findings = departures(self._departures, posterior, shifts, readings)
        else:
            from topowatch.learning.differences import differences  # SciPy is slow to load

            findings = differences(self._options, posterior, shifts, readings)
        if readings.leaving:
            self.learner.retire(readings.span(0, readings.leaving))
        # A link has been restored if it shifted again after it was found to differ.
        differing = [one for finding in (*self._found, *readings.announced) for one in finding.candidates]
        pairs = {one.circuit[:2] for one in differing}
        self._shifted = {pair: since for pair, since in self._shifted.items() if pair in pairs}
        for shift in shifts:
            pair = readings.nodes[shift.source], readings.nodes[shift.target]
            self._shifted |= dict.fromkeys(
                pairs & {pair, pair[:: 1 if self._options.model.directed else -1]}, shift.since
            )
        restored = frozenset(one.circuit for one in differing if one.circuit[:2] in self._shifted)
        self._found = findings
        return replace(self._with_warnings(posterior, readings), findings=findings, restored=restored)

    def preview(self, readings: Readings, rng: np.random.Generator) -> Posterior:
        return self._with_warnings(self.learner.preview(readings, rng), readings)

    def memory(self) -> _Memory:
        learner = {type(self.learner).__name__: self.learner.memory()}
        return _Memory(learner, self._departures, list(self._shifted.items()), self._found)

    def recall(self, memory: Any, readings: Readings) -> None:
        saved = typed(memory, _Memory)
        self.learner.recall(typed(saved.learner.get(type(self.learner).__name__), dict), readings)
        self._departures, self._shifted, self._found = saved.departures, dict(saved.shifted), saved.found

    def _with_warnings(self, posterior: Posterior, readings: Readings) -> Posterior:
        """A learner that returns the same posterior again is answered with the same one too."""
        if self._warned is None or posterior is not self._warned[0]:
            absent = unmatched(self._options, readings.nodes) if len(readings) else []
            warned = replace(posterior, warnings=[*posterior.warnings, *absent]) if absent else posterior
            self._warned = posterior, warned
        return self._warned[1]
