"""The likeliest terms of one node's equation."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from topowatch.narx.draft import Draft
from topowatch.narx.prior import spike_cost
from topowatch.narx.problem import Problem
from topowatch.narx.scorer import Scorer
from topowatch.narx.terms import HILL, Term
from topowatch.narx.thresholds import tuned

_SHORTLIST = 150
_TUNINGS, _WORTH_MORE = 4, 5.0


def search(problem: Problem, draft: Draft) -> tuple[Draft, Scorer]:
    scorer = draft.scorer(problem)
    # A node's own lags can mimic a smooth response, and then hide the curved term that causes it.
    late = np.flatnonzero(scorer.design.dictionary.saving)
    plain = (scorer.without(late) if len(late) else scorer).best([scorer.support(draft.history.terms)])
    support = scorer.best([plain, *scorer.by_filters()]) if len(late) else plain
    draft, rival = replace(draft, terms=scorer.terms(support)), scorer.terms(plain)
    if len(scorer.design.columns) > 3 * _SHORTLIST:
        draft = replace(
            draft, shortlist=np.union1d(scorer.shortlist(support, _SHORTLIST), list(plain)).astype(int)
        )
        scorer = draft.scorer(problem)
    while True:
        if problem.basis == "auto":
            draft, scorer = _tune(problem, draft, scorer, rival)
        if (fewer := draft.measured(problem)) is draft:
            break
        scorer = fewer.scorer(problem, scorer.design.dictionary)
        support = scorer.best([scorer.support(fewer.terms), *scorer.by_filters()])
        draft, rival = replace(fewer, terms=scorer.terms(support)), ()
    if (tails := spike_cost(scorer.kurtosis(scorer.support(draft.terms)))) > 0:
        draft = replace(draft, tails=tails)
        scorer = draft.scorer(problem, scorer.design.dictionary)
        draft = replace(draft, terms=scorer.terms(scorer.best([scorer.support(draft.terms), frozenset()])))
    return draft, scorer


def _tune(problem: Problem, draft: Draft, scorer: Scorer, rival: tuple[Term, ...]) -> tuple[Draft, Scorer]:
    """Fit the Hill thresholds for as long as that pays."""
    for _ in range(_TUNINGS):
        tries = dict.fromkeys([_bare(rival or draft.terms, draft.target), draft.terms])
        found = [(terms, tuned(problem.record, draft.rows, draft.target, terms)) for terms in tries]
        if not (hills := [hill for _, some in found for hill in some]):
            break
        twins = (term._replace(shape=term.shape._replace(kind=kind)) for term in hills for kind in HILL)
        richer = replace(draft, hills=tuple(dict.fromkeys([*draft.hills, *twins])))
        other = richer.scorer(problem)
        support = other.best(map(other.support, [*(_with_hills(*pair) for pair in found), draft.terms]))
        gain, rival = other.score(support) - scorer.score(scorer.support(draft.terms)), ()
        if gain > 0:
            draft, scorer = replace(richer, terms=other.terms(support)), other
        if not gain > _WORTH_MORE:
            break
    return draft, scorer


def _bare(terms: tuple[Term, ...], target: int) -> tuple[Term, ...]:
    """One term for each other source. The rest may make up for a wrong threshold, and hide the right one."""
    single = [term for term in reversed(terms) if term.current and term.partner < 0 and term.source != target]
    first = {term.source: term for term in single} | {term.source: term for term in single if not term.linear}
    return tuple(sorted([*first.values(), *(term for term in terms if not term.current)]))


def _with_hills(terms: Iterable[Term], hills: list[Term]) -> list[Term]:
    first = {term.source: term for term in reversed(hills)}
    return [*(term for term in terms if term.source not in first or not term.current), *first.values()]
