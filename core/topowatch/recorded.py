"""A whole recording, whose values need not all be in memory."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.frames import Column, Frames

Progress = Callable[[str, float], None]  # a stage, and the part of it that is done

_BLOCK_READINGS = 1 << 18  # of one field


class Recorded(Protocol):
    """`Frames` is one."""

    @property
    def t(self) -> Floats: ...

    @property
    def series(self) -> Ints: ...

    @property
    def columns(self) -> tuple[Column, ...]: ...

    def __len__(self) -> int: ...

    def select(self, frames: slice | Ints) -> Frames: ...

    def rows(self, frames: slice | Ints) -> tuple[Ints, Ints, Floats]:
        """As `Frames.rows`. It costs only as much as there are readings."""

    def batches(self) -> Iterator[slice]:
        """Runs of frames whose `rows` fit in memory."""


class _Part:
    def __init__(self, whole: Recorded, kept: Ints) -> None:
        self._whole, self._kept = whole, kept
        self.t, self.series, self.columns = whole.t[kept], whole.series[kept], whole.columns

    def __len__(self) -> int:
        return len(self._kept)

    def select(self, frames: slice | Ints) -> Frames:
        return self._whole.select(self._kept[frames])

    def rows(self, frames: slice | Ints) -> tuple[Ints, Ints, Floats]:
        return self._whole.rows(self._kept[frames])

    def batches(self) -> Iterator[slice]:
        for batch in self._whole.batches():
            start, stop = self._kept.searchsorted([batch.start, batch.stop]).tolist()
            if start < stop:
                yield slice(start, stop)


def part_of(recording: Recorded, kept: Bools) -> Recorded:
    return _Part(recording, np.flatnonzero(kept))


def within(recording: Recorded, start: float, until: float) -> Recorded:
    return part_of(recording, (recording.t >= start) & (recording.t <= until))


def blocks(recording: Recorded) -> Iterator[Frames]:
    step = max(_BLOCK_READINGS // max(len(recording.columns), 1), 1)
    return (recording.select(slice(start, start + step)) for start in range(0, len(recording), step))
