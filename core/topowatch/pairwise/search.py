"""One chain over all pairs: screen them against the residual, sample the survivors, and repeat."""

import math
from copy import copy
from dataclasses import dataclass

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.inference import hierarchy
from topowatch.inference.descent import lasso, refit
from topowatch.inference.edge_sampler import DECISIVE
from topowatch.inference.exchange import exchange
from topowatch.inference.hierarchy import DENSITY, MEDIAN, SPREAD, Chain, Hyperprior
from topowatch.inference.incidence import Evidence, diagonal, distinct
from topowatch.inference.regression import summarise, whiten
from topowatch.inference.slab import LOG_NORMAL_SHARES
from topowatch.pairwise.archive import Archive
from topowatch.pairwise.kernels import Kernel
from topowatch.pairwise.noise import LEVELS, learn_noise
from topowatch.pairwise.observed import Observed
from topowatch.pairwise.screening import Probe, Screen

_NEW_PER_NODE = 6
_KEPT_ABOVE = 0.005  # the probability at which a pair is worth sampling
_PENALTY = 2.0  # of the lasso, in standard errors


def frames_needed(nodes: int) -> int:
    """About how many responses show a node of five links: 2 k ln n, as in compressed sensing."""
    return math.ceil(10 * math.log(max(nodes, 2)))


