"""The default method against the project's targets."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from topowatch_sim.experiments.cases import DENSE_GAME, GRID, SPARSE_GAME
from topowatch_sim.experiments.markdown import figure, mean_sd, table
from topowatch_sim.experiments.peers import race, slowdown
from topowatch_sim.experiments.plan import Plan
from topowatch_sim.experiments.trials import HONESTY, Score, Trial, attempt, honesty, pooled
from topowatch_sim.scoring import reliability, share_real


class Target(NamedTuple):
    must: float
    aim: float  # its side of `must` says whether more or less is better

    def cells(self, measured: float) -> list[str]:
        sign = np.sign(self.aim - self.must)
        met = [name for name, bound in zip(self._fields, self, strict=True) if sign * (measured - bound) >= 0]
        return [f"{self.must:g}", f"{self.aim:g}", met[-1] if met else "neither"]


WRONG_EDGES = {
    Trial(SPARSE_GAME.at(0.03)): Target(0.8, 0),
    Trial(DENSE_GAME.at(0.03)): Target(3, 1),
    Trial(GRID.at(0.03)): Target(24, 18),
    Trial(GRID): Target(2, 0.5),
    Trial(SPARSE_GAME, budget=42, heartbeat=10): Target(1, 0),
    Trial(DENSE_GAME, budget=55, heartbeat=10): Target(2, 0),
    Trial(GRID, budget=59, heartbeat=10): Target(16, 8),
}
_RIVALS = ("abess", "abess, room for hubs")
SPEED_UP = Target(8, 30)
SHARE_REAL = Target(0.95, 0.98)
CALIBRATION = Target(0.10, 0.05)


def run(plan: Plan, targets: Mapping[Trial, Target] = WRONG_EDGES) -> str:
    blind = [trial._replace(heartbeat=0) for trial in targets if trial.budget]
    at_random = [trial._replace(strategy="random") for trial in blind]
    scores = plan.repeat("accuracy", attempt, [*targets, *blind, *at_random])
    whole = [trial.case for trial in targets if not trial.budget]
    races = plan.repeat("speed", partial(race, ["topowatch", *_RIVALS]), whole)
    groups = {
        "all nodes": [run for trial in targets if not trial.budget for run in scores[trial]],
        "on a budget": [run for trial in targets if trial.budget for run in scores[trial]],
    }
    _draw_reliability(groups).savefig(plan.output / "reliability.png", dpi=130)

    def wrong(trial: Trial) -> list[int]:
        return [run.wrong for run in scores[trial]]

    rows = [
        [
            f"wrong edges: {_label(trial)}",
            mean_sd(wrong(trial), 2),
            *target.cells(float(np.mean(wrong(trial)))),
        ]
        for trial, target in targets.items()
    ]
    for name, (case, runs) in product(_RIVALS, races.items()):
        ratio = slowdown(runs, name)
        rows.append([f"times faster than {name}: {case.label}", f"{ratio:.1f}", *SPEED_UP.cells(ratio)])
    for name, group in groups.items():
        share, error = share_real(*pooled(group)), reliability(*pooled(group)).error
        rows.append([f"real at 0.9 or more: {name}", figure(share, ".4f"), *SHARE_REAL.cells(share)])
        rows.append([f"calibration error: {name}", figure(error, ".3f"), *CALIBRATION.cells(error)])
    strategies = [
        [_label(ei), mean_sd(wrong(ei)), mean_sd(wrong(random))]
        for ei, random in zip(blind, at_random, strict=True)
    ]
    tables = (
        table(["figure", "measured", "must", "aim", "met"], rows),
        table(["wrong edges", "ei", "random"], strategies),
        table(["case", *HONESTY], [[_label(trial), *honesty(scores[trial])] for trial in (*targets, *blind)]),
    )
    return "\n\n".join([plan.caption, *tables])


def _label(trial: Trial) -> str:
    if not trial.budget:
        return f"{trial.case.label}, all nodes"
    heartbeat = f"heartbeat {trial.heartbeat}" if trial.heartbeat else "no heartbeats"
    return f"{trial.case.label}, {trial.budget} asked, {heartbeat}"


def _draw_reliability(groups: Mapping[str, Sequence[Score]]) -> Figure:
    plot = Figure(figsize=(5.5, 5.5), layout="constrained")
    axes = plot.subplots()
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--", linewidth=1)
    for name, scores in groups.items():
        stated, observed, pairs = reliability(*pooled(scores))
        spread = np.sqrt(stated * (1 - stated) / pairs)
        axes.errorbar(
            stated, observed, spread, marker="o", capsize=3, label=f"{name} ({pairs.sum():.0f} pairs)"
        )
    title = "Pairs between 0.05 and 0.95, with binomial standard errors"
    axes.set(title=title, xlabel="probability given", ylabel="share that is real", xlim=(0, 1), ylim=(0, 1))
    axes.legend()
    return plot
