"""From the window's columns to the grid's meter rows, and from a span of frames to its mean and noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.frames import Column
from topowatch.grid.circuits import Grid
from topowatch.grid.fit import wrapped
from topowatch.inference.compiled import compiled

DARK_PU, ABSURD_PU = 0.1, 3.0  # of voltage
_ABSURD_FLOWS = 1e4  # typical injections
_FOLLOW = 0.2  # how fast a bus's usual angle follows its readings
_WANDER, _WANDER_LAG = 0.88, 8  # lag-one correlation, as measured on real sensors; the lag that shows it
_DEFAULT_NOISE, _LEAST_NOISE = 1e-3, 2e-5


class Meters(NamedTuple):
    buses: int
    count: int  # of meter rows
    bus: Ints  # per column
    row: Ints  # per column: the row of its power; -1 for a branch that the grid lacks
    limit: float  # of any real power

    @classmethod
    def of(cls, grid: Grid, columns: Sequence[Column]) -> "Meters":
        index, rows = grid.network.node_index, grid.rows
        ends = zip(np.repeat(np.array(grid.branch_ids, object), 2), grid.end_bus.tolist(), strict=True)
        row_of = {end: rows.flow + place for place, end in enumerate(ends)}
        row_of |= {(None, bus): rows.injection + bus for bus in range(grid.buses)}
        bus = [index[column.node] for column in columns]
        row = [row_of.get((column.branch, at), -1) for column, at in zip(columns, bus, strict=True)]
        return cls(
            grid.buses,
            rows.usual_voltage,
            np.array(bus, np.int64),
            np.array(row, np.int64),
            _ABSURD_FLOWS * grid.scale,
        )


@compiled
def read_frame(meters: Meters, values: Floats, usual_angle: Floats, out: Floats, dark: Bools) -> None:
    """Turn a frame's (fields, columns) values into (meters, 2) rows, less the turn that all angles share.

    `usual_angle` is per bus, NaN at first, and is kept up to date.
    """
    out.fill(np.nan)
    for column in range(len(meters.bus) - 1, -1, -1):  # a voltage may also come beside a circuit's current
        for part in range(2):
            if not np.isnan(values[1 - part, column]):
                out[meters.bus[column], part] = values[1 - part, column]
    for column in range(len(meters.bus)):
        bus, row, current = meters.bus[column], meters.row[column], values[2, column]
        if row < 0 or out[bus, 1] < DARK_PU:
            continue
        p, q = values[4, column], values[5, column]
        if np.isnan(p) and np.isnan(q) and not np.isnan(current) and out[bus, 1] < ABSURD_PU:
            lag = 0.0 if current == 0 else out[bus, 0] - values[3, column]
            p, q = out[bus, 1] * current * np.cos(lag), out[bus, 1] * current * np.sin(lag)
        if not (abs(p) > meters.limit or abs(q) > meters.limit):
            out[row, 0], out[row, 1] = p, q
    turns, count = np.empty(meters.buses), 0
    for bus in range(meters.buses):
        dark[bus] = out[bus, 1] < DARK_PU
        if dark[bus] or out[bus, 1] >= ABSURD_PU:
            out[bus, 0], out[bus, 1] = np.nan, np.nan
        out[bus, 1] = np.log(out[bus, 1])
        turns[count] = out[bus, 0] - usual_angle[bus]
        count += not np.isnan(turns[count])
    turn = _common_turn(turns[:count])
    for bus in range(meters.buses):
        if np.isnan(usual_angle[bus]):
            usual_angle[bus] = out[bus, 0] - turn
        if not np.isnan(out[bus, 0]):
            out[bus, 0] = usual_angle[bus] + wrapped(out[bus, 0] - turn - usual_angle[bus])
            usual_angle[bus] += _FOLLOW * (out[bus, 0] - usual_angle[bus])


@compiled
def _common_turn(turns: Floats) -> float:
    """A circular mean that a few wild angles do not move."""
    if not len(turns):
        return 0.0
    sine, cosine = 0.0, 0.0
    for k in range(0, len(turns), len(turns) // 16 + 1):
        sine, cosine = sine + np.sin(turns[k]), cosine + np.cos(turns[k])
    turn, reach = float(np.arctan2(sine, cosine)), np.pi
    for _ in range(5):
        total, size, count = 0.0, 0.0, 0
        for k in range(len(turns)):
            off = wrapped(turns[k] - turn)
            if abs(off) <= reach:
                total, size, count = total + off, size + abs(off), count + 1
        if count:
            turn, reach = turn + total / count, 3.5 * size / count
    return turn


@compiled
def _read_frames(meters: Meters, values: Floats) -> tuple[Floats, Bools]:
    out, dark = np.empty((len(values), meters.count, 2)), np.zeros((len(values), meters.buses), np.bool_)
    usual_angle = np.full(meters.buses, np.nan)
    for frame in range(len(values)):
        read_frame(meters, values[frame], usual_angle, out[frame], dark[frame])
    return out, dark


def read_frames(meters: Meters, values: Floats) -> tuple[Floats, Bools]:
    """(frames, meters, 2) rows and (frames, buses) darkness, from (fields, columns, frames) values."""
    return _read_frames(meters, np.ascontiguousarray(values.transpose(2, 0, 1)))


def _variogram(frames: Floats, lag: int) -> tuple[Floats, Ints]:
    """Per cell: half the mean square difference over `lag` frames, with steps left out, and their count."""
    found, count = np.full(frames.shape[1:], np.nan), np.zeros(frames.shape[1:], np.int64)
    read = ~np.isnan(frames).all(axis=0)
    squares, mean = (frames[lag:, read] - frames[:-lag, read]) ** 2 / 2, np.inf
    for _ in range(3):
        kept = squares <= 12 * mean
        mean = np.where(kept, squares, 0).sum(axis=0) / np.maximum(kept.sum(axis=0), 1)
    found[read], count[read] = mean, kept.sum(axis=0)
    return found, count


@dataclass(frozen=True, eq=False)
class Noise:
    jitter: Floats  # (meters, 2): half the variance of the step from one frame to the next
    wander: float  # the variance of the slow part, as a multiple of that

    @classmethod
    def of(cls, grid: Grid, frames: Floats) -> "Noise":
        """From frames with no large step among them, or few."""
        buses = grid.buses
        jitter, count = _variogram(frames, 1)
        size = np.ones(jitter.shape)
        size[buses:] = (
            np.nan_to_num(np.hypot(*frames[-1, buses:].T), nan=grid.scale)[:, None] + 0.1 * grid.scale
        )
        # Few readings may agree by chance, so each meter is drawn toward what its kind shows.
        for rows, part in ((slice(buses), 0), (slice(buses), 1), (slice(buses, None), slice(None))):
            relative, known = jitter[rows, part] / size[rows, part] ** 2, count[rows, part]
            usual = np.median(relative[known > 2]) if (known > 2).any() else _DEFAULT_NOISE**2
            drawn = (np.nan_to_num(relative) * known + 6 * usual) / (known + 6)
            jitter[rows, part] = (1.1 * drawn + _LEAST_NOISE**2) * size[rows, part] ** 2
        # Voltage magnitudes hardly follow the load, so their slow part is the sensors'.
        wander, magnitudes = 2.0, frames[:, :buses, 1]
        if len(frames) >= 3 * _WANDER_LAG:
            slow, known = _variogram(magnitudes, _WANDER_LAG)
            if (known > _WANDER_LAG).any():
                growth = np.median((slow / jitter[:buses, 1])[known > _WANDER_LAG])
                wander = float(np.clip(1.3 * (growth - 1) / (_WANDER - _WANDER**_WANDER_LAG), 0, 10))
        return cls(jitter, wander)

    def share(self, count: Floats) -> Floats:
        """The variance of a mean of `count` frames, as a multiple of `jitter`."""
        rho = _WANDER
        slow = (1 + rho) / (1 - rho) - 2 * rho * (1 - rho**count) / (count * (1 - rho) ** 2)
        share: Floats = (max(1 - (1 - rho) * self.wander, 0) + self.wander * slow) / count
        return share


@dataclass(frozen=True, eq=False)
class Summary:
    mean: Floats  # (meters, 2); NaN where there is no reading
    variance: Floats  # of the mean's noise
    dark: Bools  # per bus: its voltage reads as zero

    @classmethod
    def of(cls, frames: Floats, dark: Bools, noise: Noise) -> "Summary":
        read = ~np.isnan(frames)
        count = read.sum(axis=0)
        mean = np.where(count > 0, frames.sum(axis=0, where=read), np.nan) / np.maximum(count, 1)
        shares = noise.share(np.maximum(np.arange(len(frames) + 1.0), 1))
        return cls(mean, noise.jitter * shares[count], dark.sum(axis=0) > count[: dark.shape[1], 1])

    def without(self, rows: Ints) -> "Summary":
        mean = self.mean.copy()
        mean[rows] = np.nan
        return Summary(mean, self.variance, self.dark)
