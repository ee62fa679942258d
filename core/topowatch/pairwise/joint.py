"""The default estimator for the pairwise models."""

from dataclasses import replace
from typing import Any

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.frames import Column
from topowatch.options import Options
from topowatch.pairwise.archive import Archive
from topowatch.pairwise.belief import belief
from topowatch.pairwise.caveats import few_frames
from topowatch.pairwise.change_scan import ChangeScan, scan_for_changes
from topowatch.pairwise.cusum import Cusum
from topowatch.pairwise.dataset import Dataset, frames_needed
from topowatch.pairwise.engines.changepoints import BEFORE, BEFORE_SD, EARLIEST, FRAME, LATEST, PROBABILITY
from topowatch.pairwise.engines.incidence import Evidence, arrange, pair_ends
from topowatch.pairwise.fit import GraphFit, fit
from topowatch.pairwise.history import FormerWeight, LinkHistory
from topowatch.pairwise.kernels import kernel_for
from topowatch.pairwise.misfit import misfit
from topowatch.pairwise.observed import Observed
from topowatch.pairwise.phases import has_moved, without_frozen
from topowatch.posterior import Posterior
from topowatch.tracking.estimator import Readings, Shift

_BLOCK = 4  # frames that the detector takes at once
_SURE = 0.9  # the probability at which a change is acted on
_MEMORY = 20  # windows
_MAX_PASSES = 3  # one change can hide another
# With more nodes, a fit of too few frames takes far longer than the wait for enough, and shows little.
_LARGE = 1000
_NODES_PER_FRAME = 100  # of rest after such a solve: among so many links, some alarm is always ringing


