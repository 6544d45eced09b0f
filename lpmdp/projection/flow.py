"""Projection onto {x ≥ 0, Ax = ξ}: Newton from the last answer, with help when it stalls."""

from functools import partial
from itertools import cycle

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from lpmdp._base.arrays import Floats, Sparse
from lpmdp._base.errors import ModelError
from lpmdp._base.jit import Rows, rows_of, unsigned
from lpmdp._base.threads import interruptible
from lpmdp._base.tolerances import EPSILON, FEASIBLE, HALF_THE_DIGITS, NEGLIGIBLE, TINY
from lpmdp.linalg.elimination import filled_upper, minimum_degree_rank
from lpmdp.linalg.sparse import fills_in
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.graph import state_graph
from lpmdp.projection import kernels
from lpmdp.projection.kernels import Cholesky, Crossings, Gradients, Routes

_PATIENCE = 4
_SEARCHES = 3  # any more, and an interior-point start would cost less
_LONGEST_HORIZON = 1000  # beyond it, the imbalance allowed would be less than rounding leaves
_SMALL = 5000  # entries in A, up to which a few projections are not worth compiling for
_MOST_PLAIN_STEPS = 15


class FlowProjection:
    """The linear algebra of one polytope, and the warm start that it carries between calls.

    If the model `has_loops` that never end, each of its states must also have a way to the end.
    `few` says that there will be only some dozens of projections, and no `tangent`.
    """

    def __init__(
        self, dynamics: Dynamics, inflow: Floats, linear_solver: str, has_loops: bool, few: bool
    ):
        self.dynamics = dynamics
        self.inflow = inflow
        columns = dynamics.flow_columns()
        self.direct = linear_solver == "cholesky" or (
            linear_solver == "auto" and _factor_is_sparse(dynamics, columns)
        )
        if self.direct:
            rank = minimum_degree_rank(_normal_pattern(columns))
            columns = sparse.csr_array(
                (columns.data, rank[columns.indices], columns.indptr), columns.shape
            )
            columns.sort_indices()
            inflow = inflow[np.argsort(rank)]
        self._columns = columns
        self._flow = rows_of(columns)
        self._ordered_inflow = inflow.copy()
        self._first_pair = unsigned(dynamics.first_pair)
        self._routes = _routes(dynamics) if has_loops else None
        # An imbalance adds up over the horizon, so allow less of it for a longer one.
        horizon = 1 / max(1 - dynamics.discount, 1 / _LONGEST_HORIZON)
        self._tolerance = FEASIBLE * float(inflow.mean()) / horizon
        self._now: kernels.Iterate | None = None
        self._plain = None
        if few and self.direct and not has_loops and columns.nnz <= _SMALL:
            self._plain = _PlainNewton(dynamics, columns, inflow, self._tolerance)

    def _cold_start(self) -> kernels.Iterate:
        pairs, states = self._columns.shape
        self._factor = _empty_cholesky(self._columns) if self.direct else None
        self._space = None if self.direct else _empty_gradients(self._columns)
        stored = self._factor.lower if self._factor else self._flow
        self._long = len(stored.value) > 200_000
        sizes = pairs, states, pairs, states, states, pairs
        now = kernels.Iterate(*map(np.zeros, sizes))
        now.support[:] = 1.0
        return now

    def project(self, y: Floats) -> Floats:
        if self._plain is not None:
            nearest = self._plain.project(y)
            if nearest is not None:
                return nearest
            self._plain = None
        # An interrupted kernel may still be writing to the work space, so keep it only on success.
        now = self._now or self._cold_start()
        self._now = None
        x = np.empty(len(y))
        if not self._newton(now, y, x, _PATIENCE, _SEARCHES):
            self._rescue(now, y, x)
        self._now = now
        return x

    def _rescue(self, now: kernels.Iterate, y: Floats, x: Floats) -> None:
        """Far from the polytope Newton finds the support a few pairs at a time; start it closer."""
        inflow = self._ordered_inflow
        columns = self._columns
        ones = np.ones(len(y))
        now.v[:] = -self._solve(ones, columns.T @ y)
        spread = y + columns @ now.v
        path = np.empty((6, len(y)))
        # The rows of `path` are x, its slack s, z, and work space.
        path[0] = 0.3 * np.abs(columns @ self._solve(ones, inflow)).max()
        path[1] = np.maximum(-spread, 0.0) + 0.03 * np.abs(spread).max() + path[0]
        path[2] = spread
        scale = float(inflow.mean())
        # Newton can finish once μ is small beside a typical x times the usual gap to its slack.
        handover = scale * np.sqrt(scale * path[1].mean()) / 10_000
        if self._routes is not None:  # flow round a loop can be as large as y
            handover = max(handover, FEASIBLE * path[1].mean() ** 2)
        searches = _SEARCHES
        # Full steps can unsettle the states without flow, by forcing a pair of each to z = 0.
        patiences = cycle([_PATIENCE] if inflow.all() else [0, _PATIENCE])
        step = partial(
            kernels.interior_step, self._flow, inflow, self._factor, self._space, now, path
        )
        for _ in range(300):
            mu = interruptible(step, self._long)
            if not mu > EPSILON**2.5 * scale**2:
                break
            if mu < handover:
                v = now.v.copy()
                self._guess_support(now, path[0], path[1])
                patience = next(patiences)
                if self._newton(now, y, x, patience, searches + _PATIENCE - patience):
                    return
                now.v[:] = v
                handover = mu / 1000
                searches = 2 * searches
        raise ModelError(
            f"The projection did not converge for a point of size {np.abs(y).max():.3g}. "
            f"Use a smaller step, or a discount further from 1."
        )

    def _guess_support(self, now: kernels.Iterate, x: Floats, slack: Floats) -> None:
        if self._routes is None:
            now.support[:] = x > slack
            now.support[self.dynamics.argmin(slack / x)] = 1.0
        else:
            kernels.choose_ending_support(self._routes, 1 - slack / x, now.support)

    def _newton(
        self, now: kernels.Iterate, y: Floats, x: Floats, patience: int, searches: int
    ) -> bool:
        problem = self._flow, self._first_pair, self._routes, self._ordered_inflow
        work = self._factor, self._space, now
        return interruptible(
            lambda: kernels.newton(*problem, *work, y, x, self._tolerance, patience, searches),
            self._long,
        )

    def _solve(self, weights: Floats, b: Floats, accuracy: float = HALF_THE_DIGITS) -> Floats:
        d = np.empty(len(b))
        enough = accuracy * float(np.abs(b).max())
        solver = self._flow, self._factor, self._space
        interruptible(
            lambda: kernels.solve_weighted(*solver, weights, b, d, enough, False), self._long
        )
        return d

    def tangent(self, direction: Floats) -> Floats:
        """How the last projection moves as its argument moves in this direction."""
        now = self._now
        self._now = None
        assert now is not None
        along = now.support * direction
        moved: Floats = along - now.support * (
            self._columns @ self._solve(now.support, self._columns.T @ along, 10 * NEGLIGIBLE)
        )
        self._now = now
        return moved


