"""The ways in which a real recording is worse than the paper's. Each returns a new scenario."""

from dataclasses import replace

import numpy as np

from topowatch.arrays import Floats
from topowatch_sim.scenarios import Scenario


def uneven_noise(scenario: Scenario, factor: float = 3.0, *, seed: int = 0) -> Scenario:
    """Scale each node's noise by its own log-uniform draw between 1 / `factor` and `factor`."""
    scale = factor ** np.random.default_rng([seed, *b"uneven"]).uniform(-1.0, 1.0, len(scenario.nodes))
    response = scenario.noiseless + (scenario.response - scenario.noiseless) * scale
    return replace(scenario, response=response, noise_sd=scenario.noise_sd * scale)


def missing_cells(scenario: Scenario, share: float = 0.1, *, seed: int = 0) -> Scenario:
    """Lose each cell of each field, states too, with probability `share`."""
    rng = np.random.default_rng([seed, *b"missing"])

    def thinned(cells: Floats) -> Floats:
        return np.where(rng.random(cells.shape) < share, np.nan, cells)

    states = {name: thinned(cells) for name, cells in scenario.states.items()}
    return replace(scenario, states=states, response=thinned(scenario.response))


def wild_readings(scenario: Scenario, count: int = 10, size: float = 10.0, *, seed: int = 0) -> Scenario:
    """Throw `count` responses off, either way, by 1 to `size` times the largest response."""
    rng = np.random.default_rng([seed, *b"wild"])
    response = scenario.response.copy()
    error = rng.choice([-1.0, 1.0], count) * rng.uniform(1.0, size, count) * np.abs(scenario.noiseless).max()
    response.flat[rng.choice(response.size, count, replace=False)] += error
    return replace(scenario, response=response)


def other_units(scenario: Scenario, scale: float = 1000.0) -> Scenario:
    """Multiply the responses by `scale`. The true weights stay in the old units."""
    return replace(
        scenario,
        response=scenario.response * scale,
        noiseless=scenario.noiseless * scale,
        noise_sd=scenario.noise_sd * scale,
    )
