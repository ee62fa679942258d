"""Bad messages, a broker that comes and goes, and the end of the process."""

import signal
import subprocess

import pytest

from topowatch_sim import networks, scenarios
from topowatch_sim.feed import Feed
from topowatch_sim.live_benchmark import settle

# topic, payload, and words of the cause
MALFORMED = [
    ("frames", b"", "truncated"),
    ("frames", b"not json", "malformed"),
    ("frames", b"[1, 2]", "Expected `object`"),
    ("frames", b'{"nodes": ["0"], "angle_rad": [0.1]}', "missing required field `t`"),
    ("frames", b'{"t": 1e9, "angle_rad": [0.1]}', "missing required field `nodes`"),
    ("frames", b'{"t": 1e9, "nodes": ["new", "1"], "angle_rad": [0.1]}', "2 nodes but 1 values"),
    ("frames", b'{"t": 1e9, "nodes": ["0", "0"], "angle_rad": [0.1, 0.2]}', "listed twice"),
    ("frames", b'{"t": 1e9, "nodes": ["new"], "angle_rad": [NaN]}', "null for a missing value"),
    ("frames", b'{"t": 1e9, "nodes": ["new"], "angle_rad": [1e300]}', "1e+300"),
    ("frames", b'{"t": 1e9, "nodes": ["\xff"], "angle_rad": [0.1]}', "UTF-8"),
    ("frames", b'{"note": ' + b"[" * 100_000, "nested too deeply"),
    ("obs/new", b'{"t": true, "angle_rad": 0.1}', "got `bool`"),
    ("obs/new", b'{"t": 1e9, "angle_rad": "high"}', "got `str` - at `$.angle_rad`"),
    ("obs/new", b'{"t": 1e9, "angle_rad": [0.1]}', "got `array`"),
    ("obs/new", b'{"t": 1e9, "voltage": 1.0}', "none of the fields"),
    ("obs/new", b'{"t": 1e9, "branches": {"7": {"p_pu": 1.0}}}', "no readings per branch"),
    ("obs/%ff", b'{"t": 1e9, "angle_rad": 0.1}', "UTF-8"),
    ("obs/", b'{"t": 1e9, "angle_rad": 0.1}', "not a node id"),
    ("reply/0", b'{"id": "a1", "t": [0.0, 1.0], "p_pu": [0.1]}', "one value for each time"),
    ("acknowledge", b'{"changes": "c1"}', "Expected `array`"),
]


def grid_feed(client, frames=40, changes=None):
    scenario = scenarios.sine(networks.lattice(12), frames, changes=changes)
    return Feed(client, scenario, rate=500, heartbeat=1)


def test_a_malformed_message_is_counted_and_logged_once_and_changes_nothing(serve, connect, eventually):
    daemon, client = serve("--stale-after", 600).wait_ready(), connect()
    feed = grid_feed(client)
    feed.play(39)
    settle(client, feed)
    before = daemon.json("/api/topology")

    for topic, payload, _ in MALFORMED * 2:
        client.publish(topic, payload)
    client.publish("frames", b" " * (16 * 2**20 + 1))
    eventually(lambda: daemon.metric("messages_rejected_total", reason="malformed") == 2 * len(MALFORMED))
    eventually(lambda: daemon.metric("messages_rejected_total", reason="oversize") == 1)

    lines = [line for line in daemon.log.splitlines() if "(malformed)" in line]
    for line, (topic, _, cause) in zip(lines, MALFORMED, strict=True):
        assert topic.rstrip("/") in line and cause in line
    assert daemon.json("/api/topology") == before
    assert client.events == []

    feed.play()
    settle(client, feed)
    assert [node["id"] for node in client.latest["topology"]["nodes"]] == feed.scenario.nodes


