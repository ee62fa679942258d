import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from topowatch_daemon.cli.main import main
from topowatch_sim import ac


def check(*arguments):
    result = CliRunner().invoke(main, ["check", "--network", "ieee118", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def recorded(folder, *events, scale=None, **settings):
    scenario = ac.simulate(seed=3, frames=20, events=events, off_nominal_hz=0.02, **settings)
    fields = {name: cells.ravel() * (scale or {}).get(name, 1) for name, cells in scenario.streamed().items()}
    keys = {"t": np.repeat(scenario.t, 118), "node": np.tile(scenario.nodes, 20)}
    pd.DataFrame(keys | fields).dropna().to_csv(folder / "pmu.csv", index=False)
    return folder / "pmu.csv"


def test_with_no_recording_it_lists_the_ids():
    report = check("--json")
    assert len(report["nodes"]) == 118
    assert report["branches"][36] == {
        "id": "37",
        "source": "8",
        "target": "30",
        "name": None,
        "status": "closed",
    }
    assert "118 buses and 186 branches" in check()


@pytest.mark.parametrize("metered", [1.0, 0.25])
def test_a_sound_recording_has_no_problem(tmp_path, metered):
    assert "No problem found" in check(recorded(tmp_path, metered=metered))


@pytest.mark.parametrize(
    ("response", "scale", "words"),
    [
        (
            "current",
            {"v_ang_rad": 180 / np.pi, "i_ang_rad": 180 / np.pi},
            ["voltage angles are in degrees", "current angles are in degrees"],
        ),
        ("current", {"v_mag_pu": 3**-0.5}, ["phase to neutral"]),
        ("power", {"p_pu": -100, "q_pu": -100}, ["reversed", "in MW"]),
    ],
)
def test_a_mistake_throughout_is_one_problem(tmp_path, response, scale, words):
    problems = check(recorded(tmp_path, scale=scale, response=response, metered=0.5), "--json")["problems"]
    assert len(problems) == len(words)
    assert all(word in problem["message"] for word, problem in zip(words, problems, strict=True))


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("clock", "clock"),
        ("reversed", "reversed"),
        ("phase_to_neutral", "ratio"),
        ("zeros", "zero"),
        ("frozen", "frozen"),
    ],
)
def test_one_bad_sensor_is_named(tmp_path, kind, code):
    report = check(recorded(tmp_path, ac.SensorFailure(0, "59", kind)), "--json")
    assert {(problem["node"], problem["code"]) for problem in report["problems"]} == {("59", code)}
    assert not report["changes"]


def test_the_sites_that_it_ranks_do_reveal_branches():
    metered = ["1", "20", "40", "60", "80", "100"]
    before = check("--metered", ",".join(metered), "--json")
    site = before["measure_next"][0]
    after = check("--metered", ",".join([*metered, site["node"]]), "--json")
    unseen = [{entry["branch"] for entry in report["unobservable"]} for report in (before, after)]
    assert len((unseen[0] - unseen[1]) & set(site["reveals"])) >= 0.7 * len(site["reveals"]) > 3
