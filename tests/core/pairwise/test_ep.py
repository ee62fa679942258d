from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal

import topowatch
from topowatch.pairwise import node_by_node
from topowatch.pairwise.engines.ep import SpikeSlab, expectation_propagation
from topowatch_sim import networks, scenarios, spoiling
from topowatch_sim.scoring import wrong_edges


def enumerated(design, response, prior, noise_sd):
    """Each coefficient's probability and mean, summed over every support."""
    supports = np.array(list(product([0.0, 1.0], repeat=len(design))))
    scores, means = [], []
    for on in supports:
        covariance = design.T * (on * prior.variance) @ design + noise_sd**2 * np.eye(len(response))
        surprise = response - (on * prior.mean) @ design
        scores.append(on @ prior.log_odds + multivariate_normal.logpdf(surprise, cov=covariance))
        means.append(on * (prior.mean + prior.variance * (design @ np.linalg.solve(covariance, surprise))))
    return softmax(scores) @ supports, softmax(scores) @ np.array(means)


def tiny_problem(seed, samples, orthogonal=False):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(6, samples))
    if orthogonal:
        design = np.linalg.qr(design.T)[0].T * np.sqrt(samples)
    response = np.array([1.0, -0.4, 0, 0, 0, 0]) @ design + rng.normal(0, 0.7, samples)
    return design, response, SpikeSlab(rng.normal(-1, 0.5, 6), rng.normal(0, 0.3, 6), rng.uniform(0.5, 2, 6))


def test_orthogonal_columns_give_the_exact_posterior():
    problem = tiny_problem(0, 12, orthogonal=True)
    probability, mean = enumerated(*problem, 0.7)
    posterior = expectation_propagation(*problem, 0.7).posterior
    assert_allclose(posterior.probability, probability, atol=1e-6)
    assert_allclose(posterior.moments()[0], mean, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_correlated_columns_come_close_to_enumeration(seed):
    problem = tiny_problem(seed, 20)
    probability, mean = enumerated(*problem, 0.7)
    posterior = expectation_propagation(*problem, 0.7).posterior
    assert_allclose(posterior.probability, probability, atol=0.05)
    assert_allclose(posterior.moments()[0], mean, atol=0.05)


@pytest.mark.parametrize("samples", [50, 400])
def test_the_support_and_the_noise_are_found(samples):
    rng = np.random.default_rng(1)
    design = rng.normal(size=(100, samples))
    response = design[[3, 40, 77]].sum(axis=0) + rng.normal(0, 0.2, samples)
    fit = expectation_propagation(
        design, response, SpikeSlab(np.full(100, -3.5), np.zeros(100), np.ones(100))
    )
    assert list(np.flatnonzero(fit.posterior.probability > 0.5)) == [3, 40, 77]
    assert fit.noise_sd == pytest.approx(0.2, rel=0.25)


def by_ep(scenario, **options):
    return topowatch.infer(scenario.fields, **scenario.keywords, method="ep", **options)


@pytest.mark.parametrize("noise", [0.0, 0.01])
@pytest.mark.parametrize("simulate", [scenarios.sine, scenarios.ultimatum, scenarios.matrix_game])
def test_node_by_node_recovers_a_network(simulate, noise):
    scenario = simulate(networks.random_graph(30, seed=1, spread=0.3), noise=noise, seed=1)
    estimate = by_ep(scenario)
    assert wrong_edges(estimate.edges, scenario.truth()) == 0
    assert_allclose((estimate.probability * estimate.weight).toarray(), scenario.truth().matrix(), atol=0.1)


def test_units_do_not_matter():
    scenario = scenarios.ultimatum(networks.barabasi_albert(30), noise=0.05)
    plain, scaled = by_ep(scenario), by_ep(spoiling.other_units(scenario, 1e6))
    assert_allclose(scaled.probability.toarray(), plain.probability.toarray(), atol=1e-4)


def test_the_other_end_sharpens_what_it_is_handed():
    scenario = scenarios.sine(networks.Network(list("abcdef"), {(0, 1): 1.0}), noise=0.1)
    one, both = (by_ep(scenario, budget=asked, heartbeat=0, strategy="paper") for asked in (1, 6))
    assert one.weight_sd[0, 1] / both.weight_sd[0, 1] == pytest.approx(np.sqrt(2), rel=0.2)


@pytest.mark.parametrize("strategy", ["paper", "ei"])
def test_a_reply_costs_one_fit_and_half_the_nodes_suffice(monkeypatch, strategy):
    fits = []

    def counted(*problem):
        fits.append(problem)
        return expectation_propagation(*problem)

    monkeypatch.setattr(node_by_node, "expectation_propagation", counted)
    scenario = scenarios.ultimatum(networks.barabasi_albert(40, 1))
    estimate = by_ep(scenario, budget=20, strategy=strategy)
    assert len(fits) == 20
    visible = scenario.response[:: 1 if strategy == "paper" else 10]
    assert estimate.interrogated[0] == scenario.nodes[np.linalg.norm(visible, axis=0).argmax()]
    assert wrong_edges(estimate.edges, scenario.truth()) == 0


def test_a_live_feed_ends_where_the_recording_does():
    scenario = scenarios.sine(networks.lattice(12), frames=20)
    tracker = topowatch.Tracker("sine", method="ep")
    for t in range(20):
        tracker.observe(t, {name: cells[t] for name, cells in scenario.fields.items()})
    assert_array_equal(tracker.estimate().probability.toarray(), by_ep(scenario).probability.toarray())
