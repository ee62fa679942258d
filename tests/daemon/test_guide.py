"""docs/guide.md, run as it is written."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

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


@pytest.mark.parametrize("other_route", ["historian.csv", "capture.bin"], ids=["capture", "historian"])
def test_the_guide_ends_with_the_opened_circuit(shared_data, program, free_port, tmp_path, other_route):
    (tmp_path / "case.m").symlink_to(shared_data / "models" / "pglib_opf_case118_ieee.m")
    write_historian(tmp_path / "case.m", tmp_path / "historian.csv")
    blocks = [block for block in re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL) if other_route not in block]
    http = free_port()
    script = "".join(blocks).replace("1883", str(free_port())).replace("9470", str(http))
    script = script.replace("topowatch serve", f"topowatch serve --http :{http}")
    # A reader looks at the page until the change shows.
    script = re.sub(
        r"curl -s \S+", r"""until \g<0> | tee api.json | grep -q '"opened"'; do sleep 0.1; done""", script
    )
    tools = [Path(sys.executable), Path(program("mosquitto", "mosquitto")), Path(program("curl", "curl"))]
    path = os.pathsep.join([*(str(tool.parent) for tool in tools), *os.get_exec_path()])
    with (tmp_path / "log").open("w") as log:
        shell = subprocess.Popen(
            ["sh", "-ec", script],
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = shell.wait(240)
        finally:
            os.killpg(shell.pid, signal.SIGKILL)
    output = (tmp_path / "log").read_text()
    assert status == 0 and "Acknowledged c1." in output and "Traceback" not in output, output
    (change,) = json.loads((tmp_path / "api.json").read_text())["changes"]
    assert (change["kind"], change["branch"]) == ("opened", "37")
