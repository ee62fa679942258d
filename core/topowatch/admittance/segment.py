"""What the injections over one segment of time say of the links, or why they say nothing."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
from scipy.special import expit, logit

from topowatch.admittance import rivals
from topowatch.admittance.fit import LinkPosterior, fit
from topowatch.admittance.graph import Graph, Observations
from topowatch.admittance.likelihood import Noise, Residual, inverse, root
from topowatch.admittance.phasors import Phasors
from topowatch.admittance.sample import Sample, energy_form, filled
from topowatch.admittance.search import from_scratch, refine
from topowatch.arrays import Bools, Complexes, Floats, Ints

MAX_BUSES = 400
LEAST_FRAMES = 20
_QUICK_BUSES = 100  # in a larger grid, a first fit makes do with one climb
_LEAST_WORTH = 10  # independent frames
_LINKS_PER_BUS = 1.5
_STAYS = 0.99  # the chance that a link outlasts a change somewhere
_LOUD = 10.0  # times the usual variance
_UNSURE = 0.45  # a link between two buses that fit badly


class CannotTell(Exception):
    """Its argument is the code of the warning."""


class SavedSegment(msgspec.Struct):
    buses: Ints
    metered: Bools
    centre: Floats  # this and the next three are real parts, then imaginary ones
    series: Floats
    shunt: Floats
    gain: Floats
    ends: Ints
    noise: Floats
    links: Floats
    frames: int
    variance: Floats
    loud: Bools
    hidden: list[int] | None = None


@dataclass(frozen=True, eq=False)
class Segment:
    """Indices are among `sample.buses`."""

    sample: Sample  # only its buses and centre are kept
    fit: LinkPosterior
    frames: int
    variance: Floats  # of each voltage, then of each current
    loud: Bools
    hidden: (
        list[int] | None
    )  # the likely neighbours of an absent bus, as far as they are known; None: no sign

    @cached_property
    def _energy_form(self) -> Complexes:
        return energy_form(self.fit.graph)

    @cached_property
    def probability(self) -> Floats:
        """As it is reported. Changes go by the fit's, since one side of a triangle may open by itself."""
        return np.minimum(self.fit.probability, rivals.delta_limit(self.fit.graph, self.fit.weight_sd))

    def reference(self) -> Complexes:
        voltage = np.zeros(self.sample.buses[-1] + 1, complex)
        voltage[self.sample.buses] = self.sample.centre[: len(self.sample.buses)]
        return voltage

    def misfit(self, phasors: Phasors) -> float:
        """One frame's energy against what noise alone gives. It must be turned to `reference`."""
        cells = self._cells(phasors)
        if (equations := self.sample.metered.sum() - np.isnan(cells).sum()) < self.sample.metered.sum() / 3:
            return np.nan
        frame = filled(cells, self._energy_form, None, 100 * self.variance)[:, 0]
        return float(np.vdot(frame, self._energy_form @ frame).real / equations)

    def residual(self, phasors: Phasors) -> Residual:
        cells = filled(self._cells(phasors), self._energy_form, None, 100 * self.variance)
        return self.fit.graph.residual(*np.split(cells, 2))

    def unexplained_flow(self, phasors: Phasors, ends: np.ndarray) -> Floats:
        """How much the unexplained current varies that only this pair of these can carry, against noise."""
        residual = self.residual(phasors)
        incidence = np.eye(len(residual.matrix))[ends[0]] - np.eye(len(residual.matrix))[ends[1]]
        covariance = inverse(root(incidence @ residual.precision @ incidence.T))
        flows = covariance @ incidence @ residual.weighted
        return np.asarray(flows.var(axis=1) / np.diag(covariance).real)

    def saved(self) -> SavedSegment:
        sample, (graph, *links) = self.sample, self.fit
        centre, series, shunt, gain = (
            np.stack([z.real, z.imag]) for z in (sample.centre, graph.series, graph.shunt, graph.gain)
        )
        fitted = graph.ends, np.stack(graph.noise), np.stack(links), self.frames, self.variance
        return SavedSegment(
            sample.buses, sample.metered, centre, series, shunt, gain, *fitted, self.loud, self.hidden
        )

    @classmethod
    def restored(cls, saved: SavedSegment) -> "Segment":
        centre, series, shunt, gain = (
            z[0] + 1j * z[1] for z in (saved.centre, saved.series, saved.shunt, saved.gain)
        )
        found = LinkPosterior(Graph(saved.ends, series, shunt, gain, Noise(*saved.noise)), *saved.links)
        sample = Sample(saved.buses, saved.metered, centre, np.zeros((len(centre), 0), complex))
        return cls(sample, found, saved.frames, saved.variance, saved.loud, saved.hidden)

    def _cells(self, phasors: Phasors) -> Complexes:
        buses, metered = self.sample.buses, self.sample.metered[:, None]
        cells = np.r_[phasors.voltage[buses], np.where(metered, phasors.injection[buses], 0)]
        return np.asarray(cells - self.sample.centre[:, None])


