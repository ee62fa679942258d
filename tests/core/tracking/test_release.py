"""What a stepwise estimator is given, and when; wrong clocks; absurd values; and requests' time-outs."""

import numpy as np
import pytest

import topowatch
from topowatch.posterior import Posterior
from topowatch_sim import networks, scenarios
from topowatch_sim.scoring import wrong_edges

NODES = list("abcdefg")
YEARS = 1e8


class Stepper:
    stepwise = True

    def __init__(self, options):
        self.taken = []  # each frame's time, and how many responses it had

    def take(self, frame):
        self.taken.append((float(frame.t[0]), int((~np.isnan(frame.values[:6][-1])).sum())))
        return False

    def solve(self, readings, rng):
        assert not len(readings) or readings.t[-1] == self.taken[-1][0]
        return self.preview(readings, rng)

    def preview(self, readings, rng):
        return Posterior.blank(len(readings.nodes))

    def memory(self):
        return {}


@pytest.fixture
def tracker(monkeypatch):
    monkeypatch.setattr("topowatch.tracker.estimator_for", Stepper)
    return topowatch.Tracker("sine", window=64)


def send(tracker, t, nodes=NODES, fields=("angle_rad", "p_pu")):
    return tracker.observe(t, dict.fromkeys(fields, [t % 7] * len(nodes)), nodes).events


def whole(frames):
    return [(t, len(NODES)) for t in frames]


@pytest.mark.parametrize("form", ["frames", "per node", "state and response apart"])
def test_a_complete_frame_is_taken_at_once(tracker, form):
    for t in range(200):
        for nodes in [NODES] if form == "frames" else NODES:
            for fields in [["angle_rad"], ["p_pu"]] if "apart" in form else [["angle_rad", "p_pu"]]:
                send(tracker, t, list(nodes), fields)
        assert t < 15 or tracker._estimator.taken == whole(range(t + 1))


def test_a_frame_that_overtakes_another_waits_for_it(tracker):
    for t in [*range(20), 21, 20, 22, 24, 25, 26]:
        send(tracker, t)
    assert tracker._estimator.taken == whole([*range(23), 24, 25, 26])


def test_a_slow_device_is_waited_for_and_a_dead_one_is_not(tracker):
    for t in range(140):
        send(tracker, t, NODES[1:])
        if 5 <= t < 105:
            send(tracker, t - 5, NODES[:1])
    taken = tracker._estimator.taken
    assert taken[20:100] == whole(range(20, 100))
    assert taken[-1] == (139, 6)


@pytest.mark.parametrize("ahead", [3, 40, YEARS, -YEARS])
def test_a_wrong_clock_does_not_take_frames_from_the_others(tracker, ahead):
    for t in range(150):
        assert not send(tracker, t + ahead * (t >= 20), NODES[:1]) + send(tracker, t, NODES[1:])
    taken = [t for t, count in tracker._estimator.taken if count >= 6]
    assert taken == list(range(int(taken[0]), int(taken[-1]) + 1)) and taken[-1] >= 147
    assert ("a" in tracker.estimate().nodes) == (abs(ahead) < YEARS)  # one with no link is forgotten


