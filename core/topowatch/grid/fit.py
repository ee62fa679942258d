"""The voltages that best explain the rows under one topology, and the evidence for that topology.

Each bus has four unknowns: its angle, its log magnitude, and the multipliers of its P and Q balance. The
errors of a branch's flows are integrated out within the branch. See docs/grid.md for the model.
"""

from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Complexes, Floats
from topowatch.grid.circuits import Rows, Wiring
from topowatch.grid.estimation.block_ldl import Pattern, add_product, clear, factorise, invert, solve
from topowatch.inference.compiled import compiled, compiled_step

_MAX_STEPS, _LONGEST_STEP, _CONVERGED = 12, 0.6, 1e-3
_DIVERGED = 100.0  # added to the misfit: a linearised misfit flatters a topology that has no solution
_TURN_SHARE = 0.5  # an error in resistance turns the admittance by less than one in reactance scales it
_UNBOUND = 1e6  # the variance of a dead bus's balance


class Reference(NamedTuple):
    """The branches before the change; all zero if there is no before. Flows are P and Q at both ends."""

    offset: Floats  # (branches, 4): the flows less what the model gave
    series: Floats  # (branches, 4): the flows through the series admittance
    covariance: Floats  # (branches, 4, 4): of the flows


class Problem(NamedTuple):
    wiring: Wiring
    rows: Rows
    series: Complexes  # 0 for an open branch
    live: Bools
    value: Floats  # (rows, 2)
    variance: Floats  # (rows, 2); infinite where there is no reading
    model_variance: float  # of a branch's admittance, relative
    voltage_dependence: float  # how far, at a guess, power follows a change in voltage
    reference: Reference


class System(NamedTuple):
    """The problem, linearised. Per branch, the four rows are flows and the four columns its ends' states."""

    blocks: Floats
    gradient: Floats  # (buses, 4), in the order of elimination
    flow: Floats  # (branches, 4)
    jacobian: Floats
    directions: Floats  # one row for each of the branch's errors
    spread: Floats  # the covariance of the flows' error, given the flow meters
    passed: Floats  # the share of an error in the flows that the flow meters leave standing
    weight: Floats  # (branches, 4): of the flow meters
    residual: Floats  # (branches, 4)


@compiled
def new_system(pattern: Pattern) -> System:
    vectors, matrices = np.zeros((3, len(pattern.slot), 4)), np.zeros((4, len(pattern.slot), 4, 4))
    return System(
        np.empty((len(pattern.row), 4, 4)),
        np.empty((len(pattern.place), 4)),
        vectors[0],
        matrices[0],
        matrices[1],
        matrices[2],
        matrices[3],
        vectors[1],
        vectors[2],
    )


@compiled_step
def wrapped(angle: float) -> float:
    return angle - 2 * np.pi * float(np.rint(angle / (2 * np.pi)))


@compiled_step
def usual_variance(problem: Problem, state: Floats, bus: int, part: int) -> float:
    """Of a bus's injection about its usual value."""
    row, lift = (
        problem.rows.usual_injection + bus,
        state[bus, 1] - problem.value[problem.rows.usual_voltage + bus, 1],
    )
    return float(
        problem.variance[row, part] + (problem.voltage_dependence * lift * problem.value[row, part]) ** 2
    )


@compiled_step
def _put(out: Floats, near: complex, far: complex) -> None:
    out[0], out[1], out[2], out[3] = near.real, near.imag, far.real, far.imag


@compiled_step
def _add_square(out: Floats, scale: float, near: complex, far: complex) -> None:
    vector = (near.real, near.imag, far.real, far.imag)
    for i in range(4):
        for j in range(4):
            out[i, j] += scale * vector[i] * vector[j]


