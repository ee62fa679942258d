"""The exports in shared/cases, through the command line. In each, circuit 1 opens."""

import json

import pytest
from click.testing import CliRunner

from topowatch_daemon.cli.main import main


@pytest.fixture
def run(shared_cases, monkeypatch):
    def invoke(folder, line, status=0):
        monkeypatch.chdir(shared_cases / folder)
        line += " --model ac --network grid.m --channels map.csv"
        result = CliRunner(env={"OMP_NUM_THREADS": "1"}).invoke(main, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.mark.parametrize(
    ("folder", "file", "warnings"),
    [
        ("whole-second-stamps", "short.csv", ["times"]),
        ("whole-second-stamps", "long.csv", ["times"]),
        ("nanosecond-times", "trip.csv", []),
        ("status-trigger-bit", "export.csv", []),
        ("historian-state-text", "export.csv", ["left_out"]),
        ("tag-value-rows", "export.csv", []),
    ],
)
def test_the_trip_is_the_whole_answer(run, folder, file, warnings):
    estimate = json.loads(run(folder, f"infer {file} --json").stdout)
    assert [(change["kind"], change["branch"]) for change in estimate["changes"]] == [("opened", "1")]
    assert [warning["code"] for warning in estimate["warnings"]] == warnings
    assert estimate["suspect_channels"] == estimate["suspect_devices"] == []


def test_a_cleared_fault_in_nanoseconds_is_no_event(run):
    assert run("nanosecond-times", "infer fault_ns.csv --events").stdout == ""


def test_a_status_in_which_one_is_good_is_named(run):
    assert "column 'Q' is mostly 1" in run("status-one-is-good", "infer export.csv", 2).stderr


@pytest.mark.parametrize("file", ["hour_ahead.csv", "in_1970.csv"])
def test_one_clock_off_is_named(run, file):
    estimate = json.loads(run("one-clock-off", f"infer others.csv {file} --json").stdout)
    assert [(found["node"], found["reason"]) for found in estimate["suspect_devices"]] == [("3", "clock")]
    assert [change["branch"] for change in estimate["changes"]] == ["1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "files", "expected"),
    [
        ("one-clock-off", "others.csv hour_ahead.csv", [("clock", "3")]),
        ("one-clock-off", "others.csv in_1970.csv", [("clock", "3")]),
        ("lossy-device-unnamed", "export.csv", [("losses", "3")]),
        ("tag-value-rows", "export.csv", []),
    ],
)
def test_check_names_the_device_and_strict_fails(run, folder, files, expected):
    report = json.loads(run(folder, f"check {files} --json --strict", int(bool(expected))).stdout)
    assert [(problem["code"], problem["node"]) for problem in report["problems"]] == expected
    assert ("No problem" in run(folder, f"check {files}").stdout) != bool(expected)
