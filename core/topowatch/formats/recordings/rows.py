"""A table's rows as readings: long, wide, or with a tag on each row."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from topowatch.arrays import Bools, Floats, Ints
from topowatch.errors import InputError
from topowatch.formats.recordings.channel_map import ChannelMap, is_angle
from topowatch.formats.recordings.headers import GROUP, RecordingLayout, cell_name, is_time_name, own_columns
from topowatch.formats.recordings.series import Readings
from topowatch.formats.recordings.spool import PART
from topowatch.formats.recordings.status import (
    ANY_STATE_TEXT,
    STATE_TEXT,
    good_values,
    is_bad,
    status_numbers,
)
from topowatch.formats.tables.cells import Labels, alike, labels, numbers_among_text, optional_labels, text_of
from topowatch.formats.tables.layout import CUT_SHORT, MISSING, Table
from topowatch.formats.tables.times import CALENDAR, seconds
from topowatch.frames import FLAGS, LARGEST, BadCell, Column, as_frames
from topowatch.options import Options

_FLAG_WORDS = dict.fromkeys(("true", "yes", "closed", "close"), "1")
_FLAG_WORDS |= dict.fromkeys(("false", "no", "open", "opened", "tripped"), "0")


class Columns:
    """The columns of all of a recording's files, each checked and given a number when it first comes."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.numbers: dict[Column, int] = {}

    def number(self, columns: Sequence[Column]) -> Ints:
        if new := [column for column in dict.fromkeys(columns) if column not in self.numbers]:
            self.units(self.options.model.fields[0], new)
            self.numbers |= {column: number for number, column in enumerate(new, len(self.numbers))}
        return np.array([self.numbers[column] for column in columns], np.intp)

    def channels(self, numbers: Ints, name: str) -> Ints:
        model = self.options.model
        return numbers * len(model.fields) + model.fields.index(model.spellings[name])

    def units(self, name: str, columns: Sequence[Column]) -> Floats:
        """For each column, what one of the unit in this field's name is in the model's own."""
        model = self.options.model
        one = np.full(len(columns), np.nan if name in model.fields else 1.0)
        values = as_frames(self.options, 0, {name: one}, *zip(*columns, strict=True)).values
        return np.nan_to_num(values[model.fields.index(model.spellings[name]), :, 0], nan=1.0)


