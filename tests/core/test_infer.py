import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import topowatch
from topowatch.offline import infer_by
from topowatch_sim import networks, scenarios, spoiling
from topowatch_sim.scoring import mistakes, reliability, wrong_edges

GRID = networks.ieee(118)
SCALE_FREE = networks.barabasi_albert(118, 2, seed=0)


def infer(scenario, **options):
    return topowatch.infer(scenario.fields, **scenario.keywords, **options)


def wrong(scenario, **options):
    return wrong_edges(infer(scenario, **options).edges, scenario.truth())


def codes(estimate):
    return {warning["code"] for warning in estimate.warnings}


def flows(angle_rad, weights):
    return (weights * np.sin(angle_rad[:, :, None] - angle_rad[:, None, :])).sum(axis=2)


@pytest.mark.parametrize("seed", range(6))
def test_exact_data_gives_the_exact_grid(seed):
    estimate = infer(scenarios.sine(GRID, noise=0, seed=seed))
    assert wrong_edges(estimate.edges, GRID) == 0
    assert (estimate.probability * estimate.weight).toarray() == pytest.approx(GRID.matrix(), abs=0.5)


@pytest.mark.parametrize("play", [scenarios.ultimatum, scenarios.matrix_game])
def test_games_are_found_with_weight_one(play):
    estimate = infer(play(SCALE_FREE))
    assert wrong_edges(estimate.edges, SCALE_FREE) == 0
    assert {edge["weight"] for edge in estimate.edges} == {1}
    assert not estimate.warnings


@pytest.mark.parametrize(("nodes", "degree"), [(10, 9), (20, 14), (118, 24)])
def test_dense_games(nodes, degree):
    assert wrong(scenarios.ultimatum(networks.random_graph(nodes, degree), frames=200)) == 0


def test_probabilities_weights_and_noise_mean_what_they_say():
    upper, runs = np.triu_indices(118, 1), [scenarios.sine(GRID, noise=0.03, seed=seed) for seed in range(20)]
    estimates = [infer(run) for run in runs]
    probability, weight, sd = (
        np.concatenate([getattr(estimate, name).toarray()[upper] for estimate in estimates])
        for name in ("probability", "weight", "weight_sd")
    )
    true = np.tile(GRID.matrix()[upper], len(runs))
    sure = probability >= 0.9
    assert (true[sure] > 0).mean() > 0.98
    assert reliability(probability, true > 0).error < 0.1
    assert 0.9 < (np.abs(weight - true)[sure] < 2 * sd[sure]).mean() < 0.99
    assert np.median(estimates[0].posterior.noise_sd) == pytest.approx(runs[0].noise_sd[0], rel=0.05)


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1e6, 1e30])
@pytest.mark.parametrize(
    "scenario", [scenarios.sine(GRID), scenarios.ultimatum(SCALE_FREE)], ids=["sine", "game"]
)
def test_units_do_not_matter(scenario, scale):
    plain, scaled = infer(scenario), infer(spoiling.other_units(scenario, scale))
    assert scaled.probability.toarray() == pytest.approx(plain.probability.toarray(), abs=0.01)
    assert scaled.posterior.noise_sd == pytest.approx(plain.posterior.noise_sd * scale, rel=0.01)


@pytest.mark.parametrize(
    ("spoil", "most"), [(spoiling.uneven_noise, 5), (spoiling.missing_cells, 7), (spoiling.wild_readings, 3)]
)
def test_spoiled_recordings(spoil, most):
    assert np.mean([wrong(spoil(scenarios.sine(GRID, seed=seed), seed=seed)) for seed in range(5)]) <= most
    assert wrong(spoil(scenarios.ultimatum(SCALE_FREE))) <= 1


@pytest.mark.parametrize("size", [1e6, 1e55])
def test_an_absurd_reading_costs_only_itself(size):
    scenario = scenarios.sine(GRID)
    scenario.response[30, 7] = size
    estimate = infer(scenario)
    assert wrong_edges(estimate.edges, GRID) <= 1
    assert not estimate.events


def test_a_network_larger_than_one_tile():
    network = networks.lattice(1100)
    assert wrong(scenarios.matrix_game(network, frames=50, noise=0.02)) == 0


def test_missing_states_on_a_budget():
    scenario = spoiling.missing_cells(scenarios.sine(GRID, seed=1), seed=1)
    assert wrong(scenario, budget=59) <= 25


@pytest.mark.slow
def test_expected_improvement_beats_random_asking():
    scenario = scenarios.sine(GRID)
    chosen = infer(scenario, budget=59)
    assert len(set(chosen.interrogated)) == 59
    assert wrong_edges(chosen.edges, GRID) <= 8 < wrong(scenario, budget=59, strategy="random")


def test_hidden_responses_are_never_read():
    scenario = scenarios.ultimatum(networks.barabasi_albert(40, 2))
    first = infer(scenario, budget=10)
    unasked = ~np.isin(scenario.nodes, first.interrogated)
    scenario.response[np.ix_(np.arange(60) % 10 > 0, unasked)] = 1234.5
    assert infer(scenario, budget=10).to_dict() == first.to_dict()


