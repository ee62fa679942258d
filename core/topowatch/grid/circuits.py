"""The network model as arrays, with any circuits that the data has added to it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, diags_array
from scipy.sparse.linalg import spsolve

from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch.grid.estimation.block_ldl import Pattern
from topowatch.network import Electrical, Network

_TYPICAL_ANGLE_RAD = 0.03  # across a branch


class Wiring(NamedTuple):
    source: Ints
    target: Ints
    tap: Complexes
    legs: Complexes  # (branches, 2): each end's shunt, as its bus sees it
    bus_shunt: Complexes


class Rows(NamedTuple):
    """Where each kind of row begins. A row is a pair: angle and log magnitude, or P and Q.

    The meters come first, from the voltages at 0. The rest say what is expected without them.
    """

    injection: int
    flow: int  # two for each branch
    usual_voltage: int
    usual_injection: int
    leak: int  # power that leaves a bus unmetered: a switched shunt, a fault, an unknown line
    error: int  # two for each branch: its admittance's size and angle; its tap's ratio and shift
    stop: int


class Spare(NamedTuple):
    """A circuit that the model lacks."""

    source: int
    target: int
    branch: str | None
    series: complex
    leg: complex


@dataclass(frozen=True, eq=False)
class Grid:
    network: Network
    electrical: Electrical
    spares: tuple[Spare, ...] = ()

    def with_spares(self, spares: list[Spare]) -> "Grid":
        return replace(self, spares=(*self.spares, *spares))

    @property
    def buses(self) -> int:
        return len(self.network.nodes)

    @property
    def modelled(self) -> int:
        return len(self.network.branches)

    @property
    def branches(self) -> int:
        return self.modelled + len(self.spares)

    @cached_property
    def rows(self) -> Rows:
        buses, ends = self.buses, 2 * self.branches
        return Rows(*np.cumsum([buses, buses, ends, buses, buses, buses, ends]).tolist())

    @cached_property
    def wiring(self) -> Wiring:
        network, electrical, spares = self.network, self.electrical, self.spares
        legs = np.c_[electrical.shunt_source / np.abs(electrical.tap) ** 2, electrical.shunt_target]
        return Wiring(
            np.array([*network.source.tolist(), *(spare.source for spare in spares)], np.int64),
            np.array([*network.target.tolist(), *(spare.target for spare in spares)], np.int64),
            np.r_[electrical.tap, np.ones(len(spares))].astype(complex),
            np.r_[legs, np.array([[spare.leg] * 2 for spare in spares], complex).reshape(-1, 2)],
            np.array(electrical.bus_shunt, complex),
        )

    @cached_property
    def series(self) -> Complexes:
        return np.r_[self.electrical.series, [spare.series for spare in self.spares]].astype(complex)

    @cached_property
    def as_modelled(self) -> Complexes:
        """A status: each branch's series admittance as a share of the model's, and 0 where it is open."""
        return np.r_[self.network.in_service, np.zeros(len(self.spares))].astype(complex)

    @cached_property
    def named_spares(self) -> list[int]:
        return [self.modelled + place for place, spare in enumerate(self.spares) if spare.branch]

    @cached_property
    def branch_ids(self) -> list[str | None]:
        return [*self.network.branches, *(spare.branch for spare in self.spares)]

    @cached_property
    def circuits(self) -> list[tuple[str, str, int]]:
        keys, nodes = list(self.network.circuits), self.network.nodes
        for spare in self.spares:
            one, other = sorted((nodes[spare.source], nodes[spare.target]))
            keys.append((one, other, sum(key[:2] == (one, other) for key in keys)))
        return keys

    @cached_property
    def end_bus(self) -> Ints:
        """The bus of each flow row."""
        return np.c_[self.wiring.source, self.wiring.target].ravel()

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern.of(self.buses, self.wiring.source, self.wiring.target)

    @cached_property
    def has_operating_point(self) -> bool:
        return bool(np.nan_to_num(self.electrical.load).any())

    @cached_property
    def load(self) -> Complexes:
        return np.nan_to_num(self.electrical.load)

    @cached_property
    def generation(self) -> Complexes:
        return np.nan_to_num(self.electrical.generation)

    @cached_property
    def regulated(self) -> Bools:
        return np.isfinite(self.electrical.setpoint)

    @cached_property
    def scale(self) -> float:
        """A typical injection, so that floors follow the model's base."""
        if self.has_operating_point:
            return float(np.median(np.abs(self.load[self.load != 0])))
        return _TYPICAL_ANGLE_RAD * float(np.median(np.abs(self.series)))

    def rough_state(self, injection: Floats) -> Floats:
        """(buses, 2): angles from a linear power flow, and log magnitudes from the set points."""
        wiring, size = self.wiring, self.buses
        stiffness = np.where(
            self.as_modelled != 0, np.abs(self.series) * -np.sign(self.series.imag - 1e-12), 0
        )
        branch = np.tile(np.arange(self.branches), 2)
        incidence = coo_array(
            (np.repeat([1.0, -1.0], self.branches), (branch, np.r_[wiring.source, wiring.target])),
            shape=(self.branches, size),
        ).tocsr()
        shares = np.abs(self.generation.real) + 1e-9
        balanced = injection - injection.sum() * shares / shares.sum()
        laplacian = incidence.T @ diags_array(stiffness) @ incidence + diags_array(np.full(size, 1e-6))
        angle = spsolve(laplacian.tocsc(), balanced + incidence.T @ (stiffness * np.angle(wiring.tap)))
        return np.c_[angle, np.log(np.nan_to_num(self.electrical.setpoint, nan=1.0))]
