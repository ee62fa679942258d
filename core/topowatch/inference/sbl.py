"""Sparse Bayesian learning by EM, with a variance for each element, each group, or both (Jin et al.)."""

import numpy as np

from topowatch.arrays import Floats, Ints

_MAX_STEPS = 1000
_CONVERGED = 1e-6  # the largest step of a coefficient
_PRUNED = 1e-8  # a prior variance
_FIRST_NOISE, _LEAST_NOISE = 1e-2, 1e-12


def sparse_bayes(columns: Floats, response: Floats, group: Ints, *, elements: bool, groups: bool) -> Floats:
    """The posterior mean, which is exactly zero where a column is pruned. Data should be of order 1."""
    count, rows = columns.shape
    gram, product = columns @ columns.T, columns @ response
    kept, mean, noise = np.arange(count), np.zeros(count), _FIRST_NOISE
    variance = np.full(count, 1 / (elements + groups))  # the prior's, from beta = gamma = 1
    sizes = np.bincount(group)
    for _ in range(_MAX_STEPS):
        # Scaled by the prior's deviation, the matrix to invert stays well conditioned as variances vanish.
        sd = np.sqrt(variance)
        inverse = np.linalg.inv(sd[:, None] * gram * sd + noise * np.eye(len(kept)))
        before, mean = mean, sd * (inverse @ (sd * product))
        undetermined = noise * inverse.diagonal().clip(0)
        moment = variance * undetermined + mean**2 + _PRUNED**2
        residual = response - mean @ columns
        # The paper's eq. 17 divides by the number of parameters. Its derivation gives the number of samples.
        noise = max((residual @ residual + noise * (1 - undetermined).sum()) / rows, _LEAST_NOISE)
        shared = np.bincount(group, moment)[group] / sizes[group]
        variance = moment * shared / (elements * shared + groups * moment)
        if np.abs(mean - before).max() < _CONVERGED:
            break
        if not (alive := variance > _PRUNED).all():
            kept, mean, variance, group = kept[alive], mean[alive], variance[alive], group[alive]
            columns, gram, product = columns[alive], gram[np.ix_(alive, alive)], product[alive]
            if not len(kept):
                break
    weights = np.zeros(count)
    weights[kept] = mean
    return weights
