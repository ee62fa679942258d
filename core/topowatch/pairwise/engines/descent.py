"""Point estimates that give the sampler a good place to start."""

import math

import numpy as np

from topowatch.arrays import Floats
from topowatch.compiled import compiled
from topowatch.pairwise.engines.incidence import Evidence, Incidence, diagonal
from topowatch.pairwise.engines.regression import (
    BACKGROUND_ENERGY,
    COUNT,
    Sums,
    conditional,
    residual_sums,
    shift_weight,
    times_weights,
    whiten,
)


@compiled
def lasso(
    incidence: Incidence,
    sums: Sums,
    folded: Evidence,
    weight: Floats,
    noise: Floats,
    ridge: Floats,
    least_noise: float,
    penalty: float,
) -> None:
    """A joint non-negative lasso, in place, with the penalty in standard errors.

    Being convex, it does not commit to the first of several collinear links, as a chain from no links would.
    The noise is re-estimated afterwards.
    """
    evidence = whiten(incidence, sums, noise, ridge, folded)
    own, fitted = diagonal(incidence, evidence.gram), times_weights(incidence, evidence.gram, weight)
    for _ in range(6):
        for end, mate in enumerate(incidence.mate):
            if end < mate:
                pull, precision = conditional(incidence, evidence, own, fitted, weight, end)
                best = max(pull - penalty * math.sqrt(precision), 0.0) / precision if precision > 0 else 0.0
                shift_weight(incidence, evidence.gram, end, best, weight, fitted)
    squares, along = residual_sums(incidence, sums, weight)
    free = sums.totals[COUNT].copy()
    for end, i in enumerate(incidence.node):
        if weight[incidence.pair[end]] != 0:
            free[i] -= own[end] / (own[end] + own[incidence.mate[end]] + 1e-300)
    for i in range(len(noise)):
        if sums.totals[COUNT, i] > 2:
            left = squares[i] - along[i] ** 2 / (sums.totals[BACKGROUND_ENERGY, i] + ridge[i])
            noise[i] = max(left / max(free[i] - 1, 1.0), least_noise, noise[i] / 8)


@compiled
def refit(incidence: Incidence, evidence: Evidence, weight: Floats, ridge: float) -> None:
    """Move the present links' weights to their joint optimum, by conjugate gradients.

    Nodes that act nearly alike leave cycles of links along which node-by-node updates only creep.
    """
    pair, linked, positive = incidence.pair, weight != 0, weight > 0
    scale, slope = np.full(len(weight), ridge), np.zeros(len(weight))
    own, fitted = diagonal(incidence, evidence.gram), times_weights(incidence, evidence.gram, weight)
    for end in range(len(pair)):
        scale[pair[end]] += own[end]
        slope[pair[end]] += linked[pair[end]] * (evidence.pull[end] - fitted[end])
    direction, progress = np.zeros(len(weight)), np.inf
    for _ in range(60):
        previous, progress = progress, 0.0
        for e in range(len(weight)):
            progress += slope[e] ** 2 / scale[e]
        if progress < 0.01:
            break
        for e in range(len(weight)):
            direction[e] = slope[e] / scale[e] + progress / previous * direction[e]
        image, bent, curvature = times_weights(incidence, evidence.gram, direction), ridge * direction, 0.0
        for end in range(len(pair)):
            bent[pair[end]] += linked[pair[end]] * image[end]
        for e in range(len(weight)):
            curvature += direction[e] * bent[e]
        for e in range(len(weight)):
            weight[e] += progress / curvature * direction[e]
            slope[e] -= progress / curvature * bent[e]
    for e in range(len(weight)):
        weight[e] = max(weight[e], 0.0) if positive[e] else weight[e]
