"""The demo's progress and summary, for a terminal or a log."""

import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from topowatch_sim.demo.progress import Progress, TrueChange

_CHANGES_PER_ROW = 2
_LINE_S = 1.0


class Display(Live):
    """Redraws a screen on a terminal. Elsewhere it prints a line now and then, when there is news."""

    def __init__(self, console: Console) -> None:
        super().__init__(console=console, auto_refresh=False)
        self._last_line, self._next_line_at = "", 0.0

    def show(self, progress: Progress) -> None:
        if self.console.is_interactive:
            self.update(_screen(progress), refresh=True)
        elif time.monotonic() >= self._next_line_at and (line := _line(progress)) != self._last_line:
            self.console.print(line, soft_wrap=True)
            self._last_line, self._next_line_at = line, time.monotonic() + _LINE_S


def _screen(progress: Progress) -> RenderableType:
    nodes, asked = len(progress.nodes), len(set(progress.asked))
    bars = Table.grid(padding=(0, 2))
    rows = [
        ("Edges found", progress.found, progress.edges, f", {progress.false} false"),
        ("Nodes asked", asked, nodes, f", last node {progress.asked[-1]}" if progress.asked else ""),
    ][: 2 if progress.askable else 1]
    if progress.changes:
        rows.append(
            ("Changes found", progress.reported, len(progress.changes), f", {progress.false_changes} false")
        )
    for title, done, total, remark in rows:
        bar = ProgressBar(total, done, width=28, complete_style="green", finished_style="green")
        bars.add_row(title.ljust(13), bar, Text(f"{done} of {total}{remark}"))
    legend = Text.assemble(
        "* asked   ", ("? some edges still wrong", "yellow"), "   ", ("all edges right", "green")
    )
    heading = Text(f"Frame {progress.frames}: {_phase(progress)}", "bold")
    return Group(heading, bars, "", _node_map(progress), legend, _change_table(progress.changes))


def _line(progress: Progress) -> str:
    text = f"frame {progress.frames:3}: {_tally(progress)}"
    if progress.changes:
        text += f"; {progress.reported} of {len(progress.changes)} changes"
    return f"{text} ({_phase(progress)})"


def summary(before: Progress, after: Progress) -> str:
    """`before` is the last progress before the network changed."""
    lines = ["Summary", f"  Rebuilt from {before.frames} frames: {_tally(before)}."]
    if after.changes:
        cut = [change for change in after.changes if change.kind == "cut"]
        lines.append(
            f"  Then {len(cut)} edges were cut and {len(after.changes) - len(cut)} added: "
            f"{after.reported} of {len(after.changes)} changes reported, {after.false_changes} false."
        )
        if delays := [change.delay_frames for change in after.changes if change.delay_frames is not None]:
            requests = len(after.asked) - len(before.asked)
            lines.append(f"  They were named within {max(delays)} frames, with {requests} more requests.")
        for title, reported in (("Reported", True), ("Missed", False)):
            for kind in ("cut", "added"):
                chosen = [
                    one
                    for one in after.changes
                    if (one.kind, one.probability is not None) == (kind, reported)
                ]
                if chosen:
                    lines.append(
                        f"  {title}, {kind}: {', '.join('-'.join(change.ends) for change in chosen)}"
                    )
    return "\n".join(lines)


def _tally(progress: Progress) -> str:
    asked = f", {len(set(progress.asked))} of {len(progress.nodes)} nodes asked" if progress.askable else ""
    return f"{progress.found} of {progress.edges} edges, {progress.false} false{asked}"


def _phase(progress: Progress) -> str:
    if progress.changes:
        return "the network has changed"
    if not progress.asked:
        return "listening"
    return "settled" if progress.settled else "asking"


def _node_map(progress: Progress) -> Text:
    asked, width = set(progress.asked), max(map(len, progress.nodes))
    cells = []
    for node in progress.nodes:
        wrong = node in progress.wrong_nodes
        style = ("yellow" if wrong else "green") + (" reverse" if progress.asked[-1:] == [node] else "")
        # No-break spaces keep each cell whole when the line wraps.
        cell = f"{node.rjust(width)}{'*' if node in asked else '?' if wrong else ' '}"
        cells.append(Text(cell.replace(" ", "\N{NO-BREAK SPACE}"), style))
    return Text(" ").join(cells)


def _change_table(changes: list[TrueChange]) -> Table:
    table = Table.grid(padding=(0, 3))
    cells = [_change_cell(change) for change in changes]
    for start in range(0, len(cells), _CHANGES_PER_ROW):
        table.add_row(*cells[start : start + _CHANGES_PER_ROW])
    return table


def _change_cell(change: TrueChange) -> Text:
    title = f"{change.kind:5} {'-'.join(change.ends):7} "
    if change.probability is None:
        return Text(title + "not reported yet".ljust(22), "yellow")
    return Text(title + f"reported, p = {change.probability:.2f}".ljust(22), "green")
