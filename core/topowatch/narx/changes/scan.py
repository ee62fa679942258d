"""Cheap looks along a node's residual for a frame at which it changes."""

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.narx.engines.subsets import RESOLUTION
from topowatch.narx.model.equation import least_squares
from topowatch.narx.model.record import Record
from topowatch.narx.model.terms import Term
from topowatch.narx.selection.design import standardised
from topowatch.narx.selection.draft import Draft
from topowatch.narx.selection.identification import Identification

BEFORE, AFTER = 20, 10  # the fewest frames on each side of a change
_EXPERIMENT = 40  # frames: shorter series are perturbations of one system, and none starts a change
_SUSPICIOUS = 14.0  # chi-squared, to which twice the log of the number of pairs is added
_NEWCOMERS = 2
_SPLITS = 200


def scan(problem: Identification, draft: Draft, hint: int, *, certain: bool) -> tuple[int, list[int]] | None:
    """The likeliest frame of a change, and the new sources that it points to.

    Stand-in terms can hide a change, so one that was suspected `hint` frames ago is looked at again.
    """
    record, target, (frames,) = problem.record, draft.target, np.nonzero(draft.rows)
    count = len(frames)
    if not len(splits := _splits(record, frames, AFTER)):
        return None
    terms = [Term(target), *draft.terms]
    used = standardised(np.concatenate([record.columns(terms), record.values[target, None]])[:, frames])[0]
    # Each term apart from the others, and each source's last value apart from them all.
    dual = np.linalg.solve(used[:-1] @ used[:-1].T + 1e-12 * np.eye(len(terms)), used[:-1])
    last = record.filled[:, frames - 1]
    others = np.concatenate([last - last.mean(axis=1)[:, None], used[-1:]])
    others -= others @ used[:-1].T @ dual
    residual, probes = others[-1], np.concatenate([others[:-1], dual, np.ones((1, count))])
    square = residual**2 + RESOLUTION / count
    leaning = _sides(probes * residual, splits) ** 2 / (_sides(probes**2, splits).clip(0) + 1e-300)
    statistic = leaning.sum(axis=0).max(axis=0) / square.mean() + _louder(square, splits)
    best = statistic.argmax()
    if not (certain or statistic[best] > _SUSPICIOUS + 4 * np.log(len(last))):
        if not hint:
            return None
        best = np.abs(frames[splits] - (len(record) - hint)).argmin()
    blamed = np.argsort(-leaning[:, : len(last), best].max(axis=0)).tolist()
    newcomers = [node for node in blamed if problem.drivers[node] and node not in (target, *draft.sources)]
    return int(frames[splits[best]]), newcomers[:_NEWCOMERS]


def onset(problem: Identification, early: Draft, rows: Bools) -> int | None:
    """The frame from which an equation fitted to the early frames stops predicting `rows`."""
    record, terms, (frames,) = problem.record, [Term(early.target), *early.terms], np.nonzero(rows)
    y = record.values[early.target, early.rows]
    equation = least_squares(terms, record.columns(terms)[:, early.rows], y, intercept=True)[0]
    square = equation.residual(record, early.target)[frames] ** 2 + RESOLUTION * y.var()
    splits = _splits(record, frames, 2)
    louder = _louder(square + 1e-300, splits)
    return int(frames[splits[louder.argmax()]]) if louder.max() > _SUSPICIOUS else None


def _splits(record: Record, frames: Ints, after: int) -> Ints:
    """Where among `frames` to look: everywhere near the end, and more thinly in a long past."""
    splits = np.arange(len(frames) - after, BEFORE - 1, -1)
    splits = np.concatenate([splits[:_SPLITS], splits[_SPLITS :: len(frames) // _SPLITS + 1]])
    if len(record.spans) == 1:
        return splits
    lengths = np.array([stop - start for start, stop in record.spans])
    return splits[np.repeat(lengths >= _EXPERIMENT, lengths)[frames[splits]]]


def _sides(values: Floats, splits: Ints) -> Floats:
    total = values.cumsum(axis=-1)
    before = total[..., splits - 1]
    return np.array([before, total[..., -1:] - before])


def _louder(square: Floats, splits: Ints) -> Floats:
    """Twice the log likelihood ratio of a change in variance."""
    sizes = np.array([splits, len(square) - splits])
    variance = np.maximum(_sides(square, splits) / sizes, square.min())
    found: Floats = len(square) * np.log(square.mean()) - (sizes * np.log(variance)).sum(axis=0)
    return found
