import json
import re

import pytest

from topowatch_sim.scoring import claim_for

GRID = "--network", "ieee118"


def assert_found(truth_path, estimate):
    changes = json.loads(truth_path.read_text())["changes"]
    assert all(claim_for(change, estimate["changes"]) for change in changes)
    assert len(estimate["changes"]) == len(changes) > 0


@pytest.mark.parametrize("options", [[], ["--response", "circuits", "--frames", 90]])
def test_infer_finds_the_attack_in_a_file(topowatch, tmp_path, options):
    file, truth = tmp_path / "attack.csv", tmp_path / "truth.json"
    topowatch("simulate", "attack", *options, "--output", file, "--truth", truth)
    result = topowatch("infer", file, "--model", "ac", *GRID, "--json")
    assert result.returncode == 0, result.stderr
    assert_found(truth, json.loads(result.stdout))


def test_a_daemon_finds_the_attack_on_a_partly_metered_grid(
    serve, topowatch, mosquitto, eventually, tmp_path
):
    daemon, truth = serve(*GRID, model="ac").wait_ready(), tmp_path / "truth.json"
    options = "--frames", 120, "--cut", 2, "--metered", 0.5, "--rate", 200, "--truth", truth
    result = topowatch("simulate", "attack", "--broker", mosquitto.url, *options)
    assert result.returncode == 0, result.stderr
    eventually(lambda: (topology := daemon.json("/api/topology"))["frames"] == 120 and topology["settled"])
    assert_found(truth, topology := daemon.json("/api/topology"))
    since = json.loads(truth.read_text())["changes"][0]["since"]
    assert topology["changes"][0]["since"] == pytest.approx(since, abs=5 / 200)


def test_the_attack_demo_tells_of_five_lines(topowatch):
    result = topowatch("demo", "attack", "--seconds", 3, "--http", ":0")
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"Watch it live at http://127.0.0.1:\d+/\n", result.stdout)
    story = (
        "The load at bus.*The sensor at bus.*Attack: lines.*Reports line.*Before the attack: 0 line changes"
    )
    assert re.search(story, result.stdout, re.DOTALL)
    assert "5 of 5 opened lines were found" in result.stdout
