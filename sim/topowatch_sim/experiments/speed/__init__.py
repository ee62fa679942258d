"""Time every interface on small and large networks, with the peers in the same run."""

import os
import platform
import re
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path

import click

from topowatch.errors import InputError
from topowatch_sim.experiments.markdown import table
from topowatch_sim.experiments.plan import Plan
from topowatch_sim.experiments.speed.tools import Row

# Each is a function of the seed, in this module.
_USUAL = {
    **dict.fromkeys(["stale", "liars", "liars_10000", "scan", "memory"], "control_room"),
    **dict.fromkeys(["frames", "obs", "trip", "serve_ems", "serve_2000", "serve_10000"], "live"),
    **dict.fromkeys(["tracker", "sine_2000"], "library"),
    **dict.fromkeys(["start", "install", "ems_file", "bridge"], "commands"),
}
_ALL = _USUAL | {
    "memory_day": "control_room",
    "file": "commands",
    "trip_2000": "live",
    "sine_live": "live",
    "sine_10000": "library",
}


def run(plan: Plan, rows: str | None = None) -> str:
    names = list(_ALL) if rows == "all" else rows.replace(" ", "").split(",") if rows else list(_USUAL)
    for unknown in (name for name in names if name not in _ALL):
        raise InputError(f"there is no row {unknown!r}; give all, or some of {','.join(_ALL)}")
    lines = []
    for name in names:
        began = time.monotonic()
        # A process for each, so that its peak memory is its own.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            found = pool.submit(_measure, name, plan.seeds[0]).result()
        click.echo(
            f"{name}, in {time.monotonic() - began:.0f} s: {'; '.join(row.found for row in found)}", err=True
        )
        lines += [[f"`{name}`", *row] for row in found]
    peers = ", ".join(f"{peer} {version(peer)}" for peer in ("power-grid-model", "pandapower", "abess"))
    return (
        f"{table(['row', 'what', 'measured'], lines)}\n\n"
        f"Simulated, from seed {plan.seeds[0]}, on {os.cpu_count()} cores ({_processor()}),\n"
        f"with Python {platform.python_version()}, {peers}."
    )


def _measure(name: str, seed: int) -> list[Row]:
    return getattr(import_module(f"{__name__}.{_ALL[name]}"), name)(seed)


def _processor() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return named[1] if named else platform.machine()
