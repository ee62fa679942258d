"""Which of all pairs deserve sampling. The whole design is never held: pairs are scored tile by tile."""

import math
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.inference.compiled import compiled, compiled_step
from topowatch.inference.incidence import pair_keys
from topowatch.inference.slab import log_bayes_factor
from topowatch.pairwise.kernels import Kernel

_TILE = 1024


class Screened(NamedTuple):
    keys: Ints  # a pair may come twice
    best: float  # the highest log Bayes factor of a link against none, with all else as it is


class Probe(NamedTuple):
    """Residuals, scaled so that single precision holds any units."""

    vectors: Floats  # (rows, frames)
    # (3, rows): 1 / noise sd; the summed trust over the noise variance; the share of a background that is
    # fitted, over its mean square
    terms: Floats

    @classmethod
    def of(cls, residual: Floats, trust: Floats, background: Floats, noise: Floats, ridge: Floats) -> "Probe":
        return cls(*_probe(residual, trust, background, noise, ridge))


class Screen:
    """Scores pairs on the newest frames, as many as `seen` has. Only the residual changes between calls."""

    def __init__(self, kernel: Kernel, seen: Bools) -> None:
        self._kernel, self._seen = kernel, seen.astype(np.float32)
        self._background = self._seen * kernel.background[:, -seen.shape[1] :]
        self._all = np.arange(len(seen))
        self._kept = self._norms(self._all, slice(None)) if len(seen) <= _TILE else None

    def pairs(self, probe: Probe, slab: Floats, each: int, least: float) -> Screened:
        """Each node's best `each` pairs with a log Bayes factor above `least`, on both ends' residuals."""
        scores, neighbours = np.full((len(self._all), each), least), np.full((len(self._all), each), -1)
        tiles = [slice(first, first + _TILE) for first in range(0, len(self._all), _TILE)]

        def sums(rows: slice, columns: slice) -> tuple[Floats, Floats, Floats]:
            norms = self._kept or self._norms(self._all[rows], columns)
            return self._kernel.project(self._all[rows], columns, probe.vectors[rows]), *norms

        for index, rows in enumerate(tiles):
            for columns in tiles[index:]:
                forward = sums(rows, columns)
                backward = forward if columns is rows else sums(columns, rows)
                _rank_pairs(
                    forward, backward, rows.start, columns.start, probe.terms, slab, scores, neighbours
                )
        return Screened(_listed(self._all, neighbours), float(scores.max()))

    def rivals(self, sources: Ints, probe: Probe, slab: Floats, bar: Floats) -> Ints:
        """For each row of `probe`, its source's best few pairs with a log Bayes factor above its `bar`."""
        scores, neighbours = np.repeat(bar[:, None], 4, axis=1), np.full((len(sources), 4), -1)
        for first in range(0, len(sources), _TILE):
            rows = slice(first, first + _TILE)
            if self._kept:
                norms, norm_rows = self._kept, sources[rows]
            else:
                nodes, norm_rows = np.unique(sources[rows], return_inverse=True)
                norms = self._norms(nodes, slice(None))
            sums = self._kernel.project(sources[rows], slice(None), probe.vectors[rows]), *norms
            _rank_rows(sums, norm_rows, sources, first, probe.terms, slab, scores, neighbours)
        return _listed(sources, neighbours)

    def _norms(self, nodes: Ints, columns: slice) -> tuple[Floats, Floats]:
        """The design's mean square, and its mean product with the background, over each node's readings."""
        project, count = self._kernel.project, np.maximum(self._seen[nodes].sum(axis=1, keepdims=True), 1)
        return (
            project(nodes, columns, self._seen[nodes] / count, squared=True),
            project(nodes, columns, self._background[nodes] / count),
        )


def _listed(sources: Ints, neighbours: Ints) -> Ints:
    listed = neighbours >= 0
    return pair_keys(sources[np.nonzero(listed)[0]], neighbours[listed])


