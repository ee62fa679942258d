"""The frames that equations are fitted to, and which of them follow one another."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.narx.model.terms import Functions, Shape, Term

GAP = 1.5  # a step of more periods than this has skipped a frame


@dataclass(frozen=True, eq=False)
class Record:
    values: Floats  # (nodes, frames); NaN where missing
    t: Floats
    position: Floats
    series: Floats
    own: Functions

    def __len__(self) -> int:
        return len(self.t)

    @cached_property
    def known(self) -> Bools:
        return ~np.isnan(self.values)

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """Each series' first frame, and the one after its last."""
        return list(pairwise([0, *(np.flatnonzero(np.diff(self.series)) + 1).tolist(), len(self)]))

    @cached_property
    def period(self) -> float:
        steps = np.diff(self.t)[np.diff(self.series) == 0]
        return _middle(steps) if len(steps) else np.inf

    @cached_property
    def depth(self) -> Ints:
        """How many frames come before each with no gap between."""
        first = np.ones(len(self), bool)
        for start, stop in self.spans:
            steps = np.diff(self.t[start:stop])
            first[start + 1 : stop] = steps > GAP * (_middle(steps) if len(steps) > 4 else self.period)
        frames = np.arange(len(self))
        return frames - np.maximum.accumulate(frames * first)

    @cached_property
    def filled(self) -> Floats:
        """Missing values are interpolated only to screen terms. An equation's own never rest on them."""
        filled, frames = np.nan_to_num(self.values), np.arange(len(self))
        for node in np.flatnonzero(self.known.any(axis=1) & ~self.known.all(axis=1)):
            filled[node] = np.interp(frames, frames[self.known[node]], filled[node, self.known[node]])
        return filled

    @cached_property
    def spread(self) -> Floats:
        """Each node's standard deviation, or 1 if it has none."""
        sd = self.filled.std(axis=1)
        return np.where(sd, sd, 1.0)

    def earlier(self, lag: int) -> Ints:
        """The frame `lag` before each, or the nearest to it without a gap."""
        return np.arange(len(self)) - np.minimum(self.depth, lag)

    def columns(self, terms: Iterable[Term]) -> Floats:
        """(terms, frames)."""
        found = [term.of(self.filled, self.own)[self.earlier(term.lag)] * self.acts(term) for term in terms]
        return np.array(found).reshape(-1, len(self))

    def acts(self, term: Term) -> Bools:
        return (term.start <= self.position) & (self.position < term.stop)

    def complete(self, terms: Iterable[Term]) -> Bools:
        """The frames for which all that these terms need was measured."""
        terms = list(terms)
        complete = self.depth >= max(term.lag for term in terms)
        if not self.known.all():
            for term in terms:
                for source in term.sources:
                    complete &= self.known[source, self.earlier(term.lag)] | ~self.acts(term)
        return complete

    def portable(self) -> "Record":
        """The same, with the user's functions as tables, since a lambda cannot be sent to another process."""
        x = np.unique(self.filled) if self.own else np.empty(0)
        own = {name: partial(_look_up, x, Shape("own", 1, name)(x, own=self.own)) for name in self.own}
        return replace(self, own=own)


def _look_up(known: Floats, results: Floats, x: Floats) -> Floats:
    found: Floats = results[known.searchsorted(x).clip(max=len(known) - 1)]
    return found


def _middle(steps: Floats) -> float:
    return float(np.sort(steps)[(len(steps) - 1) // 2])
