"""What one link of unit weight adds to a node's response, for each model.

Where a node's own state is missing the kernel is zero. Where the neighbour's is, it is the mean over
the nodes that did report.
"""

from typing import Protocol

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.compiled import compiled, compiled_step
from topowatch.errors import InputError
from topowatch.models import Pairwise
from topowatch.options import Options

_CHUNK = 2**20  # values that a user's function is given at once
_CROWD = 32  # nodes that stand for all in a mean over neighbours


class Kernel(Protocol):
    known: Bools  # (nodes, frames): where the state is there
    background: Floats  # (nodes, frames): a pattern that a response may hold without any one link causing it
    variance: float  # of the kernel over neighbours: what a unit link to an unknown one adds to the noise
    equal_weights: bool

    def design(self, source: Ints, target: Ints) -> Floats:
        """(pairs, frames): what `target` adds to the response of `source`."""

    def project(self, sources: Ints, targets: slice, vectors: Floats, *, squared: bool = False) -> Floats:
        """(sources, targets): the kernel, or its square, summed against each source's vector.

        Vectors shorter than the window are its newest frames.
        """


def kernel_for(options: Options, states: Floats) -> Kernel:
    """`states` is (state fields, nodes, frames)."""
    if isinstance(options.model, Pairwise):
        return _UserKernel(options.model, states)
    if options.model.name == "ultimatum":
        return _Ultimatum(*states)
    if options.model.name == "sine":
        return SineKernel(states[0], np.ones(states.shape[2]))
    played = np.where(
        np.isnan(states[0, :, None]), np.nan, states[0, :, None] == np.arange(len(options.actions))[:, None]
    )
    return _Bilinear(
        np.einsum("nat,ab->nbt", played, np.array(options.payoffs)), played, None, equal_weights=True
    )


class _Bilinear:
    """A sum of products of the two ends' features, so that all pairs are a few matrix products."""

    def __init__(self, own: Floats, other: Floats, background: Floats | None, equal_weights: bool) -> None:
        self.known = ~np.isnan(other[:, 0])
        self.equal_weights = equal_weights
        known = self.known[:, None]
        reporting = np.maximum(self.known.sum(axis=0), 1)
        crowd = np.where(known, other, 0).sum(axis=0) / reporting
        self._own = np.ascontiguousarray(np.where(known, own, 0), np.float32)
        self._other = np.ascontiguousarray(np.where(known, other, crowd), np.float32)
        self._first, self._second = np.triu_indices(own.shape[1])
        self._other_squared = self._other[:, self._first] * self._other[:, self._second]
        self._own_squared = self._own[:, self._first] * self._own[:, self._second]
        self._own_squared[:, self._first != self._second] *= 2
        mean = np.einsum("nkt,kt->nt", self._own, crowd.astype(np.float32))
        square = np.vdot(self._own_squared.sum(axis=0), self._other_squared.mean(axis=0))
        self.variance = max(float(square - np.vdot(mean, mean)), 0.0) / max(int(self.known.sum()), 1)
        self.background = np.ascontiguousarray(mean if background is None else background, np.float32)

    def design(self, source: Ints, target: Ints) -> Floats:
        # numpy asks for huge pages and numba does not, which tells on a large network.
        design = np.empty((len(source), self._own.shape[2]), np.float32)
        _bilinear_design(self._own, self._other, source.astype(np.int64), target.astype(np.int64), design)
        return design

    def project(self, sources: Ints, targets: slice, vectors: Floats, *, squared: bool = False) -> Floats:
        own, other = (self._own_squared, self._other_squared) if squared else (self._own, self._other)
        newest = slice(-vectors.shape[1], None)
        weighted, other = vectors[:, None] * own[sources, :, newest], other[targets, :, newest]
        return weighted.reshape(len(sources), -1) @ other.reshape(len(other), -1).T


