"""What a link's admittance is likely to be: near the others' in order of size, and in angle."""

import numpy as np

from topowatch.arrays import Complexes, Floats

_LOG_SIZES = np.linspace(-4.5, 4.5, 19)
_ODD = 0.01  # the share of links at any angle, such as series capacitors
_SHARES = (1 + _LOG_SIZES**2 / 4) ** -3.5
_LOG_SHARES = np.log(np.r_[(1 - _ODD) * _SHARES / _SHARES.sum(), _ODD])
_CENTRES = np.r_[np.exp(_LOG_SIZES), 0]
_VARIANCES = np.r_[(0.35 * np.exp(_LOG_SIZES)) ** 2, 9]
_INDUCTIVE = np.exp(-1.35j)


def typical(series: Complexes) -> complex:
    if not len(series):
        return complex(10 * _INDUCTIVE)
    angle = np.clip(np.median(np.angle(series)), -np.pi / 2, 0)
    return complex(np.median(np.abs(series)) * np.exp(1j * angle))


def log_density(estimate: Complexes, variance: Floats, usual: complex) -> Floats:
    """Of a measurement of a link's admittance, but for a factor of pi."""
    total = variance[:, None] + _VARIANCES * abs(usual) ** 2
    terms = _LOG_SHARES - np.log(total) - np.abs(estimate[:, None] - _CENTRES * usual) ** 2 / total
    top = terms.max(axis=1)
    return np.asarray(top + np.log(np.exp(terms - top[:, None]).sum(axis=1)))


def log_factor(estimate: Complexes, variance: Floats, usual: complex) -> Floats:
    """The log Bayes factor for a link against none."""
    return log_density(estimate, variance, usual) + np.log(variance) + np.abs(estimate) ** 2 / variance
