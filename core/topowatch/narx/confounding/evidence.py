"""Which rivals the data calls for: those that explain what the nodes' best equations cannot."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.narx.confounding.rivals import Family, families
from topowatch.narx.engines.subsets import RESOLUTION
from topowatch.narx.model.sample import Sample, orthonormalising, standardised
from topowatch.narx.selection.draft import FEWEST_ROWS, Draft
from topowatch.narx.selection.identification import Identification

_BY_CHANCE = 1.5  # what a node's evidence gains from its fitted slab
_CONVINCING = 5.0  # log odds, from all nodes together
_TELLING = 3.0  # from one node
_ONE_CAUSE = 4.0  # log odds for each node after the second that one cause explains about as well as links do
_OUTLIER = 4.0  # standard deviations
_MOST_ROUNDS = 8


class Rivals(NamedTuple):
    chosen: list[Family]
    evidence: dict[int, float]  # the log Bayes factor of each node that shows them

    @property
    def columns(self) -> Floats | None:
        return np.concatenate([family.columns for family in self.chosen]) if self.chosen else None


def choose_rivals(problem: Identification, drafts: Mapping[int, Draft]) -> Rivals:
    """Rivals are taken if they beat the terms that they make needless, or explain what no terms could.

    A link that stands in for a rival costs more than the rival, and brings its source's noise along. A real
    link passes its source's noise on, which no rival can do. That is why a real oscillator keeps its links.
    """
    found = list(families(problem.record, list(drafts)))
    if not found:
        return Rivals([], {})
    echo = _echo(problem, drafts)
    proposed = _added(problem, found, echo, {node: replace(one, terms=()) for node, one in drafts.items()})
    if (columns := proposed.columns) is not None:
        pruned = {node: pruned_by(problem, draft, columns) for node, draft in drafts.items()}
        rivals = _added(problem, found, echo, {node: draft for node, (draft, _) in pruned.items()})
        margin = sum(evidence - _BY_CHANCE for evidence in rivals.evidence.values())
        margin -= sum(loss for _, loss in pruned.values())
        # Among many nodes, a few look alike by chance.
        margin += _ONE_CAUSE * (len(rivals.evidence) - 2) * (len(rivals.evidence) / len(drafts)) ** 2
        if rivals.chosen and margin > sum(family.price(len(family.columns)) for family in rivals.chosen):
            return rivals
    return _added(problem, found, echo, drafts)


def _echo(problem: Identification, drafts: Mapping[int, Draft]) -> Floats:
    """Per node: how many nodes repeat its evidence, since their residuals go together."""
    residuals = standardised(
        np.array([d.sample.spread_out(d.regression(problem)[1]) for d in drafts.values()])
    )
    found: Floats = ((residuals @ residuals.T) ** 2).sum(axis=1) - len(drafts) / len(problem.record)
    return found.clip(1)


def pruned_by(problem: Identification, draft: Draft, rivals: Floats) -> tuple[Draft, float]:
    """Without the terms that these rivals make needless, and the log odds that this loses without them."""
    exposed = replace(draft, sample=replace(draft.sample, rivals=rivals))
    if not draft.terms or exposed.sample.size < FEWEST_ROWS or not exposed.sample.varies:
        return draft, 0.0
    dictionary = draft.own_dictionary(problem)
    with_rivals, without = exposed.scorer(problem, dictionary), draft.scorer(problem, dictionary)
    terms = with_rivals.terms(with_rivals.best([with_rivals.support(draft.terms), frozenset()]))
    loss = without.score(without.support(draft.terms)) - without.score(without.support(terms))
    return replace(draft, terms=terms), loss


def _added(problem: Identification, found: list[Family], echo: Floats, drafts: Mapping[int, Draft]) -> Rivals:
    """Add rivals one at a time, to equations whose coefficients are fitted again."""
    fits = _Fits(problem, drafts, np.concatenate([family.columns for family in found]))
    firsts = np.cumsum([0, *(len(family.columns) for family in found)])
    taken, total = [0] * len(found), np.zeros(len(drafts))
    before: Floats = np.zeros((2, len(drafts)))
    for _ in range(_MOST_ROUNDS):
        trials = []
        for place, family in enumerate(found):
            for size in (size for size in family.sizes if size > taken[place]):
                sizes = [*taken[:place], size, *taken[place + 1 :]]
                after = fits.gain(np.concatenate(list(map(np.arange, firsts, firsts[:-1] + sizes))))
                evidence = _evidence(*(after - before))
                trials.append(
                    (
                        _pooled(evidence / echo) - family.price(size) + family.price(taken[place]),
                        sizes,
                        after,
                        evidence,
                    )
                )
        if not trials or (best := max(trials, key=lambda trial: trial[0]))[0] < _CONVINCING:
            break
        _, taken, before, evidence = best
        total += evidence
    chosen = [f._replace(columns=f.columns[:size]) for f, size in zip(found, taken, strict=True) if size]
    return Rivals(
        chosen, {k: sum_ for k, sum_ in zip(drafts, total.tolist(), strict=True) if sum_ > _TELLING}
    )


def _evidence(chi_squared: Floats, expected: Floats) -> Floats:
    """The log Bayes factor of k columns under Zellner's prior with a fitted scale: k (F - 1 - log F) / 2."""
    expected = np.maximum(expected, 1.0)
    ratio = np.maximum(chi_squared / expected, 1.0)
    found: Floats = expected * (ratio - 1 - np.log(ratio)) / 2
    return found


