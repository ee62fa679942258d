"""Which bus's readings would settle the most."""

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.grid.causes import BRANCH_KINDS, Kind
from topowatch.grid.comparison import Doubt
from topowatch.grid.estimation.block_ldl import solve
from topowatch.grid.inquiry import Inquiry

_STAKES = 10.0  # a wrong circuit counts as this many wrong edges of a network that is merely being learned
_COINCIDENCE = 0.05  # outages come together, but an unseen one is no likelier for a step in load
_RIVALS = 8
_WORK = 20_000  # buses x branches that could be open unseen
_LEAST_WEIGHT = 1e-9


def improvement(inquiry: Inquiry) -> Floats:
    """Per bus: the weight of each rival explanation and unseen outage, times the chance of settling it."""
    scorer, causes, best = inquiry.scorer, inquiry.causes, inquiry.best
    named = scorer.of_kinds(best, *BRANCH_KINDS)
    rivals: dict[tuple[int, ...], tuple[frozenset[int], float]] = {}
    for support, probability in inquiry.posterior.items():
        if (branches := scorer.of_kinds(support, *BRANCH_KINDS)) != named:
            first, total = rivals.get(tuple(branches), (support, 0.0))
            rivals[tuple(branches)] = first, total + probability
    if inquiry.comparison.baseline and not named:  # asking is cheap, however rare changes have been
        lift = np.exp(-scorer.log_branch_odds)
        whole = 1 + (lift - 1) * sum(total for _, total in rivals.values())
        rivals = {key: (first, lift * total / whole) for key, (first, total) in rivals.items()}
    ranked = sorted(rivals.items(), key=lambda item: -item[1][1])
    # Those that only add a branch to the best are the unseen outages below.
    specific = best.difference(scorer.of_kinds(best, Kind.LEVEL))
    ranked = [item for item in ranked if not specific <= item[1][0] and item[1][1] > 1e-3][:_RIVALS]

    gains = np.where(causes.kind == Kind.OPENED, scorer.gains(best), -np.inf)
    entries = np.argsort(-gains, kind="stable")[: max(_WORK // inquiry.grid.buses, 20)]
    weights = np.exp(np.minimum(gains[entries], 0)) * (1 if named else _COINCIDENCE)
    entries, weights = entries[weights > _LEAST_WEIGHT], weights[weights > _LEAST_WEIGHT]
    total = weights / (1 + weights.sum()) @ told_apart(outage_separation(inquiry, causes.subject[entries]))

    buses, found, noise = inquiry.grid.buses, inquiry.screen, _meter_noise(inquiry)
    for _, (support, probability) in ranked:
        other, rows = scorer.screen(support), slice(2 * buses)
        spread = (found.fitted_variance[rows] + other.fitted_variance[rows]) / 2 + noise
        separation = (
            ((found.fitted[rows] - other.fitted[rows]) ** 2 / spread).reshape(2, buses, 2).sum(axis=(0, 2))
        )
        lit = scorer.links(best).live != scorer.links(support).live
        total += probability * told_apart(
            np.where(lit & ~inquiry.comparison.summary.dark, np.inf, separation)
        )
    scaled: Floats = _STAKES * total
    return scaled


def told_apart(separation: Floats) -> Floats:
    """From the squared distance, in standard deviations, between two predictions."""
    chance: Floats = -np.expm1(-separation / 8)
    return chance


def outage_separation(inquiry: Inquiry, branches: Ints) -> Floats:
    """(branches, buses): the squared distance that a meter at each bus would add, between closed and open."""
    grid, scorer, comparison = inquiry.grid, inquiry.scorer, inquiry.comparison
    found, system, place = scorer.screen(inquiry.best, afresh=True), scorer.system, grid.pattern.place
    buses, rows, links = grid.buses, grid.rows, scorer.links(inquiry.best)
    precision = 1 / (found.fitted_variance[: 2 * buses] + _meter_noise(inquiry))
    give = scorer.problem(inquiry.best).variance[rows.usual_injection : rows.leak]
    weights = np.empty((buses, 4))
    weights[place] = np.c_[precision[:buses], precision[buses:] * give**2]

    passed = np.einsum("bij,bj->bi", system.passed[branches], found.outage[branches])
    pulled = np.einsum("bij,bi->bj", system.jacobian[branches], system.weight[branches] * passed)
    ends = grid.end_bus.reshape(-1, 2)[branches]
    responses = np.zeros((len(branches), buses, 4))
    loads = np.concatenate([pulled.reshape(-1, 2, 2), passed.reshape(-1, 2, 2)], axis=2)
    responses[np.arange(len(branches))[:, None], place[ends]] = loads
    for response in responses:
        solve(grid.pattern, system.blocks, response)
    separation: Floats = np.einsum("kbi,kbi,bi->kb", responses, responses, weights)[:, place]
    for row in np.flatnonzero(links.far_end[branches] >= 0):
        far = ends[row, links.far_end[branches[row]]]
        separation[row, far] = 0 if comparison.metered[far] else np.inf
    return separation


def _meter_noise(inquiry: Inquiry) -> Floats:
    """(2 x buses, 2): the variance that a new meter would have; infinite where there is one already."""
    comparison, buses = inquiry.comparison, inquiry.grid.buses
    present = np.isfinite(comparison.fixed[: 2 * buses])
    variance = (comparison.fixed + comparison.doubts[Doubt.SENSOR])[:buses]
    usual = float(np.median(variance[present[:buses]])) if present[:buses].any() else 1e-5
    size = np.hypot(*inquiry.screen.fitted[buses : 2 * buses].T) + 0.3 * inquiry.grid.scale
    noise = usual * np.r_[np.ones(buses), 2 * size**2][:, None]
    return np.where(present | np.tile(comparison.summary.dark, 2)[:, None], np.inf, noise)
