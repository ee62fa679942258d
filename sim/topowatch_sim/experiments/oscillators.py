"""`sine` from phases alone, and with its best-linked node absent from the data."""

import time
from typing import Any

import numpy as np

import topowatch
from topowatch.phasors import wrap
from topowatch_sim import networks, scenarios
from topowatch_sim.experiments.markdown import mean_sd, table
from topowatch_sim.experiments.plan import Plan
from topowatch_sim.experiments.trials import HONESTY, Score, honesty, score
from topowatch_sim.networks import Network

PHASES: dict[str, dict[str, Any]] = {
    "as described": {},
    "no noise": {"noise": 0},
    "three times the noise": {"noise": 0.3},
    "readings off by 0.05 rad": {"jitter": 0.05},
    "uneven times, readings off by 0.01 rad": {"uneven": True, "jitter": 0.01},
    "a frame every 0.4 s": {"step": 0.4},
    "a frame every 0.02 s": {"step": 0.02},
    "coupling 0.1": {"coupling": 0.1},
    "coupling 0.6": {"coupling": 0.6},
    "coupling 2": {"coupling": 2},
}
HIDDEN = [
    (angles, frames) for angles in ("turning", "close", "drifting", "power flow") for frames in (60, 300)
]


def run(plan: Plan) -> str:
    tables = []
    for title, trials in (
        ("phases alone", plan.repeat("phases", from_phases, list(PHASES))),
        ("a hub is absent", plan.repeat("hidden", without_hub, HIDDEN)),
    ):
        rows = []
        for case, runs in trials.items():
            scores, seconds = zip(*runs, strict=True)
            wrong = mean_sd([run.wrong for run in scores], 2)
            rows.append(
                [
                    case if isinstance(case, str) else f"{case[0]}, {case[1]} frames",
                    wrong,
                    *honesty(scores),
                    f"{np.median(seconds):.2f}",
                ]
            )
        tables.append(table([title, "wrong edges", *HONESTY, "CPU seconds"], rows))
    return "\n\n".join([plan.caption, *tables])


def from_phases(case: str, seed: int) -> tuple[Score, float]:
    network = networks.random_graph(20, 3, seed=seed, spread=0.2)
    t, angle_rad = scenarios.kuramoto(network, seed=seed, **PHASES[case])
    return _timed({"angle_rad": wrap(angle_rad)}, network, t=t, seed=seed)


def without_hub(case: tuple[str, int], seed: int) -> tuple[Score, float]:
    (angles, frames), rng = case, np.random.default_rng(seed)
    network = networks.barabasi_albert(30, 2, seed=seed, spread=0.3)
    weights, draws = network.matrix(), rng.normal(0, 0.3, (frames, 30))
    angle_rad = {
        "turning": scenarios.sine(network, frames, seed=seed).states["angle_rad"],
        "close": draws,
        "drifting": draws.cumsum(axis=0) / 3,
        "power flow": draws @ np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights),
    }[angles]
    p_pu = (weights * np.sin(angle_rad[:, :, None] - angle_rad[:, None])).sum(axis=2)
    p_pu += rng.normal(0, 0.01 * np.abs(p_pu).max(), p_pu.shape)
    kept = np.delete(np.arange(30), np.count_nonzero(weights, axis=1).argmax())
    pairs = zip(*np.nonzero(np.triu(weights[kept][:, kept])), strict=True)
    truth = Network(network.nodes[:-1], {(int(one), int(other)): 1.0 for one, other in pairs})
    return _timed({"angle_rad": angle_rad[:, kept], "p_pu": p_pu[:, kept]}, truth, seed=seed)


def _timed(fields: dict[str, Any], truth: Network, **options: Any) -> tuple[Score, float]:
    started = time.process_time()
    estimate = topowatch.infer(fields, model="sine", **options)
    return score(estimate, truth), time.process_time() - started
