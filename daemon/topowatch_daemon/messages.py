"""An input message, and the call on the tracker that it stands for."""

from collections.abc import Collection
from typing import Annotated, Any, NamedTuple
from urllib.parse import unquote

import msgspec

from topowatch.errors import InputError
from topowatch.events import Outcome
from topowatch.tracking.tracker import Tracker


class Message(NamedTuple):
    kind: str
    node: str  # percent-encoded, as in the topic
    payload: bytes
    arrived: float  # monotonic seconds

    @property
    def topic(self) -> str:
        return f"{self.kind}/{self.node}" if self.node else self.kind


# The envelopes only: the tracker checks the readings.
class _Observation(msgspec.Struct):
    t: float
    branches: dict[str, dict[str, Any]] | None = None


class _Frame(msgspec.Struct):
    t: float
    nodes: list[Any]
    branches: list[Any] | None = None


class _Acknowledgement(msgspec.Struct):
    changes: list[str]
    note: Annotated[str, msgspec.Meta(max_length=2000)] | None = None


_OBJECT = msgspec.json.Decoder(dict[str, Any])


def deliver(message: Message, tracker: Tracker, fields: Collection[str]) -> Outcome:
    """Hand a message to the tracker, whose model has these fields. A malformed one raises InputError."""
    try:
        node = unquote(message.node, errors="strict")
        body = _OBJECT.decode(message.payload)
        match message.kind:
            case "obs":
                return _observe(tracker, node, body, fields)
            case "frames":
                frame = msgspec.convert(body, _Frame)
                return tracker.observe(frame.t, body, nodes=frame.nodes, branches=frame.branches)
            case "reply":
                return tracker.reply(node, body)
            case "acknowledge":
                acknowledgement = msgspec.convert(body, _Acknowledgement)
                return tracker.acknowledge(acknowledgement.changes, note=acknowledgement.note or "")
    except msgspec.ValidationError as error:
        raise InputError(f"{error}; see the payload of {message.kind} in docs/mqtt.md") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{error}; send one JSON object, with null for a missing value") from None
    except UnicodeDecodeError:
        raise InputError("the node's id or the payload is not UTF-8; encode both as UTF-8") from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply; send one object of numbers and lists") from None
    raise InputError("this is not an input topic; give the daemon's client id to no other client")


def _observe(tracker: Tracker, node: str, body: dict[str, Any], fields: Collection[str]) -> Outcome:
    observation = msgspec.convert(body, _Observation)
    columns: dict[str | None, dict[str, Any]] = {None: body}
    columns.update((observation.branches or {}).items())
    readings = {
        field: [column.get(field) for column in columns.values()]
        for field in fields
        if any(field in column for column in columns.values())
    }
    for field, values in readings.items():
        if any(isinstance(value, list) for value in values):
            raise InputError(f"{field} is a list; send one value of each field, in one message for each time")
    return tracker.observe(observation.t, readings, nodes=[node] * len(columns), branches=list(columns))
