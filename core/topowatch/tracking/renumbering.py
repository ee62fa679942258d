"""What the branches of an earlier network model are in the present one, going by their ends."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from topowatch.frames import Column
from topowatch.network import Network
from topowatch.posterior import Candidate, Finding


class Circuit(NamedTuple):
    one: str
    other: str
    turn: int
    branch: str
    name: str | None
    in_service: bool
    weight: float | None


def circuits_of(network: Network | None) -> list[Circuit]:
    if network is None:
        return []
    weights = network.weight if network.electrical is None else np.abs(network.electrical.series)
    sizes = [None if math.isnan(weight) else weight for weight in weights.tolist()]
    rows = zip(
        network.circuits, network.branches, network.branch_names, network.in_service, sizes, strict=True
    )
    return [Circuit(*key, branch, name, bool(closed), size) for key, branch, name, closed, size in rows]


class Renumbering:
    def __init__(self, before: Iterable[Sequence[Any]], network: Network | None) -> None:
        old, new = [Circuit(*row) for row in before], circuits_of(network)
        self.same = old == new
        self._network = network
        self._old, self._new = _by_ends(old), _by_ends(new)
        self._old_ids, self._new_ids = ({one.branch: one for one in model} for model in (old, new))
        self._included: dict[object, bool] = {}
        # How many circuits each pair has gained, of which each accounts for one finding.
        self._gained = Counter(one[:2] for one in new if one.in_service)
        self._gained.subtract(one[:2] for one in old if one.in_service)

    @property
    def is_another_network(self) -> bool:
        """Whether most of the pairs that were joined no longer are."""
        pairs = [ends for ends, circuits in self._old.items() if circuits]
        return bool(self._network) and 2 * sum(bool(self._new[ends]) for ends in pairs) < len(pairs)

    def column(self, node: str, branch: str | None, device: str | None = None) -> Column | None:
        """None if the present model has no place for it."""
        network = self._network
        if network is None:
            return Column(node, branch, device)
        if node not in network.node_index:
            return None
        if branch is None or self.same:
            return Column(node, branch, device)
        if (was := self._old_ids.get(branch)) is not None:
            now = self._successor(was)
            return None if now is None else Column(node, now.branch, device)
        # Built since the earlier model was made: it keeps its id, unless that now names something else.
        now = self._new_ids.get(branch)
        built = now is None or (node in now[:2] and now.turn >= len(self._old[now[:2]]))
        return Column(node, branch, device) if built else None

    def includes(self, finding: Finding) -> bool:
        """Whether the present model has taken this difference in."""
        key = finding.candidates[0].circuit, finding.candidates[0].kind, finding.since
        if key not in self._included:
            self._included[key] = not self.same and any(map(self._includes, finding.candidates))
        return self._included[key]

    def finding(self, finding: Finding) -> Finding:
        """With the present ids of its branches."""
        if self.same:
            return finding
        return finding._replace(candidates=tuple(map(self._candidate, finding.candidates)))

    def _successor(self, was: Circuit) -> Circuit | None:
        old, new = self._old[was[:2]], self._new[was[:2]]
        if len(new) >= len(old):
            return new[was.turn]
        # A parallel circuit has gone, so the turns have shifted. Go by the id, or else by the impedance.
        if {one.branch for one in new} <= {one.branch for one in old}:
            return next((one for one in new if one.branch == was.branch), None)
        twins, now = ([one for one in model if one.weight == was.weight] for model in (old, new))
        return now[twins.index(was)] if len(twins) == len(now) else None

    def _includes(self, candidate: Candidate) -> bool:
        ends, turn = candidate.circuit[:2], candidate.circuit[2]
        old, new = self._old[ends], self._new[ends]
        if len(old) == len(new) > turn:
            if candidate.kind == "altered":
                return old[turn].weight != new[turn].weight or not new[turn].in_service
            return old[turn].in_service != new[turn].in_service
        change = {"opened": -1, "altered": -1}.get(candidate.kind, 1)
        if self._gained[ends] * change > 0:
            self._gained[ends] -= change
            return True
        return bool(old and not new)

    def _candidate(self, candidate: Candidate) -> Candidate:
        ends, turn = candidate.circuit[:2], candidate.circuit[2]
        old, new = self._old[ends], self._new[ends]
        if turn >= len(old) or not new:
            return candidate
        now = self._successor(old[turn]) or new[min(turn, len(new) - 1)]
        branch = None if candidate.branch is None else now.branch
        return candidate._replace(circuit=(now.one, now.other, now.turn), branch=branch, name=now.name)


def _by_ends(circuits: list[Circuit]) -> defaultdict[tuple[str, str], list[Circuit]]:
    found = defaultdict(list)
    for circuit in circuits:
        found[circuit.one, circuit.other].append(circuit)
    return found
