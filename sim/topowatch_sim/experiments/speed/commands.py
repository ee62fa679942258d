"""Whole commands, by the clock, from the start of the process to its end."""

import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow
import pyarrow.csv

from topowatch_sim import ac
from topowatch_sim.experiments.speed.tools import TOPOWATCH, Row, cost, grid, mosquitto, printed
from topowatch_sim.pmu import Concentrator
from topowatch_sim.soak.trials import survivable_trips

_AC = "--model", "ac", "--network", "ieee118", "--json"
_REPEATS = 3
_CAPTURE_FRAMES = 3000
# In another process, since the simulator shares no code with the daemon.
_PARSER = """
import pathlib, sys, time
from topowatch_daemon.bridges.c37118.stream import Stream
data, stream, began = pathlib.Path(sys.argv[1]).read_bytes(), Stream(), time.process_time()
blocks = (block for at in range(0, len(data), 2**18) for block in stream.feed(data[at : at + 2**18]))
frames = sum(len(block.t) for block in blocks)
print(frames / (time.process_time() - began))
"""


def start(seed: int) -> list[Row]:
    def again(*arguments: object) -> str:
        cost(*arguments)
        return f"{median(cost(*arguments).seconds for _ in range(_REPEATS)):.2f} s"

    with TemporaryDirectory() as folder:
        sine, quiet, attack = (Path(folder, f"{name}.csv") for name in ("sine", "quiet", "attack"))
        for path in (sine, attack):
            cost("simulate", path.stem, "--output", path, "--seed", seed)
        _write_grid(quiet, 300, seed, [])
        second = "a second `infer`, 118 nodes by 300 frames"
        return [
            Row("`topowatch --help`", again("--help")),
            Row(f"{second}, `sine`", again("infer", sine, "--model", "sine", "--json")),
            Row("the same, `ac` with a model", again("infer", quiet, *_AC)),
            Row("the same, with five lines opened at once", again("infer", attack, *_AC)),
        ]


def install(seed: int) -> list[Row]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "ems.csv")
        cost("simulate", "ems", "--output", path, "--seed", seed)
        first, second = (cost("infer", path, *_AC, NUMBA_CACHE_DIR=folder).seconds for _ in range(2))
    return [
        Row(
            "the first `infer --model ac` after an install, and the second", f"{first:.1f} and {second:.1f} s"
        )
    ]


def ems_file(seed: int) -> list[Row]:
    rows = []
    for buses in (118, 2000):
        with TemporaryDirectory() as folder:
            path, network = Path(folder, "ems.csv"), ("--network", grid(buses))
            cost("simulate", "ems", *network, "--output", path, "--seed", seed)
            lines = {
                "infer": ("--model", "ac", "--json"),
                "check": (),
                "report": ("--model", "ac", "--output", Path(folder, "incident.html")),
            }
            costs = {command: cost(command, path, *network, *rest) for command, rest in lines.items()}
        found = "; ".join(f"`{name}` {one.seconds:.1f} s, {one.mib:,.0f} MiB" for name, one in costs.items())
        rows.append(Row(f"48 s of RTUs and 10% PMUs with two hidden trips, {buses:,} buses", found))
    return rows


def file(seed: int) -> list[Row]:
    rows = []
    with TemporaryDirectory() as folder:
        path = Path(folder, "grid.csv")
        for frames in (2000, 20_000):
            _write_grid(path, frames, seed, [ac.Open(frames // 2, next(survivable_trips("ieee118", seed)))])
            seconds, mib = cost("infer", path, *_AC)
            size = f"{path.stat().st_size / 1e6:.0f} MB of CSV"
            what = f"`infer`, 118 buses by {frames:,} frames with a trip, {size}"
            rows.append(Row(what, f"{seconds:.1f} s, {mib:,.0f} MiB"))
    return rows


def bridge(seed: int) -> list[Row]:
    scenario = ac.simulate(
        "ieee118", seed=seed, frames=_CAPTURE_FRAMES, rate=60, drift=0, response="circuits"
    )
    device = Concentrator(scenario)
    with TemporaryDirectory() as folder, mosquitto() as port:
        capture, channels = Path(folder, "capture"), Path(folder, "map.csv")
        capture.write_bytes(b"".join([device.encoder.configuration(0), *device.frames(1_800_000_000)]))
        parsed = float(printed(sys.executable, "-c", _PARSER, capture))
        channels.write_text(printed(*TOPOWATCH, "bridge", "c37118", capture, "--print-map"))
        to_broker = "--channels", channels, "--broker", f"mqtt://127.0.0.1:{port}", "--speed", 0
        seconds = cost("bridge", "c37118", capture, *to_broker).seconds
    return [
        Row("the C37.118 parser, 118 PMUs with every circuit's current", f"{parsed:,.0f} frames/s of CPU"),
        Row(
            f"`bridge c37118`, {_CAPTURE_FRAMES:,} such frames to the broker",
            f"{_CAPTURE_FRAMES / seconds:,.0f} frames/s",
        ),
    ]


def _write_grid(path: Path, frames: int, seed: int, trips: list[ac.Open]) -> None:
    scenario = ac.simulate("ieee118", seed=seed, frames=frames, events=trips, drift=0)
    columns = {"t": scenario.t.repeat(len(scenario.nodes)), "node": np.tile(scenario.nodes, frames)}
    columns |= {name: cells.ravel() for name, cells in scenario.fields.items()}
    pyarrow.csv.write_csv(pyarrow.table(columns), path)
