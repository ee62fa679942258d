"""Which nodes' posteriors have moved enough to be published again."""

import math
from dataclasses import fields
from typing import Any, NamedTuple

import msgspec

from topowatch.estimate import Estimate
from topowatch.posterior import Posterior

NodePosterior = dict[str, Any]

_PROBABILITY_STEP = 0.05
_SPREAD_RATIO = 0.25  # for noise and expected improvement
_IMPROVEMENT_STEP = 0.05  # edges


class Posteriors(NamedTuple):
    moved: dict[str, bytes]  # empty for a node that is gone, which clears its retained topic


class PublishedPosteriors:
    def __init__(self) -> None:
        self._rows: dict[str, NodePosterior] = {}
        self._source: Posterior | None = None

    def may_differ_from(self, estimate: Estimate) -> bool:
        return not same_links(estimate.posterior, self._source)

    def update(self, estimate: Estimate) -> Posteriors:
        self._source, rows, least = estimate.posterior, estimate.node_posteriors(), estimate.min_probability
        moved = {node: row for node, row in rows.items() if has_moved(self._rows.get(node), row, least)}
        gone = dict.fromkeys(self._rows.keys() - rows.keys(), b"")
        self._rows = {node: moved.get(node) or self._rows[node] for node in rows}
        return Posteriors({node: msgspec.json.encode(row) for node, row in moved.items()} | gone)


def same_links(one: Posterior, other: Posterior | None) -> bool:
    """Whether they differ at most in the operating point, which a quiet grid renews with every frame."""
    if other is None:
        return False
    parts = (
        (getattr(one, f.name), getattr(other, f.name)) for f in fields(one) if f.name != "operating_point"
    )
    return all(ours is theirs or (isinstance(ours, list) and ours == theirs) for ours, theirs in parts)


def has_moved(published: NodePosterior | None, now: NodePosterior, min_probability: float) -> bool:
    """Whether `now` differs from what was last published by more than the sampler's own jitter."""
    if published is None or (published["t"] is None) != (now["t"] is None):
        return True
    before, after = (
        {(link["source"], link["target"]): link for link in row["links"]} for row in (published, now)
    )
    gains = published["expected_improvement"], now["expected_improvement"]
    return (
        not math.isclose(published["noise_sd"] or 0, now["noise_sd"] or 0, rel_tol=_SPREAD_RATIO)
        or not math.isclose(*gains, rel_tol=_SPREAD_RATIO, abs_tol=_IMPROVEMENT_STEP)
        or any(
            _link_moved(before.get(pair), after.get(pair), min_probability) for pair in before.keys() | after
        )
    )


def _link_moved(before: dict[str, Any] | None, after: dict[str, Any] | None, min_probability: float) -> bool:
    was, now = (link["probability"] if link else 0.0 for link in (before, after))
    if (was >= min_probability) != (now >= min_probability):
        return True
    if before is None or after is None:  # a faint link comes and goes at the edge of the list
        return max(was, now) > 2 * _PROBABILITY_STEP
    same_weight = math.isclose(before["weight"], after["weight"], rel_tol=0.01, abs_tol=after["weight_sd"])
    return not same_weight or _says_otherwise(before, after)


def _says_otherwise(before: Any, after: Any, key: str = "") -> bool:
    """Whether a probability has moved, or anything that is no measurement differs, at any depth."""
    if before == after:
        return False
    if isinstance(before, float) and isinstance(after, float):
        return key == "probability" and abs(after - before) > _PROBABILITY_STEP
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        return any(_says_otherwise(before[name], after[name], name) for name in before)
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return any(map(_says_otherwise, before, after))
    return True
