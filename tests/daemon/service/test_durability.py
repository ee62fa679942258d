"""Crashes, a full disk and a second daemon, with a real broker; and the long runs in their quick forms."""

import json
import resource
import sqlite3
from contextlib import closing

import pytest

from topowatch_sim import networks, scenarios
from topowatch_sim.feed import Feed
from topowatch_sim.soak import trials

GRID = networks.lattice(12)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ac", "sine"])
def test_kills_lose_nothing(mosquitto, model):
    assert (figures := trials.kills(mosquitto.port, model, count=1, frames=400, seed=2))["passed"], figures


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ac", "sine"])
def test_bad_messages_change_nothing(mosquitto, model):
    assert (figures := trials.garbage(mosquitto.port, model, count=300, seed=1))["passed"], figures


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ac", "sine"])
def test_memory_is_flat(mosquitto, model):
    assert (figures := trials.memory(mosquitto.port, model, frames=3000, seed=1))["passed"], figures


@pytest.mark.slow
def test_a_full_disk_stops_the_daemon_and_loses_nothing(
    mosquitto, serve, connect, topowatch, eventually, tmp_path
):
    folder, client = tmp_path / "state", connect()
    daemon = serve(state_dir=folder).wait_ready()
    second = topowatch("serve", "--broker", mosquitto.url, "--model", "sine", "--state-dir", folder)
    assert second.returncode == 2 and "in use by another daemon" in second.stderr

    feed = Feed(
        client, scenarios.sine(GRID, 160, changes={100: networks.rewire(GRID, 2, 0)}), rate=1e3, heartbeat=1
    )
    feed.play(140)
    eventually(lambda: len(client.events) == 2 and daemon.metric("frames_total") == 140)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))  # the log still fits
    feed.play()
    assert daemon.process.wait(30) == 2
    assert "if the disk is full" in daemon.log

    with closing(sqlite3.connect(folder / "journal.db")) as journal, journal:
        journal.execute("UPDATE events SET published = number < 2")
    daemon = serve("--stale-after", 0.5, state_dir=folder).wait_ready()
    eventually(lambda: daemon.metric("frames_total") == 160 and len(client.events) == 3)
    assert client.events[2] == client.events[1]
    assert (daemon.metric("changes"), daemon.json("/api/events")) == (2, client.events[:2])


@pytest.mark.slow
def test_villas_and_telegraf_feeds_are_journaled(serve, connect, eventually, tmp_path):
    (tmp_path / "map.csv").write_text("column,node,field\n0,a,angle_rad\nphase,b,angle_rad\n")
    options = ["--channels", tmp_path / "map.csv", "--villas", "lab/+", "--telegraf", "telegraf/#"]
    daemon, paho = serve(*options, state_dir=tmp_path / "state").wait_ready(), connect()._paho
    samples = [{"ts": {"origin": [1_800_000_000, k * 10**7]}, "data": [k / 10]} for k in range(20)]
    paho.publish("lab/1", json.dumps(samples), 1)
    paho.publish("lab/1", "nonsense", 1)
    metrics = [{"fields": {"phase": k}, "timestamp": 1_800_000_000_000 + 10 * k} for k in range(20)]
    paho.publish("telegraf/x", json.dumps({"metrics": metrics}), 1)
    eventually(lambda: len(daemon.json("/api/topology")["nodes"]) == 2)
    assert daemon.metric("messages_rejected_total", reason="malformed") == 1
    daemon.process.kill()
    daemon.process.wait()

    # The daemon was down for longer than it takes to go stale, though its own clock stood still.
    topology = serve("--stale-after", 0.2, state_dir=tmp_path / "state").wait_ready().json("/api/topology")
    assert (topology["frames"], [node["id"] for node in topology["nodes"]]) == (20, ["a", "b"])
    assert topology["stale"]
