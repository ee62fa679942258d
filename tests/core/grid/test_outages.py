"""The ac model with a network, on simulated IEEE grids."""

from dataclasses import replace

import numpy as np
import pytest

import topowatch
from topowatch.formats.networks import read_network
from topowatch_sim import ac
from topowatch_sim.experiments.grid.trials import Trial

RESTLESS = {"swing": 0.3, "lag_one": 0.85, "off_nominal_hz": 0.04, "slack": "distributed"}


def infer(*events, seed=0, options=None, **settings):
    scenario = ac.simulate(seed=seed, events=events, **settings)
    return topowatch.infer(scenario.fields, **scenario.keywords, **options or {})


def named(estimate):
    return sorted((change["kind"], change["branch"]) for change in estimate.changes)


def history(estimate):
    return [(event["type"], event.get("kind"), event.get("branch")) for event in estimate.events]


def stream(tracker, scenario, frames=slice(None)):
    fields = {name: cells[frames] for name, cells in scenario.streamed().items()}
    return tracker.observe(scenario.t[frames], fields, scenario.nodes, scenario.branches)


@pytest.mark.parametrize(
    "settings",
    [{}, {"response": "power"}, {"response": "circuits"}, {"metered": 0.25}, RESTLESS, {"noise": 0}],
)
def test_an_opened_line_is_named_with_its_time(settings):
    document = infer(ac.Open(60, "37"), **settings).to_dict()
    (change,) = document["changes"]
    assert (change["kind"], change["source"], change["target"], change["branch"]) == (
        "opened",
        "8",
        "30",
        "37",
    )
    assert change["probability"] > 0.9
    assert change["since"] == pytest.approx(2.0)
    assert len(document["edges"]) == 178
    assert not document["suspect_channels"]


@pytest.mark.parametrize("frame", [0, 60])
def test_five_lines_are_found_with_a_baseline_or_without(frame):
    lines = ["21", "37", "61", "116", "151"]
    estimate = infer(*(ac.Open(frame, line) for line in lines), frames=frame + 12)
    assert named(estimate) == sorted(("opened", line) for line in lines)


def test_twin_circuits_make_one_group_and_stay_an_edge():
    document = infer(ac.Open(60, "67")).to_dict()
    (change,) = document["changes"]
    assert {change["branch"], *(other["branch"] for other in change["alternatives"])} == {"66", "67"}
    assert change["probability"] > 0.95
    (edge,) = (edge for edge in document["edges"] if (edge["source"], edge["target"]) == ("42", "49"))
    assert edge["probability"] > 0.99
    assert [circuit["probability"] for circuit in edge["circuits"]] == pytest.approx([0.5, 0.5], abs=0.05)
    assert named(infer(ac.Open(60, "67"), response="circuits")) == [("opened", "67")]


def test_a_reclosure_clears_the_change():
    for frame in (80, 200):
        estimate = infer(ac.Open(60, "37"), ac.Close(frame, "37"), frames=frame + 20)
        assert history(estimate) == [("change", "opened", "37"), ("cleared", "opened", "37")]


def test_an_outage_outlasts_the_window_and_acknowledging_makes_it_normal():
    scenario = ac.simulate("ieee39", seed=0, frames=520, events=[ac.Open(60, "7"), ac.Close(480, "7")])
    tracker = topowatch.Tracker("ac", network="ieee39", window=64)
    stream(tracker, scenario, slice(450))
    assert named(tracker.estimate()) == [("opened", "7")]
    tracker.acknowledge(["c1"])
    stream(tracker, scenario, slice(450, 480))
    assert not tracker.estimate().changes
    stream(tracker, scenario, slice(480, None))
    assert named(tracker.estimate()) == [("closed", "7")]


def test_an_altered_line_has_its_new_admittance():
    (change,) = infer(ac.Alter(60, "37", 1.6)).changes
    assert (change["kind"], change["branch"]) == ("altered", "37")
    assert change["normal_weight"] / change["weight"] == pytest.approx(1.6, rel=0.05)


