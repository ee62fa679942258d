"""Weighted least squares by Gauss-Newton, on Hachtel's augmented matrix, and the evidence for a topology.

With H, W and r the Jacobian, weights and residuals of the measurements, and C, R and c the Jacobian,
variances and residuals of the constraints (each bus's balance, and each branch's equation), a step solves

    K [dx, lambda] = -[H' W r, c],    K = [[H' W H, C'], [C, -R]].

Laplace's method integrates the unknowns out. K0 is K without the meters, whose variances are s:

    -2 log p(meters) = chi-squared + sum(log s) + log |K| - log |K0| + a constant.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch.compiled import compiled
from topowatch.grid.estimation.block_ldl import Pattern, factorise, solve
from topowatch.grid.estimation.blocks import add_pairs, product, transposed
from topowatch.grid.estimation.grid_model import Grid, pairs, phasors
from topowatch.grid.estimation.measurement_model import Model, dependence, derivative, evaluate, unknowns
from topowatch.grid.estimation.topology import Topology

_MOST_STEPS, _LONGEST_STEP = 12, 0.4  # the length is in per unit of voltage
_CONVERGED, _LOST = 1e-4, 0.03
_EXACTLY, _ROUGHLY = 0.5, 0.1  # in chi-squared; and as a share of how far that is behind a rival
_LEAST_SHARE = 0.1  # of a step
_SLOW = 0.7  # a step against the one before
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


NOTHING_REFERRED = Referred(np.empty(0, int), np.empty(0, complex), np.empty((0, 2), int))


class ModelErrors(NamedTuple):
    """Errors that grow as x moves away from a reference."""

    reference: Floats
    impedance: Floats  # per branch, relative
    voltage_dependence: Floats  # (buses, 2): how far an injection may move for a unit of log voltage
    regulation: Floats  # (buses, 2): how far its log voltage may move, for a unit of Q and of log voltage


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
    errors: ModelErrors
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
        """(branches, 2)"""
        variance = np.zeros((len(self.model.closed), 2))
        _add_impedance_errors(variance, self.model.branches.impedance, self.errors, x)
        return variance

    def linearise(self, x: Floats, blocks: Floats | None = None) -> Linearised:
        """It overwrites `blocks`, an earlier factor, if given one. Fresh memory costs more than the sums."""
        grid, variance = self.topology.grid, self.table.variance.copy()
        h, jacobian = evaluate(grid, self.model, x)
        _add_impedance_errors(variance[grid.at.drop[0] :], self.model.branches.impedance, self.errors, x)
        _add_bus_errors(variance[grid.at.schedule[0] :], variance[grid.at.setpoint[0] :], self.errors, x)
        if len(self.referred.rows):  # S = S as read * V / V as read
            power = self.referred.value * self.referred.ratio(self.topology.grid, x)
            self.table.value[self.referred.rows] = pairs(power)
            variance[self.referred.rows] += (
                np.abs(_REFERRAL_ERROR * (power - self.referred.value))[:, None] ** 2
            )
        return self._step(h, jacobian, variance, len(variance), blocks)

    def without(self, rows: Ints, linear: Linearised) -> Linearised:
        variance = linear.variance.copy()
        variance[rows] = np.inf
        return self._step(linear.h, linear.jacobian, variance, len(variance))

    def without_meters(self, linear: Linearised, blocks: Floats | None = None) -> Linearised:
        return self._step(linear.h, linear.jacobian, linear.variance, len(linear.h), blocks)

    def _step(
        self, h: Floats, jacobian: Floats, variance: Floats, rows: int, blocks: Floats | None = None
    ) -> Linearised:
        structure, table = self.structure, self.table
        size = len(structure.pattern.row)
        blocks = np.empty((size, 4, 4)) if blocks is None or len(blocks) < size else blocks[:size]
        gradient, misfit, logs = _assemble(
            structure.terms, structure.cells, structure.ridge, blocks.ravel(), self.constrains,
            h, jacobian, table.quantity[:rows], table.value, variance,
        )  # fmt: skip
        logs += factorise(structure.pattern, blocks)
        step = -gradient
        solve(structure.pattern, blocks, step)
        return Linearised(h, jacobian, variance, blocks, step, misfit + float(np.vdot(gradient, step)), logs)


def estimate_state(
    problem: EstimationProblem, start: Floats, rival: float = math.inf, first: Linearised | None = None
) -> Solution:
    """The further its chi-squared lies above that of a `rival`, the less exactly it is found.

    `first` is the problem linearised at the start, if the caller has that.
    """
    x, place = start.copy(), problem.structure.pattern.place
    impedance = np.abs(problem.model.branches.impedance) * problem.model.closed
    cost = length = math.inf
    share, taken, linear = 1.0, 1.0, first or problem.linearise(x)
    for steps in range(_MOST_STEPS):
        last, linear = linear, problem.linearise(x, linear.factor) if steps else linear
        length, before = _length(linear.step, place, impedance), length
        if not math.isfinite(linear.misfit + linear.log_volume + length):
            return Solution(start, np.inf, -1e30, False)
        if length > _SLOW * before or share < 1:  # the variances can make the steps swing to and fro
            share = _relaxation(taken, last.step, linear.step, place[-1 - problem.topology.grid.buses : -1])
        taken = share / max(1.0, share * length / _LONGEST_STEP)
        _move(x, linear.step, taken, place)
        # The variances depend on x too, so a short step does not show that the evidence has settled.
        moved, cost = abs(linear.misfit + linear.log_volume - cost), linear.misfit + linear.log_volume
        # Nor does a level cost, while the steps are long: it may be about to fall.
        level = moved < _EXACTLY + _ROUGHLY * max(linear.misfit - rival, 0) * (length < _LOST)
        if settled := level or length < _CONVERGED:
            break
    converged = settled or length < _LOST
    misfit = linear.misfit if converged else 2 * abs(linear.misfit) + _DIVERGED
    log_volume = linear.log_volume - problem.without_meters(linear, linear.factor).log_volume
    return Solution(x, misfit, -(misfit + log_volume) / 2, converged)


@compiled
def _length(step: Floats, place: Ints, impedance: Floats) -> float:
    """h is linear in the angles, so only drops and magnitudes count."""
    length, buses = 0.0, (len(step) - len(impedance)) // 2
    for k in range(len(impedance)):
        length = max(length, impedance[k] * abs(step[place[k], 0]), impedance[k] * abs(step[place[k], 1]))
    for node in range(len(step) - 1 - buses, len(step) - 1):
        length = max(length, abs(step[place[node], 1]))
    return length


def _relaxation(share: float, last: Floats, step: Floats, buses: Ints) -> float:
    """Aitken's: having taken the share w of the step a, take w a.(a - b) / |a - b|^2 of the next step b."""
    a, b = last[buses, 1], step[buses, 1]
    along = float(a @ (a - b))
    return min(max(share * along / float((a - b) @ (a - b)), _LEAST_SHARE), 1.0) if along > 0 else 0.5


