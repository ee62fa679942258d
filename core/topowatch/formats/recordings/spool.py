"""Readings that wait in a temporary file once they outgrow a little memory, and come back as frames."""

import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.errors import InputError
from topowatch.formats.tables.cells import column_order
from topowatch.frames import Column, Frames

_IN_MEMORY = 32 << 20  # bytes


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, t: Floats, columns: Sequence[Column], values: Floats) -> "Piece":
        """`values` is (fields, columns, frames). Only the channels that have a reading take room."""
        field, column = np.nonzero(~np.isnan(values).all(axis=2))
        try:
            start = self._file.seek(0, 2)
            self._file.write(values[field, column].T.tobytes())
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot keep the recording in {tempfile.gettempdir()}: {error.strerror}; "
                "make room there, or set TMPDIR to another folder"
            ) from None
        return Piece(t, tuple(columns), field, column, self, start)

    def fetch(self, start: int, frames: int, channels: int) -> Floats:
        self._file.seek(start)
        return np.frombuffer(self._file.read(8 * frames * channels)).reshape(frames, channels)


@dataclass(frozen=True, eq=False)
class Piece:
    t: Floats  # increasing
    columns: tuple[Column, ...]
    field: Ints  # per channel
    column: Ints  # per channel
    spool: Spool
    start: int

    def fill(self, values: Floats, t: Floats, place: Mapping[Column, int]) -> None:
        """Put its readings at the times `t` into the gaps of (fields, `place`, t) values."""
        first, last = int(self.t.searchsorted(t[0])), int(self.t.searchsorted(t[-1], "right"))
        if first == last:
            return
        column = np.array([place.get(column, -1) for column in self.columns])[self.column]
        frame = t.searchsorted(self.t[first:last])
        channels, frames = column >= 0, t[frame] == self.t[first:last]
        if channels.any():
            kept = self.spool.fetch(self.start + 8 * first * len(column), last - first, len(column))
            cells = self.field[channels, None], column[channels, None], frame[frames]
            held = values[cells]
            values[cells] = np.where(np.isnan(held), kept[frames][:, channels].T, held)


@dataclass(frozen=True, eq=False)
class Series:
    """Pieces on one time axis. Where they overlap, the first value stands."""

    t: Floats
    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, piece: Piece) -> "Series":
        return cls(piece.t, (piece,))

    def read(self, t: Floats, fields: int, place: Mapping[Column, int]) -> Floats:
        values = np.full((fields, len(place), len(t)), np.nan)
        for piece in self.pieces:
            if piece.t[0] <= t[-1] and t[0] <= piece.t[-1]:
                piece.fill(values, t, place)
        return values

    def moved(self, t: Floats) -> "Series":
        """The same frames, at other times."""
        if np.array_equal(t, self.t):
            return self
        return Series(t, tuple(replace(piece, t=t[self.t.searchsorted(piece.t)]) for piece in self.pieces))


class Recording:
    """Like `Frames`, but its values are fetched when frames are selected."""

    def __init__(self, parts: Sequence[Series], fields: int, columns: Iterable[Column] = ()) -> None:
        self._parts, self._fields = parts, fields
        self.t: Floats = np.concatenate([np.empty(0), *(part.t for part in parts)])
        self.series: Ints = np.repeat(np.arange(len(parts)), [len(part.t) for part in parts])
        found = {column for part in parts for piece in part.pieces for column in piece.columns}
        self.columns = tuple(sorted(found.union(columns), key=column_order))
        self._place = {column: index for index, column in enumerate(self.columns)}

    def __len__(self) -> int:
        return len(self.t)

    def select(self, frames: slice | Ints) -> Frames:
        t, series = self.t[frames], self.series[frames]
        blocks = [
            self._parts[number].read(t[series == number], self._fields, self._place)
            for number in np.unique(series).tolist()
        ] or [np.empty((self._fields, len(self.columns), 0))]
        return Frames(
            t, series, self.columns, blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=2)
        )
