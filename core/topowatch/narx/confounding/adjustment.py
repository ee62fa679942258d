"""Searching again with the shared causes that the first equations show."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from topowatch.arrays import Floats
from topowatch.narx.confounding.evidence import choose_rivals, pruned_by
from topowatch.narx.confounding.innovations import Innovations, innovations
from topowatch.narx.confounding.rivals import LONG_SERIES
from topowatch.narx.model.dictionary import FEW
from topowatch.narx.selection.draft import Draft, blank
from topowatch.narx.selection.identification import Identification
from topowatch.narx.selection.search import LONG

_FACTOR_LAGS = 3
_FRAMES_PER_FACTOR_LAG = 25
_FEW_LOADED = 6
_MISSING = 0.25  # of a factor's weight


class SharedCause(NamedTuple):
    kind: str  # levels, course, trend, cycle or hidden_factor
    period: float | None = None


class Adjusted(NamedTuple):
    drafts: dict[int, Draft]
    causes: dict[int, tuple[SharedCause, ...]]
    innovations: Innovations
    # In which to look for changes. A cause that few nodes show may be a link's change, and must not hide it.
    reviewed: dict[int, Draft]
    unfactored: dict[
        int, Draft
    ]  # the same terms, on samples from which no hidden factor or trend is taken out


class Search(Protocol):
    def __call__(self, drafts: Iterable[Draft], *, rough: bool) -> dict[int, Draft]: ...


def adjusted(
    problem: Identification,
    plain: Mapping[int, Draft],
    search: Search,
    finished: Callable[[Mapping[int, Draft]], dict[int, Draft]],
) -> Adjusted:
    drafts, causes = dict(plain), dict.fromkeys(plain, tuple[SharedCause, ...]())
    rivals = choose_rivals(problem, plain)
    widespread = len(rivals.evidence) >= max(len(plain) / 2, 2)
    # A source that follows a rival can stand in for it so well that its target shows nothing.
    exposed = [k for k, one in plain.items() if widespread or {k, *one.sources} & set(rivals.evidence)]
    again = search(
        filter(None, (blank(problem, k, plain[k].history, rivals.columns) for k in exposed)),
        rough=len(problem.record) > LONG,
    )
    drafts |= again
    causes |= dict.fromkeys(again, tuple(dict.fromkeys(SharedCause(f.kind, f.period) for f in rivals.chosen)))

    found, base = innovations(problem, drafts), dict(drafts)
    if not len(found.factors):
        found = _behind_links(problem, drafts) or found
    if len(found.factors):
        loaded = [k for k in drafts if found.loaded[k] or found.loaded.mean() >= 0.5]
        # The first equations hold false links that have taken in the factor, so the values themselves come
        # first. Then the new equations can take out what the nodes pass to each other.
        for refined in (False, True):
            parts = _parts(problem, drafts, found, refined=refined)
            again = search(
                filter(None, (_with_factors(problem, base[k], found, parts) for k in loaded)),
                rough=not refined,
            )
            drafts |= again
        # With the factors' past taken out, but not their present, the new equations show the pairs best.
        pairs = {k: _with_factors(problem, base[k], found, parts, now=False) for k in again}
        final = base | {k: replace(one, terms=again[k].terms) for k, one in pairs.items() if one}
        memory = _autocorrelation(found.factors @ _parts(problem, base, found, refined=False))
        # A factor that persists, or that few nodes show, is only partly known. The rest can pass for links.
        unknown = max(memory, min(_FEW_LOADED / found.loaded.sum(), 1) ** 2)
        found = replace(innovations(problem, final, unknown=unknown), factors=found.factors)
        causes |= {node: (*causes[node], SharedCause("hidden_factor")) for node in again}
    drafts = finished(drafts)
    if not len(found.factors) and len(problem.record) > LONG:
        found = innovations(problem, drafts, most=0)
    unexplained = {} if widespread or len(found.factors) else {node: plain[node] for node in exposed}
    # A trend may be the slow part of a hidden driver, which cannot be recognised without it.
    steady = rivals._replace(chosen=[family for family in rivals.chosen if family.kind != "trend"]).columns
    unfactored = {
        k: replace(one, sample=replace(one.sample, rivals=steady if k in exposed else None))
        for k, one in drafts.items()
    }
    return Adjusted(drafts, causes, found, drafts | finished(unexplained), unfactored)


def _behind_links(problem: Identification, drafts: Mapping[int, Draft]) -> Innovations | None:
    """A slow factor that false links have taken in, so that the residuals hardly show it.

    It shows once the terms that it makes needless are left out. In short series, so would a real hub.
    """
    if max(stop - start for start, stop in problem.record.spans) < LONG_SERIES:
        return None
    fitted: dict[int, Floats] = dict.fromkeys(drafts, np.zeros(len(problem.record)))
    if not len((proposed := innovations(problem, drafts, fitted, most=1)).factors):
        return None
    parts = _parts(problem, drafts, proposed, refined=False)
    for node, draft in drafts.items():
        if (exposed := _with_factors(problem, draft, proposed, parts)) and exposed.sample.rivals is not None:
            pruned = pruned_by(problem, draft, exposed.sample.rivals)[0]
            # Where every link stands, a fit beside the factor would only put the factor into the residual.
            if len(pruned.sources) < len(draft.sources):
                draft = replace(exposed, terms=pruned.terms).measured(problem)
        fitted[node] = draft.fitted(problem)
    found = innovations(problem, drafts, fitted, most=1)
    return found if len(found.factors) else None


def _parts(
    problem: Identification, drafts: Mapping[int, Draft], found: Innovations, *, refined: bool
) -> Floats:
    """What each node shows of the factors."""
    parts = np.zeros(found.residuals.shape)
    for node, draft in drafts.items():
        part = draft.sample.response - (draft.fitted(problem) if refined else 0.0)
        parts[node] = (part - part[draft.rows].mean()) / found.sd[node] * ~problem.record.held[node]
    return parts


def _autocorrelation(factors: Floats) -> float:
    return max(float((factors[:, 1:] * factors[:, :-1]).sum() / (factors**2).sum()), 0.0)


def _with_factors(
    problem: Identification, draft: Draft, found: Innovations, parts: Floats, now: bool = True
) -> Draft | None:
    """The factors now, as the other nodes show them, and in the frames before, since they may persist."""
    record, target, whole = problem.record, draft.target, found.factors @ parts
    lags = min(draft.sample.size // _FRAMES_PER_FACTOR_LAG // len(whole), _FACTOR_LAGS)
    present = [whole - found.factors[:, target, None] * parts[target]] * now
    columns = np.concatenate(
        [*present, *(whole[:, record.earlier(lag)] for lag in range(1, max(lags, 1) + 1))]
    )
    columns /= columns.std(axis=1, keepdims=True) + 1e-300
    rivals = columns if draft.sample.rivals is None else np.concatenate([draft.sample.rivals, columns])
    fresh = blank(problem, target, draft.history, rivals)
    # A factor cannot be told in a frame that lacks many of its nodes.
    weight = np.abs(found.factors).sum(axis=0)
    told = weight @ ~record.known < _MISSING * weight.sum()
    fresh = fresh and fresh.on(told & told[record.earlier(1)])
    if fresh is None or draft.shortlist is None:
        return fresh
    linear = problem.dictionary.filters[:, : _FACTOR_LAGS if len(parts) <= FEW else 1]
    return replace(fresh, shortlist=np.union1d(draft.shortlist, linear[linear >= 0]))
