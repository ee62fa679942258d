"""From the window's columns to the grid's meter rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.frames import Column
from topowatch.grid.circuits import Grid
from topowatch.grid.fit import wrapped
from topowatch.inference.compiled import compiled

DARK_PU, ABSURD_PU = 0.1, 3.0  # of voltage
_ABSURD_FLOWS = 1e4  # typical injections
_LARGEST = 1e10  # an angle past this has lost its fraction of a turn
_FOLLOW = 0.2  # how fast a bus's usual angle follows its readings


class Meters(NamedTuple):
    buses: int
    size: int  # how many meter rows there are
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
            if abs(values[1 - part, column]) < _LARGEST:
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
    out, dark = np.empty((len(values), meters.size, 2)), np.zeros((len(values), meters.buses), np.bool_)
    usual_angle = np.full(meters.buses, np.nan)
    for frame in range(len(values)):
        read_frame(meters, values[frame], usual_angle, out[frame], dark[frame])
    return out, dark


def read_frames(meters: Meters, values: Floats) -> tuple[Floats, Bools]:
    """(frames, meters, 2) rows and (frames, buses) darkness, from (fields, columns, frames) values."""
    return _read_frames(meters, np.ascontiguousarray(values.transpose(2, 0, 1)))