def test_a_line_that_the_model_lacks_is_added():
    (change,) = infer(ac.AddLine(60, "20", "42", 0.02 + 0.1j)).changes
    assert (change["kind"], change["source"], change["target"]) == ("added", "20", "42")
    assert change["weight"] == pytest.approx(1 / abs(0.02 + 0.1j), rel=0.1)


@pytest.mark.parametrize(
    ("lines", "islands", "cut_off"),
    [(["7"], "live", ["9", "10"]), (["184"], "dead", ["117"]), (["27", "28"], "dead", ["21"])],
)
def test_islands_and_dead_buses(lines, islands, cut_off):
    document = infer(*(ac.Open(60, line) for line in lines), islands=islands).to_dict()
    assert sorted(change["branch"] for change in document["changes"]) == lines
    assert document["islands"] == [cut_off]
    assert not document["suspect_channels"]


def test_a_spur_that_reads_dead_is_named_though_the_bus_that_fed_it_has_no_sensor():
    scenario = Trial("islanding", metered=0.25).draw(40019)
    estimate = topowatch.infer(scenario.fields, **scenario.keywords)
    assert named(estimate) == [("opened", "184")]
    assert estimate.de_energised == ["117"]


@pytest.mark.parametrize("metered", [1.0, 0.25])
@pytest.mark.parametrize("kind", ac.DISTURBANCES)
def test_normal_operation_raises_nothing(kind, metered):
    assert not infer(
        ac.random_disturbance("ieee118", kind, seed=1), seed=1, metered=metered, **RESTLESS
    ).events


def test_a_fault_that_trips_its_line_names_only_that_line():
    assert history(infer(ac.Fault(60, "37", trip=True), frames=80)) == [("change", "opened", "37")]


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("zeros", "zero"),
        ("frozen", "frozen"),
        ("nan", "missing"),
        ("reversed", "reversed"),
        ("clock", "clock"),
        ("phase_to_neutral", "ratio"),
    ],
)
def test_a_failing_sensor_is_named_until_it_recovers(kind, reason):
    scenario = ac.simulate(seed=0, frames=220, events=[ac.SensorFailure(60, "59", kind, until=120)])
    tracker = topowatch.Tracker("ac", network="ieee118")
    stream(tracker, scenario, slice(110))
    (suspect,) = tracker.estimate().to_dict()["suspect_channels"]
    assert (suspect["node"], suspect["reason"]) == ("59", reason)
    stream(tracker, scenario, slice(110, None))
    estimate = tracker.estimate()
    assert not estimate.to_dict()["suspect_channels"]
    assert [event["type"] for event in estimate.events] == ["suspect_channel", "recovered"]


@pytest.mark.parametrize("field", ["v_mag_pu", "v_ang_rad", "i_mag_pu"])
@pytest.mark.parametrize("frame", [3, 40, 66])
def test_one_absurd_reading_changes_nothing(field, frame):
    scenario = ac.simulate(seed=0, events=[ac.Open(60, "37")], frames=80)
    scenario.fields[field][frame, 50] = 1e50
    estimate = topowatch.infer(scenario.fields, **scenario.keywords)
    assert [entry for entry in history(estimate) if entry[0] != "suspect_channel"] == [
        ("change", "opened", "37")
    ]


def test_what_the_sensors_cannot_see_is_marked():
    document = infer(ac.Open(60, "182"), metered=[str(bus) for bus in range(1, 13)]).to_dict()
    unseen = {entry["branch"] for entry in document["unobservable"]}
    assert not document["changes"]
    assert "182" in unseen and "4" not in unseen
    circuits = [circuit for edge in document["edges"] for circuit in edge["circuits"]]
    assert {circuit["branch"] for circuit in circuits if not circuit["observed"]} == unseen


@pytest.mark.slow
def test_readings_that_nothing_explains_give_a_warning_and_no_change():
    scenario = ac.simulate(seed=0, frames=20)
    shuffled = np.random.default_rng(0).permutation(scenario.nodes).tolist()
    estimate = topowatch.infer(scenario.fields, **scenario.keywords | {"nodes": shuffled})
    assert not estimate.changes
    assert "poor_fit" in [warning["code"] for warning in estimate.warnings]


