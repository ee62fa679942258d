"""Channels and devices that the physics contradicts, and their way back."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec
import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.grid.estimation.grid_model import Grid
from topowatch.grid.hypotheses.branches import Closed
from topowatch.grid.hypotheses.devices import FalseDevice
from topowatch.grid.hypotheses.hypothesis import Support, View
from topowatch.grid.hypotheses.sensors import ClockFault, SensorFault
from topowatch.grid.hypotheses.tables import bias
from topowatch.grid.measurements.channels import Channels
from topowatch.grid.measurements.frames import common_turn
from topowatch.grid.measurements.summary import Summary
from topowatch.phasors import wrap

_GUILTY = 0.8
_AGREES, _BETTER = 16.0, 6.0  # squared standard deviations: of any one number, and of all against the fault
_BLATANT = 40.0**2
_RETURNED = 0.1  # the share of its squared error that a reading may keep


class Fault(msgspec.Struct, frozen=True):
    """It is left out until it agrees with the others again."""

    row: int  # the channel; or the first of a device's
    reason: str  # `forged` is of the whole device
    probability: float
    since: float
    rows: list[int]  # the channels that read wrongly
    read: list[list[float]]  # for each, what it read
    offset: list[list[float]]  # and by how much that was off
    confirmed: bool  # otherwise it may only have been scanned amid a change, and a later survey must tell


def left_out(faults: Iterable[Fault], channels: Channels, summary: Summary) -> Ints:
    rows: list[Ints] = [np.empty(0, np.int64)]
    for fault in faults:
        if fault.reason == "forged":
            rows.append(np.flatnonzero(channels.device[: len(summary.mean)] == channels.device[fault.row]))
        elif fault.row < len(summary.mean):
            alone = fault.reason == "clock" or fault.row % 2
            rows.append(np.array([fault.row]) if alone else summary.depending_on(fault.row, channels))
    return np.concatenate(rows)


def find_faults(view: View, posterior: Mapping[Support, float], since: float, at_start: bool) -> list[Fault]:
    """Those of the best explanation that are very likely."""
    case, blame = view.case, defaultdict[tuple[bool, int], float](float)
    for support, probability in posterior.items():
        for key in {
            (isinstance(one, FalseDevice), one.subject) for one in support if isinstance(one, SensorFault)
        }:
            blame[key] += probability
    found, tolerance = [], _tolerance(case.grid, case.summary)
    opened = (one for one in view.support if one.changes_topology and not isinstance(one, Closed))
    switched = {bus for one in opened for bus in one.buses(case)}
    for one in view.of_family(SensorFault):
        assert isinstance(one, SensorFault)
        if (probability := min(blame[isinstance(one, FalseDevice), one.subject], 1.0)) < _GUILTY:
            continue
        rows = one.rows(case)
        rows = rows[case.cells[rows] > 0] if case.cells[rows].any() else rows[:1]
        read, meters = np.nan_to_num(case.summary.mean[rows]), case.meters[rows]
        offset = (case.table.value[meters] - view.fitted[case.table.quantity[meters]]) * ~np.isnan(
            case.summary.mean[rows]
        )
        gross = (offset**2 > _AGREES * tolerance[rows]).any(axis=1)
        if not gross.any():  # a step can show less than a sound meter may be off by
            continue
        reason = (
            "forged"
            if isinstance(one, FalseDevice)
            else "clock"
            if isinstance(one, ClockFault)
            else _reason(int(rows[0]), read[0], offset[0])
        )
        confirmed = (
            at_start
            or case.summary.synchronised[case.summary.read].all()
            or (offset**2 > _BLATANT * tolerance[rows]).any()
            or (case.reads_nothing[rows] & gross & case.is_sizeable(offset)).any()
            or not switched.isdisjoint(one.buses(case))
        )
        numbers = rows.tolist(), read.tolist(), offset.tolist()
        found.append(Fault(int(rows[0]), reason, probability, since, *numbers, bool(confirmed)))
    return found


def recovered(faults: Iterable[Fault], view: View, everything: Summary) -> list[Fault]:
    """`view` is a fit to the model without them, and `everything` has their readings too."""
    case, table, found = view.case, view.case.table, []
    value, variance = everything.mean.copy(), _tolerance(case.grid, everything)
    angles = np.flatnonzero(np.isfinite(table.variance[case.meters[::2], 0])) * 2
    value[::2, 0] -= (
        common_turn(value[angles, 0] - table.value[case.meters[angles], 0]) if len(angles) else np.nan
    )
    for fault in faults:
        rows, offset, was = np.array(fault.rows), np.array(fault.offset), np.array(fault.read)
        quantity = table.quantity[case.meters[rows]]
        off, spread = (
            value[rows] - view.fitted[quantity],
            variance[rows] + view.sensitivities.fitted_variance[quantity],
        )
        is_angle = np.outer(rows % 2 == 0, [True, False])
        off[is_angle] = wrap(off[is_angle])
        sound, faulty = off**2 / spread, (off - offset) ** 2 / spread
        # Where the model cannot check it closely, a reading that is back where it should have been will do.
        back, erred = (
            np.nansum(np.where(is_angle, 0, part**2 / variance[rows]))
            for part in (everything.mean[rows] - was + offset, offset)
        )
        agrees = not np.isnan(off).all() and np.nanmax(sound) < _AGREES
        needed = _BETTER if fault.confirmed else -_BETTER  # otherwise it has the benefit of the doubt
        if agrees and (np.nansum(faulty - sound) > needed or back < _RETURNED * erred):
            found.append(fault)
    return found


def _tolerance(grid: Grid, summary: Summary) -> Floats:
    """The variance of a sound channel's whole error."""
    variance = summary.variance.copy()
    for rows, steady in bias(grid, summary).values():
        variance[rows - grid.quantities] += steady
    return variance


def _reason(row: int, read: Floats, offset: Floats) -> str:
    if row % 2 == 0:
        return "clock" if abs(offset[0]) > abs(offset[1]) else "ratio"
    ratio = complex(*read) / (complex(*(read - offset)) or 1e-12)
    if abs(ratio) < 0.05:
        return "zero"
    if abs(ratio + 1) < 0.5:
        return "reversed"
    return "ratio" if abs(np.angle(ratio)) < 0.5 * abs(np.log(abs(ratio))) else "inconsistent"
