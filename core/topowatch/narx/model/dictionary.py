"""The candidate terms, and the prior odds against each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.narx.engines.subsets import EARLIER, GROUP, LATER, PARTNER
from topowatch.narx.model.prior import lag_cost, lag_saving
from topowatch.narx.model.pushes import pushes
from topowatch.narx.model.record import Record
from topowatch.narx.model.sample import Picked
from topowatch.narx.model.terms import HILL, LINEAR, Shape, Term

_HILL_COST = 1.0
_UNASKED = 1.5  # the further cost of a curved term where the user has chosen no basis
_MOST_LAGS = 10
_FRAMES_PER_LAG = 7
FEW = 30  # sources: up to this many, their products and later nonlinear terms are tried too
# Powers and thresholds, the latter times the way from a source's least value to its median.
_HILLS, _LOW_HILL = tuple(product((1, 2, 4), (0.4, 1.0, 2.0))), (4, 0.15)
_STARTING = 3  # frames
_RETAINED = (0.45, 0.75)  # the share of a smoothed value that is carried over to the next frame


@dataclass(frozen=True, eq=False)
class Dictionary:
    terms: list[Term]
    parts: tuple[Picked, ...]  # of the columns, which each node's dictionary shares with the whole one
    least: Floats  # of each column
    cost: Floats  # the log prior odds against each, once its source is in

    @classmethod
    def of(cls, terms: Sequence[Term], columns: Floats, cost: Floats | float) -> "Dictionary":
        return cls(list(terms), (Picked.all_of(columns),), columns.min(axis=1), np.full(len(terms), cost))

    def columns(self) -> Floats:
        """A (terms, frames) copy."""
        return np.concatenate([values[picks] for values, picks in self.parts])

    @cached_property
    def index(self) -> dict[Term, int]:
        return {term: place for place, term in enumerate(self.terms)}

    @cached_property
    def links(self) -> Ints:
        """As `subsets` takes them. Offsets, and the terms of links that have since changed, are group -1."""
        links = np.full((4, len(self.terms)), -1)
        links[GROUP] = [term.source if term.current else -1 for term in self.terms]
        links[PARTNER] = [term.partner if term.current else -1 for term in self.terms]
        links[PARTNER] = np.where(links[PARTNER] < 0, links[GROUP], links[PARTNER])
        for place, term in enumerate(self.terms):
            if term.lag > 1 and term.linear:
                links[EARLIER, place] = self.index.get(Term(term.source, term.lag - 1, *term[2:]), -1)
        (chained,) = np.nonzero(links[EARLIER] >= 0)
        links[LATER, links[EARLIER, chained]] = chained
        return links

    @cached_property
    def saving(self) -> Floats:
        return np.array([lag_saving(term.lag) if term.lag > 1 else 0.0 for term in self.terms])

    @cached_property
    def floors(self) -> Floats:
        """Each column where its source is at its least. A curve has a zero of its own."""
        plain = np.array([term.linear or term.shape.kind == "smoothed" for term in self.terms])
        found: Floats = plain * self.least
        return found

    @cached_property
    def filters(self) -> Ints:
        """(nodes, lags): where each node's linear terms are, or -1."""
        linear = [(t.source, t.lag - 1, k) for k, t in enumerate(self.terms) if t.linear and t.current]
        source, lag, place = np.array(linear).T
        filters = np.full((source.max() + 1, lag.max() + 1), -1)
        filters[source, lag] = place
        return filters

    def plus(self, other: "Dictionary", surcharge: float = 0.0) -> "Dictionary":
        least, cost = np.append(self.least, other.least), np.append(self.cost, other.cost + surcharge)
        return Dictionary(self.terms + other.terms, self.parts + other.parts, least, cost)

    def only(self, kept: Ints) -> "Dictionary":
        """`kept` is in rising order."""
        firsts = np.cumsum([0, *(len(part.picks) for part in self.parts)])
        parts = tuple(
            Picked(values, picks[kept[(first <= kept) & (kept < first + len(picks))] - first])
            for (values, picks), first in zip(self.parts, firsts, strict=False)
        )
        return Dictionary([self.terms[k] for k in kept.tolist()], parts, self.least[kept], self.cost[kept])


class _Family(NamedTuple):
    shape: Shape
    sources: Ints
    scale: Floats  # per source
    origin: Floats
    cost: float


