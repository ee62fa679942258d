"""An estimate, for a person to read."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from topowatch.posterior import cannot_tell
from topowatch.text import counted, printable

_NAMED = 12  # ids in one line
_ENDS = {"source": "s", "target": "s"}
_EDGE_FORMATS = _ENDS | {"probability": ".3f", "weight": ".4g", "weight_sd": ".2g", "sign": "+d"}
_CHANGE_FORMATS = {"id": "s", "kind": "s", **_ENDS, "branch": "s", "name": "s"}
_CHANGE_FORMATS |= {"probability": ".3f", "since": ".15g", "or else": "s"}
_READING_FORMATS = dict.fromkeys(("bus", "branch", "device", "field"), "s")
_READING_FORMATS |= dict.fromkeys(("measured", "if changed", "if unchanged"), ".4g")
_TELLING = 4  # readings shown for one claim
_ACROSS = {"angle_deg": "{:+.1f} degrees", "v_mag_pu": "{:+.3f} pu"}
_DEVICE_FAULTS = {
    "forged": "shows a state that the other devices contradict",
    "clock": "has a wrong clock",
    "silent": "has stopped reporting",
}


class Terminal:
    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False)

    def say(self, text: str, style: str = "") -> None:
        self._console.print(printable(text), style=style, soft_wrap=True)

    def table(self, rows: Sequence[Mapping[str, Any]], formats: Mapping[str, str]) -> None:
        """A column that is empty throughout is left out."""
        shown = {key: form for key, form in formats.items() if any(row.get(key) is not None for row in rows)}
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for key, form in shown.items():
            table.add_column(key, justify="left" if form == "s" else "right", overflow="fold")
        for row in rows:
            cells = ("" if row.get(key) is None else format(row[key], form) for key, form in shown.items())
            table.add_row(*map(printable, cells))
        self._console.print(table)


def print_estimate(document: Mapping[str, Any], title: str | None = None) -> None:
    terminal = Terminal()
    say, changes = terminal.say, document["changes"]
    if title:
        say(title, "bold")
    # The edges of a grid with a model are that model's, but for the changes.
    if document["edges"] and "circuits" not in document["edges"][0]:
        terminal.table(document["edges"], _EDGE_FORMATS)
    elif document["edges"] and not changes:
        say(_without_changes(document))
    for node in document["nodes"]:
        if node.get("equation"):
            causes = node.get("shared_causes")
            say(node["equation"] + (f"  (allowing for {', '.join(causes)})" if causes else ""))
    if pairs := document.get("same_frame"):
        say("These pairs move together within a frame, too fast to tell which drives which", "bold")
        terminal.table(pairs, _ENDS | {"probability": ".3f"})
    for incident in document.get("incidents", ()):
        if len(incident["changes"]) > 1 or incident["de_energised"]:
            when, ids = _time(incident["since"]), some(incident["changes"])
            say(f"Incident at {when}: {incident['summary']} ({ids})", "bold")
    if changes:
        say("Changes", "bold")
        terminal.table([change | {"or else": _others(change)} for change in changes], _CHANGE_FORMATS)
    for change in changes:
        _print_details(terminal, change)
    explained = {change.get("branch") for change in changes}
    for dispute in document.get("disputed", ()):
        claim, truth = dispute["reported"], "open" if dispute["reported"] == "closed" else "closed"
        say(
            f"Disputed status: bus {dispute['node']} reports branch {dispute['branch']} {claim},"
            f" but the measurements show it {truth} ({_certainty(dispute)}).",
            "bold",
        )
        if dispute["branch"] not in explained:
            explained.add(dispute["branch"])
            _print_evidence(terminal, dispute.get("evidence"))
    edges, nodes = len(document["edges"]), len(document["nodes"])
    say(f"{edges} edges among {nodes} nodes, from {document['frames']} frames")
    _print_limits(terminal, document)


def _without_changes(document: Mapping[str, Any]) -> str:
    """Only sound and complete readings can show that nothing has changed."""
    if cannot_tell(document["warnings"]):
        return "Cannot tell whether anything has changed."
    if any(warning["code"] == "left_out" for warning in document["warnings"]):
        return "The readings that were used agree with the model, but others were left out; see the warning."
    if document.get("suspect_devices"):
        return "The devices that can be trusted agree with the model, but others are suspect."
    return "No change from the model was found."


def _print_details(terminal: Terminal, change: Mapping[str, Any]) -> None:
    facts = []
    if others := _others(change):
        facts.append(f"The readings cannot tell it from {others}. The probability is that of the group.")
    if sections := change.get("sections"):
        facts.append(f"One section has branches {some(sections[0])}, and the other has {some(sections[1])}.")
    if change.get("open_at"):
        facts.append(f"It is open only at bus {change['open_at']}.")
    if (reported := change.get("reported")) is not None:
        facts.append("Breaker status agrees." if reported else "Breaker status says otherwise.")
    if change.get("planned"):
        facts.append("A planned outage covers it.")
    if across := change.get("across"):
        parts = [form.format(across[key]) for key, form in _ACROSS.items() if across.get(key) is not None]
        ends = f"Across it, bus {change['source']} less bus {change['target']}"
        facts.append(f"{'Between the sections' if sections else ends}: {' and '.join(parts)}.")
    if len(facts) > bool(others) or change.get("evidence"):
        ends = f"{change['source']} to {change['target']}"
        what = f"branch {change['branch']} ({ends})" if change.get("branch") else f"the link from {ends}"
        what = f"bus {change['source']}" if change["kind"] == "split" else what
        terminal.say(f"{change['id']}: {what} {change['kind']} ({_certainty(change)})", "bold")
        for fact in facts:
            terminal.say(f"  {fact}")
        _print_evidence(terminal, change.get("evidence"))


def _print_evidence(terminal: Terminal, evidence: Mapping[str, Any] | None) -> None:
    if not evidence:
        return
    power = evidence["log_odds"] / math.log(10)
    odds = "over a million" if power >= 6 else f"{10**power:,.{0 if power >= 1 else 1}f}"
    terminal.say(f"  The odds are {odds} to 1 against the next best explanation: {evidence['rival']}.")
    if devices := evidence["rests_on"]:
        which = f"device {devices[0]}" if len(devices) == 1 else f"any one of the devices {some(devices)}"
        terminal.say(f"  The claim would fall without {which}.")
    else:
        terminal.say("  The claim stands without any single device.")
    rows = [
        reading
        | {
            "bus": reading["node"],
            "if changed": reading["if_changed"],
            "if unchanged": reading["if_unchanged"],
        }
        | {"device": None if reading["device"] == reading["node"] else reading["device"]}
        for reading in evidence["readings"][:_TELLING]
    ]
    if rows:
        terminal.table(rows, _READING_FORMATS)


def _print_limits(terminal: Terminal, document: Mapping[str, Any]) -> None:
    """What is dead, what cannot be trusted, and what cannot be seen."""
    say = terminal.say
    if dead := document.get("de_energised"):
        say(f"Dead buses: {', '.join(dead)}")
    for island in document["islands"]:
        say(f"Cut off: {', '.join(island)}")
    for suspect in document.get("suspect_devices", ()):
        cause = _DEVICE_FAULTS.get(suspect["reason"], "cannot be trusted")
        who = f"{suspect['device']} at bus {suspect['node']}"
        say(f"Suspect device ({suspect['reason']}): {who} {cause} ({_certainty(suspect)}).")
    for suspect in document["suspect_channels"]:
        where = suspect["node"] + (f", branch {suspect['branch']}" if suspect["branch"] else "")
        say(f"Suspect channel ({suspect['reason']}): {where}")
    if unseen := [entry["branch"] for entry in document["unobservable"]]:
        say(f"Cannot see {counted(len(unseen), 'branch')}: {some(unseen)}")
    if asked := document["interrogated"]:
        say(f"Asked {counted(len(asked), 'node')}: {', '.join(asked)}")
    if document["measure_next"]:
        say(f"Measure next: {', '.join(document['measure_next'])}")
    for warning in document["warnings"]:
        say(f"Warning ({warning['code']}): {warning['message']}", "yellow")


def _certainty(claim: Mapping[str, Any]) -> str:
    return f"probability {claim['probability']:.3f}, since {_time(claim['since'])}"


def _time(t: float) -> str:
    if 3e8 < t < 5e9:  # Unix time, from 1979 to 2128
        return f"{datetime.fromtimestamp(t, UTC):%Y-%m-%d %H:%M:%S.%f}"[:-3] + " UTC"
    return f"t={t:.10g}"


def some(ids: Sequence[str]) -> str:
    return ", ".join(ids[:_NAMED]) + (f" and {len(ids) - _NAMED} more" if len(ids) > _NAMED else "")


def _others(change: Mapping[str, Any]) -> str | None:
    others = (
        f"{other['branch'] or ''} ({other['source']} to {other['target']}, {other['kind']})".strip()
        for other in change["alternatives"]
    )
    return "; ".join(others) or None
