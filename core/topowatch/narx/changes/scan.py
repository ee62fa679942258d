"""Cheap looks along a node's residual for a frame at which it changes."""

import numpy as np

from topowatch.arrays import Ints
from topowatch.narx.engines.subsets import RESOLUTION
from topowatch.narx.model.equation import least_squares
from topowatch.narx.model.record import Record
from topowatch.narx.model.sample import Sample
from topowatch.narx.model.terms import Term
from topowatch.narx.selection.draft import Draft
from topowatch.narx.selection.identification import Identification
from topowatch.narx.selection.noise import louder, sides

BEFORE, AFTER = 20, 10  # the fewest frames on each side of a change
_EXPERIMENT = 40  # frames: shorter series are perturbations of one system, and none starts a change
_SUSPICIOUS = 14.0  # chi-squared, to which twice the log of the number of pairs is added
_NEWCOMERS = 2
_SPLITS = 200


def scan(problem: Identification, draft: Draft, hint: int, *, certain: bool) -> tuple[int, list[int]] | None:
    """The likeliest frame of a change, and the new sources that it points to.

    Stand-in terms can hide a change, so one that was suspected `hint` frames ago is looked at again.
    """
    record, target, sample, (frames,) = problem.record, draft.target, draft.sample, np.nonzero(draft.rows)
    count = len(frames)
    if not len(splits := _splits(record, frames, AFTER)):
        return None
    terms = [Term(target), *draft.terms]
    used = sample.standardised(np.concatenate([record.columns(terms), sample.response[None]]))[0]
    # Each term apart from the others, and each source's last value apart from them all.
    dual = np.linalg.solve(used[:-1] @ used[:-1].T + 1e-12 * np.eye(len(terms)), used[:-1])
    last = sample.apart(record.filled.take(record.earlier(1), axis=1))
    others = np.concatenate([last, used[-1:]])
    others -= others @ used[:-1].T @ dual
    residual, probes = others[-1], np.concatenate([others[:-1], dual, sample.root[None]])
    square = residual**2 + RESOLUTION / count
    leaning = sides(probes * residual, splits) ** 2 / (sides(probes**2, splits).clip(0) + 1e-300)
    statistic = leaning.sum(axis=0).max(axis=0) / square.mean() + louder(square, splits)
    best = statistic.argmax()
    if not (certain or statistic[best] > _SUSPICIOUS + 4 * np.log(len(last))):
        if not hint:
            return None
        best = np.abs(frames[splits] - (len(record) - hint)).argmin()
    blamed = np.argsort(-leaning[:, : len(last), best].max(axis=0)).tolist()
    newcomers = [node for node in blamed if problem.drivers[node] and node not in (target, *draft.sources)]
    return int(frames[splits[best]]), newcomers[:_NEWCOMERS]


def onset(problem: Identification, early: Draft, whole: Sample) -> int | None:
    """The frame from which an equation fitted to the early frames stops predicting the whole sample."""
    record, terms, (frames,) = problem.record, [Term(early.target), *early.terms], np.nonzero(whole.rows)
    columns = record.columns(terms)
    equation = least_squares(terms, columns, early.sample)[0]
    error = (whole.response - equation.intercept - equation.coefficients @ columns)[frames] * whole.root
    square = error**2 + RESOLUTION * whole.response[early.rows].var()
    splits = _splits(record, frames, 2)
    ratio = louder(square + 1e-300, splits)
    return int(frames[splits[ratio.argmax()]]) if ratio.max() > _SUSPICIOUS else None


def _splits(record: Record, frames: Ints, after: int) -> Ints:
    """Where among `frames` to look: everywhere near the end, and more thinly in a long past."""
    splits = np.arange(len(frames) - after, BEFORE - 1, -1)
    splits = np.concatenate([splits[:_SPLITS], splits[_SPLITS :: len(frames) // _SPLITS + 1]])
    if len(record.spans) == 1:
        return splits
    lengths = np.array([stop - start for start, stop in record.spans])
    return splits[np.repeat(lengths >= _EXPERIMENT, lengths)[frames[splits]]]
