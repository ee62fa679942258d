"""Who measures what. Each column of the feed has two rows: its voltage, and its current or power."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Ints
from topowatch.frames import Column
from topowatch.grid.estimation.grid_model import Grid, Numbering
from topowatch.grid.estimation.topology import NewCircuit, Topology
from topowatch.network import Network

V_MAG, V_ANG, I_MAG, I_ANG, P, Q, CLOSED = range(7)  # the model's fields
INJECTION, UNKNOWN_BRANCH, UNUSED = -1, -2, -3  # in place of a branch end
ABSURD_PU, _ABSURD_POWER = 3.0, 1e4  # of voltage; and of power, in typical injections


class Source(NamedTuple):
    """The columns of the frames, or those of the scans."""

    column: Ints  # each one's number among all columns
    bus: Ints
    site: Ints  # the first of them with the same bus and device, whose row holds that device's voltage
    buses: int
    power_limit: float

    @property
    def rows(self) -> Ints:
        return np.stack([2 * self.column, 2 * self.column + 1], axis=1).ravel()


class Channels:
    """Columns are only ever added, so a row keeps its number."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.columns: list[Column] = []
        self.devices: list[str] = []
        self.bus: Ints = np.empty(0, np.int64)  # per row
        self.end: Ints = np.empty(0, np.int64)  # per row; a voltage counts as at the injection
        self.device: Ints = np.empty(0, np.int64)  # per row
        self.site: Ints = np.empty(0, np.int64)  # per row: that of its device's voltage at its bus
        self._numbers: dict[Column, int] = {}
        self._device_numbers: dict[str, int] = {}
        self._sites: dict[tuple[str, str | None], int] = {}
        self._sources: dict[str, Source] = {}

    def __len__(self) -> int:
        return len(self.bus)

    def source(self, name: str, columns: Sequence[Column]) -> Source:
        """`columns` may only have grown since the last call with this name."""
        if name not in self._sources or len(self._sources[name].column) != len(columns):
            numbers = self.add(columns)
            sites = self.site[2 * numbers]
            _, first, place = np.unique(sites, return_index=True, return_inverse=True)
            limit = _ABSURD_POWER * self.grid.scale
            self._sources[name] = Source(numbers, self.bus[2 * numbers], first[place], self.grid.buses, limit)
        return self._sources[name]

    def add(self, columns: Sequence[Column]) -> Ints:
        network, fresh = self.grid.network, []
        for column in (column for column in columns if column not in self._numbers):
            number = self._numbers[column] = len(self.columns)
            self.columns.append(column)
            bus = network.node_index[column.node]
            end = _metered_end(network, bus, column.branch)
            device = self._device_numbers.setdefault(column.device or column.node, len(self._device_numbers))
            site = self._sites.setdefault((column.node, column.device), 2 * number)
            fresh += [(bus, INJECTION, device, site), (bus, end, device, site)]
        if fresh:
            known = np.c_[self.bus, self.end, self.device, self.site]
            self.bus, self.end, self.device, self.site = np.r_[known, fresh].T.copy()
            self.devices = list(self._device_numbers)
        return np.array([self._numbers[column] for column in columns], np.int64)

    def part(self, grid: Grid, outward: Numbering, inward: Numbering) -> "Channels":
        """Those of an area, to which no more can be added."""
        part, rows = Channels(grid), outward.channel
        part.columns = [self.columns[column] for column in (rows[::2] // 2).tolist()]
        part.devices = [self.devices[device] for device in outward.device.tolist()]
        part.bus, part.device = inward.bus[self.bus[rows]], inward.device[self.device[rows]]
        part.site, end = inward.channel[self.site[rows]], self.end[rows]
        branch = inward.branch[end // 2]
        part.end = np.where(end < 0, end, np.where(branch < 0, UNUSED, 2 * branch + end % 2))
        return part

    def ends_in(self, topology: Topology) -> Ints:
        """Like `end`, once circuits that the model lacks have been placed."""
        ends = self.end.copy()
        for row in np.flatnonzero(ends == UNKNOWN_BRANCH).tolist():
            for spare in topology.spares:
                named = isinstance(spare, NewCircuit) and spare.branch == self.columns[row // 2].branch
                if named and self.bus[row] in (buses := topology.ends[topology.branch_of(spare)].tolist()):
                    ends[row] = 2 * topology.branch_of(spare) + buses.index(self.bus[row])
        return ends

    def quantities(self, ends: Ints) -> Ints:
        """What each of the first rows measures, given its end."""
        at, bus = self.grid.at, self.bus[: len(ends)]
        power = np.where(ends == INJECTION, at.injection[bus], at.flow[ends])
        return np.where(np.arange(len(ends)) % 2, power, at.voltage[bus])

    def describe(self, row: int) -> tuple[str, str | None, str]:
        """Its node, branch and device."""
        column = self.columns[row // 2]
        return column.node, column.branch if row % 2 else None, column.device or column.node


def _metered_end(network: Network, bus: int, branch: str | None) -> int:
    if branch is None:
        # In a node-breaker model, a busbar's load and units are behind breakers of their own.
        feeders = [] if network.feeder_at is None else np.flatnonzero(network.feeder_at == bus).tolist()
        if (
            len(feeders) == 1
            and network.electrical
            and not network.electrical.load[bus]
            and not network.electrical.generation[bus]
        ):
            return 2 * feeders[0] + int(network.source[feeders[0]] == bus)
        return UNUSED if feeders else INJECTION
    if (number := network.branch_index.get(branch)) is None:
        return UNUSED if branch in (network.merged or ()) else UNKNOWN_BRANCH
    side = network.metered_end(bus, number)
    return UNUSED if side is None else 2 * number + side
