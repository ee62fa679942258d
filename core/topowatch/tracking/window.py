"""The newest frames, in time order, whatever order their readings came in."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from topowatch.arrays import Bools, Floats, Ints
from topowatch.frames import Column
from topowatch.options import Options
from topowatch.tracking.columns import Columns, Places, Sample
from topowatch.tracking.estimator import Readings

STREAMING = 0.6  # a node streams if more of its recent responses than this came unasked
_RECENT = 60  # frames
_FULL_WIDTH, _SHORTEST = 4000, 64  # columns, and frames
_CELLS = 2_400_000  # columns times frames that are kept for readings that may be late: 140 MB
_FIRST_FRAMES = 4096
_WHEN_LATE = 4  # times as many are kept for readings that are known to be
_LARGEST_POSITION, _LONGEST_LEAP = 1e11, 1e6  # so that a wrong clock cannot round the steps away


class WindowState(Struct):
    columns: list[Column]
    times: Floats
    used: Bools  # (fields, columns)
    values: Floats  # (frames, used)
    requested: Bools
    reports: Ints
    series: tuple[int, int, float, float]  # its number, its first frame, and the origin of its positions
    closed: float = -math.inf


class Window(Columns):
    """Takes readings for the newest `length` frames, and holds older ones until they are dropped.

    With a `lateness`, it also keeps the frames of that many seconds, and all that it holds take readings.
    """

    def __init__(self, options: Options, stepwise: bool = False, lateness: float = 0.0) -> None:
        super().__init__(options.grid.nodes if options.grid else ())
        self.states, self.fields = len(options.model.state), len(options.model.fields)
        self.responses = slice(self.states, self.states + len(options.model.response))
        self.length, self.held = self._wanted = options.window, options.held
        self.newest: float | None = None
        # A stepwise estimator reads a frame at a time, and the others a column at a time.
        self._by_frame, self._lateness = stepwise, lateness
        self._size = self._series_start = self.series = 0
        self._origin = math.nan, 0.0  # a time in the present series, and its position
        self._closed = -math.inf  # no reading is taken at or before this position
        # The arrays are views into the stores, so that dropping frames moves nothing.
        self._stores = self._allocate(16, 64)
        self._times: Floats = self._stores[0]  # t, position, series and the sum of the reports
        self._values, self._requested, self._reports = self._stores[1:]

    def __len__(self) -> int:
        return self._size

    @property
    def t(self) -> Floats:
        return self._times[0, : self._size]

    @property
    def position(self) -> Floats:
        return self._times[1, : self._size]

    @property
    def reported(self) -> Floats:
        """Per frame: the sum of `reports`."""
        return self._times[3, : self._size]

    @property
    def reports(self) -> Any:
        """(columns, frames): how many messages have listed a column, with a value or without."""
        return self._reports[: len(self.columns), : self._size]

    @property
    def first_open(self) -> int:
        """The oldest frame that still takes readings."""
        return self._series_start if self._lateness else self.first_recent

    @property
    def first_recent(self) -> int:
        """The oldest frame that a request asks for."""
        return max(self._series_start, self._size - self.length)

    @property
    def most(self) -> int:
        """The frames that memory allows."""
        return max(self.held, _WHEN_LATE * _CELLS // max(len(self.columns), 1) * bool(self._lateness))

    @property
    def t_offset(self) -> float:
        """A time less its position, in the present series."""
        return self._origin[0] - self._origin[1]

    def time_of(self, frame: int) -> tuple[float, float]:
        """A frame's time and position."""
        return self._times.item(0, frame), self._times.item(1, frame)

    def position_of(self, t: Any) -> Any:
        if math.isnan(self._origin[0]):
            first = float(np.min(t))
            self._origin = first if abs(first) > _LARGEST_POSITION else 0.0, 0.0
        return self._origin[1] + (t - self._origin[0])

    def outdated(self, present: float, delay: float) -> int:
        """How many of the oldest frames need not be kept, when readings are up to `delay` late."""
        kept = self.held
        if self._lateness:
            spans = present - np.array([self._lateness, min(delay, self._lateness)])
            possible, known = (self._size - self.position.searchsorted(spans)).tolist()
            kept = max(kept, min(possible, self.most // _WHEN_LATE), min(known, self.most))
        return max(self._size - kept, 0)

    def view(self, start: int = 0, stop: int | None = None, asked: tuple[int, ...] = ()) -> Readings:
        part, count = slice(start, self._size if stop is None else stop), len(self.columns)
        times, values, requested = self._times, self._values[:, :count, part], self._requested[:count, part]
        return Readings(
            self.nodes, self.columns, times[0, part], times[1, part], times[2, part], values, requested, asked
        )

    def begin_series(self, t: float, last: float | None) -> None:
        """`last` is the newest time of the series that ends."""
        self._series_start = self._size
        self.series += 1
        self._requested[:, : self._size] |= self._lacks_response(slice(None))  # no request can name them now
        if last is None:
            self._origin = math.nan, 0.0
        else:
            self._closed = self.position_of(last)
            leap = t - last if t > last else self._lateness
            self._origin = t, self._closed + min(max(leap, 1), _LONGEST_LEAP)

    def shift(self, seconds: float) -> None:
        """The feed's clock has been set. Positions stay as they are."""
        self._times[0, self._series_start : self._size] += seconds
        self._origin, self.newest = (self._origin[0] + seconds, self._origin[1]), float(self.t[-1])

    def is_late(self, t: float, tolerance: float) -> bool:
        if self.position_of(t) <= self._closed + tolerance:
            return True
        full = not self._lateness and self._size - self._series_start >= self.length
        return full and t < self._times.item(0, self.first_open) - tolerance

    def put(self, t: float, places: Places, values: Floats, tolerance: float) -> int | None:
        """Store (fields, columns) values, of which the first stands. Their frame; None if all are repeats."""
        frame, new = self._frame_for(t, places, values, tolerance)
        reports: Any = 1
        if new:
            self._insert(frame, t)
        elif np.count_nonzero(self._reports[places, frame]) or np.count_nonzero(
            self._requested[places, frame]
        ):
            held = self._values[:, places, frame]
            vacant, given = held != held, values == values
            if not np.count_nonzero(vacant & given) and given.any():
                return None
            values = np.where(vacant, values, held)
            reports += self._reports[places, frame]
        self._values[:, places, frame] = values
        self._reports[places, frame] = reports
        self._times[3, frame] += values.shape[1]
        return frame

    def extend(self, t: Floats, columns: Ints, values: Floats) -> None:
        """Append whole (fields, columns, frames) frames, in order and newer than all others."""
        if not len(t):
            return
        self._reserve(len(self.columns), self._size + len(t))
        added = self._blank(slice(self._size, self._size + len(t)))
        self._times[0, added], self._times[1, added] = t, self.position_of(t)
        self._times[2, added] = self.series
        self._values[:, columns, added] = values
        self._size, self.newest = self._size + len(t), float(t[-1])

    def spacing_at(self, t: float) -> float:
        """From the open frame nearest this time to the one nearest that."""
        known = self.t[self.first_open :]
        at = int(known.searchsorted(t))
        return float(np.diff(known[max(at - 2, 0) : at + 2]).min(initial=np.inf))

    def match(self, t: Floats, tolerance: float) -> Ints:
        """The open frame at each time, or -1."""
        if not len(known := self.t[self.first_open :]):
            return np.full(len(t), -1)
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
        """The times of the recent frames whose responses a request to this node could bring."""
        columns = self.columns_of[node]
        wanted = np.all(self._lacks_response(columns) & ~self._requested[columns, : self._size], axis=0)
        return self.t[self.first_recent :][wanted[self.first_recent :]]

    def streaming(self) -> Bools:
        """Per node: whether its response comes without being asked for."""
        recent = self.view(max(0, self._size - _RECENT))
        given = ~np.isnan(recent.values)
        unasked = given[self.responses].any(axis=0) & ~recent.requested
        streams = unasked.sum(axis=1) > STREAMING * given.any(axis=0).sum(axis=1)
        return np.bincount(self.owner[streams], minlength=len(self.nodes)) > 0

    def analog_reports(self, columns: Sequence[Column]) -> Ints:
        """In how many frames each column has a state or a response."""
        values = self._values[: self.responses.stop, self.locate(columns), : self._size]
        count: Ints = (~np.isnan(values)).any(axis=0).sum(axis=1)
        return count

    def contradicts(self, sample: Sample, tolerance: float) -> bool:
        """Whether an open frame at this time has other values for any of these readings."""
        if (frame := self.match(np.array([sample.t]), tolerance)[0]) < 0:
            return False
        places, values = self.find(sample)
        return bool((np.abs(self._values[:, places, frame] - values) > 0).any())

    def drop(self, count: int) -> None:
        self._closed = max(self._closed, self.position.item(count - 1))
        self._times, self._values, self._requested, self._reports = (a[..., count:] for a in self._arrays)
        self._size -= count
        self._series_start = max(0, self._series_start - count)

    def checkpoint(self) -> WindowState:
        frames = self.view()
        used = np.asarray(~np.isnan(frames.values).all(axis=2))
        return WindowState(
            self.columns,
            self._times[:, : self._size],
            used,
            frames.values.transpose(2, 0, 1)[:, used],
            frames.requested,
            self.reports,
            (self.series, self._series_start, *self._origin),
            self._closed,
        )

    def restore(self, saved: WindowState, columns: Sequence[Column | None]) -> None:
        """`columns` names the saved ones anew, or leaves them out."""
        places = np.full(len(columns), -1)
        kept, found = self.relocate(columns)
        places[kept] = found
        self._reserve(len(self.columns), size := saved.times.shape[1])
        frames = self._blank(slice(0, size))
        field, column = np.nonzero(saved.used)
        wanted = kept[column]
        self._values[field[wanted], places[column[wanted]], frames] = saved.values.T[wanted]
        self._times[:, frames] = saved.times
        self._requested[found, frames] = saved.requested[kept]
        self._reports[found, frames] = saved.reports[kept]
        self.series, self._series_start = saved.series[:2]
        self._size, self._origin, self._closed = size, saved.series[2:], saved.closed
        self.newest = float(self.t[-1]) if size else None

    def _frame_for(self, t: float, places: Places, values: Floats, tolerance: float) -> tuple[int, bool]:
        """The frame that these readings belong to, and whether it is yet to be inserted."""
        first = self.first_open
        if self.newest is None or first == self._size or t > self.newest + tolerance:
            return self._size, True
        if t == self.newest:
            return self._size - 1, False
        frame = first + int(self.t[first:].searchsorted(t))
        near = [(abs(self._times.item(0, k) - t), k) for k in (frame, frame - 1) if first <= k < self._size]
        for distance, k in sorted(near):
            if not distance or (distance <= tolerance and not self._is_next(k, places, values)):
                return k, False
        return frame, True

    def _is_next(self, frame: int, places: Places, values: Floats) -> bool:
        """A node that goes on from the newest frame with other readings has made two, however close."""
        if frame < self._size - 1:
            return False
        change = np.abs(self._values[:, places, frame] - values)
        return bool(not np.isnan(change[: self.states]).all() and (change > 0).any())

    def _insert(self, frame: int, t: float) -> None:
        self._reserve(len(self.columns), self._size + 1)
        if frame < self._size:
            for array in self._arrays:
                array[..., frame + 1 : self._size + 1] = array[..., frame : self._size]
        self._times[:, self._blank(frame)] = t, self.position_of(t), self.series, 0
        self._size += 1
        self.newest = self._times.item(0, self._size - 1)

    def _blank(self, frames: Any) -> Any:
        self._values[:, :, frames] = np.nan
        self._requested[:, frames] = self._reports[:, frames] = self._times[:, frames] = 0
        return frames

    def _append(self, columns: Sequence[Column]) -> None:
        self._reserve(len(self.columns) + len(columns), self._size)
        super()._append(columns)
        if self._lateness:  # the estimator has what it needs of old frames, and memory is bounded
            share = min(1, _FULL_WIDTH / len(self.columns))
            self.length, self.held = (min(want, max(int(want * share), _SHORTEST)) for want in self._wanted)

    def _lacks_response(self, columns: int | slice | list[int]) -> Bools:
        lacking: Bools = np.isnan(self._values[self.responses, columns, : self._size]).all(axis=0)
        return lacking

    @property
    def _arrays(self) -> tuple[Any, ...]:
        return self._times, self._values, self._requested, self._reports

    def _allocate(self, columns: int, frames: int) -> tuple[Any, ...]:
        def store(dtype: type, *shape: int) -> Any:
            if self._by_frame:
                return np.moveaxis(np.zeros((frames, *shape), dtype), 0, -1)
            return np.zeros((*shape, frames), dtype)

        values = store(float, self.fields, columns)
        return np.zeros((4, frames)), values, store(bool, columns), store(np.uint8, columns)

    def _reserve(self, columns: int, frames: int) -> None:
        width, ahead = self._requested.shape
        if columns <= width and frames <= ahead:
            return
        room, size = self._stores[0].shape[1], self._size
        if columns > width or 3 * frames > 2 * room:
            wider = width if columns <= width else max(columns, width + width // 4)
            longer = max(frames, room if frames <= ahead else 2 * size)
            if self._lateness:  # it is sure to grow, and memory costs nothing until it is written to
                longer = max(longer, min(_FIRST_FRAMES, _CELLS // wider))
            self._stores = self._allocate(wider, longer)
            self._stores[1][:, width:, :size] = np.nan
        for store, array in zip(self._stores, self._arrays, strict=True):
            store[(*map(slice, array.shape[:-1]), slice(size))] = array[..., :size]
        self._times, self._values, self._requested, self._reports = self._stores
