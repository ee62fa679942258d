import numpy as np
import pytest

import topowatch
from topowatch.acquisition import decision_improvement
from topowatch_sim import networks, scenarios
from topowatch_sim.scoring import wrong_edges

GAME = networks.barabasi_albert(40, 2)


def asked(run):
    return [request["node"] for request in run.requests]


def test_the_value_of_a_test_matches_simulation():
    rng, chance, separation = np.random.default_rng(0), 0.3, 1.5
    real = rng.random(400_000) < chance
    log_odds = np.log(chance / (1 - chance)) + separation * (rng.normal(separation * real) - separation / 2)
    expected = decision_improvement(np.array([chance]), np.array([separation]))[0]
    assert expected == pytest.approx(chance - np.mean((log_odds > 0) != real), abs=0.003)


def test_asking_finds_the_grid_and_then_stops(feed):
    grid = networks.ieee(118)
    run = feed(scenarios.sine(grid, 1500), heartbeat=10).play(60).wait(5)
    estimate = run.tracker.estimate()
    assert estimate.settled
    assert wrong_edges(estimate.edges, grid) <= 6
    assert estimate.interrogated == list(dict.fromkeys(asked(run)))
    assert len(estimate.interrogated) <= 85
    count = len(run.play(700).requests)
    assert len(run.play().requests) - count <= 3


def test_requests_keep_to_the_rate(feed):
    run = feed(scenarios.ultimatum(GAME), heartbeat=10, ask_rate=4).play().wait(10)
    assert len(run.requests) > 5
    assert np.diff([request["at"] for request in run.requests]).min() > 0.249


def test_a_short_feed_is_asked_once_it_pauses(feed):
    run = feed(scenarios.ultimatum(GAME, 20), heartbeat=10).play()
    assert not run.requests
    assert not run.tracker.estimate().settled
    assert wrong_edges(run.wait(5).tracker.estimate().edges, GAME) <= 1


def test_without_heartbeats_or_a_clock(feed):
    run = feed(scenarios.ultimatum(GAME), heartbeat=0, period=0).play()
    assert wrong_edges(run.tracker.estimate().edges, GAME) <= 1
    assert len(set(asked(run))) < 40


def test_a_silent_node_backs_off_and_stalls_nobody(feed):
    scenario = scenarios.ultimatum(GAME)
    hub = asked(feed(scenario, heartbeat=10).play())[0]
    run = feed(scenario, heartbeat=10, silent=[hub], ask_timeout=1).play().wait(3)
    estimate = run.tracker.estimate()
    assert estimate.settled
    assert wrong_edges(estimate.edges, GAME) == 0

    run = feed(scenario, heartbeat=10, silent=[hub], ask=[hub], ask_timeout=1).play().wait(20)
    assert np.diff([request["at"] for request in run.requests]) == pytest.approx([2, 3, 5, 9], abs=0.1)
    assert run.tracker.interrogations == {"timeout": 5}


@pytest.mark.parametrize("options", [{"heartbeat": 1}, {"heartbeat": 10, "ask": "none"}])
def test_nobody_is_asked_who_streams_or_may_not_be(feed, options):
    run = feed(scenarios.ultimatum(GAME), **options).play().wait(3)
    assert not run.requests
    assert run.tracker.estimate().settled
    assert bool(run.tracker.estimate().measure_next) == ("ask" in options)


def test_replies_that_are_empty_late_bad_or_unasked(feed):
    scenario = scenarios.ultimatum(GAME)
    run = feed(scenario, heartbeat=10, silent=scenario.nodes, ask=["0"]).play()
    tracker, [request] = run.tracker, run.requests
    before = tracker.estimate().to_dict()
    whole = {"id": request["id"], "t": list(range(60)), "payoff": scenario.response[:, 0].tolist()}
    for bad in ({"t": 3, "payoff": 1}, whole | {"payoff": [1.0]}, whole | {"payoff": ["x"] * 60}, []):
        with pytest.raises(topowatch.InputError):
            tracker.reply("0", bad)
    tracker.reply("1", whole)
    assert tracker.rejected == {"unsolicited": 1}
    assert tracker.estimate().to_dict() == before

    tracker.reply("0", {"id": request["id"], "t": [], "payoff": []})
    assert tracker.interrogations == {"empty": 1}
    tracker.reply("0", whole)
    assert "0" in before["measure_next"]
    assert "0" not in tracker.estimate().measure_next


def test_a_live_feed_cannot_use_the_papers_strategy():
    with pytest.raises(topowatch.InputError, match="full recording"):
        topowatch.Tracker("sine", strategy="paper")
