"""A scenario's nodes, live: they stream their states, and answer interrogations from their buffers."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from topowatch_sim.client import Body, Client
from topowatch_sim.recording import Playable, Recording

_Places = dict[str | None, int]  # a node's columns, by branch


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
        self._places = _by_node(zip(self.recording.nodes, self.recording.branches, strict=True))
        self._streamed_places = _by_node(columns := self.recording.streamed_columns)
        self._header: Body = {"nodes": [node for node, _ in columns]}
        if any(branch for _, branch in columns):
            self._header["branches"] = [branch for _, branch in columns]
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
        t, sent = float(self.t[frame]), self.recording.streamed(frame, self._heartbeat)
        fields = {name: row for name, row in sent.items() if not np.isnan(row).all()}
        if self._per_node:
            for node, places in self._streamed_places.items():
                if readings := _readings(fields, places):
                    self._client.publish("obs", {"t": t, **readings}, node)
        elif fields:
            rows = {name: row.tolist() for name, row in fields.items()}
            self._client.publish("frames", {"t": t, **self._header, **rows})

    def _answer(self, node: str, request: Body) -> None:
        start, end = request.get("from"), request.get("to")
        if node not in self._places or not isinstance(start, int | float) or not isinstance(end, int | float):
            return
        self.asked.append(node)
        past, series = self.t[: self.sent], self._series[: self.sent]
        frames = np.flatnonzero((past >= start) & (past <= end) & (series == series.max(initial=0)))
        places = self._places[node]
        cells = frames[:, None], np.array(list(places.values()))
        buffered = {name: self.recording.fields[name][cells].T for name in self._buffered}
        readings = _readings(buffered, {branch: place for place, branch in enumerate(places)})
        readings = readings or {name: [None] * len(frames) for name in buffered}
        self._client.publish("reply", {"id": request.get("id"), "t": past[frames].tolist(), **readings}, node)


def _by_node(columns: Iterable[tuple[str, str | None]]) -> dict[str, _Places]:
    places: defaultdict[str, _Places] = defaultdict(dict)
    for place, (node, branch) in enumerate(columns):
        places[node][branch] = place
    return dict(places)


def _readings(fields: dict[str, Any], places: _Places) -> Body:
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
