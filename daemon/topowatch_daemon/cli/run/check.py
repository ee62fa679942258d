"""`topowatch check`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from topowatch.errors import InputError
from topowatch.network import Network
from topowatch.options import Options, id_list
from topowatch.parsing import parse_options
from topowatch.recorded import Progress
from topowatch.text import counted
from topowatch_daemon.cli.estimate_table import Terminal, some
from topowatch_daemon.cli.progress import meter


def run(
    files: Sequence[Path], model: str, columns: str | None, metered: str | None, as_json: bool, **given: Any
) -> dict[str, Any]:
    options = parse_options(model, **given)
    assert options.network
    report = _ids(options.network)
    if files or metered:
        with meter(files, compiling=not as_json) as progress:
            report |= _findings(
                files, options, columns, id_list("metered", metered) if metered else None, progress
            )
    if as_json:
        click.echo(msgspec.json.encode(report))
        return report
    terminal = Terminal()
    if "problems" not in report:
        terminal.table(report["nodes"], {"id": "s", "name": "s", "base_kv": "g"})
        terminal.table(report["branches"], dict.fromkeys(("id", "source", "target", "name", "status"), "s"))
    terminal.say(f"{len(report['nodes'])} buses and {len(report['branches'])} branches")
    if "problems" in report:
        _print_findings(terminal, report, recorded=bool(files))
    return report


def _findings(
    files: Sequence[Path],
    options: Options,
    columns: str | None,
    metered: Sequence[str] | None,
    progress: Progress | None,
) -> dict[str, Any]:
    from topowatch.formats.recordings.reader import open_recordings
    from topowatch.formats.recordings.timing import Timing
    from topowatch.grid.planning.check import check

    assert options.network
    if not files:
        return check(options.network, None, metered)
    recording = open_recordings(files, options, columns=columns, progress=progress)[""]
    timing = Timing(recording, metered)
    if not len(sample := timing.sample()):
        raise InputError("the recording has no reading from the buses in --metered; check their ids")
    found = check(options.network, sample, metered)
    messages = [
        ("left_out", f"{n:,} readings were left out because {why}") for why, n in recording.left_out.items()
    ]
    messages += [(warning["code"], warning["message"]) for warning in recording.warnings]
    of_file = [{"code": code, "node": None, "branch": None, "message": text} for code, text in messages]
    return found | {"problems": [*timing.problems(), *of_file, *found["problems"]]}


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
        terminal.say("No problem found with units, signs, ratios, clocks or losses.")
    for change in report["changes"]:
        source, target, kind = change["source"], change["target"], change["kind"]
        what = f"bus {source}" if kind == "split" else f"the branch from {source} to {target}"
        terminal.say(f"Not as modelled: {what} is {kind}")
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
    if hideable := report.get("hideable"):
        terminal.say(f"One false device could hide a trip of {counted(len(hideable), 'circuit')}.", "bold")
        by_device: dict[str, list[str]] = {}
        for circuit in hideable:
            by_device.setdefault(circuit["device"], []).append(circuit["branch"])
        rows = [{"device": device, "could hide": some(branches)} for device, branches in by_device.items()]
        terminal.table(rows, {"device": "s", "could hide": "s"})
    if sites := report.get("protect_next"):
        terminal.say("Where an independent device would expose the most of those trips, in turn", "bold")
        rows = [{"bus": site["node"], "branches protected": some(site["protects"])} for site in sites]
        terminal.table(rows, {"bus": "s", "branches protected": "s"})
