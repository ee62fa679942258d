"""What the user should know about an answer: what was allowed for, and what cannot be told."""

import reprlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from topowatch.arrays import Bools
from topowatch.narx.confounding.adjustment import SharedCause
from topowatch.narx.refit import Node
from topowatch.narx.selection.draft import FEWEST_ROWS
from topowatch.narx.selection.identification import Identification
from topowatch.options import Options
from topowatch.posterior import Caveat

_CAUSES = {
    "levels": "have a level of their own in each series or batch",
    "course": "follow the same mean course in every replicate",
    "trend": "follow a slow trend",
    "cycle": "follow a cycle with a period of {period:.4g}",
    "hidden_factor": "share a hidden factor, such as a driver that is not measured",
}


def caveats(
    problem: Identification, ids: Sequence[str], nodes: Mapping[int, Node], wild: Bools, options: Options
) -> Iterator[Caveat]:
    record = problem.record

    def about(code: str, places: Iterable[int], text: str) -> Iterator[Caveat]:
        if named := [ids[place] for place in places]:
            yield {"code": code, "message": f"{reprlib.repr(named)} {text}", "nodes": named}

    named = (*options.inputs, *options.sources, *(end for link in options.prior for end in link[:2]))
    if absent := [node for node in dict.fromkeys(named) if node not in ids]:
        message = (
            f"{reprlib.repr(absent)}, named in inputs, sources or prior, have not reported; check the ids"
        )
        yield {"code": "unknown_node", "message": message, "nodes": absent}
    targets = np.setdiff1d(np.arange(len(ids)), problem.inputs).tolist()
    still = [k for k in targets if not np.ptp(record.filled[k]) and record.known[k].sum() > FEWEST_ROWS]
    yield from about("constant", still, "never vary, so their links cannot be told")
    fits = {target: node.fit for target, node in sorted(nodes.items()) if node.fit}
    yield from about(
        "few_frames",
        (target for target in targets if target not in fits and target not in still),
        f"have no equation yet; each needs {FEWEST_ROWS} frames that follow another, and are not held",
    )
    if record.uneven:
        message = (
            "the steps in time are uneven. Each is taken at its own length, "
            f"and the equations are for a step of {record.period:.4g}"
        )
        yield {"code": "uneven_steps", "message": message}
    yield from about(
        "wild_values",
        np.flatnonzero(wild.any(axis=1)),
        f"have {wild.sum():,} wild values, such as glitches or sentinels, the first at "
        f"t={record.t[wild.any(axis=0).argmax()]:.15g}; they count as missing",
    )
    sharing: dict[SharedCause, list[int]] = defaultdict(list)
    for target in fits:
        for cause in nodes[target].causes:
            sharing[cause].append(target)
    for cause, places in sharing.items():
        text = _CAUSES[cause.kind].format(period=cause.period)
        yield from about(cause.kind, places, f"{text}. Links are judged on what that leaves unexplained")
    yield from about(
        "same_frame",
        (target for target, fit in fits.items() if fit.together is not None and fit.together.max() >= 0.9),
        "move together within a frame, through effects faster than the sampling or a hidden cause. Links "
        "that this could explain have a low probability; sample faster, or perturb one of the nodes",
    )
