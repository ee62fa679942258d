"""The measurement function h(x), and its Jacobian.

The unknowns x are each bus's voltage and injection, the power through each branch, and four levels of the
whole system. Every branch is in impedance form, so a breaker is only a branch whose impedance is nought.
"""

from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch.compiled import compiled, compiled_step
from topowatch.grid.estimation.blocks import Pairs
from topowatch.grid.estimation.grid_model import Grid, Quantities
from topowatch.grid.estimation.topology import Branches


class Unknowns(NamedTuple):
    """Views of x, whose rows are the nodes of the solver's graph, with four numbers each.

    The last two of a branch are the multipliers of its equation, and those of a bus of its power balance.
    """

    series: Floats  # per branch: P and Q
    injection: Floats  # per bus: P and Q
    voltage: Floats  # per bus: angle and log magnitude
    levels: Floats  # as `Quantities.levels`


class Model(NamedTuple):
    branches: Branches
    closed: Bools  # per branch: it is closed, and energised
    shunt: Complexes  # per bus
    loading: Floats  # (buses, 2, 4): the change in its P and Q for a unit of each level


def unknowns(grid: Grid, x: Floats) -> Unknowns:
    first, second = grid.branches, grid.branches + grid.buses
    return Unknowns(x[:first, :2], x[first:second, :2], x[second:-1, :2], x[-1])


def dependence(grid: Grid, ends: Ints) -> Ints:
    """(quantities, 4): the pairs of unknowns that each depends on, then the multipliers that it acts through.

    A pair goes by its place in the flattened x, and -1 is none. The Jacobian's six columns are in this order.
    """
    at, branch = grid.at, 4 * np.arange(grid.branches)
    injection = 4 * (grid.branches + np.arange(grid.buses))
    bus, system = injection + 4 * grid.buses, 4 * (grid.branches + 2 * grid.buses)
    source, target = bus[ends.T]
    terms = np.full((grid.quantities, 4), -1)
    for quantity, depends in (
        (at.voltage, (bus,)),
        (at.injection, (injection,)),
        (at.flow[::2], (branch, source, target, source + 2)),
        (at.flow[1::2], (branch, source, target, target + 2)),
        (at.setpoint, (bus, system + 2)),
        (at.schedule, (injection, system, system + 2)),
        (at.balance, (bus, injection, -1, bus + 2)),
        (at.series, (branch, -1, -1, branch + 2)),
        (at.drop, (branch, source, target, branch + 2)),
        (at.levels, (system + np.array([0, 2]),)),
    ):
        for term, place in enumerate(depends):
            terms[quantity, term] = place
    return terms


@compiled_step
def derivative(jacobian: Floats, quantity: int, term: int) -> Pairs:
    """By one of its `dependence`'s pairs. The last stands for its multipliers themselves."""
    if term == 3:
        return 1.0, 0.0, 0.0, 1.0
    first, second = jacobian[quantity, 0], jacobian[quantity, 1]
    return first[2 * term], first[2 * term + 1], second[2 * term], second[2 * term + 1]


@compiled_step
def _power(out: Floats, value: complex) -> None:
    out[0], out[1] = value.real, value.imag


@compiled_step
def _log_voltage(out: Floats, value: complex) -> None:
    out[0], out[1] = value.imag, value.real


