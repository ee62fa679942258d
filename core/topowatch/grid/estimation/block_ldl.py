"""Sparse symmetric systems of 4 x 4 blocks: L D L' on a fixed pattern, and the inverse on that pattern.

Pivoting stays within a block, which is enough for the quasi-definite systems of least squares.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, diags_array
from scipy.sparse.linalg import splu

from topowatch.arrays import Floats, Ints
from topowatch.compiled import compiled, compiled_step
from topowatch.grid.estimation.blocks import add_product, clear, invert


class Pattern(NamedTuple):
    """Blocks 0 to n - 1 are the diagonal, in the order of elimination. The rest lie below it, by column."""

    place: Ints  # per vertex: its turn
    start: Ints  # per turn: its column's first block; one more marks the end
    row: Ints  # per block

    @classmethod
    def of(cls, size: int, source: Ints, target: Ints) -> "Pattern":
        ends = np.r_[source, target], np.r_[target, source]
        joined = coo_array((np.ones(2 * len(source)), ends), shape=(size, size)).tocsc()
        # In this matrix nothing cancels, so its factor shows all the fill.
        dominant = (diags_array(joined.sum(axis=0) + 1e-3) - joined).tocsc()
        solver = splu(dominant, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        place, lower = solver.perm_c.astype(np.int64), solver.L.tocoo()
        below = (lower.row > lower.col) & (lower.data != 0)
        keys = np.sort(lower.col[below].astype(np.int64) * size + lower.row[below])
        return cls.from_keys(place, keys)

    @classmethod
    def from_keys(cls, place: Ints, keys: Ints) -> "Pattern":
        """`keys` lists column * size + row for the blocks below the diagonal, fill included, in order."""
        size = len(place)
        return cls(
            place, size + keys.searchsorted(np.arange(size + 1) * size), np.r_[np.arange(size), keys % size]
        )


def factorise(pattern: Pattern, blocks: Floats) -> float:
    """Overwrite the blocks with L and the inverse of D. Returns the log of the determinant's size."""
    return _factorise(pattern.start, pattern.row, blocks, np.empty((len(pattern.start), 4, 4)))


@compiled_step
def _factorise(start: Ints, row: Ints, blocks: Floats, turned: Floats) -> float:
    total = 0.0
    for k in range(len(start) - 1):
        first, stop = start[k], start[k + 1]
        total += invert(blocks[k], blocks[k])
        for a in range(first, stop):
            for i in range(4):
                for j in range(4):
                    turned[a - first, j, i] = blocks[a, i, j]
            clear(blocks[a])
            add_product(blocks[a], 1.0, turned[a - first].T, blocks[k])
        for b in range(first, stop):
            add_product(blocks[row[b]], -1.0, blocks[b], turned[b - first])
            slot = start[row[b]]
            for a in range(b + 1, stop):
                while row[slot] != row[a]:
                    slot += 1
                add_product(blocks[slot], -1.0, blocks[a], turned[b - first])
    return total


@compiled
def solve(pattern: Pattern, factor: Floats, vector: Floats) -> None:
    """In place, on a (vertices, 4) vector in the order of elimination."""
    start, row = pattern.start, pattern.row
    size = len(start) - 1
    for k in range(size):
        a, b, c, d = vector[k, 0], vector[k, 1], vector[k, 2], vector[k, 3]
        for e in range(start[k], start[k + 1]):
            for i in range(4):
                vector[row[e], i] -= (
                    factor[e, i, 0] * a + factor[e, i, 1] * b + factor[e, i, 2] * c + factor[e, i, 3] * d
                )
        for i in range(4):
            vector[k, i] = (
                factor[k, i, 0] * a + factor[k, i, 1] * b + factor[k, i, 2] * c + factor[k, i, 3] * d
            )
    for k in range(size - 1, -1, -1):
        for e in range(start[k], start[k + 1]):
            a, b, c, d = vector[row[e], 0], vector[row[e], 1], vector[row[e], 2], vector[row[e], 3]
            for j in range(4):
                vector[k, j] -= (
                    factor[e, 0, j] * a + factor[e, 1, j] * b + factor[e, 2, j] * c + factor[e, 3, j] * d
                )


@compiled
def selected_inverse(pattern: Pattern, factor: Floats) -> Floats:
    """The inverse's blocks on the pattern, by Takahashi's recurrence."""
    start, row = pattern.start, pattern.row
    inverse = np.zeros(factor.shape)
    for k in range(len(start) - 2, -1, -1):
        first, stop = start[k], start[k + 1]
        for b in range(first, stop):
            add_product(inverse[b], -1.0, inverse[row[b]], factor[b])
            slot = start[row[b]]
            for a in range(b + 1, stop):
                while row[slot] != row[a]:
                    slot += 1
                add_product(inverse[a], -1.0, inverse[slot], factor[b])
                add_product(inverse[b], -1.0, inverse[slot].T, factor[a])
        for i in range(4):
            for j in range(4):
                inverse[k, i, j] = factor[k, i, j]
        for a in range(first, stop):
            add_product(inverse[k], -1.0, factor[a].T, inverse[a])
    return inverse
