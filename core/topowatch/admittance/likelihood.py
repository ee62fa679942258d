"""The likelihood of I = Y V when both sides are measured with noise.

The residual I - Y V has covariance Y diag(voltage noise) Y* + diag(current noise). Weighing by its inverse
is what removes least squares' pull toward zero, and what lets a bus with no injection count as evidence.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from topowatch.arrays import Complexes, Floats, Ints


class Noise(NamedTuple):
    """Variances, per bus."""

    voltage: Floats
    current: Floats


def admittance_matrix(buses: int, ends: Ints, admittance: Complexes) -> Complexes:
    """`ends` is (2, elements). The index `buses` is the ground, so that a shunt is an element too."""
    matrix = np.zeros((buses + 1, buses + 1), complex)
    matrix[ends[0], ends[1]] = matrix[ends[1], ends[0]] = -admittance
    np.fill_diagonal(matrix, -matrix.sum(axis=1))
    return matrix[:-1, :-1]


@dataclass(frozen=True, eq=False)
class Residual:
    """Phasors are (buses, frames), about their means."""

    voltage: Complexes
    current: Complexes
    matrix: Complexes
    noise: Noise

    @cached_property
    def raw(self) -> Complexes:
        return self.current - self.matrix @ self.voltage

    @cached_property
    def precision(self) -> Complexes:
        covariance = (self.matrix * self.noise.voltage) @ self.matrix.conj().T + np.diag(self.noise.current)
        return inverse(root(covariance))

    @cached_property
    def weighted(self) -> Complexes:
        return self.precision @ self.raw

    @cached_property
    def energy(self) -> Floats:
        """Per frame: minus the log likelihood, which is about 1 for each bus if the model holds."""
        return np.asarray(np.einsum("nt,nt->t", self.raw.conj(), self.weighted).real)

    @cached_property
    def pull(self) -> Complexes:
        """On each voltage."""
        return self.matrix.conj().T @ self.weighted

    @cached_property
    def denoised(self) -> Complexes:
        return self.voltage + self.noise.voltage[:, None] * self.pull

    @cached_property
    def _moments(self) -> tuple[Complexes, Complexes, Complexes]:
        denoised = self.denoised.conj()
        spread = denoised @ denoised.conj().T
        return (
            np.pad(self.precision, (0, 1)),
            np.pad(spread, (0, 1)),
            np.pad(self.weighted @ denoised.T, (0, 1)),
        )

    def score(self, ends: Ints) -> Complexes:
        """The log likelihood's slope in each element's admittance."""
        return across(self._moments[2], ends)

    def information(self, ends: Ints) -> Floats:
        """Its curvature in each, with the others held."""
        return np.asarray((across(self._moments[0], ends) * across(self._moments[1], ends)).real.clip(1e-30))

    def gram(self, rows: Ints, columns: Ints) -> Complexes:
        """Its curvature between two lists of elements."""
        return _between(self._moments[0], rows, columns) * _between(self._moments[1], rows, columns)


def root(matrix: Complexes) -> Complexes:
    """The lower Cholesky factor. With exact data, rounding can leave a matrix just short of having one."""
    for margin in (1e-11, 1e-8, 1e-5):
        factor, failed = lapack.zpotrf(
            matrix + np.diag(margin * np.diag(matrix).real), lower=True, overwrite_a=True
        )
        if not failed:
            return np.asarray(factor)
    raise np.linalg.LinAlgError("the matrix is not positive definite")


def inverse(factor: Complexes) -> Complexes:
    lower = lapack.zpotri(factor, lower=True)[0]
    return np.asarray(lower + np.tril(lower, -1).conj().T)


def across(matrix: Complexes, ends: Ints) -> Complexes:
    one, other = ends
    return np.asarray(matrix[one, one] + matrix[other, other] - matrix[one, other] - matrix[other, one])


def _between(matrix: Complexes, rows: Ints, columns: Ints) -> Complexes:
    half = matrix[:, columns[0]] - matrix[:, columns[1]]
    return np.asarray(half[rows[0]] - half[rows[1]])
