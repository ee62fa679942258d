"""Directed dynamics from a recording."""

import json
import pickle
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from scipy.signal import lfilter

import topowatch
from topowatch.narx.engines.sbl import sparse_bayes
from topowatch.narx.model.history import History
from topowatch.narx.model.prior import reach_costs
from topowatch.narx.model.record import Record
from topowatch.narx.selection.draft import blank
from topowatch.narx.selection.identification import Identification
from topowatch_sim.dynamics import repressilator, ring
from topowatch_sim.dynamics_genes import expression
from topowatch_sim.dynamics_scoring import average_precision, compare

PAPER = {"basis": "hill", "lags": 1}
LINKS = {
    ("x6", "x1", -1), ("x4", "x2", -1), ("x5", "x3", -1), ("x1", "x4", 1), ("x2", "x5", 1), ("x3", "x6", 1),
}  # fmt: skip


def fit(recording, values=None, **options):
    fields = recording.fields if values is None else {"value": values}
    return topowatch.infer(fields, **recording.keywords, **options)


def narx(values, **options):
    return topowatch.infer({"value": values}, model="narx", **options)


def links(estimate):
    return {(edge["source"], edge["target"], edge["sign"]) for edge in estimate.edges}


def chain(link, frames=150, lag=1, noise=0.1):
    """Node 0 is white noise, and each node drives the next."""
    x = np.random.default_rng(0).normal(size=(frames, 3)) * [2, noise, noise]
    for k in range(lag, frames):
        x[k, 1:] += 0.4 * x[k - 1, 1:] + link(x[k - lag, :-1])
    return x


@pytest.mark.parametrize("method", ["auto", "sgsbl"])
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_the_repressilator_is_found_with_its_signs(method, noise):
    assert links(fit(repressilator(50, noise), method=method, **PAPER)) == LINKS


def test_noiseless_data_gives_the_exact_equations():
    estimate = fit(repressilator(50, 0), **PAPER)
    assert estimate.equations["x1"] == "x1[t] = 0.7*x1[t-1] + 4/(1+x6[t-1]) + 0.01"
    assert estimate.equations["x4"] == "x4[t] = 0.8*x4[t-1] + 1.4*x1[t-1]"
    document = json.loads(json.dumps(estimate.to_dict(), allow_nan=False))
    graph = nx.node_link_graph(document, edges="edges")
    assert graph.is_directed() and graph.nodes["u"]["equation"] is None
    assert graph["x4"]["x2"]["terms"] == [
        {"function": "1/(1+x^2)", "lag": 1, "coefficient": pytest.approx(3)}
    ]
    assert graph["x1"]["x4"]["weight"] == pytest.approx(1.4)
    assert estimate.probability.nnz == 7 * 6
    assert (estimate.sign[5, 0], estimate.sign[0, 3]) == (-1, 1)


def test_auto_finds_the_thresholds_in_any_units():
    recording = repressilator(50, 0, seed=1)
    estimate = fit(recording, recording.values * [1e-6, 1, 50, 2000, 1e-3, 7, 1])
    assert links(estimate) == LINKS
    assert estimate.equations["x2"] == "x2[t] = 0.6*x2[t-1] + 3/(1+(x4[t-1]/2000)^2)"


@pytest.mark.slow
def test_the_papers_noisy_cases_meet_their_targets():
    for draw, options, runs in (
        (lambda seed: repressilator(50, 0.1, seed=seed), PAPER, 20),
        (lambda seed: ring(seed=seed), {"basis": "linear", "lags": 8}, 20),
    ):
        found = []
        for recording in map(draw, range(runs)):
            estimate = fit(recording, **options)
            present = estimate.probability.toarray() >= 0.5
            found.append(compare(present, estimate.sign.toarray(), recording.sign[:-1, :-1]))
        right, called, real, _ = np.sum(found, axis=0)
        assert right / called >= 0.96 and right / real >= 0.93


