"""The newest RTU readings with their weights, as an EMS hands them to its state estimator."""

from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Complexes, Floats
from topowatch_sim.ac.control_room import Telemetry

_VOLTAGE_SD_PU = 0.004
_POWER_SD, _LEAST_SD_MVA = 0.02, 1.0  # they cover the meter, the model's errors and the reading's age
_PSEUDO_SD = 1.0  # of the case's own load and generation


class Snapshot(NamedTuple):
    """Per unit. A bus with no injection reading has the case's, with little weight."""

    v_mag: Floats
    v_sd: float
    injection: Complexes  # into the circuits: generation, less load and shunt
    injection_sd: Complexes  # of P, and of Q
    flow: Complexes  # for each end; NaN where none is read
    flow_sd: Floats
    closed: Bools  # both breakers report so; as in the case where none reports

    @classmethod
    def of(cls, telemetry: Telemetry) -> "Snapshot":
        grid, end, (_, column, values) = telemetry.model, telemetry.rtus.end, telemetry.scans
        newest = np.full((len(values), len(end)), np.nan)
        for kept, cells in zip(newest, values, strict=True):
            kept[column[~np.isnan(cells)]] = cells[~np.isnan(cells)]
        v_mag, power, least = newest[0, end < 0], newest[1] + 1j * newest[2], _LEAST_SD_MVA / grid.base_mva
        flow, status = np.full(2 * len(grid.closed), np.nan, complex), grid.closed.repeat(2).astype(float)
        flow[end[end >= 0]] = power[end >= 0]
        status[end[np.isfinite(newest[3])]] = newest[3, np.isfinite(newest[3])]
        read, scheduled = np.isfinite(power[end < 0]), np.abs(grid.load) + np.abs(grid.generation)
        injection = np.where(read, power[end < 0], grid.generation - grid.load)
        spread = np.where(read, _POWER_SD * np.abs(injection), _PSEUDO_SD * scheduled) + least
        unread_q = np.abs(grid.shunt) + (~read & ~np.isnan(grid.setpoint)) * 100 * least
        return cls(
            v_mag,
            _VOLTAGE_SD_PU,
            injection - v_mag**2 * grid.shunt.conj(),
            spread + 1j * (spread + unread_q),
            flow,
            _POWER_SD * np.abs(flow) + least,
            (status[::2] == 1) & (status[1::2] == 1),
        )
