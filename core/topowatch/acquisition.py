"""Expected improvement, and the strategies that choose whom to ask."""

from collections.abc import Callable

import numpy as np
import scipy

from topowatch.arrays import Floats, Ints
from topowatch.errors import InputError
from topowatch.options import Options
from topowatch.posterior import Posterior

WORTH_ASKING = 0.25  # wrong edges that a reply must be expected to put right

# Puts the askable nodes in order, best first.
Strategy = Callable[[Posterior, Ints, np.random.Generator], Ints]
# Each node's residual norm over all of its responses, asked for or not, and the spread of that norm.
Oracle = Callable[[Posterior], tuple[Floats, Floats]]


def gaussian_improvement(mean: Floats, spread: Floats) -> Floats:
    """The mean of max(0, x) for normal x: eq. 14 of Wan et al."""
    z = np.clip(mean / np.maximum(spread, 1e-150), -40, 40)
    improvement: Floats = mean * scipy.special.ndtr(z) + spread * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return improvement


def decision_improvement(probability: Floats, separation: Floats) -> Floats:
    """The fall in the chance of a wrong yes-or-no call, from data with means `separation` sd apart."""
    probability = np.clip(probability, 1e-12, 1 - 1e-12)
    lean, half = scipy.special.logit(probability) / np.maximum(separation, 1e-9), separation / 2
    wrong_after = probability * scipy.special.ndtr(-half - lean) + (1 - probability) * scipy.special.ndtr(
        -half + lean
    )
    improvement: Floats = np.maximum(np.minimum(probability, 1 - probability) - wrong_after, 0)
    return improvement


def strategy_for(options: Options, oracle: Oracle | None = None) -> Strategy:
    if options.strategy != "paper":
        return _at_random if options.strategy == "random" else _by_improvement
    if oracle is None:
        raise InputError(
            "strategy 'paper' reads every node's responses, so it needs a full recording; use 'ei'"
        )

    def as_in_the_paper(posterior: Posterior, askable: Ints, rng: np.random.Generator) -> Ints:
        norm, spread = oracle(posterior)
        asked = np.delete(norm, askable)
        # The paper starts from the largest response.
        score = gaussian_improvement(norm - asked.min(), spread) if len(asked) else norm
        return askable[np.argsort(-score[askable], kind="stable")]

    return as_in_the_paper


def _by_improvement(posterior: Posterior, askable: Ints, rng: np.random.Generator) -> Ints:
    shuffled = rng.permutation(askable)  # ties must not follow the order of the ids
    return shuffled[np.argsort(-posterior.improvement[shuffled], kind="stable")]


def _at_random(posterior: Posterior, askable: Ints, rng: np.random.Generator) -> Ints:
    return rng.permutation(askable)
