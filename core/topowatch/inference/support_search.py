"""Add, drop and swap: a search for the supports that hold nearly all of a spike-and-slab posterior."""

import math
from collections.abc import Callable, Hashable, Iterable
from itertools import combinations
from typing import Generic, Protocol, TypeVar

Term = TypeVar("Term", bound=Hashable)


class Scorer(Protocol[Term]):
    def score(self, support: frozenset[Term]) -> float:
        """The log posterior, up to a constant. It is asked once for each support."""

    def extensions(self, support: frozenset[Term], floor: float) -> Iterable[frozenset[Term]]:
        """A few larger supports that a cheap screen expects to score above `floor`, best first."""

    def droppable(self, support: frozenset[Term]) -> list[Term]:
        """The terms worth trying to do without, in a fixed order."""


class SupportSearch(Generic[Term]):
    """Supports within `margin` of the best score count. No more than about `budget` are scored.

    Two terms are dropped at once only if they are `related`.
    """

    def __init__(
        self,
        scorer: Scorer[Term],
        *,
        margin: float,
        budget: int,
        related: Callable[[Term, Term], bool] = lambda one, other: True,
    ) -> None:
        self.scores: dict[frozenset[Term], float] = {}
        self.best: frozenset[Term] = frozenset()
        self._scorer, self._margin, self._budget, self._related = scorer, margin, budget, related
        self._explored: set[frozenset[Term]] = set()

    def climb(self, start: frozenset[Term], effort: float = math.inf) -> frozenset[Term]:
        """Go uphill from `start`, for about `effort` new scores. The cheapest kind of move comes first."""
        support, limit = start, len(self.scores) + effort
        self.visit(support)
        while not self._spent and len(self.scores) < limit:
            for dropped in range(3):
                found = self._move(support, dropped)
                if self.scores[found] > self.scores[support]:
                    support = found
                    break
            else:
                self._explored.add(support)
                break
        return support

    def visit(self, support: frozenset[Term]) -> float:
        """Score a support, once."""
        if support not in self.scores:
            score = self.scores[support] = self._scorer.score(support)
            if score > self.scores.get(self.best, -math.inf) or self.best not in self.scores:
                self.best = support
        return self.scores[support]

    def widen(self, count: int) -> None:
        """Visit the neighbours of up to `count` runners-up, which may also lead to a better summit."""
        for _ in range(count):
            floor, best = self.scores[self.best] - self._margin, self.best
            left = [s for s, score in self.scores.items() if score > floor and s not in self._explored]
            if not left or self._spent:
                return
            support = max(left, key=self.scores.__getitem__)
            self._explored.add(support)
            for dropped in range(2):
                self._move(support, dropped)
            if self.best != best:
                self.climb(self.best)

    def posterior(self) -> dict[frozenset[Term], float]:
        """The probability of each support that counts, normalised over those visited; likeliest first."""
        top = self.scores[self.best]
        ranked = sorted(self.scores.items(), key=lambda item: -item[1])
        weights = {s: math.exp(score - top) for s, score in ranked if score > top - 2 * self._margin}
        total = sum(weights.values())
        return {support: weight / total for support, weight in weights.items()}

    @property
    def _spent(self) -> bool:
        return len(self.scores) >= self._budget

    def _move(self, support: frozenset[Term], dropped: int) -> frozenset[Term]:
        """The best of `support` and of what comes from dropping this many terms and extending the rest."""
        best = support
        for terms in combinations(self._scorer.droppable(support) if dropped else (), dropped):
            if self._spent:
                break
            if dropped == 2 and not self._related(*terms):
                continue
            rest = support.difference(terms)
            if self.visit(rest) > self.scores[best]:
                best = rest
            for larger in self._scorer.extensions(rest, self.scores[best] - self._margin):
                if self.visit(larger) > self.scores[best]:
                    best = larger
        return best
