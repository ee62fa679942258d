"""A network built up one element at a time, as PSS/E, pandapower and CIM files list them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from topowatch.errors import InputError
from topowatch.formats.networks.assembly import SWITCH_IMPEDANCE, Branches, Buses, assemble, generator_row
from topowatch.network import Network


@dataclass
class Bus:
    name: str | None
    base_kv: float
    in_service: bool = True
    shunt: complex = 0
    load: complex = 0
    setpoint: float = math.nan
    slack: bool = False
    slack_angle: float = 0
    coordinates: tuple[float, float] = (math.nan, math.nan)


class Branch(NamedTuple):
    id: str
    name: str | None
    source: str
    target: str
    in_service: bool
    impedance: complex
    shunt_source: complex = 0
    shunt_target: complex = 0
    tap: complex = 1
    transformer: bool = False
    rating: float = math.nan
    switch: bool = False

    @property
    def ends(self) -> tuple[str, str]:
        return self.source, self.target


class Generator(NamedTuple):
    """In MW and Mvar."""

    bus: str
    power: complex
    in_service: bool = True
    p_range: tuple[float, float] = (-math.inf, math.inf)
    q_range: tuple[float, float] = (-math.inf, math.inf)


class Elements:
    """Buses and branches are in per unit."""

    def __init__(self, where: str, base_mva: float, frequency_hz: float) -> None:
        if not 0 < base_mva < math.inf:
            raise InputError(f"{where}: the base is {base_mva:g} MVA; give a positive number")
        self.where, self.base_mva, self.frequency_hz = where, base_mva, frequency_hz
        self.buses: dict[str, Bus] = {}
        self.branches: list[Branch] = []
        self.generators: list[Generator] = []

    def add_bus(self, id: str, bus: Bus) -> None:
        if self.buses.setdefault(id, bus) is not bus:
            raise InputError(f"{self.where}: bus {id} is listed twice; give each its own id")

    def add_switched(self, branch: Branch, near: bool, far: bool) -> None:
        """A branch that is open at one end is out, but still draws its charging current at the other."""
        if branch.in_service and near != far:
            own, other = (branch.shunt_source, branch.shunt_target)[:: 1 if near else -1]
            drawn = own + other / (1 + other * branch.impedance)
            self.buses[branch.source if near else branch.target].shunt += (
                drawn / abs(branch.tap if near else 1) ** 2
            )
        self.branches.append(branch._replace(in_service=branch.in_service and near and far))

    def locate(self, degrees: Mapping[str, tuple[float, float] | None]) -> None:
        """Projects each bus's latitude and longitude, so that x and y have one scale."""
        known = {id: place for id, place in degrees.items() if place and any(place)}
        middle = sum(latitude for latitude, _ in known.values()) / max(len(known), 1)
        for id, (latitude, longitude) in known.items():
            self.buses[id].coordinates = longitude * math.cos(math.radians(middle)), latitude

    def network(self) -> Network:
        buses, branches = self.buses.values(), self.branches
        position = {id: at for at, id in enumerate(self.buses)}
        units = [
            generator_row(position[bus], power, self.base_mva, in_service, p_range, q_range)
            for bus, power, in_service, p_range, q_range in self.generators
        ]
        # On pandapower's usual base of 1 MVA, whole lines have less impedance than a breaker on 100 MVA.
        small = SWITCH_IMPEDANCE * min(self.base_mva / 100, 1)
        return assemble(
            self.where,
            Buses(
                list(self.buses),
                [bus.name for bus in buses],
                in_service=[bus.in_service for bus in buses],
                base_kv=[bus.base_kv for bus in buses],
                shunt=[bus.shunt for bus in buses],
                load=[bus.load for bus in buses],
                setpoint=[bus.setpoint for bus in buses],
                slack=[bus.slack for bus in buses],
                slack_angle=[bus.slack_angle for bus in buses],
                coordinates=np.reshape([bus.coordinates for bus in buses], (-1, 2)),
            ),
            Branches(
                [branch.id for branch in branches],
                [branch.source for branch in branches],
                [branch.target for branch in branches],
                impedance=[branch.impedance for branch in branches],
                shunt_source=[branch.shunt_source for branch in branches],
                shunt_target=[branch.shunt_target for branch in branches],
                tap=[branch.tap for branch in branches],
                transformer=[branch.transformer for branch in branches],
                in_service=[branch.in_service for branch in branches],
                names=[branch.name for branch in branches],
                rating=[branch.rating for branch in branches],
                switch=[branch.switch or abs(branch.impedance) <= small for branch in branches],
            ),
            self.base_mva,
            self.frequency_hz,
            np.array(units, float) if units else None,
        )


def star(first_second: complex, second_third: complex, third_first: complex) -> list[complex]:
    """A three-winding transformer's impedance from each winding to its star point."""
    half = (first_second + second_third + third_first) / 2
    return [half - second_third, half - third_first, half - first_second]


def with_size(real: float, size: float) -> complex:
    """The impedance or admittance with this real part and size. Its imaginary part has the size's sign."""
    return complex(real, math.copysign(math.sqrt(max(size**2 - real**2, 0)), size))
