"""One node's fitted equation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from topowatch.arrays import Floats
from topowatch.narx.engines.subsets import RESOLUTION
from topowatch.narx.model.record import Record
from topowatch.narx.model.sample import Sample
from topowatch.narx.model.steps import gain
from topowatch.narx.model.terms import Functions, Term

_ERROR_LAGS = 12
_ROWS_PER_LAG = 15


@dataclass(frozen=True, eq=False)
class Equation:
    terms: list[Term]
    coefficients: Floats
    intercept: float
    noise_sd: float
    covariance: Floats  # of the coefficients
    # What a shared cause adds is forecast from the equation's last errors, with these weights, newest first.
    error_filter: tuple[float, ...] = ()
    rate: float = 0.0  # of decay in a period, if it was fitted to uneven steps
    period: float = 1.0

    @property
    def lags(self) -> int:
        """The frames that a prediction needs."""
        return max([1, *(term.lag for term, _ in self.present())])

    def residual(self, record: Record, target: int) -> Floats:
        """The error in predicting each frame from those before."""
        predicted = self.intercept + self.coefficients @ record.columns(self.terms)
        before, steps = record.filled[target, record.earlier(1)], record.steps * record.period
        error: Floats = record.values[target] - self.after(steps, before, predicted)
        return error - self.expected_errors(np.where(record.depth > 0, error, np.nan))

    def expected_errors(self, errors: Floats) -> Floats:
        """Each frame's error, as those before it foretell it."""
        found: Floats = np.array(self.error_filter) @ _past_errors(errors, len(self.error_filter))
        return found

    def carried_on(self, errors: Floats, shocks: Floats) -> Floats:
        """The errors that follow `errors`, given the new part of each."""
        if not (lags := len(self.error_filter)):
            return shocks
        found = np.r_[_past_errors(np.append(errors, np.nan), lags)[::-1, -1], shocks]
        for frame in range(lags, len(found)):
            found[frame] += found[frame - lags : frame] @ self.error_filter[::-1]
        return found[lags:]

    def after(self, steps: Floats, before: Floats, predicted: Floats) -> Floats:
        """A prediction for one period, as one for steps of these lengths in time."""
        if not self.rate:
            return predicted
        return before + (predicted - before) * gain(steps / self.period, self.rate)

    def present(self) -> list[tuple[Term, float]]:
        """The terms that still act."""
        return [pair for pair in zip(self.terms, self.coefficients.tolist(), strict=True) if pair[0].current]

    def next(self, past: Floats, own: Functions) -> Floats:
        """From `past`, which is (lag - 1, nodes, ...)."""
        parts = (weight * term.of(past[term.lag - 1], own) for term, weight in self.present())
        return sum(parts, np.full(past.shape[2:], self.intercept))

    def text(self, target: int, nodes: Sequence[str]) -> str:
        parts, constant = [], self.intercept
        for term, weight in self.present():
            if term.source < 0:
                constant += weight
                continue
            formula = term.text(*(f"{nodes[node]}[t-{term.lag}]" for node in term.sources))
            repression = term.shape.kind == "repression"
            parts.append(f"{weight:.4g}{formula[1:] if repression else '*' + formula}")
        parts += [f"{constant:.4g}"] * bool(constant or not parts)
        signed = (f"- {part[1:]}" if part[0] == "-" else f"+ {part}" for part in parts[1:])
        return " ".join([f"{nodes[target]}[t] =", parts[0], *signed])


def least_squares(
    terms: list[Term], columns: Floats, sample: Sample, *, intercept: bool = True
) -> tuple[Equation, float]:
    """The equation, and the variance of its intercept. A sample with rivals must have an intercept."""
    both = np.concatenate([columns, sample.response[None]])
    if intercept:
        unit, mean, norm = sample.standardised(both)
    else:
        unit, mean = both[:, sample.rows] * sample.root, np.zeros(len(both))
        norm = np.linalg.norm(unit, axis=1)
        norm[norm == 0] = np.inf
        unit /= norm[:, None]
    y, rows = unit[-1] * (norm[-1] if norm[-1] < np.inf else 0.0), sample.size
    left, singular, right = np.linalg.svd(unit[:-1], full_matrices=False)
    root = left / np.where(singular > 1e-9, singular, np.inf) / norm[:-1, None]
    weights, residual = root @ (right @ y), y - right @ y * (singular > 1e-9) @ right
    noise = float(residual @ residual / max(rows - len(terms) - intercept, 1))
    covariance = (noise + RESOLUTION * y.var() / rows) * root @ root.T
    equation = Equation(terms, weights, float(mean[-1] - weights @ mean[:-1]), noise**0.5, covariance)
    return equation, float(noise / rows + mean[:-1] @ covariance @ mean[:-1])


def forecasting(record: Record, sample: Sample, target: int, equation: Equation) -> Equation:
    """With what it takes to predict frames outside the sample, and with the deviation of such predictions."""
    if sample.rivals is None and sample.weight is None:
        return equation
    equation = replace(equation, rate=sample.rate, period=record.period)
    error = equation.residual(record, target)
    lags = 0 if sample.rivals is None else min(sample.size // _ROWS_PER_LAG + 1, _ERROR_LAGS)
    past = _past_errors(np.where(record.depth > 0, error, np.nan), lags)[:, sample.rows]
    weights = np.linalg.lstsq(past.T, error[sample.rows], rcond=1e-8)[0]
    noise_sd = float(np.sqrt(np.mean((error[sample.rows] - weights @ past) ** 2)))
    return replace(equation, error_filter=tuple(weights.tolist()), noise_sd=noise_sd)


def _past_errors(errors: Floats, lags: int) -> Floats:
    """(lags, frames): the last known errors before each frame. The first stands in for any before it."""
    known = np.isfinite(errors)
    seen = np.cumsum(known) - known
    found: Floats = np.r_[0.0, errors[known]][np.maximum(seen - np.arange(lags)[:, None], seen > 0)]
    return found
