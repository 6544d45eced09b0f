"""Projection onto the flow constraints and a few more rows, Gx ≤ h."""

import numpy as np

from lpmdp._base.arrays import Floats, typical_size
from lpmdp._base.errors import ModelError
from lpmdp._base.tolerances import FEASIBLE, NEGLIGIBLE, TINY, rounding_error
from lpmdp.exact.advantages import advantages
from lpmdp.exact.chain import Chain
from lpmdp.model.constraint import Limits
from lpmdp.projection.flow import FlowProjection

_STRICT_ROUNDS = 10
_MOST_ROUNDS = 200
_FLAT = 0.01  # a search along a line ends where this share of the first slope is left


class LimitedProjection:
    """The answer is the flow projection of y - Gᵀλ for the right prices λ ≥ 0.

    G's rows are dense and would ruin the sparse factor, so λ has a small Newton method of its own.
    The dual is concave and piecewise quadratic, with gradient Gx - h.
    """

    def __init__(self, flow: FlowProjection, limits: Limits):
        self._flow = flow
        self._rows, self._bounds = _decisive_parts(flow, limits)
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


def _decisive_parts(flow: FlowProjection, limits: Limits) -> tuple[Floats, Floats]:
    """The same limits on the polytope, with rows that hold only what a policy can change.

    Adding a combination of the flow constraints to a row changes nothing. With the row's values
    under some policy, that takes off any common part, and moves the usage of a rare accident to
    the actions that risk it. What is left is scaled up to where the projection can feel it.
    """
    dynamics = flow.dynamics
    chain = Chain(dynamics, dynamics.uniform())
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
