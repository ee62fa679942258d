import numpy as np
import pandas as pd
import pytest

import topowatch
from topowatch_sim import networks
from topowatch_sim.scoring import wrong_edges

NETWORK = networks.small_world(30, spread=0.3)
CONTAGION = topowatch.Pairwise(
    state=["well", "ill"],
    response="cases",
    interaction=lambda own, other: own["well"] * np.sqrt(other["ill"]),
)


def recording(network=NETWORK, frames=80, seed=0):
    rng = np.random.default_rng(seed)
    well, ill = rng.random((2, frames, 30))
    cases = well * (np.sqrt(ill) @ network.matrix()) + rng.normal(0, 0.02, well.shape)
    return {"well": well, "ill": ill, "cases": cases}


def test_links_and_weights_from_arrays_with_gaps_and_from_a_table():
    fields = recording()
    fields["ill"][[3, 40], [2, 9]] = np.nan
    estimate = topowatch.infer(fields, model=CONTAGION)
    assert not wrong_edges(estimate.edges, NETWORK) and estimate.to_dict()["model"] == "pairwise"
    real = NETWORK.matrix() > 0
    assert estimate.weight.toarray()[real] == pytest.approx(NETWORK.matrix()[real], abs=0.06)
    t, node = np.indices((80, 30)).reshape(2, -1)
    table = pd.DataFrame({"t": t, "node": node} | {name: values.ravel() for name, values in fields.items()})
    assert not wrong_edges(topowatch.infer(table, model=CONTAGION).edges, NETWORK)


def test_it_is_interrogated_and_tracked():
    asked = topowatch.infer(recording(), model=CONTAGION, budget=20)
    assert len(asked.interrogated) == 20 and wrong_edges(asked.edges, NETWORK) <= 2
    after, tracker = networks.rewire(NETWORK, 1, 0), topowatch.Tracker(CONTAGION)
    tracker.warm_up()
    tracker.observe(np.arange(80), recording())
    checkpoint, tracker = tracker.checkpoint(), topowatch.Tracker(CONTAGION)
    assert tracker.restore(checkpoint)
    [event] = tracker.observe(np.arange(80, 120), recording(after, 40, 1)).events
    assert {frozenset((event["source"], event["target"]))} == NETWORK.edges - after.edges


@pytest.mark.parametrize(("sign", "equal_weights"), [(1, False), (-1, False), (1, True)])
def test_weights_may_be_negative_or_all_alike(sign, equal_weights):
    network, rng = NETWORK.unweighted(), np.random.default_rng(0)
    x = rng.normal(size=(80, 30))
    y = (network.matrix() * np.tanh(x[:, None] - x[:, :, None])).sum(axis=2) + rng.normal(0, 0.1, x.shape)
    model = topowatch.Pairwise(
        state="x",
        response="y",
        interaction=lambda own, other: sign * np.tanh(other["x"] - own["x"]),
        equal_weights=equal_weights,
    )
    estimate = topowatch.infer({"x": x, "y": y}, model=model)
    assert not wrong_edges(estimate.edges, network)
    assert np.median([edge["weight"] for edge in estimate.edges]) == pytest.approx(sign, abs=0.05)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"state": []}, "name fields"),
        ({"state": ["t"]}, "is taken"),
        ({"response": "ill"}, "is taken"),
        ({"interaction": "sin"}, "give a function"),
        ({"interaction": lambda own, other: own - other}, "two mappings"),
        ({"interaction": lambda own, other: own["ill"] * np.nan}, "finite"),
    ],
)
def test_a_bad_model_names_the_fix(given, message):
    usual = {"state": ["ill"], "response": "cases", "interaction": lambda own, other: other["ill"]}
    with pytest.raises(topowatch.InputError, match=message):
        topowatch.infer(recording(), model=topowatch.Pairwise(**usual | given))
