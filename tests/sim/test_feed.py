import io
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from topowatch import InputError
from topowatch_sim import ac
from topowatch_sim.demo.progress import Progress
from topowatch_sim.feed import Feed
from topowatch_sim.presets import preset
from topowatch_sim.recording import write_long_csv


class Wire:
    """In place of a client: keeps what is published."""

    def __init__(self):
        self.sent = []

    def publish(self, kind, body, node=None):
        self.sent.append((kind, node, body))

    def flush(self):
        pass

    def ask(self, node, start, end):
        self.on_request(node, {"id": "a1", "from": start, "to": end})
        return self.sent[-1][2]


@pytest.fixture
def circuits():
    return ac.simulate("ieee14", seed=0, frames=4, metered=["1", "8"], response="circuits")


def test_a_dark_bus_is_silent_until_it_is_asked(circuits):
    feed = Feed(wire := Wire(), circuits, rate=1e6)
    feed.play(3)
    frame = wire.sent[-1][2]
    columns = list(zip(frame["nodes"], frame["branches"], strict=True))
    assert columns == [("1", None), ("8", None), ("1", "1"), ("1", "2"), ("8", "14")]
    assert np.isfinite(frame["i_mag_pu"][2:]).all()
    reply = wire.ask("3", feed.t[1], feed.t[3])
    assert reply["t"] == feed.t[1:3].tolist()  # the last frame has not happened yet
    assert reply["v_mag_pu"] == circuits.fields["v_mag_pu"][1:3, 2].tolist()
    assert {branch: list(fields) for branch, fields in reply["branches"].items()} == {
        branch: ["i_mag_pu", "i_ang_rad"] for branch in ("3", "6")
    }


def test_each_metered_bus_can_send_its_own_message(circuits):
    Feed(wire := Wire(), circuits, rate=1e6, per_node=True).play(1)
    assert [(kind, node, list(body["branches"])) for kind, node, body in wire.sent] == [
        ("obs", "1", ["1", "2"]),
        ("obs", "8", ["14"]),
    ]


def test_a_recording_keeps_its_times_and_answers_from_its_present_series():
    cells = np.arange(8.0).reshape(4, 2)
    keywords = {"model": "sine", "nodes": ["a", "b"], "t": [5.0, 6.0, 5.0, 6.0]}
    recording = SimpleNamespace(fields={"angle_rad": cells, "p_pu": cells}, keywords=keywords)
    Feed(wire := Wire(), recording, speed=1e6, heartbeat=3).play()
    assert [(body["t"], "p_pu" in body) for *_, body in wire.sent] == [
        (5, True),
        (6, False),
        (5, False),
        (6, True),
    ]
    assert wire.ask("b", 0, 9) == {"id": "a1", "t": [5.0, 6.0], "p_pu": [5.0, 7.0]}


def test_a_file_holds_the_metered_columns_exactly(circuits):
    write_long_csv(circuits, file := io.StringIO())
    rows = pd.read_csv(io.StringIO(file.getvalue()), dtype={"branch": str})
    assert len(rows) == 4 * 5 and set(rows.node) == {1, 8}
    last = rows[rows.branch == "14"]
    assert last.t.tolist() == circuits.t.tolist() and last.v_mag_pu.isna().all()
    assert last.i_mag_pu.tolist() == pytest.approx(circuits.fields["i_mag_pu"][:, 14 + 2 * 13 + 1], rel=1e-12)


def test_a_file_keeps_two_devices_at_one_bus_apart():
    keywords = {"model": "ac", "nodes": ["1", "1"], "devices": ["pmu", "rtu"]}
    scenario = SimpleNamespace(fields={"v_mag_pu": np.array([[1.0, 1.01]])}, keywords=keywords)
    write_long_csv(scenario, file := io.StringIO())
    assert file.getvalue() == "t,node,device,v_mag_pu\n0,1,pmu,1.0\n0,1,rtu,1.01\n"


def test_progress_counts_a_small_group_as_a_hit():
    scenario = ac.simulate("ieee14", seed=0, events=[ac.Open(60, 3), ac.Open(60, 7)])
    feed = Feed(Wire(), scenario, rate=1000)

    def claim(name, *branches):
        first, *others = ({"kind": "opened", "branch": branch, "probability": 0.9} for branch in branches)
        return first | {"id": name, "alternatives": others}

    topology = {"frames": 72, "changes": [claim("c1", "1", "2", "3"), claim("c2", "7", "8", "9", "10")]}
    progress = Progress.of(feed, topology, [{"type": "change", "change": "c1", "t": feed.t[62]}])
    assert [change[1:] for change in progress.changes] == [(("2", "3"), 0.9, 3), (("4", "5"), None, None)]
    assert progress.false_changes == 1


def test_the_attack_is_harmless_at_first():
    scenario = preset("attack", 300, metered=0.35)
    truth = json.loads(json.dumps(scenario.truth_dict()))
    assert len(scenario.metered) == 41 and truth["suspect_channels"][0]["node"] in scenario.metered
    assert [type(event) for event in scenario.events] == [ac.LoadStep, ac.SensorFailure, *[ac.Open] * 5]
    assert not scenario.truth(199).changes and not truth["islands"]
    assert [change["since"] for change in truth["changes"]] == [200 / 30] * 5


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ring", {"cut": 2}, "--cut does not fit"),
        ("sine", {"metered": 0.5}, "--metered does not fit"),
        ("attack", {"size": 100}, "no IEEE case"),
        ("attack", {"size": 39, "network": "ieee39"}, "give one of them"),
        ("attack", {"cut": 100}, "leave the grid in one piece"),
    ],
)
def test_an_option_that_cannot_be_met_is_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        preset(name, 30, **options)


def test_each_device_publishes_and_answers_at_its_own_times():
    sent = []
    client = SimpleNamespace(publish=lambda *message: sent.append(message), flush=lambda: None)
    voltages = np.array([[1.0, np.nan, 1.1], [np.nan, 1.2, np.nan], [1.3, np.nan, np.nan]])
    ids = {"nodes": ["1", "1", "2"], "devices": ["pmu", "rtu", None]}
    feed = Feed(
        client, SimpleNamespace(fields={"v_mag_pu": voltages}, keywords={"model": "ac", **ids}), speed=1e9
    )
    feed.play()
    client.on_request("1", {"id": "r1", "from": 0, "to": 2})
    assert sent == [
        ("frames", {"t": 0, "nodes": ["1", "2"], "devices": ["pmu", None], "v_mag_pu": [1.0, 1.1]}),
        ("frames", {"t": 1, "nodes": ["1"], "device": "rtu", "v_mag_pu": [1.2]}),
        ("frames", {"t": 2, "nodes": ["1"], "device": "pmu", "v_mag_pu": [1.3]}),
        ("reply", {"id": "r1", "t": [0, 2], "device": "pmu", "v_mag_pu": [1.0, 1.3]}, "1"),
        ("reply", {"id": "r1", "t": [1], "device": "rtu", "v_mag_pu": [1.2]}, "1"),
    ]
