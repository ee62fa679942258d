"""From one node's draft to its equation, and the probability of each source."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from topowatch.arrays import Floats
from topowatch.narx.engines.sbl import sparse_bayes
from topowatch.narx.engines.subsets import GROUP, PARTNER
from topowatch.narx.model.equation import Equation, least_squares, simplest
from topowatch.narx.model.terms import Term
from topowatch.narx.selection.draft import FEWEST_ROWS, Draft
from topowatch.narx.selection.effects import Effects, effects
from topowatch.narx.selection.identification import Identification
from topowatch.narx.selection.scorer import Scorer, Support

_SWEEPS = 60
_BETTER_MODE = 3.0  # a sampler that finds a score so much higher was started in the wrong place


@dataclass(frozen=True, eq=False)
class NodePosterior:
    equation: Equation
    probability: Floats  # per source
    effects: Effects

    def packed(self) -> list[Any]:
        return [self.equation.packed(), self.probability, self.effects.packed()]

    @classmethod
    def unpacked(cls, packed: list[Any]) -> "NodePosterior":
        return cls(Equation.unpacked(packed[0]), np.array(packed[1]), Effects.unpacked(packed[2]))


def by_sampling(
    problem: Identification, draft: Draft, count_cost: Floats, reach_cost: Floats
) -> NodePosterior:
    record, target, rng = problem.record, draft.target, np.random.default_rng(problem.seed)
    scorer = draft.scorer(problem)
    scorer = scorer.with_costs(scorer.group_cost + reach_cost, count_cost)
    start = scorer.support(draft.terms)
    if draft.tails:
        start = scorer.best([start, frozenset()])
    probability, support = scorer.sample(start, _SWEEPS, rng)
    if not scorer.score(support) > scorer.score(start):
        support = start
    elif scorer.score(support) > scorer.score(start) + _BETTER_MODE:
        support = scorer.best([support])
        probability, _ = scorer.sample(support, _SWEEPS, rng)
    support = _agreeing(scorer, support, probability)
    terms = [Term(target)] * len(scorer.fixed) + list(scorer.terms(support))
    equation = simplest(record, draft.rows, target, terms)
    return NodePosterior(
        equation, probability, effects(record, scorer.design, target, equation, scorer.screen(support))
    )


def by_em(problem: Identification, draft: Draft) -> tuple[Draft, NodePosterior]:
    """The paper's method, which has no intercept and gives each link probability 0 or 1."""
    record, target, dictionary = problem.record, draft.target, draft.dictionary(problem)
    costs = draft.group_cost(problem)[dictionary.links[GROUP : PARTNER + 1]]
    (allowed,) = np.nonzero(np.isfinite(costs).all(axis=0))
    group = dictionary.links[GROUP, allowed] + 1
    deep = draft.rows & (record.depth >= dictionary.filters.shape[1])
    fewer = replace(draft, rows=deep) if deep.sum() >= FEWEST_ROWS else draft
    while True:
        y, columns = record.values[target, fewer.rows], dictionary.columns[allowed][:, fewer.rows]
        # One scale for each group, so that units do not matter and a group's prior is still the paper's.
        scale = np.sqrt(np.bincount(group, (columns**2).mean(axis=1))[group] / np.bincount(group)[group])
        size, scale = np.sqrt((y**2).mean()) or 1.0, np.where(scale, scale, np.inf)
        kinds = {"elements": problem.method != "gsbl", "groups": problem.method != "sbl"}
        weights = sparse_bayes(columns / scale[:, None], y / size, group, **kinds) * size / scale
        (kept,) = np.nonzero(weights)
        terms = [dictionary.terms[column] for column in allowed[kept].tolist()]
        draft = replace(fewer, terms=tuple(term for term in terms if term != Term(target)))
        if (fewer := draft.measured(problem)) is draft:
            break
    plain = least_squares(terms, columns[kept], y, intercept=False)[0]
    noise_sd = float(np.sqrt(((y - weights @ columns) ** 2).mean()))
    equation = replace(plain, coefficients=weights[kept], noise_sd=noise_sd)
    probability = np.zeros(len(record.values))
    probability[[source for term in terms if term.current for source in term.sources]] = 1.0
    design = problem.design(dictionary, draft.rows)
    return draft, NodePosterior(
        equation, probability, effects(record, design, target, equation, -dictionary.cost)
    )


def _agreeing(scorer: Scorer, support: Support, probability: Floats) -> Support:
    """The best support among those that have just the sources that are likelier than not."""
    likely = np.append(probability >= 0.5, True)
    likely[scorer.target] = True
    used = scorer.design.links[GROUP : PARTNER + 1, list(support)]
    if {*used.ravel().tolist(), scorer.target, -1} == {*np.flatnonzero(likely[:-1]).tolist(), -1}:
        return support
    cost = np.where(likely, -100.0, np.inf)
    cost[[scorer.target, -1]] = 0.0
    kept = frozenset(column for column, fits in zip(support, likely[used].all(axis=0), strict=True) if fits)
    return scorer.with_costs(cost).best([kept])
