"""Directed dynamics through the command line and a real Mosquitto."""

import json

import numpy as np
import pytest

from topowatch_sim.dynamics import repressilator


@pytest.mark.slow
def test_a_link_that_vanishes_is_an_event_both_live_and_in_a_file(serve, connect, topowatch, tmp_path):
    recording, rng = repressilator(160, 1e-3), np.random.default_rng(0)
    values, nodes = recording.values[:, :6], recording.nodes[:6]
    for k in range(100, 160):  # x3 is no longer translated
        values[k, 5] = 0.4 * values[k - 1, 5] + rng.normal(0, 0.03)
    values, nodes = values[:, [1, 2, 4, 5]], [nodes[k] for k in (1, 2, 4, 5)]

    daemon, client = serve("--inputs", "x2", model="narx").wait_ready(), connect()
    for t, frame in enumerate(values.tolist()):
        client.publish("frames", {"t": t, "nodes": nodes, "value": frame})
    client.wait("every frame", lambda: client.latest.get("topology", {}).get("frames") == len(values))
    path = tmp_path / "genes.csv"
    np.savetxt(
        path, np.c_[np.arange(160), values], delimiter=",", header=",".join(["t", *nodes]), comments=""
    )
    offline = json.loads(topowatch("infer", path, "--model", "narx", "--inputs", "x2", "--json").stdout)

    for estimate in (client.latest["topology"], offline):
        signs = {(edge["source"], edge["target"]): edge["sign"] for edge in estimate["edges"]}
        assert signs == {("x2", "x5"): 1, ("x5", "x3"): -1}
        changes = [(one["kind"], one["source"], one["target"], one["since"]) for one in estimate["changes"]]
        assert changes == [("opened", "x3", "x6", 100)]
    assert daemon.metric("events_total", type="change") == 1
