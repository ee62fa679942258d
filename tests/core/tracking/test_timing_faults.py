"""A control room's feed, spoiled on its way, with the real estimator: one trip must be one change."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import topowatch
from topowatch_sim.ac.control_room import ControlRoom, delivery, draws, play

pytestmark = pytest.mark.slow

SECONDS, TRIP_S = 24.0, 10.4


@cache
def feed(seed):
    room = ControlRoom("ieee30", seed=seed, pmus=8, lines_out=0)
    [trip] = draws.trips(room, room.at(TRIP_S), among=draws.metered(room))
    return room.run(SECONDS, [trip]), str(trip.branch)


def follow(telemetry, messages):
    tracker = topowatch.Tracker(**telemetry.keywords)
    events = play(tracker, telemetry, messages)
    events += tracker.tick(messages[-1].arrival + 9).events
    return tracker.estimate().to_dict(), events


def named(change):
    return {one["branch"] for one in (change, *change["alternatives"])}


def answer(estimate):
    changes = sorted((change["kind"], *sorted(named(change))) for change in estimate["changes"])
    return changes, *(estimate[key] for key in ("t", "suspect_devices", "suspect_channels", "disputed"))


FAULTS = {
    "half repeat a second": lambda m, pmus, _: delivery.repeated_second(m, pmus[::2], 10.0),
    "a buffer beside live frames": lambda m, pmus, _: delivery.buffered(m, pmus[2:], 9.0, 11.5),
    "the whole feed's buffer": lambda m, _, every: delivery.buffered(m, every, 8.0, 14.0),
    "a flush every 10 s": lambda m, _, every: delivery.batched(m, [every[::2], every[1::2]]),
    "most are 2 s late": lambda m, pmus, _: delivery.delayed(m, pmus[2:], 2.0),
    "stalls": lambda m, pmus, _: delivery.stalled(m, pmus[::2]),
    "one absurd frame": lambda m, *_: delivery.absurd_frame(m, 6.0),
}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_timing_fault_gives_one_change_and_nothing_else(fault, seed):
    telemetry, branch = feed(seed)
    pmus, rtus = (sorted(set(columns.devices)) for columns in (telemetry.pmus, telemetry.rtus))
    _, events = follow(telemetry, FAULTS[fault](telemetry.messages(), pmus, pmus + rtus))
    assert [(event["type"], event.get("kind")) for event in events] == [("change", "opened")]
    assert branch in named(events[0])


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 1), order=st.integers(0, 1000), delay=st.sampled_from([30, 5, 0.5]))
def test_any_order_of_arrival_ends_in_the_same_answer(seed, order, delay):
    (telemetry, branch), rng = feed(seed), np.random.default_rng(order)
    messages = list(telemetry.messages())
    late = sorted(
        (one._replace(arrival=one.t + rng.uniform(0, delay)) for one in messages), key=lambda m: m[0]
    )
    in_order, shuffled = (follow(telemetry, each)[0] for each in (messages, late))
    assert answer(shuffled) == answer(in_order)
    assert [branch in named(change) for change in shuffled["changes"]] == [True]
