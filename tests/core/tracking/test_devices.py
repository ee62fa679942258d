"""A grid's devices, each with a period, a delay and a clock of its own, as the estimator gets to see them."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import topowatch
from topowatch.formats.networks import read_network
from topowatch.posterior import Posterior

RATE, START = 10, 1.8e9
BUSES = list("123456")
GRID = read_network(pd.DataFrame({"source": BUSES, "target": [*BUSES[1:], "1"], "x_pu": 0.1}))


class Witness:
    """An estimator that only notes what it is shown."""

    stepwise = True

    def __init__(self, options):
        self.taken, self.solves, self.wanted = [], [], np.zeros(len(BUSES))

    def take(self, frame):
        self.taken.append((round(frame.t[0] - START, 3), int(np.isfinite(frame.values[1]).sum())))
        return False

    def solve(self, readings, rng):
        newest = readings.scans.newest if readings.scans else -math.inf
        self.solves.append((readings.revised - START, newest - START, readings.final))
        return self.preview(readings, rng)

    def preview(self, readings, rng):
        return replace(Posterior.blank(len(readings.nodes)), improvement=self.wanted, ripe=True)

    def memory(self):
        return {}

    def recall(self, memory, readings):
        pass


@pytest.fixture(autouse=True, scope="module")
def _witness():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("topowatch.tracker.estimator_for", Witness)
        yield


def pmus(seconds, buses=BUSES, rate=RATE):
    """Messages: (arrival, t, bus, device, fields). The angle tells when each was really measured."""
    times = np.arange(seconds * rate) / rate
    return [(t, t, bus, None, {"v_mag_pu": 1.0, "v_ang_rad": t}) for t in times.tolist() for bus in buses]


def rtus(seconds, buses=BUSES):
    rng = np.random.default_rng(0)
    scans = [(t, bus) for bus in buses for t in np.arange(int(bus) / 4, seconds, 2.0).tolist()]
    stamped = [(t + rng.uniform(0, 0.4), bus) for t, bus in scans]
    return [(t, t, bus, "rtu", {"v_mag_pu": 1.0, "p_pu": t}) for t, bus in stamped]


def arriving(messages, when, buses=BUSES):
    return [(when(one[0]), *one[1:]) if one[2] in buses else one for one in messages]


def stamped(messages, when, buses):
    return [(one[0], when(one[1]), *one[2:]) if one[2] in buses else one for one in messages]


def play(messages, tracker=None, pause=True):
    tracker = tracker or topowatch.Tracker("ac", network=GRID, window=64)
    for arrival, t, bus, device, fields in sorted(messages, key=lambda message: message[0]):
        tracker.tick(arrival)
        tracker.observe(START + t, fields, [bus], devices=device)
    if pause:
        tracker.tick(arrival + 9)
    return tracker


def told(tracker):
    events = tracker.estimate().events
    return [(event["type"], *sorted(one["node"] for one in event.get("devices", ()))) for event in events]


def held(tracker):
    """Every reading that the tracker holds, whatever the order of its columns."""
    return {
        (column, round(block.t[frame] - START, 3)): block.values[:, at, frame].tobytes()
        for block in tracker.readings()
        for at, column in enumerate(block.columns)
        for frame in np.flatnonzero(~np.isnan(block.values[:, at]).all(axis=0))
    }


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 1000), delay=st.sampled_from([30, 3, 0.3]))
def test_any_order_of_arrival_leaves_the_same_readings(seed, delay):
    rng, messages = np.random.default_rng(seed), pmus(20, "123") + rtus(20)
    shuffled = play(arriving(messages, lambda t: t + rng.uniform(0, delay)))
    assert held(shuffled) == held(play(messages))
    assert not shuffled.rejected and not shuffled.estimate().to_dict()["suspect_devices"]
    times = [t for t, _ in shuffled._estimator.taken]
    assert times == sorted(set(times)) and shuffled._estimator.solves[-1][2]


FAULTS = {
    "most are 2 s late": lambda m: arriving(m, lambda t: t + 2, "3456"),
    "a flush every 10 s": lambda m: arriving(m, lambda t: t // 10 * 10 + 10, "456"),
    "flushes, one device after another": lambda m: [
        (t // 10 * 10 + 10 + int(b) / 9, t, b, *r) for _, t, b, *r in m
    ],
    "two gateways flush in turn": lambda m: arriving(
        arriving(m, lambda t: t + (1 - t) % 10, "123"), lambda t: t + (8 - t) % 10, "456"
    ),
    "stalls": lambda m: arriving(m, lambda t: t + max(0.8 - t % 3, 0), "123"),
    "a buffer beside live frames": lambda m: arriving(m, lambda t: 20 + (t - 8) / 2 if 8 <= t < 20 else t),
    "half repeat a second": lambda m: stamped(m, lambda t: t - (10 <= t < 11), "123"),
    "half stay a second back": lambda m: stamped(m, lambda t: t - (t >= 10), "123"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_late_is_not_wrong(fault):
    tracker = play(FAULTS[fault](pmus(30)))
    assert (told(tracker), tracker.frames, tracker.rejected) == ([], 300, {})
    [frames] = tracker.readings()
    np.testing.assert_allclose(frames.values[1], np.tile(frames.t - START, (6, 1)), atol=1e-6)


def test_once_all_have_repeated_a_second_their_time_is_the_feeds():
    tracker = play(stamped(stamped(pmus(20), lambda t: t - (t >= 10), "123"), lambda t: t - (t >= 14), "456"))
    assert (told(tracker), tracker.frames) == ([], 200)
    assert tracker.estimate().t - START == pytest.approx(18.9)
    assert not np.ptp(tracker.readings()[0].values[1], axis=0).any()


def test_fast_devices_are_not_kept_waiting_and_slow_ones_revise():
    tracker = play([one for one in FAULTS["most are 2 s late"](pmus(12)) if one[0] < 10], pause=False)
    assert tracker._estimator.taken[-1] == (9.9, 2)
    revised = [position for position, _, _ in tracker._estimator.solves]
    assert 10 <= len(revised) <= 20 and revised[0] == 0 and 6.5 < revised[-1] < 8


def test_a_flush_is_released_only_when_every_device_has_sent_its_part():
    taken = play(FAULTS["flushes, one device after another"](pmus(30)))._estimator.taken
    assert [count for t, count in taken if t >= 10] == [6] * 200


def test_pmus_may_have_different_rates():
    tracker = play(pmus(6, "12", 60) + pmus(6, "34", 30) + pmus(6, "5", 10))
    assert (told(tracker), tracker.frames) == ([], 360)
    assert sum(count for _, count in tracker._estimator.taken) == 6 * (120 + 60 + 10)


@pytest.mark.parametrize(("error", "since"), [(3600, 0), (3600, 10), (-START, 0), (-START, 10), (-7.0, 10)])
def test_a_wrong_clock_is_named_and_drags_nothing(error, since):
    tracker = play(stamped(pmus(25), lambda t: t + error * (since <= t < 20), "3"))
    assert told(tracker) == [("suspect_device", "3"), ("recovered", "3")]
    assert (tracker.estimate().events[0]["reason"], tracker.frames) == ("clock", 250)
    frames = tracker.readings()[0]
    assert np.nanmax(np.abs(frames.values[1] - (frames.t - START))) < 1e-6


@pytest.mark.parametrize("ahead", [20, 1e9])
def test_one_frame_from_the_future_holds_nothing_up(ahead):
    stray = [(5.0, 5 + ahead + 0.05, bus, None, {"v_ang_rad": 0.0}) for bus in "3"]
    tracker = play(pmus(15) + rtus(15) + stray, pause=False)
    assert told(tracker) == [] and tracker._estimator.taken[-1][0] >= 14.5


@pytest.mark.parametrize(("feed", "lost"), [(pmus, 1.5), (pmus, 100), (rtus, 12)])
def test_a_hole_is_one_gap(feed, lost):
    tracker = play([one for one in feed(lost + 40, "1234") if not 20 <= one[1] < 20 + lost])
    [gap] = tracker.estimate().events
    assert (gap["type"], gap["from"] - START) == ("gap", pytest.approx(20, abs=1.5))
    assert gap["to"] - START == pytest.approx(20 + lost, abs=1.5)


def test_a_lossy_feed_has_no_gaps():
    lost = np.random.default_rng(0).random(600) < 0.3
    assert told(play([one for one in pmus(60, "12") if not lost[round(one[1] * RATE)]])) == []


def test_devices_that_fail_together_are_one_event_and_so_is_their_return():
    messages = [one for one in pmus(70, "12") + rtus(70) if not (one[2] in "345" and 40 <= one[1] < 60)]
    assert told(play(messages)) == [("suspect_device", *"345"), ("recovered", *"345")]


def test_part_of_a_device_is_a_missing_channel():
    tracker = topowatch.Tracker("ac", network=GRID)
    for frame in range(100):
        current = [None, 1.0 if frame < 30 else None, None]
        fields = {"v_ang_rad": [0.0, None, 0.0], "i_mag_pu": current}
        tracker.observe(frame / RATE, fields, ["1", "1", "2"], [None, "1", None])
    found = tracker.estimate().to_dict()
    assert found["suspect_channels"] == [{"node": "1", "branch": "1", "reason": "missing", "since": 2.9}]
    assert (found["suspect_devices"], told(tracker)) == ([], [("suspect_channel",)])


def test_an_rtu_with_a_dead_band_may_be_silent():
    rng = np.random.default_rng(1)
    assert told(play([one for one in rtus(400) if one[2] in "12" or rng.random() < 0.3])) == []


def test_rtus_alone_are_solved_checkpointed_and_go_stale():
    messages = sorted(rtus(300))
    first = play(messages[:400], pause=False)
    again = topowatch.Tracker("ac", network=GRID, window=64)
    assert again.restore(first.checkpoint())
    for tracker in (first, again):
        play(messages[400:], tracker)
    assert again.checkpoint() == first.checkpoint()
    estimate = first.estimate()
    assert (estimate.frames, estimate.t, first._estimator.taken) == (900, START + messages[-1][1], [])
    assert len(first._estimator.solves) > 400 and not estimate.stale
    assert [len(block) for block in first.readings()] == [128] * 6
    first.tick(320)
    assert first.estimate().stale


def test_a_status_that_is_sent_once_outlasts_the_scans():
    tracker = play([(0, 0, "1", "rtu", {"closed": False}), *rtus(300, "12")])
    assert tracker.readings()[0].values[6, 0, 0] == 0


def test_only_a_silent_or_absent_rtu_is_asked_and_its_reply_goes_to_the_scans():
    tracker = play([one for one in rtus(60, "1234") if one[2] != "4" or one[1] < 30], pause=False)
    tracker._estimator.wanted = np.array([1.0, 1, 1, 1, 1, 0])
    requests = [request for step in range(8) for request in tracker.tick(70 + step / 4).requests]
    assert sorted(request["node"] for request in requests) == ["4", "5"]
    tracker.reply("5", {"t": [START + 50, START + 52], "p_pu": [1.0, 2.0]})
    assert tracker.readings()[-1].values[4].tolist() == [[1, 2]]
    assert "5" not in [request["node"] for step in range(9) for request in tracker.tick(72 + step).requests]


def test_a_device_may_show_its_angle_only_later():
    tracker = play([(*one[:4], {"v_mag_pu": 1.0}) if one[1] < 3 else one for one in pmus(6)])
    assert tracker._estimator.taken[1:] == [(frame / RATE, 6) for frame in range(31, 60)]


def test_frames_of_nulls_are_no_readings():
    tracker = play(
        pmus(3) + [(*one[:4], {"v_ang_rad": None}) for one in pmus(20) if one[1] >= 3], pause=False
    )
    assert (tracker.estimate().stale, tracker.frames) == (True, 30)


def test_a_channel_that_is_sent_as_null_is_missing_until_it_has_values_again():
    blank = {"v_mag_pu": None, "v_ang_rad": None}
    messages = [(*one[:4], blank) if one[2] == "3" and 3 <= one[1] < 5 else one for one in pmus(8)]
    raised, ended = play(messages).estimate().events
    assert (raised["type"], raised["node"], raised["reason"]) == ("suspect_channel", "3", "missing")
    assert ended["type"] == "recovered"


def test_an_unknown_bus_is_counted_and_named_and_the_rest_is_taken():
    tracker = topowatch.Tracker("ac", network=GRID)
    for frame in range(20):
        tracker.observe(frame / RATE, {"v_ang_deg": [0, 1, 2]}, ["1", "far", "2"])
    [warning] = tracker.estimate().warnings
    assert (warning["code"], warning["nodes"], tracker.rejected) == (
        "unknown_bus",
        ["far"],
        {"unknown_bus": 20},
    )
    assert tracker.readings()[0].values[1, :, -1] == pytest.approx(np.radians([0, 2]))


def table(messages):
    return pd.DataFrame(
        [{"t": START + t, "node": bus, "device": d, **fields} for _, t, bus, d, fields in messages]
    )


@pytest.mark.parametrize("error", [3600, -START])
def test_infer_names_a_wrong_clock_and_says_what_it_left_out(error):
    estimate = topowatch.infer(table(stamped(pmus(5), lambda t: t + error, "3")), model="ac", network=GRID)
    found = estimate.to_dict()
    assert [(one["device"], one["reason"]) for one in found["suspect_devices"]] == [("3", "clock")]
    [warning] = found["warnings"]
    assert (warning["code"], warning["nodes"], found["frames"]) == ("left_out", ["3"], 50)
    assert warning["message"].startswith("100 readings were left out")


def test_infer_takes_rtus_alone_and_a_span_of_them():
    messages = rtus(60)
    estimate = topowatch.infer(
        table(messages), model="ac", network=GRID, until=START + 30, metered="1,2", budget=2
    )
    assert (len(estimate.interrogated), estimate.events) == (2, [])
    assert estimate.t == START + max(t for _, t, bus, *_ in messages if bus in "12" and t <= 30)


def test_one_stray_angle_does_not_make_a_pmu_of_an_rtu():
    tracker = play([(9.0, 9.0, "3", "rtu", {"v_ang_rad": 0.0}), *rtus(40)])
    assert [len(block) for block in tracker.readings()] == [1, *[20] * 6]
    assert told(tracker) == []
