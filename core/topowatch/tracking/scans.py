"""The newest readings of the devices that give no angle, each column at times of its own."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from topowatch.arrays import Bools, Floats, Ints
from topowatch.frames import Column, Frames
from topowatch.models import Model
from topowatch.tracking.columns import Columns, Places, Sample, indices
from topowatch.tracking.estimator import Scans

_SHALLOWEST, _DEEPEST = 48, 128  # scans of each column: 96 s or more, at 2 s a scan
_CELLS = 100_000  # columns times depth, between those bounds
_KEPT_TIMES = 256  # besides those that may still be needed


class ScansState(Struct):
    columns: list[Column]
    position: Floats
    used: Bools  # (fields, columns)
    values: Floats  # (used, depth)
    times: Floats


class ScanBuffer(Columns):
    """Each column keeps its newest scans in order of time, so the order of arrival leaves no trace."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.times: list[float] = []  # of the recent scans of this series, distinct and in order
        self.newest = -math.inf  # a position
        self._position: Floats = np.empty((0, _DEEPEST))
        self._values: Floats = np.empty((len(model.fields), 0, _DEEPEST))
        self._status = slice(len(model.fields) - len(model.optional), None)

    @property
    def position(self) -> Floats:
        return self._position[: len(self.columns)]

    @property
    def values(self) -> Floats:
        return self._values[:, : len(self.columns)]

    def view(self, t_offset: float, until: float = math.inf) -> Scans | None:
        position, values = self.position, self.values
        if until < self.newest:
            source = np.arange(position.shape[1]) - (position > until).sum(axis=1, keepdims=True)
            position = np.where(source < 0, -np.inf, np.take_along_axis(position, source, axis=1))
            values = np.where(source < 0, np.nan, np.take_along_axis(values, source[None], axis=2))
        newest = float(position[:, -1].max(initial=-np.inf))
        return Scans(self.columns, position, values, newest, t_offset) if newest > -np.inf else None

    def put(self, position: float, places: Places, values: Floats) -> bool:
        """Store (fields, columns) values, of which the first stands. False if all are repeats."""
        self.newest, depth = max(self.newest, position), self._position.shape[1]
        if np.maximum.reduce(self._position[places, -1]) < position:
            self._insert(places, depth, position, values)
            return True
        columns = indices(places)
        slot, held = self._slots(columns, position)
        before = self._values[:, columns[held], slot[held]]
        self._values[:, columns[held], slot[held]] = np.where(np.isnan(before), values[:, held], before)
        for stop in np.unique(slot[~held & (slot > 0)]).tolist():
            here = ~held & (slot == stop)
            self._insert(columns[here], stop, position, values[:, here])
        return not held.all() or bool((np.isnan(before) & ~np.isnan(values)).any())

    def note_time(self, t: float) -> bool:
        """Whether this is the first scan at that time."""
        at = bisect_left(self.times, t)
        if new := at == len(self.times) or self.times[at] != t:
            self.times.insert(at, t)
        return new

    def forget_times(self, before: float) -> None:
        del self.times[: max(bisect_left(self.times, before) - _KEPT_TIMES, 0)]

    def contradicts(self, position: float, sample: Sample) -> bool:
        """Whether a scan at this time has other values for any of these readings."""
        places, values = self.find(sample)
        slot, held = self._slots(columns := indices(places), position)
        return bool((np.abs(self._values[:, columns[held], slot[held]] - values[:, held]) > 0).any())

    def by_device(self, t_offset: float, start: float, series: int) -> Iterator[Frames]:
        """The scans of the present series, which began at the time `start`."""
        own = defaultdict(list)
        for at, each in enumerate(self.columns):
            own[each.sender].append(at)
        for places in own.values():
            column, slot = np.nonzero(self._position[places] + t_offset >= start - 1e-6)
            times, frame = np.unique(self._position[places][column, slot], return_inverse=True)
            values = np.full((len(self._values), len(places), len(times)), np.nan)
            values[:, column, frame] = self._values[:, places][:, column, slot]
            columns = tuple(self.columns[at] for at in places)
            yield Frames(times + t_offset, np.full(len(times), series), columns, values)

    def checkpoint(self) -> ScansState:
        used = np.asarray(~np.isnan(self.values).all(axis=2))
        return ScansState(self.columns, self.position, used, self.values[used], np.array(self.times))

    def restore(self, saved: ScansState, columns: Sequence[Column | None]) -> None:
        """`columns` names the saved ones anew, or leaves them out."""
        kept, places = self.relocate(columns)
        values = np.full((*saved.used.shape, saved.position.shape[1]), np.nan)
        values[saved.used] = saved.values
        depth = min(self._position.shape[1], saved.position.shape[1])
        self._position[places, -depth:] = saved.position[kept, -depth:]
        self._values[:, places, -depth:] = values[:, kept, -depth:]
        self.times, self.newest = saved.times.tolist(), float(self.position.max(initial=-np.inf))

    def _slots(self, columns: Ints, position: float) -> tuple[Ints, Bools]:
        """Per column: how many slots come before this position, and whether the next one holds it."""
        rows = self._position[columns]
        return (rows < position).sum(axis=1), (rows == position).any(axis=1)

    def _insert(self, places: Places, stop: int, position: float, values: Floats) -> None:
        """Let the oldest scan go, and put the new one last of the first `stop`."""
        status = self._values[self._status, places, 0].copy()
        self._position[places, : stop - 1] = self._position[places, 1:stop]
        self._values[:, places, : stop - 1] = self._values[:, places, 1:stop]
        self._position[places, stop - 1], self._values[:, places, stop - 1] = position, values
        # A status may be sent only when it changes, so it must outlast its own scan.
        following = self._values[self._status, places, 0]
        self._values[self._status, places, 0] = np.where(following == following, following, status)

    def _append(self, columns: Sequence[Column]) -> None:
        held = len(self.columns)
        if (count := held + len(columns)) > len(self._position):
            width = 1 << (count - 1).bit_length()
            depth = min(max(_CELLS // width, _SHALLOWEST), _DEEPEST)
            position, values = self.position[:, -depth:], self.values[:, :, -depth:]
            self._position, self._values = np.empty((width, depth)), np.empty((len(values), width, depth))
            self._position[:held], self._values[:, :held] = position, values
        self._position[held:count], self._values[:, held:count] = -np.inf, np.nan
        super()._append(columns)
