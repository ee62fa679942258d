import numpy as np
import pytest

import topowatch
from topowatch_sim import networks, scenarios
from topowatch_sim.scoring import wrong_edges

NETWORK = networks.small_world(40)
REAL, ABSENT = ("0", "1"), ("0", "20")


def chance(estimate, pair):
    return estimate.probability[estimate.nodes.index(pair[0]), estimate.nodes.index(pair[1])]


@pytest.mark.parametrize("method", ["auto", "ep"])
@pytest.mark.parametrize("simulate", [scenarios.sine, scenarios.ultimatum, scenarios.matrix_game])
def test_0_forbids_and_1_requires_whatever_the_data_say(simulate, method):
    scenario = simulate(NETWORK)
    prior = [(*REAL[::-1], 0), (*ABSENT, 1), ("5", "25", 0.9)]
    estimate = topowatch.infer(scenario.fields, **scenario.keywords, prior=prior, method=method)
    assert frozenset(REAL) in NETWORK.edges and not estimate.events
    assert (chance(estimate, REAL), chance(estimate, ABSENT)) == (0, 1) and chance(
        estimate, ("5", "25")
    ) < 0.5


def test_a_prior_stands_where_the_data_are_silent():
    scenario = scenarios.sine(NETWORK)
    scenario.response[:, [0, 20]] = np.nan
    estimate = topowatch.infer(scenario.fields, **scenario.keywords, prior=[(*ABSENT, 0.7)])
    assert chance(estimate, ABSENT) == pytest.approx(0.7)


def test_forbidding_most_pairs_finds_the_links_in_fewer_frames():
    scenario = scenarios.sine(NETWORK, 12)
    pairs = [(str(a), str(b)) for a in range(40) for b in range(a)]
    prior = [(*pair, 0) for at, pair in enumerate(pairs) if frozenset(pair) not in NETWORK.edges and at % 10]
    alone, told = (
        topowatch.infer(scenario.fields, **scenario.keywords, prior=given) for given in (None, prior)
    )
    assert 3 * wrong_edges(told.edges, NETWORK) < wrong_edges(alone.edges, NETWORK)
