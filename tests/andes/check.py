"""What topowatch makes of the recordings of record.py, with 0.3% bias and 0.1% noise on every channel."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

import topowatch
from topowatch_sim.ac import random_metered
from topowatch_sim.experiments.markdown import table
from topowatch_sim.scoring import claim_for

SEEDS = range(1000, 1010)


def verdict(recording, network, share, seed):
    rng, fields = np.random.default_rng(seed), {}
    for prefix, true in (("v", recording["voltage"]), ("i", recording["current"])):
        size, angle = rng.normal(0, 0.003, (2, 1, true.shape[1])) + rng.normal(0, 0.001, (2, *true.shape))
        read = true * np.exp(size + 1j * angle)
        fields |= {f"{prefix}_mag_pu": np.abs(read), f"{prefix}_ang_rad": np.angle(read)}
    estimate = topowatch.infer(
        fields,
        model="ac",
        network=network,
        t=recording["t"],
        nodes=recording["nodes"].tolist(),
        metered=random_metered(network, share, seed=seed),
    )
    truth = [{"kind": "opened", "branch": branch} for branch in recording["opened"].tolist()]
    raised = [event for event in estimate.events if event["type"] == "change"]
    hits = sum(claim_for(change, estimate.changes) is not None for change in truth)
    if len(estimate.changes) > hits:
        return "false at the end"
    if hits < len(truth):
        return "missed"
    return "false, then cleared" if len(raised) > hits else "right"


if __name__ == "__main__":
    folder, rows = Path(sys.argv[1]), []
    verdicts = ["right", "missed", "false, then cleared", "false at the end"]
    for path in sorted(folder.glob("*.npz")):
        for share in (1.0, 0.25):
            runs = Counter(verdict(np.load(path), str(folder / "andes39.m"), share, seed) for seed in SEEDS)
            rows.append([path.stem, f"{share:.0%}", *(runs[name] for name in verdicts)])
    print(table(["event", "measured", *verdicts], rows))
