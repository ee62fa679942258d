"""Sparse Bayesian learning by EM, with a variance for each element, each group, or both (Jin et al.)."""

import numpy as np

from topowatch.arrays import Floats, Ints

_MAX_STEPS = 1000
_CONVERGED = 1e-6  # the largest step of a coefficient
_PRUNED = 1e-5  # a prior variance
_LEAST_NOISE, _ROUNDING = 1e-12, 1e-14
# From a high noise EM prunes weak terms for good, and from a low one it keeps false ones. So it tries both.
_FIRST_NOISES = (1e-2, 1e-5)


def sparse_bayes(columns: Floats, response: Floats, group: Ints, *, elements: bool, groups: bool) -> Floats:
    """The posterior mean, which is exactly zero where a column is pruned. Data should be of order 1."""
    rows = len(response)

    def criterion(weights: Floats) -> float:
        noise = ((response - weights @ columns) ** 2).mean() + _LEAST_NOISE
        size = np.count_nonzero(weights)
        return float(rows * np.log(noise) + size * np.log(rows * len(columns)) * rows / max(rows - size, 1))

    return min(
        (_em(columns, response, group, noise, elements, groups) for noise in _FIRST_NOISES), key=criterion
    )


def _em(columns: Floats, response: Floats, group: Ints, noise: float, elements: bool, groups: bool) -> Floats:
    count, rows = columns.shape
    gram, product = columns @ columns.T, columns @ response
    kept, mean, sizes = np.arange(count), np.zeros(count), np.bincount(group)
    variance = np.full(count, 1 / (elements + groups))  # the prior's, from beta = gamma = 1
    for _ in range(_MAX_STEPS):
        # Scaled by the prior's deviation, the matrix to invert stays well conditioned as variances vanish.
        sd = np.sqrt(variance)
        noise = max(noise, _ROUNDING * float(variance @ gram.diagonal()))
        inverse = np.linalg.inv(sd[:, None] * gram * sd + noise * np.eye(len(kept)))
        before, mean = mean, sd * (inverse @ (sd * product))
        undetermined = (noise * inverse.diagonal()).clip(_LEAST_NOISE, 1)
        moment = variance * undetermined + mean**2
        residual = response - mean @ columns
        # The paper's eq. 17 divides by the number of parameters. Its derivation gives the number of samples.
        noise = max((residual @ residual + noise * (1 - undetermined).sum()) / rows, _LEAST_NOISE)
        shared = np.bincount(group, moment)[group] / sizes[group]
        variance = moment * shared / (elements * shared + groups * moment)
        step = np.abs(mean - before).max()
        if not (alive := variance > _PRUNED).all():
            kept, mean, variance, group = kept[alive], mean[alive], variance[alive], group[alive]
            columns, gram, product = columns[alive], gram[np.ix_(alive, alive)], product[alive]
        if step < _CONVERGED or not len(kept):
            break
    weights = np.zeros(count)
    weights[kept] = mean
    return weights
