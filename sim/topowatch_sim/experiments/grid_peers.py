"""topowatch beside a state estimator's residual test and a current threshold, on the same trials."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from topowatch_sim.ac import AcScenario
from topowatch_sim.experiments.grid.least_squares import residual_test
from topowatch_sim.experiments.grid.trials import BEFORE, Score, Tally, Trial, attempt, score
from topowatch_sim.experiments.markdown import figure, table
from topowatch_sim.experiments.plan import Plan

SHARES = (1.0, 0.25)
EVENTS = (Trial(), Trial(lines=5), Trial("load_step"), Trial("redispatch"), Trial("sensor"))
_TUNING_SEEDS = 30
_THRESHOLDS = np.geomspace(1.02, 1000, 200)


def current_threshold(scenario: AcScenario) -> dict[int, float]:
    """The factor by which each circuit's current fell, at whichever metered end it fell least."""
    current = np.ma.masked_invalid(scenario.streamed()["i_mag_pu"][:, len(scenario.model.buses) :])
    fall = (current[:BEFORE].mean(axis=0) / (current[BEFORE:].mean(axis=0) + 1e-9)).reshape(-1, 2).min(axis=1)
    return {branch: value for branch, value in enumerate(fall.filled(0.0).tolist()) if value > _THRESHOLDS[0]}


class Method(NamedTuple):
    response: str
    peer: Callable[[AcScenario], dict[int, float]] | None = None  # a statistic for each suspected branch


METHODS = {
    "topowatch": Method("current"),
    "least squares": Method("current", partial(residual_test, change_at=BEFORE, baseline=False)),
    "least squares, less its baseline": Method(
        "current", partial(residual_test, change_at=BEFORE, baseline=True)
    ),
    "topowatch, per-circuit currents": Method("circuits"),
    "current threshold, per-circuit currents": Method("circuits", current_threshold),
}


class Suspects(NamedTuple):
    seed: int
    truth: list[dict[str, Any]]
    statistics: dict[str, float]  # by branch
    cpu_s: float

    def above(self, threshold: float) -> Score:
        named = (branch for branch, value in self.statistics.items() if value > threshold)
        claims = [{"kind": "opened", "branch": branch, "probability": 1.0} for branch in named]
        return score(self.seed, self.truth, claims, self.cpu_s)


def suspects(key: tuple[str, Trial], seed: int) -> Suspects:
    peer, scenario, began = METHODS[key[0]].peer, key[1].draw(seed), time.process_time()
    assert peer is not None
    statistics = {scenario.model.branches[branch]: value for branch, value in peer(scenario).items()}
    return Suspects(seed, scenario.changes, statistics, time.process_time() - began)


def best_threshold(runs: Sequence[Suspects]) -> float:
    """The middle one of those with the fewest missed and false lines."""
    scores = ([run.above(threshold) for run in runs] for threshold in _THRESHOLDS)
    errors = np.array([sum(one.lines + one.published - 2 * one.hits for one in row) for row in scores])
    best = _THRESHOLDS[errors == errors.min()]
    return float(best[len(best) // 2])


def run(plan: Plan, methods: Sequence[str] = tuple(METHODS)) -> str:
    tuning, rows = replace(plan, seeds=range(min(len(plan.seeds), _TUNING_SEEDS))), []
    for share in SHARES:
        for name in methods:
            response, peer = METHODS[name]
            trials = [
                replace(trial, metered=share, settings=replace(trial.settings, response=response))  # type: ignore[arg-type]
                for trial in EVENTS
            ]
            threshold, title, keys = np.nan, f"{name}, {share:.0%}", [(name, trial) for trial in trials]
            if peer is None:
                scores = list(plan.repeat(title, attempt, trials).values())
            else:
                tried = tuning.repeat(f"{title}: tuning", suspects, keys).values()
                threshold = best_threshold([one for runs in tried for one in runs])
                found = plan.repeat(title, suspects, keys).values()
                scores = [[one.above(threshold) for one in runs] for runs in found]
            one, five, *harmless = map(Tally, scores)
            shares = [
                one.recall,
                one.precision,
                five.recall,
                five.precision,
                *(each.alarmed for each in harmless),
            ]
            cells = [figure(value, ".1%") for value in shares]
            rows.append([f"{share:.0%}", name, figure(threshold, ".3g"), *cells, f"{five.cpu_s:.2f}"])
    header = [
        *(
            "measured",
            "method",
            "threshold",
            "one line: hits",
            "precision",
            "five lines: recall",
            "precision",
        ),
        *("false alarms: load step", "redispatch", "sensor fault", "CPU s, five lines"),
    ]
    return (
        f"Simulated, on IEEE-118; seeds {plan.seeds[0]} to {plan.seeds[-1]}. Each peer is told when the "
        f"event came, and has the threshold that makes fewest mistakes on seeds 0 to {tuning.seeds[-1]}.\n\n"
        f"{table(header, rows)}"
    )
