"""The nodes' fits as one posterior."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from topowatch.arrays import Bools, Ints
from topowatch.narx.dynamics import Dynamics
from topowatch.narx.selection.draft import FEWEST_ROWS
from topowatch.narx.selection.fit import NodePosterior
from topowatch.narx.selection.identification import Identification
from topowatch.options import MAX_LAGS, Options
from topowatch.posterior import Caveat, Posterior

_UNEVEN = 0.2  # the share of steps that may be gaps before it is worth saying


@dataclass(frozen=True, eq=False)
class _Details:
    """Each pair's sign and terms. They are written out when asked for, since few of the pairs ever are."""

    nodes: list[str]
    fits: Mapping[int, NodePosterior]
    source: Ints
    target: Ints

    def __getitem__(self, pair: int) -> dict[str, Any]:
        source, fit = int(self.source[pair]), self.fits.get(int(self.target[pair]))
        if fit is None or source >= len(fit.probability) or not (terms := fit.effects.terms[source]):
            return {"sign": 0, "terms": []}
        names = [["x" if node == source else self.nodes[node] for node in term.sources] for term, _ in terms]
        return {
            "sign": int(fit.effects.sign[source]),
            "terms": [
                {"function": term.text(*named), "lag": term.lag, "coefficient": weight}
                for (term, weight), named in zip(terms, names, strict=True)
            ],
        }


def summarise(
    problem: Identification, nodes: list[str], fits: Mapping[int, NodePosterior], options: Options
) -> Posterior:
    record, count, prior = problem.record, len(nodes), 1 / (1 + float(np.exp(problem.link_cost)))
    moves = np.ptp(record.filled, axis=1) > 0
    values, noise = np.zeros((4, count, count)), np.full(count, np.nan)
    probability, weight, weight_sd, sign = values
    probability[:] = prior
    for node, fit in fits.items():
        values[:, : len(fit.probability), node] = fit.probability, *fit.effects[:3]
        noise[node] = fit.equation.noise_sd
    probability[~moves] = prior  # nothing can be learned of a source that never moves
    values[:, ~problem.drivers] = values[:, :, problem.inputs] = 0.0
    source, target = np.nonzero(~np.eye(count, dtype=bool))
    equations = {node: fit.equation for node, fit in sorted(fits.items())}
    recent = record.values[:, -1 - min(int(record.depth[-1]), MAX_LAGS) :].T.copy()
    return Posterior(
        source,
        target,
        probability[source, target],
        weight[source, target],
        weight_sd[source, target],
        prior,
        noise,
        np.zeros(count),
        warnings=list(_caveats(problem, nodes, fits, moves, options)),
        link_details=_Details(nodes, fits, source, target),
        node_details=[
            {"equation": equations[node].text(node, nodes) if node in equations else None}
            for node in range(count)
        ],
        dynamics=Dynamics(
            nodes, equations, record.own, recent, record.filled[:, -1].copy(), sign[source, target]
        ),
    )


def _caveats(
    problem: Identification,
    nodes: Sequence[str],
    fits: Mapping[int, NodePosterior],
    moves: Bools,
    options: Options,
) -> Iterator[Caveat]:
    record = problem.record
    if absent := [node for node in (*options.inputs, *options.sources) if node not in nodes]:
        message = f"{reprlib.repr(absent)}, named in inputs or sources, have not reported; check the ids"
        yield {"code": "unknown_node", "message": message}
    targets = np.setdiff1d(np.arange(len(nodes)), problem.inputs).tolist()
    still = [nodes[node] for node in targets if not moves[node] and record.known[node].sum() > FEWEST_ROWS]
    if still:
        yield {
            "code": "constant",
            "message": f"{reprlib.repr(still)} never vary, so their links cannot be told",
        }
    if short := [nodes[node] for node in targets if node not in fits and nodes[node] not in still]:
        message = (
            f"{reprlib.repr(short)} have no equation yet; each needs {FEWEST_ROWS} frames that follow another"
        )
        yield {"code": "few_frames", "message": message}
    gaps, steps = int((record.depth == 0).sum()) - len(record.spans), len(record) - len(record.spans)
    if gaps > _UNEVEN * steps:
        message = f"{gaps} of {steps} steps in time are longer than the rest, and are left out; sample evenly"
        yield {"code": "uneven_steps", "message": message}
