import numpy as np
import pytest
from scipy import sparse

from lpmdp.linalg.elimination import Elimination, pattern_of


@pytest.mark.parametrize("size", [1, 7, 120])
def test_it_agrees_with_a_dense_solve_on_a_shared_pattern(size):
    rng = np.random.default_rng(size)
    graph = rng.random((size, size)) * (rng.random((size, size)) < 3 / size)
    pattern = pattern_of(sparse.csr_array(graph))
    moves = graph * (rng.random(graph.shape) < 0.7)
    leak = rng.random(size)
    b = rng.normal(size=size)
    matrix = np.diag(leak + moves.sum(axis=1)) - moves
    for given in (None, pattern):
        system = Elimination(sparse.csr_array(moves), leak, given)
        assert system.solve(b) == pytest.approx(np.linalg.solve(matrix, b))
        assert system.solve(b, transposed=True) == pytest.approx(np.linalg.solve(matrix.T, b))


@pytest.mark.parametrize("size", [30, 200])
def test_a_walk_against_the_drift_keeps_its_digits(size):
    moves = 0.8 * np.eye(size, k=-1) + 0.2 * np.eye(size, k=1)
    leak = 0.2 * np.eye(size)[-1]
    steps = Elimination(sparse.csr_array(moves), leak).solve(np.ones(size))
    # Going from k to k + 1 takes 5 (4^(k + 1) - 1) / 3 steps on average.
    expected = sum(5 * (4 ** (k + 1) - 1) // 3 for k in range(size))
    assert steps[0] == pytest.approx(expected, rel=1e-13)


def test_a_hub_is_eliminated_last():
    size = 3000
    to_hub = sparse.csr_array((np.ones(size), np.full(size, 7), np.arange(size + 1)), (size, size))
    pattern = pattern_of(to_hub + sparse.eye_array(size, k=1))
    assert pattern.order[-1] == 7
    assert len(pattern.upper_column) < 3 * size
