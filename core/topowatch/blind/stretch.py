"""What the injections over one stretch of time say of the links, or why they say nothing."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logit

from topowatch.arrays import Bools, Complexes, Floats
from topowatch.blind.fit import Fit, fit
from topowatch.blind.likelihood import Noise, Residual, across
from topowatch.blind.phasors import Phasors
from topowatch.blind.problem import Graph, Problem
from topowatch.blind.sample import Sample, filled, strain
from topowatch.blind.search import from_scratch, refine

MAX_BUSES = 400
LEAST_FRAMES = 20
_LEAST_WORTH = 10  # independent frames
_LINKS_PER_BUS = 1.5
_STAYS = 0.99  # the chance that a link outlasts a change somewhere
_LOUD = 10.0  # times the usual variance
_UNSURE = 0.45


class CannotTell(Exception):
    """Its argument is the code of the warning."""


@dataclass(frozen=True, eq=False)
class Stretch:
    """Indices are among `sample.buses`."""

    sample: Sample  # only its buses and centre are kept
    fit: Fit
    frames: int
    variance: Floats  # of each voltage, then of each current
    loud: Bools

    @cached_property
    def _strain(self) -> Complexes:
        return strain(self.fit.graph)

    def reference(self) -> Complexes:
        voltage = np.zeros(self.sample.buses[-1] + 1, complex)
        voltage[self.sample.buses] = self.sample.centre[: len(self.sample.buses)]
        return voltage

    def surprise(self, phasors: Phasors) -> float:
        """One frame's energy against what noise alone gives. It must be turned to `reference`."""
        cells = self._cells(phasors)
        if (equations := self.sample.metered.sum() - np.isnan(cells).sum()) < self.sample.metered.sum() / 3:
            return np.nan
        frame = filled(cells, self._strain, None, 100 * self.variance)[:, 0]
        return float(np.vdot(frame, self._strain @ frame).real / equations)

    def residual(self, phasors: Phasors) -> Residual:
        cells = filled(self._cells(phasors), self._strain, None, 100 * self.variance)
        return self.fit.graph.residual(*np.split(cells, 2))

    def blame(self, phasors: Phasors, ends: np.ndarray) -> Floats:
        """How much unexplained current flows between each pair in these frames, against what noise gives."""
        residual = self.residual(phasors)
        energy = np.mean(np.abs(residual.weighted[ends[0]] - residual.weighted[ends[1]]) ** 2, axis=1)
        return np.asarray(energy / across(residual.precision, ends).real)

    def memory(self) -> dict[str, Any]:
        graph = self.fit.graph
        phasors = {"centre": self.sample.centre, "series": graph.series, "shunt": graph.shunt, "gain": graph.gain}
        return {name: np.stack([values.real, values.imag]) for name, values in phasors.items()} | {
            "buses": self.sample.buses,
            "metered": self.sample.metered,
            "ends": graph.ends,
            "noise": np.stack(graph.noise),
            "links": np.stack(self.fit[1:]),
            "frames": self.frames,
            "variance": self.variance,
            "loud": self.loud,
        }

    @classmethod
    def recall(cls, memory: dict[str, Any]) -> "Stretch":
        centre, series, shunt, gain = (
            memory[name][0] + 1j * memory[name][1] for name in ("centre", "series", "shunt", "gain")
        )
        graph = Graph(memory["ends"], series, shunt, gain, Noise(*memory["noise"]))
        sample = Sample(memory["buses"], memory["metered"], centre, np.zeros((len(centre), 0), complex))
        return cls(sample, Fit(graph, *memory["links"]), memory["frames"], memory["variance"], memory["loud"])

    def _cells(self, phasors: Phasors) -> Complexes:
        buses, metered = self.sample.buses, self.sample.metered[:, None]
        cells = np.r_[phasors.voltage[buses], np.where(metered, phasors.injection[buses], 0)]
        return np.asarray(cells - self.sample.centre[:, None])


def learn(
    sample: Sample, last: Stretch | None, before: Stretch | None, rng: np.random.Generator, *, afresh: bool
) -> Stretch:
    """`last` is a place to start from, and `before` the grid as it was until this stretch began."""
    buses = len(sample.buses)
    if buses > MAX_BUSES:
        raise CannotTell("too_many_buses")
    if sample.frames < LEAST_FRAMES or sample.metered.sum() < 3:
        raise CannotTell("few_frames")
    prior = _prior(sample, before)
    problem = sample.problem(prior, None)
    if _patterns(problem) < min(8, buses / 4):
        raise CannotTell("constant_states")
    same = last and all(np.array_equal(*pair) for pair in zip(_layout(last.sample), _layout(sample), strict=True))
    graph = last.fit.graph if last and same else from_scratch(problem, rng)
    for _ in range(2 * bool(np.isnan(sample.cells).mean() > 1e-4)):
        graph = refine(sample.problem(prior, graph), graph).graph
    if (problem := sample.problem(prior, graph)).frames < _LEAST_WORTH:
        raise CannotTell("constant_states")
    found = fit(problem, graph, rng, afresh=afresh or not same)
    return Stretch(sample, found, sample.frames, sample.variance, _judged(problem, found))


def link_odds(nodes: int) -> float:
    return float(logit(min(2 * _LINKS_PER_BUS / max(nodes, 1), 0.4)))


def _layout(sample: Sample) -> tuple[np.ndarray, ...]:
    return sample.buses, sample.metered


def _prior(sample: Sample, before: Stretch | None) -> Floats:
    prior = np.full((len(sample.buses),) * 2, link_odds(len(sample.buses)))
    if before is not None:
        _, now, then = np.intersect1d(sample.buses, before.sample.buses, return_indices=True)
        was = before.fit.probability[np.ix_(then, then)]
        prior[np.ix_(now, now)] = np.maximum(logit(_STAYS * (was + was.T)), prior[0, 0] - 2)
    return prior


def _patterns(problem: Problem) -> int:
    """In how many independent ways the injections vary."""
    if not np.median(problem.distance.min(axis=1)) > 1e-18 or not np.median(problem.variance) > 1e-18:
        return 0
    moving = problem.metered & ~problem.idle
    scaled = problem.current[moving] / np.sqrt(problem.variance[moving, None] * problem.frames)
    return int(np.count_nonzero(np.linalg.svd(scaled, compute_uv=False) ** 2 > 0.05))


def _judged(problem: Problem, found: Fit) -> Bools:
    """Refuse a fit that the data hardly support. Doubt the links among the buses that it fits badly."""
    graph, moving = found.graph, problem.metered & ~problem.idle
    firm = (found.probability > 0.9) & (found.weight_sd < 0.25 * found.weight)
    unexplained = graph.noise.current[moving] / problem.variance[moving]
    if DEBUG: print('   T', round(problem.frames), 'firm', round(firm.sum() / problem.metered.sum(), 2), 'unexpl %.2g' % np.median(unexplained), 'sv/dist %.2g' % np.median(graph.noise.voltage / problem.distance.min(1)), 'pat', _patterns(problem))
    if firm.sum() < 0.5 * (problem.metered.sum() - 1):
        raise CannotTell("faint_links")
    if np.median(unexplained) > 0.3:
        raise CannotTell("poor_fit")
    loud = graph.noise.voltage > _LOUD * np.median(graph.noise.voltage)
    loud[moving] |= (unexplained > 0.1) & (unexplained > _LOUD * np.median(unexplained))
    doubted = loud | ~problem.metered
    np.minimum(found.probability, _UNSURE, out=found.probability, where=doubted & doubted[:, None])
    return np.asarray(loud)
DEBUG = False
