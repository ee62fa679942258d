"""The directed scenarios, their scores and their experiment."""

import numpy as np
import pytest

from topowatch_sim.dynamics import repressilator, ring
from topowatch_sim.dynamics_scoring import average_precision, nrmse
from topowatch_sim.experiments import narx
from topowatch_sim.experiments.narx_kernel import stable_spline
from topowatch_sim.experiments.plan import Plan


def test_the_repressilator_follows_the_papers_equations():
    x = repressilator(10, 0).values
    assert x[1:, 0] == pytest.approx(0.7 * x[:-1, 0] + 4 / (1 + x[:-1, 5]) + 0.01)
    assert x[1:, 2] == pytest.approx(0.5 * x[:-1, 2] + 5 / (1 + x[:-1, 4] ** 2))
    assert x[1:, 4] == pytest.approx(0.6 * x[:-1, 4] + 1.5 * x[:-1, 1])


def test_the_ring_is_stable_and_its_truth_is_a_ring_with_an_input():
    recording = ring(2000)
    assert recording.values[1500:].std() < 2 * recording.values[500:1000].std()
    edges = {(edge["source"], edge["target"]) for edge in recording.truth_dict()["edges"]}
    assert edges == {("u", "y1"), *((f"y{k + 1}", f"y{(k + 1) % 10 + 1}") for k in range(10))}


def test_scores():
    truth = np.eye(3, k=1)
    assert average_precision(truth, truth) == 1
    assert average_precision(np.ones((3, 3)), truth) == pytest.approx(2 / 6)
    recording = repressilator()
    same = recording.coefficients | {
        (3, 1, "1/(1+x^2)", 1): 0,
        (3, 1, "x^2/(1+x^2)", 1): -3,
        (-1, 1, "1", 0): 3,
    }
    assert nrmse(same, recording, 330) == 0 < nrmse({}, recording, 330)


def test_the_kernel_baseline_finds_a_filter():
    x = np.random.default_rng(0).normal(size=(80, 2)) * [0.05, 1]
    x[2:, 0] += 0.8 * x[1:-1, 1] - 0.3 * x[:-2, 1]
    assert stable_spline(x, 1, 4)[:, 1, 0] == pytest.approx([0.8, -0.3, 0, 0], abs=0.03)


def test_the_experiment_prints_the_papers_figures_beside_ours(tmp_path):
    report = narx.run(Plan(range(1), 1, tmp_path), ["repressilator, no noise"])
    assert "| default | 1 | 100.0 / 100.0 / 100 | 100.0 |" in report and "| 75 / 100 / 0 |" in report
