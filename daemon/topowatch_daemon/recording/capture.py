"""What the commands that follow a feed have in common."""

import asyncio
import os
import signal
from collections.abc import Coroutine, Iterable
from pathlib import Path
from typing import Any

from topowatch.errors import InputError


def check_output(output: Path, overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Before the first frame, which may be long in coming."""
    from topowatch.formats.recordings.writer import SUFFIXES  # a bridge that only publishes needs no pandas

    if Path(output.name.lower().removesuffix(".gz")).suffix not in SUFFIXES:
        raise InputError(f"cannot tell a format from the name {output}; end it in {', '.join(SUFFIXES)}")
    if not os.access(output if output.exists() else output.parent, os.W_OK) and output.parent.is_dir():
        raise InputError(f"cannot write {output}: permission denied; choose another place")
    if not output.parent.is_dir():
        raise InputError(f"cannot write {output}: there is no folder {output.parent}; make it first")
    if not output.exists():
        return
    if any(path and path.exists() and path.samefile(output) for path in inputs):
        raise InputError(f"--output would overwrite the input {output}; choose another file")
    if not output.is_file():
        raise InputError(f"--output is {output}, which is not a plain file; choose another")
    if output.stat().st_size and not overwrite:
        raise InputError(f"{output} already exists; choose another file, or add --overwrite")


async def until_stopped(work: Coroutine[Any, Any, None], seconds: float | None) -> bool:
    """Whether it ran to its end. SIGINT, SIGTERM or the time cancels it, only ever at an `await`."""
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, task.cancel)
    await asyncio.wait([task], timeout=seconds)
    while not task.done():
        task.cancel()
        await asyncio.wait([task], timeout=1.0)
    if not task.cancelled():
        task.result()
    return not task.cancelled()
