"""docs/guide.md, run as it is written."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from topowatch_sim.ac import Open, simulate
from topowatch_sim.ac.control_room import ControlRoom, FalseStatus

GUIDE = (Path(__file__).parents[2] / "docs" / "guide.md").read_text()
ROUTES = "scada.csv", "capture.bin", "historian.csv"


def write_historian(case, path):
    grid = simulate(case, seed=1, frames=150, events=[Open(75, "37")], response="circuits")
    columns = list(zip(grid.nodes, grid.branches, strict=True))

    def phasor(kind, base, *column):
        size, angle = (
            grid.fields[f"{kind}_{part}"][:, columns.index(column)] for part in ("mag_pu", "ang_rad")
        )
        return base * size, np.degrees(angle)

    times = (pd.Timestamp("2024-05-01T14:00+02:00") + pd.to_timedelta(grid.t, "s")).round("ms")
    cells = [times.map(pd.Timestamp.isoformat), *phasor("v", 345, "8", None)]
    cells += [*phasor("i", 1e5 / (345 * np.sqrt(3)), "8", "37"), 0, *phasor("v", 345, "30", None)]
    header = re.search(r"```csv\n(.*Olive.*)", GUIDE)[1].split(",")
    pd.DataFrame(dict(zip(header, cells, strict=True))).to_csv(path, index=False)


def write_scada(case, path):
    """Circuit 37 opens, and its breakers go on showing closed."""
    room = ControlRoom(case, seed=1, pmus=0, lines_out=0)
    table = room.run(22, [Open(room.at(8), "37"), FalseStatus(0, "37", True)]).table()
    base_kv = table["node"].map(dict(zip(room.model.buses, room.model.base_kv, strict=True)))
    times = (pd.Timestamp("2024-05-01T14:00+02:00") + pd.to_timedelta(table["t"], "s")).dt.round("ms")
    place = "SUB" + table["node"] + (".L" + table["branch"]).fillna("")
    values = {
        "KV": (table["v_mag_pu"] * base_kv).round(1),
        "MW": (table["p_pu"] * 100).round(1),
        "MVAR": (table["q_pu"] * 100).round(1),
        "CB": table["closed"].map({0: "Open", 1: "Closed"}),
    }
    rows = pd.concat(
        pd.DataFrame(
            {"Timestamp": times.map(pd.Timestamp.isoformat), "Tag": place + f".{name}", "Value": cells}
        )
        for name, cells in values.items()
    )
    rows.dropna().assign(Quality="Good").to_csv(path, index=False)


@contextmanager
def reader(folder, route, case, path, free_port):
    folder.mkdir()
    (folder / "case.m").symlink_to(case)
    write_historian(case, folder / "historian.csv")
    write_scada(case, folder / "scada.csv")
    blocks = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)
    blocks = [block for block in blocks if not any(other in block for other in ROUTES if other != route)]
    http = free_port()
    script = "".join(blocks).replace("1883", str(free_port())).replace("9470", str(http))
    script = script.replace("topowatch serve", f"topowatch serve --http :{http}")
    # A reader looks at the page until the change shows.
    script = re.sub(
        r"curl -s \S+", r"""until \g<0> | tee api.json | grep -q '"opened"'; do sleep 0.1; done""", script
    )
    with (folder / "log").open("w") as log:
        shell = subprocess.Popen(
            ["sh", "-ec", script.replace("sleep 1", "sleep 0.1")],
            cwd=folder,
            env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield shell
    finally:
        with suppress(ProcessLookupError):  # it failed before it started anything
            os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("routes", [ROUTES[1:], ROUTES[:1]])
def test_every_route_ends_with_the_opened_circuit(shared_data, program, free_port, tmp_path, routes):
    tools = [Path(sys.executable), Path(program("mosquitto", "mosquitto")), Path(program("curl", "curl"))]
    path = os.pathsep.join([*(str(tool.parent) for tool in tools), *os.get_exec_path()])
    setting = shared_data / "models" / "pglib_opf_case118_ieee.m", path, free_port
    # Side by side, since much of each is waiting.
    with ExitStack() as stack:
        shells = {route: stack.enter_context(reader(tmp_path / route, route, *setting)) for route in routes}
        statuses = {route: shell.wait(240) for route, shell in shells.items()}
    for route, status in statuses.items():
        output = (tmp_path / route / "log").read_text()
        assert status == 0 and "Acknowledged c1." in output and "Traceback" not in output, output
        (change,) = json.loads((tmp_path / route / "api.json").read_text())["changes"]
        assert (change["kind"], change["branch"]) == ("opened", "37")
        assert change["reported"] is (False if route == "scada.csv" else None)