def test_three_frames_show_little_and_say_so():
    estimate = infer(scenarios.ultimatum(SCALE_FREE, frames=3))
    assert "few_frames" in codes(estimate)
    assert estimate.probability.max() < 0.9


def test_constant_states_show_nothing_and_say_so():
    angle_rad = np.tile(np.random.default_rng(0).uniform(-3, 3, 118), (60, 1))
    estimate = topowatch.infer(
        {"angle_rad": angle_rad, "p_pu": flows(angle_rad, GRID.matrix())}, model="sine"
    )
    assert codes(estimate) == {"constant_states"}
    assert estimate.probability.max() < 0.1


def test_a_quiet_ac_grid_is_beyond_sine(shared_data):
    angle_deg = np.loadtxt(shared_data / "gridstage68/voltage_angle_deg.csv", delimiter=",", skiprows=1)[
        :, 1:
    ]
    p_pu = flows(np.radians(angle_deg), networks.lattice(68).matrix())
    estimate = topowatch.infer({"angle_deg": angle_deg, "p_pu": p_pu}, model="sine")
    assert "constant_states" in codes(estimate)
    assert not estimate.edges


def test_small_swings_do_not_make_false_links_sure():
    rng = np.random.default_rng(0)
    angle_rad = rng.uniform(-0.3, 0.3, 118) + rng.normal(0, 0.05, (60, 118))
    p_pu = flows(angle_rad, GRID.matrix())
    p_pu += rng.normal(0, 0.01 * np.abs(p_pu).max(), p_pu.shape)
    sure = topowatch.infer({"angle_rad": angle_rad, "p_pu": p_pu}, model="sine").probability.toarray() > 0.9
    assert sure.sum() > 200
    assert (GRID.matrix()[sure] > 0).mean() > 0.95


def test_silent_nodes_that_act_alike_share_their_links():
    scenario, twins = scenarios.sine(GRID), [20, 50]
    angle_rad = scenario.states["angle_rad"].copy()
    angle_rad[:, twins[0]] = angle_rad[:, twins[1]]
    p_pu = flows(angle_rad, GRID.matrix()) + np.random.default_rng(0).normal(0, 3, angle_rad.shape)
    p_pu[:, twins] = np.nan
    estimate = topowatch.infer({"angle_rad": angle_rad, "p_pu": p_pu}, model="sine")
    shared = estimate.probability.toarray()[twins][:, GRID.matrix()[twins].any(axis=0)]
    assert "alike_nodes" in codes(estimate)
    assert shared.max() < 0.9
    assert shared.sum(axis=0) == pytest.approx(1, abs=0.3)


def test_a_reference_bus_is_not_a_frozen_one():
    scenario = scenarios.sine(GRID)
    scenario.states["angle_rad"] = scenario.states["angle_rad"] - scenario.states["angle_rad"][:, [68]]
    estimate = infer(scenario)
    assert wrong_edges(estimate.edges, GRID) <= 1
    assert not estimate.warnings


def test_a_hub_that_is_absent_from_the_data_is_suspected():
    fields = {name: np.delete(values, 67, axis=1) for name, values in scenarios.sine(GRID).fields.items()}
    assert "hidden_node" in codes(topowatch.infer(fields, model="sine"))


@pytest.mark.parametrize("seed", [7, 27, 37])
def test_a_node_that_moves_like_an_absent_hub_does_not_inherit_its_links(seed):
    scenario, hub = scenarios.sine(GRID, seed=seed), 79
    fields = {name: np.delete(values, hub, axis=1) for name, values in scenario.fields.items()}
    estimate = topowatch.infer(fields, model="sine", nodes=np.delete(GRID.nodes, hub), min_probability=0.9)
    assert mistakes(estimate.edges, GRID).false == 0


def test_responses_that_are_only_noise_give_no_links():
    fields = scenarios.sine(GRID).states | {"p_pu": np.random.default_rng(0).normal(size=(60, 118))}
    estimate = topowatch.infer(fields, model="sine")
    assert "poor_fit" in codes(estimate)
    assert not estimate.edges


def test_human_games_are_left_in_doubt(shared_data):
    games = infer_by(
        shared_data / "games/rounds.csv",
        "game",
        model="matrix-game",
        columns="t=round,node=player",
        payoffs="50,-50;100,0",
        actions="C,D",
    )
    assert len(games) == 20
    assert all("few_frames" in codes(game) for game in games.values())
    paid = pd.read_csv(shared_data / "games/links.csv", dtype=str).query("round == '6'")
    real = {(game, frozenset(ends)) for game, _, *ends in paid.itertuples(index=False)}
    sure = [
        (name, frozenset((edge["source"], edge["target"]))) in real
        for name, game in games.items()
        for edge in game.edges
        if edge["probability"] >= 0.9
    ]
    assert len(sure) < len(real) / 4
    assert sure.count(False) <= 1


