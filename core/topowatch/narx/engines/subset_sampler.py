"""Gibbs sampling of the subsets that `subsets` scores."""

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.compiled import compiled, compiled_step
from topowatch.narx.engines.subsets import FIXED, GROUP, PARTNER, Problem, screen

SPARE_SLOTS = 6
_IMPOSSIBLE = -1e300  # a nearly collinear support can be so in one order and not in another
_REMEMBERED = 127  # conditional distributions: a chain keeps coming back to the same few


@compiled
def sample(problem: Problem, start: Ints, draws: Floats) -> tuple[Floats, Ints]:
    """Each group's probability, and the best support met.

    A support fills some of a row of slots. A step draws one slot's column, or none, from all columns at once.
    `draws` are uniform, (sweeps, len(start) + SPARE_SLOTS). Averaging the steps' conditional probabilities,
    and not their outcomes, ranks even the groups that are never drawn.
    """
    columns, _, links, _, group_cost, _, settings = problem
    count, fixed, groups = len(columns), int(settings[FIXED]), len(group_cost)
    slots = np.full(len(start) + SPARE_SLOTS, -1)
    for slot in range(len(start)):
        slots[slot] = start[slot]
    rest, best, best_score = slots.copy(), start, -np.inf
    keys, memory = np.full(_REMEMBERED, -1), np.empty((_REMEMBERED, count + 2 * groups))
    present, absent = np.zeros(groups), np.zeros(groups)
    for sweep in range(len(draws)):
        for slot in range(fixed, len(slots)):
            slots[slot], size, key = -1, 0, 0
            for column in slots:
                if column >= 0:
                    rest[size] = column
                    size, key = size + 1, key + _scrambled(column)
            kept = memory[key % _REMEMBERED]
            chance, drawn, held = kept[:count], kept[count : count + groups], kept[count + groups :]
            if keys[key % _REMEMBERED] != key:
                keys[key % _REMEMBERED] = key
                own = screen(problem, rest[:size], chance)
                for column in range(count):
                    if chance[column] > best_score:
                        rest[size] = column
                        best, best_score = rest[: size + 1].copy(), chance[column]
                _normalise(chance, own + np.log(len(slots) - size))
                for group in range(groups):
                    drawn[group] = held[group] = 0.0
                for column in range(count):
                    _credit(drawn, links, column, chance[column])
                for place in range(size):
                    _credit(held, links, rest[place], 1.0)
            for group in range(groups):
                present[group] += drawn[group] / (1 + held[group])
                absent[group] += (held[group] == 0) * max(1 - drawn[group], 0.0) / (len(slots) - fixed)
            left = draws[sweep, slot]
            for column in range(count):
                left -= chance[column]
                if left < 0:
                    slots[slot] = column
                    break
    for group in range(groups):
        present[group] /= present[group] + absent[group]
    return present, best


@compiled_step
def _scrambled(column: int) -> int:
    """Sums of these tell supports apart."""
    mixed = (column + 1) * 2654435761 % 2147483647
    return ((mixed ^ (mixed >> 13)) * mixed) >> 8


@compiled_step
def _normalise(scores: Floats, empty: float) -> None:
    """Turn scores into probabilities, leaving the share of one more with the score `empty`."""
    empty = top = max(empty, _IMPOSSIBLE)
    for score in scores:
        top = max(top, score)
    total = np.exp(empty - top)
    for k in range(len(scores)):
        scores[k] = np.exp(scores[k] - top)
        total += scores[k]
    for k in range(len(scores)):
        scores[k] /= total


@compiled_step
def _credit(groups: Floats, links: Ints, column: int, amount: float) -> None:
    groups[links[GROUP, column]] += amount
    if links[PARTNER, column] != links[GROUP, column]:
        groups[links[PARTNER, column]] += amount
