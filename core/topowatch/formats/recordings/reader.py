"""Recordings in files or DataFrames, as frames."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from topowatch.errors import InputError
from topowatch.formats.recordings.channel_map import ChannelMap
from topowatch.formats.recordings.columns import Columns
from topowatch.formats.recordings.headers import RecordingLayout, Renames
from topowatch.formats.recordings.joining import Labelled, continued, join_files, overlay
from topowatch.formats.recordings.mapped_rows import Conversion, MappedRows
from topowatch.formats.recordings.plain_rows import LongRows, WideRows
from topowatch.formats.recordings.rows import Rows, is_part
from topowatch.formats.recordings.series import Readings, settle_jitter, tell_apart
from topowatch.formats.recordings.spool import Recording, Series, Spool
from topowatch.formats.tables.cells import alike, natural_order
from topowatch.formats.tables.layout import blamed_on
from topowatch.formats.tables.table import Source, name_of, read_tables
from topowatch.frames import MAX_NODES, Column
from topowatch.options import Options
from topowatch.posterior import Caveat
from topowatch.recorded import Progress

RUN_BYTES = 8 << 20  # of a file, read at once
_EXTENSIONS = "csv|tsv|txt|jsonl|parquet|xlsx?|ods|cfg|cff"


def open_recordings(
    sources: Sequence[Source],
    options: Options,
    by: str | None = None,
    *,
    columns: Renames = None,
    progress: Progress | None = None,
) -> dict[str, Recording]:
    """A recording for each value of the column `by`, in bounded memory. With no `by`, one under "".

    `columns` renames, as "t=round,node=player" or a mapping.
    """
    if not len(sources):
        raise InputError("there is no recording; give at least one file")
    layout, known, spool = RecordingLayout.parse(options, columns, by), Columns(options), Spool()
    paths, files = list(dict.fromkeys(map(name_of, sources))), list[_File]()
    names = ", ".join(paths[:5]) + f" and {len(paths) - 5} more" * (len(paths) > 5)
    for done, source in enumerate(sources):

        def on_read(part: float, done: int = done) -> None:
            if progress is not None:
                progress("Reading", (done + part) / len(sources))

        read = partial(_read, source, replace(layout, file=name_of(source)), known, spool, on_read)
        again = isinstance(source, str | os.PathLike) and os.path.isfile(source)  # a pipe is read only once
        files += (again and read(RUN_BYTES)) or read(-1)
    mapped = [file for file in files if file.is_mapped]
    found = {name for file in files for name in file.names}
    if mapped:
        _check_channels(names, paths, options.channels, found)
        conversion = Conversion(options.channels, known, spool)
        found |= {options.model.spellings[c.field] for c in options.channels.channels if c.column in found}
    if not any(file.series for file in files):
        reasons = (f"{why}, so check the export" for f in files for own in f.left_out.values() for why in own)
        advice = next(reasons, "give a row for each time, or each node and time")
        raise InputError(f"{names}: there are no readings; {advice}")
    for name in (name for name in options.required if name not in found):
        advice = (
            f" to {options.channels.name}" if mapped else f", or say which it is with columns {name}=NAME"
        )
        raise InputError(
            f"{names}: there is no column {name!r}, which {options.model.name} needs; add it{advice}"
        )

    recordings = {}
    for group in sorted({group for file in files for group in file.series}, key=natural_order):
        left_out = sum((file.left_out[group] for file in files), Counter[str]())
        parts = [file.parts(group) for file in files if not file.is_mapped]
        if mapped:
            parts.append(conversion.convert(join_files([file.parts(group) for file in mapped]), left_out))
        named = {column: known.numbers[column] for file in files for column in file.columns[group]}
        recording = Recording([part for _, part in join_files(parts)], len(options.model.fields), named)
        recording.left_out = _merged(left_out)
        recording.warnings = [Caveat(code="times", message=text) for file in files for text in file.warnings]
        _check_usable(names, recording, options)
        recordings[group] = recording
    return recordings


@dataclass
class _File:
    """What the runs of rows of one file, or of one sheet, have given. The mappings are by group."""

    is_mapped: bool
    series: dict[str, list[tuple[str, Series]]] = field(default_factory=dict)
    columns: dict[str, set[Column]] = field(default_factory=lambda: defaultdict(set))
    left_out: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    names: set[str] = field(default_factory=set)
    warnings: dict[str, None] = field(default_factory=dict)

    def parts(self, group: str) -> Labelled:
        """The labels that the writer gave put a file's series in order, and mean nothing in another file."""
        parts = self.series.get(group, [])
        if all(is_part(label) for label, _ in parts):
            return [("", part) for _, part in sorted(parts, key=lambda found: natural_order(found[0]))]
        return parts

    def add(self, rows: Rows, spool: Spool, *, whole: bool, grid: bool) -> bool:
        """False if these rows can only be told into series together with all the others."""
        self.names |= rows.names
        self._warn(rows, rows.warning)
        for group, columns in rows.named.items():
            self.columns[group] |= columns
        for (group, reason), count in rows.left_out.items():
            self.left_out[group][reason] += count
        labels, exact = rows.series.names, rows.as_written or rows.has_scans
        for code, readings in rows.readings.split(rows.group.codes * len(labels) + rows.series.codes):
            group, label = rows.group.names[code // len(labels)], labels[code % len(labels)]
            runs, series = [readings], self.series.setdefault(group, [])
            if clashes := readings.contradictions():
                if not whole and not is_part(label):
                    return False
                if not is_part(label):
                    runs = self._tell_apart(rows, readings, grid=grid, labelled=bool(label))
                    clashes = sum(run.contradictions() for run in runs)
                self.left_out[group]["their channels already had another value at that time"] += clashes
            parts = [(label, _kept(spool, run, exact=exact)) for run in runs]
            if (
                whole
                or (place := next((k for k, (own, _) in enumerate(series) if own == label), None)) is None
            ):
                series += parts
            elif both := (overlay if is_part(label) else continued)(series[place][1], parts[0][1]):
                series[place] = label, both
            else:
                return False
        return True

    def _tell_apart(self, rows: Rows, readings: Readings, *, grid: bool, labelled: bool) -> list[Readings]:
        with blamed_on(f"{rows.table.name}, column {rows.table.called('t')!r}"):
            runs, warning = tell_apart(readings, grid=grid, labelled=labelled)
        self._warn(rows, warning)
        return runs

    def _warn(self, rows: Rows, text: str) -> None:
        if text:
            self.warnings[f"{rows.table.name}: {text}"] = None


def _read(
    source: Source,
    layout: RecordingLayout,
    columns: Columns,
    spool: Spool,
    on_read: Callable[[float], None],
    size: int,
) -> list[_File]:
    """A file in runs of `size` bytes, or whole for -1. Nothing if it must be read whole."""
    options, files = layout.options, dict[str, _File]()
    for table in read_tables(source, layout, size, on_read, options.delimiter):
        form = LongRows if "node" in table.cells else MappedRows if options.channels else WideRows
        rows = form(table, columns, layout)
        file = files.setdefault(table.name, _File(form is MappedRows))
        if size < 0 and isinstance(rows, LongRows):
            rows.check_spelling()
        if not file.add(rows, spool, whole=size < 0, grid=options.model.electrical and bool(options.network)):
            return []
        nodes = {column.node for own in file.columns.values() for column in own}
        if size > 0 and form is LongRows and not rows.as_written and any(alike(nodes)):
            return []
    if not any(file.names or file.is_mapped for file in files.values()):
        raise InputError(
            f"{layout.file}: no column holds a field of {options.model.name}; name them "
            f"{', '.join(options.model.fields)}, or say which they are with columns FIELD=NAME"
        )
    return list(files.values())


def _kept(spool: Spool, readings: Readings, *, exact: bool) -> Series:
    t = readings.t if exact else settle_jitter(readings)
    times = np.unique(t[np.flatnonzero(np.bincount(readings.row))])
    return spool.keep(times, times.searchsorted(t)[readings.row], *readings[3:], exact=exact)


def _merged(left_out: Counter[str]) -> Counter[str]:
    """One example of a reason is enough."""
    first: dict[str, str] = {}
    merged = Counter[str]()
    for reason, count in left_out.most_common():
        merged[first.setdefault(reason.partition(" such as ")[0], reason)] += count
    return +merged


def _check_channels(names: str, paths: Sequence[str], channels: ChannelMap, found: set[str]) -> None:
    """A map may cover files that were not given, but a column that is nowhere is probably misspelt."""
    given = [os.path.basename(name).casefold().removesuffix(".gz") for name in paths]
    for channel in channels.channels:
        file = re.match(rf"(?:.*/)?([^/]+\.(?:{_EXTENSIONS}))(?:\.gz)?:", channel.column.casefold())
        if channel.column in found or not file or file[1] in given:
            for column in (name for name in (channel.column, channel.status) if name and name not in found):
                raise InputError(
                    f"{names}: there is no column {column!r}, which {channels.name} names; "
                    "correct it there, or remove its row"
                )


def _check_usable(names: str, recording: Recording, options: Options) -> None:
    nodes, node = np.unique([repr(column.node) for column in recording.columns], return_inverse=True)
    if len(nodes) > MAX_NODES:
        raise InputError(
            f"{names}: there are {len(nodes):,} nodes, and the limit is {MAX_NODES:,}; split the network"
        )
    if options.model.electrical and options.network:
        return  # its devices need not be in step
    heard = set()
    for batch in recording.batches():
        frame, column, _ = recording.rows(batch)
        if ((np.diff(frame) == 0) & (np.diff(node[column]) != 0)).any():
            return
        heard |= set(node[column].tolist())
    if len(heard) > 1:
        raise InputError(f"{names}: no two nodes share a time; give the readings of one frame the same t")
