"""Sparse Gaussian elimination for Markov chains, with no subtraction.

The matrix is D - M. M ≥ 0 holds the moves between different states, and D holds each state's
moves plus its leak. Grassmann, Taksar and Heyman's idea is to carry the leak through the
elimination and to make each pivot as a sum, where ordinary elimination takes a difference. Every
entry of the factors then keeps its digits, even if the chain takes 10¹⁸ steps to leak away.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from lpmdp._base.arrays import Floats, Ints, Sparse
from lpmdp._base.jit import Indices, Rows, kernel, rows_of, unsigned
from lpmdp._base.threads import Resident, interruptible
from lpmdp._base.tolerances import TINY

_FEW_STATES = 50  # up to here, finding a good order takes longer than using a bad one
_LONG = 2_000_000  # entries of a factor that take long enough to keep Ctrl-C waiting
# A chance of leaving that underflows is given this value, whose reciprocal leaves room to add up.
LEAST_PIVOT = float(np.sqrt(TINY))


class Pattern(NamedTuple):
    """An order of elimination, and where the factors can be other than 0, in that order.

    L has the pattern of U transposed. One pattern serves every matrix whose moves are among those
    of the graph that it was made for.
    """

    order: Indices  # the state that is eliminated at each turn
    rank: Indices  # each state's turn
    upper_start: Indices
    upper_column: Indices
    lower_start: Indices
    lower_column: Indices


@kernel
def _trace_fill(start: Indices, column: Indices, place: Ints, found: Ints, work: Ints) -> None:
    """Row i of L holds all that lies between i's earlier neighbours and i in the elimination tree.

    Each such entry (i, k) advances place[k]. If `found` has room, i is written there first.
    """
    parent = work[0]
    visited_by = work[1]
    for i in range(len(place)):
        parent[i] = -1
        visited_by[i] = i
        for entry in range(start[i], start[i + 1]):
            k = np.int64(column[entry])
            while k < i and visited_by[k] != i:
                visited_by[k] = i
                if len(found):
                    found[place[k]] = i
                place[k] += 1
                if parent[k] < 0:
                    parent[k] = i
                k = parent[k]


@kernel
def _eliminate(
    pattern: Pattern, moves: Rows, leak: Floats, lower: Floats, upper: Floats, work: Floats
) -> None:
    """Row by row, replace each move to an earlier state by the moves that follow from there.

    `work` has three rows: the pivots, the leaks as elimination leaves them, and the row at hand.
    Most of the work is in runs of rows that share their pattern, which are added four at a time.
    """
    pivot = work[0]
    escape = work[1]
    row = work[2]
    start = pattern.upper_start
    column = pattern.upper_column
    leads_four = np.zeros(len(leak), dtype=np.bool_)
    alike = 0
    for i in range(len(leak) - 2, -1, -1):
        is_one_longer = start[i + 1] - start[i] == start[i + 2] - start[i + 1] + 1
        alike = alike + 1 if is_one_longer and column[start[i]] == i + 1 else 0
        leads_four[i] = alike >= 3
    for i in range(len(leak)):
        state = pattern.order[i]
        leaving = leak[state]
        for entry in range(moves.start[state], moves.start[state + 1]):
            row[pattern.rank[moves.column[entry]]] += moves.value[entry]
        at = np.int64(pattern.lower_start[i])
        end = np.int64(pattern.lower_start[i + 1])
        while at < end:
            k = np.int64(pattern.lower_column[at])
            if k + 4 <= i and leads_four[k]:
                # Each of the four moves to those after it, and then to the columns that they share.
                a, b, c, d = start[k], start[k + 1], start[k + 2], start[k + 3]
                va = row[k] / pivot[k]
                vb = (row[k + 1] + va * upper[a]) / pivot[k + 1]
                vc = (row[k + 2] + va * upper[a + 1] + vb * upper[b]) / pivot[k + 2]
                vd = row[k + 3] + va * upper[a + 2] + vb * upper[b + 1] + vc * upper[c]
                vd /= pivot[k + 3]
                for turn, visits in enumerate((va, vb, vc, vd)):
                    lower[at + turn] = visits
                    row[k + turn] = 0.0
                    leaving += visits * escape[k + turn]
                ua, ub, uc = np.uint64(a + 3), np.uint64(b + 2), np.uint64(c + 1)
                for j in range(np.uint64(start[k + 4] - d)):
                    added = va * upper[ua + j] + vb * upper[ub + j]
                    row[column[d + j]] += added + (vc * upper[uc + j] + vd * upper[d + j])
                at += 4
                continue
            visits = row[k] / pivot[k]
            lower[at] = visits
            row[k] = 0.0
            if visits != 0.0:
                leaving += visits * escape[k]
                for onward in range(start[k], start[k + 1]):
                    row[column[onward]] += visits * upper[onward]
            at += 1
        row[i] = 0.0  # coming back is not leaving
        escape[i] = leaving
        for entry in range(start[i], start[i + 1]):
            upper[entry] = row[column[entry]]
            leaving += upper[entry]
            row[column[entry]] = 0.0
        pivot[i] = max(leaving, LEAST_PIVOT)


@kernel
def _substitute(
    pattern: Pattern, lower: Floats, upper: Floats, pivot: Floats, x: Floats, transposed: bool
) -> None:
    """Solve with L and then U, or with Uᵀ and then Lᵀ, in place."""
    for i in range(len(x)):
        if transposed:
            x[i] /= pivot[i]
            known = x[i]
            for entry in range(pattern.upper_start[i], pattern.upper_start[i + 1]):
                x[pattern.upper_column[entry]] += upper[entry] * known
        else:
            total = x[i]
            for entry in range(pattern.lower_start[i], pattern.lower_start[i + 1]):
                total += lower[entry] * x[pattern.lower_column[entry]]
            x[i] = total
    for i in range(len(x) - 1, -1, -1):
        known = x[i]
        if transposed:
            for entry in range(pattern.lower_start[i], pattern.lower_start[i + 1]):
                x[pattern.lower_column[entry]] += lower[entry] * known
        else:
            for entry in range(pattern.upper_start[i], pattern.upper_start[i + 1]):
                known += upper[entry] * x[pattern.upper_column[entry]]
            x[i] = known / pivot[i]


@kernel
def _substitute_columns(
    pattern: Pattern, lower: Floats, upper: Floats, pivot: Floats, x: Floats
) -> None:
    """`_substitute` for all the columns of x at once, with one reading of the factors."""
    width = np.uint64(x.shape[1])  # with unsigned indices, the inner loops use vector instructions
    total = np.empty(x.shape[1])
    for turn in range(2 * len(x)):
        is_upper = turn >= len(x)
        i = 2 * len(x) - 1 - turn if is_upper else turn
        start = pattern.upper_start if is_upper else pattern.lower_start
        column = pattern.upper_column if is_upper else pattern.lower_column
        factor = upper if is_upper else lower
        for j in range(width):
            total[j] = x[i, j]
        for entry in range(start[i], start[i + 1]):
            k, share = column[entry], factor[entry]
            for j in range(width):
                total[j] += share * x[k, j]
        divisor = pivot[i] if is_upper else 1.0
        for j in range(width):
            x[i, j] = total[j] / divisor


def minimum_degree_rank(graph: Sparse) -> Ints:
    """Each node's turn in an order that keeps the factors of a symmetric pattern sparse."""
    size = graph.shape[0]
    degrees = np.diff(graph.indptr)
    # Minimum degree takes quadratic time on hubs, which belong at the end anyway.
    hubs = degrees > max(1000, 5 * np.sqrt(size))
    rank = np.empty(size, dtype=np.int32)
    rank[hubs] = np.arange(size - hubs.sum(), size)
    if hubs.all():
        return rank
    if hubs.any():
        graph = graph[~hubs][:, ~hubs]
    dominant = graph.sign() + 10.0 * (size + 1) * sparse.eye_array(graph.shape[0], format="csr")

    def ordering() -> Ints:
        # SciPy offers the ordering only with a factorisation, so ask for one that keeps nothing.
        factors = linalg.spilu(
            dominant.T,
            drop_tol=1.0,
            fill_factor=1,
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0.0,
            relax=1,
            panel_size=1,
            options={"SymmetricMode": True, "Equil": False},
        )
        return np.array(factors.perm_c)

    rank[~hubs] = Resident(ordering, long=size > 2000).value
    return rank


