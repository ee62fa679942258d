"""Running today's grid and its devices through events."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from topowatch.arrays import Complexes, Floats, Ints
from topowatch_sim.ac.cases import Case, Grid, load_case
from topowatch_sim.ac.control_room.conditions import Conditions
from topowatch_sim.ac.control_room.devices import Exact, Lie, Pmus, Rtus, Scans, end_buses, power_step
from topowatch_sim.ac.control_room.forgery import FalseStatus, Forge
from topowatch_sim.ac.control_room.telemetry import Telemetry, Truth
from topowatch_sim.ac.control_room.today import draw_today, within_band
from topowatch_sim.ac.events import Alter, Close, Event, Fault, Open, OpenEnd
from topowatch_sim.ac.flow import Collapse
from topowatch_sim.ac.plant import Plant
from topowatch_sim.ac.scenario import Entry, Topology
from topowatch_sim.ac.sensors import SensorFailure

_BATCH_CELLS = 30_000  # buses times frames solved at once
_EMERGENCY_PU = 0.05  # how far an event may take voltages beyond their usual band
_OF_DEVICES = (Forge, FalseStatus, SensorFailure)


class _Forgery:
    """A `Forge` that is under way, and the grid that it shows."""

    def __init__(self, event: Forge, plant: Plant, last: Exact, model: Grid) -> None:
        self.event, self.buses = event, np.array([model.bus(bus) for bus in event.buses])
        self._last, self._began_rad = last, plant.turned_rad
        self._shown = plant.fork() if event.how == "flow" else None
        closing = [one for one in event.hide if not last.closed.reshape(-1, 2)[model.branch(one)].all()]
        own = [*(Close(event.frame, one) for one in closing), *(Open(event.frame, one) for one in event.fake)]
        if self._shown and own:
            self._shown.happen(event.frame, own)

    def happen(self, frame: int, events: list[Event]) -> None:
        hidden = set(map(str, self.event.hide))
        seen = [one for one in events if not (isinstance(one, Open | OpenEnd) and str(one.branch) in hidden)]
        if self._shown and seen:
            self._shown.happen(frame, seen)

    def lie(self, frames: Ints, turned_rad: Floats) -> Lie:
        """A replay keeps in step with the frequency, as one that did not would be plain to see."""
        if self._shown:
            return Lie(self.buses, "flow", Exact.of(self._shown, frames, self._last.voltage.shape[1]))
        return Lie(self.buses, self.event.how, self._last.held(np.exp(1j * (turned_rad - self._began_rad))))


class ControlRoom:
    """Each call of `run` goes on where the last one ended. An event at frame 0 came before the start.

    The keywords are those of `Conditions`. With one seed, the grid and each kind of device are the same
    whichever other devices there are.
    """

    def __init__(self, case: Case = "ieee118", *, seed: int, **conditions: Any) -> None:
        self.model, self.conditions = load_case(case), Conditions(**conditions)
        self.rate, self.frame = self.conditions.settings.rate, 0
        today, pmus, rtus, self.rng = np.random.default_rng([seed, *b"control room"]).spawn(4)
        self.plant, self._flows, self.severity = draw_today(self.model, self.conditions, today)
        self.plant.schedule.passing.clear()
        dark = np.array(sorted(map(self.model.bus, self.conditions.dark)), np.int64)
        step_pu = power_step(self._flows, self.model.base_mva)
        self.pmus = Pmus(self.model, self.conditions, dark, step_pu, pmus)
        self.rtus = Rtus(self.model, self.conditions, dark, step_pu, rtus)
        self._due: defaultdict[int, list[Event]] = defaultdict(list)
        self._forgeries: list[_Forgery] = []
        self._faults: list[FalseStatus | SensorFailure] = []
        self._altered: dict[int, float] = {}
        self._mva: dict[str, float] = {}
        self._topology: Topology | None = None
        self._note_topology()
        self._last = Exact.of(self.plant, np.array([-1]), len(self.model.buses))
        self.pmus.read(-1, self._last, [], [])
        self.rtus.prime(self._last)

    def at(self, seconds: float) -> int:
        """The frame at that time, for an event."""
        return round(seconds * self.rate)

    @property
    def flow_mva(self) -> Complexes:
        """(branches, 2): into each end, in the present steady state."""
        return self.plant.circuit_flows() * self.model.base_mva

    def bears(self, *steps: Sequence[Event]) -> bool:
        """Whether the grid as it is now would live through these sets of events, one after another."""
        plant = self.plant.fork()
        try:
            for events in steps:
                plant.happen(self.frame, list(events))
                plant.fork().run(np.array([self.frame]))  # the swing's first peak
                if not within_band(plant, self.model, _EMERGENCY_PU):
                    return False
        except Collapse:
            return False
        return True

    def schedule(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.frame < self.frame:
                raise ValueError(f"{event} is in the past; the next frame is {self.frame}")
            self._due[event.frame].append(event)
            if (until := getattr(event, "until", None)) is not None:
                self._due[until] += []
            if isinstance(event, Fault):
                end = event.cleared(self.rate)
                self._due[end] += [Open(end, event.branch)] if event.trip and event.branch else []

    def run(self, seconds: float, events: Iterable[Event] = ()) -> Telemetry:
        """The next seconds. Raises `Collapse` if the grid cannot bear the events."""
        self.schedule(events)
        first, stop, buses = self.frame, self.frame + max(self.at(seconds), 1), len(self.model.buses)
        # No RTU may scan twice in a batch.
        batch = max(1, min(_BATCH_CELLS // buses, int(self.conditions.scan_s[0] * self.rate)))
        phasors, scans, truths, happened = [], [], [], []
        while self.frame < stop:
            eventful = self.frame in self._due
            if eventful:
                happened += self._due[self.frame]
                self._happen(self._due.pop(self.frame))
            frames = np.arange(self.frame, min(stop, self.frame + batch, *self._due))
            began_rad = self.plant.turned_rad
            self._last = true = Exact.of(self.plant, frames, buses)
            turned_rad = np.linspace(began_rad, self.plant.turned_rad, len(frames) + 1)[1:]
            lies = [(one.event.kinds, one.lie(frames, turned_rad)) for one in self._forgeries]
            of_pmus, of_rtus = ([lie for kinds, lie in lies if kind in kinds] for kind in ("pmu", "rtu"))
            failures = [one for one in self._faults if isinstance(one, SensorFailure)]
            phasors.append(self.pmus.read(self.frame, true, of_pmus, failures))
            scans.append(self.rtus.scan(self.frame, true, of_rtus, self._status()))
            if eventful or self.frame == first:
                truths.append(self._truth(frames, 0, of_rtus))
            self.frame += len(frames)
        truths.append(self._truth(frames, -1, of_rtus))
        return Telemetry(
            model=self.model,
            rate=self.rate,
            t=np.arange(first, stop) / self.rate,
            pmus=self.pmus.columns,
            phasors=np.concatenate(phasors, axis=1),
            rtus=self.rtus.columns,
            scans=Scans(*(np.concatenate(parts, axis=-1) for parts in zip(*scans, strict=True))),
            dark=[str(bus) for bus in self.conditions.dark],
            events=happened,
            truths=truths,
        )

    def _happen(self, events: list[Event]) -> None:
        def lasts(event: Forge | FalseStatus | SensorFailure) -> bool:
            return event.until is None or event.until > self.frame

        begun = [
            _Forgery(one, self.plant, self._last, self.model) for one in events if isinstance(one, Forge)
        ]
        self._forgeries = [one for one in self._forgeries + begun if lasts(one.event)]
        faults = [one for one in events if isinstance(one, FalseStatus | SensorFailure)]
        self._faults = [one for one in self._faults + faults if lasts(one)]
        for event in events:
            if isinstance(event, Alter):
                branch = self.model.branch(event.branch)
                self._altered[branch] = self._altered.get(branch, 1.0) * event.factor
        if physical := [event for event in events if not isinstance(event, _OF_DEVICES)]:
            self._flows = self.plant.circuit_flows()
            self.plant.happen(self.frame, physical)
            for forgery in self._forgeries:
                forgery.happen(self.frame, physical)
            if not self.frame:
                self.plant.schedule.passing.clear()
            self._note_topology()

    def _note_topology(self) -> None:
        self._topology = Topology.of(
            self.model, self.plant, self._altered, self.frame / self.rate, self._topology
        )
        self._mva = {
            change["id"]: self._mva.get(change["id"]) or self._carried(change) * self.model.base_mva
            for change in self._topology.changes
        }

    def _carried(self, change: Entry) -> float:
        if change["kind"] == "split":
            grid, moved = self.plant.grid, [self.model.branch(one) for one in change["sections"][1]]
            side = (self.model.target[moved] == self.model.bus(change["source"])).astype(int)
            busbar = (grid.source, grid.target)[side[0]][moved[0]]
            return float(abs(self._flows[moved, side].sum() + grid.load[busbar]))
        if change["branch"] is None:
            return np.nan
        flows = self.plant.circuit_flows() if change["kind"] == "closed" else self._flows
        return float(np.abs(flows[self.model.branch(change["branch"])]).max())

    def _status(self) -> Floats:
        """For each end: the status that it is made to report, or NaN."""
        status = np.full((len(self.model.branches), 2), np.nan)
        for one in self._faults:
            if isinstance(one, FalseStatus):
                branch = self.model.branch(one.branch)
                status[
                    branch, [one.bus is None or str(one.bus) == end for end in self.model.ends(branch)]
                ] = one.closed
        return status.ravel()

    def _truth(self, frames: Ints, index: int, rtu_lies: list[Lie]) -> Truth:
        model, true, at, status = self.model, self._last, end_buses(self.model), self._status()
        reported = true.closed
        for lie in rtu_lies:
            reported = np.where(np.isin(at, lie.buses) & (lie.how != "silent"), lie.shown.closed, reported)
        wrong = np.where(np.isnan(status), reported, status) != true.closed
        wrong &= self.conditions.rtus and self.conditions.status
        present = {*self.pmus.columns.devices, *self.rtus.columns.devices} if self._forgeries else set()
        liars = {
            device: one.event.how
            for one in self._forgeries
            for bus in one.event.buses
            for kind in one.event.kinds
            if (device := f"{kind}{bus}") in present
        }
        assert self._topology is not None
        return Truth(
            t=float(frames[index] / self.rate),
            topology=self._topology,
            changes=[change | {"mva": self._mva[change["id"]]} for change in self._topology.changes],
            liars=liars,
            false_status={(model.buses[at[end]], model.branches[end // 2]) for end in np.flatnonzero(wrong)},
            voltage=true.voltage[index],
            flow_mva=true.power[index].reshape(-1, 2) * model.base_mva,
        )
