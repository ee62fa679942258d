import numpy as np
import pypower.api
import pytest

from topowatch_sim import ac
from topowatch_sim.ac.events import GeneratorReturn

TRUE_SENSORS = {"bias": 0, "noise": 0}
EXACT = TRUE_SENSORS | {"model_error": 0, "load_error": 0, "drift": 0}


def exact(case="ieee14", *events, **options):
    return ac.simulate(case, seed=0, events=events, **EXACT | options)


def phasor(scenario, prefix):
    return scenario.fields[f"{prefix}_mag_pu"] * np.exp(1j * scenario.fields[f"{prefix}_ang_rad"])


def power(scenario):
    return phasor(scenario, "v") * phasor(scenario, "i").conj()


def solved(case):
    result, converged = pypower.api.runpf(case, pypower.api.ppoption(VERBOSE=0, OUT_ALL=0))
    assert converged
    return result


def assert_voltages(scenario, result, frame=-1):
    theirs = result["bus"][:, 7] * np.exp(1j * np.radians(result["bus"][:, 8]))
    ours = phasor(scenario, "v")[frame, : len(theirs)]
    np.testing.assert_allclose(ours / ours[0] * abs(ours[0]), theirs / theirs[0] * abs(theirs[0]), atol=1e-6)


@pytest.mark.parametrize("size", [14, 30, 39, 57, 118, 300])
def test_a_trip_agrees_with_pypower(size):
    case, (trip,) = getattr(pypower.api, f"case{size}")(), ac.random_trips(f"ieee{size}", seed=2)
    scenario = exact(f"ieee{size}", trip, response="circuits")
    assert_voltages(scenario, solved(case), 59)
    case["branch"][int(trip.branch) - 1, 10] = 0
    assert_voltages(scenario, result := solved(case), 60)
    voltage = dict(zip(scenario.nodes[:size], phasor(scenario, "v")[-1], strict=False))
    flows = np.array([voltage[bus] for bus in scenario.nodes]) * phasor(scenario, "i")[-1].conj()
    np.testing.assert_allclose(100 * flows[size:].view(float), result["branch"][:, 13:17].ravel(), atol=1e-3)
    assert [(one["kind"], one["branch"], one["since"]) for one in scenario.changes] == [
        ("opened", trip.branch, 2)
    ]


@pytest.mark.parametrize(
    ("event", "table", "cells", "value"),
    [
        (ac.Alter(60, 3, 2.0), "branch", np.s_[2, 2:4], [0.09398, 0.39594]),
        (ac.LoadStep(60, 4, 2.0), "bus", np.s_[3, 2:4], [95.6, -7.8]),
        (ac.Redispatch(60, {2: 0.3, 1: -0.3}), "gen", np.s_[1, 1], 70),
        (ac.GeneratorTrip(60, 2), "gen", np.s_[1, 7], 0),
        (ac.TapStep(60, 8, 0.0125), "branch", np.s_[7, 8], 0.9905),
        (ac.SwitchShunt(60, 14, 0.1), "bus", np.s_[13, 5], 10),
    ],
)
def test_an_event_agrees_with_the_same_edit_of_the_case(event, table, cells, value):
    case = pypower.api.case14()
    case[table][cells] = value
    scenario = exact("ieee14", event)
    assert_voltages(scenario, solved(case))
    assert [change["kind"] for change in scenario.changes] == ["altered"] * isinstance(event, ac.Alter)


def test_lines_close_and_are_added_beside_a_phase_shifter():
    case = pypower.api.case14()
    case["branch"][7, 9], case["branch"][2, 10] = 5.0, 0
    events = ac.Open(10, 5), ac.Close(20, 5), ac.Close(30, 3), ac.AddLine(40, 1, 14, 0.1 + 0.4j)
    scenario = exact(case, *events)
    assert [change["branch"] for change in scenario.truth(15).changes] == ["5"]
    assert [(one["kind"], one["branch"], one["since"]) for one in scenario.changes] == [
        ("closed", "3", 1.0),
        ("added", None, 40 / 30),
    ]
    case["branch"][2, 10] = 1
    case["branch"] = np.vstack([case["branch"], [1, 14, 0.1, 0.4, 0, 0, 0, 0, 0, 0, 1, -360, 360]])
    assert_voltages(scenario, solved(case))
    assert len(scenario.truth_dict()["edges"]) == 21


