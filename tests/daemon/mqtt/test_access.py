"""The access list that deploy/ ships, on a real broker, and areas that share one."""

import shutil
import subprocess
from itertools import product
from pathlib import Path

import pytest

from topowatch_sim import networks, scenarios
from topowatch_sim.feed import Feed
from topowatch_sim.scoring import wrong_edges

SHIPPED = Path(__file__).parents[3] / "deploy" / "mosquitto"
EVERYTHING = ["#"]


def settings(name):
    lines = (SHIPPED / name).read_text().splitlines()
    return dict(line.split(" ", 1) for line in lines if line and not line.startswith("#"))


def test_the_secure_configuration_has_the_same_limits():
    plain, secure = settings("mosquitto.conf"), settings("secure.conf")
    assert {key for key in plain if plain[key] != secure.get(key)} == {"listener", "allow_anonymous"}


def test_a_sensor_writes_only_its_own_topics_and_only_an_operator_acknowledges(
    mosquitto, serve, connect, program, eventually, monkeypatch
):
    users = ["topowatch", "gateway", "gateway2", "recorder", "operator", "viewer", "8", "north%2F2"]
    passwords = mosquitto.folder / "passwords"
    passwords.write_text("".join(f"{user}:secret\n" for user in users))
    subprocess.run([program("mosquitto_passwd", "mosquitto"), "-U", passwords], check=True)
    shutil.copy(SHIPPED / "acl", mosquitto.folder)
    secure = settings("secure.conf")
    mosquitto.stop()
    keys = ("allow_anonymous", "password_file", "acl_file", "use_username_as_clientid")
    mosquitto.start("".join(f"{key} {secure[key]}\n" for key in keys))
    monkeypatch.setenv("TOPOWATCH_PASSWORD", "secret")
    daemon = serve("--username", "topowatch").wait_ready()
    clients = {user: connect(username=user, password="secret", topics=EVERYTHING) for user in users[1:]}

    for t, (user, client) in product(range(10), clients.items()):  # a node counts once it keeps reporting
        reading = {"t": t, "angle_rad": 0.1}
        client.publish("frames", {"t": t, "nodes": [f"framed by {user}"], "angle_rad": [0.1]})
        client.publish("acknowledge", {"changes": [f"acknowledged by {user}"]})
        for kind in ("events", "topology", "status"):
            client.publish(kind, {"forged": True})
        if not user.startswith("gateway"):
            for node in ("8", "9", "north/2", "operator", "viewer", "recorder", "topowatch"):
                client.publish("obs", reading, node)
            client.publish("reply", {"t": [1], "p_pu": [0.1]}, "9")
        with pytest.raises(PermissionError):
            client.flush()
    clients["8"].publish("obs", reading | {"t": 10}, "8")

    eventually(lambda: clients["viewer"].latest["topology"].get("frames") == 11)
    nodes = {node["id"] for node in clients["viewer"].latest["topology"]["nodes"]}
    assert nodes == {"framed by gateway", "framed by gateway2", "8", "north/2"}
    assert [user for user in clients if f"acknowledged by {user}" in daemon.log] == ["operator"]
    assert daemon.metric("messages_rejected_total", reason="duplicate") == 0
    assert daemon.metric("messages_rejected_total", reason="unsolicited") == 0
    assert clients["viewer"].events == [] and clients["viewer"].latest["status"]["state"] == "online"
    assert not clients["8"].latest and {"frames", "obs/8"} <= clients["recorder"].latest.keys()


@pytest.mark.slow
def test_two_areas_share_a_broker_and_nothing_else(serve, connect, eventually, state_home):
    areas = {"north": networks.lattice(12), "south": networks.small_world(12)}
    daemons = {name: serve("--name", name, state_dir=False) for name in areas}
    clients = {name: connect(name=name) for name in areas}
    for frames, (name, network) in enumerate(areas.items(), 50):
        daemons[name].wait_ready()
        Feed(clients[name], scenarios.sine(network, frames), rate=1000, heartbeat=1).play()

    for frames, (name, network) in enumerate(areas.items(), 50):
        latest = clients[name].latest
        eventually(lambda latest=latest, frames=frames: latest["topology"].get("frames") == frames)
        assert wrong_edges(latest["topology"]["edges"], network) == 0
        folder = state_home / "topowatch" / name
        assert all(path.stat().st_mode & 0o077 == 0 for path in (folder, *folder.iterdir()))
        assert (folder / "journal.db").exists()
