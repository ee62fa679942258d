"""An input message, as it waits in the inbox and lies in the journal."""

from typing import NamedTuple
from zlib import crc32

from paho.mqtt.client import MQTTMessage

SAMPLES = "samples"  # the kind of a message from VILLASnode or Telegraf, once the channel map has read it
PLAN = "planned"  # the kind of the daemon's own note that the planned outages have changed
READINGS = ("obs", "frames", SAMPLES)


class Message(NamedTuple):
    """The journal stores these fields, in this order."""

    kind: str
    node: str  # percent-encoded, as in the topic; for `SAMPLES`, the whole topic
    payload: bytes
    arrived: float  # seconds on the journal's clock, which stands still while the daemon is down
    packet: int = 0  # the broker's number for it; 0 at QoS 0
    checksum: int = 0  # of its topic and payload as they came
    again: bool = False  # the broker may have delivered it before

    @classmethod
    def of(cls, received: MQTTMessage, kind: str, node: str, arrived: float = 0.0) -> "Message":
        payload = bytes(received.payload)
        checksum = crc32(payload, crc32(received.topic.encode()))
        return cls(kind, node, payload, arrived, received.mid, checksum, bool(received.dup))

    @property
    def topic(self) -> str:
        if self.kind == SAMPLES:
            return self.node
        return f"{self.kind}/{self.node}" if self.node else self.kind
