import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from topowatch import infer
from topowatch.formats.recordings.reader import open_recordings
from topowatch.frames import Frames, as_frames
from topowatch.parsing import parse_options
from topowatch_daemon.cli.main import main
from topowatch_daemon.cli.run import replay
from topowatch_daemon.mqtt import control
from topowatch_daemon.recording import block_cache
from topowatch_sim.ac import Open, simulate
from topowatch_sim.recording import write_long_csv


def run(line):
    return CliRunner(env={"OMP_NUM_THREADS": "1"}).invoke(main, line, catch_exceptions=False)


@pytest.fixture(autouse=True)
def short_listening(monkeypatch):
    monkeypatch.setattr(control, "_LISTEN_S", 0.3)


@pytest.fixture
def record(mosquitto, tmp_path):
    started = []

    def start(*arguments, output="feed.csv"):
        command = [sys.executable, "-m", "topowatch_daemon", "record", "--broker", mosquitto.url, *arguments]
        process = subprocess.Popen(
            [*command, "--output", tmp_path / output], stderr=subprocess.PIPE, text=True
        )
        started.append(process)
        assert "recording under" in process.stderr.readline()
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def changes(estimate):
    return {(change["kind"], *sorted((change["source"], change["target"]))) for change in estimate["changes"]}


@pytest.mark.slow
def test_a_recorded_feed_replays_to_the_same_changes(
    serve, record, mosquitto, eventually, monkeypatch, tmp_path
):
    source = tmp_path / "source.csv"
    first, second = (
        serve("--state-dir", tmp_path / "state", "--stale-after", 600, model="ultimatum"),
        serve("--name", "again", model="ultimatum"),
    )
    story = "--nodes 12 --frames 260 --change-at 160 --cut 2 --add 0 --truth"
    run(f"simulate ultimatum {story} {tmp_path}/truth.json --output {source}")
    recording = record(output="feed.csv.gz")
    first.wait_ready(), second.wait_ready()

    def play(file, more=""):
        return run(f"replay {file} --model ultimatum --broker {mosquitto.url} --speed 0 {more}")

    def outcome(daemon):
        eventually(lambda: daemon.json("/api/topology")["frames"] == 260)
        return changes(daemon.json("/api/topology"))

    played = play(source, "--heartbeat 3")
    assert played.exit_code == 0 and "260/260" in played.stderr and "Answered 0 " not in played.stderr
    wanted = changes(json.loads((tmp_path / "truth.json").read_text()))
    assert len(wanted) == 2 and eventually(lambda: outcome(first) == wanted)
    assert "already has a live feed" in play(source).stderr
    recording.send_signal(signal.SIGINT)
    assert "Wrote 260 frames" in recording.communicate(timeout=30)[1] and recording.returncode == 0

    kept = open_recordings([tmp_path / "feed.csv.gz"], parse_options("ultimatum"))[""].select(slice(None))
    assert np.isfinite(kept.values[2, :, 1::3]).any()  # these came only in replies
    assert changes(infer(tmp_path / "feed.csv.gz", model="ultimatum").to_dict()) == wanted
    run(f"record --state-dir {tmp_path}/state --output {tmp_path}/journal.csv")
    journal = open_recordings([tmp_path / "journal.csv"], parse_options("ultimatum"))[""].select(slice(None))
    np.testing.assert_equal(journal.values, kept.values)
    monkeypatch.setattr(replay, "_LINGER_S", 0)  # a feed with every response is asked nothing
    assert play(tmp_path / "feed.csv.gz", "--name again").exit_code == 0
    assert eventually(lambda: outcome(second) == wanted)


@pytest.mark.slow
def test_a_grid_replays_with_dark_buses_that_answer(serve, mosquitto, eventually, monkeypatch, tmp_path):
    daemon = serve("--network", "ieee39", model="ac")
    grid = simulate("ieee39", seed=1, frames=80, events=[Open(50, "3")])
    with (tmp_path / "grid.csv").open("w") as file:
        write_long_csv(grid, file)
    monkeypatch.setattr(block_cache, "_AHEAD_READINGS", 39 * 7)
    daemon.wait_ready()
    metered, line = "5,8,16,21,26,39", f"replay {tmp_path}/grid.csv --model ac --broker {mosquitto.url}"
    played = run(f"{line} --speed 0 --metered {metered}")
    assert played.exit_code == 0, played.output
    eventually(lambda: [change["branch"] for change in daemon.json("/api/topology")["changes"]] == ["3"])
    asked = daemon.json("/api/topology")["interrogated"]
    assert asked and set(asked).isdisjoint(metered.split(","))


