"""RTU scans: their period, their values over a span, and the times between which any of them jumped."""

import math
from collections.abc import Callable

import numpy as np

from topowatch.arrays import Floats
from topowatch.compiled import compiled, compiled_step
from topowatch.grid.measurements.channels import CLOSED, V_MAG, Channels, P, Q
from topowatch.grid.priors import DRIFT, SENSORS
from topowatch.tracking.estimator import Scans

FIELDS = np.array([V_MAG, P, Q, CLOSED])
_AVERAGED = 3  # scans
_JUMP = 6.0  # standard deviations
_REMEMBERED_S = 300.0
_RECENT = 6  # scans that show the period


class JumpFinder:
    """It looks only at the scans that have come since it last did."""

    def __init__(self, channels: Channels, fluctuation: Callable[[], Floats]) -> None:
        """`fluctuation` is each quantity's variance, per unit of relative variance in the loads."""
        self._channels, self._fluctuation = channels, fluctuation
        self._drift: Floats = np.empty((0, 2))
        self._found: Floats | None = None

    def jumps(self, scans: Scans, after: float) -> Floats:
        """(jumps, 2): the positions of the two scans between which a channel jumped."""
        channels, known = self._channels, self._found
        if len(self._drift) != len(scans.columns):
            rows = channels.source("scans", scans.columns).rows[1::2]
            self._drift = DRIFT.within_scan**2 * self._fluctuation()[channels.quantities(channels.end)[rows]]
        noise = SENSORS.rtu_voltage_noise, SENSORS.rtu_noise, SENSORS.rtu_floor * channels.grid.scale
        since = after if known is None else max(after, math.nextafter(scans.revised, -math.inf))
        found = _jumps(
            scans.position, scans.values, SENSORS.dead_band / 2 * np.array(noise), self._drift, since
        )
        if known is not None:
            oldest = max(after, scans.newest - _REMEMBERED_S)
            found = np.r_[known[(known[:, 1] > oldest) & (known[:, 1] <= since)], found]
        self._found = found
        return found


def period(scans: Scans) -> float:
    """The time in which nearly every RTU is scanned; infinite until any has been scanned twice."""
    recent = scans.position[:, -_RECENT:]
    twice = np.flatnonzero(recent[:, -2] > -np.inf)
    if not len(recent := recent[twice[:: len(recent) // 500 + 1]]):
        return np.inf
    # A dead band only lengthens some intervals, and late stamps shorten few.
    intervals = np.diff(np.maximum(recent, -1e300), axis=1)
    shortest = np.sort(np.where(intervals > 0, intervals, np.inf).min(axis=1))
    return float(min(1.1 * shortest[int(0.95 * (len(shortest) - 1))], 2 * shortest[len(shortest) // 2]))


def noise(power: Floats, scale: float) -> Floats:
    """The standard deviation of one reading of a power of this size."""
    return np.hypot(SENSORS.rtu_noise * power, SENSORS.rtu_floor * scale)


@compiled
def span_values(position: Floats, values: Floats, start: float, stop: float) -> Floats:
    """(4, `FIELDS`, columns): the mean of the span's last scans, or else the last value before the span; how
    many went into it; the position of the newest; and whether the channel has been seen to repeat itself.
    """
    found = np.full((4, len(FIELDS), len(position)), np.nan)
    for place in range(len(FIELDS)):
        for column in range(len(position)):
            total, count, last, repeats = 0.0, 0, np.nan, 0
            for scan in range(position.shape[1] - 1, -1, -1):
                value, at = values[FIELDS[place], column, scan], position[column, scan]
                if at == -np.inf or (count and at < start and not np.isnan(value) and value != last):
                    break
                if np.isnan(value) or at > stop:
                    continue
                if np.isnan(last):
                    found[0, place, column], found[2, place, column] = value, at
                repeats, last = repeats + (value == last), value
                if at < start or count == (1 if FIELDS[place] == CLOSED else _AVERAGED):
                    break
                total, count = total + value, count + 1
                found[0, place, column] = total / count
            found[1, place, column], found[3, place, column] = count, repeats
    return found


@compiled_step
def _has_moved(position: Floats, values: Floats, after: float, least: float, share: float) -> bool:
    """A quick test of the newest scans alone, which any jump among them passes."""
    later = np.nan
    for scan in range(len(position) - 1, -1, -1):
        if not np.isnan(values[scan]):
            if (later - values[scan]) ** 2 / 2 > least**2 + (share * later) ** 2:
                return True
            later = values[scan]
        if position[scan] <= after and (np.isnan(later) or not np.isnan(values[scan])):
            break
    return False


@compiled
def _jumps(position: Floats, values: Floats, usual: Floats, drift: Floats, after: float) -> Floats:
    """A jump must stand out from the usual noise, from the `drift` that the loads give its P and Q, and from
    how the channel has moved before.
    """
    found, count = np.empty((4 * len(position), 2)), 0
    for column in range(len(position)):
        for field in FIELDS:
            floor = usual[0] if field == V_MAG else 0.0 if field == CLOSED else usual[2]
            if not _has_moved(
                position[column],
                values[field, column],
                after,
                _JUMP * floor,
                _JUMP * usual[1] * (field in (P, Q)),
            ):
                continue
            last, typical, moves = -1, 0.0, 0
            for scan in range(position.shape[1]):
                value = values[field, column, scan]
                if np.isnan(value) or position[column, scan] == -np.inf:
                    continue
                if last >= 0 and value != values[field, column, last]:
                    square = (value - values[field, column, last]) ** 2 / 2
                    size = value**2
                    if field in (P, Q) and not np.isnan(values[P + Q - field, column, scan]):
                        size += values[P + Q - field, column, scan] ** 2
                    least = usual[0] ** 2 if field == V_MAG else usual[1] ** 2 * size + usual[2] ** 2
                    expected = max(least + (drift[column, field - P] if field in (P, Q) else 0.0), typical)
                    jumped = field == CLOSED or square > _JUMP**2 * expected
                    if jumped and position[column, scan] > after and count < len(found):
                        found[count, 0], found[count, 1] = position[column, last], position[column, scan]
                        count += 1
                    moves += 1
                    typical += (min(square, 9 * expected) - typical) / min(moves + 1, 8)
                last = scan
    return found[:count]
