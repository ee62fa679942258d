"""`ac` with no network model, over varied operating points."""

import time
from typing import Any, NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.offline import infer
from topowatch_sim.ac import simulate
from topowatch_sim.experiments.markdown import figure, mean_sd, table
from topowatch_sim.experiments.plan import Plan
from topowatch_sim.scoring import reliability, share_real

_FRAMES = 300
_VARIED: dict[str, dict[str, Any]] = {
    "loads and generation": {"variation": 0.1},
    "loads": {"drift": 0.1, "drift_kind": "independent"},
}
Case = tuple[str, str, float]


class Trial(NamedTuple):
    f1: float
    weight_error: float  # the median over the links found
    seconds: float
    probability: Floats  # of every pair
    real: Bools


def run(plan: Plan) -> str:
    cases = [
        (grid, varied, noise)
        for grid in ("ieee118", "ieee57", "ieee39")
        for varied in _VARIED
        for noise in (1e-4, 1e-3)
    ]
    rows = []
    for (grid, varied, noise), trials in plan.repeat("blind", trial, cases).items():
        f1, weight_error, seconds, probabilities, reals = zip(*trials, strict=True)
        probability, real = np.concatenate(probabilities), np.concatenate(reals)
        honesty = (
            figure(share_real(probability, real), ".1%"),
            figure(reliability(probability, real).error, ".2f"),
        )
        rows.append(
            [
                grid,
                varied,
                f"{noise:g}",
                mean_sd(f1, 3),
                f"{np.mean(weight_error):.1%}",
                *honesty,
                f"{np.mean(seconds):.1f}",
            ]
        )
    header = [
        "grid",
        "varied by 10%",
        "noise",
        "F1",
        "weight error",
        "real, of those above 0.9",
        "calibration error",
        "CPU seconds",
    ]
    note = f"Simulated: {_FRAMES} frames of every bus's voltage and injected current, with 0.3% steady bias."
    return f"{note} {plan.caption}\n\n{table(header, rows)}"


def trial(case: Case, seed: int) -> Trial:
    grid, varied, noise = case
    scenario = simulate(grid, seed=seed, frames=_FRAMES, noise=noise, **_VARIED[varied])
    started = time.process_time()
    estimate = infer(scenario.fields, model="ac", t=scenario.t, nodes=scenario.nodes, seed=seed)
    seconds = time.process_time() - started
    true = np.zeros((len(estimate.nodes),) * 2)
    for link in scenario.truth().links():
        true[estimate.nodes.index(link["source"]), estimate.nodes.index(link["target"])] = link["weight"]
    pairs = np.triu_indices(len(true), 1)
    weight, probability = (true + true.T)[pairs], estimate.probability.toarray()[pairs]
    real, found = weight > 0, probability >= 0.5
    errors = np.abs(estimate.weight.toarray()[pairs][real & found] / weight[real & found] - 1)
    f1 = 2 * np.sum(real & found) / (real.sum() + found.sum())
    return Trial(float(f1), float(np.median(errors)) if len(errors) else np.nan, seconds, probability, real)