def filled_upper(graph: Sparse) -> Sparse:
    """The entries above the diagonal that elimination gives a symmetric pattern."""
    size = graph.shape[0]
    edges = (unsigned(graph.indptr), unsigned(graph.indices))
    work = np.empty((2, size), dtype=np.int64)
    counts = np.zeros(size, dtype=np.int64)
    _trace_fill(*edges, counts, np.empty(0, dtype=np.int32), work)
    start = np.concatenate([[0], np.cumsum(counts)])
    columns = np.empty(start[-1], dtype=np.int32)
    _trace_fill(*edges, start[:-1].copy(), columns, work)
    marks = np.ones(len(columns), dtype=np.int8)
    return sparse.csr_array((marks, columns, start.astype(np.int32)), shape=graph.shape)


def pattern_of(graph: Sparse) -> Pattern:
    """The pattern for every chain that moves along the edges of this CSR graph."""
    size = graph.shape[0]
    if size <= _FEW_STATES:
        return _full_pattern(size)
    edges = sparse.csr_array((np.ones(graph.nnz), graph.indices, graph.indptr), shape=graph.shape)
    symmetric = edges + edges.T
    rank = minimum_degree_rank(symmetric)
    order = np.argsort(rank)
    ordered = symmetric[order]
    ordered.indices = rank[ordered.indices]
    upper = filled_upper(ordered)
    lower = upper.tocsc()
    parts = (order, rank, upper.indptr, upper.indices, lower.indptr, lower.indices)
    return Pattern(*map(unsigned, parts))


