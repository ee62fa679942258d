"""The two ways to fill the table of measurements: from the model, and from the state before a step."""

from copy import copy

import numpy as np

from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch.grid.estimation.grid_model import Grid, padded, pairs
from topowatch.grid.estimation.least_squares import NOTHING_REFERRED, Referred, Table
from topowatch.grid.estimation.measurement_model import unknowns
from topowatch.grid.estimation.topology import Coupler, Topology
from topowatch.grid.hypotheses.comparison import FLOWING, Baseline, Comparison, Earlier, Scatter
from topowatch.grid.measurements.channels import INJECTION, Channels
from topowatch.grid.measurements.frames import common_turn
from topowatch.grid.measurements.summary import Summary
from topowatch.grid.priors import CASE, DRIFT, SENSORS
from topowatch.phasors import wrap

_EXACT_DROP_PU = 2e-6  # a constraint's error, which keeps the solver's matrix regular
_EXACT_POWER = 2e-4  # the same, in typical injections


def with_model(
    topology: Topology,
    channels: Channels,
    summary: Summary,
    start: Floats,
    fluctuation: Floats,
    log_odds: float,
    earlier: Earlier,
) -> Comparison:
    """Today's operating point is an unknown, with the model's as a wide prior.

    `start` is a power flow, and `fluctuation` how each quantity varies as the loads and units do.
    """
    grid, at, scale = topology.grid, topology.grid.at, topology.grid.scale
    table = _table(topology, channels, summary)
    load, generation = grid.load, _dispatch(grid)
    loading = _schedule(grid, table, load, generation, grid.regulated)
    table.value[at.setpoint, 1] = grid.log_setpoint
    table.variance[at.setpoint, 1] = np.where(grid.regulated, 0.0, CASE.voltage**2)
    table.value[at.setpoint, 0] = unknowns(grid, start).voltage[:, 0]
    table.variance[at.setpoint[grid.shares_supply], 0] = CASE.infeed_angle**2
    table.variance[at.levels] = np.square(
        [[CASE.system_load, CASE.system_generation], [CASE.system_reactive_load, CASE.system_voltage]]
    )
    if not grid.has_operating_point:
        table.variance[at.schedule[: grid.modelled_buses]] += (10 * scale) ** 2
    back = earlier.blacked_out
    table.variance[at.schedule[back]] += (power_size(load[back]) + power_size(generation[back])) ** 2
    table.variance[at.setpoint[back], 1] = CASE.voltage**2
    for spare in topology.spares:
        if isinstance(spare, Coupler) and spare.shares_injection:
            share_injection(table, topology, spare, load, generation)

    meters, mean = grid.quantities + np.arange(len(summary.mean)), summary.mean
    table.value[meters] = np.nan_to_num(mean)
    _align(table, meters, unknowns(grid, start).voltage[channels.bus[: len(mean)], 0])
    scatter = bias(grid, summary)
    charging = np.abs(topology.nominal.legs).ravel()
    metered = np.flatnonzero((ends := channels.ends_in(topology)[: len(mean)]) >= 0)
    legs = np.r_[np.bincount(topology.ends.ravel(), charging, grid.buses), charging[ends[metered]]]
    idle = CASE.idle_generation * grid.capacity * (generation.real == 0)
    scatter |= {
        Scatter.SCAN_TIME: _scan_time(table, summary, fluctuation),
        Scatter.LOAD: (at.schedule, (CASE.load * power_size(load)) ** 2),
        Scatter.GENERATION: (at.schedule, (CASE.generation * power_size(generation) + idle[:, None]) ** 2),
        Scatter.SETPOINT: (at.setpoint, _second(CASE.setpoint**2 * grid.regulated)),
        Scatter.TAP: (at.drop, _second(CASE.tap**2 * padded(grid.electrical.transformer))),
        Scatter.SHUNT: (at.balance, (CASE.shunt * pairs(padded(grid.electrical.bus_shunt))) ** 2),
        Scatter.IMPEDANCE: (np.r_[at.balance, meters[metered]], _second((CASE.impedance * legs) ** 2)),
    }
    nothing = np.full(mean.shape, np.nan)
    _add_scatter(table, scatter)
    return Comparison(
        topology,
        copy(channels),  # as they are now
        summary,
        table,
        scatter,
        loading,
        load,
        generation,
        start=start,
        baseline=None,
        change=nothing,
        log_odds=log_odds,
        earlier=earlier,
    )


