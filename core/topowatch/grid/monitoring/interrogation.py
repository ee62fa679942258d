"""Expected improvement: which bus's readings would settle the most."""

from collections.abc import Mapping

import numpy as np

from topowatch.arrays import Floats
from topowatch.grid.estimation.measurement_model import evaluate
from topowatch.grid.hypotheses.branches import Opened
from topowatch.grid.hypotheses.hypothesis import Support, largest
from topowatch.grid.hypotheses.search import Search
from topowatch.grid.monitoring.observability import NewSensors, told_apart

_STAKES = 10.0  # a wrong circuit counts as this many wrong edges of a network that is merely being learned
_COINCIDENCE = 0.05  # outages come together, but an unseen one is no likelier for a step in load
_RIVALS = 8
_WORK = 8_000  # buses times branches that could be open unseen
_LEAST_WEIGHT = 1e-7


def expected_improvement(search: Search, posterior: Mapping[Support, float]) -> Floats:
    """Per bus: the weight of each rival explanation and unseen outage, times the chance of settling it."""
    case, view, scorer = search.case, search.view, search.scorer
    sensors, changed = NewSensors(view), any(one.changes_topology for one in search.best)
    rivals: dict[object, tuple[Support, float]] = {}
    for support, probability in posterior.items():
        # Those that only add to the best are the unseen outages below.
        if (key := scorer.fits[support].topology.key) != view.fit.topology.key and not search.best <= support:
            first, total = rivals.get(key, (support, 0.0))
            rivals[key] = first, total + probability
    # Asking is cheap, however rare changes have been.
    lift = np.exp(-case.log_odds) if case.baseline and not changed else 1.0
    whole = 1 + (lift - 1) * sum(total for _, total in rivals.values())

    prior = (  # and however rare a second outage is
        Opened(0).log_prior(case, list(search.best)) - Opened.as_second(case, list(search.best))
        if np.isnan(case.reported[0])
        else -np.log(case.grid.branches)
    )
    weights = (
        np.exp(np.minimum(view.switching_gain + prior, 0))
        * view.problem.model.closed
        * (1 if changed else _COINCIDENCE)
    )
    branches = np.array(
        [branch for branch, _ in largest(weights, max(_WORK // case.grid.buses, 20), _LEAST_WEIGHT)], int
    )
    total = weights[branches] / (1 + weights.sum()) @ told_apart(sensors.outage_separation(branches))

    for support, probability in sorted(rivals.values(), key=lambda rival: -rival[1])[:_RIVALS]:
        if (weight := lift * probability / whole) > 1e-3:
            fit = scorer.fits[support]
            separation = sensors.separation(
                evaluate(case.grid, scorer.problem(support)[0].model, fit.solution.x)[0] - view.fitted
            )
            total += weight * told_apart(
                np.where((fit.energised != view.fit.energised) & sensors.unread, np.inf, separation)
            )
    return _STAKES * total[: case.grid.modelled_buses]