def test_a_clock_that_creeps_ahead_blinds_nobody_and_survivors_are_heard(monkeypatch):
    monkeypatch.setattr("topowatch.tracker.estimator_for", Stepper)
    tracker, fields = topowatch.Tracker("ac"), ["v_mag_pu", "q_pu"]
    for t in range(600):
        assert not send(tracker, t + t // 4, NODES[:1], fields) + send(tracker, t, NODES[1:], fields)
    assert [t for t, count in tracker._estimator.taken if count >= 6] == list(range(600))
    assert set(tracker.rejected) == {"clock"}

    events = [event for t in range(600, 800) for event in send(tracker, t, NODES[1:3], fields)]
    assert ([event["type"] for event in events], tracker.frames) == ([], 800)
    assert [t for t, _ in tracker._estimator.taken] == list(range(800))


@pytest.mark.parametrize("error", [YEARS, -YEARS, 1e18])
@pytest.mark.parametrize("form", ["frames", "per node"])
@pytest.mark.parametrize("pause", [False, True])
def test_the_very_first_message_may_be_on_a_wrong_clock(tracker, error, form, pause):
    tracker.tick(0)
    send(tracker, error, ["stray"])
    tracker.tick(2 * pause)
    for t in range(100):
        for nodes in [NODES] if form == "frames" else NODES:
            assert not send(tracker, t, list(nodes))
    assert tracker._estimator.taken == whole(range(100))
    assert (tracker.estimate().nodes, tracker.frames, tracker.rejected) == (NODES, 100, {"clock": 1})


@pytest.mark.parametrize("error", [YEARS, -YEARS, 1e18])
@pytest.mark.parametrize("at", [0, 30])
def test_a_whole_frame_on_a_wrong_clock_loses_no_other(tracker, error, at):
    events = [event for t in [*range(at), error, *range(at, 100)] for event in send(tracker, t)]
    assert [one for one in tracker._estimator.taken if one[0] != error] == whole(range(100))
    assert {event["type"] for event in events} <= {"gap"} and tracker.estimate().t == 99


def test_a_node_whose_only_message_was_rejected_is_not_a_node(tracker):
    for t in range(200):
        send(tracker, t)
    send(tracker, 100, ["late"])
    send(tracker, YEARS, ["early"])
    assert (tracker.estimate().nodes, tracker.rejected) == (NODES, {"late": 1, "clock": 1})


def test_a_node_has_one_vote_on_the_time_however_many_branches(monkeypatch):
    monkeypatch.setattr("topowatch.tracker.estimator_for", Stepper)
    tracker = topowatch.Tracker("ac")
    for t in range(40):
        send(tracker, t, fields=["v_mag_pu"])
        outcome = tracker.observe(t + YEARS * (t > 20), {"v_mag_pu": [1] * 50}, ["a"] * 50, range(1, 51))
        assert not outcome.events
    assert tracker.estimate().t == 39
    with pytest.raises(topowatch.InputError, match="limit of 500 branches"):
        tracker.observe(40, {"v_mag_pu": [1] * 501}, ["a"] * 501, range(1, 502))


def test_a_pause_hands_over_the_last_frames(tracker):
    tracker.tick(0)
    for t in range(20):
        send(tracker, t)
    send(tracker, 20, NODES[:3])
    tracker.tick(2)
    assert tracker._estimator.taken == [*whole(range(20)), (20, 3)]


@pytest.mark.parametrize("model", ["sine", "ultimatum"])
@pytest.mark.parametrize(("heartbeat", "frame"), [(1, 2), (1, 70), (10, 70)])
@pytest.mark.parametrize("value", [1e50, -1e9, 1e4])
def test_one_absurd_response_poisons_nothing(feed, model, heartbeat, frame, value):
    network = networks.lattice(12)
    scenario = getattr(scenarios, model)(network, 110)
    scenario.response[frame, 5] = value
    played = feed(scenario, heartbeat, window=64).play().wait(2)
    assert (wrong_edges(played.tracker.estimate().edges, network), played.events) == (0, [])


def test_a_request_does_not_time_out_for_the_solve_that_led_to_it(feed):
    played = feed(scenarios.sine(networks.lattice(12), 60), heartbeat=0, silent=map(str, range(12)))
    played.tracker.tick(0)
    while not played.requests:
        played.sent += 1
        played.handle(played.tracker.observe(played.sent - 1, played.fields(played.sent - 1)))

    played.tracker.tick(60)
    assert played.tracker.interrogations["timeout"] == 0
    played.tracker.tick(65)
    assert played.tracker.interrogations["timeout"] == 1


def test_absurd_responses_are_known_as_such_when_their_frames_leave_the_window(feed):
    scenario = scenarios.sine(networks.small_world(30), 160, seed=4)
    scenario.response[0] = 1e50
    with np.errstate(all="ignore"):  # at first they are all that there is
        assert feed(scenario, heartbeat=10, window=100).play().events == []
