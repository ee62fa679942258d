"""The likeliest terms of one node's equation."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from topowatch.narx.model.prior import spike_cost
from topowatch.narx.model.terms import HILL, Term
from topowatch.narx.selection.draft import Draft
from topowatch.narx.selection.identification import Identification
from topowatch.narx.selection.scorer import Scorer
from topowatch.narx.selection.thresholds import tuned

_SHORTLIST = 150
_TUNINGS, _WORTH_MORE = 4, 5.0
_SPARED = 0.1  # the share of the frames that a trial of long lags may leave out


def search(problem: Identification, draft: Draft) -> tuple[Draft, Scorer]:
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
    draft, scorer = _deepened(problem, draft, scorer)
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


def _deepened(problem: Identification, draft: Draft, scorer: Scorer) -> tuple[Draft, Scorer]:
    """Give long lags a fair trial, on the frames that have them.

    Elsewhere they are made up, and other nodes, which echo the node's past, can win in their place.
    """
    record, dictionary = problem.record, scorer.design.dictionary
    depths = np.sort(record.depth[draft.rows])
    deepest = min(dictionary.filters.shape[1], int(depths[int(_SPARED * len(depths))]))
    # A curve often shows only in the first frames, which the trial leaves out.
    if deepest < 2 or not draft.sources or not all(term.linear for term in draft.terms if term.source >= 0):
        return draft, scorer
    trial = replace(draft, rows=draft.rows & (record.depth >= deepest)).scorer(problem, dictionary)
    terms = trial.terms(trial.best([trial.support(draft.terms), *trial.by_filters()]))
    deeper = replace(draft, terms=terms).measured(problem)
    if deeper.rows.sum() >= draft.measured(problem).rows.sum():
        return draft, scorer
    fair = deeper.scorer(problem, dictionary)
    support = fair.best([fair.support(terms), fair.support(draft.terms)])
    found = replace(deeper, terms=fair.terms(support))
    return (draft, scorer) if found.terms == draft.terms else (found, fair)


def _tune(
    problem: Identification, draft: Draft, scorer: Scorer, rival: tuple[Term, ...]
) -> tuple[Draft, Scorer]:
    """NodePosterior the Hill thresholds for as long as that pays."""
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
