"""Whom to perturb: how many wrong links an experiment on each node is expected to put right."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from topowatch.acquisition import decision_improvement
from topowatch.arrays import Bools, Floats
from topowatch.narx.model.equation import Equation
from topowatch.narx.model.record import Record

_PUSH = 3.0  # usual steps by which an experiment is taken to move its node
_MOST_FRAMES = 30  # in an experiment
_TYPICAL = 0.3  # a link's effect for a usual step of its source, over the target's noise
_SIZES = _TYPICAL * np.array([-1.5, -1, -0.5, 0.5, 1, 1.5])
_FAINT = 0.05  # the share of the uncalled links that are real
_TARGETS, _KINDS = np.array([0.4, 1.5, 6.0]), np.array([0.4, 0.45, 0.15])  # idle, usual and hub sources
_UNCALLED = 6.0  # the most log likelihood that speaks for a link which has not been called
_AGAIN = 4.0  # how much less an experiment is worth for each time that it has been done
_WILD = 4.0  # standard deviations


def perturbation_improvement(
    record: Record, equations: Mapping[int, Equation], probability: Floats, weight: Floats
) -> Floats:
    """Per node. The matrices are [source, target].

    Holding a source d from its usual value for m frames moves a target by weight * d, which is
    weight * d * sqrt(m) / noise standard errors. That settles the source's links.
    """
    frames = min(float(np.median([stop - start for start, stop in record.spans])), _MOST_FRAMES)
    # Steps within a series show a node's own movement, and not what experiments did to it.
    free = ~record.held & record.known
    steps = np.abs(np.diff(record.filled)) * (free[:, 1:] & free[:, :-1] & (record.depth[1:] > 0))
    usual = np.sqrt((steps**2).sum(axis=1) / np.count_nonzero(steps, axis=1).clip(1))
    unit, errors = np.zeros(probability.shape), np.zeros(free.shape)
    for target, equation in equations.items():
        sd = equation.noise_sd + 1e-100
        unit[:, target] = (usual / sd).clip(max=1e6)
        errors[target] = np.nan_to_num(equation.residual(record, target) / sd).clip(-_WILD, _WILD)
    chance = _chance(probability, *_hints(record, usual, errors * free), unit > 0)
    separation = np.maximum(weight * unit, _TYPICAL * (unit > 0)) * _PUSH * np.sqrt(frames)
    # A link that is not called yet is gained whole, however likely it seems here.
    gain = decision_improvement(chance, separation) + np.maximum(2 * chance - 1, 0) * (probability < 0.5)
    np.fill_diagonal(gain, 0.0)
    found: Floats = (gain * (probability % 1 > 0)).sum(axis=1)
    return found / (1 + _AGAIN * record.held.sum(axis=1) / frames)


def _hints(record: Record, usual: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Each source's effect on what a target's equation leaves, and its standard error.

    The best of a source's many terms looks strong by chance, so only its last value is tried. The other
    sources have a ridge prior, so that those which move together do not all get the same hint.
    """
    (frames,) = np.nonzero(record.depth)
    last = record.filled[:, frames - 1] / np.where(usual, usual, np.inf)[:, None]
    last -= last.sum(axis=1, keepdims=True) / max(len(frames), 1)
    ridge = 1 / (_FAINT * _TYPICAL**2)
    variance, directions = np.linalg.eigh(last @ last.T)
    covariance = directions / (variance.clip(0) + ridge) @ directions.T
    own = covariance.diagonal()[:, None]
    precision = (1 / own - ridge).clip(1e-9)  # without the source's own prior
    return covariance @ (last @ errors[:, frames].T) / own / precision, precision**-0.5


def _chance(probability: Floats, effect: Floats, error: Floats, measured: Bools) -> Floats:
    """That an experiment finds each link.

    A short recording shows few links, so its posterior expects few more, and never rules a faint one out.
    Here a link that is not called has a typical size instead, and a source with several hints may be a hub.
    """
    sizes, possible = _SIZES[:, None, None], (probability > 0) & measured & ~np.eye(len(effect), dtype=bool)
    hint = logsumexp((sizes * effect - sizes**2 / 2) / error**2, axis=0) - np.log(len(sizes))
    called = logit(probability.clip(0.5, 1 - 1e-6)) + _UNCALLED
    evidence = np.where(probability < 0.5, np.minimum(hint, _UNCALLED), called) * possible
    rate = (_TARGETS / (len(effect) + _TARGETS))[:, None, None]
    kinds = np.logaddexp(np.log1p(-rate), np.log(rate) + evidence).sum(axis=2) + np.log(_KINDS)[:, None]
    chance = (softmax(kinds, axis=0)[:, :, None] * expit(logit(rate) + evidence)).sum(axis=0)
    return np.where(possible & (probability < 0.5), chance, probability)
