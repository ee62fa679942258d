"""The wide form: one row for each time, and a column for each node or for each channel of a map."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.errors import InputError
from topowatch.formats.recordings.channels import ChannelMap
from topowatch.formats.recordings.long_csv import checked_cells
from topowatch.formats.recordings.rows import Rows, refuse
from topowatch.formats.recordings.spool import Series, Spool
from topowatch.formats.tables.cells import flags, numbers, text_of
from topowatch.formats.tables.headers import cell_name, is_time_name, own_columns
from topowatch.formats.tables.layout import Table
from topowatch.frames import LARGEST, Column, as_frames
from topowatch.options import Options

_BLOCK = 1 << 19  # cells


def node_rows(table: Table, options: Options, renamed: bool) -> Rows:
    names = own_columns(table)
    nodes = [text_of(table, table.header[table.places[name]]) for name in names]
    try:
        columns = as_frames(options, 0, {options.model.fields[0]: np.zeros(len(nodes))}, nodes).columns
    except InputError as error:
        raise InputError(f"{table.name}, the header: {error}") from None
    return _checked(table, columns, np.array([_finite(table, name) for name in names]), renamed)


def channel_rows(
    table: Table, options: Options, channels: ChannelMap, renamed: bool
) -> tuple[Rows, set[str]]:
    """Each channel's cells, and its status if they are in another file. Also the map's columns found here."""
    located = channels.locate(
        [table.header[table.places[name]].strip() for name in own_columns(table)], table.name
    )
    states = {name: flags(table, cell_name(name)) for _, name in located if name is not None}
    found: set[str] = set()
    cells: dict[Column, Floats] = {}
    for row, (channel, (own, status)) in enumerate(zip(channels.channels, located, strict=True)):
        if own is not None:
            bad = np.zeros(len(table.cells), bool) if status is None else states[status]
            cells[_raw(row)] = _good_cells(table, cell_name(own), bad, options, channel.field)
            found |= {channel.column, "" if status is None else channel.status}
        elif status is not None and _apart(channel.status, located):
            cells[_raw(row, "status")] = states[status].astype(float)
            found.add(channel.status)
    values = np.array(list(cells.values())).reshape(len(cells), len(table.cells))
    return _checked(table, list(cells), values, renamed), found


def mapped(series: Series, options: Options, channels: ChannelMap, spool: Spool) -> Series:
    """The frames of joined `channel_rows`: the phases of one reading may have come in several files."""
    count = len(channels.channels)
    raw = [_raw(row, kind) for kind in (None, "status") for row in range(count)]
    place, pieces = {column: index for index, column in enumerate(raw)}, []
    for t in np.array_split(series.t, min(len(series.t), 1 + len(series.t) * count // _BLOCK)):
        values, status = series.read(t, 1, place).reshape(2, count, len(t))
        actions = None
        if options.actions:
            known = (values >= 0) & (values < len(options.actions))
            actions = np.array([*options.actions, None], object)[np.where(known, values, -1).astype(int)]
        try:
            frames = as_frames(options, t, *channels.combine(values, status, actions))
        except InputError as error:
            raise InputError(f"{channels.name}: {error}") from None
        if not np.isnan(frames.values).all():
            pieces.append(spool.keep(t, frames.columns, frames.values))
    return Series(series.t, tuple(pieces))


def _raw(row: int, kind: str | None = None) -> Column:
    return Column(str(row), kind)


def _apart(status: str, located: list[tuple[str | None, str | None]]) -> bool:
    """Whether a status here is meant for a column elsewhere: every device's file may have its own STAT."""
    return ":" in status or not any(own for own, _ in located)


def _good_cells(table: Table, name: str, bad: Bools, options: Options, field: str) -> Floats:
    if bad.any() and table.cells[name].dtype.kind not in "fiu":  # a historian may write words for a bad value
        table = replace(table, cells=table.cells[[name]].mask(bad[:, None]))
    if field == "action":
        return np.where(bad, np.nan, checked_cells(table, name, options, field))
    return _finite(table, name, bad)


def _finite(table: Table, name: str, flagged: Bools | bool = False) -> Floats:
    values = np.where(flagged, np.nan, numbers(table, name))
    if (bad := np.abs(values) > LARGEST).any():
        refuse(table, bad, f"{name} is {values[bad][0]:g}; give a finite number, or leave the cell empty")
    return values


def _checked(table: Table, columns: Sequence[Column], values: Floats, renamed: bool) -> Rows:
    rows, called = Rows.checked(table, columns, None, values), table.header[table.places["t"]]
    if not renamed and not is_time_name(called) and len(t := rows.t[~np.isnan(rows.t)]) > 2:
        steps = np.diff(np.unique(t))
        even = len(steps) > 0 and np.mean(np.abs(steps / np.median(steps) - 1) < 0.25) > 0.8
        if not even and (np.diff(t) <= 0).any():
            raise InputError(
                f"{table.name}: the first column, {called.strip()!r}, does not look like time; "
                "add a time column, or say which it is with columns t=NAME"
            )
    return rows
