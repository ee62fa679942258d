"""Whether one of a node's links differs before and after some frame."""

import math
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.inference.subsets import RESOLUTION
from topowatch.narx.equation import Equation, least_squares
from topowatch.narx.history import History
from topowatch.narx.problem import Problem
from topowatch.narx.scan import AFTER, BEFORE, scan
from topowatch.narx.search import Draft
from topowatch.narx.terms import Term, offset
from topowatch.tracking.estimator import Shift

_SURE = 12.0  # log odds, which also pay for the choice of the frame
_GLITCH = 3  # frames whose evidence is not counted
_SPLIT_COST = 1.0  # of a term that acts on one side only
_ALTERED = 2.0  # a link whose weight changes by less than this factor raises no event
_LEEWAY = 0.15  # of a weight; a curved link's depends on where its source happens to be


class Review(NamedTuple):
    history: History
    shifts: list[Shift]
    doubted: int = 0  # frames since a change that is suspected but not shown


def review(problem: Problem, draft: Draft) -> Review:
    record, target = problem.record, draft.target
    if (suspicion := scan(problem, draft)) is None:
        return Review(draft.history, [])
    frame, suspects = suspicion
    for last in (False, False, True):
        rival = _Split(problem, draft, frame, suspects)
        if last or (frame := rival.best_frame()) == rival.frame:
            break
    since = int(draft.rows[rival.frame :].sum())
    if since < AFTER or draft.rows.sum() - since < BEFORE:
        return Review(draft.history, [], since)
    changed = [source for source in suspects if rival.differs([source])]
    if not changed and rival.differs(suspects):  # either of two that stand in for each other would do
        changed = [source for source in suspects if rival.one_sided([source])]
        changed = changed if len(changed) == 1 else []
    position = float(record.position[rival.frame])
    old = [
        term._replace(stop=position)
        for term in rival.equation.terms
        if set(term.sources) & set(changed) and term.start < position and term.stop in (position, math.inf)
    ]
    steps = rival.one_sided([-1, target])
    if not changed and not (steps and rival.differs([-1, target])):
        return Review(draft.history, [], since)
    shifts = [shift for source in changed if (shift := rival.shift(source))]
    return Review(draft.history.plus(position, changed, old + steps), shifts)


