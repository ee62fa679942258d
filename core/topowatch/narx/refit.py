"""Fitting some of the nodes, here or through an executor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from topowatch.arrays import Floats
from topowatch.narx.changes.review import Review, review
from topowatch.narx.confounding.adjustment import Adjusted, SharedCause, adjusted
from topowatch.narx.confounding.association import association
from topowatch.narx.confounding.driver import explained
from topowatch.narx.confounding.same_frame import weighed
from topowatch.narx.model.dictionary import FEW
from topowatch.narx.model.history import History
from topowatch.narx.model.prior import FLAT, count_costs, reach_costs, smoothing_cost
from topowatch.narx.model.terms import Term
from topowatch.narx.selection.draft import Draft, blank
from topowatch.narx.selection.fit import NodePosterior, by_em, by_sampling, prefers_smoothed, restricted
from topowatch.narx.selection.identification import Identification
from topowatch.narx.selection.search import LONG, search, sketch
from topowatch.tracking.estimator import Shift

Result = TypeVar("Result")
_MAX_CHANGES = 3  # of one node in one solve
_MAX_TASKS = 32
_MOST_EXPLAINED = (
    0.7  # a hidden driver may be no more than the true value of a source that is read with noise
)


@dataclass(frozen=True, eq=False)
class Node:
    """What is known of one target."""

    history: History = field(default_factory=History)
    fit: NodePosterior | None = None
    degree: Floats | None = None  # the likelihood of each number of sources
    causes: tuple[SharedCause, ...] = ()
    frames: int = 0  # of the feed, when it was fitted
    doubted: int = 0  # frames since a change that was suspected then


def refit(
    problem: Identification,
    nodes: Mapping[int, Node],
    targets: Sequence[int],
    frames: int,
    executor: Executor | None,
    *,
    watch: bool,
) -> tuple[dict[int, Node], list[Shift]]:
    """All nodes, with `targets` fitted anew. With `watch`, these are also searched for changes."""
    if not targets:
        return dict(nodes), []
    run, shifts = _Refit(problem, nodes, targets, frames, executor), list[Shift]()
    for passes in range(_MAX_CHANGES + 1):
        # EM keeps too many terms to test, so changes are always judged by the search.
        if not (watch or problem.method == "auto") or not run.search():
            break
        if not watch or passes == _MAX_CHANGES:
            break
        shifts += run.review()
    run.sample() if problem.method == "auto" else run.maximise()
    return run.nodes, shifts


class _Refit:
    def __init__(
        self,
        problem: Identification,
        nodes: Mapping[int, Node],
        targets: Sequence[int],
        frames: int,
        executor: Executor | None,
    ) -> None:
        self._problem, self._executor, self._targets = problem, executor, targets
        self._hints = {k: node.doubted + frames - node.frames for k, node in nodes.items() if node.doubted}
        self.nodes = dict(nodes) | {k: Node(nodes.get(k, Node()).history, frames=frames) for k in targets}
        self._pending = list(targets)  # whose history is new
        self._adjusted: Adjusted | None = None
        # The other nodes keep their terms, but still show what all share.
        self._plain = {
            target: replace(draft, terms=tuple(t for t in node.fit.equation.terms if t != Term(target)))
            for target, node in self.nodes.items()
            if node.fit and (draft := blank(problem, target, node.history))
        }

    def search(self) -> bool:
        """False if nothing was left to search."""
        if not self._pending:
            return False
        kept = {target: draft for target, draft in self._plain.items() if target not in self._pending}
        # A long recording shows its shared causes before any equation is finished.
        first = self._searched(self._blanks(self._pending), rough=len(self._problem.record) > LONG)
        self._plain = dict(sorted((kept | first).items()))
        self._adjusted = (
            adjusted(self._problem, self._plain, self._searched, self._finished) if self._plain else None
        )
        return self._adjusted is not None

    def review(self) -> list[Shift]:
        assert self._adjusted
        drafts = self._adjusted.reviewed
        targets, shifts = [target for target in self._pending if target in drafts], []
        reviews: list[Review] = self._each(review, [(drafts[k], self._hints.pop(k, 0)) for k in targets])
        self._pending = []
        for target, found in zip(targets, reviews, strict=True):
            self._pending += [target] * (found.history != self.nodes[target].history)
            self._update(target, history=found.history, doubted=found.doubted)
            shifts += found.shifts
        return shifts

    def maximise(self) -> None:
        drafts = self._blanks(self._targets)
        for draft, fit in zip(drafts, self._each(by_em, [(draft,) for draft in drafts]), strict=True):
            self._update(draft.target, fit=fit)

    def sample(self) -> None:
        if self._adjusted is None:
            return
        problem, every = self._problem, self._adjusted.drafts
        drafts = [every[target] for target in self._targets if target in every]
        for draft in drafts:
            self._update(draft.target, degree=draft.degree, causes=self._adjusted.causes[draft.target])
        costs = count_costs({k: node.degree for k, node in self.nodes.items() if node.degree is not None})
        reach = _reach(problem, every.values())
        asked = list(every)[:: len(every) // FEW + 1]
        smooth = {k for k in asked if prefers_smoothed(problem, every[k])}
        smoothing = {k: smoothing_cost(len(smooth - {k}), len({*asked} - {k})) for k in every}
        # A node whose link has vanished is not expected to be like the others.
        tasks = [
            (one, FLAT, FLAT, np.inf)
            if one.history.breaks
            else (one, costs[one.target], reach[:, one.target], smoothing[one.target])
            for one in drafts
        ]
        fits = {k: node.fit for k, node in self.nodes.items() if node.fit and k in every}
        fits |= zip([draft.target for draft in drafts], self._each(by_sampling, tasks), strict=True)

        lagged, strength = np.zeros((2, *problem.prior.shape))
        for target, fit in fits.items():
            known = slice(len(fit.probability))
            lagged[known, target] = fit.probability
            strength[known, target] = fit.strength
        np.fill_diagonal(lagged, 0.0)
        possible = np.exp(
            problem.link_cost - np.array(list(map(problem.group_cost, range(len(lagged))))).T[:-1]
        )
        levels = association(problem, every)
        found = weighed(lagged, strength, possible, self._adjusted.innovations, levels, problem.link_cost)
        # The sampler may have found sources that the search did not.
        driver = explained(
            problem, {k: _with_likely(one, fits[k]) for k, one in self._adjusted.unfactored.items()}
        )
        found.probability[:] *= 1 - _MOST_EXPLAINED * driver.share
        found.probability[problem.prior == 1] = 1.0
        for draft in drafts:
            if driver.reached[draft.target] and (driver.share * lagged).max() > 0.5:
                causes = dict.fromkeys([*self.nodes[draft.target].causes, SharedCause("hidden_factor")])
                self._update(draft.target, causes=tuple(causes))
            fit = restricted(problem, draft, fits[draft.target], found.probability[:, draft.target].copy())
            self._update(draft.target, fit=replace(fit, together=found.together[draft.target].copy()))

    def _blanks(self, targets: Iterable[int]) -> list[Draft]:
        return list(filter(None, (blank(self._problem, k, self.nodes[k].history) for k in targets)))

    def _searched(self, drafts: Iterable[Draft], *, rough: bool) -> dict[int, Draft]:
        """The nodes that are not being fitted only get their new samples."""
        found = {draft.target: draft for draft in drafts}
        due = [(draft,) for target, draft in found.items() if target in self._targets]
        standing = {k: replace(found[k], terms=self._plain[k].terms) for k in found if k not in self._targets}
        return standing | {draft.target: draft for draft in self._each(sketch if rough else search, due)}

    def _finished(self, drafts: Mapping[int, Draft]) -> dict[int, Draft]:
        rough = (
            draft for target, draft in drafts.items() if draft.degree is None and target in self._targets
        )
        return {**drafts, **self._searched(rough, rough=False)}

    def _update(self, target: int, **changes: Any) -> None:
        self.nodes[target] = replace(self.nodes[target], **changes)

    def _each(self, work: Callable[..., Result], tasks: Sequence[tuple[Any, ...]]) -> list[Result]:
        if self._executor is None or not tasks:
            return _all(work, self._problem, tasks)
        size, record = -(-len(tasks) // _MAX_TASKS), self._problem.record.portable()
        futures = [
            self._executor.submit(
                _all, work, replace(self._problem, record=record), tasks[start : start + size]
            )
            for start in range(0, len(tasks), size)
        ]
        return [result for future in futures for result in future.result()]


def _with_likely(draft: Draft, fit: NodePosterior) -> Draft:
    more = (t for t in fit.equation.terms if t.current and not {*t.sources} <= {draft.target, *draft.sources})
    return replace(draft, terms=(*draft.terms, *more))


def _reach(problem: Identification, drafts: Iterable[Draft]) -> Floats:
    """(groups, targets): corrections to the costs of sources. Inputs are not expected to be like the rest."""
    count = len(problem.drivers)
    links, costs = np.zeros((count, count), bool), np.zeros((count + 1, count))
    for draft in drafts:
        links[draft.sources, draft.target] = True
    sources = np.setdiff1d(np.flatnonzero(problem.drivers), problem.inputs)
    costs[sources] = reach_costs(links[sources]) * np.isnan(problem.prior[sources])
    np.fill_diagonal(costs, 0.0)
    return costs


def _all(
    work: Callable[..., Result], problem: Identification, tasks: Sequence[tuple[Any, ...]]
) -> list[Result]:
    return [work(problem, *task) for task in tasks]
