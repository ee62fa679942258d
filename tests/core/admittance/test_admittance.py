import numpy as np
import pandas as pd
import pytest

import topowatch
from topowatch.formats.networks import read_network
from topowatch_sim.ac import simulate
from topowatch_sim.ac.events import Close, LoadStep, Open


def varied(case="ieee14", frames=100, **settings):
    return simulate(case, seed=1, frames=frames, **{"variation": 0.1, "noise": 1e-4} | settings)


def infer(scenario, fields=None, **options):
    return topowatch.infer(fields or scenario.fields, **scenario.keywords | {"network": None} | options)


def weights(links):
    return {frozenset((link["source"], link["target"])): link["weight"] for link in links}


def wrong(estimate, scenario):
    return len(weights(estimate.edges).keys() ^ weights(scenario.truth().links()).keys())


def codes(estimate):
    return [warning["code"] for warning in estimate.warnings]


def history(events):
    return [(e["type"], e["kind"], e["source"], e["target"], round(30 * e["since"])) for e in events]


def test_links_and_weights_with_idle_buses_taps_and_bias():
    scenario = varied("ieee39", 120)
    estimate = infer(scenario)
    found, real = weights(estimate.edges), weights(scenario.truth().links())
    assert wrong(estimate, scenario) <= 2 and not estimate.warnings and not estimate.events
    assert np.median([abs(found[pair] / real[pair] - 1) for pair in found.keys() & real.keys()]) < 0.02


def test_noisy_voltages_do_not_shrink_the_weights():
    scenario = varied("ieee39", 300, noise=1e-3)
    estimate = infer(scenario)
    found, real = weights(estimate.edges), weights(scenario.truth().links())
    assert wrong(estimate, scenario) <= 2
    assert np.median([found[pair] / real[pair] for pair in found.keys() & real.keys()]) == pytest.approx(
        1, abs=0.03
    )
    assert np.median(estimate.posterior.noise_sd) == pytest.approx(1e-3, rel=0.1)