def test_perturbed_expression_is_ranked_better_than_by_ridge():
    for seed, pushed in enumerate((None, None, 6)):
        genes = expression(seed=seed, pushed=pushed)
        estimate = topowatch.infer(genes.recordings, model="narx")
        z = (genes.values - genes.values.mean((0, 1))) / genes.values.std((0, 1))
        past, present = z[:, :-1].reshape(-1, 10), z[:, 1:].reshape(-1, 10)
        ridge = np.abs(np.linalg.solve(past.T @ past + 10 * np.eye(10), past.T @ present))
        ours = average_precision(estimate.probability.toarray(), genes.sign)
        assert ours > average_precision(ridge, genes.sign) + 0.1
        assert estimate.changes == []


def test_no_equation_reaches_across_a_series_a_gap_or_a_missing_value():
    parts = [repressilator(20, 0, seed=seed) for seed in range(3)]
    joined, exact = np.concatenate([part.values for part in parts]), fit(parts[0], **PAPER).equations
    holes = np.where(np.random.default_rng(0).random((20, 7)) < 0.04, np.nan, parts[0].values)
    for estimate in (
        topowatch.infer([part.fields for part in parts], **parts[0].keywords, **PAPER),
        fit(parts[0], joined, t=np.arange(60) + np.arange(60) // 20, **PAPER),
        topowatch.infer([{"value": holes}, parts[1].fields], **parts[0].keywords, **PAPER),
    ):
        assert estimate.equations == exact


def test_a_long_delay_is_found_unless_lags_bars_it():
    values = chain(lambda x: -0.8 * x, lag=6)
    assert [term["lag"] for edge in narx(values).edges for term in edge["terms"]] == [6, 6]
    assert all(term["lag"] <= 2 for edge in narx(values, lags=2).edges for term in edge["terms"])


def test_a_recording_that_starts_in_motion_gains_no_link_from_an_echo():
    for seed in range(4):
        x = np.random.default_rng(seed).normal(size=(165, 3)) * [1, 0.05, 0.05]
        for k in range(2, len(x)):
            x[k, 1:] += x[k - 1, :2] - [0.8 * x[k - 2, 1], 0]
        assert links(narx(x[100:], basis="linear", lags=8)) == {("0", "1", 1), ("1", "2", 1)}


def test_a_hub_is_likelier_to_drive_one_more_and_in_a_ring_an_idle_source_is():
    star = np.zeros((10, 10), bool)
    star[0, 1:8] = True
    assert reach_costs(star)[0, 9] < 0 < reach_costs(star)[1, 9]
    broken = np.eye(10, k=1, dtype=bool)
    assert reach_costs(broken)[9, 0] < 0 < reach_costs(broken)[8, 0]
    assert not reach_costs(np.zeros((3, 3), bool)).any()


@pytest.mark.slow
def test_very_heavy_tails_give_about_one_false_link_in_ninety_pairs():
    noise = (np.random.default_rng(seed).lognormal(size=(100, 10)) for seed in range(12))
    assert sum(len(links(narx(lfilter([1], [1, -0.5], x, axis=0)))) for x in noise) <= 14


def test_a_constant_source_has_no_sign():
    assert not fit(repressilator()).sign.toarray()[6].any()


def test_a_curve_outside_the_dictionary_is_still_a_link():
    for seed in range(8):  # its many stand-in terms are nearly collinear
        x = np.random.default_rng(seed).normal(size=(200, 2)) * [2, 0.1]
        x[1:, 1] += 1.5 * np.tanh(x[:-1, 0])
        estimate = narx(x)
        assert estimate.probability[0, 1] > 0.99 and estimate.sign[0, 1] == 1


@pytest.mark.parametrize("basis", ["auto", "polynomial"])
def test_a_product_links_both_its_factors(basis):
    x = np.random.default_rng(0).normal(size=(100, 4))
    x[1:, 2] = 2 * x[:-1, 0] * x[:-1, 1]
    estimate = narx(x, basis=basis)
    assert estimate.equations["2"] == "2[t] = 2*0[t-1]*1[t-1]"
    assert [edge["terms"][0]["function"] for edge in estimate.edges] == ["x*1", "0*x"]


class Pickling(Executor):
    """Sends its work as another process would get it."""

    def submit(self, work, *arguments):
        work, arguments = pickle.loads(pickle.dumps((work, arguments)))
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(work(*arguments))))
        return future


