"""Recordings in files or DataFrames, as frames."""

import os
import re
from collections.abc import Sequence

import numpy as np

from topowatch.errors import InputError
from topowatch.formats.recordings.channels import ChannelMap
from topowatch.formats.recordings.file_series import FileSeries, read_file
from topowatch.formats.recordings.joining import join_files
from topowatch.formats.recordings.spool import Recording, Spool
from topowatch.formats.recordings.wide import mapped
from topowatch.formats.tables.cells import natural_order
from topowatch.formats.tables.headers import RecordingLayout, Renames
from topowatch.formats.tables.table import Source, name_of
from topowatch.frames import MAX_NODES, Frames
from topowatch.options import Options
from topowatch.recorded import Progress, blocks


def read_recording(sources: Sequence[Source], options: Options, *, columns: Renames = None) -> Frames:
    """One network's recording. `columns` renames, as "t=round,node=player" or a mapping."""
    return open_recordings(sources, options, columns=columns)[""].select(slice(None))


def open_recordings(
    sources: Sequence[Source],
    options: Options,
    by: str | None = None,
    *,
    columns: Renames = None,
    progress: Progress | None = None,
) -> dict[str, Recording]:
    """A recording for each value of the column `by`, in bounded memory. With no `by`, one under ""."""
    if not len(sources):
        raise InputError("there is no recording; give at least one file")
    layout, spool, files = RecordingLayout.parse(options, columns, by), Spool(), []
    paths = list(dict.fromkeys(map(name_of, sources)))
    names = ", ".join(paths[:5]) + f" and {len(paths) - 5} more" * (len(paths) > 5)
    for done, source in enumerate(sources):

        def on_read(part: float, done: int = done) -> None:
            if progress is not None:
                progress("Reading", (done + part) / len(sources))

        files.append(read_file(source, layout, spool, on_read))
    if not any(file.series for file in files):
        raise InputError(f"{names}: there are no readings; give a row for each time, or each node and time")
    if options.channels is not None and any(file.is_mapped for file in files):
        _check_channels(names, paths, options.channels, {column for file in files for column in file.found})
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


def _check_fields(names: str, files: Sequence[FileSeries], options: Options) -> None:
    channels = options.channels if any(file.is_mapped for file in files) else None
    for name in options.required:
        if not any(name in file.fields for file in files):
            advice = (
                f"add it to {channels.name}"
                if channels
                else f"add it, or say which it is with columns {name}=NAME"
            )
            raise InputError(
                f"{names}: there is no column {name!r}, which {options.model.name} needs; {advice}"
            )


def _check_channels(names: str, paths: Sequence[str], channels: ChannelMap, found: set[str]) -> None:
    """A map may cover files that were not given, but a column that is nowhere is probably misspelt."""
    given = [os.path.basename(name).casefold() for name in paths]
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
    ids = [column.node for column in recording.columns]
    firsts = [at for at, node in enumerate(ids) if not at or node != ids[at - 1]]
    nodes = len(firsts)
    if nodes > MAX_NODES:
        raise InputError(
            f"{names}: there are {nodes:,} nodes, and the limit is {MAX_NODES:,}; split the network"
        )
    heard = np.zeros(nodes, bool)
    for block in blocks(recording):
        reporting = np.logical_or.reduceat(np.isfinite(block.values).any(axis=0), firsts)
        if reporting.sum(axis=0).max() > 1:
            return
        heard |= reporting.any(axis=1)
    if heard.sum() > 1:
        raise InputError(f"{names}: no two nodes share a time; give the readings of one frame the same t")
