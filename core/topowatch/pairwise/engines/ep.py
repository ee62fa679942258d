"""Sparse linear regression under a spike-and-slab prior, by expectation propagation.

The likelihood is kept exact, and each coefficient's prior is replaced by a Gaussian site (Wan et al. 2024,
eq. 7 to 11). All sites move at once.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack
from scipy.special import expit

from topowatch.arrays import Floats

MAX_ITERATIONS = 1000
TOLERANCE = 1e-6
_STEP_DECAY = 0.97  # sites oscillate where columns are nearly alike, and a shrinking step stills them
_FIRST_STEP = 0.7
_WIDEST_SITE = 100.0  # times the prior's second moment; it stands in for a negative variance
_NARROWEST_SITE = 1e-8  # times the cavity's variance
_NOISE_FLOOR = 1e-4  # of the response's root mean square; it keeps the Cholesky factor sound
_FIRST_NOISE = 0.1  # likewise


class SpikeSlab(NamedTuple):
    """Independent coefficients, each either zero or normal."""

    log_odds: Floats  # of being nonzero
    mean: Floats  # given that it is nonzero
    variance: Floats

    @property
    def probability(self) -> Floats:
        probability: Floats = expit(self.log_odds)
        return probability

    def moments(self) -> tuple[Floats, Floats]:
        """Mean and variance over spike and slab together."""
        slab = self.probability
        return slab * self.mean, slab * (self.variance + (1 - slab) * self.mean**2)

    def condition(self, reading: Floats, variance: Floats) -> "SpikeSlab":
        """The exact posterior after one normal reading of each coefficient."""
        total, surprise = variance + self.variance, reading - self.mean
        log_bayes_factor = 0.5 * (np.log(variance / total) + reading**2 / variance - surprise**2 / total)
        gain = self.variance / total
        return SpikeSlab(self.log_odds + log_bayes_factor, self.mean + gain * surprise, gain * variance)


class EpFit(NamedTuple):
    posterior: SpikeSlab
    noise_sd: float


def expectation_propagation(
    design: Floats, response: Floats, prior: SpikeSlab, noise_sd: float | None = None
) -> EpFit:
    """Fit `response` (samples,) by `design` (coefficients, samples). With no `noise_sd`, estimate it."""
    samples, count = len(response), len(design)
    size = float(np.sqrt(np.mean(response**2))) or 1.0
    noise = (_FIRST_NOISE if noise_sd is None else max(noise_sd / size, _NOISE_FLOOR)) ** 2
    system = np.column_stack([design.T, response]) / size
    if samples > count + 1:
        system = np.linalg.qr(system).R  # the same likelihood in fewer rows
    system = np.asfortranarray(system)
    columns, target = system[:, :count], system[:, count].copy()

    scale = prior.variance + prior.mean**2
    site_mean, site_variance = prior.moments()
    site_variance = np.maximum(site_variance, _NARROWEST_SITE * prior.variance)
    last_mean, last_probability = np.full((2, count), np.inf)
    for iteration in range(MAX_ITERATIONS):
        step = _FIRST_STEP * _STEP_DECAY**iteration
        system[:, count] = target - columns @ site_mean
        precision, pull = _project(system, site_variance, noise)
        # The cavity, written so that no two large precisions are subtracted.
        cavity_mean = site_mean + pull / precision
        cavity_variance = np.maximum(1 / precision - site_variance, 1e-12 * site_variance)
        posterior = prior.condition(cavity_mean, cavity_variance)
        mean, variance = posterior.moments()
        probability = posterior.probability
        moved = max(
            np.abs(probability - last_probability).max(), (np.abs(mean - last_mean) / np.sqrt(scale)).max()
        )
        if moved < TOLERANCE:
            break
        last_mean, last_probability = mean, probability

        if noise_sd is None:
            residual = system[:, count] - columns @ (site_variance * pull)
            freedom = max(samples - site_variance @ precision, 1.0)
            noise += step * (max(residual @ residual / freedom, _NOISE_FLOOR**2) - noise)
        variance = np.maximum(variance, _NARROWEST_SITE * np.minimum(cavity_variance, scale))
        new_precision = np.maximum(1 / variance - 1 / cavity_variance, 1 / (_WIDEST_SITE * scale))
        new_shift = mean * new_precision + (mean - cavity_mean) / cavity_variance
        shift = step * new_shift + (1 - step) * site_mean / site_variance
        site_variance = 1 / (step * new_precision + (1 - step) / site_variance)
        site_mean = shift * site_variance
    return EpFit(posterior, size * float(np.sqrt(noise)))


def _project(system: Floats, site_variance: Floats, noise: float) -> tuple[Floats, Floats]:
    """x'C^-1 x and x'C^-1 r for each column x, where C is the response's covariance under the sites.

    The last column of `system` is the residual r. BLAS is called directly, as the matrices are small.
    """
    covariance = blas.dsyrk(1.0, system[:, :-1] * np.sqrt(site_variance), lower=True)
    covariance.flat[:: len(covariance) + 1] += max(noise, 1e-13 * covariance.trace())
    factor, _ = lapack.dpotrf(covariance, lower=True, overwrite_a=True)
    inverse, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
    white = inverse @ system
    columns = white[:, :-1]
    return np.maximum(np.einsum("ij,ij->j", columns, columns), 1e-150), white[:, -1] @ columns
