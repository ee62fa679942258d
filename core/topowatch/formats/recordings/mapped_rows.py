"""Tables that are read through a channel map.

One file may hold another's status or phases, so the cells are kept raw until the files have been joined.
A raw channel is twice the number of the map's row for a value, and one more for a status that marks the
value as bad.
"""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from topowatch.arrays import Floats, Ints
from topowatch.errors import InputError
from topowatch.formats.recordings.channel_map import ANGLE_OF, FIELDS, ChannelMap, is_angle
from topowatch.formats.recordings.columns import Columns
from topowatch.formats.recordings.headers import RecordingLayout, cell_name, own_columns
from topowatch.formats.recordings.joining import Labelled
from topowatch.formats.recordings.rows import Rows, has_scans
from topowatch.formats.recordings.spool import Series, Spool
from topowatch.formats.recordings.status import (
    ANY_STATE_TEXT,
    good_values,
    is_bad,
    may_mean_good,
    status_numbers,
)
from topowatch.formats.tables.cells import labels
from topowatch.formats.tables.layout import blamed_on
from topowatch.frames import FLAGS, LARGEST, RANGES

_HOW = "in the channel map's column `good`"


class MappedRows(Rows):
    """A name in the map is a column of the table, or else a tag, whose cells are in the column `value`."""

    def _read(self, layout: RecordingLayout) -> None:
        table, channels = self.table, self._options.channels
        everywhere: Ints = np.arange(len(table.cells))
        rows_of: dict[str, Ints] = {}
        if tagged := "tag" in table.cells:
            self._owner, tags = labels(table, "tag")
            rows_of = {
                tags[at]: rows for at, rows in pd.Series(everywhere).groupby(self._owner).indices.items()
            }
        located = channels.locate([*map(table.called, own_columns(table)), *rows_of], layout.file)
        only_status = not any(own for own, _ in located)

        def find(name: str, rows: Ints) -> tuple[str, Ints]:
            return ("value", rows_of[name]) if name in rows_of else (cell_name(name), rows)

        # The raw channels and their rows, by how the cells are read, so that many tags take few steps.
        values: dict[tuple[str, str], dict[int, Ints]] = defaultdict(dict)
        states: dict[tuple[str, tuple[str, ...]], dict[int, Ints]] = defaultdict(dict)
        for at, (channel, (own, status)) in enumerate(zip(channels.channels, located, strict=True)):
            rows, good = everywhere, good_values(channel.status, channel.good)
            if own is not None:
                self.names.add(channel.column)
                column, rows = find(own, rows)
                values[column, channel.field if channel.field in ("action", *FLAGS) else ""][2 * at] = rows
                if "quality" in table.cells and not channel.status:
                    states["quality", good][2 * at + 1] = rows
            # Every device's file may have a STAT of its own, which says nothing of the other files.
            if status is not None and (own or only_status or ":" in channel.status or status in rows_of):
                self.names.add(channel.status)
                column, rows = find(status, rows)
                states[column, good][2 * at + 1] = rows
        for (column, kind), members in values.items():
            raw, rows = _together(members)
            cells = self._cells(column, kind, ANY_STATE_TEXT, rows if tagged else None)
            self._add(raw, cells if tagged else cells[rows], rows)
        for (column, good), members in states.items():
            raw, rows = _together(members)
            status = status_numbers(table.taken(rows if tagged else None), column, good)
            status = np.where(is_bad(status, good), status, np.nan)
            self._add(raw, status if tagged else status[rows], rows)
        self.named = {group: set(channels.targets) for group in self.group.names}
        with_angle = (channel.target for channel in channels.channels if is_angle(channel.field))
        self.has_scans = self._options.model.electrical and has_scans(channels.targets, with_angle)


def _together(members: dict[int, Ints]) -> tuple[Ints, Ints]:
    return np.repeat(list(members), list(map(len, members.values()))), np.concatenate(list(members.values()))


