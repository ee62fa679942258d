import networkx as nx
import numpy as np
import pytest

from topowatch.grid.estimation.block_ldl import Pattern, factorise, selected_inverse, solve
from topowatch.grid.estimation.blocks import invert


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


@pytest.mark.parametrize("ridge", [1e-6, 1.0, 1e8])
def test_a_block_with_nearly_exact_constraints_is_inverted(ridge):
    coupling = np.array([[0.03, 0.1], [-0.1, 0.03]])
    block = np.block([[ridge * np.eye(2), coupling.T], [coupling, -4e-12 * np.eye(2)]])
    inverse = np.empty((4, 4))
    assert invert(block, inverse) == pytest.approx(np.linalg.slogdet(block)[1])
    assert inverse == pytest.approx(np.linalg.inv(block), rel=1e-9, abs=1e-14 * np.abs(inverse).max())
