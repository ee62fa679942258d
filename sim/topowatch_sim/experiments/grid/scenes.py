"""What happens in each row of the grid experiment, drawn from a case and a seed."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

import topowatch
from topowatch_sim import ac
from topowatch_sim.ac.cases import Case
from topowatch_sim.ac.control_room import (
    ControlRoom,
    FalseStatus,
    Message,
    Telemetry,
    day,
    delivery,
    draws,
    play,
)

_REDRAWS = 50
_PMU_S = 2.0, 2.0  # before the event, and after it
_RTU_S = 10.0, 15.0
_STEP_S = 2.0  # between the steps of a restoration
_ZONE = 8  # buses
_LYING = ("hold", "replay", "flow")


@dataclass(frozen=True, eq=False)
class Scene:
    room: ControlRoom
    stages: Iterable[Telemetry]  # the answer is judged at the end of each
    least_mva: float = 10.0  # changes that carried less need not be found
    messages: Sequence[Message] | None = None  # in place of the one stage's own
    budget: int | None = None  # of dark buses that answer
    options: dict[str, Any] = field(default_factory=dict)  # the tracker's

    @property
    def telemetry(self) -> Telemetry:
        """The first stage, which in most rows is the only one."""
        return next(iter(self.stages))

    def tracker(self) -> topowatch.Tracker:
        ask = [str(bus) for bus in self.room.conditions.dark] or "none"
        return topowatch.Tracker("ac", network=self.room.model.network, ask=ask, **self.options)

    def play(self) -> topowatch.Tracker:
        """A tracker that has been through all of it."""
        tracker = self.tracker()
        for stage in self.stages:
            play(tracker, stage, self.messages, budget=self.budget)
        return tracker


Draw = Callable[..., Scene]  # takes the case, the seed, and changes to the conditions


def redrawn(draw: Draw, case: Case, seed: int, **conditions: Any) -> Scene:
    """A draw that the grid cannot bear is made again."""
    for redraw in range(seed, seed + (_REDRAWS << 32), 1 << 32):
        with suppress(ac.Collapse):
            return draw(case, redraw, **conditions)
    raise ac.Collapse(f"this row cannot be drawn on {case}, in {_REDRAWS} tries from seed {seed}")


def _times(room: ControlRoom) -> tuple[int, float]:
    """The event's frame, and the length of the run."""
    before, after = _RTU_S if room.conditions.rtus else _PMU_S
    return room.at(before), before + after


def _least_mva(room: ControlRoom) -> float:
    """Of a line that liars hide, or a coupler."""
    return 20.0 if room.conditions.rtus else 50.0


def start(case: Case, seed: int, **conditions: Any) -> Scene:
    room = ControlRoom(case, seed=seed, **conditions)
    return Scene(room, [room.run((_RTU_S if room.conditions.rtus else _PMU_S)[1])])


def trip(case: Case, seed: int, **conditions: Any) -> Scene:
    room = ControlRoom(case, seed=seed, **conditions)
    frame, seconds = _times(room)
    return Scene(room, [room.run(seconds, draws.trips(room, frame))])


def open_end(case: Case, seed: int, **conditions: Any) -> Scene:
    room = ControlRoom(case, seed=seed, **conditions)
    frame, seconds = _times(room)
    branch = draws.trips(room, frame, among=~room.model.transformer)[0].branch
    bus = draws.ends(room, [branch])[room.rng.integers(2)]
    return Scene(room, [room.run(seconds, [ac.OpenEnd(frame, branch, bus)])])


def restoration(case: Case, seed: int, **conditions: Any) -> Scene:
    room = ControlRoom(case, seed=seed, **conditions)
    step_s = _RTU_S[1] if room.conditions.rtus else _STEP_S
    room.schedule(events := draws.blackout(room, room.at(step_s), _ZONE, every=room.at(step_s)))
    return Scene(room, [room.run(step_s) for _ in range(len(events) + 1)])


def load_transfer(case: Case, seed: int, **conditions: Any) -> Scene:
    room = ControlRoom(case, seed=seed, **conditions)
    return Scene(room, [room.run(_PMU_S[1], draws.load_transfer(room, 0))], least_mva=0)


def parted_infeeds(case: Case, seed: int, **conditions: Any) -> Scene:
    room = ControlRoom(case, seed=seed, **conditions)
    return Scene(room, [room.run(_PMU_S[1], [draws.parting(room, 0)])], least_mva=0)


