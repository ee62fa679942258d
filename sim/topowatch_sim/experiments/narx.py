"""Tables I to III of Jin et al., beside the same methods here, the default method and the targets."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import topowatch
from topowatch_sim.dynamics import Recording, repressilator, ring
from topowatch_sim.dynamics_scoring import Found, coefficients, compare, nrmse, summary
from topowatch_sim.experiments.markdown import figure, table
from topowatch_sim.experiments.narx_kernel import stable_spline
from topowatch_sim.experiments.plan import Plan


class Case(NamedTuple):
    draw: Callable[..., Recording]
    basis: str
    lags: int
    paper: dict[str, tuple[str, str]]  # by method: precision / recall / exact graphs, and NRMSE
    must: str
    aim: str


def _paper(*rows: tuple[str, str]) -> dict[str, tuple[str, str]]:
    return dict(zip(("sgsbl", "sbl", "gsbl", "kernel"), rows, strict=False))


_PERFECT = "100 / 100 / 100"
CASES = {
    "repressilator, no noise": Case(
        partial(repressilator, 50, 0.0), "hill", 1,
        _paper((_PERFECT, "0.001"), (_PERFECT, "0.001"), ("75 / 100 / 0", "3.4")), _PERFECT, "-",
    ),
    "repressilator, variance 1e-3": Case(
        partial(repressilator, 50, 1e-3), "hill", 1,
        _paper(("81 / 98 / 12", "0.94"), ("53 / 100 / 0", "1.28"), ("45 / 100 / 0", "6.89")),
        "98 / 98 / 90", _PERFECT,
    ),
    "repressilator, variance 1e-1": Case(
        partial(repressilator, 50, 1e-1), "hill", 1,
        _paper(("76 / 84 / 8", "3.90"), ("36 / 100 / 0", "4.07"), ("36 / 100 / 0", "6.16")),
        "93 / 90 / 45", "98 / 97 / 80",
    ),
    "ring, 65 samples, 20 dB": Case(
        ring, "linear", 8,
        _paper(("93 / 92 / 49", "1.48"), ("11 / 100 / 0", "9.04"), ("13 / 98 / 0", "7.99"),
               ("46 / 95 / 0", "2.62")),
        "96 / 93 / 60", "99 / 99 / 90",
    ),
}  # fmt: skip
CASES["ring, strong links"] = CASES["ring, 65 samples, 20 dB"]._replace(draw=partial(ring, strong=True))
DEFAULT, AUTO = "default", "default, `--basis auto`"
_SLOW_RUNS = 5  # the paper's baselines take seconds each, so they get only the first seeds


class Result(NamedTuple):
    found: Found
    nrmse: float
    cpu_s: float


def run(plan: Plan, cases: Sequence[str] = tuple(CASES)) -> str:
    graphs, errors = [], []
    for name, runs in plan.repeat("narx", partial(_race, plan.seeds[:_SLOW_RUNS]), cases).items():
        case = CASES[name]
        for method in runs[0]:
            results = [each[method] for each in runs if method in each]
            paper = case.paper.get(method, ("-", "-"))
            targets = (case.must, case.aim) if method == DEFAULT else ("-", "-")
            graphs.append(
                [name, method, len(results), *summary([one.found for one in results]), paper[0], *targets]
            )
            error, cpu_s = np.mean([(one.nrmse, one.cpu_s) for one in results], axis=0)
            ratio = cpu_s / np.mean([each[DEFAULT].cpu_s for each in runs])
            errors.append(
                [name, method, figure(error, ".3f"), paper[1], f"{1000 * cpu_s:.0f}", f"{ratio:.1f}"]
            )
    return "\n\n".join(
        [
            f"Simulated, on seeds {plan.seeds[0]} to {plan.seeds[-1]}. Precision / recall / exact "
            "graphs, in percent, over links between nodes (the paper's Tables I and III):",
            table(["case", "method", "runs", "here", "signs right", "paper", "must", "aim"], graphs),
            "Mean NRMSE of the coefficients (Tables II and III), and CPU time:",
            table(["case", "method", "NRMSE", "paper", "CPU ms", "times the default's"], errors),
        ]
    )


def _race(slow_seeds: range, name: str, seed: int) -> dict[str, Result]:
    case = CASES[name]
    recording, given = case.draw(seed=seed), {"basis": case.basis, "lags": case.lags}
    methods: dict[str, dict[str, Any]] = {DEFAULT: given, AUTO: {}}
    methods |= {
        method: given | {"method": method} for method in case.paper if method == "sgsbl" or seed in slow_seeds
    }
    _measure(case, recording, given)  # loads the compiled kernels
    return {method: _measure(case, recording, options) for method, options in methods.items()}


def _measure(case: Case, recording: Recording, options: dict[str, Any]) -> Result:
    start_s = time.process_time()
    if options.get("method") == "kernel":
        taps = stable_spline(recording.values, len(recording.nodes) - len(recording.inputs), case.lags)
        cpu_s, present, sign = time.process_time() - start_s, np.abs(taps).sum(0) > 0, np.sign(taps.sum(0))
        fitted = {(s, t, "x", lag + 1): float(taps[lag, s, t]) for lag, s, t in np.argwhere(taps).tolist()}
    else:
        estimate = topowatch.infer(recording.fields, **recording.keywords, **options)
        cpu_s = time.process_time() - start_s
        present, sign = estimate.probability.toarray() >= 0.5, estimate.sign.toarray()
        fitted = coefficients(estimate)
    states = len(recording.nodes) - len(recording.inputs)
    size = states * (states * (9 if case.basis == "hill" else 1) + len(recording.inputs)) * case.lags
    error = nrmse(fitted, recording, size) if options else np.nan  # fitted thresholds are in no dictionary
    return Result(compare(present, sign, recording.sign[:states, :states]), error, cpu_s)
