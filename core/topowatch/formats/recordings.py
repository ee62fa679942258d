"""Recordings in files or DataFrames, as frames."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from topowatch.errors import InputError
from topowatch.formats.cells import natural_order
from topowatch.formats.channels import ChannelMap
from topowatch.formats.headers import RecordingLayout, Renames
from topowatch.formats.joining import continued, join_files, overlay
from topowatch.formats.long_csv import alike, check_spelling, long_rows
from topowatch.formats.rows import Rows, is_part
from topowatch.formats.spool import Recording, Series, Spool
from topowatch.formats.tables import Source, Table, name_of, read_tables
from topowatch.formats.wide import channel_rows, mapped, node_rows
from topowatch.frames import MAX_NODES, Column, Frames
from topowatch.options import Options
from topowatch.recorded import Progress, blocks

RUN_BYTES = 8 << 20  # of a file, read at once


def read_recording(sources: Sequence[Source], options: Options, *, columns: Renames = None) -> Frames:
    """One network's recording. `columns` renames, as "t=round,node=player" or a mapping."""
    return open_recordings(sources, options, columns=columns)[""].select(slice(None))


def read_groups(
    sources: Sequence[Source], options: Options, by: str, *, columns: Renames = None
) -> dict[str, Frames]:
    """A recording for each value of the column `by`, in natural order."""
    found = open_recordings(sources, options, by, columns=columns)
    return {group: recording.select(slice(None)) for group, recording in found.items()}


def open_recordings(
    sources: Sequence[Source],
    options: Options,
    by: str | None = None,
    *,
    columns: Renames = None,
    progress: Progress | None = None,
) -> dict[str, Recording]:
    """As `read_groups`, in bounded memory. With no `by`, the one recording is under ""."""
    if not len(sources):
        raise InputError("there is no recording; give at least one file")
    layout, spool, files = RecordingLayout.parse(options, columns, by), Spool(), []
    names = ", ".join(dict.fromkeys(map(name_of, sources)))
    for done, source in enumerate(sources):

        def on_read(part: float, done: int = done) -> None:
            if progress is not None:
                progress("Reading", (done + part) / len(sources))

        own = replace(layout, file=name_of(source))
        once = hasattr(source, "iloc") or not os.path.isfile(name_of(source))  # a pipe cannot be read again
        file = None if once else _read(source, own, spool, RUN_BYTES, on_read)
        files.append(file or _read(source, own, spool, -1, on_read) or _File())
    if not any(file.series for file in files):
        raise InputError(f"{names}: there are no readings; give a row for each time, or each node and time")
    _check_fields(names, files, options)

    recordings = {}
    for group in sorted({group for file in files for group in file.series}, key=natural_order):
        parts = [file.parts(group) for file in files if not file.is_mapped]
        named = {column for file in files if not file.is_mapped for column in file.columns[group]}
        if options.channels is not None and any(file.is_mapped for file in files):
            joined = join_files([file.parts(group) for file in files if file.is_mapped])
            parts.append([(label, mapped(part, options, options.channels, spool)) for label, part in joined])
        series = [part for _, part in join_files(parts)]
        recordings[group] = Recording(series, len(options.model.fields), named)
        _check_usable(names, recordings[group])
    return recordings


@dataclass
class _File:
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


def _read(
    source: Source, layout: RecordingLayout, spool: Spool, size: int, on_read: Callable[[float], None]
) -> _File | None:
    """None if the file must be read whole."""
    file, exact = _File(), False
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


def _check_fields(names: str, files: Sequence[_File], options: Options) -> None:
    channels = options.channels if any(file.is_mapped for file in files) else None
    if channels is not None:
        _check_channels(names, channels, {column for file in files for column in file.found})
    for name in options.model.required:
        if not any(name in file.fields for file in files):
            advice = (
                f"add it to {channels.name}"
                if channels
                else f"add it, or say which it is with columns {name}=NAME"
            )
            raise InputError(
                f"{names}: there is no column {name!r}, which {options.model.name} needs; {advice}"
            )


def _check_channels(names: str, channels: ChannelMap, found: set[str]) -> None:
    """A map may cover files that were not given, but a column that is nowhere is probably misspelt."""
    given = [os.path.basename(name).casefold() for name in names.split(", ")]
    for channel in channels.channels:
        file = re.match(
            r"(?:.*/)?([^/]+\.(?:csv|tsv|txt|jsonl|parquet))(?:\.gz)?:", channel.column.casefold()
        )
        if channel.column in found or not file or file[1] in given or f"{file[1]}.gz" in given:
            for column in (name for name in (channel.column, channel.status) if name and name not in found):
                raise InputError(
                    f"{names}: there is no column {column!r}, which {channels.name} names; "
                    "correct it there, or remove its row"
                )


def _check_usable(names: str, recording: Recording) -> None:
    nodes = len({column.node for column in recording.columns})
    if nodes > MAX_NODES:
        raise InputError(
            f"{names}: there are {nodes:,} nodes, and the limit is {MAX_NODES:,}; split the network"
        )
    heard = np.zeros(len(recording.columns), bool)
    for block in blocks(recording):
        reporting = np.isfinite(block.values).any(axis=0)
        if reporting.sum(axis=0).max() > 1:
            return
        heard |= reporting.any(axis=1)
    if heard.sum() > 1:
        raise InputError(f"{names}: no two nodes share a time; give the readings of one frame the same t")
