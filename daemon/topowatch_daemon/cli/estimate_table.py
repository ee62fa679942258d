"""An estimate, for a person to read."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_NAMED = 12  # ids in one line
_ENDS = {"source": "s", "target": "s"}
_EDGE_FORMATS = _ENDS | {"probability": ".3f", "weight": ".4g", "weight_sd": ".2g", "sign": "+d"}
_CHANGE_FORMATS = {"id": "s", "kind": "s", **_ENDS, "branch": "s", "name": "s"}
_CHANGE_FORMATS |= {"probability": ".3f", "since": ".15g", "or else": "s"}


class Terminal:
    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False)

    def say(self, text: str, style: str = "") -> None:
        self._console.print(_printable(text), style=style, soft_wrap=True)

    def table(self, rows: Sequence[Mapping[str, Any]], formats: Mapping[str, str]) -> None:
        """A column that is empty throughout is left out."""
        shown = {key: form for key, form in formats.items() if any(row.get(key) is not None for row in rows)}
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for key, form in shown.items():
            table.add_column(key, justify="left" if form == "s" else "right", overflow="fold")
        for row in rows:
            cells = ("" if row.get(key) is None else format(row[key], form) for key, form in shown.items())
            table.add_row(*map(_printable, cells))
        self._console.print(table)


def print_estimate(document: Mapping[str, Any], title: str | None = None) -> None:
    terminal = Terminal()
    say = terminal.say
    if title:
        say(title, "bold")
    # The edges of a grid with a model are that model's, but for the changes.
    if document["edges"] and "circuits" not in document["edges"][0]:
        terminal.table(document["edges"], _EDGE_FORMATS)
    elif document["edges"] and not document["changes"]:
        blind = any(warning["code"] == "poor_fit" for warning in document["warnings"])
        say("Cannot tell whether anything has changed." if blind else "No change from the model was found.")
    for node in document["nodes"]:
        if node.get("equation"):
            say(node["equation"])
    if document["changes"]:
        say("Changes", "bold")
        terminal.table(
            [change | {"or else": _others(change)} for change in document["changes"]], _CHANGE_FORMATS
        )
    edges, nodes = len(document["edges"]), len(document["nodes"])
    say(f"{edges} edges among {nodes} nodes, from {document['frames']} frames")
    for island in document["islands"]:
        say(f"Cut off: {', '.join(island)}")
    for suspect in document["suspect_channels"]:
        where = suspect["node"] + (f", branch {suspect['branch']}" if suspect["branch"] else "")
        say(f"Suspect channel ({suspect['reason']}): {where}")
    if unseen := [entry["branch"] for entry in document["unobservable"]]:
        say(f"Cannot see {len(unseen)} branches: {some(unseen)}")
    if asked := document["interrogated"]:
        say(f"Asked {len(asked)} nodes: {', '.join(asked)}")
    if document["measure_next"]:
        say(f"Measure next: {', '.join(document['measure_next'])}")
    for warning in document["warnings"]:
        say(f"Warning ({warning['code']}): {warning['message']}", "yellow")


def some(ids: Sequence[str]) -> str:
    return ", ".join(ids[:_NAMED]) + (f" and {len(ids) - _NAMED} more" if len(ids) > _NAMED else "")


def _others(change: Mapping[str, Any]) -> str | None:
    others = (
        f"{other['branch'] or ''} ({other['source']} to {other['target']}, {other['kind']})".strip()
        for other in change["alternatives"]
    )
    return "; ".join(others) or None


def _printable(text: str) -> str:
    """Ids come from a file, and must not reach the terminal as control codes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
