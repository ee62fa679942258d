import numpy as np
import pandas as pd
import pytest

import topowatch
from topowatch.formats.networks import read_network
from topowatch.learning.expected import check_ids, unmatched
from topowatch.parsing import parse_options
from topowatch_sim import networks, scenarios
from topowatch_sim.networks import Network

GRID = networks.ieee(30)
LINE, OTHER, NEW = (0, 1), (1, 3), (0, 20)


def edited(network, changes):
    return Network(network.nodes, {pair: w for pair, w in (network.weights | changes).items() if w})


def edge_list(network, weights=True):
    return pd.DataFrame(network.links())[["source", "target", "weight"][: 2 + weights]]


def infer(scenario, network, **options):
    return topowatch.infer(scenario.fields, **scenario.keywords, network=network, **options)


def described(estimate):
    return {(c["kind"], *sorted((int(c["source"]), int(c["target"])))) for c in estimate.changes}


@pytest.mark.parametrize("weights", [True, False])
def test_a_recording_is_compared_with_an_edge_list(weights):
    real = edited(GRID, {LINE: 0, OTHER: 2 * GRID.weights[OTHER], NEW: 8.0})
    estimate = infer(scenarios.sine(real, 80, 0.002), edge_list(GRID, weights))
    assert described(estimate) == {("opened", 1, 2), ("added", 1, 21), *[("altered", 2, 4)] * weights}
    assert all(change["probability"] > 0.9 and change["branch"] is None for change in estimate.changes)


@pytest.mark.parametrize("play", [scenarios.ultimatum, scenarios.matrix_game])
def test_games(play):
    normal = networks.barabasi_albert(20, 2)
    real = networks.rewire(normal, 2, 1)
    estimate = infer(play(real, 80), edge_list(normal))
    found = {(c["kind"], frozenset((c["source"], c["target"]))) for c in estimate.changes}
    expected = {("opened", e) for e in normal.edges - real.edges} | {
        ("added", e) for e in real.edges - normal.edges
    }
    assert found == expected


def test_a_link_listed_from_both_ends_counts_once():
    once = edge_list(GRID)
    twice = pd.concat([once, once.rename(columns={"source": "target", "target": "source"})])
    assert not infer(scenarios.sine(GRID, 80, 0.002), twice).changes


def test_a_grid_case_names_circuits():
    table = edge_list(GRID).assign(x_pu=lambda links: 1 / links["weight"], status=1).drop(columns="weight")
    extra = [("1", "2", 0.1, 1), ("1", "21", 0.1, 0)]  # a second circuit that is really open, and a spare
    table = pd.concat([table, pd.DataFrame(extra, columns=table.columns)])
    estimate = infer(scenarios.sine(edited(GRID, {NEW: 10.0}), 80, 0.002), table)
    assert {(c["kind"], c["branch"]) for c in estimate.changes} == {("opened", "42"), ("closed", "43")}


def test_parallel_circuits_add_up():
    assert not infer(scenarios.sine(networks.ieee(118), 80, 0.002), "ieee118").changes


def test_a_link_lighter_than_the_noise_is_not_called_opened():
    light = edited(GRID, {LINE: 0.02})
    estimate = infer(scenarios.sine(light, 80), edge_list(light))
    assert estimate.probability[LINE] < 0.5 and not estimate.changes


@pytest.mark.parametrize("options", [{"budget": 0, "heartbeat": 0}, {"budget": 3, "heartbeat": 0}])
def test_links_of_unasked_nodes_are_not_called_opened(options):
    estimate = infer(scenarios.sine(GRID, 80), edge_list(GRID), **options)
    assert len(estimate.edges) < 30 and not estimate.changes


def test_angles_that_hardly_move_apart_show_no_change():
    rng = np.random.default_rng(0)
    angle = rng.normal(0, 0.1, 30) + np.outer(rng.normal(0, 0.01, 80), rng.normal(size=30))
    power = (GRID.matrix() * np.sin(angle[:, :, None] - angle[:, None])).sum(axis=2)
    fields = {"angle_rad": angle, "p_pu": power + rng.normal(0, 0.001, power.shape)}
    assert not topowatch.infer(fields, model="sine", nodes=GRID.nodes, network=edge_list(GRID)).changes


def test_live_a_cut_opens_stays_and_clears(feed):
    scenario = scenarios.sine(GRID, 260, changes={60: edited(GRID, {LINE: 0}), 200: GRID})
    run = feed(scenario, network=edge_list(GRID), window=64).play(60)
    assert not run.events
    (change,) = run.play(200).tracker.estimate().changes
    assert change["kind"] == "opened" and change["probability"] > 0.9 and abs(change["since"] - 60) <= 3
    assert [event["type"] for event in run.play().events] == ["change", "cleared"]


def test_ids_that_match_nothing():
    options = parse_options("sine", network=read_network(edge_list(GRID)))
    with pytest.raises(topowatch.InputError, match=r"'1', '2'.*'bus1'.*same ids"):
        check_ids(options, ["bus1", "bus2"])
    assert not unmatched(options, GRID.nodes)
    assert (
        "1 of the network's 30 nodes are not in the data ('1')"
        in unmatched(options, GRID.nodes[1:])[0]["message"]
    )


def test_nodes_that_are_not_in_the_data_are_named_once():
    scenario, tracker = scenarios.sine(GRID, 40), topowatch.Tracker("sine", network=edge_list(GRID))
    tracker.observe(
        np.arange(40), {name: rows[:, 1:] for name, rows in scenario.fields.items()}, GRID.nodes[1:]
    )
    first, second = tracker.estimate(), tracker.estimate()
    assert [warning["code"] for warning in first.warnings].count("unmatched_nodes") == 1
    assert first.posterior is second.posterior