@compiled
def _move(x: Floats, step: Floats, share: float, place: Ints) -> None:
    for node in range(len(x)):
        for part in range(2 if node < len(x) - 1 else 4):
            x[node, part] += share * step[place[node], part]


@compiled
def _add_impedance_errors(of_drop: Floats, impedance: Complexes, errors: ModelErrors, x: Floats) -> None:
    """Errors in r and x show in the drop, in proportion to the power that has moved."""
    for k, z in enumerate(impedance):
        p2, q2 = (x[k, 0] - errors.reference[k, 0]) ** 2, (x[k, 1] - errors.reference[k, 1]) ** 2
        r2, x2 = z.real**2 + _SKEW * z.imag**2, z.imag**2 + _SKEW * z.real**2
        of_drop[k, 0] += errors.impedance[k] ** 2 * (x2 * p2 + r2 * q2)
        of_drop[k, 1] += errors.impedance[k] ** 2 * (r2 * p2 + x2 * q2)


@compiled
def _add_bus_errors(of_schedule: Floats, of_setpoint: Floats, errors: ModelErrors, x: Floats) -> None:
    """Loads follow their voltage, and a unit may not give the Q that would hold its own."""
    branches, buses = len(errors.impedance), len(errors.regulation)
    for bus in range(buses):
        more_q = x[branches + bus, 1] - errors.reference[branches + bus, 1]
        lift = x[branches + buses + bus, 1] - errors.reference[branches + buses + bus, 1]
        of_setpoint[bus, 1] += (errors.regulation[bus, 0] * more_q + errors.regulation[bus, 1] * lift) ** 2
        for part in range(2):
            of_schedule[bus, part] += (errors.voltage_dependence[bus, part] * lift) ** 2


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
    terms = np.where(terms >= 0, 4 * pattern.place[terms // 4] + terms % 4, -1)

    ridge = np.zeros((size, 4))
    ridge[:leaves, :2] = (_ANY_POWER * grid.scale) ** -2
    ridge[grid.branches : leaves, 2:] = 1.0  # an injection uses only two of its four places
    ridge[leaves:-1, :2] = _ANY_ANGLE_RAD**-2, _ANY_LOG_VOLTAGE**-2
    return Structure(pattern, terms, _cells(pattern.start, pattern.row, terms), ridge)


@compiled
def _cells(start: Ints, rows: Ints, terms: Ints) -> Ints:
    cells = np.full((len(terms), 4, 4), -1, np.int32)
    for q in range(len(terms)):
        for a in range(4):
            for b in range(4):
                row, column = terms[q, a] // 4, terms[q, b] // 4
                if 0 <= column <= row:
                    block = row if row == column else start[column]
                    while rows[block] != row:
                        block += 1
                    cells[q, a, b] = 16 * block + 4 * (terms[q, a] % 4) + terms[q, b] % 4
    return cells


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
    terms: Ints,
    cells: Ints,
    ridge: Floats,
    matrix: Floats,
    constrains: Bools,
    h: Floats,
    jacobian: Floats,
    quantity: Ints,
    value: Floats,
    variance: Floats,
) -> tuple[Floats, float, float]:
    """Fill `matrix` with K's blocks. Returns [H' W r, c], and the last two results of `_weigh`."""
    weight, pull, misfit, logs = _weigh(terms, h, quantity, value, variance)
    gradient = np.zeros(ridge.size)
    matrix.fill(0.0)
    for node in range(len(ridge)):
        for i in range(4):
            matrix[16 * node + 5 * i] = ridge[node, i]
    for q in range(len(terms)):
        first, second = weight[q, 0], weight[q, 1]
        if first + second == 0 and not constrains[q]:
            continue
        for a in range(3):
            if terms[q, a] < 0:
                continue
            own = derivative(jacobian, q, a)
            if first + second > 0:  # H' W r and H' W H
                gradient[terms[q, a]] += own[0] * pull[q, 0] + own[2] * pull[q, 1]
                gradient[terms[q, a] + 1] += own[1] * pull[q, 0] + own[3] * pull[q, 1]
                weighted = own[0] * first, own[2] * second, own[1] * first, own[3] * second
                for b in range(3):
                    if cells[q, a, b] >= 0:
                        add_pairs(matrix, cells[q, a, b], product(weighted, derivative(jacobian, q, b)))
            if constrains[q] and cells[q, 3, a] >= 0:  # C
                add_pairs(matrix, cells[q, 3, a], own)
            if constrains[q] and cells[q, a, 3] >= 0:  # C'
                add_pairs(matrix, cells[q, a, 3], transposed(own))
        if constrains[q]:  # -R and c
            for part in range(2):
                matrix[cells[q, 3, 3] + 5 * part] -= variance[q, part]
                gradient[terms[q, 3] + part] += h[q, part] - value[q, part]
    return gradient.reshape(-1, 4), misfit, logs
