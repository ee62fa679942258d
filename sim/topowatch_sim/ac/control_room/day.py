"""A day of normal operation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from topowatch_sim.ac.control_room.room import ControlRoom
from topowatch_sim.ac.control_room.telemetry import Telemetry
from topowatch_sim.ac.draws import passing_disturbance
from topowatch_sim.ac.events import Event, LoadLevel

_PERIODS = 288  # five minutes each, in a whole day
_CHUNK_S = 30.0
# The load every two hours from midnight, as a share of the day's mean.
_LOAD_CURVE = (0.88, 0.8, 0.79, 0.9, 1.07, 1.11, 1.1, 1.06, 1.08, 1.16, 1.1, 0.97, 0.88)
_KINDS = {"redispatch": 0.35, "tap_step": 0.35, "shunt": 0.1, "load_step": 0.15, "generator_trip": 0.05}


def day(room: ControlRoom, seconds: float = 86_400.0) -> Iterator[Telemetry]:
    """Load follows a daily curve from 07:00, in constant memory. No line changes, and no device lies.

    Every five minutes comes a redispatch, a tap step, a switched shunt, a load step or a unit's trip, which
    is undone within the hour. Fewer `seconds` press the same curve into less time, with less of these.
    """
    periods = int(np.clip(seconds // _CHUNK_S, 1, _PERIODS))
    length, rng, level = room.at(seconds / periods), room.rng, 1.0
    undoing: list[Event] = []
    for period in range(periods):
        hour = (7 + 24 * (period + 1) / periods) % 24
        wanted = float(np.interp(hour, np.linspace(0, 24, len(_LOAD_CURVE)), _LOAD_CURVE))
        stop, planned = room.frame + length, list[Event]()
        kind, lasting = str(rng.choice(list(_KINDS), p=list(_KINDS.values()))), int(rng.integers(1, 12))
        start = room.frame + int(length * rng.uniform(0.2, 0.8))
        event, undone = passing_disturbance(room.plant.grid, kind, start, lasting * length, rng)
        ramp = LoadLevel(room.frame + 1, wanted / level, length - 1)
        # What the grid could not bear now is left out; or, if it undoes something, waits for another period.
        for one in sorted(
            [ramp, event, *(one for one in undoing if one.frame < stop)], key=lambda one: one.frame
        ):
            peak = [LoadLevel(start, max(_LOAD_CURVE) / (wanted if ramp in planned else level))] * (
                one is event
            )
            borne = room.bears(*([step] for step in (*planned, one, *peak)))
            planned += [one] * borne
            if one in undoing:
                undoing.remove(one)
                undoing += [] if borne else [replace(one, frame=one.frame + length)]
        undoing += [undone] * (event in planned)
        level = wanted if ramp in planned else level
        room.schedule(planned)
        while room.frame < stop:
            yield room.run(min(_CHUNK_S, (stop - room.frame) / room.rate))
