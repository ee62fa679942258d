"""Weighted least squares by Gauss-Newton, on Hachtel's augmented matrix, and the evidence for a topology.

With H, W and r the Jacobian, weights and residuals of the measurements, and C, R and c the Jacobian,
variances and residuals of the constraints (each bus's balance, and each branch's equation), a step solves

    K [dx, lambda] = -[H' W r, c],    K = [[H' W H, C'], [C, -R]].

Laplace's method integrates the unknowns out. K0 is K without the meters, whose variances are s:

    -2 log p(meters) = chi-squared + sum(log s) + log |K| - log |K0| + a constant.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch.grid.estimation.block_ldl import Pattern, factorise, solve
from topowatch.grid.estimation.grid_model import Grid, pairs, phasors
from topowatch.grid.estimation.measurement_model import Model, dependence, evaluate, unknowns
from topowatch.grid.estimation.topology import Topology
from topowatch.inference.compiled import compiled

_MOST_STEPS, _LONGEST_STEP = 12, 0.4  # the length is in per unit of voltage
_CONVERGED, _LOST = 2e-3, 0.03
_SKEW = 0.15  # the share of an error's variance in x that falls on r, and the reverse
_REFERRAL_ERROR = 0.1
_DIVERGED = 100.0  # added to chi-squared: a linearised one flatters a topology that has no solution
# These spreads only keep K regular where nothing is known, such as the angle that all buses share.
_ANY_ANGLE_RAD, _ANY_LOG_VOLTAGE, _ANY_POWER = 10.0, 1.0, 300.0  # the last in typical injections


class Table(NamedTuple):
    """The measurements: first a pseudo-measurement for each quantity, and then the meters."""

    quantity: Ints
    value: Floats  # (rows, 2)
    variance: Floats  # (rows, 2); infinite where there is none


class Referred(NamedTuple):
    """Powers that were worked out from a current and the voltage of another busbar than the current's own."""

    rows: Ints
    value: Complexes
    buses: Ints  # (rows, 2): the current's, and the voltage's

    def ratio(self, grid: Grid, x: Floats) -> Complexes:
        own, other = phasors(unknowns(grid, x).voltage[self.buses]).T
        return own / other


class Structure(NamedTuple):
    """Where each quantity's derivatives go in K."""

    pattern: Pattern
    terms: Ints  # (quantities, 4): as `dependence` gives them, in the order of elimination
    cells: Ints  # (quantities, 4, 4): for two terms, their first cell in K's blocks; -1 above the diagonal
    ridge: Floats  # (nodes, 4)


class Linearised(NamedTuple):
    h: Floats
    jacobian: Floats
    variance: Floats  # of each row, with the errors that depend on x
    factor: Floats
    step: Floats  # (nodes, 4), in the order of elimination
    misfit: float  # chi-squared, after the step
    log_volume: float  # sum(log s) + log |K|


class Solution(NamedTuple):
    x: Floats
    misfit: float
    log_evidence: float
    converged: bool