@compiled
def evaluate_branches(at: Quantities, model: Model, x: Unknowns, h: Floats, jacobian: Floats) -> None:
    """A branch is an ideal transformer t at its source s, then a pi section with series impedance z.

    With U = V_s / t, and S the power into z at that side:

        flow at the source = S + conj(y_s) |V_s|^2
        flow at the target = -S + z |S|^2 / |U|^2 + conj(y_t) |V_t|^2
        drop               = log V_t - log U - log(1 - z conj(S) / |U|^2)
    """
    branches = model.branches
    for k in range(len(branches.source)):
        s, t, z = branches.source[k], branches.target[k], branches.impedance[k]
        power = complex(x.series[k, 0], x.series[k, 1])
        log_u = complex(x.voltage[s, 1], x.voltage[s, 0]) - branches.log_tap[k]
        per_u2 = np.exp(-2 * log_u.real)
        source_leg = np.conj(branches.legs[k, 0]) * np.exp(2 * x.voltage[s, 1])
        target_leg = np.conj(branches.legs[k, 1]) * np.exp(2 * x.voltage[t, 1])
        lossy = z * per_u2 if model.closed[k] else 0j
        loss, ratio = lossy * (power.real**2 + power.imag**2), 1 - lossy * np.conj(power)

        q = at.series[k]
        _power(h[q], power)
        jacobian[q, 0, 0] = jacobian[q, 1, 1] = 1.0

        q = at.flow[2 * k]
        _power(h[q], power + source_leg)
        jacobian[q, 0, 0] = jacobian[q, 1, 1] = 1.0
        _power(jacobian[q, :, 3], 2 * source_leg)

        q = at.flow[2 * k + 1]
        _power(h[q], loss - power + target_leg)
        _power(jacobian[q, :, 0], 2 * lossy * power.real - 1)
        _power(jacobian[q, :, 1], 2 * lossy * power.imag - 1j)
        _power(jacobian[q, :, 3], -2 * loss)
        _power(jacobian[q, :, 5], 2 * target_leg)

        q, size = at.drop[k], ratio.real**2 + ratio.imag**2
        log_ratio = complex(np.log(size) / 2, np.arctan2(ratio.imag, ratio.real))
        _log_voltage(h[q], complex(x.voltage[t, 1], x.voltage[t, 0]) - log_u - log_ratio)
        slope = z * per_u2 * np.conj(ratio) * (1 / size)
        _log_voltage(jacobian[q, :, 0], slope)
        _log_voltage(jacobian[q, :, 1], -1j * slope)
        _log_voltage(jacobian[q, :, 3], -1 - 2 * slope * np.conj(power))
        jacobian[q, 0, 2], jacobian[q, 0, 4], jacobian[q, 1, 5] = -1.0, 1.0, 1.0


@compiled
def evaluate_buses(at: Quantities, model: Model, x: Unknowns, h: Floats, jacobian: Floats) -> None:
    """With u a bus's injection, y its shunt and a the system's levels:

    setpoint = log V - a_voltage
    schedule = u - loading a
    balance  = conj(y) |V|^2 - u, to which the solver adds the flows into the bus's branches
    """
    for bus in range(len(model.shunt)):
        drawn = np.conj(model.shunt[bus]) * np.exp(2 * x.voltage[bus, 1])
        voltage, injection, balance = at.voltage[bus], at.injection[bus], at.balance[bus]
        setpoint, schedule = at.setpoint[bus], at.schedule[bus]
        _power(h[balance], drawn)
        _power(jacobian[balance, :, 1], 2 * drawn)
        for part in range(2):
            h[voltage, part] = h[setpoint, part] = x.voltage[bus, part]
            h[injection, part] = h[schedule, part] = x.injection[bus, part]
            h[balance, part] -= x.injection[bus, part]
            jacobian[voltage, part, part] = jacobian[setpoint, part, part] = 1.0
            jacobian[injection, part, part] = jacobian[schedule, part, part] = 1.0
            jacobian[balance, part, 2 + part] = -1.0
            for level in range(4):
                h[schedule, part] -= model.loading[bus, part, level] * x.levels[level]
                jacobian[schedule, part, 2 + level] = -model.loading[bus, part, level]
        h[setpoint, 1] -= x.levels[3]
        jacobian[setpoint, 1, 3] = -1.0
    for level in range(4):
        h[at.levels[level // 2], level & 1] = x.levels[level]
        jacobian[at.levels[level // 2], level & 1, level & 1] = 1.0


def evaluate(grid: Grid, model: Model, x: Floats) -> tuple[Floats, Floats]:
    """h as (quantities, 2), and its Jacobian as (quantities, 2, 6)."""
    h, jacobian = np.empty((grid.quantities, 2)), np.zeros((grid.quantities, 2, 6))
    views = unknowns(grid, x)
    evaluate_branches(grid.at, model, views, h, jacobian)
    evaluate_buses(grid.at, model, views, h, jacobian)
    return h, jacobian
