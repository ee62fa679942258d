"""A configuration frame (CFG-2 or CFG-3), and the data frames that it describes."""

import math
import re
import struct
from typing import Any, NamedTuple

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.errors import InputError
from topowatch_daemon.bridges.c37118.framing import HEADER

# STAT: an error or test mode, lost synchronisation, and a time taken from the frame's arrival.
_UNUSABLE = 0xF000
_TIME_ERROR, _OVER_100_US = 0x01C0, 0x0140  # two degrees or more
_UNLOCKED = 0x0030  # for 10 seconds or more
_CHANGE = 0x0400
# FRACSEC's top byte: 0 for a locked clock, n for one within 10 ** (n - 10) seconds, and 15 for a failed one.
_TIME_QUALITY, _WITHIN_100_US = 0x0F, 6
_COMPONENTS = ("zero", "positive", "negative", "", "a", "b", "c", "")  # as CFG-3 numbers them
_ABSENT = -0x8000
_FLOAT, _SIGNED, _UNSIGNED = ">f4", ">i2", ">u2"


class Phasor(NamedTuple):
    station: str
    name: str
    is_current: bool
    magnitude: str  # its columns
    angle: str
    component: str = ""  # a phase or a sequence, if the device states it


class _Column(NamedTuple):
    name: str
    at: int  # its first byte in a data frame
    kind: str
    scale: float
    offset: float
    stat: int  # the first byte of its station's STAT


