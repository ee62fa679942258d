"""A steady span of time as one value for each channel, with the variance of its noise."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.compiled import compiled
from topowatch.grid.measurements import scans as rtu
from topowatch.grid.measurements.channels import ABSURD_PU, CLOSED, I_MAG, V_MAG, Channels, P, Source
from topowatch.grid.measurements.frames import read_frames
from topowatch.grid.measurements.health import unwell
from topowatch.grid.priors import SENSORS
from topowatch.phasors import DEAD_PU
from topowatch.tracking.estimator import Readings, Scans

_WANDER_LAG, _USUAL_WANDER = 8, 2.0  # frames that show it; its variance, in jitters, until they do
_LEAST_NOISE = 2e-5
_LOPSIDED = 0.2  # of the span
_POOLED = 6  # frames: how far a channel's noise is drawn toward that of its kind


class ScanSpan(NamedTuple):
    start: float
    stop: float
    steady_from: float  # a value that was not sent again still holds, if it is no older than this


@dataclass(frozen=True, eq=False)
class Summary:
    """Per row of `Channels`. A voltage is an angle and a log magnitude, and a power is P and Q."""

    mean: Floats  # (rows, 2); NaN where there is no reading. The angles share an arbitrary turn
    variance: Floats  # of the mean's noise
    jitter: Floats  # of one reading's noise
    synchronised: Bools  # it is a PMU's
    derived: Bools  # a power that was worked out from a voltage and a current
    dead: Bools  # a voltage that reads zero
    closed: Floats  # the breaker status beside a power: 1, 0 or NaN
    unwell: dict[int, str]
    wander: float  # the variance of a PMU's slow error, as a multiple of its jitter

    @classmethod
    def blank(cls, rows: int, wander: float | None = None) -> "Summary":
        mean, variance, jitter = np.full((3, rows, 2), np.nan)
        synchronised, derived, dead = np.zeros((3, rows), bool)
        wander = _USUAL_WANDER if wander is None else wander
        return cls(mean, variance, jitter, synchronised, derived, dead, np.full(rows, np.nan), {}, wander)

    @property
    def read(self) -> Bools:
        return ~(np.isnan(self.mean[:, 0]) & np.isnan(self.mean[:, 1]))

    def widened(self, rows: int) -> "Summary":
        """With the rows that have been added since."""
        if rows == len(self.mean):
            return self
        more = vars(Summary.blank(rows - len(self.mean)))
        arrays = {
            name: np.r_[own, more[name]] for name, own in vars(self).items() if isinstance(own, np.ndarray)
        }
        return replace(self, **arrays)

    def part(self, rows: Ints) -> "Summary":
        arrays: dict[str, Any] = {
            name: own[rows] for name, own in vars(self).items() if isinstance(own, np.ndarray)
        }
        return replace(self, **arrays, unwell={})

    def without(self, rows: Ints) -> "Summary":
        mean, dead, closed = self.mean.copy(), self.dead.copy(), self.closed.copy()
        mean[rows], dead[rows], closed[rows] = np.nan, False, np.nan
        return replace(self, mean=mean, dead=dead, closed=closed)

    def depending_on(self, row: int, channels: Channels) -> Ints:
        """A row, and the powers that were worked out from it."""
        return np.r_[row, np.flatnonzero(self.derived & (channels.site == row))].astype(np.int64)


def summarise(
    channels: Channels,
    frames: Readings,
    scans: Scans | None,
    span: ScanSpan | None,
    wander: float | None = None,
) -> Summary:
    """`wander` stands if the frames are too few to show it."""
    source = channels.source("frames", frames.columns)
    scan_source = channels.source("scans", scans.columns) if scans else None
    summary = Summary.blank(len(channels), wander)
    if scans and scan_source and span:
        _add_scans(summary, channels, scan_source, scans, span)
    if len(frames):
        summary = _add_frames(summary, channels, source, frames)
    summary.dead[::2] = summary.mean[::2, 1] < DEAD_PU
    summary.mean[summary.dead] = np.nan
    summary.mean[::2, 1] = np.log(summary.mean[::2, 1])
    for row in summary.unwell:
        summary.mean[summary.depending_on(row, channels)] = np.nan
    return summary


def is_lopsided(frames: Readings) -> Bools:
    """Per column: its readings lie to one side of the others', so its mean would catch a swing elsewhere.

    That happens while a device's frames are late. A reply covers what was asked for, and always counts.
    """
    read = ~np.isnan(frames.values[V_MAG]) | ~np.isnan(frames.values[I_MAG]) | ~np.isnan(frames.values[P])
    count = read.sum(axis=1)
    if not (streams := (count > 0) & ~frames.requested.any(axis=1)).any():
        return streams
    middle = read @ np.arange(len(frames)) / np.maximum(count, 1)
    usual = np.median(middle[streams & (count == count[streams].max())])
    return streams & (np.abs(middle - usual) > _LOPSIDED * len(frames))


def share_of_jitter(count: Floats, wander: float) -> Floats:
    """The variance of a mean of `count` frames: white noise, plus a first-order autoregression."""
    rho = SENSORS.wander
    slow = (1 + rho) / (1 - rho) - 2 * rho * (1 - rho**count) / (count * (1 - rho) ** 2)
    return (max(1 - (1 - rho) * wander, 0) + wander * slow) / count


def _add_frames(summary: Summary, channels: Channels, source: Source, readings: Readings) -> Summary:
    values = readings.values
    if (lopsided := is_lopsided(readings)).any():
        values = np.where(lopsided[:, None], np.nan, values)
    frames = read_frames(source, values)
    mean, count, jitter, pairs, slow = _statistics(frames.reshape(len(frames), -1)).reshape(5, -1, 2)
    kept = np.flatnonzero(count.any(axis=1))
    mean, count, jitter, pairs, slow = (part[kept] for part in (mean, count, jitter, pairs, slow))
    is_power = kept % 2 == 1
    size = np.where(is_power, np.hypot(*np.nan_to_num(mean).T) + 0.1 * channels.grid.scale, 1.0)[:, None]
    # A few readings may agree by chance, so each channel is drawn toward what its kind shows.
    relative, kind = jitter / size**2, np.where(is_power[:, None], 2, np.arange(2))
    for cells in (kind == one for one in range(3)):
        shown = relative[cells & (pairs > 2)]
        usual = np.median(shown) if len(shown) else SENSORS.pmu_noise**2
        relative[cells] = (relative[cells] * pairs[cells] + _POOLED * usual) / (pairs[cells] + _POOLED)
    # Voltage magnitudes hardly follow the load, so their slow part is the sensors' own.
    magnitudes = (kind == 1) & (count >= 3 * _WANDER_LAG)
    if magnitudes.any():
        growth = np.median(slow[magnitudes] / (relative[magnitudes] + _LEAST_NOISE**2))
        rho = SENSORS.wander
        summary = replace(summary, wander=float(np.clip((growth - 1) / (rho - rho**_WANDER_LAG), 0, 10)))

    rows = source.rows[kept]
    summary.mean[rows], summary.synchronised[rows] = mean, True
    summary.jitter[rows] = (relative + _LEAST_NOISE**2) * size**2
    summary.variance[rows] = summary.jitter[rows] * share_of_jitter(np.maximum(count, 1), summary.wander)
    powers = kept[is_power] // 2
    summary.derived[rows[is_power]] = np.isnan(values[P, powers]).all(axis=1) & ~np.isnan(
        values[I_MAG, powers]
    ).all(axis=1)
    reported = ~np.isnan(values[CLOSED])
    columns = np.flatnonzero(reported.any(axis=1))
    summary.closed[2 * source.column[columns] + 1] = values[
        CLOSED, columns, -1 - reported[columns, ::-1].argmax(axis=1)
    ]
    summary.unwell.update(unwell(source, readings.values))
    return summary


def _add_scans(summary: Summary, channels: Channels, source: Source, scans: Scans, span: ScanSpan) -> None:
    value, count, position, repeats = rtu.span_values(scans.position, scans.values, span.start, span.stop)
    # A device that reports by exception sends a value again only once it has left a dead band.
    device = channels.device[2 * source.column]
    heard = np.full(len(channels.devices), -np.inf)
    np.fmax.at(heard, device, np.fmax.reduce(position, axis=0))
    value[~(heard[device] >= span.steady_from) & (count == 0)] = np.nan
    silent_s = np.clip(max(span.start, -1e300) - heard[device], 0, 1e3)
    absurd = np.abs(value[:3]) >= np.array([[ABSURD_PU], [source.power_limit], [source.power_limit]])
    value[:3][absurd] = np.nan

    size = np.hypot(*np.nan_to_num(value[1:3]))
    jitter = (
        np.array([np.full(len(size), SENSORS.rtu_voltage_noise), *[rtu.noise(size, channels.grid.scale)] * 2])
        ** 2
    )
    banded = (count[:3] == 0) | (repeats[:3] > 0)
    variance = jitter * np.where(banded, SENSORS.dead_band**2, 1 / np.maximum(count[:3], 1))
    variance += (SENSORS.drift_per_s * silent_s * np.array([np.full(len(size), 0.1), size, size])) ** 2

    given = np.flatnonzero(~np.isnan(value[0]))[::-1]
    sites, powers = channels.site[2 * source.column], 2 * source.column + 1
    for out, found in ((summary.mean, value), (summary.jitter, jitter), (summary.variance, variance)):
        out[sites[given], 1], out[powers] = found[0, given], found[1:3].T
    summary.closed[powers] = value[3]
    summary.unwell.update(
        dict.fromkeys([*sites[absurd[0]].tolist(), *powers[absurd[1:].any(axis=0)].tolist()], "range")
    )


@compiled
def _statistics(frames: Floats) -> Floats:
    """Per cell: its mean and count; half its mean square step, without outliers, and how many steps there
    were; and half its mean square change over `_WANDER_LAG` frames.
    """
    found, series = np.zeros((5, frames.shape[1])), np.empty(len(frames))
    for cell in range(frames.shape[1]):
        count, total = 0, 0.0
        for frame in range(len(frames)):
            if not np.isnan(frames[frame, cell]):
                series[count], total, count = frames[frame, cell], total + frames[frame, cell], count + 1
        found[0, cell], found[1, cell] = total / count, count
        for lag, place in ((1, 2), (_WANDER_LAG, 4)):
            limit, kept = np.inf, 0
            for _ in range(3 if count > lag else 0):
                total, kept = 0.0, 0
                for k in range(count - lag):
                    square = (series[k + lag] - series[k]) ** 2 / 2
                    total, kept = total + (square if square <= limit else 0.0), kept + (square <= limit)
                found[place, cell] = total / kept
                limit = 12 * total / kept
            if lag == 1:
                found[3, cell] = kept
    return found
