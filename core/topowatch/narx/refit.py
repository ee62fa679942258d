"""Fitting some of the nodes, here or through an executor."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from topowatch.arrays import Floats
from topowatch.narx.changes.review import review
from topowatch.narx.model.dictionary import FEW
from topowatch.narx.model.history import History
from topowatch.narx.model.prior import FLAT, count_costs, reach_costs
from topowatch.narx.selection.draft import Draft, blank
from topowatch.narx.selection.fit import NodePosterior, by_em, by_sampling
from topowatch.narx.selection.identification import Identification
from topowatch.narx.selection.search import search
from topowatch.tracking.estimator import Shift

Result = TypeVar("Result")
_MAX_CHANGES = 3  # of one node in one solve
_INVOLVED, _LONG = 4, 80  # terms and frames
_MAX_TASKS = 32


@dataclass(frozen=True, eq=False)
class Node:
    """What is known of one target."""

    history: History = field(default_factory=History)
    fit: NodePosterior | None = None
    degree: Floats | None = None  # the likelihood of each number of sources
    frames: int = 0  # of the feed, when it was fitted
    doubted: int = 0  # frames since a change that was suspected then

    def suspect(self, problem: Identification) -> bool:
        """Whether a change shows in its fit, or in a small network could hide behind stand-in terms."""
        involved = (
            self.fit is not None and len(self.fit.equation.terms) > _INVOLVED and problem.method == "auto"
        )
        long = max(stop - start for start, stop in problem.record.spans) >= _LONG
        likely = len(problem.drivers) <= FEW and (self.doubted > 0 or (involved and long))
        return bool(self.history.breaks) or likely

    def packed(self) -> list[Any]:
        return [self.history.packed(), self.fit and self.fit.packed(), self.degree, self.frames, self.doubted]

    @classmethod
    def unpacked(cls, packed: list[Any]) -> "Node":
        history, fit, degree, frames, doubted = packed
        likelihood = None if degree is None else np.array(degree)
        return cls(
            History.unpacked(history), fit and NodePosterior.unpacked(fit), likelihood, frames, doubted
        )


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
    found, drafts, shifts = dict(nodes), [], []
    known = [nodes.get(target, Node()) for target in targets]
    hints = [node.doubted and node.doubted + frames - node.frames for node in known]
    tasks = [(*task, watch) for task in zip(targets, (node.history for node in known), hints, strict=True)]
    for target, (node, draft, news) in zip(targets, _each(_draft, problem, tasks, executor), strict=True):
        found[target] = replace(node, frames=frames)
        drafts += [draft] if draft and not node.fit else []
        shifts += news
    costs = count_costs({target: node.degree for target, node in found.items() if node.degree is not None})
    # A term that fits a node's outliers hides them, but the other nodes show how heavy the tails are.
    tails = float(np.median([draft.tails for draft in drafts] or [0]))
    drafts = [replace(draft, tails=max(draft.tails, tails)) for draft in drafts]
    reach = _reach(problem, found, drafts)
    # A node whose link has vanished is not expected to be like the others.
    finals = [
        (draft, FLAT, FLAT) if draft.history.breaks else (draft, costs[draft.target], reach[:, draft.target])
        for draft in drafts
    ]
    for draft, fit in zip(drafts, _each(by_sampling, problem, finals, executor), strict=True):
        found[draft.target] = replace(found[draft.target], fit=fit)
    return found, shifts


def _reach(problem: Identification, nodes: Mapping[int, Node], drafts: Sequence[Draft]) -> Floats:
    """(groups, targets): corrections to the costs of sources. Inputs are not expected to be like the rest."""
    count = len(problem.drivers)
    links, costs = np.zeros((count, count), bool), np.zeros((count + 1, count))
    for target, node in nodes.items():
        if node.fit:
            links[np.flatnonzero(node.fit.probability >= 0.5), target] = True
    for draft in drafts:
        links[draft.sources, draft.target] = True
    np.fill_diagonal(links, False)
    sources = np.setdiff1d(np.flatnonzero(problem.drivers), problem.inputs)
    costs[sources] = reach_costs(links[sources])
    np.fill_diagonal(costs, 0.0)
    return costs


def _draft(
    problem: Identification, target: int, history: History, hint: int, watch: bool
) -> tuple[Node, Draft | None, list[Shift]]:
    shifts, passes = list[Shift](), 0
    while draft := blank(problem, target, history):
        if problem.method == "auto":
            draft, scorer = search(problem, draft)
            node = Node(history, degree=scorer.degrees(scorer.support(draft.terms)))
        else:
            draft, fit = by_em(problem, draft)
            node = Node(history, fit)
        if not watch or passes == _MAX_CHANGES:
            return node, draft, shifts
        # EM keeps too many terms to test, so changes are always judged by the search.
        judged = draft if problem.method == "auto" else search(problem, replace(draft, terms=()))[0]
        found = review(problem, judged, 0 if passes else hint)
        if found.history == history:
            return replace(node, doubted=found.doubted), draft, shifts
        history, shifts, passes = found.history, shifts + found.shifts, passes + 1
    return Node(history), None, shifts


def _each(
    work: Callable[..., Result],
    problem: Identification,
    tasks: Sequence[tuple[Any, ...]],
    executor: Executor | None,
) -> list[Result]:
    if executor is None or not tasks:
        return _all(work, problem, tasks)
    size, record = -(-len(tasks) // _MAX_TASKS), problem.record.portable()
    futures = [
        executor.submit(_all, work, replace(problem, record=record), tasks[start : start + size])
        for start in range(0, len(tasks), size)
    ]
    return [result for future in futures for result in future.result()]


def _all(
    work: Callable[..., Result], problem: Identification, tasks: Sequence[tuple[Any, ...]]
) -> list[Result]:
    return [work(problem, *task) for task in tasks]
