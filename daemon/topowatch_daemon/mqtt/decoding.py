"""From a message's payload to what the tracker takes. A malformed one raises InputError.

`as_frames` checks readings, converts their units and words the errors. Nearly every message of a feed is laid
out like an earlier one, so what it made of each layout is remembered, and applied without asking it again.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Annotated, Any, NamedTuple
from urllib.parse import unquote

import msgspec
import numpy as np
from msgspec import UNSET, Raw
from msgspec.structs import astuple

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch.frames import FLAGS, LARGEST, MAX_COLUMNS, RANGES, Column, Frames, as_frames
from topowatch.options import Options
from topowatch.tracking.packing import unpack
from topowatch_daemon.mqtt.messages import SAMPLES, Message

MAX_CONTAINERS = 2 * MAX_COLUMNS  # lists and objects, which cost far more in memory than in a message
_MAX_REMEMBERED = 500_000  # columns, of which a layout's own bulk counts as a few
_ONE_SERIES = np.zeros(1, np.int64)
_FLAG_VALUES = {0, 1, None}
_ID = str | int | None
_OBJECT = msgspec.json.Decoder(dict[str, Any])
_IDS = msgspec.json.Decoder(list[_ID] | _ID)
_UNUSABLE = (ValueError, RecursionError)


class Acknowledgement(msgspec.Struct):
    changes: Annotated[list[str], msgspec.Meta(max_length=MAX_COLUMNS)]
    note: Annotated[str, msgspec.Meta(max_length=2000)] | None = None


class _Field(NamedTuple):
    name: str
    row: int  # among the model's fields
    scale: Floats | None  # per column; None in the model's own unit
    low: float
    high: float


class _Layout(NamedTuple):
    columns: tuple[Column, ...]
    fields: list[_Field]


class Decoder:
    def __init__(self, options: Options) -> None:
        self._options, self._names = options, tuple(options.model.spellings)
        self._checked = partial(as_frames, options, keep_unknown=True)  # the tracker names an unknown bus
        self._layouts: dict[Hashable, _Layout] = {}
        self._columns: dict[tuple[Column, ...], tuple[Column, ...]] = {}  # equal ones are one object
        self._remembered, self._height = 0, len(options.model.fields)
        self._obs, self._frames = _schemas(options)

    def readings(self, message: Message) -> list[Frames]:
        if message.kind == SAMPLES:
            return [self._checked(*sample) for sample in unpack(message.payload)]
        try:
            read = self._read_obs if message.kind == "obs" else self._read_frames
            t, cells, ids = read(message)
            key = message.kind, ids, *cells
            if (layout := self._layouts.get(key)) and (frames := self._apply(layout, t, cells)):
                return [frames]
            frames = self._checked(t, cells, *_id_lists(message.kind, ids))
        except InputError:
            raise
        except _UNUSABLE as error:
            raise _explanation(error, message.kind) from None
        self._learn(key, list(cells), frames.columns, len(message.payload))
        return [frames]

    def _read_obs(self, message: Message) -> tuple[float, dict[str, Any], tuple[Any, ...]]:
        """Its time, each field's value for each column, and what names the columns."""
        own = self._obs.decode(message.payload)
        if not (branches := own.branches):
            pairs = zip(self._names, astuple(own), strict=False)
            cells = {name: [value] for name, value in pairs if value is not UNSET}
            return own.t, cells, (message.node, (), (own.device,))
        rows = zip(astuple(own), *map(astuple, branches.values()), strict=False)
        absent = (UNSET,) * (len(branches) + 1)
        cells = {
            name: [None if value is UNSET else value for value in values]
            for name, values in zip(self._names, rows, strict=False)
            if values != absent
        }
        devices = own.device, *[branch.device or own.device for branch in branches.values()]
        return own.t, cells, (message.node, tuple(branches), devices)

    def _read_frames(self, message: Message) -> tuple[float, dict[str, Any], tuple[Any, ...]]:
        frame = self._frames.decode(message.payload)
        cells = {
            name: values if isinstance(values, list) else [values]
            for name, values in zip(self._names, astuple(frame), strict=False)
            if values is not UNSET
        }
        return frame.t, cells, (bytes(frame.nodes), bytes(frame.branches), bytes(frame.devices), frame.device)

    def _apply(self, layout: _Layout, t: float, cells: dict[str, Any]) -> Frames | None:
        """None if any value is at all unusual."""
        count = len(layout.columns)
        few = count < 32  # too few for numpy to pay
        rows: Any = [[None] * count] * self._height if few else np.full((self._height, count), np.nan)
        for name, row, scale, low, high in layout.fields:
            if len(given := cells[name]) != count or (name in FLAGS and not _FLAG_VALUES.issuperset(given)):
                return None
            if few:
                for value in given:
                    if value is not None and not low <= value <= high:
                        return None
            else:
                given = np.fromiter(given, float, count)
                if np.fmin.reduce(given) < low or np.fmax.reduce(given) > high:
                    return None
            rows[row] = given if scale is None else np.asarray(given, float) * scale
        values = np.asarray(rows, float)[:, :, None]
        return Frames(np.array([t]), _ONE_SERIES, layout.columns, values) if abs(t) < LARGEST else None

    def _learn(self, key: Hashable, names: list[str], columns: tuple[Column, ...], size: int) -> None:
        with suppress(InputError):
            fields = [self._field(name, columns) for name in names]
            if not columns or "action" in names or len({field.row for field in fields}) < len(fields):
                return
            self._remembered += len(columns) + 5 + size // 1000
            if self._remembered > _MAX_REMEMBERED:
                self._layouts, self._columns, self._remembered = {}, {}, 0
            self._layouts[key] = _Layout(self._columns.setdefault(columns, columns), fields)

    def _field(self, name: str, columns: tuple[Column, ...]) -> _Field:
        model = self._options.model
        row, scale = model.fields.index(model.spellings[name]), None
        if name not in model.fields and columns:
            ones = self._checked(0.0, {name: np.ones(len(columns))}, *zip(*columns, strict=True))
            scale = ones.values[row, :, 0]
        return _Field(name, row, scale, *RANGES.get(name, (-LARGEST, LARGEST)))