@dataclass(frozen=True, eq=False)
class EstimationProblem:
    topology: Topology
    model: Model
    table: Table
    reference: Floats  # the x from which the next two errors grow
    impedance_error: Floats  # per branch, relative
    voltage_dependence: Floats  # (buses, 2): how far an injection may move for a unit of log voltage
    referred: Referred

    @cached_property
    def structure(self) -> Structure:
        return _structure(self.topology.grid, self.topology.ends.tobytes())

    @cached_property
    def constrains(self) -> Bools:
        """Per quantity: whether its pseudo-measurement is a constraint, or part of one."""
        grid, closed = self.topology.grid, self.model.closed
        constrains = np.zeros(grid.quantities, bool)
        constrains[grid.at.flow] = constrains[grid.at.balance] = True
        constrains[grid.at.drop], constrains[grid.at.series] = closed, ~closed
        return constrains

    def impedance_variance(self, x: Floats) -> Floats:
        """(branches, 2). Errors in r and x show in the drop, in proportion to the power S that has moved."""
        branches, z = len(self.model.closed), self.model.branches.impedance
        p2, q2 = ((x[:branches, :2] - self.reference[:branches, :2]) ** 2).T
        r2, x2 = z.real**2 + _SKEW * z.imag**2, z.imag**2 + _SKEW * z.real**2
        return (self.impedance_error**2 * np.array([x2 * p2 + r2 * q2, r2 * p2 + x2 * q2])).T

    def variance(self, x: Floats) -> Floats:
        grid, variance = self.topology.grid, self.table.variance.copy()
        lift = unknowns(grid, x).voltage[:, 1:] - unknowns(grid, self.reference).voltage[:, 1:]
        variance[_span(grid.at.drop)] += self.impedance_variance(x)
        variance[_span(grid.at.schedule)] += (self.voltage_dependence * lift) ** 2
        return variance

    def linearise(self, x: Floats) -> Linearised:
        (h, jacobian), variance = evaluate(self.topology.grid, self.model, x), self.variance(x)
        if len(self.referred.rows):  # S = S as read * V / V as read
            power = self.referred.value * self.referred.ratio(self.topology.grid, x)
            self.table.value[self.referred.rows] = pairs(power)
            variance[self.referred.rows] += (
                np.abs(_REFERRAL_ERROR * (power - self.referred.value))[:, None] ** 2
            )
        return self._step(h, jacobian, variance, len(variance))

    def without(self, rows: Ints, linear: Linearised) -> Linearised:
        variance = linear.variance.copy()
        variance[rows] = np.inf
        return self._step(linear.h, linear.jacobian, variance, len(variance))

    def without_meters(self, linear: Linearised) -> Linearised:
        return self._step(linear.h, linear.jacobian, linear.variance, len(linear.h))

    def _step(self, h: Floats, jacobian: Floats, variance: Floats, rows: int) -> Linearised:
        structure, table = self.structure, self.table
        weight, pull, misfit, logs = _weigh(structure.terms, h, table.quantity[:rows], table.value, variance)
        blocks, gradient = np.zeros((len(structure.pattern.row), 4, 4)), np.zeros(structure.ridge.shape)
        _assemble(
            structure, jacobian, weight, pull, self.constrains, h - table.value[: len(h)], variance,
            blocks.ravel(), gradient.ravel(),
        )  # fmt: skip
        logs += factorise(structure.pattern, blocks)
        step = -gradient
        solve(structure.pattern, blocks, step)
        return Linearised(h, jacobian, variance, blocks, step, misfit + float(np.vdot(gradient, step)), logs)


def estimate_state(problem: EstimationProblem, start: Floats) -> Solution:
    grid, x, place = problem.topology.grid, start.copy(), problem.structure.pattern.place
    impedance = np.abs(problem.model.branches.impedance) * problem.model.closed
    for count in range(_MOST_STEPS):
        linear = problem.linearise(x)
        step = linear.step[place]
        moved = unknowns(grid, step)
        # h is linear in the angles, so only the drops and the magnitudes limit a step.
        length = max(np.abs(moved.series * impedance[:, None]).max(), np.abs(moved.voltage[:, 1]).max())
        if not np.isfinite(linear.misfit + linear.log_volume + length):
            return Solution(start, np.inf, -1e30, False)
        x += step / max(1.0, length / _LONGEST_STEP)
        x[:-1, 2:] = 0.0
        if length < (_CONVERGED if count else _CONVERGED / 10):  # the variances depend on x too
            break
    misfit = linear.misfit if length < _LOST else 2 * abs(linear.misfit) + _DIVERGED
    log_volume = linear.log_volume - problem.without_meters(linear).log_volume
    return Solution(x, misfit, -(misfit + log_volume) / 2, length < _LOST)


def _span(quantities: Ints) -> slice:
    return slice(quantities[0], quantities[-1] + 1)


