"""The best graph from several climbs, and each pair's probability."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, logsumexp

from topowatch.admittance.gauss_newton import fit_admittances
from topowatch.admittance.graph import Graph, Observations
from topowatch.admittance.laplace import Laplace
from topowatch.admittance.search import candidates, from_scratch, refine
from topowatch.arrays import Bools, Floats

_EFFORT = 15_000  # buses squared, times climbs
_MOST_CLIMBS = 6
_PATIENCE = 2  # climbs in a row that change nothing
_CAUTION = 1.3  # divides the log odds, which are those of a Gaussian about one graph


class LinkPosterior(NamedTuple):
    graph: Graph
    # Each (buses, buses), above the diagonal.
    probability: Floats
    weight: Floats
    weight_sd: Floats


def fit(data: Observations, start: Graph, rng: np.random.Generator, *, afresh: bool) -> LinkPosterior:
    """Climbs go wrong in different places, so each region is taken from the climb that did best there."""
    best = refine(data, start)
    rivals: list[tuple[Graph, Bools, float]] = []
    fruitless = 0
    for _ in range(afresh * min(max(round(_EFFORT / data.buses**2), 1), _MOST_CLIMBS)):
        linked, other = best.graph.linked, refine(data, from_scratch(data, rng))
        if other.merit > best.merit:
            best, other = other, best
        best = first = fit_admittances(data, best.graph)
        for region in _regions(best.graph, other.graph):
            tried = fit_admittances(data, _spliced(best.graph, other.graph, region))
            if tried.evidence > best.evidence:
                best, tried = tried, best
            rivals.append(
                (tried.graph, tried.graph.linked ^ best.graph.linked, tried.evidence - best.evidence)
            )
        if best is not first:
            best = refine(data, best.graph)
        fruitless = fruitless + 1 if np.array_equal(best.graph.linked, linked) else 0
        if fruitless == _PATIENCE:
            break
    return _link_posterior(best, rivals)


def _regions(one: Graph, other: Graph) -> Iterator[Bools]:
    """The groups of buses among which two graphs differ."""
    differs = one.linked ^ other.linked
    labels = connected_components(differs, directed=False)[1]
    return (labels == label for label in np.unique(labels[differs.any(axis=1)]))


def _spliced(graph: Graph, donor: Graph, region: Bools) -> Graph:
    taken = region[donor.ends].any(axis=0)
    spliced = graph.edited(
        ~(region[graph.ends[0]] | region[graph.ends[1]]), donor.ends[:, taken], donor.series[taken]
    )
    return spliced._replace(shunt=np.where(region, donor.shunt, graph.shunt))


def _link_posterior(near: Laplace, rivals: list[tuple[Graph, Bools, float]]) -> LinkPosterior:
    graph, moves = near.graph, near.moves(candidates(near))
    probability, weight, weight_sd = np.zeros((3, *near.data.prior.shape))
    # A link stays, goes, or gives way to a rival.
    fates = np.c_[np.zeros(len(moves.drop)), moves.drop, moves.swap].clip(max=0) / _CAUTION
    fates = np.exp(fates - logsumexp(fates, axis=1, keepdims=True))
    replaces = np.bincount(moves.rival.ravel(), fates[:, 2:].ravel(), len(moves.add))
    probability[*moves.absent] = np.maximum(expit(moves.add / _CAUTION), replaces).clip(max=0.49)
    probability[*graph.ends] = fates[:, 0]
    weight[*moves.absent] = np.minimum(np.abs(moves.size), abs(near.usual))
    weight_sd[*moves.absent] = np.minimum(np.sqrt(moves.variance / 2), abs(near.usual))
    weight[*graph.ends], weight_sd[*graph.ends] = np.abs(graph.series), np.sqrt(near.variance / 2)
    linked = graph.linked
    for rival, differs, log_odds in rivals:
        chance, differs = expit(log_odds / _CAUTION), np.triu(differs & (rival.linked ^ linked))
        probability[differs & linked] = np.minimum(probability[differs & linked], 1 - chance)
        probability[differs & ~linked] = np.maximum(probability[differs & ~linked], chance)
        unweighed = weight[*rival.ends] == 0
        weight[*rival.ends[:, unweighed]] = weight_sd[*rival.ends[:, unweighed]] = np.abs(
            rival.series[unweighed]
        )
    _doubt_islands(near, probability, weight, weight_sd)
    return LinkPosterior(graph, probability, weight, weight_sd)


def _doubt_islands(near: Laplace, probability: Floats, weight: Floats, weight_sd: Floats) -> None:
    """A part that trades only steady power with the rest shows no link to it, but most likely has one."""
    labels = connected_components(near.graph.linked, directed=False)[1]
    for label in np.unique(labels[labels != np.bincount(labels).argmax()]):
        across = np.where((labels == label)[:, None] & (labels != label), near.data.distance, np.inf)
        pair = tuple(sorted(np.unravel_index(across.argmin(), across.shape)))
        probability[pair] = max(probability[pair], 0.4)
        weight[pair] = weight_sd[pair] = abs(near.usual)
