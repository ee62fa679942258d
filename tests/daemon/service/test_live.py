"""The main job, over a real Mosquitto, with a client that shares no code with the daemon."""

import json
import signal
import subprocess
from dataclasses import replace

import networkx as nx
import pytest

from topowatch_sim import networks, scenarios
from topowatch_sim.ac import Open, simulate
from topowatch_sim.feed import Feed
from topowatch_sim.live_benchmark import settle
from topowatch_sim.presets import preset
from topowatch_sim.scoring import wrong_edges

EVERYTHING = ["interrogate/+", "status", "topology", "events", "posterior/+"]


def small_grid(frames=40, **options):
    return scenarios.sine(networks.lattice(12), frames, **options)


@pytest.mark.slow
# Whom it asks depends on timing, so one run may have twice the wrong edges allowed in the mean.
@pytest.mark.parametrize(
    ("model", "per_node", "most_wrong", "most_asked"), [("sine", False, 12, 85), ("ultimatum", True, 4, 65)]
)
def test_118_nodes_are_rebuilt_by_asking_some(serve, connect, model, per_node, most_wrong, most_asked):
    daemon, client = serve(model=model).wait_ready(), connect()
    scenario = preset(model, 60, seed=1)
    feed = Feed(client, scenario, rate=40, per_node=per_node)
    feed.play()
    settle(client, feed)

    topology = client.latest["topology"]
    assert wrong_edges(topology["edges"], scenario.truth()) <= most_wrong
    assert 0 < len(set(feed.asked)) <= most_asked
    assert topology["interrogated"] == list(dict.fromkeys(feed.asked))
    assert nx.node_link_graph(topology, edges="edges").number_of_nodes() == 118
    assert client.events == []
    assert daemon.metric("frames_total") == 60
    assert daemon.metric("interrogations_total", outcome="answered") == len(feed.asked)
    assert daemon.metric("edges") == len(topology["edges"])


@pytest.mark.slow
def test_a_burst_loses_nothing_at_the_brokers_default_limits(serve, connect, mosquitto, eventually):
    mosquitto.stop()
    mosquitto.start("max_queued_messages 1000\nmax_inflight_messages 20\n")
    daemon, client = serve().wait_ready(), connect()
    daemon.process.send_signal(signal.SIGSTOP)
    Feed(client, small_grid(200), rate=1e6, heartbeat=1, per_node=True).play()
    daemon.process.send_signal(signal.SIGCONT)
    eventually(lambda: daemon.metric("frames_total") == 200)


def test_a_cut_is_announced_and_can_be_acknowledged(serve, connect, topowatch, mosquitto, eventually):
    daemon, client = serve().wait_ready(), connect()
    grid = networks.lattice(12)
    after = networks.rewire(grid, 2, 0)
    feed = Feed(client, small_grid(160, changes={100: after}), rate=500, heartbeat=1)
    feed.play()
    settle(client, feed)

    changes = client.latest["topology"]["changes"]
    assert {frozenset((one["source"], one["target"])) for one in changes} == grid.edges - after.edges
    assert [(event["type"], event["kind"]) for event in client.events] == [("change", "opened")] * 2
    assert daemon.json("/api/events") == client.events
    assert daemon.json("/api/topology") == client.latest["topology"]
    assert daemon.metric("changes") == daemon.metric("events_total", type="change") == 2
    assert feed.asked == []

    refused = topowatch("acknowledge", "--broker", mosquitto.url, "c99")
    assert refused.returncode == 2 and changes[0]["id"] in refused.stderr
    assert (
        topowatch("acknowledge", "--broker", mosquitto.url, changes[0]["id"], "--note", "planned").returncode
        == 0
    )
    eventually(lambda: len(client.latest["topology"]["changes"]) == 1)
    assert (client.events[-1]["change"], client.events[-1]["note"]) == (changes[0]["id"], "planned")
    assert changes[1]["id"] in topowatch("acknowledge", "--broker", mosquitto.url, "--all").stdout
    eventually(lambda: daemon.metric("changes") == 0)


