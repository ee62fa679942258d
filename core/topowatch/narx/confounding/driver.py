"""The search for a hidden driver whose delays let the first node to feel it predict the rest."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from topowatch.arrays import Bools, Floats, Ints
from topowatch.narx.confounding.driver_model import (
    DELAYS,
    LOADING_COST,
    MOST_DELAY,
    Columns,
    Driver,
    column_cost,
    own_variance,
)
from topowatch.narx.confounding.rivals import LONG_SERIES
from topowatch.narx.model.dictionary import FEW
from topowatch.narx.model.sample import standardised
from topowatch.narx.model.terms import Term
from topowatch.narx.selection.draft import Draft
from topowatch.narx.selection.identification import Identification

_MOST_SUSPECTS, _MOST_RETRIED, _ROUNDS = 2, 8, 3
_HOPELESS = -10.0  # log odds
_FEWEST_REACHED = 2
_FRAMES_PER_TERM = 15  # with fewer, the terms can mimic any driver
_MOST_FRAMES = 1500  # the last so many are enough to tell


class Explained(NamedTuple):
    share: Floats  # [source, target]: the probability that a link of the drafts only stands in for the driver
    reached: Bools


def explained(problem: Identification, drafts: Mapping[int, Draft]) -> Explained:
    """The drafts' links against a driver together with those links that it leaves standing."""
    count, record = len(problem.drivers), problem.record
    found = Explained(np.zeros((count, count)), np.zeros(count, bool))
    if record.uneven or max(stop - start for start, stop in record.spans) < LONG_SERIES:
        return found
    linked = {end for one in drafts.values() for source in one.sources for end in (source, one.target)}
    every = {k: _regression(problem, one) for k, one in drafts.items() if len(drafts) <= FEW or k in linked}
    every = {k: one for k, one in every.items() if one.size >= LONG_SERIES}
    if len(every) < _FEWEST_REACHED or not linked & set(every):
        return found
    if sum(one.size - _FRAMES_PER_TERM * len(one.source) for one in every.values()) < 0:
        return found
    # Links may have taken in the driver, so it is first looked for without them: all, or one source's.
    best = max(
        (_started(problem, every, centre) for centre in (None, *_suspects(drafts, every))),
        key=lambda trial: trial.margin,
    )
    # A node that leans on a stand-in hardly needs the driver, so each is also tried without its links.
    for place in np.flatnonzero(best.driver.loading)[:_MOST_RETRIED]:
        if best.margin > _HOPELESS and best.kept[place].source.max() >= 0:
            start = [one.unlinked() if k == place else one for k, one in enumerate(best.kept)]
            other = _settled(best.links, deepcopy(best.driver), start)
            best = other if other.margin > best.margin else best
    nodes, reached = best.links.nodes, best.driver.loading != 0
    if best.margin > _HOPELESS and len(set(best.driver.delay[reached])) > 1:
        # What nodes share within a frame is weighed elsewhere, and must not count for the delays.
        at_once = replace(best.driver, delay=np.full(len(nodes), MOST_DELAY))
        margin = best.margin - max(
            _settled(best.links, at_once, best.links.regressions, delays=False).margin, 0
        )
        for (place, source), odds in best.odds.items():
            found.share[source, nodes[place]] = expit(margin) * expit(-odds)
        found.reached[nodes[reached]] = margin > 0
    return found


class _Links(NamedTuple):
    """What a driver competes with."""

    nodes: Ints
    regressions: list[Columns]
    costs: list[Floats]  # per node: of each source
    likely: list[tuple[int, int]]  # the links that pay without a driver
    score: float


class _Trial(NamedTuple):
    links: _Links
    driver: Driver
    kept: list[Columns]
    odds: dict[tuple[int, int], float]  # of each link beside the driver, by the target's place and the source
    margin: float  # the log odds of the driver


def _suspects(drafts: Mapping[int, Draft], nodes: Container[int]) -> list[int]:
    """The sources with the most late lags or answering links, which is how a stand-in filters its noise."""
    signs = Counter[int]()
    for target, draft in drafts.items():
        for term in draft.terms:
            if term.source in nodes and term.source in draft.sources:
                signs[term.source] += (term.lag > 1) + (target in drafts[term.source].sources)
    return [source for source, count in signs.most_common(_MOST_SUSPECTS) if count]


