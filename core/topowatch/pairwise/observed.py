"""The window as a regression problem: which responses count, and how much."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.compiled import compiled
from topowatch.pairwise.engines.incidence import Incidence, arrange
from topowatch.pairwise.engines.regression import residuals
from topowatch.pairwise.kernels import Kernel

WILD = 3.5  # a residual beyond this many sd counts as if it were this many
_LONG_GAP = 8  # frames
# A response is absurd at this many times the usual size of its node's, or of all nodes'.
_ABSURD_FOR_NODE, _ABSURD_FOR_ANY = 50.0, 1e5


class Candidates(NamedTuple):
    incidence: Incidence
    design: Floats  # (ends, frames)


@dataclass(frozen=True, eq=False)
class Observed:
    kernel: Kernel
    response: Floats  # (nodes, frames); 0 where not seen
    seen: Bools  # (nodes, frames): there is a response, and the node's own state
    ceiling: Floats  # per node: a response of a greater size is absurd, and not seen
    present_from: dict[int, int] = field(default_factory=dict)  # by pair: the frame at which it last changed
    interval: float = 0.0  # the usual time that a response was taken over, if it is a phase velocity
    least_noise: float = 0.0  # the variance of the model's own error

    @classmethod
    def of(cls, kernel: Kernel, response: Floats, ceiling: Floats | None = None) -> "Observed":
        """A few frames cannot say what is absurd in them, so give those the window's `ceiling`."""
        ceiling = _ceiling(response) if ceiling is None else ceiling
        seen = np.ascontiguousarray(kernel.known & (np.abs(response) <= ceiling[:, None]))
        return cls(kernel, np.ascontiguousarray(np.where(seen, response, 0.0)), seen, ceiling)

    @property
    def nodes(self) -> int:
        return len(self.response)

    @property
    def from_phases(self) -> bool:
        """Every node then has an offset: its frequency."""
        return self.interval > 0

    @property
    def changed(self) -> Ints:
        return np.array(list(self.present_from), np.int64)

    def candidates(self, keys: Ints) -> Candidates:
        incidence = arrange(keys, self.nodes)
        design = self.kernel.design(incidence.node, incidence.neighbour)
        if not self._complete:
            design[np.isinf(self._gaps)[incidence.neighbour]] = 0
        for key, frame in self.present_from.items():
            design[(keys == key)[incidence.pair], :frame] = 0
        return Candidates(incidence, design)

    def residual(self, candidates: Candidates, weight: Floats) -> Floats:
        return residuals(*candidates, self.response, weight)

    def unexplained(
        self, candidates: Candidates, weight: Floats, offset: Floats, noise: Floats
    ) -> tuple[Floats, Floats]:
        """The residual less each node's share of the background, and each reading's precision."""
        residual = self.residual(candidates, weight) - offset[:, None] * self.kernel.background
        return residual, self.coverage(candidates.incidence, weight, noise) / noise[:, None]

    def coverage(self, incidence: Incidence, weight: Floats, noise: Floats) -> Floats:
        """Each reading's precision relative to its node's: less where a neighbour's state is missing."""
        if self._complete:
            return self.seen.astype(float)
        coverage: Floats = self.seen / (1 + self._unknown(incidence, weight) / noise[:, None])
        return coverage

    def trust(
        self, candidates: Candidates, weight: Floats, noise: Floats, floor: float
    ) -> tuple[Floats, Floats]:
        """The residual, and `coverage` lowered for wild readings. Nothing within `floor` sd is wild."""
        residual = self.residual(candidates, weight)
        if not self._complete:
            noise = _own_noise(residual, self._unknown(candidates.incidence, weight), self.seen, noise, floor)
        return residual, _winsorise(residual, self.coverage(candidates.incidence, weight, noise), floor)

    @cached_property
    def _complete(self) -> bool:
        return bool(self.kernel.known.all())

    @cached_property
    def _gaps(self) -> Floats:
        return _weigh_gaps(self.kernel.known)

    def _unknown(self, incidence: Incidence, weight: Floats) -> Floats:
        """The variance that neighbours with a missing state add to each reading."""
        return _sum_over_missing(incidence, weight**2 * self.kernel.variance, self._gaps)


def _ceiling(response: Floats) -> Floats:
    """Taming a residual is no help against a value that has bent the first fit, or overflows it."""
    size = np.abs(response)
    if not len(sizes := size[size > 0]):
        return np.full(len(size), np.inf)
    usual = np.partition(sizes, (len(sizes) - 1) // 2)[(len(sizes) - 1) // 2]
    ceiling = np.full(len(size), _ABSURD_FOR_NODE * usual)
    for node in np.flatnonzero((size > ceiling[:, None]).any(axis=1)):
        if len(own := np.sort(size[node, size[node] > 0])) > 2:
            bulk = max(own[(len(own) - 1) // 2], usual)
            ceiling[node] = min(_ABSURD_FOR_NODE * bulk, _ABSURD_FOR_ANY * usual)
    return ceiling


@compiled
def _weigh_gaps(known: Bools) -> Floats:
    """1 for a missing state; infinite in a long gap, where its effect does not average out as noise does."""
    gaps = np.zeros(known.shape, np.float32)
    for i in range(len(known)):
        start = 0
        for t in range(known.shape[1] + 1):
            if t == known.shape[1] or known[i, t]:
                for missing in range(start, t):
                    gaps[i, missing] = 1 if t - start < _LONG_GAP else np.inf
                start = t + 1
    return gaps


@compiled
def _sum_over_missing(incidence: Incidence, added: Floats, gaps: Floats) -> Floats:
    total = np.zeros(gaps.shape)
    for end, i in enumerate(incidence.node):
        variance, neighbour = added[incidence.pair[end]], gaps[incidence.neighbour[end]]
        if variance > 0:
            for t in range(len(neighbour)):
                total[i, t] += variance * neighbour[t]
    return total


@compiled
def _own_noise(residual: Floats, unknown: Floats, seen: Bools, noise: Floats, floor: float) -> Floats:
    """Each node's noise apart from `unknown`. The chain alone would shed the two's mixture only slowly."""
    own = noise.copy()
    for i in range(len(own)):
        for _ in range(12):
            total, count = floor**2, 1.0
            for t in range(seen.shape[1]):
                total += seen[i, t] * residual[i, t] ** 2 * own[i] / (own[i] + unknown[i, t])
                count += seen[i, t] and unknown[i, t] < np.inf
            own[i] = min(total / count, noise[i])
    return own


@compiled
def _winsorise(residual: Floats, trust: Floats, floor: float) -> Floats:
    """Judged against the node's own bulk, so that a link that is not yet found does not look wild."""
    squares = np.empty(residual.shape[1])
    for i in range(len(residual)):
        count = total = 0.0
        for t in range(len(squares)):
            squares[t] = trust[i, t] * residual[i, t] ** 2
            count += trust[i, t] > 0
            total += squares[t]
        limit = np.inf
        while total > 0 and WILD**2 * max(total / count, floor**2) < 0.9 * limit:
            # Winsorising at two sd converges on the bulk's variance even if the mean starts far above it.
            limit, cap, total = WILD**2 * max(total / count, floor**2), 4 * total / count, 0.0
            for square in squares:
                total += min(square, cap) / 0.92
        for t in range(len(squares)):
            if squares[t] > limit:
                trust[i, t] *= limit / squares[t]
    return trust
