"""What follows from the model alone, before any reading."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from topowatch.arrays import Floats
from topowatch.grid.estimation.grid_model import Grid
from topowatch.grid.estimation.least_squares import EstimationProblem, estimate_state
from topowatch.grid.estimation.sensitivities import Sensitivities
from topowatch.grid.estimation.topology import Topology
from topowatch.grid.hypotheses.comparison import Earlier
from topowatch.grid.hypotheses.scorer import Scorer
from topowatch.grid.hypotheses.tables import power_size, with_model
from topowatch.grid.measurements.channels import Channels
from topowatch.grid.measurements.summary import Summary

_SMALL, _NEGLIGIBLE = 1e-2, 1e-10  # a share by which powers move, and a variance beside that


@lru_cache(maxsize=2)
def power_flow(grid: Grid) -> Floats:
    """x at the model's own operating point."""
    solution = estimate_state(_unmetered(grid), _flat(grid))
    return solution.x if solution.converged else _flat(grid)


@lru_cache(maxsize=2)
def fluctuation(grid: Grid) -> Floats:
    """(quantities, 2): each one's variance, per unit of relative variance in every load and unit's output."""
    if not grid.has_operating_point:
        return np.zeros((grid.quantities, 2))
    problem, at = _unmetered(grid), grid.at
    variance = problem.table.variance.copy()
    for rows in (at.drop, at.balance, at.levels):
        variance[rows] = np.minimum(variance[rows], _NEGLIGIBLE)
    variance[at.setpoint, 1] = np.where(grid.regulated, _NEGLIGIBLE, 1.0)
    moved = _SMALL**2 * (power_size(grid.load) ** 2 + power_size(grid.generation) ** 2) + _NEGLIGIBLE
    moved[grid.regulated, 1] = np.inf
    if grid.regulated.sum() > grid.slack.sum():  # the units share out the difference
        variance[at.levels[0], 1] = 1.0
    else:
        moved[grid.slack, 0] = np.inf
    variance[at.schedule] = moved
    errors = problem.errors._replace(impedance=np.zeros(grid.branches))
    problem = replace(problem, table=problem.table._replace(variance=variance), errors=errors)
    found = Sensitivities(problem, problem.linearise(power_flow(grid))).fitted_variance / _SMALL**2
    found[at.voltage, 0] = 0.0  # they share an arbitrary turn
    return found


def _flat(grid: Grid) -> Floats:
    return np.zeros((grid.branches + 2 * grid.buses + 1, 4))


def _unmetered(grid: Grid) -> EstimationProblem:
    nothing = np.zeros((grid.quantities, 2))
    case = with_model(
        Topology(grid), Channels(grid), Summary.blank(0), _flat(grid), nothing, 0.0, Earlier.nothing(grid)
    )
    return Scorer(case).problem(frozenset())[0]
