"""The likelihood of the nodes' regressions beside one hidden driver.

Node i is its terms plus l_i d[t - delay_i] plus its own noise, and d[t] = a d[t-1] + noise of variance 1.
A link passes its source's own noise on, and the driver does not, so the likelihood can tell them apart.
Given the readings, d has a tridiagonal precision, and is integrated out exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg.lapack import dpttrf, dpttrs
from scipy.optimize import minimize

from topowatch.arrays import Bools, Floats, Ints
from topowatch.narx.model.prior import least_slab

MOST_DELAY = 4  # frames, before or after the node that shows the driver best
DELAYS = np.arange(2 * MOST_DELAY + 1)
_MOST_STEPS, _CLOSE = 15, 0.2  # of a fit, and the gain in log likelihood at which it ends
_LEAST_NOISE = 0.03  # the share of a node's variance, given its last value, that is its own
_USUAL_MEMORY, _MOST_MEMORY = 0.8, 0.995
LOADING_COST = 2.0  # log odds against each node that the driver reaches, and its delay


class Columns(NamedTuple):
    """One node's regression. Its arrays are zero outside its rows, and the first column is its last value."""

    response: Floats
    columns: Floats  # (terms, frames)
    root: Floats  # of each frame's weight
    source: Ints  # per column: the other node that it rests on, or -1
    size: int

    def only(self, kept: Bools) -> "Columns":
        return self._replace(columns=self.columns[kept], source=self.source[kept])

    def unlinked(self) -> "Columns":
        """With its last value alone."""
        return self.only(np.arange(len(self.source)) == 0)

    def residual(self) -> Floats:
        gram = self.columns @ self.columns.T
        found: Floats = self.response - np.linalg.lstsq(gram, self.columns @ self.response)[0] @ self.columns
        return found


def own_variance(one: Columns) -> float:
    return float((one.residual() ** 2).sum() / max(one.size, 1)) + 1e-12


def column_cost(one: Columns) -> float:
    return float(np.log(max(one.size / 10, least_slab(one.size))) + 1) / 2


class _Joint:
    """The nodes' regressions, stacked."""

    def __init__(self, regressions: Sequence[Columns]) -> None:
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
class Driver:
    """Node i's frame t has the driver's frame t + 2 * MOST_DELAY - delay[i]."""

    delay: Ints
    loading: Floats
    noise: Floats  # each node's own variance
    memory: float = _USUAL_MEMORY

    def fit(self, regressions: Sequence[Columns]) -> None:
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

    def choose_delays(self, regressions: Sequence[Columns]) -> None:
        roots, residuals = np.array([one.root for one in regressions]), self.solve(regressions).residuals
        for node, one in enumerate(regressions):
            self.delay[node] = self._gains(node, one, residuals, roots).argmax()

    def solve(self, regressions: Sequence[Columns]) -> _Solution:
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
        self, regressions: Sequence[Columns], costs: Sequence[Floats]
    ) -> tuple[list[Columns], dict[tuple[int, int], float]]:
        """Without the terms that do not pay, by Wald's statistic; and each (place, source)'s log odds."""
        _, coefficients, precision, _ = self._solve(joint := _Joint(regressions))
        covariance, kept = np.linalg.inv(precision), np.ones(len(coefficients), bool)
        owner = joint.owner
        source = np.concatenate([one.source for one in regressions])
        price = np.array(list(map(column_cost, regressions)))[owner]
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

    def reached(self, regressions: Sequence[Columns]) -> Bools:
        """The nodes whose loadings pay. The others lose theirs."""
        roots = np.array([one.root for one in regressions])
        residuals = self.solve(regressions).residuals
        gains = [
            self._gains(node, one, residuals, roots)[self.delay[node]] for node, one in enumerate(regressions)
        ]
        found: Bools = np.array(gains) > LOADING_COST + column_cost(regressions[0])
        self.loading = self.loading * found
        self.noise = np.where(found, self.noise, list(map(own_variance, regressions)))
        return found

    def _gains(self, node: int, one: Columns, residuals: Floats, roots: Floats) -> Floats:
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
        diagonal = np.full(roots.shape[1] + DELAYS[-1], 1 + self.memory**2)
        diagonal[[0, -1]] = 1.0
        diagonal += self.loading @ self._placed(roots**2)
        return diagonal, np.full(len(diagonal) - 1, -self.memory)

    def _placed(self, values: Floats, owner: Ints | slice = slice(None)) -> Floats:
        """Rows of values in the driver's frames, each times its node's loading over its noise."""
        found = np.zeros((len(values), values.shape[1] + DELAYS[-1]))
        firsts, scales = (DELAYS[-1] - self.delay)[owner], (self.loading / self.noise)[owner, None]
        for row, first, scaled in zip(found, firsts.tolist(), values * scales, strict=True):
            row[first : first + len(scaled)] = scaled
        return found

    def _seen(self, values: Floats) -> Floats:
        """The driver's values in each node's frames."""
        found: Floats = sliding_window_view(values, len(values) - DELAYS[-1])[DELAYS[-1] - self.delay]
        return found
