"""Recordings in files or DataFrames, as frames."""

from collections.abc import Sequence

import numpy as np

from topowatch.errors import InputError
from topowatch.formats.cells import natural_order
from topowatch.formats.long_csv import Renames, long_layout, read_rows
from topowatch.formats.series import join_files
from topowatch.formats.tables import Source
from topowatch.frames import MAX_NODES, Frames
from topowatch.options import Options


def read_recording(sources: Sequence[Source], options: Options, *, columns: Renames = None) -> Frames:
    """One network's recording. `columns` renames, as "t=round,node=player" or a mapping."""
    return _read(sources, options, None, columns)[""]


def read_groups(
    sources: Sequence[Source], options: Options, by: str, *, columns: Renames = None
) -> dict[str, Frames]:
    """A recording for each value of the column `by`, in natural order."""
    return _read(sources, options, by, columns)


def _read(sources: Sequence[Source], options: Options, by: str | None, columns: Renames) -> dict[str, Frames]:
    if not len(sources):
        raise InputError("there is no recording; give at least one file")
    layout = long_layout(options, columns, by)
    files = [read_rows(source, options, layout) for source in sources]
    names = ", ".join(dict.fromkeys(rows.table.name for rows in files))
    for field in options.model.required:
        if not any(field in rows.fields for rows in files):
            raise InputError(
                f"{names}: there is no column {field!r}, which {options.model.name} needs; "
                f"add it, or say which it is with columns {field}=NAME"
            )
    split = [rows.split() for rows in files]
    groups = sorted({group for file in split for group in file}, key=natural_order)
    recordings = {group: join_files([file.get(group, []) for file in split]) for group in groups}
    for frames in recordings.values():
        _check_usable(names, frames)
    return recordings


def _check_usable(names: str, frames: Frames) -> None:
    nodes = len({column.node for column in frames.columns})
    if nodes > MAX_NODES:
        raise InputError(
            f"{names}: there are {nodes:,} nodes, and the limit is {MAX_NODES:,}; split the network"
        )
    reporting = np.isfinite(frames.values).sum(axis=0) > 0
    if reporting.any(axis=1).sum() > 1 and reporting.sum(axis=0).max() == 1:
        raise InputError(f"{names}: no two nodes share a time; give the readings of one frame the same t")
