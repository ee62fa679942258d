"""JSON Lines: rows, or the payloads of `obs`, `frames` and `reply` messages, with or without their topics."""

import json
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import unquote

import pandas as pd

from topowatch.errors import InputError
from topowatch.formats.tables.delimited import as_utf8

Row = dict[str, Any]

_LISTS = {"nodes": "node", "branches": "branch", "devices": "device"}
_GROWTH = 4  # a byte of JSON takes this much more memory than a byte of CSV


def read_rows(path: str, file: IO[str], size: int) -> Iterator[pd.DataFrame]:
    """Runs of rows, indexed by their lines."""
    line, any_rows = 0, False
    while lines := file.readlines(max(size // _GROWTH, 1) if size > 0 else -1):
        as_utf8(path, line + 1, "".join(lines))
        rows: list[Row] = []
        places: list[int] = []
        for text in lines:
            line += 1
            try:
                found = [] if text.isspace() else _rows(_decoded(text))
            except InputError as error:
                raise InputError(f"{path}, line {line}: {error}") from None
            except (ValueError, RecursionError):
                cut = line > 1 and not text.endswith(("\n", "\r"))
                raise InputError(
                    f"{path}, line {line}: the last line is cut short; copy the file again, or remove it"
                    if cut
                    else f"{path}, line {line}: this is not JSON Lines; give one whole object on each line"
                ) from None
            rows += found
            places += [line] * len(found)
        if rows:
            any_rows = True
            yield pd.DataFrame(rows, places, dtype=object)
    if not any_rows:
        raise InputError(f"{path}: there are no readings; give a row or a frame on each line")


def _decoded(text: str) -> Any:
    """The standard library's decoder takes NaN, which Python's own writes."""
    message = json.loads(text)
    if "\\u" in text:
        try:
            json.dumps(message, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise InputError("an escape gives half of a character; write the text as UTF-8") from None
    return message


def _rows(message: Any) -> list[Row]:
    if not isinstance(message, dict):
        raise InputError("this is not a JSON object; give one row or one frame on each line")
    if "payload" in message and "topic" in message:
        return _from_topic(str(message["topic"]).split("/"), message["payload"])
    if "nodes" in message:
        return _spread({_LISTS.get(key) or key: value for key, value in message.items()}, "node")
    if not isinstance(message.get("t"), list) and "branches" not in message:
        return [message]
    circuits = message.pop("branches", None) or {}
    if not isinstance(circuits, dict) or not all(isinstance(part, dict) for part in circuits.values()):
        raise InputError("branches must map each circuit's id to its fields")
    shared = {key: message[key] for key in ("t", "node", "device", "series") if key in message}
    own = [message] if message.keys() - {*shared, "id"} or not circuits else []
    parts = [*own, *(shared | fields | {"branch": branch} for branch, fields in circuits.items())]
    return (
        [row for part in parts for row in _spread(part, "t")] if isinstance(shared.get("t"), list) else parts
    )


def _from_topic(topic: list[str], payload: Any) -> list[Row]:
    """As `mosquitto_sub -F %j` or `%J` writes a message. The daemon's own topics hold no readings."""
    of_node = topic[-2:-1] in (["obs"], ["reply"])
    if not of_node and topic[-1] != "frames":
        return []
    message = _decoded(payload) if isinstance(payload, str) else payload
    return _rows(message | {"node": unquote(topic[-1])} if of_node and isinstance(message, dict) else message)


def _spread(message: Row, along: str) -> list[Row]:
    """A row for each entry of the lists in `message`."""
    if not isinstance(message[along], list):
        raise InputError(f"{along}s is not a list; give the ids in the order of the values")
    count = len(message[along])
    columns = [value if isinstance(value, list) else [value] * count for value in message.values()]
    for key, column in zip(message, columns, strict=True):
        if len(column) != count:
            raise InputError(f"{key} has {len(column)} values for {count} of {along}; give one for each")
    return [dict(zip(message, cells, strict=True)) for cells in zip(*columns, strict=True)]
