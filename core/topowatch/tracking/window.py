"""The newest frames, in time order, whatever order their readings came in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.frames import Column
from topowatch.options import Options
from topowatch.tracking.columns import Columns, Places
from topowatch.tracking.estimator import Readings

_STREAMING = 0.6  # a node streams if more of its recent responses than this came unasked
_RECENT = 60  # frames
_FULL_WIDTH, _SHORTEST = 4000, 64  # columns, and frames
_LARGEST_POSITION, _LONGEST_LEAP = 1e11, 1e6  # so that a wrong clock cannot round the steps away


class Window(Columns):
    """Takes readings for the newest `length` frames, and holds older ones until they are dropped."""

    def __init__(self, options: Options, stepwise: bool = False) -> None:
        super().__init__()
        self.states, self.fields = len(options.model.state), len(options.model.fields)
        # A model with no response has nothing to ask for.
        self.responses = slice(self.states, self.states + len(options.model.response))
        self.length, self.held = self._wanted = options.window, options.held
        # A stepwise estimator reads a frame at a time, and the others a column at a time.
        self._by_frame = stepwise
        self._elastic = options.model.electrical and options.network is not None
        self.in_step = stepwise and options.model.electrical  # each frame is tested once, as it comes
        self.newest: float | None = None
        self._size = self._series_start = self._series = 0
        self._origin = 0.0, 0.0  # a time in the present series, and its position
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
        return max(self._series_start, self._size - self.length)

    def view(self, start: int = 0, stop: int | None = None, asked: tuple[int, ...] = ()) -> Readings:
        part, count = slice(start, self._size if stop is None else stop), len(self.columns)
        times, values, requested = self._times, self._values[:, :count, part], self._requested[:count, part]
        return Readings(
            self.nodes, self.columns, times[0, part], times[1, part], times[2, part], values, requested, asked
        )

    def begin_series(self, t: float) -> None:
        self._series_start = self._size
        self._series += 1
        self._requested[:, : self._size] |= self._lacks_response(slice(None))  # no request can name them now
        if self.newest is not None:
            self._origin = t, float(self.position[-1]) + min(max(t - self.newest, 1), _LONGEST_LEAP)

    def is_late(self, t: float, tolerance: float) -> bool:
        full = self._size - self._series_start >= self.length
        return full and t < self._times.item(0, self.first_open) - tolerance

    def put(self, t: float, places: Places, values: Floats, tolerance: float) -> int | None:
        """Store (fields, columns) values, of which the first stands. Their frame; None if all are repeats."""
        frame, new = self._frame_for(t, places, values, tolerance)
        if new:
            self._insert(frame, t)
        else:
            held = self._values[:, places, frame]
            vacant, given = held != held, values == values
            if not np.count_nonzero(vacant & given) and given.any():
                return None
            values = np.where(vacant, values, held)
        self._values[:, places, frame] = values
        self._reports[places, frame] += 1
        self._times[3, frame] += values.shape[1]
        return frame

    def extend(self, t: Floats, columns: Ints, values: Floats) -> None:
        """Append whole (fields, columns, frames) frames, in order and newer than all others."""
        if not len(t):
            return
        self._reserve(len(self.columns), self._size + len(t))
        added = self._blank(slice(self._size, self._size + len(t)))
        self._times[0, added], self._times[1, added] = t, self._position(t)
        self._times[2, added] = self._series
        self._values[:, columns, added] = values
        self._size, self.newest = self._size + len(t), float(t[-1])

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
        unasked = given[self.responses].any(axis=0) & ~recent.requested
        streams = unasked.sum(axis=1) > _STREAMING * given.any(axis=0).sum(axis=1)
        return np.bincount(self.owner[streams], minlength=len(self.nodes)) > 0

    def contradicts(self, t: float, columns: tuple[Column, ...], values: Floats, tolerance: float) -> bool:
        """Whether an open frame at this time has other values for any of these readings."""
        if self.first_open == self._size or (frame := self.match(np.array([t]), tolerance)[0]) < 0:
            return False
        if not self.has_placed(columns):
            known = [column in self.column_index for column in columns]
            held = self._values[:, self.locate([c for c in columns if c in self.column_index]), frame]
            return bool((np.abs(held - values[:, known]) > 0).any())
        return bool((np.abs(self._values[:, self.place(columns), frame] - values) > 0).any())

    def drop(self, count: int) -> None:
        self._times, self._values, self._requested, self._reports = (a[..., count:] for a in self._arrays)
        self._size -= count
        self._series_start = max(0, self._series_start - count)
        if not self._size:
            self.newest, self._origin = None, (0.0, 0.0)

    def checkpoint(self) -> dict[str, Any]:
        frames = self.view()
        used = ~np.isnan(frames.values).all(axis=2)
        return {
            "columns": self.columns,
            "times": self._times[:, : self._size],
            "used": used,
            "values": frames.values.transpose(2, 0, 1)[:, used],
            "requested": frames.requested,
            "reports": self.reports,
            "series": [self._series, self._series_start, *self._origin],
        }

    def restore(self, saved: dict[str, Any], columns: Sequence[Column | None]) -> Ints:
        """`columns` names the saved ones anew, or leaves them out. Returns the place of each, or -1."""
        kept, places = np.array([column is not None for column in columns], bool), np.full(len(columns), -1)
        places[kept] = self.locate([column for column in columns if column is not None])
        self._reserve(len(self.columns), size := saved["times"].shape[1])
        frames = self._blank(slice(0, size))
        field, column = np.nonzero(saved["used"])
        wanted = kept[column]
        self._values[field[wanted], places[column[wanted]], frames] = saved["values"].T[wanted]
        self._times[:, frames] = saved["times"]
        self._requested[places[kept], frames] = saved["requested"][kept]
        self._reports[places[kept], frames] = saved["reports"][kept]
        self._series, self._series_start, time, position = saved["series"]
        self._size, self._origin = size, (time, position)
        self.newest = float(self.t[-1]) if size else None
        return places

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
        self._times[:, self._blank(frame)] = t, self._position(t), self._series, 0
        self._size += 1
        self.newest = self._times.item(0, self._size - 1)

    def _position(self, t: Any) -> Any:
        if not self._size and abs(first := float(np.min(t))) > _LARGEST_POSITION:
            self._origin = first, 0.0
        return self._origin[1] + (t - self._origin[0])

    def _blank(self, frames: Any) -> Any:
        self._values[:, :, frames] = np.nan
        self._requested[:, frames] = self._reports[:, frames] = self._times[:, frames] = 0
        return frames

    def _append(self, columns: Sequence[Column]) -> None:
        self._reserve(len(self.columns) + len(columns), self._size)
        super()._append(columns)
        if self._elastic:  # the estimator has what it needs of old frames, and memory is bounded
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
            self._stores = self._allocate(wider, longer)
            self._stores[1][:, width:, :size] = np.nan
        for store, array in zip(self._stores, self._arrays, strict=True):
            store[(*map(slice, array.shape[:-1]), slice(size))] = array[..., :size]
        self._times, self._values, self._requested, self._reports = self._stores
