"""Today's grid, drawn from a planning case."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Complexes
from topowatch_sim.ac.cases import Grid
from topowatch_sim.ac.control_room.conditions import Conditions
from topowatch_sim.ac.events import Open
from topowatch_sim.ac.flow import Collapse
from topowatch_sim.ac.plant import Plant

_SPARE_BUSES = 8
_TAP_STEP = 0.00625
_LOSSES = 0.02  # of the load
_SWITCH_PU_PER_MVA = 1e-7  # a closed switch's true reactance: 1e-5 pu on 100 MVA
_VOLTAGE_BAND = (0.88, 1.12)
_OUTSIDE_BAND = 0.005  # the share of the buses that may be
_BINDING = (1.0, 0.5, 0.2)  # shares of the units that are beyond a reactive limit
_FULL_DRAWS, _MILDER_DRAWS, _MILDER = 6, 14, 0.8


class Today(NamedTuple):
    plant: Plant
    flows: Complexes  # (branches, 2), before any line was taken out
    severity: float  # 1, or less if the grid could only be run nearer to its case


def draw_today(model: Grid, conditions: Conditions, rng: np.random.Generator) -> Today:
    """A draw that no operator would run, as it collapses or leaves the voltage band, is made again."""
    for attempt in range(_FULL_DRAWS + _MILDER_DRAWS):
        severity = _MILDER ** max(attempt + 1 - _FULL_DRAWS, 0)
        with suppress(Collapse):
            plant = _started(_stale(model, conditions, severity, rng), conditions, severity, rng)
            flows = plant.circuit_flows()
            if out := _lines_out(model, conditions.lines_out, rng):
                plant.happen(0, [Open(0, branch) for branch in out])
            if within_band(plant, model):
                return Today(plant, flows, severity)
    raise Collapse("the case has no steady state near its own dispatch; give one that a power flow solves")


def within_band(plant: Plant, model: Grid, margin: float = 0.0) -> bool:
    size, (low, high) = np.abs(plant.voltage[plant.flow.live]), _band(model)
    return bool(np.mean((size < low - margin) | (size > high + margin)) <= _OUTSIDE_BAND)


@lru_cache(maxsize=8)
def _band(model: Grid) -> tuple[float, float]:
    """The usual one, widened for a case that itself lies outside it."""
    conditions, rng = Conditions(q_limits=False, model_error=0), np.random.default_rng(0)
    try:
        plant = _started(_stale(model, conditions, 0.0, rng), conditions, 0.0, rng)
    except Collapse:
        return _VOLTAGE_BAND
    low, high = np.quantile(np.abs(plant.voltage[plant.flow.live]), [_OUTSIDE_BAND, 1 - _OUTSIDE_BAND])
    return min(_VOLTAGE_BAND[0], low - 0.03), max(_VOLTAGE_BAND[1], high + 0.03)


def _started(grid: Grid, conditions: Conditions, severity: float, rng: np.random.Generator) -> Plant:
    """Where the case's reactive limits leave no steady state, the units furthest beyond theirs get room."""
    grid, settings = grid.with_spares(_SPARE_BUSES), conditions.settings
    unlimited = Plant(grid, replace(settings, q_limits=False), deepcopy(rng), dispatched=True)
    given = (unlimited.flow.power(unlimited.voltage) + grid.load).imag
    excess = np.abs(given - given.clip(*grid.q_range.T)) * unlimited.flow.held
    for binding in _BINDING:
        with suppress(Collapse):
            grid.q_range[excess > np.quantile(np.r_[0.0, excess[excess > 0]], severity * binding)] = (
                -np.inf,
                np.inf,
            )
            return Plant(grid, settings, rng, dispatched=True)
    raise Collapse("the units' reactive limits leave no steady state")


def _stale(model: Grid, conditions: Conditions, severity: float, rng: np.random.Generator) -> Grid:
    grid, buses = model.copy(), len(model.buses)

    def scatter(sd: float) -> np.ndarray:
        return (1 + severity * sd * rng.standard_normal(buses)).clip(0.1)

    level = 1 - severity * (1 - rng.uniform(*conditions.load_level))
    grid.load *= level * scatter(conditions.load_scatter)
    units = np.flatnonzero(((grid.generation != 0) | ~np.isnan(grid.setpoint)) & ~grid.slack)
    off = np.zeros(buses, bool)
    off[rng.permutation(units)[: round(severity * conditions.units_off * len(units))]] = True
    grid.generation *= level * scatter(conditions.dispatch_scatter) * ~off
    grid.setpoint = np.where(off, np.nan, grid.setpoint * scatter(conditions.setpoint_error))
    grid.shunt *= rng.random(buses) >= severity * conditions.shunts_out
    steps = rng.integers(-conditions.tap_steps, conditions.tap_steps + 1, len(grid.tap))
    grid.tap *= 1 + _TAP_STEP * np.rint(severity * steps) * grid.transformer
    grid.impedance[grid.switch] = 1j * np.abs(grid.impedance[grid.switch]).clip(
        max=_SWITCH_PU_PER_MVA * grid.base_mva
    )
    if grid.slack.sum() > 1:
        angles = np.radians(conditions.infeed_deg) * rng.uniform(-1, 1, buses)
        stated = getattr(getattr(grid.network, "electrical", None), "slack_angle", None)
        angles += 0.0 if stated is None else np.nan_to_num(stated)
        grid.infeed_rad = np.where(grid.slack, angles, np.nan)
    elif (~np.isnan(grid.setpoint) & ~grid.slack).any():
        _dispatch(grid)
    return grid


def _dispatch(grid: Grid) -> None:
    """Scale the running units to meet the load, each within its capacity for as long as others have room."""
    known = getattr(getattr(grid.network, "electrical", None), "capacity", None)
    capacity = grid.capacity if known is None else np.maximum(known, grid.generation.real)
    output = grid.generation.real
    running = output > 0
    wanted = (1 + _LOSSES) * grid.load.real.sum() - output[~running].sum()
    for _ in range(5):
        output[running] = np.minimum(output * wanted / output[running].sum(), capacity)[running]
    output[running] *= wanted / output[running].sum()


def _lines_out(model: Grid, count: int, rng: np.random.Generator) -> list[str]:
    closed, parts, out = model.closed.copy(), model.parts().max(), list[str]()
    for branch in rng.permutation(np.flatnonzero(closed & ~model.transformer & ~model.switch)):
        if len(out) == count:
            break
        closed[branch] = False
        if model.parts(closed).max() == parts:
            out.append(model.branches[branch])
        else:
            closed[branch] = True
    return out