def test_an_island_lives_on_its_own_generator_or_reads_zero():
    live, dead = (exact("ieee118", ac.Open(60, 7), islands=kind) for kind in ("live", "dead"))
    assert live.truth_dict()["islands"] == dead.truth_dict()["islands"] == [["9", "10"]]
    assert (live.truth().dead, dead.truth().dead) == ([], ["9", "10"])
    assert all((cells[60:, 8:10] == 0).all() for cells in dead.fields.values())
    slip = np.angle(phasor(live, "v")[:, 9] / phasor(live, "v")[:, 0])
    assert np.ptp(slip[:60]) < 1e-9 < 1e-3 < np.ptp(slip[60:])
    assert abs(power(live)[-1, 8:10].real.sum()) < 0.02  # the line's loss
    back = exact("ieee118", ac.Open(10, 7), ac.Close(40, 7))
    np.testing.assert_allclose(power(back)[-1], power(back)[0], atol=1e-6)


@pytest.mark.parametrize("trip", [False, True])
def test_a_fault_sags_the_voltage_for_six_cycles(trip):
    scenario = exact("ieee39", ac.Fault(60, 3, trip=trip))
    sagged = np.flatnonzero(scenario.fields["v_mag_pu"][:, 1] < 0.8)
    assert sagged.tolist() == [60, 61, 62]
    assert [change["since"] for change in scenario.changes] == [2.1] * trip
    assert np.allclose(power(scenario)[63], power(scenario)[0]) != trip


def test_a_ramp_ends_where_a_step_would_and_a_swing_dies_away():
    ramp = power(exact("ieee14", ac.LoadStep(10, 4, 2.0, over=20)))[:, 3].real
    np.testing.assert_allclose(ramp[[9, 19, 29, 71]], [-0.478, -0.717, -0.956, -0.956], atol=1e-6)
    still, swung = (power(exact("ieee39", ac.Open(10, 3), swing=swing, frames=900)) for swing in (0, 0.5))
    apart = np.abs(swung - still).max(axis=1)
    assert apart[:10].max() == 0 and apart[10:70].max() > 0.1 and apart[-60:].max() < apart.max() / 10


def test_the_slack_is_shared_and_reactive_limits_hold():
    single, shared = (
        power(exact("ieee39", ac.LoadStep(1, 4, 1.2), slack=slack)).real
        for slack in ("single", "distributed")
    )
    assert [(np.abs(p[-1] - p[0]) > 1e-3).sum() for p in (single, shared)] == [2, 11]
    grid = ac.load_case("ieee118")
    limited = ~np.isnan(grid.setpoint) & ~grid.slack
    for q_limits in (False, True):
        given = (power(exact("ieee118", q_limits=q_limits))[-1] + grid.load).imag
        assert np.allclose(given[limited], given.clip(*grid.q_range.T)[limited], atol=1e-6) == q_limits


def test_a_generator_returns_to_where_it_was():
    scenario = exact("ieee14", ac.GeneratorTrip(5, 2), GeneratorReturn(20, 2, 0.4, 1.045, over=10))
    np.testing.assert_allclose(power(scenario)[-1], power(scenario)[0], atol=1e-6)


def test_angles_turn_together_and_wrap():
    scenario = exact(off_nominal_hz=0.5)
    voltage = phasor(scenario, "v")
    np.testing.assert_allclose(np.angle(voltage[1:] / voltage[:-1]), 2 * np.pi * 0.5 / 30)
    assert 3 < np.abs(scenario.fields["v_ang_rad"]).max() <= np.pi
    np.testing.assert_allclose(power(scenario), power(exact()), atol=1e-9)


@pytest.mark.parametrize("lag_one", [0.0, 0.85])
def test_bias_and_noise_have_their_stated_sizes(lag_one):
    true, read = (
        ac.simulate(seed=3, frames=600, drift=0, lag_one=lag_one, **sensors) for sensors in (TRUE_SENSORS, {})
    )
    error = np.log(phasor(read, "v") / phasor(true, "v")).view(float)
    noise = error - error.mean(axis=0)
    assert error.mean(axis=0).std() == pytest.approx(0.003, rel=0.15)
    assert noise.std() == pytest.approx(0.001, rel=0.05)
    assert (noise[1:] * noise[:-1]).mean() / noise.var() == pytest.approx(lag_one, abs=0.02)


def test_the_grid_departs_from_its_model_by_the_stated_amounts():
    scenario = ac.simulate("ieee300", seed=1, **TRUE_SENSORS)
    model, true = scenario.model, scenario.truth().grid
    assert np.std(true.impedance.imag / model.impedance.imag) == pytest.approx(0.02, rel=0.15)
    loads = (model.load.real > 0) & np.isnan(model.setpoint)
    drawn = -power(scenario).real[:, loads] / model.load.real[loads]
    assert drawn[59].std() == pytest.approx(0.05, rel=0.2)
    assert (drawn[60] / drawn[59]).std() == pytest.approx(0.01, rel=0.2)