def with_baseline(
    channels: Channels, baseline: Baseline, summary: Summary, log_odds: float, earlier: Earlier
) -> Comparison:
    """Only each reading's change counts, which cancels what is steadily wrong in it or in the model."""
    topology, fitted, doubt = baseline.topology, baseline.fitted, baseline.variance
    grid, at, live = topology.grid, topology.grid.at, baseline.energised
    table, before = _table(topology, channels, summary), baseline.summary.widened(len(summary.mean))

    injection, levels = fitted[at.injection] @ np.array([1, 1j]), fitted[at.levels].ravel()
    generates = baseline.regulating | ((grid.generation != 0) & ~grid.regulated)
    load = np.where(generates, grid.load * (1 + levels[0]), -injection)
    generation = np.where(generates, injection + load, 0)
    loading = _schedule(grid, table, load, generation, baseline.regulating)
    # Governors may share out a loss by their units' outputs or by their ratings.
    rating = grid.capacity * (generation.real > FLOWING * grid.scale)
    loading[:, :, 2] = np.outer(rating * np.abs(generation.real).sum() / (rating.sum() + grid.scale), [1, 0])
    table.value[at.schedule] -= loading @ levels
    table.value[at.levels] = fitted[at.levels]
    table.variance[at.levels] = np.square(
        [[DRIFT.system_load, DRIFT.system_generation], [DRIFT.system_generation, _EXACT_DROP_PU]]
    )
    table.value[at.setpoint], table.value[at.balance] = fitted[at.setpoint], _balance(topology, fitted)
    table.variance[at.setpoint[baseline.regulating], 1] = 0.0
    if not grid.has_operating_point:  # nor does it say which buses hold their voltage
        table.variance[at.schedule[: grid.modelled_buses]] += np.square([DRIFT.load * grid.scale, grid.scale])
        table.variance[at.schedule[injection.real.argmax()], 0] += grid.scale**2

    # A branch's equation keeps its error. Its other equation is only as sure as the fit.
    flowing = topology.closed & live[topology.ends[:, 0]]
    table.value[at.drop[flowing]], table.value[at.series[~flowing]] = (
        fitted[at.drop[flowing]],
        fitted[at.series[~flowing]],
    )
    table.variance[at.series[flowing]] += doubt[at.series[flowing]]
    table.variance[at.series[~flowing]] += (
        DRIFT.load * np.hypot(*fitted[at.series[~flowing]].T)[:, None]
    ) ** 2
    live_ends = live[topology.ends]
    of_ends = (doubt[at.voltage[topology.ends]] * live_ends[:, :, None]).sum(axis=1)
    across = np.where(np.all(live_ends, axis=1, keepdims=True), doubt[at.drop], of_ends)
    table.variance[at.drop[~flowing]] += across[~flowing]

    dead = np.flatnonzero(~live[: grid.modelled_buses])  # restoration may bring back any part of their load
    table.value[at.schedule[dead]], loading[dead] = -0.5 * pairs(grid.load[dead]), 0.0
    table.variance[at.schedule[dead]] += (
        0.5 * power_size(grid.load[dead]) + 0.5 * power_size(grid.generation[dead])
    ) ** 2
    table.value[at.setpoint[dead], 1], table.variance[at.setpoint[dead], 1] = (
        grid.log_setpoint[dead],
        CASE.voltage**2,
    )
    table.variance[at.balance[dead]] += (CASE.shunt * pairs(grid.electrical.bus_shunt[dead])) ** 2

    change, scatter = _compare_meters(table, grid, channels, baseline, before, summary)
    drift = {
        Scatter.LOAD: (at.schedule, (DRIFT.load * power_size(load)) ** 2),
        Scatter.GENERATION: (at.schedule, (DRIFT.generation * power_size(generation)) ** 2),
        Scatter.SETPOINT: (at.setpoint, _second(DRIFT.setpoint**2 * baseline.regulating)),
    }
    if 2 * len(scatter[Scatter.RTU][0]) > np.count_nonzero(summary.read):
        for (
            rows,
            variance,
        ) in drift.values():  # scans lie seconds apart, and governors and regulators have acted
            table.variance[rows] += DRIFT.between_scans**2 * variance
    scatter |= drift | {Scatter.IMPEDANCE: (at.drop[:0], np.empty((0, 2)))}
    scatter[Scatter.SCAN_TIME] = _scan_time(table, summary, baseline.fluctuation)
    _add_scatter(table, scatter)
    return Comparison(
        topology,
        copy(channels),  # as they are now
        summary,
        table,
        scatter,
        loading,
        load,
        generation,
        start=baseline.x,
        baseline=baseline,
        change=change,
        log_odds=log_odds,
        earlier=earlier._replace(dead=~live),
    )


def power_size(power: Complexes) -> Floats:
    """(buses, 2): the sizes by which an injection's P and Q vary."""
    return np.stack([np.abs(power.real), np.maximum(np.abs(power.imag), 0.25 * np.abs(power.real))], axis=-1)