def _pooled(evidence: Floats) -> float:
    """The log Bayes factor where one node has the rival, or half of them, or nearly all."""
    shares = np.array([[1 / (len(evidence) + 1)], [0.5], [0.9]])
    return float(np.logaddexp(np.log1p(-shares), np.log(shares) + evidence - _BY_CHANCE).sum(axis=1).max())


def _winsorised(residual: Floats) -> Floats:
    limit = _OUTLIER * float(np.median(np.abs(residual))) / 0.675
    return residual.clip(-limit, limit) if limit else residual


class _Fits:
    """All nodes' regressions at once, to which any set of rival columns can be added cheaply."""

    def __init__(self, problem: Identification, drafts: Mapping[int, Draft], columns: Floats) -> None:
        frames = Sample(problem.record.t, problem.record.depth > 0)
        centred, most = frames.apart(columns), max(len(draft.terms) for draft in drafts.values())
        self._gram = centred @ centred.T
        self._products, self._freedom = np.zeros((len(drafts), len(columns), most + 2)), np.zeros(len(drafts))
        for place, draft in enumerate(drafts.values()):
            # So that all can share their frames, one that a node lacks is taken to be as its terms have it.
            sample, basis = draft.sample, frames.standardised(draft.columns(problem))[0]
            basis = orthonormalising(basis @ basis.T) @ basis
            residual = frames.apart(sample.spread_out(_winsorised(draft.regression(problem)[1])))
            residual -= basis @ residual @ basis
            floor = RESOLUTION * sample.size * sample.response[sample.rows].var()
            part = np.concatenate([residual[None] / np.sqrt(residual @ residual + floor), basis])
            self._products[place, :, : len(part)] = centred @ part.T
            self._freedom[place] = max(sample.size - len(part), 1)

    def gain(self, places: Ints) -> Floats:
        """Per node: chi-squared for these columns, and what it is by chance.

        With Q the columns and W the terms, both orthonormal, a = Q'r and C = Q'W, the residual's sum of
        squares falls by a'(I - CC')^-1 a. Where a lagged value is much like the columns, chance does more.
        """
        products = orthonormalising(self._gram[np.ix_(places, places)]) @ self._products[:, places]
        inner, count = products.transpose(0, 2, 1) @ products, products.shape[1]
        overlap, leaning = inner[:, 1:, 1:], inner[:, 1:, :1]
        more = leaning * np.linalg.solve((1 + 1e-6) * np.eye(overlap.shape[1]) - overlap, leaning)
        left = np.maximum(1 - inner[:, 0, 0] - more.sum(axis=(1, 2)), RESOLUTION)
        likeness = np.einsum("nii->ni", overlap).max(axis=1, initial=0)
        chi_squared = -(self._freedom - count / 2) * np.log(left) * (self._freedom > 1.5 * count)
        return np.array([chi_squared, count + likeness * np.minimum(1 + 6 * count**2 / self._freedom, count)])
