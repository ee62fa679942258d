"""Readings that wait in a temporary file once they outgrow a little memory, and come back as frames.

Only readings take room, so devices that each have times of their own cost no more than those in step.
A channel is a column's number times the model's count of fields, plus the field's number.
"""

import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.errors import InputError
from topowatch.formats.tables.cells import natural_order
from topowatch.frames import Column, Frames
from topowatch.posterior import Caveat

PART = "part{}"  # the label of a series that the writer wrote, whose times and ids are to stay as they are
NO_READINGS: tuple[Ints, Ints, Floats] = np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
_IN_MEMORY = 32 << 20  # bytes
_BATCH = 1 << 17  # readings
_READING = np.dtype([("channel", "<i4"), ("value", "<f8")])


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, t: Floats, frame: Ints, channel: Ints, value: Floats, *, exact: bool = False) -> "Series":
        """`t` increases, and `frame` gives each reading's place in it."""
        readings = np.empty(len(frame), _READING)
        order = np.argsort(frame, kind="stable")
        readings["channel"], readings["value"] = channel[order], value[order]
        try:
            start = self._file.seek(0, 2) // _READING.itemsize
            self._file.write(readings.tobytes())
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot keep the recording in {tempfile.gettempdir()}: {error.strerror}; "
                "make room there, or set TMPDIR to another folder"
            ) from None
        starts = start + np.r_[0, np.bincount(frame, minlength=len(t)).cumsum()]
        return Series(t, (Piece(t, starts, range(channel.min(), channel.max() + 1), self),), exact)

    def fetch(self, start: int, stop: int) -> tuple[Ints, Floats]:
        self._file.seek(start * _READING.itemsize)
        readings = np.frombuffer(self._file.read((stop - start) * _READING.itemsize), _READING)
        return readings["channel"], readings["value"]


@dataclass(frozen=True, eq=False)
class Piece:
    t: Floats  # increasing
    starts: Ints  # in the spool, of each frame's readings and of what follows the last
    channels: range
    spool: Spool


@dataclass(frozen=True, eq=False)
class Series:
    """Pieces on one time axis. Where they overlap, the first value stands."""

    t: Floats
    pieces: tuple[Piece, ...]
    exact: bool = False  # whether its times are never moved to meet another file's

    def read(self, frames: slice, channels: range = range(1 << 31)) -> tuple[Ints, Ints, Floats]:
        """The frame (from 0), channel and value of each reading, in the pieces that may hold `channels`."""
        t, found = self.t[frames], [NO_READINGS]
        for piece in self.pieces if len(t) else ():
            wanted = piece.channels.start < channels.stop and channels.start < piece.channels.stop
            if wanted and piece.t[0] <= t[-1] and t[0] <= piece.t[-1]:
                first, stop = piece.t.searchsorted(t[0]), piece.t.searchsorted(t[-1], "right")
                frame = t.searchsorted(piece.t[first:stop]).repeat(np.diff(piece.starts[first : stop + 1]))
                found.append((frame, *piece.spool.fetch(piece.starts[first], piece.starts[stop])))
        frame, channel, value = map(np.concatenate, zip(*found, strict=True))
        return frame, channel, value

    def batches(self) -> Iterator[slice]:
        """Runs of frames whose readings fit in memory."""
        readings = sum(int(piece.starts[-1] - piece.starts[0]) for piece in self.pieces)
        step = max(_BATCH * len(self.t) // readings, 1)
        return (slice(start, min(start + step, len(self.t))) for start in range(0, len(self.t), step))

    def moved(self, t: Floats) -> "Series":
        """The same frames, at other times."""
        if np.array_equal(t, self.t):
            return self
        return Series(t, tuple(replace(piece, t=t[self.t.searchsorted(piece.t)]) for piece in self.pieces))


class Recording:
    """Like `Frames`, but its values are fetched when frames are selected."""

    def __init__(self, parts: Sequence[Series], fields: int, columns: Mapping[Column, int]) -> None:
        """`columns` gives each column's number in the channels."""
        self._parts, self._fields = parts, fields
        self._starts = np.cumsum([0, *(len(part.t) for part in parts)])
        self.t: Floats = np.concatenate([np.empty(0), *(part.t for part in parts)])
        self.series: Ints = np.repeat(np.arange(len(parts)), np.diff(self._starts))
        self.columns = tuple(sorted(columns, key=column_order))
        self._place = np.zeros(max(columns.values()) + 1, np.intp)
        self._place[[columns[column] for column in self.columns]] = range(len(columns))
        self.left_out: Counter[str] = Counter()  # readings, by the reason in words
        self.warnings: list[Caveat] = []  # of what was assumed in reading it

    def __len__(self) -> int:
        return len(self.t)

    def select(self, frames: slice | Ints) -> Frames:
        frame, column, field, value = self._readings(frames)
        values = np.full((self._fields, len(self.columns), len(self.t[frames])), np.nan)
        values[field, column, frame] = value
        return Frames(self.t[frames], self.series[frames], self.columns, values)

    def rows(self, frames: slice | Ints) -> tuple[Ints, Ints, Floats]:
        """The frame (from 0) and the column of each row that has a reading, in order, and (fields, rows)."""
        frame, column, field, value = self._readings(frames)
        keys, row = np.unique(frame * len(self.columns) + column, return_inverse=True)
        values = np.full((self._fields, len(keys)), np.nan)
        values[field, row] = value
        return keys // len(self.columns), keys % len(self.columns), values

    def batches(self) -> Iterator[slice]:
        """Runs of frames whose `rows` fit in memory."""
        for start, part in zip(self._starts.tolist(), self._parts, strict=False):
            yield from (slice(start + batch.start, start + batch.stop) for batch in part.batches())

    def _readings(self, frames: slice | Ints) -> tuple[Ints, Ints, Ints, Floats]:
        """Last first, so that of several writes to one cell the first value stands."""
        index = np.arange(*frames.indices(len(self))) if isinstance(frames, slice) else np.asarray(frames)
        found = [NO_READINGS]
        for number in np.unique(self.series[index]).tolist():
            places = np.flatnonzero(self.series[index] == number)
            own = index[places] - self._starts[number]
            frame, channel, value = self._parts[number].read(slice(own.min(), own.max() + 1))
            place = np.full(np.ptp(own) + 1, -1)
            place[own - own.min()] = places
            kept = place[frame] >= 0 if len(own) < len(place) else slice(None)
            found.append((place[frame[kept]], channel[kept], value[kept]))
        frame, channel, value = (np.concatenate(parts)[::-1] for parts in zip(*found, strict=True))
        return frame, self._place[channel // self._fields], channel % self._fields, value


def column_order(column: Column) -> list[Any]:
    return [natural_order(name or "") for name in column]
