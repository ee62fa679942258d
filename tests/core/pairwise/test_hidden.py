"""A hub that is absent from the data."""

import numpy as np
import pytest

import topowatch
from topowatch_sim import networks
from topowatch_sim.experiments.oscillators import without_hub

WEIGHTS = networks.barabasi_albert(30, 2, seed=2).matrix()
HUB = int((WEIGHTS > 0).sum(axis=1).argmax())
VISIBLE = np.arange(30) != HUB


def recording(kind, frames):
    rng = np.random.default_rng(0)
    angle_rad = rng.normal(0, 3 if kind == "apart" else 0.3, (frames, 30))
    if kind in ("loaded", "idle"):  # a power flow: the angles follow from the injections
        angle_rad[:, HUB] *= kind == "loaded"
        angle_rad[:, VISIBLE] -= angle_rad.sum(axis=1, keepdims=True) / 29
        angle_rad = angle_rad @ np.linalg.pinv(np.diag(WEIGHTS.sum(axis=1)) - WEIGHTS)
    p_pu = (WEIGHTS * np.sin(angle_rad[:, :, None] - angle_rad[:, None])).sum(axis=2)
    return {"angle_rad": angle_rad, "p_pu": p_pu + rng.normal(0, 0.01 * np.abs(p_pu).max(), p_pu.shape)}


@pytest.mark.parametrize(
    ("kind", "frames"), [("apart", 60), ("close", 300), ("loaded", 300), ("idle", 100), ("close", 130)]
)
def test_an_absent_hub_is_named_and_leaves_no_false_links(kind, frames):
    fields = {name: values[:, VISIBLE] for name, values in recording(kind, frames).items()}
    window = 64 if frames == 130 else 600
    estimate = topowatch.infer(fields, model="sine", nodes=np.flatnonzero(VISIBLE).tolist(), window=window)
    assert ((estimate.probability.toarray() > 0.5) == (WEIGHTS[VISIBLE][:, VISIBLE] > 0)).all()
    [warning] = estimate.warnings
    assert warning["code"] == "hidden_node" and not estimate.events
    assert set(map(int, warning["nodes"])) == set(np.flatnonzero(WEIGHTS[HUB]))


@pytest.mark.parametrize("seed", [106, 163, 385])
def test_an_absent_hub_is_found_among_angles_that_drift_slowly(seed):
    found, _ = without_hub(("drifting", 60), seed)
    assert found.wrong <= 1 and found.real[found.probability >= 0.9].all()
    assert "hidden_node" in found.warnings


def test_a_hub_with_no_injection_is_not_taken_for_a_clique():
    estimate = topowatch.infer(recording("idle", 300), model="sine")
    assert ((estimate.probability.toarray() > 0.5) == (WEIGHTS > 0)).all() and not estimate.warnings


def test_a_hub_that_loses_its_links_is_a_change_and_no_hidden_node():
    fields = recording("apart", 160)
    angle_rad = fields["angle_rad"][100:]
    lost = WEIGHTS[HUB] * np.sin(angle_rad - angle_rad[:, [HUB]])
    fields["p_pu"][100:] -= lost
    fields["p_pu"][100:, HUB] += lost.sum(axis=1)
    estimate = topowatch.infer(fields, model="sine")
    assert [change["kind"] for change in estimate.changes] == ["opened"] * np.count_nonzero(WEIGHTS[HUB])
    assert not estimate.warnings