def referred(topology: Topology, channels: Channels, summary: Summary, value: Floats) -> Referred:
    """A PMU at a split bus has the voltage of one section only. `value` is the table's."""
    if not topology.spares:
        return NOTHING_REFERRED
    rows = np.flatnonzero(summary.derived & (channels.end[: len(summary.mean)] >= 0))
    buses = np.c_[topology.ends.ravel()[channels.end[rows]], channels.bus[rows]]
    apart = buses[:, 0] >= topology.grid.modelled_buses
    rows = topology.grid.quantities + rows[apart]
    return Referred(rows, value[rows] @ np.array([1, 1j]), buses[apart])


def share_injection(
    table: Table, topology: Topology, coupler: Coupler, load: Complexes, generation: Complexes
) -> None:
    """The bus keeps all of its injection, so an open coupler still passes the far side's unknown part."""
    at, bus = topology.grid.at, coupler.bus
    size = np.abs(load[bus]) + np.abs(generation[bus])
    table.variance[at.series[topology.branch_of(coupler)]] += size**2
    table.variance[at.setpoint[bus], 1] += CASE.setpoint**2
    table.variance[topology.grid.quantities :][
        table.quantity[topology.grid.quantities :] == at.injection[bus]
    ] += size**2


def bias(grid: Grid, summary: Summary) -> dict[Scatter, tuple[Ints, Floats]]:
    """The variances of the sensors' steady errors."""
    rows, pmu = np.arange(len(summary.mean)), summary.synchronised
    size = np.where(rows % 2, np.hypot(*np.nan_to_num(summary.mean).T), 0.0)
    of_pmu = np.where(rows % 2, 2 * size**2, 1.0) * SENSORS.pmu_bias**2
    of_rtu = np.where(rows % 2, SENSORS.rtu_bias * size, SENSORS.rtu_voltage_bias) ** 2
    # Floors are classes of their own, since idle meters that read exactly zero say nothing of ratio errors.
    floor = rows % 2 * (np.where(pmu, SENSORS.pmu_floor, SENSORS.rtu_floor) * grid.scale) ** 2
    return {
        kind: (
            grid.quantities + rows[own & summary.read],
            np.repeat(variance[own & summary.read, None], 2, axis=1),
        )
        for kind, own, variance in (
            (Scatter.PMU, pmu & (rows % 2 == 1), of_pmu),
            (Scatter.PMU_VOLTAGE, pmu & (rows % 2 == 0), of_pmu),
            (Scatter.PMU_FLOOR, pmu & (rows % 2 == 1), floor),
            (Scatter.RTU, ~pmu & (rows % 2 == 1), of_rtu),
            (Scatter.RTU_VOLTAGE, ~pmu & (rows % 2 == 0), of_rtu),
            (Scatter.RTU_FLOOR, ~pmu, floor),
        )
    }


def _add_scatter(table: Table, scatter: dict[Scatter, tuple[Ints, Floats]]) -> None:
    for rows, variance in scatter.values():
        table.variance[rows] += variance


def _table(topology: Topology, channels: Channels, summary: Summary) -> Table:
    """The constraints, and the meters' quantities and noise."""
    grid, at, count = topology.grid, topology.grid.at, len(summary.mean)
    end = channels.ends_in(topology)[:count]
    unread = np.isnan(summary.mean) | (end < INJECTION)[:, None]
    variance = np.r_[np.full((grid.quantities, 2), np.inf), np.where(unread, np.inf, summary.variance)]
    variance[at.flow], variance[at.drop] = 0.0, _EXACT_DROP_PU**2
    variance[at.balance] = variance[at.series] = (_EXACT_POWER * grid.scale) ** 2
    return Table(
        np.r_[np.arange(grid.quantities), channels.quantities(end)], np.zeros(variance.shape), variance
    )


def _schedule(grid: Grid, table: Table, load: Complexes, generation: Complexes, regulating: Bools) -> Floats:
    """Enter the expected injections. Returns how they follow the system's levels."""
    schedule, everything = grid.at.schedule, np.abs(load).sum() + np.abs(generation).sum() + grid.scale
    table.value[schedule], table.variance[schedule] = pairs(generation - load), (CASE.floor * grid.scale) ** 2
    table.variance[schedule[regulating], 1] = table.variance[schedule[grid.slack], 0] = everything**2
    loading = np.zeros((grid.buses, 2, 4))
    loading[:, :, 0], loading[:, :, 1], loading[:, 1, 2] = -pairs(load), pairs(generation), -load.imag
    return loading


