"""The best policy for known costs."""

from collections.abc import Iterable

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp._base.errors import ModelError, Option, as_count, as_number, check_choice, warn
from lpmdp._base.tolerances import ACCURATE, SIX_DIGITS
from lpmdp.exact.bellman import Estimate
from lpmdp.exact.constrained import solve_constrained as solve_constrained
from lpmdp.exact.evaluation import from_start
from lpmdp.exact.optimise import METHODS, Search, run_search
from lpmdp.exact.run import DEFAULT_CAP, cost_scale
from lpmdp.exact.solution import Solution
from lpmdp.model.constraint import Constraint, as_limits
from lpmdp.model.mdp import MDP, check_model, known_costs, signed
from lpmdp.model.policy import policy_of


def solve(
    mdp: MDP,
    method: str = "auto",
    *,
    tol: float = 1e-6,
    max_iterations: int | None = None,
    constraints: Iterable[Constraint] = (),
    keep_iterates: bool = False,
) -> Solution:
    """The policy with the best expected discounted total, from the model's true means.

    It solves v(s) = minₐ c(s, a) + β Σ P(s′ | s, a) v(s′).

    At discount 1 the answer is the best policy that ends. A closed set of states in which all is
    free counts as an ending. A state from which ending cannot be made certain is a dead end: its
    cost is inf, or its reward -inf, and the policy keeps away from it.

    Parameters
    ----------
    mdp : MDP
    method : str
        "value-iteration", "policy-iteration", "modified-policy-iteration", "lp" (HiGHS), or
        "auto", which watches its own progress and switches among the first three.
    tol : float
        The largest error allowed in any value. For small costs it shrinks with them. Where rounding
        error allows no better, a value above 1000 may be off by `tol` for each 1000 of its size.
    max_iterations : int
        Stop after this many, a million by default, with a warning and a bound that holds.
    constraints : list of Constraint
        "lp" hands them to HiGHS. The other methods price policies for column generation, and
        "auto" chooses between the two.
    keep_iterates : bool
        Keep value iteration's sweeps in `solution.iterates`.

    Returns
    -------
    Solution
        If it did not converge, there is a warning too.

    Raises
    ------
    ModelError
        If the costs are unknown, or no policy meets the constraints. At discount 1, also if
        `mdp.start` cannot avoid a dead end, or a loop gains for ever.

    Examples
    --------
    >>> solution = lpmdp.solve(lpmdp.envs.ring())
    >>> solution.values.round(4)
    array([16.   , 16.625, 17.625])
    >>> solution.policy(2)
    'anticlockwise'
    """
    check_model(mdp)
    check_choice("method", method, METHODS)
    tol = as_number("tol", tol, 0)
    cap = None if max_iterations is None else as_count("max_iterations", max_iterations)
    costs = known_costs(mdp, "solve")
    limits = as_limits(mdp, constraints)
    if keep_iterates and (method != "value-iteration" or limits):
        raise ModelError('keep_iterates needs method="value-iteration" and no constraints.')
    if limits:
        solution = solve_constrained(mdp, costs, limits, method, tol, cap)
    else:
        target = scaled_tolerance(tol, costs)
        search = Search(mdp.dynamics, costs, target, cap or DEFAULT_CAP, acceptable=target)
        search.iterates = [] if keep_iterates else None
        found = run_search(mdp, search, method)
        values = signed(mdp, found.values)
        solution = Solution(
            policy=policy_of(mdp, found.choice),
            values=values,
            objective=from_start(mdp, values),
            error_bound=found.bound,
            converged=_is_within(found, tol),
            iterations=search.iterations,
            iterates=signed(mdp, np.array(search.iterates)) if keep_iterates else None,
            mdp=mdp,
        )
    if not solution.converged:
        _warn_unconverged(solution, tol, cap or DEFAULT_CAP)
    return solution


def scaled_tolerance(tol: float, costs: Floats) -> float:
    """With costs in small units, an absolute tolerance would accept any policy."""
    return tol * min(1.0, cost_scale(costs))


def _is_within(found: Estimate, tol: float) -> bool:
    """Each state is judged by its own size, so that a huge value elsewhere excuses nothing."""
    if found.errors is None or not np.isfinite(found.bound):
        return found.bound <= tol
    thousands = np.abs(found.values) * (ACCURATE / SIX_DIGITS)
    return bool((found.errors <= tol * np.maximum(thousands, 1.0)).all())


def _warn_unconverged(solution: Solution, tol: float, cap: int) -> None:
    mend = "Rounding error allows no better: raise tol."
    if solution.iterations >= cap:
        mend = "Raise max_iterations."
    elif not np.isfinite(solution.error_bound):
        mend = "Some policy's episodes are too long for the arithmetic: lower the discount."
    warn(
        f"solve did not converge: after {solution.iterations:,} iterations its error bound is "
        f"{solution.error_bound:.3g}, above ",
        Option("tol", tol),
        f". {mend}",
    )
