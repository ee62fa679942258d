"""What a control room's devices sent over a span of time, and the truth behind it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from heapq import merge
from typing import Any, NamedTuple

import numpy as np

from topowatch.arrays import Complexes, Floats
from topowatch_sim.ac.cases import Grid
from topowatch_sim.ac.control_room.devices import PMU_FIELDS, RTU_FIELDS, Columns, Scans
from topowatch_sim.ac.events import Event
from topowatch_sim.ac.scenario import Entry, Topology

_TICK_S = 0.1


class Message(NamedTuple):
    """One scan of an RTU, or one frame of several PMUs. `message[1:]` is what `Tracker.observe` takes."""

    arrival: float
    t: float
    fields: dict[str, Floats]
    nodes: list[str]
    branches: list[str | None]
    devices: list[str]


@dataclass(frozen=True, eq=False)
class Truth:
    t: float
    topology: Topology
    changes: list[Entry]  # each with `mva`: what it carried before it opened, or after it closed
    liars: dict[str, str]  # how each false device lies
    false_status: set[tuple[str, str]]  # the node and branch of each breaker whose status is not the truth
    voltage: Complexes  # per bus, in per unit
    flow_mva: Complexes  # (branches, 2): into the circuit, at its source and at its target

    @property
    def dead(self) -> list[str]:
        return self.topology.dead


@dataclass(frozen=True, eq=False)
class Telemetry:
    """Pass it on as `topowatch.infer(telemetry.table(), **telemetry.keywords)`, or `play` it to a tracker."""

    model: Grid
    rate: float
    t: Floats  # of the frames
    pmus: Columns
    phasors: Floats  # (PMU_FIELDS, frames, columns)
    rtus: Columns
    scans: Scans
    dark: list[str]  # these buses' readings are in the arrays, and are given only by `answer`
    events: list[Event]
    truths: list[Truth]  # at the first frame, at each event, and at the last frame

    @property
    def keywords(self) -> dict[str, Any]:
        return {"model": "ac", "network": self.model.network}

    @property
    def changes(self) -> list[Entry]:
        """How the grid differs from the model at the last frame."""
        return self.truths[-1].changes

    def truth(self, t: float = np.inf) -> Truth:
        """The newest at that time. Its voltages and flows are those of its own time."""
        return next((truth for truth in reversed(self.truths) if truth.t <= t), self.truths[0])

    def truth_dict(self, t: float = np.inf) -> dict[str, Any]:
        """The truth in the estimate's JSON form."""
        truth = self.truth(t)
        return {
            "schema": 1,
            "model": "ac",
            "directed": False,
            "multigraph": False,
            "t": float(min(t, self.t[-1])),
            "nodes": [{"id": bus} for bus in self.model.buses],
            "edges": truth.topology.links(),
            "changes": truth.changes,
            "disputed": [{"node": node, "branch": branch} for node, branch in sorted(truth.false_status)],
            "suspect_devices": [
                {"device": device, "node": device[3:], "reason": "silent" if how == "silent" else "forged"}
                for device, how in truth.liars.items()
            ],
            "islands": truth.topology.islands,
            "de_energised": truth.dead,
        }

    def messages(self) -> Iterator[Message]:
        """In the order of their stamps, each arriving at once. The `delivery` module spoils that."""
        return merge(self._frames(), self._scans(), key=lambda message: message.t)

    def table(self) -> Any:
        """A DataFrame in the long form: t, node, branch, device and the fields."""
        import pandas as pd

        frames, width = self.phasors.shape[1:]
        parts = [
            (
                self.pmus,
                PMU_FIELDS,
                np.repeat(self.t, width),
                np.tile(np.arange(width), frames),
                self.phasors,
            ),
            (self.rtus, RTU_FIELDS, *self.scans),
        ]
        tables = []
        for columns, names, t, column, values in parts:
            values = values.reshape(len(names), -1)
            sent = ~np.isnan(values).all(axis=0) & ~np.isin(columns.nodes, self.dark)[column]
            ids = zip(("node", "branch", "device"), columns[2:], strict=True)
            cells = {"t": t[sent]} | {name: np.array(one, object)[column[sent]] for name, one in ids}
            if sent.any():
                tables.append(pd.DataFrame(cells | dict(zip(names, values[:, sent], strict=True))))
        table = pd.concat(tables).sort_values("t", kind="stable", ignore_index=True)
        return table.dropna(axis=1, how="all")

    def answer(self, request: Mapping[str, Any], now: float = np.inf) -> dict[str, Any] | None:
        """A dark bus's reply, with what it has read by `now`. An RTU gives at least its newest scan."""
        node = request["node"]
        if node not in self.dark:
            return None
        bus = self.model.bus(node)
        if (own := np.flatnonzero(self.pmus.bus == bus)).size:
            columns, names, t, values = self.pmus.select(own), PMU_FIELDS, self.t, self.phasors[:, :, own]
            kept = (t >= request["from"] - 1e-6) & (t <= min(request["to"] + 1e-6, now))
        else:
            own, rows = np.flatnonzero(self.rtus.bus == bus), self.rtus.bus[self.scans.column] == bus
            columns, names, t = self.rtus.select(own), RTU_FIELDS, self.scans.t[rows][:: len(own)]
            values = self.scans.values[:, rows].reshape(len(names), len(t), len(own))
            kept = (t >= min(request["from"], t[t <= now].max(initial=-np.inf))) & (t <= now)
        parts = [
            {name: one.tolist() for name, one in zip(names, column, strict=True) if not np.isnan(one).all()}
            for column in values[:, kept].transpose(2, 0, 1)
        ]
        branches = dict(zip(columns.branches[1:], parts[1:], strict=True))
        head = {"id": request["id"], "device": columns.devices[0], "t": t[kept].tolist()}
        return head | parts[0] | {"branches": branches}

    def _frames(self) -> Iterator[Message]:
        lit = np.flatnonzero(~np.isin(self.pmus.nodes, self.dark))
        ids, values = self.pmus.select(lit)[2:], self.phasors[:, :, lit]
        for frame, t in enumerate(self.t.tolist() if lit.size else []):
            yield Message(t, t, dict(zip(PMU_FIELDS, values[:, frame], strict=True)), *ids)

    def _scans(self) -> Iterator[Message]:
        t, column, values = self.scans
        if not len(t):
            return
        starts = np.flatnonzero(self.rtus.end[column] < 0)
        stops, sent = np.r_[starts[1:], len(t)], np.logical_or.reduceat(~np.isnan(values).all(axis=0), starts)
        names = RTU_FIELDS if not np.isnan(values[3]).all() else RTU_FIELDS[:3]
        order = np.argsort(t[starts], kind="stable")
        order = order[sent[order]]
        for start, stop in zip(starts[order].tolist(), stops[order].tolist(), strict=True):
            ids, stamp = self._rtu_ids[int(column[start])], float(t[start])
            if ids[0][0] not in self.dark:
                yield Message(stamp, stamp, dict(zip(names, values[:, start:stop], strict=False)), *ids)

    @cached_property
    def _rtu_ids(self) -> dict[int, Any]:
        """By each RTU's first column: its nodes, branches and devices."""
        starts = np.flatnonzero(self.rtus.end < 0).tolist()
        spans = map(slice, starts, [*starts[1:], None])
        return {span.start: tuple(ids[span] for ids in self.rtus[2:]) for span in spans}


def play(
    tracker: Any,
    telemetry: Telemetry,
    messages: Iterable[Message] | None = None,
    *,
    budget: int | None = None,
) -> list[dict[str, Any]]:
    """Feed a `topowatch.Tracker` as a daemon would, and return its events, each with the clock's time `at`.

    Only the first `budget` dark buses that are asked answer.
    """
    events: list[dict[str, Any]] = []
    answering: set[str] = set()

    def take(outcome: Any, now: float) -> None:
        events.extend(event | {"at": now} for event in outcome.events)
        for request in outcome.requests:
            if request["node"] in telemetry.dark and (budget is None or len(answering) < budget):
                answering.add(request["node"])
            if request["node"] in answering:
                take(tracker.reply(request["node"], telemetry.answer(request, now)), now)

    clock = None
    for message in telemetry.messages() if messages is None else messages:
        clock = message.arrival if clock is None else clock
        while clock <= message.arrival:
            take(tracker.tick(clock), clock)
            clock += _TICK_S
        take(tracker.observe(*message[1:5], devices=message.devices), message.arrival)
    return events