def test_retained_and_repeated_input_is_left_out(serve, connect, eventually):
    client = connect()
    client.publish("frames", {"t": 0, "nodes": ["old"], "angle_rad": [0.1]}, retain=True)
    client.flush()
    daemon = serve().wait_ready()
    for _ in range(2):
        client.publish("obs", {"t": 1, "angle_rad": 0.1}, "new")

    eventually(lambda: daemon.metric("messages_rejected_total", reason="duplicate") == 1)
    eventually(lambda: client.latest["topology"].get("frames"))
    assert daemon.metric("messages_rejected_total", reason="retained") == 1
    assert [node["id"] for node in client.latest["topology"]["nodes"]] == ["new"]
    assert "already reported" in daemon.log


@pytest.mark.slow
def test_the_daemon_waits_for_its_broker_and_outlives_it(mosquitto, serve, connect, eventually):
    mosquitto.stop()
    daemon = serve()
    eventually(lambda: daemon.get("/readyz") == (503, "not connected to the broker\n"), timeout_s=240)
    assert daemon.get("/healthz")[0] == 200
    assert daemon.metric("broker_connected") == 0

    mosquitto.start()
    daemon.wait_ready()
    assert daemon.log.count("cannot use the broker") == 1
    client = connect()
    feed = grid_feed(client)
    feed.play(30)
    settle(client, feed)

    mosquitto.stop()
    (mosquitto.folder / "mosquitto.db").unlink()  # it comes back knowing nothing
    mosquitto.start()
    newcomer = connect(topics=["status", "topology", "posterior/+"])
    newcomer.wait_online()
    eventually(lambda: newcomer.latest["topology"].get("frames") == 30 and newcomer.latest["posterior/0"])
    feed.play()
    assert settle(client, feed).frames == 40


@pytest.mark.slow
def test_status_goes_offline_however_the_daemon_ends(serve, connect):
    client = connect()
    for ending, exit_status in ((signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)):
        daemon = serve().wait_ready()
        client.wait_online()
        daemon.process.send_signal(ending)
        assert daemon.process.wait(10) == exit_status
        client.wait("offline", lambda: client.latest["status"]["state"] == "offline")
        late = connect()
        late.wait("the retained status", lambda late=late: late.latest["status"].get("state") == "offline")


def test_tls_is_verified_and_the_password_is_never_logged(
    mosquitto, serve, topowatch, program, free_port, tmp_path, monkeypatch
):
    certificate, key, users = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "users"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split()  # noqa: SIM905
    for command in (
        [program("openssl", "openssl"), *request, "-keyout", key, "-out", certificate],
        [program("mosquitto_passwd", "mosquitto"), "-b", "-c", users, "watcher", "s3cret"],
    ):
        subprocess.run(command, check=True, capture_output=True)
    port = free_port()
    mosquitto.stop()
    mosquitto.start(
        f"password_file {users}\nlistener {port} 127.0.0.1\nrequire_certificate true\n"
        f"cafile {certificate}\ncertfile {certificate}\nkeyfile {key}\n"
    )
    url = f"mqtts://127.0.0.1:{port}"
    identity = ["--username", "watcher", "--cert-file", certificate, "--key-file", key]
    trusted = [*identity, "--ca-file", certificate]
    (tmp_path / "password").write_text("s3cret\n")
    monkeypatch.setenv("TOPOWATCH_PASSWORD_FILE", str(tmp_path / "password"))

    daemon = serve(*trusted, url=url).wait_ready()
    assert topowatch("acknowledge", "--all", "--broker", url, *trusted).stdout == "No change is open.\n"
    assert "s3cret" not in daemon.log

    untrusted = topowatch("acknowledge", "--all", "--broker", url, *identity)
    assert untrusted.returncode == 2 and "certificate verify failed" in untrusted.stderr
    (tmp_path / "password").write_text("wrong")
    refused = topowatch("acknowledge", "--all", "--broker", url, *trusted)
    assert refused.returncode == 2 and "Not authorized" in refused.stderr
