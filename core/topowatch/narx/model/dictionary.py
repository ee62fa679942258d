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
from topowatch.narx.model.terms import HILL, LINEAR, Shape, Term

_HILL_COST = 1.0
_UNASKED = 1.5  # the further cost of a curved term where the user has chosen no basis
_MOST_LAGS = 10
_FRAMES_PER_LAG = 7
FEW = 30  # sources: up to this many, their products and later nonlinear terms are tried too
_THRESHOLDS = (0.25, 1.0, 2.0)  # times a source's median


@dataclass(frozen=True, eq=False)
class Dictionary:
    terms: list[Term]
    columns: Floats  # (terms, frames)
    cost: Floats  # the log prior odds against each, once its source is in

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
    def filters(self) -> Ints:
        """(nodes, lags): where each node's linear terms are, or -1."""
        linear = [(t.source, t.lag - 1, k) for k, t in enumerate(self.terms) if t.linear and t.current]
        source, lag, place = np.array(linear).T
        filters = np.full((source.max() + 1, lag.max() + 1), -1)
        filters[source, lag] = place
        return filters

    def plus(self, terms: Sequence[Term], columns: Floats, cost: Floats | float) -> "Dictionary":
        costs = np.concatenate([self.cost, np.broadcast_to(cost, len(terms))])
        return Dictionary([*self.terms, *terms], np.concatenate([self.columns, columns]), costs)

    def only(self, kept: Ints) -> "Dictionary":
        return Dictionary([self.terms[k] for k in kept.tolist()], self.columns[kept], self.cost[kept])


class _Family(NamedTuple):
    shape: Shape
    sources: Ints
    scale: Floats  # per source
    cost: float


def lag_bound(record: Record) -> int:
    """Only a node that needs a long lag gives up the frames that lack it, so the bound can be generous."""
    frames = sorted(stop - start for start, stop in record.spans)[-1]
    return min(max(frames // _FRAMES_PER_LAG, 1), _MOST_LAGS, max(int(record.depth.max()), 1))


def build(record: Record, basis: str, lags: int | None, inputs: Ints) -> Dictionary:
    """`basis` is "own" for the user's functions."""
    nodes = np.arange(len(record.values))
    bound = lags or lag_bound(record)
    nonlinear = lags or min(bound, 2 if len(nodes) <= FEW else 1)
    terms: list[Term] = []
    columns, cost = [], []
    earlier = [record.earlier(lag) for lag in range(bound + 1)]
    for shape, sources, scale, price in _families(record, basis, nodes, inputs):
        values = shape(record.filled[sources], scale[:, None], record.own)
        for lag in range(1, (bound if shape == LINEAR else nonlinear) + 1):
            terms += [
                Term(node, lag, shape, k) for node, k in zip(sources.tolist(), scale.tolist(), strict=True)
            ]
            columns.append(values[:, earlier[lag]])
            cost.append(np.full(len(sources), price + lag_cost(lag)))
    found = Dictionary(terms, np.concatenate(columns), np.concatenate(cost))
    if basis in ("auto", "polynomial") and 1 < len(nodes) <= FEW:
        one, other = np.array(list(combinations(nodes.tolist(), 2))).T
        products = [
            Term(source, partner=partner)
            for source, partner in zip(one.tolist(), other.tolist(), strict=True)
        ]
        values = (record.filled[one] * record.filled[other])[:, earlier[1]]
        found = found.plus(products, values, math.log(len(nodes)) + _UNASKED * (basis == "auto"))
    if offsets := pushes(record):
        found = found.plus(list(offsets), record.columns(offsets), np.array(list(offsets.values())))
    usable = (np.abs(found.columns) < 1e150).all(axis=1)
    return found if usable.all() else found.only(np.flatnonzero(usable))


def _families(record: Record, basis: str, nodes: Ints, inputs: Ints) -> Iterator[_Family]:
    ones = np.ones(len(nodes))
    yield _Family(LINEAR, nodes, ones, 0.0)
    for name in record.own:
        yield _Family(Shape("own", 1, name), nodes, ones, math.log(len(record.own)))
    if basis in ("auto", "polynomial"):
        for power in (2, 3):
            yield _Family(Shape(power=power), nodes, ones, power - 1 + _UNASKED * (basis == "auto"))
    if basis == "hill":
        states = np.setdiff1d(nodes, inputs)
        for shape in (Shape(kind, power) for power in range(1, 5) for kind in HILL):
            yield _Family(shape, states, np.ones(len(states)), _HILL_COST)
    if basis == "auto":
        # A source that rests at zero takes its threshold from its peaks.
        middle, high = np.sort(np.abs(record.filled), axis=1)[:, [len(record) // 2, -1 - len(record) // 20]].T
        typical, low = np.maximum(middle, high / 10), record.filled.min(axis=1)
        for power, factor in product((1, 2, 4), _THRESHOLDS):
            fits = factor * typical > np.maximum(-2 * low * (power % 2), 0)  # an odd power has a pole
            shape = Shape("repression", power)
            yield _Family(shape, nodes[fits], factor * typical[fits], _HILL_COST + _UNASKED)
