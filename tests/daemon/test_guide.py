"""docs/guide.md, run as it is written."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd

from topowatch_sim.ac import Open, simulate

GUIDE = (Path(__file__).parents[2] / "docs" / "guide.md").read_text()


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
    header = re.search(r"```csv\n(.*)", GUIDE)[1].split(",")
    pd.DataFrame(dict(zip(header, cells, strict=True))).to_csv(path, index=False)


@contextmanager
def reader(folder, other_route, case, path, free_port):
    folder.mkdir()
    (folder / "case.m").symlink_to(case)
    write_historian(case, folder / "historian.csv")
    blocks = [block for block in re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL) if other_route not in block]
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


def test_both_routes_end_with_the_opened_circuit(shared_data, program, free_port, tmp_path):
    tools = [Path(sys.executable), Path(program("mosquitto", "mosquitto")), Path(program("curl", "curl"))]
    path = os.pathsep.join([*(str(tool.parent) for tool in tools), *os.get_exec_path()])
    setting = shared_data / "models" / "pglib_opf_case118_ieee.m", path, free_port
    # Side by side, since much of each is waiting.
    with (
        reader(tmp_path / "capture", "historian.csv", *setting) as capture,
        reader(tmp_path / "historian", "capture.bin", *setting) as historian,
    ):
        statuses = {"capture": capture.wait(240), "historian": historian.wait(240)}
    for route, status in statuses.items():
        output = (tmp_path / route / "log").read_text()
        assert status == 0 and "Acknowledged c1." in output and "Traceback" not in output, output
        (change,) = json.loads((tmp_path / route / "api.json").read_text())["changes"]
        assert (change["kind"], change["branch"]) == ("opened", "37")
