"""The files that commands write."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

import msgspec

from topowatch.errors import InputError
from topowatch.formats.atomic import replacing


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    with replacing(path) as file, io.TextIOWrapper(file, encoding="utf-8", newline="") as text:
        yield text


def write_json(document: Any, path: Path) -> None:
    write_all({path: msgspec.json.encode(document) + b"\n"})


def write_all(contents: Mapping[Path, bytes]) -> None:
    """If one cannot be written, none is."""
    with ExitStack() as drafts:
        for path, content in contents.items():
            file = drafts.enter_context(replacing(path))
            file.write(content)
            file.flush()


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Before the work begins. The outputs are by their options' names."""
    taken = [(Path(path), "the input") for path in inputs if path is not None and os.path.exists(path)]
    for option, path in outputs.items():
        if path is None or (path.exists() and not path.is_file()):
            continue
        target = Path(os.path.realpath(path))
        for other, what in taken:
            if str(target) == os.path.realpath(other) or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise InputError(f"{option} would overwrite {what} {other}; choose another file")
        if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
            cause = "Permission denied" if target.parent.is_dir() else "there is no such folder"
            raise InputError(f"cannot write {path}: {cause}; choose another place")
        taken.append((path, option))
