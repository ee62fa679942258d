"""A tracker fed from a full recording, which can act out interrogation."""

import math
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from topowatch.acquisition import Strategy, strategy_for
from topowatch.arrays import Floats, Ints
from topowatch.errors import InputError
from topowatch.frames import Column, Device, Frames
from topowatch.learning.adapter import LearnedLinks
from topowatch.models import Model
from topowatch.posterior import Caveat, Posterior
from topowatch.recorded import Progress, Recorded, blocks, part_of
from topowatch.tracker import Tracker
from topowatch.tracking.clock import JUMP_FRAMES, LATENESS_S, off_clock, reach_of
from topowatch.tracking.columns import Sample
from topowatch.tracking.silence import WRONG_STAMPS

_PROGRESS_FRAMES = 32
_KEPT_LAYOUTS = 50_000


class Playback(Tracker):
    """Responses are hidden from the estimator but for every `heartbeat`-th frame; None hides nothing.

    With `metered`, those nodes stream, and the others are dark until they are asked. `left_out` counts
    the readings that the recording lacks, by the reason in words, and `warnings` are its reader's.
    """

    def __init__(
        self,
        recording: Recorded,
        heartbeat: int | None,
        model: str | Model,
        *,
        metered: Collection[str] | None = None,
        left_out: Mapping[str, int] = {},
        warnings: Sequence[Caveat] = (),
        **options: Any,
    ) -> None:
        recorded = {column.node for column in recording.columns}
        self._hidden = (
            recorded - set(metered or ()) if heartbeat is not None or metered is not None else set()
        )
        super().__init__(model, ask=self._hidden, **options)
        self._intake.recorded, self._ended = True, False
        self._left_out, self._reader_warnings = Counter(left_out), list(warnings)
        self._wrong_clocks: Counter[Device] = Counter()
        self._recording = recording if self.options.model.directed else self._on_one_clock(recording)
        self._heartbeat, self._played = heartbeat, 0
        self._dark = None
        if metered is not None:
            self._dark = np.array([column.node in self._hidden for column in recording.columns])

    def load(self) -> bool:
        """Solve the whole recording at once. False if the network changed in it, so that it needs `play`."""
        return False

    def play(self, budget: int, progress: Progress | None = None) -> None:
        """Go frame by frame as a live feed would, answering the requests of up to `budget` distinct nodes."""
        for _ in self._feed():
            self._played += 1
            self._advance()
            while self._asking.paying and self._may_ask:
                node, replied = self._asking.paying.pop(0), self._asking.replied
                if (node in replied or len(replied) < budget) and self._asking.span(node):
                    self._answer(node)
            if progress is not None and not self._played % _PROGRESS_FRAMES:
                progress("Inferring", self._played / len(self._recording))
        self._ended = True
        if self._estimator.stepwise:
            self._release_frames(finished=True)
        if self._estimator.stepwise or self.options.network is not None:
            self._solve()
        self._intake.report_holes(math.inf)

    def spend(self, budget: int) -> Iterator[None]:
        """Ask new nodes, whether or not it pays, until `budget` have been asked. Yields after each."""
        hidden, asking = [self._window.node_index[node] for node in self._hidden], self._asking
        for node in list(asking.replied):
            self._bring(node)
        if asking.replied:
            self._solve()
        while len(asking.replied) < min(budget, len(hidden)):
            if self._solved_inputs != self._intake.accepted and not asking.unsolved:
                self._solve()
            unasked = np.setdiff1d(hidden, list(asking.replied)).astype(int)
            self._answer(int(self._strategy(self._posterior, unasked, self._rng())[0]))
            yield

    def _feed(self) -> Iterator[None]:
        """Give the intake what would have streamed of each frame in turn."""
        raise NotImplementedError

    def _bring(self, node: int) -> None:
        """Store all that a node has buffered."""
        raise NotImplementedError

    @property
    def _is_quiet(self) -> bool:
        return self._ended

    def _answer(self, node: int) -> None:
        name, newest = self._window.nodes[node], self._intake.newest or 0.0
        self._requests.send(name, newest, newest)
        self._requests.answer(name)
        self._bring(node)
        self._weigh_replies()

    def _shown(self, values: Floats, column: Ints, frame: Ints) -> Floats:
        """What would have streamed of (fields, ...) values in these columns and frames."""
        if self._dark is not None:
            return np.where(self._dark[column], np.nan, values)
        if self._heartbeat is not None:
            values, responses = values.copy(), self._window.responses
            hidden = frame % self._heartbeat > 0 if self._heartbeat else True
            values[responses] = np.where(hidden, np.nan, values[responses])
        return values

    def _on_one_clock(self, recording: Recorded) -> Recorded:
        """Without the frames of the few devices whose times are far from the others'."""
        steps, same = np.diff(recording.t), np.diff(recording.series) == 0
        reach = reach_of(_usual_step(recording.t), self._intake.by_device)
        if not len(jumpy := np.unique(recording.series[1:][same & (steps > reach)])):
            return recording
        devices: dict[Device, int] = {}
        device = np.array([devices.setdefault(column.sender, len(devices)) for column in recording.columns])
        found = []
        for batch in recording.batches():
            frame, column, values = recording.rows(batch)
            keys, row = np.unique((batch.start + frame) * len(devices) + device[column], return_inverse=True)
            found.append([*np.divmod(keys, len(devices)), np.bincount(row, (values == values).sum(axis=0))])
        frame, sender, readings = (np.concatenate(parts) for parts in zip(*found, strict=True))
        kept, names = np.ones(len(recording), bool), list(devices)
        for series in jumpy.tolist():
            rows = np.flatnonzero(recording.series[frame] == series)
            if len(rows) and len(rows := rows[off_clock(recording.t[frame[rows]], sender[rows], reach)]):
                kept[frame[rows]] = False
                self._wrong_clocks.update(names[at] for at in sender[rows].tolist())
                self._left_out["their device's clock is far from the others'"] += int(readings[rows].sum())
        return part_of(recording, kept)

    def _warnings(self) -> list[Caveat]:
        warnings = [*super()._warnings(), *self._reader_warnings]
        if total := self._left_out.total():
            reasons = "; ".join(f"{count:,} because {why}" for why, count in self._left_out.most_common())
            were = "reading was" if total == 1 else "readings were"
            warning = Caveat(code="left_out", message=f"{total:,} {were} left out: {reasons}")
            if nodes := list(dict.fromkeys(node for node, _ in self._wrong_clocks)):
                warning["nodes"] = nodes
                warning["message"] += f"; set the clock at {', '.join(map(repr, nodes[:10]))}"
            warnings.append(warning)
        return warnings


