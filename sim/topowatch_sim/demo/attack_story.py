"""The attack demo as it unfolds: what happens to the grid, and what the daemon makes of it."""

from collections.abc import Iterator
from typing import cast

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from topowatch_sim.ac import AcScenario, LoadStep, SensorFailure
from topowatch_sim.ac.control_room.claims import group, suspects
from topowatch_sim.client import Body
from topowatch_sim.demo.progress import Progress
from topowatch_sim.feed import Feed
from topowatch_sim.scoring import LARGEST_GROUP, claim_for

_FAILURES = {
    "zeros": "starts to send zeros",
    "frozen": "freezes",
    "nan": "stops sending numbers",
    "reversed": "has its current transformer reversed",
    "clock": "loses its clock",
    "degrees": "starts to send degrees for radians",
    "phase_to_neutral": "starts to send its phase-to-neutral voltage",
    "ratio": "takes on a wrong ratio",
}
_Line = tuple[str, str, str]  # who, what, style


class AttackStory(Live):
    """Prints a line for each piece of news. On a terminal, a status bar stays below them."""

    def __init__(self, console: Console, feed: Feed, events: list[Body]) -> None:
        super().__init__(console=console, auto_refresh=False, transient=True)
        scenario = cast(AcScenario, feed.scenario)
        self._scenario, self._feed, self._events = scenario, feed, events
        self._frames = self._told = 0
        self._asked: set[str] = set()
        self._attack_at = round(scenario.changes[0]["since"] * scenario.rate)
        self._early = 0  # changes raised before the attack

    def show(self, progress: Progress) -> None:
        news = [*self._happened(), *self._requests(max(progress.frames - 1, 0)), *self._announced()]
        for frame, (who, what, style) in sorted(news, key=lambda item: item[0]):
            self.console.print(Text.assemble(f"frame {frame:3}  {who:9}  ", (what, style)), soft_wrap=True)
        if self.console.is_interactive:
            bar = Table.grid(padding=(0, 2))
            found = f"{progress.reported} of {len(progress.changes)} lines found, " * bool(progress.changes)
            bar.add_row(
                ProgressBar(len(self._feed), progress.frames, width=28),
                f"{found}{progress.false_changes} false, {len(self._asked)} buses asked",
            )
            self.update(bar, refresh=True)

    def summary(self, progress: Progress) -> str:
        lines = ["Summary", f"  Before the attack: {self._early} line changes reported."]
        suspected = {suspect["node"] for suspect in suspects(self._events)}
        for failure in self._scenario.failures:
            if failure.frame < self._frames:
                verdict = "was named as suspect" if failure.bus in suspected else "was not named"
                lines.append(f"  The failed sensor at bus {failure.bus} {verdict}.")
        if progress.changes:
            dark = len(progress.nodes) - len(self._scenario.metered)
            lines.append(
                f"  {progress.reported} of {len(progress.changes)} opened lines were found, with "
                f"{progress.false_changes} false, after asking {len(self._asked)} of the {dark} dark buses."
            )
            if withdrawn := sum(event["type"] == "cleared" for event in self._events):
                lines.append(f"  {withdrawn} more had been reported, and withdrawn.")
            if delays := [one.delay_frames for one in progress.changes if one.delay_frames is not None]:
                lines.append(f"  They were named within {max(delays)} frames.")
            if missed := ["-".join(one.ends) for one in progress.changes if one.probability is None]:
                lines.append(f"  Missed: {', '.join(missed)}")
        return "\n".join(lines)

    def _happened(self) -> Iterator[tuple[int, _Line]]:
        frames, self._frames = range(self._frames, sent := self._feed.sent), sent
        for event in (event for event in self._scenario.events if event.frame in frames):
            if isinstance(event, LoadStep):
                text = f"The load at bus {event.bus} jumps by {event.factor - 1:.0%}. No line has changed."
                yield event.frame, ("grid", text, "bold")
            elif isinstance(event, SensorFailure):
                text = f"The sensor at bus {event.bus} {_FAILURES[event.kind]}. No line has changed."
                yield event.frame, ("grid", text, "bold")
        if self._attack_at in frames:
            lines = ", ".join(f"{change['source']}-{change['target']}" for change in self._scenario.changes)
            yield self._attack_at, ("grid", f"Attack: lines {lines} are opened.", "bold red")

    def _requests(self, frame: int) -> Iterator[tuple[int, _Line]]:
        if new := [bus for bus in dict.fromkeys(list(self._feed.asked)) if bus not in self._asked]:
            self._asked.update(new)
            text = f"Asks {'bus' if len(new) == 1 else 'buses'} {', '.join(new)}."
            yield frame, ("topowatch", text, "cyan")

    def _announced(self) -> Iterator[tuple[int, _Line]]:
        fresh = self._events[self._told :]
        self._told += len(fresh)
        for event in fresh:
            frame = min(int(self._feed.t.searchsorted(event["t"])), len(self._feed) - 1)
            if left_out := suspects([event]):
                buses = ", ".join(dict.fromkeys(suspect["node"] for suspect in left_out))
                text, style = f"Suspects the sensor at bus {buses} ({event['reason']}).", "yellow"
            elif event["type"] == "cleared":
                text, style = f"Withdraws {line_name(event)}.", ""
            elif event["type"] == "change":
                self._early += frame < self._attack_at
                right = any(claim_for(change, [event]) for change in self._scenario.truth(frame).changes)
                text = f"Reports {line_name(event)} {event['kind']}, p = {event['probability']:.2f}: "
                text, style = (f"{text}right.", "green") if right else (f"{text}wrong.", "red")
            else:
                continue
            yield frame, ("topowatch", text, style)


def line_name(change: Body) -> str:
    if change["kind"] == "split":
        return f"bus {change['source']}"
    if len(group(change)) > LARGEST_GROUP:
        return f"one of {len(group(change))} lines"
    return "line " + " or ".join(
        f"{one['source']}-{one['target']}" + (f" (branch {one['branch']})" if one.get("branch") else "")
        for one in group(change)
    )
