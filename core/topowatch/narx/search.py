"""The likeliest terms of one node's equation."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.narx.design import Scorer, Support, standardised
from topowatch.narx.dictionary import Dictionary
from topowatch.narx.history import History
from topowatch.narx.prior import P, lag_cost
from topowatch.narx.problem import Problem
from topowatch.narx.terms import HILL, Term
from topowatch.narx.thresholds import tuned

FEWEST_ROWS = 6
_TUNINGS = 4
_TUNED_COST, _FREE_POWER_COST = 4.0, 3.0
_CHANGED_COST = 2.0  # against a link that has changed: a vanished one has few frames in which to show it


@dataclass(frozen=True, eq=False)
class Draft:
    """A node's terms, before the other nodes have had their say in the prior."""

    target: int
    history: History
    rows: Bools  # the frames that it is fitted to
    terms: tuple[Term, ...] = ()  # besides its own last value
    hills: tuple[Term, ...] = ()  # with thresholds fitted for this node

    def dictionary(self, problem: Problem) -> Dictionary:
        dictionary = self.history.applied(problem.dictionary, problem.record)
        if not self.hills:
            return dictionary
        cost = [
            _TUNED_COST + lag_cost(t.lag) + _FREE_POWER_COST * bool(t.shape.power % 1) for t in self.hills
        ]
        columns = np.nan_to_num(problem.record.columns(self.hills), posinf=0)
        return dictionary.plus(self.hills, columns, np.array(cost))

    def group_cost(self, problem: Problem) -> Floats:
        cost = problem.group_cost(self.target)
        cost[[source for source, _ in self.history.breaks]] += _CHANGED_COST
        return cost

    def scorer(self, problem: Problem, dictionary: Dictionary | None = None) -> Scorer:
        design = problem.design(dictionary or self.dictionary(problem), self.rows)
        return Scorer(design, problem.record.values[self.target], self.target, self.group_cost(problem))

    def measured(self, problem: Problem) -> "Draft":
        """On the frames for which all its terms were measured, if enough are left."""
        rows = self.rows & problem.record.complete([Term(self.target), *self.terms])
        enough = 2 * len(self.terms) + FEWEST_ROWS <= rows.sum() < self.rows.sum()
        return replace(self, rows=rows) if enough and _varies(problem, self.target, rows) else self


def blank(problem: Problem, target: int, history: History) -> Draft | None:
    """None if the node has too few frames, or does not vary."""
    record = problem.record
    rows = record.known[target] & record.complete([Term(target)]) & (record.position >= history.floor)
    if (
        problem.lags
        and (deep := rows & (record.depth >= min(problem.lags, P["deep"]))).sum() > 0.9 * rows.sum()
    ):
        rows = deep
    return (
        Draft(target, history, rows) if rows.sum() >= FEWEST_ROWS and _varies(problem, target, rows) else None
    )


def search(problem: Problem, draft: Draft) -> tuple[Draft, Scorer]:
    record, target, tunings = problem.record, draft.target, _TUNINGS * (problem.basis == "auto")
    scorer = draft.scorer(problem)
    start = scorer.support([*draft.terms, *draft.history.terms])
    support = scorer.best([start, *scorer.by_filters()])
    while True:
        draft = replace(draft, terms=scorer.terms(support))
        if tunings and (hills := tuned(record, draft.rows, target, draft.terms)):
            tunings -= 1
            richer, rival, found = _with_hills(problem, draft, hills, support)
            if rival.score(found) > scorer.score(support) + 0.1:
                draft, scorer, support = richer, rival, found
                if rival.score(found) < rival.score(rival.support(draft.terms)) + 5:
                    tunings = 0
                continue
            tunings = 0
        if (fewer := draft.measured(problem)) is draft:
            return draft, scorer
        draft, scorer = fewer, fewer.scorer(problem, scorer.design.dictionary)
        tunings = _TUNINGS * bool(draft.hills)
        support = scorer.best([support])


def _with_hills(
    problem: Problem, draft: Draft, hills: Iterable[Term], support: Support
) -> tuple[Draft, Scorer, Support]:
    twins = (term._replace(shape=term.shape._replace(kind=kind)) for term in hills for kind in HILL)
    draft = replace(draft, hills=tuple(dict.fromkeys([*draft.hills, *twins])))
    scorer, first = draft.scorer(problem), {term.source: term for term in reversed(list(hills))}
    rest = [term for term in draft.terms if term.source not in first or not term.current]
    return draft, scorer, scorer.best([scorer.support([*rest, *first.values()]), support])


def _varies(problem: Problem, target: int, rows: Bools) -> bool:
    return bool(np.isfinite(standardised(problem.record.values[target, rows][None])[2][0]))
