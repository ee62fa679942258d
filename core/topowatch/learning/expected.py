"""The links that the user's model leads one to expect, for a model that is learned from the data alone."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from topowatch.errors import InputError
from topowatch.network import Network
from topowatch.options import Options
from topowatch.posterior import Caveat
from topowatch.text import first_few


class Circuit(NamedTuple):
    key: tuple[str, str, int]
    source: str
    target: str
    branch: str | None
    name: str | None
    closed: bool
    weight: float  # NaN where the network gives none that an estimate's could be compared with


def link_key(options: Options, source: str, target: str) -> tuple[str, str]:
    return (source, target) if options.model.directed or source < target else (target, source)


def expected_links(options: Options) -> dict[tuple[str, str], list[Circuit]]:
    """Each pair's circuits, in or out of service."""
    assert options.network is not None
    return _links(options.network, options.model.directed, options.model.weighted)


@lru_cache(maxsize=4)
def _links(network: Network, directed: bool, weighted: bool) -> dict[tuple[str, str], list[Circuit]]:
    links: dict[tuple[str, str], list[Circuit]] = defaultdict(list)
    grid = network.electrical
    for row, branch in enumerate(network.branches):
        source, target = network.nodes[network.source[row]], network.nodes[network.target[row]]
        weight = float(network.weight[row])
        if grid is not None:
            weight = 1 / reactance if (reactance := (1 / complex(grid.series[row])).imag) else math.nan
        weight = weight if weighted and weight else math.nan
        name, closed = network.branch_names[row], bool(network.in_service[row])
        one_way = directed and grid is None
        for pair in [(source, target)] if one_way else [(source, target), (target, source)]:
            if not directed and pair[0] > pair[1]:
                continue
            # An edge list may give an undirected link once from each end.
            if grid is None and any(
                other.source != source and not abs(other.weight - weight) > 0 for other in links[pair]
            ):
                continue
            ends = pair if directed else (source, target)
            links[pair].append(
                Circuit((*pair, len(links[pair])), *ends, branch if grid else None, name, closed, weight)
            )
    return dict(links)


def unmatched(options: Options, nodes: Sequence[str]) -> list[Caveat]:
    """A warning if some of the network's nodes are not in the data."""
    if options.network is None or options.model.electrical:
        return []
    known = set(nodes)
    if not (absent := [node for node in options.network.nodes if node not in known]):
        return []
    message = (
        f"{len(absent)} of the network's {len(options.network.nodes)} nodes are not in the data "
        f"({first_few(absent, 4)}), so their links are not checked; the data has {first_few(nodes, 4)}"
    )
    return [Caveat(code="unmatched_nodes", message=message)]


def check_ids(options: Options, nodes: Sequence[str]) -> None:
    """Refuse a whole recording that has nothing in common with the network."""
    if options.network is not None and not set(nodes) & set(options.network.nodes):
        raise InputError(
            f"none of the network's nodes ({first_few(options.network.nodes, 4)}) is in the data "
            f"({first_few(nodes, 4)}); use the same ids in both"
        )
