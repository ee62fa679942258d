"""How far each frame can be trusted: after uneven steps, in loud spells, and under heavy tails."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.optimize import minimize_scalar

from topowatch.arrays import Floats, Ints
from topowatch.narx.engines.subsets import RESOLUTION
from topowatch.narx.model.sample import Sample
from topowatch.narx.model.steps import after_one_period, gain
from topowatch.narx.selection.draft import Draft
from topowatch.narx.selection.identification import Identification

_LOG_RATES = np.linspace(-4.5, 2, 7)  # of decay, in a period
_SENSOR_SHARES = (0.02, 0.3, 1.0)  # of the noise, which does not grow with the step
_FEWEST_ROWS, FEWEST_FOR_SPELLS = 30, 120
_SPELLS = (11, 41)  # frames over which the noise's variance is averaged
_PEAK = 15.0  # times their median, which about 1% of normal squares exceed
_QUIETEST = 0.01  # of the mean variance
_BRIEFEST = 5  # frames on each side of a step in the variance
_WORTH = 8.0  # log likelihood
_GROWTHS = np.array(
    [1.5, 4.0, 10.0, 30.0]
)  # of the noise's variance, from a node's lowest level to its highest
_WORTH_LEVEL = 3.0
_MARGIN = 1.0  # standard deviations beyond the largest of as many normal errors
_HEAVY, _UNDER_HEAVY_TAILS = 0.003, 3.0  # with more than this share of outliers, the limit is lower
_CLUSTER, _MOST_IN_CLUSTER = 11, 3  # frames: more outliers together are a change, and not noise


def by_step_length(problem: Identification, draft: Draft) -> Draft:
    """With the rate of decay, and the growth of the noise with the step, that suit its terms best.

    The noise of a relaxing node has the variance 1 - exp(-2 r s) after s periods.
    """
    record, rows = problem.record, draft.rows
    if not record.uneven:
        return draft
    now, columns = record.filled[draft.target], draft.columns(problem)
    rivals = [] if draft.sample.rivals is None else [draft.sample.rivals]
    known = replace(draft.sample, weight=None, rivals=None).standardised(np.concatenate([columns, *rivals]))[
        0
    ]
    known = np.concatenate([known, np.full((1, known.shape[1]), known.shape[1] ** -0.5)])

    def weighted(log_rate: float, share: float) -> tuple[Sample, Floats]:
        rate = float(np.exp(log_rate))
        variance = share + (1 - share) * gain(record.steps, 2 * rate)
        response = after_one_period(columns[0], now, record.steps, rate)
        weight = gain(record.steps, rate) ** 2 / variance
        return replace(draft.sample, response=response, weight=weight, rate=rate), variance

    def loss(log_rate: float, share: float) -> float:
        sample, variance = weighted(log_rate, share)
        y, design = (sample.response[rows] - now[rows].mean()), known * sample.root**2
        error = y - np.linalg.solve(design @ known.T + 1e-10 * np.eye(len(known)), design @ y) @ known
        scaled = error**2 @ (gain(record.steps[rows], sample.rate) ** 2 / variance[rows])
        return float(np.log(scaled + 1e-300) + np.log(variance[rows]).mean())

    near, share = min(product(_LOG_RATES.tolist(), _SENSOR_SHARES), key=lambda pair: loss(*pair))
    span = _LOG_RATES[1] - _LOG_RATES[0]
    best = minimize_scalar(loss, bounds=(near - span, near + span), args=(share,), options={"xatol": 1e-4})
    return replace(draft, sample=weighted(best.x, share)[0])


def by_level(problem: Identification, draft: Draft) -> Draft:
    """Weighted for noise that grows with the node's level, as that of counts and concentrations does."""
    sample = draft.sample
    if sample.size < _FEWEST_ROWS:
        return draft
    residual = draft.regression(problem)[1]
    level, square = sample.response[sample.rows] - residual / sample.root, squares(draft, residual)
    share = (level - level.min()) / (np.ptp(level) or 1)
    variances = 1 + _GROWTHS[:, None] * np.array([share, share**2])[:, None]
    variances = variances.reshape(-1, len(share))
    losses = np.log((square / variances).mean(axis=1) / square.mean()) + np.log(variances).mean(axis=1)
    if -len(share) / 2 * losses.min() < _WORTH_LEVEL:
        return draft
    weight = sample.spread_out(sample.root**2 / variances[losses.argmin()])
    return replace(draft, sample=replace(sample, weight=weight))


