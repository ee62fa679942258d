"""Which nodes' posteriors have moved enough to be published again."""

import math
from typing import Any

NodePosterior = dict[str, Any]

_PROBABILITY_STEP = 0.05
_SPREAD_RATIO = 0.25  # for noise and expected improvement
_IMPROVEMENT_STEP = 0.05  # edges


def has_moved(published: NodePosterior | None, now: NodePosterior, min_probability: float) -> bool:
    """Whether `now` differs from what was last published by more than the sampler's own jitter."""
    if published is None:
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
    return bool(
        abs(now - was) > _PROBABILITY_STEP
        or not math.isclose(before["weight"], after["weight"], rel_tol=0.01, abs_tol=after["weight_sd"])
    )
