"""Each node's responses against its candidates' design, reduced to sums.

The sampler then costs the same however many frames there are.
"""

from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats
from topowatch.compiled import compiled, compiled_step
from topowatch.pairwise.engines.incidence import Evidence, Incidence

COUNT, ENERGY, BACKGROUND_PULL, BACKGROUND_ENERGY = range(4)


class Sums(NamedTuple):
    """Products summed over frames, each reading weighted by its trust but not yet by the node's noise."""

    gram: Floats
    pull: Floats  # (ends,) design times response
    overlap: Floats  # (ends,) design times background
    totals: Floats  # (4, nodes), by the names above


@compiled
def summarise(
    incidence: Incidence, design: Floats, background: Floats, response: Floats, trust: Floats
) -> Sums:
    """`design` is (ends, frames) and the rest (nodes, frames). A reading with no trust is missing."""
    nodes, frames = response.shape
    gram, totals = np.empty(incidence.block[-1]), np.zeros((4, nodes))
    pull, overlap = np.empty(len(design)), np.empty(len(design))
    weighted = np.empty(frames)
    for i in range(nodes):
        count = energy = background_pull = background_energy = 0.0
        for t in range(frames):
            count += trust[i, t] > 0
            energy += trust[i, t] * response[i, t] ** 2
            background_pull += trust[i, t] * background[i, t] * response[i, t]
            background_energy += trust[i, t] * background[i, t] * background[i, t]
        totals[COUNT, i], totals[ENERGY, i] = count, energy
        totals[BACKGROUND_PULL, i], totals[BACKGROUND_ENERGY, i] = background_pull, background_energy
        first, size, block = (
            incidence.start[i],
            incidence.start[i + 1] - incidence.start[i],
            incidence.block[i],
        )
        for a in range(size):
            with_response = with_background = 0.0
            for t in range(frames):
                weighted[t] = trust[i, t] * design[first + a, t]
                with_response += weighted[t] * response[i, t]
                with_background += weighted[t] * background[i, t]
            pull[first + a], overlap[first + a] = with_response, with_background
            for b in range(a + 1):
                product, other = 0.0, design[first + b]
                for t in range(frames):
                    product += weighted[t] * other[t]
                gram[block + a * size + b] = gram[block + b * size + a] = product
    return Sums(gram, pull, overlap, totals)


@compiled
def whiten(incidence: Incidence, sums: Sums, noise: Floats, ridge: Floats, folded: Evidence) -> Evidence:
    """The evidence given each node's noise variance, added to `folded`.

    The background's coefficient is integrated out: `ridge` is the noise's variance over its prior variance.
    """
    gram, pull = folded.gram.copy(), folded.pull.copy()
    for i in range(len(noise)):
        first, size, block = (
            incidence.start[i],
            incidence.start[i + 1] - incidence.start[i],
            incidence.block[i],
        )
        precision, overlap = 1 / noise[i], sums.overlap[first : first + size]
        for a in range(size):
            shared = overlap[a] / (sums.totals[BACKGROUND_ENERGY, i] + ridge[i])
            pull[first + a] += precision * (sums.pull[first + a] - shared * sums.totals[BACKGROUND_PULL, i])
            into, row = gram[block + a * size :], sums.gram[block + a * size :]
            for b in range(size):
                into[b] += precision * (row[b] - shared * overlap[b])
    return Evidence(gram, pull)


@compiled_step
def _add_row(incidence: Incidence, gram: Floats, end: int, factor: float, total: Floats) -> None:
    i = incidence.node[end]
    first, size = incidence.start[i], incidence.start[i + 1] - incidence.start[i]
    into, row = total[first:], gram[incidence.block[i] + (end - first) * size :]
    for b in range(size):
        into[b] += row[b] * factor


@compiled
def times_weights(incidence: Incidence, gram: Floats, weight: Floats) -> Floats:
    """Each node's Gram block times its candidates' weights; (ends,)."""
    product = np.zeros(len(incidence.node))
    for end, pair in enumerate(incidence.pair):
        if weight[pair] != 0:
            _add_row(incidence, gram, end, weight[pair], product)
    return product


@compiled
def residual_sums(incidence: Incidence, sums: Sums, weight: Floats) -> tuple[Floats, Floats]:
    """Each node's residual sum of squares, and its residual times the background."""
    fitted = times_weights(incidence, sums.gram, weight)
    squares, along = sums.totals[ENERGY].copy(), sums.totals[BACKGROUND_PULL].copy()
    for end, i in enumerate(incidence.node):
        w = weight[incidence.pair[end]]
        squares[i] += w * (fitted[end] - 2 * sums.pull[end])
        along[i] -= w * sums.overlap[end]
    return squares, along


@compiled
def residuals(incidence: Incidence, design: Floats, response: Floats, weight: Floats) -> Floats:
    left = response.copy()
    for end, i in enumerate(incidence.node):
        w = weight[incidence.pair[end]]
        if w != 0:
            for t in range(left.shape[1]):
                left[i, t] -= w * design[end, t]
    return left


@compiled_step
def shift_weight(
    incidence: Incidence, gram: Floats, end: int, value: float, weight: Floats, fitted: Floats
) -> None:
    """Set the weight of the pair at `end`, and keep `fitted` equal to `times_weights`."""
    step = value - weight[incidence.pair[end]]
    if step != 0:
        weight[incidence.pair[end]] = value
        for side in (end, incidence.mate[end]):
            _add_row(incidence, gram, side, step, fitted)


@compiled_step
def conditional(
    incidence: Incidence, evidence: Evidence, own: Floats, fitted: Floats, weight: Floats, end: int
) -> tuple[float, float]:
    """The pull and precision on one pair's weight from both ends, with all others as they are.

    `own` is the Gram's `diagonal`, and `fitted` its `times_weights`.
    """
    mate = incidence.mate[end]
    precision = max(own[end] + own[mate], 0.0)
    pull = evidence.pull[end] + evidence.pull[mate] - fitted[end] - fitted[mate]
    return pull + precision * weight[incidence.pair[end]], precision
