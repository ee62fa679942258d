import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from topowatch_sim.experiments import robustness
from topowatch_sim.experiments.__main__ import main
from topowatch_sim.experiments.cases import game
from topowatch_sim.experiments.plan import Plan
from topowatch_sim.experiments.trials import Trial

SMALL = game(1, 16)


@pytest.fixture
def plan(tmp_path):
    return Plan(range(2), 1, tmp_path)


def experiment(name):
    reason = "the peers and plots need the benchmark extra: pip install '.[benchmark]'"
    return pytest.importorskip(f"topowatch_sim.experiments.{name}", reason=reason)


def row(report, *first):
    """The other cells of the first table row that begins with these."""
    rows = (line.strip("| ").split(" | ") for line in report.splitlines())
    return next(cells[len(first) :] for cells in rows if tuple(cells[: len(first)]) == first)


def mean(cell):
    return float(cell.split()[0].rstrip("%"))


@pytest.mark.extras
def test_figures_show_that_choosing_beats_chance(plan):
    figures = experiment("figures")
    report = figures.run(plan, [SMALL])
    seq, at_random, ours = (row(report, SMALL.label, name) for name in figures.METHODS)
    assert mean(seq[0]) == mean(ours[0]) == 0 < mean(at_random[0])
    assert mean(at_random[1]) == 0
    assert 0.01 < mean(seq[3]) < 0.06  # what is left of Error_Y is the noise
    assert sorted(path.name for path in plan.output.iterdir()) == ["figure-1.png", "figure-2.png"]


@pytest.mark.extras
def test_every_peer_solves_an_easy_case(plan):
    peers = experiment("peers")
    report = peers.run(replace(plan, seeds=range(1)), [SMALL])
    assert [mean(row(report, SMALL.label, name)[0]) for name in (*peers.OURS, *peers.PEERS)] == [0] * 8


@pytest.mark.extras
def test_accuracy_judges_each_target(plan):
    accuracy = experiment("accuracy")
    targets = dict.fromkeys([Trial(SMALL), Trial(SMALL, 1, 0)], accuracy.Target(1, 0))
    report = accuracy.run(plan, targets)
    assert row(report, f"wrong edges: {SMALL.label}, all nodes") == ["0.00 ± 0.00", "1", "0", "aim"]
    assert row(report, f"wrong edges: {SMALL.label}, 1 asked, no heartbeats")[-1] == "neither"
    assert accuracy.SPEED_UP.cells(10) == ["8", "30", "must"]
    assert (plan.output / "reliability.png").read_bytes().startswith(b"\x89PNG")


def test_robustness_scores_a_case(plan):
    edges, _, wrong, real, *_ = row(robustness.run(plan, [SMALL]), SMALL.label)
    assert (edges, mean(wrong), real) == ("15", 0, "100.0%")


def test_workers_return_each_result_under_its_case_and_seed(plan):
    assert replace(plan, seeds=range(1, 4), jobs=2).repeat("powers", pow, [2, 3]) == {
        2: [2, 4, 8],
        3: [3, 9, 27],
    }


def test_games_are_scored_on_the_links_of_the_round_before(tmp_path):
    rounds = ["game,round,player,action,payoff"]
    for now, (a, b, c) in enumerate(["CCD", "CDC", "DCC", "CCC", "DCD", "CDD"], 1):
        pay = {"CC": 50, "CD": -50, "DC": 100, "DD": 0}
        rounds += [f"1,{now},1,{a},{pay[a + b]}", f"1,{now},2,{b},{pay[b + a]}", f"1,{now},3,{c},0"]
    links = ["game,round,player_a,player_b", *(f"1,{now},1,2" for now in range(6)), "1,6,2,3"]
    (tmp_path / "rounds.csv").write_text("\n".join(rounds))
    (tmp_path / "links.csv").write_text("\n".join(links))
    result = CliRunner().invoke(main, ["games", str(tmp_path), "--jobs", "1", "--output", str(tmp_path)])
    assert result.exit_code == 0, result.output
    report = (tmp_path / "games.md").read_text()
    assert row(report, "the whole file, at its last round")[:2] == ["3", "0.0% (33.3%)"]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "abess", None)
    result = CliRunner().invoke(main, ["peers"])
    assert result.exit_code == 2
    assert "needs abess" in result.output
    assert "; in the checkout, pip install '.[benchmark]'" in result.output
