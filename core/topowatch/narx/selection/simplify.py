"""The plainest way to write an equation that fits as well. The sources stay as they are."""

import numpy as np

from topowatch.narx.engines.subsets import RESOLUTION
from topowatch.narx.model.equation import Equation, forecasting, least_squares
from topowatch.narx.model.record import Record
from topowatch.narx.model.sample import Sample
from topowatch.narx.model.terms import HILL, Term
from topowatch.narx.selection.thresholds import THRESHOLD, refined

_PLAIN = 4.0  # a squared standard score below which the plainer form is taken
_NEAR = 10.0  # standard deviations: a zero that is further from a node's values is no natural origin


def simplest(record: Record, sample: Sample, target: int, terms: list[Term]) -> Equation:
    for term in [term for term in terms if term.origin]:
        terms = _from_zero(record, sample, terms, term)
    return forecasting(record, sample, target, _bare(record, sample, target, terms))


def _from_zero(record: Record, sample: Sample, terms: list[Term], term: Term) -> list[Term]:
    """With `term` measured from zero, and without the linear terms that only made up for its origin."""
    origins = zip(term.sources, (term.origin, term.partner_origin), strict=False)
    if any(abs(origin) > _NEAR * record.spread[source] for source, origin in origins):
        return terms
    place, plain = terms.index(term), term._replace(origin=0.0, partner_origin=0.0)
    if term.shape.kind in HILL:
        others, found = terms[:place] + terms[place + 1 :], []
        for power in {max(round(term.shape.power), 1), int(term.shape.power) + 1, term.shape.power}:
            start = plain._replace(
                shape=term.shape._replace(power=power), scale=abs(term.scale + term.origin)
            )
            found += refined(record, sample, others, [start], [THRESHOLD])
    else:
        found = [plain]
    tries = [[*terms[:place], one, *terms[place + 1 :]] for one in found]
    allowed = _misfit(record, sample, terms) + _PLAIN
    losses = [
        _misfit(record, sample, some) + _PLAIN / 2 * bool(some[place].shape.power % 1) for some in tries
    ]
    if not min(losses) < allowed:
        return terms
    terms = tries[int(np.argmin(losses))]
    for other in [t for t in terms[1:] if t.linear and t.lag == term.lag and t.source in term.sources]:
        if _misfit(record, sample, fewer := [t for t in terms if t != other]) < allowed:
            terms = fewer
    return terms


def _misfit(record: Record, sample: Sample, terms: list[Term]) -> float:
    """Less twice the log likelihood."""
    if not np.isfinite(columns := record.columns(terms)).all():
        return np.inf
    noise = least_squares(terms, columns, sample)[0].noise_sd ** 2 * (sample.size - len(terms) - 1)
    return float(sample.size * np.log(noise / sample.size + RESOLUTION * sample.response[sample.rows].var()))


def _bare(record: Record, sample: Sample, target: int, terms: list[Term]) -> Equation:
    """Without an intercept or a last value that adds nothing, and with positive Hill terms if it can."""
    columns, spread = record.columns(terms), sample.response[sample.rows].var()
    equation, variance = least_squares(terms, columns, sample)
    needed = equation.intercept**2 > variance * max(_PLAIN, np.log(spread / variance) if variance else 0)
    if needed and (twins := list(map(_positive, terms, equation.coefficients))) != terms:
        return _bare(record, sample, target, twins)
    if not needed and sample.rivals is None:
        equation = least_squares(terms, columns, sample, intercept=False)[0]
    if terms[:1] == [Term(target)] and equation.coefficients[0] ** 2 <= _PLAIN * equation.covariance[0, 0]:
        return _bare(record, sample, target, terms[1:])
    return equation


def _positive(term: Term, weight: float) -> Term:
    if term.shape.kind not in HILL or weight >= 0 or not term.current or term.start > -np.inf:
        return term
    return term._replace(shape=term.shape._replace(kind=HILL[term.shape.kind == HILL[0]]))