class FramePlayback(Playback):
    """Of whole frames, in which every node has the same time."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        recording = self._recording
        self._columns = self._window.locate(recording.columns)
        # Directed dynamics may be sampled at any times.
        reach = math.inf if self.options.model.directed else JUMP_FRAMES * _usual_step(recording.t)
        breaks = np.diff(recording.series) | (np.diff(recording.t) > reach)
        self._breaks = set((np.flatnonzero(breaks) + 1).tolist())
        self._held = 0, recording.select(slice(0, 0)).values  # from this frame on, with nothing hidden

    def load(self) -> bool:
        if self._estimator.stepwise:
            return False
        values = self._recording.select(slice(None)).values
        for start, stop in pairwise([0, *sorted(self._breaks), len(self._recording)]):
            self._append(values[:, :, start:stop])
        self._ended = True
        self._solve()
        return all(event["type"] == "gap" for event in self._history)

    def _feed(self) -> Iterator[None]:
        for block in blocks(self._recording):
            for frame in range(len(block)):
                self._append(block.values[:, :, frame : frame + 1])
                yield

    def _append(self, values: Floats) -> None:
        frames = self.frames + np.arange(values.shape[2])
        if self.frames in self._breaks:
            self._intake.begin_series(self._recording.t.item(self.frames))
        shown = self._shown(values, np.arange(values.shape[1])[:, None], frames)
        self._intake.extend(self._recording.t[frames], self._columns, shown)

    def _bring(self, node: int) -> None:
        window, values = self._window, self._in_window()
        for place in np.flatnonzero(np.isin(self._columns, window.columns_of[node])):
            window.fill(self._columns[place], slice(None), np.arange(len(window)), values[:, place])
        self._asking.note_reply(node)

    def _in_window(self) -> Floats:
        """The recording's own values for the frames of the window, which only ever moves on."""
        (first, held), start = self._held, self.frames - len(self._window)
        if self.frames > first + held.shape[2]:
            ahead = slice(start, self.frames + len(self._window))
            first, held = self._held = start, self._recording.select(ahead).values
        return held[:, :, start - first : self.frames - first]

    def _choose_strategy(self) -> Strategy:
        def oracle(posterior: Posterior) -> tuple[Floats, Floats]:
            assert isinstance(self._estimator, LearnedLinks)
            everything = replace(self._readings(), values=self._in_window())
            return self._estimator.learner.misfit(everything, posterior)

        return strategy_for(self.options, oracle)