class JointEstimator:
    """One weight per pair, fitted against both ends' responses at once."""

    stepwise = False

    def __init__(self, options: Options) -> None:
        self._options = options
        self._archive, self._history = Archive(), LinkHistory()
        self._cusum = Cusum()
        self._phasors, self._moved = options.model.state == ("angle_rad",), np.zeros(0, bool)
        self._fit: GraphFit | None = None
        self._block: list[Floats] = []
        self._retired = 0
        self._since_solve = 0
        self._since_news = 0  # frames since the start, or the last change

    def take(self, frame: Readings) -> bool:
        self._since_solve += 1
        self._since_news += 1
        if self._block and self._block[0].shape != frame.values.shape:
            self._block.clear()
        self._block.append(frame.values.copy())
        if len(self._block) < _BLOCK:
            return False
        values = np.concatenate(self._block, axis=2)
        self._block.clear()
        nodes = len(frame.nodes)
        if nodes > _LARGE and not self._cusum.nodes:
            return self._since_solve >= frames_needed(nodes)
        if self._cusum.nodes != nodes:
            return True
        alarmed = self._cusum.alarmed(self._as_read(values))
        if nodes > _LARGE and self._since_solve < nodes / _NODES_PER_FRAME:
            return False
        due = self._since_news / (2 if nodes > _LARGE else 6)
        return alarmed or self._since_solve >= min(due, self._options.held / 8)

    def solve(self, readings: Readings, rng: np.random.Generator) -> tuple[Posterior, list[Shift]]:
        if len(readings.nodes) < 2:
            return Posterior.blank(len(readings.nodes)), []
        if self._phasors:
            self._moved = has_moved(readings.values[0], self._moved)
        # A solve that only guides the next request is soon followed by another, so it may be quick.
        thorough, shifts = not self._cusum.nodes, list[Shift]()
        found, scan = self._examine(readings, rng, thorough)
        if not thorough and _sure(scan).any():
            # A chain that is stuck on a wrong link sees that link drift. Rule this out before announcing.
            thorough = True
            found, scan = self._examine(readings, rng, thorough)
        for _ in range(_MAX_PASSES):
            if scan is not None and _sure(scan).any():
                shifts += self._commit(scan, readings)
                found, scan = self._examine(readings, rng, thorough)
        self._fit, self._since_solve = found, 0
        self._cusum.expect(found)
        return replace(self._posterior(found, scan, readings), provisional=not thorough), shifts

    def preview(self, readings: Readings, rng: np.random.Generator) -> Posterior:
        nodes, frames = len(readings.nodes), len(readings) + self._retired
        if nodes < 2 or not len(readings):
            return Posterior.blank(nodes)
        early = nodes > _LARGE and frames < frames_needed(nodes)
        if early and frames < frames_needed(nodes) / 2:
            return replace(Posterior.blank(nodes), warnings=[few_frames(frames, nodes)])
        return self._posterior(fit(self._dataset(readings), rng, thorough=not early), None, readings)

    def retire(self, readings: Readings) -> None:
        self._retired += len(readings)
        if self._fit is not None and not self._fit.dataset.monotonous:
            observed = self._observed(readings, self._fit.dataset.observed.ceiling)
            self._archive = self._fit.fold(observed, _MEMORY * self._options.held)
        self._history = self._history.since(readings.position[-1])

    def misfit(self, readings: Readings, posterior: Posterior) -> tuple[Floats, Floats]:
        return misfit(self._options, readings, posterior)

    def memory(self) -> dict[str, Any]:
        """The fit itself is left out: frames retire only just after a solve."""
        archive = self._archive
        return {
            "archive": [archive.keys, *archive.evidence, archive.responses, archive.plausible],
            "history": self._history.entries,
            "detector": self._cusum.memory(),
            "moved": self._moved,
            "block": self._block,
            "counts": [self._retired, self._since_solve, self._since_news],
        }

    def recall(self, memory: dict[str, Any], readings: Readings) -> None:
        keys, gram, pull, responses, plausible = memory["archive"]
        self._archive = Archive(arrange(keys, len(responses)), Evidence(gram, pull), responses, plausible)
        self._history = LinkHistory(tuple(FormerWeight(*past) for past in memory["history"]))
        self._cusum.recall(memory["detector"])
        self._moved, self._block = memory["moved"], memory["block"]
        self._retired, self._since_solve, self._since_news = memory["counts"]

    def warm_up(self) -> None:
        rng, nodes, t = np.random.default_rng(0), ["a", "b", "c", "d"], np.arange(40.0)
        states = rng.integers(2, size=(len(self._options.model.state), len(nodes), len(t))).astype(float)
        response = kernel_for(self._options, states).design(np.arange(4), np.array([1, 0, 3, 2]))
        values = np.concatenate([states, (response + rng.normal(0, 0.01, response.shape))[None]])
        values[0, 0, 0] = np.nan  # missing states have kernels of their own
        readings = Readings(
            nodes, list(map(Column, nodes)), t, t, 0 * t, values, np.zeros(response.shape, bool)
        )
        self.solve(readings, rng)
        self.retire(readings.span(0, 8))
        for frame in range(_BLOCK):
            self.take(readings.span(frame, frame + 1))

    def _as_read(self, values: Floats, ceiling: Floats | None = None) -> Observed:
        states = without_frozen(values[0], self._moved)[None] if self._phasors else values[:-1]
        return Observed.of(kernel_for(self._options, states), values[-1], ceiling)

    def _observed(self, readings: Readings, ceiling: Floats | None = None) -> Observed:
        return self._history.correct(self._as_read(readings.values, ceiling), readings.position)

    def _dataset(self, readings: Readings) -> Dataset:
        return Dataset.of(self._observed(readings), self._archive, self._options.executor)

    def _examine(
        self, readings: Readings, rng: np.random.Generator, thorough: bool
    ) -> tuple[GraphFit, ChangeScan | None]:
        found = fit(self._dataset(readings), rng, thorough=thorough)
        return found, scan_for_changes(found, self._history.incidents(readings.position))

    def _commit(self, scan: ChangeScan, readings: Readings) -> list[Shift]:
        """Forget the past of each link that has surely changed."""
        sure = _sure(scan)
        keys, found = scan.candidates.incidence.keys[sure], scan.found[:, sure]
        frames = found[[EARLIEST, FRAME, LATEST]].astype(int)
        pasts = map(FormerWeight, keys.tolist(), found[BEFORE].tolist(), *readings.position[frames].tolist())
        self._history = self._history.plus(list(pasts))
        self._archive = self._archive.without(keys, keys[found[BEFORE] != 0])
        self._since_news = 0
        columns = *pair_ends(keys), readings.t[frames[1]], found[BEFORE], found[BEFORE_SD]
        return list(map(Shift, *(column.tolist() for column in columns)))

    def _posterior(self, found: GraphFit, scan: ChangeScan | None, readings: Readings) -> Posterior:
        return belief(found, scan, readings, ripe=len(readings) + self._retired >= found.dataset.needed)


def _sure(scan: ChangeScan | None) -> Bools:
    return np.zeros(0, bool) if scan is None else scan.found[PROBABILITY] >= _SURE
