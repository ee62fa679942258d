"""The chain around the edge sampler, which also draws the noise, the slab and the density."""

import math
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.compiled import compiled
from topowatch.pairwise.engines.degrees import count_degrees
from topowatch.pairwise.engines.edge_sampler import sweep
from topowatch.pairwise.engines.incidence import Evidence, Incidence
from topowatch.pairwise.engines.regression import (
    BACKGROUND_ENERGY,
    COUNT,
    Sums,
    residual_sums,
    times_weights,
    whiten,
)
from topowatch.pairwise.engines.slab import LOG_NORMAL_SHARES, normal_slab, pick, positive_slab, shares_given

MEDIAN, SPREAD, DENSITY, OFFSET_SHARE, SHAPE = range(
    5
)  # the entries of `Chain.shared`; SHAPE runs to the end
EQUAL_SPREAD = 0.02  # weights that are all alike may still differ by this share
_EXPECTED_DEGREE = 3.0
_SHAPE_STRENGTH = 20.0  # the log-normal shape of the slab counts as this many links


class Chain(NamedTuple):
    weight: Floats  # per pair; 0 means no link
    noise: Floats  # per node: the variance
    ridge: Floats  # per node, as in `whiten`
    shared: Floats  # the slab's median and spread, the share of pairs linked, and of nodes with a background


class Hyperprior(NamedTuple):
    levels: Floats  # the noise variances that a node may have, in geometric steps
    log_prior: Floats  # (2, levels): for a node with few responses, and for one with enough
    unseen_links: (
        Floats  # (levels,) how many unseen links that noise stands for, at a node with few responses
    )
    informed: Bools  # per node: whether it has enough responses to show all of its links
    odds_factor: Floats  # per pair: a factor on its prior odds
    stated: Floats  # per pair: the odds that the user has given it, or NaN
    typical_weight: float
    offset_variance: float  # of the background's coefficient, where there is one
    usual_offset: float  # the share of that variance that every node is allowed
    equal_weights: bool


@compiled
def slab_of(shared: Floats, equal_weights: bool, stiffness: float) -> Floats:
    if equal_weights:
        return normal_slab(shared[MEDIAN], shared[SPREAD])
    # Negative weights let false links cancel one another, so they wait until the graph has taken shape.
    return positive_slab(shared[MEDIAN], shared[SPREAD], shared[SHAPE:], 0.002 if stiffness == 1 else 0.0)


@compiled
def prior_density(nodes: int) -> float:
    return min(_EXPECTED_DEGREE / max(nodes - 1, 1), 0.4)


@compiled
def run(
    incidence: Incidence,
    sums: Sums,
    folded: Evidence,
    hyperprior: Hyperprior,
    chain: Chain,
    stiffness: Floats,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, Floats]:
    """Advance `chain` in place by one sweep for each entry of `stiffness`.

    At stiffness 1 the chain samples the posterior. Below that it is loosened, which helps it to leave a
    wrong graph: backgrounds are wider, degrees are free, and equal weights may differ.
    Returns the mean of the sampler's tally, and each node's mean noise and expected number of hidden links.
    """
    nodes = len(chain.noise)
    tally, noise, hidden = np.zeros((4, len(chain.weight))), np.zeros(nodes), np.zeros(nodes)
    for stiff in stiffness:
        if hyperprior.equal_weights:
            chain.shared[SPREAD] = 0.5 * (EQUAL_SPREAD / 0.5) ** min(2 * stiff, 1.0)
        _draw_noise(incidence, sums, hyperprior, chain, stiff, hidden, rng)
        noise += chain.noise
        evidence = whiten(incidence, sums, chain.noise, chain.ridge, folded)
        counted = hyperprior.informed if stiff > 0.5 else np.zeros(nodes, np.bool_)
        degrees = count_degrees(
            incidence, chain.weight, chain.shared[DENSITY], hyperprior.odds_factor, hyperprior.stated, counted
        )
        sweep(
            incidence,
            evidence,
            degrees,
            slab_of(chain.shared, hyperprior.equal_weights, stiff),
            chain.weight,
            tally,
            0.2 if hyperprior.informed.all() else 0.8,  # a far end with few responses is the most in doubt
            rng,
        )
        _draw_slab(hyperprior, chain, rng)
        if hyperprior.equal_weights:
            _draw_common_scale(incidence, evidence, chain, rng)
        _draw_density(incidence, hyperprior.informed, chain, rng)
    return tally[:3] / tally[3], noise / len(stiffness), hidden / len(stiffness)


