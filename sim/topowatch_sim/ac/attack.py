"""The attacks that `demo` and `simulate` play."""

from contextlib import suppress
from typing import Any

import numpy as np

from topowatch_sim.ac.cases import Case, load_case
from topowatch_sim.ac.control_room import ControlRoom, Telemetry, draws
from topowatch_sim.ac.draws import random_failure, random_metered, random_trips
from topowatch_sim.ac.events import AddLine, Close, Event, LoadStep
from topowatch_sim.ac.flow import Collapse
from topowatch_sim.ac.scenario import AcScenario
from topowatch_sim.ac.simulation import simulate

_LOAD_STEP_AT, _FAILURE_AT = 0.35, 0.65  # shares of the time before the attack
_HIDDEN_AT, _RESTORED_AT = 0.25, 0.65  # shares of the run
_HIDDEN_MVA = 20.0
_LARGE_LOAD = 0.8  # a quantile
_TRIES = 20
_IN_MOTION = {"drift_kind": "walk", "swing": 0.3, "off_nominal_hz": 0.02, "slack": "distributed"}


def attack(
    case: Case = "ieee118",
    *,
    seed: int,
    frames: int,
    change_at: int,
    cut: int = 5,
    add: int = 0,
    metered: float = 1.0,
    **settings: Any,
) -> AcScenario:
    """A large load steps up and a sensor fails, which is harmless. Then `cut` branches open at once.

    They are drawn from the half that carries most current, and leave the grid in one piece.
    """
    grid, rng = load_case(case), np.random.default_rng([seed, *b"attack"])
    large = np.flatnonzero(grid.load.real >= np.quantile(grid.load.real, _LARGE_LOAD))
    # Smaller shares are nested in larger ones, so the same sensor fails at any share.
    failure = random_failure(
        random_metered(grid, 0.0, seed=seed), seed=seed, frame=int(_FAILURE_AT * change_at)
    )
    events: list[Event] = [LoadStep(int(_LOAD_STEP_AT * change_at), grid.buses[rng.choice(large)]), failure]
    for _ in range(add):
        source, target = rng.choice(grid.buses, 2, replace=False).tolist()
        events.append(AddLine(change_at, source, target))
    quiet = simulate(grid, seed=seed, frames=1, response="circuits")
    current = quiet.fields["i_mag_pu"][0, len(grid.buses) :: 2]
    for draw in rng.integers(2**32, size=_TRIES).tolist():
        trips = random_trips(grid, cut, seed=draw, frame=change_at, among=current >= np.median(current))
        with suppress(Collapse):
            return simulate(
                grid,
                seed=seed,
                frames=frames,
                events=[*events, *trips],
                metered=metered,
                **_IN_MOTION | settings,
            )
    raise Collapse(f"the grid collapses with {cut} of its busier branches open; open fewer")


def hidden_attack(
    case: Case = "ieee118",
    *,
    seed: int,
    seconds: float,
    cut: int = 2,
    restore: bool = False,
    **conditions: Any,
) -> Telemetry:
    """In a control room's conditions, `cut` lines open, and the devices at their ends hold their readings.

    With `restore`, the lines later close and the devices tell the truth again.
    """
    room, events = ControlRoom(case, seed=seed, **conditions), list[Event]()
    until = room.at(_RESTORED_AT * seconds) if restore else None
    if cut:
        lines = ~room.model.transformer
        opened = draws.trips(room, room.at(_HIDDEN_AT * seconds), cut, least_mva=_HIDDEN_MVA, among=lines)
        events += [*opened, draws.hiding(room, opened, "hold", until)]
        events += [Close(until, trip.branch) for trip in opened if until]
    return room.run(seconds, events)