@pytest.mark.parametrize(
    "settings",
    [
        {"response": "power"},
        {"off_nominal_hz": 0.2},
        {"noise": 0, "bias": 0},
        {"floor_pu": 1},
        {"lag_one": 0.9},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_other_sensors(settings):
    scenario = varied(**settings)
    assert wrong(infer(scenario), scenario) == 0


def test_missing_cells_and_spikes():
    scenario, rng = varied(), np.random.default_rng(0)
    fields = {name: np.where(rng.random(v.shape) < 0.02, np.nan, v) for name, v in scenario.fields.items()}
    fields["v_mag_pu"][[10, 70], [3, 8]] = 1.6, 0
    assert wrong(infer(scenario, fields), scenario) == 0


def test_a_bus_that_is_not_seen_lowers_confidence():
    scenario = varied()
    estimate = infer(
        scenario, {k: np.where(np.arange(14) == 3, np.nan, v) for k, v in scenario.fields.items()}
    )
    assert estimate.warnings and estimate.probability.max() < 0.9


@pytest.mark.parametrize(
    ("frames", "settings", "code"), [(100, {"variation": 0}, "faint_links"), (8, {}, "few_frames")]
)
def test_too_little_to_go_on(frames, settings, code):
    estimate = infer(varied(frames=frames, **settings))
    assert not estimate.edges and codes(estimate) == [code]


def test_a_quiet_recording_cannot_tell(shared_data):
    folder = shared_data / "gridstage68"
    size, angle = (
        pd.read_csv(folder / f"voltage_{name}.csv").to_numpy()[:, 1:]
        for name in ("magnitude_pu", "angle_deg")
    )
    voltage, grid = size * np.exp(1j * np.radians(angle)), read_network(folder / "lines.csv")
    ends = np.c_[grid.source, grid.target]
    current = np.zeros_like(voltage)
    np.add.at(current.T, ends, grid.electrical.admittance @ voltage.T[ends])
    fields = {"v_mag_pu": size, "v_ang_deg": angle, "i_mag_pu": abs(current), "i_ang_rad": np.angle(current)}
    estimate = topowatch.infer(fields, model="ac")
    assert not estimate.edges and codes(estimate) == ["constant_states"]


@pytest.mark.parametrize("response", ["current", "circuits"])
def test_a_line_that_opens_and_closes_again(response):
    scenario = varied(frames=290, events=[Open(100, "4"), Close(200, "4")], response=response)
    estimate = infer(scenario)
    assert history(estimate.events) == [
        ("change", "opened", "2", "4", 100),
        ("cleared", "opened", "2", "4", 100),
    ]
    assert wrong(estimate, scenario) == 0


def test_a_line_that_appears():
    estimate = infer(varied(frames=180, events=[Open(0, "4"), Close(100, "4")]))
    assert history(estimate.events) == [("change", "added", "2", "4", 100)]


def test_a_load_step_and_a_sensor_step_are_no_change():
    scenario = varied(frames=260, events=[LoadStep(80, "3", 1.4)])
    fields = {name: values.copy() for name, values in scenario.fields.items()}
    fields["v_mag_pu"][160:, 4] *= 1.005
    assert not infer(scenario, fields).events


def test_circuits_are_named_by_their_ids_even_on_a_quiet_grid():
    scenario = varied(frames=5, variation=0, response="circuits")
    estimate = infer(scenario)
    assert wrong(estimate, scenario) == 0 and estimate.edges[0]["circuits"][0]["branch"] == "1"


def test_a_circuit_measured_at_one_end_is_matched_by_the_far_voltage():
    scenario = varied("ieee39", 200, response="circuits")
    kept = [at for at in range(len(scenario.nodes)) if at < 39 or at % 2]
    fields = {name: values[:, kept] for name, values in scenario.fields.items()}
    ids = {name: [getattr(scenario, name)[at] for at in kept] for name in ("nodes", "branches")}
    assert wrong(infer(scenario, fields, **ids), scenario) <= 1
    # With the far voltage of bus 1's circuits gone, no other bus is taken for it.
    fields["v_mag_pu"][:, 1] = np.nan
    assert weights(infer(scenario, fields, **ids).edges).keys() < weights(scenario.truth().links()).keys()


def test_a_dead_current_sensor_is_not_an_open_line():
    scenario = varied(frames=160, response="circuits")
    fields = {name: values.copy() for name, values in scenario.fields.items()}
    fields["i_mag_pu"][80:, [branch == "4" for branch in scenario.branches]] = 0
    estimate = infer(scenario, fields)
    assert not estimate.events and wrong(estimate, scenario) == 0


@pytest.mark.parametrize("response", ["current", "circuits"])
def test_a_restored_tracker_goes_on_alike(response):
    scenario = varied(frames=190, events=[Open(100, "4")], response=response)
    trackers, events = [topowatch.Tracker("ac", window=64) for _ in range(2)], ([], [])
    for frame, t in enumerate(scenario.t):
        if frame in (3, 60, 120, 170):
            checkpoint, trackers[1] = trackers[1].checkpoint(), topowatch.Tracker("ac", window=64)
            assert trackers[1].restore(checkpoint)
            trackers[1].estimate()
        fields = {name: values[frame] for name, values in scenario.fields.items()}
        for tracker, told in zip(trackers, events, strict=True):
            told += tracker.observe(t, fields, scenario.nodes, scenario.branches).events
    assert events[0] == events[1] and history(events[0]) == [("change", "opened", "2", "4", 100)]
    assert trackers[0].estimate().edges == trackers[1].estimate().edges


def test_responses_come_by_interrogation():
    scenario = varied()
    assert wrong(infer(scenario, budget=14, heartbeat=0), scenario) == 0


@pytest.mark.slow
@pytest.mark.parametrize(("absent", "neighbours"), [("6", {"5", "7", "11", "31"}), ("3", set())])
def test_an_absent_bus_leaves_no_confident_false_link(absent, neighbours):
    scenario = varied("ieee39", 150)
    kept = [at for at, node in enumerate(scenario.nodes) if node != absent]
    fields = {name: values[:, kept] for name, values in scenario.fields.items()}
    estimate = infer(scenario, fields, nodes=[scenario.nodes[at] for at in kept], branches=None)
    sure = weights(edge for edge in estimate.edges if edge["probability"] >= 0.9)
    assert sure.keys() <= weights(scenario.truth().links()).keys() and len(estimate.edges) > 38
    assert estimate.warnings and neighbours <= set(estimate.warnings[0].get("nodes", []))


def test_a_triangle_that_an_absent_bus_with_no_injection_explains_better_is_doubted():
    scenario = varied("ieee14", noise=1e-3, frames=300)
    kept = [at for at, node in enumerate(scenario.nodes) if node != "7"]
    fields = {name: values[:, kept] for name, values in scenario.fields.items()}
    estimate = infer(scenario, fields, nodes=[scenario.nodes[at] for at in kept], branches=None)
    sure = weights(edge for edge in estimate.edges if edge["probability"] >= 0.9)
    assert sure.keys() <= weights(scenario.truth().links()).keys()
    assert set(map(frozenset, ("12", "15"))) <= sure.keys()  # of a real triangle


def test_a_second_device_and_breaker_status_change_nothing():
    scenario = varied()
    slow = np.where(np.arange(100)[:, None] % 5, np.nan, 1.004)
    blank = np.full((100, 2), np.nan)
    fields = {name: np.c_[slow * values, values, blank] for name, values in scenario.fields.items()}
    fields["closed"] = np.c_[np.full((100, 28), np.nan), np.ones((100, 2))]
    ids = {
        "nodes": [*scenario.nodes, *scenario.nodes, "1", "14"],
        "branches": [None] * 28 + ["x", "x"],
        "devices": ["slow"] * 14 + [None] * 16,
    }
    estimate = infer(scenario, fields, **ids)
    assert estimate.edges == infer(scenario).edges and not estimate.warnings