@compiled
def _linearise_branches(problem: Problem, voltage: Complexes, system: System) -> None:
    """Fill in each branch's flows, their derivatives, and the prior covariance of their error."""
    wiring, reference, variance = problem.wiring, problem.reference, problem.variance
    for branch in range(len(problem.series)):
        flow, jacobian, directions = system.flow[branch], system.jacobian[branch], system.directions[branch]
        spread, source, target = system.spread[branch], wiring.source[branch], wiring.target[branch]
        closed = problem.series[branch] != 0 and problem.live[source]
        for i in range(4):
            flow[i] = 0.0
            for j in range(4):
                jacobian[i, j], directions[i, j] = 0.0, 0.0
                spread[i, j] = 0.0 if closed else reference.covariance[branch, i, j]
        if not closed:
            continue
        near, far, series = (
            voltage[source] / wiring.tap[branch],
            voltage[target],
            np.conj(problem.series[branch]),
        )
        near_square, far_square = near.real**2 + near.imag**2, far.real**2 + far.imag**2
        across = near * np.conj(far)
        near_cross, far_cross = -series * across, -series * np.conj(across)
        near_series, far_series = series * near_square + near_cross, series * far_square + far_cross
        near_leg = np.conj(wiring.legs[branch, 0]) * (voltage[source].real ** 2 + voltage[source].imag ** 2)
        far_leg = np.conj(wiring.legs[branch, 1]) * far_square
        near_lift = 2 * (near_series + near_leg) - near_cross
        _put(flow, near_series + near_leg, far_series + far_leg)
        _put(directions[0], near_series, far_series)
        _put(directions[1], -1j * near_series, -1j * far_series)
        _put(directions[2], near_lift, far_cross)
        _put(directions[3], 1j * near_cross, -1j * far_cross)
        _put(jacobian[:, 3], near_cross, 2 * (far_series + far_leg) - far_cross)
        for i in range(4):
            flow[i] += reference.offset[branch, i]
            jacobian[i, 0], jacobian[i, 1], jacobian[i, 2] = (
                directions[3, i],
                directions[2, i],
                -directions[3, i],
            )
        # An error in the admittance shows only in the flow that was not there before.
        before = reference.series[branch]
        near_new, far_new = (
            near_series - complex(before[0], before[1]),
            far_series - complex(before[2], before[3]),
        )
        _add_square(spread, problem.model_variance, near_new, far_new)
        _add_square(spread, problem.model_variance * _TURN_SHARE**2, 1j * near_new, 1j * far_new)
        if reference.covariance[branch, 0, 0] == 0:
            _add_square(spread, problem.model_variance, near_leg, far_leg)
        for k in range(4):
            size, along = variance[problem.rows.error + 2 * branch + k // 2, k % 2], directions[k]
            if size > 0:
                _add_square(spread, size, complex(along[0], along[1]), complex(along[2], along[3]))


@compiled
def assemble(
    pattern: Pattern, problem: Problem, state: Floats, metered: bool, system: System
) -> tuple[float, float]:
    """Linearise at `state`, with the meters or without. Returns the misfit and log variances so far."""
    rows, value, variance, wiring = problem.rows, problem.value, problem.variance, problem.wiring
    blocks, gradient, place = system.blocks, system.gradient, pattern.place
    blocks.fill(0.0)
    gradient.fill(0.0)
    misfit, logs = 0.0, 0.0
    voltage = np.empty(len(state), np.complex128)
    for bus in range(len(state)):
        size, at = np.exp(state[bus, 1]), place[bus]
        voltage[bus] = complex(size * np.cos(state[bus, 0]), size * np.sin(state[bus, 0]))
        shunt = size * size * np.conj(wiring.bus_shunt[bus])
        for part in range(2):
            for row in (bus, rows.usual_voltage + bus):
                if variance[row, part] < np.inf and (metered or row != bus):
                    residual = state[bus, part] - value[row, part]
                    residual = wrapped(residual) if part == 0 and row == bus else residual
                    blocks[at, part, part] += 1 / variance[row, part]
                    gradient[at, part] += residual / variance[row, part]
                    misfit += residual**2 / variance[row, part]
            mean, spread = value[rows.usual_injection + bus, part], usual_variance(problem, state, bus, part)
            if not problem.live[bus]:
                mean, spread = 0.0, 0.0
            read, noise = value[rows.injection + bus, part], variance[rows.injection + bus, part]
            if metered and noise < np.inf:
                misfit += (read - mean) ** 2 / (spread + noise)
                logs += np.log(spread + noise)
                mean, spread = (
                    (mean * noise + read * spread) / (spread + noise),
                    spread * noise / (spread + noise),
                )
            drawn = shunt.imag if part else shunt.real
            blocks[at, 2 + part, 2 + part] = -(spread + variance[rows.leak + bus, part])
            blocks[at, 2 + part, 1] = blocks[at, 1, 2 + part] = 2 * drawn
            gradient[at, 2 + part] = drawn - mean
            if metered and variance[bus, part] < np.inf:
                logs += np.log(variance[bus, part])
            if not problem.live[bus]:
                blocks[at, 2 + part, 2 + part] = -_UNBOUND

    _linearise_branches(problem, voltage, system)
    work, states, coupled = np.empty((4, 4)), np.empty((4, 4)), np.empty((4, 4))
    pull, balance = np.empty(4), np.empty(4)
    for branch in range(len(problem.series)):
        jacobian, spread, passed = system.jacobian[branch], system.spread[branch], system.passed[branch]
        weight, residuals, flow = system.weight[branch], system.residual[branch], system.flow[branch]
        has_meter = False
        for i in range(4):
            row = rows.flow + 2 * branch + i // 2
            weight[i], residuals[i], pull[i], balance[i] = 0.0, 0.0, 0.0, flow[i]
            if metered and variance[row, i % 2] < np.inf:
                weight[i], residuals[i] = 1 / variance[row, i % 2], flow[i] - value[row, i % 2]
                logs -= np.log(weight[i])
                has_meter = True
            for j in range(4):
                states[i, j], coupled[i, j], passed[i, j] = 0.0, jacobian[i, j], 1.0 if i == j else 0.0
        if has_meter:
            for i in range(4):
                for j in range(4):
                    work[i, j] = passed[i, j] + spread[i, j] * weight[j]
            logs += invert(work, passed)
            clear(work)
            clear(coupled)
            add_product(work, 1.0, passed, spread)
            add_product(coupled, 1.0, passed, jacobian)
            for i in range(4):
                left = 0.0
                for j in range(4):
                    spread[i, j] = (work[i, j] + work[j, i]) / 2
                    left += passed[i, j] * residuals[j]
                balance[i] += left - residuals[i]
                misfit += residuals[i] * weight[i] * left
                for j in range(4):
                    pull[j] += jacobian[i, j] * weight[i] * left
                    for k in range(4):
                        states[j, k] += jacobian[i, j] * weight[i] * coupled[i, k]
        ends = (place[wiring.source[branch]], place[wiring.target[branch]])
        for one in range(2):
            for i in range(2):
                gradient[ends[one], i] += pull[2 * one + i]
                gradient[ends[one], 2 + i] += balance[2 * one + i]
            for other in range(2):
                if ends[one] >= ends[other]:
                    block = blocks[ends[one] if one == other else pattern.slot[branch]]
                    for i in range(2):
                        for j in range(2):
                            a, b = 2 * one + i, 2 * other + j
                            block[i, j] += states[a, b]
                            block[2 + i, j] += coupled[a, b]
                            block[i, 2 + j] += coupled[b, a]
                            block[2 + i, 2 + j] -= spread[a, b]
    return misfit, logs


@compiled
def newton_step(
    pattern: Pattern, problem: Problem, state: Floats, system: System
) -> tuple[Floats, float, float]:
    """The step and multipliers, in the order of elimination; the misfit after it; and the log variances."""
    misfit, logs = assemble(pattern, problem, state, state.size > 0, system)
    logs += factorise(pattern, system.blocks)
    step = np.empty(system.gradient.shape)
    for at in range(len(step)):
        for i in range(4):
            step[at, i] = -system.gradient[at, i]
    solve(pattern, system.blocks, step)
    for at in range(len(step)):
        for i in range(4):
            misfit += system.gradient[at, i] * step[at, i]
    return step, misfit, logs


@compiled
def settle(pattern: Pattern, problem: Problem, start: Floats, system: System) -> tuple[Floats, float, float]:
    """The fitted state, its misfit (chi-squared), and the log density of the meters up to a constant."""
    state = start.copy()
    misfit, logs, longest = 0.0, 0.0, 0.0
    for _ in range(_MAX_STEPS):
        step, misfit, logs = newton_step(pattern, problem, state, system)
        longest = 0.0
        for at in range(len(step)):
            longest = max(longest, abs(step[at, 0]), 2 * abs(step[at, 1]))
        if not np.isfinite(misfit + logs + longest):
            return start.copy(), 1e30, -1e30
        for bus in range(len(state)):
            for part in range(2):
                state[bus, part] += step[pattern.place[bus], part] / max(1.0, longest / _LONGEST_STEP)
        if longest < _CONVERGED:
            break
    if longest > 20 * _CONVERGED:
        misfit = 2 * abs(misfit) + _DIVERGED
    # The other rows are a prior on the injections, whose volume in voltages depends on the topology.
    assemble(pattern, problem, state, state.size < 0, system)
    return state, misfit, -(misfit + logs - factorise(pattern, system.blocks)) / 2