@compiled
def _probe(
    residual: Floats, trust: Floats, background: Floats, noise: Floats, ridge: Floats
) -> tuple[Floats, Floats]:
    rows, frames = residual.shape
    vectors, terms = np.empty((rows, frames), np.float32), np.empty((3, rows))
    for row in range(rows):
        along = energy = total = plain = count = 0.0
        for t in range(frames):
            along += trust[row, t] * residual[row, t] * background[row, t]
            energy += trust[row, t] * background[row, t] ** 2
            total += trust[row, t]
            plain += (trust[row, t] > 0) * background[row, t] ** 2
            count += trust[row, t] > 0
        offset, scale = along / (energy + ridge[row]), 1 / math.sqrt(noise[row])
        for t in range(frames):
            vectors[row, t] = trust[row, t] * (residual[row, t] - offset * background[row, t]) * scale
        terms[0, row], terms[1, row] = scale, total / noise[row]
        terms[2, row] = total / (total * plain / max(count, 1.0) + ridge[row])
    return vectors, terms


@compiled_step
def _one_end(
    sums: tuple[Floats, Floats, Floats], row: int, norm_row: int, column: int, terms: Floats, at: int
) -> tuple[float, float]:
    """Pull and precision, taking a node's trust as even over its readings, which screening can afford."""
    square = sums[1][norm_row, column]
    spread = square - terms[2, at] * sums[2][norm_row, column] ** 2
    # Below single precision's rounding, the design is all background.
    if spread <= 1e-5 * square:
        return 0.0, 0.0
    return terms[0, at] * sums[0][row, column], terms[1, at] * spread


@compiled_step
def _may_beat(pull: float, precision: float, bar: float) -> bool:
    """No slab can do better than the best single weight, and it holds few negative ones."""
    return pull * pull >= 2 * precision * (max(bar, 0.5) if pull >= 0 else bar + 8) and precision > 0


@compiled
def _rank_pairs(
    forward: tuple[Floats, Floats, Floats],
    backward: tuple[Floats, Floats, Floats],
    first_row: int,
    first_column: int,
    terms: Floats,
    slab: Floats,
    scores: Floats,
    neighbours: Ints,
) -> None:
    shares = np.empty(slab.shape[1])
    for row in range(len(forward[0])):
        for column in range(row + 1 if first_row == first_column else 0, len(backward[0])):
            i, j = first_row + row, first_column + column
            pull, precision = _one_end(forward, row, row, column, terms, i)
            far_pull, far_precision = _one_end(backward, column, column, row, terms, j)
            if _may_beat(pull + far_pull, precision + far_precision, min(scores[i, -1], scores[j, -1])):
                score = log_bayes_factor(pull + far_pull, precision + far_precision, slab, shares)
                _insert(scores, neighbours, i, score, j)
                _insert(scores, neighbours, j, score, i)


@compiled
def _rank_rows(
    sums: tuple[Floats, Floats, Floats],
    norm_rows: Ints,
    sources: Ints,
    first: int,
    terms: Floats,
    slab: Floats,
    scores: Floats,
    neighbours: Ints,
) -> None:
    shares = np.empty(slab.shape[1])
    for row, norm_row in enumerate(norm_rows):
        for j in range(sums[0].shape[1]):
            pull, precision = _one_end(sums, row, norm_row, j, terms, first + row)
            if _may_beat(pull, precision, scores[first + row, -1]) and j != sources[first + row]:
                _insert(scores, neighbours, first + row, log_bayes_factor(pull, precision, slab, shares), j)


@compiled_step
def _insert(scores: Floats, neighbours: Ints, row: int, score: float, neighbour: int) -> None:
    """Keep each row best first."""
    place = scores.shape[1] - 1
    if score > scores[row, place]:
        while place > 0 and score > scores[row, place - 1]:
            scores[row, place], neighbours[row, place] = scores[row, place - 1], neighbours[row, place - 1]
            place -= 1
        scores[row, place], neighbours[row, place] = score, neighbour
