"""From what the broker delivers to a message in the inbox, or a counted refusal."""

from zlib import crc32

from paho.mqtt.client import MQTTMessage

from topowatch.errors import InputError
from topowatch.tracking.packing import pack
from topowatch_daemon.bridges.gateways import ForeignFeeds
from topowatch_daemon.mqtt.limits import Limits
from topowatch_daemon.mqtt.messages import SAMPLES, Message
from topowatch_daemon.mqtt.rejections import Rejections
from topowatch_daemon.mqtt.topics import Topics
from topowatch_daemon.service.inbox import Inbox

_KINDS = ("obs", "frames", "reply", "acknowledge")


class Door:
    def __init__(
        self, topics: Topics, foreign: ForeignFeeds | None, inbox: Inbox, rejections: Rejections
    ) -> None:
        self.filters = foreign.topics if foreign else []
        self._topics, self._prefix, self._foreign = topics, topics.of(""), foreign
        self._inbox, self._rejections, self._limits = inbox, rejections, Limits()

    def receive(self, received: MQTTMessage) -> None:
        topic, payload, now = received.topic, bytes(received.payload), self._inbox.now()
        kind, node = self._topics.split(topic) if topic.startswith(self._prefix) else (SAMPLES, topic)
        if topic.startswith(self._prefix) and kind not in _KINDS:
            return  # our own output, which a wide filter has matched
        checksum = crc32(payload, crc32(topic.encode()))
        message = Message(kind, node, payload, now, received.mid, checksum, bool(received.dup))
        if received.retain:
            cause = "it may be old; publish input without the retain flag"
            self._rejections.add("retained", message.topic, cause)
        elif refusal := self._limits.refusal(kind, node, len(payload), now):
            self._rejections.add(refusal[0], message.topic, refusal[1])
        elif kind == SAMPLES:
            self._translate(message)
        else:
            self._inbox.put(message)

    def _translate(self, message: Message) -> None:
        """Before the journal, so that a replay does not depend on the channel map of the day."""
        try:
            if not (self._foreign and self._foreign.matches(message.topic)):
                raise InputError(
                    "this is not an input topic, but an earlier run's subscription, which the broker keeps; "
                    "give --villas or --telegraf for it, or clear the daemon's session"
                )
            samples = self._foreign.decode(message.topic, message.payload)
        except InputError as error:
            self._rejections.add("malformed", message.topic, str(error))
        else:
            self._inbox.put(message._replace(payload=pack(samples)))
