"""How far a long `infer` has come, on standard error."""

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


@contextmanager
def meter(files: Sequence[Path]) -> Iterator[Progress | None]:
    """A bar on a terminal, and elsewhere a line at each tenth."""
    terminal, began = sys.stderr.isatty(), time.monotonic()
    if not terminal and sum(file.stat().st_size for file in files if file.is_file()) < LARGE_BYTES:
        yield None
        return
    shown: dict[str, Any] = {}
    bars: list[Any] = []

    def show(stage: str, part: float) -> None:
        if time.monotonic() - began < QUIET_S:
            return
        if terminal:
            if not bars:
                bars.append(stack.enter_context(_bar()))
            if stage not in shown:
                shown[stage] = bars[0].add_task(stage, total=1)
            bars[0].update(shown[stage], completed=part)
        elif shown.get(stage) != int(10 * part):
            shown[stage] = int(10 * part)
            click.echo(f"{stage}: {int(100 * part)}%", err=True)

    with ExitStack() as stack:
        yield show


def _bar() -> Any:
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
