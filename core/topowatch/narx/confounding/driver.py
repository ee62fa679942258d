"""A hidden driver that reaches nodes after different delays, so that the first to feel it predicts the rest.

Node i is its terms plus l_i d[t - delay_i] plus its own noise, and d[t] = a d[t-1] + noise of variance 1.
A link passes its source's own noise on, and the driver does not, so the likelihood can tell them apart.
Given the readings, d has a tridiagonal precision, and is integrated out exactly.
"""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg.lapack import dpttrf, dpttrs
from scipy.optimize import minimize
from scipy.special import expit

from topowatch.arrays import Bools, Floats, Ints
from topowatch.narx.confounding.rivals import LONG_SERIES
from topowatch.narx.model.dictionary import FEW
from topowatch.narx.model.prior import least_slab
from topowatch.narx.model.sample import standardised
from topowatch.narx.model.terms import Term
from topowatch.narx.selection.draft import Draft
from topowatch.narx.selection.identification import Identification

_MOST_DELAY = 4  # frames, before or after the node that shows the driver best
_DELAYS = np.arange(2 * _MOST_DELAY + 1)
_MOST_SUSPECTS, _MOST_RETRIED, _ROUNDS = 2, 8, 3
_HOPELESS = -10.0  # log odds
_MOST_STEPS, _CLOSE = 15, 0.2  # of a fit, and the gain in log likelihood at which it ends
_LEAST_NOISE = 0.03  # the share of a node's variance, given its last value, that is its own
_USUAL_MEMORY, _MOST_MEMORY = 0.8, 0.995
_LOADING_COST = 2.0  # log odds against each node that the driver reaches, and its delay
_FEWEST_REACHED = 2
_FRAMES_PER_TERM = 15  # with fewer, the terms can mimic any driver
_MOST_FRAMES = 1500  # the last so many are enough to tell


class Explained(NamedTuple):
    share: Floats  # [source, target]: the probability that a link of the drafts only stands in for the driver
    reached: Bools


class _Columns(NamedTuple):
    """One node's regression. Its arrays are zero outside its rows, and the first column is its last value."""

    response: Floats
    columns: Floats  # (terms, frames)
    root: Floats  # of each frame's weight
    source: Ints  # per column: the other node that it rests on, or -1
    size: int

    def only(self, kept: Bools) -> "_Columns":
        return self._replace(columns=self.columns[kept], source=self.source[kept])

    def unlinked(self) -> "_Columns":
        """With its last value alone."""
        return self.only(np.arange(len(self.source)) == 0)

    def residual(self) -> Floats:
        gram = self.columns @ self.columns.T
        found: Floats = self.response - np.linalg.lstsq(gram, self.columns @ self.response)[0] @ self.columns
        return found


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
        at_once = replace(best.driver, delay=np.full(len(nodes), _MOST_DELAY))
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
    regressions: list[_Columns]
    costs: list[Floats]  # per node: of each source
    likely: list[tuple[int, int]]  # the links that pay without a driver
    score: float


class _Trial(NamedTuple):
    links: _Links
    driver: "_Driver"
    kept: list[_Columns]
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


def _started(problem: Identification, every: Mapping[int, _Columns], centre: int | None) -> _Trial:
    """A driver of up to FEW nodes that starts at `centre`, or else at the node that the others echo most."""
    nodes, bare = np.array(list(every)), list[_Columns]()
    for node, one in every.items():
        kept = (one.source >= 0) & (one.source != centre) & (centre not in (None, node))
        bare.append(one.only(kept | (np.arange(len(kept)) == 0)))
    residuals = standardised(np.array([one.residual() for one in bare]))
    frames, padded = residuals.shape[1], np.pad(residuals, ((0, 0), (_MOST_DELAY, _MOST_DELAY)))
    echoes = np.array([residuals @ padded[:, lag : lag + frames].T for lag in _DELAYS])
    strength = (echoes**2).max(axis=0)
    place = strength.sum(axis=1).argmax() if centre is None else list(every).index(centre)
    chosen = np.sort(np.argsort(-strength[place], kind="stable")[:FEW])
    delay = (echoes[:, place, chosen] ** 2).argmax(axis=0)
    bare, whole = [bare[k] for k in chosen], [every[node] for node in nodes[chosen]]
    loading, noise = echoes[delay, place, chosen].clip(-0.6, 0.6), _absent(bare).noise
    driver = _Driver(delay, loading * np.sqrt(noise), noise * (1 - loading**2))
    costs = [problem.group_cost(node) for node in nodes[chosen]]
    plain, odds = _absent(whole).pruned(whole, costs)
    score = _absent(plain).solve(plain).likelihood - _cost(plain, costs)
    return _settled(
        _Links(nodes[chosen], whole, costs, [k for k in odds if odds[k] > 0], score), driver, bare
    )


def _settled(links: _Links, driver: "_Driver", start: list[_Columns], *, delays: bool = True) -> _Trial:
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
    margin -= (max(reached.sum(), _FEWEST_REACHED) + 1) * (_LOADING_COST + _column_cost(kept[0]))
    return _Trial(links, driver, kept, odds, margin)


