"""How well directed links are ranked, and how fast, against pysindy, PCMCI, a random forest and ridge."""

import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import topowatch
from topowatch.arrays import Floats
from topowatch_sim.dynamics import repressilator, ring
from topowatch_sim.dynamics_genes import expression
from topowatch_sim.dynamics_scoring import average_precision
from topowatch_sim.experiments.markdown import mean_sd, table
from topowatch_sim.experiments.plan import Plan

_TREES = 100
_LARGE_RUNS = 2
_MOST_FOR_PCMCI = 20  # nodes; it takes many minutes on 100


class Case(NamedTuple):
    draw: Callable[..., Any]
    lags: int = 1  # for the peers; topowatch gets its default options
    hill: bool = False  # whether pysindy is given the true dictionary
    large: bool = False


CASES = {
    "repressilator, variance 1e-1": Case(partial(repressilator, 50, 0.1), hill=True),
    "ring": Case(ring, lags=5),
    "10 genes, 5 series of 21": Case(expression),
    "10 genes, 10 series, noisier and finer": Case(
        partial(expression, 10, 10, measurement_noise=0.12, interval=0.5)
    ),
    "10 genes, pushed for 6 frames of 21": Case(partial(expression, pushed=6)),
    "100 genes, 10 series of 21": Case(partial(expression, 100, 10), large=True),
    "100 genes, 1 series of 200": Case(partial(expression, 100, 1, 200), large=True),
}


class Result(NamedTuple):
    areas: list[float]  # one for each of the method's settings
    cpu_s: float  # of one setting


def run(plan: Plan, cases: Sequence[str] = tuple(CASES)) -> str:
    rows = []
    for name, seeds in plan.repeat("narx_peers", partial(_race, plan.seeds[:_LARGE_RUNS]), cases).items():
        runs = [results for results in seeds if results]
        ours_s = np.mean([results["topowatch"].cpu_s for results in runs])
        for method in runs[0]:
            areas = np.array([results[method].areas for results in runs])
            cpu_s = np.mean([results[method].cpu_s for results in runs])
            best = mean_sd(areas[:, areas.mean(axis=0).argmax()], 2)
            rows.append([name, method, len(runs), best, f"{cpu_s:.3f}", f"{cpu_s / ours_s:.1f}"])
    note = (
        f"Simulated. The forest has {_TREES} trees for each node. Each peer's best setting is chosen "
        "for each case with the truth in hand; topowatch has its default options."
    )
    header = ["case", "method", "runs", "area under precision-recall", "CPU s", "times topowatch's"]
    return f"{plan.caption} {note}\n\n{table(header, rows)}"


def _race(large_seeds: range, name: str, seed: int) -> dict[str, Result]:
    case = CASES[name]
    if case.large and seed not in large_seeds:
        return {}
    drawn = case.draw(seed=seed)
    series = drawn.values if drawn.values.ndim == 3 else drawn.values[None]
    size = len(drawn.sign) - len(getattr(drawn, "inputs", ()))
    series = series[:, :, np.ptp(series, axis=(0, 1)) > 0]  # a constant input would stop the peers
    methods = {"topowatch": _ours, "forest": _forest, "ridge": _ridge, "pysindy": _sindy, "PCMCI": _pcmci}
    if size > _MOST_FOR_PCMCI:
        del methods["PCMCI"]
    found = {}
    for method, rank in methods.items():
        with warnings.catch_warnings(action="ignore"):
            rank(series[:, :30, :2], case)  # loads its modules and kernels
            start_s = time.process_time()
            scores = rank(series, case)
        cpu_s = (time.process_time() - start_s) / len(scores)
        truth = drawn.sign[:size, :size]
        found[method] = Result([average_precision(score[:size, :size], truth) for score in scores], cpu_s)
    return found


def _ours(series: Floats, case: Case) -> list[Floats]:
    return [topowatch.infer([{"value": values} for values in series], model="narx").probability.toarray()]


def _regression(series: Floats, lags: int) -> tuple[Floats, Floats]:
    """The past, (rows, lags x nodes), and the present. No row spans two series."""
    past = np.concatenate([series[:, lags - lag : -lag] for lag in range(1, lags + 1)], axis=2)
    return past.reshape(-1, past.shape[2]), series[:, lags:].reshape(-1, series.shape[2])


def _standard(series: Floats) -> Floats:
    scaled: Floats = (series - series.mean(axis=(0, 1))) / series.std(axis=(0, 1))
    return scaled


def _by_source(importance: Floats) -> Floats:
    """From (functions x sources, targets)."""
    nodes = importance.shape[1]
    summed: Floats = np.abs(importance).reshape(-1, nodes, nodes).sum(axis=0)
    return summed


def _forest(series: Floats, case: Case) -> list[Floats]:
    """As dynGENIE3 does: predict each node's change plus its decay, for two guesses at the decay."""
    from sklearn.ensemble import RandomForestRegressor

    past, present = _regression(_standard(series), case.lags)
    forest, scores = RandomForestRegressor(_TREES, max_features="sqrt", random_state=0), []
    for kept in (0.0, 0.6):
        made = present - kept * past[:, : present.shape[1]]
        scores.append(_by_source(np.array([forest.fit(past, y).feature_importances_ for y in made.T]).T))
    return scores


def _ridge(series: Floats, case: Case) -> list[Floats]:
    from sklearn.linear_model import Ridge

    past, present = _regression(_standard(series), case.lags)
    return [_by_source(Ridge(alpha).fit(past, present).coef_.T) for alpha in (0.01, 1.0, 10.0, 100.0)]


def _sindy(series: Floats, case: Case) -> list[Floats]:
    from pysindy import STLSQ

    past, present = _regression(series, case.lags)
    if case.hill:
        past = np.concatenate([past, *(1 / (1 + past**power) for power in (1, 2, 3, 4))], axis=1)
    past, present = (_standard(values[None])[0] for values in (past, present))
    return [_by_source(STLSQ(threshold).fit(past, present).coef_.T) for threshold in (0.01, 0.03, 0.1, 0.3)]


def _pcmci(series: Floats, case: Case) -> list[Floats]:
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    data = DataFrame(dict(enumerate(series)), analysis_mode="multiple")
    found = PCMCI(data, ParCorr(), verbosity=0).run_pcmci(tau_min=1, tau_max=case.lags, pc_alpha=0.1)
    return [-found["p_matrix"][:, :, 1:].min(axis=2)]
