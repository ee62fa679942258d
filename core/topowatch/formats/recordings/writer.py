"""Frames written as they come, in the long form, so that they read back as they were."""

import gzip
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from topowatch.errors import InputError
from topowatch.formats.recordings.spool import PART
from topowatch.formats.tables.spreadsheet import guarded
from topowatch.frames import Column, Frames

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (*_DELIMITERS, ".jsonl", ".ndjson", ".parquet")
_ROW_GROUP = 100_000  # rows of Parquet that wait in memory


class RecordingWriter:
    """The format is the path's extension, before any `.gz`. Use it in a `with`, or `close` it.

    `fields` are the model's, and `actions` name the values of `action`. A step in `Frames.series`, within a
    block or from one to the next, starts a series. All but Parquet reach the file with every `write`.
    """

    def __init__(
        self, path: str | os.PathLike[str], fields: Sequence[str], actions: Sequence[str] = ()
    ) -> None:
        self.path, self.rows = Path(path), 0
        name = self.path.name.lower()
        self._suffix = Path(name.removesuffix(".gz")).suffix
        if self._suffix not in SUFFIXES:
            raise InputError(
                f"cannot tell a format from the name {path}; end it in {', '.join(SUFFIXES)}, "
                "with or without .gz"
            )
        self._fields = tuple(fields)
        self.name_actions(actions)
        self._header = ("t", "node", *fields, "branch", "series", "device")
        self._named: set[Column] = set()
        self._series, self._part = -1, 0
        self._waiting: list[Any] = []
        self._open = ExitStack()
        with self._reporting():
            self._file: Any = self._open.enter_context(self.path.open("wb"))
            if name.endswith(".gz"):
                self._file = self._open.enter_context(
                    gzip.GzipFile(fileobj=self._file, mode="wb", compresslevel=4)
                )
            if self._suffix == ".parquet":
                self._start_parquet()
            elif self._suffix in _DELIMITERS:
                self._file.write(f"{_DELIMITERS[self._suffix].join(self._header)}\n".encode())
            self._file.flush()

    def name_actions(self, actions: Sequence[str]) -> None:
        """A feed shows its actions only as it goes."""
        self._actions = np.array([*actions, None], object)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, frames: Frames) -> None:
        if not frames.values.size:
            return
        written = np.asarray(~np.isnan(frames.values).all(axis=0)).T
        if new := [at for at, column in enumerate(frames.columns) if column not in self._named]:
            written[0, new] = True  # a node with no reading is still a node
            self._named.update(frames.columns)
        frame, column = np.nonzero(written)
        parts = self._part + np.cumsum(np.diff(frames.series, prepend=self._series) != 0)
        self._series, self._part = int(frames.series[-1]), int(parts[-1])
        values = list(frames.values[:, column, frame])
        if "action" in self._fields and len(self._actions) > 1:
            at = self._fields.index("action")
            values[at] = self._actions[np.nan_to_num(values[at], nan=-1).astype(int)]
        nodes, branches, devices = (
            np.array(ids, object)[column] for ids in zip(*frames.columns, strict=True)
        )
        labels = np.array([PART.format(part) for part in parts.tolist()], object)[frame]
        columns = [frames.t[frame], nodes, *values, branches, labels, devices]
        with self._reporting():
            if self._suffix == ".parquet":
                self._hold(columns)
            else:
                self._file.write(
                    self._delimited(columns) if self._suffix in _DELIMITERS else self._json(columns)
                )
                self._file.flush()
        self.rows += len(frame)

    def close(self) -> None:
        with self._reporting():
            self._open.close()

    def _delimited(self, columns: list[Any]) -> bytes:
        cells = []
        for column in columns:
            if column.dtype == object:
                spelt = {text: _as_cell(text) for text in set(column.tolist())}
                cells.append([spelt[text] for text in column.tolist()])
            else:  # the shortest digits that read back the same, several times faster than repr
                cells.append(
                    msgspec.json.encode(column.tolist()).decode()[1:-1].replace("null", "").split(",")
                )
        delimiter = _DELIMITERS[self._suffix]
        return "".join(f"{delimiter.join(row)}\n" for row in zip(*cells, strict=True)).encode()

    def _json(self, columns: list[Any]) -> bytes:
        return msgspec.json.Encoder().encode_lines(
            {
                key: cell
                for key, cell in zip(self._header, row, strict=True)
                if cell is not None and cell == cell
            }
            for row in zip(*(column.tolist() for column in columns), strict=True)
        )

    def _start_parquet(self) -> None:
        import pyarrow.parquet

        text = ("node", "branch", "series", "device", *["action"] * (len(self._actions) > 1))
        self._schema = pyarrow.schema([(key, "string" if key in text else "float64") for key in self._header])
        self._parquet = self._open.enter_context(pyarrow.parquet.ParquetWriter(self._file, self._schema))
        self._open.callback(self._write_group)

    def _hold(self, columns: list[Any]) -> None:
        self._waiting.append(columns)
        if self.rows // _ROW_GROUP < (self.rows + len(columns[0])) // _ROW_GROUP:
            self._write_group()

    def _write_group(self) -> None:
        import pyarrow

        if self._waiting:
            arrays = [
                pyarrow.array(np.concatenate(parts), kind, from_pandas=True)
                for kind, *parts in zip(self._schema.types, *self._waiting, strict=True)
            ]
            self._waiting = []
            self._parquet.write_table(pyarrow.Table.from_arrays(arrays, schema=self._schema))

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"cannot write {self.path}: {error.strerror or error}; choose another place"
            ) from None


def _as_cell(text: str | None) -> str:
    cell = guarded(text or "")
    return '"' + cell.replace('"', '""') + '"' if not set(cell).isdisjoint('",;|\t\r\n\0') else cell
