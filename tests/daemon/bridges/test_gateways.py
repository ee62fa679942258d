import cmath
import json

import numpy as np
import pytest
from paho.mqtt.publish import multiple

from topowatch import InputError, Tracker
from topowatch.formats.recordings.channels import read_channel_map
from topowatch_daemon.bridges.gateways import Gateways

T = 1_714_564_800


@pytest.fixture
def feeds(tmp_path):
    def make(*rows, header="column,node,field"):
        (tmp_path / "map.csv").write_text("\n".join([header, *rows]))
        return Gateways(["villas/+"], ["telegraf/#"], read_channel_map(tmp_path / "map.csv", None))

    return make


def villas(*data, nanoseconds=0):
    return {"ts": {"origin": [T, nanoseconds], "received": [T + 9, 0]}, "sequence": 1, "data": data}


def metric(timestamp=T * 1000, tags=None, **fields):
    return {"fields": fields, "name": "pmu", "tags": tags or {}, "timestamp": timestamp}


def readings(feed, topic, body):
    return [
        (t, node, name, pytest.approx(value))
        for t, fields, nodes, *_ in feed.decode(topic, json.dumps(body).encode())
        for name, values in fields.items()
        for node, value in zip(nodes, values, strict=True)
        if not np.isnan(value)
    ]


def test_villas_batches_and_complex_values(feeds):
    feed = feeds("1.mag,7,v_mag_pu", "1.ang_rad,7,v_ang_rad")
    batch = [
        villas(True, {"real": 0, "imag": 2}),
        villas(0, {"real": 1.0, "imag": 0.0}, nanoseconds=250_000_000),
    ]
    assert readings(feed, "villas/a", batch) == [
        (T, "7", "v_mag_pu", 2),
        (T, "7", "v_ang_rad", np.pi / 2),
        (T + 0.25, "7", "v_mag_pu", 1),
        (T + 0.25, "7", "v_ang_rad", 0),
    ]


def test_each_device_reports_only_its_own_nodes(feeds):
    feed = feeds("villas/a:0,1,angle_rad", "villas/b:0,2,angle_rad")
    (observation,) = feed.decode("villas/b", json.dumps(villas(0.5)).encode())
    tracker = Tracker("sine")
    tracker.observe(*observation)
    assert (observation[2], tracker.frames) == (["2"], 1)


def test_an_rtu_gives_its_device_and_its_breakers(feeds):
    feed = feeds(
        "mw,8,p_pu,7,rtu", "open,8,closed,7,rtu,-1,1", header="column,node,field,branch,device,scale,offset"
    )
    ((_, fields, *ids),) = feed.decode("telegraf/x", json.dumps(metric(mw=0.5, open=True)).encode())
    assert (fields, ids) == ({"p_pu": [0.5], "closed": [0]}, [["8"], ["7"], ["rtu"]])


def test_a_column_that_two_devices_give_is_refused_from_both(feeds):
    feed = feeds("0,1,angle_rad")
    readings(feed, "villas/a", villas(0.5))
    for topic in ("villas/b", "villas/a", "villas/a"):
        with pytest.raises(InputError, match="TOPIC:0"):
            readings(feed, topic, villas(0.6))


def test_a_short_villas_sample_is_not_misread(feeds):
    feed = feeds("0,1,angle_rad")
    readings(feed, "villas/a", villas(0.5, 50.0))
    with pytest.raises(InputError, match="not the usual 2"):
        readings(feed, "villas/a", villas(50.0))


