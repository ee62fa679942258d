"""The grid as it is believed to be, in the form that the tracker publishes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.grid.circuits import Grid
from topowatch.grid.groups import BELIEVED, Group, Option, status_of
from topowatch.grid.islands import connections
from topowatch.posterior import Candidate, Caveat, Finding, Posterior, Suspect

_MODEL_ERROR = 0.02
_UNSEEN = 0.99  # how far the model alone is trusted
_SEEN = 0.9999


def belief(
    grid: Grid,
    groups: Sequence[Group],
    observed: Bools,
    noise_sd: Floats,
    improvement: Floats,
    suspects: list[Suspect],
    warnings: list[Caveat],
) -> Posterior:
    network, wiring, nodes = grid.network, grid.wiring, grid.network.nodes
    status, in_service = status_of(grid, groups), grid.as_modelled != 0
    observed = np.pad(observed, (0, grid.branches - len(observed)))
    low, high = np.minimum(wiring.source, wiring.target), np.maximum(wiring.source, wiring.target)
    pairs, pair_of = np.unique(low * grid.buses + high, return_inverse=True)

    trust = np.where(observed, _SEEN, _UNSEEN)
    switched = np.zeros(grid.branches)
    for option in (option for group in groups for option in group.options):
        switched[option.branch] += option.probability * ((option.share != 0) != in_service[option.branch])
        observed[option.branch] = True
    kept = np.minimum(trust, np.maximum(1 - switched, 0))
    closed = np.where(in_service, kept, 1 - kept)
    probability = 1 - np.exp(np.bincount(pair_of, np.log(np.maximum(1 - closed, 1e-300))))
    for group in groups:
        # If one of two parallel circuits is open, the other is not.
        pair = {int(pair_of[option.branch]) for option in group.options}
        if len(pair) == 1 and len({option.branch for option in group.options}) > 1:
            probability[pair.pop()] = _SEEN

    admittance = grid.series * status
    whole = np.abs(np.bincount(pair_of, admittance.real) + 1j * np.bincount(pair_of, admittance.imag))
    weight = np.where(whole > 0, whole, np.bincount(pair_of, np.abs(grid.series)))
    details: list[dict[str, Any]] = [{"circuits": []} for _ in pairs]
    for pair, branch, chance, seen in zip(
        pair_of.tolist(), grid.branch_ids, closed.tolist(), observed.tolist(), strict=True
    ):
        details[pair]["circuits"].append({"branch": branch, "probability": chance, "observed": seen})
    return Posterior(
        pairs // grid.buses,
        pairs % grid.buses,
        probability,
        weight,
        _MODEL_ERROR * weight,
        0.0,
        noise_sd,
        improvement,
        warnings=warnings + _doubts(grid, groups),
        link_details=details,
        node_details=[{"name": name} if name else {} for name in network.node_names],
        findings=[
            Finding(tuple(_candidate(grid, o) for o in g.options), g.probability, g.since) for g in groups
        ],
        suspects=suspects,
        unobservable=[
            {
                "source": nodes[wiring.source[branch]],
                "target": nodes[wiring.target[branch]],
                "branch": network.branches[branch],
            }
            for branch in np.flatnonzero(~observed[: grid.modelled]).tolist()
        ],
        islands=_islands(grid, status != 0),
    )


def _candidate(grid: Grid, option: Option) -> Candidate:
    branch, nodes, modelled = option.branch, grid.network.nodes, option.branch < grid.modelled
    normal = float(abs(grid.series[branch] * grid.as_modelled[branch]))
    return Candidate(
        "opened" if option.share == 0 else "altered" if normal else "closed" if modelled else "added",
        grid.circuits[branch],
        nodes[grid.wiring.source[branch]],
        nodes[grid.wiring.target[branch]],
        grid.branch_ids[branch],
        grid.network.branch_names[branch] if modelled else None,
        option.probability,
        float(abs(grid.series[branch] * option.share)) or None,
        normal or None,
    )


def _islands(grid: Grid, closed: Bools) -> list[list[str]]:
    island = connections(grid.wiring.source, grid.wiring.target, closed, np.zeros(grid.buses, bool)).island
    found: dict[int, list[str]] = {}
    for bus in np.flatnonzero(island).tolist():
        found.setdefault(island[bus], []).append(grid.network.nodes[bus])
    return list(found.values())


def _doubts(grid: Grid, groups: Sequence[Group]) -> list[Caveat]:
    leads = [_candidate(grid, group.options[0]) for group in groups if group.probability < BELIEVED]
    return [
        Caveat(
            code="ambiguous",
            message=f"the branch from {lead.source} to {lead.target} may have been {lead.kind}, but another "
            "cause, such as a change in load, explains the data as well; read a bus in measure_next",
        )
        for lead in leads
    ]
