"""Oscillators of which only the phases are known.

In Kuramoto's model, d(angle_i)/dt = frequency_i - sum_j w_ij sin(angle_i - angle_j). So the amount by which
an oscillator lags its own frequency is a response like any other of `sine`.
"""

from dataclasses import replace

import msgspec
import numpy as np
import scipy

from topowatch.arrays import Floats, Ints
from topowatch.pairwise.kernels import SineKernel
from topowatch.pairwise.observed import Observed
from topowatch.phasors import wrap

_MAX_SPAN = 4  # frames that one velocity is taken over
LOOKBACK = 2 * _MAX_SPAN  # earlier frames that a response draws on
_MAX_TURN_RAD = 0.6  # of one oscillator against another, within a span
_LONGEST_STEP = 6.0  # times the usual one
# A finite difference is no derivative. Were its error not allowed for, exact data would show a faint link
# wherever two nodes share a neighbour.
_DISCRETISATION = 0.25  # of a velocity's deviation
_LOCKED = 0.9  # the phase-locking value


class PhaseModel(msgspec.Struct, frozen=True):
    """How phases are turned into responses."""

    frequency: Floats  # per node, in rad/s: the mean, which includes the neighbours' mean pull
    step: float  # the usual time between frames
    common_mode: bool = False  # a shared wander, as from a clock or a reference, is taken off
    span: int = 1
    diffusion: float = 0.0  # q: the variance per second of the noise that drives a phase
    jitter: float = 0.0  # r: the variance of the noise in reading it
    drift: float = 0.0  # the variance of a velocity without either

    @classmethod
    def of(cls, position: Floats, series: Floats, angle_rad: Floats) -> "PhaseModel":
        steps = np.where(np.diff(series) == 0, np.diff(position), np.nan)
        if np.isnan(steps).all():
            return cls(np.zeros(len(angle_rad)), 1.0)
        model = cls(_rough_frequency(steps, angle_rad), float(np.nanmedian(steps)))
        velocity, interval = model._velocity(position, series, angle_rad, 1)
        timed = np.where(np.isnan(velocity), np.nan, interval)
        correction = _mean(velocity * timed) / np.maximum(_mean(timed), 1e-300)
        advance = (velocity - correction[:, None]) * interval
        model = cls(model.frequency + correction, model.step, _has_common_mode(advance))

        diffusion, jitter = model._noise(position, series, angle_rad)
        longer, interval = model._velocity(position, series, angle_rad, 2)
        noise = float(_mean(diffusion * interval + 2 * jitter))
        total = float(np.median(_mean((longer * interval) ** 2)))
        drift = max(total - noise, 0.1 * total) / max(float(_mean(interval**2)), 1e-300)
        # A longer span averages the jitter away. Overlapping spans share their diffusion, so the span stops
        # growing where a velocity's variance would fall below the diffusion's spectral density.
        density = diffusion * model.step + _DISCRETISATION**2 * drift * model.step**2
        turn = 2 * np.std(model.frequency) * model.step
        span = max(
            m
            for m in range(1, _MAX_SPAN + 1)
            if m == 1 or (m * (m - 1) * density < 2 * jitter and m * turn < _MAX_TURN_RAD)
        )
        return msgspec.structs.replace(model, span=span, diffusion=diffusion, jitter=jitter, drift=drift)

    def observed(
        self, position: Floats, series: Floats, angle_rad: Floats, ceiling: Floats | None = None
    ) -> Observed:
        """Each frame's response is the lag over the span that ends there."""
        q, r, span = self.diffusion, self.jitter, self.span
        velocity, interval = self._velocity(position, series, angle_rad, span)
        usual = span * self.step
        interval = np.where(np.isnan(interval), usual, interval)

        def noise(interval: Floats | float) -> Floats | float:
            return q / interval + 2 * r / interval**2 + 1e-300

        # The sine is wanted at the middle of the span, and its error there must be uncorrelated with the
        # velocity's. Interpolating shares the diffusion with it, and extrapolating from the span before
        # shares the jitter, with the opposite sign. This share of the latter makes the two cancel.
        before = np.nan_to_num(_delayed(interval, span), nan=usual)
        credence = self.drift / (self.drift + noise(before))
        share = q * interval / (q * interval + r * (2 + credence * interval / before) + 1e-300)
        predicted = share * credence * np.nan_to_num(_delayed(velocity, span))
        turning = self.frequency[:, None] + predicted + (1 - share) * np.nan_to_num(velocity)
        middle = _delayed(angle_rad, span) + turning * interval / 2
        middle = np.where(np.isnan(middle), angle_rad - self.frequency[:, None] * interval / 2, middle)
        # Frames are weighted: long steps and bursts of motion, as before locking, are differenced badly.
        floor = _DISCRETISATION**2 * self.drift
        burst = np.maximum(_mean(velocity.T**2) - 3 * (noise(interval) + self.drift), 0)
        error = floor * np.maximum(interval / usual, 1) ** 2 + burst
        gain = np.sqrt((noise(usual) + floor) / (noise(interval) + error))
        observed = Observed.of(SineKernel(middle, gain), -velocity * gain, ceiling)
        return replace(observed, interval=usual, least_noise=floor)

    def _velocity(
        self, position: Floats, series: Floats, angle_rad: Floats, span: int
    ) -> tuple[Floats, Floats]:
        """Over the `span` frames that end at each: the velocity less `frequency`, and the time taken."""
        interval = position - _delayed(position, span)
        usable = (series == _delayed(series, span)) & (interval <= (_LONGEST_STEP + span - 1) * self.step)
        interval = np.where(usable, interval, np.nan)
        advance = wrap(angle_rad - _delayed(angle_rad, span) - self.frequency[:, None] * interval)
        if self.common_mode:
            advance -= _mean(advance.T)
        advance[np.abs(advance) < 1e-9] = 0  # rounding
        return advance / interval, interval

    def _noise(self, position: Floats, series: Floats, angle_rad: Floats) -> tuple[float, float]:
        """The diffusion q and the jitter r, from how the velocity changes between adjacent spans a and b.

        Its mean square is q (1/a + 1/b) + r (1/a^2 + 1/b^2 + (1/a + 1/b)^2) + c (a + b)^2.
        """
        terms, squares = [], []
        for span in (1, 2, 3):
            velocity, b = self._velocity(position, series, angle_rad, span)
            a, b = _delayed(b, span) / self.step, b / self.step
            change = ((velocity - _delayed(velocity, span)) * self.step) ** 2
            seen = ~np.isnan(change).all(axis=0)
            terms.append(np.c_[1 / a + 1 / b, a**-2 + b**-2 + (1 / a + 1 / b) ** 2, (a + b) ** 2][seen])
            squares.append(change[:, seen])
        design, square = np.concatenate(terms), np.hstack(squares).T
        if not np.nansum(square):
            return 0.0, 0.0
        expected = design[:, 1] * np.nanmedian(square[square > 0] / (design[:, 1:2] + 0 * square)[square > 0])
        for _ in range(4):
            relative = _mean(np.minimum(square / expected[:, None], 25))  # a glitch is no noise
            found = scipy.optimize.nnls(design / expected[:, None], relative)[0]
            expected = design @ found
        return float(found[0] / self.step), float(found[1])