@pytest.mark.parametrize(
    "stamp", [T + 0.5, *(T * 10**k + 10**k // 2 for k in (1, 2, 3, 6, 9)), "2024-05-01T14:00:00.5+02:00"]
)
def test_telegraf_timestamps_in_any_unit(feeds, stamp):
    ((t, *_),) = readings(feeds("angle,1,angle_rad"), "telegraf/host/pmu", metric(stamp, angle=1))
    assert t == pytest.approx(T + 0.5, abs=1e-6, rel=0)


def test_telegraf_batches_are_told_apart_by_tags(feeds):
    feed = feeds("bus=1:angle,1,angle_rad", "telegraf/x pmu bus=2:angle,2,angle_rad")
    batch = [metric(tags={"bus": "1"}, angle=0.1), metric(idle="yes"), metric(tags={"bus": "2"}, angle=0.2)]
    assert readings(feed, "telegraf/x", {"metrics": batch}) == [
        (T, "1", "angle_rad", 0.1),
        (T, "2", "angle_rad", 0.2),
    ]


def test_whole_seconds_are_refused_only_when_they_merge_frames(feeds):
    feed = feeds("angle,1,angle_rad")
    for second in (0, 1, 1, 2):  # a slow feed, with one message delivered twice
        assert readings(feed, "telegraf/x", metric(T + second, angle=second))
    for second in (2, 3):
        with pytest.raises(InputError, match="json_timestamp_units"):
            readings(feed, "telegraf/x", metric(T + second, angle=0.7))


def test_phases_and_status_may_come_in_messages_of_their_own(feeds):
    rows = [f"phase={p}:{part},1,v_{part},{p},bad" for p in "abc" for part in ("mag_pu", "ang_rad")]
    feed = feeds(*rows, header="column,node,field,phase,status")
    for k, (phase, size) in enumerate(zip("abc", (0.9, 1.0, 1.1), strict=True)):
        angle = 0.2 - k * 2 * cmath.pi / 3
        assert not readings(feed, "telegraf/x", metric(tags={"phase": phase}, mag_pu=size, ang_rad=angle))
    assert readings(feed, "telegraf/x", metric(bad=False)) == [
        (T, "1", "v_mag_pu", 1.0),
        (T, "1", "v_ang_rad", 0.2),
    ]


@pytest.mark.parametrize(
    ("topic", "payload", "cause"),
    [
        ("villas/a", b"1714564800.0(1) 0.5", "VILLASnode"),
        ("villas/a", b'{"ts": {}, "data": [1]}', "origin"),
        ("villas/a", b'{"ts": {"origin": [1, 0]}, "data": [{"real": 1, "imag": 0}]}', "'0.mag'"),
        ("telegraf/a", b"pmu angle=1 1714564800", "data_format"),
        ("telegraf/a", b'{"x":' + b"[" * 100_000, "data_format"),
        ("telegraf/a", b'{"fields": {"0": "high"}, "timestamp": 1}', "number"),
        ("telegraf/a", b'{"fields": {"0": 1}, "timestamp": "noon"}', "ISO 8601"),
        ("telegraf/a", b'{"fields": {"0": 1}, "timestamp": 1e300}', "Unix time"),
    ],
    ids=range(8),
)
def test_a_bad_message_is_refused_with_its_cause(feeds, topic, payload, cause):
    with pytest.raises(InputError, match=cause):
        feeds("0,1,angle_rad").decode(topic, payload)


@pytest.mark.parametrize(("topic", "cause"), [("a/#/b", "topic filter"), ("a/+", "--channels")])
def test_bad_options(topic, cause):
    with pytest.raises(InputError, match=cause):
        Gateways([topic], [], None)


def test_serve_reads_both_formats(serve, mosquitto, eventually, tmp_path):
    rows = ["lab/north:0,1,angle_deg", "lab/north:1,1,p_pu", "bus=2:angle,2,angle_rad", "bus=2:p,2,p_pu"]
    (tmp_path / "map.csv").write_text("\n".join(["column,node,field", *rows]))
    (tmp_path / "a.toml").write_text('villas = "lab/+"\ntelegraf = ["telegraf/#"]\nchannels = "map.csv"')
    daemon, messages = serve("--config", tmp_path / "a.toml").wait_ready(), []
    for k, (own, other, noise) in enumerate(np.random.default_rng(0).normal(0, 0.2, (40, 3))):
        p = 5 * np.sin(own - other)
        messages.append(("lab/north", [villas(np.degrees(own), p + noise / 100, nanoseconds=k * 20_000_000)]))
        messages.append(("telegraf/host/pmu", metric(T * 1000 + 20 * k, {"bus": "2"}, angle=other, p=-p)))

    def send(messages):
        multiple([(to, json.dumps(body), 1, False) for to, body in messages], mosquitto.host, mosquitto.port)

    send(messages)
    eventually(lambda: daemon.json("/api/topology")["frames"] == 40)
    (edge,) = eventually(lambda: daemon.json("/api/topology")["edges"])
    assert edge["weight"] == pytest.approx(5, rel=0.01)
    send([("telegraf/host/pmu", metric(T + 1, {"bus": "2"}, angle=angle)) for angle in (0.1, 0.2)])
    eventually(lambda: "json_timestamp_units" in daemon.log)
