"""Why the data cannot identify the links, where it cannot."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.pairwise.dataset import frames_needed
from topowatch.pairwise.engines.incidence import pair_ends
from topowatch.pairwise.fit import GraphFit
from topowatch.posterior import Caveat
from topowatch.text import first_few

_ODD = 25.0  # times the usual noise variance
_FAINT_Z = 4.0  # the standard errors at which a link is as often missed as found


def caveats(
    fit: GraphFit, probability: Floats, locked: Ints, shadows: Bools, states: Floats, nodes: Sequence[str]
) -> Iterator[Caveat]:
    dataset, links = fit.dataset, float(fit.probability.sum())
    brief, phases_only = dataset.brief, dataset.observed.from_phases
    if brief:
        yield few_frames(dataset.span, len(nodes))
    if len(apart := _out_of_step(dataset.observed.kernel.known)):
        yield Caveat(
            code="unaligned_nodes",
            message=f"the times of {_some(nodes, apart)} are over a quarter of a frame from the others', so "
            "they make frames of their own, and links there may be missed; set the clocks",
        )
    if len(locked) and not brief:
        yield Caveat(
            code="locked_phases",
            message=f"the phases of {_some(nodes, locked)} are locked to one another's, so the data "
            "cannot tell all of their links; record them while they are disturbed, or before they lock",
            nodes=[nodes[node] for node in locked],
        )
    if dataset.monotonous:
        yield Caveat(
            code="constant_states",
            message="the states hardly vary, or all vary together, so no neighbour can be told from another "
            "and these frames were not used",
        )
        return
    if not brief and len(
        dark := np.flatnonzero(~dataset.observed.kernel.known[:, -dataset.needed // 2 :].any(axis=1))
    ):
        yield Caveat(
            code="missing_states",
            message=f"no live state has come lately from {_some(nodes, dark)}, "
            "so links and changes there may be missed",
        )
    if not brief and (groups := _alike(states)):
        listed = "; ".join(" and ".join(repr(nodes[node]) for node in group[:3]) for group in groups[:3])
        yield Caveat(
            code="alike_nodes",
            message=f"some nodes always act alike ({listed}), so only their own responses "
            "tell their links apart",
        )
    if (unseen := fit.unseen_links.sum() / 2) >= 1 + 0.01 * links:
        yield Caveat(
            code="few_responses",
            message=f"{np.count_nonzero(~dataset.informed)} nodes have too few responses, "
            f"and about {unseen:.0f} links among them are not yet found",
        )
    counts, response = dataset.counts[dataset.informed], dataset.observed.response[dataset.informed]
    spread = np.einsum("nt,nt->", response, response) - (response.sum(axis=1) ** 2 / counts.clip(1)).sum()
    shadowed = [np.unique(pair_ends(fit.keys[shadows]))] if shadows.any() else []
    for neighbours in (*(hidden.neighbours for hidden in fit.hidden), *shadowed):
        yield Caveat(
            code="hidden_node",
            message=f"a node that is absent from the data seems to be linked to "
            f"{_some(nodes, neighbours)}; links among them are judged with that allowed for, "
            "but add its readings if you can",
            nodes=[nodes[node] for node in neighbours],
        )
    if phases_only and not brief and not (probability > 0.9).any():
        yield Caveat(
            code="few_responses",
            message="there is no p_pu, and the phases alone do not move like those of coupled oscillators; "
            "give p_pu, or sample the phases faster or for longer",
        )
    elif counts @ fit.noise[dataset.informed] > 0.6 * spread > 0 and not phases_only:
        yield Caveat(
            code="poor_fit",
            message="links explain little of the responses: they are very noisy, "
            "or the model does not fit them",
        )
    elif not brief and links >= 1 and not dataset.observed.kernel.equal_weights:
        energy = 2 * dataset.responses_per_node * dataset.observed.kernel.variance
        if (faint := _FAINT_Z * math.sqrt(fit.usual_noise / max(energy, 1e-300))) > 0.35 * fit.median_weight:
            yield Caveat(
                code="faint_links",
                message=f"at this noise, links lighter than about {faint:.2g} may be missed; "
                "more frames would show them",
            )
    odd = (
        dataset.informed
        & (dataset.counts > 0)
        & (fit.noise > _ODD * fit.usual_noise + (0.01 * dataset.scale) ** 2)
    )
    odd[np.concatenate(pair_ends(fit.keys[(fit.probability > 0.9) & (probability < 0.1) & ~shadows]))] = True
    if not brief and odd.any():
        loudest = np.flatnonzero(odd)[np.argsort(-fit.noise[odd])]
        yield Caveat(
            code="unexplained_nodes",
            message=f"links do not account for the responses of {_some(nodes, loudest)}, so distrust those "
            "nearby; a sensor may be failing, or a neighbour absent from the data",
        )
    if fit.disputed:
        yield Caveat(
            code="chains_disagree",
            message=f"independent chains disagree on {fit.disputed} pairs, "
            "whose probabilities are their average",
        )


def few_frames(frames: float, nodes: int) -> Caveat:
    return Caveat(
        code="few_frames",
        message=f"{frames:.0f} frames are too few to be sure of the links among {nodes} "
        f"nodes, or to tell whether they changed; give {frames_needed(nodes)} or more",
    )


def _some(nodes: Sequence[str], chosen: Ints) -> str:
    return first_few(nodes[node] for node in chosen)


def _out_of_step(known: Bools) -> Ints:
    """The nodes that keep reporting between the frames that the others share."""
    crowd = known.sum(axis=0)
    shared = np.flatnonzero(2 * crowd > crowd.max(initial=0))
    if len(shared) < 8:
        return shared[:0]
    during = slice(shared[0], shared[-1] + 1)
    between = known[:, during].sum(axis=1) - (with_others := known[:, shared].sum(axis=1))
    return np.flatnonzero((between >= 8) & (between > 9 * with_others))


def _alike(states: Floats) -> list[list[int]]:
    groups: dict[bytes, list[int]] = {}
    for node in np.flatnonzero(~np.isnan(states).all(axis=(0, 2))).tolist():
        groups.setdefault(states[:, node].tobytes(), []).append(node)
    return [group for group in groups.values() if len(group) > 1]
