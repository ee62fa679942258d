"""The likeliest terms of one node's equation."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from topowatch.narx.model.sample import Sample
from topowatch.narx.model.terms import HILL, Term
from topowatch.narx.selection.draft import Draft
from topowatch.narx.selection.identification import Identification
from topowatch.narx.selection.noise import (
    FEWEST_FOR_SPELLS,
    by_level,
    by_spells,
    by_step_length,
    without_outliers,
)
from topowatch.narx.selection.scorer import Scorer
from topowatch.narx.selection.thresholds import tuned

LONG = 800  # frames
_SHORTLIST = 150
_TUNINGS, _WORTH_MORE = 4, 5.0
_ROUNDING = 1e-6  # of a score
_TRIMMINGS = 3
_MOST_LOST = 3  # frames at the start of a series
_SPARED = 0.1  # the share of the frames that a trial of long lags may leave out


def sketch(problem: Identification, draft: Draft) -> Draft:
    """The best terms of the dictionary, before thresholds, weights and outliers are seen to."""
    return _sketched(problem, by_step_length(problem, draft))[0]


def search(problem: Identification, draft: Draft, *, reweigh: bool = True) -> Draft:
    """With `reweigh`, the frames' weights are fitted too, and outliers are left out."""
    draft, scorer, rival = _sketched(problem, by_step_length(problem, draft) if reweigh else draft)
    if draft.shortlist is not None and len(scorer.design.columns) > len(draft.shortlist):
        scorer = draft.scorer(problem)
    even = draft.sample
    # Uneven noise gives many false curves, which then hide it. So it is seen to before thresholds, and again.
    # The first frames stay for now, as the long lags that lack them may only stand in for a curve.
    if reweigh and even.size >= FEWEST_FOR_SPELLS:
        draft, scorer = _reweighed(problem, draft, scorer, even)
    terms, whole = draft.terms, replace(draft, terms=rival)
    draft, scorer = _completed(problem, *_deepened(problem, draft, scorer), rival)
    draft, scorer = _or_first_frames(problem, draft, scorer, whole)
    if reweigh and (even.size < FEWEST_FOR_SPELLS or draft.terms != terms):
        even = replace(draft, sample=even).measured(problem).sample
        terms, (draft, scorer) = draft.terms, _reweighed(problem, draft, scorer, even)
        if draft.terms != terms:
            draft, scorer = _completed(problem, draft, scorer, ())
    return replace(draft, degree=scorer.degrees(scorer.support(draft.terms)))


def _sketched(problem: Identification, draft: Draft) -> tuple[Draft, Scorer, tuple[Term, ...]]:
    """And the best terms without later linear lags."""
    scorer = draft.scorer(problem)
    # A node's own lags can mimic a smooth response, and then hide the curved term that causes it.
    late = np.flatnonzero(scorer.design.dictionary.saving)
    plain = (scorer.without(late) if len(late) else scorer).best([scorer.support(draft.history.terms)])
    support = scorer.best([plain, *scorer.by_filters()]) if len(late) else plain
    # A curve whose threshold is far from the dictionary's only pays once that is fitted.
    plain |= scorer.nearest_curve(plain)
    draft, rival = replace(draft, terms=scorer.terms(support)), scorer.terms(plain)
    if len(scorer.design.columns) > 3 * _SHORTLIST and draft.shortlist is None:
        draft = replace(
            draft, shortlist=np.union1d(scorer.shortlist(support, _SHORTLIST), list(plain)).astype(int)
        )
    return draft, scorer, rival


def _reweighed(problem: Identification, draft: Draft, scorer: Scorer, even: Sample) -> tuple[Draft, Scorer]:
    """Starting afresh from the sample `even`."""
    other = replace(draft, sample=even, watched=None)
    other = by_spells(problem, by_level(problem, by_step_length(problem, other)))
    if other.sample.weight is draft.sample.weight and np.array_equal(other.rows, draft.rows):
        other = draft
    for _ in range(_TRIMMINGS):
        if (other := without_outliers(problem, other)) is draft:
            break
        terms, scorer = draft.terms, other.scorer(problem, scorer.design.dictionary)
        draft = other = replace(other, terms=scorer.terms(scorer.best([scorer.support(terms), frozenset()])))
        if draft.terms == terms:
            break
    return draft, scorer


