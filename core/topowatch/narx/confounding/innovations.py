"""How the nodes' residuals go together within a frame: pair by pair, or through hidden factors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.narx.engines.subsets import RESOLUTION
from topowatch.narx.selection.draft import Draft
from topowatch.narx.selection.identification import Identification

FEWEST_FRAMES = 20
SLAB = 0.1  # the variance of a partial correlation that is not zero
_MOST_NEIGHBOURS, _MOST_FACTORS = 6, 4
_FEWEST_LOADED = 4  # any three nodes that move together fit a factor
_CONVINCING, _TELLING = 5.0, 3.0  # log odds: from all nodes together, and from one
_STRONG = 0.15  # the share of a node's variance from which a factor is more than a few weak partners
_LEAST_NOISE = 0.05  # the share of a residual's variance that is its own
_LOUD = 1.5  # times the median frame's residuals
_MOST_BROKEN = 0.1  # the share of frames that may go because several nodes lack them
_EM_STEPS = 50


@dataclass(frozen=True, eq=False)
class Innovations:
    residuals: Floats  # (nodes, frames) of unit norm, or zero
    sd: Floats  # per node
    correlation: Floats  # [node, node], given the factors and each node's other partners
    evidence: Floats  # [node, node]: the log Bayes factor for that not being zero
    factors: Floats  # (factors, nodes): each residual's weight in a factor's estimate
    loaded: Bools  # the nodes that the factors move


def innovations(
    problem: Identification,
    drafts: Mapping[int, Draft],
    fitted: Mapping[int, Floats] | None = None,
    *,
    most: int = _MOST_FACTORS,
    unknown: float = 0.0,
) -> Innovations:
    """Factors are taken for as long as they predict the residuals better than a few partners each do.

    `fitted` is what each node's terms explain, where that is not their own best fit. The share `unknown` of
    the correlation that factors explain still counts for the pairs.
    """
    count = len(problem.drivers)
    residuals: Floats = np.zeros((count, len(problem.record)))
    sd, used = np.ones(count), np.zeros((count, 1))
    for node, draft in drafts.items():
        sample = draft.sample
        residual = (
            draft.regression(problem)[1] if fitted is None else sample.apart(sample.response - fitted[node])
        )
        square = residual @ residual
        if sample.size >= FEWEST_FRAMES and square > RESOLUTION * sample.size * sample.response.var():
            residuals[node], sd[node] = (
                sample.spread_out(residual / square**0.5),
                (square / sample.size) ** 0.5,
            )
            used[node] = sample.size - len(draft.terms) - 1
    frames = float(np.median(used[used > 0])) if used.any() else FEWEST_FRAMES
    residuals = _evened(residuals, used[:, 0] > 0)
    whole = residuals @ residuals.T
    np.fill_diagonal(whole, 1.0)
    cost = np.log1p(SLAB * frames) / 2 + problem.link_cost
    factors: Floats = np.empty((0, count))
    loaded = np.zeros(count, bool)
    scores, partial, _ = neighbourhoods(whole, factors, frames, cost)
    plain = symmetric(partial, whole)
    variances, directions = np.linalg.eigh(whole)
    # Marchenko and Pastur's edge: the largest eigenvalue that chance gives.
    most = min((count - 1) // 2, most) * (variances[-1] > (1 + np.sqrt(count / frames)) ** 2)
    for size in range(1, most + 1):
        tried = _factor_analysis(whole, (directions[:, -size:] * np.sqrt(variances[-size:].clip(0))).T)
        others, rest, alone = neighbourhoods(whole, tried, frames, cost)
        better = others - cost - scores
        strong = alone > _STRONG * frames / 2
        if strong.sum() < _FEWEST_LOADED or better[strong].sum() < _CONVINCING:
            break
        factors, partial, loaded = tried, rest, alone > _TELLING
        scores = others
    correlation = np.maximum(symmetric(partial, whole), unknown * plain)
    np.fill_diagonal(correlation, 0.0)
    gain = -np.minimum(used, used.T) / 2 * np.log1p(-(correlation**2))
    evidence = gain * (1 - 1 / (1 + SLAB * frames)) - (cost - problem.link_cost)
    return Innovations(residuals, sd, correlation, evidence, factors, loaded)


def _evened(residuals: Floats, fitted: Bools) -> Floats:
    """With loud frames scaled down, as a whole so that their pattern stays, and without broken frames."""
    if not fitted.any():
        return residuals
    size = np.sqrt((residuals**2).sum(axis=0))
    scale = 1 / np.maximum(size / (_LOUD * np.median(size[size > 0])), 1)
    broken = (residuals[fitted] == 0).sum(axis=0) > np.median((residuals[fitted] == 0).sum(axis=0)) + 1
    evened = residuals * scale * ~(broken & (broken.mean() < _MOST_BROKEN))
    found: Floats = evened / (np.linalg.norm(evened, axis=1, keepdims=True) + 1e-300)
    return found


def symmetric(partial: Floats, whole: Floats) -> Floats:
    """Two causes of one node go together only given that node, and a chain's ends only without its middle."""
    found: Floats = np.min(np.abs([partial, partial.T, whole]), axis=0).clip(max=1 - 1e-9)
    return found


