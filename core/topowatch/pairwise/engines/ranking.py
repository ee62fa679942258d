"""Each node's best pairs within one tile of the screen."""

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.compiled import compiled, compiled_step
from topowatch.pairwise.engines.slab import log_bayes_factor


@compiled_step
def _one_end(
    sums: tuple[Floats, Floats, Floats], row: int, norm_row: int, column: int, terms: Floats, at: int
) -> tuple[float, float]:
    """Pull and precision, taking a node's trust as even over its readings, which screening can afford."""
    square = sums[1][norm_row, column]
    spread = square - terms[2, at] * sums[2][norm_row, column] ** 2
    # Below single precision's rounding, the design is all background.
    if spread <= 1e-5 * square:
        return 0.0, 0.0
    return terms[0, at] * sums[0][row, column], terms[1, at] * spread


@compiled_step
def _may_beat(pull: float, precision: float, bar: float) -> bool:
    """No slab can do better than the best single weight, and it holds few negative ones."""
    return pull * pull >= 2 * precision * (max(bar, 0.5) if pull >= 0 else bar + 8) and precision > 0


@compiled
def rank_pairs(
    forward: tuple[Floats, Floats, Floats],
    backward: tuple[Floats, Floats, Floats],
    first_row: int,
    first_column: int,
    terms: Floats,
    slab: Floats,
    forbidden: Ints,
    scores: Floats,
    neighbours: Ints,
) -> None:
    """`forbidden` are sorted keys."""
    shares = np.empty(slab.shape[1])
    for row in range(len(forward[0])):
        for column in range(row + 1 if first_row == first_column else 0, len(backward[0])):
            i, j = first_row + row, first_column + column
            pull, precision = _one_end(forward, row, row, column, terms, i)
            far_pull, far_precision = _one_end(backward, column, column, row, terms, j)
            if _may_beat(pull + far_pull, precision + far_precision, min(scores[i, -1], scores[j, -1])):
                at = np.searchsorted(forbidden, i << 32 | j)
                if at < len(forbidden) and forbidden[at] == i << 32 | j:
                    continue
                score = log_bayes_factor(pull + far_pull, precision + far_precision, slab, shares)
                _insert(scores, neighbours, i, score, j)
                _insert(scores, neighbours, j, score, i)


@compiled
def rank_rows(
    sums: tuple[Floats, Floats, Floats],
    norm_rows: Ints,
    sources: Ints,
    first_column: int,
    terms: Floats,
    slab: Floats,
    scores: Floats,
    neighbours: Ints,
) -> None:
    shares = np.empty(slab.shape[1])
    for row, norm_row in enumerate(norm_rows):
        for column in range(sums[0].shape[1]):
            pull, precision = _one_end(sums, row, norm_row, column, terms, row)
            j = first_column + column
            if _may_beat(pull, precision, scores[row, -1]) and j != sources[row]:
                _insert(scores, neighbours, row, log_bayes_factor(pull, precision, slab, shares), j)


@compiled_step
def _insert(scores: Floats, neighbours: Ints, row: int, score: float, neighbour: int) -> None:
    """Keep each row best first."""
    place = scores.shape[1] - 1
    if score > scores[row, place]:
        while place > 0 and score > scores[row, place - 1]:
            scores[row, place], neighbours[row, place] = scores[row, place - 1], neighbours[row, place - 1]
            place -= 1
        scores[row, place], neighbours[row, place] = score, neighbour
