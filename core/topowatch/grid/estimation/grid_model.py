"""The user's network as the estimator's arrays, and the quantities that can be measured on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch.network import Electrical, Network

SPARES = 8  # buses and branches held in reserve, for bus splits and for circuits that the model lacks
_TYPICAL_ANGLE_RAD = 0.03  # across a branch
_PER_BUS = ("base_kv", "bus_shunt", "load", "generation", "setpoint", "slack", "capacity")
_PER_BRANCH = ("series", "shunt_source", "shunt_target", "tap", "transformer", "switch")


class Quantities(NamedTuple):
    """The number of each quantity. Each is a pair: an angle and a log magnitude, or P and Q."""

    voltage: Ints  # per bus
    injection: Ints  # per bus: generation less load
    flow: Ints  # per branch end, sources at even places: the power into the branch
    setpoint: Ints  # per bus: its voltage, less the system's level
    schedule: Ints  # per bus: its injection, less what the system's levels explain
    balance: Ints  # per bus: the power that leaves it, less its injection
    series: Ints  # per branch: the power into its series impedance; 0 if it is open
    drop: Ints  # per branch: the voltage across it that this power does not explain; 0 if it is closed
    levels: (
        Ints  # two pairs: the system's load and generation; its reactive load (or its governors), and voltage
    )


class Numbering(NamedTuple):
    """The new number of each, or -1 for one that has none."""

    bus: Ints
    branch: Ints
    channel: Ints
    device: Ints


@dataclass(frozen=True, eq=False)
class Grid:
    network: Network
    electrical: Electrical

    @classmethod
    def of(cls, network: Network | None) -> "Grid":
        assert network and network.electrical
        return cls(network, network.electrical)

    def part(self, buses: Ints, branches: Ints, infeeds: Bools) -> "Grid":
        """Both lists are in order, and end with the spares. These of the buses become `infeeds`."""
        network, given = self.network, vars(self.electrical)
        buses, branches = buses[:-SPARES], branches[:-SPARES]
        arrays: dict[str, Any] = {
            name: None if given[name] is None else given[name][kept]
            for kept, names in ((buses, _PER_BUS), (branches, _PER_BRANCH))
            for name in names
        }
        arrays["slack"] |= infeeds[:-SPARES]
        electrical = Electrical(self.electrical.base_mva, self.electrical.frequency_hz, **arrays)
        cut = Network(
            [network.nodes[bus] for bus in buses.tolist()],
            [None] * len(buses),
            [network.branches[branch] for branch in branches.tolist()],
            [None] * len(branches),
            buses.searchsorted(network.source[branches]),
            buses.searchsorted(network.target[branches]),
            network.in_service[branches],
            network.weight[branches],
            electrical,
        )
        part = Grid(cut, electrical)
        vars(part).update(scale=self.scale, has_operating_point=self.has_operating_point)
        return part

    @cached_property
    def modelled_buses(self) -> int:
        return len(self.network.nodes)

    @cached_property
    def modelled_branches(self) -> int:
        return len(self.network.branches)

    @cached_property
    def buses(self) -> int:
        return self.modelled_buses + SPARES

    @cached_property
    def branches(self) -> int:
        return self.modelled_branches + SPARES

    @cached_property
    def at(self) -> Quantities:
        buses, branches = self.buses, self.branches
        stops = np.cumsum([buses, buses, 2 * branches, buses, buses, buses, branches, branches, 2])
        return Quantities(*np.split(np.arange(stops[-1]), stops[:-1]))

    @cached_property
    def quantities(self) -> int:
        return int(self.at.levels[-1]) + 1

    @cached_property
    def has_operating_point(self) -> bool:
        return bool(self.load.any() or self.generation.any())

    @cached_property
    def load(self) -> Complexes:
        return padded(np.nan_to_num(self.electrical.load))

    @cached_property
    def generation(self) -> Complexes:
        return padded(np.nan_to_num(self.electrical.generation))

    @cached_property
    def capacity(self) -> Floats:
        given = self.electrical.capacity
        # Files write "no limit" as a huge number.
        stated = 0.0 if given is None else padded(np.nan_to_num(given)).clip(0, np.abs(self.load).sum())
        return np.maximum(stated, self.generation.real)

    @cached_property
    def slack(self) -> Bools:
        return padded(self.electrical.slack)

    @cached_property
    def shares_supply(self) -> Bools:
        """Per bus: it is an infeed that circuits could join to another, so that the two are in step."""
        ends, size = (self.network.source, self.network.target), (self.buses, self.buses)
        _, part = connected_components(coo_array((np.ones(self.modelled_branches), ends), shape=size))
        return self.slack & (np.bincount(part, self.slack)[part] > 1)

    @cached_property
    def regulated(self) -> Bools:
        return padded(np.isfinite(self.electrical.setpoint)) | self.slack

    @cached_property
    def log_setpoint(self) -> Floats:
        return padded(np.log(np.nan_to_num(self.electrical.setpoint, nan=1.0)))

    @cached_property
    def sources(self) -> Bools:
        """The buses that could keep an island alive."""
        if not self.has_operating_point:
            return padded(np.ones(self.modelled_buses, bool))
        return self.slack | (self.capacity > 0) | (self.load.real < 0)

    @cached_property
    def behind_switch(self) -> Bools:
        """Per branch: it is no switch, and one of its ends leads nowhere but to a switch."""
        ends, switch = np.c_[self.network.source, self.network.target], self.electrical.switch
        if switch is None:
            return np.zeros(self.branches, bool)
        switches, others = (np.bincount(ends[own].ravel(), minlength=self.buses) for own in (switch, ~switch))
        bay = (switches > 0) & (others == 1) & (self.load == 0) & ~self.sources
        return padded(bay[ends].any(axis=1) & ~switch)

    @cached_property
    def in_bank(self) -> Bools:
        """Per branch: it is one of several transformers in parallel."""
        tapped, ends = self.electrical.transformer, np.sort(np.c_[self.network.source, self.network.target])
        _, pair = np.unique(ends[:, 0] * self.buses + ends[:, 1], return_inverse=True)
        return padded(tapped & (np.bincount(pair, tapped)[pair] > 1))

    @cached_property
    def scale(self) -> float:
        """A typical injection, so that floors follow the model's base."""
        if self.has_operating_point:
            powers = self.load if self.load.any() else self.generation
            return float(np.median(np.abs(powers[powers != 0])))
        return _TYPICAL_ANGLE_RAD * float(np.median(np.abs(self.electrical.series)))


def padded(values: np.ndarray, fill: complex = 0) -> np.ndarray:
    """With places for the spares."""
    return np.concatenate([values, np.full((SPARES, *values.shape[1:]), fill, values.dtype)])


def pairs(power: Complexes) -> Floats:
    return np.stack([power.real, power.imag], axis=-1)


def phasors(voltage: Floats) -> Complexes:
    """From pairs of angle and log magnitude."""
    return np.exp(voltage[..., 1] + 1j * voltage[..., 0])