def test_a_generator_or_its_transformer_is_settled_by_asking():
    scenario = ac.simulate("ieee39", seed=0, events=[ac.Open(60, "5")], metered=["2", "6", "16", "26", "31"])
    unasked = topowatch.infer(scenario.fields, **scenario.keywords)
    assert not unasked.changes
    assert unasked.measure_next[0] == "30"
    assert "ambiguous" in [warning["code"] for warning in unasked.warnings]

    tracker = topowatch.Tracker("ac", network="ieee39")
    (request,) = stream(tracker, scenario).requests
    column = scenario.nodes.index(request["node"])
    reply = {name: cells[:, column].tolist() for name, cells in scenario.fields.items()}
    (event,) = tracker.reply(request["node"], {"id": request["id"], "t": scenario.t.tolist(), **reply}).events
    assert (request["node"], event["kind"], event["branch"]) == ("30", "opened", "5")


def test_dark_buses_are_never_read_unasked():
    scenario = ac.simulate(seed=2, events=ac.random_trips("ieee118", 3, seed=2), metered=0.25)
    honest = topowatch.infer(scenario.fields, **scenario.keywords, budget=3)
    known = np.isin(scenario.nodes, scenario.metered + honest.interrogated)
    spoiled = {name: np.where(known, cells, 0.5) for name, cells in scenario.fields.items()}
    assert topowatch.infer(spoiled, **scenario.keywords, budget=3).to_dict() == honest.to_dict()


def test_kilovolts_amperes_and_degrees_give_the_same_answer():
    scenario = ac.simulate(seed=0, events=[ac.Open(60, "37")])
    fields, kv = scenario.fields, read_network("ieee118").electrical.base_kv
    physical = {
        "v_mag_kv": fields["v_mag_pu"] * kv,
        "v_ang_deg": np.degrees(fields["v_ang_rad"]),
        "i_mag_a": fields["i_mag_pu"] * 1e5 / (np.sqrt(3) * kv),
        "i_ang_deg": np.degrees(fields["i_ang_rad"]),
    }
    assert history(topowatch.infer(physical, **scenario.keywords)) == [("change", "opened", "37")]


@pytest.mark.parametrize("cut", [5, 40, 62, 70, 150])
def test_a_restart_at_any_frame_gives_the_same_events(cut):
    events = [ac.Open(60, "7"), ac.SensorFailure(100, "20", "clock"), ac.Open(160, "24")]
    scenario = ac.simulate("ieee39", seed=0, frames=180, events=events)
    unbroken, first, second = (topowatch.Tracker("ac", network="ieee39") for _ in range(3))
    stream(unbroken, scenario)
    stream(first, scenario, slice(cut))
    assert second.restore(first.checkpoint())
    stream(second, scenario, slice(cut, None))
    assert history(second.estimate()) == history(unbroken.estimate())
    assert named(second.estimate()) == [("opened", "24"), ("opened", "7")]


def test_a_model_that_has_caught_up_acknowledges_the_change():
    scenario = ac.simulate("ieee39", seed=0, frames=200, events=[ac.Open(60, "7")])
    network = read_network("ieee39")
    first = topowatch.Tracker("ac", network=network)
    stream(first, scenario, slice(120))
    second = topowatch.Tracker("ac", network=replace(network, in_service=np.array(network.branches) != "7"))
    second.restore(first.checkpoint())
    stream(second, scenario, slice(120, None))
    assert history(second.estimate()) == [("change", "opened", "7"), ("acknowledged", "opened", "7")]


@pytest.mark.parametrize(
    ("nodes", "branches", "message"),
    [(["1", "999"], None, "no bus '999'"), (["1", "5"], [None, "1"], "joins buses '1' and '2', not '5'")],
)
def test_ids_are_held_to_the_model(nodes, branches, message):
    tracker = topowatch.Tracker("ac", network="ieee14")
    tracker.observe(0, {"v_mag_pu": [1.0, 1.0]}, nodes, branches)
    assert message in tracker.last_rejection
    assert tracker.rejected.total() == tracker.frames == 1


