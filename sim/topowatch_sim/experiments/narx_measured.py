"""Directed links in series as they are measured: calibration, against peers, and choosing experiments."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import topowatch
from topowatch.arrays import Floats
from topowatch_sim.dynamics_genes import Knockouts
from topowatch_sim.dynamics_measured import CONDITIONS, Measured, measured
from topowatch_sim.dynamics_scoring import average_precision
from topowatch_sim.experiments.markdown import table
from topowatch_sim.experiments.plan import Plan

_SURE = 0.9
_LAGS = 3  # for the peers
_RACED = ("stock returns", "brain imaging")
_COUNTED = tuple(name for name in CONDITIONS if name not in _RACED)
_PEER_RUNS = 4
_PEER_NODES = 10  # PCMCI+ takes many minutes on 25 that share a factor
_EXPERIMENTS = 9
_CHOICES = "measure_next", "random", "random, each node once", "knowing the truth"


def run(plan: Plan, cases: Sequence[str] = _COUNTED) -> str:
    counts = {name: np.sum(runs, axis=0) for name, runs in plan.repeat("conditions", _count, cases).items()}
    counts["all"] = np.sum(list(counts.values()), axis=0)
    header = ["condition", "links", "true at 0.9", "false at 0.9", "true at 0.5", "false at 0.5"]
    few = Plan(plan.seeds[:_PEER_RUNS], plan.jobs, plan.output, plan.executor)
    races = [
        [name, method, *(f"{mean:.2f}" for mean in np.mean([each[method] for each in runs], axis=0))]
        for name, runs in few.repeat("peers", _race, _RACED).items()
        for method in runs[0]
    ]
    curves = plan.repeat("experiments", _experiments, _CHOICES)
    return "\n\n".join(
        [
            f"Simulated. Links in all, over seeds {plan.seeds[0]} to {plan.seeds[-1]}:",
            table(header, [[name, *count.tolist()] for name, count in counts.items()]),
            f"Against peers, on the first {len(few.seeds)} seeds:",
            table(["case", "method", "area under precision-recall", "CPU s"], races),
            "Mean wrong links after each number of knockouts:",
            table(
                ["choice", *map(str, range(_EXPERIMENTS + 1))],
                [[name, *(f"{mean:.1f}" for mean in np.mean(runs, axis=0))] for name, runs in curves.items()],
            ),
        ]
    )


def _count(name: str, seed: int) -> list[int]:
    drawn = measured(name, seed=seed)
    probability, real = _ours(drawn), drawn.sign != 0
    called = [(probability[links] >= least).sum() for least in (_SURE, 0.5) for links in (real, ~real)]
    return [int(count) for count in (real.sum(), *called)]


def _experiments(choice: str, seed: int) -> list[int]:
    network, rng = Knockouts(seed=seed), np.random.default_rng(seed)
    recordings, wrong, order = [network.record()], [], rng.permutation(len(network.sign))
    for done in range(_EXPERIMENTS + 1):
        estimate = topowatch.infer(recordings, model="narx")
        mistakes = ((estimate.probability.toarray() >= 0.5) != (network.sign != 0)).sum(axis=1)
        wrong.append(int(mistakes.sum()))
        nodes = estimate.measure_next[0], rng.choice(order), order[done], mistakes.argmax()
        recordings.append(network.record(int(nodes[_CHOICES.index(choice)])))
    return wrong


def _race(name: str, seed: int) -> dict[str, tuple[float, float]]:
    """A peer gets the better of its rankings with and without its links within a frame."""
    drawn, found = measured(name, seed=seed, nodes=_PEER_NODES), {}
    for method, rank in METHODS.items():
        with warnings.catch_warnings(action="ignore"):
            rank(Measured(drawn.values[:, :60, :2], drawn.sign))  # loads its modules and kernels
            start_s = time.process_time()
            scores = rank(drawn).reshape(-1, *drawn.sign.shape)
        cpu_s = time.process_time() - start_s
        found[method] = max(average_precision(score, drawn.sign) for score in scores), cpu_s
    return found


def _ours(drawn: Measured) -> Floats:
    return topowatch.infer(drawn.recordings, model="narx", t=drawn.t).probability.toarray()


def _granger(drawn: Measured) -> Floats:
    """Wald's statistic for each source's lags in a vector autoregression, of the order that AIC likes."""
    from statsmodels.tsa.api import VAR

    model, nodes = VAR(drawn.values[0]), drawn.values.shape[2]
    fitted = model.fit(max(model.select_order(_LAGS).aic, 1))
    inverse = np.linalg.inv(fitted.endog_lagged.T @ fitted.endog_lagged)
    lags = [slice(1 + source, None, nodes) for source in range(nodes)]
    wald = [(fitted.params[k] * np.linalg.solve(inverse[k, k], fitted.params[k])).sum(axis=0) for k in lags]
    found: Floats = np.array(wald) / fitted.sigma_u.diagonal()
    return found


def _pcmci_plus(drawn: Measured) -> Floats:
    """The strongest link at any lag. One within a frame counts only in the directions that it may have."""
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    found = PCMCI(DataFrame(drawn.values[0]), ParCorr(), verbosity=0).run_pcmciplus(
        tau_max=_LAGS, pc_alpha=0.01
    )
    size: Floats = (np.abs(found["val_matrix"]) + (found["graph"] != "")) * (found["graph"] != "<--")
    return np.array([size.max(axis=2), size[:, :, 1:].max(axis=2)])


def _var_lingam(drawn: Measured) -> Floats:
    from lingam import VARLiNGAM

    values: Any = drawn.values[0]
    model = VARLiNGAM(_LAGS, random_state=0).fit((values - values.mean(axis=0)) / values.std(axis=0))
    size = np.abs(model.adjacency_matrices_)
    return np.array([size.max(axis=0).T, size[1:].max(axis=0).T])


METHODS: dict[str, Callable[[Measured], Floats]] = {
    "topowatch": _ours,
    "Granger": _granger,
    "PCMCI+": _pcmci_plus,
    "VARLiNGAM": _var_lingam,
}
