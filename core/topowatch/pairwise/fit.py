"""The posterior of a network that does not change, from as many chains as it takes to agree."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.pairwise.archive import Archive
from topowatch.pairwise.dataset import Dataset
from topowatch.pairwise.engines.hierarchy import DENSITY, MEDIAN, OFFSET_SHARE
from topowatch.pairwise.engines.incidence import distinct, pair_ends
from topowatch.pairwise.engines.regression import summarise, whiten
from topowatch.pairwise.observed import Candidates, Observed
from topowatch.pairwise.search import Search

_SWEEPS = 4  # per chain, at first
_APART = 0.7  # a larger difference between two chains' probabilities is no accident
_ARCHIVED_ABOVE = 0.0005
_LOUD = 5.0  # times the usual noise variance
_MAX_ROUNDS = 12


class HiddenNode(NamedTuple):
    neighbours: Ints
    effect: Floats  # (neighbours, frames) on their responses; NaN where it cannot be told

    def taken_off(self, observed: Observed) -> Observed:
        """`observed` must begin with the same frame."""
        response = observed.response.copy()
        response[self.neighbours] -= self.effect[:, : response.shape[1]]
        seen = observed.seen & ~np.isnan(response)
        return replace(observed, response=np.where(seen, response, 0), seen=seen)


@dataclass(frozen=True, eq=False)
class GraphFit:
    dataset: Dataset
    keys: Ints
    probability: Floats
    weight: Floats  # given that the link exists
    weight_sd: Floats
    slab: Floats
    density: float
    median_weight: float
    noise: Floats  # per node: the variance, which includes any unseen links
    usual_noise: float
    ridge: Floats
    unseen_links: Floats
    disputed: int  # how many pairs the chains disagree on, if more than chance allows
    hidden: tuple[HiddenNode, ...] = ()  # their effects are not in the dataset's responses

    @property
    def link_variance(self) -> float:
        """What a median link adds to the variance of a response."""
        return self.median_weight**2 * self.dataset.observed.kernel.variance

    @cached_property
    def links(self) -> tuple[Candidates, Floats]:
        """The pairs that are likelier than not, and their weights."""
        likely = self.probability >= 0.5
        return self.dataset.observed.candidates(self.keys[likely]), self.weight[likely]

    @cached_property
    def offset(self) -> Floats:
        """Each node's coefficient of the background."""
        observed = self.dataset.observed
        residual, trust = observed.trust(*self.links, self.noise, self.usual_noise**0.5)
        weighted = trust * observed.kernel.background
        offset: Floats = (weighted * residual).sum(axis=1) / (
            (weighted * observed.kernel.background).sum(axis=1) + self.ridge
        )
        return offset

    def fold(self, observed: Observed, memory: float) -> Archive:
        """The archive, with the evidence of these frames added."""
        for node in self.hidden:
            observed = node.taken_off(observed)
        # A fit that leaves an end unexplained may have lost a link. To drop it would bias the rest for good.
        links, background = self.links[0].incidence.keys, observed.kernel.background
        earlier, loud = self.dataset.archive.plausible, self.noise > _LOUD * self.usual_noise
        source, target = pair_ends(earlier)
        undecided = earlier[loud[source] | loud[target]]
        keys = np.union1d(self.keys[self.probability > _ARCHIVED_ABOVE], undecided)
        incidence, design = candidates = observed.candidates(keys)
        weight = np.zeros(len(keys))
        weight[keys.searchsorted(links)] = self.links[1]
        _, trust = observed.trust(candidates, weight, self.noise, self.usual_noise**0.5)
        response = observed.response - self.offset[:, None] * background
        if observed.from_phases:
            # A locked pair's steady pull cannot be told from a frequency, so only what varies is evidence.
            window = self.dataset.observed
            gain = (window.seen * window.kernel.background)[incidence.node]
            mean = (window.candidates(keys).design * gain).sum(axis=1) / (gain**2).sum(axis=1).clip(1e-30)
            design -= mean[:, None] * background[incidence.node]
            response -= (
                np.bincount(incidence.node, weight[incidence.pair] * mean, observed.nodes)[:, None]
                * background
            )
        sums = summarise(incidence, design, background, response, trust)
        known = np.full(observed.nodes, np.inf)  # the offsets
        evidence = whiten(incidence, sums, self.noise, known, Archive().evidence_for(incidence))
        responses = observed.seen.sum(axis=1).astype(float)
        plausible = self.keys[self.probability > 0.05]
        if len(undecided) <= 2 * observed.nodes:  # they must not pile up at nodes that stay unexplained
            plausible = np.union1d(plausible, undecided)
        return self.dataset.archive.plus(incidence, evidence, responses, plausible, memory)

    @cached_property
    def residual(self) -> tuple[Floats, Floats]:
        """What `links` leave unexplained, and each reading's precision."""
        return self.dataset.observed.unexplained(*self.links, self.offset, self.noise)


