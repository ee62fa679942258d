"""A scenario's nodes, live: they stream their states, and answer interrogations from their buffers."""

import time

import numpy as np

from topowatch_sim.client import Body, Client
from topowatch_sim.scenarios import Scenario
from topowatch_sim.spoiling import heartbeats_only


class Feed:
    def __init__(
        self, client: Client, scenario: Scenario, *, rate: float, heartbeat: int = 10, per_node: bool = False
    ) -> None:
        """`rate` is in frames a second. With `per_node`, each node sends its own message."""
        self.scenario = scenario
        self.t = time.time() + np.arange(len(scenario)) / rate
        self.sent = 0  # frames
        self.asked: list[str] = []  # in order, with repeats
        self._client, self._rate, self._per_node = client, rate, per_node
        self._streamed = heartbeats_only(scenario, heartbeat).fields
        self._column = {node: column for column, node in enumerate(scenario.nodes)}
        client.on_request = self._answer

    def play(self, until: int | None = None) -> None:
        """Publish the frames before `until` that are not yet sent; by default all."""
        began, first = time.monotonic(), self.sent
        for frame in range(first, len(self.scenario) if until is None else until):
            time.sleep(max(0.0, began + (frame - first) / self._rate - time.monotonic()))
            self.sent = frame + 1  # first, since a request may overtake the end of this step
            self._publish(frame)
            self._client.flush()

    def linger(self, quiet_s: float) -> None:
        """Go on answering until no request has come for this long."""
        answered = None
        while answered != len(self.asked):
            answered = len(self.asked)
            time.sleep(quiet_s)

    def _publish(self, frame: int) -> None:
        t = float(self.t[frame])
        fields = {
            name: rows[frame].tolist()
            for name, rows in self._streamed.items()
            if not np.isnan(rows[frame]).all()
        }
        if not self._per_node:
            self._client.publish("frames", {"t": t, "nodes": self.scenario.nodes, **fields})
            return
        for node, column in self._column.items():
            self._client.publish("obs", {"t": t} | {name: row[column] for name, row in fields.items()}, node)

    def _answer(self, node: str, request: Body) -> None:
        start, end = request.get("from"), request.get("to")
        if node not in self._column or not isinstance(start, int | float) or not isinstance(end, int | float):
            return
        self.asked.append(node)
        past = self.t[: self.sent]
        frames = np.flatnonzero((past >= start) & (past <= end))
        buffered = self.scenario.response[frames, self._column[node]].tolist()
        reply = {"id": request.get("id"), "t": past[frames].tolist(), self.scenario.response_name: buffered}
        self._client.publish("reply", reply, node)
