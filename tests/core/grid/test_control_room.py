"""A stale case, few PMUs, RTUs and false devices, over several seeds; and what must never be said."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import topowatch
from topowatch_sim import ac
from topowatch_sim.ac.control_room import ControlRoom, draws, play
from topowatch_sim.experiments import grid
from topowatch_sim.experiments.grid.counts import count, run_scene

ROWS = [
    ("start", "ieee118", {"wrong": 0, "blamed": 0}),
    ("trip", "ieee57", {"wrong": 0}),
    ("transfer", "feeder33", {"all_found": 1, "wrong": 0}),
    ("infeeds", "feeder33-2", {"all_found": 1, "wrong": 0}),
    ("faked_pmus", "ieee118", {"fake_rejected": 1, "wrong": 0}),
    ("rtus", "ieee39", {"out_found": 1, "found": 1, "wrong": 0}),
    ("status", "ieee39", {"disputed": 1, "true_disputed": 0}),
    ("hidden_rtus", "ieee39", {"found": 1, "wrong": 0}),
    ("faked_rtus", "ieee39", {"fake_rejected": 1, "wrong": 0}),
    ("split_rtus", "ieee39", {"split_named": 1, "split_cleared": 1}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("row", "case", "expected"), ROWS, ids=[row[0] for row in ROWS])
def test_a_row_of_the_experiment(row, case, expected):
    result = grid.measure(row, range(3), case)
    assert {name: result[name] for name in expected} == expected


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 1000), seconds=st.sampled_from([1.6, 2.6, 4.6, 6.6]))
def test_a_live_bus_is_never_dead_nor_a_loaded_circuit_open(seed, seconds):
    room = ControlRoom("ieee39", seed=seed, rtus=False, pmus=0.5)
    room.schedule(draws.blackout(room, room.at(1), 5, every=room.at(1)))
    telemetry = room.run(seconds)
    table = telemetry.table()
    estimate, last = topowatch.infer(table, **telemetry.keywords), table[table.t == table.t.max()]
    assert not set(estimate.de_energised) & set(last.node[last.v_mag_pu > 0.5])
    ends = last.branch[last.i_mag_pu > 0.2].value_counts()
    opened = {change["branch"] for change in estimate.changes if change["kind"] == "opened"}
    assert not opened & set(ends.index[ends == 2])


def test_an_event_that_no_family_describes_is_unexplained():
    """Power drains from one bus, and no meter counts it."""
    scenario = ac.simulate(seed=0, events=[ac.LoadStep(60, "20", 3.0)])
    column = scenario.nodes.index("20")
    for name in ("i_mag_pu", "i_ang_rad"):
        scenario.fields[name][60:, column] = scenario.fields[name][48:60, column]
    estimate = topowatch.infer(scenario.fields, **scenario.keywords)
    blamed = {one["node"] for one in estimate.to_dict()["suspect_channels"]}
    warned = {
        node for warning in estimate.warnings if warning["code"] == "unexplained" for node in warning["nodes"]
    }
    assert not estimate.changes
    assert blamed | warned == {"20"}
    assert np.isfinite([bus["v_mag_pu"] for bus in estimate.state()["buses"]]).all()


@pytest.mark.parametrize("seed", [7026, 7032])
def test_a_line_that_was_out_at_the_start_does_not_hide_a_faint_trip(seed):
    assert grid.measure("trip", [seed], "ieee118")["found"] == 1


def test_a_rival_is_scored_again_when_the_best_gains_elsewhere():
    assert grid.measure("start", [7018], "ieee118", pmus=0.2)["wrong"] == 0


def test_load_that_has_been_transferred_is_not_called_dead():
    run = run_scene(grid.scene("transfer", "feeder33", 7003))
    assert (run.answers[0].cut_off, count(run)["all_found"]) == (set(), (1, 1))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [7001, 7002, 7012, 7019])
def test_a_transformer_that_is_closed_onto_no_load_is_not_called_open(seed):
    assert grid.measure("restoration", [seed], "ieee39")["hazard"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "seed", "conditions"),
    [
        pytest.param("ieee118", 11025, {"pmus": 0.2}, id="the restored bus draws nothing"),
        pytest.param("ieee118", 11016, {"pmus": 0.2}, id="a heavy line comes back with a light load"),
        pytest.param("ieee39", 11009, {}, id="the one PMU inside could have failed"),
        pytest.param("ieee39", 12011, {}, id="any of its idle circuits may feed the restored bus"),
        pytest.param("ieee39", 12021, {}, id="a PMU dies as generators swing"),
        pytest.param("ieee118", 12049, {"pmus": 0.2}, id="a closing looks like a split"),
    ],
)
def test_a_circuit_that_is_put_back_is_not_called_open_or_a_split(case, seed, conditions):
    result = grid.measure("restoration", [seed], case, **conditions)
    assert (result["hazard"], result["wrong"]) == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [5002, 5003])
def test_circuits_that_may_have_closed_unseen_are_not_called_open(seed):
    run = run_scene(grid.scene("restoration", "ieee118", seed))
    assert run.answers[1].cut_off
    assert count(run)["hazard"] == (0, 1)
    assert "restoration_unseen" in [warning["code"] for warning in run.estimate.warnings]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "seed"),
    [
        ("hidden_before", 5008),
        ("hidden_before", 5012),
        ("faked_rtus", 5016),
        ("dark", 5005),
        ("split_rtus", 5009),
        ("hidden_rtus", 25017),
    ],
)
def test_a_likely_looking_wrong_answer_gives_way_to_the_right_one(row, seed):
    counts = count(run_scene(grid.scene(row, "ieee118", seed)))
    assert counts["wrong"][0] == counts["blamed"][0] == 0
    assert counts["out_found"][0] == counts["out_found"][1]


def test_a_split_is_not_taken_for_two_of_its_circuits():
    result = grid.measure("split_pmus", [40014, 50011], "ieee118")
    assert (result["split_named"], result["wrong"]) == (1, 0)


def test_a_trip_beside_an_idle_circuit_is_not_taken_for_a_split():
    result = grid.measure("trip", [50021], "ieee118", pmus=0.2)
    assert (result["found"], result["wrong"]) == (1, 0)


def test_a_faint_second_opening_is_not_announced_beside_a_trip():
    assert grid.measure("repeat", [25010], "ieee118")["one_change"] == 1


@pytest.mark.extras
@pytest.mark.parametrize("seed", [25005, 25012])
def test_meters_on_open_switches_do_not_get_the_others_blamed(seed):
    pytest.importorskip("simbench")
    assert grid.measure("simbench", [seed], "simbench:1-HV-urban--0-sw")["blamed"] == 0


@pytest.mark.parametrize("seed", [30001, 30005, 30079])
def test_a_faked_trip_is_not_announced_from_the_first_look(seed):
    counts = count(run_scene(grid.scene("faked_pmus", "ieee118", seed)))
    assert counts["wrong"] == (0, 1)
    assert counts["fake_rejected"] == (1, 1)


@pytest.mark.slow
def test_redispatch_between_scans_blames_nobody():
    result = grid.measure("day", [5000], "ieee39", seconds=900)
    assert result["false_changes"] == result["false_suspects"] == 0


@pytest.mark.slow
def test_the_intervals_of_the_present_state_allow_for_loads_that_have_moved_on():
    assert 0.85 < grid.measure("state", range(3), "ieee118")["covered"] < 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "seed"), [("flush", 7000), ("flush", 9000), ("flush", 15015), ("delay", 7003), ("delay", 15009)]
)
def test_batches_out_of_order_and_half_arrived_spans_blame_nobody(row, seed):
    result = grid.measure(row, [seed], "ieee118")
    assert (result["one_change"], result["false_suspects"]) == (1, 0)


def _changes_at_60(seed, lasting):
    """Of a metered line that opens for so many frames: how many frames later each change came."""
    room = ControlRoom("ieee118", seed=seed, rtus=False, rate=60, lines_out=0)
    (trip,) = draws.trips(room, room.at(2), least_mva=50, among=draws.metered(room))
    telemetry = room.run(3, [trip, ac.Close(trip.frame + lasting, trip.branch)][: 1 + (lasting < 60)])
    tracker, opened = topowatch.Tracker("ac", network=room.model.network, ask="none"), telemetry.t[trip.frame]
    return [
        (event["branch"] == trip.branch, round(60 * (message.t - opened)))
        for message in telemetry.messages()
        for event in tracker.observe(*message[1:]).events
        if event["type"] == "change" and message.t >= opened
    ]


@pytest.mark.parametrize("seed", range(3))
def test_a_metered_trip_is_announced_once_it_has_outlasted_a_fault_and_no_sooner(seed):
    assert _changes_at_60(seed, lasting=60) == [(True, 7)]
    assert _changes_at_60(seed, lasting=4) == _changes_at_60(seed, lasting=6) == []


@pytest.mark.parametrize("seconds", [0.2, 0.4, 1.0])
def test_a_trip_clears_when_the_line_recloses_by_itself(seconds):
    room = ControlRoom("ieee118", seed=1, rtus=False, lines_out=0)
    (trip,) = draws.trips(room, room.at(2), least_mva=50, among=draws.metered(room))
    telemetry = room.run(2.3 + seconds, [trip, ac.Close(trip.frame + room.at(seconds), trip.branch)])
    events = play(topowatch.Tracker("ac", network=room.model.network, ask="none"), telemetry)
    assert [(event["type"], event["branch"]) for event in events] == [
        ("change", trip.branch),
        ("cleared", trip.branch),
    ]


def test_a_claim_keeps_its_rival_from_one_look_to_the_next():
    """A unit's voltage is far from the case's. The ways to split its neighbour outnumber the other rivals."""
    room = ControlRoom("ieee118", seed=195, lines_out=0, rtus=False)
    events = play(topowatch.Tracker("ac", network="ieee118", ask="none"), room.run(2))
    assert max((event["probability"] for event in events), default=0) < 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("back", "seconds"), [(True, 30), (False, 55)])
def test_rtus_that_scan_a_long_swing_are_not_called_forged(back, seconds):
    room = ControlRoom("ieee118", seed=1094, rate=60, lines_out=0)
    (trip,) = draws.trips(room, room.at(10), least_mva=20)
    telemetry = room.run(seconds, [trip, ac.Close(room.at(10.7), trip.branch)][: 1 + back])
    events = play(tracker := topowatch.Tracker("ac", network="ieee118", ask="none"), telemetry)
    assert [event["type"] for event in events] == ["change", "cleared"][: 1 + back]
    assert not tracker.estimate().suspect_devices


@pytest.mark.extras
def test_no_rtu_is_blamed_for_a_reading_of_next_to_nothing():
    assert grid.measure("rtus", [20003, 20006], "pglib:case200_activ")["blamed"] == 0
