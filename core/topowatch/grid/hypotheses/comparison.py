"""The readings of one steady state, set against the model or against the readings before a step."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch.grid.estimation.grid_model import Grid
from topowatch.grid.estimation.least_squares import Table
from topowatch.grid.estimation.topology import Topology
from topowatch.grid.measurements.channels import Channels
from topowatch.grid.measurements.summary import Summary
from topowatch.grid.priors import SENSORS

FLOWING = 0.05  # typical injections


class Scatter(IntEnum):
    """The classes of error whose size the data scales."""

    LOAD = 0
    GENERATION = 1
    SETPOINT = 2
    TAP = 3
    SHUNT = 4
    PMU = 5
    RTU = 6
    RTU_FLOOR = 7
    IMPEDANCE = 8
    PMU_VOLTAGE = 9
    RTU_VOLTAGE = 10
    SCAN_TIME = 11
    SWING = 12
    PMU_FLOOR = 13


@dataclass(frozen=True, eq=False)
class Baseline:
    """The grid as it was fitted to the readings before a step."""

    topology: Topology
    summary: Summary
    x: Floats
    fitted: Floats  # (quantities, 2)
    variance: Floats
    energised: Bools
    regulating: Bools  # per bus: as far as is known, a generator holds its voltage
    observed: Bools  # per branch
    fluctuation: Floats  # as `with_model` takes it


class Earlier(NamedTuple):
    """What was known before these readings, besides the topology."""

    reported: Floats  # per branch, as `Comparison.reported`
    dead: Bools  # per bus
    blacked_out: Bools  # per bus: it has been dead, so its load and generation may be anything
    unexplained: frozenset[int] = frozenset()  # buses
    forged: frozenset[int] = frozenset()  # the buses of the false devices
    doubted: frozenset[int] = frozenset()  # the open branches that may have been restored unseen

    @classmethod
    def nothing(cls, grid: Grid) -> "Earlier":
        nowhere = np.zeros(grid.buses, bool)
        return cls(np.full(grid.branches, np.nan), nowhere, nowhere)


@dataclass(frozen=True, eq=False)
class Comparison:
    topology: Topology  # what is believed before looking
    channels: Channels
    summary: Summary
    table: Table
    scatter: dict[Scatter, tuple[Ints, Floats]]  # each class's rows, and its part of their variances
    loading: Floats
    load: Complexes  # per bus, as expected
    generation: Complexes
    start: Floats  # x
    baseline: Baseline | None
    change: Floats  # (meters, 2): since the baseline; NaN where there is nothing to compare
    log_odds: float  # added to the prior log odds that the topology has changed at all
    earlier: Earlier
    part_of: "Comparison | None" = None
    cache: dict[Any, Any] = field(default_factory=dict)  # for the families' own tables

    @property
    def whole(self) -> "Comparison":
        return self.part_of or self

    @property
    def grid(self) -> Grid:
        return self.topology.grid

    @cached_property
    def meters(self) -> Ints:
        """The table's row for each row of the channels."""
        return self.grid.quantities + np.arange(len(self.summary.mean))

    @cached_property
    def cells(self) -> Ints:
        """Per channel: how many numbers it gives."""
        return np.isfinite(self.table.variance[self.meters]).sum(axis=1)

    @cached_property
    def channels_read(self) -> int:
        return int(np.count_nonzero(self.cells))

    @cached_property
    def bus(self) -> Ints:
        return self.channels.bus[: len(self.meters)]

    @cached_property
    def device(self) -> Ints:
        return self.channels.device[: len(self.meters)]

    @cached_property
    def end(self) -> Ints:
        return self.channels.ends_in(self.topology)[: len(self.meters)]

    @cached_property
    def reads_live(self) -> Bools:
        """Per channel: it is a voltage, and not zero."""
        return self.summary.read & (np.arange(len(self.meters)) % 2 == 0)

    @cached_property
    def reads_flow(self) -> Bools:
        """Per channel: it is on a branch, and power plainly flows."""
        return (self.end >= 0) & (self._size > np.maximum(FLOWING * self.grid.scale, 5 * self._noise))

    @cached_property
    def reads_nothing(self) -> Bools:
        """Per channel: it is a power, and zero but for noise."""
        least = 2 * SENSORS.pmu_floor * self.grid.scale
        return (self.cells > 0) & ~self.reads_live & (self._size < np.maximum(least, 3 * self._noise))

    @cached_property
    def dropped(self) -> Bools:
        """Per channel: it is on a circuit, and has fallen to nothing."""
        return self.reads_nothing & (self.end >= 0) & self.is_sizeable(np.nan_to_num(self.change))

    def is_sizeable(self, difference: Floats) -> Bools:
        """Per row of P and Q: it is enough for a flow to have stopped."""
        return np.asarray(np.hypot(*difference.T) > 2 * FLOWING * self.grid.scale)

    @cached_property
    def died(self) -> Bools:
        """Per channel: it is a voltage that read live before the step, and now reads dead."""
        before = self.baseline.summary if self.baseline else self.summary
        return self.summary.dead & before.widened(len(self.meters)).read

    @cached_property
    def reported(self) -> Floats:
        """Per branch: 0 if a breaker at either end is reported open, 1 if only closed ones are, else NaN."""
        reported, rows = np.full(self.grid.branches, np.nan), np.flatnonzero(self.end >= 0)
        np.fmin.at(reported, self.end[rows] // 2, self.summary.closed[rows])
        return reported

    def buses_where(self, channels: Bools) -> Bools:
        return np.bincount(self.bus[channels], minlength=self.grid.buses) > 0

    def ends_where(self, channels: Bools) -> Bools:
        """(branches, 2)"""
        ends = self.end[channels & (self.end >= 0)]
        return (np.bincount(ends, minlength=2 * self.grid.branches) > 0).reshape(-1, 2)

    @cached_property
    def idle_ends(self) -> Bools:
        return self.ends_where(self.reads_nothing)

    @cached_property
    def loaded_ends(self) -> Bools:
        return self.ends_where(self.reads_flow)

    def branches_where(self, channels: Bools) -> Bools:
        """At either end."""
        return np.asarray(self.ends_where(channels).any(axis=1))

    @cached_property
    def _size(self) -> Floats:
        return np.hypot(*np.nan_to_num(self.summary.mean).T)

    @cached_property
    def _noise(self) -> Floats:
        return np.sqrt(np.nan_to_num(self.summary.variance).sum(axis=1))
