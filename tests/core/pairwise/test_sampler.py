"""The edge sampler against the sum over every graph."""

import math
from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from topowatch.pairwise.engines.degrees import count_degrees
from topowatch.pairwise.engines.edge_sampler import sweep
from topowatch.pairwise.engines.incidence import Evidence, arrange, pair_keys
from topowatch.pairwise.engines.regression import summarise, whiten
from topowatch.pairwise.engines.slab import normal_slab

NODES, FRAMES, DENSITY = 4, 5, 0.3
PAIRS = list(combinations(range(NODES), 2))
UNSTATED = np.full(len(PAIRS), np.nan)
TWO_SIZES = np.array([[0.7, 0.3], [0.8, 2.0], [0.1, 0.5]])


def experiment(seed, twins):
    rng = np.random.default_rng(seed)
    kernel = rng.normal(0.3, 1, (NODES, NODES, FRAMES))
    if twins:  # nodes 2 and 3 look alike to node 0, and give no responses
        kernel[0, 3] = kernel[0, 2] + rng.normal(0, 0.05, FRAMES)
    noise = rng.uniform(1, 4, NODES) / (8 if twins else 1)
    response = rng.normal(0, noise[:, None] ** 0.5, (NODES, FRAMES))
    for i, j in [(0, 2), (0, 1), (1, 3)]:
        response[i] += kernel[i, j]
        response[j] += kernel[j, i]
    trust = rng.choice([0.5, 1.0], (NODES, FRAMES))
    trust[2:] *= not twins
    return kernel, response, trust, noise, rng.normal(size=(NODES, FRAMES)), rng.uniform(0.5, 5, NODES)


def degree_prior(links, incidence):
    """A Dirichlet-multinomial on the degrees, times the number of ways to wire each node."""
    none = count_degrees(
        incidence, np.zeros(len(PAIRS)), DENSITY, np.ones(len(PAIRS)), UNSTATED, np.zeros(NODES, bool)
    )
    degrees = [sum(node in pair for pair in links) for node in range(NODES)]
    histogram = sum(
        math.lgamma(none.counts[d] + n) - math.lgamma(none.counts[d]) for d, n in Counter(degrees).items()
    )
    return histogram + sum(math.lgamma(d + 1) - d * math.log(none.mean) for d in degrees)


def enumerate_graphs(kernel, response, trust, noise, background, ridge, slab, incidence, counted):
    design = np.zeros((NODES, FRAMES, len(PAIRS)))
    covariance = np.zeros((NODES, FRAMES, NODES, FRAMES))
    for index, (i, j) in enumerate(PAIRS):
        design[i, :, index], design[j, :, index] = kernel[i, j], kernel[j, i]
    for i in range(NODES):
        offset = np.outer(background[i], background[i]) / ridge[i]
        covariance[i, :, i] = noise[i] * (np.diag(1 / np.maximum(trust[i], 1e-9)) + offset)
    seen = trust.ravel() > 0
    design, y = design.reshape(-1, len(PAIRS))[seen], response.ravel()[seen]
    covariance = covariance.reshape(len(seen), -1)[seen][:, seen]
    table = np.c_[[1 - DENSITY, 0, 0], slab * [[DENSITY], [1], [1]]]
    total, present, weight = 0.0, np.zeros(len(PAIRS)), np.zeros(len(PAIRS))
    for components in map(np.array, product(range(table.shape[1]), repeat=len(PAIRS))):
        share, mean, variance = table[:, components]
        marginal = covariance + design * variance @ design.T
        mass = share.prod() * multivariate_normal.pdf(y, design @ mean, marginal)
        if counted:
            mass *= math.exp(
                degree_prior([pair for pair, k in zip(PAIRS, components, strict=True) if k], incidence)
            )
        total += mass
        present += mass * (components > 0)
        weight += mass * (mean + variance * (design.T @ np.linalg.solve(marginal, y - design @ mean)))
    return present / total, weight / total


@pytest.mark.parametrize("counted", [False, True], ids=["independent", "learned degrees"])
@pytest.mark.parametrize("slab", [normal_slab(1.0, 0.02), TWO_SIZES], ids=["equal", "mixture"])
@pytest.mark.parametrize(("seed", "twins"), [(1, False), (2, False), (3, True)])
def test_probabilities_and_weights_agree_with_enumeration(seed, twins, slab, counted):
    kernel, response, trust, noise, background, ridge = data = experiment(seed, twins)
    incidence = arrange(pair_keys(*np.array(PAIRS).T), NODES)
    design = kernel[incidence.node, incidence.neighbour].astype(np.float32)
    sums = summarise(incidence, design, background.astype(np.float32), response, trust)
    evidence = whiten(incidence, sums, noise, ridge, Evidence(0 * sums.gram, 0 * sums.pull))
    weight, tally, rng = np.zeros(len(PAIRS)), np.zeros((4, len(PAIRS))), np.random.default_rng(0)
    degrees = count_degrees(
        incidence, weight, DENSITY, np.ones(len(PAIRS)), UNSTATED, np.full(NODES, counted)
    )
    for _ in range(8000):
        sweep(incidence, evidence, degrees, slab, weight, tally, 0.8, rng)

    probability, mean = enumerate_graphs(*data, slab, incidence, counted)
    assert ((probability > 0.05) & (probability < 0.95)).any()
    assert tally[0] / tally[3] == pytest.approx(probability, abs=0.02)
    assert tally[1] / tally[3] == pytest.approx(mean, abs=0.04)
