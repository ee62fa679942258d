"""How far a long command has come, on standard error."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from topowatch.recorded import Progress

LARGE_BYTES = 8 << 20  # a log is told of nothing smaller
QUIET_S = 1.0
_COMPILING = "Compiling for this machine, which is needed only once"


@contextmanager
def meter(files: Sequence[Path], *, compiling: bool = False) -> Iterator[Progress | None]:
    """A bar on a terminal, and elsewhere a line at each tenth. `compiling` tells of numba's work too."""
    large = sum(file.stat().st_size for file in files if file.is_file()) >= LARGE_BYTES
    with ExitStack() as stack:
        display = _Bars(stack) if sys.stderr.isatty() else _Lines()
        if compiling:
            stack.enter_context(_telling_of_compilation(display))
        began = time.monotonic()

        def show(stage: str, part: float) -> None:
            if time.monotonic() - began >= QUIET_S:
                display.show(stage, part)

        yield show if large or sys.stderr.isatty() else None


class _Lines:
    def __init__(self) -> None:
        self._shown: dict[str, int | None] = {}

    def show(self, stage: str, part: float | None) -> None:
        tenth = None if part is None else int(10 * part)
        if self._shown.get(stage, -1) != tenth:
            self._shown[stage] = tenth
            click.echo(f"{stage}." if part is None else f"{stage}: {int(100 * part)}%", err=True)

    def hide(self, stage: str) -> None:
        pass


class _Bars:
    def __init__(self, stack: ExitStack) -> None:
        from rich import console, progress

        self._stack, self._tasks = stack, dict[str, Any]()
        self._bars = progress.Progress(
            console=console.Console(stderr=True), transient=True, redirect_stdout=False
        )

    def show(self, stage: str, part: float | None) -> None:
        """With no `part`, the bar only pulses."""
        if not self._tasks:
            self._stack.enter_context(self._bars)
        if stage not in self._tasks:
            self._tasks[stage] = self._bars.add_task(stage, total=None if part is None else 1)
        self._bars.update(self._tasks[stage], completed=part or 0, visible=True)

    def hide(self, stage: str) -> None:
        self._bars.update(self._tasks[stage], visible=False)


def _telling_of_compilation(display: _Bars | _Lines) -> Any:
    """numba has this event only for a function that is not in its cache."""
    from numba.core import event

    class Listener(event.Listener):  # type: ignore[misc,unused-ignore]
        depth = 0  # a function compiles those that it calls

        def on_start(self, _: Any) -> None:
            self.depth += 1
            display.show(_COMPILING, None)

        def on_end(self, _: Any) -> None:
            self.depth -= 1
            if not self.depth:
                display.hide(_COMPILING)

    return event.install_listener("numba:compile", Listener())
