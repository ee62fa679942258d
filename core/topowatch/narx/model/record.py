"""The frames that equations are fitted to, and which of them follow one another."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.narx.model.terms import Functions, Shape, Term

_GAP = 1.5  # in an even recording, a step of more periods than this has skipped a frame
_JITTER = 0.25  # of a period: a step that is further from it is an odd one
_UNEVEN = 0.05  # the share of odd steps from which each step is taken at its own length


@dataclass(frozen=True, eq=False)
class Record:
    values: Floats  # (nodes, frames); NaN where missing
    held: Bools  # (nodes, frames): where the experimenter set the value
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
    def age(self) -> Floats:
        """The time since each frame's series began."""
        found: Floats = self.t - self.t[self.series.searchsorted(self.series)]
        return found

    @cached_property
    def steps(self) -> Floats:
        """The periods since the frame before; 1 at the start of a series."""
        return np.where(self.age > 0, np.diff(self.t, prepend=0) / self.period, 1.0)

    @cached_property
    def uneven(self) -> bool:
        return bool((np.abs(self.steps - 1) > _JITTER).sum() > _UNEVEN * (len(self) - len(self.spans)))

    @cached_property
    def depth(self) -> Ints:
        """How many frames come before each with no gap between. An uneven recording has no gaps."""
        first = (self.age == 0) | (self.steps > (np.inf if self.uneven else _GAP))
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

    @cached_property
    def loudness(self) -> Floats:
        """Per frame: the median of the nodes' squared changes, each over its own mean."""
        square = (self.filled - self.filled.take(self.earlier(1), axis=1)) ** 2
        found: Floats = np.median(square / (square.mean(axis=1, keepdims=True) + 1e-300), axis=0)
        return found

    def without(self, cells: Bools) -> "Record":
        return replace(self, values=np.where(cells, np.nan, self.values)) if cells.any() else self

    def earlier(self, lag: int) -> Ints:
        """The frame `lag` before each, or the nearest to it without a gap."""
        if lag not in self._earlier:
            self._earlier[lag] = np.arange(len(self)) - np.minimum(self.depth, lag)
        return self._earlier[lag]

    @cached_property
    def _earlier(self) -> dict[int, Ints]:
        return {}

    def columns(self, terms: Iterable[Term]) -> Floats:
        """(terms, frames)."""
        return np.array(list(map(self._column, terms))).reshape(-1, len(self))

    def _column(self, term: Term) -> Floats:
        values = self.filled[term.source] if term.linear else term.of(self.filled, self.own)
        values = values.take(self.earlier(term.lag))
        return values if term.current and term.start == -np.inf else values * self.acts(term)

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
