"""A cheap look along a node's residual for a frame at which it changes, and for the sources to blame."""

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.inference.subsets import RESOLUTION
from topowatch.narx.design import standardised
from topowatch.narx.problem import Problem
from topowatch.narx.record import Record
from topowatch.narx.search import Draft
from topowatch.narx.terms import Term

BEFORE, AFTER = 20, 10  # the fewest frames on each side of a change
_EXPERIMENT = 40  # frames: shorter series are perturbations of one system, and none starts a change
_SUSPICIOUS = 20.0  # chi-squared
_NEWCOMERS, _MOST_SUSPECTS = 2, 8
_SPLITS = 100


def scan(problem: Problem, draft: Draft) -> tuple[int, list[int]] | None:
    record, target, (frames,) = problem.record, draft.target, np.nonzero(draft.rows)
    count = len(frames)
    splits = np.arange(count - AFTER, BEFORE - 1, -max(count // _SPLITS, 1))
    splits = (
        np.union1d(splits, np.arange(max(count - 4 * AFTER, BEFORE), count - AFTER))
        if count > 2 * _SPLITS
        else splits
    )
    if not len(splits := splits[_may_change(record)[frames[splits]]]):
        return None
    terms = [Term(target), *draft.terms]
    used = standardised(np.r_[record.columns(terms), record.values[target, None]][:, frames])[0]
    dual = np.linalg.solve(used[:-1] @ used[:-1].T + 1e-12 * np.eye(len(terms)), used[:-1])
    # Each term apart from the others, and each source's last value apart from them all.
    last = record.filled[:, frames - 1]
    others = np.r_[last - last.mean(axis=1)[:, None], used[-1:]]
    others -= others @ used[:-1].T @ dual
    residual, probes = others[-1], np.r_[others[:-1], dual, np.ones((1, count))]
    square = residual**2 + RESOLUTION / count

    def sides(values: Floats) -> Floats:
        total = values.cumsum(axis=-1)
        return np.array([total[..., splits - 1], total[..., -1:] - total[..., splits - 1]])

    sizes = np.array([splits, count - splits])
    variance = np.maximum(sides(square) / sizes, RESOLUTION / count)
    leaning = sides(probes * residual) ** 2 / (sides(probes**2).clip(0) + 1e-300)
    louder = count * np.log(square.mean()) - (sizes * np.log(variance)).sum(axis=0)
    statistic = leaning.sum(axis=0).max(axis=0) / square.mean() + louder
    if not statistic.max() > _SUSPICIOUS + 2 * np.log(len(probes)):
        return None
    best = statistic.argmax()
    blame = np.where(problem.drivers, leaning[:, : len(last), best].max(axis=0), -1)
    present = [source for term in draft.terms if term.current for source in term.sources]
    newcomers = [s for s in np.argsort(-blame).tolist() if problem.drivers[s] and s not in (target, *present)]
    suspects = dict.fromkeys([*newcomers[:_NEWCOMERS], *(source for source in present if source != target)])
    return int(frames[splits[best]]), list(suspects)[:_MOST_SUSPECTS]


def _may_change(record: Record) -> Bools:
    lengths = np.array([stop - start for start, stop in record.spans])
    return np.repeat((lengths >= _EXPERIMENT) | (len(lengths) == 1), lengths)
