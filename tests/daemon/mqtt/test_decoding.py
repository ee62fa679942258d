"""A message that is laid out like an earlier one is read as it would have been the first time."""

from itertools import islice

import msgspec
import numpy as np
import pytest

from topowatch.errors import InputError
from topowatch.parsing import parse_options
from topowatch_daemon.mqtt.decoding import Decoder
from topowatch_daemon.mqtt.messages import Message
from topowatch_sim.soak.spoilers import bad_messages

AC = {"model": "ac", "network": "ieee300"}
BUSES = {"t": 1, "nodes": ["1", "2"]}
CIRCUIT = {"branches": {"new": {"i_mag_a": 300.5, "i_ang_deg": -20}}}


def read(decoder, topic, payload):
    kind, _, node = topic.partition("/")
    try:
        [frames] = decoder.readings(Message(kind, node, payload, 0.0))
    except InputError as error:
        return str(error)
    return frames.t.tolist(), frames.columns, np.nan_to_num(frames.values, nan=-7.0).tolist()


@pytest.mark.parametrize(
    ("options", "topic", "body"),
    [
        ({"model": "sine"}, "frames", BUSES | {"angle_deg": [10, None], "p_pu": [0.5, 1], "note": "x"}),
        ({"model": "ultimatum"}, "frames", BUSES | {"offer": [10, 100], "accept": [0, 5]}),
        ({"model": "ultimatum"}, "obs/a%2Fb", {"t": 1, "offer": 10, "accept": 5, "payoff": None}),
        (AC, "frames", BUSES | {"branches": [None, "new"], "v_mag_kv": [115, None], "p_mw": [None, 40]}),
        (AC, "obs/1", {"t": 1, "v_mag_kv": 116, "v_ang_rad": 0.1} | CIRCUIT),
        (AC, "obs/1", {"t": 1, "device": "rtu", "branches": {"new": {"p_mw": 10, "closed": None}}}),
    ],
)
def test_a_familiar_layout_changes_nothing(options, topic, body):
    options, good = parse_options(**options), msgspec.json.encode(body)
    practised = Decoder(options)
    assert not isinstance(read(practised, topic, good), str)
    assert practised._layouts

    swaps = [(b"10", b"101"), (b"10", b"-1e61"), (b"116", b"true"), (b":1,", b":1e70,"), (b"null", b"3")]
    others = [(topic, good.replace(*swap)) for swap in [*swaps, (b"300.5", b"null"), (b"new", b"other")]]
    if topic == "frames":
        spoilable = {key: value for key, value in body.items() if key != "note"}
        others += [one for one in islice(bad_messages(spoilable, 0), 100) if one[0] == "frames"]
    for message in [(topic, good), *others] * 2:
        assert read(practised, *message) == read(Decoder(options), *message)


@pytest.mark.parametrize(
    ("topic", "body", "columns"),
    [
        (
            "obs/1",
            {"device": "rtu", "branches": {"x": {"closed": True}}},
            [("1", None, "rtu"), ("1", "x", "rtu")],
        ),
        ("obs/1", {"device": "1", "v_mag_pu": 1}, [("1", None, None)]),
        ("frames", {"nodes": [1], "device": "pmu", "v_mag_pu": [1]}, [("1", None, "pmu")]),
        (
            "frames",
            {"nodes": [1, 1], "devices": [None, 7], "v_mag_pu": [1, 1]},
            [("1", None, None), ("1", None, "7")],
        ),
    ],
)
def test_a_reading_has_its_device(topic, body, columns):
    decoder = Decoder(parse_options("ac", network="ieee14"))
    for _ in range(2):
        assert list(read(decoder, topic, msgspec.json.encode({"t": 1} | body))[1]) == columns