@pytest.mark.parametrize(
    ("options", "lag", "spread"),
    [
        ({"drift": 0.01, "drift_kind": "walk"}, 71, 0.01),
        ({"drift": 0.01, "drift_kind": "independent"}, 1, 0.01 * np.sqrt(2)),
        ({"variation": 0.1}, 1, 0.1 * np.sqrt(2)),
    ],
)
def test_loads_move_by_the_stated_amounts(options, lag, spread):
    scenario = exact("ieee118", **options)
    loads = (scenario.model.load.real > 0) & np.isnan(scenario.model.setpoint)
    drawn = power(scenario).real[:, loads] / scenario.model.load.real[loads]
    assert (drawn[lag:] - drawn[:-lag]).std() == pytest.approx(spread, rel=0.25)


@pytest.mark.parametrize(
    ("kind", "field", "expected"),
    [
        ("zeros", "v_mag_pu", lambda cells: 0.0),
        ("frozen", "i_mag_pu", lambda cells: cells[19]),
        ("nan", "v_ang_rad", lambda cells: np.nan),
        ("reversed", "i_ang_rad", lambda cells: np.angle(-np.exp(1j * cells[20:40]))),
        ("clock", "v_ang_rad", lambda cells: cells[20:40] + 0.2),
        ("degrees", "v_ang_rad", lambda cells: np.degrees(cells[20:40])),
        ("phase_to_neutral", "v_mag_pu", lambda cells: cells[20:40] / np.sqrt(3)),
        ("ratio", "i_mag_pu", lambda cells: 1.25 * cells[20:40]),
    ],
)
def test_a_failed_sensor_moves_nothing_else_and_recovers(kind, field, expected):
    sound, failed = (
        ac.simulate("ieee14", seed=0, drift=0, events=events)
        for events in ([], [ac.SensorFailure(20, 4, kind, 40)])
    )
    np.testing.assert_allclose(failed.fields[field][20:40, 3], expected(sound.fields[field][:, 3]))
    for name, cells in failed.fields.items():
        cells[20:40, 3] = sound.fields[name][20:40, 3]
        np.testing.assert_allclose(cells, sound.fields[name], atol=1e-7)
    assert [len(failed.truth_dict(frame)["suspect_channels"]) for frame in (19, 20, 40)] == [0, 1, 0]


def test_chunks_join_into_the_run_that_one_call_gives():
    def start():
        options = {"drift_kind": "walk", "lag_one": 0.85, "swing": 0.5, "frequency_drift_hz": 0.1}
        simulation = ac.Simulation("ieee39", seed=4, **options)
        simulation.schedule([ac.Fault(18, 3, trip=True), ac.SensorFailure(30, 5, "frozen")])
        return simulation

    whole, simulation = start().advance(60), start()
    chunks = [simulation.advance(10) for _ in range(6)]
    for prefix in "vi":
        joined = np.vstack([phasor(chunk, prefix) for chunk in chunks])
        np.testing.assert_allclose(joined, phasor(whole, prefix), atol=1e-6)
    assert chunks[-1].truth_dict() == whole.truth_dict()


def test_normal_operation_has_every_disturbance_and_changes_no_line():
    chunks = list(ac.stream("ieee39", seed=1, seconds=40, every_s=1))
    assert np.allclose(np.concatenate([chunk.t for chunk in chunks]), np.arange(1200) / 30)
    kinds = {type(event) for chunk in chunks for event in chunk.events}
    assert kinds >= {ac.LoadStep, ac.Redispatch, ac.GeneratorTrip, ac.TapStep, ac.SwitchShunt, ac.Fault}
    assert not any(topology.changes for chunk in chunks for topology in chunk.topologies.values())


@pytest.mark.parametrize("islanding", [False, True])
def test_random_trips_split_the_grid_only_when_asked(islanding):
    for seed in range(5):
        scenario = exact("ieee118", *ac.random_trips("ieee118", 5, seed=seed, islanding=islanding))
        assert (len(scenario.changes), bool(scenario.truth().islands)) == (5, islanding)


def test_only_metered_buses_stream():
    scenario = ac.simulate(seed=0, metered=0.25, response="power")
    lit = np.array(scenario.nodes)[~np.isnan(scenario.streamed()["p_pu"]).all(axis=0)]
    assert lit.tolist() == scenario.keywords["metered"] and len(lit) == 30
    assert np.isfinite(scenario.fields["q_pu"]).all()


def test_a_network_file_is_simulated(shared_data):
    path = shared_data / "models" / "N44_BC.raw"
    scenario = ac.simulate(path, seed=0, events=[ac.Open(60, "3000-3245-2")], response="circuits")
    current = scenario.fields["i_mag_pu"][:, scenario.branches.index("3000-3245-2")]
    assert current[59] > 0.1 and current[60] == 0


def test_a_grid_that_cannot_carry_its_load_says_so():
    with pytest.raises(ac.Collapse):
        exact("ieee14", ac.LoadStep(5, 14, 50.0))
