"""PMU frames as rows: a voltage's angle and magnitude, and the power that each current carries."""

import numpy as np

from topowatch.arrays import Floats
from topowatch.compiled import compiled, compiled_step
from topowatch.grid.measurements.channels import ABSURD_PU, I_ANG, I_MAG, V_ANG, V_MAG, P, Q, Source
from topowatch.phasors import DEAD_PU

_LARGEST_ANGLE = 1e10  # past this, it has lost its fraction of a turn
_FOLLOW = 0.2  # how fast a PMU's usual angle follows its readings


def read_frames(source: Source, values: Floats) -> Floats:
    """(frames, rows, 2) from (fields, columns, frames)."""
    frames = np.ascontiguousarray(values.transpose(2, 0, 1))
    rows, usual_angle = np.empty((len(frames), 2 * len(source.bus), 2)), new_angles(source)
    _read_frames(source, frames, usual_angle, rows)
    return rows


def new_angles(source: Source) -> Floats:
    """Each column's usual angle, as yet unknown, and then the last common turn."""
    return np.append(np.full(len(source.bus), np.nan), 0.0)


@compiled
def _read_frames(source: Source, frames: Floats, usual_angle: Floats, rows: Floats) -> None:
    for frame in range(len(frames)):
        read_frame(source, frames[frame], usual_angle, rows[frame])


@compiled
def read_frame(source: Source, values: Floats, usual_angle: Floats, rows: Floats) -> None:
    """S = V conj(I). Off nominal frequency all angles turn together, and that common turn is taken out."""
    rows.fill(np.nan)
    columns, at_bus = len(source.bus), np.full(source.buses, -1)
    for column in range(columns - 1, -1, -1):  # a voltage may also come beside a circuit's current
        site = 2 * source.site[column]
        if abs(values[V_MAG, column]) < ABSURD_PU:
            rows[site, 1], at_bus[source.bus[column]] = values[V_MAG, column], site
        if abs(values[V_ANG, column]) < _LARGEST_ANGLE:
            rows[site, 0] = values[V_ANG, column]
    for column in range(columns):
        p, q, current = values[P, column], values[Q, column], values[I_MAG, column]
        if np.isnan(p) and np.isnan(q) and not np.isnan(current):
            site = 2 * source.site[column]
            site = at_bus[source.bus[column]] if np.isnan(rows[site, 1]) else site
            if site >= 0 and rows[site, 1] >= DEAD_PU:
                lag = 0.0 if current == 0 else rows[site, 0] - values[I_ANG, column]
                p, q = rows[site, 1] * current * np.cos(lag), rows[site, 1] * current * np.sin(lag)
        if not (abs(p) > source.power_limit or abs(q) > source.power_limit):
            rows[2 * column + 1, 0], rows[2 * column + 1, 1] = p, q
    turns, count = np.empty(columns), 0
    for column in range(columns):
        if rows[2 * column, 1] < DEAD_PU:
            rows[2 * column, 0] = np.nan
        turns[count] = rows[2 * column, 0] - usual_angle[column]
        count += not np.isnan(turns[count])
    if count:
        usual_angle[columns] = common_turn(turns[:count])
    for column in range(columns):
        angle = rows[2 * column, 0] - usual_angle[columns]
        if not np.isnan(angle):
            usual = angle if np.isnan(usual_angle[column]) else usual_angle[column]
            rows[2 * column, 0] = usual + _wrapped(angle - usual)
            usual_angle[column] = usual + _FOLLOW * (rows[2 * column, 0] - usual)


@compiled
def common_turn(turns: Floats) -> float:
    """A circular mean that a few wild angles do not move."""
    sine, cosine = 0.0, 0.0
    for k in range(0, len(turns), len(turns) // 16 + 1):
        sine, cosine = sine + np.sin(turns[k]), cosine + np.cos(turns[k])
    turn, reach = float(np.arctan2(sine, cosine)), np.pi
    for _ in range(5):
        total, size, count = 0.0, 0.0, 0
        for k in range(len(turns)):
            off = _wrapped(turns[k] - turn)
            if abs(off) <= reach:
                total, size, count = total + off, size + abs(off), count + 1
        if count:
            turn, reach = turn + total / count, 3.5 * size / count
    return turn


@compiled_step
def _wrapped(angle: float) -> float:
    return angle - 2 * np.pi * float(np.rint(angle / (2 * np.pi)))
