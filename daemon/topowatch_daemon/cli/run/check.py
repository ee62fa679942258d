"""`topowatch check`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec
import numpy as np

from topowatch.network import Network
from topowatch.options import Options, id_list
from topowatch_daemon.cli.estimate_table import Terminal, some

_FRAMES = 60  # from the start of the recording


def run(
    files: Sequence[Path], model: str, columns: str | None, metered: str | None, as_json: bool, **given: Any
) -> None:
    options = Options.parse(model, **given)
    assert options.network
    report = _ids(options.network)
    if files or metered:
        from topowatch.formats.recordings.reader import open_recordings
        from topowatch.grid.check import check

        first = None
        if files:
            recording = open_recordings(files, options, columns=columns)[""]
            first = recording.select(np.flatnonzero(recording.series == recording.series[0])[:_FRAMES])
        report |= check(options.network, first, id_list("metered", metered) if metered else None)
    if as_json:
        click.echo(msgspec.json.encode(report))
        return
    terminal = Terminal()
    if "problems" not in report:
        terminal.table(report["nodes"], {"id": "s", "name": "s", "base_kv": "g"})
        terminal.table(report["branches"], dict.fromkeys(("id", "source", "target", "name", "status"), "s"))
    terminal.say(f"{len(report['nodes'])} buses and {len(report['branches'])} branches")
    if "problems" in report:
        _print_findings(terminal, report, recorded=bool(files))


def _ids(network: Network) -> dict[str, Any]:
    assert network.electrical
    nodes, base_kv = network.nodes, [kv if kv > 0 else None for kv in network.electrical.base_kv.tolist()]
    branches = network.branches, network.source, network.target, network.branch_names, network.in_service
    return {
        "nodes": [
            {"id": node, "name": name, "base_kv": kv}
            for node, name, kv in zip(nodes, network.node_names, base_kv, strict=True)
        ],
        "branches": [
            {
                "id": branch,
                "source": nodes[source],
                "target": nodes[target],
                "name": name,
                "status": "closed" if closed else "open",
            }
            for branch, source, target, name, closed in zip(*branches, strict=True)
        ],
    }


def _print_findings(terminal: Terminal, report: dict[str, Any], *, recorded: bool) -> None:
    for problem in report["problems"]:
        terminal.say(f"Problem ({problem['code']}): {problem['message']}", "yellow")
    if recorded and not report["problems"]:
        terminal.say("No problem found with units, signs, ratios or clocks.")
    for change in report["changes"]:
        terminal.say(
            f"Not as modelled: the branch from {change['source']} to {change['target']} is {change['kind']}"
        )
    unseen = [entry["branch"] for entry in report["unobservable"]]
    seen = len(report["branches"]) - len(unseen)
    terminal.say(f"{len(report['metered'])} buses are metered, and show the status of {seen} branches.")
    if unseen:
        terminal.say(f"Unobservable: {some(unseen)}")
    if report["measure_next"]:
        terminal.say("Where another sensor would help most, in turn", "bold")
        rows = [
            {"bus": site["node"], "branches revealed": some(site["reveals"])}
            for site in report["measure_next"]
        ]
        terminal.table(rows, {"bus": "s", "branches revealed": "s"})
