"""Mistakes of unit or sign that run through a whole recording, found by trying their corrections."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.grid.estimation.grid_model import Grid
from topowatch.grid.estimation.measurement_model import unknowns
from topowatch.grid.measurements.channels import I_ANG, I_MAG, V_ANG, V_MAG, Channels, P, Q
from topowatch.grid.measurements.frames import read_frames
from topowatch.grid.measurements.summary import Summary
from topowatch.grid.monitoring.base_case import power_flow
from topowatch.grid.monitoring.belief import Belief
from topowatch.grid.monitoring.examination import fit_model
from topowatch.phasors import DEAD_PU
from topowatch.tracking.estimator import Readings

_DEGREE = np.pi / 180
_FRAMES = 10  # the fullest of which is judged
_FITS = 0.1  # each misfit is about 1 for nonsense
_BETTER = 0.5  # the share of the misfit that a correction may leave
_ACROSS_RAD = 0.04  # a typical branch
_ANGLE_NOISE = 0.01


class Correction(NamedTuple):
    code: str
    message: str
    fields: tuple[int, ...]
    scale: Floats | float = 1.0  # for all columns, or (columns, 1)
    offset: float = 0.0


def corrected(readings: Readings, fixes: Iterable[Correction]) -> Readings:
    values = readings.values.copy()
    for fix in fixes:
        values[list(fix.fields)] = values[list(fix.fields)] * fix.scale + fix.offset
    return replace(readings, values=values)


def corrections(grid: Grid, readings: Readings) -> list[Correction]:
    """First the voltages are held against the model, and then the powers against the voltages."""
    fullest = int(np.isfinite(readings.values[:, :, :_FRAMES]).sum(axis=(0, 1)).argmax())
    frame, found = readings.span(fullest, fullest + 1), list[Correction]()
    # RTUs report in turn, so each one's first reading stands in.
    first = np.take_along_axis(
        readings.values, np.isfinite(readings.values).argmax(axis=2)[:, :, None], axis=2
    )
    frame = replace(frame, values=np.where(np.isnan(first[[V_ANG, I_ANG]]).all(axis=0), first, frame.values))
    channels = Channels(grid)
    source = channels.source("frames", readings.columns)._replace(power_limit=np.inf)
    base_kv = grid.electrical.base_kv[source.bus][:, None]

    def rows(fixes: Iterable[Correction] = ()) -> Floats:
        return read_frames(source, corrected(frame, [*found, *fixes]).values)[0]

    def correct(trials: Iterable[tuple[Correction, ...]], misfit: Callable[..., float]) -> None:
        if (now := misfit(())) > _FITS:
            left = [(misfit(fixes), fixes) for fixes in trials]
            # A correction that only makes nonsense a little less so is no advice.
            scored = [(off / _BETTER ** len(fixes), fixes) for off, fixes in left if off <= 2 * _FITS]
            found.extend(min([(now, ()), *scored], key=lambda trial: np.nan_to_num(trial[0], nan=np.inf))[1])

    def off_nominal(fixes: Iterable[Correction]) -> float:
        sizes = corrected(frame, fixes).values[V_MAG]
        return 2 * abs(float(np.log(np.median(sizes[sizes > 0])))) if (sizes > 0).any() else np.nan

    correct(zip(_of_voltage(base_kv)), off_nominal)
    usual = unknowns(grid, power_flow(grid)).voltage[:, 0]
    negated = Correction("sign", "all angles have the wrong sign; scale them by -1", (V_ANG, I_ANG), -1.0)
    correct(
        zip([*_of_angle(V_ANG, "voltage"), negated]),
        lambda fixes: _off_angle(grid, usual, source.bus, rows(fixes)[::2, 0]),
    )
    due, singles = _powers_due(channels, rows()), list(_of_power(grid, base_kv))
    pairs = [
        (one, other)
        for one, other in combinations(singles, 2)
        if one.fields != other.fields or one.code != other.code
    ]
    correct([*zip(singles), *pairs], lambda fixes: _off_power(due, rows(fixes)[1::2]))
    return found


def _off_angle(grid: Grid, usual: Floats, buses: Ints, angles: Floats) -> float:
    angle = np.full(grid.buses, np.nan)
    angle[buses[~np.isnan(angles)]] = angles[~np.isnan(angles)]
    if not grid.has_operating_point:
        across = np.abs(np.angle(np.exp(1j * (angle[grid.network.source] - angle[grid.network.target]))))
        across = across[across > 0]
        return abs(float(np.log(np.median(across) / _ACROSS_RAD))) / 4 if len(across) > 2 else np.nan
    if np.count_nonzero(read := ~np.isnan(angle)) < 4:
        return np.nan
    turns = np.exp(1j * (angle - usual)[read])
    off, spread = np.angle(turns * turns.sum().conj()), usual[read] - usual[read].mean()
    return float(np.median(np.abs(off)) / (np.median(np.abs(spread)) + _ANGLE_NOISE))


def _powers_due(channels: Channels, rows: Floats) -> Floats:
    """What the voltages and the model imply, without the power meters."""
    summary, live = Summary.blank(len(rows)), np.flatnonzero(rows[::2, 1] >= DEAD_PU) * 2
    summary.mean[live], summary.variance[live] = np.c_[rows[live, 0], np.log(rows[live, 1])], 1e-6
    summary.synchronised[live] = True
    view = fit_model(Belief(channels.grid), channels, summary, None).view
    return view.fitted[view.case.table.quantity[view.case.meters[1::2]]]


def _off_power(due: Floats, read: Floats) -> float:
    """Among the larger powers, the relative error that two in five stay within."""
    if not (known := ~np.isnan(read).any(axis=1)).any():
        return np.nan
    size = np.hypot(*due[known].T)
    off = np.hypot(*(read - due)[known].T) / (size + np.hypot(*read[known].T) + 1e-12)
    return float(np.quantile(off[size >= np.quantile(size, 0.3)], 0.4))


def _of_voltage(base_kv: Floats) -> Iterator[Correction]:
    phase = "phase to neutral, not line to line; scale them by"
    for scale, cause in (
        (np.sqrt(3), f"are {phase} 1.732"),
        (1 / np.sqrt(3), "are 1.732 times too large; drop that scale"),
        (1 / base_kv, "are in kV; call the field v_mag_kv"),
        (np.sqrt(3) / base_kv, f"are in kV, so call the field v_mag_kv; and {phase} 1.732"),
        (1e-3, "are in volts, not kV; scale them by 0.001"),
        (np.sqrt(3) * 1e-3, f"are in volts, and {phase} 0.001732"),
        (1e-3 / base_kv, "are in volts; call the field v_mag_kv, and scale them by 0.001"),
        (np.sqrt(3) * 1e-3 / base_kv, f"are in volts, so call the field v_mag_kv; and {phase} 0.001732"),
        (base_kv, "are per unit already; call the field v_mag_pu"),
    ):
        yield Correction("units", f"the voltages {cause}", (V_MAG,), scale)


def _of_angle(field: int, whose: str) -> Iterator[Correction]:
    for unit, ending, scale in (("degrees", "_deg", _DEGREE), ("radians", "_rad", 1 / _DEGREE)):
        message = f"the {whose} angles are in {unit}; end their field's name in {ending}"
        yield Correction("units", message, (field,), scale)


def _of_power(grid: Grid, base_kv: Floats) -> Iterator[Correction]:
    base_mva, sign = grid.electrical.base_mva, "power into the network is positive"
    amperes = np.sqrt(3) * base_kv / (1000 * base_mva)
    yield from _of_angle(I_ANG, "current")
    yield Correction("sign", f"the currents are reversed ({sign}); add 180 degrees", (I_ANG,), offset=np.pi)
    yield Correction("sign", f"the powers are reversed ({sign}); scale them by -1", (P, Q), -1.0)
    yield Correction("sign", "the reactive powers are reversed; scale them by -1", (Q,), -1.0)
    yield Correction(
        "units", "the powers are in MW and Mvar; call them p_mw and q_mvar", (P, Q), 1 / base_mva
    )
    yield Correction("units", "the currents are in amperes; call the field i_mag_a", (I_MAG,), amperes)
    yield Correction("units", "the currents are in kA; scale them by 1000", (I_MAG,), 1000.0)
