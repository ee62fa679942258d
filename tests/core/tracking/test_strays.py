"""After any one well-formed message and a window of good frames, the answer is as without it."""

from contextlib import suppress
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pypower.case14 import case14

import topowatch
from topowatch_sim import ac, networks, scenarios

FRAMES, WINDOW = 200, 100
OTHERS = ["ultimatum", "matrix-game", "ac", "ac with no model"]
SLOW = pytest.mark.slow


@cache
def feed(name):
    """The tracker's arguments, the times, the fields, and the columns' ids."""
    if name == "narx":
        values = np.random.default_rng(0).normal(size=(FRAMES, 4))
        values[1:, 1::2] += 1.5 * values[:-1, ::2]
        return {"model": name, "lags": 1}, np.arange(FRAMES) / 1.0, {"value": values}, [list("abcd")]
    if name.startswith("ac"):
        settings = {"events": [ac.Open(150, 4)]} if name == "ac" else {"variation": 0.1, "noise": 1e-4}
        scenario = ac.simulate(case14(), seed=1, frames=FRAMES, **settings)
        options = {"model": "ac", "network": case14() if name == "ac" else None}
        return (
            options,
            scenario.t,
            scenario.fields,
            [scenario.keywords["nodes"], scenario.keywords.get("branches")],
        )
    scenario = getattr(scenarios, name.replace("-", "_"))(networks.lattice(9), FRAMES)
    return {"model": name, **scenario.options}, np.arange(FRAMES) / 1.0, scenario.fields, [scenario.nodes]


@cache
def answer(name, at=None, strays=()):
    options, t, fields, ids = feed(name)
    tracker = topowatch.Tracker(**options, window=WINDOW)
    tracker.tick(0)
    for frame in range(FRAMES):
        for periods, known, strangers, value in strays if frame == at else ():
            nodes = [*dict.fromkeys(ids[0][:known]), *(f"stray {number}" for number in range(strangers))]
            cells = {field: np.full(len(nodes), value if field != "action" else 0) for field in fields}
            with suppress(topowatch.InputError):
                tracker.observe(t[frame] + periods * t[1], cells, nodes)
        tracker.observe(t[frame], {field: cells[frame] for field, cells in fields.items()}, *ids)
    tracker.tick(5)
    found = tracker.estimate()
    edges = {frozenset((edge["source"], edge["target"])) for edge in found.edges}
    faults = found.to_dict()["suspect_devices"], found.to_dict()["suspect_channels"]
    return set(found.nodes), edges, [(c["kind"], c["branch"]) for c in found.changes], found.t, faults


def check(name, at, periods, known, strangers, value):
    assert answer(name, at, ((periods, known, strangers, value),)) == answer(name)


@pytest.mark.parametrize("name", ["sine", "narx", *(pytest.param(name, marks=SLOW) for name in OTHERS)])
@pytest.mark.parametrize(("at", "strangers"), [(0, 995), (40, 19_000), (40, 5)])
def test_new_ids_that_never_return(name, at, strangers):
    check(name, at, 0, 0, strangers, 1.0)
    assert answer(name)[1]


@SLOW
@pytest.mark.parametrize("name", ["sine", "narx", *OTHERS])
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    at=st.sampled_from([0, 1, 5, 40]),
    periods=st.sampled_from([0, 0.5, 1, -3, 30, 1e4, -1e9, 1e18]),
    known=st.sampled_from([0, 1, 100]),
    strangers=st.sampled_from([0, 1, 900]),
    value=st.sampled_from([0.0, 1.0, 99.0]),
)
@example(at=40, periods=30, known=100, strangers=0, value=99.0)
def test_any_one_message(name, at, periods, known, strangers, value):
    check(name, at, periods, known, strangers, value)


@pytest.mark.parametrize("name", ["sine", "narx", pytest.param("ac with no model", marks=SLOW)])
def test_a_node_that_leaves_with_no_link_is_forgotten(name):
    assert answer(name, 30, ((-1, 0, 5, 1.0), (0, 0, 5, 2.0))) == answer(name)


def test_a_node_that_is_listed_without_values_is_not_forgotten():
    options, t, fields, [nodes] = feed("sine")
    tracker = topowatch.Tracker(**options, window=64)
    tracker.observe(t, {name: np.c_[cells, t * np.nan] for name, cells in fields.items()}, [*nodes, "dead"])
    assert tracker.estimate().nodes == [*nodes, "dead"]
