"""The estimator for narx: it keeps the frames, and decides which nodes to fit again."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.errors import InputError
from topowatch.frames import Column
from topowatch.narx.changes.detector import accumulate
from topowatch.narx.changes.scan import AFTER, BEFORE
from topowatch.narx.model.dictionary import FEW
from topowatch.narx.model.outliers import wild_cells
from topowatch.narx.model.record import Record
from topowatch.narx.refit import Node, refit
from topowatch.narx.selection.fit import NodePosterior
from topowatch.narx.selection.identification import Identification
from topowatch.narx.summary import summarise
from topowatch.options import MAX_LAGS, Options
from topowatch.posterior import Posterior
from topowatch.tracking.estimator import Readings, Shift
from topowatch.tracking.packing import typed

MAX_NODES, MAX_NODE_LAGS = 1000, 5000
_TIMES = 3  # rows of a table of frames: t, position and series, and then each node's value and held
_KEPT_VALUES, _KEPT_FRAMES = 400_000, 20_000  # beyond the window
_BLOCK = 6  # frames that the detector takes at once
_GROWTH = 0.3  # of a node's frames, after which it is fitted again although its residual has not moved
_PREVIEWS = 32  # in a doubling of a feed that is longer than the window


class Memory(msgspec.Struct):
    nodes: dict[int, Node]
    archive: Floats
    recent: Floats
    retired: int
    taken: int
    solved: int
    sums: Floats
    due: dict[int, int]


class Narx:
    stepwise = False

    def __init__(self, options: Options) -> None:
        self._options = options
        self._own = options.basis if isinstance(options.basis, Mapping) else {}
        self._nodes: dict[int, Node] = {}
        self._archive: Floats = np.empty((_TIMES, 0))  # whole frames, since the dictionary follows the data
        self._recent: Floats = np.empty((_TIMES, 0))
        self._retired = self._taken = self._solved = 0  # frames
        self._sums: Floats = np.zeros(0)
        self._watched: list[int] = []  # none: all
        self._due: dict[int, int] = {}  # per node: the frame at which to fit it
        self._preview: tuple[int, dict[int, Node]] = -1, {}

    def take(self, frame: Readings) -> bool:
        self._taken += 1
        self._recent = _joined(self._recent[:, -MAX_LAGS - _BLOCK :], _table(frame))
        if self._taken % _BLOCK:
            return False
        self._sums = np.pad(self._sums, (0, len(frame.nodes) - len(self._sums)))
        new = min(_BLOCK, self._recent.shape[1])
        for node in accumulate(self._sums, _fits(self._nodes), self._record(self._recent), new):
            self._due[node] = min(self._due.get(node, np.iinfo(int).max), self._taken + AFTER)
        return any(self._due.get(node, BEFORE) <= self._taken for node in self._targets(frame.nodes))

    def solve(self, readings: Readings, rng: np.random.Generator) -> tuple[Posterior, list[Shift]]:
        if not len(readings):
            return Posterior.blank(len(readings.nodes)), []
        frames, targets = self._retired + len(readings), self._targets(readings.nodes)
        now, (problem, wild) = max(frames, self._taken), self._problem(readings, frames)
        due = [node for node in targets if self._due.get(node, 0) <= now]
        executor = self._options.executor
        self._nodes, shifts = refit(problem, self._nodes, due, frames, executor, watch=True)
        if not self._taken:
            changed = [node for node in due if self._nodes[node].history.breaks]
            doubted = [node for node in due if self._nodes[node].doubted and len(readings.nodes) <= FEW]
            suspects = sorted({*changed, *doubted, *self._changed_earlier(readings, due)})
            if replayed := self._replay(readings, suspects, rng):
                return replayed
            if shifts:
                pristine = {node: known for node, known in self._nodes.items() if node not in changed}
                self._nodes, shifts = refit(problem, pristine, changed, frames, executor, watch=False)
        for node in due:
            self._due[node] = now + self._wait(self._nodes[node], problem.record)
        self._sums[[node for node in due if node < len(self._sums)]] = 0.0
        if due:
            self._solved, self._preview = frames, (-1, {})
        posterior = summarise(problem, list(readings.nodes), self._nodes, wild, self._options)
        return replace(posterior, provisional=len(due) < len(targets)), shifts

    def preview(self, readings: Readings, rng: np.random.Generator) -> Posterior:
        if not len(readings):
            return Posterior.blank(len(readings.nodes))
        frames = fitted = self._retired + len(readings)
        problem, wild = self._problem(readings, frames)
        if self._retired:  # a few more frames hardly move a long feed's answer, and a fit of it is slow
            step = max(2 ** int(np.log2(frames)) // _PREVIEWS, 1)
            fitted = min(max(frames - frames % step, self._solved, self._retired + 1), frames)
        if self._preview[0] != fitted or not self._retired:
            part = problem if fitted == frames else self._problem(readings, fitted)[0]
            targets, executor = self._targets(readings.nodes), self._options.executor
            self._preview = fitted, refit(part, self._nodes, targets, fitted, executor, watch=False)[0]
        return summarise(problem, list(readings.nodes), self._preview[1], wild, self._options)

    def retire(self, readings: Readings) -> None:
        self._archive = _joined(self._archive, _table(readings))[:, -self._kept(readings) :]
        self._retired += len(readings)

    def misfit(self, readings: Readings, posterior: Posterior) -> tuple[Floats, Floats]:
        """Every value streams, so there is no node to ask."""
        return np.zeros(len(readings.nodes)), np.zeros(len(readings.nodes))

    def memory(self) -> Memory:
        counts = self._retired, self._taken, self._solved
        return Memory(
            dict(self._nodes), self._archive, self._recent, *counts, self._sums.copy(), dict(self._due)
        )

    def recall(self, memory: Any, readings: Readings) -> None:
        saved = typed(memory, Memory)
        self._nodes, self._archive, self._recent = saved.nodes, saved.archive, saved.recent
        self._retired, self._taken, self._solved = saved.retired, saved.taken, saved.solved
        self._sums, self._due = saved.sums.copy(), saved.due

    def warm_up(self) -> None:
        rng, nodes, t = np.random.default_rng(0), ["a", "b", "c"], np.arange(40.0)
        values, asked = np.zeros((2, len(nodes), len(t))), np.zeros((len(nodes), len(t)), bool)
        values[0] = rng.normal(size=asked.shape)
        Narx(Options(self._options.model)).solve(
            Readings(nodes, list(map(Column, nodes)), t, t, 0 * t, values, asked), rng
        )

    def _changed_earlier(self, readings: Readings, targets: list[int]) -> set[int]:
        """The nodes that change in the part of a whole recording that is too old to be in the last fit."""
        changed, kept = set[int](), self._kept(readings)
        for stop in range(len(readings) - kept, self._options.held, -kept):
            problem = self._problem(readings, stop)[0]
            nodes = refit(problem, {}, targets, stop, self._options.executor, watch=True)[0]
            changed |= {target for target, node in nodes.items() if node.history.breaks}
        return changed

    def _kept(self, readings: Readings) -> int:
        return min(
            _KEPT_VALUES // len(readings.nodes) // max((self._options.lags or 1) // 3, 1), _KEPT_FRAMES
        )

    def _replay(
        self, readings: Readings, suspects: list[int], rng: np.random.Generator
    ) -> tuple[Posterior, list[Shift]] | None:
        """The first change that a live feed of a whole recording would show in these nodes, if any.

        Changes are told frame by frame, so that a recording and a feed agree on them.
        """
        live = Narx(self._options)
        live._watched = suspects
        for frame in range(len(readings) if suspects else 0):
            if live.take(readings.span(frame, frame + 1)):
                posterior, shifts = live.solve(readings.span(0, frame + 1), rng)
                if shifts:
                    return replace(posterior, provisional=True), shifts
        return None

    def _targets(self, nodes: list[str]) -> list[int]:
        if len(nodes) > MAX_NODES:
            raise InputError(f"there are {len(nodes):,} nodes, and narx takes {MAX_NODES:,}; give fewer")
        if len(nodes) * (lags := self._options.lags or 1) > MAX_NODE_LAGS:
            most = MAX_NODE_LAGS // len(nodes)
            raise InputError(
                f"lags is {lags}, and {len(nodes):,} nodes allow {most}; give fewer lags or nodes"
            )
        return self._watched or [
            index for index, node in enumerate(nodes) if node not in self._options.inputs
        ]

    def _wait(self, node: Node, record: Record) -> int:
        """Frames until a node's next fit, unless its residual moves."""
        changed = max((position for _, position in node.history.breaks), default=-np.inf)
        settled = node.doubted or int((record.position >= changed).sum())
        return max(int(_GROWTH * settled), _BLOCK)

    def _record(self, table: Floats) -> Record:
        return Record(table[_TIMES::2], table[_TIMES + 1 :: 2] > 0, table[0], table[1], table[2], self._own)

    def _problem(self, readings: Readings, frames: int) -> tuple[Identification, Bools]:
        """On the feed's first `frames` frames, or as many of the last as are kept; and their wild cells."""
        options, nodes, most = self._options, readings.nodes, self._kept(readings) + 2 * self._options.held
        stop = frames - self._retired
        record = self._record(_joined(self._archive, _table(readings.span(max(stop - most, 0), stop))))
        wild, place = wild_cells(record), {node: index for index, node in enumerate(nodes)}
        prior = np.full((len(nodes), len(nodes)), np.nan)
        for source, target, probability in options.prior:
            if source in place and target in place:
                prior[place[source], place[target]] = probability
        inputs = np.flatnonzero([node in options.inputs for node in nodes])
        allowed = {*options.sources, *options.inputs} if options.sources else set(nodes)
        drivers = np.array([node in allowed for node in nodes])
        basis = "own" if self._own else options.basis
        settings = basis, options.lags, options.method, options.seed
        return Identification(record.without(wild), *settings, inputs, drivers, prior), wild


def _fits(nodes: Mapping[int, Node]) -> dict[int, NodePosterior]:
    return {target: node.fit for target, node in nodes.items() if node.fit}


def _table(readings: Readings) -> Floats:
    fields = readings.values.swapaxes(0, 1).reshape(-1, len(readings))
    return np.concatenate([[readings.t, readings.position, readings.series], fields])


def _joined(old: Floats, new: Floats) -> Floats:
    """`new` may have more nodes."""
    unheard = np.full((len(new) - len(old), old.shape[1]), np.nan)
    return np.concatenate([np.concatenate([old, unheard]), new], axis=1)