def test_the_cache_holds_a_block_and_gives_any_frame(monkeypatch):
    monkeypatch.setattr(block_cache, "_AHEAD_READINGS", 6)
    options = parse_options("matrix-game", payoffs="1,0;0,1", actions="7,5")
    actions = np.random.default_rng(0).choice([7, 5, np.nan], (50, 3))
    recording = as_frames(options, None, {"action": actions})
    loaded, select = [], Frames.select
    monkeypatch.setattr(Frames, "select", lambda *given: loaded.append(select(*given)) or loaded[-1])
    action = block_cache.BlockCache(recording, options).fields["action"]
    for frame in range(50):
        np.testing.assert_equal(action[frame, np.ones(3, bool)], actions[frame])
        cells = np.arange(max(frame - 3, 0), frame)[:, None], np.array([2, 0])
        np.testing.assert_equal(action[cells], actions[cells])
    assert max(map(len, loaded)) <= 6


def test_record_keeps_units_and_circuits_across_a_broker_restart(record, mosquitto, connect, tmp_path):
    def send(times):
        client = connect()
        client.publish("frames", b"{")
        for t in times:
            client.publish("obs", {"t": t, "v_mag_kv": 138, "branches": {"7": {"i_mag_a": t}}}, "=a/b")
        client.flush()

    process = record(output="feed.jsonl")
    send(range(500))
    mosquitto.stop()
    mosquitto.start()
    send(range(500, 1000))
    while "recording under" not in process.stderr.readline():
        assert process.poll() is None
    process.terminate()
    assert "Wrote 1,000 frames" in process.communicate(timeout=30)[1]
    rows = [json.loads(line) for line in (tmp_path / "feed.jsonl").read_text().splitlines()]
    # A broker that restarts may deliver a message twice, and a repeated row counts once.
    currents = {(row["t"], row["i_mag_a"]) for row in rows if row.get("branch") == "7"}
    assert currents == {(t, t) for t in range(1000)}
    assert {(row["node"], row.get("v_mag_kv")) for row in rows} == {("=a/b", 138), ("=a/b", None)}


@pytest.mark.slow
def test_rtus_and_pmus_keep_their_devices_and_times_on_every_way(
    serve, record, mosquitto, eventually, tmp_path
):
    def readings(name):
        recording = open_recordings([tmp_path / name], options)[""]
        frame, column, values = recording.rows(slice(None))
        cells = zip(*np.nonzero(~np.isnan(values)), strict=True)
        return {
            (
                recording.columns[column[row]],
                field,
                round(recording.t[frame[row]], 5),
                round(values[field, row], 9),
            )
            for field, row in cells
        }

    options, grid = parse_options("ac", network="ieee39"), "--model ac --network ieee39"
    run(f"simulate ems --nodes 39 --seconds 40 --output {tmp_path}/source.csv")
    daemon = serve("--network", "ieee39", model="ac", state_dir=tmp_path / "state").wait_ready()
    recording, wanted = record(), readings("source.csv")
    played = run(f"replay {tmp_path}/source.csv {grid} --broker {mosquitto.url} --speed 0")
    assert played.exit_code == 0, played.output
    eventually(lambda: daemon.metric("backlog_frames") == daemon.metric("lag_seconds") == 0)
    recording.terminate()
    assert "left out" not in recording.communicate(timeout=60)[1] and "rejected" not in daemon.log
    assert len({reading[0].device for reading in wanted}) > 2 and readings("feed.csv") == wanted
    run(f"record --state-dir {tmp_path}/state --output {tmp_path}/journal.csv")
    kept = readings("journal.csv")
    end = max(reading[2] for reading in wanted)
    assert {reading for reading in wanted if reading[2] > end - 15} <= kept <= wanted
