"""Which buses hang together, and which branches alone hold a part on."""

from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Ints
from topowatch.inference.compiled import compiled


class Connections(NamedTuple):
    island: Ints  # per bus; 0 is the largest
    live: Bools  # per bus: its island is the largest, or has a live voltage meter
    far_end: Ints  # per branch: for a bridge, the end (0 or 1) that opening it would cut off; else -1
    far_metered: Bools  # per branch: the part that it would cut off has a live voltage meter


@compiled
def connections(source: Ints, target: Ints, closed: Bools, metered: Bools) -> Connections:
    buses, branches = len(metered), len(source)
    first, following = np.full(buses, -1), np.empty(2 * branches, np.int64)
    for end in range(2 * branches):
        if closed[end // 2]:
            bus = target[end // 2] if end % 2 else source[end // 2]
            following[end], first[bus] = first[bus], end
    # Depth first. A branch is a bridge if nothing below it reaches above it.
    order, low = np.full(buses, -1), np.empty(buses, np.int64)
    root, came_by = np.empty(buses, np.int64), np.full(buses, -1)
    size, meters = np.ones(buses, np.int64), np.zeros(buses, np.int64)
    visited = 0
    for top in range(buses):
        bus = top if order[top] < 0 else -1
        while bus >= 0:
            if order[bus] < 0:
                order[bus], low[bus], root[bus], meters[bus] = visited, visited, top, metered[bus]
                visited += 1
            end = first[bus]
            if end >= 0:
                first[bus] = following[end]
                other = source[end // 2] if end % 2 else target[end // 2]
                if order[other] < 0:
                    came_by[other], bus = end, other
                elif end // 2 != came_by[bus] // 2:
                    low[bus] = min(low[bus], order[other])
            elif came_by[bus] < 0:
                bus = -1
            else:
                parent = target[came_by[bus] // 2] if came_by[bus] % 2 else source[came_by[bus] // 2]
                low[parent] = min(low[parent], low[bus])
                size[parent] += size[bus]
                meters[parent] += meters[bus]
                bus = parent
    far_end, far_metered = np.full(branches, -1), np.zeros(branches, np.bool_)
    island, live = np.empty(buses, np.int64), np.empty(buses, np.bool_)
    main = np.argmax(size)
    for bus in range(buses):
        top, end = root[bus], came_by[bus]
        island[bus], live[bus] = 0 if top == main else top + 1, top == main or meters[top] > 0
        if end >= 0 and low[bus] == order[bus]:
            below = 2 * size[bus] <= size[top]
            far_end[end // 2] = 1 - end % 2 if below else end % 2
            far_metered[end // 2] = (meters[bus] if below else meters[top] - meters[bus]) > 0
    return Connections(island, live, far_end, far_metered)