def as_object(message: Message) -> tuple[str, dict[str, Any]]:
    """Its node and its body, whatever that holds."""
    if message.payload.count(b"[") + message.payload.count(b"{") > MAX_CONTAINERS:
        raise InputError(f"it has more than {MAX_CONTAINERS:,} lists and objects; send lists of numbers")
    with _explained(message.kind):
        return unquote(message.node, errors="strict"), _OBJECT.decode(message.payload)


def as_acknowledgement(message: Message) -> Acknowledgement:
    with _explained(message.kind):
        return msgspec.json.decode(message.payload, type=Acknowledgement)


def _schemas(options: Options) -> tuple[msgspec.json.Decoder[Any], msgspec.json.Decoder[Any]]:
    """Those of `obs` and `frames`. In each, the model's fields come first, in their order."""

    def cell(name: str) -> Any:
        return float | None | (str if name == "action" else bool if name in FLAGS else None)

    def struct(listed: bool, *others: tuple[Any, ...]) -> Any:
        kinds = {name: cell(name) for name in options.model.spellings}
        fields: list[Any] = [
            (name, (list[kind] | kind if listed else kind) | msgspec.UnsetType, UNSET)  # type: ignore[valid-type]
            for name, kind in kinds.items()
        ]
        if options.model.electrical:
            return msgspec.defstruct("Readings", [*fields, *others, ("device", _ID, None)], kw_only=True)
        return msgspec.defstruct("Readings", [*fields, *others], kw_only=True, namespace={"device": None})

    branches = dict[str, struct(False)] | None  # type: ignore[valid-type, misc]
    ids = ("nodes", Raw), ("branches", Raw, Raw(b"null")), ("devices", Raw, Raw(b"null"))
    obs, frames = struct(False, ("t", float), ("branches", branches, None)), struct(True, ("t", float), *ids)
    return msgspec.json.Decoder(obs), msgspec.json.Decoder(frames)


def _id_lists(kind: str, ids: tuple[Any, ...]) -> Sequence[Any]:
    """The nodes, branches and devices of the columns."""
    if kind == "obs":
        node, branches, devices = ids
        return [unquote(node, errors="strict")] * len(devices), [None, *branches], devices
    nodes, branches, devices = map(_IDS.decode, ids[:3])
    if not isinstance(nodes, list):
        raise InputError("nodes is not a list; give one id for each value")
    return nodes, branches, ids[3] if devices is None else devices


@contextmanager
def _explained(kind: str) -> Iterator[None]:
    try:
        yield
    except _UNUSABLE as error:
        raise _explanation(error, kind) from None


def _explanation(error: Exception, kind: str) -> InputError:
    if isinstance(error, RecursionError):
        return InputError("the JSON is nested too deeply; send one object of numbers and lists")
    if isinstance(error, UnicodeError):
        return InputError("the node's id or the payload is not UTF-8; encode both as UTF-8")
    if isinstance(error, msgspec.ValidationError):
        return InputError(f"{error}; see the payload of {kind} in docs/mqtt.md")
    return InputError(f"{error}; send one JSON object, with null for a missing value")