def locked_groups(angle_rad: Floats) -> list[Ints]:
    """The sets of nodes whose differences in phase stay put."""
    # Frames at steps of the golden ratio, which no beat between two oscillators keeps time with.
    sample = angle_rad[:, (np.arange(96) * 0.618034 % 1 * angle_rad.shape[1]).astype(int)]
    turned, known = np.nan_to_num(np.exp(1j * sample)), (~np.isnan(sample)).astype(float)
    free, groups = np.ones(len(turned), bool), []
    for node in range(len(turned)):
        if free[node]:
            group = free & (np.abs(turned @ turned[node].conj()) > _LOCKED * (known @ known[node]))
            free &= ~group
            groups.append(np.flatnonzero(group))
    return [group for group in groups if len(group) > 1]


def _has_common_mode(advance: Floats) -> bool:
    """Whether nearly every node follows the others' mean. An absent hub moves only its own neighbours."""
    if len(advance) < 4:
        return False
    others = (np.nansum(advance, axis=0) - advance) / np.maximum((~np.isnan(advance)).sum(axis=0) - 1, 1)
    return bool(np.quantile(_mean(advance * others) - _mean(others**2) / 2, 0.15, method="higher") > 0)


def _rough_frequency(steps: Floats, angle_rad: Floats) -> Floats:
    """Near enough to unwrap by. Wrapped phases give it from the shorter steps, about the turn they share."""
    advance = np.diff(angle_rad)
    short = steps <= np.nanmedian(steps) * 1.01
    turned = np.nansum(np.exp(1j * advance[:, short]), axis=1)
    shared = np.angle(turned.sum())
    wrapped = (shared + wrap(np.angle(turned) - shared)) / steps[short].mean()
    extent = np.fmax.reduce(angle_rad, axis=None) - np.fmin.reduce(angle_rad, axis=None)
    if not extent > 3 * np.pi:
        return np.asarray(wrapped)
    rate = advance / steps
    return np.asarray(np.nanmedian(np.where(np.isnan(rate).all(axis=1, keepdims=True), 0, rate), axis=1))


def _delayed(values: Floats, frames: int) -> Floats:
    delayed = np.full(values.shape, np.nan)
    delayed[..., frames:] = values[..., :-frames]
    return delayed


def _mean(values: Floats) -> Floats:
    """Along the last axis, of what is not missing; 0 where all is."""
    return np.asarray(np.nansum(values, axis=-1) / np.maximum((~np.isnan(values)).sum(axis=-1), 1))
