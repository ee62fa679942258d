"""An input message, and the call on the tracker that it stands for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple
from urllib.parse import unquote

import msgspec

from topowatch import Tracker
from topowatch.errors import InputError
from topowatch.events import Outcome
from topowatch.frames import MAX_COLUMNS, Frames, as_frames
from topowatch.options import Options
from topowatch.tracking.packing import unpack
from topowatch_daemon.mqtt.layout_cache import Layouts

SAMPLES = "samples"  # the kind of a message from VILLASnode or Telegraf, once the channel map has read it
READINGS = ("obs", "frames", SAMPLES)
MAX_CONTAINERS = 2 * MAX_COLUMNS  # lists and objects, which cost far more in memory than in a message


class Message(NamedTuple):
    """The journal stores these fields, in this order."""

    kind: str
    node: str  # percent-encoded, as in the topic; for `SAMPLES`, the whole topic
    payload: bytes
    arrived: float  # seconds on the journal's clock, which stands still while the daemon is down
    packet: int = 0  # the broker's number for it; 0 at QoS 0
    checksum: int = 0  # of its topic and payload as they came
    again: bool = False  # the broker may have delivered it before

    @property
    def topic(self) -> str:
        if self.kind == SAMPLES:
            return self.node
        return f"{self.kind}/{self.node}" if self.node else self.kind


# The envelopes only: the library checks the readings.
class _Observation(msgspec.Struct):
    t: float
    branches: dict[str, dict[str, Any]] | None = None


class _Frame(msgspec.Struct):
    t: float
    nodes: list[Any]
    branches: list[Any] | None = None


class _Acknowledgement(msgspec.Struct):
    changes: Annotated[list[str], msgspec.Meta(max_length=MAX_COLUMNS)]
    note: Annotated[str, msgspec.Meta(max_length=2000)] | None = None


_OBJECT = msgspec.json.Decoder(dict[str, Any])


class Decoder:
    """A malformed message raises InputError."""

    def __init__(self, options: Options) -> None:
        self._options, self._layouts = options, Layouts(options)

    def deliver(self, message: Message, tracker: Tracker) -> Outcome:
        if message.kind in READINGS:
            outcomes = [tracker.take(frames) for frames in self.readings(message)]
            if len(outcomes) == 1:
                return outcomes[0]
            return Outcome(
                [event for outcome in outcomes for event in outcome.events],
                [request for outcome in outcomes for request in outcome.requests],
            )
        node, body = self.parse(message)
        if message.kind == "reply":
            return tracker.reply(node, body)
        with _explained(message.kind):
            acknowledgement = msgspec.convert(body, _Acknowledgement)
        return tracker.acknowledge(acknowledgement.changes, note=acknowledgement.note or "")

    def readings(self, message: Message) -> list[Frames]:
        if message.kind == SAMPLES:
            return [as_frames(self._options, *sample) for sample in unpack(message.payload)]
        if (frames := self._layouts.read(message.kind, message.node, message.payload)) is not None:
            return [frames]
        node, body = self.parse(message)
        with _explained(message.kind):
            if message.kind == "obs":
                frames = self._observation(node, body)
            else:
                frame = msgspec.convert(body, _Frame)
                frames = as_frames(self._options, frame.t, body, frame.nodes, frame.branches)
        self._layouts.learn(message.kind, message.node, message.payload, frames.columns)
        return [frames]

    @staticmethod
    def parse(message: Message) -> tuple[str, dict[str, Any]]:
        """Its node and its body."""
        if message.payload.count(b"[") + message.payload.count(b"{") > MAX_CONTAINERS:
            raise InputError(f"it has more than {MAX_CONTAINERS:,} lists and objects; send lists of numbers")
        with _explained(message.kind):
            return unquote(message.node, errors="strict"), _OBJECT.decode(message.payload)

    def _observation(self, node: str, body: dict[str, Any]) -> Frames:
        observation = msgspec.convert(body, _Observation)
        columns: dict[str | None, dict[str, Any]] = {None: body}
        columns.update((observation.branches or {}).items())
        readings = {
            field: [column.get(field) for column in columns.values()]
            for field in self._options.model.spellings
            if any(field in column for column in columns.values())
        }
        for field, values in readings.items():
            if any(isinstance(value, list) for value in values):
                raise InputError(
                    f"{field} is a list; send one value of each field, in one message for each time"
                )
        return as_frames(self._options, observation.t, readings, [node] * len(columns), list(columns))


@contextmanager
def _explained(kind: str) -> Iterator[None]:
    try:
        yield
    except msgspec.ValidationError as error:
        raise InputError(f"{error}; see the payload of {kind} in docs/mqtt.md") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{error}; send one JSON object, with null for a missing value") from None
    except UnicodeDecodeError:
        raise InputError("the node's id or the payload is not UTF-8; encode both as UTF-8") from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply; send one object of numbers and lists") from None
