import json
import re

import pytest

from topowatch import InputError
from topowatch_daemon.cli.commands.simulate import simulate
from topowatch_sim.scoring import claim_for

GRID = "--network", "ieee118"


def assert_found(truth_path, estimate):
    changes = json.loads(truth_path.read_text())["changes"]
    assert all(claim_for(change, estimate["changes"]) for change in changes)
    assert len(estimate["changes"]) == len(changes) > 0


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_attack_demo_tells_of_five_lines(topowatch):
    result = topowatch("demo", "attack", "--seconds", 3, "--http", ":0")
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"Watch it live at http://127.0.0.1:\d+/\n", result.stdout)
    story = (
        "The load at bus.*The sensor at bus.*Attack: lines.*Reports line.*Before the attack: 0 line changes"
    )
    assert re.search(story, result.stdout, re.DOTALL)
    assert "5 of 5 opened lines were found" in result.stdout


@pytest.mark.slow
def test_infer_sees_through_the_hidden_attack_in_a_file(topowatch, tmp_path):
    file, truth = tmp_path / "ems.csv", tmp_path / "truth.json"
    topowatch("simulate", "ems", "--metered", 0, "--seconds", 32, "--output", file, "--truth", truth)
    result = topowatch("infer", file, "--model", "ac", *GRID, "--json")
    assert result.returncode == 0, result.stderr
    assert_found(truth, estimate := json.loads(result.stdout))
    true = json.loads(truth.read_text())
    for key, name in (("suspect_devices", "device"), ("disputed", "branch")):
        assert {one[name] for one in estimate[key]} == {one[name] for one in true[key]}


@pytest.mark.slow
@pytest.mark.parametrize("route", [[], ["--per-node"]])
def test_a_daemon_sees_through_the_hidden_attack(serve, topowatch, mosquitto, eventually, tmp_path, route):
    daemon, truth = serve(*GRID, "--ask", "none", model="ac").wait_ready(), tmp_path / "truth.json"
    options = "--metered", 0, "--seconds", 32, "--speed", 8, "--truth", truth, *route
    result = topowatch("simulate", "ems", "--broker", mosquitto.url, *options)
    assert result.returncode == 0, result.stderr
    eventually(lambda: (daemon.json("/api/topology")["t"] or 0) > json.loads(truth.read_text())["t"] - 1)
    assert_found(truth, daemon.json("/api/topology"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ems --frames 10 --output a.csv", "--frames does not fit the scenario ems"),
        ("sine --restore --output a.csv", "--restore does not fit the scenario sine"),
        ("sine --output a.parquet", "writes plain CSV"),
    ],
)
def test_simulate_refuses_what_does_not_fit(tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        simulate.main(line.split(), standalone_mode=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_default_demo_finds_the_hidden_lines_and_their_liars(topowatch):
    result = topowatch("demo", "--seconds", 5, "--http", ":0")
    assert (result.returncode, result.stderr) == (0, "")
    story = (
        "out for work.*Attack: lines.*Suspects the device.*Crews close.*restored: right.*Trusts the device"
    )
    assert re.search(story, result.stdout, re.DOTALL)
    assert "2 of 2 hidden lines were found" in result.stdout and "6 of 6 false devices" in result.stdout
    assert "0 of those lines and 0 devices are still reported" in result.stdout
    assert "Wrong claims on the way: none." in result.stdout
