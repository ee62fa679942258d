"""What the meters are compared with: the model's operating point, or the frames before a step."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from topowatch.arrays import Bools, Complexes, Floats
from topowatch.grid.circuits import Grid
from topowatch.grid.fit import Reference
from topowatch.grid.summary import Summary

# Standard deviations, relative. Each is only the likeliest of several levels that the data chooses among.
_MODEL_ERROR, _BIAS = 0.02, 0.003
_OFF_THE_MODEL, _SETPOINT_ERROR = 0.05, 0.004
_DRIFT, _SETPOINT_DRIFT = 0.01, 0.00005
_VOLTAGE_DEPENDENCE = 1.2  # constant power has 0, and constant impedance 2
_PLAINLY = 2.5  # standard deviations
_ASTRAY, _MOST_ASTRAY = 0.3, 0.002
_FLOOR = 0.002  # of a typical injection
_FREE_VOLTAGE = (100.0, 1.0)  # variances of angle and log magnitude that only keep the system regular
_SPARE_ERROR = (0.3, 0.15)  # of an added circuit's admittance, in size and angle


class Doubt(IntEnum):
    """The classes of variance that have a level."""

    LOAD = 0
    GENERATION = 1
    SETPOINT = 2
    SENSOR = 3
    MODEL = 4


@dataclass(frozen=True, eq=False)
class Baseline:
    """The grid as fitted to the frames before a step."""

    summary: Summary
    fitted: Floats  # (meters, 2)
    fitted_variance: Floats
    reference: Reference


@dataclass(frozen=True, eq=False)
class Comparison:
    grid: Grid
    status: Complexes  # what is believed before looking
    summary: Summary
    value: Floats  # (rows, 2)
    fixed: Floats  # (rows, 2): the variance that has no level
    doubts: Floats  # (Doubt, rows, 2): the rest
    load: Complexes  # per bus, as expected
    generation: Complexes
    start: Floats  # (buses, 2)
    baseline: Baseline | None
    reference: Reference
    model_variance: float = _MODEL_ERROR**2

    @property
    def voltage_dependence(self) -> float:
        return _VOLTAGE_DEPENDENCE if self.baseline else 0.0

    def believed(self) -> Floats:
        """Variance for each usual voltage and injection whose meter shows plainly that it is not as usual."""
        meters, usual = slice(self.grid.rows.flow), slice(self.grid.rows.usual_voltage, self.grid.rows.leak)
        expected = sum(self.fixed[rows] + self.doubts[:, rows].sum(axis=0) for rows in (meters, usual))
        moved: Floats = np.maximum((self.value[meters] - self.value[usual]) ** 2 - _PLAINLY**2 * expected, 0)
        moved[: self.grid.buses, 0] = 0
        return moved

    @property
    def metered(self) -> Bools:
        return np.any(np.isfinite(self.fixed[: self.grid.buses]), axis=1)


def with_model(grid: Grid, status: Complexes, summary: Summary) -> Comparison:
    """With no baseline, the steady errors of sensors, loads and impedances all count as noise."""
    rows, buses, mean = grid.rows, grid.buses, summary.mean
    load, generation = _scaled_to(grid, mean[rows.injection : rows.flow, 0])
    start = grid.rough_state((generation - load).real)
    if len(turns := (mean[:buses, 0] - start[:, 0])[np.isfinite(mean[:buses, 0])]):
        start[:, 0] += np.angle(np.exp(1j * turns).sum())
    value, fixed, doubts = _expected(grid, start, load, generation, _OFF_THE_MODEL, _SETPOINT_ERROR)
    meters = slice(rows.usual_voltage)
    value[meters], fixed[meters] = np.nan_to_num(mean), np.where(np.isnan(mean), np.inf, summary.variance)
    size = np.hypot(*value[buses : rows.usual_voltage].T)[:, None]
    doubts[Doubt.SENSOR, :buses] = _BIAS**2
    doubts[Doubt.SENSOR, buses : rows.usual_voltage] = 2 * (_BIAS * size) ** 2 + (_FLOOR * grid.scale) ** 2
    # A shunt may be switched out, and an injection may be metered on either side of it.
    fixed[rows.leak : rows.error] += 0.5 * _pair(grid.wiring.bus_shunt) ** 2
    if not grid.has_operating_point:
        fixed[rows.usual_injection : rows.leak] += (10 * grid.scale) ** 2
        fixed[rows.usual_voltage : rows.usual_injection, 1] = 0.1**2
    vectors = np.zeros((grid.branches, 4))
    reference = Reference(vectors, vectors, np.zeros((grid.branches, 4, 4)))
    return Comparison(grid, status, summary, value, fixed, doubts, load, generation, start, None, reference)


def with_baseline(grid: Grid, status: Complexes, baseline: Baseline, summary: Summary) -> Comparison:
    """Only the change in each meter counts, which cancels whatever is steadily wrong."""
    rows, buses, fitted = grid.rows, grid.buses, baseline.fitted
    injection = fitted[rows.injection : rows.flow] @ np.array([1, 1j])
    generating = grid.regulated | (grid.generation != 0)
    load = np.where(generating, grid.load, -injection)
    generation = np.where(generating, injection + grid.load, 0)
    start = fitted[:buses].copy()
    value, fixed, doubts = _expected(grid, start, load, generation, _DRIFT, _SETPOINT_DRIFT)
    change, meters = summary.mean - baseline.summary.mean, slice(rows.usual_voltage)
    value[meters] = fitted + np.nan_to_num(change)
    size = np.nan_to_num(np.hypot(*change[buses:].T))[:, None]
    fixed[buses : rows.usual_voltage] = 2 * (_BIAS * size) ** 2
    fixed[meters][np.isnan(change)] = np.inf
    doubts[Doubt.SENSOR, meters] = summary.variance + baseline.summary.variance
    # A generator that was off its set point is likely at a limit, and not holding its voltage.
    astray = np.nan_to_num(start[:, 1] - np.log(grid.electrical.setpoint))
    fixed[rows.usual_voltage : rows.usual_injection, 1] += (
        np.minimum(_ASTRAY * np.abs(astray), _MOST_ASTRAY) ** 2
    )
    if not grid.has_operating_point:  # nor does it say which buses hold their voltage
        doubts[Doubt.LOAD, rows.usual_injection : rows.leak] += (_DRIFT * grid.scale) ** 2
        fixed[rows.usual_injection : rows.leak, 1] += grid.scale**2
        fixed[rows.usual_injection + np.argmax(injection.real), 0] += grid.scale**2
    return Comparison(
        grid, status, summary, value, fixed, doubts, load, generation, start, baseline, baseline.reference
    )


def load_size(load: Complexes) -> Floats:
    """(buses, 2): the sizes by which a load's P and Q vary."""
    return np.c_[np.abs(load.real), np.maximum(np.abs(load.imag), 0.25 * np.abs(load.real))]


