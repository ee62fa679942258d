"""When each channel reports, and how late. Nothing of it is declared: it is learned as readings come."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct

from topowatch.arrays import Bools, Floats, Ints
from topowatch.frames import Column, Device
from topowatch.tracking.columns import Columns, Places

DELAY_MARGIN = 1.5  # a channel is waited for this many times as long as it has lately been late
_DELAY_HALF_LIFE = 120.0  # of feed time
RTU, ONE_ANGLE, PMU = 0, 1, 2  # a device that has given no angle, at one time, or at more
_UNHEARD = (-math.inf, math.inf, 0.0, 0.0, math.inf, -math.inf, 0.0, -math.inf, 0.0)


class ChannelsState(Struct):
    columns: list[Column]
    table: Floats


class Channels(Columns):
    """Every column that has reported unasked, whether to the window or to the scans."""

    latest: Floats  # its newest time
    step: Floats  # from the time before that one
    delay: Floats  # the most that it has lately been behind the feed's newest time
    offset: Floats  # what is added to its times, since its clock repeated a second
    hole_from: Floats  # its last long silence, whose readings may yet come from a buffer
    hole_to: Floats
    doubt: Floats  # its clock has stepped back, and it is not trusted until it lags by less than this
    blank: Floats  # the newest time at which it was listed with no value
    kind: Floats  # of its device

    def __init__(self, by_device: bool, most_nodes: int) -> None:
        """Unless `by_device`, every reading belongs to a frame."""
        super().__init__(most_nodes=most_nodes)
        self.devices: dict[Device, int] = {}
        self._by_device = by_device
        self._table: Floats = np.empty((len(_UNHEARD), 0))
        self._device: Ints = np.empty(0, np.int64)
        self._holding_up = 0  # the column that `have_reached` last found behind
        self._name_rows()

    @property
    def device(self) -> Ints:
        """Each column's device."""
        return self._device[: len(self.columns)]

    @property
    def framed(self) -> Bools:
        """Whether each column's device has given an angle, so that its readings make frames."""
        return self.kind > RTU

    def per_device(self, values: Floats) -> Floats:
        """The largest of each device's columns."""
        found = np.full(len(self.devices), -np.inf)
        np.maximum.at(found, self.device, values)
        return found

    def note(self, t: float, places: Places, lag: float, long: float) -> float:
        """These columns have reported. Returns the step from the newest of their earlier times."""
        latest = self.latest[places]
        step = t - (latest.item(0) if len(latest) == 1 else float(np.maximum.reduce(latest)))
        if lag > 0:
            self.delay[places] = np.maximum(self.delay[places], lag)
        if long < step < math.inf:
            self.hole_from[places], self.hole_to[places] = latest, t
        if step > 0:
            self.step[places] = step if len(latest) == 1 else t - latest
            self.latest[places] = t
        else:
            self.step[places] = np.where(latest < t, t - latest, self.step[places])
            self.latest[places] = np.maximum(latest, t)
        return step

    def awaited(self, newest: float, patience: float) -> Bools:
        """The columns of frames that are no further behind than they have been before."""
        found: Bools = self.framed & (newest - self.latest <= DELAY_MARGIN * self.delay + patience)
        return found

    def have_reached(self, t: float, newest: float, patience: float) -> bool:
        """Whether every awaited column has reported this time, or a later one."""
        last = self._holding_up
        latest, allowed = self.latest.item(last), DELAY_MARGIN * self.delay.item(last) + patience
        if newest - allowed <= latest < t and self.kind.item(last):
            return False
        behind = self.awaited(newest, patience) & (self.latest < t)
        self._holding_up = len(behind) - 1 - int(behind[::-1].argmax())
        return not behind[self._holding_up]

    def relax(self, elapsed: float) -> None:
        self.delay *= 0.5 ** (elapsed / _DELAY_HALF_LIFE)

    def shift(self, seconds: float) -> None:
        for times in (self.latest, self.hole_from, self.hole_to, self.blank):
            times += seconds

    def rewind(self) -> None:
        """A new series begins, in which no channel has reported yet."""
        self._table[:-1] = np.array(_UNHEARD)[:-1, None]

    def checkpoint(self) -> ChannelsState:
        return ChannelsState(self.columns, self._table[:, : len(self.columns)])

    def restore(self, saved: ChannelsState, columns: Sequence[Column | None]) -> None:
        kept, places = self.relocate(columns)
        self._table[:, places] = saved.table[:, kept]

    def _append(self, columns: Sequence[Column]) -> None:
        held, count = len(self.columns), len(self.columns) + len(columns)
        if count > len(self._device):
            self._table = np.pad(self._table, ((0, 0), (0, count)))
            self._device = np.pad(self._device, (0, count))
        self._table[:, held:count] = np.array(_UNHEARD)[:, None]
        self._table[-1, held:count] = [self.kind_of(one) if self._by_device else PMU for one in columns]
        self._device[held:count] = [self.devices.setdefault(c.sender, len(self.devices)) for c in columns]
        super()._append(columns)
        self._name_rows()

    def kind_of(self, column: Column) -> float:
        return next((self.kind.item(at) for at in self.of_device(column.sender)), RTU)

    def of_device(self, device: Device) -> Iterable[int]:
        own = self.columns_of[self.node_index[device[0]]] if device in self.devices else ()
        return (at for at in own if self.columns[at].sender == device)

    def _name_rows(self) -> None:
        rows = self._table[:, : len(self.columns)]
        self.latest, self.step, self.delay, self.offset = rows[:4]
        self.hole_from, self.hole_to, self.doubt, self.blank, self.kind = rows[4:]
