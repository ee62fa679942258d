"""From one node's draft to its equation, and the probability of each source."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, softmax

from topowatch.arrays import Floats
from topowatch.narx.engines.sbl import sparse_bayes
from topowatch.narx.engines.subsets import GROUP, PARTNER
from topowatch.narx.model.equation import Equation, least_squares
from topowatch.narx.model.terms import Term
from topowatch.narx.selection.draft import Draft
from topowatch.narx.selection.effects import Effects, effects
from topowatch.narx.selection.identification import Identification
from topowatch.narx.selection.noise import by_step_length, squares
from topowatch.narx.selection.scorer import Scorer, Support
from topowatch.narx.selection.simplify import simplest

_SAMPLED = 4.0  # log odds beyond which the sampler cannot measure them
_SWEEPS = 60
_FREEDOM, _SCALINGS = 4, 8  # of Student's t, and the EM steps that fit its scale
_SURE = 0.9
_NEGLIGIBLE = 5.0  # log odds against a mode
_BETTER_MODE = 3.0  # a sampler that finds a score so much higher was started in the wrong place


@dataclass(frozen=True, eq=False)
class NodePosterior:
    equation: Equation
    probability: Floats  # per source
    effects: Effects
    together: Floats | None = None  # per node: the probability that the two move together within a frame
    strength: Floats | None = None  # per source: its effect over the noise


def by_sampling(
    problem: Identification, draft: Draft, count_cost: Floats, reach_cost: Floats, smoothing_cost: float
) -> NodePosterior:
    record, target, rng = problem.record, draft.target, np.random.default_rng(problem.seed)
    costs = draft.group_cost(problem) + reach_cost, count_cost
    offered = dictionary = draft.dictionary(problem)
    if problem.smoothed and smoothing_cost < np.inf:
        offered = dictionary.plus(problem.smoothed, smoothing_cost)
    wider = draft.scorer(problem, offered).with_costs(*costs)
    scorer = wider.without(np.arange(len(dictionary.terms), len(offered.terms)))
    start = wider.support(draft.terms)
    probability, support = wider.sample(start, _SWEEPS, rng)
    if not wider.score(support) > wider.score(start):
        support = start
    elif wider.score(support) > wider.score(start) + _BETTER_MODE:
        support = wider.best([support])
        probability, _ = wider.sample(support, _SWEEPS, rng)
    probability, support = _over_modes(wider, support, probability, rng)
    # An equation writes a smoothed past out as lags.
    if len(plain := frozenset(k for k in support if k < len(dictionary.terms))) < len(support):
        support = scorer.best([plain, scorer.support(draft.terms)])
    likely = scorer.terms(_agreeing(scorer, support, probability) | support)
    probability = _tempered(problem, replace(draft, terms=likely), scorer, probability)
    support = _agreeing(scorer, support, probability)
    terms = [Term(target)] * len(scorer.fixed) + list(scorer.terms(support))
    equation = simplest(record, draft.sample, target, terms)
    scores = scorer.screen(support)[: len(dictionary.terms)]
    found, full = (
        effects(record, scorer.design, draft.sample, target, one, scores)
        for one in (equation, least_squares(terms, record.columns(terms), draft.sample)[0])
    )
    # The simplest form depends on where the nodes' zeros are, and the links must not.
    strength = full.weight / (full.weight_sd + 1e-300) / draft.sample.size**0.5
    return NodePosterior(equation, probability, found, strength=strength)


def _over_modes(
    scorer: Scorer, support: Support, probability: Floats, rng: np.random.Generator
) -> tuple[Floats, Support]:
    """Averaged with chains that start from the best equation without each sure source.

    A chain moves one term at a time, so it cannot trade one source's filter for another's.
    """
    if all(term.lag <= 1 for term in scorer.terms(support)):
        return probability, support
    modes = {support: probability}
    for source in sorted({*np.flatnonzero(probability > _SURE).tolist()} - {scorer.target}):
        rest = frozenset(k for k in support if source not in scorer.design.links[GROUP : PARTNER + 1, k])
        barred = scorer.barring(source)
        rival = barred.best([rest, *barred.by_filters()])
        if rival not in modes and scorer.score(rival) > scorer.score(support) - _NEGLIGIBLE:
            modes[rival] = barred.sample(rival, _SWEEPS, rng)[0]
    shares = softmax(np.nan_to_num(list(map(scorer.score, modes))))
    return shares @ np.array(list(modes.values())), max(modes, key=scorer.score)


def prefers_smoothed(problem: Identification, draft: Draft) -> bool:
    """Whether a smoothed past betters the equation, if it costs what a last value does."""
    if not (more := problem.smoothed):
        return False
    scorer = draft.scorer(problem, draft.own_dictionary(problem).plus(more))
    return any(term in more.index for term in scorer.terms(scorer.best([scorer.support(draft.terms)])))


def restricted(
    problem: Identification, draft: Draft, fit: NodePosterior, probability: Floats
) -> NodePosterior:
    """With these probabilities, and without the sources that they make less likely than not."""
    equation, own = fit.equation, Term(draft.target)
    unlikely = set(np.flatnonzero(probability < 0.5).tolist()) - {draft.target}
    kept = [term for term in equation.terms if not term.current or unlikely.isdisjoint(term.sources)]
    if len(kept) < len(equation.terms):
        equation = simplest(problem.record, draft.sample, draft.target, list(dict.fromkeys([own, *kept])))
    return replace(fit, equation=equation, probability=probability)


def by_em(problem: Identification, draft: Draft) -> NodePosterior:
    """The paper's method, which has no intercept and gives each link probability 0 or 1."""
    record, target, dictionary = problem.record, draft.target, draft.dictionary(problem)
    costs = draft.group_cost(problem)[dictionary.links[GROUP : PARTNER + 1]]
    (allowed,) = np.nonzero(np.isfinite(costs).all(axis=0))
    group, values = dictionary.links[GROUP, allowed] + 1, dictionary.only(allowed).columns()
    fewer = by_step_length(problem, draft).on(record.depth >= dictionary.filters.shape[1])
    while True:
        sample = fewer.sample
        y, columns = (v[..., sample.rows] * sample.root for v in (sample.response, values))
        # One scale for each group, so that units do not matter and a group's prior is still the paper's.
        scale = np.sqrt(np.bincount(group, (columns**2).mean(axis=1))[group] / np.bincount(group)[group])
        size, scale = np.sqrt((y**2).mean()) or 1.0, np.where(scale, scale, np.inf)
        kinds = {"elements": problem.method != "gsbl", "groups": problem.method != "sbl"}
        weights = sparse_bayes(columns / scale[:, None], y / size, group, **kinds) * size / scale
        (kept,) = np.nonzero(weights)
        terms = [dictionary.terms[column] for column in allowed[kept].tolist()]
        draft = replace(fewer, terms=tuple(term for term in terms if term != Term(target)))
        if (fewer := draft.measured(problem)) is draft:
            break
    plain = least_squares(terms, values[kept], sample, intercept=False)[0]
    noise_sd = float(np.sqrt(((y - weights @ columns) ** 2).mean()))
    equation = replace(
        plain, coefficients=weights[kept], noise_sd=noise_sd, rate=sample.rate, period=record.period
    )
    probability = np.zeros(len(record.values))
    probability[[source for term in terms if term.current for source in term.sources]] = 1.0
    design = problem.design(dictionary, sample)
    return NodePosterior(
        equation, probability, effects(record, design, sample, target, equation, -dictionary.cost)
    )


