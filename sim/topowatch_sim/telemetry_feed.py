"""A control room's devices, live."""

import time

import numpy as np

from topowatch_sim.ac.control_room import Telemetry
from topowatch_sim.client import Body, Client
from topowatch_sim.feed import publish

_UNCONFIRMED = 200  # messages: paho slows with a longer queue


class TelemetryFeed:
    """The stamps are Unix times that keep the devices' own pace, and are never ahead of the clock."""

    def __init__(
        self, client: Client, telemetry: Telemetry, *, speed: float = 1.0, per_node: bool = False
    ) -> None:
        self.telemetry, self.length_s = telemetry, float(telemetry.t[-1])
        self.origin = round(time.time() - self.length_s * max(1 - 1 / speed, 0), 3)  # the stamp of its time 0
        self.now = 0.0  # the telemetry's own time, of the last message sent
        self.sent = 0  # messages
        self._client, self._speed, self._per_node = client, speed, per_node
        self._messages = list(telemetry.messages())

    def __len__(self) -> int:
        return len(self._messages)

    def play(self, until_s: float = np.inf) -> None:
        """Publish the messages before that time that are not yet sent."""
        began = time.monotonic() - self.now / self._speed
        for arrival, t, *readings in self._messages[self.sent :]:
            if arrival >= until_s:
                break
            time.sleep(max(0.0, began + arrival / self._speed - time.monotonic()))
            self.now, self.sent = arrival, self.sent + 1
            publish(self._client, self.origin + t, *readings, per_node=self._per_node)  # type: ignore[arg-type]
            if self.sent % _UNCONFIRMED == 0:
                self._client.flush()
        self._client.flush()

    def truth(self) -> Body:
        """That of the last frame, on this feed's clock."""
        truth = self.telemetry.truth_dict()
        changes = [change | {"since": self.origin + change["since"]} for change in truth["changes"]]
        return truth | {"t": self.origin + truth["t"], "changes": changes}
