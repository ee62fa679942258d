"""What the broker did not take was not delivered: its refusals, its limits, and a second daemon."""

import getpass
import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import replace

import pytest

from topowatch_sim import networks, scenarios
from topowatch_sim.client import Client
from topowatch_sim.feed import Feed
from topowatch_sim.live_benchmark import settle
from topowatch_sim.scoring import wrong_edges

GRID = networks.lattice(12)
CUT = scenarios.sine(GRID, 160, changes={100: networks.rewire(GRID, 2, 0)})


def restart(mosquitto, settings):
    mosquitto.stop()
    mosquitto.start(settings)


@pytest.mark.slow
def test_refused_events_are_kept_until_the_broker_takes_them(mosquitto, serve, connect, eventually):
    acl = mosquitto.folder / "acl"
    acl.write_text(
        "topic read #\n" + "".join(f"topic topowatch/default/{t}\n" for t in ("frames", "topology"))
    )
    restart(mosquitto, "acl_file acl\n")
    daemon, client = serve().wait_ready(), connect()
    Feed(client, CUT, rate=1000, heartbeat=1).play()
    eventually(lambda: len(client.latest["topology"].get("changes", ())) == 2)
    assert daemon.metric("unpublished_events") == 2 and client.events == []
    assert daemon.metric("publications_refused_total", topic="events") >= 1
    assert daemon.log.count("events was refused by the broker (Not authorized)") == 1

    acl.write_text("topic #\n")
    mosquitto.process.send_signal(signal.SIGHUP)
    eventually(lambda: daemon.metric("unpublished_events") == 0 and len(client.events) == 2)
    assert client.events == daemon.json("/api/events")


def test_the_brokers_limits_are_kept_and_changes_still_get_through(mosquitto, serve, connect, eventually):
    restart(mosquitto, "max_inflight_messages 2\nmax_packet_size 1500\n")
    daemon, client = serve().wait_ready(), connect()
    Feed(client, CUT, rate=1000, heartbeat=1).play()
    eventually(lambda: len(client.events) == len(client.latest["topology"].get("changes", ())) == 2)
    assert "edges" in client.latest["topology"]["omitted"] and daemon.json("/api/topology")["edges"]
    assert "lost the broker" not in daemon.log and "larger than the broker takes" in daemon.log


@pytest.mark.slow
@pytest.mark.parametrize("by_user", [False, True], ids=["plain", "client ids by user"])
def test_a_second_daemon_of_one_name_stops(mosquitto, serve, connect, eventually, by_user):
    login = ("--username", "topowatch") if by_user else ()
    restart(mosquitto, "use_username_as_clientid true\n" * by_user)
    first, client = serve(*login).wait_ready(), connect(username="gateway")
    second, feed = serve(*login), Feed(client, CUT, rate=20, heartbeat=1)
    feed.play()
    assert second.process.wait(60) == 2 and "another daemon named 'default'" in second.log
    eventually(lambda: first.metric("frames_total") == 160 and len(client.events) == 2)
    assert client.latest["status"]["state"] == "online"


@pytest.mark.slow
def test_of_two_daemons_that_never_saw_each_other_start_the_later_stops(mosquitto, serve, eventually):
    mosquitto.stop()
    first = serve()
    eventually(lambda: "cannot use the broker" in first.log)
    second = serve()
    eventually(lambda: "cannot use the broker" in second.log)
    mosquitto.start()
    assert second.process.wait(60) == 2 and "another daemon named" in second.log
    first.wait_ready()


@pytest.mark.slow
def test_frames_that_the_broker_dropped_are_a_gap(mosquitto, serve, connect, eventually, tmp_path):
    restart(mosquitto, "max_queued_messages 10\nmax_inflight_messages 20\n")
    daemon, client = serve(state_dir=tmp_path / "state").wait_ready(), connect()
    feed = Feed(client, scenarios.sine(GRID, 160), rate=30, heartbeat=1)
    feed.play(50)
    daemon.process.terminate()
    daemon.process.wait()
    feed.play(106)
    daemon = serve(state_dir=tmp_path / "state").wait_ready()
    feed.play()
    (gap,) = eventually(lambda: [event for event in client.events if event["type"] == "gap"])
    assert gap["to"] == feed.t[106] and gap["to"] - gap["from"] > 1
    assert daemon.metric("events_total", type="gap") == 1 and "WARNING event" in daemon.log


@pytest.fixture
def rabbitmq(program, free_port, tmp_path, eventually):
    """The port of its MQTT plug-in. Everything that it opens is on loopback."""
    port, epmd, log = free_port(), free_port(), tmp_path / "rabbitmq.log"
    server = program("rabbitmq-server", "rabbitmq-server")
    (tmp_path / "plugins").write_text("[rabbitmq_mqtt].")
    (tmp_path / "rabbitmq.conf").write_text(
        f"listeners.tcp = none\nmqtt.listeners.tcp.1 = 127.0.0.1:{port}\n"
        "distribution.listener.interface = 127.0.0.1\n"
    )
    settings = {
        "CONFIG_FILE": tmp_path / "rabbitmq.conf",
        "ENABLED_PLUGINS_FILE": tmp_path / "plugins",
        "MNESIA_BASE": tmp_path / "data",
        "LOG_BASE": tmp_path,
        "NODENAME": f"{getpass.getuser()}{port}@localhost",
        "DIST_PORT": free_port(),
    }
    environment = os.environ | {f"RABBITMQ_{name}": str(value) for name, value in settings.items()}
    environment |= {"HOME": str(tmp_path), "ERL_EPMD_PORT": str(epmd), "ERL_EPMD_ADDRESS": "127.0.0.1"}
    with log.open("w") as output:
        # Erlang's port mapper, which the server would otherwise start and leave behind.
        commands = [program("epmd", "rabbitmq-server")], [server]
        started = [
            subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)
            for command in commands
        ]
    try:
        eventually(lambda: "completed with" in log.read_text() or started[1].poll() is not None, 240)
        assert started[1].poll() is None, log.read_text()
        yield port
    finally:
        for process in started:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.mark.extras
def test_rabbitmq_loses_no_id_or_name_with_a_dot(rabbitmq, serve, topowatch, eventually):
    url, ids = f"mqtt://127.0.0.1:{rabbitmq}", [f"st.{k}.bus" for k in range(12)]
    grid = replace(GRID, nodes=ids)
    scenario = scenarios.sine(grid, 220, changes={120: networks.rewire(grid, 2, 0)})
    daemon = serve("--name", "north.east", url=url).wait_ready()
    topics = ["interrogate/+", "posterior/+", "status", "topology", "events"]
    with Client("127.0.0.1", rabbitmq, "north.east", topics=topics) as client:
        publish = client._paho.publish  # as a sensor does that leaves its dots as they are
        client._paho.publish = lambda topic, *rest: publish(topic.replace("%2E", "."), *rest)
        feed = Feed(client, scenario, rate=100, heartbeat=5, per_node=True)
        feed.play(110)
        settle(client, feed)
        assert wrong_edges(client.latest["topology"]["edges"], grid) == 0
        assert feed.asked and daemon.metric("interrogations_total", outcome="timeout") == 0
        feed.play()
        eventually(lambda: len(client.latest["topology"]["changes"]) == 2 and len(client.events) >= 2)
        assert client.latest["posterior/st%2E0%2Ebus"]["node"] == "st.0.bus"
    done = topowatch("acknowledge", "--broker", url, "--name", "north.east", "--all")
    assert done.stdout.startswith("Acknowledged c"), done.stderr
    second = serve("--name", "north.east", url=url)
    assert second.process.wait(60) == 2 and "another daemon named" in second.log
