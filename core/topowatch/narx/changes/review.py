"""Whether one of a node's links has appeared or vanished."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from topowatch.narx.changes.scan import AFTER, BEFORE, onset, scan
from topowatch.narx.changes.split import Split
from topowatch.narx.engines.subsets import GROUP
from topowatch.narx.model.history import History
from topowatch.narx.model.terms import Term
from topowatch.narx.selection.draft import Draft
from topowatch.narx.selection.identification import Identification
from topowatch.narx.selection.search import search
from topowatch.tracking.estimator import Shift

_SURE = 7.0  # log odds, to which the log of the number of pairs is added
_LIKELY = 3.0
_REMNANT = 0.2  # of a link's weight: with less than this left, it has gone
_MOST_SUSPECTS = 8
_MOST_SPLITS = 4
_MOST_TERMS = 6  # a longer equation may have absorbed a change, which its residual then does not show
_VAGUE = 100  # a curved link's weight moves with its source's range, so no weight counts as altered


class Review(NamedTuple):
    history: History
    shifts: list[Shift]
    doubted: int = 0  # frames since a change that is suspected but not shown


def review(problem: Identification, draft: Draft, hint: int) -> Review:
    """`hint` is how many frames ago a change has been suspected to be, or 0."""
    if draft.watched is not None:
        draft = replace(
            draft, sample=draft.watched.on(problem.record.complete([Term(draft.target), *draft.terms]))
        )
    history, target, draft = draft.history, draft.target, draft.without_rivals(problem)
    returned = [source for source in draft.sources if source in history.vanished]
    certain = bool(returned) or len(draft.terms) > _MOST_TERMS
    if (suspicion := scan(problem, draft, hint, certain=certain)) is None:
        return Review(history, [])
    frame, newcomers = suspicion
    # An equation fitted across a change takes on stand-ins, and may lose the very link that changed.
    early = _before(problem, draft, frame)
    frames = [frame, onset(problem, early, draft.sample) or frame]
    splits: dict[int, tuple[Split, Draft, list[int]]] = {}
    while frames and len(splits) < _MOST_SPLITS:
        if (frame := frames.pop()) not in splits and draft.rows[:frame].sum() >= BEFORE:
            early = _before(problem, draft, frame)
            suspects = list(dict.fromkeys([*returned, *early.sources, *newcomers, *draft.sources]))[
                :_MOST_SUSPECTS
            ]
            both = _pooled(problem, draft, early, suspects)
            splits[frame] = Split(problem, both, frame, suspects, early.terms), early, suspects
            frames.insert(0, splits[frame][0].best_frame())
    split, early, suspects = max(splits.values(), key=lambda tried: tried[0].score)
    since = len(draft.rows) - split.frame
    if draft.rows[split.frame :].sum() < AFTER and not returned:
        return Review(history, [], since)
    sure = _SURE + 2 * math.log(len(problem.drivers))
    evidence = {source: split.evidence([source]) for source in suspects}
    changed = [source for source in suspects if source in returned or evidence[source] > sure]
    if not changed:
        sided, pushes = [source for source in suspects if split.one_sided([source])], [-1, target]
        if split.one_sided(pushes):
            found = split.evidence(pushes) > sure
        else:  # surely something changed, and one link's going explains it best
            changed = [source for source in sided if source in early.sources and evidence[source] > _LIKELY]
            found = len(sided) == len(changed) == 1 and split.evidence([*suspects, *pushes]) > sure
        if not found:
            return Review(history, [], since if split.evidence([*suspects, *pushes]) > _LIKELY else 0)
    return _commit(problem, draft, split, changed, early.sources)


def _before(problem: Identification, draft: Draft, frame: int) -> Draft:
    early = Draft(draft.target, draft.history, draft.sample.on(np.arange(len(draft.rows)) < frame))
    return search(problem, early, reweigh=False) if early.sample.varies else early


def _pooled(problem: Identification, draft: Draft, early: Draft, suspects: list[int]) -> Draft:
    """`draft`, with the suspects' terms and those of `early` to choose from too."""
    draft = replace(draft, hills=tuple(dict.fromkeys(draft.hills + early.hills)))
    if draft.shortlist is None:
        return draft
    (theirs,) = np.nonzero(np.isin(problem.dictionary.links[GROUP], suspects))
    return replace(draft, shortlist=np.union1d(draft.shortlist, theirs))


def _first_frame(problem: Identification, draft: Draft, frame: int) -> int:
    """Outliers just before a change were its first frames."""
    record, target = problem.record, draft.target
    usable = record.known[target] & ~record.held[target] & record.complete([Term(target), *draft.terms])
    return int(np.flatnonzero((draft.rows | ~usable)[:frame]).max(initial=-1)) + 1


def _commit(
    problem: Identification, draft: Draft, split: Split, changed: list[int], earlier: list[int]
) -> Review:
    position, since = split.position, float(problem.record.t[_first_frame(problem, draft, split.frame)])
    old = [
        term._replace(stop=position)
        for term in split.equation.terms
        if not set(changed).isdisjoint(term.sources)
        and term.start < position
        and term.stop in (position, math.inf)
    ]
    shifts, vanished = [], [source for source in draft.history.vanished if source not in changed]
    for source in changed:
        before, after = split.weights(source)
        if source in draft.history.vanished or (after > before == 0 and source not in earlier):
            shifts.append(Shift(source, draft.target, since, 0.0, 0.0))
        elif after < _REMNANT * before and source in earlier:
            shifts.append(Shift(source, draft.target, since, before, _VAGUE * before))
            vanished.append(source)
    history = draft.history.plus(position, changed, old + split.one_sided([-1, draft.target]))
    return Review(replace(history, vanished=tuple(vanished)), shifts)
