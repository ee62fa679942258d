"""How far the last starts got. A replay that hangs, or is killed for lack of memory, raises no exception."""

import os
from contextlib import suppress
from pathlib import Path

_FILE = "replaying"
_MOST = 3
RESTORING, BETWEEN = 0, -1  # the checkpoint; and what the journal has no part in, such as compiling


class Attempts:
    """A file names the input that is being replayed, and how many starts in a row have reached it."""

    def __init__(self, folder: Path | None) -> None:
        """With no folder, nothing is noted."""
        self._path = folder and folder / _FILE
        self._file: int | None = None
        self._last, self._count = BETWEEN, 0
        if self._path:
            with suppress(OSError, ValueError):
                self._last, self._count = map(int, self._path.read_text().split())

    @property
    def exhausted(self) -> bool:
        return self._count >= _MOST and self._last != BETWEEN

    def reach(self, number: int) -> None:
        """An input's number, or one of the two steps that have none."""
        if self._path:
            count = self._count + 1 if number == self._last else 1
            with suppress(OSError):  # the journal itself will report a full disk
                if self._file is None:
                    self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
                os.pwrite(self._file, b"%20d %d\n" % (number, count), 0)

    def succeed(self) -> None:
        self.close()
        self._last, self._count = BETWEEN, 0
        if self._path:
            self._path.unlink(missing_ok=True)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
