"""What is sent in place of a message that is larger than the broker takes."""

from typing import Any

import msgspec

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_CHANGE_KEYS = ("id", "kind", "source", "target", "branch", "probability", "since", "planned")


def without_details(payload: bytes, room: int) -> list[bytes]:
    """An estimate, a posterior or an event without its largest lists, which `omitted` then names.

    An estimate's changes go last: first their details, and then the oldest of them.
    """
    document: dict[str, Any] = _OBJECT.decode(payload)
    omitted = msgspec.json.decode(document.pop("omitted", b"[]"))
    bulky = [key for key, raw in document.items() if bytes(raw)[:1] in b"[{" and key != "changes"]
    bulky.sort(key=lambda key: len(document[key]))
    changes = None
    while len(short := msgspec.json.encode(document | {"omitted": omitted})) > room:
        if bulky and len(document[bulky[-1]]) > len(bulky[-1]):  # or naming it would take more room
            omitted.append(bulky[-1])
            del document[bulky.pop()]
        elif changes is None and "changes" in document:
            whole = msgspec.json.decode(document["changes"])
            changes = [{key: change[key] for key in _CHANGE_KEYS if key in change} for change in whole]
            document["changes"] = changes
            omitted.append("details of changes")
        elif changes:
            del changes[: max(len(changes) // 8, 1)]
            omitted = list(dict.fromkeys([*omitted, "older changes"]))
        else:
            return []
    return [short]


def in_halves(payload: bytes, room: int) -> list[bytes]:
    """A `frames` message as two, each with half of its columns."""
    frame = msgspec.json.decode(payload)
    if not (half := len(frame["nodes"]) // 2):
        return []
    return [
        msgspec.json.encode({key: one[part] if isinstance(one, list) else one for key, one in frame.items()})
        for part in (slice(half), slice(half, None))
    ]
