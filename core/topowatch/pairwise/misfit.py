"""How far each node's responses are from what a posterior predicts."""

import numpy as np

from topowatch.arrays import Floats
from topowatch.options import Options
from topowatch.pairwise.kernels import kernel_for
from topowatch.pairwise.observed import Observed
from topowatch.posterior import Posterior
from topowatch.tracking.estimator import Readings


def misfit(options: Options, readings: Readings, posterior: Posterior) -> tuple[Floats, Floats]:
    """Each node's residual norm, and the norm of its predictive sd from the weights' variances."""
    observed = Observed.of(kernel_for(options, readings.values[:-1]), readings.values[-1])
    source, target = np.r_[posterior.source, posterior.target], np.r_[posterior.target, posterior.source]
    design = observed.kernel.design(source, target) * observed.seen[source]
    mean = posterior.probability * posterior.weight
    variance = np.tile(posterior.probability * (posterior.weight**2 + posterior.weight_sd**2) - mean**2, 2)
    residual = observed.response.copy()
    np.subtract.at(residual, source, np.tile(mean, 2)[:, None] * design)
    spread = np.bincount(source, variance.clip(0) * (design**2).sum(axis=1), len(residual))
    return np.linalg.norm(residual, axis=1), np.sqrt(spread)
