"""Wrong edges and CPU time against sparse regression libraries, run node by node."""

import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from abess.linear import LinearRegression
from sklearn.linear_model import ARDRegression, LassoCV, OrthogonalMatchingPursuitCV
from threadpoolctl import threadpool_limits

import topowatch
from topowatch.arrays import Floats
from topowatch_sim.experiments.cases import DENSE_GAME, GRID, SPARSE_GAME, Case
from topowatch_sim.experiments.markdown import mean_sd, table
from topowatch_sim.experiments.plan import Plan
from topowatch_sim.scenarios import Scenario
from topowatch_sim.scoring import wrong_edges

CASES = (SPARSE_GAME.at(0.03), DENSE_GAME.at(0.03), GRID.at(0.03), GRID)
OURS = {"topowatch": "auto", "topowatch --method ep": "ep"}
# Each is made from the most links that a node may have. By default abess and OMP stop too soon for a hub.
PEERS: dict[str, Callable[[int], Any]] = {
    "abess": lambda most: LinearRegression(),
    "abess, room for hubs": lambda most: LinearRegression(support_size=range(most + 1)),
    "abess, cross-validated": lambda most: LinearRegression(support_size=range(most + 1), cv=5),
    "LassoCV": lambda most: LassoCV(positive=True, fit_intercept=False),
    "OMP": lambda most: OrthogonalMatchingPursuitCV(max_iter=most),
    "ARD": lambda most: ARDRegression(fit_intercept=False),
}
RULES: dict[str, Callable[[Floats, Floats], Floats]] = {
    "mean": lambda one, other: (one + other) / 2,
    "smaller": np.minimum,
    "larger": np.maximum,
}
THRESHOLDS = np.r_[0.0, np.geomspace(0.01, 100.0, 200)]


class Result(NamedTuple):
    wrong: Floats  # for a peer, (rules, thresholds)
    cpu_s: float


def run(plan: Plan, cases: Sequence[Case] = CASES) -> str:
    rows = []
    for case, runs in plan.repeat("peers", partial(race, [*OURS, *PEERS]), cases).items():
        for name in runs[0]:
            wrong, setting = np.array([results[name].wrong for results in runs]), "-"
            if name in PEERS:
                rule, threshold = np.unravel_index(wrong.mean(axis=0).argmin(), wrong.shape[1:])
                wrong = wrong[:, rule, threshold]
                setting = f"{list(RULES)[rule]} > {THRESHOLDS[threshold]:.2g}"
            cpu_s = np.mean([results[name].cpu_s for results in runs])
            rows.append(
                [case.label, name, mean_sd(wrong), setting, f"{cpu_s:.3f}", f"{slowdown(runs, name):.1f}"]
            )
    header = ["case", "method", "wrong edges", "best rule for the two ends", "CPU s", "times topowatch's"]
    note = "Each peer's rule and threshold are chosen for each case with the truth in hand."
    return f"{plan.caption} {note}\n\n{table(header, rows)}"


def race(names: Sequence[str], case: Case, seed: int) -> dict[str, Result]:
    """The named methods on one recording, warm and on one thread."""
    scenario = case.draw(seed)
    with threadpool_limits(1):
        _measure("topowatch", scenario, seed)  # loads the compiled kernels
        return {name: _measure(name, scenario, seed) for name in names}


def slowdown(runs: Sequence[dict[str, Result]], name: str) -> float:
    """A method's CPU time over the default method's."""
    return sum(results[name].cpu_s for results in runs) / sum(results["topowatch"].cpu_s for results in runs)


def _measure(name: str, scenario: Scenario, seed: int) -> Result:
    if name in PEERS:
        return _by_peer(PEERS[name], scenario)
    start_s = time.process_time()
    estimate = topowatch.infer(scenario.fields, **scenario.keywords, method=OURS[name], seed=seed)
    cpu_s = time.process_time() - start_s
    return Result(np.array(float(wrong_edges(estimate.edges, scenario.truth()))), cpu_s)


def _by_peer(make: Callable[[int], Any], scenario: Scenario) -> Result:
    """The clock covers the fits alone, not the building of their designs."""
    truth, design = scenario.truth().matrix() != 0, scenario.design()
    weight, cpu_s = np.zeros(truth.shape), 0.0
    with warnings.catch_warnings(action="ignore"):  # one for each fold that does not converge
        for node, others in enumerate(~np.eye(len(truth), dtype=bool)):
            columns, regression = design[node, others].T, make(min(len(scenario), len(truth)) // 2)
            start_s = time.process_time()
            weight[node, others] = regression.fit(columns, scenario.response[:, node]).coef_
            cpu_s += time.process_time() - start_s
    pairs = np.triu_indices(len(truth), 1)
    called = np.array([rule(weight, weight.T)[pairs] > THRESHOLDS[:, None] for rule in RULES.values()])
    return Result((called != truth[pairs]).sum(axis=2).astype(float), cpu_s)
