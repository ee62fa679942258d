"""Directed links that come and go in a feed."""

import numpy as np
import pytest

import topowatch
from topowatch.narx import refit
from topowatch_sim.dynamics import repressilator
from topowatch_sim.dynamics_genes import expression

CHAIN = {("0", "1"), ("1", "2"), ("2", "3")}


def feed(frames, changes=(), seed=0):
    """A chain of four nodes. A change is (frame, source, target, coefficient)."""
    rng, taps, x = np.random.default_rng(seed), 0.4 * np.eye(4) + np.eye(4, k=1), np.zeros((frames, 4))
    for k in range(1, frames):
        for _, source, target, weight in (change for change in changes if change[0] == k):
            taps[source, target] = weight
        x[k] = x[k - 1] @ taps + rng.normal(size=4)
    return x


def live(values, **options):
    tracker = topowatch.Tracker("narx", **options)
    tracker.observe(np.arange(len(values)), {"value": values})
    return tracker


def story(estimate):
    events = (event for event in estimate.events if event["type"] != "gap")
    return [(event["type"], event["kind"], event["source"], event["target"]) for event in events]


def pairs(estimate):
    return {(edge["source"], edge["target"]) for edge in estimate.edges}


@pytest.mark.parametrize(
    ("changes", "events", "edges"),
    [
        ([], [], CHAIN),
        ([(120, 1, 2, 0)], [("change", "opened", "1", "2")], CHAIN - {("1", "2")}),
        ([(120, 0, 3, -1.5)], [("change", "added", "0", "3")], CHAIN | {("0", "3")}),
        ([(120, 1, 2, 0), (220, 1, 2, 1)], [(k, "opened", "1", "2") for k in ("change", "cleared")], CHAIN),
    ],
)
def test_a_recording_and_a_live_feed_tell_the_same_changes(changes, events, edges):
    values = feed(320, changes)
    for estimate in (live(values).estimate(), topowatch.infer({"value": values}, model="narx")):
        assert story(estimate) == events and pairs(estimate) == edges
        assert all(abs(event["since"] - 120) <= 5 for event in estimate.events)


@pytest.mark.slow
def test_a_push_a_glitch_and_a_weaker_link_are_no_change():
    pushed, spiked = feed(300), feed(300)
    pushed[150:, 3] += 8
    spiked[150, 1] += 40
    for values in (pushed, spiked, feed(300, [(150, 1, 2, 0.5)])):
        assert story(live(values).estimate()) == []


@pytest.mark.slow
def test_nonlinear_and_perturbed_feeds_raise_nothing():
    assert story(live(repressilator(200, 0.1).values).estimate()) == []
    tracker = topowatch.Tracker("narx")
    for number, series in enumerate(expression(series=6).values):
        tracker.observe(1000 * number + np.arange(21), {"value": series})
    assert story(tracker.estimate()) == []


def test_evidence_outlives_the_window():
    values = np.random.default_rng(0).normal(size=(900, 3))
    values[:60, 0] *= 100  # the link only shows at the start
    values[1:, 1] += 0.03 * values[:-1, 0]
    assert pairs(topowatch.infer({"value": values}, model="narx", window=100)) == {("0", "1")}


def test_only_the_node_whose_residual_moved_is_fitted_again(monkeypatch):
    values = feed(430, [(390, 1, 2, 0)])
    tracker, fitted, search = live(values[:390]), [], refit.search
    monkeypatch.setattr(refit, "search", lambda *given: fitted.append(given[1].target) or search(*given))
    events = tracker.observe(np.arange(390, 430), {"value": values[390:]}).events
    assert [event["kind"] for event in events] == ["opened"] and set(fitted) == {2}


def test_a_restart_changes_nothing():
    values = feed(330, [(100, 1, 2, 0), (230, 1, 2, 1)])
    first, second = live(values[:200], window=80), topowatch.Tracker("narx", window=80)
    assert second.restore(first.checkpoint())
    for tracker in (first, second):
        tracker.observe(np.arange(200, 330), {"value": values[200:]})
    assert second.estimate().to_dict() == first.estimate().to_dict()
    assert story(second.estimate()) == story(first.estimate()) != []


def test_nodes_may_join_a_feed_late():
    values, tracker = feed(200), topowatch.Tracker("narx", window=64)
    tracker.observe(np.arange(100), {"value": values[:100, :1]}, nodes=["0"])
    assert tracker.estimate().edges == []
    tracker.observe(np.arange(100, 200), {"value": values[100:]})
    assert pairs(tracker.estimate()) == CHAIN and story(tracker.estimate()) == []


@pytest.mark.slow
def test_a_change_is_found_in_the_part_of_a_recording_that_is_too_old_to_be_fitted(monkeypatch):
    monkeypatch.setattr("topowatch.narx.estimator._KEPT_FRAMES", 100)
    estimate = topowatch.infer({"value": feed(400, [(80, 1, 2, 0)])}, model="narx", window=64)
    assert story(estimate) == [("change", "opened", "1", "2")] and pairs(estimate) == CHAIN - {("1", "2")}
