"""What an EMS does: pandapower's weighted least squares with bad-data removal, given the reported status."""

import logging
import time
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandapower
import pandas as pd
from pandapower.estimation import remove_bad_data

from topowatch.arrays import Bools, Floats
from topowatch_sim.ac import Grid
from topowatch_sim.ac.control_room import Telemetry
from topowatch_sim.experiments.grid.counts import Counts
from topowatch_sim.experiments.grid.snapshot import Snapshot

_KV, _HZ = 100.0, 50.0  # any bases will do, since everything is per unit
_THRESHOLD = (
    4.0  # of the normalised residual. With its default of 3, sound readings are removed in most scans
)


class Removal(NamedTuple):
    p_mw: Floats  # into each circuit at its source; NaN if the estimator failed
    removed: list[int]  # for each reading that was removed, its circuit, or -1 for one of a bus
    passed: bool
    cpu_s: float


def counts(telemetry: Telemetry) -> Counts:
    found, truth = estimate(telemetry.model, Snapshot.of(telemetry)), telemetry.truth()
    false = {telemetry.model.branch(branch) for _, branch in truth.false_status}
    error = np.abs(found.p_mw - truth.flow_mva[:, 0].real)
    return {
        "peer_flagged": (len(false & set(found.removed)), len(false)),
        "peer_blamed": (len(found.removed), 1),
        "peer_flow_error_mw": (float(np.nansum(error)), int(np.isfinite(error).sum())),
        "peer_passed": (found.passed, 1),
    }


def estimate(grid: Grid, scan: Snapshot) -> Removal:
    """Building the net is not timed."""
    tapped = grid.tap != 1
    net = _net(grid, scan.closed, tapped)
    net.measurement = given = _measurements(grid, scan, tapped)
    logging.getLogger("pandapower").setLevel(logging.CRITICAL)
    began = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        passed = bool(remove_bad_data(net, rn_max_threshold=_THRESHOLD))
    cpu_s, p_mw = time.process_time() - began, np.full(len(tapped), np.nan)
    if len(net.get("res_line_est", ())):
        p_mw[~tapped], p_mw[tapped] = net.res_line_est.p_from_mw, net.res_trafo_est.p_hv_mw
        p_mw[~scan.closed] = 0.0
    gone = given.drop(net.measurement.index)
    return Removal(p_mw, np.where(gone.element_type == "bus", -1, gone.element).tolist(), passed, cpu_s)


def _net(grid: Grid, closed: Bools, tapped: Bools) -> Any:
    net, base_ohm = pandapower.create_empty_network(sn_mva=grid.base_mva, f_hz=_HZ), _KV**2 / grid.base_mva
    buses = pandapower.create_buses(net, len(grid.buses), _KV)
    pandapower.create_gens(net, buses[grid.slack][:1], 0.0, slack=True)
    line, trafo = np.flatnonzero(~tapped), np.flatnonzero(tapped)
    ohms, siemens = grid.impedance[line] * base_ohm, grid.legs[line].sum(axis=1) / base_ohm
    pandapower.create_lines_from_parameters(
        net,
        *(grid.source[line], grid.target[line], 1.0),
        *(ohms.real, ohms.imag, siemens.imag * 1e9 / (2 * np.pi * _HZ), 1.0),
        g_us_per_km=siemens.real * 1e6,
        index=line,
        in_service=closed[line],
    )
    percent, tap = 100 * grid.impedance[trafo], grid.tap[trafo]
    pandapower.create_transformers_from_parameters(
        net,
        *(grid.source[trafo], grid.target[trafo], grid.base_mva, _KV * np.abs(tap), _KV),
        *(percent.real, np.copysign(np.abs(percent), percent.imag), 0.0, 0.0),
        shift_degree=np.angle(tap, deg=True),
        index=trafo,
        in_service=closed[trafo],
    )
    return net


def _measurements(grid: Grid, scan: Snapshot, tapped: Bools) -> Any:
    """A bus's power is counted as consumed. It includes its shunt's, so that a switched one does no harm."""
    buses, ends = np.arange(len(grid.buses)), np.flatnonzero(np.isfinite(scan.flow) & scan.closed.repeat(2))
    kind = np.where(tapped[ends // 2], "trafo", "line")
    side = np.array([["from", "to"], ["hv", "lv"]])[tapped[ends // 2].astype(int), ends % 2]
    drawn, flow = -scan.injection * grid.base_mva, scan.flow[ends] * grid.base_mva
    parts = [("v", "bus", buses, scan.v_mag, scan.v_sd, None)]
    for name, part in (("p", np.real), ("q", np.imag)):
        parts.append((name, "bus", buses, part(drawn), part(scan.injection_sd) * grid.base_mva, None))
        parts.append((name, kind, ends // 2, part(flow), scan.flow_sd[ends] * grid.base_mva, side))  # type: ignore[arg-type]
    columns = "measurement_type", "element_type", "element", "value", "std_dev", "side"
    tables = [pd.DataFrame({"name": None, **dict(zip(columns, part, strict=True))}) for part in parts]
    return pd.concat(tables).dropna(subset="value").reset_index(drop=True)
