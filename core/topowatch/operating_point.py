"""A grid's voltages and flows at one time, as the state estimator gives them."""

from dataclasses import dataclass
from typing import NamedTuple

from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch.network import Network


class Section(NamedTuple):
    """The busbar that a split has parted from its bus."""

    bus: int
    branches: Ints  # those that now end on it
    voltage: complex
    injection: complex  # its part of the bus's injection


@dataclass(frozen=True, eq=False)
class OperatingPoint:
    """Per unit, in the order of the network's buses and branches. The slack bus has the angle 0."""

    network: Network
    t: float
    # Per bus.
    energised: Bools
    voltage: Complexes  # 0 at a dead bus
    voltage_sd: Floats  # (buses, 2): of the magnitude, and of the angle
    injection: Complexes  # generation less load
    load: Complexes  # the part of that injection which is taken to be load; what was lost, at a dead bus
    shunt: Complexes  # the admittance that is in service today
    # Per branch.
    status: Complexes  # the series admittance as a share of the model's; 0 where it is open
    tap: Complexes
    flow: Complexes  # (branches, 2): into the circuit, at its source and at its target
    flow_sd: Floats  # (branches, 2): of P and Q at the source
    sections: tuple[Section, ...] = ()
    # Where the numbers are only a best guess.
    unsure_buses: frozenset[int] = frozenset()
    unsure_branches: frozenset[int] = frozenset()