class _Split:
    """The best equation in which the suspects' terms may act on one side of `frame` only.

    So may the node's level and its own last value, so that a push from outside is not blamed on a link.
    """

    def __init__(self, problem: Problem, draft: Draft, frame: int, suspects: list[int]) -> None:
        record, dictionary = problem.record, draft.dictionary(problem)
        self.frame, self._record, self._draft = frame, record, draft
        self._position = position = float(record.position[frame])
        self._after = after = record.position >= position
        gated = {*suspects, draft.target}
        whole = [
            place
            for place, term in enumerate(dictionary.terms)
            if term.current
            and term.start < position
            and (gated & set(term.sources) - {draft.target} or term == Term(draft.target))
        ]
        terms = [dictionary.terms[place] for place in whole]
        self._sided = [
            *(term._replace(stop=position) for term in terms),
            *(term._replace(start=position) for term in terms),
            offset(-math.inf, position),
        ]
        columns, cost = dictionary.columns[whole], dictionary.cost[whole] + _SPLIT_COST
        cost[[term == Term(draft.target) for term in terms]] += _SPLIT_COST
        self._first = len(dictionary.terms)
        late = np.where([term == Term(draft.target) for term in terms], np.inf, cost)
        dictionary = dictionary.plus(
            self._sided, np.r_[columns * ~after, columns * after, [~after]], np.r_[cost, late, _SPLIT_COST]
        )
        # A term that has stopped is in no source's group. Here it must pay for its source all the same.
        dictionary.links[:2, self._first : self._first + len(whole)] = dictionary.links[:2, whole]
        self._scorer = scorer = draft.scorer(problem, dictionary)
        starts = [
            [
                term._replace(**{end: position}) if source in term.sources and term.current else term
                for term in draft.terms
            ]
            for source in suspects
            for end in ("start", "stop")
        ]
        self._support = scorer.best(map(scorer.support, [draft.terms, *starts, []]))
        self.equation = self._equation(scorer.terms(self._support))

    def one_sided(self, sources: list[int]) -> list[Term]:
        terms = self._scorer.terms(frozenset(column for column in self._support if column >= self._first))
        return [term for term in terms if self._owned(term, sources)]

    def best_frame(self) -> int:
        """Where the equation of before best gives way to that of after."""
        rows, squares = self._draft.rows, []
        for side in (np.nextafter(self._position, -math.inf), self._position):
            residual = self.equation.residual(self._record, self._draft.target)
            for term, weight in zip(self.equation.terms, self.equation.coefficients, strict=True):
                if self._position in (term.start, term.stop):
                    column = self._record.columns([term._replace(start=-math.inf, stop=math.inf)])[0]
                    residual += (
                        weight * column * (self._record.acts(term) * 1.0 - (term.start <= side < term.stop))
                    )
            squares.append(residual[rows] ** 2)
        loss = np.cumsum(squares[0] - squares[1])[:-1]
        return int(np.flatnonzero(rows)[1 + loss.argmin()]) if np.ptp(loss) else self.frame

    def differs(self, sources: list[int]) -> bool:
        """Whether no equation does nearly as well that treats these sources alike on both sides."""
        if not (sided := self.one_sided(sources)):
            return False
        barred = [self._first + k for k, term in enumerate(self._sided) if self._owned(term, sources)]
        scorer = self._scorer.without(barred)
        rest = [term for term in self._scorer.terms(self._support) if term not in sided]
        support = scorer.best(map(scorer.support, [rest, self._draft.terms]))
        rows, target = self._draft.rows, self._draft.target
        residual = self.equation.residual(self._record, target)[rows]
        plain = self._equation(scorer.terms(support)).residual(self._record, target)[rows]
        variance = float((residual**2).mean() + RESOLUTION * self._record.values[target, rows].var())
        doubt = max(_inflation(residual[side]) for side in (self._after[rows], ~self._after[rows])) / variance
        gain = np.sort(plain**2 - residual**2)[:-_GLITCH].sum() / (2 * variance)
        margin = self._scorer.score(self._support) - scorer.score(support)
        return bool(min(margin, gain) > _SURE * max(doubt, 1))

    def shift(self, source: int) -> Shift | None:
        before, after = (self._weight(source, side) for side in (~self._after, self._after))
        if before and 1 / _ALTERED < after / before < _ALTERED:
            return None
        curved = any(source in term.sources and not term.linear for term in self.equation.terms)
        since = float(self._record.t[self.frame])
        return Shift(source, self._draft.target, since, before, before * (1.0 if curved else _LEEWAY))

    def _owned(self, term: Term, sources: list[int]) -> bool:
        return bool((set(term.sources) - {self._draft.target} or {term.source}) & set(sources))

    def _weight(self, source: int, side: Bools) -> float:
        record, equation = self._record, self.equation
        part = [k for k, t in enumerate(equation.terms) if source in t.sources and t.stop >= self._position]
        if not part:
            return 0.0
        terms = [equation.terms[k] for k in part]
        rows = side & self._draft.rows & (record.position >= min(term.start for term in terms))
        if not rows.any():
            return 0.0
        share = equation.coefficients[part] @ record.columns(terms)[:, rows]
        return float(share.std() / (record.filled[source, rows].std() or math.inf))

    def _equation(self, terms: tuple[Term, ...]) -> Equation:
        rows, target = self._draft.rows, self._draft.target
        listed = [Term(target), *terms]
        columns, y = self._record.columns(listed)[:, rows], self._record.values[target, rows]
        return least_squares(listed, columns, y, intercept=True)[0]


def _inflation(residual: Floats) -> float:
    """The residual's variance, raised where it is slow and so holds fewer independent frames."""
    power = float(residual @ residual)
    slow = min(max(float(residual[1:] @ residual[:-1]) / (power or 1), 0), 0.95)
    return power / len(residual) * (1 + slow) / (1 - slow)
