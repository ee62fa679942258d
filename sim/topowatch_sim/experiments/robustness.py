"""The default method away from the paper's set-up."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from topowatch_sim import networks, scenarios, spoiling
from topowatch_sim.experiments.cases import DENSE_GAME, GRID, Case, game, grid
from topowatch_sim.experiments.markdown import mean_sd, table
from topowatch_sim.experiments.plan import Plan
from topowatch_sim.experiments.trials import HONESTY, Trial, attempt, honesty
from topowatch_sim.networks import Network
from topowatch_sim.scenarios import Scenario

_LARGEST_ASKED = 118  # nodes; acting out interrogation takes a solve for each


def _thousandfold(scenario: Scenario, seed: int) -> Scenario:
    return spoiling.other_units(scenario, 1000.0)


_GRAPHS: dict[str, Callable[..., Network]] = {
    "small-world": networks.small_world,
    "random": networks.random_graph,
    "lattice": networks.lattice,
}
_SPOILS: dict[str, Callable[..., Scenario]] = {
    "uneven noise": spoiling.uneven_noise,
    "a tenth of cells missing": spoiling.missing_cells,
    "10 wild readings": spoiling.wild_readings,
    "responses x 1000": _thousandfold,
}
CASES = (
    DENSE_GAME,
    GRID,
    *(Case(f"game, {name}", scenarios.ultimatum, graph) for name, graph in _GRAPHS.items()),
    *(Case(f"sine, {name}", scenarios.sine, partial(graph, spread=0.5)) for name, graph in _GRAPHS.items()),
    Case("prisoner's dilemma, small-world", scenarios.matrix_game, networks.small_world),
    *(replace(game(2, size), name=f"game c=2, {size} nodes") for size in (30, 250, 500)),
    Case("sine, small-world, 500 nodes", scenarios.sine, partial(networks.small_world, 500, spread=0.5)),
    *(grid(buses) for buses in networks.IEEE_CASES if buses != 118),
    *(
        replace(case, name=f"{case.name}, {name}", spoil=spoil)
        for name, spoil in _SPOILS.items()
        for case in (DENSE_GAME, GRID)
    ),
    *(replace(case, name=f"{case.name}, 3 frames", frames=3) for case in (DENSE_GAME, GRID)),
)


def run(plan: Plan, cases: Sequence[Case] = CASES) -> str:
    sizes = {case: len(case.network(seed=0).nodes) for case in cases}
    halves = {case: Trial(case, size // 2) for case, size in sizes.items() if size <= _LARGEST_ASKED}
    scores = plan.repeat("robustness", attempt, [*map(Trial, cases), *halves.values()])
    rows = []
    for case in cases:
        whole = scores[Trial(case)]
        edges = f"{np.mean([run.edges for run in whole]):.0f}"
        half = mean_sd([run.wrong for run in scores[halves[case]]]) if case in halves else "-"
        rows.append([case.label, edges, half, mean_sd([run.wrong for run in whole]), *honesty(whole)])
    header = ["case", "edges", "wrong, half asked", "wrong, all nodes", *HONESTY]
    return f"{plan.caption} The last three columns are for all nodes.\n\n{table(header, rows)}"
