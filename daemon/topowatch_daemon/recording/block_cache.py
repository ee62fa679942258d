"""A recording's fields as a `Feed` indexes them, with only a few blocks of frames in memory."""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.options import Options
from topowatch.recorded import Recorded

_AHEAD_READINGS = 1 << 18  # of one field


class BlockCache:
    def __init__(self, recording: Recorded, options: Options) -> None:
        self._recording, self._options = recording, options
        self._ahead = max(_AHEAD_READINGS // len(recording.columns), 1)
        self._reading = threading.Lock()  # requests are answered on the client's thread
        self._held = 0, recording.select(slice(0, 0)).values
        self.fields = {name: _Field(self, index) for index, name in enumerate(options.model.fields)}

    def read(self, field: int, frames: int | Ints, columns: Any) -> Floats:
        if not np.size(frames):
            return np.empty((0, len(columns)))
        start, stop = int(np.min(frames)), int(np.max(frames)) + 1
        with self._reading:
            first, held = self._held
            if start < first or stop > first + held.shape[2]:
                # As far ahead as a request looks back, so that the next ones find their frames here.
                first, held = self._held = start, self._load(start, stop + max(self._ahead, stop - start))
        values: Floats = held[field].T[frames - first, columns]
        return values

    def _load(self, start: int, stop: int) -> Floats:
        values, actions = self._recording.select(slice(start, stop)).values, self._options.actions
        if actions and all(name.removeprefix("-").isdecimal() for name in actions):
            # In a message, a number stands for its row only if no action has a number for a name.
            values = values.copy()
            rows = values[self._options.model.fields.index("action")]
            rows[:] = np.array([*actions, "nan"], float)[np.nan_to_num(rows, nan=-1).astype(int)]
        return values


@dataclass(frozen=True)
class _Field:
    cache: BlockCache
    index: int

    def __getitem__(self, cells: tuple[int | Ints, Any]) -> Floats:
        return self.cache.read(self.index, *cells)
