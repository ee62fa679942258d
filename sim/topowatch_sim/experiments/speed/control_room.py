"""The tracker in a control room's conditions, from its start, in CPU time on one thread."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import topowatch
from topowatch_sim.ac import Open
from topowatch_sim.ac.control_room import ControlRoom, Message, Telemetry, day, draws, play
from topowatch_sim.ac.control_room.claims import is_wrong, named
from topowatch_sim.experiments.grid.snapshot import Snapshot
from topowatch_sim.experiments.speed.tools import Row, grid, resident_mib

_SIZES = (118, 500, 2000)
_SCAN_S, _SCANS, _SETTLING = 2.0, 70, 10
_DENSE_BUSES = 500  # the most for pandapower's removal, which inverts dense matrices of readings by readings


class _Timed:
    """A tracker that is warm, and counts the CPU time of its calls."""

    def __init__(self, room: ControlRoom) -> None:
        self._tracker = topowatch.Tracker("ac", network=room.model.network, ask="none")
        self._tracker.warm_up()
        self.cpu_s = self.pause_s = 0.0

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def timed(*arguments: Any, **keywords: Any) -> Any:
            began = time.process_time()
            result = getattr(self._tracker, name)(*arguments, **keywords)
            spent = time.process_time() - began
            self.cpu_s, self.pause_s = self.cpu_s + spent, max(self.pause_s, spent)
            return result

        setattr(self, name, timed)
        return timed


def stale(seed: int) -> list[Row]:
    rows = []
    for buses in _SIZES:
        room = ControlRoom(grid(buses), seed=seed, rtus=False, pmus=0.175)
        telemetry = room.run(12, draws.trips(room, room.at(6), 3))
        rows.append(Row(f"12 s of 17.5% PMUs with three trips, {buses:,} buses", _followed(room, telemetry)))
    return rows


def liars(seed: int) -> list[Row]:
    return [_hidden(buses, 3, seed, pmus=0.175) for buses in _SIZES]


def liars_10000(seed: int) -> list[Row]:
    return [_hidden(10_000, 5, seed, pmus=0.1, scan_s=(_SCAN_S, _SCAN_S))]


def scan(seed: int) -> list[Row]:
    return [against_estimators(buses, seed) for buses in _SIZES]


def memory(seed: int) -> list[Row]:
    return [_memory(1800, seed)]


def memory_day(seed: int) -> list[Row]:
    return [_memory(86_400, seed)]


def against_estimators(buses: int, seed: int) -> Row:
    """The peers are given a scan as arrays, so they are set against a scan that comes as one message."""
    from topowatch_sim.experiments.grid import bad_data, least_squares

    room = ControlRoom(grid(buses), seed=seed, pmus=0, scan_s=(_SCAN_S, _SCAN_S), late_s=0, dead_bands=0)
    apart, together, spent = _Timed(room), _Timed(room), [(0.0, 0.0)]
    for _ in range(_SCANS):
        play(apart, telemetry := room.run(_SCAN_S))
        play(together, telemetry, [_as_one(telemetry)])
        spent.append((apart.cpu_s, together.cpu_s))
    each, ours = np.diff(spent, axis=0)[_SETTLING:].mean(axis=0)
    snapshot = Snapshot.of(telemetry)
    v_mag, newton = least_squares.newton_estimation(room.model, snapshot)
    if not np.median(np.abs(v_mag - snapshot.v_mag)) < 0.02:
        raise RuntimeError("power-grid-model's estimate is far from the readings")
    removing = buses <= _DENSE_BUSES
    small = ControlRoom("ieee14", seed=seed, pmus=0, lines_out=0)
    bad_data.estimate(small.model, Snapshot.of(small.run(5)), removing=False)  # it compiles
    theirs = bad_data.estimate(room.model, snapshot, removing=removing).cpu_s
    return Row(
        f"one scan of every RTU, {buses:,} buses",
        f"{1000 * ours:,.1f} ms, or {1000 * each:,.0f} ms with a message for each RTU. "
        f"power-grid-model's Newton-Raphson takes {newton / ours:.2f} times as long, and pandapower "
        f"{'with' if removing else 'even without'} bad-data removal {theirs / ours:,.0f} times",
    )


def _as_one(telemetry: Telemetry) -> Message:
    messages, t = sorted(telemetry.messages(), key=lambda one: one.nodes[0]), float(telemetry.t[-1])
    fields = {name: np.concatenate([one.fields[name] for one in messages]) for name in messages[0].fields}
    nodes, branches, devices = (
        [name for one in messages for name in getattr(one, ids)] for ids in ("nodes", "branches", "devices")
    )
    return Message(t, t, fields, nodes, branches, devices)


def _hidden(buses: int, count: int, seed: int, **conditions: Any) -> Row:
    room = ControlRoom(grid(buses), seed=seed, **conditions)
    opened = draws.trips(room, room.at(10), count, least_mva=20)
    telemetry = room.run(25, [*opened, draws.hiding(room, opened)])
    what = f"25 s of RTUs and {conditions['pmus']:.1%} PMUs with {count} hidden trips, {buses:,} buses"
    return Row(what, _followed(room, telemetry))


def _followed(room: ControlRoom, telemetry: Telemetry) -> str:
    tracker = _Timed(room)
    raised = [event for event in play(tracker, telemetry) if event["type"] == "change"]
    opened = {event.branch for event in telemetry.events if isinstance(event, Open)}
    trips = [change for change in telemetry.changes if change["branch"] in opened]
    delays = [event["at"] - trips[0]["since"] for event in named(trips, raised).values()]
    return (
        f"{tracker.cpu_s / telemetry.t[-1]:.3f} of real time, longest pause {tracker.pause_s:.2f} s, "
        f"{resident_mib('VmHWM'):,.0f} MiB; "
        f"{len(delays)} named within {max(delays, default=0):.1f} s of feed, "
        f"{sum(is_wrong(event, telemetry.changes) for event in raised)} wrong"
    )


def _memory(seconds: float, seed: int) -> Row:
    room = ControlRoom(grid(1354), seed=seed, pmus=0.1, rate=2.0)
    tracker, resident = _Timed(room), []
    for telemetry in day(room, seconds):
        play(tracker, telemetry)
        resident.append(resident_mib())
    quarters = ", ".join(f"{part.max():,.0f}" for part in np.array_split(np.array(resident), 4))
    return Row(
        f"{seconds / 3600:g} h of RTUs and 10% PMUs at 2 frames/s, through a day's load curve, 1,354 buses",
        f"most MiB by quarter: {quarters}; {tracker.cpu_s / seconds:.3f} of real time",
    )