def _full_pattern(size: int) -> Pattern:
    turns = np.arange(size)
    upper_start = np.concatenate([[0], np.cumsum(turns[::-1])])
    lower_start = np.concatenate([[0], np.cumsum(turns)])
    upper_column = np.nonzero(turns[:, None] < turns)[1].copy()
    lower_column = np.nonzero(turns[:, None] > turns)[1].copy()
    parts = (turns, turns, upper_start, upper_column, lower_start, lower_column)
    return Pattern(*map(unsigned, parts))


class Elimination:
    """Solves (D - M) x = b or its transpose. For b ≥ 0, every entry of x keeps its digits.

    For I - βP, `moves` is βP in CSR form and `leak` is 1 - β + β · ending. The diagonal of `moves`
    is not read. Every state must be able to reach a leak.
    """

    def __init__(self, moves: Sparse, leak: Floats, pattern: Pattern | None = None):
        self._pattern = pattern_of(moves) if pattern is None else pattern
        entries = len(self._pattern.upper_column)
        self._lower = np.empty(entries)
        self._upper = np.empty(entries)
        work = np.zeros((3, len(leak)))
        arguments = (self._pattern, rows_of(moves), leak, self._lower, self._upper, work)
        interruptible(lambda: _eliminate(*arguments), long=entries > _LONG)
        self._pivot = work[0]

    def solve(self, b: Floats, *, transposed: bool = False) -> Floats:
        """Unless `transposed`, b may have several columns."""
        x = b[self._pattern.order]
        if x.ndim == 2:
            _substitute_columns(self._pattern, self._lower, self._upper, self._pivot, x)
        else:
            _substitute(self._pattern, self._lower, self._upper, self._pivot, x, transposed)
        return x[self._pattern.rank]
