import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from topowatch_sim import networks, scenarios, scoring, spoiling

PATH = networks.Network(["a", "b", "c"], {(0, 1): 2.0, (1, 2): 3.0})


@pytest.mark.parametrize(
    ("network", "nodes", "edges"),
    [
        (networks.ieee(118), 118, 179),
        (networks.ieee(300), 300, 409),
        (networks.barabasi_albert(118, 1), 118, 117),
        (networks.barabasi_albert(118, 2), 118, 233),
        (networks.small_world(50), 50, 100),
        (networks.random_graph(50), 50, 75),
        (networks.lattice(10), 10, 13),
    ],
)
def test_network_sizes(network, nodes, edges):
    assert (len(network.nodes), len(network.edges)) == (nodes, edges)


def test_parallel_circuits_add():
    weights = {(link["source"], link["target"]): link["weight"] for link in networks.ieee(118).links()}
    assert weights["89", "90"] == pytest.approx(1 / 0.188 + 1 / 0.0997)


def test_rewiring_cuts_and_adds_typical_edges():
    before = networks.ieee(118)
    after = networks.rewire(before, cut=10, add=3, seed=4)
    assert len(before.edges - after.edges) == 10
    added = [weight for pair, weight in after.weights.items() if pair not in before.weights]
    assert added == [np.median(list(before.weights.values()))] * 3


def test_power_flows_along_the_lines():
    scenario = scenarios.sine(PATH, noise=0)
    a, b, _ = scenario.states["angle_rad"].T
    assert_allclose(scenario.response[:, 0], 2 * np.sin(a - b))
    assert_allclose(scenario.response.sum(axis=1), 0, atol=1e-12)


def test_an_accepted_offer_splits_a_hundred():
    scenario = scenarios.ultimatum(PATH, noise=0)
    offer, accept = scenario.states["offer"].T, scenario.states["accept"].T
    deals = sum(offer[i] >= accept[j] for i, j in [(0, 1), (1, 0), (1, 2), (2, 1)])
    assert_allclose(scenario.response.sum(axis=1), 100 * deals)


def test_a_payoffs_row_is_the_players_own_action():
    scenario = scenarios.matrix_game(PATH, noise=0, payoffs=[[0, 1], [10, 11]])
    own, other, _ = scenario.states["action"].T
    assert_array_equal(scenario.response[:, 0], 10 * own + other)


@pytest.mark.parametrize("simulate", [scenarios.sine, scenarios.ultimatum, scenarios.matrix_game])
def test_a_change_takes_effect_at_its_frame(simulate):
    before = networks.lattice(9)
    after = networks.rewire(before, 2, 1)
    scenario = simulate(before, frames=8, changes={5: after})
    for frame, network in (4, before), (5, after):
        assert scenario.truth(frame) == network
        assert_allclose(scenario.noiseless[frame], (scenario.design()[..., frame] * network.matrix()).sum(1))
    assert set(map(frozenset, nx.node_link_graph(scenario.truth_dict(), edges="edges").edges)) == after.edges


def test_noise_is_seeded_and_a_share_of_the_largest_response():
    one, same, other = (scenarios.sine(networks.ieee(118), noise=0.02, seed=seed) for seed in (1, 1, 2))
    assert np.std(one.response - one.noiseless) == pytest.approx(0.02 * np.abs(one.noiseless).max(), rel=0.03)
    assert_array_equal(one.response, same.response)
    assert not np.allclose(one.response, other.response)


def test_spoiling():
    clean = scenarios.ultimatum(networks.lattice(20), frames=1000)
    uneven = spoiling.uneven_noise(clean)
    assert_allclose((uneven.response - clean.noiseless).std(axis=0), uneven.noise_sd, rtol=0.1)
    assert uneven.noise_sd.max() > 4 * uneven.noise_sd.min()
    assert_allclose(
        [np.isnan(cells).mean() for cells in spoiling.missing_cells(clean).fields.values()], 0.1, 0.1
    )
    assert (spoiling.wild_readings(clean, 7).response != clean.response).sum() == 7
    assert_array_equal(spoiling.other_units(clean, 8).response, 8 * clean.response)


def test_scoring():
    edges = [{"source": "b", "target": "a"}, {"source": "a", "target": "c"}]
    assert scoring.mistakes(edges, PATH) == (1, 1)
    assert scoring.discrepancy(np.array([True, True, False]), np.array([True, False, True])) == pytest.approx(
        1
    )
    probability, real = np.array([0.01, 0.1, 0.1, 0.1, 0.9, 1.0]), np.array([1, 0, 0, 0, 0, 1], bool)
    assert scoring.reliability(probability, real).error == pytest.approx((3 * 0.1 + 0.9) / 4)
    assert scoring.share_real(probability, real) == 0.5
