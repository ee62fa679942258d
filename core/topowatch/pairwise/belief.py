"""From a fit to the posterior that the tracker sees."""

import numpy as np

from topowatch.arrays import Floats
from topowatch.pairwise.caveats import caveats
from topowatch.pairwise.change_scan import ChangeScan, testable_frames
from topowatch.pairwise.corroboration import corroborate_links
from topowatch.pairwise.engines.incidence import pair_ends
from topowatch.pairwise.fit import GraphFit
from topowatch.pairwise.improvement import improvement
from topowatch.posterior import Posterior
from topowatch.tracking.estimator import Readings


def belief(fit: GraphFit, scan: ChangeScan | None, readings: Readings, ripe: bool) -> Posterior:
    dataset, kernel = fit.dataset, fit.dataset.observed.kernel
    unseen = kernel.known & np.isnan(readings.values[-1]) & ~readings.requested & (not dataset.monotonous)
    probability = corroborate_links(fit) if testable_frames(dataset) else _allow_for_churn(fit)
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
        np.where(dataset.counts > 0, np.sqrt(fit.noise), np.nan),
        improvement(fit, scan, unseen),
        ripe,
        list(caveats(fit, probability, readings.values[:-1], readings.nodes)),
    )


def _allow_for_churn(fit: GraphFit) -> Floats:
    """In too few frames to test for a change, what looks like noise may be links that came and went.

    Each pair is drawn afresh with the chance that would account for the whole residual, wild readings too.
    """
    dataset, informed = fit.dataset, fit.dataset.informed
    if dataset.counts[informed].any():
        residual, precision = fit.residual(dataset.observed, *fit.links)
        squares = (residual**2 * precision * fit.noise[:, None])[informed].sum() / dataset.counts[
            informed
        ].sum()
        all_redrawn = 2 * fit.density * (1 - fit.density) * (len(informed) - 1) * fit.link_variance
        # More than a handful of links are not likely to change in so short a time.
        churn = min(squares / max(all_redrawn, 1e-300), 10 / max(fit.probability.sum(), 40))
    else:  # the noise itself is a guess, so a close fit may be chance; but the archive's links stand
        churn = 0.0 if informed.any() else 0.15
    widened: Floats = fit.probability + churn * (min(fit.density, 0.5) - fit.probability)
    return widened
