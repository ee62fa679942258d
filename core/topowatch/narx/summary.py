"""The nodes' fits as one posterior."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from topowatch.arrays import Bools, Ints
from topowatch.narx.caveats import caveats
from topowatch.narx.dynamics import Dynamics
from topowatch.narx.improvement import perturbation_improvement
from topowatch.narx.refit import Node
from topowatch.narx.selection.fit import NodePosterior
from topowatch.narx.selection.identification import Identification
from topowatch.options import MAX_LAGS, Options
from topowatch.posterior import Posterior

_LISTED = 0.05  # the least probability of a pair in same_frame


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
    problem: Identification, ids: list[str], nodes: Mapping[int, Node], wild: Bools, options: Options
) -> Posterior:
    record, count, usual = problem.record, len(ids), 1 / (1 + float(np.exp(problem.link_cost)))
    fits = {target: node.fit for target, node in sorted(nodes.items()) if node.fit}
    values, noise = np.zeros((5, count, count)), np.full(count, np.nan)
    probability, weight, weight_sd, sign, together = values
    probability[:] = prior = np.nan_to_num(problem.prior, nan=usual)
    for node, fit in fits.items():
        values[:4, : len(fit.probability), node] = fit.probability, *fit.effects[:3]
        together[: len(fit.probability), node] = 0.0 if fit.together is None else fit.together
        noise[node] = fit.equation.noise_sd
    # Nothing can be learned of a source that never moves, or of a link that the user is sure about.
    np.copyto(probability, prior, where=(np.ptp(record.filled, axis=1) == 0)[:, None] | (prior % 1 == 0))
    values[:4, ~problem.drivers] = values[:4, :, problem.inputs] = 0.0
    source, target = np.nonzero(~np.eye(count, dtype=bool))
    equations = {node: fit.equation for node, fit in fits.items()}
    recent = record.values[:, -1 - min(int(record.depth[-1]), 2 * MAX_LAGS) :].T.copy()
    dynamics = Dynamics(ids, equations, record.own, recent, record.filled[:, -1].copy(), sign[source, target])
    texts, pairs = dynamics.texts, np.argwhere(np.triu(together) >= _LISTED).tolist()
    return Posterior(
        source,
        target,
        probability[source, target],
        weight[source, target],
        weight_sd[source, target],
        usual,
        noise,
        perturbation_improvement(record, equations, probability, weight),
        warnings=list(caveats(problem, ids, nodes, wild, options)),
        link_details=_Details(ids, fits, source, target),
        node_details=[
            {
                "equation": texts.get(name),
                "shared_causes": list(dict.fromkeys(cause.kind for cause in nodes.get(node, Node()).causes)),
            }
            for node, name in enumerate(ids)
        ],
        same_frame=[
            {"source": ids[one], "target": ids[other], "probability": float(together[one, other])}
            for one, other in pairs
        ],
        dynamics=dynamics,
    )