def lag_bound(record: Record) -> int:
    """Only a node that needs a long lag gives up the frames that lack it, so the bound can be generous."""
    frames = sorted(stop - start for start, stop in record.spans)[-1]
    return min(max(frames // _FRAMES_PER_LAG, 1), _MOST_LAGS, max(int(record.depth.max()), 1))


def build(record: Record, basis: str, lags: int | None, inputs: Ints) -> Dictionary:
    """`basis` is "own" for the user's functions.

    Powers and products measure a node from its mean, and fitted Hill functions from its least value, so that
    neither its zero nor its unit matters.
    """
    nodes = np.arange(len(record.values))
    bound = lags or lag_bound(record)
    nonlinear = lags or min(bound, 2 if len(nodes) <= FEW else 1)
    terms: list[Term] = []
    cost: list[float] = []
    families = [
        (family, bound if family.shape == LINEAR else nonlinear)
        for family in _families(record, basis, nodes, inputs)
    ]
    # Filled in place, as touching fresh memory costs more than computing the columns.
    columns = np.empty((sum(len(family.sources) * deepest for family, deepest in families), len(record)))
    for (shape, sources, scale, origin, price), deepest in families:
        values = shape(record.filled[sources], scale[:, None], origin[:, None], record.own)
        for lag in range(1, deepest + 1):
            columns[len(terms) :][: len(sources)] = values.take(record.earlier(lag), axis=1)
            places = zip(sources.tolist(), scale.tolist(), origin.tolist(), strict=True)
            terms += [Term(node, lag, shape, k, origin=zero) for node, k, zero in places]
            cost += [price + lag_cost(lag)] * len(sources)
    found = Dictionary.of(terms, columns, np.array(cost))
    if basis in ("auto", "polynomial") and 1 < len(nodes) <= FEW:
        one, other = np.array(list(combinations(nodes.tolist(), 2))).T
        mean = record.filled.mean(axis=1)
        products = [
            Term(source, partner=partner, origin=float(mean[source]), partner_origin=float(mean[partner]))
            for source, partner in zip(one.tolist(), other.tolist(), strict=True)
        ]
        centred = record.filled.take(record.earlier(1), axis=1) - mean[:, None]
        values = centred[one] * centred[other]
        found = found.plus(
            Dictionary.of(products, values, math.log(len(nodes)) + _UNASKED * (basis == "auto"))
        )
    if offsets := pushes(record):
        found = found.plus(Dictionary.of([*offsets], record.columns(offsets), np.array([*offsets.values()])))
    highest = np.concatenate([part.values.max(axis=1) for part in found.parts])
    usable = (highest < 1e150) & (found.least > -1e150)
    return found if usable.all() else found.only(np.flatnonzero(usable))


def smoothed(record: Record) -> Dictionary:
    """Each node's exponentially weighted past: z[t] = a z[t-1] + (1 - a) x[t-1].

    That is how a source acts through an unmeasured step, as a gene does through its protein. It also
    averages out the noise in the readings. The filter takes one coefficient, and not one for each lag.
    """
    nodes, lags = range(len(record.values)), np.arange(1, lag_bound(record) + _MOST_LAGS // 2)
    terms = [Term(node, shape=Shape("smoothed", share)) for share in _RETAINED for node in nodes]
    columns = [
        sum(share**lag * record.filled.take(record.earlier(lag), axis=1) for lag in lags.tolist())
        for share in _RETAINED
    ]
    return Dictionary.of(terms, np.concatenate(columns), lag_cost(1))


def _families(record: Record, basis: str, nodes: Ints, inputs: Ints) -> Iterator[_Family]:
    ones, zeros, mean = np.ones(len(nodes)), np.zeros(len(nodes)), record.filled.mean(axis=1)
    yield _Family(LINEAR, nodes, ones, zeros, 0.0)
    for name in record.own:
        yield _Family(Shape("own", 1, name), nodes, ones, zeros, math.log(len(record.own)))
    if basis in ("auto", "polynomial"):
        for power in (2, 3):
            yield _Family(Shape(power=power), nodes, ones, mean, power - 1 + _UNASKED * (basis == "auto"))
    if basis == "hill":
        states = np.setdiff1d(nodes, inputs)
        for shape in (Shape(kind, power) for power in range(1, 5) for kind in HILL):
            yield _Family(shape, states, ones[states], zeros[states], _HILL_COST)
    if basis == "auto":
        # A source that rests at its least value takes its threshold from its peaks.
        low, middle, high = np.quantile(record.filled, [0, 0.5, 0.95], axis=1)
        typical = np.maximum(middle - low, (high - low) / 10)
        # A source that starts low and rises for good passes a low threshold. In another, that marks outliers.
        rises = record.depth[record.filled.argmin(axis=1)] < _STARTING
        for power, factor in (_LOW_HILL, *_HILLS):
            fits = (typical > 0) & (rises | ((power, factor) != _LOW_HILL))
            shape = Shape("repression", power)
            yield _Family(shape, nodes[fits], factor * typical[fits], low[fits], _HILL_COST + _UNASKED)
