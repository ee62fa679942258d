"""What every small change to a fitted problem would gain, from one factorisation."""

from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats
from topowatch.grid.estimation.block_ldl import Pattern, add_product, clear, invert, selected_inverse
from topowatch.grid.fit import Problem, System, newton_step, usual_variance, wrapped
from topowatch.grid.islands import Connections
from topowatch.inference.compiled import compiled, compiled_step

_LINEARITY = 0.01  # the share of a branch's flow by which a linear outage may be off


class Screen(NamedTuple):
    """Moving a row's value by d changes the log evidence by score * d - information * d^2 / 2."""

    score: Floats  # (rows, 2)
    information: Floats  # (rows, 2)
    fitted: Floats  # (meters, 2): what each meter, present or not, should read
    fitted_variance: Floats
    flow_covariance: Floats  # (branches, 4, 4)
    opening: Floats  # per closed branch: the gain in log evidence from opening it
    outage: Floats  # (branches, 4): the change to its flows that stands for opening it
    loosening: Floats  # per branch: the gain from letting its flows be anything
    through: Floats  # (branches, 2): the information on the P and Q that pass through it


@compiled_step
def _quadratic(matrix: Floats, vector: Floats) -> float:
    total = 0.0
    for i in range(4):
        for j in range(4):
            total += vector[i] * matrix[i, j] * vector[j]
    return total


@compiled_step
def _add_image(out: Floats, scale: float, matrix: Floats, vector: Floats) -> None:
    for i in range(4):
        for j in range(4):
            out[i] += scale * matrix[i, j] * vector[j]


@compiled
def _product(
    out: Floats, scale: float, left: Floats, right: Floats, turn_left: bool, turn_right: bool
) -> None:
    """out += scale * left @ right, with either transposed. One copy of the loop keeps compiling short."""
    add_product(out, scale, left.T if turn_left else left[:, :], right.T if turn_right else right[:, :])


@compiled
def _screen_buses(
    pattern: Pattern, problem: Problem, state: Floats, step: Floats, inverse: Floats, out: Screen
) -> None:
    rows, value, variance = problem.rows, problem.value, problem.variance
    for bus in range(len(state)):
        at = pattern.place[bus]
        for part in range(2):
            fitted, doubt = state[bus, part] + step[at, part], inverse[at, part, part]
            out.fitted[bus, part], out.fitted_variance[bus, part] = fitted, doubt
            for row in (bus, rows.usual_voltage + bus):
                if variance[row, part] < np.inf:
                    weight, residual = 1 / variance[row, part], fitted - value[row, part]
                    out.score[row, part] = weight * (wrapped(residual) if part == 0 else residual)
                    out.information[row, part] = weight * max(1 - weight * doubt, 0.0)
            if not problem.live[bus]:
                continue
            pull, stiffness = step[at, 2 + part], max(-inverse[at, 2 + part, 2 + part], 0.0)
            usual, meter = rows.usual_injection + bus, rows.injection + bus
            expected = usual_variance(problem, state, bus, part)
            gap, joint, share = 0.0, 0.0, 1.0  # the usual value's share of the two
            if variance[meter, part] < np.inf:
                gap = value[meter, part] - value[usual, part]
                joint = 1 / (variance[meter, part] + expected)
                share = variance[meter, part] * joint
            for row, own, lean in ((usual, share, gap * joint), (meter, 1 - share, -gap * joint)):
                out.score[row, part] = lean + own * pull
                out.information[row, part] = joint + own**2 * stiffness
            out.score[rows.leak + bus, part], out.information[rows.leak + bus, part] = pull, stiffness
            spread = share * expected + variance[rows.leak + bus, part]
            out.fitted[meter, part] = value[usual, part] + (1 - share) * gap + spread * pull
            out.fitted_variance[meter, part] = max(spread - spread**2 * stiffness, 0.0)


