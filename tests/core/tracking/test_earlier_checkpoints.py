"""Checkpoints that version 0.1 wrote: two links had opened, and the first was acknowledged."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from pypower.case14 import case14

import topowatch
from topowatch.tracking.packing import unpack

OPTIONS = {
    "ac": {"network": case14(), "window": 64},
    "sine": {"window": 64},
    "narx": {"window": 200, "lags": 1},
}
KEYS = ("id", "kind", "source", "target", "branch", "since", "probability")


def saved(model):
    return unpack(gzip.decompress((Path(__file__).parent / f"data/{model}-0.1.msgpack.gz").read_bytes()))


def described(changes):
    return [[change[key] for key in KEYS] for change in changes]


@pytest.mark.parametrize("model", OPTIONS)
def test_it_opens_whole_and_goes_on(model):
    was, tracker = saved(model), topowatch.Tracker(model, **OPTIONS[model])
    tracker.restore(was["checkpoint"])
    tracker.adopt(was["ledger"], was["events"])
    estimate, [frames] = tracker.estimate(), tracker.readings()
    assert (estimate.frames, estimate.t, len(frames)) == (was["frames"], was["t"], was["held"])
    assert (described(estimate.changes), estimate.events) == (described(was["changes"]), was["events"])
    assert [change["id"] for change in estimate.accepted] == ["c1"] * (model == "ac")

    again = frames.select(np.arange(-60, 0))
    again.t[:] += 60 * (frames.t[-1] - frames.t[-2])
    assert tracker.take(again).events == []
    [event] = tracker.acknowledge(["c2"]).events
    assert (event["id"], tracker.frames) == ("e4", was["frames"] + 60)


@pytest.mark.parametrize("model", OPTIONS)
def test_its_changes_and_events_open_without_its_readings(model):
    was, tracker = saved(model), topowatch.Tracker(model, **OPTIONS[model])
    assert not tracker.restore(was["checkpoint"], readings=False)
    estimate = tracker.estimate()
    assert (described(estimate.changes), estimate.events) == (described(was["changes"]), was["events"])
    assert (estimate.frames, tracker.readings()) == (0, [])


def test_ids_that_came_in_one_message_are_left_out():
    tracker, stored = topowatch.Tracker("narx"), Path(__file__).parent / "data/strays-0.1.msgpack.gz"
    tracker.restore(gzip.decompress(stored.read_bytes()))
    assert (tracker.estimate().nodes, tracker.frames) == (["a", "b", "c"], 6)
