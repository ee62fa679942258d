"""A simulated grid's recording, and its truth."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from topowatch.arrays import Floats
from topowatch_sim.ac.cases import Grid
from topowatch_sim.ac.events import Event
from topowatch_sim.ac.plant import Plant
from topowatch_sim.ac.sensors import SensorFailure

Entry = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Topology:
    """The true grid between two events."""

    grid: Grid
    changes: list[Entry]  # from the model, in the estimate's form
    islands: list[list[str]]
    dead: list[str]

    @classmethod
    def of(
        cls, model: Grid, plant: Plant, altered: dict[int, float], t: float, before: "Topology | None"
    ) -> "Topology":
        grid, flow, modelled = plant.grid.copy(), plant.flow, len(model.branches)
        kinds = {branch: "altered" for branch, factor in altered.items() if not np.isclose(factor, 1.0)}
        kinds = {branch: kind for branch, kind in kinds.items() if grid.closed[branch]}
        for branch in np.flatnonzero(grid.closed[:modelled] != model.closed).tolist():
            kinds[branch] = "closed" if grid.closed[branch] else "opened"
        open_at = {
            branch: grid.buses[grid.home[end[branch]]]
            for end in (grid.source, grid.target)
            for branch in np.flatnonzero(grid.open_end[end] & grid.closed).tolist()
        }
        kinds |= dict.fromkeys(open_at, "opened")
        kinds |= dict.fromkeys(range(modelled, len(grid.closed)), "added")
        changes: list[Entry] = [
            {
                "id": f"{kind}-{branch + 1}",
                "kind": kind,
                "source": grid.ends(branch)[0],
                "target": grid.ends(branch)[1],
                "branch": grid.branches[branch] if branch < modelled else None,
            }
            | ({"open_at": open_at[branch]} if branch in open_at else {})
            for branch, kind in sorted(kinds.items())
        ]
        busbars = np.flatnonzero((grid.home != np.arange(len(grid.home))) & ~grid.open_end)
        changes += [_split(grid, busbar) for busbar in busbars.tolist()]
        since = {change["id"]: change["since"] for change in before.changes} if before else {}
        for change in changes:
            change |= {"probability": 1.0, "since": since.get(change["id"], t), "alternatives": []}
        part, main, live = (of_bus[: len(model.buses)] for of_bus in (flow.part, flow.main, flow.live))
        islands = [
            [grid.buses[bus] for bus in np.flatnonzero(part == label)] for label in np.unique(part[~main])
        ]
        return cls(grid, changes, islands, [grid.buses[bus] for bus in np.flatnonzero(~live)])

    def links(self) -> list[Entry]:
        grid, pairs = self.grid, defaultdict(list)
        for branch in np.flatnonzero(
            grid.closed & ~grid.open_end[grid.source] & ~grid.open_end[grid.target]
        ).tolist():
            pairs[tuple(sorted(grid.ends(branch), key=grid.bus))].append(branch)
        return [
            {
                "source": source,
                "target": target,
                "probability": 1.0,
                "weight": float(abs((1 / grid.impedance[circuits]).sum())),
                "weight_sd": 0.0,
                "circuits": [
                    {"branch": grid.branches[branch], "probability": 1.0}
                    for branch in circuits
                    if branch < len(grid.branches)
                ],
            }
            for (source, target), circuits in pairs.items()
        ]


def _split(grid: Grid, busbar: int) -> Entry:
    bus = grid.buses[grid.home[busbar]]
    ends = np.stack([grid.source, grid.target])[:, : len(grid.branches)]
    sections = [
        [grid.branches[branch] for branch in np.flatnonzero((ends == one).any(axis=0))]
        for one in (grid.home[busbar], busbar)
    ]
    return {
        "id": f"split-{bus}",
        "kind": "split",
        "source": bus,
        "target": bus,
        "branch": None,
        "sections": sections,
    }


@dataclass(frozen=True, eq=False)
class AcScenario:
    """Pass it on as `topowatch.infer(scenario.fields, **scenario.keywords)`."""

    model: Grid
    first: int  # the number of its first frame, in a longer run
    t: Floats
    rate: float
    fields: dict[str, Floats]  # each (frames, columns), with the dark buses' readings too
    nodes: list[str]  # of each column
    branches: list[str | None]
    metered: list[str]
    events: list[Event]
    failures: list[SensorFailure]
    topologies: dict[int, Topology]  # from each of these frames on

    def __len__(self) -> int:
        return len(self.t)

    @property
    def keywords(self) -> dict[str, Any]:
        keywords = {"model": "ac", "network": self.model.network, "t": self.t, "nodes": self.nodes}
        if any(self.branches):
            keywords["branches"] = self.branches
        if len(self.metered) < len(self.model.buses):
            keywords["metered"] = self.metered
        return keywords

    @property
    def changes(self) -> list[Entry]:
        """How the grid differs from the model at the last frame."""
        return self.truth().changes

    def streamed(self) -> dict[str, Floats]:
        """The fields with nothing from the dark buses."""
        lit = np.isin(self.nodes, self.metered)
        return {name: np.where(lit, cells, np.nan) for name, cells in self.fields.items()}

    def truth(self, frame: int = -1) -> Topology:
        """The grid at one of these frames, counted from 0; by default the last."""
        frame = self.first + range(len(self))[frame]
        return self.topologies[max(start for start in self.topologies if start <= frame)]

    def truth_dict(self, frame: int = -1) -> dict[str, Any]:
        """The truth in the estimate's JSON form."""
        frame = range(len(self))[frame]
        truth, number = self.truth(frame), self.first + frame
        return {
            "schema": 1,
            "model": "ac",
            "directed": False,
            "multigraph": False,
            "t": float(self.t[frame]),
            "frames": number + 1,
            "nodes": [{"id": bus} for bus in self.model.buses],
            "edges": truth.links(),
            "changes": truth.changes,
            "suspect_channels": [
                {
                    "node": str(failure.bus),
                    "branch": failure.branch and str(failure.branch),
                    "reason": failure.kind,
                    "since": failure.frame / self.rate,
                }
                for failure in self.failures
                if failure.frame <= number and (failure.until is None or number < failure.until)
            ],
            "islands": truth.islands,
            "metered": self.metered,
        }