def by_spells(problem: Identification, draft: Draft) -> Draft:
    """Weighted by the variance of the neighbouring errors, if that keeps changing."""
    sample = draft.sample
    if sample.size < FEWEST_FOR_SPELLS:
        return draft
    # False terms fit the loudest frames best, so each error is that of a fit to the other frames.
    square = squares(draft, np.divide(*_errors(problem, draft)))
    # A lone outlier is no spell, but the peak of a spell is no outlier.
    peak = _PEAK * median_filter(square, _SPELLS[0], mode="mirror")
    square = np.minimum(square, np.maximum(np.quantile(square, 0.98), peak))
    square /= square.mean()
    shared = problem.record.loudness[sample.rows]
    variances = [_around(loud, width) for loud in (square, shared) for width in _SPELLS]
    gains = [
        float(-(np.log((square / one).mean()) + np.log(one).mean()) * len(square) / 2) for one in variances
    ]
    if max(gains) < _WORTH:
        return draft
    weight = sample.spread_out(sample.root**2 / variances[int(np.argmax(gains))])
    # One lasting step in the variance may be a link that has changed, and must stay in view.
    once = louder(square, np.arange(_BRIEFEST, len(square) - _BRIEFEST)).max() / 2
    watched = sample if max(gains) < once + _WORTH else None
    return replace(draft, sample=replace(sample, weight=weight), watched=watched)


def _around(square: Floats, width: int) -> Floats:
    """The neighbours' mean. Two frames of the median variance stand in for the frame's own."""
    mean = uniform_filter1d(square / (square.mean() or 1), width)
    others = (width * mean - square / (square.mean() or 1)).clip(0)
    found: Floats = (others + 2 * max(float(np.median(mean)), _QUIETEST)) / (width + 1)
    return found


def _errors(problem: Identification, draft: Draft) -> tuple[Floats, Floats]:
    """The residual, and one less each frame's leverage."""
    basis, residual = draft.regression(problem)
    return residual, (1 - draft.sample.leverage() - (basis**2).sum(axis=0)).clip(1e-6)


def without_outliers(problem: Identification, draft: Draft) -> Draft:
    """Without the frames that a fit to the others misses by far. So no term can rest on one outlier."""
    sample = draft.sample
    if sample.size < _FEWEST_ROWS:
        return draft
    residual, free = _errors(problem, draft)
    deleted = residual / free
    sd = np.sqrt(np.quantile(squares(draft, residual) / free, 0.8)) / 1.28
    # Noise may well grow with a response that the other frames foretell.
    foretold = np.abs(sample.apart(sample.response) - deleted) / 2
    score = np.abs(deleted) * (np.abs(deleted) > foretold) / sd
    limit = np.sqrt(2 * np.log(len(residual))) + _MARGIN
    # Where noise is normal, a frame that is unlike the rest is informative, and not suspect.
    if not (np.abs(residual) > limit * sd * np.sqrt(free)).any():
        return draft
    wild = score > limit
    if wild.sum() > 1 + len(wild) * _HEAVY:
        wild = score > _UNDER_HEAVY_TAILS
    wild &= np.convolve(wild, np.ones(_CLUSTER), "same") <= _MOST_IN_CLUSTER
    fewer = draft.on(sample.spread_out(wild) == 0)
    return draft if fewer is draft else replace(fewer, trimmed=True)


def louder(square: Floats, splits: Ints) -> Floats:
    """Twice the log likelihood ratio of a change in variance at each split."""
    sizes = np.array([splits, len(square) - splits])
    variance = np.maximum(sides(square, splits) / sizes, square.min())
    found: Floats = len(square) * np.log(square.mean()) - (sizes * np.log(variance)).sum(axis=0)
    return found


def sides(values: Floats, splits: Ints) -> Floats:
    """The sums before and after each split."""
    total = values.cumsum(axis=-1)
    before = total[..., splits - 1]
    return np.array([before, total[..., -1:] - before])


def squares(draft: Draft, residual: Floats) -> Floats:
    """With a floor, below which a residual is rounding."""
    found: Floats = residual**2 + RESOLUTION * draft.sample.response[draft.rows].var()
    return found