def _tempered(problem: Identification, draft: Draft, scorer: Scorer, probability: Floats) -> Floats:
    """With less evidence for a source where the noise is loudest in the frames that speak for it.

    The score takes the noise to be alike in all frames. White's variance of a source's effect does not, and
    the log odds lose the share of the likelihood's gain by which it is the larger. Where outliers have been
    left out, a term may rest on one more, so the gain is also at most that under Student's t.
    """
    sample, probability = draft.sample, probability.copy()
    (basis, residual), support = draft.regression(problem), scorer.support(draft.terms)
    square = squares(draft, residual / np.sqrt((1 - sample.leverage() - (basis**2).sum(axis=0)).clip(0.01)))
    peaked = np.mean(square**2) > square.mean() ** 2 * (3 + np.sqrt(24 / sample.size))
    if not (peaked or draft.trimmed):
        return probability
    for source in draft.sources:
        rest = replace(draft, terms=tuple(term for term in draft.terms if source not in term.sources))
        without = rest.regression(problem)[1]
        effect, left = (without - residual) ** 2 + 1e-300, squares(draft, residual)
        # Less the deviation that it has by chance.
        chance = 1 + np.sqrt(2 * effect @ effect) / effect.sum()
        inflation = np.average(square, weights=effect) / square.mean() / chance if peaked else 1.0
        gain = sample.size / 2 * np.log1p(effect.sum() / left.sum())
        robust = _student(left) - _student(squares(draft, without)) if draft.trimmed else gain
        if (loss := gain - min(gain / inflation, robust)) > 0:
            odds = logit(probability[source])
            if odds > _SAMPLED:
                odds = max(scorer.score(support) - scorer.score(scorer.support(rest.terms)), _SAMPLED)
            probability[source] = min(expit(odds - loss), probability[source])
    return probability


def _student(square: Floats) -> float:
    """The log likelihood of errors with these squares under Student's t, at its best scale."""
    variance = square.mean()
    for _ in range(_SCALINGS):
        variance = np.mean(square * (_FREEDOM + 1) / (_FREEDOM + square / variance))
    return float(-(np.log(variance) + (_FREEDOM + 1) * np.log1p(square / variance / _FREEDOM)).sum() / 2)


def _agreeing(scorer: Scorer, support: Support, probability: Floats) -> Support:
    """The best support among those that have just the sources that are likelier than not."""
    likely = np.append(probability >= 0.5, True)
    likely[scorer.target] = True
    used = scorer.design.links[GROUP : PARTNER + 1, list(support)]
    if {*used.ravel().tolist(), scorer.target, -1} == {*np.flatnonzero(likely[:-1]).tolist(), -1}:
        return support
    cost = np.where(likely, -100.0, np.inf)
    cost[[scorer.target, -1]] = 0.0
    kept = frozenset(column for column, fits in zip(support, likely[used].all(axis=0), strict=True) if fits)
    return scorer.with_costs(cost).best([kept])
