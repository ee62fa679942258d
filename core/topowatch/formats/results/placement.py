"""Where to draw each node, so that distances on the page follow the number of links between them."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, shortest_path

from topowatch.arrays import Floats, Ints

_PIVOTS = 60
_LARGEST_REFINED = 3000  # nodes: refining takes every pair


def place_nodes(count: int, source: Ints, target: Ints) -> Floats:
    """(nodes, 2), with links about 1 long. Unconnected parts lie in rows, the largest first."""
    graph = csr_array((np.ones(len(source)), (source, target)), shape=(count, count))
    _, part = connected_components(graph, directed=False)
    members = np.split(np.argsort(part, kind="stable"), np.cumsum(np.bincount(part))[:-1])
    members.sort(key=len, reverse=True)
    drawings = [
        _place_part(graph[nodes][:, nodes]) if len(nodes) > 1 else np.zeros((1, 2)) for nodes in members
    ]
    sizes = np.array([np.ptp(drawing, axis=0) + 1 for drawing in drawings])
    width = max(sizes[:, 0].max(), 1.3 * np.sqrt(sizes.prod(axis=1).sum()))
    points, x, y, row_height = np.zeros((count, 2)), 0.0, 0.0, 0.0
    for nodes, drawing, size in zip(members, drawings, sizes, strict=True):
        if x + size[0] > width:
            x, y, row_height = 0.0, y - row_height, 0.0
        points[nodes] = drawing - (drawing[:, 0].min() - x, drawing[:, 1].max() - y)
        x, row_height = x + size[0], max(row_height, size[1])
    return points


def _place_part(graph: csr_array) -> Floats:
    """Classical scaling from a few far-flung nodes, then stress majorization."""
    count, rng = graph.shape[0], np.random.default_rng(0)
    hops = [shortest_path(graph, directed=False, unweighted=True, indices=0)]
    while len(hops) < min(count, _PIVOTS):
        farthest = np.min(hops, axis=0).argmax()
        hops.append(shortest_path(graph, directed=False, unweighted=True, indices=farthest))
    centred = np.square(hops).T
    centred -= centred.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    axes, spread, _ = np.linalg.svd(centred, full_matrices=False)
    points: Floats = axes[:, :2] * np.sqrt(spread[:2])
    points *= np.max(hops) / np.ptp(points, axis=0).max()
    points += rng.normal(0, 0.2, points.shape)  # parts the nodes that have the same neighbours
    if count > _LARGEST_REFINED:
        return points
    wanted = shortest_path(graph, method="D", directed=False, unweighted=True).astype(np.float32)
    np.fill_diagonal(wanted, np.inf)
    pull, weight = 1 / wanted, wanted**-2
    total, points = weight.sum(axis=1, keepdims=True), points.astype(np.float32)
    for _ in range(60 if count > 500 else 300):
        spot = points[:, 0] + 1j * points[:, 1]
        push = pull / (np.abs(spot[:, None] - spot) + np.float32(1e-3))
        moved = (weight @ points + push.sum(axis=1, keepdims=True) * points - push @ points) / total
        points += 0.9 * (moved - points)  # a full step makes two nodes swing for ever
    return points.astype(float)