def learn(
    sample: Sample, last: Segment | None, before: Segment | None, rng: np.random.Generator, *, afresh: bool
) -> Segment:
    """`last` is a place to start from, and `before` the grid as it was until this segment began."""
    buses = len(sample.buses)
    if buses > MAX_BUSES:
        raise CannotTell("too_many_buses")
    if sample.frames < LEAST_FRAMES or sample.metered.sum() < 3:
        raise CannotTell("few_frames")
    prior, was = _prior_from(sample, before)
    data = sample.observations(prior, None)
    if _patterns(data) < min(8, buses / 4):
        raise CannotTell("constant_states")
    same = last and all(
        np.array_equal(*pair) for pair in zip(_layout(last.sample), _layout(sample), strict=True)
    )
    graph = last.fit.graph if last and same else from_scratch(data, rng)
    for _ in range(2 * bool(np.isnan(sample.cells).mean() > 1e-4)):
        graph = refine(sample.observations(prior, graph), graph).graph
    if (data := sample.observations(prior, graph)).frames < _LEAST_WORTH:
        raise CannotTell("constant_states")
    found = fit(data, graph, rng, afresh=afresh if same else buses <= _QUICK_BUSES)
    # A link's past speaks for it only while it may still have the weight that it had.
    gone = (prior > 0) & (found.weight + 3 * found.weight_sd < was / 2)
    found.probability[gone] = expit(logit(found.probability[gone]) + link_odds(buses) - prior[gone])
    loud = _check_fit(data, found)
    return Segment(sample, found, sample.frames, sample.variance, loud, _allow_for_rivals(data, found, loud))


def link_odds(nodes: int) -> float:
    return float(logit(min(2 * _LINKS_PER_BUS / max(nodes, 1), 0.4)))


def _layout(sample: Sample) -> tuple[np.ndarray, ...]:
    return sample.buses, sample.metered


def _prior_from(sample: Sample, before: Segment | None) -> tuple[Floats, Floats]:
    """Each pair's prior log odds, and its former weight."""
    prior = np.full((len(sample.buses),) * 2, link_odds(len(sample.buses)))
    weight = np.zeros_like(prior)
    if before is not None:
        _, now, then = np.intersect1d(sample.buses, before.sample.buses, return_indices=True)
        was = before.fit.probability[np.ix_(then, then)]
        prior[np.ix_(now, now)] = np.maximum(logit(_STAYS * (was + was.T)), prior[0, 0] - 2)
        weight[np.ix_(now, now)] = before.fit.weight[np.ix_(then, then)]
    return prior, weight


def _patterns(data: Observations) -> int:
    """In how many independent ways the injections vary."""
    if not np.median(data.distance.min(axis=1)) > 1e-18 or not np.median(data.variance) > 1e-18:
        return 0
    moving = data.metered & ~data.idle
    scaled = data.current[moving] / np.sqrt(data.variance[moving, None] * data.frames)
    return int(np.count_nonzero(np.linalg.svd(scaled, compute_uv=False) ** 2 > 0.05))


def _check_fit(data: Observations, found: LinkPosterior) -> Bools:
    """Refuse a fit that the data hardly support. Returns the buses that it fits badly."""
    graph, moving = found.graph, data.metered & ~data.idle
    firm = (found.probability > 0.9) & (found.weight_sd < 0.25 * found.weight)
    unexplained = graph.noise.current[moving] / data.variance[moving]
    noise = np.median(graph.noise.voltage) * (1 + np.sqrt(data.buses / data.frames)) ** 2
    modes = np.count_nonzero(np.linalg.svd(data.voltage, compute_uv=False) ** 2 > 1.5 * noise * data.frames)
    # Current noise is judged beside the quieter sensors', and only where it outweighs the voltages'.
    relative = graph.noise.current / (data.power + np.median(data.power))
    loud = moving & (relative > _LOUD * np.quantile(relative[moving], 0.3))
    loud &= graph.noise.current > np.abs(graph.matrix) ** 2 @ graph.noise.voltage
    loud |= graph.noise.voltage > _LOUD * np.quantile(graph.noise.voltage, 0.3)
    if firm.sum() < 0.7 * (data.metered.sum() - 1) or modes < min(data.buses / 6, 8):
        raise CannotTell("faint_links")
    if np.median(unexplained) > 0.3 or loud.mean() > 1 / 3:
        raise CannotTell("poor_fit")
    return np.asarray(loud)


def _allow_for_rivals(data: Observations, found: LinkPosterior, loud: Bools) -> list[int] | None:
    """Lower the probabilities that a bad sensor or an unseen bus could explain. Returns `Segment.hidden`."""
    graph, doubted = found.graph, loud | ~data.metered
    star, lacking = rivals.star_limit(graph), not loud.any() and rivals.lacks_an_injection(data, graph)
    unsure = loud | lacking | rivals.unresolved(data, graph)
    limits = (
        star,
        rivals.shortcut_limit(graph, found.weight, found.weight_sd),
        rivals.triangle_limit(graph, loud | lacking),
        np.where(unsure[:, None] | unsure, rivals.DOUBTED, 1),
        np.where(doubted[:, None] & doubted, _UNSURE, 1),
    )
    np.minimum(found.probability, np.min(limits, axis=0), out=found.probability)
    neighbours = np.flatnonzero(star.min(axis=1) < 1).tolist()
    return neighbours if neighbours or lacking else None