def _started(problem: Identification, every: Mapping[int, Columns], centre: int | None) -> _Trial:
    """A driver of up to FEW nodes that starts at `centre`, or else at the node that the others echo most."""
    nodes, bare = np.array(list(every)), list[Columns]()
    for node, one in every.items():
        kept = (one.source >= 0) & (one.source != centre) & (centre not in (None, node))
        bare.append(one.only(kept | (np.arange(len(kept)) == 0)))
    residuals = standardised(np.array([one.residual() for one in bare]))
    frames, padded = residuals.shape[1], np.pad(residuals, ((0, 0), (MOST_DELAY, MOST_DELAY)))
    echoes = np.array([residuals @ padded[:, lag : lag + frames].T for lag in DELAYS])
    strength = (echoes**2).max(axis=0)
    place = strength.sum(axis=1).argmax() if centre is None else list(every).index(centre)
    chosen = np.sort(np.argsort(-strength[place], kind="stable")[:FEW])
    delay = (echoes[:, place, chosen] ** 2).argmax(axis=0)
    bare, whole = [bare[k] for k in chosen], [every[node] for node in nodes[chosen]]
    loading, noise = echoes[delay, place, chosen].clip(-0.6, 0.6), _absent(bare).noise
    driver = Driver(delay, loading * np.sqrt(noise), noise * (1 - loading**2))
    costs = [problem.group_cost(node) for node in nodes[chosen]]
    plain, odds = _absent(whole).pruned(whole, costs)
    score = _absent(plain).solve(plain).likelihood - _cost(plain, costs)
    return _settled(
        _Links(nodes[chosen], whole, costs, [k for k in odds if odds[k] > 0], score), driver, bare
    )


def _settled(links: _Links, driver: Driver, start: list[Columns], *, delays: bool = True) -> _Trial:
    """Fit the driver and choose the terms in turn."""
    kept = start
    for _ in range(_ROUNDS):
        driver.fit(kept)
        if delays:
            driver.choose_delays(kept)
        before, (kept, odds) = kept, driver.pruned(links.regressions, links.costs)
        # A driver that displaces no link of note changes nothing.
        if delays and not any(odds[link] < 0 for link in links.likely):
            return _Trial(links, driver, kept, {}, -np.inf)
        if all(np.array_equal(one.source, other.source) for one, other in zip(before, kept, strict=True)):
            break
    reached = driver.reached(kept)
    margin = driver.solve(kept).likelihood - _cost(kept, links.costs) - links.score
    margin -= (max(reached.sum(), _FEWEST_REACHED) + 1) * (LOADING_COST + column_cost(kept[0]))
    return _Trial(links, driver, kept, odds, margin)


def _absent(regressions: Sequence[Columns]) -> Driver:
    zeros = np.zeros(len(regressions), int)
    return Driver(zeros, zeros * 0.0, np.array(list(map(own_variance, regressions))))


def _regression(problem: Identification, draft: Draft) -> Columns:
    sample, terms = (
        draft.sample,
        list(dict.fromkeys([Term(draft.target), *draft.terms, *map(Term, draft.sources)])),
    )
    values = sample.spread_out(
        sample.standardised(np.concatenate([sample.response[None], problem.record.columns(terms)]))[0]
    )[:, -_MOST_FRAMES:]
    root = sample.spread_out(sample.root)[-_MOST_FRAMES:]
    others = [[k for k in term.sources if k != draft.target and term.current] for term in terms]
    source = np.array([some[0] if some else -1 for some in others])
    size = np.count_nonzero(root) - (len(sample.root) - sample.size)
    found = Columns(values[0], values[1:], root, source, int(size))
    sd = np.sqrt(own_variance(found.unlinked()))
    return found._replace(response=values[0] / sd)


def _cost(regressions: Sequence[Columns], costs: Sequence[Floats]) -> float:
    return sum(
        len(one.source) * column_cost(one) + float(cost[np.unique(one.source)].sum())
        for one, cost in zip(regressions, costs, strict=True)
    )
