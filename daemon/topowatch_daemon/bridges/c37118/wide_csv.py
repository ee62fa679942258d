"""Every channel of a device, a column each."""

import shutil
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TextIO

import numpy as np

from topowatch_daemon.bridges.c37118.stream import Block


class WideCsv:
    """A configuration's names hold no comma, quote or formula, so nothing needs quoting."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: TextIO | None = None  # until there is something to write
        self._places: dict[str, int] = {}

    def write(self, block: Block) -> None:
        columns, before = block.configuration.columns, len(self._places)
        places = [self._places.setdefault(name, len(self._places)) for name in columns]
        header = ",".join(["t", *self._places]) + "\n" if len(self._places) > before else ""
        if self._file is None:
            self._file = self._path.open("w", encoding="utf-8", newline="")
            self._file.write(header)
        elif header:
            self._file.close()
            self._widen(header, len(self._places) - before)
            self._file = self._path.open("a", encoding="utf-8", newline="")
        cells = np.full((len(block.t), len(self._places)), np.nan)
        cells[:, places] = block.values
        form = "%.6f" + ",%.9g" * len(self._places) + "\n"  # nine digits give a 32-bit float back exactly
        rows = np.column_stack([block.t, cells]).tolist()
        self._file.write("".join(form % tuple(row) for row in rows).replace("nan", ""))
        self._file.flush()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _widen(self, header: str, more: int) -> None:
        """The device has gained channels. The rows so far are safe until the wider copy is whole."""
        path = self._path.resolve()
        with (
            path.open(encoding="utf-8", newline="") as old,
            NamedTemporaryFile("w", encoding="utf-8", newline="", dir=path.parent, delete=False) as new,
        ):
            next(old)
            new.write(header)
            new.writelines(row[:-1] + "," * more + "\n" for row in old)
        shutil.copymode(path, new.name)
        Path(new.name).replace(path)
