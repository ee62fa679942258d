"""Why the data cannot identify the links, where it cannot."""

from collections.abc import Iterator, Sequence

import numpy as np

from topowatch.arrays import Floats
from topowatch.pairwise.fit import Fit
from topowatch.pairwise.search import frames_needed
from topowatch.posterior import Caveat


def caveats(fit: Fit, states: Floats, nodes: Sequence[str]) -> Iterator[Caveat]:
    problem, observed = fit.problem, fit.problem.observed
    needed, frames = frames_needed(len(nodes)), observed.seen.shape[1]
    if frames + problem.archive.responses.max(initial=0) < 0.5 * needed:
        message = f"{frames} frames are too few to be sure of the links among {len(nodes)} nodes; about {needed} are needed"
        yield Caveat(code="few_frames", message=message)
    if problem.variety < min(0.1 * needed, 0.25 * frames, 0.25 * len(nodes)) and frames > 1:
        message = "the states hardly vary, or all vary together, so one neighbour cannot be told from another"
        yield Caveat(code="constant_states", message=message)
    elif frames >= 0.5 * needed and (groups := _alike(states)):
        listed = "; ".join(" and ".join(repr(nodes[node]) for node in group[:3]) for group in groups[:3])
        message = (
            f"some nodes always act alike ({listed}), so only their own responses can tell their links apart"
        )
        yield Caveat(code="alike_nodes", message=message)
    if (hidden := fit.hidden_links.sum() / 2) >= 1:
        count = np.count_nonzero(~problem.informed)
        message = (
            f"{count} nodes have too few responses, and about {hidden:.0f} links among them are not yet found"
        )
        yield Caveat(code="few_responses", message=message)
    counts, response = problem.counts[problem.informed], observed.response[problem.informed]
    spread = np.einsum("nt,nt->", response, response) - (response.sum(axis=1) ** 2 / counts.clip(1)).sum()
    if counts @ fit.noise[problem.informed] > 0.6 * spread > 0:
        message = "links explain little of the responses; they are very noisy, or the model or its fields do not fit"
        yield Caveat(code="poor_fit", message=message)
    if fit.disputed:
        message = (
            f"independent chains disagree on {fit.disputed} pairs, whose probabilities are their average"
        )
        yield Caveat(code="chains_disagree", message=message)


def _alike(states: Floats) -> list[list[int]]:
    groups: dict[bytes, list[int]] = {}
    for node in np.flatnonzero(~np.isnan(states).all(axis=(0, 2))).tolist():
        groups.setdefault(states[:, node].tobytes(), []).append(node)
    return [group for group in groups.values() if len(group) > 1]
