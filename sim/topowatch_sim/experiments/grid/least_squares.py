"""A weighted-least-squares state estimator's residual test, on power-grid-model."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from power_grid_model import (
    CalculationMethod,
    ComponentType,
    DatasetType,
    MeasuredTerminalType,
    PowerGridModel,
    initialize_array,
)

from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch_sim.ac import AcScenario, Grid
from topowatch_sim.experiments.grid.snapshot import Snapshot

# Any bases will do, since everything is per unit.
_VOLTS, _WATTS = 1e5, 1e8
_OHMS = _VOLTS**2 / _WATTS
_SENSOR_SD, _SCHEDULE_SD, _LEAST_SD_PU, _UNKNOWN_PU = 0.003, 0.05, 0.005, 3.0
_CANDIDATES = 25
_MOST_LINES = 8
_LEAST_FALL = 1.02
_HUGE = 1e30
_VOLTAGE, _POWER = ComponentType.sym_voltage_sensor, ComponentType.sym_power_sensor
_Readings = tuple[Floats, Floats, Complexes]  # each bus's voltage magnitude, angle and injection


def residual_test(scenario: AcScenario, change_at: int, *, baseline: bool) -> dict[int, float]:
    """The factor by which the weighted residual rises when each suspected branch is closed again.

    The branches that lower it most are opened one at a time, and those that raise it least closed first.
    Dark buses have the model's schedule as pseudo-measurements. With `baseline`, the residuals from before
    the event are first taken off the readings, which cancels most steady error.
    """
    grid, estimator = scenario.model, _Estimator(scenario)
    size, angle, power = estimator.mean(slice(change_at, None))
    if baseline:
        before = estimator.residuals(estimator.mean(slice(change_at)), grid.closed[None])
        size, angle, power = size - before[0][0], angle - before[1][0], power - before[2][0]
    readings, closed, branches = (size, angle, power), grid.closed, np.arange(len(grid.closed))
    misfit, fall = estimator.misfit(readings, closed[None])[0], np.inf
    while (closed != grid.closed).sum() < _MOST_LINES and fall > _LEAST_FALL:
        ranked = np.argsort(-misfit[grid.source] * misfit[grid.target])
        tried = closed & (branches != ranked[closed[ranked]][:_CANDIDATES, None])
        tried = tried[[grid.parts(one).max() == 0 for one in tried]]
        misfits = estimator.misfit(readings, tried)
        if not np.isfinite(total := misfits[best := misfits.sum(axis=1).argmin()].sum()):
            break
        closed, misfit, fall = tried[best], misfits[best], misfit.sum() / total
    found, rise, total = {}, 0.0, misfit.sum()
    while len(opened := np.flatnonzero(closed != grid.closed)):
        tried = closed | (branches == opened[:, None])
        totals = estimator.misfit(readings, tried).sum(axis=1).clip(max=_HUGE)
        best = totals.argmin()
        closed, total, rise = tried[best], totals[best], max(rise, totals[best] / total)
        found[int(opened[best])] = rise
    return found


def linear_estimation_s(scenario: AcScenario, span: slice) -> float:
    """The CPU time to estimate the state in each of these frames, with every bus metered.

    They go as one batch of columns, to a tolerance of a tenth of the noise, and only voltages come out.
    """
    estimator, fields = _Estimator(scenario), {name: cells[span] for name, cells in scenario.fields.items()}
    model = PowerGridModel(estimator._input(estimator.mean(slice(1))))
    size, angle = fields["v_mag_pu"], fields["v_ang_rad"]
    power = size * fields["i_mag_pu"] * np.exp(1j * (angle - fields["i_ang_rad"])) * _WATTS
    frames: Any = {
        _VOLTAGE: {"u_measured": size * _VOLTS, "u_angle_measured": angle.copy()},
        _POWER: {"p_measured": power.real.copy(), "q_measured": power.imag.copy()},
    }
    began = time.process_time()
    found = model.calculate_state_estimation(
        update_data=frames,
        calculation_method=CalculationMethod.iterative_linear,
        error_tolerance=1e-4,
        output_component_types={ComponentType.node: ["u_pu", "u_angle"]},
    )
    spent = time.process_time() - began
    if not np.median(np.abs(found[ComponentType.node]["u_pu"] - size)) < 10 * _SENSOR_SD:
        raise RuntimeError("power-grid-model's estimate is far from the readings")
    return spent


def newton_estimation(grid: Grid, scan: Snapshot) -> tuple[Floats, float]:
    """The voltage magnitudes from one scan of the RTUs, and the CPU time of a model that is already built."""
    data = _network(replace(grid, shunt=0 * grid.shunt), scan.closed)
    buses, ends = np.arange(len(grid.buses)), np.flatnonzero(np.isfinite(scan.flow) & scan.closed.repeat(2))
    _add(
        data,
        _VOLTAGE,
        buses,
        measured_object=buses,
        u_sigma=scan.v_sd * _VOLTS,
        u_measured=scan.v_mag * _VOLTS,
    )
    power = np.r_[scan.injection, scan.flow[ends]] * _WATTS
    spread = np.r_[scan.injection_sd, scan.flow_sd[ends] * (1 + 1j)] * _WATTS
    sides = np.array([MeasuredTerminalType.branch_from, MeasuredTerminalType.branch_to])
    _add(
        data,
        _POWER,
        measured := np.r_[buses, len(buses) + ends // 2],
        measured_object=measured,
        measured_terminal_type=np.r_[np.full(len(buses), MeasuredTerminalType.node), sides[ends % 2]],
        **{
            "p_measured": power.real,
            "p_sigma": spread.real,
            "q_measured": power.imag,
            "q_sigma": spread.imag,
        },
    )
    model = PowerGridModel(data)
    for _ in range(2):  # the first orders the matrix
        began = time.process_time()
        found = model.calculate_state_estimation(
            calculation_method=CalculationMethod.newton_raphson,
            error_tolerance=1e-4,
            max_iterations=50,
            output_component_types=[ComponentType.node],
        )
    return found[ComponentType.node]["u_pu"], time.process_time() - began


class _Estimator:
    def __init__(self, scenario: AcScenario) -> None:
        self._fields, self._grid = scenario.fields, (grid := scenario.model)
        self._lit = lit = np.isin(grid.buses, scenario.metered)
        self._held = held = ~np.isnan(grid.setpoint)
        size = np.abs(self.mean(slice(1))[2])
        spread = (
            np.where(lit, np.sqrt(2) * _SENSOR_SD * size, _SCHEDULE_SD * np.abs(grid.load)) + _LEAST_SD_PU
        )
        self._p_sd = np.where(grid.slack & ~lit, _UNKNOWN_PU, spread)
        self._q_sd = np.where(held & ~lit, _UNKNOWN_PU, spread)
        self._seen = np.flatnonzero(lit | held)

    def mean(self, span: slice) -> _Readings:
        fields, grid, lit = {name: cells[span] for name, cells in self._fields.items()}, self._grid, self._lit
        voltage = np.ma.masked_invalid(fields["v_mag_pu"] * np.exp(1j * fields["v_ang_rad"]))
        power = (voltage * fields["i_mag_pu"] * np.exp(-1j * fields["i_ang_rad"])).mean(axis=0).filled(np.nan)
        voltage = (voltage * np.exp(-1j * np.angle(voltage[:, lit].sum(axis=1)))[:, None]).mean(axis=0)
        voltage, read = voltage.filled(np.nan), lit & ~np.isnan(power)
        return (
            np.where(read, np.abs(voltage), np.nan_to_num(grid.setpoint, nan=1.0)),
            np.where(read, np.angle(voltage), np.nan),
            np.where(read, power, grid.generation - grid.load),
        )

    def misfit(self, readings: _Readings, closed: Bools) -> Floats:
        """(topologies, buses): the weighted squared residuals; infinite where the estimator fails."""
        size, angle, power = self.residuals(readings, closed)
        voltage = (size**2 + np.nan_to_num(angle) ** 2) / _SENSOR_SD**2
        total: Floats = voltage + (power.real / self._p_sd) ** 2 + (power.imag / self._q_sd) ** 2
        return np.nan_to_num(total, nan=np.inf, posinf=np.inf)

    def residuals(self, readings: _Readings, closed: Bools) -> _Readings:
        data = self._input(readings)
        switches = initialize_array(DatasetType.update, ComponentType.generic_branch, closed.shape)
        switches["id"] = data[ComponentType.generic_branch]["id"]
        switches["from_status"] = switches["to_status"] = closed
        model = PowerGridModel(data)
        nodes = model.calculate_state_estimation(
            update_data={ComponentType.generic_branch: switches},
            calculation_method=CalculationMethod.newton_raphson,
            error_tolerance=1e-5,
            max_iterations=30,
            output_component_types=[ComponentType.node],
            continue_on_batch_error=True,
        )[ComponentType.node]
        size, angle, power = readings
        power = power - (nodes["p"] + 1j * nodes["q"]) / _WATTS
        if model.batch_error:
            power[model.batch_error.failed_scenarios] = np.nan
        return (size - nodes["u_pu"]) * (self._lit | self._held), angle - nodes["u_angle"], power

    def _input(self, readings: _Readings) -> dict[Any, Any]:
        grid, seen, (size, angle, power) = self._grid, self._seen, readings
        data, buses = _network(grid, np.ones_like(grid.closed)), np.arange(len(grid.buses))
        _add(
            data,
            _VOLTAGE,
            seen,
            measured_object=seen,
            u_sigma=_SENSOR_SD * _VOLTS,
            u_measured=size[seen].clip(1e-3) * _VOLTS,
            u_angle_measured=angle[seen],
        )
        _add(
            data,
            _POWER,
            buses,
            measured_object=buses,
            measured_terminal_type=MeasuredTerminalType.node,
            **{"p_measured": power.real * _WATTS, "p_sigma": self._p_sd * _WATTS},
            **{"q_measured": power.imag * _WATTS, "q_sigma": self._q_sd * _WATTS},
        )
        return data


def _network(grid: Grid, closed: Bools) -> dict[Any, Any]:
    """The buses have the first ids, and the branches the next."""
    data: dict[Any, Any] = {}
    buses = np.arange(len(grid.buses))
    _add(data, ComponentType.node, buses, u_rated=_VOLTS)
    impedance, legs = grid.impedance * _OHMS, grid.legs.sum(axis=1) / _OHMS
    _add(
        data,
        ComponentType.generic_branch,
        closed,
        **{"from_node": grid.source, "to_node": grid.target, "from_status": closed, "to_status": closed},
        **{"r1": impedance.real, "x1": impedance.imag, "g1": legs.real, "b1": legs.imag},
        **{"k": np.abs(grid.tap), "theta": np.angle(grid.tap)},
    )
    _add(
        data,
        ComponentType.shunt,
        buses,
        node=buses,
        status=1,
        g1=grid.shunt.real / _OHMS,
        b1=grid.shunt.imag / _OHMS,
    )
    # A bus with nothing on it would be taken to inject exactly nothing.
    _add(data, ComponentType.sym_load, buses, node=buses, status=1, type=0)
    _add(data, ComponentType.source, slack := buses[grid.slack], node=slack, status=1, u_ref=1.0)
    return data


def _add(data: dict[Any, Any], kind: ComponentType, among: Ints | Bools, **columns: Any) -> None:
    rows = initialize_array(DatasetType.input, kind, len(among))
    rows["id"] = sum(map(len, data.values())) + np.arange(len(among))
    for name, values in columns.items():
        rows[name] = values
    data[kind] = rows
