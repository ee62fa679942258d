"""Oscillators of which only the phases are known."""

import numpy as np
import pandas as pd
import pytest

import topowatch
from topowatch.phasors import wrap
from topowatch_sim import networks, scenarios
from topowatch_sim.scoring import wrong_edges

NETWORK = networks.random_graph(20, 3, seed=1, spread=0.2)


def infer(t, angle_rad, **options):
    return topowatch.infer({"angle_rad": angle_rad}, t=t, model="sine", window=1000, **options)


def codes(estimate):
    return {warning["code"] for warning in estimate.warnings}


@pytest.mark.parametrize("settings", [{}, {"noise": 0}, {"jitter": 0.05}, {"uneven": True}], ids=str)
def test_links_and_couplings_from_phases_wrapped_or_not(settings):
    t, angle_rad = scenarios.kuramoto(NETWORK, **settings)
    for estimate in (infer(t, angle_rad), infer(t, wrap(angle_rad))):
        assert not wrong_edges(estimate.edges, NETWORK) and not estimate.events
        real = NETWORK.matrix() > 0
        assert np.median(estimate.weight.toarray()[real] / NETWORK.matrix()[real]) == pytest.approx(
            0.3, rel=0.07
        )


def test_a_fast_common_turn_a_reference_gaps_and_glitches_cost_nothing():
    t, angle_rad = scenarios.kuramoto(NETWORK, noise=0.05)
    assert not wrong_edges(infer(t, wrap(angle_rad + 26.4 * t[:, None])).edges, NETWORK)
    assert not wrong_edges(infer(t, angle_rad - angle_rad[:, :1]).edges, NETWORK)
    angle_rad[np.random.default_rng(0).random(angle_rad.shape) < 0.03] = np.nan
    angle_rad[[100, 500], [3, 7]] += 2
    kept = np.r_[:400, 450:1000]
    assert not wrong_edges(infer(t[kept], wrap(angle_rad[kept])).edges, NETWORK)


@pytest.mark.parametrize("settings", [{"noise": 0}, {"noise": 0, "jitter": 0.02}, {}], ids=str)
def test_locked_oscillators_cannot_be_told(settings):
    estimate = infer(*scenarios.kuramoto(NETWORK, coupling=2, spread=0.5, **settings))
    assert "locked_phases" in codes(estimate)
    assert estimate.probability.toarray()[NETWORK.matrix() == 0].max() < 0.9


def test_an_absent_oscillator_does_not_link_its_neighbours():
    network = networks.barabasi_albert(21, 2)
    kept = np.arange(21) != (network.matrix() > 0).sum(axis=1).argmax()
    t, angle_rad = scenarios.kuramoto(network, 600, spread=1.5)
    estimate = infer(t, angle_rad[:, kept])
    wrong = (estimate.probability.toarray() > 0.5) != (network.matrix()[kept][:, kept] > 0)
    assert np.triu(wrong).sum() <= 2 and "hidden_node" in codes(estimate)


def test_angles_that_are_no_oscillators_give_no_links():
    noise = np.random.default_rng(0).normal(0, 1, (200, 20))
    for angle_rad in (3 * noise, 0.1 * noise, scenarios.sine(NETWORK, 200).states["angle_rad"]):
        estimate = infer(None, angle_rad)
        assert not estimate.edges and "few_responses" in codes(estimate)


def test_phases_are_compared_with_a_network_only_if_they_are_oscillators():
    model, after = pd.DataFrame(NETWORK.links())[["source", "target"]], networks.rewire(NETWORK, 1, 0, seed=1)
    [change] = infer(*scenarios.kuramoto(after, 500, 0.05), network=model).changes
    assert {frozenset((change["source"], change["target"]))} == NETWORK.edges - after.edges
    assert not infer(None, np.random.default_rng(0).normal(0, 0.3, (200, 20)), network=model).changes


@pytest.mark.slow
def test_a_live_feed_finds_a_cut_and_survives_a_restart():
    after = networks.rewire(NETWORK, 1, 0, seed=1)
    t, angle_rad = scenarios.kuramoto(NETWORK, 600, 0.03, changes={400: after})
    trackers = [topowatch.Tracker("sine", window=256, ask="none") for _ in range(2)]
    events = [tracker.observe(t[:410], {"angle_rad": wrap(angle_rad[:410])}).events for tracker in trackers]
    checkpoint, trackers[1] = trackers[1].checkpoint(), topowatch.Tracker("sine", window=256, ask="none")
    assert trackers[1].restore(checkpoint)
    for tracker, told in zip(trackers, events, strict=True):
        told += tracker.observe(t[410:], {"angle_rad": wrap(angle_rad[410:])}).events
    [event] = events[0]
    assert (
        events[1] == [event]
        and {frozenset((event["source"], event["target"]))} == NETWORK.edges - after.edges
    )
    assert not wrong_edges(trackers[1].estimate().edges, after)


def test_a_feed_that_responds_only_on_request_is_asked_and_believed():
    t, angle_rad = scenarios.kuramoto(NETWORK, 300)
    other = networks.random_graph(20, 3, seed=2)  # the responses tell of other links than the phases do
    p_pu = (other.matrix() * np.sin(angle_rad[:, :, None] - angle_rad[:, None])).sum(axis=2)
    tracker = topowatch.Tracker("sine")
    events, requests = tracker.observe(t, {"angle_rad": angle_rad})
    while requests:
        request = requests.pop()
        reply = {"id": request["id"], "t": t, "p_pu": p_pu[:, int(request["node"])]}
        outcome = tracker.reply(request["node"], reply)
        events, requests = events + outcome.events, requests + outcome.requests
    assert not events and not wrong_edges(tracker.estimate().edges, other)
