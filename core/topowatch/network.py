"""The user's own model of the network."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topowatch.arrays import Bools, Complexes, Floats, Ints


@dataclass(frozen=True, eq=False)
class Electrical:
    """Per unit on `base_mva`. A branch is an ideal transformer at its source, then a pi section."""

    base_mva: float
    frequency_hz: float  # NaN if the file does not say
    # Per branch.
    series: Complexes  # admittance
    shunt_source: Complexes  # the pi section's leg at the source, behind the tap
    shunt_target: Complexes
    tap: Complexes  # ratio and phase shift; 1 for a line
    transformer: Bools
    # Per bus.
    base_kv: Floats  # NaN where the file gives none
    bus_shunt: Complexes
    load: Complexes  # P + jQ; NaN throughout if the file has no operating point
    generation: Complexes
    setpoint: Floats  # the voltage that a generator holds; NaN at other buses
    slack: Bools
    # None where the file does not say.
    rating: Floats | None = None  # per branch; NaN for one that has none
    switch: Bools | None = None  # per branch: a breaker, disconnector or coupler
    capacity: Floats | None = None  # per bus: the most P of all its units, in service or not; may be infinite
    q_range: Floats | None = None  # (buses, 2): the least and most Q of those units
    slack_angle: Floats | None = None  # per bus, in radians: the angle that a slack holds; 0 elsewhere
    # What only a corrected case needs, in MATPOWER's columns and units.
    generators: Floats | None = None  # a row for each unit, with its bus's position in place of a number
    case_tables: dict[str, Floats] | None = None  # a MATPOWER model's own bus, gen, branch and gencost

    @property
    def admittance(self) -> Complexes:
        """(branches, 2, 2): the currents into each branch from its source and target, per unit of voltage."""
        series, tap = self.series, self.tap
        rows = [
            [(series + self.shunt_source) / np.abs(tap) ** 2, -series / tap.conj()],
            [-series / tap, series + self.shunt_target],
        ]
        return np.moveaxis(np.array(rows), 2, 0)


@dataclass(frozen=True, eq=False)
class Network:
    nodes: list[str]
    node_names: list[str | None]
    branches: list[str]
    branch_names: list[str | None]
    source: Ints
    target: Ints
    in_service: Bools
    weight: Floats  # as an edge list gives it; otherwise NaN
    electrical: Electrical | None  # None for an edge list
    coordinates: Floats | None = None  # (nodes, 2): x east and y north; NaN for a node that has none
    # Of a node-breaker model.
    feeder_at: Ints | None = None  # per branch: the busbar whose injection includes its flow, or else -1
    merged: list[str] | None = None  # the file's switches that are no branches; their readings do not count

    @cached_property
    def node_index(self) -> dict[str, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    @cached_property
    def branch_index(self) -> dict[str, int]:
        return {branch: index for index, branch in enumerate(self.branches)}

    def metered_end(self, node: int, branch: int) -> int | None:
        """Which end of a branch a meter at this node reads: 0 for the source, and 1 for the target.

        A meter may name the busbar, though its circuit ends behind a breaker. So this is the end that is
        fewest switches away, and None if there is no such end.
        """
        ends, seen, reached = (self.source[branch], self.target[branch]), set[int](), {node}
        while reached:
            if found := [side for side, end in enumerate(ends) if end in reached]:
                return found[0] if len(found) == 1 else None
            seen |= reached
            reached = {far for near in reached for far in self._across_switches.get(near, ())} - seen
        return None

    @cached_property
    def _across_switches(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        # In a bus-branch model a reading at the wrong bus is a mistake, which must not pass unnoticed.
        if self.merged is not None and self.electrical is not None:
            for ends in np.c_[self.source, self.target][self.electrical.switch].tolist():
                for near, far in (ends, ends[::-1]):
                    found.setdefault(near, []).append(far)
        return found

    @cached_property
    def circuits(self) -> list[tuple[str, str, int]]:
        """Each branch by its ends and its turn among parallel ones, which outlast a renumbering."""
        seen: Counter[tuple[str, ...]] = Counter()
        keys = []
        for ends in zip(self.source.tolist(), self.target.tolist(), strict=True):
            one, other = sorted(self.nodes[end] for end in ends)
            keys.append((one, other, seen[one, other]))
            seen[one, other] += 1
        return keys
