"""Residual analysis: from one factorisation, what any small change to the problem would do to the evidence.

For a row with variance s whose quantity is estimated with covariance P, the bad-data test uses

    score g = (value - fitted) / s,    information M = 1 / s - P / s^2,

so that g / sqrt(M) is the row's normalised residual. For a constraint, g is minus its Lagrange multiplier.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from topowatch.arrays import Bools, Floats, Ints
from topowatch.compiled import compiled
from topowatch.grid.estimation.block_ldl import selected_inverse, solve
from topowatch.grid.estimation.blocks import add_pairs, invert, product, transposed
from topowatch.grid.estimation.least_squares import EstimationProblem, Linearised, Structure
from topowatch.grid.estimation.measurement_model import derivative


class Switching(NamedTuple):
    """Per branch: the effect of opening it if it is closed, or of closing it if it is open."""

    misfit: Floats  # the rise in chi-squared
    log_volume: Floats  # the rise in log |K|
    forcing: Floats  # (branches, 4): G^-1 y, whose first two are the voltage or power that is let loose


@dataclass(frozen=True, eq=False)
class Sensitivities:
    problem: EstimationProblem
    linear: Linearised

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        structure, linear = self.problem.structure, self.linear
        inverse = selected_inverse(structure.pattern, linear.factor)
        return _moments(structure, linear.h, linear.jacobian, linear.step.ravel(), inverse.ravel())

    @property
    def fitted(self) -> Floats:
        """(quantities, 2)"""
        return self._moments[0][:, 2:]

    @property
    def covariance(self) -> Floats:
        """(quantities, 2, 2)"""
        return self._moments[1][:, 2:, 2:]

    @cached_property
    def fitted_variance(self) -> Floats:
        return np.maximum(np.diagonal(self.covariance, axis1=1, axis2=2), 0)

    @cached_property
    def residuals(self) -> tuple[Floats, Floats]:
        """Each row's score, as (rows, 2), and its information, as (rows, 2, 2)."""
        problem, table = self.problem, self.problem.table
        terms, variance = problem.structure.terms, self.linear.variance
        return _residuals(terms, problem.constrains, table.quantity, table.value, variance, *self._moments)

    def squared_residuals(self, rows: Ints) -> Floats:
        """The bad-data statistic g' M^-1 g: by how much chi-squared would fall without the row."""
        score, information = (part[rows] for part in self.residuals)
        # A critical measurement, which nothing checks, has no information and no residual.
        diagonal = np.diagonal(information, axis1=1, axis2=2) + 1e-7 / self.linear.variance[rows] + 1e-30
        normalised = score / np.sqrt(diagonal)
        correlation = (information[:, 0, 1] / np.sqrt(diagonal.prod(axis=1))).clip(-0.999, 0.999)
        return ((normalised**2).sum(axis=1) - 2 * correlation * normalised.prod(axis=1)) / (
            1 - correlation**2
        )

    def gain_from_variance(self, rows: Ints, added: Floats) -> Floats:
        """The rise in log evidence if a row's variances rose by S: (g' (S^-1 + M)^-1 g - log |1 + S M|) / 2.

        `added` is (sizes, rows, 2), and the result (sizes, rows).
        """
        return _variance_gains(*self.residuals, rows, np.ascontiguousarray(added, float))

    def gain_from_shift(self, rows: Ints, shift: Floats, added: Floats) -> Floats:
        """The same if its value also moved by d, which first gives -d' g - d' M d / 2."""
        score, information = (part[rows] for part in self.residuals)
        pushed = np.einsum("rij,rj->ri", information, shift)
        rest = _variance_gains(
            score + pushed, information, np.arange(len(rows)), np.ascontiguousarray(added[None])
        )
        return rest[0] - np.einsum("ri,ri->r", shift, score + pushed / 2)

    @cached_property
    def switching(self) -> Switching:
        """Switching lets a branch's equation go, so its multiplier becomes 0, and imposes the other equation.

        With y those two residuals and G their block of K^-1, chi-squared rises by y' G^-1 y.
        """
        table, (means, blocks) = self.problem.table, self._moments
        other = self._other_equation
        y, block = means[other], blocks[other]
        y[:, 2:] -= table.value[other]
        # Impedances have errors, and a branch's charging goes with it.
        variance = self.linear.variance[other] + (self.problem.errors.impedance[:, None] * y[:, 2:]) ** 2
        variance[:, 1] += (
            self.problem.model.closed * np.abs(self.problem.model.branches.legs).mean(axis=1) ** 2
        )
        block[:, [2, 3], [2, 3]] += variance
        return Switching(*bordered(y, block))

    def gain_from_holding(self, series: Floats) -> Floats:
        """Per closed branch: the gain if its equation went, and its power were as given."""
        rows, (means, blocks) = self.problem.topology.grid.at.series, self._moments
        y, block = means[rows], blocks[rows]
        y[:, 2:] -= series
        block[:, [2, 3], [2, 3]] += 1e-12
        return np.nan_to_num(-bordered(y, block)[0] / 2)

    def response_to_switching(self, branch: int, forcing: Floats) -> Floats:
        """(quantities, 2): how far each estimate would move."""
        return -self._change(self._solved(self._other_equation[branch], forcing))

    def linear_scores(self, rows: Ints, constraints: Ints) -> Callable[[Floats], Floats]:
        """A function from a change in these rows' values to the change in these constraints' scores."""
        structure, quantity = self.problem.structure, self.problem.table.quantity[rows]
        terms = structure.terms[quantity, :3]
        weighted = self.linear.jacobian[quantity] / self.linear.variance[rows][:, :, None]
        places = np.repeat(terms.clip(0), 2, axis=1) + np.tile([0, 1], 3)
        cells = np.broadcast_arrays(places[:, None], np.arange(2 * len(rows)).reshape(-1, 2, 1))
        load = csr_array(
            (weighted.ravel(), (cells[0].ravel(), cells[1].ravel())),
            shape=(structure.ridge.size, 2 * len(rows)),
        )
        multipliers = structure.terms[constraints, 3:] + np.arange(2)

        def scores(change: Floats) -> Floats:
            vector = load @ change.ravel()
            solve(structure.pattern, self.linear.factor, vector.reshape(-1, 4))
            return -vector[multipliers]

        return scores

    def covariance_with(self, quantity: int, part: int) -> Floats:
        """(quantities, 2)"""
        return self._change(self._solved(quantity, np.eye(4)[2 + part]))

    def joint(self, quantities: Ints) -> tuple[Floats, Floats]:
        """Their multipliers and values, as (n, 4), and those numbers' part of K^-1, as (n, 4, n, 4)."""
        terms, jacobian = self.problem.structure.terms[quantities], self.linear.jacobian[quantities]
        solved = np.array([self._solved(q, unit) for q in quantities.tolist() for unit in np.eye(4)])
        pairs = np.where(terms[:, :, None] >= 0, solved[:, terms[:, :, None] + np.arange(2)], 0)
        values = np.einsum("npj,cnj->cnp", jacobian, pairs[:, :, :3].reshape(len(solved), -1, 6))
        block = np.concatenate([pairs[:, :, 3], values], axis=2)
        return self._moments[0][quantities], block.reshape(len(terms), 4, len(terms), 4)

    @cached_property
    def _other_equation(self) -> Ints:
        at = self.problem.topology.grid.at
        return np.where(self.problem.model.closed, at.series, at.drop)

    def _solved(self, quantity: int, forcing: Floats) -> Floats:
        """K^-1 times a load on one quantity's multipliers and on its value."""
        structure = self.problem.structure
        vector = np.zeros(structure.ridge.size)
        loads = np.append(forcing[2:] @ self.linear.jacobian[quantity], forcing[:2]).reshape(4, 2)
        for place, load in zip(structure.terms[quantity].tolist(), loads, strict=True):
            if place >= 0:
                vector[place : place + 2] += load
        solve(structure.pattern, self.linear.factor, vector.reshape(-1, 4))
        return vector

    def _change(self, step: Floats) -> Floats:
        return _directional(self.problem.structure.terms, self.linear.jacobian, step)