def test_a_recording_gives_the_changes_of_a_live_feed():
    after = networks.rewire(GRID, 4, 1)
    scenario = scenarios.sine(GRID, 160, changes={80: after})
    tracker = topowatch.Tracker("sine")
    tracker.observe(np.arange(160.0), scenario.fields, nodes=scenario.nodes)
    estimate = infer(scenario)
    assert len(estimate.changes) == 5
    assert estimate.events == tracker.estimate().events
    assert wrong_edges(estimate.edges, after) <= 1
    assert not infer(scenario, until=79).changes


def test_several_recordings_add_up():
    short = [scenarios.sine(GRID, 20, 0.02, seed=seed).fields for seed in range(5)]
    alone, together = (topowatch.infer(data, model="sine", nodes=GRID.nodes) for data in (short[0], short))
    assert together.frames == 100
    assert wrong_edges(together.edges, GRID) < wrong_edges(alone.edges, GRID) / 3


def test_the_estimate_in_each_of_its_forms():
    scenario = scenarios.sine(networks.ieee(30))
    estimate = infer(scenario, t=1e9 + np.arange(60) / 50)
    document = json.loads(json.dumps(estimate.to_dict(), allow_nan=False))
    assert document == infer(scenario, t=1e9 + np.arange(60) / 50).to_dict()
    assert (document["t"], document["frames"], document["settled"]) == (1e9 + 59 / 50, 60, True)
    graph = nx.node_link_graph(document, edges="edges")
    assert set(map(frozenset, graph.edges)) == set(map(frozenset, estimate.to_networkx().edges))
    assert len(estimate.to_pandas()) == len(graph.edges) == (estimate.probability >= 0.5).sum() / 2
    assert (estimate.probability != estimate.probability.T).nnz == 0
    assert not estimate.probability.diagonal().any()


ONES = np.ones((5, 3))


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ({"p_pu": ONES}, {}, "no angle_rad"),
        ({"angle_rad": ONES, "p_pu": ONES[:4]}, {}, "same shape"),
        ({"angle_rad": ONES, "p_pu": ONES * np.inf}, {}, "p_pu of node '0' at t=0 is inf"),
        ({"angle_rad": ONES, "p_pu": ONES.astype(str)}, {}, "finite number"),
        ({"angle_rad": ONES, "p_pu": ONES}, {"nodes": ["a", "b", "a"]}, "'a' is listed twice"),
        ({"angle_rad": ONES, "p_pu": ONES}, {"t": [0, 1, 1, 2, 3]}, "t=1 comes twice"),
        ({"angle_rad": ONES, "p_pu": ONES}, {"windw": 9}, "did you mean 'window'"),
        ({"angle_rad": ONES, "p_pu": ONES}, {"payoffs": "1,0;0,1"}, "does not fit"),
        ({"angle_rad": ONES, "p_pu": ONES}, {"heartbeat": 5}, "give a budget"),
        ({"offer": 101 * ONES, "accept": ONES, "payoff": ONES}, {"model": "ultimatum"}, "from 0 to 100"),
        ({"action": ONES, "payoff": ONES}, {"model": "matrix-game"}, "needs payoffs"),
        (
            {"action": 2 * ONES, "payoff": ONES},
            {"model": "matrix-game", "payoffs": "1,0;0,1"},
            "actions are 0, 1",
        ),
        (42, {}, "must be a mapping"),
    ],
)
def test_bad_input_names_its_cause(data, options, cause):
    with pytest.raises(topowatch.InputError, match=cause):
        topowatch.infer(data, **{"model": "sine"} | options)


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    play=st.sampled_from([scenarios.sine, scenarios.ultimatum, scenarios.matrix_game]),
    nodes=st.integers(2, 30),
    frames=st.integers(1, 50),
    noise=st.sampled_from([0, 0.01, 3]),
    missing=st.sampled_from([0, 0.3, 0.8]),
    options=st.sampled_from([{}, {"window": 4}, {"budget": 2}, {"budget": 3, "heartbeat": 0, "window": 20}]),
)
def test_any_small_recording_gives_a_sound_estimate(play, nodes, frames, noise, missing, options):
    scenario = spoiling.missing_cells(play(networks.random_graph(nodes, 1), frames, noise), missing)
    if any(np.isnan(field).all() for field in scenario.fields.values()):
        return
    estimate = infer(scenario, min_probability=0, **options)
    json.dumps(estimate.to_dict(), allow_nan=False)
    assert estimate.frames == frames
    assert all(0 <= edge["probability"] <= 1 and edge["weight_sd"] >= 0 for edge in estimate.edges)


def test_fields_as_tables_are_matched_by_their_labels():
    recording = scenarios.sine(networks.ieee(30))
    tables = {name: pd.DataFrame(cells, columns=recording.nodes) for name, cells in recording.fields.items()}
    tables["p_pu"] = tables["p_pu"].iloc[:, ::-1]
    expected = topowatch.infer(recording.fields, **recording.keywords)
    assert topowatch.infer(tables, model="sine").edges == expected.edges


def test_a_mistyped_input_is_refused():
    with pytest.raises(topowatch.InputError, match="inputs names 'u'"):
        topowatch.infer({"value": np.ones((30, 3))}, model="narx", inputs="u")
