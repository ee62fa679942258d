"""One chain over all pairs: screen them against the residual, sample the survivors, and repeat."""

import math
from copy import copy

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.pairwise.dataset import Dataset
from topowatch.pairwise.engines import hierarchy
from topowatch.pairwise.engines.descent import lasso, refit
from topowatch.pairwise.engines.edge_sampler import DECISIVE
from topowatch.pairwise.engines.exchange import exchange
from topowatch.pairwise.engines.hierarchy import DENSITY, MEDIAN, SPREAD, Chain, Hyperprior
from topowatch.pairwise.engines.incidence import Evidence, diagonal, distinct, pair_keys
from topowatch.pairwise.engines.noise import NoisePrior, learn_noise
from topowatch.pairwise.engines.regression import summarise, whiten
from topowatch.pairwise.engines.slab import LOG_NORMAL_SHARES
from topowatch.pairwise.screening import TILE, Probe

_NEW_PER_NODE = 6
_KEPT_ABOVE = 0.005  # the probability at which a pair is worth sampling
_SMALL = 24  # where a node has fewer possible neighbours, every pair is sampled
_PENALTY = 2.0  # of the lasso, in standard errors


class Search:
    def __init__(self, dataset: Dataset, rng: np.random.Generator, *, offsets: bool = True) -> None:
        """Without `offsets`, the links must account for the mean response."""
        self.dataset, self._rng, self._offsets = dataset, rng, offsets
        observed, nodes = dataset.observed, dataset.observed.nodes
        self._kernel, self._levels = observed.kernel, dataset.noise_levels
        spread = np.einsum("nt,nt->n", observed.response, observed.response) / np.maximum(dataset.counts, 1)
        noise = np.where(dataset.counts > 0, spread, dataset.scale**2).clip(
            self._levels[0], 100 * dataset.scale**2
        )
        ridge = noise / self._offset_variance(dataset.typical_weight)
        shared = np.array(
            [dataset.typical_weight, 0.6, hierarchy.prior_density(nodes), 0.01, *LOG_NORMAL_SHARES]
        )
        self.chain = Chain(np.empty(0), noise, ridge, shared)
        self.candidates = observed.candidates(np.empty(0, np.int64))
        self.tally: Floats = np.zeros((3, 0))
        self.mean_noise, self.unseen_links = (
            noise,
            np.full(nodes, shared[DENSITY] * np.count_nonzero(~dataset.informed)),
        )
        few = nodes * (nodes - 1) / 2 - len(dataset.prior.forbidden) < _SMALL * nodes / 2
        every = pair_keys(*np.triu_indices(nodes if few else 0, 1))
        favoured = dataset.prior.favoured(shared[DENSITY], _SMALL * nodes)
        self._always = np.concatenate([every, dataset.archive.keys, observed.changed, favoured])
        self._noise_prior: NoisePrior | None = None
        self._rivalled = np.empty(
            0, np.int64
        )  # the ends whose rivals were last sought, as node and neighbour
        self._known_rivals: Ints = np.empty(0, np.int64)

    @property
    def keys(self) -> Ints:
        return self.candidates.incidence.keys

    @property
    def slab(self) -> Floats:
        return hierarchy.slab_of(self.chain.shared, self._kernel.equal_weights, 1.0)

    @property
    def noise_prior(self) -> NoisePrior:
        self._noise_prior = self._noise_prior or self._learn_noise()
        return self._noise_prior

    def fork(self) -> "Search":
        """A chain that goes on from here by itself."""
        other = copy(self)
        other.chain = Chain(*(part.copy() for part in self.chain))
        return other

    def start_from(self, keys: Ints, weight: Floats) -> None:
        order = keys.argsort()
        self.candidates, self.tally = self.dataset.observed.candidates(keys[order]), np.zeros((3, len(keys)))
        self.chain = self.chain._replace(weight=weight[order])
        self.chain.shared[MEDIAN] = np.median(np.abs(weight))

    def widen(self, *, least: float | None = None, with_rivals: bool = False) -> bool:
        """Choose the candidates anew, and say whether a pair that was not among them looks like a link."""
        observed, chain, old, slab = self.dataset.observed, self.chain, self.keys, self.slab
        residual, trust = observed.trust(
            self.candidates, chain.weight, chain.noise, self.noise_prior.usual**0.5
        )
        probe = Probe.of(residual, trust, self._kernel.background, chain.noise, chain.ridge)
        least = min(math.log(_KEPT_ABOVE / chain.shared[DENSITY]), 0.0) if least is None else least
        screened = self.dataset.screen.pairs(probe, slab, _NEW_PER_NODE, least)
        linked = chain.weight != 0
        parts = [old[linked | (self.tally[0] > _KEPT_ABOVE)], screened.keys, self._always]
        if with_rivals:
            parts.append(self._rivals(residual, trust, slab))
        keys = distinct(np.concatenate(parts))
        keys = keys[self.dataset.prior.given(keys) != 0]
        weight = np.zeros(len(keys))
        weight[keys.searchsorted(old[linked])] = chain.weight[linked]
        self.chain = chain._replace(weight=weight)
        del self.candidates  # first, so that its memory serves the next
        self.candidates = observed.candidates(keys)
        self._sums = summarise(*self.candidates, self._kernel.background, observed.response, trust)
        self._folded = self.dataset.archive.evidence_for(self.candidates.incidence)
        return screened.best + math.log(chain.shared[DENSITY]) > DECISIVE / 3

    def descend(self) -> None:
        weight, noise, ridge, _ = self.chain
        lasso(
            self.candidates.incidence,
            self._sums,
            self._folded,
            weight,
            noise,
            ridge,
            self._levels[0],
            _PENALTY,
        )
        self.tally = np.zeros((3, len(weight)))
        if self._kernel.equal_weights and weight.any() and not self.dataset.brief:
            # The first guess was for three links a node. Weighting by size passes over small errors.
            order = np.sort(weight)
            self.chain.shared[MEDIAN] = order[order.cumsum().searchsorted(order.sum() / 2)]
        self._noise_prior = None

    def polish(self, *, with_exchanges: bool = False) -> bool:
        """Climb where the sampler would only creep, and say whether that changed any link for sure."""
        if self._kernel.equal_weights:
            return False
        incidence, evidence, (weight, _, _, shared) = self.candidates.incidence, self._evidence(), self.chain
        refit(incidence, evidence, weight, (3 * shared[MEDIAN]) ** -2)
        return (
            with_exchanges
            and exchange(incidence, evidence, self.slab, math.log(shared[DENSITY]), weight) > DECISIVE / 2
        )

    def sample(self, stiffness: Floats) -> None:
        dataset, equal = self.dataset, self._kernel.equal_weights
        stated = dataset.prior.given(self.keys)
        hyperprior = Hyperprior(
            self._levels,
            self.noise_prior.log_prior,
            self.noise_prior.unseen_links,
            dataset.informed,
            dataset.archive.odds_factor(self.keys, len(dataset.counts), 0.3 * dataset.needed)
            * dataset.prior.odds_factor(len(dataset.counts), self.chain.shared[DENSITY]),
            np.divide(stated, 1 - stated, out=np.full(len(stated), np.inf), where=stated != 1),
            dataset.typical_weight,
            self._offset_variance(self.chain.shared[MEDIAN]),
            # A game's mean payoff counts a node's links. Held exactly, it would freeze the chain.
            0.007 if equal else 1.0 if dataset.observed.from_phases else 1e-6,
            equal,
        )
        self.tally, self.mean_noise, self.unseen_links = hierarchy.run(
            self.candidates.incidence, self._sums, self._folded, hyperprior, self.chain, stiffness, self._rng
        )
        self._noise_prior = None

    def _evidence(self) -> Evidence:
        return whiten(self.candidates.incidence, self._sums, self.chain.noise, self.chain.ridge, self._folded)

    def _offset_variance(self, weight: float) -> float:
        if self.dataset.observed.from_phases:  # a frequency may be anything
            return float(1e4 * self.dataset.scale**2)
        variance = (3 * weight) ** 2 if self._kernel.equal_weights else self.dataset.scale**2
        return float(variance if self._offsets else 1e-4 * variance)

    def _learn_noise(self) -> NoisePrior:
        dataset, shared, kernel = self.dataset, self.chain.shared, self._kernel
        uninformed = np.count_nonzero(~dataset.informed)
        by_chance = shared[DENSITY] * max(uninformed - 1, 0)
        return learn_noise(
            self._levels,
            self.chain.noise,
            dataset.counts,
            dataset.informed,
            shared[MEDIAN] ** 2 * kernel.variance,
            0.0 if kernel.equal_weights else shared[SPREAD],
            max((self.unseen_links[~dataset.informed].sum() + 10 * by_chance) / (uninformed + 10), 0.01),
        )

    def _rivals(self, residual: Floats, trust: Floats, slab: Floats) -> Ints:
        """Pairs that would explain what a present link does, and so leave no trace in the residual."""
        (incidence, design), chain, kernel = self.candidates, self.chain, self._kernel
        weight = chain.weight[incidence.pair]
        strength = weight**2 * diagonal(incidence, self._evidence().gram) / 2
        # With equal weights no cycle cancels, so a link that its far end vouches for has no rival.
        ends = np.flatnonzero(
            (strength > 1) & ~(kernel.equal_weights & (strength[incidence.mate] > DECISIVE / 2))
        )
        if (size := len(residual)) > TILE:
            # This costs several passes over all pairs, so only nodes whose links have changed go again.
            rivalled = incidence.node[ends].astype(np.int64) * size + incidence.neighbour[ends]
            ends = ends[np.isin(incidence.node[ends], np.setxor1d(rivalled, self._rivalled) // size)]
            self._rivalled = rivalled
        nodes = incidence.node[ends]
        without = residual[nodes]
        without += weight[ends, None] * design[ends]
        probe = Probe.of(
            without, trust[nodes], kernel.background[nodes], chain.noise[nodes], chain.ridge[nodes]
        )
        found = self.dataset.screen.rivals(nodes, probe, slab, np.maximum(0.7 * strength[ends] - 4, 2.0))
        kept = self._known_rivals if size > TILE else found[:0]
        self._known_rivals = distinct(np.concatenate([kept, found]))
        return self._known_rivals