@compiled
def bordered(y: Floats, block: Floats) -> tuple[Floats, Floats, Floats]:
    """y' G^-1 y, log |G| and G^-1 y, for many 4 x 4 systems."""
    misfit, log_volume, forcing = np.zeros(len(y)), np.empty(len(y)), np.zeros(y.shape)
    inverse = np.empty((4, 4))
    for k in range(len(y)):
        log_volume[k] = invert(block[k], inverse)
        for i in range(4):
            for j in range(4):
                forcing[k, i] += inverse[i, j] * y[k, j]
            misfit[k] += y[k, i] * forcing[k, i]
    return misfit, log_volume, forcing


@compiled
def _directional(terms: Ints, jacobian: Floats, step: Floats) -> Floats:
    change = np.zeros((len(terms), 2))
    for q in range(len(terms)):
        for column in range(6):
            if terms[q, column // 2] >= 0:
                for part in range(2):
                    change[q, part] += jacobian[q, part, column] * step[terms[q, column // 2] + (column & 1)]
    return change


@compiled
def _moments(
    structure: Structure, h: Floats, jacobian: Floats, step: Floats, inverse: Floats
) -> tuple[Floats, Floats]:
    """For each quantity: its multipliers and its value after the step, and their 4 x 4 block of K^-1."""
    terms, cells = structure.terms, structure.cells
    means, flat, change = np.zeros((len(h), 4)), np.zeros(16 * len(h)), _directional(terms, jacobian, step)
    for q in range(len(h)):
        for part in range(2):
            means[q, 2 + part] = h[q, part] + change[q, part]
            if terms[q, 3] >= 0:
                means[q, part] = step[terms[q, 3] + part]
        for a in range(4):
            for b in range(4):
                cell = cells[q, a, b]
                if cell < 0:
                    continue
                stored = inverse[cell], inverse[cell + 1], inverse[cell + 4], inverse[cell + 5]
                left, right = derivative(jacobian, q, a), derivative(jacobian, q, b)
                share = product(product(left, stored), transposed(right))
                row, column = 2 * (a < 3), 2 * (b < 3)
                add_pairs(flat, 16 * q + 4 * row + column, share)
                if cells[q, b, a] < 0:  # only one of the two blocks is stored
                    add_pairs(flat, 16 * q + 4 * column + row, transposed(share))
    return means, flat.reshape(-1, 4, 4)


@compiled
def _residuals(
    terms: Ints,
    constrains: Bools,
    quantity: Ints,
    value: Floats,
    variance: Floats,
    means: Floats,
    blocks: Floats,
) -> tuple[Floats, Floats]:
    score, information = np.zeros(value.shape), np.zeros((len(value), 2, 2))
    for row in range(len(value)):
        q = quantity[row]
        for i in range(2):
            if row >= len(terms) or terms[q, 3] < 0:
                if variance[row, i] < np.inf:
                    score[row, i] = (value[row, i] - means[q, 2 + i]) / variance[row, i]
                    for j in range(2):
                        information[row, i, j] = (
                            -blocks[q, 2 + i, 2 + j] / variance[row, i] / variance[row, j]
                        )
                    information[row, i, i] = max(information[row, i, i] + 1 / variance[row, i], 0.0)
            elif constrains[q]:
                score[row, i] = -means[q, i]
                for j in range(2):
                    information[row, i, j] = -blocks[q, i, j]
    return score, information


@compiled
def _variance_gains(score: Floats, information: Floats, rows: Ints, added: Floats) -> Floats:
    gains = np.empty(added.shape[:2])
    for size in range(len(added)):
        for k in range(len(rows)):
            s, t, g, m = added[size, k, 0], added[size, k, 1], score[rows[k]], information[rows[k]]
            first, second = 1 + s * m[0, 0], 1 + t * m[1, 1]
            volume = first * second - s * t * m[0, 1] ** 2
            explained = s * second * g[0] ** 2 + t * first * g[1] ** 2 - 2 * s * t * m[0, 1] * g[0] * g[1]
            gains[size, k] = (explained / volume - np.log(volume)) / 2 if volume > 0 else -np.inf
    return gains
