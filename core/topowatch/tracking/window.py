"""The newest frames, in time order, whatever order their readings came in."""

from collections.abc import Sequence

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.errors import InputError
from topowatch.frames import MAX_COLUMNS, MAX_NODES, Column
from topowatch.tracking.estimator import Readings

_STREAMING = 0.6  # a node streams if more of its recent responses than this came unasked
_RECENT = 60  # frames


class Window:
    """Takes readings for the newest `length` frames, and holds older ones until they are dropped."""

    def __init__(self, length: int, states: int, responses: int) -> None:
        self.length = length
        self.nodes: list[str] = []
        self.node_index: dict[str, int] = {}
        self.columns: list[Column] = []
        self.columns_of: list[list[int]] = []  # per node
        self._column_index: dict[Column, int] = {}
        self._owner = np.empty(0, np.int64)  # each column's node
        self._located: tuple[Sequence[Column], Ints] = (), self._owner
        self.states = states
        self._size = 0
        self._series_start = 0
        self._offset = 0.0  # position - t in the present series
        self._series = 0
        self._times = np.empty((3, 64))  # t, position and series
        self._values = np.full((states + responses, 16, 64), np.nan)
        self._requested = np.zeros((16, 64), bool)

    def __len__(self) -> int:
        return self._size

    @property
    def t(self) -> Floats:
        return self._times[0, : self._size]

    @property
    def position(self) -> Floats:
        return self._times[1, : self._size]

    @property
    def newest(self) -> float | None:
        return float(self.t[-1]) if self._size else None

    @property
    def first_open(self) -> int:
        """The oldest frame that still takes readings."""
        return max(self._series_start, self._size - self.length)

    def view(self, start: int = 0, stop: int | None = None, asked: tuple[int, ...] = ()) -> Readings:
        part, count = slice(start, self._size if stop is None else stop), len(self.columns)
        t, position, series = self._times[:, part]
        values, requested = self._values[:, :count, part], self._requested[:count, part]
        return Readings(self.nodes, self.columns, t, position, series, values, requested, asked)

    def locate(self, columns: Sequence[Column]) -> Ints:
        """Where each column is kept. New ones are appended."""
        if columns is self._located[0]:
            return self._located[1]
        if new := [column for column in columns if column not in self._column_index]:
            self._append(new)
        self._located = columns, np.array([self._column_index[column] for column in columns], np.int64)
        return self._located[1]

    def begin_series(self, t: float) -> None:
        self._series_start = self._size
        self._series += 1
        self._requested[:, : self._size] |= self._lacks_response(slice(None))  # no request can name them now
        if self._size:
            self._offset = max(self._offset, self.position[-1] + 1 - t)

    def is_late(self, t: float, tolerance: float) -> bool:
        full = self._size - self._series_start >= self.length
        return full and bool(t < self.t[self.first_open] - tolerance)

    def frame_for(self, t: float, columns: Ints, values: Floats, tolerance: float) -> int:
        """The frame that these readings belong to, which is inserted if it is new."""
        frame = self.first_open + int(self.t[self.first_open :].searchsorted(t))
        near = [
            k
            for k in (frame, frame - 1)
            if self.first_open <= k < self._size and abs(self.t[k] - t) <= tolerance
        ]
        for k in sorted(near, key=lambda k: abs(self.t[k] - t)):
            # A node that reports its state twice at distinct times has made two frames, however close.
            again = ~np.isnan(self._values[: self.states, columns, k] + values[: self.states])
            if self.t[k] == t or not again.any():
                return k
        self._reserve(len(self.columns), self._size + 1)
        if frame < self._size:
            self._move(slice(frame, self._size), frame + 1)
        self._size += 1
        self._times[:, frame] = t, t + self._offset, self._series
        self._values[:, :, frame] = np.nan
        self._requested[:, frame] = False
        return frame

    def extend(self, t: Floats, columns: Ints, values: Floats) -> None:
        """Append whole (fields, columns, frames) frames, in order and newer than all others."""
        self._reserve(len(self.columns), self._size + len(t))
        added = slice(self._size, self._size + len(t))
        self._times[:, added] = t, t + self._offset, np.full(len(t), self._series)
        self._values[:, :, added] = np.nan
        self._values[:, columns, added] = values
        self._requested[:, added] = False
        self._size += len(t)

    def put(self, frame: int, columns: Ints, values: Floats) -> bool:
        """Store (fields, columns) values; the first value of a reading stands. False if all were repeats."""
        held = self._values[:, columns, frame]
        vacant, given = np.isnan(held), ~np.isnan(values)
        self._values[:, columns, frame] = np.where(vacant, values, held)
        return bool((vacant & given).any() or not given.any())

    def match(self, t: Floats, tolerance: float) -> Ints:
        """The open frame at each time, or -1."""
        known = self.t[self.first_open :]
        nearest = ((known[1:] + known[:-1]) / 2).searchsorted(t)
        return np.where(np.abs(known[nearest] - t) <= tolerance, self.first_open + nearest, -1)

    def fill(self, column: int, covered: slice, frames: Ints, values: Floats) -> None:
        """Store a reply's (fields, frames) values, and note that it had no more for the `covered` frames."""
        lacking = self._lacks_response(column)
        self._requested[column, : self._size][covered] |= lacking[covered]
        self._requested[column, frames] |= lacking[frames]
        frames, first = np.unique(frames, return_index=True)
        held = self._values[:, column, frames]
        self._values[:, column, frames] = np.where(np.isnan(held), values[:, first], held)

    def unrequested(self, node: int) -> Floats:
        """The times of the open frames whose responses a request to this node could bring."""
        columns = self.columns_of[node]
        wanted = np.all(self._lacks_response(columns) & ~self._requested[columns, : self._size], axis=0)
        return self.t[self.first_open :][wanted[self.first_open :]]

    def streaming(self) -> Bools:
        """Per node: whether its response comes without being asked for."""
        recent = self.view(max(0, self._size - _RECENT))
        given = ~np.isnan(recent.values)
        unasked = given[self.states :].any(axis=0) & ~recent.requested
        streams = unasked.sum(axis=1) > _STREAMING * given.any(axis=0).sum(axis=1)
        return np.bincount(self._owner[streams], minlength=len(self.nodes)) > 0

    def contradicts(self, t: float, columns: Ints, values: Floats, tolerance: float) -> bool:
        """Whether an open frame at this time has other values for any of these readings."""
        if self.first_open == self._size or t > self.t[-1] + tolerance:
            return False
        frame = self.match(np.array([t]), tolerance)[0]
        return bool(frame >= 0 and (np.abs(self._values[:, columns, frame] - values) > 0).any())

    def drop(self, count: int) -> None:
        self._move(slice(count, self._size), 0)
        self._size -= count
        self._series_start = max(0, self._series_start - count)

    def _append(self, columns: Sequence[Column]) -> None:
        nodes = len(self.nodes) + len({column.node for column in columns} - self.node_index.keys())
        if nodes > MAX_NODES or len(self.columns) + len(columns) > MAX_COLUMNS:
            raise InputError(
                f"node {columns[0].node!r} is past the limit of {MAX_NODES:,} nodes or {MAX_COLUMNS:,} "
                "channels; split the network into areas"
            )
        self._reserve(len(self.columns) + len(columns), self._size)
        for column in columns:
            node = self.node_index.setdefault(column.node, len(self.nodes))
            if node == len(self.nodes):
                self.nodes.append(column.node)
                self.columns_of.append([])
            self._column_index[column] = len(self.columns)
            self.columns_of[node].append(len(self.columns))
            self.columns.append(column)
        self._owner = np.r_[self._owner, [self.node_index[column.node] for column in columns]]

    def _lacks_response(self, columns: int | slice | list[int]) -> Bools:
        lacking: Bools = np.isnan(self._values[self.states :, columns, : self._size]).all(axis=0)
        return lacking

    def _move(self, frames: slice, to: int) -> None:
        for array in (self._times, self._values, self._requested):
            moved = array[..., frames]
            array[..., to : to + moved.shape[-1]] = moved

    def _reserve(self, columns: int, frames: int) -> None:
        room = self._requested.shape
        if columns > room[0] or frames > room[1]:
            more = [
                (0, 0 if want <= have else max(want - have, have // 2))
                for want, have in zip((columns, frames), room, strict=True)
            ]
            self._times = np.pad(self._times, [(0, 0), more[1]])
            self._values = np.pad(self._values, [(0, 0), *more], constant_values=np.nan)
            self._requested = np.pad(self._requested, more)
