"""A node's equation while it is being searched for."""

from dataclasses import dataclass, replace

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.narx.model.dictionary import Dictionary
from topowatch.narx.model.history import History
from topowatch.narx.model.prior import lag_cost
from topowatch.narx.model.terms import Term
from topowatch.narx.selection.design import standardised
from topowatch.narx.selection.identification import Identification
from topowatch.narx.selection.scorer import Scorer

FEWEST_ROWS = 6
_TUNED_COST, _FREE_POWER_COST = 4.0, 3.0
_RETURN_COST = 6.0  # against a link that has vanished: its return is a change too, and needs evidence


@dataclass(frozen=True, eq=False)
class Draft:
    """A node's terms, before the other nodes have had their say in the prior."""

    target: int
    history: History
    rows: Bools  # the frames that it is fitted to
    terms: tuple[Term, ...] = ()  # besides its own last value
    hills: tuple[Term, ...] = ()  # with thresholds fitted for this node
    shortlist: Ints | None = None  # the part of a large dictionary that is still in the running
    tails: float = 0.0  # the cost of a term that rests on one frame

    @property
    def sources(self) -> list[int]:
        found = dict.fromkeys(source for term in self.terms if term.current for source in term.sources)
        return [source for source in found if source != self.target]

    def dictionary(self, problem: Identification) -> Dictionary:
        dictionary = self.history.applied(problem.dictionary, problem.record)
        if self.shortlist is not None:
            dictionary = dictionary.only(self.shortlist)
        if not self.hills:
            return dictionary
        cost = [
            _TUNED_COST + lag_cost(t.lag) + _FREE_POWER_COST * bool(t.shape.power % 1) for t in self.hills
        ]
        columns = np.nan_to_num(problem.record.columns(self.hills), posinf=0)
        return dictionary.plus(self.hills, columns, np.array(cost))

    def group_cost(self, problem: Identification) -> Floats:
        cost = problem.group_cost(self.target)
        cost[list(self.history.vanished)] += _RETURN_COST
        return cost

    def scorer(self, problem: Identification, dictionary: Dictionary | None = None) -> Scorer:
        design = problem.design(dictionary or self.dictionary(problem), self.rows)
        cost = design.cost + self.tails * design.spikiness if self.tails else design.cost
        return Scorer(design, problem.record.values[self.target], self.target, cost, self.group_cost(problem))

    def measured(self, problem: Identification) -> "Draft":
        """On the frames for which all its terms were measured, if enough are left."""
        rows = self.rows & problem.record.complete([Term(self.target), *self.terms])
        enough = 2 * len(self.terms) + FEWEST_ROWS <= rows.sum() < self.rows.sum()
        return replace(self, rows=rows) if enough and _varies(problem, self.target, rows) else self


def blank(problem: Identification, target: int, history: History) -> Draft | None:
    """None if the node has too few frames, or does not vary."""
    record = problem.record
    rows = record.known[target] & record.complete([Term(target)]) & (record.position >= history.floor)
    return (
        Draft(target, history, rows) if rows.sum() >= FEWEST_ROWS and _varies(problem, target, rows) else None
    )


def _varies(problem: Identification, target: int, rows: Bools) -> bool:
    return bool(np.isfinite(standardised(problem.record.values[target, rows][None])[2][0]))
