"""What every form of table has: times, series, groups, and cells that hold readings."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.errors import InputError
from topowatch.formats.recordings.columns import Columns
from topowatch.formats.recordings.headers import GROUP, RecordingLayout, is_time_name
from topowatch.formats.recordings.series import Readings
from topowatch.formats.recordings.spool import NO_READINGS, PART
from topowatch.formats.recordings.status import (
    STATE_TEXT,
)
from topowatch.formats.tables.cells import (
    NUMBER,
    labels,
    numbers_among_text,
)
from topowatch.formats.tables.layout import CUT_SHORT, MISSING, Table
from topowatch.formats.tables.times import CALENDAR, seconds
from topowatch.frames import FLAGS, LARGEST, BadCell, Column, as_frames
from topowatch.options import Options

_FLAG_WORDS = dict.fromkeys(("true", "yes", "closed", "close"), "1")
_FLAG_WORDS |= dict.fromkeys(("false", "no", "open", "opened", "tripped"), "0")


class Rows(ABC):
    """One table's readings. A subclass knows one form of table."""

    def __init__(self, table: Table, columns: Columns, layout: RecordingLayout) -> None:
        self.table, self._columns, self._options = table, columns, columns.options
        self.series, self.group = labels(table, "series"), labels(table, GROUP)
        self.as_written = any(map(is_part, self.series.names))
        self.has_scans = False  # whether an RTU is among them, whose times are its own
        self.names: set[str] = set()  # of the fields that are here, or of the channel map's columns
        self.named: dict[str, set[Column]] = {}  # each group's columns, with those that have no reading
        self.left_out: Counter[tuple[str, str]] = Counter()  # by group and reason
        self.warning = ""
        self._found: list[tuple[Ints, Ints, Floats]] = []  # row, channel and value
        self._owner: Ints = np.zeros(len(table.cells), np.intp)
        self._read(layout)
        row, channel, value = map(np.concatenate, zip(NO_READINGS, *self._found, strict=True))
        order, used = np.argsort(row, kind="stable"), np.bincount(row, minlength=len(table.cells)) > 0
        t = self._times(used)
        if "t" not in layout.renamed and not is_time_name(table.called("t")):
            self._check_clock(t[used])
        for column, own in (("series", self.series), (GROUP, self.group)):
            if column in table.cells and (column == GROUP or own.names != [""]):
                self._refuse_empty(column, used & own.rows_of(""))
        self.readings = Readings(t, self._owner, row[order], channel[order], value[order])
        self._found = []

    @abstractmethod
    def _read(self, layout: RecordingLayout) -> None:
        """Give each reading to `_add`, and fill in `names` and `named`."""

    def _add(self, channel: Ints, values: Floats, rows: Ints | None = None) -> None:
        given = np.flatnonzero(~np.isnan(values))
        channels = np.broadcast_to(channel, values.shape)[given]
        self._found.append((given if rows is None else rows[given], channels, values[given]))

    def _cells(self, column: str, field: str, state_text: str, rows: Ints | None = None) -> Floats:
        """A column as numbers, with NaN for a historian's text. An action is its row of the payoff matrix."""
        table = self.table.taken(rows)
        if field == "action":
            codes, names = labels(table, column)
            actions = np.array([_action(text, self._options) for text in names], object)
            return self._through_model(table, column, field, actions, codes)
        values, skipped = numbers_among_text(table, column, _FLAG_WORDS if field in FLAGS else {}, state_text)
        if len(skipped):
            reason = f"their cells hold text such as {table.quoted(column, skipped[0])}"
            groups = self.group.codes[skipped if rows is None else rows[skipped]]
            self.left_out.update((self.group.names[code], reason) for code in groups.tolist())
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
        table, form = self.table, self._options.time_format
        if self.as_written and re.fullmatch(NUMBER, str(table.cells["t"].iloc[0])):
            form = "s"  # however large they are
        t = seconds(table, "t", form)
        table.refuse(used & ~(np.abs(t) < LARGEST), "t is missing or infinite; give every reading its time")
        if table.open_ended and used[-1:].any() and (np.diff(t) >= 0).all():
            sizes = np.unique(t, return_counts=True)[1][1:]  # of the frames; a run may begin inside one
            if len(sizes) > 5 and sizes[-1] < sizes[0] and (sizes[:-1] == sizes[0]).all():
                raise table.error(-1, CUT_SHORT)
        return t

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


def has_scans(columns: Iterable[Column], with_angle: Iterable[Column]) -> bool:
    """Whether some device has no angle. Where none has one or a name, the angles may be in another file."""
    phasors = {(column.node, column.device) for column in with_angle}
    return any((c.node, c.device) not in phasors and bool(phasors or c.device) for c in columns)


def _action(text: str, options: Options) -> str | int | None:
    if text in options.actions:
        return text
    if text in MISSING:
        return None
    whole = text.removesuffix(".0").removesuffix(",0")
    return int(whole) if whole.removeprefix("-").isdecimal() else text