def _dispatch(grid: Grid) -> Complexes:
    """Some cases list no dispatch that meets their load."""
    cover = grid.generation.real.sum() / grid.load.real.sum() if grid.load.real.sum() > 0 else 0
    return grid.generation / (cover if grid.regulated.sum() > grid.slack.sum() and cover > 0.2 else 1)


def _compare_meters(
    table: Table, grid: Grid, channels: Channels, baseline: Baseline, before: Summary, after: Summary
) -> tuple[Floats, dict[Scatter, tuple[Ints, Floats]]]:
    """A meter with a reading from before is entered as its fitted value then, plus its change since."""
    meters = grid.quantities + np.arange(len(after.mean))
    quantity, change, turn = table.quantity[meters], after.mean - before.mean, None
    fitted, angles = baseline.fitted[quantity], np.flatnonzero(~np.isnan(change[::2, 0])) * 2
    apart = referred(baseline.topology, channels, after, baseline.fitted[table.quantity])
    fitted[apart.rows - grid.quantities] = pairs(apart.value / apart.ratio(grid, baseline.x))
    if len(angles):
        change[angles, 0] = wrap(change[angles, 0] - common_turn(change[angles, 0]))
        turn = common_turn(after.mean[angles, 0] - fitted[angles, 0] - change[angles, 0])
    compared, is_power = ~np.isnan(change), (meters - meters[:1]) % 2 == 1
    table.value[meters] = np.nan_to_num(after.mean)
    _align(table, meters, fitted[:, 0], turn)
    table.value[meters] = np.where(compared, fitted + change, table.value[meters])

    steady = np.zeros(table.value.shape)
    for rows, variance in bias(grid, after).values():
        steady[rows] += variance
    was_live = baseline.energised[channels.bus[: len(meters)]]
    alone = steady[meters] + baseline.variance[quantity] * was_live[:, None]
    gain_error = np.where(after.synchronised, np.sqrt(2) * SENSORS.pmu_bias, SENSORS.rtu_bias) * is_power
    of_change = (gain_error * np.hypot(*np.nan_to_num(change).T))[:, None] ** 2
    if (after.read & ~after.synchronised).any():  # PMUs and RTUs do not see a ramp at quite the same times
        size = np.where(is_power, np.hypot(*np.nan_to_num(after.mean).T), SENSORS.skew_of_angle)
        of_change = of_change + (SENSORS.skew * size * after.synchronised)[:, None] ** 2
    noise = np.nan_to_num(after.variance + np.where(compared, before.variance, 0))
    table.variance[meters] = np.where(
        np.isinf(table.variance[meters]), np.inf, np.where(compared, of_change, alone)
    )
    kinds = (Scatter.PMU, after.synchronised & after.read), (Scatter.RTU, ~after.synchronised & after.read)
    scatter = {kind: (meters[own], noise[own]) for kind, own in kinds}
    # Flows swing about their new values, by a share of how far they moved, and scans catch them anywhere.
    swings = (
        ~after.synchronised
        & is_power
        & after.read
        & (np.hypot(*np.nan_to_num(after.mean).T) > FLOWING * grid.scale)
    )
    swing = (DRIFT.swing * np.hypot(*np.nan_to_num(change[swings]).T)) ** 2
    return change, scatter | {Scatter.SWING: (meters[swings], np.outer(swing, [1.0, 1.0]))}


def _scan_time(table: Table, summary: Summary, fluctuation: Floats) -> tuple[Ints, Floats]:
    """Each RTU scans at a moment of its own, and catches the loads and the swings as they then are."""
    rows = len(fluctuation) + np.flatnonzero(summary.read & ~summary.synchronised)
    return rows, DRIFT.within_scan**2 * fluctuation[table.quantity[rows]]


def _align(table: Table, meters: Ints, expected: Floats, turn: float | None = None) -> None:
    """Bring the measured angles, which share an arbitrary turn, within half a turn of those expected."""
    read = np.flatnonzero(np.isfinite(table.variance[meters[::2], 0])) * 2
    if len(read):
        off = table.value[meters[read], 0] - expected[read]
        table.value[meters[read], 0] = expected[read] + wrap(
            off - (common_turn(off) if turn is None else turn)
        )


def _balance(topology: Topology, fitted: Floats) -> Floats:
    grid, flows = topology.grid, fitted[topology.grid.at.flow]
    leaving = [np.bincount(topology.ends.ravel(), part, grid.buses) for part in flows.T]
    return fitted[grid.at.balance] + np.stack(leaving, axis=1)


def _second(values: Floats) -> Floats:
    """A variance in Q alone, or in the voltage's magnitude."""
    return np.stack([np.zeros(len(values)), values], axis=1)
