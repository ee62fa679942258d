"""Readings as they arrive, put into frames and series by the daemon's own rules, and written at once."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from topowatch.formats.recordings.writer import RecordingWriter
from topowatch.frames import Frames, as_frames, as_id, as_reply
from topowatch.models import MODELS, Model
from topowatch.options import MAX_WINDOW, Options
from topowatch.tracking.columns import Sample
from topowatch.tracking.intake import Intake, Listener

_OPEN_FRAMES = 64  # whose values are kept, to tell a feed that starts again
STATES = {name for m in MODELS.values() for name, field in m.spellings.items() if field in m.state}
GRID_FIELDS = MODELS["ac"].spellings.keys() - MODELS["sine"].spellings.keys()


class _AsSent(Model):
    """Each unit is a field of its own, since per unit would need a network."""

    @cached_property
    def spellings(self) -> dict[str, str]:
        return {name: name for name in self.fields}


class Recorder:
    """The file is made when there is something to put in it."""

    def __init__(self, path: Path, fields: Collection[str]) -> None:
        states = tuple(name for name in fields if name in STATES)
        model = _AsSent("the feed", states, tuple(n for n in fields if n not in STATES), electrical=True)
        self.options = Options(model, window=_OPEN_FRAMES, actions=("0",) if "action" in fields else ())
        self._path, listener = path, Listener(self._note_stored, self._note_gap, self._forget)
        on_grid = not set(fields).isdisjoint(GRID_FIELDS)
        self._intake = Intake(self.options, listener, stepwise=on_grid, by_device=on_grid)
        self._intake.on_probation = False  # a recording keeps strays too
        self._stored: list[Sample] = []  # each at its frame's time
        self._writer: RecordingWriter | None = None
        self._waiting: list[tuple[int, Sample]] = []  # with its series
        self._late: list[Sample] = []  # until it is clear that the feed has not started again
        self._series = 0
        self._times: list[float] = []  # of the frames of this series, in order
        self.problems: Counter[str] = Counter()  # why readings were left out
        self.frames = 0

    def observe(self, t: Any, fields: Mapping[str, Any], nodes: Any, branches: Any = None) -> None:
        self.take(as_frames(self.options, t, fields, nodes, branches))

    def take(self, frames: Frames) -> None:
        intake = self._intake
        for frame, time in enumerate(frames.t.tolist() if frames.columns else ()):
            sample, before = Sample(time, frames.columns, frames.values[:, :, frame]), intake.rejected.copy()
            intake.admit(sample)
            if intake.rejected["late"] > before["late"]:
                self._late.append(sample)
            elif intake.rejected["clock"] > before["clock"]:
                self.problems[intake.last_rejection] += 1
            if self._stored:
                self._collect()
            if intake.aligned and len(intake.window) > 2 * _OPEN_FRAMES:
                intake.window.drop(_OPEN_FRAMES)
            if intake.scans.times and not intake.accepted % _OPEN_FRAMES:
                intake.scans.forget_times(math.inf)

    def reply(self, node: str, payload: Mapping[str, Any]) -> None:
        frames = as_reply(self.options, as_id(node), payload)
        newest = self._times[-1] + self._intake.tolerance if self._times else np.inf
        for frame, t in enumerate(frames.t.tolist()):
            if t > newest:
                self.problems[f"node {node!r} replied for a time that the feed had not reached"] += 1
            elif not np.isnan(values := frames.values[:, :, frame]).all():
                self._keep(Sample(t, frames.columns, values), self._intake.tolerance)

    def flush(self, *, last: bool = False) -> None:
        if not self._waiting or not (last or self._intake.aligned):
            return
        if self._writer is None:
            self._writer = RecordingWriter(self._path, self.options.model.fields, self.options.actions)
        self._writer.name_actions(self.options.actions)
        waiting, self._waiting = self._waiting, []
        for series, run in groupby(waiting, lambda entry: entry[0]):
            for block in _blocks([sample for _, sample in run], series):
                self._writer.write(block)

    def close(self) -> None:
        self._collect()
        try:
            self.flush(last=True)
        finally:
            if self._writer:
                self._writer.close()

    def _note_stored(self, sample: Sample, position: float | None) -> None:
        self._stored.append(sample)

    def _collect(self) -> None:
        for sample in self._stored:
            self._keep(sample, 0.0)
        for sample in self._late:
            self._keep(sample, self._intake.tolerance)
        self._stored, self._late = [], []

    def _keep(self, sample: Sample, tolerance: float) -> None:
        times, at = self._times, bisect_left(self._times, sample.t)
        nearest = min(times[max(at - 1, 0) : at + 1], key=lambda t: abs(t - sample.t), default=np.inf)
        if abs(nearest - sample.t) > tolerance:
            times.insert(at, nearest := sample.t)
            self.frames += 1
            if len(times) > 2 * MAX_WINDOW:
                del times[:MAX_WINDOW]
        self._waiting.append((self._series, sample._replace(t=nearest)))

    def _note_gap(self, since: float, to: float, new_series: bool) -> None:
        if not new_series:
            return
        self._late = []
        self._collect()
        self._series, self._times = self._series + 1, []

    def _forget(self) -> None:
        """The first samples are about to come again, now that the feed's period is known."""
        self._stored, self._waiting, self._times, self.frames = [], [], [], 0


def _blocks(samples: list[Sample], series: int) -> Iterable[Frames]:
    """As few as keep the order: a frame's many messages side by side, and like frames end to end."""
    rows = []
    for t, run in groupby(samples, lambda sample: sample.t):
        parts = list(run)
        columns = tuple(column for part in parts for column in part.columns)
        rows.append(Sample(t, columns, np.hstack([part.values for part in parts])))
    for columns, run in groupby(rows, lambda row: row.columns):
        t_each, _, values = zip(*run, strict=True)
        yield Frames(np.array(t_each), np.full(len(t_each), series), columns, np.stack(values, axis=2))