def fit(
    dataset: Dataset,
    rng: np.random.Generator,
    *,
    thorough: bool = True,
    start: tuple[Ints, Floats] | None = None,
) -> GraphFit:
    """Unless `thorough`, chains that disagree are not followed by more. `start` has links and weights."""
    first = _find(dataset, rng, convex=start is None, patience=1, start=start)
    chains = [first, first.fork()]
    chains[1].sample(np.array([0.7, 1.0]))
    for chain in chains:
        chain.sample(np.ones(_SWEEPS if dataset.informed.all() else 3 * _SWEEPS))
    found = _pool(dataset, chains)
    # Two forks of one search share its mistakes. Few frames or a steady design make those likely, and a node
    # far noisier than the rest is how one looks.
    scarce = dataset.responses_per_node < 0.5 * dataset.needed
    unexplained = (found.noise[dataset.informed] > 50 * found.usual_noise).any()
    # In a dense game, offsets can stand in for whole neighbourhoods.
    crowded = dataset.observed.kernel.equal_weights and first.chain.shared[OFFSET_SHARE] > 0.25
    suspect = crowded or (thorough and (scarce or dataset.steady or unexplained))
    if suspect or (thorough and found.disputed):
        starts, patience = ((False, True, False), 4) if suspect else ((False, True), 2)
        chains = [first, *(_find(dataset, rng, convex=convex, patience=patience) for convex in starts)]
        if crowded:
            chains.append(_find(dataset, rng, convex=True, patience=patience, offsets=False))
        for chain in chains:
            chain.sample(np.ones(2 * patience * _SWEEPS))
        found = _pool(dataset, chains)
    dataset.screen.forget()  # a fit outlives its solve
    return found


def _find(
    dataset: Dataset,
    rng: np.random.Generator,
    *,
    convex: bool,
    patience: int,
    offsets: bool = True,
    start: tuple[Ints, Floats] | None = None,
) -> Search:
    search = Search(dataset, rng, offsets=offsets)
    if start is not None:
        search.start_from(*start)
    for _ in range(convex * (2 if offsets else _MAX_ROUNDS)):
        search.widen(least=0.0)
        search.descend()
    for stiffness in np.linspace(0.2, 1.1, 6 * patience).clip(max=1).reshape(-1, 3):
        search.widen()
        search.polish()
        search.sample(stiffness)
    for _ in range(_MAX_ROUNDS):
        strong = search.widen(with_rivals=True)
        if not search.polish(with_exchanges=True) and not strong:
            break
        search.sample(np.ones(3))
    return search


def _pool(dataset: Dataset, chains: list[Search]) -> GraphFit:
    keys = chains[0].keys
    if any(chain.keys is not keys for chain in chains):
        keys = distinct(np.concatenate([chain.keys for chain in chains]))
    tallies = np.zeros((len(chains), 3, len(keys)))
    for tally, chain in zip(tallies, chains, strict=True):
        tally[:, keys.searchsorted(chain.keys)] = chain.tally
    # A chain that fits a pair's two ends far worse than another does is stuck there, and has no say.
    noise, (source, target) = np.array([chain.mean_noise for chain in chains]), pair_ends(keys)
    misfit = np.log(noise) * dataset.informed
    misfit = misfit[:, source] + misfit[:, target]
    heard = misfit <= misfit.min(axis=0) + 2 + 60 / max(dataset.responses_per_node, 1)
    probability, total, squares = (tallies * heard[:, None]).sum(axis=0) / heard.sum(axis=0)
    apart = np.where(heard, tallies[:, 0], 0).max(axis=0) - np.where(heard, tallies[:, 0], 1).min(axis=0)
    weight = total / np.maximum(probability, 1e-300)
    variance = np.maximum(squares / np.maximum(probability, 1e-300) - weight**2, 0)
    disputed = int(np.count_nonzero(apart > _APART))
    shared = np.mean([chain.chain.shared for chain in chains], axis=0)
    return GraphFit(
        dataset,
        keys,
        probability,
        weight,
        np.sqrt(variance),
        chains[0].slab,
        float(shared[DENSITY]),
        float(shared[MEDIAN]),
        noise.mean(axis=0, where=noise <= 4 * noise.min(axis=0)),
        chains[0].noise_prior.usual,
        np.min([chain.chain.ridge for chain in chains], axis=0),
        np.mean([chain.unseen_links for chain in chains], axis=0),
        disputed if disputed > 1 + 0.02 * probability.sum() else 0,
    )
