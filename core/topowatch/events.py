"""What the tracker gives back, as plain dictionaries in the form that they take on the wire."""

from typing import Any, NamedTuple, TypedDict

KEPT_EVENTS = 10_000

Change = dict[str, Any]
Event = dict[str, Any]
Request = TypedDict("Request", {"node": str, "id": str, "from": float, "to": float})


class Outcome(NamedTuple):
    events: list[Event]
    requests: list[Request]
