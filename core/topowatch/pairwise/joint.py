"""The default estimator for the pairwise models."""

from copy import copy
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.frames import Column
from topowatch.models import MODELS, Pairwise
from topowatch.options import Options
from topowatch.pairwise.archive import Archive
from topowatch.pairwise.belief import belief
from topowatch.pairwise.caveats import few_frames
from topowatch.pairwise.changes.cusum import Cusum
from topowatch.pairwise.changes.history import FormerWeight, LinkHistory
from topowatch.pairwise.changes.scan import ChangeScan, scan_for_changes
from topowatch.pairwise.dataset import Dataset, frames_needed
from topowatch.pairwise.engines.changepoints import BEFORE, BEFORE_SD, EARLIEST, FRAME, LATEST, PROBABILITY
from topowatch.pairwise.engines.incidence import Evidence, arrange, pair_ends
from topowatch.pairwise.fit import GraphFit, fit
from topowatch.pairwise.improvement import misfit
from topowatch.pairwise.kernels import kernel_for
from topowatch.pairwise.observed import Observed
from topowatch.pairwise.prior import LinkPrior
from topowatch.pairwise.sine.frozen import has_moved, without_frozen
from topowatch.pairwise.sine.hidden import with_hidden_nodes
from topowatch.pairwise.sine.phases import LOOKBACK, PhaseModel
from topowatch.posterior import Posterior
from topowatch.tracking.estimator import Readings, Shift
from topowatch.tracking.packing import typed

_BLOCK = 4  # frames that the detector takes at once
_SURE = 0.9  # the probability at which a change is acted on
_MEMORY = 20  # windows
_MAX_PASSES = 3  # one change can hide another
# With more nodes, a fit of too few frames takes far longer than the wait for enough, and shows little.
_LARGE = 1000
_NODES_PER_FRAME = 100  # of rest after such a solve: among so many links, some alarm is always ringing


class Memory(msgspec.Struct):
    """The fit itself is left out: frames retire only just after a solve."""

    archive: tuple[Ints, Floats, Floats, Floats, Ints]  # its keys, evidence, responses and plausible pairs
    history: tuple[FormerWeight, ...]
    detector: Cusum
    moved: Bools
    block: list[Floats]
    counts: tuple[int, int, int]  # frames retired, since the last solve, and since the last change
    phases: PhaseModel | None = None
    recent: list[Floats] = []