def test_promtool_accepts_the_metrics(serve, program):
    _, text = serve().wait_ready().get("/metrics")
    check = [program("promtool", "prometheus"), "check", "metrics"]
    result = subprocess.run(check, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert all(line.startswith(("#", "topowatch_")) for line in text.splitlines())


@pytest.mark.slow
def test_any_id_survives_the_topics(serve, connect, eventually):
    serve().wait_ready()
    client = connect(topics=EVERYTHING)
    ids = ["a/b", "+", "#", "50%", "Zürich Nord", "$SYS"]
    network = replace(networks.lattice(6), nodes=ids)
    feed = Feed(client, scenarios.sine(network, 40), rate=500, heartbeat=0, per_node=True)
    feed.play()
    settle(client, feed)

    assert wrong_edges(client.latest["topology"]["edges"], network) == 0
    assert feed.asked and set(feed.asked) <= set(ids)
    assert eventually(lambda: client.latest["posterior/a%2Fb"].get("links"))
    assert client.latest["posterior/a%2Fb"]["node"] == "a/b"


def test_only_listed_nodes_are_asked_and_silence_times_out(serve, connect, eventually, tmp_path):
    (tmp_path / "askable").write_text("1\n\n4\n")
    daemon = serve("--ask", tmp_path / "askable", "--ask-timeout", 0.1, "--stale-after", 0.5).wait_ready()
    client, asked = connect(), []
    feed = Feed(client, small_grid(), rate=500, heartbeat=0)
    client.on_request = lambda node, _: asked.append(node)
    feed.play()

    eventually(lambda: len(asked) >= 4 and client.latest["topology"]["stale"])
    assert set(asked) == {"1", "4"}
    assert daemon.metric("interrogations_total", outcome="timeout") >= 2
    assert daemon.metric("stale") == 1


@pytest.mark.slow
def test_simulate_answers_and_refuses_a_live_name(serve, topowatch, mosquitto, tmp_path):
    daemon = serve("--name", "lab", model="ultimatum").wait_ready()
    command = ["simulate", "ultimatum", "--broker", mosquitto.url, "--name", "lab", "--nodes", 20]
    result = topowatch(*command, "--frames", 60, "--rate", 500, "--truth", tmp_path / "truth.json")
    assert result.returncode == 0, result.stderr

    truth, topology = json.loads((tmp_path / "truth.json").read_text()), daemon.json("/api/topology")
    found, real = (nx.node_link_graph(document, edges="edges") for document in (topology, truth))
    assert nx.symmetric_difference(found, real).number_of_edges() == 0
    assert topology["interrogated"] and topology["t"] == truth["t"]

    again = topowatch(*command)
    assert again.returncode == 2 and "already has a live feed" in again.stderr
    assert daemon.metric("frames_total") == 60


@pytest.mark.slow
def test_demo_tells_the_whole_story(topowatch):
    result = topowatch("demo", "sine", "--seconds", 4, "--http", ":0")
    assert (result.returncode, result.stderr) == (0, "")
    assert "nodes asked (asking)" in result.stdout
    assert "10 edges were cut and 3 added" in result.stdout
    assert "Reported, cut:" in result.stdout


@pytest.mark.slow
def test_a_planned_outage_follows_its_file_and_may_overrun(serve, connect, eventually, tmp_path):
    (planned := tmp_path / "planned.csv").write_text("branch,from,to\n3,0,\n")
    options = ("--network", "ieee39", "--planned", planned)
    daemon, client = serve(*options, model="ac", state_dir=tmp_path / "state").wait_ready(), connect()
    Feed(client, simulate("ieee39", seed=1, frames=80, events=[Open(40, "3")]), speed=100).play()

    def counts():
        return [daemon.metric(name) for name in ("changes", "planned_changes", "overrun_outages")]

    eventually(lambda: counts() == [1, 1, 0])
    assert daemon.metric("planned_change_events_total") == 1
    planned.write_text("branch,from,to\n3,0,1.5\n")
    eventually(lambda: counts() == [1, 0, 1])
    daemon.process.kill()
    daemon.process.wait()
    planned.write_text("branch,from,to\n3,0,100\n")
    daemon = serve(*options, model="ac", state_dir=tmp_path / "state").wait_ready()
    assert counts() == [1, 1, 0]
    assert [event["type"] for event in daemon.json("/api/events")] == ["change", "overrun", "planned"]


@pytest.mark.slow
def test_a_control_rooms_feed_reaches_the_metrics_and_outlives_a_kill(
    serve, topowatch, mosquitto, eventually, tmp_path
):
    def start():
        return serve("--network", "ieee39", model="ac", state_dir=tmp_path / "state").wait_ready()

    daemon = start()
    played = topowatch("simulate", "ems", "--nodes", 39, "--speed", 8, "--broker", mosquitto.url)
    assert played.returncode == 0, played.stderr
    eventually(lambda: daemon.metric("lag_seconds") == 0 and daemon.metric("disputed_statuses"))
    topology, state = daemon.json("/api/topology"), daemon.json("/api/state")
    assert daemon.metric("disputed_statuses") == len(topology["disputed"])
    assert abs(state["t"] - topology["t"]) <= 1 and "mpc.branch" in daemon.get("/api/case.m")[1]
    loading = [circuit["loading"] or 0 for circuit in state["circuits"]]
    eventually(lambda: daemon.metric("highest_loading_ratio") == pytest.approx(max(loading), rel=0.02))
    assert daemon.metric("overloaded_circuits") == sum(share > 1 for share in loading)

    events = daemon.json("/api/events")
    daemon.process.kill()
    daemon.process.wait()
    again = start()
    assert again.json("/api/events")[: len(events)] == events and "ERROR" not in again.log
    assert [one["id"] for one in again.json("/api/topology")["changes"]] == [
        one["id"] for one in topology["changes"]
    ]
