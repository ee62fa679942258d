"""One inference, scored against the truth."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import topowatch
from topowatch.arrays import Bools, Floats
from topowatch.estimate import Estimate
from topowatch_sim.experiments.cases import Case
from topowatch_sim.experiments.markdown import figure
from topowatch_sim.networks import Network
from topowatch_sim.scoring import reliability, share_real, wrong_edges

HONESTY = ("real at 0.9 or more", "calibration error (pairs)", "warnings (runs)")


class Trial(NamedTuple):
    case: Case
    budget: int | None = None  # None shows every response
    heartbeat: int | None = None
    strategy: str = "ei"


class Score(NamedTuple):
    wrong: int
    edges: int  # in the truth
    probability: Floats  # of each pair that is real or was given any
    real: Bools
    warnings: set[str]


def score(estimate: Estimate, truth: Network) -> Score:
    """The two must list their nodes in the same order."""
    probability, real = np.triu(estimate.probability.toarray()), np.triu(truth.matrix()) != 0
    kept = real | (probability > 0)
    codes = {warning["code"] for warning in estimate.warnings}
    return Score(wrong_edges(estimate.edges, truth), len(truth.weights), probability[kept], real[kept], codes)


def attempt(trial: Trial, seed: int) -> Score:
    scenario = trial.case.draw(seed)
    asking: dict[str, Any] = {
        "budget": trial.budget,
        "heartbeat": trial.heartbeat,
        "strategy": trial.strategy,
    }
    return score(topowatch.infer(scenario.fields, **scenario.keywords, **asking, seed=seed), scenario.truth())


def pooled(scores: Sequence[Score]) -> tuple[Floats, Bools]:
    return np.concatenate([run.probability for run in scores]), np.concatenate([run.real for run in scores])


def honesty(scores: Sequence[Score]) -> list[str]:
    """The cells under `HONESTY`, with the runs pooled."""
    pairs = pooled(scores)
    bins = reliability(*pairs)
    warned = Counter(code for run in scores for code in sorted(run.warnings))
    return [
        figure(share_real(*pairs), ".1%"),
        f"{figure(bins.error, '.3f')} ({bins.pairs.sum():.0f})",
        ", ".join(f"{code} ({runs})" for code, runs in warned.items()) or "-",
    ]