@compiled
def _draw_noise(
    incidence: Incidence,
    sums: Sums,
    hyperprior: Hyperprior,
    chain: Chain,
    stiffness: float,
    hidden: Floats,
    rng: np.random.Generator,
) -> None:
    squares, along = residual_sums(incidence, sums, chain.weight)
    levels, share = hyperprior.levels, chain.shared[OFFSET_SHARE]
    half_logs, half_precisions, chance = np.log(levels) / 2, 0.5 / levels, np.empty(len(levels))
    informed = with_offset = 0
    usual_variance = hyperprior.offset_variance * hyperprior.usual_offset**stiffness
    for i in range(len(squares)):
        energy, noise = sums.totals[BACKGROUND_ENERGY, i], chain.noise[i]
        small, large = (
            1 / (energy + noise / usual_variance),
            1 / (energy + noise / hyperprior.offset_variance),
        )
        # A node with few responses is likely to have unseen links, whose mean looks like the background.
        factor = math.exp(min((large - small) * along[i] ** 2 / (2 * noise), 60.0))
        factor *= math.sqrt(large * usual_variance / (small * hyperprior.offset_variance))
        odds = factor * (share / (1 - share) if hyperprior.informed[i] else 1.0)
        offset = rng.random() * (1 + odds) < odds
        absorbed = large if offset else small
        chain.ridge[i] = noise / (hyperprior.offset_variance if offset else usual_variance)
        informed += hyperprior.informed[i]
        with_offset += offset and hyperprior.informed[i]
        coefficient = absorbed * along[i] + math.sqrt(absorbed * noise) * rng.standard_normal()
        left = squares[i] + coefficient * (coefficient * energy - 2 * along[i])

        log_prior, count, left = (
            hyperprior.log_prior[int(hyperprior.informed[i])],
            sums.totals[COUNT, i],
            max(left, 0.0),
        )
        low, high = 0, len(levels)
        if count >= 20:  # the likelihood alone then rules out all but the nearest levels
            nearest = int(
                math.log(max(left / count / levels[0], 1.0)) / (2 * half_logs[1] - 2 * half_logs[0])
            )
            low, high = max(min(nearest, high) - 4, 0), min(nearest + 6, high)
        top = -np.inf
        for level in range(low, high):
            chance[level] = log_prior[level] - count * half_logs[level] - left * half_precisions[level]
            top = max(top, chance[level])
        total = links = 0.0
        for level in range(low, high):
            chance[level] = math.exp(chance[level] - top) if chance[level] > top - 8 else 0.0
            total += chance[level]
            links += chance[level] * hyperprior.unseen_links[level]
        links /= total
        if hyperprior.equal_weights:  # the background then counts the unseen links
            odds = links * factor
            links = odds / (1 + odds) * max(1 + links, large * along[i] / chain.shared[MEDIAN])
        hidden[i] += 0.0 if hyperprior.informed[i] else links
        chain.noise[i] = levels[low + pick(chance[low:high], rng.random())]
    chain.shared[OFFSET_SHARE] = 0.01 if stiffness < 1 else (with_offset + 0.2) / (informed + 2)


@compiled
def _draw_slab(hyperprior: Hyperprior, chain: Chain, rng: np.random.Generator) -> None:
    """Normal and inverse-gamma priors on the log weights, worth a few links."""
    centre, spread = math.log(chain.shared[MEDIAN]), chain.shared[SPREAD]
    count = total = squares = 0.0
    for weight in chain.weight:
        if weight > 0:
            deviation = min(max(math.log(weight) - centre, -3 * spread), 3 * spread)
            count, total, squares = count + 1, total + deviation, squares + deviation**2
    precision = count / spread**2 + 1
    pull = total / spread**2 + math.log(hyperprior.typical_weight) - centre
    chain.shared[MEDIAN] = math.exp(centre + pull / precision + rng.standard_normal() / math.sqrt(precision))
    if not hyperprior.equal_weights:
        chain.shared[SPREAD] = min(max(math.sqrt((squares + 2 * 0.6**2) / (count + 2)), 0.1), 1.5)
        slab, shares = slab_of(chain.shared, False, 0.0), np.empty(len(LOG_NORMAL_SHARES))
        counts = _SHAPE_STRENGTH * LOG_NORMAL_SHARES
        for weight in chain.weight:
            if weight > 0:
                shares_given(weight, slab, shares)
                counts[pick(shares, rng.random())] += 1
        for k in range(len(counts)):
            chain.shared[SHAPE + k] = counts[k] / counts.sum()


@compiled
def _draw_common_scale(
    incidence: Incidence, evidence: Evidence, chain: Chain, rng: np.random.Generator
) -> None:
    """Scale all weights and the slab together. Apart, each pins the other."""
    fitted = times_weights(incidence, evidence.gram, chain.weight)
    pull = precision = 0.0
    for end, pair in enumerate(incidence.pair):
        pull += chain.weight[pair] * evidence.pull[end]
        precision += chain.weight[pair] * fitted[end]
    scale = (pull + math.sqrt(max(precision, 0.0)) * rng.standard_normal()) / precision
    if precision > 25 and 0.5 < scale < 2:
        for pair in range(len(chain.weight)):
            chain.weight[pair] *= scale
        chain.shared[MEDIAN] *= scale


@compiled
def _draw_density(incidence: Incidence, informed: Bools, chain: Chain, rng: np.random.Generator) -> None:
    """From the informed nodes' degrees: between two others, a missing link is no evidence."""
    nodes, ends = len(informed), 0
    for end, i in enumerate(incidence.node):
        ends += informed[i] and chain.weight[incidence.pair[end]] != 0
    pairs = informed.sum() * (nodes - 1) / 2
    mean = (ends / 2 + 3) / (pairs + 3 / prior_density(nodes))
    chain.shared[DENSITY] = min(mean * math.exp(rng.standard_normal() / math.sqrt(ends / 2 + 3)), 0.9)
