"""Readings that come late, twice, out of order, or on a wrong clock."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import topowatch
from topowatch_sim import networks, scenarios
from topowatch_sim.scoring import wrong_edges

NETWORK = networks.small_world(10)
SCENARIO = scenarios.matrix_game(NETWORK, 300)
NODES = range(10)
YEARS = 1e8


def tracker(**options):
    return topowatch.Tracker("matrix-game", **SCENARIO.options, **options)


def send(to, frames, nodes=None, shift=lambda node: 0):
    """Whole frames, or with `nodes` a message from each."""
    events = []
    for frame in frames:
        for node in [slice(None)] if nodes is None else nodes:
            fields = {name: values[frame, node] for name, values in SCENARIO.fields.items()}
            events += to.observe(
                frame + shift(node), fields, nodes=np.atleast_1d(SCENARIO.nodes)[node, None].ravel()
            ).events
    return events


def is_right(found, frames):
    estimate = found.estimate()
    return (estimate.frames, wrong_edges(estimate.edges, NETWORK)) == (frames, 0)


@pytest.mark.slow
@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 1000), delay=st.sampled_from([0.5, 5, 20]))
def test_disorder_and_repeats_change_nothing(seed, delay):
    rng, found = np.random.default_rng(seed), tracker()
    readings = [(frame, node) for frame in range(40) for node in NODES for _ in range(rng.choice([1, 1, 2]))]
    for frame, node in sorted(readings, key=lambda reading: reading[0] + rng.uniform(0, delay)):
        assert not send(found, [frame], [node])
    assert is_right(found, 40)
    assert found.rejected == {"duplicate": len(readings) - 400}


def test_one_node_after_another():
    found = tracker()
    for node in NODES:
        assert not send(found, range(100), [node])
    assert is_right(found, 100)


@pytest.mark.parametrize("split", [False, True], ids=["one message", "state and response apart"])
def test_times_within_a_quarter_of_a_frame_are_one_frame(split):
    rng, found = np.random.default_rng(0), tracker()
    for frame, node in product(range(40), NODES):
        fields = {name: values[frame, node] for name, values in SCENARIO.fields.items()}
        for part in [{name: value} for name, value in fields.items()] if split else [fields]:
            assert not found.observe(1.8e9 + frame + rng.uniform(0, 0.1), part, nodes=[node]).events
    assert is_right(found, 40)


@pytest.mark.parametrize(("frame", "values"), [(15, 15), (15, 16), (19, 19)])
def test_a_repeat_from_a_jittered_node_is_no_frame(frame, values):
    found = tracker()
    send(found, range(20), NODES, shift=lambda node: 0.05 * (node == 1))
    send(found, [values], [1], shift=lambda node: frame - values + 0.05)
    assert (found.frames, found.rejected) == (20, {"duplicate": 1})


@pytest.mark.parametrize(("off", "warned"), [(0.4, True), (0.1, False)])
def test_a_node_that_reports_between_frames_is_named(off, warned):
    found = tracker()
    send(found, range(40), NODES, shift=lambda node: off * (node == 9))
    messages = [one["message"] for one in found.estimate().warnings if one["code"] == "unaligned_nodes"]
    assert ["times of '9' are" in message for message in messages] == [True] * warned


def test_jitter_in_a_table_and_close_frames_that_are_not_jitter():
    t = np.r_[np.arange(39.0), 38.1]
    rows = {name: values[:40].ravel() for name, values in SCENARIO.fields.items()}
    table = pd.DataFrame(rows | {"t": t.repeat(10), "node": np.tile(NODES, 40)})
    table.loc[:379, "t"] += np.random.default_rng(0).uniform(0, 0.1, 380)
    estimate = topowatch.infer(table, model="matrix-game", **SCENARIO.options)
    assert (estimate.frames, estimate.events, wrong_edges(estimate.edges, NETWORK)) == (40, [], 0)


@pytest.mark.parametrize("nodes", [None, NODES], ids=["frames", "per node"])
def test_a_feed_that_starts_again_is_a_new_series(nodes):
    found = tracker()
    send(found, range(40), nodes)
    assert not send(found, range(40), nodes)
    [gap] = send(found, range(40, 80), nodes, shift=lambda node: -40)
    assert (gap["from"], gap["to"]) == (39, 0)
    assert is_right(found, 80)


def test_a_feed_that_slows_down_is_not_all_gaps():
    found = tracker()
    events = send(found, range(20))
    for frame in range(20, 60):
        events += send(found, [frame], shift=lambda node, frame=frame: 100 * frame)
    assert len(events) <= 3
    assert is_right(found, 60)


def test_the_first_value_stands():
    found = tracker()
    send(found, range(40))
    before = found.estimate().to_dict()
    found.observe(20, {"action": [0] * 10, "payoff": [999] * 10})
    assert found.estimate().to_dict() == before


@pytest.mark.parametrize("frame", [0, 170])
def test_a_reading_older_than_the_window_is_late(frame):
    found = tracker(window=20)
    send(found, range(200))
    assert not send(found, [frame]) + send(found, [frame], [3]) + send(found, range(200, 210))
    assert found.rejected == {"late": 2}
    assert is_right(found, 210)


@pytest.mark.parametrize("error", [YEARS, -YEARS])
@pytest.mark.parametrize("start", [0, 30])
@pytest.mark.parametrize("node", [0, 9])
def test_one_wrong_clock_drags_nothing(node, start, error):
    found = tracker(window=40)
    send(found, range(start), NODES)
    assert not send(found, range(start, 150), NODES, shift=lambda sender: error * (sender == node))
    assert (found.frames, found.estimate().t) == (150, 149)
    assert set(found.rejected) == {"clock"}


@pytest.mark.parametrize("jump", [YEARS, -YEARS])
@pytest.mark.parametrize("nodes", [None, NODES], ids=["frames", "per node"])
def test_a_jump_by_all_is_a_gap_that_loses_nothing(nodes, jump):
    found = tracker()
    send(found, range(20), nodes)
    [gap] = send(found, range(20, 40), nodes, shift=lambda node: jump)
    assert (gap["type"], gap["from"], gap["to"]) == ("gap", 19, 20 + jump)
    assert found.estimate().t == 39 + jump
    assert is_right(found, 40)


def test_a_few_nodes_that_return_alone_are_heard():
    found = tracker()
    send(found, range(20))
    [gap] = send(found, range(200, 300), [0, 1])
    assert (gap["to"], found.frames) == (200, 120)


def test_a_node_may_join_late():
    found = tracker()
    assert not send(found, range(60), range(9)) + send(found, range(60, 120), NODES)
    assert is_right(found, 120)


def test_a_feed_that_stops_is_stale_until_it_resumes():
    found = tracker(stale_after=2)
    found.tick(0)
    send(found, range(20))
    revision = found.revision
    found.tick(1.9)
    assert (found.estimate().stale, found.revision) == (False, revision)
    found.tick(2.1)
    assert found.estimate().stale
    assert found.revision > revision
    send(found, [20])
    assert not found.estimate().stale


@pytest.mark.parametrize(
    ("t", "fields"),
    [(None, {"action": 0}), ("3", {"action": 0}), (np.nan, {"action": 0}), (3, {}), (3, {"payoff": [True]})],
)
def test_malformed_input_changes_nothing(t, fields):
    found = tracker()
    with pytest.raises(topowatch.InputError):
        found.observe(t, fields, nodes=["new"])
    assert found.estimate().to_dict() == tracker().estimate().to_dict()
