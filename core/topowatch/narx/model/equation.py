"""One node's fitted equation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.narx.engines.subsets import RESOLUTION
from topowatch.narx.model.record import Record
from topowatch.narx.model.terms import HILL, Functions, Term

_PLAIN = 4.0  # a squared standard score below which the intercept, or the node's last value, is left out


@dataclass(frozen=True, eq=False)
class Equation:
    terms: list[Term]
    coefficients: Floats
    intercept: float
    noise_sd: float
    covariance: Floats  # of the coefficients

    def packed(self) -> list[Any]:
        terms = [term.packed() for term in self.terms]
        return [terms, self.coefficients, self.intercept, self.noise_sd, self.covariance]

    @classmethod
    def unpacked(cls, packed: list[Any]) -> "Equation":
        terms, weights, intercept, noise_sd, covariance = packed
        return cls(
            list(map(Term.unpacked, terms)), np.array(weights), intercept, noise_sd, np.array(covariance)
        )

    def residual(self, record: Record, target: int) -> Floats:
        found: Floats = (
            record.values[target] - self.intercept - self.coefficients @ record.columns(self.terms)
        )
        return found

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
    terms: list[Term], columns: Floats, y: Floats, *, intercept: bool
) -> tuple[Equation, float]:
    """The equation, and the variance of its intercept."""
    mean, level = (columns.mean(axis=1), y.mean()) if intercept else (np.zeros(len(terms)), 0.0)
    centred = columns - mean[:, None]
    norm = np.sqrt((centred**2).sum(axis=1))
    norm[norm == 0] = np.inf
    left, singular, right = np.linalg.svd(centred / norm[:, None], full_matrices=False)
    root = left / np.where(singular > 1e-9, singular, np.inf) / norm[:, None]
    weights = root @ (right @ (y - level))
    residual = y - level - weights @ centred
    noise = float(residual @ residual / max(len(y) - len(terms) - intercept, 1))
    covariance = (noise + RESOLUTION * y.var() / len(y)) * root @ root.T
    equation = Equation(terms, weights, float(level - weights @ mean), noise**0.5, covariance)
    return equation, float(noise / len(y) + mean @ covariance @ mean)


def simplest(record: Record, rows: Bools, target: int, terms: list[Term]) -> Equation:
    """Without an intercept or a last value that adds nothing, and with positive Hill terms if it can."""
    y, columns = record.values[target, rows], record.columns(terms)[:, rows]
    equation, variance = least_squares(terms, columns, y, intercept=True)
    needed = equation.intercept**2 > variance * max(_PLAIN, np.log(y.var() / variance) if variance else 0)
    if needed and (twins := list(map(_positive, terms, equation.coefficients))) != terms:
        return simplest(record, rows, target, twins)
    if not needed:
        equation = least_squares(terms, columns, y, intercept=False)[0]
    if terms[:1] == [Term(target)] and equation.coefficients[0] ** 2 <= _PLAIN * equation.covariance[0, 0]:
        return simplest(record, rows, target, terms[1:])
    return equation


def _positive(term: Term, weight: float) -> Term:
    if term.shape.kind not in HILL or weight >= 0 or not term.current or term.start > -np.inf:
        return term
    return term._replace(shape=term.shape._replace(kind=HILL[term.shape.kind == HILL[0]]))
