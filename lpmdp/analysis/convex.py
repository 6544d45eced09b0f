"""The policy whose occupancy minimises a convex function."""

from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Any

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp._base.display import progress_bar
from lpmdp._base.errors import as_count, as_number, warn
from lpmdp._base.results import ByPair
from lpmdp._base.tolerances import NEGLIGIBLE, is_accurate
from lpmdp.analysis.convex_steps import (
    ConvexProblem,
    Objective,
    Point,
    cutting_planes,
    natural_steps,
    projected_steps,
)
from lpmdp.exact.solution import Solved
from lpmdp.model.constraint import Constraint
from lpmdp.model.mdp import MDP, check_model
from lpmdp.model.policy import Policy

_METHODS = (projected_steps, natural_steps, cutting_planes)
_PATIENCE = 100  # a method hands over when this many steps have not halved the gap
_MOST_STEPS_UNPROVED = 20


class ConvexSolution(Solved, kind="convex solution"):
    """The answer of `solve_convex`. The fields not listed here are those of `Solution`.

    Attributes
    ----------
    policy : Policy
        It usually randomises, and is uniform in the states that it never reaches.
    occupancy : ndarray
        The policy's expected discounted visits to each of `mdp.pairs`, from `mdp.start`.
    objective : float
        The function's value there.
    error_bound : float
        The proved gap: no policy has a value lower than `objective` by more.
    """

    occupancy: ByPair

    def _columns(self) -> dict[str, Floats]:
        return {"visits": self.mdp.dynamics.total(self.occupancy)}


def solve_convex(
    mdp: MDP,
    objective: Objective,
    *,
    constraints: Iterable[Constraint] = (),
    tol: float = 1e-6,
    max_iterations: int = 20_000,
    progress: bool | None = None,
) -> ConvexSolution:
    """The policy whose occupancy x minimises a convex function f(x).

    A convex function lies above its tangent, so f* ≥ f(x) + min ∇f(x)ᵀ(x′ − x) over all
    occupancies x′. That minimum is one ordinary solve, with the gradient as the costs, and the
    search stops when it proves f(x) within `tol`. It takes projected gradient steps on the flow
    polytope. If they stall, natural gradient steps (for entropies) and cutting planes (for kinks)
    take turns with them.

    At discount 1 it chooses among the policies that end. Where the tangent falls for ever along a
    loop, the bound covers those whose episodes last up to 100 times as long as the answer's.

    Parameters
    ----------
    mdp : MDP
        Its costs are not used.
    objective : function
        `objective(x)` returns f(x) and its gradient, where x is the expected discounted visits to
        each of `mdp.pairs` from `mdp.start`. It is minimised whatever the model's sense. Where some
        visits are 0 it may return an infinite gradient or NaN, as an entropy does, and the search
        then keeps away from there.
    constraints : list of Constraint
    tol : float
        The largest gap allowed. For a function that varies by less than 1, it shrinks in step.
    max_iterations : int
        Stop after this many steps, with a warning and a bound that holds.
    progress : bool, optional
        Whether to show a bar. By default a slow run shows one in a terminal or a notebook.

    Returns
    -------
    ConvexSolution

    Raises
    ------
    ModelError
        If no policy meets the constraints, if at discount 1 none ends or the function falls for
        ever along a loop, or if its values and gradients show that it is not convex or that its
        gradient is wrong.

    Examples
    --------
    The policy that spreads its visits most evenly over the pairs:

    >>> even = lpmdp.solve_convex(lpmdp.envs.ring(), lambda x: (x @ x, 2 * x))
    >>> even.occupancy.round(3)
    array([1.667, 1.667, 1.667, 1.667, 1.667, 1.667])
    """
    check_model(mdp)
    tol = as_number("tol", tol, 0)
    most = as_count("max_iterations", max_iterations)
    problem = ConvexProblem(mdp, objective, constraints)
    search = _Search(problem, tol, most)
    with progress_bar(None, "steps", progress) as bar:
        search.run(bar)
    best = search.best
    converged = is_accurate(search.gap, best.size, tol)
    if not converged:
        capped = search.iterations >= most
        mend = "Raise max_iterations." if capped else "Raise tol, or smooth the function's kinks."
        warn(
            f"solve_convex did not converge: after {search.iterations:,} steps its gap is "
            f"{search.gap:.3g}, above tol={tol:g}. {mend}"
        )
    limits = problem.limits
    return ConvexSolution(
        policy=Policy(mdp, probabilities=search.probabilities),
        occupancy=best.x,
        objective=best.value,
        error_bound=search.gap,
        converged=converged,
        iterations=search.iterations,
        constraint_names=limits.names if limits else (),
        usage=limits.usage @ best.x if limits else np.empty(0),
        shadow_prices=search.proof.prices,
        mdp=mdp,
    )


class _Search:
    """Lets the methods take turns, and keeps the best policy and the best proof among them."""

    def __init__(self, problem: ConvexProblem, tol: float, most: int):
        self._problem = problem
        self._most = most
        self.iterations = 0
        self.best = problem.first
        self.probabilities = problem.shares(self.best.x)
        self.proof = problem.lower_bound(self.best)
        self._target = tol * min(1.0, self.gap)

    @property
    def gap(self) -> float:
        return max(self.best.value - self.proof.lower, 0.0)

    def _is_over(self) -> bool:
        floor = NEGLIGIBLE * self.best.size
        return self.gap <= max(self._target, floor) or self.iterations >= self._most

    def run(self, bar: Any) -> None:
        """Stop at the target, or when every method has twice in a row gained little."""
        idle_turns = 0
        for method in cycle(_METHODS):
            if self._is_over() or idle_turns == 2 * len(_METHODS):
                return
            before = self.gap
            self._follow(method(self._problem, self.best), bar)
            idle_turns = 0 if self.gap < 0.8 * before else idle_turns + 1

    def _follow(self, tangents: Iterator[Point], bar: Any) -> None:
        """Take a method's steps for as long as they keep halving the gap."""
        halved_gap = self.gap
        halved_at = 0
        next_review = 1
        unreviewed = None
        for count, tangent in enumerate(tangents, 1):
            self.iterations += 1
            bar.update()
            self._problem.refuse_runaway(tangent.x)
            # A proof costs several steps, so it is sought only now and then.
            if count < next_review and self.iterations < self._most:
                unreviewed = tangent
                continue
            next_review = count + min(1 + count // 4, _MOST_STEPS_UNPROVED)
            unreviewed = None
            self._review(tangent)
            bar.set_postfix_str(f"gap {self.gap:.1e}", refresh=False)
            if self.gap <= halved_gap / 2:
                halved_gap = self.gap
                halved_at = count
            if self._is_over() or count - halved_at >= _PATIENCE:
                return
        if unreviewed is not None:
            self._review(unreviewed)

    def _review(self, tangent: Point) -> None:
        proof = self._problem.lower_bound(tangent)
        if proof.lower > self.proof.lower:
            self.proof = proof
        realised = self._problem.realised(tangent.x)
        if realised is not None and realised[1].value <= self.best.value:
            self.probabilities, self.best = realised
