"""The default demo as it unfolds: lines opened behind false status and held readings, and then restored."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from topowatch_sim.ac import Open
from topowatch_sim.ac.control_room import Truth
from topowatch_sim.ac.control_room.claims import is_wrong, named, suspects
from topowatch_sim.client import Body, Client
from topowatch_sim.demo.attack_story import line_name
from topowatch_sim.telemetry_feed import TelemetryFeed

_SCANS_S = 12.0  # three scans of the slowest RTU: what was true this lately may still be reported
_STATUS: dict[bool | None, str] = {True: ", as its breakers say", False: ", against its breakers' word"}
_LAST_S = 1.0  # the estimate has caught up once it is this near to the last message


class _News(NamedTuple):
    t: float
    who: str
    text: str
    style: str


class EmsStory(Live):
    """Prints a line for each piece of news, and checks each claim against the truth."""

    def __init__(self, console: Console, feed: TelemetryFeed, client: Client) -> None:
        super().__init__(console=console, auto_refresh=False, transient=True)
        self._feed, self._client, self._truths = feed, client, feed.telemetry.truths
        self._attack = next(truth for truth in self._truths if truth.liars)
        opened = {event.branch for event in feed.telemetry.events if isinstance(event, Open)}
        self._hidden = [change for change in self._attack.changes if change["branch"] in opened]
        self._restored = next(truth for truth in self._truths if truth.t > self._attack.t and not truth.liars)
        self._script = [
            _News(0.0, "grid", f"Lines {_lines(self._truths[0].changes)} are out for work.", "bold"),
            _News(
                self._attack.t,
                "grid",
                f"Attack: lines {_lines(self._hidden)} are opened. The devices at their ends, "
                f"{', '.join(self._attack.liars)}, hold their old readings and show the breakers closed.",
                "bold red",
            ),
            _News(self._restored.t, "grid", "Crews close the lines, and take the devices back.", "bold"),
        ]
        self._told = 0
        self._wrong: list[str] = []

    def show(self) -> bool:
        """Returns whether the daemon has taken in all that was sent."""
        fresh = self._client.events[self._told :]
        self._told += len(fresh)
        news = [one for event in fresh for one in self._announced(event)]
        # The grid's own news waits for the daemon, which a slow machine leaves behind.
        taken = (self._client.latest["topology"].get("t") or 0.0) - self._feed.origin
        reached = max([0.0, taken, *(one.t for one in news)])
        news = [one for one in self._script if one.t <= reached] + news
        self._script = [one for one in self._script if one.t > reached]
        for t, who, text, style in sorted(news, key=lambda one: one.t):
            self.console.print(Text.assemble(f"{t:5.1f} s  {who:9}  ", (text, style)), soft_wrap=True)
        if self.console.is_interactive:
            self.update(ProgressBar(self._feed.length_s, reached, width=28), refresh=True)
        return taken >= self._feed.now - _LAST_S

    def summary(self) -> str:
        events, topology = self._client.events, self._client.latest["topology"]
        raised, out = [one for one in events if one["type"] == "change"], self._truths[0].changes
        lines = ["Summary", f"  {len(named(out, raised))} of {len(out)} lines out for work were found."]
        if len(self._script) < 2:
            found, liars = named(self._hidden, raised), self._attack.liars
            delay = max((one["t"] - self._feed.origin - self._attack.t for one in found.values()), default=0)
            accused = {
                one["device"] for one in suspects(one for one in events if one["type"] == "suspect_device")
            }
            lines += [
                f"  {len(found)} of {len(self._hidden)} hidden lines were found"
                + (f", within {delay:.1f} s." if found else "."),
                f"  {len(accused & liars.keys())} of {len(liars)} false devices were named.",
            ]
        if not self._script:
            left = len(named(self._hidden, topology.get("changes", [])))
            devices = len(topology.get("suspect_devices", []))
            lines.append(
                f"  After the restoration, {left} of those lines and {devices} devices are still reported."
            )
        lines.append(f"  Wrong claims on the way: {len(self._wrong) or 'none'}.")
        return "\n".join(lines + [f"    {claim}" for claim in self._wrong])

    def _announced(self, event: Body) -> Iterator[_News]:
        t = (event.get("t") or self._feed.origin + self._feed.now) - self._feed.origin
        for text, right in self._judged(event, self._lately(t)):
            if right is False:
                self._wrong.append(f"{t:.1f} s: {text}.")
            ending, style = {True: (": right.", "green"), False: (": wrong.", "red"), None: (".", "")}[right]
            yield _News(t, "topowatch", text + ending, style)

    def _judged(self, event: Body, lately: list[Truth]) -> Iterator[tuple[str, bool | None]]:
        """What an event says, in words, and whether that is right if it claims anything."""
        liars = {device for truth in lately for device in truth.liars}
        match event["type"]:
            case "change":
                status = _STATUS.get(event.get("reported"), "") * (event["kind"] in ("opened", "closed"))
                text = f"Reports {line_name(event)} {event['kind']}{status}, p = {event['probability']:.2f}"
                yield text, not is_wrong(event, [change for truth in lately for change in truth.changes])
            case "cleared" if event["cause"] == "restored":
                was_open = not is_wrong(event, self._attack.changes)
                yield f"Sees {line_name(event)} restored", was_open and is_wrong(event, lately[-1].changes)
            case "cleared":
                yield f"Withdraws {line_name(event)}", None
            case "disputed":
                false = {branch for truth in lately for _, branch in truth.false_status}
                text = f"Disputes the breakers that show branch {event['branch']} {event['reported']}"
                yield text, all(one["branch"] in false for one in event["disputes"])
            case "suspect_device":
                for one in event["devices"]:
                    yield f"Suspects the device {one['device']} ({one['reason']})", one["device"] in liars
            case "suspect_channel":
                for one in event["channels"]:
                    text = f"Suspects a sensor at bus {one['node']} ({one['reason']})"
                    yield text, any(one["node"] == device[3:] for device in liars)
            case "recovered" if event["of"] == "suspect_device":
                for one in event["devices"]:
                    yield f"Trusts the device {one['device']} again", one["device"] not in lately[-1].liars

    def _lately(self, t: float) -> list[Truth]:
        since = self._feed.telemetry.truth(t - _SCANS_S).t
        return [truth for truth in self._truths if since <= truth.t <= max(t, 0.0) + 1e-3]


def _lines(changes: Iterable[Body]) -> str:
    return ", ".join(f"{change['source']}-{change['target']}" for change in changes)
