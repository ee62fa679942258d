"""How a posterior that was learned from the data alone differs from the user's model.

Such a posterior doubts every link that it has not seen. So it only points out the suspects, and each is
then weighed with the model's word as the prior.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.special import expit, logit, ndtr

from topowatch.audit import Measured, measure
from topowatch.learning.expected import Circuit, expected_links, link_key
from topowatch.options import Options
from topowatch.posterior import Candidate, Finding, Posterior
from topowatch.tracking.estimator import Readings, Shift
from topowatch.tracking.ledger import CLEARS_BELOW

Pair = tuple[str, str]
Link = tuple[float, float, float]  # probability, weight and weight_sd

_WRONG = logit(0.003)  # the model, about any one link
_WRONG_DIRECTED = logit(0.15)
_SAME_WEIGHT = 0.1
_SPREAD = 0.5  # of the logarithm of a link's weight about the one expected
_SEEN_Z = 4.0  # the standard errors at which a link is as often missed as found
_SAMPLED = 20  # links, to find a game's unit of payoff


def differences(
    options: Options, posterior: Posterior, shifts: list[Shift], readings: Readings
) -> list[Finding]:
    """A suspect that these frames cannot confirm gets CLEARS_BELOW: it neither opens nor clears."""
    assert options.network is not None
    if not len(readings) or not any(node in options.network.node_index for node in readings.nodes):
        return []
    comparison = _Comparison(options, posterior, readings)
    since = {comparison.key(shift.source, shift.target): shift.since for shift in shifts}
    return [
        Finding(candidates, probability, since[pair] if pair in since else comparison.onset(pair))
        for pair in comparison.suspects
        for candidates, probability in comparison.explain(pair)
    ]


class _Comparison:
    def __init__(self, options: Options, posterior: Posterior, readings: Readings) -> None:
        self._options, self._posterior, self._readings = options, posterior, readings
        self._index = index = {node: at for at, node in enumerate(readings.nodes)}
        self._expected = {
            pair: circuits
            for pair, circuits in expected_links(options).items()
            if pair[0] in index and pair[1] in index
        }
        listed = (posterior.probability >= CLEARS_BELOW) | options.model.directed
        columns = (
            posterior.source,
            posterior.target,
            posterior.probability,
            posterior.weight,
            posterior.weight_sd,
        )
        self._learned: dict[Pair, Link] = {
            self.key(source, target): (probability, weight, sd)
            for source, target, probability, weight, sd in zip(
                *(c[listed].tolist() for c in columns), strict=True
            )
        }
        self._sure = [pair for pair, link in self._learned.items() if link[0] > 0.9]
        self.suspects = [pair for pair in self._expected | self._learned if self._doubt(pair) >= CLEARS_BELOW]
        self._measured = self._measure() if self.suspects and not options.model.directed else {}
        self._usual, self._spread = self._usual_weight()

    def key(self, source: int, target: int) -> Pair:
        return link_key(self._options, self._readings.nodes[source], self._readings.nodes[target])

    def explain(self, pair: Pair) -> Iterator[tuple[tuple[Candidate, ...], float]]:
        circuits, (present, weight, sd) = self._expected.get(pair, []), self._link(pair)
        closed, spare = ([c for c in circuits if c.closed == state] for state in (True, False))
        normal, whole = self._normal(pair), Circuit((*pair, -1), *pair, None, None, True, math.nan)
        expected = (self._usual, self._spread) if math.isnan(normal) else (normal, _SPREAD)
        if closed and present < 0.5:
            kind, groups, factor = "opened", [[c] for c in closed], self._factor(pair, (0, 0), expected)
        elif not closed:
            kind, groups = ("closed", [spare]) if spare else ("added", [[whole]])
            factor = self._factor(pair, (weight, _SPREAD), (0, 0)) if present >= 0.5 else -math.inf
        elif math.isnan(normal):
            kind, groups, factor = "opened", [[c] for c in closed], -math.inf
        else:
            # One of several parallel circuits may account for the step in the pair's weight.
            step, slack = weight - normal, 3 * sd + _SAME_WEIGHT / 2 * abs(normal)
            kind, rivals = ("opened", closed if len(closed) > 1 else []) if step < 0 else ("closed", spare)
            fitting = [c for c in rivals if abs(c.weight - abs(step)) <= min(slack, abs(step) / 2)]
            fitting.sort(key=lambda c: abs(c.weight - abs(step)))
            kind, groups = (kind, [fitting]) if fitting else ("altered", [closed])
            factor = self._factor(pair, (weight, _SAME_WEIGHT / 4), (normal, _SAME_WEIGHT / 4))
            factor += math.log(_SAME_WEIGHT / 4 / _SPREAD)  # the new weight might have been any
        prior = _WRONG - (kind == "added") * math.log(len(self._index))  # any node may be the far end
        prior = _WRONG_DIRECTED if self._options.model.directed and kind == "opened" else prior
        probability = max(min(self._doubt(pair), float(expit(prior + factor))), CLEARS_BELOW)
        now, before = weight if present >= 0.5 else None, normal if abs(normal) > 0 else None
        for group in groups:
            share = probability / len(group)
            candidates = (
                Candidate(kind, c.key, c.source, c.target, c.branch, c.name, share, now, before)
                for c in group
            )
            yield tuple(candidates), probability

    def onset(self, pair: Pair) -> float:
        """When the readings first show the pair as it is now."""
        if pair not in self._measured:
            return float(self._readings.t[0])
        (present, weight, _), normal = self._link(pair), self._normal(pair)
        now = (weight if self._options.model.weighted else self._usual) * (present >= 0.5)
        before = self._usual if math.isnan(normal) else normal
        return float(self._readings.t[self._measured[pair].onset(now, before)])

    def _link(self, pair: Pair) -> Link:
        return self._learned.get(pair, (0.0, 0.0, 0.0))

    def _normal(self, pair: Pair) -> float:
        return sum(circuit.weight for circuit in self._expected.get(pair, []) if circuit.closed)

    def _doubt(self, pair: Pair) -> float:
        """The posterior's own probability that the pair is not as the model has it."""
        present, weight, sd = self._link(pair)
        if not any(circuit.closed for circuit in self._expected.get(pair, [])):
            return present
        if math.isnan(normal := self._normal(pair)):
            return 1 - present
        excess = abs(weight - normal) - _SAME_WEIGHT * abs(normal)
        return 1 - present + present * float(ndtr(excess / math.hypot(sd, 1e-9 * normal, 1e-300) - 3))

    def _measure(self) -> dict[Pair, Measured]:
        index, neighbours = self._index, defaultdict(set)
        for one, other in self._expected | self._learned:
            neighbours[index[one]].add(index[other])
            neighbours[index[other]].add(index[one])
        pairs = {(index[a], index[b]): (a, b) for a, b in self.suspects + self._sure[:_SAMPLED]}
        measured = measure(self._options, self._readings, neighbours, pairs)
        return {pair: measured[ends] for ends, pair in pairs.items()}

    def _usual_weight(self) -> tuple[float, float]:
        """The median weight of the links found, and the spread of its logarithm."""
        weights = np.abs([self._learned[pair][1] for pair in self._sure])
        if self._measured and len(weights) and not np.ptp(weights):
            # A game's links all count as 1, whatever the unit of payoff.
            sample = [self._measured[pair] for pair in self._sure[:_SAMPLED]]
            units = [link.weight[link.sd[:, 0].argmin(), 0] for link in sample if np.isfinite(link.sd).any()]
            return float(np.median(units)) if units else 0.0, _SAME_WEIGHT
        if not len(logs := np.log(weights[weights > 0])):
            return 0.0, _SPREAD
        return float(np.exp(np.median(logs))), max(float(logs.std()), _SPREAD)

    def _factor(self, pair: Pair, changed: tuple[float, float], normal: tuple[float, float]) -> float:
        """The log Bayes factor for a change, each side being a weight and its spread."""
        if not self._options.model.directed:
            return self._measured[pair].favours(changed, normal)
        # A directed model's links have no one form to test, so the posterior's own evidence must do.
        present, _, sd = self._link(pair)
        for_link = float(logit(present) - logit(np.clip(self._posterior.prior_probability, 1e-6, 0.5)))
        if changed[0]:
            return for_link
        if not (self._usual and sd > 0):
            return -math.inf
        too_faint = ndtr(math.log(_SEEN_Z * sd / self._usual) / self._spread)
        return -max(for_link, math.log(too_faint + 1e-4))
