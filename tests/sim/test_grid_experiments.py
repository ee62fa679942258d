from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from topowatch_sim.experiments import grid
from topowatch_sim.experiments.__main__ import main
from topowatch_sim.experiments.grid.counts import Answer, Run, count
from topowatch_sim.experiments.grid.rows import EXTRAS
from topowatch_sim.experiments.grid.trials import BEFORE, Tally, Trial, score, verdict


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


@pytest.mark.parametrize(
    ("value", "aim", "higher", "met"),
    [
        (3, None, False, "neither"),
        (0.5, None, False, "must"),
        (0.1, 0.2, False, "aim"),
        (0.9, 1, True, "neither"),
    ],
)
def test_a_verdict_knows_which_way_is_better(value, aim, higher, met):
    assert verdict(value, 1, aim, higher=higher) == met


def judged(scene, changes, withdrawn=(), **keys):
    """The counts for an estimator that ends with these changes."""
    keys = {
        "edges": [],
        "disputed": [],
        "suspect_devices": [],
        "to_dict": lambda: {"suspect_channels": []},
    } | keys
    telemetry = scene.telemetry
    events = [change | {"type": "change", "at": 14.0} for change in (*changes, *withdrawn)]
    answers = [Answer(telemetry.truth(), changes, set())]
    estimate = SimpleNamespace(changes=changes, **keys)
    return count(Run(scene, estimate, answers, events, telemetry.truths, telemetry.events, 0.0))


def test_a_hidden_trip_is_judged_against_the_truth():
    scene = grid.scene("hidden_rtus", "ieee39", seed=1)
    truth = scene.telemetry.truth()
    (hidden,) = (change for change in truth.changes if change["since"])
    liars = [{"device": device, "node": device[3:]} for device in truth.liars]
    right = judged(scene, truth.changes, suspect_devices=liars, disputed=[hidden])
    assert (right["found"], right["out_found"], right["liars_named"]) == ((1, 1), (3, 3), (2, 2))
    assert right["disputed"] == right["in_3_scans"] == (1, 1)
    assert not any(right[name][0] for name in ("wrong", "honest_blamed", "true_disputed", "hazard"))

    fooled = judged(
        scene,
        [],
        withdrawn=[opened("none")],
        edges=[{"circuits": [{"branch": hidden["branch"], "observed": True, "probability": 1.0}]}],
        suspect_devices=[{"device": "rtu0", "node": "0"}],
    )
    assert (fooled["found"], fooled["seen_closed"], fooled["liars_named"]) == ((0, 1), (1, 4), (0, 2))
    assert fooled["wrong"] == fooled["honest_blamed"] == fooled["hidden_seen_closed"] == (1, 1)


def test_a_splits_sections_count_in_either_order():
    scene = grid.scene("split_rtus", "ieee39", seed=0)
    split = scene.telemetry.changes[-1]
    one, other = split["sections"]
    assert judged(scene, [split | {"sections": [other, one]}])["sections_right"] == (1, 1)
    moved = judged(scene, [split | {"sections": [one + other[:1], other[1:]]}])
    assert (moved["split_named"], moved["sections_right"]) == ((1, 1), (0, 1))


def test_the_command_runs_chosen_rows_and_names_the_others(tmp_path):
    def run(line):
        return CliRunner().invoke(main, [*line.split(), "--jobs", "1", "--output", str(tmp_path)])

    report = run("grid --rows trip --grid ieee39 --runs 1").output
    assert "| `trip` | ieee39 | a later trip, found |" in report and "of 1) | 95.0% | 99.0% |" in report
    assert "no row 'trips'; give some of pmus," in run("grid --rows trips").output


@pytest.mark.slow
@pytest.mark.parametrize("row", [row for row in grid.ROWS if row not in EXTRAS])
def test_every_row_gives_its_figures(row):
    result = grid.measure(row, [0], None if grid.ROWS[row].cases else "ieee39")
    assert len(result.lines()) == len(grid.ROWS[row].figures)
