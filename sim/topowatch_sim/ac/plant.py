"""The true grid, as it runs."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache

import numpy as np

from topowatch.arrays import Complexes, Floats, Ints
from topowatch_sim.ac.cases import Grid
from topowatch_sim.ac.events import Event, Fault
from topowatch_sim.ac.flow import Collapse, Flow, bus_admittance
from topowatch_sim.ac.motion import Ramp, Schedule, Swing, follow
from topowatch_sim.ac.sensors import Wander
from topowatch_sim.ac.settings import Settings

_FREQUENCY_S = 20.0  # the time constant of the frequency's drift
_ISLAND_SLIP_HZ = 0.2  # an island's frequency is off by up to this much
_FAULT_SWING = 0.3  # of the power that a fault held back


class Plant:
    def __init__(
        self, model: Grid, settings: Settings, rng: np.random.Generator, *, dispatched: bool = False
    ) -> None:
        """A grid that is not `dispatched` first has its generation balanced."""
        errors, schedule, frequency, self._rng = rng.spawn(4)
        nominal, self._steady = (model, 0 * model.load) if dispatched else _operating_point(model)
        self.grid = _as_built(nominal, settings, errors)
        self.schedule = Schedule(len(model.buses), settings, schedule)
        self._settings, self._modelled = settings, len(model.branches)
        self._frequency = Wander(frequency, 1, np.exp(-1 / (_FREQUENCY_S * settings.rate)))
        self._slip_hz = _ISLAND_SLIP_HZ * frequency.uniform(-1.0, 1.0, len(model.buses))
        self._turned_rad = np.zeros(len(model.buses))
        self._fault: Fault | None = None
        self._held_back = np.zeros(len(model.buses))
        self._settle()

    @property
    def voltage(self) -> Complexes:
        """In the steady state since the last event."""
        return self._steady

    @property
    def turned_rad(self) -> float:
        """How far the frequency's error has turned the main grid's angles."""
        return float(self._turned_rad[self.flow.main.argmax()])

    def fork(self) -> "Plant":
        """A grid that moves just as this one does, until other things happen to it."""
        return deepcopy(self, {id(self.flow): self.flow, id(self.grid): self.grid.copy()})

    def circuit_flows(self) -> Complexes:
        """(branches, 2): the power into each end, in the steady state."""
        ends = np.stack([self.grid.source, self.grid.target], axis=1)[: self._modelled]
        current = self._circuit_current(self.flow.ports, self._steady[:, None]).reshape(-1, 2)
        return self._steady[ends] * current.conj()

    def happen(self, frame: int, events: list[Event]) -> None:
        grid, flow, before = self.grid, self.flow, self._steady
        flows = self.circuit_flows()
        for event in events:
            scheduled = grid.generation - grid.load
            event.apply(grid)
            if over := getattr(event, "over", 0):
                self.schedule.passing.append(
                    Ramp(frame, frame + over, grid.generation - grid.load - scheduled)
                )
            if isinstance(event, Fault):
                self._fault = event
        self._settle()
        self._turned_rad[self.flow.main] = self._turned_rad[flow.main.argmax()]  # islands are back in step
        if self._settings.swing and not all(getattr(event, "over", 0) for event in events):
            moved = (self.circuit_flows() - flows)[:, 0].real
            self._swing(frame, np.angle(before * self._steady.conj()), np.abs(moved).max())

    def run(self, frames: Ints) -> tuple[Complexes, Complexes]:
        """The voltages and currents, as (frames, channels), over frames in which nothing new happens."""
        grid, flow, settings = self.grid, self.flow, self._settings
        if self._fault and frames[0] >= self._fault.cleared(settings.rate):
            self._fault = None
            if settings.swing:
                self._swing(int(frames[0]), self._held_back, _FAULT_SWING * self._held_back.clip(0).sum())
        voltage = flow.solve(self._at_limits(self.schedule.power(grid, frames)), self._steady)
        ports, admittance = flow.ports, flow.admittance
        if self._fault:
            ports, short = self._fault.shorted(grid)
            admittance, healthy = bus_admittance(grid, ports), flow.power(voltage)
            voltage = flow.faulted(grid, voltage, admittance, short)
            self._held_back = (healthy - voltage * (admittance @ voltage).conj()).real[:, -1] * flow.held
        voltage = voltage * self._rotation(len(frames))
        if settings.response == "circuits":
            return voltage.T, self._circuit_current(ports, voltage).T
        # The tiny term tells a live bus that injects nothing from a dead one.
        return voltage.T, (admittance @ voltage + 1e-15 * voltage).T

    def _settle(self) -> None:
        """Find the steady state. Generators meet their reactive limits here, and not between events."""
        grid, settings = self.grid, self._settings
        self._limit = np.full(len(grid.buses), np.nan)
        while True:
            self.flow = flow = Flow(
                grid,
                distributed=settings.slack == "distributed",
                live_islands=settings.islands == "live",
                limited=~np.isnan(self._limit),
            )
            self._served = _served(grid, flow)
            scheduled = self._at_limits((grid.generation - grid.load)[:, None])
            self._steady = self._solve(scheduled)
            given = (flow.power(self._steady) + grid.load).imag
            allowed = given.clip(*grid.q_range.T)
            beyond = flow.held & np.isnan(self._limit) & ~grid.slack & (given != allowed)
            if not settings.q_limits or not beyond.any():
                return
            self._limit[beyond] = allowed[beyond]

    def _solve(self, scheduled: Complexes) -> Complexes:
        if self._steady[self.flow.live].all():  # a bus that was dead gives no start
            with suppress(Collapse):
                return self.flow.solve(scheduled, self._steady)[:, 0]
        return self.flow.solve(scheduled, self.flow.flat_start(self.grid, scheduled[:, 0]))[:, 0]

    def _at_limits(self, scheduled: Complexes) -> Complexes:
        shed = self.grid.load * (1 - self._served)
        extra: Complexes = shed + 1j * np.nan_to_num(self._limit - self.grid.generation.imag)
        return scheduled + extra[:, None]

    def _swing(self, frame: int, lead: Floats, moved_pu: float) -> None:
        """Generators that lead the rest give up power first."""
        inertia = self.grid.capacity * (self.flow.main & (self.grid.generation.real > 0))
        if not inertia.any():
            return
        pattern = inertia * (lead - np.average(lead, weights=inertia))
        if (total := pattern.clip(0).sum()) > 1e-9 and moved_pu > 1e-6:
            pattern *= self._settings.swing * moved_pu / total
            self.schedule.passing.append(Swing(frame, self._settings.rate, pattern, self.grid, self._rng))

    def _rotation(self, frames: int) -> Complexes:
        settings, flow = self._settings, self.flow
        common_hz = settings.off_nominal_hz + settings.frequency_drift_hz * self._frequency.draw(frames)[:, 0]
        common = 2 * np.pi * np.cumsum(common_hz) / settings.rate
        slip = 2 * np.pi * self._slip_hz[flow.part] * ~flow.main / settings.rate
        rotation: Complexes = np.outer(np.exp(1j * self._turned_rad), np.exp(1j * common))
        rotation[~flow.main] *= np.exp(1j * np.outer(slip[~flow.main], np.arange(1, frames + 1)))
        self._turned_rad += common[-1] + slip * frames
        return rotation

    def _circuit_current(self, ports: Complexes, voltage: Complexes) -> Complexes:
        """Into both ends of each branch of the model."""
        ends = np.stack([self.grid.source, self.grid.target], axis=1)[: self._modelled]
        current: Complexes = ports[: self._modelled] @ voltage[ends]
        return current.reshape(2 * self._modelled, -1)


def _served(grid: Grid, flow: Flow) -> Floats:
    """The share of each load that is kept: an island sheds what its generators cannot carry."""
    capacity = np.bincount(flow.part, grid.capacity * (grid.generation.real > 0))
    load = np.bincount(flow.part, grid.load.real).clip(1e-9)
    return np.where(flow.main, 1.0, np.minimum(capacity / load, 1.0)[flow.part])


@lru_cache(maxsize=8)
def _operating_point(model: Grid) -> tuple[Grid, Complexes]:
    """The model with its generation balanced, and its voltages. Cases made for dispatch come unbalanced."""
    scheduled, never = model.generation - model.load, np.zeros(len(model.buses), bool)
    for distributed in (False, True):
        flow = Flow(model, distributed=distributed, live_islands=True, limited=never)
        with suppress(Collapse):
            voltage = flow.solve(scheduled[:, None], flow.flat_start(model, scheduled))[:, 0]
            balanced = (flow.power(voltage) + model.load).real + 1j * model.generation.imag
            return replace(model, generation=np.where(flow.held, balanced, model.generation)), voltage
    raise Collapse("the case's own power flow does not converge; give one with a solved dispatch")


def _as_built(model: Grid, settings: Settings, rng: np.random.Generator) -> Grid:
    grid = model.copy()
    resistance, reactance, charging = 1 + settings.model_error * rng.standard_normal((3, len(grid.branches)))
    grid.impedance = grid.impedance.real * resistance + 1j * grid.impedance.imag * reactance
    grid.legs *= charging[:, None]
    grid.load *= 1 + settings.load_error * rng.standard_normal(len(grid.buses))
    if settings.load_error:
        grid.generation = follow(grid.generation, (grid.load - model.load).real.sum(), model)
    return grid
