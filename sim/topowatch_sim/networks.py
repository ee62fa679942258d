"""Weighted, undirected networks to simulate on."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import networkx as nx
import numpy as np

from topowatch.arrays import Floats

IEEE_CASES = (30, 39, 57, 118, 300)

Pair = tuple[int, int]


@dataclass(frozen=True)
class Network:
    nodes: list[str]
    weights: dict[Pair, float]  # keyed by indices into `nodes`, the lower first

    @property
    def edges(self) -> set[frozenset[str]]:
        """Each edge as the ids of its two ends."""
        return {frozenset((self.nodes[source], self.nodes[target])) for source, target in self.weights}

    def matrix(self) -> Floats:
        """The symmetric (nodes, nodes) weights."""
        dense = np.zeros((len(self.nodes), len(self.nodes)))
        for (source, target), weight in self.weights.items():
            dense[source, target] = dense[target, source] = weight
        return dense

    def unweighted(self) -> "Network":
        return Network(self.nodes, dict.fromkeys(self.weights, 1.0))

    def links(self) -> list[dict[str, Any]]:
        """The edges as an estimate lists them."""
        return [
            {
                "source": self.nodes[source],
                "target": self.nodes[target],
                "probability": 1.0,
                "weight": weight,
                "weight_sd": 0.0,
            }
            for (source, target), weight in sorted(self.weights.items())
        ]


def ieee(buses: int = 118) -> Network:
    """An IEEE test grid. A weight is 1/x, and parallel circuits add.

    The 300-bus case has one series capacitor, whose weight is negative.
    """
    if buses not in IEEE_CASES:
        raise ValueError(f"there is no IEEE case of {buses} buses; choose one of {IEEE_CASES}")
    case = getattr(import_module(f"pypower.case{buses}"), f"case{buses}")()
    index = {int(number): row for row, number in enumerate(case["bus"][:, 0])}
    weights: dict[Pair, float] = {}
    for from_bus, to_bus, _, reactance_pu in case["branch"][:, :4].tolist():
        pair = _pair(index[int(from_bus)], index[int(to_bus)])
        weights[pair] = weights.get(pair, 0.0) + 1 / reactance_pu
    return Network([str(number) for number in index], weights)


def barabasi_albert(size: int = 118, links: int = 2, *, seed: int = 0, spread: float = 0.0) -> Network:
    """Preferential attachment with `links` edges per new node, from a clique of `links` + 1 nodes.

    Here and below, weights are log-normal with median 1, and `spread` is the deviation of their logarithm.
    """
    graph = nx.barabasi_albert_graph(size, links, seed, initial_graph=nx.complete_graph(links + 1))
    return _weighted(size, graph.edges, seed, spread)


def small_world(
    size: int = 118, degree: int = 4, rewiring: float = 0.1, *, seed: int = 0, spread: float = 0.0
) -> Network:
    """A Watts-Strogatz ring."""
    return _weighted(size, nx.watts_strogatz_graph(size, degree, rewiring, seed).edges, seed, spread)


def random_graph(size: int = 118, degree: float = 3.0, *, seed: int = 0, spread: float = 0.0) -> Network:
    """Edges drawn uniformly, for a mean degree of `degree`. Some nodes may have none."""
    return _weighted(size, nx.gnm_random_graph(size, round(size * degree / 2), seed).edges, seed, spread)


def lattice(size: int = 118, *, seed: int = 0, spread: float = 0.0) -> Network:
    """A square mesh, whose last row may be short."""
    width = round(size**0.5)
    across = [(node - 1, node) for node in range(size) if node % width]
    down = [(node - width, node) for node in range(width, size)]
    return _weighted(size, across + down, seed, spread)


def rewire(network: Network, cut: int, add: int, *, seed: int = 0) -> Network:
    """Cut `cut` random edges, and join `add` random pairs that had none by edges of the median weight."""
    size, edges = len(network.nodes), sorted(network.weights)
    free = size * (size - 1) // 2 - len(edges)
    if not (0 <= cut <= len(edges) and 0 <= add <= free):
        raise ValueError(
            f"cannot cut {cut} and add {add}: there are {len(edges)} edges and {free} free pairs"
        )
    rng = np.random.default_rng([seed, *b"rewire"])
    weights = dict(network.weights)
    typical = float(np.median(list(weights.values()))) if weights else 1.0
    while len(weights) < len(edges) + add:
        weights.setdefault(_pair(*rng.choice(size, 2, replace=False).tolist()), typical)
    for index in rng.choice(len(edges), cut, replace=False):
        del weights[edges[index]]
    return Network(network.nodes, weights)


def _pair(one: int, other: int) -> Pair:
    return min(one, other), max(one, other)


def _weighted(size: int, edges: Iterable[Pair], seed: int, spread: float) -> Network:
    pairs = sorted(_pair(*edge) for edge in edges)
    weights = np.random.default_rng([seed, *b"weights"]).lognormal(0.0, spread, len(pairs))
    return Network([str(node) for node in range(size)], dict(zip(pairs, weights.tolist(), strict=True)))
