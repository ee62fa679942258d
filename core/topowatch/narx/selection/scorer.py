"""The score of any subset of a design as one node's equation, for the support search."""

from collections.abc import Iterable, Iterator
from copy import copy
from weakref import proxy

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.inference.support_search import SupportSearch
from topowatch.narx.engines import subsets
from topowatch.narx.engines.blocks import by_blocks
from topowatch.narx.engines.subset_sampler import SPARE_SLOTS, sample
from topowatch.narx.model.dictionary import FEW
from topowatch.narx.model.prior import DEGREES, FLAT, least_slab
from topowatch.narx.model.sample import Sample
from topowatch.narx.model.terms import HILL, Term
from topowatch.narx.selection.design import MOST_TERMS, Design

Support = frozenset[int]
_MARGIN, _BUDGET = 3.0, 1500
_SMALL = 10  # terms: in a larger equation, two are dropped at once only if they have one source
_FAR = 1e9  # an intercept that cannot pass for zero


class Scorer:
    """A support holds a design's columns, besides the node's own last value, which is always in."""

    def __init__(
        self, design: Design, sample: Sample, target: int, group_cost: Floats, *, zero: bool
    ) -> None:
        """The intercept may be exactly nothing: a node is then at its least when its sources are.

        With `zero`, the nodes are measured from zero instead of from their least values.
        """
        self.design, self.target, own = design, target, design.dictionary.index[Term(target)]
        self.fixed = [own] if design.varies[own] else []
        (self._centred,), (mean,), (norm,) = sample.standardised(sample.response[None])
        rows, product, cost = sample.size, design.columns @ self._centred, design.cost
        self._most = min(rows // 2, rows - 3, MOST_TERMS)
        floors, floor = (0.0, 0.0) if zero else (design.dictionary.floors, sample.response.min())
        level = (mean - floor) / norm if sample.rivals is None else _FAR
        self._numbers = np.array(
            [product, (design.mean - floors) / design.norm, cost, design.dictionary.saving]
        )
        self._settings = np.array([rows, level, len(self.fixed), self._most, least_slab(rows)])
        self._begin(group_cost, FLAT)

    def _begin(self, group_cost: Floats, count_cost: Floats) -> None:
        design, self.group_cost, self._count_cost = self.design, group_cost, count_cost
        self._problem = (
            design.columns,
            design.gram,
            design.links,
            self._numbers,
            group_cost,
            count_cost,
            self._settings,
        )
        self._scores: dict[Support, float] = {}
        self._screens: dict[Support, Floats] = {}

    def with_costs(self, group_cost: Floats, count_cost: Floats = FLAT) -> "Scorer":
        scorer = copy(self)
        scorer._numbers = self._numbers.copy()
        scorer._begin(group_cost, count_cost)
        return scorer

    def barring(self, source: int) -> "Scorer":
        cost = self.group_cost.copy()
        cost[source] = np.inf
        return self.with_costs(cost, self._count_cost)

    def without(self, columns: list[int] | Ints) -> "Scorer":
        scorer = self.with_costs(self.group_cost, self._count_cost)
        scorer._numbers[subsets.COST, columns] = np.inf
        return scorer

    def terms(self, support: Support) -> tuple[Term, ...]:
        return tuple(sorted(self.design.dictionary.terms[column] for column in support))

    def support(self, terms: Iterable[Term]) -> Support:
        """Those of `terms` that the design can use."""
        columns = (self.design.dictionary.index.get(term) for term in terms)
        return frozenset(k for k in columns if k is not None and self.design.varies[k]).difference(self.fixed)

    def degrees(self, support: Support) -> Floats:
        """Roughly, the posterior of the number of sources: the best support's, one more or one fewer."""
        group = self.design.links[subsets.GROUP]
        sources = {int(group[column]) for column in support} - {self.target, -1}
        outside = np.ones(len(self.group_cost), bool)
        outside[[*sources, self.target, -1]] = False
        fewer = [self.score(frozenset(k for k in support if group[k] != source)) for source in sources]
        found, best = np.zeros(DEGREES), max(self.score(support), -1e300)
        for step, scores in enumerate(
            (np.array(fewer), np.array([best]), self.screen(support)[outside[group]])
        ):
            found[min(max(len(sources) + step - 1, 0), DEGREES - 1)] += np.exp(
                np.minimum(scores - best, 0)
            ).sum()
        return found

    def score(self, support: Support) -> float:
        if support not in self._scores:
            self.screen(support)
        return self._scores[support]

    def extensions(self, support: Support, floor: float) -> Iterator[Support]:
        scores = self.screen(support)
        column = int(scores.argmax())
        if scores[column] > floor:
            larger = support | {column}
            self._scores.setdefault(larger, scores[column])
            yield larger

    def droppable(self, support: Support) -> list[int]:
        """A filter is shortened from its end. The sampler tries the rest."""
        later = self.design.links[subsets.LATER]
        return [column for column in sorted(support) if later[column] not in support]

    def nearest_curve(self, support: Support) -> Support:
        """The Hill function of a further source that most nearly joins `support`, if it is near."""
        terms, scores = self.design.dictionary.terms, self.screen(support)
        used = {self.target, *(terms[column].source for column in support)}
        (near,) = np.nonzero(scores > self.score(support) - _MARGIN)
        curves = [k for k in near.tolist() if terms[k].shape.kind in HILL and terms[k].source not in used]
        return frozenset(sorted(curves, key=lambda column: scores[column])[-1:])

    def shortlist(self, support: Support, count: int) -> Ints:
        """The columns closest to joining `support` or to replacing one of it, and the basic ones."""
        scores = np.max([self.screen(rest) for rest in (support, *(support - {k} for k in support))], axis=0)
        group = self.design.links[subsets.GROUP]
        kept = np.isin(group, [-1, self.target, *group[list(support)]])
        kept[np.argsort(-scores, kind="stable")[:count]] = kept[self.design.dictionary.filters[:, 0]] = True
        return np.flatnonzero(kept)

    def screen(self, support: Support) -> Floats:
        """The score of `support` with each further column."""
        if support not in self._screens:
            scores = self._screens[support] = np.empty(len(self.design.columns))
            self._scores.setdefault(support, subsets.screen(self._problem, self._listed(support), scores))
        return self._screens[support]

    def by_filters(self) -> list[Support]:
        """Starts from which other nodes do not stand in for the lags of a resonant one."""
        filters, most = self.design.dictionary.filters, self._most
        deepest = min(filters.shape[1], most // 3)
        depths = {(deepest + 2) // 2, *[deepest] * (len(filters) <= FEW)}
        linear = filters[filters >= 0]
        places = np.where(filters < 0, -1, (filters >= 0).cumsum().reshape(filters.shape) - 1)
        response, cost = self.design.thinned(self._centred[None], [0])[0], self.group_cost.clip(0)
        starts = (
            by_blocks(self.design.linear, response, places[:, :depth].copy(), cost, self.target, most)
            for depth in sorted(depths)
            if 1 < depth <= deepest
        )
        return [frozenset(linear[start[start >= 0]].tolist()).difference(self.fixed) for start in starts]

    def best(self, starts: Iterable[Support]) -> Support:
        group = self.design.links[subsets.GROUP]

        def related(one: int, other: int) -> bool:
            return len(running.best) <= _SMALL or bool(group[one] == group[other])

        search: SupportSearch[int] = SupportSearch(self, margin=_MARGIN, budget=_BUDGET, related=related)
        running = proxy(search)  # a cycle would keep the design in memory until the next collection
        for start in sorted(dict.fromkeys(starts), key=self.score, reverse=True):
            if self.score(start) > -np.inf:
                search.climb(start)
        if not search.scores:
            search.climb(frozenset())
        return search.best

    def sample(self, start: Support, sweeps: int, rng: np.random.Generator) -> tuple[Floats, Support]:
        """Each source's probability, and the best support met."""
        draws = rng.random((sweeps, len(self.fixed) + len(start) + SPARE_SLOTS))
        probability, best = sample(self._problem, self._listed(start), draws)
        return probability[:-1], frozenset(best[len(self.fixed) :].tolist())

    def _listed(self, support: Support) -> Ints:
        return np.array(self.fixed + sorted(support), np.int64)
