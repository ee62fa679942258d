"""Wan et al. (2024): fit one node at a time, and hand each link's posterior to its other end."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from scipy.special import expit, logit

from topowatch.acquisition import gaussian_improvement
from topowatch.arrays import Bools, Floats, Ints
from topowatch.options import Options
from topowatch.pairwise.engines.ep import SpikeSlab, expectation_propagation
from topowatch.pairwise.engines.incidence import pair_keys
from topowatch.pairwise.improvement import misfit
from topowatch.pairwise.kernels import Kernel, kernel_for
from topowatch.pairwise.observed import Observed
from topowatch.pairwise.prior import LinkPrior
from topowatch.posterior import Caveat, Posterior
from topowatch.tracking.estimator import Readings, Shift
from topowatch.tracking.packing import typed

PRIOR_DEGREE = 3.0
_STREAMING = 0.6  # a node with a response in more of its frames than this is fitted unasked
_FRAMES_PER_LOG_NODE = 10  # what a sparse fit needs grows with the logarithm of its candidates
_FIRST_SOLVE = 5  # frames


class _Row(NamedTuple):
    node: int
    belief: Floats  # (3, nodes): a SpikeSlab over the node's links
    likely: Ints  # the other ends that the fit has raised above the prior
    noise_sd: float
    found: list[float]  # the weights of the links that it is sure of


class Memory(msgspec.Struct):
    counts: tuple[int, int]  # frames in the last solve, and since


class NodeByNode:
    """Takes the network to be static: it finds no shifts, and knows only the frames in the window."""

    stepwise = False

    def __init__(self, options: Options) -> None:
        self._options = options
        self._solved_frames = self._new_frames = 0
        # Fits are deterministic, so keeping them, with the values that they saw, changes no answer.
        self._rows: list[_Row] = []
        self._values: Floats = np.empty((0, 0, 0))

    def take(self, frame: Readings) -> bool:
        self._new_frames += 1
        return self._new_frames >= max(_FIRST_SOLVE, self._solved_frames // 4)

    def solve(self, readings: Readings, rng: np.random.Generator) -> tuple[Posterior, list[Shift]]:
        self._solved_frames, self._new_frames = len(readings), 0
        return self.preview(readings, rng), []

    def preview(self, readings: Readings, rng: np.random.Generator) -> Posterior:
        size = len(readings.nodes)
        if size < 2 or not len(readings):
            return Posterior.blank(size)
        observed = Observed.of(kernel_for(self._options, readings.values[:-1]), readings.values[-1])
        kernel, response, seen = observed.kernel, observed.response, observed.seen
        counts = seen.sum(axis=1)
        streams = counts > _STREAMING * kernel.known.sum(axis=1)

        # Streaming nodes go first, largest response first, so that a reply only lengthens the chain.
        largest = np.argsort(-np.linalg.norm(response, axis=1), kind="stable")
        unasked = largest[streams[largest] & ~np.isin(largest, readings.asked)]
        order = [*unasked.tolist(), *(node for node in readings.asked if counts[node])]
        rows = self._still_valid(readings.values, order)
        prior = LinkPrior.of(self._options.prior, readings.nodes)
        for node in order[len(rows) :]:
            rows.append(_fit(kernel, prior, node, response[node], seen[node], rows))
        self._rows, self._values = rows, readings.values.copy()

        enough = min(_FRAMES_PER_LOG_NODE * np.log(size), self._options.window)
        posterior = _combine(rows, size, ripe=bool(len(readings) >= enough))
        if not counts.any():
            message = (
                "no response has come, and the method ep needs them; give some, or use the default method"
            )
            posterior.warnings.append(Caveat(code="few_responses", message=message))
        wanting = ~(streams | (np.isin(np.arange(size), order) & (counts >= _STREAMING * enough)))
        if wanting.any():
            posterior.improvement[wanting] = self._improvement(readings, posterior, kernel, counts)[wanting]
        return posterior

    def retire(self, readings: Readings) -> None:
        """Frames that leave the window are forgotten."""

    def misfit(self, readings: Readings, posterior: Posterior) -> tuple[Floats, Floats]:
        return misfit(self._options, readings, posterior)

    def memory(self) -> Memory:
        return Memory((self._solved_frames, self._new_frames))

    def recall(self, memory: Any, readings: Readings) -> None:
        self._solved_frames, self._new_frames = typed(memory, Memory).counts

    def warm_up(self) -> None:
        states = np.full((len(self._options.model.state), 2, 2), np.nan)
        kernel_for(self._options, states).design(np.arange(2), np.arange(2))

    def _still_valid(self, values: Floats, order: list[int]) -> list[_Row]:
        """The start of the last chain of fits, as far as its order and its data are unchanged."""
        if values.shape != self._values.shape:
            return []
        same = ((values == self._values) | (np.isnan(values) & np.isnan(self._values))).all(axis=2)
        rows = []
        for row, node in zip(self._rows if same[:-1].all() else [], order, strict=False):
            if row.node != node or not same[-1, node]:
                break
            rows.append(row)
        return rows

    def _improvement(self, readings: Readings, posterior: Posterior, kernel: Kernel, counts: Ints) -> Floats:
        """Eq. 14 on the responses that have arrived, in units of what a typical link adds to a response."""
        samples = np.maximum(counts, 1)
        residual = self.misfit(readings, posterior)[0] / np.sqrt(samples)
        fitted, linked = ~np.isnan(posterior.noise_sd), posterior.probability > 0.5
        best = residual[fitted].min() if fitted.any() else 0.0
        if linked.any():
            design = kernel.design(posterior.source[linked], posterior.target[linked])
            typical = np.median(np.abs(posterior.weight[linked]) * np.sqrt(np.mean(design**2, axis=1)))
        else:
            typical = np.median(residual[counts > 0]) if counts.any() else 0.0
        gain = gaussian_improvement(residual - best, residual / np.sqrt(2 * samples)) / (typical or 1.0)
        # With no response to go by, a node has the prior's share of links to the nodes not yet fitted.
        return np.where(counts > 0, gain, posterior.prior_probability * max((~fitted).sum() - 1, 0))


def _prior_probability(size: int) -> float:
    return min(PRIOR_DEGREE / (size - 1), 0.25)


def _slab_variance(design: Floats, response: Floats, earlier: list[_Row]) -> float:
    """The mean square of the weights found so far; before any, of a few links that explain this response."""
    if found := [weight for row in earlier for weight in row.found]:
        return float(np.mean(np.square(found))) or 1.0
    power = PRIOR_DEGREE * design.var(axis=1).mean()
    return float(response.var() / power if power else 0.0) or 1.0


def _fit(
    kernel: Kernel, prior: LinkPrior, node: int, response: Floats, seen: Bools, earlier: list[_Row]
) -> _Row:
    size = len(kernel.known)
    others = np.delete(np.arange(size), node)
    design = kernel.design(np.full(size - 1, node), others)[:, seen].astype(float)
    response = response[seen]
    log_odds = logit(_prior_probability(size))
    belief = np.tile([[log_odds], [0.0], [_slab_variance(design, response, earlier)]], size)
    stated = prior.given(pair_keys(np.full(size, node), np.arange(size)))
    belief[0] = np.where(np.isnan(stated), log_odds, logit(stated))
    for row in earlier:
        belief[:, row.node] = row.belief[:, node]
    if response.any():
        belief[:, others], noise_sd = expectation_propagation(design, response, SpikeSlab(*belief[:, others]))
    else:
        # A response of exactly zero has no scale, and rules out every link that would have moved it.
        belief[0, others[design.any(axis=1) & np.isfinite(belief[0, others])]], noise_sd = logit(1e-6), 0.0
    return _Row(
        node,
        belief,
        np.flatnonzero(belief[0] > log_odds),
        noise_sd,
        belief[1, belief[0] > logit(0.9)].tolist(),
    )


def _combine(rows: list[_Row], size: int, ripe: bool) -> Posterior:
    """Each pair as the later of its two ends left it."""
    nodes = np.array([row.node for row in rows], np.int64)
    turn, noise_sd = np.full(size, -1), np.full(size, np.nan)
    turn[nodes], noise_sd[nodes] = np.arange(len(rows)), [row.noise_sd for row in rows]
    own = np.repeat(nodes, [len(row.likely) for row in rows])
    other = np.concatenate([nodes[:0], *(row.likely for row in rows)])
    final = turn[own] > turn[other]
    log_odds, mean, variance = np.hstack([np.empty((3, 0)), *(row.belief[:, row.likely] for row in rows)])[
        :, final
    ]
    source, target = np.sort([own[final], other[final]], axis=0)
    prior = _prior_probability(size)
    return Posterior(
        source, target, expit(log_odds), mean, np.sqrt(variance), prior, noise_sd, np.zeros(size), ripe
    )
