"""Which branches are closed, and the topology processor: the islands that follow, and which are energised."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from topowatch.arrays import Bools, Complexes, Ints
from topowatch.compiled import compiled
from topowatch.grid.estimation.grid_model import SPARES, Grid, Numbering, padded

_COUPLER_PU = 1e-7j
_OF_SPARES = ("nominal", "ends", "present", "_incidence", "_neighbours")  # no switching alters these


class NewCircuit(msgspec.Struct, frozen=True, order=True):
    """A circuit that the model lacks. It is normally open."""

    source: int
    target: int
    branch: str | None  # the id that its meters give it
    series: complex
    leg: complex


class Coupler(msgspec.Struct, frozen=True, order=True):
    """A breaker within a bus of the model, with these branch ends on its far side. It is normally closed."""

    bus: int
    ends: tuple[int, ...]
    shares_injection: bool  # some of the bus's load or generation is on the far side too


Spare = NewCircuit | Coupler
Element = int | Spare  # a branch of the model goes by its number


class State(NamedTuple):
    share: complex  # of the element's series admittance; 0 is open
    open_at: int = -1  # 0 or 1, where only the source or only the target is open


OPEN, CLOSED = State(0), State(1)


class Branches(NamedTuple):
    source: Ints
    target: Ints
    impedance: Complexes
    log_tap: Complexes
    legs: Complexes  # (branches, 2): each end's shunt admittance, as its bus sees it


class Islands(NamedTuple):
    label: Ints  # per bus; the largest island is 0
    far_end: (
        Ints  # per branch: if opening it would part an island, its end (0 or 1) in the smaller part; or -1
    )


@dataclass(frozen=True, eq=False)
class Topology:
    """The model's topology, but for `states`. Each spare element takes the next spare branch and bus."""

    grid: Grid
    states: dict[Element, State] = field(default_factory=dict)
    spares: tuple[Spare, ...] = ()

    def changed(self, states: Iterable[tuple[Element, State]]) -> "Topology":
        merged = self.states | dict(states)
        new = [element for element in merged if not isinstance(element, int) and element not in self.spares]
        spares = (*self.spares, *new)[:SPARES]
        kept = {one: state for one, state in merged.items() if isinstance(one, int) or one in spares}
        changed = Topology(self.grid, kept, spares)
        if spares == self.spares:
            vars(changed).update({name: getattr(self, name) for name in _OF_SPARES})
        return changed

    def branch_of(self, element: Element) -> int:
        return (
            element if isinstance(element, int) else self.grid.modelled_branches + self.spares.index(element)
        )

    def element_of(self, branch: int) -> Element:
        return (
            branch
            if branch < self.grid.modelled_branches
            else self.spares[branch - self.grid.modelled_branches]
        )

    def state_of(self, element: Element) -> State:
        return self.states.get(element) or normal_state(self.grid, element)

    @cached_property
    def key(self) -> tuple[object, ...]:
        unusual = (item for item in self.states.items() if item[1] != normal_state(self.grid, item[0]))
        return frozenset(unusual), self.spares

    @cached_property
    def present(self) -> Bools:
        """Per branch: whether it is anything more than an unused spare."""
        return np.arange(self.grid.branches) < self.grid.modelled_branches + len(self.spares)

    @cached_property
    def status(self) -> Complexes:
        """Per branch: its series admittance as a share of the nominal one."""
        status = padded(self.grid.network.in_service).astype(complex)
        for element in (*self.spares, *self.states):
            status[self.branch_of(element)] = self.state_of(element).share
        return status

    @cached_property
    def closed(self) -> Bools:
        return self.status != 0

    @cached_property
    def nominal(self) -> Branches:
        """Every branch as it is when closed."""
        grid, network, electrical = self.grid, self.grid.network, self.grid.electrical
        ends = padded(np.c_[network.source, network.target].astype(np.int64))
        ends[-SPARES:, 1] = np.arange(grid.modelled_buses, grid.buses)
        impedance = padded(1 / electrical.series, _COUPLER_PU)
        legs = padded(np.c_[electrical.shunt_source / np.abs(electrical.tap) ** 2, electrical.shunt_target])
        for branch, spare in enumerate(self.spares, grid.modelled_branches):
            if isinstance(spare, Coupler):
                ends[branch, 0] = spare.bus
                ends.ravel()[list(spare.ends)] = ends[branch, 1]
            else:
                ends[branch], impedance[branch], legs[branch] = (
                    (spare.source, spare.target),
                    1 / spare.series,
                    spare.leg,
                )
        log_tap = padded(np.log(electrical.tap.astype(complex)))
        return Branches(ends[:, 0].copy(), ends[:, 1].copy(), impedance, log_tap, legs.astype(complex))

    @cached_property
    def branches(self) -> Branches:
        nominal = self.nominal
        legs = nominal.legs * self.closed[:, None]
        for element, state in self.states.items():
            if state.open_at >= 0:  # the closed end still charges the whole line
                legs[self.branch_of(element), 1 - state.open_at] = nominal.legs[self.branch_of(element)].sum()
        return nominal._replace(
            impedance=nominal.impedance / np.where(self.closed, self.status, 1), legs=legs
        )

    @cached_property
    def ends(self) -> Ints:
        """(branches, 2): their buses."""
        return np.stack([self.nominal.source, self.nominal.target], axis=1)

    @cached_property
    def islands(self) -> Islands:
        label, far_end = _depth_first(self.ends.ravel(), self.closed, self.grid.buses)
        largest = np.bincount(label).argmax()
        return Islands(np.where(label == largest, 0, np.where(label == 0, largest, label)), far_end)

    def anywhere_in_island(self, marked: Bools) -> Bools:
        """Per bus: whether any bus of its island is marked."""
        label = self.islands.label
        return np.bincount(label[marked], minlength=label.max() + 1)[label] > 0

    def energised(self, reads_live: Bools, reads_dead: Bools, was_dead: Bools) -> Bools:
        """An island is live if any of its buses reads so. With no reading, it is live if it is the main
        one or has an infeed; or if it has a generator, and has not been blacked out.
        """
        anywhere, grid = self.anywhere_in_island, self.grid
        powered = (
            (self.islands.label == 0) | anywhere(grid.slack) | (anywhere(grid.sources) & anywhere(~was_dead))
        )
        return anywhere(reads_live) | (powered & ~anywhere(reads_dead))

    def ends_at(self, bus: int) -> Ints:
        """The branch ends at a bus. End 2 k is the source of branch k, and 2 k + 1 its target."""
        ends, first = self._incidence
        return ends[first[bus] : first[bus + 1]]

    def branches_at(self, buses: Iterable[int]) -> Ints:
        return np.unique(np.concatenate([self.ends_at(bus) for bus in buses]) // 2)

    def neighbours(self, bus: int) -> list[int]:
        if bus not in self._neighbours:
            self._neighbours[bus] = sorted(set(self.ends.ravel()[self.ends_at(bus) ^ 1].tolist()))
        return self._neighbours[bus]

    def around(self, buses: Iterable[int], branches: int = 1) -> set[int]:
        """These buses, and those within so many branches of them."""
        found = set(buses)
        for _ in range(branches):
            found = found.union(*map(self.neighbours, found))
        return found

    @cached_property
    def _neighbours(self) -> dict[int, list[int]]:
        return {}

    @cached_property
    def _incidence(self) -> tuple[Ints, Ints]:
        buses = self.ends[self.present].ravel()
        ends = np.argsort(buses, kind="stable")
        return ends, buses[ends].searchsorted(np.arange(self.grid.buses + 1))


@lru_cache(maxsize=2)
def normally_energised(grid: Grid) -> Bools:
    nowhere = np.zeros(grid.buses, bool)
    return Topology(grid).energised(nowhere, nowhere, nowhere)


def renumbered(element: Element, numbering: Numbering) -> Element | None:
    if isinstance(element, int):
        numbers = [int(numbering.branch[element])]
        found: Element = numbers[0]
    elif isinstance(element, Coupler):
        ends = np.array(element.ends)
        numbers = [int(numbering.bus[element.bus]), *(2 * numbering.branch[ends // 2] + ends % 2).tolist()]
        found = Coupler(numbers[0], tuple(numbers[1:]), element.shares_injection)
    else:
        numbers = numbering.bus[[element.source, element.target]].tolist()
        found = msgspec.structs.replace(element, source=numbers[0], target=numbers[1])
    return found if min(numbers) >= 0 else None


def normal_state(grid: Grid, element: Element) -> State:
    closed = grid.network.in_service[element] if isinstance(element, int) else isinstance(element, Coupler)
    return CLOSED if closed else OPEN


@compiled
def _depth_first(end_bus: Ints, closed: Bools, buses: int) -> tuple[Ints, Ints]:
    """Connected components and bridges, by Tarjan's low links."""
    head, following = np.full(buses, -1), np.full(len(end_bus), -1)
    for end in range(len(end_bus)):
        if closed[end // 2]:
            following[end], head[end_bus[end]] = head[end_bus[end]], end
    label, order, low, entry = np.full(buses, -1), np.full(buses, 0), np.full(buses, 0), np.full(buses, -1)
    far_end, islands, visited = np.full(len(closed), -1), 0, 0
    for root in range(buses):
        if label[root] >= 0:
            continue
        bus, label[root], order[root], low[root] = root, islands, visited, visited
        while True:
            end = head[bus]
            if end >= 0:
                head[bus], far = following[end], end_bus[end ^ 1]
                if label[far] < 0:
                    visited += 1
                    bus, label[far], order[far], low[far], entry[far] = far, islands, visited, visited, end
                elif end ^ 1 != entry[bus]:
                    low[bus] = min(low[bus], order[far])
            elif bus == root:
                break
            else:
                parent = end_bus[entry[bus]]
                if low[bus] > order[parent]:
                    far_end[entry[bus] // 2] = (entry[bus] & 1) ^ (2 * (visited - order[bus]) < buses)
                bus, low[parent] = parent, min(low[parent], low[bus])
        islands += 1
    return label, far_end
