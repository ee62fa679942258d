"""A file or a DataFrame as named columns, with each row's place kept for messages."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd

from topowatch.errors import InputError
from topowatch.formats.tables.comtrade import comtrade_configuration, read_comtrade
from topowatch.formats.tables.delimited import read_delimited
from topowatch.formats.tables.json_lines import read_rows
from topowatch.formats.tables.layout import ROW_INDEX, TIME_INDEX, Selector, Table
from topowatch.formats.tables.units_row import check_units
from topowatch.formats.tables.workbook import read_workbook

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# By their first bytes.
_OTHER_KINDS = {
    b"\xaa\x31": "a capture of a PMU; convert it with `topowatch bridge c37118 FILE --output FILE.csv`",
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2; unpack it, or use gzip",
}


def name_of(source: Source) -> str:
    if isinstance(source, pd.DataFrame):
        return "the DataFrame"
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a table cannot be a {type(source).__name__}; give a path or a DataFrame")
    return os.fspath(source)


def read_table(source: Source, layout: Selector) -> Table:
    """Of a workbook, the first sheet that has the columns wanted."""
    table, *_ = read_tables(source, layout)
    return table


def read_tables(
    source: Source,
    layout: Selector,
    size: int = -1,
    on_read: Callable[[float], None] = lambda part: None,
    delimiter: str | None = None,
) -> Iterator[Table]:
    """A file in runs of about `size` bytes, or whole. After each, `on_read` is told what part is done."""
    path = name_of(source)
    if isinstance(source, pd.DataFrame):
        yield _from_frame(path, _with_index(source).reset_index(drop=True), layout, "row")
        return
    if configuration := comtrade_configuration(path):
        frame, units = read_comtrade(configuration)
        selection = layout.select(path, list(frame.columns))
        check_units(path, {name: units[at] for name, at in selection.places.items()}, selection)
        yield _from_frame(path, frame, layout, "sample")
        return
    try:
        with open(path, "rb") as raw:
            file: Any = gzip.GzipFile(fileobj=raw) if raw.peek().startswith(b"\x1f\x8b") else raw
            if (head := file.peek(1024)).startswith(b"PAR1"):
                yield from _read_parquet(
                    path, file if file is raw else io.BytesIO(file.read()), layout, size, on_read
                )
                return
            if head.startswith(_WORKBOOKS):
                yield from read_workbook(path, io.BytesIO(file.read()), layout)
                return
            for start, kind in _OTHER_KINDS.items():
                if head.startswith(start):
                    raise InputError(f"{path}: this is {kind}")
            with io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline="") as text:
                is_json = head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith((b"{", b"[{", b"[\n"))
                read = _read_json if is_json else partial(read_delimited, delimiter=delimiter)
                for table in read(path, text, layout, size):
                    yield table
                    if raw.seekable():
                        on_read(raw.tell() / max(os.fstat(raw.fileno()).st_size, 1))
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: the gzip file is cut short or damaged; copy it again") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give the path of a readable file") from None


def _read_json(path: str, file: IO[str], layout: Selector, size: int) -> Iterator[Table]:
    for rows in read_rows(path, file, size):
        yield replace(_from_frame(path, rows, layout, "line"), verbatim=True)


def _read_parquet(
    path: str, file: IO[bytes], layout: Selector, size: int, on_read: Callable[[float], None]
) -> Iterator[Table]:
    import pyarrow
    import pyarrow.parquet

    try:
        stored = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
        count, done = stored.metadata.num_rows, 0
        at_once = max(size // (16 * max(stored.metadata.num_columns, 1)), 1)
        for batch in [stored.read()] if size < 0 or count <= at_once else stored.iter_batches(at_once):
            rows = batch.to_pandas(integer_object_nulls=True)
            if isinstance(rows.index, pd.RangeIndex):
                rows.index = pd.RangeIndex(done, done + len(rows))
            rows = _with_index(rows).set_axis(pd.RangeIndex(done, done := done + len(rows)))
            yield replace(_from_frame(path, rows, layout, "row"), verbatim=True)
            on_read(done / max(count, 1))
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, KeyError):  # pandas' own metadata is JSON
        raise InputError(f"{path}: the Parquet file is cut short or damaged; copy it again") from None


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    if frame.columns.nlevels > 1:
        raise InputError("the DataFrame has several levels of columns; give it one, or use the long form")
    if isinstance(frame.index, pd.PeriodIndex):
        frame = frame.to_timestamp()
    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        return frame.reset_index(levels)
    if frame.index.nlevels > 1 or frame.index.name is not None or not frame.size:
        return frame
    if frame.index.dtype.kind in "mM":
        return frame.reset_index(names=TIME_INDEX)
    first = frame.iloc[:, 0]
    steps = np.diff(first.to_numpy(float, na_value=np.nan)) if first.dtype.kind in "fiu" else np.ones(1)
    if len(steps) and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-4, atol=0):
        return frame  # nothing measured rises as evenly as that, so its first column is a clock
    return frame.reset_index(names=ROW_INDEX)


def _from_frame(name: str, frame: pd.DataFrame, layout: Selector, unit: str) -> Table:
    header = [str(column) for column in frame.columns]
    places, numeric, _ = layout.select(name, header)
    cells = frame.iloc[:, list(places.values())].set_axis(list(places), axis=1)
    for column in cells.columns[cells.dtypes == np.dtype(object)]:
        kind = pd.api.types.infer_dtype(cells[column])
        if kind == "floating" or (kind in ("integer", "mixed-integer-float", "empty") and column in numeric):
            try:
                cells[column] = cells[column].fillna(np.nan).astype(float)
            except OverflowError:
                cells[column] = cells[column].map(str, na_action="ignore")
        elif kind not in ("string", "integer", "mixed-integer-float"):
            # A list cannot be hashed, and True is 1.
            cells[column] = cells[column].map(str, na_action="ignore")
    return Table(name, cells, header, places, lambda row: f"{unit} {row}")