def _factor_analysis(correlation: Floats, loadings: Floats) -> Floats:
    """Rubin and Thayer's EM. The loadings over the nodes' own variances weigh the nodes best."""
    noise = np.maximum(1 - (loadings**2).sum(axis=0), 0.5)
    for _ in range(_EM_STEPS):
        spread = np.linalg.inv(np.eye(len(loadings)) + loadings / noise @ loadings.T)
        estimator = spread @ (loadings / noise)
        covariance = estimator @ correlation
        loadings = np.linalg.solve(spread + covariance @ estimator.T, covariance)
        noise = np.maximum(1 - (loadings * covariance).sum(axis=0), _LEAST_NOISE)
    found: Floats = loadings / noise
    return found


def neighbourhoods(
    correlation: Floats, factors: Floats, frames: float, cost: float
) -> tuple[Floats, Floats, Floats]:
    """Regress every node on the factors, as the other nodes show them, and then on partners while they pay.

    Returns the log likelihoods less the partners' costs, the partial correlations, and the log likelihoods
    from the factors alone. Row i of each array is the regression of node i, by Cholesky's steps.
    """
    count, nodes = len(correlation), np.arange(len(correlation))
    covariance, variance, rows = correlation.copy(), np.ones((count, count)), list[Floats]()

    def add(weights: Floats, products: Floats) -> None:
        for row in rows:
            products = products - row * (row * weights).sum(axis=1, keepdims=True)
        size = (products * weights).sum(axis=1, keepdims=True)
        rows.append(products / np.sqrt(np.where(size > 1e-9, size, np.inf)))
        covariance[:] -= rows[-1] * rows[-1].diagonal()[:, None]
        variance[:] -= rows[-1] ** 2

    def likelihood() -> Floats:
        return -frames / 2 * np.log(variance.diagonal().clip(1e-9))

    for factor in factors:
        add(factor * (1 - np.eye(count)), factor @ correlation - factor[:, None] * correlation)
    alone, partners = likelihood(), np.zeros((count, count))
    for step in range(_MOST_NEIGHBOURS + 1):
        partial = covariance / np.sqrt(variance.clip(1e-6) * variance.diagonal().clip(1e-6)[:, None])
        np.fill_diagonal(partial, 0.0)
        best = np.abs(partial).argmax(axis=1)
        pays = partial[nodes, best] ** 2 > -np.expm1(-2 * cost / frames)
        if step == _MOST_NEIGHBOURS or not pays.any():
            break
        partners[nodes[pays], best[pays]] = partial[nodes, best][pays]
        add(np.eye(count)[best] * pays[:, None], correlation[best] * pays[:, None])
    return likelihood() - cost * np.count_nonzero(partners, axis=1), partial + partners, alone