def _absent(regressions: Sequence[_Columns]) -> "_Driver":
    zeros = np.zeros(len(regressions), int)
    return _Driver(zeros, zeros * 0.0, np.array(list(map(_variance, regressions))))


def _regression(problem: Identification, draft: Draft) -> _Columns:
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
    found = _Columns(values[0], values[1:], root, source, int(size))
    sd = np.sqrt(_variance(found.unlinked()))
    return found._replace(response=values[0] / sd)


def _variance(one: _Columns) -> float:
    return float((one.residual() ** 2).sum() / max(one.size, 1)) + 1e-12


def _column_cost(one: _Columns) -> float:
    return float(np.log(max(one.size / 10, least_slab(one.size))) + 1) / 2


def _cost(regressions: Sequence[_Columns], costs: Sequence[Floats]) -> float:
    return sum(
        len(one.source) * _column_cost(one) + float(cost[np.unique(one.source)].sum())
        for one, cost in zip(regressions, costs, strict=True)
    )


class _Joint:
    """The nodes' regressions, stacked."""

    def __init__(self, regressions: Sequence[_Columns]) -> None:
        self.responses = np.array([one.response for one in regressions])
        self.roots = np.array([one.root for one in regressions])
        self.sizes = np.array([one.size for one in regressions])
        self.columns = columns = np.concatenate([one.columns for one in regressions])
        self.owner = owner = np.repeat(np.arange(len(regressions)), [len(one.source) for one in regressions])
        self.gram = columns @ columns.T * (owner[:, None] == owner) + 1e-9 * np.eye(len(owner))
        self.product = (columns * self.responses[owner]).sum(axis=1)


class _Solution(NamedTuple):
    likelihood: float  # its logarithm
    coefficients: Floats  # of all nodes' columns
    precision: Floats  # of these
    residuals: Floats  # (nodes, frames), with the driver's part still in


