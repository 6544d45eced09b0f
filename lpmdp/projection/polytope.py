"""The set of a model's occupancy measures."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from lpmdp._base.arrays import Floats, Sparse
from lpmdp._base.errors import ModelError, as_finite, check_choice
from lpmdp._base.tolerances import ACCURATE
from lpmdp.exact.constrained import Discounted, constrained_optimum, require_feasible
from lpmdp.model.constraint import Constraint, as_limits
from lpmdp.model.graph import require_bounded
from lpmdp.model.lp import PerState, as_weights
from lpmdp.model.mdp import MDP, check_model
from lpmdp.projection.flow import FlowProjection
from lpmdp.projection.limited import LimitedProjection


class FlowPolytope:
    """The occupancy measures x ≥ 0 with Σₐ x(s′, a) = ξ(s′) + β Σ x(s, a) P(s′ | s, a).

    It is a convex set like those of `lpmdp.sa`, whose points follow `mdp.pairs`. Each projection
    starts from the one before, so give each thread a polytope of its own.

    Parameters
    ----------
    mdp : MDP
        Its discount is below 1, or every policy ends. Its costs are not used.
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
        If some policy never ends at discount 1, a weight is not positive, or no occupancy keeps
        the limits.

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
        require_bounded(mdp, "The flow polytope")
        self._mdp = mdp
        self._limits = as_limits(mdp, constraints)
        from_start = self._limits and weights is None
        self.weights = mdp.start.copy() if from_start else as_weights(mdp, weights)
        self._flow = FlowProjection(mdp.dynamics, self.weights, linear_solver)
        self._projection: FlowProjection | LimitedProjection = self._flow
        if self._limits:
            require_feasible(Discounted(mdp, start=self.weights), self._limits)
            self._projection = LimitedProjection(self._flow, self._limits)

    @property
    def dimension(self) -> int:
        """The number of pairs."""
        return self._mdp.dynamics.n_pairs

    @property
    def linear_solver(self) -> str:
        """The one in use: "cholesky" or "cg"."""
        return "cholesky" if self._flow.direct else "cg"

    def project(self, y: ArrayLike) -> Floats:
        """The nearest point to y, or to each of its rows. Never an unconverged one."""
        return self._each_row(self._projection.project, "y", y)

    def linear_minimizer(self, g: ArrayLike) -> Floats:
        """The point that minimises g @ x: the occupancy of the best policy for costs g."""
        return self._each_row(self._best_occupancy, "g", g)

    def inequalities(self) -> tuple[Sparse, Floats]:
        """The polytope as Hx ≤ b, with H sparse: the flow both ways, x ≥ 0, then any limits."""
        flow = self._mdp.dynamics.flow_columns().T
        rows = [flow, -flow, -sparse.eye_array(self.dimension)]
        bounds = [self.weights, -self.weights, np.zeros(self.dimension)]
        if self._limits:
            rows.append(sparse.csr_array(self._limits.rows))
            bounds.append(self._limits.bounds)
        return sparse.vstack(rows, format="csr"), np.concatenate(bounds)

    def _best_occupancy(self, costs: Floats) -> Floats:
        criterion = Discounted(self._mdp, start=self.weights)
        if self._limits:
            return constrained_optimum(criterion, costs, self._limits, ACCURATE).occupancy
        choice, _ = criterion.best(costs, 0.0)
        return criterion.occupancy(criterion.dynamics.indicator(choice))

    def _each_row(self, function: Callable[[Floats], Floats], name: str, given: object) -> Floats:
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
