"""Events drawn at random for a control room's grid as it is now. Each is one that the grid lives through."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from topowatch.arrays import Bools, Ints
from topowatch_sim.ac.control_room.devices import end_buses
from topowatch_sim.ac.control_room.forgery import Forge
from topowatch_sim.ac.control_room.room import ControlRoom
from topowatch_sim.ac.events import Blackout, Close, Event, Id, Open, Split
from topowatch_sim.ac.flow import Collapse

_TRIES = 60


def metered(room: ControlRoom) -> Bools:
    """The circuits with a PMU's current at either end."""
    ends = room.pmus.columns.end
    return np.isin(np.arange(len(room.model.branches)), ends[ends >= 0] // 2)


def trips(
    room: ControlRoom, frame: int, count: int = 1, *, least_mva: float = 10.0, among: Bools | None = None
) -> list[Open]:
    """Circuits that each carry at least this much, and that leave every bus connected when all open."""
    grid = room.plant.grid
    eligible = grid.closed & (np.abs(room.flow_mva).max(axis=1) >= least_mva)
    closed, parts, chosen = grid.closed.copy(), grid.parts().max(), list[Open]()
    for branch in room.rng.permutation(np.flatnonzero(eligible if among is None else eligible & among)):
        closed[branch], trip = False, Open(frame, grid.branches[branch])
        if grid.parts(closed).max() == parts and room.bears([*chosen, trip]):
            chosen.append(trip)
        else:
            closed[branch] = True
        if len(chosen) == count:
            return chosen
    raise Collapse(f"the grid cannot lose {count} such circuits of {least_mva:g} MVA or more; open fewer")


def ends(room: ControlRoom, branches: Sequence[Id]) -> list[str]:
    return list(dict.fromkeys(bus for one in branches for bus in room.model.ends(room.model.branch(one))))


def hiding(room: ControlRoom, opened: Sequence[Open], how: str = "replay", until: int | None = None) -> Forge:
    """Every device at both ends of these circuits hides their opening."""
    branches = [trip.branch for trip in opened]
    return Forge(opened[0].frame, ends(room, branches), how, until, hide=branches)


def faking(room: ControlRoom, trip: Open, *, both_ends: bool = True) -> Forge:
    """The devices at its ends show this trip, which does not happen."""
    buses = room.rng.permutation(ends(room, [trip.branch])).tolist()
    return Forge(trip.frame, buses[: 1 + both_ends], "flow", fake=[trip.branch])


def split(room: ControlRoom, frame: int, *, least_mva: float = 20.0) -> Split:
    """Each busbar keeps two circuits or more, and the coupler carried at least this much."""
    grid, rng, at, flows = room.plant.grid, room.rng, end_buses(room.model), room.flow_mva.ravel()
    live = np.repeat(grid.closed, 2)
    large = np.flatnonzero(np.bincount(at[live]) >= 4)
    for bus in rng.choice(large, 10 * _TRIES if large.size else 0).tolist():
        own = rng.permutation(np.flatnonzero(live & (at == bus)))
        moved, share = own[: rng.integers(2, len(own) - 1)], rng.choice([0.0, rng.random(), 1.0])
        if abs(flows[moved].sum() + share * grid.load[bus] * grid.base_mva) < least_mva:
            continue
        event = Split(
            frame, grid.buses[bus], [grid.branches[end // 2] for end in sorted(moved)], float(share)
        )
        event.apply(after := grid.copy())
        if after.parts().max() < grid.parts().max() and room.bears([event]):  # the spare bus has joined
            return event
    raise Collapse(f"no bus can split with {least_mva:g} MVA on its coupler")


def zone(room: ControlRoom, size: int) -> list[str]:
    """Neighbouring buses, with no slack bus among them."""
    grid = room.plant.grid
    links = np.stack([grid.source, grid.target])[:, grid.closed]
    links = links[:, ~grid.slack[links].any(axis=0)]
    buses = [int(room.rng.choice(links.ravel()))]
    while len(buses) < size:
        near = links[:, np.isin(links, buses).sum(axis=0) == 1].ravel()
        if not near.size:
            break
        buses.append(int(room.rng.choice(near[~np.isin(near, buses)])))
    return [grid.buses[bus] for bus in sorted(buses)]


def blackout(room: ControlRoom, frame: int, size: int = 8, *, every: int) -> list[Event]:
    """A zone goes dead. Then one of its circuits closes `every` so many frames, until all are back."""
    grid = room.plant.grid
    for _ in range(_TRIES):
        event = Blackout(frame, zone(room, size))
        event.apply(after := grid.copy())
        live = (part := after.parts()) == np.bincount(part).argmax()
        if (room.plant.flow.live & ~live).sum() > 2 * size:
            continue
        order = _restoration(room, np.flatnonzero(grid.closed & ~after.closed), part, live)
        steps = [Close(frame + every * turn, grid.branches[branch]) for turn, branch in enumerate(order, 1)]
        if room.bears([event], *([step] for step in steps)):
            return [event, *steps]
    raise Collapse(f"the grid survives no blackout of {size} buses; choose fewer")


def _restoration(room: ControlRoom, opened: Ints, part: Ints, live: Bools) -> Iterator[int]:
    """Each circuit closes from an end that is live."""
    grid, waiting = room.plant.grid, room.rng.permutation(opened).tolist()
    while ready := [one for one in waiting if live[grid.source[one]] or live[grid.target[one]]]:
        waiting.remove(ready[0])
        live = live | np.isin(part, part[[grid.source[ready[0]], grid.target[ready[0]]]])
        yield ready[0]


def load_transfer(room: ControlRoom, frame: int) -> list[Event]:
    """An open switch closes, and a closed one in the loop that this makes opens."""
    grid = room.plant.grid
    pairs = [
        (tie, other)
        for tie in np.flatnonzero(grid.switch & ~grid.closed)
        for other in np.flatnonzero(grid.switch & grid.closed)
    ]
    for tie, other in islice(room.rng.permutation(pairs), 10 * _TRIES):
        closed = grid.closed.copy()
        closed[[tie, other]] = True, False
        events = [Close(frame, grid.branches[tie]), Open(frame, grid.branches[other])]
        if grid.parts(closed).max() == grid.parts().max() and room.bears(events):
            return events
    raise Collapse("no load can be transferred; give a case with open and closed switches")


def parting(room: ControlRoom, frame: int) -> Open:
    """A switch between two infeeds opens, and each side keeps its own."""
    grid = room.plant.grid
    for switch in room.rng.permutation(np.flatnonzero(grid.switch & grid.closed)):
        part = grid.parts(grid.closed & (np.arange(len(grid.closed)) != switch))
        sides, event = part[[grid.source[switch], grid.target[switch]]], Open(frame, grid.branches[switch])
        if sides[0] != sides[1] and np.isin(sides, part[grid.slack]).all() and room.bears([event]):
            return event
    raise Collapse("no closed switch lies between two infeeds; give a case like feeder33-2")
