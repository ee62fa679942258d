"""How the present network differs from the one that was learned, where the user has given no model."""

import math
from collections.abc import Iterable

from msgspec import Struct

from topowatch.posterior import Candidate, Finding, Posterior
from topowatch.tracking.estimator import Readings, Shift
from topowatch.tracking.ledger import CLEARS_BELOW, OPENS_AT

_SAME_WEIGHT = 0.05  # a link that comes back within this share of its weight is as it was

Pair = tuple[str, str]


class Departure(Struct):
    """A link that has shifted. Normal is whatever was learned, so no other needs remembering."""

    pair: Pair
    weight: float  # before its first shift; 0 if there was no link
    weight_sd: float
    since: float
    announced: bool = False


def departures(
    known: list[Departure], posterior: Posterior, shifts: Iterable[Shift], readings: Readings
) -> tuple[list[Departure], list[Finding]]:
    """The links that are still to be followed, and the findings about them."""
    nodes, index = readings.nodes, {node: at for at, node in enumerate(readings.nodes)}
    announced = {finding.candidates[0].circuit[:2]: finding for finding in readings.announced}
    # One that was announced, and is open no longer, has been acknowledged: it is normal as it now is.
    links = {one.pair: one for one in known if not one.announced or one.pair in announced}
    for pair, finding in announced.items():
        weight = finding.candidates[0].normal_weight or 0.0
        links.setdefault(pair, Departure(pair, weight, _SAME_WEIGHT * weight / 3, finding.since))
    for shift in shifts:
        pair = nodes[shift.source], nodes[shift.target]
        first = Departure(pair, shift.weight_before, shift.weight_before_sd, shift.since)
        links.setdefault(pair, first).since = shift.since
    followed, findings = [], []
    for pair, one in links.items():
        link = (
            posterior.link(index[pair[0]], index[pair[1]]) if index.keys() >= set(pair) else (0.0, 0.0, 0.0)
        )
        kinds = _kinds(one, *link)
        kind = announced[pair].candidates[0].kind if pair in announced else ""
        if not (stays := kinds.get(kind, 0.0) >= CLEARS_BELOW):
            kind = max(kinds, key=kinds.__getitem__)
        if (probability := kinds[kind]) >= CLEARS_BELOW:
            one.announced = stays or probability >= OPENS_AT
            weights = None if kind == "opened" else link[1], one.weight or None
            lead = Candidate(kind, (*pair, -1), *pair, None, None, probability, *weights)
            followed.append(one)
            findings.append(Finding((lead,), probability, one.since))
    return followed, findings


def _kinds(normal: Departure, probability: float, weight: float, weight_sd: float) -> dict[str, float]:
    if not normal.weight:
        return {"added": probability}
    excess = abs(weight - normal.weight) - _SAME_WEIGHT * abs(normal.weight)
    spread = math.hypot(weight_sd, normal.weight_sd, 1e-9 * normal.weight)
    # Three standard errors, so that a weight measured over the few frames since a reclosure raises nothing.
    differs = math.erfc((3 - excess / spread) / math.sqrt(2)) / 2
    return {"opened": 1 - probability, "altered": probability * differs}
