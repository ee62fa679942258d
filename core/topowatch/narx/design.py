"""A dictionary on some frames, and the score of any subset of it as one node's equation."""

from collections.abc import Iterable, Iterator

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.inference import subsets
from topowatch.inference.blocks import by_blocks
from topowatch.inference.support_search import SupportSearch
from topowatch.narx.dictionary import Dictionary
from topowatch.narx.prior import DEGREES, FLAT, P
from topowatch.narx.terms import Term

Support = frozenset[int]
_CONSTANT = 1e-12  # a column that varies by less than this share of its size
_GRAM_CELLS = 4_000_000
_MOST_TERMS = 60
_MARGIN, _BUDGET = 3.0, 1500


class Design:
    """Nodes that are fitted on the same frames share one."""

    def __init__(self, dictionary: Dictionary, rows: Bools) -> None:
        self.dictionary, self.rows = dictionary, rows
        self.columns, self.mean, self.norm = standardised(dictionary.columns.compress(rows, axis=1))
        self.varies = np.isfinite(self.norm)
        count = len(self.columns)
        self.gram = np.empty((min(count, max(_GRAM_CELLS // count, 2 * _MOST_TERMS)), count))
        self.links = np.full((5, count), -1)
        self.links[: subsets.CACHED] = dictionary.links


def standardised(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Rows centred and of unit norm, with their means and norms. A constant row's norm is infinite."""
    mean = values.mean(axis=1)
    centred = values - mean[:, None]
    norm = np.sqrt(np.einsum("ij,ij->i", centred, centred))
    norm[norm <= _CONSTANT * np.abs(mean) * np.sqrt(values.shape[1])] = np.inf
    centred /= norm[:, None]
    return centred, mean, norm


class Scorer:
    """For the support search. A support holds a design's columns, besides the node's own last value."""

    def __init__(
        self, design: Design, response: Floats, target: int, group_cost: Floats, count_cost: Floats = FLAT
    ) -> None:
        self.design, self.group_cost = design, group_cost
        self._response, self.target, own = response, target, design.dictionary.index[Term(target)]
        self.fixed = [own] if design.varies[own] else []
        (centred,), (mean,), (norm,) = standardised(response[None, design.rows])
        self._centred, rows = centred, len(centred)
        cost = np.where(design.varies, design.dictionary.cost, np.inf)
        self.numbers = np.array(
            [
                np.einsum("ij,j->i", design.columns, centred),
                design.mean / design.norm,
                cost,
                design.dictionary.saving,
            ]
        )
        most = min(rows // 2, rows - 3, _MOST_TERMS)
        settings = np.array([rows, mean / norm, len(self.fixed), most, 1 + P["slab"] * min(rows, 100)])
        self._problem = (
            design.columns,
            design.gram,
            design.links,
            self.numbers,
            group_cost,
            count_cost,
            settings,
        )
        self._scores: dict[Support, float] = {}
        self._screens: dict[Support, Floats] = {}

    def with_costs(self, group_cost: Floats, count_cost: Floats = FLAT) -> "Scorer":
        return Scorer(self.design, self._response, self.target, group_cost, count_cost)

    def without(self, columns: list[int]) -> "Scorer":
        scorer = self.with_costs(self.group_cost)
        scorer.numbers[subsets.COST, columns] = np.inf
        return scorer

    def terms(self, support: Support) -> tuple[Term, ...]:
        return tuple(sorted(self.design.dictionary.terms[column] for column in support))

    def support(self, terms: Iterable[Term]) -> Support:
        """Those of `terms` that the design can use."""
        columns = (self.design.dictionary.index.get(term) for term in terms)
        return frozenset(k for k in columns if k is not None and self.design.varies[k]).difference(self.fixed)

    def degrees(self, support: Support) -> Floats:
        """Roughly, the posterior of the number of sources: that of the best support, one more or one fewer."""
        group = self.design.links[subsets.GROUP]
        sources = {int(group[column]) for column in support} - {self.target, -1}
        outside = np.ones(len(self.group_cost), bool)
        outside[[*sources, self.target, -1]] = False
        fewer = [self.score(frozenset(k for k in support if group[k] != source)) for source in sources]
        found, best = np.zeros(DEGREES), self.score(support)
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
        return sorted(support)

    def screen(self, support: Support) -> Floats:
        """The score of `support` with each further column."""
        if support not in self._screens:
            scores = self._screens[support] = np.empty(len(self.design.columns))
            self._scores.setdefault(support, subsets.screen(*self._problem, self._listed(support), scores))
        return self._screens[support]

    def by_filters(self) -> list[Support]:
        """Starts from which other nodes do not stand in for the lags of a resonant one."""
        filters, most = self.design.dictionary.filters, int(self._problem[-1][subsets.MOST])
        deepest = min(filters.shape[1], most // 3)
        starts = (
            by_blocks(
                self.design.columns,
                self._centred,
                filters[:, :depth].copy(),
                self.group_cost,
                self.target,
                most,
            )
            for depth in sorted({deepest, (deepest + 2) // 2})
            if 1 < depth <= deepest
        )
        return [frozenset(start.tolist()).difference([-1, *self.fixed]) for start in starts]

    def best(self, starts: Iterable[Support]) -> Support:
        search = SupportSearch(self, margin=_MARGIN, budget=_BUDGET)
        for start in sorted(dict.fromkeys(starts), key=self.score, reverse=True):
            # From far below the summit, a climb is long and seldom ends higher.
            if self.score(start) > search.scores.get(search.best, -np.inf) - P["far"]:
                search.climb(start)
        return search.best if search.scores else search.climb(frozenset())

    def sample(self, start: Support, sweeps: int, rng: np.random.Generator) -> tuple[Floats, Support]:
        """Each source's probability, and the best support met."""
        draws = rng.random((sweeps, len(start) + 5))
        probability, best = subsets.sample(*self._problem, self._listed(start), draws)
        return probability[:-1], frozenset(best[len(self.fixed) :].tolist())

    def _listed(self, support: Support) -> Ints:
        return np.array(self.fixed + sorted(support), np.int64)
