"""An estimate, for a person to read."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_ENDS = {"source": "s", "target": "s"}
_EDGE_FORMATS = _ENDS | {"probability": ".3f", "weight": ".4g", "weight_sd": ".2g"}
_CHANGE_FORMATS = {"id": "s", "kind": "s"} | _ENDS | {"probability": ".3f", "since": ".15g"}


def print_estimate(document: Mapping[str, Any], title: str | None = None) -> None:
    console = Console(markup=False, emoji=False, highlight=False)

    def say(text: str, style: str = "") -> None:
        console.print(_printable(text), style=style, soft_wrap=True)

    if title:
        say(title, "bold")
    if document["edges"]:
        console.print(_table(document["edges"], _EDGE_FORMATS))
    if document["changes"]:
        say("Changes", "bold")
        console.print(_table(document["changes"], _CHANGE_FORMATS))
    edges, nodes = len(document["edges"]), len(document["nodes"])
    say(f"{edges} edges among {nodes} nodes, from {document['frames']} frames")
    for island in document["islands"]:
        say(f"Cut off: {', '.join(island)}")
    if asked := document["interrogated"]:
        say(f"Asked {len(asked)} nodes: {', '.join(asked)}")
    if document["measure_next"]:
        say(f"Measure next: {', '.join(document['measure_next'])}")
    for warning in document["warnings"]:
        say(f"Warning ({warning['code']}): {warning['message']}", "yellow")


def _table(rows: Iterable[Mapping[str, Any]], formats: Mapping[str, str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for key, form in formats.items():
        table.add_column(key, justify="left" if form == "s" else "right", overflow="fold")
    for row in rows:
        table.add_row(*(_printable(format(row[key], form)) for key, form in formats.items()))
    return table


def _printable(text: str) -> str:
    """Ids come from a file, and must not reach the terminal as control codes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