class Configuration:
    def __init__(self, body: bytes, *, cfg_3: bool = False) -> None:
        """`body` runs from TIME_BASE to DATA_RATE."""
        self.body, self.cfg_3 = body, cfg_3
        self.size = HEADER  # of a data frame
        self.phasors: list[Phasor] = []
        self.digitals: list[str] = []  # the columns of the inputs in use
        self.statuses: dict[str, int] = {}  # for each station, the place of its status among the columns
        self._columns: list[_Column] = []
        self._bits: dict[int, int] = {}  # by column, the bit of a digital word that it shows
        self._rectangular: list[int] = []  # the first of each pair of columns
        self._factors: list[tuple[float, float]] = []  # per phasor: for its magnitude, and its angle's offset
        self._names: set[str] = set()
        self._read_to = 0
        try:
            time_base, stations = self._take("IH")
            for _ in range(stations):
                self._read_station()
            (rate,) = self._take("h")
        except struct.error:
            raise InputError("a configuration frame is shorter than its counts of channels need") from None
        self.time_base = time_base & 0xFFFFFF
        if self._read_to != len(self.body) or not (stations and self.time_base):
            raise InputError("a configuration frame has no station, no time base, or bytes left over")
        self.size += 2
        self.period_s = 1 / rate if rate > 0 else float(-rate)  # 0: the device does not say
        self.columns = ["time_quality", *(column.name for column in self._columns)]
        self._prepare()

    def decode(self, frames: list[bytes]) -> tuple[Floats, Floats]:
        """Times, and (frames, columns) values in volts, amperes, radians and hertz. NaN is missing."""
        raw = np.frombuffer(b"".join(frames), np.uint8).reshape(len(frames), self.size)
        seconds, fraction = raw[:, 6:HEADER].copy().view(">u4").T
        t = seconds + np.round((fraction & 0xFFFFFF) / self.time_base, 6)
        values = np.empty((len(frames), len(self._columns)))
        with np.errstate(invalid="ignore"):  # a signalling NaN
            for kind, columns, places in self._gather:
                numbers = raw.take(places, axis=1).view(kind)
                present = numbers != _ABSENT if kind == _SIGNED else np.isfinite(numbers)
                values[:, columns] = np.where(present, numbers, np.nan)
        values = values * self._scale + self._offset
        real, imaginary = values[:, self._pairs], values[:, self._pairs + 1]
        values[:, self._pairs], values[:, self._pairs + 1] = (
            np.hypot(real, imaginary),
            np.arctan2(imaginary, real),
        )
        if self.cfg_3:  # X' = Y |X| exp(j (angle - offset))
            factor, offset = np.reshape(self._factors, (-1, 2)).T
            values[:, self._magnitudes] *= factor
            values[:, self._magnitudes + 1] -= offset
        values[:, self._magnitudes] += 0 * values[:, self._magnitudes + 1]  # half a phasor is none
        values[:, self._magnitudes + 1] += 0 * values[:, self._magnitudes]
        values[:, list(self._bits)] = values[:, list(self._bits)] // self._bit_values % 2

        stat = values[:, self._stats].astype(np.int64)
        status = stat & _UNUSABLE | _clock_faults(stat, (fraction[:, None] >> 24) & _TIME_QUALITY)
        values[status[:, self._station] != 0] = np.nan
        values[:, self._stats], values[:, self._stats + 1] = stat, status
        return t, np.column_stack([fraction >> 24, values])

    def change_flags(self, frame: bytes) -> int:
        """Which stations announce a change of configuration."""
        return int.from_bytes(frame) & self._change_mask

    def _take(self, form: str) -> tuple[Any, ...]:
        found = struct.unpack_from(f">{form}", self.body, self._read_to)
        self._read_to += struct.calcsize(f">{form}")
        return found

    def _take_name(self) -> str:
        if self.cfg_3:
            return _plain(self._take(f"{self._take('B')[0]}s")[0].decode(errors="replace"))
        return _plain(self._take("16s")[0].decode("latin-1"))

    def _take_unit(self) -> tuple[bool, float, str]:
        """Of a phasor: whether it is a current, the size of an integer's step, and its component."""
        if not self.cfg_3:
            (unit,) = self._take("I")
            return bool(unit >> 24), (unit & 0xFFFFFF) * 1e-5 or np.nan, ""
        kind, factor, offset = self._take("2xBxff")
        self._factors.append((_finite(factor) or np.nan, _finite(offset)))
        return bool(kind & 8), 1.0, _COMPONENTS[kind & 7]

    def _read_station(self) -> None:
        name = self._take_name()
        id_code, form, phasors, analogs, digitals = self._take("H16x4H" if self.cfg_3 else "5H")
        polar, float_phasors, float_analogs, float_frequency = (form >> bit & 1 for bit in range(4))
        names = iter([self._take_name() for _ in range(phasors + analogs + 16 * digitals)])
        units = [self._take_unit() for _ in range(phasors)]
        # CFG-2 leaves the scale of an analog value to the user.
        scales = [self._take("ff" if self.cfg_3 else "4x") for _ in range(analogs)]
        analog_scales = [tuple(map(_finite, pair)) or (1.0, 0.0) for pair in scales]
        masks = self._take(f"{digitals}I")
        fifty_hz, _ = self._take("21x2H" if self.cfg_3 else "2H")  # past the place, the class and the filter
        station, stat = self._unique(name or f"PMU {id_code}", id_code), self.size

        def add(name: str, kind: str, scale: float = 1.0, offset: float = 0.0, again: bool = False) -> str:
            """`again` reads the same word as the column before."""
            at = self._columns[-1].at if again else self.size
            self._columns.append(_Column(self._unique(f"{station}.{name}"), at, kind, scale, offset, stat))
            self.size = at + (4 if kind == _FLOAT else 2)
            return self._columns[-1].name

        add("stat", _UNSIGNED)
        add("status", _UNSIGNED, again=True)
        self.statuses[station] = len(self._columns)  # time_quality comes first
        for number, (is_current, step, component) in enumerate(units, 1):
            name = self._unique(f"{station}.{next(names) or f'phasor{number}'}")[len(station) + 1 :]
            if not polar:
                self._rectangular.append(len(self._columns))
            if float_phasors:
                first, second = (_FLOAT, 1.0), (_FLOAT, 1.0)
            else:
                first, second = ((_UNSIGNED, step), (_SIGNED, 1e-4)) if polar else ((_SIGNED, step),) * 2
            magnitude = add(f"{name}.mag_{'a' if is_current else 'v'}", *first)
            angle = add(f"{name}.ang_rad", *second)
            self.phasors.append(Phasor(station, name, is_current, magnitude, angle, component))
        if float_frequency:
            add("frequency_hz", _FLOAT)
            add("rocof_hz_per_s", _FLOAT)
        else:
            add("frequency_hz", _SIGNED, 1e-3, 50.0 if fifty_hz & 1 else 60.0)
            add("rocof_hz_per_s", _SIGNED, 1e-2)
        for number, (scale, offset) in enumerate(analog_scales, 1):
            add(next(names) or f"analog{number}", _FLOAT if float_analogs else _SIGNED, scale, offset)
        for number, mask in enumerate(masks, 1):
            add(f"digital{number}", _UNSIGNED)
            for bit in range(16):
                if (name := next(names)) and mask >> bit & 1:  # the low half marks the inputs in use
                    self._bits[len(self._columns)] = bit
                    self.digitals.append(add(name, _UNSIGNED, again=True))

    def _unique(self, name: str, mark: int | None = None) -> str:
        """Devices repeat names, and a channel map ignores their case."""
        found, mark = name, len(self._columns) if mark is None else mark
        while found.casefold() in self._names:
            found, mark = f"{name}#{mark}", mark + 1
        self._names.add(found.casefold())
        return found

    def _prepare(self) -> None:
        """Index arrays, so that a concentrator's stations are all decoded at once."""
        names, at, kinds, self._scale, self._offset, stat = map(np.array, zip(*self._columns, strict=True))
        self._gather = [
            (kind, columns, (at[columns, None] + np.arange(np.dtype(kind).itemsize)).ravel())
            for kind in (_FLOAT, _SIGNED, _UNSIGNED)
            if len(columns := np.flatnonzero(kinds == kind))
        ]
        starts, self._stats, self._station = np.unique(stat, return_index=True, return_inverse=True)
        self._pairs = np.array(self._rectangular, np.int64)
        self._magnitudes = np.flatnonzero(np.isin(names, [phasor.magnitude for phasor in self.phasors]))
        self._bit_values = 2.0 ** np.array(list(self._bits.values()))
        self._change_mask = sum(_CHANGE << 8 * (self.size - start - 2) for start in starts.tolist())


def _clock_faults(stat: Ints, quality: Any) -> Any:
    """The bits of STAT that say its clock may be over 100 microseconds off, or that the frame's own is."""
    time_error = stat & _TIME_ERROR
    unbounded = (time_error == 0) & (quality == 0)  # an unlocked clock is good only if it says how good
    return (
        np.where(time_error >= _OVER_100_US, time_error, 0)
        | np.where(quality > _WITHIN_100_US, _TIME_ERROR, 0)
        | np.where(unbounded, stat & _UNLOCKED, 0)
    )


def _finite(number: float) -> float:
    return number if math.isfinite(number) else math.nan


def _plain(name: str) -> str:
    """A device's name for something, safe in a terminal, a spreadsheet and a channel map."""
    text = " ".join(name.partition("\0")[0].split())
    return re.sub(r"^[=+\-@]|[^\w !#%&'()*+\-./<=>?@\[\]]", "_", text)
