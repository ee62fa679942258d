"""A tracker that is restored goes on as if it had never stopped, even with an updated network."""

import numpy as np
import pytest
from pypower.case30 import case30

import topowatch
from topowatch.tracking.packing import pack, unpack
from topowatch_sim import ac, networks, scenarios

GRID = networks.lattice(12)
CUT = scenarios.sine(GRID, 260, changes={130: networks.rewire(GRID, 2, 0)})


def restored(checkpoint, model, recalled=True, **options):
    tracker = topowatch.Tracker(model, **options)
    assert tracker.restore(checkpoint) == recalled
    return tracker


def forgetful(checkpoint):
    saved = unpack(checkpoint)
    saved["estimator"][0] = "of another release"
    return pack(saved)


@pytest.mark.parametrize(("heartbeat", "method"), [(1, "auto"), (10, "auto"), (10, "ep")])
def test_restoring_changes_nothing_that_follows(feed, heartbeat, method):
    options, end = {"window": 64, "method": method}, 260 if method == "auto" else 45
    unbroken, broken = (feed(CUT, heartbeat, silent=["3"], **options) for _ in range(2))
    unbroken.play(end)
    for frame in (1, 7, 30, 43, 101, 133, 150, 201):
        if frame < end:
            checkpoint = broken.play(frame).tracker.checkpoint()
            broken.tracker = restored(checkpoint, "sine", **options)
            assert broken.tracker.checkpoint() == checkpoint
    broken.play(end)
    assert (broken.events, broken.requests) == (unbroken.events, unbroken.requests)
    assert broken.tracker.checkpoint() == unbroken.tracker.checkpoint()
    assert unbroken.events if method == "auto" else unbroken.requests


def test_an_estimator_that_cannot_recall_is_rebuilt_and_changes_stay_open(feed):
    played = feed(CUT, window=64).play(230)
    played.tracker.acknowledge(["c1"])
    played.tracker, played.events = (
        restored(forgetful(played.tracker.checkpoint()), "sine", False, window=64),
        [],
    )
    estimate = played.play().tracker.estimate()
    assert ([change["id"] for change in estimate.changes], played.events) == (["c2"], [])
    assert [event["type"] for event in estimate.events] == ["change", "change", "acknowledged"]
    assert (estimate.frames, len(estimate.edges)) == (260, len(GRID.edges) - 2)


def test_changes_are_not_dropped_for_want_of_a_network(outage):
    with pytest.raises(topowatch.InputError, match="give the network"):
        topowatch.Tracker("ac").restore(outage[1])


def play(tracker, scenario, frames, rename=lambda branch: branch):
    branches = [branch and rename(branch) for branch in scenario.keywords["branches"]]
    events = []
    for frame in frames:
        fields = {name: values[frame] for name, values in scenario.fields.items()}
        events += tracker.observe(frame / 30, fields, scenario.keywords["nodes"], branches).events
    return [(event["type"], event["change"], event["kind"], event["branch"]) for event in events]


@pytest.fixture(scope="module")
def outage():
    """Branches 6 and 18 have opened, and the first is acknowledged. The second recloses at frame 260."""
    events = [ac.Open(40, 6), ac.Open(90, 18), ac.Close(260, 18)]
    scenario = ac.simulate(case30(), seed=1, frames=300, events=events, response="circuits")
    tracker = topowatch.Tracker("ac", network=case30(), window=64)
    assert play(tracker, scenario, range(200)) == [
        ("change", "c1", "opened", "6"),
        ("change", "c2", "opened", "18"),
    ]
    tracker.acknowledge(["c1"])
    return scenario, tracker.checkpoint()


@pytest.mark.parametrize("recalled", [True, False], ids=["recalled", "rebuilt"])
@pytest.mark.parametrize("update", ["none", "reordered", "out of service", "deleted"])
def test_an_updated_network_keeps_changes_and_acknowledgements(outage, update, recalled):
    (scenario, checkpoint), case = outage, case30()
    rows = list(range(41)) if update == "none" else list(range(41))[::-1]
    case["branch"][5, 10] = update != "out of service"
    if update == "deleted":
        rows.remove(5)
    case["branch"], case["bus"] = case["branch"][rows], case["bus"][:: 1 if update == "none" else -1]
    ids = {str(row + 1): str(place + 1) for place, row in enumerate(rows)}
    saved = checkpoint if recalled else forgetful(checkpoint)
    tracker = restored(saved, "ac", recalled and update == "none", network=case, window=64)

    def rename(branch):
        return ids.get(branch, "gone")

    assert [(change["id"], change["branch"]) for change in tracker.estimate().changes] == [("c2", ids["18"])]
    assert play(tracker, scenario, range(200, 260), rename) == []
    assert play(tracker, scenario, range(260, 300), rename) == [("cleared", "c2", "opened", ids["18"])]
    assert (tracker.frames, len(tracker.estimate().events)) == (300, 4)
    assert len(tracker.estimate().accepted) == (update in ("none", "reordered"))


def test_only_plain_data_and_arrays_are_packed():
    arrays = [np.arange(6.0).reshape(2, 3).T, np.zeros((0, 4), bool), np.array([1 + 2j])]
    for array, again in zip(arrays, unpack(pack(arrays)), strict=True):
        np.testing.assert_array_equal(array, again, strict=True)
    with pytest.raises(NotImplementedError):
        pack(object())
