"""Fitting the thresholds of Hill functions, which no grid could hold in every unit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from topowatch.arrays import Floats
from topowatch.narx.model.record import Record
from topowatch.narx.model.sample import Sample
from topowatch.narx.model.terms import LINEAR, Shape, Term

THRESHOLD, POWER, ORIGIN = np.eye(3)  # what a fit may move
_GRID = np.geomspace(0.005, 1.5, 30)  # times the source's range
_POWERS = (1, 2, 3, 4)
_GRID_ROWS = 500
_STEPS, _HALVINGS = 20, 2
_NUDGE = 1e-6


def tuned(record: Record, sample: Sample, target: int, terms: Sequence[Term]) -> list[Term]:
    """Hill repressions to stand for all the terms of each source that has a curved one.

    Each comes twice: with a whole power and the source's least value as its origin, and with both fitted.
    """
    curved = {
        t.source: t
        for t in reversed(terms)
        if t.current and t.source >= 0 and t.partner < 0 and t.shape != LINEAR
    }
    own, others = Term(target), list(terms)
    some = sample.on(np.arange(len(record)) % (sample.size // _GRID_ROWS + 1) == 0)
    for source, term in curved.items():
        others = [t for t in others if t.source != source or t.partner >= 0 or not t.current]
        curved[source] = _from_grid(record, _given(record, some, [own, *others]), term)
        others.append(curved[source])
    if not curved:
        return []
    hills = list(curved.values())
    rest = [own, *(term for term in others if term not in hills)]
    whole = refined(record, sample, rest, hills, [THRESHOLD])
    return whole + refined(record, sample, rest, whole, [THRESHOLD, POWER, ORIGIN])


def refined(
    record: Record, sample: Sample, others: Sequence[Term], hills: list[Term], free: list[Floats]
) -> list[Term]:
    """Gauss-Newton steps for all the Hill terms at once, with the coefficients projected out."""
    sample, count = _given(record, sample, others), len(hills)
    y = sample.apart(sample.response)

    def misfit(terms: list[Term]) -> tuple[float, Floats]:
        if not np.isfinite(values := record.columns(terms)).all():
            return np.inf, values
        columns = sample.apart(values).T
        return float(np.sum((y - columns @ np.linalg.lstsq(columns, y)[0]) ** 2)), values

    least, values = misfit(hills)
    for _ in range(_STEPS):
        nudged = record.columns([_moved(term, _NUDGE * way) for way in free for term in hills])
        columns = np.concatenate([values, (nudged - np.tile(values, (len(free), 1))) / _NUDGE])
        if not np.isfinite(columns).all():
            break
        weight, *slopes = np.linalg.lstsq(sample.apart(columns).T, y, rcond=1e-6)[0].reshape(-1, count)
        steps = np.divide(slopes, np.where(weight, weight, np.inf)).T @ free
        steps /= np.maximum(2 * np.abs(steps).max(axis=1, keepdims=True), 1)
        for halved in range(_HALVINGS + 1):
            moved = list(map(_moved, hills, steps / 3**halved))
            if (tried := misfit(moved))[0] < least:
                break
        else:
            break
        worth = tried[0] < least * (1 - 0.5 / sample.size)
        hills, (least, values) = moved, tried
        if not worth:
            break
    return hills


def _given(record: Record, sample: Sample, terms: Sequence[Term]) -> Sample:
    """The sample with these terms taken out too."""
    columns = sample.spread_out(sample.standardised(record.columns(terms))[0] / sample.root)
    if sample.rivals is not None:
        columns = np.concatenate([columns * np.sqrt(sample.size), sample.rivals])
    return replace(sample, rivals=columns)


def _from_grid(record: Record, sample: Sample, like: Term) -> Term:
    x = record.filled[like.source, record.earlier(like.lag)]
    origin, scales = float(record.filled[like.source].min()), _GRID * np.ptp(record.filled[like.source])
    shapes = [Shape("repression", power) for power in _POWERS]
    values = sample.apart(
        np.array([shape(x, scales[:, None], origin) for shape in shapes]) * record.acts(like)
    )
    gain = (values @ sample.apart(sample.response)) ** 2 / ((values**2).sum(axis=2) + 1e-18)
    power, scale = np.unravel_index(gain.argmax(), gain.shape)
    return like._replace(shape=shapes[power], scale=float(scales[scale]), origin=origin)


def _moved(term: Term, step: Floats) -> Term:
    """By shares of its threshold, of its power, and of its threshold again for its origin."""
    scale, power, origin = step.tolist()
    shape = term.shape._replace(power=term.shape.power * (1 + power)) if power else term.shape
    return term._replace(
        shape=shape, scale=term.scale * (1 + scale), origin=term.origin + origin * term.scale
    )
