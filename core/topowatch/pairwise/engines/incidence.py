"""Candidate pairs, arranged by node.

A pair has two ends. The ends at one node are consecutive, and each node has a square block of a flat Gram
array for them, so that the cost follows the candidates and not the square of the network.
"""

from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.compiled import compiled


def pair_keys(one: Ints, other: Ints) -> Ints:
    """One sortable number per undirected pair, which stays the same as nodes are added."""
    keys: Ints = np.minimum(one, other).astype(np.int64) << 32 | np.maximum(one, other)
    return keys


def pair_ends(keys: Ints) -> tuple[Ints, Ints]:
    return keys >> 32, keys & 0xFFFFFFFF


def distinct(keys: Ints) -> Ints:
    """Sorted, and several times faster than `np.unique`."""
    keys = np.sort(keys)
    return np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))


class Incidence(NamedTuple):
    keys: Ints  # (pairs,) sorted
    start: Ints  # (nodes + 1,) each node's first end
    block: Ints  # (nodes + 1,) each node's first Gram entry
    node: Ints  # (ends,)
    neighbour: Ints  # (ends,) sorted within a node
    pair: Ints  # (ends,)
    mate: Ints  # (ends,) the same pair's other end


class Evidence(NamedTuple):
    """A Gaussian likelihood of the weights w: the product over nodes of exp(pull . w - w . gram . w / 2)."""

    gram: Floats
    pull: Floats  # (ends,)


@compiled
def arrange(keys: Ints, nodes: int) -> Incidence:
    start, block = np.zeros(nodes + 1, np.int64), np.zeros(nodes + 1, np.int64)
    for key in keys:
        start[(key >> 32) + 1] += 1
        start[(key & 0xFFFFFFFF) + 1] += 1
    for i in range(nodes):
        block[i + 1] = block[i] + start[i + 1] ** 2
        start[i + 1] += start[i]
    ends, free = np.empty((4, 2 * len(keys)), np.int64), start.copy()
    for pair, key in enumerate(keys):
        i, j = key >> 32, key & 0xFFFFFFFF
        for node, neighbour in ((i, j), (j, i)):
            end = free[node]
            ends[0, end], ends[1, end], ends[2, end], ends[3, end] = node, neighbour, pair, free[neighbour]
        free[i] += 1
        free[j] += 1
    return Incidence(keys, start, block, ends[0], ends[1], ends[2], ends[3])


@compiled
def diagonal(incidence: Incidence, gram: Floats) -> Floats:
    found = np.empty(len(incidence.node))
    for end, i in enumerate(incidence.node):
        first = incidence.start[i]
        found[end] = gram[incidence.block[i] + (end - first) * (incidence.start[i + 1] - first + 1)]
    return found


@compiled
def carry_over(old: Incidence, evidence: Evidence, new: Incidence) -> Evidence:
    """The same evidence for other candidates: those dropped are held at zero, and new ones get none."""
    gram, pull = np.zeros(new.block[-1]), np.zeros(len(new.node))
    was = np.empty(len(new.node), np.int64)
    for i in range(len(old.start) - 1):
        first, count = new.start[i], new.start[i + 1] - new.start[i]
        old_first, old_count = old.start[i], old.start[i + 1] - old.start[i]
        b = 0
        for a in range(count):
            while b < old_count and old.neighbour[old_first + b] < new.neighbour[first + a]:
                b += 1
            was[a] = b if b < old_count and old.neighbour[old_first + b] == new.neighbour[first + a] else -1
        for a in range(count):
            if was[a] >= 0:
                pull[first + a] = evidence.pull[old_first + was[a]]
                for b in range(count):
                    if was[b] >= 0:
                        gram[new.block[i] + a * count + b] = evidence.gram[
                            old.block[i] + was[a] * old_count + was[b]
                        ]
    return Evidence(gram, pull)