def _pair(power: Complexes) -> Floats:
    return np.c_[power.real, power.imag]


def _expected(
    grid: Grid, start: Floats, load: Complexes, generation: Complexes, spread: float, setpoint_spread: float
) -> tuple[Floats, Floats, Floats]:
    """The value, fixed variance and doubts of the rows that are not meters."""
    rows, regulated = grid.rows, grid.regulated
    value, fixed, doubts = (
        np.zeros((rows.stop, 2)),
        np.zeros((rows.stop, 2)),
        np.zeros((len(Doubt), rows.stop, 2)),
    )
    voltages, injections = (
        slice(rows.usual_voltage, rows.usual_injection),
        slice(rows.usual_injection, rows.leak),
    )
    value[voltages], fixed[voltages] = start, _FREE_VOLTAGE
    fixed[voltages][regulated, 1] = 0
    doubts[Doubt.SETPOINT, voltages][regulated, 1] = setpoint_spread**2
    value[injections] = _pair(generation - load)
    doubts[Doubt.LOAD, injections] = (spread * load_size(load)) ** 2
    doubts[Doubt.GENERATION, injections] = (spread * load_size(generation)) ** 2
    everything = np.abs(load).sum() + grid.scale
    fixed[injections] = (_FLOOR * grid.scale) ** 2
    fixed[injections][regulated, 1] = everything**2
    fixed[injections][grid.electrical.slack, 0] = everything**2
    fixed[rows.leak : rows.error] = (0.1 * _FLOOR * grid.scale) ** 2
    fixed[rows.error + 2 * grid.modelled :: 2] = np.square(_SPARE_ERROR)
    return value, fixed, doubts


def _scaled_to(grid: Grid, injection: Floats) -> tuple[Complexes, Complexes]:
    """The model's load and generation, at the level of demand that the meters show."""
    load, generation = grid.load, grid.generation
    pure = np.isfinite(injection) & (load.real > 0) & (generation == 0) & ~grid.electrical.slack
    level = float(np.median(-injection[pure] / load.real[pure])) if pure.sum() >= 5 else 1.0
    if not 0.2 < level < 3 or abs(level - 1) < _OFF_THE_MODEL:
        level = 1.0
    # Some cases list no dispatch that meets their load.
    cover = generation.real.sum() / load.real.sum() if load.real.sum() > 0 else 0
    return level * load, level * generation / (cover if 0.2 < cover < 0.85 or cover > 1.2 else 1)