class DevicePlayback(Playback):
    """Of a grid's devices, each at times of its own. They are aligned just as a live feed's are."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._layouts: dict[bytes, tuple[Column, ...]] = {}
        self._buffer: deque[tuple[Floats, Ints, Floats]] = deque()  # of rows: t, column and values
        self._node = np.array([self._window.node_index[column.node] for column in self._recording.columns])
        self._name_wrong_clocks()

    def _begin_again(self) -> None:
        super()._begin_again()
        self._name_wrong_clocks()

    def _name_wrong_clocks(self) -> None:
        wrong = (device for device, count in self._wrong_clocks.items() if count >= WRONG_STAMPS)
        self._silence.clocks = dict.fromkeys(wrong, self._recording.t.item(0))
        self._silence.list_suspects(self._intake)

    def _feed(self) -> Iterator[None]:
        recording, intake = self._recording, self._intake
        for batch in recording.batches():
            frame, column, values = recording.rows(batch)
            times, shown = recording.t[batch], self._shown(values, column, batch.start + frame)
            series = np.diff(recording.series[batch], prepend=recording.series[max(batch.start - 1, 0)])
            streams = np.flatnonzero(~np.isnan(shown).all(axis=0))
            bounds = frame[streams].searchsorted(np.arange(len(times) + 1)).tolist()
            streamed, shown = column[streams], np.ascontiguousarray(shown[:, streams])
            rows = frame.searchsorted(np.arange(len(times) + 1)).tolist()
            for at, t in enumerate(times.tolist()):
                if series[at]:
                    intake.begin_series(t)
                    self._buffer.clear()
                if self._hidden:
                    self._keep(t, column[rows[at] : rows[at + 1]], values[:, rows[at] : rows[at + 1]])
                if (part := slice(bounds[at], bounds[at + 1])).start < part.stop:
                    self._admit(Sample(t, self._layout(streamed[part]), shown[:, part]))
                yield

    def _admit(self, sample: Sample) -> None:
        before = self.rejected["duplicate"]
        self._intake.admit(sample)
        if self.rejected["duplicate"] > before:
            count = np.count_nonzero(sample.values == sample.values)
            self._left_out["their device had already reported that frame"] += int(count)

    def _layout(self, columns: Ints) -> tuple[Column, ...]:
        if (layout := self._layouts.get(key := columns.tobytes())) is None:
            if len(self._layouts) * len(columns) > 20 * _KEPT_LAYOUTS or len(self._layouts) > _KEPT_LAYOUTS:
                self._layouts.clear()
            layout = self._layouts[key] = tuple(self._recording.columns[at] for at in columns.tolist())
        return layout

    def _keep(self, t: float, columns: Ints, values: Floats) -> None:
        window = self._window
        oldest = min(
            t - LATENESS_S, window.t.item(window.first_recent) if window.first_recent < len(window) else t
        )
        while self._buffer and self._buffer[0][0][0] < oldest:
            self._buffer.popleft()
        if len(columns):
            self._buffer.append((np.full(len(columns), t), columns, values))

    def _bring(self, node: int) -> None:
        own = [
            (t[kept], at[kept], values[:, kept])
            for t, at, values in self._buffer
            if (kept := self._node[at] == node).any()
        ]
        if own:
            t, column, rows = (np.concatenate(parts, axis=-1) for parts in zip(*own, strict=True))
            (times, frame), (places, place) = (np.unique(each, return_inverse=True) for each in (t, column))
            values = np.full((len(rows), len(places), len(times)), np.nan)
            values[:, place, frame] = rows
            reply = Frames(times, np.zeros(len(times), np.int64), self._layout(places), values)
            self._asking.take(self._window.nodes[node], reply, self._intake.newest)
        self._asking.note_reply(node)

    def _choose_strategy(self) -> Strategy:
        if self.options.strategy == "paper":
            raise InputError("strategy 'paper' is for sine and the games; use 'ei'")
        return super()._choose_strategy()


def _usual_step(t: Floats) -> float:
    steps = np.sort(np.diff(t)[np.diff(t) > 0])
    return float(steps[len(steps) // 2]) if len(steps) else math.inf
