"""One file's series, gathered from its runs of rows."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from topowatch.errors import InputError
from topowatch.formats.recordings.joining import continued, overlay
from topowatch.formats.recordings.long_csv import check_spelling, long_rows
from topowatch.formats.recordings.rows import Rows, is_part
from topowatch.formats.recordings.spool import Series, Spool
from topowatch.formats.recordings.wide import channel_rows, node_rows
from topowatch.formats.tables.cells import alike, natural_order
from topowatch.formats.tables.headers import RecordingLayout
from topowatch.formats.tables.layout import Table
from topowatch.formats.tables.table import Source, name_of, read_tables
from topowatch.frames import Column

RUN_BYTES = 8 << 20  # of a file, read at once


@dataclass
class FileSeries:
    series: dict[str, list[tuple[str, Series]]] = field(default_factory=dict)  # by group
    columns: dict[str, set[Column]] = field(default_factory=lambda: defaultdict(set))  # by group
    fields: set[str] = field(default_factory=set)  # the model's, that have a column
    is_mapped: bool = False
    found: set[str] = field(default_factory=set)  # of the channel map's columns

    def parts(self, group: str) -> list[tuple[str, Series]]:
        """The labels that the writer gave put a file's series in order, and mean nothing in another file."""
        parts = self.series.get(group, [])
        if all(is_part(label) for label, _ in parts):
            return [("", part) for _, part in sorted(parts, key=lambda found: natural_order(found[0]))]
        return parts

    def rows(self, table: Table, layout: RecordingLayout) -> Rows:
        options, renamed = layout.options, "t" in layout.renamed
        if "node" in table.cells:
            self.fields |= {field for name, field in options.model.spellings.items() if name in table.cells}
            return long_rows(table, options)
        if options.channels is None:
            self.fields |= set(options.model.fields)
            return node_rows(table, options, renamed)
        rows, found = channel_rows(table, options, options.channels, renamed)
        self.is_mapped, self.found = True, self.found | found
        self.fields |= {
            options.model.spellings[c.field] for c in options.channels.channels if c.column in found
        }
        return rows

    def add(self, rows: Rows, spool: Spool) -> bool:
        """False if these rows and the earlier ones can only be told into series together."""
        for group, columns in rows.named().items():
            self.columns[group] |= {column for column in columns if column.node}
        for group, parts in rows.split(spool).items():
            if (earlier := self.series.setdefault(group, parts)) is parts:
                continue
            known = dict(earlier)
            if len(known) < len(earlier) or len(dict(parts)) < len(parts):
                return False
            for label, part in parts:
                join = overlay if is_part(label) else continued
                if (both := join(known[label], part) if label in known else part) is None:
                    return False
                known[label] = both
            self.series[group] = list(known.items())
        return True


def read_file(
    source: Source, layout: RecordingLayout, spool: Spool, on_read: Callable[[float], None]
) -> FileSeries:
    layout = replace(layout, file=name_of(source))
    again = isinstance(source, str | os.PathLike) and os.path.isfile(source)  # a pipe can be read only once
    file = (again and _read(source, layout, spool, RUN_BYTES, on_read)) or _read(
        source, layout, spool, -1, on_read
    )
    assert file is not None
    return file


def _read(
    source: Source, layout: RecordingLayout, spool: Spool, size: int, on_read: Callable[[float], None]
) -> FileSeries | None:
    """None if the file must be read whole."""
    file, exact = FileSeries(), False
    for table in read_tables(source, layout, size, on_read):
        rows = file.rows(table, layout)
        exact = exact or any(map(is_part, rows.series.names))
        if size < 0 and rows.column is not None and not exact:
            check_spelling(table, rows.t)
        if not file.add(rows, spool):
            return None
        if size > 0 and rows.column is not None and not exact:
            nodes = {column.node for columns in file.columns.values() for column in columns}
            if any(alike(nodes)):
                return None
    if not file.fields and not file.is_mapped:
        model = layout.options.model
        raise InputError(
            f"{layout.file}: no column holds a field of {model.name}; name them "
            f"{', '.join(model.fields)}, or say which they are with columns FIELD=NAME"
        )
    return file
