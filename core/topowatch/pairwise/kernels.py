"""What one link of unit weight adds to a node's response, for each model.

Where a node's own state is missing the kernel is zero. Where the neighbour's is, it is the mean over
the nodes that did report.
"""

from typing import Protocol

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.inference.compiled import compiled
from topowatch.options import Options


class Kernel(Protocol):
    known: Bools  # (nodes, frames): where the state is there
    background: Floats  # (nodes, frames): a pattern that a response may hold without any one link causing it
    variance: float  # of the kernel over neighbours: what a unit link to an unknown one adds to the noise
    equal_weights: bool

    def design(self, source: Ints, target: Ints) -> Floats:
        """(pairs, frames): what `target` adds to the response of `source`."""

    def moments(self, sources: Ints, targets: slice, vectors: Floats) -> Floats:
        """(3, sources, targets) sums over frames: the kernel times vectors[0] and [1], its square times [2]."""


def kernel_for(options: Options, states: Floats) -> Kernel:
    """`states` is (state fields, nodes, frames)."""
    if options.model.name == "ultimatum":
        return _Ultimatum(*states)
    if options.model.name == "sine":
        sin, cos = np.sin(states[0]), np.cos(states[0])
        # A steady offset, such as a local load, says nothing of which neighbour a bus has.
        return _Bilinear(np.stack([sin, -cos], 1), np.stack([cos, sin], 1), np.ones_like(sin), equal_weights=False)
    played = np.where(np.isnan(states[0, :, None]), np.nan, states[0, :, None] == np.arange(len(options.actions))[:, None])
    return _Bilinear(np.einsum("nat,ab->nbt", played, np.array(options.payoffs)), played, None, equal_weights=True)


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
        return _bilinear_design(self._own, self._other, source.astype(np.int64), target.astype(np.int64))

    def moments(self, sources: Ints, targets: slice, vectors: Floats) -> Floats:
        linear, squared = self._other[targets], self._other_squared[targets]
        found = np.empty((3, len(sources), len(linear)), np.float32)
        weighted = (vectors[:2, :, None] * self._own[sources]).reshape(2 * len(sources), -1)
        np.matmul(weighted, linear.reshape(len(linear), -1).T, out=found[:2].reshape(len(weighted), -1))
        weighted = (vectors[2, :, None] * self._own_squared[sources]).reshape(len(sources), -1)
        np.matmul(weighted, squared.reshape(len(squared), -1).T, out=found[2])
        return found


@compiled
def _bilinear_design(own: Floats, other: Floats, source: Ints, target: Ints) -> Floats:
    design = np.zeros((len(source), own.shape[2]), np.float32)
    for pair in range(len(source)):
        i, j = source[pair], target[pair]
        for k in range(own.shape[1]):
            for t in range(own.shape[2]):
                design[pair, t] += own[i, k, t] * other[j, k, t]
    return design


class _Ultimatum:
    """Each pair plays twice, as proposer and as responder: eq. 19 of Wan et al."""

    equal_weights = True

    def __init__(self, offer: Floats, accept: Floats) -> None:
        self.known = ~np.isnan(offer + accept)
        # Comparisons are made on ranks within each frame: single precision would merge close bids.
        bids = np.where(self.known, np.stack([offer, accept]), np.nan)
        self._bids, self.background = _rank_bids(np.ascontiguousarray(bids))
        nodes = np.arange(len(offer))
        sample = (self.design(nodes, np.roll(nodes, 1)) - self.background)[self.known & np.roll(self.known, 1, 0)]
        self.variance = float(np.mean(sample**2)) if sample.size else 0.0

    def design(self, source: Ints, target: Ints) -> Floats:
        return _ultimatum_design(self._bids, self.background, source.astype(np.int64), target.astype(np.int64))

    def moments(self, sources: Ints, targets: slice, vectors: Floats) -> Floats:
        others = np.arange(len(self.known))[targets]
        return _ultimatum_moments(self._bids, self.background, sources, others, np.ascontiguousarray(vectors))


_KEPT, _OFFER, _OFFER_RANK, _ACCEPT_RANK = range(4)


@compiled
def _rank_bids(bids: Floats) -> tuple[Floats, Floats]:
    """Each node's bids in the form that `_payoff` reads, and its mean payoff against all who reported."""
    _, nodes, frames = bids.shape
    ranked = np.full((nodes, 4, frames), -1, np.float32)
    crowd = np.zeros((nodes, frames), np.float32)
    for t in range(frames):
        there = np.flatnonzero(bids[0, :, t] >= 0)
        offers, accepts = np.sort(bids[0, :, t][there]), np.sort(bids[1, :, t][there])
        offered = np.cumsum(offers[::-1])
        for i in there:
            offer, below = bids[0, i, t], np.searchsorted(offers, bids[1, i, t])
            ranked[i, _KEPT, t], ranked[i, _OFFER, t] = 100 - offer, offer
            ranked[i, _OFFER_RANK, t], ranked[i, _ACCEPT_RANK, t] = np.searchsorted(offers, offer), below
            received = offered[len(there) - 1 - below] if below < len(there) else 0.0
            crowd[i, t] = ((100 - offer) * np.searchsorted(accepts, offer, side="right") + received) / len(there)
    return ranked, crowd


@compiled
def _payoff(bids: Floats, crowd: Floats, i: int, j: int, t: int) -> np.float32:
    none = np.float32(0)
    kept, offered, usual = bids[i, _KEPT, t], bids[j, _OFFER, t], crowd[i, t]
    proposing = kept if bids[i, _OFFER_RANK, t] >= bids[j, _ACCEPT_RANK, t] else none
    responding = offered if bids[j, _OFFER_RANK, t] >= bids[i, _ACCEPT_RANK, t] else none
    payoff: np.float32 = usual if min(kept, offered) < 0 else proposing + responding
    return payoff


@compiled
def _ultimatum_design(bids: Floats, crowd: Floats, source: Ints, target: Ints) -> Floats:
    design = np.empty((len(source), bids.shape[2]), np.float32)
    for pair in range(len(source)):
        i, j = source[pair], target[pair]
        for t in range(bids.shape[2]):
            design[pair, t] = _payoff(bids, crowd, i, j, t)
    return design


@compiled
def _ultimatum_moments(bids: Floats, crowd: Floats, sources: Ints, targets: Ints, vectors: Floats) -> Floats:
    found = np.empty((3, len(sources), len(targets)), np.float32)
    for row, i in enumerate(sources):
        for column, j in enumerate(targets):
            first = second = square = np.float32(0)
            for t in range(bids.shape[2]):
                payoff = _payoff(bids, crowd, i, j, t)
                first += vectors[0, row, t] * payoff
                second += vectors[1, row, t] * payoff
                square += vectors[2, row, t] * payoff * payoff
            found[0, row, column], found[1, row, column], found[2, row, column] = first, second, square
    return found