@compiled
def screen(
    pattern: Pattern, problem: Problem, state: Floats, system: System, links: Connections, typical_flow: float
) -> Screen:
    """`system` is left factorised at `state`."""
    rows, branches = problem.rows, len(problem.series)
    per_row, per_meter = np.zeros((2, rows.stop, 2)), np.zeros((2, rows.usual_voltage, 2))
    out = Screen(
        per_row[0],
        per_row[1],
        per_meter[0],
        per_meter[1],
        np.zeros((branches, 4, 4)),
        np.zeros(branches),
        np.zeros((branches, 4)),
        np.zeros(branches),
        np.zeros((branches, 2)),
    )
    step, _, _ = newton_step(pattern, problem, state, system)
    inverse = selected_inverse(pattern, system.blocks)
    _screen_buses(pattern, problem, state, step, inverse, out)

    # Index 0 is the two ends' states and 1 their multipliers.
    local, moves, feeds = np.empty((2, 2, 4, 4)), np.empty((2, 4, 4)), np.empty((2, 4, 4))
    matrices, vectors = np.empty((7, 4, 4)), np.empty((5, 4))
    information, transfer, moved, fed = matrices[0], matrices[1], matrices[2], matrices[3]
    work, precision, solved = matrices[4], matrices[5], matrices[6]
    flow, pull, drive, unknowns, rest = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    yes, no = branches >= 0, branches < 0  # not literals, which would each be compiled apart
    for branch in range(branches):
        ends = (pattern.place[problem.wiring.source[branch]], pattern.place[problem.wiring.target[branch]])
        passed, spread, weight = system.passed[branch], system.spread[branch], system.weight[branch]
        covariance, outage = out.flow_covariance[branch], out.outage[branch]
        clear(moves[0])
        _product(moves[0], 1.0, passed, system.jacobian[branch], no, no)
        for i in range(4):
            flow[i] = system.flow[branch, i] - system.residual[branch, i]
            for j in range(4):
                moves[1, i, j], feeds[1, i, j] = -spread[i, j], passed[i, j]
                feeds[0, i, j] = moves[0, j, i] * weight[j]
                covariance[i, j], transfer[i, j] = spread[i, j], passed[i, j]
                information[i, j] = weight[i] * passed[i, j]
                one, other = ends[i // 2], ends[j // 2]
                block = inverse[one if one == other else pattern.slot[branch]]
                for a in range(2):
                    for b in range(2):
                        row, column = 2 * a + i % 2, 2 * b + j % 2
                        local[a, b, i, j] = block[row, column] if one >= other else block[column, row]
        _add_image(flow, 1.0, passed, system.residual[branch])
        for a in range(2):
            for i in range(4):
                unknowns[i] = step[ends[i // 2], 2 * a + i % 2]
            _add_image(flow, 1.0, moves[a], unknowns)
            clear(moved)
            clear(fed)
            for b in range(2):
                _product(moved, 1.0, local[a, b], moves[b], no, yes)
                _product(fed, 1.0, local[a, b], feeds[b], no, no)
            _product(covariance, 1.0, moves[a], moved, no, no)
            _product(transfer, -1.0, moves[a], fed, no, no)
            _product(information, -1.0, feeds[a], fed, yes, no)

        size = 0.0
        for i in range(4):
            row, part = rows.flow + 2 * branch + i // 2, i % 2
            out.fitted[row, part], out.fitted_variance[row, part] = flow[i], max(covariance[i, i], 0.0)
            out.score[row, part] = weight[i] * (flow[i] - system.flow[branch, i] + system.residual[branch, i])
            out.information[row, part] = weight[i] * max(1 - weight[i] * covariance[i, i], 0.0)
            pull[i] = out.score[row, part] + unknowns[i]
            size += flow[i] ** 2 / 2
        for k in range(4):
            row, along = rows.error + 2 * branch + k // 2, system.directions[branch, k]
            for i in range(4):
                out.score[row, k % 2] += along[i] * pull[i]
            out.information[row, k % 2] = max(_quadratic(information, along), 0.0)
        for k in range(2):
            out.through[branch, k] = information[k, k] + information[k + 2, k + 2] - 2 * information[k, k + 2]

        slab = size + typical_flow**2
        for i in range(4):
            for j in range(4):
                work[i, j] = slab * information[i, j] + (i == j)
        volume = invert(work, solved)
        out.loosening[branch] = (slab * _quadratic(solved, pull) - volume) / 2
        if problem.series[branch] == 0:
            continue

        # An outage is the change to the flows that, once the grid has answered it, leaves them at zero.
        # A bridge's far side has no answer, and just goes dark.
        far, floor = links.far_end[branch], _LINEARITY**2 * (size + 1e-2 * typical_flow**2)
        for i in range(4):
            rest[i], drive[i] = (0.0 if i // 2 == far else flow[i]), pull[i]
            for j in range(4):
                work[i, j] = covariance[i, j] + problem.reference.covariance[branch, i, j] + floor * (i == j)
                if far >= 0:
                    transfer[i, j] = 1.0 if i == j else 0.0
                    if far in (i // 2, j // 2):
                        work[i, j] = floor * (i == j)
        invert(work, precision)
        clear(fed)
        _product(fed, 1.0, transfer, precision, yes, no)
        _product(information, 1.0, fed, transfer, no, no)
        _add_image(drive, 1.0, fed, rest)
        for i in range(4):
            information[i, i] += 1e-4 / slab
        invert(information, solved)
        _add_image(outage, -1.0, solved, drive)
        out.opening[branch] = (_quadratic(solved, drive) - _quadratic(precision, rest)) / 2
    return out
