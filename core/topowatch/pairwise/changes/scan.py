"""The search of the window for links that have changed."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats
from topowatch.pairwise.corroboration import corroborate_change
from topowatch.pairwise.dataset import Dataset
from topowatch.pairwise.engines.changepoints import (
    AFTER,
    BEFORE,
    BEFORE_SD,
    PROBABILITY,
    Hazard,
    Series,
    find_changes,
)
from topowatch.pairwise.engines.incidence import distinct
from topowatch.pairwise.fit import GraphFit
from topowatch.pairwise.observed import WILD, Candidates
from topowatch.pairwise.screening import Probe, Screen

# A control room turns off a tool that cries wolf, so a change out of the blue needs about 23 nats.
_INCIDENTS_PER_FRAME = 1e-7
_KINDS = np.array([0.55, 0.35, 0.1])  # the shares of cuts, additions and alterations
_MIN_FRAMES_AFTER = 4
_SUSPECT = 5.0  # the log Bayes factor, on the newest frames alone, at which a pair is tested as an addition


class ChangeScan(NamedTuple):
    candidates: Candidates
    found: Floats  # by the rows of `changepoints`


def testable_frames(dataset: Dataset) -> range:
    """Where a change can be told. Until the links are known, a difference may be a mere correction."""
    frames = 0 if dataset.monotonous else dataset.observed.seen.shape[1]
    return range(
        max(1, math.ceil(0.4 * dataset.needed - dataset.span + frames)), frames - _MIN_FRAMES_AFTER + 1
    )


def scan_for_changes(fit: GraphFit, incidents: Mapping[int, int]) -> ChangeScan | None:
    """`incidents` counts the changes already found at each frame. None if the window is too short to tell."""
    dataset, frames = fit.dataset, fit.dataset.observed.seen.shape[1]
    observed, nodes = dataset.observed, dataset.observed.nodes
    if not (testable := testable_frames(dataset)):
        return None
    first, last = testable.start, testable.stop
    candidates, weight = fit.links
    residual, precision = fit.residual

    lengths = {frames - frame for frame in incidents if frame < last} | {
        12 * 4**k for k in range(8) if 24 * 4**k <= frames
    }
    keys = [fit.keys[fit.probability > 0.02], observed.changed]
    for length in lengths:
        recent, trust = residual[:, -length:], precision[:, -length:] * fit.noise[:, None]
        trust /= np.maximum(1, precision[:, -length:] * (recent / WILD) ** 2)
        probe = Probe.of(
            recent.copy(),
            trust,
            observed.kernel.background[:, -length:].copy(),
            fit.noise,
            np.full(nodes, np.inf),
        )
        keys.append(
            Screen(observed.kernel, observed.seen[:, -length:], dataset.prior.forbidden)
            .pairs(probe, fit.slab, 4, _SUSPECT)
            .keys
        )
    tested = observed.candidates(distinct(np.concatenate(keys)))
    incidence = tested.incidence
    piecewise = np.zeros((3, len(incidence.keys)))
    piecewise[1:, incidence.keys.searchsorted(candidates.incidence.keys)] = weight

    by_end = dataset.archive.on_each_end(incidence, piecewise[1])
    earlier = np.array([np.bincount(incidence.pair, part, len(incidence.keys)) for part in by_end], float)

    links = max(len(weight), nodes / 2)
    per_pair = _KINDS / [links, max(nodes * (nodes - 1) / 2 - links, 1), links]
    shared = np.zeros((3, frames))
    for frame, count in incidents.items():
        shared[:, frame] = np.minimum(per_pair * count, 0.2)
    hazard = Hazard(per_pair * _INCIDENTS_PER_FRAME, shared, first, last)
    series = Series(incidence, tested.design, residual, precision, earlier, piecewise)
    found = find_changes(series, fit.slab, fit.density, hazard)
    # An alteration of a link that was never clearly there is an addition.
    found[BEFORE, (found[AFTER] != 0) & (np.abs(found[BEFORE]) < 5 * found[BEFORE_SD])] = 0
    found[PROBABILITY, (dataset.prior.given(incidence.keys) == 1) & (found[AFTER] == 0)] = 0
    for pair in np.flatnonzero(found[PROBABILITY]):
        ends = np.flatnonzero(incidence.pair == pair)
        found[PROBABILITY, pair] *= corroborate_change(fit, series, ends, found[:, pair], by_end[:, ends])
    return ChangeScan(tested, found)
