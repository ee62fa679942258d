"""Each device's clock and losses in a grid's recording, and a short sample of it for the physics to check."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.formats.recordings.channel_map import is_angle
from topowatch.formats.recordings.spool import Recording
from topowatch.formats.tables.times import CALENDAR
from topowatch.frames import Frames
from topowatch.models import MODELS
from topowatch.tracking.clock import off_clock, reach_of

PHASOR_FRAMES, SCANS = 60, 2  # of each device, in the sample
_SAMPLE_CELLS = 1 << 20  # columns times frames
_EDGE_PERIODS = 2.5  # by which a device's first and last reports may differ from the others'
_BREAK_PERIODS = 100  # a silence this long, of every device, is a break between two recordings
_TOLERATED_LOSS = 0.01
_ANGLES = [is_angle(field) for field in MODELS["ac"].fields]


@dataclass(frozen=True, eq=False)
class Device:
    id: str
    node: str
    frames: Ints  # in which it reported
    t: Floats  # of those
    has_angles: bool
    sizes: Ints  # how many readings each report had

    @property
    def is_periodic(self) -> bool:
        """An RTU with dead bands sends only what has moved, so its silence is no loss."""
        return self.has_angles or 1 < self.sizes.min() == self.sizes.max()

    @cached_property
    def period_s(self) -> float:
        """Losses only lengthen steps, so the period is the usual one of the short steps."""
        steps = np.diff(self.t)
        return float(np.median(steps[steps <= 1.5 * np.quantile(steps, 0.25)])) if len(steps) else 0.0

    def problem(self, code: str, cause: str) -> dict[str, Any]:
        called = "the device" if self.id == self.node else f"device {self.id}"
        message = f"{called} at bus {self.node} {cause}"
        return {"code": code, "node": self.node, "branch": None, "device": self.id, "message": message}


class Timing:
    """Of the recording's first series, at the `metered` buses if they are given."""

    def __init__(self, recording: Recording, metered: Collection[str] | None = None) -> None:
        self._recording = recording
        self._batches = [batch for batch in recording.batches() if recording.series[batch.start] == 0]
        self._t = recording.t[: self._batches[-1].stop]
        ids = [(column.device or column.node, column.node) for column in recording.columns]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(ids))}
        self._device = np.array([numbers[key] for key in ids])
        self._has_angles, reports = self._reports(len(numbers))
        self._devices = {
            number: Device(name, node, frames, self._t[frames], bool(self._has_angles[number]), sizes)
            for ((name, node), number), (frames, sizes) in zip(numbers.items(), reports, strict=True)
            if metered is None or node in metered
        }
        heard = [device for device in self._devices.values() if len(device.t)]
        pmus = [device for device in heard if device.has_angles]
        self._usual = {False: _usual(heard), True: _usual(pmus if len(pmus) > 2 else heard)} if heard else {}

    @cached_property
    def _astray(self) -> set[int]:
        """The devices that have some reports far outside the others' span, which `infer` leaves out."""
        heard = {number: device for number, device in self._devices.items() if len(device.t)}
        t = [device.t for device in heard.values()]
        senders, reach = (
            np.repeat(list(heard), list(map(len, t))),
            reach_of(self._usual[False].period_s, True),
        )
        if np.diff(self._t).max(initial=0) <= reach:
            return set()
        return set(senders[off_clock(np.concatenate(t), senders, reach)].tolist())

    def _reports(self, devices: int) -> tuple[Bools, list[tuple[Ints, Ints]]]:
        """Which devices give angles, and for each the frames that it reported in, with how many readings."""
        keys, sizes, has_angles, count = [], [], np.zeros(devices, bool), len(self._t)
        for batch in self._batches:
            frame, column, values = self._recording.rows(batch)
            has_angles[self._device[column[~np.isnan(values[_ANGLES]).all(axis=0)]]] = True
            key, report = np.unique(self._device[column] * count + batch.start + frame, return_inverse=True)
            keys.append(key)
            sizes.append(np.bincount(report, np.isfinite(values).sum(axis=0)).astype(np.int32))
        order = np.argsort(key := np.concatenate(keys))
        key, size = key[order], np.concatenate(sizes)[order]
        cuts = key.searchsorted(np.arange(1, devices) * count)
        return has_angles, list(zip(np.split(key % count, cuts), np.split(size, cuts), strict=True))

    def problems(self) -> Iterator[dict[str, Any]]:
        for number, device in self._devices.items():
            if not len(device.t):
                yield device.problem("missing", "has no reading; check its link, and its rows in the map")
            elif ahead_s := self._ahead_s(device):
                offset = f"{_duration(abs(ahead_s))} {'ahead of' if ahead_s > 0 else 'behind'} the others"
                yield device.problem(
                    "clock", f"has a clock that is {offset}; set it, or correct its time zone"
                )
            elif number in self._astray:
                yield device.problem("clock", "has a clock that jumps far from the others; check its source")
            elif (lost := self._lost(device)) > _TOLERATED_LOSS * (due := lost + len(device.t)):
                share = (
                    f"{lost:,} of its {due:,} {'frames' if device.has_angles else 'scans'} ({lost / due:.0%})"
                )
                yield device.problem("losses", f"lacks {share}; check its link and its status")

    def sample(self) -> Frames:
        """The first frames of each PMU and the first scans of each RTU, unless its clock is off."""
        recording, last = self._recording, np.full(len(self._has_angles), -1)  # each device's last frame
        for number, device in self._devices.items():
            if len(device.t) and not self._ahead_s(device) and number not in self._astray:
                last[number] = device.frames[: PHASOR_FRAMES if device.has_angles else SCANS][-1]
        if (pmus := self._has_angles & (last >= 0)).any():
            last[pmus] = np.median(last[pmus])  # one that loses frames must not stretch the sample
        found = [recording.rows(slice(0))]
        for batch in (batch for batch in self._batches if batch.start <= last.max()):
            frame, column, values = recording.rows(batch)
            kept = batch.start + frame <= last[self._device[column]]
            found.append((batch.start + frame[kept], column[kept], values[:, kept]))
        frame, column, values = (np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))
        frames, place = np.unique(frame, return_inverse=True)
        if len(frames) * len(recording.columns) > _SAMPLE_CELLS:
            # Too many times to hold side by side, so an RTU's scans go in the first frame and the last.
            sender = self._device[column]
            frames = np.union1d(frame[pmus[sender]], frames[:SCANS])
            place = np.where(pmus[sender], frames.searchsorted(frame), -1 * (frame == last[sender]))
        heard, column = np.unique(column, return_inverse=True)
        block = np.full((len(values), len(heard), len(frames)), np.nan)
        block[:, column, place] = values
        columns = tuple(recording.columns[at] for at in heard.tolist())
        return Frames(self._t[frames], np.zeros(len(frames), np.int64), columns, block)

    def _ahead_s(self, device: Device) -> float:
        """0 unless its reports both begin and end later than the usual device's, or both earlier."""
        usual = self._usual[device.has_angles]
        first, last = device.t[[0, -1]] - usual.t[[0, -1]]
        apart = first * last > 0 and min(abs(first), abs(last)) > _EDGE_PERIODS * max(
            device.period_s, usual.period_s
        )
        return float(min(first, last, key=abs)) if apart else 0.0

    def _lost(self, device: Device) -> int:
        if not device.is_periodic or not (period := device.period_s):
            return 0
        lost, usual = np.round(np.diff(device.t) / period) - 1, self._usual[device.has_angles]
        lost[(lost > _BREAK_PERIODS) & (np.diff(device.frames) == 1)] = 0
        edges = np.array([device.t[0] - usual.t[0], usual.t[-1] - device.t[-1]]) / period
        # An RTU scans at its own phase, and is stamped late.
        return int(np.r_[lost, np.round(edges) - (not device.has_angles)].clip(min=0).sum())


def _usual(devices: list[Device]) -> Device:
    """The one whose reports lie in the middle. A clock that has never been set is no guide."""
    dated = [device for device in devices if CALENDAR[0] < device.t[0] < CALENDAR[1]] or devices
    return sorted(dated, key=lambda device: device.t[0] + device.t[-1])[(len(dated) - 1) // 2]


def _duration(seconds: float) -> str:
    for unit, length in (("years", 365.25 * 86_400), ("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:.3g} s"
