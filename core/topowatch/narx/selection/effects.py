"""How strongly, and which way, each source drives a node."""

from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.narx.engines.subsets import GROUP
from topowatch.narx.model.equation import Equation
from topowatch.narx.model.record import Record
from topowatch.narx.model.sample import Sample
from topowatch.narx.model.terms import HILL, LINEAR, Term
from topowatch.narx.selection.design import Design


class Effects(NamedTuple):
    """Per source, given that it drives the target."""

    weight: Floats  # the deviation of its contribution, over its own
    weight_sd: Floats
    sign: Floats
    terms: list[list[tuple[Term, float]]]


def effects(
    record: Record, design: Design, sample: Sample, target: int, equation: Equation, scores: Floats
) -> Effects:
    """A source that is not in the equation is described by its column of highest score, were that added.

    `scores` are those of the design's first columns, and the others are not used.
    """
    group, varies = design.links[GROUP, : len(scores)], design.varies[: len(scores)]
    nodes, used = len(record.values), record.columns(equation.terms)
    order = np.lexsort((-np.where(varies, np.maximum(scores, -1e300), -np.inf), group))
    groups, first = np.unique(group[order], return_index=True)
    groups, best = groups[groups >= 0], order[first][groups >= 0]
    centred, _, norm = sample.standardised(used)
    columns, terms = design.columns[best], [design.dictionary.terms[column] for column in best.tolist()]
    apart = np.maximum(1 - ((columns @ np.linalg.qr(centred.T)[0]) ** 2).sum(axis=1), 1e-9)
    residual = sample.apart(sample.response - equation.coefficients @ used)
    added = columns @ residual / apart

    spread = design.norm[design.dictionary.filters[:, 0]]
    found = Effects(np.zeros(nodes), np.zeros(nodes), np.ones(nodes), [[] for _ in range(nodes)])
    found.weight[groups] = np.abs(added) / spread[groups]
    found.weight_sd[groups] = np.sqrt(residual @ residual / sample.size / apart) / spread[groups]
    found.sign[groups] = np.where(added * _slopes(record, sample, terms, groups, columns) < 0, -1, 1)
    for term, weight in zip(terms, (added / design.norm[best]).tolist(), strict=True):
        found.terms[term.source] = [(term, weight)]

    found.sign[np.setdiff1d(np.arange(nodes), group[varies])] = 0  # they never move

    norm[np.isinf(norm)] = 0
    for source in {node for term in equation.terms if term.current for node in term.sources} - {target}:
        part = [k for k, term in enumerate(equation.terms) if term.current and source in term.sources]
        weights, terms = equation.coefficients[part], [equation.terms[k] for k in part]
        share = weights * norm[part] @ centred[part]
        size = max(float(np.linalg.norm(share)), 1e-300)
        gradient = centred[part] @ share * norm[part] / size
        variance = abs(gradient @ equation.covariance[part][:, part] @ gradient)
        own = norm[part[0]] if terms[0].linear and norm[part[0]] else spread[source]
        slopes = _slopes(record, sample, terms, np.full(len(part), source), centred[part])
        found.weight[source], found.weight_sd[source] = size / own, np.sqrt(variance) / own
        found.sign[source] = -1 if weights * norm[part] @ slopes < 0 else 1
        found.terms[source] = list(zip(terms, weights.tolist(), strict=True))
    return found


def _slopes(record: Record, sample: Sample, terms: list[Term], sources: Ints, columns: Floats) -> Floats:
    """How each standardised column goes with its source. For a Hill function, the way is known."""
    slopes = np.ones(len(terms))
    for k, term in enumerate(terms):
        if term.source >= 0 and (term.shape != LINEAR or term.partner >= 0):
            x = record.filled[sources[k], record.earlier(term.lag)]
            positive, x = x.mean() > term.origin, sample.apart(x)
            slopes[k] = columns[k] @ x / (np.sqrt(x @ x) or 1)
            if term.shape.kind in HILL and positive:
                slopes[k] = abs(slopes[k]) * (-1 if term.shape.kind == "repression" else 1)
    return slopes
