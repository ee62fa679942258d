"""What a fit is given, and how much it can hope to show."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.pairwise.archive import Archive
from topowatch.pairwise.engines.noise import LEVELS
from topowatch.pairwise.kernels import Kernel
from topowatch.pairwise.observed import Observed
from topowatch.pairwise.prior import LinkPrior
from topowatch.pairwise.screening import Screen


def frames_needed(nodes: int) -> int:
    """About how many responses show a node of five links: 2 k ln n, as in compressed sensing."""
    return math.ceil(10 * math.log(max(nodes, 2)))


@dataclass(frozen=True, eq=False)
class Dataset:
    observed: Observed
    archive: Archive
    prior: LinkPrior
    screen: Screen
    needed: int  # frames
    monotonous: bool  # the states vary too little, so the window's responses are set aside
    steady: bool  # most of the design is constant, which many sets of links fit alike
    counts: Floats  # responses per node in the window
    informed: Bools  # per node: whether it has enough responses to show all of its links
    responses_per_node: float  # typical of the informed nodes, the archive included
    scale: float  # of the responses
    typical_weight: float

    @classmethod
    def of(
        cls,
        observed: Observed,
        archive: Archive,
        prior: LinkPrior,
        executor: Executor | None = None,
        *,
        varied: bool = False,
    ) -> "Dataset":
        """With `varied`, the states are already known to vary enough."""
        kernel, (nodes, frames), needed = observed.kernel, observed.seen.shape, frames_needed(observed.nodes)
        sizes = np.abs(observed.response[observed.response != 0])
        scale = float(np.partition(sizes, len(sizes) * 3 // 4)[len(sizes) * 3 // 4]) if len(sizes) else 1.0
        # The size of a response from three links of unit weight.
        reach = math.sqrt(
            3 * kernel.variance + 9 * kernel.equal_weights * float(np.mean(kernel.background**2))
        )
        variety, moving = _variety(kernel)
        # With collinear designs, the least error in the model would pick false links with great confidence.
        monotonous = not varied and frames > 1 and variety < min(0.1 * needed, 0.25 * frames, 0.25 * nodes)
        if monotonous:
            observed = replace(observed, response=0 * observed.response, seen=np.zeros_like(observed.seen))
        counts = observed.seen.sum(axis=1).astype(float)
        ever = counts + archive.counts(nodes)
        informed = ever > max(0.6 * min(needed, frames), 0.15 * needed)
        typical = float(ever[informed].mean() if informed.any() else ever.max())
        screen, weight = (
            Screen(kernel, observed.seen, prior.forbidden, executor, keep=True),
            scale / (reach or 1.0),
        )
        return cls(
            observed,
            archive,
            prior,
            screen,
            needed,
            monotonous,
            moving < 0.3,
            counts,
            informed,
            typical,
            scale,
            weight,
        )

    @property
    def noise_levels(self) -> Floats:
        """The variances that a node's noise may have."""
        levels = LEVELS * self.scale**2
        return levels[min(int(levels.searchsorted(self.observed.least_noise)), len(levels) - 8) :]

    @property
    def span(self) -> float:
        """The frames that it covers, those in the archive included."""
        return float(self.observed.seen.shape[1] + self.archive.responses.max(initial=0))

    @property
    def brief(self) -> bool:
        """Whether the frames are too few to be sure of the links."""
        return self.span < 0.5 * self.needed


def _variety(kernel: Kernel) -> tuple[float, float]:
    """In how many ways a sample of the design varies (its participation ratio), and what share of it does."""
    heard = np.flatnonzero(kernel.known.any(axis=1))
    if len(heard) < 2:
        return math.inf, 1.0
    steps = np.arange(64)
    first = steps * len(heard) // len(steps)
    source, target = heard[first], heard[(first + 1 + steps * 37 % (len(heard) - 1)) % len(heard)]
    known = kernel.known[source] & kernel.known[target]
    design = kernel.design(source, target) * known
    moving = (
        design - design.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    ) * known
    gram = moving @ moving.T
    share = float(gram.trace()) / max(float(np.vdot(design, design)), 1e-300)
    return float(gram.trace() ** 2 / np.vdot(gram, gram)) if share > 1e-8 else 0.0, share
