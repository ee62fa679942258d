"""Which of all pairs deserve sampling. The whole design is never held: pairs are scored tile by tile."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.compiled import compiled
from topowatch.pairwise.engines.incidence import pair_keys
from topowatch.pairwise.engines.ranking import rank_pairs, rank_rows
from topowatch.pairwise.kernels import Kernel

TILE = 1000  # nodes. A tile is also read down its columns, which a power of two would make slow.
KEPT_BYTES = 2**30  # enough for the norms of all pairs of 11,000 nodes
_RIVALS = 4

_Best = tuple[Floats, Ints]  # each row's scores and neighbours, best first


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
    """Scores pairs on the newest frames, as many as `seen` has. Only the residual changes between calls.

    Each band of rows is a task of its own, so the result is the same with an executor or without.
    """

    def __init__(
        self,
        kernel: Kernel,
        seen: Bools,
        forbidden: Ints,
        executor: Executor | None = None,
        *,
        keep: bool = False,
    ) -> None:
        """With `keep`, what does not depend on the residual is held until `forget`."""
        self._kernel, self._seen, self._forbidden = kernel, seen.astype(np.float32), forbidden
        self._background = self._seen * kernel.background[:, -seen.shape[1] :]
        self._all = np.arange(len(seen))
        self._tiles = [slice(first, first + TILE) for first in range(0, len(seen), TILE)]
        self._executor = executor if len(self._tiles) > 1 else None
        self._kept: dict[tuple[int, int], tuple[Floats, Floats]] = {}
        self._room = keep * KEPT_BYTES // (8 * TILE**2)  # tiles

    def __getstate__(self) -> dict[str, Any]:
        """Another process gets a copy for each task, and computing its norms is cheaper than sending them."""
        return vars(self) | {"_executor": None, "_kept": {}, "_room": 0}

    def forget(self) -> None:
        self._kept.clear()

    def pairs(self, probe: Probe, slab: Floats, each: int, least: float) -> Screened:
        """Each node's best `each` pairs with a log Bayes factor above `least`, on both ends' residuals."""
        bands = self._map(partial(self._pairs_from, probe, slab, each, least), self._tiles)
        scores, neighbours = (np.hstack(parts) for parts in zip(*bands, strict=True))
        best = np.argsort(-scores, axis=1, kind="stable")[:, :each]
        return Screened(_listed(self._all, np.take_along_axis(neighbours, best, 1)), float(scores.max()))

    def rivals(self, sources: Ints, probe: Probe, slab: Floats, bar: Floats) -> Ints:
        """For each row of `probe`, its source's best few pairs with a log Bayes factor above its `bar`."""
        bands = (np.flatnonzero(sources // TILE == index) for index in range(len(self._tiles)))
        tasks = (
            (tile, sources[rows], Probe(probe.vectors[rows], probe.terms.take(rows, axis=1)), bar[rows])
            for tile, rows in zip(self._tiles, bands, strict=True)
            if len(rows)
        )
        found = self._map(partial(self._rivals_from, slab), tasks)
        return np.concatenate([np.empty(0, np.int64), *found])

    def _map(self, work: Callable[[Any], Any], tasks: Any) -> Iterator[Any]:
        if self._executor is None:
            return map(work, tasks)
        return (future.result() for future in [self._executor.submit(work, task) for task in tasks])

    def _pairs_from(self, probe: Probe, slab: Floats, each: int, least: float, rows: slice) -> _Best:
        """Among the pairs of these nodes with each other and with later ones."""

        def sums(rows: slice, columns: slice) -> tuple[Floats, Floats, Floats]:
            pulls = self._kernel.project(self._all[rows], columns, probe.vectors[rows])
            return pulls, *self._norms(rows, columns)

        best = np.full((len(self._all), each), least), np.full((len(self._all), each), -1)
        for columns in self._tiles[rows.start // TILE :]:
            forward = sums(rows, columns)
            backward = forward if columns == rows else sums(columns, rows)
            rank_pairs(
                forward, backward, rows.start, columns.start, probe.terms, slab, self._forbidden, *best
            )
        return best

    def _rivals_from(self, slab: Floats, task: tuple[slice, Ints, Probe, Floats]) -> Ints:
        rows, sources, probe, bar = task
        best = np.repeat(bar[:, None], _RIVALS, axis=1), np.full((len(sources), _RIVALS), -1)
        for columns in self._tiles:
            sums = self._kernel.project(sources, columns, probe.vectors), *self._norms(rows, columns)
            rank_rows(sums, sources - rows.start, sources, columns.start, probe.terms, slab, *best)
        return _listed(sources, best[1])

    def _norms(self, rows: slice, columns: slice) -> tuple[Floats, Floats]:
        """The design's mean square, and its mean product with the background, over each node's readings."""
        if norms := self._kept.get((rows.start, columns.start)):
            return norms
        project, count = self._kernel.project, np.maximum(self._seen[rows].sum(axis=1, keepdims=True), 1)
        norms = (
            project(self._all[rows], columns, self._seen[rows] / count, squared=True),
            project(self._all[rows], columns, self._background[rows] / count),
        )
        if len(self._kept) < self._room:
            self._kept[rows.start, columns.start] = norms
        return norms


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