def test_twins_that_both_opened_clear_one_by_one():
    events = [ac.Open(60, "66"), ac.Open(60, "67"), ac.Close(130, "67"), ac.Close(200, "66")]
    scenario, tracker = (
        ac.simulate(seed=0, frames=220, events=events),
        topowatch.Tracker("ac", network="ieee118"),
    )
    stream(tracker, scenario, slice(190))
    (change,) = tracker.estimate().changes
    assert change["probability"] > 0.9 and len(change["alternatives"]) == 1
    stream(tracker, scenario, slice(190, None))
    assert not tracker.estimate().changes


def test_the_closing_of_a_line_that_was_open_unseen_raises_nothing():
    lines, metered = [ac.Open(0, "11"), ac.Close(70, "11")], ["2", "3", "12", "15", "30", "49", "69", "100"]
    assert not infer(*lines, frames=90, metered=metered).changes


@pytest.mark.parametrize("seed", [0, 7])
def test_clocks_that_slip_together_are_no_change(seed):
    buses = ["3", "5", "8", "9", "30"]
    document = infer(*(ac.SensorFailure(60, bus, "clock", size=0.1) for bus in buses), seed=seed).to_dict()
    assert not document["changes"]
    assert [(entry["node"], entry["reason"]) for entry in document["suspect_channels"]] == [
        (bus, "clock") for bus in buses
    ]


@pytest.mark.parametrize("frame", [2, 6])
def test_a_trip_in_the_first_frames(frame):
    assert history(infer(ac.Open(frame, "37"), frames=40)) == [("change", "opened", "37")]


def test_a_feed_of_zeros_opens_nothing():
    scenario = ac.simulate(seed=0, frames=120, events=[ac.Open(40, "37")])
    for cells in scenario.fields.values():
        cells[100:] = 0
    estimate = topowatch.infer(scenario.fields, **scenario.keywords)
    assert named(estimate) == [("opened", "37")]
    assert "poor_fit" in [warning["code"] for warning in estimate.warnings]


def test_a_wrong_ratio_at_the_end_of_a_spur_is_no_altered_line():
    assert history(infer(ac.SensorFailure(60, "117", "phase_to_neutral"))) == [
        ("suspect_channel", None, None)
    ]


def test_a_restart_with_another_grid_is_refused():
    first = topowatch.Tracker("ac", network="ieee39")
    stream(first, ac.simulate("ieee39", seed=0, frames=20))
    with pytest.raises(topowatch.InputError, match="other branches"):
        topowatch.Tracker("ac", network="ieee118").restore(first.checkpoint())


@pytest.mark.slow
def test_asking_at_random_spends_the_budget_and_ends():
    trips = ac.random_trips("ieee39", 3, seed=1)
    scenario = ac.simulate("ieee39", seed=1, events=trips, metered=0.15)
    by_chance, chosen = (
        topowatch.infer(scenario.fields, **scenario.keywords, budget=3, strategy=strategy).interrogated
        for strategy in ("random", "ei")
    )
    assert len(by_chance) == 3 and by_chance != chosen


@pytest.mark.parametrize("dark", [[], ["21"]])
def test_a_dead_bus_outlasts_a_step_elsewhere_with_its_acknowledgement(dark):
    events = [ac.Open(60, "27"), ac.Open(60, "28"), ac.LoadStep(150, "90", 1.3)]
    scenario = ac.simulate(seed=0, frames=210, events=events, islands="dead")
    for cells in scenario.fields.values():
        cells[:, np.isin(scenario.nodes, dark)] = np.nan
    tracker = topowatch.Tracker("ac", network="ieee118", ask="none")
    stream(tracker, scenario, slice(140))
    tracker.acknowledge(["c1"])
    stream(tracker, scenario, slice(140, None))
    estimate = tracker.estimate()
    assert [event["type"] for event in estimate.events] == ["change", "change", "acknowledged"]
    assert sorted(change["branch"] for change in estimate.accepted + estimate.changes) == ["27", "28"]
    assert estimate.de_energised == ["21"]
