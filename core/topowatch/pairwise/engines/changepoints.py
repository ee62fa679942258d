"""Which pairs' weights differ before and after some frame.

For each pair, "one weight throughout, or no link" is weighed against a cut, an addition and an alteration
at every frame. The likeliest change is applied, its neighbours are weighed again, and so on.
"""

import math
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats
from topowatch.compiled import compiled, compiled_step
from topowatch.pairwise.engines.incidence import Incidence
from topowatch.pairwise.engines.slab import log_bayes_factor, weight_moments

# The rows of the result. A change comes between EARLIEST and LATEST, most likely at FRAME.
LOG_FACTOR, LOG_ODDS, LONE_LOG_ODDS, FRAME, EARLIEST, LATEST, BEFORE, BEFORE_SD, AFTER, PROBABILITY = range(
    10
)
_CAP = 2.5  # sd: no one reading may speak louder than this for a change
_WORTH_A_LOOK = 12.0  # the squared difference of the two weights, in standard errors


class Hazard(NamedTuple):
    """One pair's prior chance of a change at each frame; rows for a cut, an addition and an alteration."""

    lone: Floats  # (3,) at any allowed frame
    shared: Floats  # (3, frames) more at frames where other links have changed
    first: int  # allowed frames
    last: int


class Series(NamedTuple):
    incidence: Incidence
    design: Floats  # (ends, frames)
    residual: Floats  # (nodes, frames) under the weights in `piecewise`
    precision: Floats  # (nodes, frames)
    earlier: Floats  # (2, pairs): pull and precision from frames that are gone
    piecewise: Floats  # (3, pairs): the frame of a change, and the weights before and after it


@compiled
def find_changes(series: Series, slab: Floats, density: float, hazard: Hazard) -> Floats:
    """Returns the rows named above for each pair, and leaves the changes applied to `series`."""
    incidence = series.incidence
    pairs, frames = len(incidence.keys), series.design.shape[1]
    found, end_of = np.zeros((10, pairs)), np.empty(pairs, np.int64)
    for side in range(len(incidence.pair)):
        end_of[incidence.pair[side]] = side
    capped = np.empty_like(series.precision)
    for i in range(len(capped)):
        _cap(series, i, capped)
    work, shares = np.empty((4, frames + 1)), np.empty(slab.shape[1])
    for pair in range(pairs):
        _weigh(series, capped, end_of[pair], slab, density, hazard, work, shares, found)

    taken, first_look = np.zeros(pairs, np.bool_), np.zeros((2, pairs))
    while True:
        pair, best = -1, 0.0
        for other in range(pairs):
            if not taken[other] and found[LOG_ODDS, other] > best:
                pair, best = other, found[LOG_ODDS, other]
        if pair < 0:
            break
        end, taken[pair], rivals = end_of[pair], True, 0.0
        first_look[0, pair] = found[LOG_FACTOR, pair]
        for _ in range(2):  # the capped readings understate a large change
            _apply(series, end, found, capped)
            _weigh(series, capped, end, slab, density, hazard, work, shares, found)
        for i in (incidence.node[end], incidence.neighbour[end]):
            for other in range(incidence.start[i], incidence.start[i + 1]):
                if not taken[incidence.pair[other]]:
                    was = found[LOG_ODDS, incidence.pair[other]]
                    _weigh(series, capped, other, slab, density, hazard, work, shares, found)
                    rivals += math.exp(was - best) if found[LOG_ODDS, incidence.pair[other]] < 0 else 0.0
        first_look[1, pair], found[PROBABILITY, pair] = best, 1 / (1 + rivals)

    for pair in range(pairs):
        if taken[pair]:
            # What the changes leave unexplained may be the real cause, such as a sensor gone noisy.
            doubt = 1 - 1 / _misfit(series, end_of[pair], int(found[FRAME, pair]))
            log_odds = min(first_look[1, pair] - doubt * first_look[0, pair], found[LOG_ODDS, pair])
            found[PROBABILITY, pair] = 1 / (1 / found[PROBABILITY, pair] + math.exp(min(-log_odds, 60.0)))
    return found


@compiled_step
def _cap(series: Series, i: int, capped: Floats) -> None:
    for t in range(capped.shape[1]):
        capped[i, t] = series.precision[i, t] / max(
            1.0, series.precision[i, t] * (series.residual[i, t] / _CAP) ** 2
        )


