"""Linear programs through SciPy's HiGHS."""

from typing import Any

import numpy as np

from lpmdp._arrays import Floats, Sparse
from lpmdp._threads import interruptible

SOLVED, CAPPED, INFEASIBLE, UNBOUNDED = range(4)


def linear_program(
    costs: Floats,
    equalities: Sparse,
    totals: Floats,
    inequalities: Sparse = None,
    limits: Floats | None = None,
    max_iterations: int | None = None,
) -> Any:
    """Minimise over x ≥ 0. Returns `linprog`'s result, with `multipliers` ≥ 0 on the limits."""
    from scipy.optimize import linprog

    # HiGHS's tolerances are absolute, so give it costs of size 1.
    scale = float(np.abs(costs).max()) or 1.0
    options = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
    result = interruptible(
        lambda: linprog(
            costs / scale,
            A_ub=inequalities,
            b_ub=limits,
            A_eq=equalities,
            b_eq=totals,
            options={**options, "maxiter": max_iterations},
        ),
        long=len(costs) > 1000,
    )
    if result.status == SOLVED:
        result.x = np.maximum(result.x, 0.0)
        result.fun *= scale
        result.multipliers = np.maximum(-scale * result.ineqlin.marginals, 0.0)
    return result
