import pytest

from topowatch_sim.experiments.grid.trials import BEFORE, Tally, Trial, score


def opened(*branches, probability=0.95):
    first, *others = ({"kind": "opened", "branch": name, "probability": probability} for name in branches)
    return first | {"id": branches[0], "alternatives": others}


@pytest.mark.parametrize(
    ("claims", "hits", "wrong"),
    [
        ([opened("1"), opened("2")], 2, False),
        ([opened("8", "9", "1")], 1, False),
        ([opened("7", "8", "9", "1")], 0, False),
        ([opened("1", "2")], 1, False),
        ([opened("1", "2"), opened("1")], 2, False),
        ([opened("3")], 0, True),
        ([opened("3", probability=0.6)], 0, False),
        ([opened("1") | {"kind": "altered"}], 0, False),
    ],
)
def test_a_hit_names_the_line_or_a_group_of_three(claims, hits, wrong):
    found = score(0, [opened("1"), opened("2")], claims)
    assert (found.hits, found.confidently_wrong) == (hits, wrong)


def test_a_tally_pools_its_trials():
    truth = [opened("1"), opened("2")]
    tally = Tally([score(7, truth, truth), score(8, truth, [opened("1"), opened("3"), opened("4")])])
    assert (tally.recall, tally.precision, tally.missed, tally.failed) == (0.75, 0.6, 1, [8])


@pytest.mark.extras
def test_the_peers_find_a_plain_trip():
    from topowatch_sim.ac import Settings
    from topowatch_sim.experiments import grid_peers
    from topowatch_sim.experiments.grid import least_squares

    scenario = Trial().draw(1)
    line = int(scenario.changes[0]["branch"]) - 1
    for found in (
        least_squares.residual_test(scenario, BEFORE, baseline=False),
        least_squares.residual_test(scenario, BEFORE, baseline=True),
        grid_peers.current_threshold(Trial(settings=Settings(response="circuits")).draw(1)),
    ):
        assert max(found, key=found.get) == line