def test_own_functions_serve_as_the_basis_and_an_executor_changes_nothing():
    values, basis = chain(np.sin), {"wave": lambda x: np.sin(x), "log": np.log}
    estimate = narx(values, basis=basis)
    wave = [{"function": "wave", "lag": 1, "coefficient": pytest.approx(1, abs=0.05)}]
    assert [edge["terms"] for edge in estimate.edges] == [wave, wave]
    with ThreadPoolExecutor(2) as threads:
        for executor in (threads, Pickling()):
            assert narx(values, basis=basis, executor=executor).to_dict() == estimate.to_dict()
    with pytest.raises(topowatch.InputError, match="basis function 'mean' failed"):
        narx(values, basis={"mean": np.mean})


def test_inputs_have_no_equation_and_only_sources_drive():
    values = chain(lambda x: x)
    estimate = narx(values, inputs="1")
    assert links(estimate) == {("1", "2", 1)} and "1" not in estimate.equations
    assert not narx(values, sources="0").probability.toarray()[1:].any()


def test_the_model_predicts_and_simulates():
    recording, other = repressilator(60, 0), repressilator(30, 0, seed=5).values
    estimate = fit(recording, recording.values[:50], **PAPER)
    assert estimate.predict()[:6] == pytest.approx(recording.values[50, :6])
    assert estimate.simulate(10) == pytest.approx(recording.values[50:])
    assert estimate.simulate(29, other[0]) == pytest.approx(other[1:])
    predicted = estimate.predict(other)
    assert np.isnan(predicted[0]).all() and predicted[1:, :6] == pytest.approx(other[1:, :6])
    assert estimate.simulate(80, inputs={"x4": 0})[-1, 1] == pytest.approx(3 / 0.4)
    with pytest.raises(topowatch.InputError, match=r"\(frames, 7\)"):
        estimate.predict(other[:, :3])


def test_what_cannot_be_told_is_said():
    values = np.c_[chain(lambda x: x), np.ones(150), np.full(150, np.nan)]
    estimate = narx(values)
    assert links(estimate) == {("0", "1", 1), ("1", "2", 1)}
    assert [warning["code"] for warning in estimate.warnings] == ["constant", "few_frames"]
    assert estimate.probability[3, 1] == estimate.prior_probability
    assert narx(values[:3]).edges == []
    with pytest.raises(topowatch.InputError, match="narx takes 1,000"):
        narx(np.zeros((10, 1001)))


def test_the_sampler_agrees_with_enumeration():
    x, t = np.random.default_rng(3).normal(size=(4, 30)), np.arange(30.0)
    x[2] += x[1]
    x[0, 1:] += 0.45 * x[1, :-1]
    record, no_prior = Record(x, np.zeros(x.shape, bool), t, t, 0 * t, {}), np.full((4, 4), np.nan)
    problem = Identification(record, "linear", 2, "auto", 0, np.empty(0, int), np.ones(4, bool), no_prior)
    scorer = blank(problem, 0, History()).scorer(problem)
    supports = [frozenset(some) for size in range(8) for some in combinations(range(1, 8), size)]
    weights = np.exp([scorer.score(support) for support in supports])
    holds = [[any(term.source == node for term in scorer.terms(s)) for node in (1, 2, 3)] for s in supports]
    sampled, _ = scorer.sample(frozenset(), 3000, np.random.default_rng(0))
    assert sampled[1:] == pytest.approx(weights @ holds / weights.sum(), abs=0.02)


def test_only_the_combined_prior_prunes_both_groups_and_elements():
    rng = np.random.default_rng(0)
    columns, group = rng.normal(size=(40, 60)), np.arange(40) // 5
    response = columns[7] + rng.normal(0, 0.1, 60)
    kept = {
        kinds: set(np.flatnonzero(sparse_bayes(columns, response, group, elements=kinds[0], groups=kinds[1])))
        for kinds in ((True, True), (True, False), (False, True))
    }
    assert {7} <= kept[True, True] < set(range(5, 10))
    assert kept[True, False] - set(range(5, 10)) and kept[False, True] >= set(range(5, 10))
