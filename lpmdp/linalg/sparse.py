"""Whether a sparse system is cheap to factorise, and its LU factors."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from lpmdp._base.arrays import Floats, Sparse
from lpmdp._base.threads import Resident

_QUICK = 1000  # up to this size a factorisation ends within Ctrl-C's patience


def fills_in(matrix: Sparse) -> bool:
    """Whether factorising would cost far more than iterating, judged without factorising.

    Elimination ends on a dense block about as wide as the graph's widest cut, at a cost of that
    width cubed. The mean width of the reverse Cuthill-McKee envelope stands in for the cut.
    """
    size = matrix.shape[0]
    if size <= 200:
        return False
    marks = np.ones(matrix.nnz, np.int8)
    graph = sparse.csr_array((marks, matrix.indices, matrix.indptr), shape=matrix.shape)
    graph = graph + graph.T + sparse.eye_array(size, dtype=np.int8, format="csr")
    # Hubs, such as a state that every repair leads to, are eliminated last at little cost.
    hubs = np.diff(graph.indptr) > 5 * np.sqrt(size)
    if hubs.sum() > np.sqrt(size):
        return True
    if hubs.any():
        graph = graph[~hubs][:, ~hubs]
    order = csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    width = np.mean(rank - np.minimum.reduceat(rank[graph.indices], graph.indptr[:-1]))
    return bool(width**3 > 300 * matrix.nnz)


class Factors:
    """Solves M x = b, or its transpose, for many columns b at once.

    M must be diagonally dominant, as I - βP is, so that it needs no pivoting.
    """

    def __init__(self, matrix: Sparse):
        self._matrix = sparse.csr_array(matrix)
        # The thread must not refer to this object, or neither would ever go.
        make = partial(_factorise, self._matrix)
        self._factors = Resident(make, long=matrix.shape[0] > _QUICK)

    def solve(self, b: Floats, *, transposed: bool = False) -> Floats:
        matrix = self._matrix.T if transposed else self._matrix
        side = "N" if transposed else "T"
        x: Floats = self._factors.value.solve(b, side)
        x += self._factors.value.solve(b - matrix @ x, side)
        return x


def _factorise(matrix: Sparse) -> Any:
    # The transpose of CSR is the CSC that SuperLU wants, with no copy.
    columns = matrix.T
    # Minimum degree gives half the fill of COLAMD but takes quadratic time on hubs.
    if np.bincount(columns.indices).max() > 1000:
        return linalg.splu(columns)
    return linalg.splu(
        columns,
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0.0,
        relax=1,
        panel_size=1,
        options={"SymmetricMode": True, "Equil": False},
    )
