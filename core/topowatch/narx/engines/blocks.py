"""A start for the support search where columns only tell in blocks, as the lags of a filter do."""

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.compiled import compiled, compiled_step
from topowatch.narx.engines.projection import dot, remove, rescale

_COLLINEAR = 1e-8
_ROUNDING = 1e-11
_KEPT = 4.0  # the least squared standard score of a column that stays


@compiled
def by_blocks(columns: Floats, response: Floats, blocks: Ints, cost: Floats, first: int, most: int) -> Ints:
    """Add whole blocks, from `first`, while one pays its cost. Then drop the idle columns, one at a time.

    `blocks` is (blocks, depth), padded with -1. Columns and response are centred and of unit norm.
    """
    rows, depth = len(response), blocks.shape[1]
    basis, chosen = np.empty((most + depth, rows)), np.empty(most + depth, np.int64)
    residual, size, block = response.copy(), 0, first
    while block >= 0:
        grown = _extend(columns, blocks[block], basis, chosen, size)
        for place in range(size, grown):
            remove(residual, basis[place])
        size, block, best, left = grown, -1, 0.0, dot(residual, residual) + _ROUNDING
        for other in range(len(blocks)):
            if cost[other] < np.inf:
                end, explained = _extend(columns, blocks[other], basis, chosen, size), 0.0
                for place in range(size, end):
                    explained += dot(basis[place], residual) ** 2
                gain = -0.5 * (rows - end) * np.log(max(1 - explained / left, _ROUNDING)) - (end - size)
                if end <= most and gain - cost[other] > best:
                    block, best = other, gain - cost[other]

    table = np.empty((size + 1, size + 1))
    for one in range(size):
        for other in range(size):
            table[one, other] = dot(columns[chosen[one]], columns[chosen[other]])
        table[one, size] = table[size, one] = dot(columns[chosen[one]], response)
    table[size, size] = 1.0
    for place in range(size):
        _sweep(table, place)
    for count in range(size, 0, -1):
        idlest, least = -1, _KEPT * (max(table[size, size], 0.0) + _ROUNDING) / (rows - count)
        for place in range(size):
            loss = table[place, size] ** 2 / abs(table[place, place])
            if chosen[place] >= 0 and loss < least:
                idlest, least = place, loss
        if idlest < 0:
            break
        _sweep(table, idlest)
        chosen[idlest] = -1
    return chosen[:size]


@compiled_step
def _extend(columns: Floats, block: Ints, basis: Floats, chosen: Ints, size: int) -> int:
    """Go on with the orthonormal basis from `size`, and return its new size."""
    for column in block:
        if column < 0:
            continue
        vector = basis[size]
        for k in range(len(vector)):
            vector[k] = columns[column, k]
        for place in range(size):
            remove(vector, basis[place])
        norm = dot(vector, vector)
        if norm > _COLLINEAR:
            rescale(vector, 1 / np.sqrt(norm))
            chosen[size] = column
            size += 1
    return size


@compiled_step
def _sweep(table: Floats, pivot: int) -> None:
    """Gauss-Jordan: bring a column into the regression, or take it out again."""
    scale = 1 / table[pivot, pivot]
    table[pivot, pivot] = 1.0
    for k in range(len(table)):
        table[pivot, k] *= scale
    for other in range(len(table)):
        if other != pivot:
            share = table[other, pivot]
            table[other, pivot] = 0.0
            for k in range(len(table)):
                table[other, k] -= share * table[pivot, k]