def false_status(case: Case, seed: int, **conditions: Any) -> Scene:
    """One circuit opens and still shows closed. Another stays closed, and shows open."""
    room = ControlRoom(case, seed=seed, **conditions)
    frame, seconds = _times(room)
    opened, kept = draws.trips(room, frame, 2)
    lies = [FalseStatus(frame, opened.branch, True), FalseStatus(frame, kept.branch, False)]
    return Scene(room, [room.run(seconds, [opened, *lies])])


def normal_day(case: Case, seed: int, seconds: float = 3600, **conditions: Any) -> Scene:
    """Its stages are made as they are played, so it can be played once."""
    room = ControlRoom(case, seed=seed, **conditions)
    return Scene(room, day(room, seconds))


def timing(fault: str, case: Case, seed: int, **conditions: Any) -> Scene:
    """A trip that a PMU meters, on a grid that had no line out."""
    room = ControlRoom(case, seed=seed, **conditions)
    at, seconds = (15.0, 32.0) if fault == "flush" else (5.0, 16.0)
    telemetry = room.run(seconds, draws.trips(room, room.at(at), least_mva=50, among=draws.metered(room)))
    pmus = room.rng.permutation(sorted(set(telemetry.pmus.devices))).tolist()
    half, sent = pmus[: len(pmus) // 2], telemetry.messages()
    match fault:
        case "repeat":
            messages = delivery.repeated_second(sent, half, at + room.rng.uniform(-1, 1))
        case "buffer":
            messages = delivery.buffered(sent, pmus if seed % 2 else half, at - 3, at + 3, speed=1.0)
        case "flush":
            messages = delivery.batched(sent, [pmus[number::3] for number in range(3)])
        case "delay":
            messages = delivery.delayed(sent, pmus[: 3 * len(pmus) // 4], 2.0)
        case _:
            messages = delivery.absurd_frame(delivery.stalled(sent, half), at + 4)
    return Scene(room, [telemetry], messages=messages)


def hidden(case: Case, seed: int, lines: int = 1, late: bool = False, **conditions: Any) -> Scene:
    """Every device at both ends of each line lies. How they do takes turns with the seed."""
    room = ControlRoom(case, seed=seed, **conditions)
    (frame, seconds), among = _times(room), None if room.conditions.rtus else draws.metered(room)
    opened = draws.trips(room, 0 if late else frame, lines, least_mva=_least_mva(room), among=among)
    forge = draws.hiding(room, opened, _LYING[seed % (1 << 32) % len(_LYING)])
    return Scene(room, [room.run(seconds, [*opened, forge])])


def faked(case: Case, seed: int, **conditions: Any) -> Scene:
    room = ControlRoom(case, seed=seed, **conditions)
    (frame, seconds), among = _times(room), None if room.conditions.rtus else draws.metered(room)
    shown = draws.trips(room, frame, least_mva=_least_mva(room), among=among)[0]
    return Scene(room, [room.run(seconds, [draws.faking(room, shown, both_ends=seed % 2 == 0)])])


def dark_zone(case: Case, seed: int, budget: int = 3, strategy: str = "ei", **conditions: Any) -> Scene:
    lit = ControlRoom(case, seed=seed, **conditions)
    zone = draws.zone(lit, _ZONE)
    room = ControlRoom(case, seed=seed, dark=zone, **conditions)
    (frame, seconds), inside = _times(room), np.isin(room.model.buses, zone)
    among = inside[room.model.source] & inside[room.model.target]
    opened = draws.trips(room, frame, 2, least_mva=_least_mva(room), among=among)
    return Scene(room, [room.run(seconds, opened)], budget=budget, options={"strategy": strategy})


def split(case: Case, seed: int, **conditions: Any) -> Scene:
    """The first stage ends with the bus split, and the second with its coupler closed again."""
    room = ControlRoom(case, seed=seed, **conditions)
    frame, seconds = _times(room)
    event = draws.split(room, frame, least_mva=_least_mva(room))
    parted = room.run(seconds, [event])
    return Scene(room, [parted, room.run(seconds - frame / room.rate, [ac.Join(room.frame, event.bus)])])


def only(scene: Scene, kind: str) -> Scene:
    """The same scene, seen by the PMUs or the RTUs alone."""
    messages = [one for one in scene.telemetry.messages() if one.devices[0].startswith(kind)]
    return replace(scene, messages=messages)


def with_pmus(draw: Draw, **conditions: Any) -> Draw:
    return partial(draw, rtus=False, **conditions)


def with_rtus(draw: Draw, **conditions: Any) -> Draw:
    return partial(draw, pmus=0, **conditions)
