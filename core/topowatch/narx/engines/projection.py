"""Preparing columns for a weighted regression, one at a time, so that each passes through memory once."""

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.compiled import compiled, compiled_step

_CONSTANT = 1e-12  # a column that varies by less than this share of its size
_EXPLAINED = 1e-7  # a column of which the rivals leave less than this share


@compiled
def project(
    values: Floats,
    picks: Ints,
    runs: Ints,
    root: Floats,
    basis: Floats,
    unit: bool,
    apart: Floats,
    sums: Floats,
) -> None:
    """Fill `apart` with `values[picks]`, centred, weighted, less their part in `basis`, and maybe of norm 1.

    `runs` has the start and stop of each stretch of rows. `sums` gets each column's mean and norm.
    """
    for column in range(len(picks)):
        vector, place = apart[column], 0
        for run in range(len(runs)):
            source, target = values[picks[column], runs[run, 0] : runs[run, 1]], vector[place:]
            for k in range(len(source)):
                target[k] = source[k]
            place += len(source)
        total = square = 0.0
        for k in range(len(vector)):
            total += vector[k] * root[k] ** 2
        mean = total / len(vector)
        for k in range(len(vector)):
            vector[k] = (vector[k] - mean) * root[k]
            square += vector[k] ** 2
        least = _CONSTANT * abs(mean) * np.sqrt(len(vector))
        if len(basis):
            least += _EXPLAINED * np.sqrt(square)
            for place in range(len(basis)):
                remove(vector, basis[place])
            square = dot(vector, vector)
        norm = np.inf if np.sqrt(square) <= least else np.sqrt(square)
        sums[column, 0], sums[column, 1] = mean, norm
        if unit:
            rescale(vector, 1 / norm)


@compiled_step
def dot(one: Floats, other: Floats) -> float:
    total = 0.0
    for k in range(len(one)):
        total += one[k] * other[k]
    return total


@compiled_step
def remove(vector: Floats, unit: Floats) -> None:
    share = dot(vector, unit)
    for k in range(len(vector)):
        vector[k] -= share * unit[k]


@compiled_step
def rescale(vector: Floats, factor: float) -> None:
    for k in range(len(vector)):
        vector[k] *= factor
