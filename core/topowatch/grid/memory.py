"""What the estimator keeps across a restart. Circuits go by their ends, so that the model may be updated."""

from collections import deque
from dataclasses import asdict
from typing import Any, NamedTuple

from topowatch.grid.circuits import Grid, Spare
from topowatch.grid.episode import Episode
from topowatch.grid.groups import Group, Option, differs
from topowatch.grid.inquiry import Fault
from topowatch.grid.suspects import Suspects
from topowatch.grid.timeline import Timeline


class Parts(NamedTuple):
    grid: Grid
    timeline: Timeline
    suspects: Suspects
    known: list[Group]
    kept: Episode | None
    current: Episode | None


def written(parts: Parts) -> dict[str, Any]:
    grid, suspects, nodes = parts.grid, parts.suspects, parts.grid.network.nodes

    def groups(listed: list[Group]) -> list[Any]:
        return [
            [[option(each) for each in group.options], group.probability, group.since] for group in listed
        ]

    def option(one: Option) -> list[Any]:
        admittance = complex(one.share * grid.series[one.branch])
        whole = one.share == 1  # whatever the next model says its admittance is
        return [
            list(grid.circuits[one.branch]),
            None if whole else [admittance.real, admittance.imag],
            one.probability,
        ]

    def rows(by_row: dict[int, Any]) -> list[Any]:
        return [[list(_channel(grid, row)), value] for row, value in by_row.items()]

    def faults(found: dict[int, Fault]) -> list[Any]:
        return rows({row: [fault.reason, *map(float, fault.offset)] for row, fault in found.items()})

    def episode(one: Episode | None) -> dict[str, Any] | None:
        if one is None:
            return None
        return {
            "spans": [one.before and list(one.before), list(one.after), one.since, one.branch_odds],
            "groups": groups(one.groups),
            "faults": faults(one.faults),
            "dead_sensors": [nodes[bus] for bus in one.dead_sensors],
            "fits": one.fits,
        }

    return {
        "spares": [
            [
                list(key),
                nodes[s.source],
                nodes[s.target],
                s.branch,
                s.series.real,
                s.series.imag,
                s.leg.real,
                s.leg.imag,
            ]
            for key, s in zip(grid.circuits[grid.modelled :], grid.spares, strict=True)
        ],
        "timeline": asdict(parts.timeline) | {"frames": [list(frame) for frame in parts.timeline.frames]},
        "unwell": rows(suspects.unwell),
        "convicted": faults(suspects.convicted),
        "since": rows(suspects.since),
        "known": groups(parts.known),
        "kept": episode(parts.kept),
        "current": episode(parts.current),
    }


def read(grid: Grid, memory: dict[str, Any]) -> Parts:
    """`grid` has no spares yet. Whatever names a bus or circuit that it lacks is dropped."""
    index, modelled = grid.network.node_index, set(grid.circuits)
    grid = grid.with_spares(
        [
            Spare(index[source], index[target], branch, complex(*numbers[:2]), complex(*numbers[2:]))
            for key, source, target, branch, *numbers in memory["spares"]
            if tuple(key) not in modelled and source in index and target in index
        ]
    )
    branch_of = {circuit: branch for branch, circuit in enumerate(grid.circuits)}
    row_of = {_channel(grid, row): row for row in range(grid.rows.usual_voltage)}

    def groups(listed: list[Any], *, settled: bool = False) -> list[Group]:
        found = []
        for stored, probability, since in listed:
            options = [
                Option(
                    branch,
                    1 + 0j if admittance is None else complex(*admittance) / grid.series[branch],
                    chance,
                )
                for circuit, admittance, chance in stored
                if (branch := branch_of.get(tuple(circuit))) is not None
            ]
            if len(options) == len(stored) and (not settled or all(differs(grid, each) for each in options)):
                found.append(Group(tuple(options), probability, since))
        return found

    def rows(listed: list[Any]) -> dict[int, Any]:
        return {row_of[tuple(channel)]: value for channel, value in listed if tuple(channel) in row_of}

    def faults(listed: list[Any]) -> dict[int, Fault]:
        return {row: Fault(reason, (first, second)) for row, (reason, first, second) in rows(listed).items()}

    def episode(stored: dict[str, Any] | None) -> Episode | None:
        if stored is None:
            return None
        before, after, since, odds = stored["spans"]
        dead = [index[node] for node in stored["dead_sensors"] if node in index]
        spans = before and (before[0], before[1]), (after[0], after[1])
        return Episode(
            *spans, since, odds, groups(stored["groups"]), faults(stored["faults"]), dead, fits=stored["fits"]
        )

    stored, suspects = memory["timeline"], Suspects()
    timeline = Timeline(
        **stored | {"before": stored["before"] and tuple(stored["before"]), "start": tuple(stored["start"])}
    )
    timeline.frames = deque(map(tuple, stored["frames"]), Timeline().frames.maxlen)
    suspects.unwell, suspects.convicted, suspects.since = (
        rows(memory["unwell"]),
        faults(memory["convicted"]),
        rows(memory["since"]),
    )
    return Parts(
        grid,
        timeline,
        suspects,
        groups(memory["known"], settled=True),
        episode(memory["kept"]),
        episode(memory["current"]),
    )


def _channel(grid: Grid, row: int) -> tuple[Any, ...]:
    if row < grid.rows.flow:
        return grid.network.nodes[row % grid.buses], "voltage" if row < grid.buses else "injection"
    end = row - grid.rows.flow
    return grid.network.nodes[grid.end_bus[end]], *grid.circuits[end // 2]
