"""The paper's kernel baseline: each link's impulse response has a stable-spline prior."""

from typing import Any

import numpy as np
from scipy.optimize import minimize

from topowatch.arrays import Floats

_DECAYS = (0.3, 0.6, 0.85)


def stable_spline(values: Floats, targets: int, lags: int) -> Floats:
    """[lag - 1, source, target]. Each source's scale, and the noise, maximise the marginal likelihood."""
    nodes, order = values.shape[1], np.arange(1, lags + 1)
    past = np.stack([values[lags - lag : -lag].T for lag in order], axis=2)  # (nodes, frames, lags)
    past_sd = past.std(axis=(1, 2))
    past = past / past_sd[:, None, None]
    kernels = [decay ** np.maximum.outer(order, order) for decay in _DECAYS]
    taps = np.zeros((lags, nodes, nodes))
    for target in range(targets):
        y = values[lags:, target] / past_sd[target]
        parts = [np.r_[past @ kernel @ past.transpose(0, 2, 1), [np.eye(len(y))]] for kernel in kernels]
        fits = [_fit(covariances, y) for covariances in parts]
        best = int(np.argmin([fit.fun for fit in fits]))
        scales = fits[best].x
        dual = np.linalg.solve(np.tensordot(scales, parts[best], 1), y)
        taps[:, :, target] = kernels[best] @ (dual @ past).T * scales[:-1] * past_sd[target] / past_sd
    return taps


def _fit(covariances: Floats, y: Floats) -> Any:
    def loss(scales: Floats) -> tuple[float, Floats]:
        covariance = np.tensordot(scales, covariances, 1)
        inverse = np.linalg.inv(covariance)
        dual = inverse @ y
        slope = np.tensordot(covariances, inverse - np.outer(dual, dual), 2)
        return float(np.linalg.slogdet(covariance)[1] + y @ dual), slope

    bounds = [(0.0, None)] * (len(covariances) - 1) + [(1e-8, None)]
    return minimize(loss, np.full(len(covariances), 0.1), jac=True, method="L-BFGS-B", bounds=bounds)