class Conversion:
    """From raw cells to readings."""

    def __init__(self, channels: ChannelMap, columns: Columns, spool: Spool) -> None:
        self._map, self._columns, self._spool = channels, columns, spool
        rows = channels.channels
        with blamed_on(channels.name):
            numbers = columns.number([channel.target for channel in rows])
        self._channel = np.array([columns.channels(n, c.field) for n, c in zip(numbers, rows, strict=True)])
        self._low, self._high = np.array([RANGES.get(c.field, (-LARGEST, LARGEST)) for c in rows]).T
        self._is_flag = np.array([FIELDS[channel.field] in FLAGS for channel in rows])
        self._is_size = np.array([FIELDS[channel.field] in ANGLE_OF for channel in rows])
        self._unit = np.full(len(rows), np.nan)  # found at a row's first reading, as a bus may lack its base

    def convert(self, joined: Labelled, left_out: Counter[str]) -> Labelled:
        """What is left out is added to `left_out`."""
        flagged: Counter[tuple[int, float]] = Counter()  # readings, by the map's row and their status
        converted, total = [], 0
        for label, series in joined:
            parts = []
            for batch in series.batches():
                frame, row, cell = self._unflagged(*series.read(batch), flagged)
                total += len(row)
                self._refuse_waveforms(row, cell)
                frame, row, value = self._checked(
                    series.t[batch], *self._map.convert(frame, row, cell), left_out
                )
                if len(row):
                    frames, frame = np.unique(frame, return_inverse=True)
                    value = value * self._units(row)
                    parts.append(self._spool.keep(series.t[batch][frames], frame, self._channel[row], value))
            if parts:
                t = np.concatenate([part.t for part in parts])
                converted.append((label, Series(t, tuple(part.pieces[0] for part in parts), series.exact)))
        self._account(flagged, total, left_out)
        if joined and not converted:
            reasons = "; ".join(f"{count:,} because {reason}" for reason, count in left_out.items())
            raise InputError(f"no reading is left to use ({reasons}); check {self._map.name}")
        return converted

    def _unflagged(
        self, frame: Ints, channel: Ints, cell: Floats, flagged: Counter[tuple[int, float]]
    ) -> tuple[Ints, Ints, Floats]:
        row, is_status = channel // 2, channel % 2 == 1
        key = frame * len(self._unit) + row
        bad = ~is_status & np.isin(key, key[is_status])
        keys, first = np.unique(key[is_status], return_index=True)
        status = cell[is_status][first[keys.searchsorted(key[bad])]]
        flagged.update(zip(row[bad].tolist(), status.tolist(), strict=True))
        kept = ~is_status & ~bad
        return frame[kept], row[kept], cell[kept]

    def _refuse_waveforms(self, row: Ints, cell: Floats) -> None:
        """A fault recorder's samples of a sine wave have a mean near 0, and change sign only now and then."""
        negative = np.bincount(row, cell < 0, len(self._unit)) / np.bincount(row, None, len(self._unit)).clip(
            32
        )
        for at in np.flatnonzero(self._is_size & (np.abs(negative - 0.5) < 0.1)):
            wave = cell[row == at]
            if wave[1:] @ wave[:-1] > 0.7 * wave @ wave and abs(wave.mean()) < 0.2 * wave.std():
                raise InputError(
                    f"{self._map.name}: column {self._map.channels[at].column!r} swings to both sides of "
                    "zero, so it is a waveform and no magnitude; export the record's phasors"
                )

    def _checked(
        self, t: Floats, frame: Ints, row: Ints, value: Floats, left_out: Counter[str]
    ) -> tuple[Ints, Ints, Floats]:
        for at in np.flatnonzero(~((value >= self._low[row]) & (value <= self._high[row]))):
            raise InputError(
                f"{self._map.name}: column {self._map.channels[row[at]].column!r} gives {value[at]:g} at "
                f"t={t[frame[at]]:.15g}; give a number from {self._low[row[at]]:g} to {self._high[row[at]]:g}"
            )
        # A double-point status has two more states, for a breaker that is moving or faulty.
        kept = ~self._is_flag[row] | (value == 0) | (value == 1)
        left_out["a breaker's status was neither 1 nor 0 after the map's scale and offset"] += int(
            (~kept).sum()
        )
        return frame[kept], row[kept], value[kept]

    def _units(self, row: Ints) -> Floats:
        rows, new = self._map.channels, np.unique(row[np.isnan(self._unit[row])]).tolist()
        for name in {rows[at].field for at in new}:
            own = [at for at in new if rows[at].field == name]
            targets = list(dict.fromkeys(rows[at].target for at in own))
            with blamed_on(self._map.name):
                unit = dict(zip(targets, self._columns.units(name, targets), strict=True))
            self._unit[own] = [unit[rows[at].target] for at in own]
        return self._unit[row]

    def _account(self, flagged: Counter[tuple[int, float]], kept: int, left_out: Counter[str]) -> None:
        """Refuse a status that rejects most readings with a code that may as well mean good."""
        doubtful: Counter[tuple[str, float]] = Counter()
        for (row, status), count in flagged.items():
            channel = self._map.channels[row]
            column = f"column {channel.status!r}" if channel.status else "the quality column"
            if may_mean_good(status) and not channel.good:
                doubtful[column, status] += count
                reason = f"of a status such as {status:g} in {column} (if that means good, say so {_HOW})"
            else:
                reason = f"they are marked as bad by a status such as {column}"
            left_out[reason] += count
        if 2 * doubtful.total() > kept + flagged.total():
            column, status = doubtful.most_common(1)[0][0]
            raise InputError(
                f"{self._map.name}: the status in {column} is mostly {status:g}, which would leave out "
                f"{doubtful.total():,} of {kept + flagged.total():,} readings; if {status:g} means good, "
                f"write {status:g} {_HOW}, and if it means bad, write 0 there"
            )
