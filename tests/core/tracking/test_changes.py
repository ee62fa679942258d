import numpy as np
import pytest

import topowatch
from topowatch_sim import networks, scenarios
from topowatch_sim.networks import Network
from topowatch_sim.scoring import wrong_edges

GRID = networks.ieee(118)
LINE = 7, 8  # buses 8 and 9, the only way to 9 and 10


def with_line(weight):
    weights = {pair: w for pair, w in GRID.weights.items() if pair != LINE}
    return Network(GRID.nodes, weights | ({LINE: weight} if weight else {}))


def described(changes):
    return {(frozenset((change["source"], change["target"])), change["kind"]) for change in changes}


def history(events):
    return [(event["type"], event["kind"], event["change"]) for event in events]


@pytest.mark.parametrize(
    ("play", "before", "options"),
    [
        (scenarios.sine, GRID, {}),
        (scenarios.sine, GRID, {"heartbeat": 10}),
        (scenarios.sine, GRID, {"window": 10}),
        (scenarios.ultimatum, networks.barabasi_albert(118, 2), {}),
    ],
    ids=["streaming", "interrogated", "short window", "game"],
)
def test_ten_cuts_and_three_additions_are_reported(feed, play, before, options):
    after = networks.rewire(before, 10, 3)
    run = feed(play(before, 160, changes={100: after}), **options).play(100)
    assert not run.events
    estimate = run.play().wait(3).tracker.estimate()
    real = {(edge, "opened") for edge in before.edges - after.edges}
    real |= {(edge, "added") for edge in after.edges - before.edges}
    assert len(described(estimate.changes) & real) >= 12
    assert described(run.events) <= real
    assert np.median([change["since"] for change in estimate.changes]) == 100
    assert wrong_edges(estimate.edges, after) <= 2


def test_an_outage_stays_until_it_is_reclosed(feed):
    scenario = scenarios.sine(GRID, 500, changes={80: with_line(0), 400: GRID})
    run = feed(scenario, window=60).play(400)
    estimate = run.tracker.estimate()
    assert described(estimate.changes) == {(frozenset(("8", "9")), "opened")}
    assert estimate.changes[0]["normal_weight"] == pytest.approx(GRID.weights[LINE], rel=0.05)
    assert estimate.to_dict()["islands"] == [["9", "10"]]
    assert history(run.play().events) == [("change", "opened", "c1"), ("cleared", "opened", "c1")]
    assert [event["id"] for event in run.events] == ["e1", "e2"]
    assert not run.tracker.estimate().changes


def test_a_changed_weight_is_an_alteration(feed):
    run = feed(scenarios.sine(GRID, 160, changes={80: with_line(16.0)})).play()
    [change] = run.tracker.estimate().changes
    assert (change["kind"], change["weight"]) == ("altered", pytest.approx(16, abs=1.5))


def test_acknowledging_makes_only_those_changes_normal(feed):
    heavy = Network(GRID.nodes, with_line(0).weights | {(0, 100): 30.0})
    run = feed(scenarios.sine(GRID, 200, changes={80: heavy})).play(120)
    first, second = run.tracker.estimate().changes
    with pytest.raises(topowatch.InputError, match="no change 'c9'"):
        run.tracker.acknowledge([first["id"], "c9"])
    [event] = run.tracker.acknowledge([first["id"]], note="planned").events
    assert (event["type"], event["change"], event["note"]) == ("acknowledged", first["id"], "planned")
    assert not run.tracker.acknowledge([first["id"]]).events
    assert [change["id"] for change in run.play().tracker.estimate().changes] == [second["id"]]


@pytest.mark.slow
def test_ten_thousand_unchanged_frames_raise_nothing():
    scenario, tracker = scenarios.sine(GRID, 10_000), topowatch.Tracker("sine")
    assert not tracker.observe(np.arange(10_000.0), scenario.fields, nodes=scenario.nodes).events
    assert wrong_edges(tracker.estimate().edges, GRID) == 0


def test_evidence_outlives_the_window(feed):
    scenario = scenarios.sine(GRID, 600, noise=0.03)
    alone = topowatch.infer(scenario.fields, **scenario.keywords, start=540)
    folded = feed(scenario, window=60).play().tracker.estimate()
    assert not folded.events
    assert wrong_edges(folded.edges, GRID) < wrong_edges(alone.edges, GRID) / 2


@pytest.mark.parametrize("fault", ["noisy", "wild", "frozen", "offset", "dead"])
def test_a_failing_sensor_is_no_change(feed, fault):
    scenario, rng = scenarios.sine(GRID, 200), np.random.default_rng(0)
    readings = scenario.response[100:, [7, 48, 68]]
    scenario.response[100:, [7, 48, 68]] = {
        "noisy": readings + rng.normal(0, 40, readings.shape),
        "wild": readings + 500 * (rng.random(readings.shape) < 0.1),
        "frozen": readings[0],
        "offset": readings + 30,
        "dead": 0,
    }[fault]
    assert not feed(scenario).play().events


def test_wrong_links_seen_from_one_end_are_no_change():
    scenario = scenarios.sine(GRID, seed=3)
    options = {"budget": 59, "heartbeat": 0, "strategy": "random"}
    assert not topowatch.infer(scenario.fields, **scenario.keywords, **options).events


def test_looking_at_the_estimate_changes_no_event(feed):
    scenario = scenarios.sine(GRID, 120, changes={70: networks.rewire(GRID, 5, 2)})
    watched = feed(scenario)
    for frame in range(7, 120, 7):
        watched.play(frame).tracker.estimate()
    assert watched.play().events == feed(scenario).play().events != []


@pytest.mark.parametrize("fault", ["offline", "frozen", "zero"])
@pytest.mark.parametrize("node", [4, 48])
def test_a_failing_angle_is_no_change(node, fault):
    scenario = scenarios.sine(GRID, 700)
    angle_rad = scenario.states["angle_rad"][:, node]
    angle_rad[200:] = {"offline": np.nan, "frozen": angle_rad[200], "zero": 0}[fault]
    estimate = topowatch.infer(scenario.fields, **scenario.keywords, window=200)
    assert not estimate.events
    assert wrong_edges(estimate.edges, GRID) == 0
    assert [warning["code"] for warning in estimate.warnings] == ["missing_states"]


@pytest.mark.slow
def test_changes_found_while_links_are_still_unknown_are_real():
    after = networks.rewire(GRID, 10, 3, seed=2)
    scenario = scenarios.sine(GRID, 180, seed=2, changes={120: after})
    found = {
        edge
        for edge, _ in described(topowatch.infer(scenario.fields, **scenario.keywords, budget=60).changes)
    }
    assert len(found) >= 12
    assert found <= GRID.edges ^ after.edges


def test_without_heartbeats_nodes_are_asked_again(feed):
    before = networks.barabasi_albert(30, 2)
    after = networks.rewire(before, 3, 0)
    run = feed(scenarios.ultimatum(before, 260, changes={100: after}), heartbeat=0).play()
    assert described(run.events) == {(edge, "opened") for edge in before.edges - after.edges}


@pytest.mark.parametrize("seed", [13, 20, 33])
def test_a_solve_that_loses_a_link_does_not_spoil_the_evidence_of_old_frames(feed, seed):
    scenario = scenarios.sine(networks.small_world(30), 160, seed=seed)
    assert feed(scenario, heartbeat=10, window=100).play().events == []
