"""What the sensors make of the true phasors, in health and in failure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from topowatch.arrays import Complexes, Floats
from topowatch_sim.ac.cases import Grid
from topowatch_sim.ac.events import Event, Id
from topowatch_sim.ac.settings import Settings

Channel = Literal["voltage", "current", "both"]
# Each kind of failure, and the channels that it strikes unless told otherwise.
FAILURES: dict[str, Channel] = {
    "zeros": "both",
    "frozen": "both",
    "nan": "both",
    "reversed": "current",
    "clock": "both",
    "degrees": "both",
    "phase_to_neutral": "voltage",
    "ratio": "current",
}
_SIZES = {"clock": 0.2, "ratio": 1.25}


@dataclass(frozen=True)
class SensorFailure(Event):
    bus: Id
    kind: str
    until: int | None = None  # the frame at which it recovers
    channel: Channel | None = None
    branch: Id | None = None  # only this circuit's current
    size: float | None = None  # a clock's error in radians, or a ratio

    def __post_init__(self) -> None:
        if self.kind not in FAILURES:
            raise ValueError(f"there is no failure {self.kind!r}; choose one of {', '.join(FAILURES)}")


class Wander:
    """Gaussian noise of unit variance, with a given correlation from frame to frame."""

    def __init__(self, rng: np.random.Generator, size: int, lag_one: float) -> None:
        self._rng, self._lag_one, self._last = rng, lag_one, rng.standard_normal(size)

    def draw(self, frames: int) -> Floats:
        """(frames, size)"""
        noise = self._rng.standard_normal((frames, len(self._last)))
        if self._lag_one:
            noise *= np.sqrt(1 - self._lag_one**2)
            for row in noise:
                row += self._lag_one * self._last
                self._last = row
            self._last = self._last.copy()
        return noise


class Sensors:
    """A voltage channel at every bus, and a current channel for its injection or for each of its circuits."""

    def __init__(self, grid: Grid, settings: Settings, rng: np.random.Generator) -> None:
        self.nodes: list[str] = list(grid.buses)
        self.branches: list[str | None] = [None] * len(grid.buses)
        self.failures: list[SensorFailure] = []
        self._settings, self._buses, self._rng = settings, len(grid.buses), rng.spawn(1)[0]
        if settings.response == "circuits":
            self.nodes += [bus for branch in range(len(grid.branches)) for bus in grid.ends(branch)]
            self.branches += [branch for branch in grid.branches for _ in range(2)]
            owners = list(zip(self.nodes, self.branches, strict=True))
        else:
            owners = [(bus, None) for bus in 2 * grid.buses]
        self._owners = owners  # of each channel, the voltages first
        self._bias = settings.bias * rng.standard_normal((2, len(owners)))
        self._noise = Wander(rng, 2 * len(owners), settings.lag_one)
        self._last: Floats | None = None

    def read(self, first: int, voltage: Complexes, current: Complexes) -> dict[str, Floats]:
        """Phasors come as (frames, channels), from frame `first` on."""
        settings, buses = self._settings, self._buses
        floor = self._rng.standard_normal((len(current), 2 * current.shape[1])).view(complex)
        floor *= settings.noise * settings.floor_pu * (current != 0)
        true = np.hstack([voltage, current + floor])
        error = self._bias + settings.noise * self._noise.draw(len(true)).reshape(len(true), 2, -1)
        size = np.abs(true) * np.abs(1 + error[:, 0])
        polar = np.stack([size, wrapped(np.angle(true) + error[:, 1]) * (size != 0)])
        for failure in self.failures:
            fail(failure, first, polar, self._last, self._owners, buses)
        self.failures = [one for one in self.failures if one.until is None or one.until >= first + len(true)]
        self._last = polar[:, -1].copy()
        (v_mag, v_ang), (i_mag, i_ang) = polar[:, :, :buses], polar[:, :, buses:]
        if settings.response == "power":
            power = v_mag * i_mag * np.exp(1j * (v_ang - i_ang))
            return {"v_mag_pu": v_mag, "v_ang_rad": v_ang, "p_pu": power.real, "q_pu": power.imag}
        if settings.response == "circuits":
            is_bus = np.arange(polar.shape[2]) < buses
            (v_mag, v_ang), (i_mag, i_ang) = np.where(is_bus, polar, np.nan), np.where(is_bus, np.nan, polar)
        return {"v_mag_pu": v_mag, "v_ang_rad": v_ang, "i_mag_pu": i_mag, "i_ang_rad": i_ang}


def fail(
    failure: SensorFailure,
    first: int,
    polar: Floats,
    last: Floats | None,
    owners: Sequence[tuple[str, str | None]],
    voltages: int,
) -> None:
    """Spoil `polar`, which is (2, frames, channels) from frame `first` on, and follows the frame `last`.

    `owners` has each channel's bus and branch. The first `voltages` of them are voltages.
    """
    start = max(failure.frame - first, 0)
    span = slice(start, None if failure.until is None else max(failure.until - first, 0))
    struck = "current" if failure.branch else failure.channel or FAILURES[failure.kind]
    channels = [
        channel
        for channel, (bus, branch) in enumerate(owners)
        if bus == str(failure.bus)
        and (failure.branch is None or branch == str(failure.branch))
        and struck in ("both", "voltage" if channel < voltages else "current")
    ]
    if not channels:
        raise ValueError(f"there is no sensor for {failure}")
    readings = polar[:, span, channels]
    size = _SIZES.get(failure.kind, np.nan) if failure.size is None else failure.size
    match failure.kind:
        case "zeros":
            readings[:] = 0.0
        case "nan":
            readings[:] = np.nan
        case "frozen":
            held = polar[:, max(start - 1, 0)] if start or last is None else last
            readings[:] = held[:, None, channels]
        case "reversed":
            readings[1] = wrapped(readings[1] + np.pi)
        case "clock":
            readings[1] = wrapped(readings[1] + size)
        case "degrees":
            readings[1] = np.degrees(readings[1])
        case "phase_to_neutral":
            readings[0] /= np.sqrt(3)
        case "ratio":
            readings[0] *= size
    polar[:, span, channels] = readings


def wrapped(angle_rad: Floats) -> Floats:
    return angle_rad - 2 * np.pi * np.rint(angle_rad / (2 * np.pi))
