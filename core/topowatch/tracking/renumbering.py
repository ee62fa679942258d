"""What the branches of an earlier network model are in the present one, going by what they are."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from topowatch.frames import Column, misplaced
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
    def __init__(self, before: Sequence[Circuit], network: Network | None) -> None:
        old, new = list(before), circuits_of(network)
        self.same = old == new
        self._network = network
        self._old, self._new = _by_ends(old), _by_ends(new)
        self._old_ids, self._new_ids = ({one.branch: one for one in model} for model in (old, new))
        # How many circuits each pair has gained, of which each accounts for one finding.
        self._gained = Counter(one[:2] for one in new if one.in_service)
        self._gained.subtract(one[:2] for one in old if one.in_service)

    @property
    def is_another_network(self) -> bool:
        """Whether most of the pairs that were joined no longer are."""
        pairs = [ends for ends, circuits in self._old.items() if circuits]
        return bool(self._network) and 2 * sum(bool(self._new[ends]) for ends in pairs) < len(pairs)

    def branch(self, branch: str) -> str | None:
        """Its present id. None if it has gone, or cannot be told from a twin."""
        if self.same or (was := self._old_ids.get(branch)) is None:
            return branch
        now = self._successors(was)
        return now[0].branch if len(now) == 1 else None

    def column(self, column: Column) -> Column | None:
        """None if the present model has no place for it."""
        if self._network is None or self._network.electrical is None:
            return column
        if column.branch is not None and not self.same:
            # One that was built since the earlier model keeps its id, unless that now names something else.
            now = None if column.branch in self._old_ids else self._new_ids.get(column.branch)
            if (now and now.turn < len(self._old[now[:2]])) or not (branch := self.branch(column.branch)):
                return None
            column = column._replace(branch=branch)
        return None if misplaced(column, self._network) else column

    def includes(self, finding: Finding) -> bool:
        """Whether the present model has taken this difference in. Ask once for each finding."""
        return not self.same and any(map(self._includes, finding.candidates))

    def finding(self, finding: Finding) -> Finding:
        """With the present ids of its branches."""
        if self.same:
            return finding
        candidates: dict[object, Candidate] = {}
        for one in (now for candidate in finding.candidates for now in self._candidates(candidate)):
            twin = candidates.get(key := (one.circuit, one.kind))
            candidates[key] = one._replace(probability=one.probability + (twin.probability if twin else 0))
        return finding._replace(candidates=tuple(candidates.values()), details=self._renamed(finding.details))

    def _renamed(self, plain: Any, are_branches: bool = False) -> Any:
        if isinstance(plain, dict):
            return {key: self._renamed(part, key in ("branch", "sections")) for key, part in plain.items()}
        if isinstance(plain, list):
            return [self._renamed(part, are_branches) for part in plain]
        return self.branch(plain) if are_branches and plain is not None else plain

    def _successors(self, was: Circuit) -> list[Circuit]:
        """One circuit; none if it has gone; or several that nothing tells apart."""
        old, new = list(self._old[was[:2]]), list(self._new[was[:2]])
        old_ids, new_ids = ({one.branch for one in model} for model in (old, new))
        marks: list[Callable[[Circuit], object]] = [lambda one: one.name, lambda one: one.weight]
        if old_ids <= new_ids or new_ids <= old_ids:  # otherwise they are row numbers, which have moved
            marks.append(lambda one: one.branch)
        for mark in marks:
            before, after = Counter(map(mark, old)), Counter(map(mark, new))
            unique = {key for key in before if key is not None and before[key] == after[key] == 1}
            if mark(was) in unique:
                return [one for one in new if mark(one) == mark(was)]
            old, new = ([one for one in model if mark(one) not in unique] for model in (old, new))
        if len(old) > len(new) == 1:
            return []
        return [one for one in new if one.weight == was.weight] or new

    def _was(self, candidate: Candidate) -> Circuit | None:
        old, turn = self._old[candidate.circuit[:2]], candidate.circuit[2]
        return old[turn] if 0 <= turn < len(old) else None

    def _includes(self, candidate: Candidate) -> bool:
        ends, was = candidate.circuit[:2], self._was(candidate)
        old, new = self._old[ends], self._new[ends]
        if was and len(old) == len(new) and len(now := self._successors(was)) == 1:
            if candidate.kind == "altered":
                return was.weight != now[0].weight or not now[0].in_service
            return was.in_service != now[0].in_service
        change = {"opened": -1, "altered": -1}.get(candidate.kind, 1)
        if self._gained[ends] * change > 0:
            self._gained[ends] -= change
            return True
        return bool(old and not new)

    def _candidates(self, candidate: Candidate) -> list[Candidate]:
        was = self._was(candidate)
        if not was or not (circuits := self._successors(was) or self._new[was[:2]]):
            return [candidate]
        share = candidate.probability / len(circuits)
        return [
            candidate._replace(
                circuit=now[:3], branch=candidate.branch and now.branch, name=now.name, probability=share
            )
            for now in circuits
        ]


def _by_ends(circuits: list[Circuit]) -> defaultdict[tuple[str, str], list[Circuit]]:
    found = defaultdict(list)
    for circuit in circuits:
        found[circuit.one, circuit.other].append(circuit)
    return found