class JointEstimator:
    """One weight per pair, fitted against both ends' responses at once."""

    stepwise = False

    def __init__(self, options: Options) -> None:
        self._options = options
        self._archive, self._history = Archive(), LinkHistory()
        self._cusum = Cusum.blank()
        self._moved = np.zeros(0, bool)
        self._phases: PhaseModel | None = None  # for as long as no response has come
        self._recent: list[Floats] = []  # with phases: the newest frames' position, series and angles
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
        if self._phases is not None:
            row = np.r_[frame.position, frame.series, frame.values[0, :, 0]]
            self._recent = [old for old in self._recent[1 - LOOKBACK - _BLOCK :] if len(old) == len(row)] + [
                row
            ]
        if len(self._block) < _BLOCK:
            return False
        values = np.concatenate(self._block, axis=2)
        self._block.clear()
        nodes = len(frame.nodes)
        if nodes > _LARGE and not self._cusum.nodes:
            return self._since_solve >= frames_needed(nodes)
        if self._cusum.nodes != nodes:
            return True
        alarmed = self._cusum.alarmed(self._newest(values))
        if nodes > _LARGE and self._since_solve < nodes / _NODES_PER_FRAME:
            return False
        due = self._since_news / (2 if nodes > _LARGE else 6)
        return alarmed or self._since_solve >= min(due, self._options.held / 8)

    def solve(self, readings: Readings, rng: np.random.Generator) -> tuple[Posterior, list[Shift]]:
        if len(readings.nodes) < 2 or not len(readings):
            return Posterior.blank(len(readings.nodes)), []
        self._prepare(readings)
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
        self._fit, self._since_solve, self._cusum = found, 0, self._cusum.expecting(found)
        return replace(self._posterior(found, scan, readings), provisional=not thorough), shifts

    def preview(self, readings: Readings, rng: np.random.Generator) -> Posterior:
        nodes, frames = len(readings.nodes), len(readings) + self._retired
        if nodes < 2 or not len(readings):
            return Posterior.blank(nodes)
        early = nodes > _LARGE and frames < frames_needed(nodes)
        if early and frames < frames_needed(nodes) / 2:
            return replace(Posterior.blank(nodes), warnings=[few_frames(frames, nodes)])
        other = copy(self)
        other._prepare(readings)
        found = with_hidden_nodes(fit(other._dataset(readings), rng, thorough=not early), rng)
        return self._posterior(found, None, readings)

    def retire(self, readings: Readings) -> None:
        self._retired += len(readings)
        if self._fit is not None and not self._fit.dataset.monotonous:
            observed = self._observed(readings, self._fit.dataset.observed.ceiling)
            self._archive = self._fit.fold(observed, _MEMORY * self._options.held)
        self._history = self._history.since(readings.position[-1])

    def misfit(self, readings: Readings, posterior: Posterior) -> tuple[Floats, Floats]:
        return misfit(self._options, readings, posterior)

    def memory(self) -> Memory:
        archive = self._archive
        return Memory(
            (archive.keys, *archive.evidence, archive.responses, archive.plausible),
            self._history.entries,
            self._cusum,
            self._moved,
            self._block,
            (self._retired, self._since_solve, self._since_news),
            self._phases,
            self._recent,
        )

    def recall(self, memory: Any, readings: Readings) -> None:
        saved = typed(memory, Memory)
        keys, gram, pull, responses, plausible = saved.archive
        self._archive = Archive(arrange(keys, len(responses)), Evidence(gram, pull), responses, plausible)
        self._history, self._cusum = LinkHistory(saved.history), saved.detector
        self._moved, self._block, self._phases, self._recent = (
            saved.moved,
            saved.block,
            saved.phases,
            saved.recent,
        )
        self._retired, self._since_solve, self._since_news = saved.counts

    def warm_up(self) -> None:
        if isinstance(self._options.model, Pairwise):  # made-up states may lie outside its function's domain
            self._options = Options(MODELS["sine"])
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

    def _prepare(self, readings: Readings) -> None:
        """Note which angles move, and take phases for oscillators' until the first response comes."""
        if not self._options.model.state_suffices:
            return
        self._moved = has_moved(readings.values[0], self._moved)
        responded = self._phases is None and self._archive.responses.any()
        if not responded and np.isnan(readings.values[-1]).all():
            self._phases = PhaseModel.of(readings.position, readings.series, self._states(readings.values)[0])
        elif self._phases is not None:  # its weights were in other units
            self._phases, self._recent, self._archive, self._history = None, [], Archive(), LinkHistory()
            self._cusum = Cusum.blank()

    def _states(self, values: Floats) -> Floats:
        return without_frozen(values[0], self._moved)[None] if len(self._moved) else values[:-1]

    def _newest(self, values: Floats) -> Observed:
        """The frames of one block."""
        if self._phases is None:
            return Observed.of(kernel_for(self._options, self._states(values)), values[-1])
        rows = np.transpose(self._recent)
        observed = self._phases.observed(rows[0], rows[1], without_frozen(rows[2:], self._moved))
        observed.seen[:, :-_BLOCK] = False
        return observed

    def _observed(self, readings: Readings, ceiling: Floats | None = None) -> Observed:
        states = self._states(readings.values)
        if self._phases is None:
            observed = Observed.of(kernel_for(self._options, states), readings.values[-1], ceiling)
        else:
            observed = self._phases.observed(readings.position, readings.series, states[0], ceiling)
        return self._history.correct(observed, readings.position)

    def _dataset(self, readings: Readings) -> Dataset:
        prior = LinkPrior.of(self._options.prior, readings.nodes)
        return Dataset.of(self._observed(readings), self._archive, prior, self._options.executor)

    def _examine(
        self, readings: Readings, rng: np.random.Generator, thorough: bool
    ) -> tuple[GraphFit, ChangeScan | None]:
        found = with_hidden_nodes(fit(self._dataset(readings), rng, thorough=thorough), rng)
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
