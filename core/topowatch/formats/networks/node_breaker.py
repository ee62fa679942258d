"""A node-breaker model, reduced to its busbars, breakers and circuits.

A disconnector cannot interrupt a current, so it is not what opens in an event. Yet disconnectors are most of
a substation's switches, and each would be one more member of a group that the readings cannot tell apart.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from topowatch.formats.networks.elements import Branch, Bus, Elements
from topowatch.network import Network


def reduced(case: Elements, busbars: Collection[str], disconnectors: Collection[str]) -> Network:
    """Merged nodes take the id of their busbar, or else of the first of them. Busbars are never merged."""
    ids = [branch.id for branch in case.branches]
    _merge(case, _representatives(case, busbars, disconnectors))
    case.branches = list(_without_spare(case.branches, disconnectors))
    _stop_units_cut_off(case)
    circuits = {end for branch in case.branches if not branch.switch for end in branch.ends}
    feeding = {id for id, bus in case.buses.items() if bus.load} | {unit.bus for unit in case.generators}
    bays = feeding - circuits - set(busbars)
    used = {end for branch in case.branches for end in branch.ends} | feeding
    case.buses = {id: bus for id, bus in case.buses.items() if id in used or id in busbars}

    network = case.network()
    feeder_at = np.full(len(case.branches), -1)
    for row, branch in enumerate(case.branches):
        for near, far in (branch.ends, branch.ends[::-1]):
            if near in busbars and far in bays:
                feeder_at[row] = network.node_index[near]
    return replace(network, feeder_at=feeder_at, merged=[id for id in ids if id not in network.branch_index])


def _representatives(
    case: Elements, busbars: Collection[str], disconnectors: Collection[str]
) -> dict[str, str]:
    """The node that each node becomes. Also opens each breaker that a disconnector isolates."""
    groups = DisjointSet(case.buses)
    barred = set(busbars)  # this and the next two are by each group's root
    occupied = {id for id, bus in case.buses.items() if bus.load or bus.shunt or id in busbars}
    occupied |= {unit.bus for unit in case.generators}
    occupied |= {end for branch in case.branches if not branch.switch for end in branch.ends}
    breakers: defaultdict[str, list[int]] = defaultdict(list)
    for row, branch in enumerate(case.branches):
        for end in branch.ends if branch.switch and branch.id not in disconnectors else ():
            breakers[end].append(row)

    candidates = (branch for branch in case.branches if branch.id in disconnectors)
    for link in sorted(candidates, key=lambda branch: not branch.in_service):
        roots = {groups[end] for end in link.ends}
        if len(roots) == 1 or roots <= barred or not all(case.buses[end].in_service for end in link.ends):
            continue
        if not link.in_service:
            # In series with one breaker, the two are one open switch, which one change can close.
            bare = [groups[end] for end in link.ends if groups[end] not in occupied]
            if not (rows := [breakers[root][0] for root in bare if len(breakers[root]) == 1]):
                continue
            case.branches[rows[0]] = case.branches[rows[0]]._replace(in_service=False)
        groups.merge(*link.ends)
        root = groups[link.source]
        breakers[root] = [row for old in roots for row in breakers[old]]
        for marked in (barred, occupied):
            if roots & marked:
                marked.add(root)

    chosen: dict[str, str] = {}
    for id in sorted(case.buses, key=lambda id: id not in busbars):
        chosen.setdefault(groups[id], id)
    return {id: chosen[groups[id]] for id in case.buses}


def _merge(case: Elements, into: dict[str, str]) -> None:
    for id in [id for id in case.buses if into[id] != id]:
        _absorb(case.buses[into[id]], case.buses.pop(id))
    case.generators = [unit._replace(bus=into[unit.bus]) for unit in case.generators]
    moved = [
        branch._replace(source=into[branch.source], target=into[branch.target]) for branch in case.branches
    ]
    case.branches = [branch for branch in moved if branch.source != branch.target]
    for loop in (branch for branch in moved if branch.source == branch.target and branch.in_service):
        case.buses[loop.source].shunt += loop.shunt_source + loop.shunt_target


def _absorb(bus: Bus, other: Bus) -> None:
    bus.load += other.load
    bus.shunt += other.shunt
    bus.slack |= other.slack
    if math.isnan(bus.setpoint):
        bus.setpoint = other.setpoint


def _without_spare(branches: list[Branch], disconnectors: Collection[str]) -> Iterable[Branch]:
    """Leaves out the open disconnectors between nodes that other switches already join."""
    spare = {branch.id for branch in branches if branch.id in disconnectors and not branch.in_service}
    joined = _joined(branches, (branch for branch in branches if branch.switch and branch.id not in spare))
    return (branch for branch in branches if branch.id not in spare or joined.merge(*branch.ends))


def _stop_units_cut_off(case: Elements) -> None:
    """A unit behind an open breaker often keeps its schedule. With nothing to feed, it is not running."""
    islands = _joined(case.branches, (branch for branch in case.branches if branch.in_service))
    for id in case.buses:
        islands.add(id)
    fed = Counter(islands[id] for id, bus in case.buses.items() if bus.load)
    fed.update(islands[unit.bus] for unit in case.generators if unit.in_service and unit.power.real < 0)
    for row, unit in enumerate(case.generators):
        if fed and not fed[islands[unit.bus]]:
            case.generators[row] = unit._replace(in_service=False)
            case.buses[unit.bus].setpoint, case.buses[unit.bus].slack = math.nan, False


def _joined(branches: list[Branch], links: Iterable[Branch]) -> DisjointSet:
    parts = DisjointSet(end for branch in branches for end in branch.ends)
    for link in links:
        parts.merge(*link.ends)
    return parts