def _completed(
    problem: Identification, draft: Draft, scorer: Scorer, rival: tuple[Term, ...]
) -> tuple[Draft, Scorer]:
    """With fitted thresholds, on the frames in which all its terms were measured."""
    while True:
        if problem.basis == "auto":
            draft, scorer = _tune(problem, draft, scorer, rival)
        if (fewer := draft.measured(problem)) is draft:
            return draft, scorer
        scorer = fewer.scorer(problem, scorer.design.dictionary)
        support = scorer.best([scorer.support(fewer.terms), *scorer.by_filters()])
        draft, rival = replace(fewer, terms=scorer.terms(support)), ()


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
    trial = draft.on(record.depth >= deepest).scorer(problem, dictionary)
    terms = trial.terms(trial.best([trial.support(draft.terms), *trial.by_filters()]))
    deeper = replace(draft, terms=terms).measured(problem)
    if deeper.rows.sum() >= draft.measured(problem).rows.sum():
        return draft, scorer
    fair = deeper.scorer(problem, dictionary)
    support = fair.best([fair.support(terms), fair.support(draft.terms)])
    found = replace(deeper, terms=fair.terms(support))
    return (draft, scorer) if found.terms == draft.terms else (found, fair)


def _or_first_frames(
    problem: Identification, draft: Draft, scorer: Scorer, whole: Draft
) -> tuple[Draft, Scorer]:
    """Long lags cost the first frames, and a curve may show only there.

    So `whole`, which keeps them, is taken with lag 1 alone if it gains more over the node's last value.
    """
    lost = any(not term.linear and term.source in {*whole.sources} - {*draft.sources} for term in whole.terms)
    if not lost or not (whole.rows & ~draft.rows & (problem.record.depth < _MOST_LOST)).any():
        return draft, scorer
    offered = whole.history.applied(problem.dictionary, problem.record).terms
    whole = replace(whole, shortlist=np.flatnonzero([term.lag <= 1 for term in offered]))
    other = whole.scorer(problem)
    short = _completed(
        problem, replace(whole, terms=other.terms(other.best([frozenset()]))), other, whole.terms
    )
    return max(
        (draft, scorer),
        short,
        key=lambda one: one[1].score(one[1].support(one[0].terms)) - one[1].score(frozenset()),
    )


def _tune(
    problem: Identification, draft: Draft, scorer: Scorer, rival: tuple[Term, ...]
) -> tuple[Draft, Scorer]:
    """Fit the Hill thresholds for as long as that pays."""
    for _ in range(_TUNINGS):
        tries = dict.fromkeys([_bare(rival or draft.terms, draft.target), draft.terms, _main(draft, scorer)])
        found = [(terms, tuned(problem.record, draft.sample, draft.target, terms)) for terms in tries]
        if not (hills := [hill for _, some in found for hill in some]):
            break
        twins = (term._replace(shape=term.shape._replace(kind=kind)) for term in hills for kind in HILL)
        richer = replace(draft, hills=tuple(dict.fromkeys([*draft.hills, *twins])))
        other, both_ways = richer.scorer(problem), [*found, *((terms, some[::-1]) for terms, some in found)]
        support = other.best(map(other.support, [*(_with_hills(*pair) for pair in both_ways), draft.terms]))
        gain, rival = other.score(support) - scorer.score(scorer.support(draft.terms)), ()
        if gain > _ROUNDING:
            draft, scorer = replace(richer, terms=other.terms(support)), other
        if not gain > _WORTH_MORE:
            break
    return draft, scorer


def _main(draft: Draft, scorer: Scorer) -> tuple[Term, ...]:
    """Without the weakest of several curved sources, which may only mend another curve's wrong origin."""
    curved = {term.source for term in draft.terms if term.shape.kind in HILL}
    fewer = [tuple(term for term in draft.terms if term.source != source) for source in sorted(curved)]
    return max(fewer, key=lambda terms: scorer.score(scorer.support(terms))) if fewer[1:] else draft.terms


def _bare(terms: tuple[Term, ...], target: int) -> tuple[Term, ...]:
    """One term for each other source. The rest may make up for a wrong threshold, and hide the right one."""
    single = [term for term in reversed(terms) if term.current and term.partner < 0 and term.source != target]
    first = {term.source: term for term in single} | {term.source: term for term in single if not term.linear}
    return tuple(sorted([*first.values(), *(term for term in terms if not term.current)]))


def _with_hills(terms: Iterable[Term], hills: list[Term]) -> list[Term]:
    first = {term.source: term for term in reversed(hills)}
    return [*(term for term in terms if term.source not in first or not term.current), *first.values()]
