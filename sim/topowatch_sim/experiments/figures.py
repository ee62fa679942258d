"""Figures 1 to 7 of Wan et al. (2024): three errors against the number of nodes asked."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import topowatch
from topowatch.arrays import Floats
from topowatch_sim.experiments.cases import DENSE_GAME, GRID, SPARSE_GAME, Case
from topowatch_sim.experiments.markdown import mean_sd, table
from topowatch_sim.experiments.plan import Plan
from topowatch_sim.scoring import discrepancy

NOISES = (0.01, 0.02, 0.03)
ERRORS = ("Error_A", "Error_Y", "Error_m")
METHODS: dict[str, dict[str, Any]] = {
    "SeqSS": {"method": "ep", "strategy": "paper", "heartbeat": 0},
    "RandomSS": {"method": "ep", "strategy": "random", "heartbeat": 0},
    "topowatch, heartbeat 10": {"heartbeat": 10},
}
_COLOURS = ("#0072b2", "#e69f00", "#009e73")
_BAR_EVERY = 6  # nodes


def run(plan: Plan, networks: Sequence[Case] = (SPARSE_GAME, DENSE_GAME, GRID)) -> str:
    cases = [network.at(noise) for network in networks for noise in NOISES]
    # As in the paper, all runs share one network, so the error bars leave out how networks differ.
    measured = plan.repeat("figures", partial(_errors, plan.seeds[0]), cases)
    curves = {case: np.array(runs) for case, runs in measured.items()}
    # Only a weighted network has an Error_m.
    figures = [(network, error) for network in networks for error in range(3 if network == GRID else 2)]
    for number, (network, error) in enumerate(figures, 1):
        panels = {noise: curves[network.at(noise)][:, :, error] for noise in NOISES}
        title = f"Figure {number}. {network.name}, {len(plan.seeds)} runs, mean and standard deviation"
        _draw(title, ERRORS[error], panels).savefig(plan.output / f"figure-{number}.png", dpi=130)

    header = [f"{error}, {share} asked" for error in ERRORS for share in ("half", "all")]
    rows = [
        [
            case.label,
            method,
            *(
                mean_sd(runs[:, index, error, asked], 2)
                for error in range(3)
                for asked in (runs.shape[-1] // 2, -1)
            ),
        ]
        for case, runs in curves.items()
        for index, method in enumerate(METHODS)
    ]
    return f"{plan.caption}\n\n{table(['case', 'method', *header], rows)}"


def _errors(network_seed: int, case: Case, seed: int) -> Floats:
    """(methods, errors, nodes asked from 0)."""
    scenario = case.draw(seed, network_seed)
    truth, design = scenario.truth().matrix(), scenario.design()
    errors = np.empty((len(METHODS), len(ERRORS), len(truth) + 1))
    for curve, options in zip(errors, METHODS.values(), strict=True):
        keywords: dict[str, Any] = scenario.keywords | options | {"seed": seed}
        unasked = topowatch.infer(scenario.fields, **keywords, budget=0)
        for asked, estimate in enumerate([unasked, *topowatch.interrogate(scenario.fields, **keywords)]):
            probability = estimate.probability.toarray()
            adjacency, weight = probability > 0.5, probability * estimate.weight.toarray()
            predicted = np.einsum(
                "ij,ijt->ti", weight if scenario.model == "sine" else adjacency * 1.0, design
            )
            pairs = (adjacency, truth != 0), (predicted, scenario.response), (weight, truth)
            curve[:, asked] = [discrepancy(*pair) for pair in pairs]
    return errors


def _draw(title: str, error: str, panels: Mapping[float, Floats]) -> Figure:
    """Each panel's curves are (runs, methods, nodes asked)."""
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (noise, curves) in zip(row, panels.items(), strict=True):
        for index, (method, colour) in enumerate(zip(METHODS, _COLOURS, strict=True)):
            mean, sd = curves[:, index].mean(axis=0), curves[:, index].std(axis=0)
            bars = (2 * index, _BAR_EVERY)  # staggered, so that one method's do not hide another's
            axes.errorbar(
                np.arange(len(mean)), mean, sd, errorevery=bars, color=colour, elinewidth=0.8, label=method
            )
        axes.set(title=f"noise {noise:g}", xlabel="nodes asked", ylim=(-0.02, 1.05))
        axes.grid(alpha=0.25)
    row[0].set_ylabel(error)
    row[0].legend()
    figure.suptitle(title)
    return figure
