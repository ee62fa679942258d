"""From a fit to the posterior that the tracker sees."""

import numpy as np
from scipy.special import ndtr

from topowatch.acquisition import WORTH_ASKING
from topowatch.arrays import Floats, Ints
from topowatch.pairwise.caveats import caveats
from topowatch.pairwise.changes.scan import ChangeScan, testable_frames
from topowatch.pairwise.corroboration import corroborate_links
from topowatch.pairwise.engines.incidence import pair_ends
from topowatch.pairwise.fit import GraphFit
from topowatch.pairwise.improvement import improvement
from topowatch.pairwise.sine.hidden import shadows
from topowatch.pairwise.sine.phases import locked_groups
from topowatch.posterior import Posterior
from topowatch.tracking.estimator import Readings


def belief(fit: GraphFit, scan: ChangeScan | None, readings: Readings, ripe: bool) -> Posterior:
    dataset, kernel = fit.dataset, fit.dataset.observed.kernel
    unseen = kernel.known & np.isnan(readings.values[-1]) & ~readings.requested & (not dataset.monotonous)
    probability = corroborate_links(fit) if testable_frames(dataset) else _allow_for_churn(fit)
    locked: Ints = np.empty(0, np.int64)
    doubted = np.zeros(len(probability), bool)
    if dataset.observed.from_phases:
        locked = _locked(fit, readings.values[0])
        probability = _allow_for_differencing(fit, probability, locked)
        doubted = shadows(fit) & (probability > fit.density)
        probability = np.where(doubted, min(fit.density, 0.25), probability)
    probability = np.where(dataset.prior.given(fit.keys) == 1, 1.0, probability)
    if dataset.observed.from_phases:
        # Phases alone look just like a feed that gives its responses on request, until someone is asked.
        unasked = kernel.known & ~readings.requested
        gain: Floats = np.where(unasked.any(axis=1), max(fit.density * (len(unseen) - 1), WORTH_ASKING), 0.0)
    else:
        gain = improvement(fit, scan, unseen)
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
        gain,
        ripe,
        list(
            caveats(
                fit,
                probability,
                locked,
                doubted & (fit.probability > 0.5),
                readings.values[:-1],
                readings.nodes,
            )
        ),
    )


def _locked(fit: GraphFit, angle_rad: Floats) -> Ints:
    """The nodes that are locked to most others, or to some so tightly that a usual link would not show."""
    dataset, found = fit.dataset, list[Ints]([np.empty(0, np.int64)])
    for group in locked_groups(angle_rad) if dataset.monotonous or dataset.counts.any() else ():
        variance = dataset.observed.kernel.design(group, np.roll(group, 1)).var(axis=1).min()
        shown = 2 * dataset.responses_per_node * variance * fit.median_weight**2 > 4**2 * fit.usual_noise
        if dataset.monotonous or 2 * len(group) > len(angle_rad) or not shown:
            found.append(group)
    return np.concatenate(found)


def _allow_for_differencing(fit: GraphFit, probability: Floats, locked: Ints) -> Floats:
    """A velocity from two samples has errors that are no noise, so a link must stand clear of them."""
    size, sd = np.abs(fit.weight), np.maximum(fit.weight_sd, 1e-100)
    # Within one step a pull passes on through a neighbour, which looks like a link of about h w^2.
    indirect = fit.median_weight * min(3 * fit.dataset.observed.interval * fit.median_weight, 0.3)
    most = ndtr((size - indirect) / sd)
    if 2 * len(locked) > len(fit.noise):  # their designs are nearly collinear, which magnifies any such error
        among = np.isin(pair_ends(fit.keys), locked).all(axis=0)
        most[among] = np.minimum(most, ndtr((size / sd - 4.5) / 2))[among]
    return np.minimum(probability, np.maximum(most, fit.density))


def _allow_for_churn(fit: GraphFit) -> Floats:
    """In too few frames to test for a change, what looks like noise may be links that came and went.

    Each pair is drawn afresh with the chance that would account for the whole residual, wild readings too.
    """
    dataset, informed = fit.dataset, fit.dataset.informed
    if dataset.counts[informed].any():
        residual, precision = fit.residual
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
