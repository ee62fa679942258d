"""Where another sensor would bring the most branches into view."""

from typing import TypedDict

import numpy as np

from topowatch.grid.improvement import outage_separation, told_apart
from topowatch.grid.inquiry import SEEN, Inquiry

_SITES = 10
_CHUNK = 100  # branches
_WORK = 20_000_000  # buses x branches; past this, a sample of the branches stands for all


class Site(TypedDict):
    node: str
    reveals: list[str]  # the branches that it brings into view, after the sites before it


def best_sites(inquiry: Inquiry) -> list[Site]:
    """Chosen one after another. What two new sensors tell is taken to add up."""
    grid = inquiry.grid
    unseen = np.flatnonzero(~inquiry.observed() & (inquiry.scorer.status(inquiry.best) != 0))
    unseen = unseen[unseen < grid.modelled][:: len(unseen) * grid.buses // _WORK + 1]
    if not len(unseen):
        return []
    chunks = np.array_split(unseen, len(unseen) // _CHUNK + 1)
    added = np.concatenate([outage_separation(inquiry, chunk).astype(np.float32) for chunk in chunks])
    separation = np.maximum(-2 * inquiry.screen.opening[unseen], 0).astype(np.float32)
    sites: list[Site] = []
    while len(unseen) and len(sites) < _SITES:
        gain = (told_apart(separation[:, None] + added) - told_apart(separation)[:, None]).sum(axis=0)
        if gain[bus := int(gain.argmax())] < 0.2:
            break
        separation, added[:, bus] = separation + added[:, bus], 0
        seen = separation > -2 * SEEN
        reveals = [grid.network.branches[branch] for branch in unseen[seen].tolist()]
        sites.append(Site(node=grid.network.nodes[bus], reveals=reveals))
        unseen, separation, added = unseen[~seen], separation[~seen], added[~seen]
    return sites
