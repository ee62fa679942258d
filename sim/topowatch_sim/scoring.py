"""How far an answer is from the truth."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch_sim.networks import Network

LARGEST_GROUP = 3  # a change that offers more candidates than this names none of them
UNCERTAIN = (0.05, 0.95)  # calibration is judged on the pairs in between


class Mistakes(NamedTuple):
    missed: int
    false: int


class Reliability(NamedTuple):
    """One entry for each bin of probability that holds any pairs."""

    stated: Floats  # the mean probability given
    observed: Floats  # the share that is real
    pairs: Floats

    @property
    def error(self) -> float:
        """The mean gap between stated and observed, weighted by count; NaN with no pairs."""
        if not len(self.pairs):
            return float("nan")
        return float(np.average(np.abs(self.stated - self.observed), weights=self.pairs))


def mistakes(edges: Iterable[Mapping[str, Any]], truth: Network) -> Mistakes:
    """`edges` are in the estimate's form: `estimate.edges`, or the "edges" of its JSON."""
    found, real = {frozenset((edge["source"], edge["target"])) for edge in edges}, truth.edges
    return Mistakes(len(real - found), len(found - real))


def wrong_edges(edges: Iterable[Mapping[str, Any]], truth: Network) -> int:
    """Missed plus false."""
    return sum(mistakes(edges, truth))


def claim_for(change: Mapping[str, Any], claims: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
    """The published change that names a true one, alone or in a small group."""
    for claim in claims:
        group = [claim, *claim.get("alternatives", [])]
        if len(group) <= LARGEST_GROUP and any(_same_change(change, one) for one in group):
            return claim
    return None


def _same_change(true: Mapping[str, Any], named: Mapping[str, Any]) -> bool:
    if true.get("branch") is not None:
        return bool(named.get("branch") == true["branch"] and named["kind"] == true["kind"])
    # With no model, a new link is called closed or added.
    kinds = {true["kind"], named["kind"]}
    ends = {true["source"], true["target"]} == {named["source"], named["target"]}
    return ends and (len(kinds) == 1 or kinds == {"closed", "added"})


def discrepancy(estimated: Floats | Bools, true: Floats | Bools) -> float:
    """The relative error in the Frobenius norm (Wan et al. 2024, eq. 16 to 18).

    It is Error_A for adjacency matrices, Error_Y for responses and Error_m for weight matrices.
    """
    reference = true.astype(float)
    return float(np.linalg.norm(estimated - reference) / np.linalg.norm(reference))


def reliability(probability: Floats, real: Bools, bins: int = 5) -> Reliability:
    """Sort the uncertain pairs into bins of equal width."""
    pairs, stated, observed = (
        np.histogram(probability, bins, UNCERTAIN, weights=weights)[0]
        for weights in (np.ones(len(real)), probability, real.astype(float))
    )
    held = pairs > 0
    return Reliability(stated[held] / pairs[held], observed[held] / pairs[held], pairs[held])


def share_real(probability: Floats, real: Bools, least: float = 0.9) -> float:
    """The share of the pairs given `least` or more that are real; NaN if there are none."""
    confident = real[probability >= least]
    return float(confident.mean()) if len(confident) else float("nan")
