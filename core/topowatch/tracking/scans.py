"""The newest readings of the devices that give no angle, each column at times of its own."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from topowatch.arrays import Bools, Floats, Ints
from topowatch.compiled import compiled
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
        self.revised = -math.inf  # as `Scans` has it; the tracker resets it
        self._position: Floats = np.empty((0, _DEEPEST))
        self._values: Floats = np.empty((len(model.fields), 0, _DEEPEST))
        self._used = np.zeros(len(model.fields), bool)  # per field: it has ever been given
        self._status = len(model.fields) - len(model.optional)  # the first such field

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
        revised = self.revised if until == math.inf else -math.inf
        return Scans(self.columns, position, values, newest, t_offset, revised) if newest > -np.inf else None

    def put(self, position: float, places: Places, values: Floats) -> bool:
        """Store (fields, columns) values, of which the first stands. False if all are repeats."""
        self.newest, self.revised = max(self.newest, position), min(self.revised, position)
        return _put(
            self._position,
            self._values,
            self._used,
            self._status,
            indices(places),
            position,
            np.ascontiguousarray(values),
        )

    def warm_up(self) -> None:
        self.put(0.0, self.place((Column("a"),)), np.zeros((len(self._values), 1)))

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
        values[saved.used], self._used = saved.values, self._used | saved.used.any(axis=1)
        depth = min(self._position.shape[1], saved.position.shape[1])
        self._position[places, -depth:] = saved.position[kept, -depth:]
        self._values[:, places, -depth:] = values[:, kept, -depth:]
        self.times, self.newest = saved.times.tolist(), float(self.position.max(initial=-np.inf))

    def _slots(self, columns: Ints, position: float) -> tuple[Ints, Bools]:
        """Per column: how many slots come before this position, and whether the next one holds it."""
        rows = self._position[columns]
        return (rows < position).sum(axis=1), (rows == position).any(axis=1)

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


@compiled
def _put(
    positions: Floats, held: Floats, used: Bools, status: int, columns: Ints, position: float, values: Floats
) -> bool:
    """A new scan takes its place in order of time, and the oldest goes."""
    stored = False
    for k, column in enumerate(columns):
        times, slot = positions[column], positions.shape[1] - 1
        while slot >= 0 and times[slot] > position:
            slot -= 1
        new = slot < 0 or times[slot] != position
        stored |= new
        if slot < 0:
            continue
        for field in range(len(held)):
            series = held[field, column]
            used[field] |= not np.isnan(values[field, k])
            if new and used[field]:
                oldest = series[0]
                for at in range(slot):
                    series[at] = series[at + 1]
                series[slot] = np.nan
                if field >= status and np.isnan(series[0]):  # a status may be sent only when it changes
                    series[0] = oldest
            if (new or np.isnan(series[slot])) and not np.isnan(values[field, k]):
                stored, series[slot] = True, values[field, k]
        for at in range(slot if new else 0):
            times[at] = times[at + 1]
        times[slot] = position
    return stored