@dataclass(frozen=True, eq=False)
class Problem:
    observed: Observed
    archive: Archive
    screen: Screen
    counts: Floats  # responses per node in the window
    informed: Bools  # per node: whether it has enough responses to show all of its links
    responses_per_node: float  # typical of the informed nodes, the archive included
    variety: float  # in how many independent ways the design varies over time
    scale: float  # of the responses
    typical_weight: float

    @classmethod
    def of(cls, observed: Observed, archive: Archive) -> "Problem":
        counts, kernel = observed.seen.sum(axis=1).astype(float), observed.kernel
        needed = frames_needed(observed.nodes)
        ever = counts + archive.counts(observed.nodes)
        informed = ever > max(0.6 * min(needed, observed.seen.shape[1]), 0.15 * needed)
        sizes = np.abs(observed.response[observed.response != 0])
        scale = float(np.partition(sizes, len(sizes) * 3 // 4)[len(sizes) * 3 // 4]) if len(sizes) else 1.0
        # The size of a response from three links of unit weight.
        reach = math.sqrt(
            3 * kernel.variance + 9 * kernel.equal_weights * float(np.mean(kernel.background**2))
        )
        typical = float(ever[informed].mean() if informed.any() else ever.max())
        return cls(
            observed,
            archive,
            Screen(kernel, observed.seen),
            counts,
            informed,
            typical,
            _variety(kernel),
            scale,
            scale / (reach or 1.0),
        )


def _variety(kernel: Kernel) -> float:
    """The participation ratio of a sample of design columns, or 0 if they are all but constant."""
    sample = np.arange(0, len(kernel.known), 1 + len(kernel.known) // 64)
    design = kernel.design(sample, np.roll(sample, len(sample) // 2))
    moving = design - design.mean(axis=1, keepdims=True)
    gram = (moving @ moving.T).astype(float)
    return (
        float(gram.trace() ** 2 / np.vdot(gram, gram))
        if gram.trace() > 1e-4 * np.vdot(design, design)
        else 0.0
    )


class Search:
    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self._rng = problem, rng
        observed, nodes = problem.observed, problem.observed.nodes
        self._kernel, self._levels = observed.kernel, LEVELS * problem.scale**2
        spread = np.einsum("nt,nt->n", observed.response, observed.response) / np.maximum(problem.counts, 1)
        noise = np.where(problem.counts > 0, spread, problem.scale**2).clip(
            self._levels[0], 100 * problem.scale**2
        )
        energy = np.einsum("nt,nt->n", observed.seen, self._kernel.background**2)
        absorbed = 1 / (energy + noise / self._offset_variance(problem.typical_weight))
        shared = np.array(
            [problem.typical_weight, 0.6, hierarchy.prior_density(nodes), 0.01, *LOG_NORMAL_SHARES]
        )
        self.chain = Chain(np.empty(0), noise, absorbed, shared)
        self.candidates = observed.candidates(np.empty(0, np.int64))
        self.tally = np.zeros((3, 0))
        self.mean_noise, self.hidden_links = noise, np.full(nodes, 3.0)
        self._always = np.r_[problem.archive.keys, np.array(list(observed.present_from), np.int64)]
        self._learn_noise()

    @property
    def keys(self) -> Ints:
        return self.candidates.incidence.keys

    @property
    def slab(self) -> Floats:
        return hierarchy.slab_of(self.chain.shared, self._kernel.equal_weights, 1.0)

    def fork(self) -> "Search":
        """A chain that goes on from here by itself."""
        other = copy(self)
        other.chain = Chain(*(part.copy() for part in self.chain))
        return other

    def widen(self, *, least: float | None = None, with_rivals: bool = False) -> bool:
        """Choose the candidates anew, and say whether a pair that was not among them looks like a link."""
        observed, chain, old, slab = self.problem.observed, self.chain, self.keys, self.slab
        residual, trust = observed.trust(
            self.candidates, chain.weight, chain.noise, self.noise_prior.usual**0.5
        )
        probe = Probe.of(residual, trust, self._kernel.background, chain.noise, chain.absorbed)
        least = math.log(_KEPT_ABOVE / chain.shared[DENSITY]) if least is None else least
        screened = self.problem.screen.pairs(probe, slab, _NEW_PER_NODE, least)
        linked = chain.weight != 0
        parts = [old[linked | (self.tally[0] > _KEPT_ABOVE)], screened.keys, self._always]
        if with_rivals:
            parts.append(self._rivals(residual, trust, slab))
        keys = distinct(np.concatenate(parts))
        weight = np.zeros(len(keys))
        weight[keys.searchsorted(old[linked])] = chain.weight[linked]
        self.chain, self.ceiling = chain._replace(weight=weight), screened.ceiling
        self.candidates = observed.candidates(keys)
        self._sums = summarise(*self.candidates, self._kernel.background, observed.response, trust)
        self._folded = self.problem.archive.evidence_for(self.candidates.incidence)
        return screened.best > DECISIVE / 2

    def descend(self) -> None:
        weight, noise, absorbed, _ = self.chain
        lasso(
            self.candidates.incidence,
            self._sums,
            self._folded,
            weight,
            noise,
            absorbed,
            self._levels[0],
            _PENALTY,
        )
        self.tally = np.zeros((3, len(weight)))
        self._learn_noise()

    def polish(self, *, with_exchanges: bool = False) -> bool:
        """Climb where the sampler would only creep, and say whether that changed any link for sure."""
        incidence, evidence, (weight, _, _, shared) = self.candidates.incidence, self._evidence(), self.chain
        if self._kernel.equal_weights:
            return False
        refit(incidence, evidence, weight, (3 * shared[MEDIAN]) ** -2)
        return (
            with_exchanges
            and exchange(incidence, evidence, self.slab, math.log(shared[DENSITY]), weight) > DECISIVE / 2
        )

    def sample(self, stiffness: Floats) -> None:
        problem, equal = self.problem, self._kernel.equal_weights
        hyperprior = Hyperprior(
            self._levels,
            self.noise_prior.log_prior,
            self.noise_prior.hidden_links,
            problem.informed,
            problem.archive.leaning(self.keys, len(problem.counts), 0.3 * frames_needed(len(problem.counts))),
            problem.typical_weight,
            self._offset_variance(self.chain.shared[MEDIAN]),
            # A game's mean payoff counts a node's links. Held exactly, it would freeze the chain.
            0.007 if equal else 1e-6,
            equal,
        )
        self.tally, self.mean_noise, self.hidden_links = hierarchy.run(
            self.candidates.incidence, self._sums, self._folded, hyperprior, self.chain, stiffness, self._rng
        )
        self._learn_noise()

    def _evidence(self) -> Evidence:
        return whiten(
            self.candidates.incidence, self._sums, self.chain.noise, self.chain.absorbed, self._folded
        )

    def _offset_variance(self, weight: float) -> float:
        return float((3 * weight) ** 2 if self._kernel.equal_weights else self.problem.scale**2)

    def _learn_noise(self) -> None:
        problem, shared, kernel = self.problem, self.chain.shared, self._kernel
        uninformed = np.count_nonzero(~problem.informed)
        by_chance = shared[DENSITY] * max(uninformed - 1, 0)
        self.noise_prior = learn_noise(
            self._levels,
            self.chain.noise,
            problem.counts,
            problem.informed,
            shared[MEDIAN] ** 2 * kernel.variance,
            0.0 if kernel.equal_weights else shared[SPREAD],
            max((self.hidden_links[~problem.informed].sum() + 10 * by_chance) / (uninformed + 10), 0.01),
        )

    def _rivals(self, residual: Floats, trust: Floats, slab: Floats) -> Ints:
        """Pairs that would explain what a present link does. The residual cannot show them, as it is explained."""
        (incidence, design), chain, kernel = self.candidates, self.chain, self._kernel
        weight = chain.weight[incidence.pair]
        strength = weight**2 * diagonal(incidence, self._evidence().gram) / 2
        # With equal weights no cycle cancels, so a link that its far end vouches for has no rival.
        ends = np.flatnonzero(
            (strength > 1) & ~(kernel.equal_weights & (strength[incidence.mate] > DECISIVE / 2))
        )
        nodes = incidence.node[ends]
        without = residual[nodes] + weight[ends, None] * design[ends]
        probe = Probe.of(
            without, trust[nodes], kernel.background[nodes], chain.noise[nodes], chain.absorbed[nodes]
        )
        return self.problem.screen.rivals(nodes, probe, slab, np.maximum(0.7 * strength[ends] - 4, 2.0))
