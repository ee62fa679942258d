"""The frames that one node's equation is fitted to, their weights, and what is taken out of them first."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.narx.engines.projection import project

_RANK = 1e-10  # an eigenvalue below this share of the largest is rounding


class Picked(NamedTuple):
    """Some of an array's columns, which are not copied until they are needed."""

    values: Floats  # (columns, frames)
    picks: Ints

    @classmethod
    def all_of(cls, values: Floats) -> "Picked":
        return cls(np.ascontiguousarray(values, float), np.arange(len(values)))


@dataclass(frozen=True, eq=False)
class Sample:
    """Regressing on columns that are `apart` is the weighted regression with an intercept and the rivals.

    That is the theorem of Frisch, Waugh and Lovell. The arrays cover all the record's frames.
    """

    response: Floats
    rows: Bools
    weight: Floats | None = None  # the inverse of the noise's variance, up to a factor
    rivals: Floats | None = None  # (columns, frames): what may explain the node besides the terms
    rate: float = 0.0  # of decay in a period, where `response` has been brought to steps of one period

    @property
    def key(self) -> Hashable:
        """Equal for the samples of different nodes that can share a design, and None for the others."""
        if self.weight is not None:
            return None
        return self.rows.tobytes(), None if self.rivals is None else self.rivals.tobytes()

    @cached_property
    def root(self) -> Floats:
        """The square root of each row's weight. The weights' mean is 1."""
        weight = np.ones(self.rows.sum()) if self.weight is None else self.weight[self.rows]
        found: Floats = np.sqrt(weight / weight.mean())
        return found

    @property
    def size(self) -> int:
        """The rows, less one for each direction that the rivals take."""
        return len(self.root) - len(self._basis)

    @property
    def varies(self) -> bool:
        return bool(np.isfinite(self.standardised(self.response[None])[2][0]))

    def on(self, rows: Bools) -> "Sample":
        return replace(self, rows=self.rows & rows)

    def apart(self, values: Floats) -> Floats:
        """What the intercept and the rivals leave of (..., frames) values, weighted, on the rows."""
        apart = self._projected(values.reshape(-1, len(self.rows)), self._basis)[0]
        return apart.reshape(*values.shape[:-1], len(self.root))

    def standardised(self, values: Floats | Sequence[Picked]) -> tuple[Floats, Floats, Floats]:
        """Columns that are apart and of unit norm, with their means and norms. A constant's is infinite."""
        return self._projected(values, self._basis, unit=True)

    def leverage(self) -> Floats:
        """Each row's share in its own fit by the intercept and the rivals."""
        found: Floats = self.root**2 / len(self.root) + (self._basis**2).sum(axis=0)
        return found

    def spread_out(self, values: Floats) -> Floats:
        """One value for each row as one for each frame, with 0 elsewhere."""
        found = np.zeros((*values.shape[:-1], len(self.rows)))
        found[..., self.rows] = values
        return found

    @cached_property
    def _basis(self) -> Floats:
        nothing = np.empty((0, len(self.root)))
        if self.rivals is None:
            return nothing
        columns = self._projected(self.rivals, nothing)[0]
        return orthonormalising(columns @ columns.T) @ columns

    @cached_property
    def _runs(self) -> Ints:
        return np.flatnonzero(np.diff(self.rows, prepend=False, append=False)).reshape(-1, 2)

    def _projected(
        self, values: Floats | Sequence[Picked], basis: Floats, unit: bool = False
    ) -> tuple[Floats, Floats, Floats]:
        parts = [Picked.all_of(values)] if isinstance(values, np.ndarray) else values
        count, first = sum(len(part.picks) for part in parts), 0
        apart, sums = np.empty((count, len(self.root))), np.empty((count, 2))
        for part in parts:
            project(*part, self._runs, self.root, basis, unit, apart[first:], sums[first:])
            first += len(part.picks)
        return apart, sums[:, 0], sums[:, 1]


def orthonormalising(gram: Floats) -> Floats:
    """The (rank, columns) matrix that turns columns with this Gram matrix into an orthonormal basis."""
    variance, directions = np.linalg.eigh(gram)
    kept = variance > _RANK * variance.max(initial=0)
    found: Floats = (directions[:, kept] / np.sqrt(variance[kept])).T
    return found


def standardised(values: Floats) -> Floats:
    """Centred and of unit norm, or zero where constant."""
    return Sample(values[0], np.ones(values.shape[1], bool)).standardised(values)[0]
