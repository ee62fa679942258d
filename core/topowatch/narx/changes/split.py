"""The best equation in which some sources' terms may act on one side of a frame only."""

import math

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.narx.engines.subsets import EARLIER, RESOLUTION
from topowatch.narx.model.dictionary import Dictionary
from topowatch.narx.model.equation import least_squares
from topowatch.narx.model.terms import Term, offset
from topowatch.narx.selection.draft import Draft
from topowatch.narx.selection.identification import Identification

_GLITCH = 3.0  # the most evidence that one frame may give
_SIDED_COST = 1.0
_STRANGE = 2.0


class Split:
    """The node's level and its own last value may change too, so that a push is not blamed on a link.

    `before` holds the terms that fit the frames before the split alone.
    """

    def __init__(
        self, problem: Identification, draft: Draft, frame: int, suspects: list[int], before: tuple[Term, ...]
    ) -> None:
        record, dictionary, own = problem.record, draft.dictionary(problem), Term(draft.target)
        self.frame, self.position = frame, float(record.position[frame])
        self._record, self._draft, self._before, position = record, draft, before, self.position
        after = record.position >= position
        whole = [
            place
            for place, term in enumerate(dictionary.terms)
            if term.current and term.start < position and not set(suspects).isdisjoint(term.sources)
        ]
        cut = dictionary.only(np.array(whole, int))
        terms, columns = cut.terms, cut.columns()
        begun = record.position[record.series.searchsorted(record.series[frame])]
        pushes = [offset(-math.inf, position), offset(begun, position), own._replace(stop=position)]
        self._sided = [t._replace(stop=position) for t in terms] + [t._replace(start=position) for t in terms]
        self._sided += pushes
        self._first = len(dictionary.terms)
        sided = Dictionary.of(
            self._sided,
            np.r_[columns * ~after, columns * after, record.columns(pushes)],
            np.r_[cut.cost, cut.cost, 0.0, 1.0, 2.0],
        )
        dictionary = dictionary.plus(sided, _SIDED_COST)
        # A term that has stopped is in no source's group. Here it must pay for its source all the same.
        dictionary.links[:EARLIER, self._first : self._first + len(whole)] = dictionary.links[:EARLIER, whole]
        self._scorer = scorer = draft.scorer(problem, dictionary)
        ended = [[t._replace(stop=position) if s in t.sources else t for t in before] for s in suspects]
        self._support = scorer.best(map(scorer.support, [draft.terms, before, *ended]))
        self.score = scorer.score(self._support)
        listed, y = [own, *scorer.terms(self._support)], draft.sample.response[draft.rows]
        self.equation = equation = least_squares(listed, record.columns(listed), draft.sample)[0]
        self._parts = list(zip(listed, equation.coefficients.tolist(), strict=True))
        self._errors = [
            (y - equation.intercept - self._sum(self._parts, late)[draft.rows]) * draft.sample.root
            for late in (False, True)
        ]

    def one_sided(self, sources: list[int]) -> list[Term]:
        terms = self._scorer.terms(frozenset(column for column in self._support if column >= self._first))
        return [term for term in terms if self._belongs(term, sources)]

    def best_frame(self) -> int:
        """Where the equation of before best gives way to that of after."""
        loss = np.cumsum(self._errors[0] ** 2 - self._errors[1] ** 2)[:-1]
        return int(np.flatnonzero(self._draft.rows)[1 + loss.argmin()]) if np.ptp(loss) > 0 else self.frame

    def evidence(self, sources: list[int]) -> float:
        """The log odds against every equation that treats these sources alike on both sides, discounted."""
        if not (sided := self.one_sided(sources)):
            return 0.0
        scorer = self._scorer.without(
            [self._first + k for k, term in enumerate(self._sided) if self._belongs(term, sources)]
        )
        rest = [term for term in self._scorer.terms(self._support) if term not in sided]
        support = scorer.best(map(scorer.support, [rest, self._draft.terms, self._before]))
        margin = self.score - scorer.score(support)

        record, rows = self._record, self._draft.rows
        after = record.position[rows] >= self.position
        error = np.where(after, self._errors[1], self._errors[0])
        pooled = float((error**2).mean() + RESOLUTION * record.values[self._draft.target, rows].var())
        fitted = len(self.one_sided([*range(-1, len(record.values))]))
        noise = [
            max(error[side] @ error[side] / max(side.sum() - fitted, 1), pooled) for side in (~after, after)
        ]
        # A glitch is not a change: each side's equation must keep failing on the other side.
        gain = (np.where(after, *self._errors) ** 2 - error**2) / (2 * np.where(after, noise[1], noise[0]))
        lasting = min(gain[side].clip(-_GLITCH, _GLITCH).sum() for side in (~after, after))
        doubt = (max(noise) / pooled) ** 1.5 * max(_dependence(error[side]) for side in (~after, after))
        # In a new experiment, or where a source is in a new range, a curved link can seem to change.
        if len(record.spans) > 1 or any(_strays(record.filled[s, rows], after) for s in sources if s >= 0):
            doubt *= _STRANGE
        return float(min(margin / doubt, lasting))

    def weights(self, source: int) -> tuple[float, float]:
        """A link's weight before and after, both over the same frames."""
        own = [
            (term, weight)
            for term, weight in self._parts
            if source in term.sources and term.stop >= self.position
        ]
        own = [
            (term if term.start == self.position else term._replace(start=-math.inf), w) for term, w in own
        ]
        rows, spread = self._draft.rows, self._record.spread[source]
        return float(self._sum(own, False)[rows].std() / spread), float(
            self._sum(own, True)[rows].std() / spread
        )

    def _sum(self, parts: list[tuple[Term, float]], late: bool) -> Floats:
        """Over all frames, as if each were on one side of the split."""
        kept = [
            (term, weight) for term, weight in parts if (term.stop if late else term.start) != self.position
        ]
        terms = [
            term._replace(start=-math.inf, stop=math.inf)
            if self.position in (term.start, term.stop)
            else term
            for term, _ in kept
        ]
        found: Floats = np.array([weight for _, weight in kept]) @ self._record.columns(terms)
        return found

    def _belongs(self, term: Term, sources: list[int]) -> bool:
        return not (set(term.sources) - {self._draft.target} or {term.source}).isdisjoint(sources)


def _dependence(error: Floats) -> float:
    """How many frames count as one, where a misfit makes the error slow."""
    slow = float(error[1:] @ error[:-1] / (error @ error or 1)) - len(error) ** -0.5
    slow = min(max(slow, 0.0), 0.95)
    return (1 + slow) / (1 - slow)


def _strays(values: Floats, after: Bools) -> bool:
    """Whether a node's values after the split mostly lie outside those before."""
    low, high = np.quantile(values[~after], [0.02, 0.98])
    return bool(((values[after] < low) | (values[after] > high)).mean() > 0.5)
