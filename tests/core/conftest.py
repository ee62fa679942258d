import numpy as np
import pytest

import topowatch


class Feed:
    """A scenario played to a tracker in memory, a frame each `period` of the tracker's clock."""

    def __init__(self, scenario, heartbeat=1, silent=(), period=0.05, **options):
        self.tracker = topowatch.Tracker(scenario.model, **scenario.options, **options)
        self.scenario, self.heartbeat, self.silent, self.period = scenario, heartbeat, set(silent), period
        self.now, self.sent, self.events, self.requests = 0.0, 0, [], []

    def fields(self, frame):
        fields = {name: state[frame] for name, state in self.scenario.states.items()}
        if self.heartbeat and frame % self.heartbeat == 0:
            fields[self.scenario.response_name] = self.scenario.response[frame]
        return fields

    def play(self, until=None):
        for frame in range(self.sent, until or len(self.scenario)):
            self.wait(self.period)
            self.sent += 1
            self.handle(self.tracker.observe(frame, self.fields(frame), nodes=self.scenario.nodes))
        return self

    def wait(self, seconds):
        for _ in range(round(seconds / 0.01)):
            self.now += 0.01
            self.handle(self.tracker.tick(self.now))
        return self

    def handle(self, outcome):
        self.events += outcome.events
        for request in outcome.requests:
            self.requests.append(request | {"at": self.now})
            if request["node"] not in self.silent:
                t = np.arange(int(request["from"]), int(request["to"]) + 1)
                values = self.scenario.response[t, self.scenario.nodes.index(request["node"])]
                payload = {"id": request["id"], "t": t.tolist(), self.scenario.response_name: values.tolist()}
                self.handle(self.tracker.reply(request["node"], payload))


@pytest.fixture
def feed():
    return Feed
