"""How far a directed answer is from the truth."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch_sim.dynamics import Recording

if TYPE_CHECKING:
    from topowatch import Estimate

Coefficients = dict[tuple[int, int, str, int], float]  # by (source, target, function, lag)


class Found(NamedTuple):
    right: int
    called: int
    real: int
    signs_right: int


def compare(present: Bools, sign: Floats, truth: Floats) -> Found:
    """Over the nodes that `truth`, a matrix of signs, covers. A node's link to itself does not count."""
    size = len(truth)
    called = present[:size, :size] & ~np.eye(size, dtype=bool)
    right = called & (truth != 0)
    signs = right & (sign[:size, :size] == truth)
    return Found(*(int(np.count_nonzero(links)) for links in (right, called, truth, signs)))


def summary(runs: Sequence[Found]) -> tuple[str, str]:
    """Mean precision / mean recall / exact graphs, and the share of signs that are right, in percent."""
    right, called, real, signs = np.array(runs).T
    shares = right / np.maximum(called, 1), right / real, (right == called) & (right == real)
    precision, recall, exact = 100 * np.mean(shares, axis=1)
    return f"{precision:.1f} / {recall:.1f} / {exact:.0f}", f"{100 * signs.sum() / max(right.sum(), 1):.1f}"


def average_precision(score: Floats, truth: Floats) -> float:
    """The area under the precision-recall curve. Pairs that tie are taken together."""
    pairs = ~np.eye(len(truth), dtype=bool)
    _, rank = np.unique(-score[pairs], return_inverse=True)
    real = np.bincount(rank, truth[pairs] != 0)
    return float(real @ (real.cumsum() / np.bincount(rank).cumsum()) / real.sum())


def coefficients(estimate: "Estimate") -> Coefficients:
    found = {}
    for target, equation in estimate.posterior.dynamics.equations.items():
        found[-1, target, "1", 0] = equation.intercept
        for term, weight in equation.present():
            found[term.source, target, term.text("x"), term.lag] = weight
    return found


def nrmse(fitted: Coefficients, recording: Recording, size: int) -> float:
    """The paper's eq. 19, for a dictionary of `size` coefficients in all."""
    true, found = (_canonical(given, recording) for given in (recording.coefficients, fitted))
    error = np.linalg.norm([found[key] - true[key] for key in sorted({*true, *found})])
    return float(error * np.sqrt(size) / np.abs(list(true.values())).sum())


def _canonical(given: Coefficients, recording: Recording) -> defaultdict[tuple[int, int, str, int], float]:
    """With activation written as 1 - repression, and a constant input as a constant."""
    found: defaultdict[tuple[int, int, str, int], float] = defaultdict(float)
    for (source, target, function, lag), weight in given.items():
        if activation := re.fullmatch(r"x(\^\d)?(/.*)", function):
            found[-1, target, "1", 0] += weight
            found[source, target, "1" + activation[2], lag] -= weight
        elif source >= 0 and function == "x" and not np.ptp(recording.values[:, source]):
            found[-1, target, "1", 0] += weight * recording.values[0, source]
        else:
            found[source, target, function, lag] += weight
    return found
