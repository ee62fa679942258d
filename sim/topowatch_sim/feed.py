"""A scenario's nodes, live: they stream their states, and answer interrogations from their buffers."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from topowatch.arrays import Floats
from topowatch_sim.client import Body, Client
from topowatch_sim.recording import Playable, Recording

_Places = dict[str | None, int]  # a device's columns, by branch


class Feed:
    def __init__(
        self,
        client: Client,
        scenario: Playable,
        *,
        rate: float | None = None,
        speed: float = 1.0,
        heartbeat: int | None = None,
        per_node: bool = False,
    ) -> None:
        """With a `rate`, in frames a second, the frames take Unix times from now on. Without one, they keep
        the scenario's own, and go out `speed` times as fast.

        Responses go with every `heartbeat`-th frame: by default every tenth, and on a grid every one.
        With `per_node`, each node sends its own message.
        """
        self.scenario, self.recording = scenario, Recording.of(scenario)
        self.t = time.time() + np.arange(len(self)) / rate if rate else self.recording.t.astype(float)
        self.sent = 0  # frames
        self.asked: list[str] = []  # in order, with repeats
        self._client, self._per_node = client, per_node
        on_grid = scenario.keywords["model"] == "ac"
        self._heartbeat = (1 if on_grid else 10) if heartbeat is None else heartbeat
        self._buffered = list(scenario.fields) if on_grid else self.recording.responses
        steps = np.diff(self.t, prepend=self.t[:1])
        self._due_s, self._series = steps.clip(0).cumsum() / speed, (steps < 0).cumsum()
        ids = self.recording.nodes, self.recording.branches, self.recording.devices
        self._places, self._on_grid = _by_device(*ids), on_grid
        self._ids = [np.array(one, object)[self.recording.streaming] for one in ids]
        numbers: dict[tuple[str, str | None], int] = {}
        owners = zip(self._ids[0], self._ids[2], strict=True)
        self._device = np.array([numbers.setdefault(owner, len(numbers)) for owner in owners], int)
        client.on_request = self._answer

    def __len__(self) -> int:
        return len(self.recording.t)

    def play(self, until: int | None = None, on_frame: Callable[[], object] = lambda: None) -> None:
        """Publish the frames before `until` that are not yet sent; by default all."""
        began, first = time.monotonic(), self.sent
        for frame in range(first, len(self) if until is None else until):
            time.sleep(max(0.0, began + self._due_s[frame] - self._due_s[first] - time.monotonic()))
            self.sent = frame + 1  # first, since a request may overtake the end of this step
            self._publish(frame)
            self._client.flush()
            on_frame()

    def linger(self, quiet_s: float) -> None:
        """Go on answering until no request has come for this long."""
        answered = None
        while answered != len(self.asked):
            answered = len(self.asked)
            time.sleep(quiet_s)

    def retimed(self, truth: Body) -> Body:
        """A scenario's truth, on this feed's clock."""

        def moved(entry: Body, key: str) -> Body:
            return entry | {key: float(np.interp(entry[key], self.recording.t, self.t))}

        dated = {"changes", "suspect_channels"} & set(truth)
        return moved(truth, "t") | {key: [moved(entry, "since") for entry in truth[key]] for key in dated}

    def _publish(self, frame: int) -> None:
        """A grid's devices each have times of their own, so those with nothing to say are left out."""
        sent = self.recording.streamed(frame, self._heartbeat)
        if not (fields := {name: row for name, row in sent.items() if not np.isnan(row).all()}):
            return
        read = ~np.isnan(list(fields.values())).all(axis=0)
        kept = np.isin(self._device, self._device[read]) if self._on_grid else slice(None)
        nodes, branches, devices = (one[kept].tolist() for one in self._ids)
        fields = {name: row[kept] for name, row in fields.items()}
        publish(self._client, float(self.t[frame]), fields, nodes, branches, devices, per_node=self._per_node)

    def _answer(self, node: str, request: Body) -> None:
        """Each of the node's devices replies, if it has anything to give."""
        start, end = request.get("from"), request.get("to")
        if node not in self._places or not isinstance(start, int | float) or not isinstance(end, int | float):
            return
        self.asked.append(node)
        past, series = self.t[: self.sent], self._series[: self.sent]
        frames = np.flatnonzero((past >= start) & (past <= end) & (series == series.max(initial=0)))
        replies = []
        for device, places in self._places[node].items():
            cells = frames[:, None], np.array(list(places.values()))
            buffered = {name: self.recording.fields[name][cells].T for name in self._buffered}
            own = ~np.isnan(list(buffered.values())).all(axis=(0, 1)) if self._on_grid else slice(None)
            buffered = {name: rows[:, own] for name, rows in buffered.items()}
            if readings := _readings(buffered, {branch: place for place, branch in enumerate(places)}):
                replies.append({"t": past[frames[own]].tolist(), **_named(device), **readings})
        nothing = {"t": past[frames].tolist()} | {name: [None] * len(frames) for name in self._buffered}
        for reply in replies or [nothing]:
            self._client.publish("reply", {"id": request.get("id"), **reply}, node)


def publish(
    client: Client,
    t: float,
    fields: Mapping[str, Floats],
    nodes: Sequence[str],
    branches: Sequence[str | None],
    devices: Sequence[str | None],
    *,
    per_node: bool,
) -> None:
    """The readings of one time, in one message on `frames`, or in one for each device on `obs/<node>`."""
    if per_node:
        for node, own in _by_device(nodes, branches, devices).items():
            for device, places in own.items():
                if readings := _readings(fields, places):
                    client.publish("obs", {"t": t, **_named(device), **readings}, node)
        return
    body: Body = {"t": t, "nodes": nodes} | ({"branches": branches} if any(branches) else {})
    body |= {"devices": devices} if len(set(devices)) > 1 else _named(devices[0])
    client.publish("frames", body | {name: row.tolist() for name, row in fields.items()})


def _named(device: str | None) -> Body:
    return {} if device is None else {"device": device}


def _by_device(
    nodes: Sequence[str], branches: Sequence[str | None], devices: Sequence[str | None]
) -> dict[str, dict[str | None, _Places]]:
    places: dict[str, dict[str | None, _Places]] = {}
    for place, (node, branch, device) in enumerate(zip(nodes, branches, devices, strict=True)):
        places.setdefault(node, {}).setdefault(device, {})[branch] = place
    return places


def _readings(fields: Mapping[str, Any], places: _Places) -> Body:
    """A node's own fields, with its circuits' under `branches`. What is wholly missing is left out."""
    body: Body = {}
    for branch, place in places.items():
        found = {
            name: cells[place].tolist() for name, cells in fields.items() if not np.isnan(cells[place]).all()
        }
        if branch is None:
            body |= found
        elif found:
            body.setdefault("branches", {})[branch] = found
    return body
