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

    @cached_property
    def node_index(self) -> dict[str, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    @cached_property
    def branch_index(self) -> dict[str, int]:
        return {branch: index for index, branch in enumerate(self.branches)}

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
