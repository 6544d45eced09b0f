"""The set of a model's occupancy measures, and the projection onto those within some limits."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from lpmdp._base.arrays import Floats, Ints, Sparse, typical_size
from lpmdp._base.errors import ModelError, as_finite, check_choice
from lpmdp._base.tolerances import ACCURATE, FEASIBLE, NEGLIGIBLE, TINY, is_feasible, rounding_error
from lpmdp.exact.advantages import advantages
from lpmdp.exact.chain import Chain
from lpmdp.exact.constrained import Discounted, constrained_optimum, require_feasible
from lpmdp.exact.optimise import NoOptimum
from lpmdp.model.constraint import Constraint, Limits, as_limits
from lpmdp.model.graph import NEVER, Graph, is_bounded, with_terminal
from lpmdp.model.inputs import names_pairs, per_pair
from lpmdp.model.lp import PerState, as_weights
from lpmdp.model.mdp import MDP, check_model
from lpmdp.projection.flow import FlowProjection
from lpmdp.projection.loops import busiest_ending_choice, without_gaining_loops

_MOST_DETOURS = 20
_STRICT_ROUNDS = 10
_MOST_ROUNDS = 200
_FLAT = 0.01  # a search along a line ends where this share of the first slope is left


class FlowPolytope:
    """The occupancy measures x ≥ 0 with Σₐ x(s′, a) = ξ(s′) + β Σ x(s, a) P(s′ | s, a).

    It is a convex set like those of `lpmdp.sa`, whose points follow `mdp.pairs`. Each projection
    starts from the one before, so give each thread a polytope of its own.

    At discount 1 these are the occupancies of the policies that end. If some policy does not, the
    set is unbounded, since a flow may go round a loop any number of times before it leaves. No flow
    starts in a dead end, from which no policy is sure to end, or risks entering one.

    Parameters
    ----------
    mdp : MDP
        Its costs are not used.
    weights : array or mapping
        ξ > 0. By default 1/S each or, with constraints, `mdp.start`, so that they mean what they
        mean in `solve`.
    constraints : list of Constraint
        More rows, on usage @ x.
    linear_solver : str
        "cholesky", "cg" (conjugate gradients), or "auto" to choose from the predicted fill.

    Raises
    ------
    ModelError
        If at discount 1 no policy ends from `mdp.start`, a weight is not positive, or no occupancy
        keeps the limits.

    Examples
    --------
    >>> polytope = lpmdp.FlowPolytope(lpmdp.envs.ring())
    >>> polytope.project([9, 0, 0, 0, 0, 0]).sum().round(9)  # 1 / (1 - β)
    np.float64(10.0)
    """

    def __init__(
        self,
        mdp: MDP,
        weights: PerState | None = None,
        *,
        constraints: Iterable[Constraint] = (),
        linear_solver: str = "auto",
    ):
        check_model(mdp)
        check_choice("linear_solver", linear_solver, ("auto", "cholesky", "cg"))
        self._mdp = mdp
        self._limits = as_limits(mdp, constraints)
        inflow = mdp.start if self._limits and weights is None else as_weights(mdp, weights)
        self._points = Occupancies(mdp, inflow, self._limits, linear_solver)
        self.weights = self._points.inflow

    @property
    def dimension(self) -> int:
        """The number of pairs."""
        return self._mdp.dynamics.n_pairs

    @property
    def linear_solver(self) -> str:
        """The one in use: "cholesky" or "cg"."""
        return "cholesky" if self._points.flow.direct else "cg"

    def project(self, y: ArrayLike) -> Floats:
        """The nearest point to y, or to each of its rows. Never an unconverged one."""
        return self._each_row(self._points.project, "y", y)

    def linear_minimizer(self, g: ArrayLike) -> Floats:
        """The point that minimises g @ x: the occupancy of the best policy for costs g.

        At discount 1, g may make a loop gain for ever, as a noisy gradient can. The answer is then
        the best policy for the nearest costs under which none does.
        """
        return self._each_row(self._best_occupancy, "g", g)

    def inequalities(self) -> tuple[Sparse, Floats]:
        """The polytope as Hx ≤ b, with H sparse: the flow both ways, x ≥ 0, then any limits."""
        flow = self._points.dynamics.flow_columns().T
        limits, most = self._points.side_rows()
        rows = [flow, -flow, -sparse.eye_array(self.dimension), sparse.csr_array(limits)]
        bounds = [self.weights, -self.weights, np.zeros(self.dimension), most]
        return sparse.vstack(rows, format="csr"), np.concatenate(bounds)

    def _best_occupancy(self, costs: Floats) -> Floats:
        criterion = Discounted(self._mdp, start=self.weights)
        costs = without_gaining_loops(self._mdp, costs, limits=self._limits)
        if self._limits:
            return constrained_optimum(criterion, costs, self._limits, ACCURATE).occupancy
        choice, _ = criterion.best(costs, 0.0)
        return criterion.occupancy(criterion.dynamics.indicator(choice))

    def _each_row(self, function: Callable[[Floats], Floats], name: str, given: object) -> Floats:
        space = self._mdp.space
        if names_pairs(given, space.state_labels):
            given = per_pair(name, given, space)
        points = as_finite(name, given)
        if points.ndim not in (1, 2) or points.shape[-1] != self.dimension:
            raise ModelError(
                f"{name} has shape {points.shape}; it needs {self.dimension} entries, "
                f"one for each of mdp.pairs."
            )
        if not points.flags.carray:  # a read-only or strided array would compile the kernels again
            points = points.copy(order="C")
        return function(points) if points.ndim == 1 else np.array([*map(function, points)])

    def __repr__(self) -> str:
        return f"FlowPolytope({self.dimension:,} pairs, linear_solver={self.linear_solver!r})"


class Occupancies:
    """A flow polytope as the library uses it: nothing is checked, and the inflow may have zeros.

    `few` says that there will be only some dozens of projections.

    Attributes
    ----------
    inflow : ndarray
        ξ, without any that starts in a dead end.
    has_loops : bool
        Whether at discount 1 some policy never ends.
    dynamics : Dynamics
        The model's, but the states that no flow can reach are terminal.
    allowed : ndarray
        The pairs that risk no dead end, and those of the dead ends themselves.
    """

    def __init__(
        self,
        mdp: MDP,
        inflow: Floats,
        limits: Limits | None,
        solver: str = "auto",
        few: bool = False,
    ):
        self._mdp = mdp
        self.limits = limits
        self.has_loops = not is_bounded(mdp.dynamics)
        criterion = Discounted(mdp, start=inflow)
        self._graph = graph = Graph(criterion.dynamics)
        is_live = graph.has(criterion.safe)
        self.inflow = inflow * is_live
        self.allowed = criterion.safe | graph.pairs_of(~is_live)
        self._usable = self.allowed if self.inflow.all() else criterion.usable
        self._is_whole = bool(self._usable.all())
        unreached = ~graph.has(self._usable)
        self.dynamics = dynamics = with_terminal(criterion.dynamics, unreached)
        if not self.allowed.all():
            dynamics = dynamics.restricted(np.flatnonzero(self.allowed))
        # The interior-point method needs flow in every state. This is thrown away afterwards.
        padded = np.where(unreached, self.inflow.mean(), self.inflow)
        self.flow = FlowProjection(dynamics, padded, solver, self.has_loops, few and not limits)
        self._projection: FlowProjection | LimitedProjection = self.flow
        if limits:
            require_feasible(Discounted(mdp, start=self.inflow), limits)
            kept = replace(limits, rows=(limits.rows * self._usable)[:, self.allowed])
            self._projection = LimitedProjection(self.flow, kept, self.steady()[self.allowed])

    def project(self, y: Floats) -> Floats:
        if self._is_whole:
            return self._projection.project(y)
        x = np.zeros(len(y))
        x[self.allowed] = self._projection.project((y * self._usable)[self.allowed])
        return x * self._usable

    def side_rows(self) -> tuple[Floats, Floats]:
        """G and h: the rows Gx ≤ h that hold beside the flow constraints."""
        rows = self.limits.rows if self.limits else np.empty((0, len(self.allowed)))
        bounds = self.limits.bounds if self.limits else np.empty(0)
        if self.allowed.all():
            return rows, bounds
        return np.vstack([rows, ~self.allowed]), np.append(bounds, 0.0)

    def steady(self) -> Floats:
        """A policy whose totals are moderate. Among loops, a random walk may take ages to end."""
        if not self.has_loops:
            return self.dynamics.uniform()
        return self.dynamics.indicator(self.choice(np.zeros(len(self.allowed))))

    def choice(self, x: Floats) -> Ints:
        """The pair that x uses most in each state, as far as that leaves a policy that ends."""
        if not self.has_loops:
            return self.dynamics.argmin(-x)
        return busiest_ending_choice(self._graph, x, self.allowed)

    def attainable(self, x: Floats) -> Floats:
        """x, or if it owes a limit to a loop that it never enters, a near point that does not."""
        if not (self.has_loops and self.limits):
            return x
        rows = self.limits.rows
        shunned = np.zeros(len(x), dtype=bool)
        for _ in range(_MOST_DETOURS):
            actual = Chain(self.dynamics, self.shares(x, self.steady())).occupancy(self.inflow)
            if is_feasible(rows @ actual - self.limits.bounds, np.abs(rows) @ x + x.sum()).all():
                return actual
            shunned |= x - actual > FEASIBLE * x.max()
            x = self.project(actual - 1000 * x.max() * shunned)
        pair = self._mdp.space.name_pairs([int(np.argmax(x * shunned))])
        raise NoOptimum(Discounted(self._mdp).unattainable(pair))

    def shares(self, x: Floats, otherwise: Floats) -> Floats:
        """The policy of x, which follows `otherwise` where x never goes, or only circles."""
        if self.has_loops:
            steps = self._graph.steps_to(self._graph.ends, x > 0)
            x = np.where(steps.pairs < NEVER, x, 0.0)
        return self.dynamics.shares(x, otherwise)


class LimitedProjection:
    """With more rows Gx ≤ h, the answer is the flow projection of y - Gᵀλ at some prices λ ≥ 0.

    G's rows are dense and would ruin the sparse factor, so λ has a small Newton method of its own.
    The dual is concave and piecewise quadratic, with gradient Gx - h.
    """

    def __init__(self, flow: FlowProjection, limits: Limits, policy: Floats):
        self._flow = flow
        self._rows, self._bounds = _decisive_parts(flow, limits, policy)
        self._prices = np.zeros(len(limits))

    def project(self, y: Floats) -> Floats:
        prices = self._prices
        x, excess = self._at(y, prices)
        for rounds in range(_MOST_ROUNDS):
            violation = np.where(prices > 0, np.abs(excess), excess).max()
            # The flow projection has an error of its own, below which the rounds cannot go.
            allowed = (NEGLIGIBLE if rounds < _STRICT_ROUNDS else FEASIBLE) / 10
            if violation <= allowed * x.sum():
                self._prices = prices
                return x
            change = self._newton_step(prices, excess)
            prices, x, excess = self._search(y, prices, change, x, excess)
        raise ModelError(
            "The projection onto the constraints did not converge. They leave almost no room; "
            "relax one a little."
        )

    def _at(self, y: Floats, prices: Floats) -> tuple[Floats, Floats]:
        x = self._flow.project(y - prices @ self._rows)
        return x, self._rows @ x - self._bounds

    def _newton_step(self, prices: Floats, excess: Floats) -> Floats:
        """Maximise the dual's quadratic model over λ ≥ 0."""
        from scipy.optimize import nnls

        tangents = np.array([self._flow.tangent(row) for row in self._rows])
        curvature = tangents @ tangents.T
        # At a vertex the projection does not move at all, so the curvature needs a floor.
        floor = np.maximum(FEASIBLE, NEGLIGIBLE * np.diag(curvature))
        root = np.linalg.cholesky(curvature + np.diag(floor)).T
        wanted: Floats = nnls(root, root @ prices + np.linalg.solve(root.T, excess))[0]
        return wanted - prices

    def _search(
        self, y: Floats, prices: Floats, change: Floats, x: Floats, excess: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Go along `change` until the dual stops rising, by regula falsi on its derivative."""
        reach = float(np.linalg.norm(x) + np.linalg.norm(y - x))
        length = reach / max(reach, float(np.linalg.norm(change @ self._rows)), TINY)
        first = float(excess @ change)
        low = 0.0
        rise = first
        high = np.inf
        fall = 0.0
        for trial in range(60):
            moved = np.maximum(prices + length * change, 0.0)
            x, excess = self._at(y, moved)
            slope = float(excess @ change)
            if abs(slope) <= _FLAT * first or (slope > 0 and length == 1) or first <= 0:
                break
            if slope > 0:
                low = length
                rise = slope
            else:
                high = length
                fall = slope
            if high == np.inf:
                length = min(1.0, 4 * length)
            else:  # halving every other trial crosses flat stretches, where interpolation crawls
                length = low + (high - low) * (0.5 if trial % 2 else rise / (rise - fall))
        return moved, x, excess


def _decisive_parts(flow: FlowProjection, limits: Limits, policy: Floats) -> tuple[Floats, Floats]:
    """The same limits on the polytope, with rows that hold only what a policy can change.

    Adding a combination of the flow constraints to a row changes nothing. With the row's values
    under any policy, that takes off any common part, and moves the usage of a rare accident to
    the actions that risk it. What is left is scaled up to where the projection can feel it.
    """
    dynamics = flow.dynamics
    chain = Chain(dynamics, policy)
    rows = limits.rows.copy()
    bounds = limits.bounds.copy()
    for number, row in enumerate(limits.rows):
        values = chain.values(row)
        shaped, noise, blur = advantages(dynamics, row, values)
        shaped[np.abs(shaped) <= noise + 8 * blur] = 0.0
        if not shaped.any():  # every policy uses the same, and some policy keeps the limit
            rows[number] = 0.0
            bounds[number] = 0.0
        elif np.abs(shaped).max() < np.abs(row).max() / 100:
            scale = typical_size(shaped)
            room = bounds[number] - flow.inflow @ values
            rounding = rounding_error(flow.inflow @ np.abs(values), terms=8)
            rows[number] = shaped / scale
            bounds[number] = (room + rounding) / scale
    return rows, bounds
