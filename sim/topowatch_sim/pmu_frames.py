"""IEEE C37.118.2 frames, as a device writes them. Nothing here is shared with the bridge that reads them."""

import cmath
import math
import struct
from binascii import crc_hqx
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

_ABSENT = -0x8000


class Channel(NamedTuple):
    name: str
    is_current: bool = False
    step: float = 10.0  # volts or amperes for each unit of an integer
    component: int = 1  # for CFG-3: 0, 1 and 2 are the sequences, and 4, 5 and 6 the phases


class Reading(NamedTuple):
    phasors: Sequence[complex]  # NaN is absent
    stat: int = 0
    frequency_hz: float = 60.0
    rocof: float = 0.0
    analogs: Sequence[float] = ()
    digital: int = 0


@dataclass(frozen=True)
class Station:
    name: str
    channels: Sequence[Channel]
    integer: bool = False
    polar: bool = True
    nominal_hz: int = 60
    analogs: Sequence[str] = ()
    digitals: Sequence[str] = ()  # up to 16

    def describe(self, id_code: int) -> bytes:
        form, words = self.polar | (0 if self.integer else 0b1110), int(bool(self.digitals))
        names = [*(channel.name for channel in self.channels), *self.analogs]
        names += [*self.digitals, *[""] * 16][: 16 * words]
        units = [channel.is_current << 24 | round(channel.step * 1e5) for channel in self.channels]
        units += [1] * len(self.analogs) + [2 ** len(self.digitals) - 1] * words
        return (
            _name(self.name)
            + struct.pack(">5H", id_code, form, len(self.channels), len(self.analogs), words)
            + b"".join(map(_name, names))
            + struct.pack(f">{len(units)}I2H", *units, self.nominal_hz == 50, 0)
        )

    def describe_3(self, id_code: int) -> bytes:
        form, words = self.polar | (0 if self.integer else 0b1110), int(bool(self.digitals))
        names = [*(channel.name for channel in self.channels), *self.analogs]
        names += [*self.digitals, *[""] * 16][: 16 * words]
        scales = [
            struct.pack(">2xBxff", one.is_current << 3 | one.component, one.step if self.integer else 1, 0)
            for one in self.channels
        ]
        return (
            _counted(self.name)
            + struct.pack(">H16x4H", id_code, form, len(self.channels), len(self.analogs), words)
            + b"".join([*map(_counted, names), *scales, struct.pack(">ff", 1, 0) * len(self.analogs)])
            + struct.pack(">I", 2 ** len(self.digitals) - 1) * words
            + struct.pack(">3fc2i2H", math.inf, math.inf, math.inf, b"P", 0, 0, self.nominal_hz == 50, 0)
        )

    def encode(self, reading: Reading) -> bytes:
        phasors = b"".join(self._phasor(*pair) for pair in zip(reading.phasors, self.channels, strict=True))
        if self.integer:
            numbers = [1000 * (reading.frequency_hz - self.nominal_hz), 100 * reading.rocof, *reading.analogs]
            rest = struct.pack(f">{len(numbers)}h", *map(round, numbers))
        else:
            numbers = [reading.frequency_hz, reading.rocof, *reading.analogs]
            rest = struct.pack(f">{len(numbers)}f", *numbers)
        return reading.stat.to_bytes(2) + phasors + rest + reading.digital.to_bytes(2) * bool(self.digitals)

    def _phasor(self, phasor: complex, channel: Channel) -> bytes:
        if not self.integer:
            return struct.pack(">2f", *(cmath.polar(phasor) if self.polar else (phasor.real, phasor.imag)))
        if cmath.isnan(phasor):
            return struct.pack(">2h", 0 if self.polar else _ABSENT, _ABSENT)
        phasor /= channel.step
        if self.polar:
            return struct.pack(">Hh", min(round(abs(phasor)), 0xFFFF), round(1e4 * cmath.phase(phasor)))
        phasor /= max(1.0, abs(phasor) / 0x7FFF)
        return struct.pack(">2h", round(phasor.real), round(phasor.imag))


@dataclass(frozen=True)
class Encoder:
    """A PMU, or with several stations a concentrator."""

    stations: Sequence[Station]
    id_code: int = 1
    rate: int = 30  # frames a second; if negative, seconds a frame
    time_base: int = 1_000_000

    def configuration(self, t: float) -> bytes:
        blocks = b"".join(station.describe(number) for number, station in enumerate(self.stations, 1))
        head = struct.pack(">IH", self.time_base, len(self.stations))
        return self._frame(0x30, t, head + blocks + struct.pack(">h", self.rate))

    def configuration_3(self, t: float, fragment_bytes: int = 60_000) -> bytes:
        """CFG-3, in as many frames as it needs."""
        blocks = b"".join(station.describe_3(number) for number, station in enumerate(self.stations, 1))
        body = struct.pack(">IH", self.time_base, len(self.stations)) + blocks + struct.pack(">h", self.rate)
        parts = [body[at : at + fragment_bytes] for at in range(0, len(body), fragment_bytes)]
        indices = [*range(1, len(parts)), 0xFFFF] if len(parts) > 1 else [0]
        return b"".join(
            self._frame(0x50, t, k.to_bytes(2) + part) for k, part in zip(indices, parts, strict=True)
        )

    def data(self, t: float, readings: Sequence[Reading], time_quality: int = 0) -> bytes:
        body = b"".join(station.encode(one) for station, one in zip(self.stations, readings, strict=True))
        return self._frame(0x00, t, body, time_quality)

    def _frame(self, kind: int, t: float, body: bytes, time_quality: int = 0) -> bytes:
        if len(body) + 16 > 0xFFFF:
            raise ValueError("the channels do not fit in one frame; meter fewer buses")
        fraction = time_quality << 24 | round(t % 1 * self.time_base)
        frame = struct.pack(">2B2H2I", 0xAA, kind | 2, len(body) + 16, self.id_code, math.floor(t), fraction)
        return frame + body + crc_hqx(frame + body, 0xFFFF).to_bytes(2)


def _counted(text: str) -> bytes:
    return len(encoded := text.encode()).to_bytes(1) + encoded


def _name(text: str) -> bytes:
    return text.encode("latin-1")[:16].ljust(16)
