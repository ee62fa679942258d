"""What a node's equation must allow for, because its links have changed."""

import math
from dataclasses import dataclass

import numpy as np

from topowatch.narx.model.dictionary import Dictionary
from topowatch.narx.model.record import Record
from topowatch.narx.model.terms import Term

_MOST_TERMS = 12


@dataclass(frozen=True)
class History:
    """A change outdates one link's past. The frames before it still tell of the node's other links."""

    floor: float = -math.inf  # frames before this position are forgotten
    breaks: tuple[tuple[int, float], ...] = ()  # each changed source, and its last change's position
    terms: tuple[Term, ...] = ()  # that acted before those changes, and steps in the node's level
    vanished: tuple[int, ...] = ()  # the sources whose last change was to go

    def plus(self, position: float, sources: list[int], terms: list[Term]) -> "History":
        breaks, kept = dict(self.breaks) | dict.fromkeys(sources, position), (*self.terms, *terms)
        if len(kept) <= _MOST_TERMS:
            return History(self.floor, tuple(breaks.items()), tuple(dict.fromkeys(kept)))
        return History(max([position, *breaks.values()]), tuple(breaks.items()))

    def applied(self, dictionary: Dictionary, record: Record) -> Dictionary:
        if not (self.breaks or self.terms):
            return dictionary
        breaks, terms, columns = dict(self.breaks), list(dictionary.terms), dictionary.columns()
        for place, term in enumerate(terms):
            if starts := [breaks[source] for source in term.sources if source in breaks]:
                terms[place] = term._replace(start=max(starts))
                columns[place] *= record.acts(terms[place])
        old = np.nan_to_num(record.columns(self.terms), posinf=0, neginf=0)
        return Dictionary.of(terms, columns, dictionary.cost).plus(Dictionary.of(self.terms, old, 0.0))
