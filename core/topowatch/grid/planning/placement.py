"""Where another sensor would bring the most circuits into view, or guard the most against a false device."""

from typing import Any

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.grid.hypotheses.devices import FalseDevice
from topowatch.grid.hypotheses.hypothesis import View
from topowatch.grid.monitoring.observability import NewSensors, observed, told_apart
from topowatch.grid.priors import LOG_ODDS

_SITES = 10
_WORK = 5_000_000  # buses times branches; past this, a sample of the branches stands for all
_ROUNDS = 40  # with more devices than this, those that lie far apart are left out together
_APART = 3  # branches


def best_sites(view: View) -> list[dict[str, Any]]:
    unseen = _sample(view, ~observed(view), 1)
    sites = _greedy(view, unseen, _separation(view, unseen), NewSensors(view).outage_separation(unseen))
    return [{"node": node, "reveals": branches} for node, branches in sites]


def hideable(view: View) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The circuits that only one device shows to be closed, and the sites that would add a second witness."""
    case, network, seen = view.case, view.case.grid.network, observed(view)
    witness: dict[int, int] = {}
    branches: list[Ints] = [np.empty(0, np.int64)]
    separation: list[Floats] = [np.empty(0)]
    added: list[Floats] = [np.empty((0, case.grid.buses))]
    for devices in (rounds := _rounds(view)):
        without = view.of(view.support.union(map(FalseDevice, devices)))
        lost = seen & ~observed(without) & view.problem.model.closed
        lost[list(witness)] = False
        nearest = _nearest(view, devices)[view.fit.topology.ends]
        witness |= {
            branch: int(nearest[branch].max())
            for branch in np.flatnonzero(lost[: len(network.branches)]).tolist()
        }
        branches.append(_sample(view, lost, len(rounds)))
        separation.append(_separation(without, branches[-1]))
        added.append(
            np.where(NewSensors(view).unread, NewSensors(without).outage_separation(branches[-1]), 0)
        )
    circuits = [
        {
            "branch": network.branches[branch],
            "source": network.nodes[network.source[branch]],
            "target": network.nodes[network.target[branch]],
            "device": case.channels.devices[device],
        }
        for branch, device in sorted(witness.items())
    ]
    sites = _greedy(view, np.concatenate(branches), np.concatenate(separation), np.concatenate(added))
    return circuits, [{"node": node, "protects": protected} for node, protected in sites]


def _sample(view: View, among: Bools, parts: int) -> Ints:
    grid = view.case.grid
    branches = np.flatnonzero((among & view.problem.model.closed)[: grid.modelled_branches])
    return branches[:: len(branches) * grid.buses * parts // _WORK + 1]


def _separation(view: View, branches: Ints) -> Floats:
    return np.maximum(-2 * view.switching_gain[branches], 0)


def _greedy(view: View, branches: Ints, separation: Floats, added: Floats) -> list[tuple[str, list[str]]]:
    """Sites are chosen one after another. What two new sensors tell is taken to add up."""
    network, sites = view.case.grid.network, list[tuple[str, list[str]]]()
    added = added[:, : len(network.nodes)].astype(np.float32)
    while len(branches) and len(sites) < _SITES:
        gain = (told_apart(separation[:, None] + added) - told_apart(separation)[:, None]).sum(axis=0)
        if gain[bus := int(gain.argmax())] < 0.2:
            break
        separation, added[:, bus] = separation + added[:, bus], 0
        seen = separation > -2 * LOG_ODDS.observed
        sites.append((network.nodes[bus], [network.branches[branch] for branch in branches[seen].tolist()]))
        branches, separation, added = branches[~seen], separation[~seen], added[~seen]
    return sites


def _rounds(view: View) -> list[list[int]]:
    case = view.case
    devices = np.unique(case.device[case.cells > 0]).tolist()
    if len(devices) <= _ROUNDS:
        return [[device] for device in devices]
    rounds: list[tuple[list[int], set[int]]] = []
    for device in devices:
        own = set(FalseDevice(device).buses(case))
        reach = view.fit.topology.around(own, _APART - 1)
        if (free := next((one for one in rounds if not one[1] & own), None)) is None:
            rounds.append(free := ([], set()))
        free[0].append(device)
        free[1].update(reach)
    return [members for members, _ in rounds]


def _nearest(view: View, devices: list[int]) -> Ints:
    """Per bus: which of these devices is the fewest branches away."""
    ends, nearest = view.fit.topology.ends, np.full(view.case.grid.buses, -1)
    for device in devices:
        nearest[list(FalseDevice(device).buses(view.case))] = device
    while len(edge := ends[(nearest[ends] < 0).sum(axis=1) == 1]):
        nearest[edge] = nearest[edge].max(axis=1, keepdims=True)
    return nearest
