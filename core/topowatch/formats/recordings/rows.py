"""A table's checked rows, and the series that they make."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.errors import InputError
from topowatch.formats.recordings.series import number_series, settle_jitter
from topowatch.formats.recordings.spool import Series, Spool
from topowatch.formats.tables.cells import Labels, labels
from topowatch.formats.tables.layout import CUT_SHORT, Table
from topowatch.formats.tables.times import seconds
from topowatch.frames import LARGEST, Column

GROUP = "by"
PART = (
    "part{}"  # the label of a series that the writer wrote, whose frames and ids are to be left as they are
)
_PART = re.compile(PART.format("[0-9]+"))
_LARGE = 50_000_000  # cells; a block this large must be at least a tenth full


@dataclass(frozen=True, eq=False)
class Rows:
    table: Table
    t: Floats
    series: Labels
    group: Labels
    columns: Sequence[Column]
    column: Ints | None  # in the long form each row's, an index into columns; in the wide form a row has all
    values: Floats  # long: (fields, rows); wide: (fields x columns, rows)

    @classmethod
    def checked(cls, table: Table, columns: Sequence[Column], column: Ints | None, values: Floats) -> "Rows":
        t, series, group = seconds(table, "t"), labels(table, "series"), labels(table, GROUP)
        used = _used(values)
        refuse(table, used & ~(np.abs(t) < LARGEST), "t is missing or infinite; give every reading its time")
        if table.open_ended and used[-1:].any() and (np.diff(t) >= 0).all():
            sizes = np.unique(t, return_counts=True)[1][1:]  # of the frames; a run may begin inside one
            if len(sizes) > 5 and sizes[-1] < sizes[0] and (sizes[:-1] == sizes[0]).all():
                raise table.error(-1, CUT_SHORT)
        if series.names != [""]:
            refuse_empty(table, "series", used & series.rows_of(""))
        if GROUP in table.cells:
            refuse_empty(table, GROUP, used & group.rows_of(""))
        return cls(table, t, series, group, columns, column, values)

    def split(self, spool: Spool) -> dict[str, list[tuple[str, Series]]]:
        """Each group's series, with their labels; "" where the table gives none."""
        column = np.zeros(len(self.t), np.intp) if self.column is None else self.column
        used, found = _used(self.values), {}
        for code, rows in _by_code(self.group.codes, np.arange(len(self.t))):
            rows = rows[used[rows]]
            if self.series.names != [""]:
                parts = [(self.series.names[code], part) for code, part in _by_code(self.series.codes, rows)]
            else:
                series = np.zeros(len(self.t), np.intp)
                series[rows] = number_series(self.t[rows], column[rows], self.values[:, rows])
                parts = [("", part) for _, part in _by_code(series, rows)]
            if parts:
                found[self.group.names[code]] = [
                    (label, self._series(spool, part, column[part], is_part(label))) for label, part in parts
                ]
        return found

    def named(self) -> dict[str, set[Column]]:
        """Each group's columns, with those that have no reading."""
        if self.column is None:
            return {group: set(self.columns) for group in self.group.names}
        return {
            self.group.names[code]: {self.columns[at] for at in np.unique(self.column[rows]).tolist()}
            for code, rows in _by_code(self.group.codes, np.arange(len(self.t)))
        }

    def _series(self, spool: Spool, rows: Ints, column: Ints, exact: bool) -> Series:
        t, values = self.t[rows], self.values[:, rows]
        t, frame = np.unique(t if exact else settle_jitter(t, column, values), return_inverse=True)
        present = np.flatnonzero(np.bincount(column))
        if len(t) * len(present) > max(_LARGE, 10 * len(rows)):
            raise InputError(
                f"{self.table.name}: {len(rows):,} rows are spread over {len(t):,} times and "
                f"{len(present):,} nodes; give the readings of one frame the same t"
            )
        cell = np.searchsorted(present, column) * len(t) + frame
        block = np.full((len(values), len(present) * len(t)), np.nan)
        for field, cells in zip(block, values, strict=True):
            given = ~np.isnan(cells)
            # Of the writes to one cell the last is kept, so in reverse the first value stands.
            np.put(field, cell[given][::-1], cells[given][::-1])
        columns = self.columns if self.column is None else [self.columns[at] for at in present.tolist()]
        return Series.of(spool.keep(t, columns, block.reshape(-1, len(columns), len(t))))


def is_part(label: str) -> bool:
    return bool(_PART.fullmatch(label))


def refuse(table: Table, bad: Bools, cause: str) -> None:
    if bad.any():
        raise table.error(int(bad.argmax()), cause)


def refuse_empty(table: Table, column: str, empty: Bools) -> None:
    refuse(table, empty, f"{table.header[table.places[column]].strip()} is empty; fill it in on every row")


def _used(values: Floats) -> Bools:
    return np.asarray(~np.isnan(values).all(axis=0))


def _by_code(codes: Ints, rows: Ints) -> list[tuple[int, Ints]]:
    """The rows that have each code, in their own order."""
    rows = rows[np.argsort(codes[rows], kind="stable")]
    parts = np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)
    return [(int(codes[part[0]]), part) for part in parts if len(part)]
