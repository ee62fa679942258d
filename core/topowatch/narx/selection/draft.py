"""A node's equation while it is being searched for."""

from dataclasses import dataclass, replace

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.narx.model.dictionary import Dictionary
from topowatch.narx.model.history import History
from topowatch.narx.model.prior import lag_cost
from topowatch.narx.model.sample import Sample, orthonormalising
from topowatch.narx.model.terms import Term
from topowatch.narx.selection.identification import Identification
from topowatch.narx.selection.scorer import Scorer

FEWEST_ROWS = 6
_TUNED_COST, _FREE_POWER_COST = 4.0, 5.0
_RETURN_COST = 6.0  # against a link that has vanished: its return is a change too, and needs evidence


@dataclass(frozen=True, eq=False)
class Draft:
    """A node's terms, before the other nodes have had their say in the prior."""

    target: int
    history: History
    sample: Sample
    terms: tuple[Term, ...] = ()  # besides its own last value
    hills: tuple[Term, ...] = ()  # with thresholds fitted for this node
    shortlist: Ints | None = None  # the part of a large dictionary that is still in the running
    watched: Sample | None = None  # in which to look for a change, if its own weights could hide one
    trimmed: bool = False  # whether outliers have been left out
    degree: Floats | None = None  # the likelihood of each number of sources, once the search is finished

    @property
    def rows(self) -> Bools:
        return self.sample.rows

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
        columns = np.nan_to_num(problem.record.columns(self.hills), posinf=0)
        return dictionary.plus(Dictionary.of(self.hills, columns, np.array([*map(_tuned_cost, self.hills)])))

    def own_dictionary(self, problem: Identification) -> Dictionary:
        """Of just its last value and its terms."""
        known, terms = problem.dictionary, [Term(self.target), *self.terms]
        cost = [known.cost[known.index[term]] if term in known.index else _tuned_cost(term) for term in terms]
        return Dictionary.of(terms, self.columns(problem), np.array(cost))

    def group_cost(self, problem: Identification) -> Floats:
        cost = problem.group_cost(self.target)
        cost[list(self.history.vanished)] += _RETURN_COST
        return cost

    def scorer(self, problem: Identification, dictionary: Dictionary | None = None) -> Scorer:
        design = problem.design(dictionary or self.dictionary(problem), self.sample)
        return Scorer(
            design, self.sample, self.target, self.group_cost(problem), zero=problem.basis == "hill"
        )

    def columns(self, problem: Identification) -> Floats:
        """Of its own last value and its terms."""
        return problem.record.columns([Term(self.target), *self.terms])

    def regression(self, problem: Identification) -> tuple[Floats, Floats]:
        """An orthonormal basis of its terms, and the residual, both as `Sample.apart` gives them."""
        columns, y = (
            self.sample.standardised(self.columns(problem))[0],
            self.sample.apart(self.sample.response),
        )
        basis = orthonormalising(columns @ columns.T) @ columns
        return basis, y - basis @ y @ basis

    def fitted(self, problem: Identification) -> Floats:
        """What its terms add up to in each frame."""
        columns = self.columns(problem)
        unit, _, norm = self.sample.standardised(columns)
        y = self.sample.apart(self.sample.response)
        found: Floats = np.linalg.lstsq(unit @ unit.T, unit @ y, rcond=1e-13)[0] / norm @ columns
        return found

    def measured(self, problem: Identification) -> "Draft":
        """On the frames for which all its terms were measured, if enough are left."""
        return self.on(problem.record.complete([Term(self.target), *self.terms]))

    def on(self, rows: Bools) -> "Draft":
        """On fewer frames, or itself if none would go or too few would stay."""
        if not FEWEST_ROWS <= (self.rows & rows).sum() < self.rows.sum():
            return self
        sample = self.sample.on(rows)
        enough = sample.size >= 2 * len(self.terms) + FEWEST_ROWS and sample.varies
        return replace(self, sample=sample) if enough else self

    def without_rivals(self, problem: Identification) -> "Draft":
        """With the rivals' part taken off the response once and for all."""
        if (sample := self.sample).rivals is None:
            return self
        fitted = self.fitted(problem)
        response = fitted + sample.spread_out(sample.apart(sample.response - fitted) / sample.root)
        return replace(self, sample=replace(sample, response=response, rivals=None))


def _tuned_cost(term: Term) -> float:
    return _TUNED_COST + lag_cost(term.lag or 1) + _FREE_POWER_COST * bool(term.shape.power % 1)


def blank(
    problem: Identification, target: int, history: History, rivals: Floats | None = None
) -> Draft | None:
    """None if the node has too few frames, or does not vary."""
    record = problem.record
    free = record.known[target] & ~record.held[target]
    rows = free & record.complete([Term(target)]) & (record.position >= history.floor)
    sample = Sample(record.filled[target], rows, rivals=rivals)
    usable = rows.sum() >= FEWEST_ROWS and sample.size >= FEWEST_ROWS and sample.varies
    return Draft(target, history, sample) if usable else None
