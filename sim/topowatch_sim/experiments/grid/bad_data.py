"""What an EMS does: pandapower's weighted least squares with bad-data removal, given the reported status."""

import logging
import time
import warnings
from dataclasses import replace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandapower
import pandas as pd
from pandapower.estimation import state_estimation

from topowatch.arrays import Bools, Floats
from topowatch_sim.ac import Grid
from topowatch_sim.ac.control_room import Telemetry
from topowatch_sim.experiments.grid.counts import Counts
from topowatch_sim.experiments.grid.snapshot import Snapshot

_SILENT = logging.Logger("pandapower", logging.CRITICAL)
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


def estimate(grid: Grid, scan: Snapshot, *, removing: bool = True) -> Removal:
    """Building the net is not timed. Without `removing`, it estimates once and tests nothing."""
    tapped = grid.tap != 1
    net = _net(grid, scan.closed, tapped)
    net.measurement = given = _measurements(grid, scan, tapped)
    # The last pandapower that installs beside pandas 3 calls numpy's isin by its old name, and cannot write
    # its result tables. The voltages are taken from its solver instead.
    with (
        warnings.catch_warnings(action="ignore"),
        patch.object(logging, "basicConfig"),  # it would turn on every library's debugging
        patch.object(np, "in1d", np.isin, create=True),
        patch.object(state_estimation, "eppci2pp", return_value=net) as written,
    ):
        solver, began = state_estimation.StateEstimation(net, logger=_SILENT), time.process_time()
        if removing:
            passed = solver.perform_rn_max_test("flat", "flat", rn_max_threshold=_THRESHOLD)
        else:
            passed = solver.estimate("flat", "flat")["success"]
    cpu_s, p_mw = time.process_time() - began, np.full(len(tapped), np.nan)
    if solver.solver.successful:
        solved = written.call_args.args[2]
        voltage = np.r_[solved.v * np.exp(1j * solved.delta), np.zeros(len(grid.buses))]  # the dead come last
        voltage = voltage[net._pd2ppc_lookups["bus"]]
        ends = voltage[np.stack([grid.source, grid.target], axis=1)]
        current = (replace(grid, closed=scan.closed).two_ports()[:, 0] * ends).sum(axis=1)
        p_mw = (ends[:, 0] * current.conj()).real * grid.base_mva
    gone = given.drop(net.measurement.index)
    return Removal(p_mw, np.where(gone.element_type == "bus", -1, gone.element).tolist(), bool(passed), cpu_s)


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
    parts: list[tuple[Any, ...]] = [("v", "bus", buses, scan.v_mag, scan.v_sd, None)]
    for name, part in (("p", np.real), ("q", np.imag)):
        parts.append((name, "bus", buses, part(drawn), part(scan.injection_sd) * grid.base_mva, None))
        parts.append((name, kind, ends // 2, part(flow), scan.flow_sd[ends] * grid.base_mva, side))
    columns = "measurement_type", "element_type", "element", "value", "std_dev", "side"
    tables = [pd.DataFrame({"name": None, **dict(zip(columns, part, strict=True))}) for part in parts]
    return pd.concat(tables).dropna(subset="value").reset_index(drop=True)
