"""A direct test of single links against the readings, which does not rest on any search having found them."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import scipy

from topowatch.arrays import Floats
from topowatch.options import Options
from topowatch.pairwise.kernels import kernel_for
from topowatch.pairwise.sine.phases import PhaseModel
from topowatch.tracking.estimator import Readings

_SPARE_FRAMES = 6  # beyond one for each coefficient, to tell the noise by
_SHORTEST = 16  # frames
_SHORTEST_PHASES = 100  # frames
_SEEN_Z = 5.0
_NODES = np.linspace(-5, 5, 101)


class Measured(NamedTuple):
    """A link's weight as each of its ends gives it, over all the frames, the newest half, and so on."""

    weight: Floats  # (ends, spans)
    sd: Floats  # infinite where that end's responses say nothing
    freedom: Floats
    design: Floats  # (ends, frames) what a unit of the link adds; 0 where a frame is of no use
    left: Floats  # (ends, frames) the response that the other links leave

    def onset(self, now: float, before: float) -> int:
        """The frame from which the one weight fits best, with the other until then."""
        gain = (self.left - before * self.design) ** 2 - (self.left - now * self.design) ** 2
        return int(np.cumsum(gain.sum(axis=0)[::-1])[::-1].argmax())

    def log_likelihood(self, weight: float, spread: float = 0) -> Floats:
        """Per span, of a weight that is log-normal about `weight`."""
        weights = weight * np.exp(spread * _NODES)
        # Widened to the grid's step, so that a sharp measurement cannot fall between its nodes.
        sd = np.hypot(self.sd[..., None], weights * spread * (_NODES[1] - _NODES[0]))
        seen = np.isfinite(self.sd)[..., None]
        sd, freedom = np.where(seen, sd, 1), self.freedom[..., None]
        misfit = (self.weight[..., None] - weights) ** 2 / sd**2
        each = np.where(seen, -np.log(sd) - (freedom + 1) / 2 * np.log1p(misfit / freedom), 0)
        prior = -(_NODES**2) / 2
        return np.asarray(
            scipy.special.logsumexp(each.sum(axis=0) + prior, axis=-1) - scipy.special.logsumexp(prior)
        )

    def favours(self, one: tuple[float, float], other: tuple[float, float]) -> float:
        """The log Bayes factor between two (weight, spread), given that `one` may have begun only lately."""
        factors = self.log_likelihood(*one) - self.log_likelihood(*other)
        chances = 0.5 * 0.5 ** np.arange(len(factors))
        return float(scipy.special.logsumexp(factors, b=chances / chances.sum()))


def measure(
    options: Options, readings: Readings, neighbours: Mapping[int, set[int]], pairs: Iterable[tuple[int, int]]
) -> dict[tuple[int, int], Measured]:
    """Least squares of each end's response on all of its `neighbours`, which must hold the pairs."""
    kernel, response = kernel_for(options, readings.values[:-1]), readings.values[-1]
    offset, least_noise = np.ones(len(readings)), 0.0
    if (
        from_phases := options.model.state_suffices
        and len(readings) >= _SHORTEST_PHASES
        and np.isnan(response).all()
    ):
        phases = readings.position, readings.series, readings.values[0]
        observed = PhaseModel.of(*phases).observed(*phases)
        kernel, response = observed.kernel, np.where(observed.seen, observed.response, np.nan)
        offset, least_noise = kernel.background[0], observed.least_noise
    spans = [len(readings) >> k for k in range(1 + int(math.log2(max(len(readings) / _SHORTEST, 1))))]
    pairs, fits = list(pairs), {}
    for node in {end for pair in pairs for end in pair}:
        others = np.array(sorted(neighbours[node]))
        usable = np.flatnonzero(~np.isnan(response[node]) & kernel.known[[node, *others]].all(axis=0))
        design = np.c_[kernel.design(np.full(len(others), node), others).T, offset]
        recent = (usable[usable >= len(readings) - span] for span in spans)
        found = np.stack(
            [_fit(design[frames], response[node, frames], least_noise) for frames in recent], axis=-1
        )
        used = np.isin(np.arange(len(readings)), usable)
        design[~used] = 0
        left = np.where(used, response[node], 0) - design @ found[:, 0, 0]
        for other, fitted, column in zip(others.tolist(), found, design.T, strict=False):
            fits[node, other] = *fitted, column, left + fitted[0, 0] * column
    links = {(a, b): Measured(*map(np.stack, zip(fits[a, b], fits[b, a], strict=True))) for a, b in pairs}
    if (
        from_phases
        and sum((link.weight > _SEEN_Z * link.sd)[:, 0].all() for link in links.values()) < len(links) / 4
    ):
        # These are no oscillators, but angles whose responses have yet to be asked for.
        return {pair: link._replace(sd=np.full_like(link.sd, np.inf)) for pair, link in links.items()}
    return links


def _fit(design: Floats, response: Floats, least_noise: float) -> Floats:
    """(coefficients, 3): each with its standard error and degrees of freedom."""
    frames, size = design.shape
    if frames < size + _SPARE_FRAMES or not (scale := float(np.abs(design).max())):
        return np.tile([0, np.inf, 1], (size, 1))
    # The ridge makes a coefficient that the frames cannot fix very uncertain, and leaves the others.
    inverse = np.linalg.inv(design.T @ design + 1e-10 * frames * scale**2 * np.eye(size))
    weight = inverse @ (design.T @ response)
    floor = 1e-4 * (np.sqrt(np.mean(response**2)) or scale)  # the kernels are in single precision
    noise = np.sum((response - design @ weight) ** 2) / (frames - size) + floor**2 + least_noise
    return np.c_[weight, np.sqrt(noise * np.diag(inverse)), np.full(size, frames - size)]
