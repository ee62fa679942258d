"""From a fit to the posterior that the tracker sees."""

import numpy as np

from topowatch.arrays import Floats
from topowatch.inference.incidence import pair_ends
from topowatch.pairwise.caveats import caveats
from topowatch.pairwise.fit import Fit
from topowatch.pairwise.improvement import improvement
from topowatch.pairwise.review import Review, testable_frames
from topowatch.pairwise.witness import bear_out_links
from topowatch.posterior import Posterior
from topowatch.tracking.estimator import Readings


def belief(fit: Fit, review: Review | None, readings: Readings, ripe: bool) -> Posterior:
    problem, kernel = fit.problem, fit.problem.observed.kernel
    unseen = kernel.known & np.isnan(readings.values[-1]) & ~readings.requested & (not problem.monotonous)
    probability = bear_out_links(fit) if testable_frames(problem) else _allow_for_churn(fit)
    listed = probability > 1e-12
    weight, weight_sd = fit.weight[listed], fit.weight_sd[listed]
    if kernel.equal_weights:  # a game's links have weight 1; what was fitted is the payoff's unit
        weight, weight_sd = np.ones_like(weight), np.zeros_like(weight)
    return Posterior(
        *pair_ends(fit.keys[listed]),
        probability[listed],
        weight,
        weight_sd,
        fit.density,
        np.where(problem.counts > 0, np.sqrt(fit.noise), np.nan),
        improvement(fit, review, unseen),
        ripe,
        list(caveats(fit, probability, readings.values[:-1], readings.nodes)),
    )


def _allow_for_churn(fit: Fit) -> Floats:
    """In too few frames to test for a change, what looks like noise may be links that came and went.

    Each pair is drawn afresh with the chance that would account for its quieter end's whole residual.
    """
    problem, (source, target) = fit.problem, pair_ends(fit.keys)
    noise = np.where(problem.informed, fit.noise, np.minimum(fit.noise, fit.usual_noise))
    all_redrawn = 2 * fit.density * (1 - fit.density) * (len(noise) - 1) * fit.link_variance
    churn = np.minimum(np.minimum(noise[source], noise[target]) / max(all_redrawn, 1e-300), 0.5)
    if not problem.informed.any():  # then the noise itself is a guess, and a close fit may be chance
        churn = np.maximum(churn, 0.15)
    widened: Floats = fit.probability + churn * (fit.density - fit.probability)
    return widened
