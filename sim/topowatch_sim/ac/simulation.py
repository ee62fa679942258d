"""Running a grid and its sensors through events."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from topowatch_sim.ac.cases import Case, load_case
from topowatch_sim.ac.draws import DISTURBANCES, passing_disturbance, random_metered
from topowatch_sim.ac.events import Alter, Event, Fault, Id, Open
from topowatch_sim.ac.flow import Collapse
from topowatch_sim.ac.plant import Plant
from topowatch_sim.ac.scenario import AcScenario, Topology
from topowatch_sim.ac.sensors import SensorFailure, Sensors
from topowatch_sim.ac.settings import Settings

Metered = float | Iterable[Id]  # a share of the buses, drawn at random, or their ids
_BATCH_CELLS = 30_000  # buses times frames solved at once, which then stay in the processor's cache
_STEP_BEFORE_END = 12  # frames: where drift takes its step if there is no event
_REHEARSED = 45  # frames, which hold a swing's first peak
_RESTLESS = {
    "drift_kind": "walk",
    "swing": 0.5,
    "off_nominal_hz": 0.02,
    "frequency_drift_hz": 0.02,
    "slack": "distributed",
}


class Simulation:
    """Each call of `advance` goes on where the last one ended."""

    def __init__(self, case: Case = "ieee118", *, seed: int, metered: Metered = 1.0, **settings: Any) -> None:
        self.model, self.settings = load_case(case), Settings(**settings)
        self.frame = 0
        if isinstance(metered, int | float):
            metered = random_metered(self.model, metered, seed=seed)
        self.metered = sorted(map(str, metered), key=self.model.bus)
        plant, sensors = np.random.default_rng([seed, *b"ac"]).spawn(2)
        self._plant = Plant(self.model, self.settings, plant)
        self._sensors = Sensors(self.model, self.settings, sensors)
        self._due: defaultdict[int, list[Event]] = defaultdict(list)
        self._altered: dict[int, float] = {}
        self._topology = Topology.of(self.model, self._plant, self._altered, 0, None)

    def schedule(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.frame < self.frame:
                raise ValueError(f"{event} is in the past; the next frame is {self.frame}")
            self._due[event.frame].append(event)
            if isinstance(event, Fault):
                end = event.cleared(self.settings.rate)
                self._due[end] += [Open(end, event.branch)] if event.trip and event.branch else []

    def advance(self, frames: int, drift_at: int | None = None) -> AcScenario:
        """The next frames. Drift of the kind "step" takes its step at frame `drift_at`."""
        first, stop = self.frame, self.frame + frames
        topologies, happened, failures = {first: self._topology}, [], list(self._sensors.failures)
        blocks, batch = [], max(1, _BATCH_CELLS // len(self.model.buses))
        if drift_at is not None:
            self._due[drift_at] += []
        while self.frame < stop:
            if self.frame == drift_at:
                self._plant.schedule.step(self._plant.grid)
            if events := self._due.pop(self.frame, []):
                self._happen(events)
                topologies[self.frame] = self._topology
                happened += events
            end = min(stop, self.frame + batch, *self._due)
            blocks.append(self._sensors.read(self.frame, *self._plant.run(np.arange(self.frame, end))))
            self.frame = end
        return AcScenario(
            model=self.model,
            first=first,
            t=np.arange(first, stop) / self.settings.rate,
            rate=self.settings.rate,
            fields={name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]},
            nodes=self._sensors.nodes,
            branches=self._sensors.branches,
            metered=self.metered,
            events=happened,
            failures=failures + [event for event in happened if isinstance(event, SensorFailure)],
            topologies=topologies,
        )

    def _happen(self, events: list[Event]) -> None:
        self._sensors.failures += [event for event in events if isinstance(event, SensorFailure)]
        for event in events:
            if isinstance(event, Alter):
                branch = self.model.branch(event.branch)
                self._altered[branch] = self._altered.get(branch, 1.0) * event.factor
        if physical := [event for event in events if not isinstance(event, SensorFailure)]:
            self._plant.happen(self.frame, physical)
            t = self.frame / self.settings.rate
            self._topology = Topology.of(self.model, self._plant, self._altered, t, self._topology)


def simulate(
    case: Case = "ieee118",
    *,
    seed: int,
    frames: int = 72,
    events: Iterable[Event] = (),
    metered: Metered = 1.0,
    **settings: Any,
) -> AcScenario:
    """One recording; `settings` are those of `Settings`. Raises `Collapse` if the grid cannot bear it."""
    simulation, events = Simulation(case, seed=seed, metered=metered, **settings), list(events)
    simulation.schedule(events)
    starts = (event.frame for event in events if event.frame)
    return simulation.advance(frames, min(starts, default=max(frames - _STEP_BEFORE_END, 0)))


def stream(
    case: Case = "ieee118",
    *,
    seed: int,
    seconds: float,
    chunk: int = 300,
    every_s: float = 30.0,
    disturbances: Iterable[str] = DISTURBANCES,
    metered: Metered = 1.0,
    **settings: Any,
) -> Iterator[AcScenario]:
    """Normal operation, `chunk` frames at a time, with a disturbance every `every_s` seconds on average.

    Loads walk, the frequency drifts and generators swing. Each disturbance is later undone, so that the
    grid stays near its schedule. No line ever changes.
    """
    simulation = Simulation(case, seed=seed, metered=metered, **_RESTLESS | settings)
    rng, rate, kinds = np.random.default_rng([seed, *b"stream"]), simulation.settings.rate, list(disturbances)
    total, gap = round(seconds * rate), every_s * rate
    starts = (round(gap * (turn + rng.uniform(0.5, 1.0))) for turn in count())
    start = next(starts)
    while simulation.frame < total:
        frames = min(chunk, total - simulation.frame)
        while kinds and start < simulation.frame + frames:
            kind, lasting = kinds[rng.integers(len(kinds))], round(gap * rng.uniform(0.2, 0.5)) + 1
            events = passing_disturbance(simulation.model, kind, start, lasting, rng)
            if _bearable(simulation, seed, events[0]):
                simulation.schedule(events)
            start = next(starts)
        yield simulation.advance(frames)


def _bearable(simulation: Simulation, seed: int, event: Event) -> bool:
    """Operators keep clear of what would bring the grid down, with a margin."""
    at_once: dict[str, Any] = {"frame": 0, "over": 0} if hasattr(event, "over") else {"frame": 0}
    settings = vars(simulation.settings) | {"swing": 2 * simulation.settings.swing}
    try:
        simulate(
            simulation.model, seed=seed, frames=_REHEARSED, events=[replace(event, **at_once)], **settings
        )
    except Collapse:
        return False
    return True
