"""Series as they are measured: shared causes, wild values, time as it is, knowledge and experiments."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import topowatch
from topowatch_sim.dynamics import repressilator, ring
from topowatch_sim.dynamics_genes import Knockouts, expression
from topowatch_sim.dynamics_measured import CONDITIONS, measured
from topowatch_sim.dynamics_scoring import average_precision


def infer(drawn, **options):
    return topowatch.infer(drawn.recordings, model="narx", t=drawn.t, **options)


def narx(values, **options):
    return topowatch.infer(values, model="narx", **options)


def codes(estimate):
    return {warning["code"] for warning in estimate.warnings}


def chain(frames=200, nodes=3, seed=0, weight=0.6):
    x = np.random.default_rng(seed).normal(size=(frames, nodes))
    for k in range(1, frames):
        x[k] += x[k - 1] @ (0.5 * np.eye(nodes) + weight * np.eye(nodes, k=1))
    return x


@pytest.mark.parametrize(
    ("condition", "code"),
    [
        ("pulses in replicates", "course"),
        ("cycle", "cycle"),
        ("trend", "trend"),
        ("batches", "levels"),
        ("unlabelled batches", "levels"),
        ("shared glitch", "wild_values"),
        ("sentinels", "wild_values"),
    ],
)
def test_a_shared_cause_is_named_and_the_links_are_the_true_ones(condition, code):
    drawn = measured(condition, seed=1)
    estimate = infer(drawn)
    assert code in codes(estimate) and estimate.changes == []
    assert np.array_equal(estimate.probability.toarray() >= 0.8, drawn.sign != 0)
    named = {cause for node in estimate.to_dict()["nodes"] for cause in node["shared_causes"]}
    assert code in named | {"wild_values"}


@pytest.mark.slow
def test_confident_links_are_real_under_all_conditions():
    right = wrong = 0
    for condition in set(CONDITIONS) - {"stock returns"}:
        for drawn in (measured(condition, seed=seed) for seed in range(3)):
            sure = infer(drawn).probability.toarray() >= 0.9
            right, wrong = right + sure[drawn.sign != 0].sum(), wrong + sure[drawn.sign == 0].sum()
    assert right > 140 and right / (right + wrong) > 0.95


def test_a_hidden_driver_is_no_link():
    rng = np.random.default_rng(0)
    driver = chain(300, 1, seed=1)[:, 0].cumsum() / 3
    estimate = narx(driver[:, None] * rng.uniform(0.7, 1.3, 5) + rng.normal(size=(300, 5)))
    assert estimate.probability.max() < 0.9 and codes(estimate) & {"hidden_factor", "trend"}


def test_a_driver_with_delays_is_no_link_and_a_real_link_beside_it_stays():
    rng = np.random.default_rng(0)
    driver = lfilter([1], [1, -0.9], rng.normal(size=302))
    x = rng.normal(size=(300, 5))
    x[:, :4] += np.transpose([driver[2:], driver[1:-1], driver[:-2], driver[:-2]])
    for k in range(1, 300):
        x[k] += 0.4 * x[k - 1] + [0, 0, 0, 0, 0.5 * x[k - 1, 3]]
    estimate = narx(x)
    assert [(edge["source"], edge["target"]) for edge in estimate.edges] == [("3", "4")]
    assert estimate.probability[3, 4] > 0.9 and "hidden_factor" in codes(estimate)


def test_a_chain_that_is_read_with_noise_is_no_hidden_driver():
    values = chain(300, 6) + np.random.default_rng(1).normal(0, 0.6, (300, 6)) + 1000
    assert narx(values).probability.diagonal(1).min() >= 0.9


def test_pushed_genes_are_not_taken_for_batches():
    genes = expression(10, 10, measurement_noise=0.12, interval=0.5, seed=1005)
    estimate = narx(genes.recordings)
    assert "levels" not in codes(estimate)
    assert average_precision(estimate.probability.toarray(), genes.sign) > 0.7


def test_a_ring_that_follows_its_input_has_no_hidden_factor():
    recording = ring(seed=1032)
    assert codes(topowatch.infer(recording.fields, **recording.keywords)) == set()


def test_a_curve_that_shows_only_in_the_first_frames_is_found():
    for seed in (1000, 1001, 1061):
        recording = repressilator(50, 0.1, seed=seed)
        assert topowatch.infer(recording.fields, **recording.keywords).probability[3, 1] > 0.9


def test_a_clean_network_and_a_real_oscillator_get_no_rival():
    for condition in ("nothing shared", "Hill ring on a baseline"):
        estimate = infer(measured(condition))
        assert estimate.warnings == [] and estimate.same_frame == []


def test_an_offset_and_a_unit_change_no_probability():
    values = measured("Hill ring on a baseline", frames=100, nodes=4).values[0]
    values -= values.min()
    moved = narx(values * [1e-4, 1, 30, 2] + [1, -1000, 10, 1e5]).probability.toarray()
    assert moved == pytest.approx(narx(values).probability.toarray(), abs=0.02)


def test_rare_pulses_that_another_node_answers_are_not_wild():
    x = np.random.default_rng(0).normal(size=(200, 2)) * 0.01
    x[[40, 90, 150], 0] = 5
    x[1:, 1] += 0.01 * x[:-1, 0] * 20
    estimate = narx(x)
    assert estimate.probability[0, 1] > 0.99 and "wild_values" not in codes(estimate)


def test_an_effect_within_a_frame_is_a_pair_without_a_direction():
    x = np.random.default_rng(0).normal(size=(200, 3))
    x[:, 1] += x[:, 0]
    estimate = narx(x)
    assert [(pair["source"], pair["target"]) for pair in estimate.to_dict()["same_frame"]] == [("0", "1")]
    assert estimate.edges == [] and codes(estimate) == {"same_frame"}
    assert min(estimate.probability[0, 1], estimate.probability[1, 0]) > estimate.probability[0, 2]


def test_uneven_steps_are_taken_at_their_length():
    rng, t = np.random.default_rng(0), np.array([0.0, 1, 2, 4, 8, 12, 24, 48])
    series = [rng.normal(size=2) * np.exp(-0.1 * t)[:, None] + rng.normal(0, 1e-3, (8, 2)) for _ in range(6)]
    estimate = narx(series, t=t)
    assert estimate.edges == [] and codes(estimate) == {"uneven_steps"}
    table = pd.DataFrame({"t": t, "0": series[0][:, 0], "1": series[0][:, 1]})
    assert estimate.predict(table)[1:].to_numpy() == pytest.approx(table[1:].to_numpy(), abs=0.03)


def test_a_prior_forbids_requires_and_tilts():
    values, prior = chain(), [("0", "1", 0), ("2", "0", 1), ("2", "1", 0.6)]
    plain, estimate = narx(values), narx(values, prior=prior)
    assert (estimate.probability[0, 1], estimate.probability[2, 0]) == (0, 1)
    assert "0[t" not in estimate.equations["1"] and "2[t" in estimate.equations["0"]
    assert 5 * plain.probability[2, 1] < estimate.probability[2, 1] < 1


def test_a_held_node_shows_its_targets_and_its_own_equation_is_spared():
    rng, held = np.random.default_rng(0), np.zeros((80, 3), bool)
    x, held[50:, 1] = rng.normal(size=(80, 3)), True
    for k in range(1, 80):
        x[k] = np.where(held[k], -20, x[k] + x[k - 1] @ [[0.5, 1, 0], [0, 0.5, 0.1], [0, 0, 0.5]])
    estimate = narx({"value": x, "held": held})
    assert {(edge["source"], edge["target"]) for edge in estimate.edges} == {("0", "1"), ("1", "2")}
    assert estimate.weight[0, 1] == pytest.approx(1, abs=0.3) and estimate.changes == []


def test_the_node_to_perturb_is_one_whose_links_are_open_and_that_was_not_held():
    network = Knockouts(6)
    first = narx(recordings := [network.record()]).measure_next[0]
    assert narx([*recordings, network.record(int(first))]).measure_next[0] != first
    assert narx(recordings, sources="2").measure_next == ["2"]


def test_the_first_node_to_perturb_is_a_hub_more_often_than_by_chance():
    chosen = usual = 0
    for network in (Knockouts(seed=seed) for seed in range(8)):
        targets = np.count_nonzero(network.sign, axis=1)
        chosen += targets[int(narx(network.record()).measure_next[0])]
        usual += targets.mean()
    assert chosen > 1.5 * usual


@pytest.mark.parametrize(
    ("condition", "seed"),
    [
        pytest.param("Hill ring on a baseline", 175, id="a curve that shows only in the first frames"),
        pytest.param("hidden driver with delays", 103, id="a driver that passes for a trend"),
        pytest.param("shared bursts", 228, id="a sharp burst"),
    ],
)
@pytest.mark.slow
def test_the_confident_links_are_the_true_ones(condition, seed):
    drawn = measured(condition, seed=seed)
    assert np.array_equal(infer(drawn).probability.toarray() >= 0.9, drawn.sign != 0)


def test_a_filter_of_the_source_s_own_source_does_not_take_its_place():
    recording = ring(seed=219)
    estimate = topowatch.infer(recording.fields, **recording.keywords, basis="linear", lags=8)
    assert estimate.probability[7, 8] > 0.5 > estimate.probability[6, 8]


def test_no_link_mends_a_curve_whose_origin_is_below_the_readings():
    recording = repressilator(50, 1e-3, seed=1074)
    estimate = topowatch.infer(recording.fields, **recording.keywords)
    assert np.array_equal(estimate.probability.toarray() >= 0.5, recording.sign != 0)


def test_a_trend_and_a_cycle_are_carried_into_predictions():
    t = np.arange(320)[:, None]
    values = chain(320) + 0.3 * t + 8 * np.sin(t / 2 + np.arange(3))
    estimate = narx(values[:300])
    assert {"trend", "cycle"} <= codes(estimate)
    assert np.abs(estimate.predict() - values[300]).max() < 5
    assert np.sqrt(np.mean((estimate.predict(values) - values)[300:] ** 2)) < 2
    assert np.sqrt(np.mean((estimate.simulate(6) - values[300:306]) ** 2)) < 4


def test_a_table_comes_back_with_its_own_rows_and_columns():
    table = pd.DataFrame(chain(), columns=["zinc", "algae", "biomass"], index=np.arange(200) * 2)
    estimate = narx(table)
    predicted = estimate.predict(table)
    assert predicted.index.equals(table.index) and predicted.columns.equals(table.columns)
    assert predicted[estimate.nodes][1:].equals(
        pd.DataFrame(estimate.predict(table[estimate.nodes].to_numpy()), table.index, estimate.nodes)[1:]
    )
    assert list(estimate.simulate(3, table).columns) == list(table.columns)
    assert estimate.predict(table.assign(series=np.arange(200) // 100))["algae"].isna().sum() == 2
    assert "zinc -> algae  p=1.00" in repr(estimate)
    with pytest.raises(topowatch.InputError, match="no column 'zinc'"):
        estimate.predict(table.rename(columns={"zinc": "iron"}))
    with pytest.raises(topowatch.InputError, match="state needs the model ac"):
        estimate.state()