class _PlainNewton:
    """The full steps of `kernels.newton` in SciPy, which spare a first run its compiling."""

    def __init__(self, dynamics: Dynamics, columns: Sparse, inflow: Floats, tolerance: float):
        self._dynamics = dynamics
        self._columns = columns
        self._rows = columns.T.tocsr()
        self._inflow = inflow
        self._tolerance = tolerance
        self._normal = _normal_pattern(columns).tocsc()
        entries = self._normal.tocoo()
        # Each entry of A W Aᵀ is linear in the weights.
        self._entries = self._rows[entries.row].multiply(self._rows[entries.col])
        self._v = np.zeros(len(inflow))
        self._support = np.ones(columns.shape[0], dtype=bool)

    def project(self, y: Floats) -> Floats | None:
        """The nearest point, or None if the support does not settle."""
        dynamics = self._dynamics
        z = y + self._columns @ self._v
        support = self._support
        for _ in range(_MOST_PLAIN_STEPS):
            self._normal.data = self._entries @ support
            try:
                factor = splu(self._normal, "NATURAL", 0.0, 1, 1, {"Equil": False})
            except RuntimeError:  # AAᵀ squares the condition number, and rounding ate a pivot
                return None
            direction = factor.solve(self._inflow - self._rows @ (z * support))
            self._v += direction
            z += self._columns @ direction
            support = z >= dynamics.spread(np.minimum(-dynamics.least(-z), TINY))
            x: Floats = np.maximum(z, 0.0)
            imbalance = np.abs(self._inflow - self._rows @ x).max()
            if imbalance <= max(self._tolerance, 4 * EPSILON * x.max()):
                self._support = support
                return x
        return None


def _factor_is_sparse(dynamics: Dynamics, columns: Sparse) -> bool:
    """Whether AAᵀ has a sparse factor. The cheaper signs that it has not come first."""
    lengths = np.diff(columns.indptr).astype(float)
    if dynamics.n_states > 200 and lengths @ lengths > 50 * columns.nnz:
        return False
    return not fills_in(state_graph(dynamics)) and not fills_in(_normal_pattern(columns))


def _empty_cholesky(columns: Sparse) -> Cholesky:
    """Room for the factor of A W Aᵀ, for columns whose states are in elimination order."""
    diagonal = sparse.eye_array(columns.shape[1], format="csr")
    lower = filled_upper(_normal_pattern(columns)) + diagonal
    counts = np.diff(lower.indptr)
    lengths = np.diff(columns.indptr)
    # A rank-one update walks from a pair's first state to the root of the elimination tree.
    path = 2.0 * counts + 10
    for j in np.flatnonzero(counts > 1)[::-1]:
        path[j] += path[lower.indices[lower.indptr[j] + 1]]
    refactorising = (counts * (counts / 2 + 4)).sum() + (lengths * (lengths / 4 + 2)).sum()
    first_states = np.append(columns.indices, 0)[columns.indptr[:-1]]  # a column may be empty
    return Cholesky(
        rows_of(lower),
        _crossings(lower),
        _crossings(columns),
        np.full(columns.shape[0], np.nan),  # equal to no weights, so the first solve factorises
        np.maximum(path[first_states] / refactorising, 1 / len(lengths)),
        np.zeros(columns.shape[1]),
    )


def _empty_gradients(columns: Sparse) -> Gradients:
    start, row, value = rows_of(columns)
    packed = Rows(np.zeros_like(start), np.zeros_like(row), np.zeros_like(value))
    return Gradients(packed, np.zeros((4, columns.shape[1])))


def _normal_pattern(columns: Sparse) -> Sparse:
    """A 1 wherever AAᵀ has an entry."""
    marks = abs(columns).sign()
    return (marks.T @ marks).tocsr().sign()


def _routes(dynamics: Dynamics) -> Routes:
    ending = sparse.csr_array(dynamics.ending[:, None])
    moves = sparse.hstack([dynamics.transitions, ending], format="csr")
    return Routes(_crossings(moves), unsigned(dynamics.pair_states.copy()))


def _crossings(matrix: Sparse) -> Crossings:
    entries = sparse.csr_array((np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
    crossed = entries.tocsc()
    return Crossings(unsigned(crossed.indptr), unsigned(crossed.indices), unsigned(crossed.data))
