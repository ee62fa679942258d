"""Fitting the thresholds of Hill functions, which no grid could hold in every unit."""

from collections.abc import Sequence

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.narx.model.record import Record
from topowatch.narx.model.terms import LINEAR, Shape, Term
from topowatch.narx.selection.design import standardised

_GRID = np.geomspace(0.005, 1.5, 40)  # times the source's peak
_POWERS = (1, 2, 3, 4)
_STEPS = 8
_NUDGE = 1e-6


def tuned(record: Record, rows: Bools, target: int, terms: Sequence[Term]) -> list[Term]:
    """One Hill repression to stand for all the terms of each source that has a curved one."""
    curved = {
        t.source: t
        for t in reversed(terms)
        if t.current and t.source >= 0 and t.partner < 0 and t.shape != LINEAR
    }
    own, others, y = Term(target), list(terms), record.values[target, rows]
    for source, term in curved.items():
        others = [t for t in others if t.source != source or t.partner >= 0 or not t.current]
        curved[source] = _from_grid(record, rows, y, [own, *others], term)
        others.append(curved[source])
    if not curved:
        return []
    hills = list(curved.values())
    basis = _basis(record, rows, [own, *(term for term in others if term not in hills)])
    return _refined(record, rows, y, basis, hills, False) + _refined(record, rows, y, basis, hills, True)


def _basis(record: Record, rows: Bools, terms: Sequence[Term]) -> Floats:
    return np.linalg.qr(standardised(record.columns(terms)[:, rows])[0].T)[0]


def _apart(values: Floats, basis: Floats) -> Floats:
    """What an intercept and `basis` leave unexplained."""
    centred = values - values.mean(axis=-1, keepdims=True)
    found: Floats = centred - centred @ basis @ basis.T
    return found


def _from_grid(record: Record, rows: Bools, y: Floats, others: Sequence[Term], like: Term) -> Term:
    x, acts = record.filled[like.source, record.earlier(like.lag)][rows], record.acts(like)[rows]
    scales, basis = _GRID * np.abs(record.filled[like.source]).max(), _basis(record, rows, others)
    shapes = [Shape("repression", power) for power in _POWERS]
    values = _apart(np.nan_to_num([shape(x, scales[:, None]) * acts for shape in shapes], posinf=0), basis)
    gain = (values @ y) ** 2 / ((values**2).sum(axis=2) + 1e-18)
    gain[::2, scales < -x.min()] = 0  # an odd power's pole must stay outside the data
    power, scale = np.unravel_index(gain.argmax(), gain.shape)
    return like._replace(shape=shapes[power], scale=float(scales[scale]))


def _refined(
    record: Record, rows: Bools, y: Floats, basis: Floats, hills: list[Term], powers: bool
) -> list[Term]:
    """Gauss-Newton steps in the logarithms of all the thresholds at once, and of the powers if asked."""
    count, y = len(hills), _apart(y, basis)
    best, least = hills, np.inf
    for _ in range(_STEPS):
        nudged = [_moved(term, _NUDGE, 0) for term in hills] + [_moved(t, 0, _NUDGE) for t in hills if powers]
        values = record.columns(hills + nudged)[:, rows].reshape(-1, count, len(y))
        if not np.isfinite(values).all():
            break
        values[1:] = (values[1:] - values[0]) / _NUDGE
        columns = _apart(values.reshape(-1, len(y)), basis).T
        residual = np.linalg.norm(y - columns[:, :count] @ np.linalg.lstsq(columns[:, :count], y)[0])
        if residual > 0.999 * least:
            break
        best, least = hills, float(residual)
        weight, *slopes = np.linalg.lstsq(columns, y)[0].reshape(-1, count)
        steps = np.clip(np.divide(slopes, np.where(weight, weight, np.inf)), -0.5, 0.5).tolist()
        hills = list(map(_moved, hills, steps[0], steps[1] if powers else [0.0] * count))
    return best


def _moved(term: Term, scale: float, power: float) -> Term:
    shape = term.shape._replace(power=term.shape.power * (1 + power)) if power else term.shape
    return term._replace(shape=shape, scale=term.scale * (1 + scale))
