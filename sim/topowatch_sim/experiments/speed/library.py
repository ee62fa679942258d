"""The Python library beside its peers, in CPU time on one thread."""

import time

import numpy as np

import topowatch
from topowatch_sim import ac, networks, scenarios
from topowatch_sim.experiments.speed.tools import Row, grid, resident_mib
from topowatch_sim.scenarios import Scenario
from topowatch_sim.scoring import wrong_edges

_SETTLING = 120  # frames, which are not timed
_TRACKED = {118: 1200, 2000: 1200, 10_000: 150}  # buses, and frames
_SAMPLE = 200  # nodes that abess is fitted to


def tracker(seed: int) -> list[Row]:
    return [against_state_estimation(buses, frames, seed) for buses, frames in _TRACKED.items()]


def sine_2000(seed: int) -> list[Row]:
    return [against_abess(2000, 200, seed, runs=3)]


def sine_10000(seed: int) -> list[Row]:
    return [against_abess(10_000, 300, seed, sample=20)]


def sine_feed(nodes: int, frames: int, seed: int) -> Scenario:
    return scenarios.sine(networks.small_world(nodes, seed=seed, spread=0.5), frames, seed=seed)


def against_state_estimation(buses: int, frames: int, seed: int) -> Row:
    from topowatch_sim.experiments.grid.least_squares import linear_estimation_s

    scenario = ac.simulate(grid(buses), seed=seed, frames=_SETTLING + frames, events=[], rate=60, drift=0)
    watching, fields = topowatch.Tracker("ac", network=grid(buses)), scenario.fields
    watching.warm_up()
    for frame, t in enumerate(scenario.t.tolist()):
        if frame == _SETTLING:
            began = time.process_time()
        watching.observe(t, {name: cells[frame] for name, cells in fields.items()}, scenario.nodes)
    ours = 1000 * (time.process_time() - began) / frames
    theirs = 1000 * linear_estimation_s(scenario, slice(_SETTLING, None)) / frames
    return Row(
        f"a quiet frame from a PMU at each of {buses:,} buses, against power-grid-model",
        f"{ours:.2f} against {theirs:.2f} ms a frame: {theirs / ours:.1f} times as fast",
    )


def against_abess(nodes: int, frames: int, seed: int, sample: int = _SAMPLE, runs: int = 1) -> Row:
    small, scenario = sine_feed(60, 60, seed), sine_feed(nodes, frames, seed)
    topowatch.infer(small.fields, **small.keywords)  # loads the compiled kernels
    spent = []
    for _ in range(runs):
        began = time.process_time()
        estimate = topowatch.infer(scenario.fields, **scenario.keywords)
        spent.append(time.process_time() - began)
    ours, mib = float(np.median(spent)), resident_mib("VmHWM")
    theirs, their_wrong = _by_abess(scenario, sample, seed)
    return Row(
        f"`infer`, `sine` with no model, {nodes:,} nodes by {frames} frames, against abess",
        f"{ours:.1f} against {theirs:,.0f} s: {theirs / ours:.0f} times as fast, {mib:,.0f} MiB; "
        f"{wrong_edges(estimate.edges, scenario.truth())} against {their_wrong:,.0f} wrong edges "
        f"of {len(scenario.truth().weights):,}",
    )


def _by_abess(scenario: Scenario, sample: int, seed: int) -> tuple[float, float]:
    """Its time and wrong edges, scaled up from a sample of nodes, at the threshold that suits it best."""
    from abess.linear import LinearRegression

    size, pairs = len(scenario.nodes), np.array(list(scenario.truth().weights))
    weight, real, cpu_s = np.zeros((sample, size)), np.zeros((sample, size), bool), 0.0
    for row, node in enumerate(np.random.default_rng(seed).choice(size, sample, replace=False).tolist()):
        others = np.arange(size) != node
        design = scenario.gain(slice(None), node, slice(None))[others].T
        began = time.process_time()
        weight[row, others] = LinearRegression().fit(design, scenario.response[:, node]).coef_
        cpu_s += time.process_time() - began
        real[row, pairs[:, ::-1][pairs == node]] = True
    wrong = min(np.count_nonzero((weight > least) != real) for least in np.linspace(0, 1, 51))
    return cpu_s * size / sample, wrong * size / sample / 2  # a pair has two ends
