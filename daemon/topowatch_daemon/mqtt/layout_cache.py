"""A short cut for messages that are laid out like an earlier one, as nearly all of a feed's are.

It learns where each value goes, and in what unit, by asking `as_frames`. Whatever is at all unusual is left
to the ordinary path, which also words the errors.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch.frames import LARGEST, RANGES, Column, Frames, as_frames
from topowatch.options import Options

_MAX_REMEMBERED = 500_000  # columns, of which a layout's own bulk counts as a few
_ONE_SERIES = np.zeros(1, np.int64)
_UNSET = msgspec.UNSET


class _Field(NamedTuple):
    place: int  # among the spellings
    row: int  # among the model's fields
    scale: Floats | None  # per column; None in the model's own unit
    low: float
    high: float


class _Layout(NamedTuple):
    columns: tuple[Column, ...]
    fields: list[_Field]


class Layouts:
    def __init__(self, options: Options) -> None:
        self._options, self._names = options, tuple(options.model.spellings)
        self._shape = len(options.model.fields)
        self._layouts: dict[Hashable, _Layout] = {}
        self._columns: dict[tuple[Column, ...], tuple[Column, ...]] = {}
        self._remembered = 0

        def struct(value: Any, *others: tuple[Any, ...]) -> Any:
            fields = [(name, value | msgspec.UnsetType, _UNSET) for name in self._names]
            return msgspec.defstruct("Readings", [*fields, *others], kw_only=True, gc=False)

        number, raw = float | None, (msgspec.Raw, msgspec.Raw())
        branches = dict[str, struct(number)] | None  # type: ignore[valid-type, misc]
        self._obs = msgspec.json.Decoder(struct(number, ("t", float), ("branches", branches, None)))
        self._frames = msgspec.json.Decoder(
            struct(list[number], ("t", float), ("nodes", *raw), ("branches", *raw))  # type: ignore[valid-type]
        )

    def read(self, kind: str, node: str, payload: bytes) -> Frames | None:
        try:
            t, key, cells = self._decode(kind, node, payload)
        except (ValueError, RecursionError):
            return None
        if (layout := self._layouts.get(key)) is None or not abs(t) < LARGEST:
            return None
        count = len(layout.columns)
        if kind == "obs":  # too few values for numpy to pay
            rows: list[Any] = [[None] * count] * self._shape
            for place, row, scale, low, high in layout.fields:
                given = [None if value is _UNSET else value for value in cells[place]]
                for value in given:
                    if value is not None and not low <= value <= high:
                        return None
                rows[row] = given if scale is None else np.array(given, float) * scale
            values = np.array(rows, float)
        else:
            values = np.full((self._shape, count), np.nan)
            for place, row, scale, low, high in layout.fields:
                if len(cells[place]) != count:
                    return None
                numbers = np.fromiter(cells[place], float, count)
                if np.fmin.reduce(numbers) < low or np.fmax.reduce(numbers) > high:
                    return None
                values[row] = numbers if scale is None else numbers * scale
        return Frames(np.array([t]), _ONE_SERIES, layout.columns, values[:, :, None])

    def learn(self, kind: str, node: str, payload: bytes, columns: tuple[Column, ...]) -> None:
        """From a message that the ordinary path has accepted."""
        model = self._options.model
        try:
            _, key, _ = self._decode(kind, node, payload)
            given = [(place, name) for place, name in enumerate(self._names) if key[0][place]]
            fields = [self._field(place, name, columns) for place, name in given]
        except (ValueError, RecursionError, InputError):
            return
        if not columns or "action" in model.fields or len({field.row for field in fields}) < len(fields):
            return
        self._remembered += len(columns) + 5 + len(payload) // 1000
        if self._remembered > _MAX_REMEMBERED:
            self._layouts, self._columns, self._remembered = {}, {}, 0
        self._layouts[key] = _Layout(self._columns.setdefault(columns, columns), fields)

    def _field(self, place: int, name: str, columns: tuple[Column, ...]) -> _Field:
        model = self._options.model
        row, scale = model.fields.index(model.spellings[name]), None
        if name not in model.fields:
            ones = as_frames(self._options, 0.0, {name: np.ones(len(columns))}, *zip(*columns, strict=True))
            scale = ones.values[row, :, 0]
        return _Field(place, row, scale, *RANGES.get(name, (-LARGEST, LARGEST)))

    def _decode(self, kind: str, node: str, payload: bytes) -> tuple[float, tuple[Any, ...], Any]:
        """Its time; its layout's key, which starts with whether each spelling is there; and their values."""
        astuple, count = msgspec.structs.astuple, len(self._names)
        if kind == "frames":
            frame = self._frames.decode(payload)
            lists = astuple(frame)[:count]
            there = tuple([cells is not _UNSET for cells in lists])
            return frame.t, (there, bytes(frame.nodes), bytes(frame.branches)), lists
        own = self._obs.decode(payload)
        branches = own.branches or {}
        cells = list(zip(astuple(own)[:count], *map(astuple, branches.values()), strict=True))
        unset = (_UNSET,) * (len(branches) + 1)
        return own.t, (tuple([values != unset for values in cells]), node, *branches), cells
