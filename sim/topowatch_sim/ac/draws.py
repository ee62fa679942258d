"""Events and sensor sites, drawn at random."""

from collections.abc import Sequence

import numpy as np

from topowatch.arrays import Bools
from topowatch_sim.ac.cases import Case, Grid, load_case
from topowatch_sim.ac.events import (
    Event,
    Fault,
    GeneratorReturn,
    GeneratorTrip,
    LoadStep,
    Open,
    Redispatch,
    SwitchShunt,
    TapStep,
)
from topowatch_sim.ac.sensors import FAILURES, SensorFailure

DISTURBANCES = ("load_step", "load_ramp", "redispatch", "generator_trip", "tap_step", "shunt", "fault")
_RAMP_FRAMES = 150


def random_metered(case: Case, share: float, *, seed: int) -> list[str]:
    """With one seed, a larger share holds every bus of a smaller one."""
    buses = load_case(case).buses
    order = np.random.default_rng([seed, *b"metered"]).permutation(len(buses))
    return [buses[bus] for bus in sorted(order[: max(1, round(share * len(buses)))])]


def random_trips(
    case: Case,
    count: int = 1,
    *,
    seed: int,
    frame: int = 60,
    islanding: bool = False,
    among: Bools | None = None,
) -> list[Open]:
    """Branches to open together. They leave the grid in one piece, or with `islanding` the last splits it."""
    grid, rng = load_case(case), np.random.default_rng([seed, *b"trips"])
    parts, closed = grid.parts().max(), grid.closed.copy()
    trips: list[Open] = []
    while len(trips) < count:
        splits = islanding and len(trips) == count - 1
        for branch in rng.permutation(np.flatnonzero(closed if among is None else closed & among)):
            closed[branch] = False
            if (grid.parts(closed).max() > parts) == splits:
                trips.append(Open(frame, grid.branches[branch]))
                break
            closed[branch] = True
        else:
            outcome = "split the grid" if islanding else "leave the grid in one piece"
            raise ValueError(f"found no {count} branches to open that {outcome}; open another number")
    return trips


def random_failure(
    metered: Sequence[str], kind: str | None = None, *, seed: int, frame: int = 60, until: int | None = None
) -> SensorFailure:
    rng = np.random.default_rng([seed, *b"failure"])
    bus, kind = str(rng.choice(metered)), kind or str(rng.choice(list(FAILURES)))
    sign = rng.choice([-1, 1])
    size = {"clock": sign * rng.uniform(0.02, 0.5), "ratio": rng.uniform(1.05, 2.0) ** sign}.get(kind)
    channel = ("voltage", "current")[rng.integers(2)] if kind == "ratio" else None
    return SensorFailure(frame, bus, kind, until, channel, size=size)  # type: ignore[arg-type]


def random_disturbance(case: Case, kind: str, *, seed: int, frame: int = 60) -> Event:
    """One of DISTURBANCES: something that moves the flows, and changes no line."""
    rng = np.random.default_rng([seed, *b"disturbance"])
    return passing_disturbance(load_case(case), kind, frame, _RAMP_FRAMES, rng)[0]


def passing_disturbance(
    grid: Grid, kind: str, frame: int, lasting: int, rng: np.random.Generator
) -> list[Event]:
    """A disturbance, and what undoes it `lasting` frames later."""

    def pick(names: list[str], among: Bools) -> str:
        return names[int(rng.choice(np.flatnonzero(among)))]

    later, sign, over = frame + lasting, int(rng.choice([-1, 1])), min(lasting, _RAMP_FRAMES)
    output = grid.generation.real
    running = (output > 0) & ~grid.slack & ~np.isnan(grid.setpoint)
    match kind:
        case "load_step" | "load_ramp":
            bus, factor = pick(grid.buses, grid.load.real > 0), 1 + sign * rng.uniform(0.2, 0.6)
            over *= kind == "load_ramp"
            return [LoadStep(frame, bus, factor, over), LoadStep(later, bus, 1 / factor, over)]
        case "redispatch":
            down = pick(grid.buses, running)
            up = pick(grid.buses, (running | grid.slack) & (np.arange(len(output)) != grid.bus(down)))
            power = rng.uniform(0.2, 0.5) * output[grid.bus(down)]
            return [
                Redispatch(frame, {down: -power, up: power}),
                Redispatch(later, {down: power, up: -power}),
            ]
        case "generator_trip":
            bus = pick(grid.buses, running)
            generation, setpoint = grid.generation[grid.bus(bus)], grid.setpoint[grid.bus(bus)]
            return [GeneratorTrip(frame, bus), GeneratorReturn(later, bus, generation, setpoint, over)]
        case "tap_step":
            branch = pick(grid.branches, grid.closed & (grid.transformer | ~grid.transformer.any()))
            step = sign * 0.00625 * int(rng.integers(1, 3))
            return [TapStep(frame, branch, step), TapStep(later, branch, -step)]
        case "shunt":
            bus, power = pick(grid.buses, np.isnan(grid.setpoint)), sign * rng.uniform(0.05, 0.25)
            return [SwitchShunt(frame, bus, power), SwitchShunt(later, bus, -power)]
        case "fault":
            branch, seconds = pick(grid.branches, grid.closed), rng.uniform(0.05, 0.1)
            return [Fault(frame, branch, seconds=seconds, position=rng.uniform(0.05, 0.95))]
    raise ValueError(f"there is no disturbance {kind!r}; choose one of {', '.join(DISTURBANCES)}")
