"""The forms of table that need no channel map."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from topowatch.arrays import Bools, Ints
from topowatch.errors import InputError
from topowatch.formats.recordings.channel_map import is_angle
from topowatch.formats.recordings.headers import RecordingLayout, own_columns
from topowatch.formats.recordings.rows import Rows, has_scans
from topowatch.formats.tables.cells import alike, labels, optional_labels, text_of
from topowatch.formats.tables.layout import blamed_on
from topowatch.frames import Column


class LongRows(Rows):
    """A row for each time and column."""

    def check_spelling(self) -> None:
        """Ids that look alike and never share a time are probably one node, whose readings would be split."""
        node, t = labels(self.table, "node"), self.readings.t
        for pair in () if self.as_written else alike(node.names):
            if not np.isin(t[node.rows_of(pair[0])], t[node.rows_of(pair[1])]).any():
                rarer, usual = sorted(pair, key=lambda spelling: node.rows_of(spelling).sum())
                cause = f"node {rarer!a} looks like {usual!a}; spell each id one way"
                self.table.refuse(node.rows_of(rarer), cause)

    def _read(self, layout: RecordingLayout) -> None:
        table, model, columns = self.table, self._options.model, self._find_columns()
        number, no_node = self._numbers(columns), np.array([not column.node for column in columns], bool)
        for code, group in enumerate(self.group.names):
            self.named[group] = {c for c in self._among(columns, self.group.codes == code).values() if c.node}
        with_angle: list[Column] = []
        for name in (name for name in model.spellings if name in table.cells):
            self.names.add(field := model.spellings[name])
            values, unit = self._checked(name, field), np.ones(len(columns))
            self._refuse_empty("node", ~np.isnan(values) & no_node[self._owner])
            used = self._among(columns, ~np.isnan(values))
            with_angle += used.values() if is_angle(name) else ()
            if name != field and used:
                with blamed_on(table.name):
                    unit[list(used)] = self._columns.units(name, list(used.values()))
            self._add(self._columns.channels(number, name)[self._owner], values * unit[self._owner])
        self.has_scans = model.electrical and has_scans((c for c in columns if c.node), with_angle)

    def _find_columns(self) -> list[Column]:
        """The distinct ones, which the rows' owners then index."""
        table, optional = self.table, labels if self.as_written else optional_labels
        keys = labels(table, "node"), optional(table, "branch"), optional(table, "device")
        sizes = [len(key.names) for key in keys]
        self._owner, distinct = pd.factorize(np.ravel_multi_index([key.codes for key in keys], sizes))
        codes = np.unravel_index(distinct, sizes)
        ids = (np.array(key.names, object)[at] for key, at in zip(keys, codes, strict=True))
        return [Column(n, b or None, None if d in ("", n) else d) for n, b, d in zip(*ids, strict=True)]

    def _among(self, columns: Sequence[Column], rows: Bools) -> dict[int, Column]:
        return {at: columns[at] for at in np.flatnonzero(np.bincount(self._owner[rows])).tolist()}

    def _numbers(self, columns: Sequence[Column]) -> Ints:
        number, named = np.zeros(len(columns), np.intp), [at for at, c in enumerate(columns) if c.node]
        try:
            number[named] = self._columns.number([columns[at] for at in named])
        except InputError as together:
            for at in named:  # to find the line
                try:
                    self._columns.number([columns[at]])
                except InputError as error:
                    self.table.refuse(self._owner == at, str(error))
            raise InputError(f"{self.table.name}: {together}") from None
        return number


class WideRows(Rows):
    """A column for each node. `x1_held` beside `x1` is no node, but that node's field `held`."""

    def _read(self, layout: RecordingLayout) -> None:
        table, model, names = self.table, self._options.model, own_columns(self.table)
        headers = [text_of(table, table.header[table.places[name]]) for name in names]
        columns, fields = list(map(Column, headers)), [model.fields[0]] * len(names)
        for at, header in enumerate(headers):
            parts = re.fullmatch(r"(.+)[._ ](\w+)", header)
            if parts and parts[2] in model.optional and parts[1] in headers:
                columns[at], fields[at] = Column(parts[1]), parts[2]
        with blamed_on(f"{table.name}, the header"):
            numbers = self._columns.number(columns)
        self.names, self.named = set(fields), {group: set(columns) for group in self.group.names}
        for name, number, field in zip(names, numbers, fields, strict=True):
            self._add(self._columns.channels(number, field), self._checked(name, field))