class SineKernel(_Bilinear):
    """gain(t) sin(angle_i - angle_j), where the gain weights each frame."""

    def __init__(self, angle_rad: Floats, gain: Floats) -> None:
        self.angle_rad, self.gain = angle_rad, gain
        sin, cos = np.sin(angle_rad), np.cos(angle_rad)
        # A steady offset, such as a local load, says nothing of which neighbour a bus has.
        offset = np.broadcast_to(gain, sin.shape)
        super().__init__(
            np.stack([sin, -cos], 1) * gain, np.stack([cos, sin], 1), offset, equal_weights=False
        )


@compiled
def _bilinear_design(own: Floats, other: Floats, source: Ints, target: Ints, design: Floats) -> None:
    for pair in range(len(source)):
        i, j = source[pair], target[pair]
        for t in range(own.shape[2]):
            design[pair, t] = 0
        for k in range(own.shape[1]):
            for t in range(own.shape[2]):
                design[pair, t] += own[i, k, t] * other[j, k, t]


class _UserKernel:
    """Any function of the two ends' states, so every pair has to be evaluated."""

    def __init__(self, model: Pairwise, states: Floats) -> None:
        self._model, self._states = model, states
        self.equal_weights = not model.weighted
        self.known: Bools = ~np.isnan(states.sum(axis=0))
        nodes = np.arange(len(self.known))
        total, squares, count = np.zeros((3, *self.known.shape))
        for shift in nodes[1 :: 1 + len(nodes) // _CROWD]:
            value, both = self._evaluate(nodes, np.roll(nodes, shift), slice(None))
            total, squares, count = total + value, squares + value**2, count + both
        self._crowd = total / np.maximum(count, 1)
        # With few nodes the mean over neighbours is most of each one, so take the grand mean instead.
        centre = self._crowd if len(nodes) > 8 else total.sum() / max(count.sum(), 1)
        self.variance = max(
            float((squares - centre * (2 * total - centre * count)).sum() / max(count.sum(), 1)), 0
        )
        self.background = np.ascontiguousarray(
            self._crowd if self.equal_weights else 1 + 0 * total, np.float32
        )

    def design(self, source: Ints, target: Ints, frames: slice = slice(None)) -> Floats:
        design = np.ascontiguousarray(self._crowd[source, frames], np.float32)
        step = 1 + _CHUNK // max(design.shape[1], 1)
        for part in (slice(first, first + step) for first in range(0, len(source), step)):
            value, both = self._evaluate(source[part], target[part], frames)
            np.copyto(design[part], value, where=both)
        return design

    def project(self, sources: Ints, targets: slice, vectors: Floats, *, squared: bool = False) -> Floats:
        others, newest = np.arange(len(self.known))[targets], slice(-vectors.shape[1], None)
        found = np.empty((len(sources), len(others)), np.float32)
        for row, source in enumerate(sources):
            design = self.design(np.full(len(others), source), others, newest)
            found[row] = (design**2 if squared else design) @ vectors[row]
        return found

    def _evaluate(self, source: Ints, target: Ints, frames: slice) -> tuple[Floats, Bools]:
        """The interaction, and where it is known. The function is never given a missing state."""
        both = self.known[source, frames] & self.known[target, frames] & (source != target)[:, None]
        own, other = (
            {
                name: state[end, frames][both]
                for name, state in zip(self._model.state, self._states, strict=True)
            }
            for end in (source, target)
        )
        value, advice = (
            np.zeros(both.shape),
            f"write it like lambda own, other: other[{self._model.state[0]!r}]",
        )
        if both.any():
            assert self._model.interaction is not None
            try:
                value[both] = self._model.interaction(own, other)
            except (TypeError, ValueError, LookupError, AttributeError) as error:
                raise InputError(
                    f"interaction failed with {error!r}; it gets two mappings of names to arrays, and must "
                    f"work element by element: {advice}"
                ) from error
        if not (np.abs(value) < 1e15).all():  # its square must fit single precision
            raise InputError(
                "interaction gave NaN or a size beyond 1e15; make it finite for every pair of states"
            )
        return value, both


class _Ultimatum:
    """Each pair plays twice, as proposer and as responder: eq. 19 of Wan et al."""

    equal_weights = True

    def __init__(self, offer: Floats, accept: Floats) -> None:
        self.known = ~np.isnan(offer + accept)
        self._bids = np.ascontiguousarray(np.where(self.known, np.stack([offer, accept]), -1), np.float32)
        self.background = _ultimatum_crowd(self._bids)
        nodes = np.arange(len(offer))
        sample = (self.design(nodes, np.roll(nodes, 1)) - self.background)[
            self.known & np.roll(self.known, 1, 0)
        ]
        self.variance = float(np.mean(sample**2)) if sample.size else 0.0

    def design(self, source: Ints, target: Ints) -> Floats:
        return _ultimatum_design(
            self._bids, self.background, source.astype(np.int64), target.astype(np.int64)
        )

    def project(self, sources: Ints, targets: slice, vectors: Floats, *, squared: bool = False) -> Floats:
        bids, crowd, vectors = (
            _in_lanes(part, vectors.shape[1]) for part in (self._bids, self.background, vectors)
        )
        return _ultimatum_projection(bids, crowd, sources, np.arange(len(crowd))[targets], vectors, squared)


def _in_lanes(values: Floats, frames: int) -> Floats:
    """The newest frames, padded with zeros: a vectorised loop is slow on its remainder."""
    padded = np.zeros((*values.shape[:-1], -(-frames // 32) * 32), np.float32)
    padded[..., :frames] = values[..., -frames:]
    return padded


@compiled_step
def _payoff(bids: Floats, crowd: Floats, i: int, j: int, t: int) -> np.float32:
    """`bids` holds offers, then the least accepted; -1 where a node did not report."""
    own, offered, usual, none = bids[0, i, t], bids[0, j, t], crowd[i, t], np.float32(0)
    proposing = np.float32(100) - own if own >= bids[1, j, t] else none
    responding = offered if offered >= bids[1, i, t] else none
    payoff: np.float32 = usual if (own < 0) | (offered < 0) else proposing + responding
    return payoff


@compiled
def _ultimatum_crowd(bids: Floats) -> Floats:
    """Each node's mean payoff against the nodes that reported, or against an even sample of many."""
    _, nodes, frames = bids.shape
    crowd, nothing = np.zeros((nodes, frames), np.float32), np.zeros((nodes, frames), np.float32)
    reporting = np.full(frames, 1e-9, np.float32)
    for j in range(0, nodes, 1 + nodes // 128):
        for t in range(frames):
            reporting[t] += bids[0, j, t] >= 0
        for i in range(nodes):
            for t in range(frames):
                crowd[i, t] += _payoff(bids, nothing, i, j, t)
    for i in range(nodes):
        for t in range(frames):
            crowd[i, t] /= reporting[t]
    return crowd


@compiled
def _ultimatum_design(bids: Floats, crowd: Floats, source: Ints, target: Ints) -> Floats:
    design = np.empty((len(source), bids.shape[2]), np.float32)
    for pair in range(len(source)):
        i, j = source[pair], target[pair]
        for t in range(bids.shape[2]):
            design[pair, t] = _payoff(bids, crowd, i, j, t)
    return design


@compiled
def _ultimatum_projection(
    bids: Floats, crowd: Floats, sources: Ints, targets: Ints, vectors: Floats, squared: bool
) -> Floats:
    found = np.empty((len(sources), len(targets)), np.float32)
    for row, i in enumerate(sources):
        for column, j in enumerate(targets):
            total = np.float32(0)
            for t in range(bids.shape[2]):
                payoff = _payoff(bids, crowd, i, j, t)
                total += vectors[row, t] * (payoff * payoff if squared else payoff)
            found[row, column] = total
    return found
