import networkx as nx
import numpy as np
import pytest

from topowatch.grid.estimation.block_ldl import Pattern, factorise, selected_inverse, solve
from topowatch.grid.islands import connections


@pytest.mark.parametrize("seed", range(3))
def test_factor_solution_and_inverse_match_dense_algebra(seed):
    rng, size = np.random.default_rng(seed), 25
    source, target = np.array(nx.gnm_random_graph(size, 45, seed=seed).edges).T
    pattern = Pattern.of(size, source, target)
    dense = np.zeros((size, 4, size, 4))
    dense[pattern.place[source], :, pattern.place[target]] = rng.normal(size=(len(source), 4, 4))
    dense = dense.reshape(4 * size, -1)
    dense = dense + dense.T + np.diag(np.tile([15.0, 15, -15, -15], size))
    column = np.r_[np.arange(size), np.repeat(np.arange(size), np.diff(pattern.start))]

    def on_pattern(matrix):
        return matrix.reshape(size, 4, size, 4)[pattern.row, :, column].copy()

    factor, vector = on_pattern(dense), rng.normal(size=(size, 4))
    expected = np.linalg.solve(dense, vector.ravel())
    assert factorise(pattern, factor) == pytest.approx(np.linalg.slogdet(dense)[1])
    solve(pattern, factor, vector)
    assert vector.ravel() == pytest.approx(expected)
    assert selected_inverse(pattern, factor) == pytest.approx(on_pattern(np.linalg.inv(dense)), abs=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_bridges_and_islands_match_networkx(seed):
    rng, size = np.random.default_rng(seed), 30
    source = rng.integers(size, size=36)
    target = (source + rng.integers(1, size, size=36)) % size
    closed, metered = rng.random(36) < 0.9, rng.random(size) < 0.2
    graph = nx.MultiGraph(zip(source[closed].tolist(), target[closed].tolist(), strict=True))
    graph.add_nodes_from(range(size))
    links = connections(source, target, closed, metered)
    bridges = {frozenset((source[k], target[k])) for k in np.flatnonzero(links.far_end >= 0)}
    assert bridges == set(map(frozenset, nx.bridges(graph)))
    parts = {frozenset(np.flatnonzero(links.island == label).tolist()) for label in set(links.island)}
    assert parts == set(map(frozenset, nx.connected_components(graph)))
    assert all(
        links.live[bus] == (not links.island[bus] or metered[list(part)].any())
        for part in parts
        for bus in part
    )
