"""Which of all pairs deserve sampling. The whole design is never held: pairs are scored tile by tile."""

import math
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.inference.compiled import compiled, compiled_step
from topowatch.inference.incidence import pair_keys
from topowatch.inference.slab import log_bayes_factor, weight_moments
from topowatch.pairwise.kernels import Kernel

_TILE = 512


class Screened(NamedTuple):
    keys: Ints
    log_factor: Floats  # of a link against none, with all else as it is
    mean: Floats  # of the weight
    square: Floats
    ceiling: float  # no pair left out has a higher log factor


class Probe(NamedTuple):
    """Residuals in the form that a kernel's moments take, scaled so that single precision holds any units."""

    vectors: Floats  # (3, rows, frames)
    terms: Floats  # (2, rows): 1 / noise sd, and `absorbed`

    @classmethod
    def of(
        cls, residual: Floats, trust: Floats, background: Floats, noise: Floats, absorbed: Floats
    ) -> "Probe":
        return cls(*_probe(residual, trust, background, noise, absorbed))


def screen(kernel: Kernel, probe: Probe, slab: Floats, each: int, least: float) -> Screened:
    """Each node's best `each` pairs with a log Bayes factor above `least`, on both ends' residuals."""
    nodes = len(kernel.known)
    best = _shortlist(nodes, each, least)
    tiles = [np.arange(first, min(first + _TILE, nodes)) for first in range(0, nodes, _TILE)]

    def moments(rows: Ints, columns: Ints) -> Floats:
        return kernel.moments(
            rows, slice(columns[0], columns[-1] + 1), probe.vectors[:, rows[0] : rows[-1] + 1]
        )

    for index, rows in enumerate(tiles):
        for columns in tiles[index:]:
            forward = moments(rows, columns)
            backward = forward if columns is rows else moments(columns, rows)
            _rank_pairs(forward, backward, rows[0], columns[0], probe.terms, slab, best)
    listed = best[1] >= 0
    keys, first = np.unique(
        pair_keys(np.nonzero(listed)[0], best[1][listed].astype(np.int64)), return_index=True
    )
    log_factor, _, mean, square = best[:, listed][:, first]
    return Screened(keys, log_factor, mean, square, float(best[0, :, -1].max()))


def rivals(kernel: Kernel, sources: Ints, probe: Probe, slab: Floats, bar: Floats) -> Ints:
    """For each row of `probe`, the best few pairs at its source with a log Bayes factor above its `bar`."""
    best = _shortlist(len(sources), 4, 0.0)
    best[0] = bar[:, None]
    for first in range(0, len(sources), _TILE):
        rows = slice(first, first + _TILE)
        moments = kernel.moments(sources[rows], slice(None), probe.vectors[:, rows])
        _rank_rows(moments, sources, first, probe.terms, slab, best)
    listed = best[1] >= 0
    return pair_keys(sources[np.nonzero(listed)[0]], best[1][listed].astype(np.int64))


def _shortlist(rows: int, each: int, least: float) -> Floats:
    """Log factor, neighbour, and the weight's mean and mean square; best first."""
    best = np.full((4, rows, each), -1.0)
    best[0] = least
    return best


@compiled
def _probe(
    residual: Floats, trust: Floats, background: Floats, noise: Floats, absorbed: Floats
) -> tuple[Floats, Floats]:
    rows, frames = residual.shape
    vectors, terms = np.empty((3, rows, frames), np.float32), np.empty((2, rows))
    for row in range(rows):
        offset, scale = 0.0, 1 / math.sqrt(noise[row])
        for t in range(frames):
            offset += absorbed[row] * trust[row, t] * residual[row, t] * background[row, t]
        for t in range(frames):
            vectors[0, row, t] = trust[row, t] * (residual[row, t] - offset * background[row, t]) * scale
            vectors[1, row, t] = trust[row, t] * background[row, t]
            vectors[2, row, t] = trust[row, t]
        terms[0, row], terms[1, row] = scale, absorbed[row]
    return vectors, terms


@compiled_step
def _one_end(moments: Floats, row: int, column: int, terms: Floats, at: int) -> tuple[float, float]:
    spread = moments[2, row, column] - terms[1, at] * moments[1, row, column] ** 2
    # Below single precision's rounding, the design is all background.
    if spread <= 1e-5 * moments[2, row, column]:
        return 0.0, 0.0
    return terms[0, at] * moments[0, row, column], terms[0, at] ** 2 * spread


@compiled
def _may_beat(pull: float, precision: float, bar: float) -> bool:
    """No slab can do better than the best single weight, and it holds few negative ones."""
    return pull * pull >= 2 * precision * (max(bar, 0.5) if pull >= 0 else bar + 8) and precision > 0


@compiled
def _rank_pairs(
    forward: Floats,
    backward: Floats,
    first_row: int,
    first_column: int,
    terms: Floats,
    slab: Floats,
    best: Floats,
) -> None:
    shares = np.empty(slab.shape[1])
    for row in range(forward.shape[1]):
        for column in range(row + 1 if first_row == first_column else 0, forward.shape[2]):
            i, j = first_row + row, first_column + column
            pull, precision = _one_end(forward, row, column, terms, i)
            far_pull, far_precision = _one_end(backward, column, row, terms, j)
            pull, precision, bar = (
                pull + far_pull,
                precision + far_precision,
                min(best[0, i, -1], best[0, j, -1]),
            )
            if _may_beat(pull, precision, bar):
                score = log_bayes_factor(pull, precision, slab, shares)
                mean, square = weight_moments(pull, precision, slab, shares)
                _insert(best, i, score, j, mean, square)
                _insert(best, j, score, i, mean, square)


@compiled
def _rank_rows(moments: Floats, sources: Ints, first: int, terms: Floats, slab: Floats, best: Floats) -> None:
    shares = np.empty(slab.shape[1])
    for row in range(moments.shape[1]):
        for j in range(moments.shape[2]):
            pull, precision = _one_end(moments, row, j, terms, first + row)
            if j != sources[first + row] and _may_beat(pull, precision, best[0, first + row, -1]):
                _insert(best, first + row, log_bayes_factor(pull, precision, slab, shares), j, 0.0, 0.0)


@compiled_step
def _insert(best: Floats, row: int, score: float, neighbour: int, mean: float, square: float) -> None:
    place = best.shape[2] - 1
    if score > best[0, row, place]:
        while place > 0 and score > best[0, row, place - 1]:
            for field in range(4):
                best[field, row, place] = best[field, row, place - 1]
            place -= 1
        best[0, row, place], best[1, row, place] = score, neighbour
        best[2, row, place], best[3, row, place] = mean, square
