"""What can happen to a grid. Each event shows from its frame on, counted from 0."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from topowatch.arrays import Complexes
from topowatch_sim.ac.cases import Grid

Id = str | int


@dataclass(frozen=True)
class Event:
    frame: int

    def apply(self, grid: Grid) -> None:
        """Make the lasting change, if there is one."""


@dataclass(frozen=True)
class Open(Event):
    branch: Id

    def apply(self, grid: Grid) -> None:
        grid.closed[grid.branch(self.branch)] = False


@dataclass(frozen=True)
class Close(Event):
    """Reclose a branch, or close one that the model has out of service."""

    branch: Id

    def apply(self, grid: Grid) -> None:
        branch = grid.branch(self.branch)
        grid.closed[branch] = True
        for end in (grid.source[branch], grid.target[branch]):
            if grid.open_end[end]:
                grid.rejoin(end)


@dataclass(frozen=True)
class OpenEnd(Event):
    """The breaker at one end opens, and the other end goes on charging the circuit. `Close` undoes it."""

    branch: Id
    bus: Id

    def apply(self, grid: Grid) -> None:
        grid.open_end[grid.part_from(grid.bus(self.bus), [grid.branch(self.branch)])] = True


@dataclass(frozen=True)
class Split(Event):
    """A coupler opens, and leaves these circuits and a share of the load on a busbar of their own."""

    bus: Id
    branches: Sequence[Id]
    load_share: float = 0.0

    def apply(self, grid: Grid) -> None:
        bus = grid.bus(self.bus)
        busbar = grid.part_from(bus, [grid.branch(branch) for branch in self.branches])
        grid.load[[bus, busbar]] = grid.load[bus] * np.array([1 - self.load_share, self.load_share])


@dataclass(frozen=True)
class Join(Event):
    """The coupler of a split bus closes again."""

    bus: Id

    def apply(self, grid: Grid) -> None:
        for busbar in np.flatnonzero((grid.home == grid.bus(self.bus)) & ~grid.open_end)[1:]:
            grid.rejoin(busbar)


@dataclass(frozen=True)
class Blackout(Event):
    """Every circuit at these buses opens, and their units trip. `Close` restores a circuit at a time."""

    buses: Sequence[Id]
    pickup: float = 0.5  # the share of a bus's load that comes back with it

    def apply(self, grid: Grid) -> None:
        buses = [grid.bus(bus) for bus in self.buses]
        grid.closed[np.isin(grid.home[grid.source], buses) | np.isin(grid.home[grid.target], buses)] = False
        grid.generation[buses], grid.setpoint[buses] = 0, np.nan
        grid.load[buses] *= self.pickup


@dataclass(frozen=True)
class Alter(Event):
    branch: Id
    factor: float = 1.5  # on its impedance

    def apply(self, grid: Grid) -> None:
        grid.impedance[grid.branch(self.branch)] *= self.factor


@dataclass(frozen=True)
class AddLine(Event):
    """A line that the model lacks. It has no id, and no sensor of its own."""

    source: Id
    target: Id
    impedance: complex = 0.02 + 0.1j

    def apply(self, grid: Grid) -> None:
        grid.source = np.append(grid.source, grid.bus(self.source))
        grid.target = np.append(grid.target, grid.bus(self.target))
        grid.impedance = np.append(grid.impedance, self.impedance)
        grid.legs = np.vstack([grid.legs, [0, 0]])
        grid.tap = np.append(grid.tap, 1)
        grid.transformer = np.append(grid.transformer, False)
        grid.switch = np.append(grid.switch, False)
        grid.closed = np.append(grid.closed, True)


@dataclass(frozen=True)
class LoadStep(Event):
    bus: Id
    factor: float = 1.3
    over: int = 0  # frames, for a ramp

    def apply(self, grid: Grid) -> None:
        grid.load[grid.bus(self.bus)] *= self.factor


@dataclass(frozen=True)
class LoadLevel(Event):
    """Every load and every unit's output is scaled."""

    factor: float
    over: int = 0

    def apply(self, grid: Grid) -> None:
        grid.load *= self.factor
        grid.generation *= self.factor


@dataclass(frozen=True)
class Redispatch(Event):
    p_pu: Mapping[Id, float]  # added at each of these buses
    over: int = 0

    def apply(self, grid: Grid) -> None:
        for bus, power in self.p_pu.items():
            grid.generation[grid.bus(bus)] += power


@dataclass(frozen=True)
class GeneratorTrip(Event):
    """The bus loses its generation and its voltage control."""

    bus: Id

    def apply(self, grid: Grid) -> None:
        bus = grid.bus(self.bus)
        grid.generation[bus], grid.setpoint[bus] = 0, np.nan


@dataclass(frozen=True)
class GeneratorReturn(Event):
    bus: Id
    generation: complex
    setpoint: float
    over: int = 0

    def apply(self, grid: Grid) -> None:
        bus = grid.bus(self.bus)
        grid.generation[bus] += self.generation
        grid.setpoint[bus] = self.setpoint


@dataclass(frozen=True)
class TapStep(Event):
    branch: Id
    step: float = 0.0125

    def apply(self, grid: Grid) -> None:
        branch = grid.branch(self.branch)
        grid.tap[branch] *= 1 + self.step / abs(grid.tap[branch])


@dataclass(frozen=True)
class SwitchShunt(Event):
    """The shunt is part of the network, so the bus's measured injection leaves it out."""

    bus: Id
    q_pu: float = 0.2  # given at nominal voltage; a reactor's is negative

    def apply(self, grid: Grid) -> None:
        grid.shunt[grid.bus(self.bus)] += 1j * self.q_pu


@dataclass(frozen=True)
class Fault(Event):
    """A three-phase short circuit on a branch or at a bus. With `trip`, opening the branch clears it."""

    branch: Id | None = None
    bus: Id | None = None
    seconds: float = 0.1  # six cycles at 60 Hz
    trip: bool = False
    impedance: complex = 0.01 + 0.02j
    position: float = 0.5  # along the branch, between 0 and 1

    def __post_init__(self) -> None:
        if (self.branch is None) == (self.bus is None) or (self.trip and self.branch is None):
            raise ValueError("a fault is on a branch or at a bus, and only one on a branch can trip it")

    def cleared(self, rate: float) -> int:
        """The first frame without it."""
        return self.frame + max(1, round(self.seconds * rate))

    def shorted(self, grid: Grid) -> tuple[Complexes, Complexes]:
        """The branches' two-ports and a shunt at each bus, while it lasts."""
        grid, short = grid.copy(), np.zeros(len(grid.buses), complex)
        if self.bus is not None:
            short[grid.bus(self.bus)] = 1 / self.impedance
        if self.branch is not None:
            # The star of the line's two pieces and the fault, as a delta.
            branch = grid.branch(self.branch)
            near, far = grid.impedance[branch] * np.array([self.position, 1 - self.position])
            products = near * far + (near + far) * self.impedance
            grid.impedance[branch] = products / self.impedance
            grid.legs[branch] += np.array([far, near]) / products
        return grid.two_ports(), short