@compiled_step
def _weigh(
    series: Series,
    capped: Floats,
    end: int,
    slab: Floats,
    density: float,
    hazard: Hazard,
    work: Floats,
    shares: Floats,
    found: Floats,
) -> None:
    incidence, design, residual, frames = (
        series.incidence,
        series.design,
        series.residual,
        series.design.shape[1],
    )
    pair, mate, i, j = incidence.pair[end], incidence.mate[end], incidence.node[end], incidence.neighbour[end]
    pulls, precisions, contrast, chance = work[0], work[1], work[2], work[3]
    at, before, after = series.piecewise[0, pair], series.piecewise[1, pair], series.piecewise[2, pair]
    for t in range(frames):
        near, far = capped[i, t] * design[end, t], capped[j, t] * design[mate, t]
        chance[t] = near * design[end, t] + far * design[mate, t]
        contrast[t] = near * residual[i, t] + far * residual[j, t] + chance[t] * (before if t < at else after)
    pull, precision = series.earlier[0, pair], series.earlier[1, pair]
    for t in range(frames):
        pulls[t], precisions[t] = pull, precision
        pull, precision = pull + contrast[t], precision + chance[t]
    for t in range(frames):
        spread = precisions[t] * (precision - precisions[t]) * precision
        contrast[t] = (
            (pulls[t] * precision - pull * precisions[t]) ** 2 / spread
            if spread > 1e-9 * precision**3
            else 0.0
        )
    bar = _WORTH_A_LOOK
    for t in range(hazard.first, hazard.last):
        bar = max(bar, contrast[t] - 16)

    null = total = lone_total = top = -np.inf
    for t in range(hazard.first, hazard.last):
        chance[t] = -np.inf
        if contrast[t] < bar and hazard.shared[0, t] == 0:
            continue
        if null == -np.inf:
            null = np.logaddexp(
                math.log(1 - density), math.log(density) + log_bayes_factor(pull, precision, slab, shares)
            )
        late = log_bayes_factor(pull - pulls[t], precision - precisions[t], slab, shares)
        late_mean, _ = weight_moments(pull - pulls[t], precision - precisions[t], slab, shares)
        early = log_bayes_factor(pulls[t], precisions[t], slab, shares) + math.log(density)
        early_mean, early_square = weight_moments(pulls[t], precisions[t], slab, shares)
        for kind in range(3):
            factor = (early if kind != 1 else math.log(1 - density)) + (late if kind != 0 else 0.0) - null
            odds = factor + math.log(hazard.lone[kind] + hazard.shared[kind, t])
            chance[t] = np.logaddexp(chance[t], odds)
            lone_total = np.logaddexp(lone_total, factor + math.log(hazard.lone[kind]))
            if odds > top:
                top, found[LOG_FACTOR, pair], found[FRAME, pair] = odds, factor, t
                found[BEFORE, pair], found[AFTER, pair] = early_mean * (kind != 1), late_mean * (kind != 0)
                found[BEFORE_SD, pair] = math.sqrt(max(early_square - early_mean**2, 0.0)) * (kind != 1)
        total = np.logaddexp(total, chance[t])
    found[LOG_ODDS, pair], found[LONE_LOG_ODDS, pair] = total, lone_total
    found[EARLIEST, pair] = found[LATEST, pair] = found[FRAME, pair]
    for t in range(hazard.first, hazard.last if total > 0 else 0):
        if chance[t] > total - 6:
            found[EARLIEST, pair], found[LATEST, pair] = (
                min(found[EARLIEST, pair], t),
                max(found[LATEST, pair], t),
            )


@compiled_step
def _apply(series: Series, end: int, found: Floats, capped: Floats) -> None:
    incidence, piecewise = series.incidence, series.piecewise
    pair = incidence.pair[end]
    for side in (end, incidence.mate[end]):
        for t in range(capped.shape[1]):
            old = piecewise[1, pair] if t < piecewise[0, pair] else piecewise[2, pair]
            new = found[BEFORE, pair] if t < found[FRAME, pair] else found[AFTER, pair]
            series.residual[incidence.node[side], t] -= (new - old) * series.design[side, t]
        _cap(series, incidence.node[side], capped)
    piecewise[0, pair], piecewise[1, pair], piecewise[2, pair] = (
        found[FRAME, pair],
        found[BEFORE, pair],
        found[AFTER, pair],
    )


@compiled_step
def _misfit(series: Series, end: int, frame: int) -> float:
    """The larger of the two ends' mean squared residuals since `frame`, over their noise; at least 1."""
    worst = 1.0
    for i in (series.incidence.node[end], series.incidence.neighbour[end]):
        count = total = 1.0
        for t in range(frame, series.residual.shape[1]):
            count += series.precision[i, t] > 0
            total += min(series.precision[i, t] * series.residual[i, t] ** 2, 25.0)
        worst = max(worst, total / count)
    return worst