class Rows:
    """One table's readings.

    Under a channel map they are its raw cells, until `Conversion` has had them. The channel is then twice the
    number of the map's row for a value, and one more for a status that marks that value as bad.
    """

    def __init__(self, table: Table, columns: Columns, layout: RecordingLayout) -> None:
        self.table, self._columns, self._options = table, columns, columns.options
        self.series, self.group = labels(table, "series"), labels(table, GROUP)
        self.as_written = any(map(is_part, self.series.names))
        self.has_scans = False  # whether an RTU is among them, whose times are its own
        self.is_mapped = "node" not in table.cells and self._options.channels is not None
        self.names: set[str] = set()  # of the fields that are here, or of the channel map's columns
        self.named: dict[str, set[Column]] = {}  # each group's columns, with those that have no reading
        self.left_out: Counter[tuple[str, str]] = Counter()  # by group and reason
        self.warning = ""
        self._found: list[tuple[Ints, Ints, Floats]] = []  # row, channel and value
        self._owner = np.zeros(len(table.cells), np.intp)
        if "node" in table.cells:
            self._read_long()
        elif self.is_mapped:
            self._read_mapped(self._options.channels, layout.file)
        else:
            self._read_wide()
        nothing = np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
        row, channel, value = map(np.concatenate, zip(nothing, *self._found, strict=True))
        order, used = np.argsort(row, kind="stable"), np.bincount(row, minlength=len(table.cells)) > 0
        t = self._times(used)
        if "t" not in layout.renamed and not is_time_name(table.called("t")):
            self._check_clock(t[used])
        for column, own in (("series", self.series), (GROUP, self.group)):
            if column in table.cells and (column == GROUP or own.names != [""]):
                self._refuse_empty(column, used & own.rows_of(""))
        self.readings = Readings(t, self._owner, row[order], channel[order], value[order])
        self._found = []

    def check_spelling(self) -> None:
        """Ids that look alike and never share a time are probably one node, whose readings would be split."""
        node, t = labels(self.table, "node"), self.readings.t
        for pair in () if self.as_written else alike(node.names):
            if not np.isin(t[node.rows_of(pair[0])], t[node.rows_of(pair[1])]).any():
                rarer, usual = sorted(pair, key=lambda spelling: node.rows_of(spelling).sum())
                cause = f"node {rarer!a} looks like {usual!a}; spell each id one way"
                self.table.refuse(node.rows_of(rarer), cause)

    def _read_long(self) -> None:
        table, optional = self.table, labels if self.as_written else optional_labels
        keys = labels(table, "node"), optional(table, "branch"), optional(table, "device")
        sizes = [len(key.names) for key in keys]
        self._owner, distinct = pd.factorize(np.ravel_multi_index([key.codes for key in keys], sizes))
        ids = (
            np.array(k.names, object)[at]
            for k, at in zip(keys, np.unravel_index(distinct, sizes), strict=True)
        )
        columns = [Column(n, b or None, None if d in ("", n) else d) for n, b, d in zip(*ids, strict=True)]
        number, named = np.zeros(len(columns), np.intp), [at for at, c in enumerate(columns) if c.node]
        try:
            number[named] = self._columns.number([columns[at] for at in named])
        except InputError as together:
            for at in named:
                try:
                    self._columns.number([columns[at]])
                except InputError as error:
                    table.refuse(self._owner == at, str(error))
            raise InputError(f"{table.name}: {together}") from None
        for code, group in enumerate(self.group.names):
            owners = np.flatnonzero(np.bincount(self._owner[self.group.codes == code]))
            self.named[group] = {columns[at] for at in owners.tolist() if columns[at].node}

        with_angle: list[Column] = []
        for name in (name for name in self._options.model.spellings if name in table.cells):
            self.names.add(field := self._options.model.spellings[name])
            values = self._checked(name, field)
            self._refuse_empty("node", ~np.isnan(values) & keys[0].rows_of(""))
            used = np.flatnonzero(np.bincount(self._owner[~np.isnan(values)]))
            with_angle += [columns[at] for at in used.tolist()] if is_angle(name) else []
            if name != field and len(used):
                unit = np.ones(len(columns))
                try:
                    unit[used] = self._columns.units(name, [columns[at] for at in used.tolist()])
                except InputError as error:
                    raise InputError(f"{table.name}: {error}") from None
                values = values * unit[self._owner]
            self._add(self._columns.channels(number, name)[self._owner], values)
        self.has_scans = self._options.model.electrical and _has_scans(
            [columns[at] for at in named], with_angle
        )

    def _read_wide(self) -> None:
        """A column is a node, but `x1_held` beside `x1` is that node's field `held`."""
        table, model, names = self.table, self._options.model, own_columns(self.table)
        headers = [text_of(table, table.header[table.places[name]]) for name in names]
        nodes, fields = list(headers), [model.fields[0]] * len(names)
        for at, header in enumerate(headers):
            if (
                (own := re.fullmatch(r"(.+)[._ ](\w+)", header))
                and own[2] in model.optional
                and own[1] in headers
            ):
                nodes[at], fields[at] = own.groups()
        try:
            numbers = self._columns.number(columns := [Column(node) for node in nodes])
        except InputError as error:
            raise InputError(f"{table.name}, the header: {error}") from None
        self.names, self.named = set(fields), {group: set(columns) for group in self.group.names}
        for name, number, field in zip(names, numbers, fields, strict=True):
            self._add(self._columns.channels(number, field), self._checked(name, field))

    def _read_mapped(self, channels: ChannelMap, file: str) -> None:
        """A name in the map is a column of the table, or else a tag, with its cells under `value`."""
        table, everywhere = self.table, np.arange(len(self.table.cells))
        self._owner, tags = labels(table, "tag") if "tag" in table.cells else Labels(self._owner, [])
        rows_of = {
            tags[code]: rows
            for code, rows in pd.Series(everywhere).groupby(self._owner).indices.items()
            if tags
        }
        headers = [table.called(name) for name in own_columns(table)]
        located = channels.locate([*headers, *tags], file)
        only_status = not any(own for own, _ in located)
        # The map's rows, by how their cells are read, so that many tags are read in a few steps.
        values: dict[tuple[str, str], list[tuple[int, Ints]]] = {}
        states: dict[tuple[str, tuple[str, ...]], list[tuple[int, Ints]]] = {}
        for at, (channel, (own, status)) in enumerate(zip(channels.channels, located, strict=True)):
            rows = everywhere if own is None else rows_of.get(own, everywhere)
            if own is not None:
                self.names.add(channel.column)
                kind = channel.field if channel.field in ("action", *FLAGS) else ""
                values.setdefault(("value" if own in rows_of else cell_name(own), kind), []).append(
                    (2 * at, rows)
                )
            # Every device's file may have a STAT of its own, which says nothing of the other files.
            elsewhere = ":" in channel.status or status in rows_of or only_status
            if status is not None and (own is not None or elsewhere):
                self.names.add(channel.status)
                column, rows = ("value", rows_of[status]) if status in rows_of else (cell_name(status), rows)
            elif own is not None and "quality" in table.cells and not channel.status:
                column = "quality"
            else:
                continue
            states.setdefault((column, good_values(channel.status, channel.good)), []).append(
                (2 * at + 1, rows)
            )
        for (column, kind), members in values.items():
            rows, channel = _together(members)
            self._add(channel, self._cells(column, kind, ANY_STATE_TEXT, rows), rows)
        for (column, good), members in states.items():
            rows, channel = _together(members)
            status = status_numbers(replace(table, cells=table.cells[[column]].iloc[rows]), column, good)
            self._add(channel, np.where(is_bad(status, good), status, np.nan), rows)
        self.named = {group: set(channels.targets) for group in self.group.names}
        with_angle = [channel.target for channel in channels.channels if is_angle(channel.field)]
        self.has_scans = self._options.model.electrical and _has_scans(channels.targets, with_angle)

    def _add(self, channel: Ints, values: Floats, rows: Ints | None = None) -> None:
        given = np.flatnonzero(~np.isnan(values))
        channels = np.broadcast_to(channel, values.shape)[given]
        self._found.append((given if rows is None else rows[given], channels, values[given]))

    def _cells(self, column: str, field: str, state_text: str, rows: Ints | slice = slice(None)) -> Floats:
        """A column as numbers, with NaN for a historian's text. An action is its row of the payoff matrix."""
        table = replace(self.table, cells=self.table.cells[[column]].iloc[rows])
        if field == "action":
            codes, names = labels(table, column)
            actions = np.array([_action(text, self._options) for text in names], object)
            return self._through_model(table, column, field, actions, codes)
        values, skipped = numbers_among_text(table, column, _FLAG_WORDS if field in FLAGS else {}, state_text)
        if len(skipped):
            reason = (
                f"their cells hold text such as {str(table.cells[column].iloc[skipped[0]]).strip()[:40]!r}"
            )
            self.left_out.update((self.group.names[code], reason) for code in self.group.codes[rows][skipped])
        return values

    def _checked(self, column: str, field: str) -> Floats:
        values = self._cells(column, field, STATE_TEXT)
        if field == "action":
            return values
        return self._through_model(self.table, column, field, values, np.arange(len(values)))

    def _through_model(self, table: Table, column: str, field: str, cells: Floats, codes: Ints) -> Floats:
        options = replace(self._options, network=None)
        try:  # each cell as a frame of one node, whichever it is
            frames = as_frames(options, None, {field: cells[:, None]})
        except BadCell as bad:
            raise table.error(int((codes == bad.frame).argmax()), f"{column} {bad.cause}") from None
        return frames.values[options.model.fields.index(field), 0, codes]

    def _times(self, used: Bools) -> Floats:
        table = self.table
        t = seconds(
            table, "t", self._options.time_format or ("s" if self.as_written and self._in_seconds else None)
        )
        table.refuse(used & ~(np.abs(t) < LARGEST), "t is missing or infinite; give every reading its time")
        if table.open_ended and used[-1:].any() and (np.diff(t) >= 0).all():
            sizes = np.unique(t, return_counts=True)[1][1:]  # of the frames; a run may begin inside one
            if len(sizes) > 5 and sizes[-1] < sizes[0] and (sizes[:-1] == sizes[0]).all():
                raise table.error(-1, CUT_SHORT)
        return t

    @property
    def _in_seconds(self) -> bool:
        """Whether the times begin as the writer's do, which are seconds however large they are."""
        return ":" not in (first := str(self.table.cells["t"].iloc[0])) and "-" not in first[1:]

    def _check_clock(self, t: Floats) -> None:
        """A first column with some other name may well be a series, such as a biomass that only grows."""
        steps, called = np.diff(np.unique(t)), self.table.called("t")
        if len(steps) < 2 or CALENDAR[0] < t[0] < CALENDAR[1] or ":" in str(self.table.cells["t"].iloc[0]):
            return
        advice = "add a time column, or say which it is with columns t=NAME"
        if np.mean(np.abs(steps / np.median(steps) - 1) < 0.05) < 0.8:
            raise InputError(
                f"{self.table.name}: the first column, {called!r}, does not look like time; {advice}"
            )
        self.warning = f"the first column, {called!r}, was taken for the time; if it is not, {advice}"

    def _refuse_empty(self, column: str, empty: Bools) -> None:
        self.table.refuse(empty, f"{self.table.called(column)} is empty; fill it in on every row")


def is_part(label: str) -> bool:
    return bool(re.fullmatch(PART.format("[0-9]+"), label))


def _has_scans(columns: Iterable[Column], with_angle: Iterable[Column]) -> bool:
    """Whether some device has no angle. Where none has one or a name, the angles may be in another file."""
    phasors = {(column.node, column.device) for column in with_angle}
    return any((c.node, c.device) not in phasors and bool(phasors or c.device) for c in columns)


def _together(members: Sequence[tuple[int, Ints]]) -> tuple[Ints, Ints]:
    """The rows of several channels, and each one's channel."""
    channels, rows = zip(*members, strict=True)
    return np.concatenate(rows), np.repeat(channels, list(map(len, rows)))


def _action(text: str, options: Options) -> str | int | None:
    if text in options.actions:
        return text
    if text in MISSING:
        return None
    whole = text.removesuffix(".0").removesuffix(",0")
    return int(whole) if whole.removeprefix("-").isdecimal() else text
