import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from topowatch import infer
from topowatch.formats.recordings import read_recording
from topowatch.options import Options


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


def test_a_recorded_feed_replays_to_the_same_changes(
    serve, record, topowatch, mosquitto, eventually, tmp_path
):
    source, broker = tmp_path / "source.csv", ("--broker", mosquitto.url)
    first, second = (
        serve("--state-dir", tmp_path / "state", "--stale-after", 600, model="ultimatum"),
        serve("--name", "again", model="ultimatum"),
    )
    story = "--nodes 12 --frames 260 --change-at 160 --cut 2 --add 0 --truth"
    topowatch("simulate", "ultimatum", *story.split(), tmp_path / "truth.json", "--output", source)
    first.wait_ready(), second.wait_ready()
    recording = record(output="feed.csv.gz")

    def replay(file, *more):
        return topowatch("replay", file, "--model", "ultimatum", *broker, "--speed", 0, *more)

    def outcome(daemon):
        eventually(lambda: daemon.json("/api/topology")["frames"] == 260)
        return changes(daemon.json("/api/topology"))

    played = replay(source, "--heartbeat", 3)
    assert played.returncode == 0 and "260/260" in played.stderr and "Answered 0 " not in played.stderr
    wanted = changes(json.loads((tmp_path / "truth.json").read_text()))
    assert len(wanted) == 2 and eventually(lambda: outcome(first) == wanted)
    assert "already has a live feed" in replay(source).stderr
    recording.send_signal(signal.SIGINT)
    assert "Wrote 260 frames" in recording.communicate(timeout=30)[1] and recording.returncode == 0

    kept = read_recording([tmp_path / "feed.csv.gz"], Options.parse("ultimatum"))
    assert np.isfinite(kept.values[2, :, 1::3]).any()  # these came only in replies
    assert changes(infer(tmp_path / "feed.csv.gz", model="ultimatum").to_dict()) == wanted
    topowatch("record", "--state-dir", tmp_path / "state", "--output", tmp_path / "journal.csv")
    journal = read_recording([tmp_path / "journal.csv"], Options.parse("ultimatum"))
    np.testing.assert_equal(journal.values, kept.values)
    assert replay(tmp_path / "feed.csv.gz", "--name", "again").returncode == 0
    assert eventually(lambda: outcome(second) == wanted)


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
    assert [row["i_mag_a"] for row in rows if row.get("branch") == "7"] == list(range(1000))
    assert {(row["node"], row.get("v_mag_kv")) for row in rows} == {("=a/b", 138), ("=a/b", None)}
