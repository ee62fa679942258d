"""From what the broker delivers to a message in the inbox, or a counted refusal."""

from paho.mqtt.client import MQTTMessage

from topowatch.errors import InputError
from topowatch.tracking.packing import pack
from topowatch_daemon.bridges.gateways import Gateways
from topowatch_daemon.mqtt.limits import Limits
from topowatch_daemon.mqtt.messages import SAMPLES, Message
from topowatch_daemon.mqtt.rejections import Rejections
from topowatch_daemon.service.inbox import Inbox

_KINDS = ("obs", "frames", "reply", "acknowledge")


class Admission:
    def __init__(self, gateways: Gateways | None, inbox: Inbox, rejections: Rejections) -> None:
        self.filters = gateways.topics if gateways else []
        self._gateways, self._inbox, self._rejections, self._limits = gateways, inbox, rejections, Limits()

    def receive(self, received: MQTTMessage, kind: str | None, node: str) -> None:
        """`kind` and `node` are those of the topic. It has no kind if it is not under our own name."""
        if kind is None:
            kind, node = SAMPLES, received.topic
        elif kind not in _KINDS:
            return  # our own output, which a wide filter has matched
        message = Message.of(received, kind, node, self._inbox.now())
        if received.retain:
            cause = "it may be old; publish input without the retain flag"
            self._rejections.add("retained", message.topic, cause)
        elif refusal := self._limits.refusal(kind, node, len(message.payload), message.arrived):
            self._rejections.add(refusal[0], message.topic, refusal[1])
        elif kind == SAMPLES:
            self._translate(message)
        else:
            self._inbox.put(message)

    def _translate(self, message: Message) -> None:
        """Before the journal, so that a replay does not depend on the channel map of the day."""
        try:
            if not (self._gateways and self._gateways.matches(message.topic)):
                raise InputError(
                    "this is not an input topic, but an earlier run's subscription, which the broker keeps; "
                    "give --villas or --telegraf for it, or clear the daemon's session"
                )
            samples = self._gateways.decode(message.topic, message.payload)
        except InputError as error:
            self._rejections.add("malformed", message.topic, str(error))
        else:
            self._inbox.put(message._replace(payload=pack(samples)))