@lru_cache(maxsize=8)
def _structure(grid: Grid, packed_ends: bytes) -> Structure:
    """Branches and injections are eliminated first, which leaves the admittance matrix's pattern."""
    ends, leaves = np.frombuffer(packed_ends, np.int64).reshape(-1, 2), grid.branches + grid.buses
    size, buses = leaves + grid.buses + 1, Pattern.of(grid.buses, ends[:, 0], ends[:, 1])
    bus = leaves + buses.place
    below = leaves + np.repeat(np.arange(grid.buses), np.diff(buses.start)), leaves + buses.row[grid.buses :]
    keys = np.concatenate(
        [
            (np.arange(grid.branches)[:, None] * size + bus[ends]).ravel(),
            np.arange(grid.branches, leaves) * size + bus,
            below[0] * size + below[1],
            np.arange(grid.branches, size - 1) * size + size - 1,  # the system's levels come last
        ]
    )
    pattern = Pattern.from_keys(np.r_[np.arange(leaves), bus, size - 1], np.sort(keys))

    terms = dependence(grid, ends)
    turn, offset = pattern.place[terms // 4], terms % 4
    row, column = turn[:, :, None], turn[:, None]
    stored = (terms[:, :, None] >= 0) & (terms[:, None] >= 0) & (row >= column)
    cells = np.full(stored.shape, -1, np.int32)
    row, column, within = (
        np.broadcast_to(part, stored.shape)[stored]
        for part in (row, column, 4 * offset[:, :, None] + offset[:, None])
    )
    cells[stored] = 16 * pattern.find(row, column) + within

    ridge = np.zeros((size, 4))
    ridge[:leaves, :2] = (_ANY_POWER * grid.scale) ** -2
    ridge[grid.branches : leaves, 2:] = 1.0  # an injection uses only two of its four places
    ridge[leaves:-1, :2] = _ANY_ANGLE_RAD**-2, _ANY_LOG_VOLTAGE**-2
    return Structure(pattern, np.where(terms >= 0, 4 * turn + offset, -1), cells, ridge)


@compiled
def _weigh(
    terms: Ints, h: Floats, quantity: Ints, value: Floats, variance: Floats
) -> tuple[Floats, Floats, float, float]:
    """Each quantity's sum of W and of W r; the sum of W r^2; and the meters' sum(log s)."""
    weight, pull, misfit, logs = np.zeros(h.shape), np.zeros(h.shape), 0.0, 0.0
    for row in range(len(quantity)):
        q, is_meter = quantity[row], row >= len(h)
        if is_meter or terms[q, 3] < 0:
            for part in range(2):
                if variance[row, part] < np.inf:
                    residual = h[q, part] - value[row, part]
                    weight[q, part] += 1 / variance[row, part]
                    pull[q, part] += residual / variance[row, part]
                    misfit += residual**2 / variance[row, part]
                    if is_meter:
                        logs += np.log(variance[row, part])
    return weight, pull, misfit, logs


@compiled
def _assemble(
    structure: Structure,
    jacobian: Floats,
    weight: Floats,
    pull: Floats,
    constrains: Bools,
    mismatch: Floats,
    variance: Floats,
    matrix: Floats,
    gradient: Floats,
) -> None:
    terms, cells = structure.terms, structure.cells
    for node in range(len(structure.ridge)):
        for i in range(4):
            matrix[16 * node + 5 * i] = structure.ridge[node, i]
    for q in range(len(terms)):
        first, second = weight[q, 0], weight[q, 1]
        for a in range(3):
            if terms[q, a] < 0:
                continue
            for i in range(2):
                one, other = jacobian[q, 0, 2 * a + i], jacobian[q, 1, 2 * a + i]
                if first + second > 0:  # H' W H and H' W r
                    gradient[terms[q, a] + i] += one * pull[q, 0] + other * pull[q, 1]
                    for b in range(3):
                        if cells[q, a, b] >= 0:
                            for j in range(2):
                                matrix[cells[q, a, b] + 4 * i + j] += (
                                    one * first * jacobian[q, 0, 2 * b + j]
                                    + other * second * jacobian[q, 1, 2 * b + j]
                                )
                if constrains[q] and cells[q, 3, a] >= 0:  # C
                    matrix[cells[q, 3, a] + i] += one
                    matrix[cells[q, 3, a] + 4 + i] += other
                if constrains[q] and cells[q, a, 3] >= 0:  # C'
                    matrix[cells[q, a, 3] + 4 * i] += one
                    matrix[cells[q, a, 3] + 4 * i + 1] += other
        if constrains[q]:  # -R and c
            for part in range(2):
                matrix[cells[q, 3, 3] + 5 * part] -= variance[q, part]
                gradient[terms[q, 3] + part] += mismatch[q, part]