@dataclass
class _Driver:
    """Node i's frame t has the driver's frame t + 2 * _MOST_DELAY - delay[i]."""

    delay: Ints
    loading: Floats
    noise: Floats  # each node's own variance
    memory: float = _USUAL_MEMORY

    def fit(self, regressions: Sequence[_Columns]) -> None:
        """Maximise the log likelihood, whose slope is the one expected given the driver (Fisher)."""
        joint = _Joint(regressions)
        roots, sizes, count = joint.roots, joint.sizes, len(regressions)

        def take(point: Floats) -> None:
            self.loading, self.noise, self.memory = point[:count].copy(), np.exp(point[count:-1]), point[-1]

        def loss(point: Floats) -> tuple[float, Floats]:
            take(point)
            likelihood, _, _, residuals = self._solve(joint)
            mean, variance, lagged = self._smoothed(residuals, roots)
            square = mean**2 + variance
            product = (self._seen(mean) * roots * residuals).sum(axis=1)
            power = (self._seen(square) * roots**2).sum(axis=1)
            left = (residuals**2).sum(axis=1) - 2 * self.loading * product + self.loading**2 * power
            carried = mean[1:] @ mean[:-1] + lagged.sum()
            slope = np.r_[
                (product - self.loading * power) / self.noise,
                (left / self.noise - sizes) / 2,
                carried - self.memory * (square[1:-1].sum() + 1 / (1 - self.memory**2)),
            ]
            return -likelihood / sizes.max(), -slope / sizes.max()

        start = np.r_[self.loading, np.log(self.noise), max(self.memory, _USUAL_MEMORY)]
        bounds = [(-2.0, 2.0)] * count + [(np.log(_LEAST_NOISE), 1.0)] * count + [(0.0, _MOST_MEMORY)]
        options = {"maxfun": _MOST_STEPS, "ftol": _CLOSE / sizes.max()}
        best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        take(best.x)

    def choose_delays(self, regressions: Sequence[_Columns]) -> None:
        roots, residuals = np.array([one.root for one in regressions]), self.solve(regressions).residuals
        for node, one in enumerate(regressions):
            self.delay[node] = self._gains(node, one, residuals, roots).argmax()

    def solve(self, regressions: Sequence[_Columns]) -> _Solution:
        return self._solve(_Joint(regressions))

    def _solve(self, joint: _Joint) -> _Solution:
        """Generalised least squares for all nodes at once, by Woodbury's identity."""
        roots = joint.roots
        pivots, factor = dpttrf(*self._precision(roots))[:2]
        responses, columns, owner = joint.responses, joint.columns, joint.owner
        pull = self._placed(columns * roots[owner], owner)
        pull = np.concatenate([self._placed(responses * roots).sum(axis=0, keepdims=True), pull])
        shared = pull @ dpttrs(pivots, factor, pull.T)[0]
        precision = joint.gram / self.noise[owner] - shared[1:, 1:]
        product = joint.product / self.noise[owner] - shared[0, 1:]
        coefficients = np.linalg.solve(precision, product)
        misfit = ((responses**2).sum(axis=1) / self.noise + joint.sizes * np.log(self.noise)).sum()
        misfit += np.log(pivots).sum() - np.log1p(-(self.memory**2)) - shared[0, 0] - product @ coefficients
        residuals = responses - (owner == np.arange(len(roots))[:, None]) * coefficients @ columns
        return _Solution(float(-misfit / 2), coefficients, precision, residuals)

    def pruned(
        self, regressions: Sequence[_Columns], costs: Sequence[Floats]
    ) -> tuple[list[_Columns], dict[tuple[int, int], float]]:
        """Without the terms that do not pay, by Wald's statistic; and each (place, source)'s log odds."""
        _, coefficients, precision, _ = self._solve(joint := _Joint(regressions))
        covariance, kept = np.linalg.inv(precision), np.ones(len(coefficients), bool)
        owner = joint.owner
        source = np.concatenate([one.source for one in regressions])
        price = np.array(list(map(_column_cost, regressions)))[owner]
        links = {
            (place, other): np.flatnonzero((owner == place) & (source == other))
            for place, other in zip(owner.tolist(), source.tolist(), strict=True)
            if other >= 0
        }
        odds: dict[tuple[int, int], float] = {}
        while True:
            standing = {link: part[kept[part]] for link, part in links.items() if kept[part].any()}
            for (place, other), part in standing.items():
                gain = coefficients[part] @ np.linalg.solve(
                    covariance[np.ix_(part, part)], coefficients[part]
                )
                odds[place, other] = float(gain / 2 - price[part].sum() - costs[place][other])
            # A node keeps its last value, and a source's only term goes with the source.
            (spare,) = np.nonzero(kept & (np.diff(owner, prepend=-1) == 0))
            single = coefficients[spare] ** 2 / covariance[spare, spare] / 2 - price[spare]
            trials = [(odds[link], part) for link, part in standing.items()]
            trials += zip(single.tolist(), spare[:, None], strict=True)
            worth, part = min(trials, key=lambda trial: trial[0], default=(0.0, spare))
            if not worth < 0:
                return [one.only(kept[owner == place]) for place, one in enumerate(regressions)], odds
            moved = np.linalg.solve(covariance[np.ix_(part, part)], covariance[part]).T
            coefficients, covariance = (
                coefficients - moved @ coefficients[part],
                covariance - moved @ covariance[part],
            )
            kept[part] = False

    def reached(self, regressions: Sequence[_Columns]) -> Bools:
        """The nodes whose loadings pay. The others lose theirs."""
        roots = np.array([one.root for one in regressions])
        residuals = self.solve(regressions).residuals
        gains = [
            self._gains(node, one, residuals, roots)[self.delay[node]] for node, one in enumerate(regressions)
        ]
        found: Bools = np.array(gains) > _LOADING_COST + _column_cost(regressions[0])
        self.loading = self.loading * found
        self.noise = np.where(found, self.noise, list(map(_variance, regressions)))
        return found

    def _gains(self, node: int, one: _Columns, residuals: Floats, roots: Floats) -> Floats:
        """Per delay: the log likelihood that a node gains from the driver, as the other nodes show it."""
        mean = self._smoothed(residuals, roots * (np.arange(len(roots)) != node)[:, None])[0]
        shifted = sliding_window_view(mean, len(one.root))[::-1] * one.root
        shifted -= np.linalg.lstsq(one.columns @ one.columns.T, one.columns @ shifted.T)[0].T @ one.columns
        left = one.residual()
        share = (shifted @ left) ** 2 / ((shifted**2).sum(axis=1) * (left @ left) + 1e-300)
        found: Floats = -one.size / 2 * np.log1p(-share.clip(max=1 - 1e-12))
        return found

    def _smoothed(self, residuals: Floats, roots: Floats) -> tuple[Floats, Floats, Floats]:
        """The driver's mean, its variance, and its covariance with its next value."""
        diagonal, beside = self._precision(roots)
        pivots, factor = dpttrf(diagonal, beside)[:2]
        pull = self._placed(residuals * roots).sum(axis=0)
        variance = 1 / (pivots + dpttrf(diagonal[::-1], beside)[0][::-1] - diagonal)
        return dpttrs(pivots, factor, pull)[0], variance, -factor * variance[1:]

    def _precision(self, roots: Floats) -> tuple[Floats, Floats]:
        diagonal = np.full(roots.shape[1] + _DELAYS[-1], 1 + self.memory**2)
        diagonal[[0, -1]] = 1.0
        diagonal += self.loading @ self._placed(roots**2)
        return diagonal, np.full(len(diagonal) - 1, -self.memory)

    def _placed(self, values: Floats, owner: Ints | slice = slice(None)) -> Floats:
        """Rows of values in the driver's frames, each times its node's loading over its noise."""
        found = np.zeros((len(values), values.shape[1] + _DELAYS[-1]))
        firsts, scales = (_DELAYS[-1] - self.delay)[owner], (self.loading / self.noise)[owner, None]
        for row, first, scaled in zip(found, firsts.tolist(), values * scales, strict=True):
            row[first : first + len(scaled)] = scaled
        return found

    def _seen(self, values: Floats) -> Floats:
        """The driver's values in each node's frames."""
        found: Floats = sliding_window_view(values, len(values) - _DELAYS[-1])[_DELAYS[-1] - self.delay]
        return found
