"""The files that commands write."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import msgspec

from topowatch.errors import InputError


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another place") from None


def write_json(document: Any, path: Path) -> None:
    with writing(path) as file:
        print(msgspec.json.encode(document).decode(), file=file)
