"""A user's convex function of the occupancy, and three ways to lower it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.errors import ModelError, as_floats
from lpmdp._base.tolerances import EPSILON, FEASIBLE, NEGLIGIBLE, SIX_DIGITS, TINY, rounding_error
from lpmdp.exact.chain import Chain
from lpmdp.exact.constrained import Discounted, constrained_optimum
from lpmdp.exact.optimise import NoOptimum
from lpmdp.linalg.programs import Program
from lpmdp.linalg.simplex import Status
from lpmdp.model.constraint import Constraint, as_limits
from lpmdp.model.mdp import MDP
from lpmdp.projection.polytope import Occupancies

Objective: TypeAlias = Callable[[Floats], tuple[float, ArrayLike]]

# Where some policy never ends, as multiples of another policy's expected steps:
_LONGEST_WANDERING = 10  # the first point's, of those of a policy that heads for the end
_MOST_STEPS = 100  # of the rivals that a bound covers, if the tangent falls for ever along a loop


class Point(NamedTuple):
    """An occupancy, with the function's value and gradient there."""

    x: Floats
    value: float
    gradient: Floats

    @property
    def size(self) -> float:
        """The scale of the terms in the value, against which its rounding error is judged."""
        return abs(self.value) + float(np.abs(self.gradient) @ self.x)

    def tangent_at(self, x: Floats) -> float:
        return self.value + float(self.gradient @ (x - self.x))


class Proof(NamedTuple):
    """No occupancy has a value below `lower`."""

    lower: float
    prices: Floats  # of the constraints, in the linear problem that gave the bound


class ConvexProblem:
    """Minimise a function over the occupancies from `mdp.start` that meet some constraints."""

    def __init__(self, mdp: MDP, objective: Objective, constraints: Iterable[Constraint]):
        if not callable(objective):
            raise ModelError(
                "objective must be a function that takes an occupancy and returns (value, "
                "gradient). For costs that are linear in the visits, use solve."
            )
        self.mdp = mdp
        self.limits = as_limits(mdp, constraints)
        self._objective = objective
        self._criterion = Discounted(mdp)
        self.polytope = Occupancies(mdp, mdp.start, self.limits)
        self.dynamics = self.polytope.dynamics
        self._reachable = self._criterion.usable
        allowed = self.polytope.allowed.astype(float)
        self.uniform = self.dynamics.shares(allowed, allowed)
        self.rows = self.limits.rows if self.limits else np.empty((0, self.dynamics.n_pairs))
        self.bounds = self.limits.bounds if self.limits else np.empty(0)
        self.cuts: list[Point] = []  # the cutting planes keep their tangents from turn to turn
        self.first = self._first_point()

    def occupancy(self, probabilities: Floats) -> Floats:
        return self._criterion.occupancy(probabilities)

    def shares(self, x: Floats) -> Floats:
        return self.polytope.shares(x, self.uniform)

    def realised(self, x: Floats) -> tuple[Floats, Point] | None:
        """The policy of the allowed occupancy nearest to x, and its own point, computed afresh."""
        if self.limits and not self.limits.are_met(x):
            # A trace of the first point keeps an entropy's gradient finite.
            x = self.project(x) + NEGLIGIBLE * self.first.x
        found = [self._followed(x)]
        if self.polytope.has_loops:  # x may hold a loop that it never enters; a trace leads there
            found.append(self._followed(x + FEASIBLE * (self.first.x - x)))
        return min(filter(None, found), key=lambda each: each[1].value, default=None)

    def _followed(self, x: Floats) -> tuple[Floats, Point] | None:
        probabilities = self.shares(x)
        point = self.at(self.occupancy(probabilities))
        if point is None or (self.limits and not self.limits.are_met(point.x)):
            return None
        return probabilities, point

    def project(self, y: Floats) -> Floats:
        return np.where(self._reachable, self.polytope.project(y), 0.0)

    def at(self, x: Floats) -> Point | None:
        """The function at x, or None if x is outside the region where it is finite."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            returned = self._objective(x.copy())
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ModelError(
                f"objective returned {type(returned).__name__}; it must return (value, gradient)."
            )
        value = float(as_floats("The objective's value", returned[0], ()))
        name = "The objective's gradient (one number for each of mdp.pairs)"
        # No policy visits an unreachable pair, so its gradient has no effect.
        gradient = np.where(self._reachable, as_floats(name, returned[1], x.shape), 0.0)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return Point(x, value, gradient)
        return None

    def _first_point(self) -> Point:
        """A point that visits every pair that can be visited, where an entropy has a gradient."""
        x = self._wandering()
        if self.limits and not self.limits.are_met(x):
            x = self._with_every_pair(self.project(x))
            self._reachable = x > 0  # the limits forbid the rest
        point = self.at(x)
        if point is not None:
            return point
        unvisited = np.flatnonzero(x == 0)
        hint = ""
        if len(unvisited):
            hint = (
                f" No policy visits {self.mdp.space.name_pairs(unvisited, 2)}, so the value "
                f"must be finite at 0 visits: write x log x as scipy.special.xlogy(x, x)."
            )
        raise ModelError(
            f"The objective's value or gradient is not finite at the first occupancy tried, which "
            f"takes every action.{hint}"
        )

    def _wandering(self) -> Floats:
        """The uniform policy's occupancy. Among loops, it is nudged until it ends fairly soon."""
        x = self.occupancy(self.uniform)
        if self.polytope.has_loops:
            direct = self.polytope.steady()
            longest = _LONGEST_WANDERING * self.occupancy(direct).sum()
            share = 1.0
            while not x.sum() <= longest:
                share *= 0.7
                x = self.occupancy(share * self.uniform + (1 - share) * direct)
        return x

    def _with_every_pair(self, x: Floats) -> Floats:
        """Mix in occupancies that visit the pairs which x leaves out, while there are any."""
        total = x.copy()
        count = 1
        while True:
            missing = self._reachable & (total == 0)
            if not missing.any():
                break
            covering = self._linear_optimum(-missing.astype(float), x)[0]
            if not covering[missing].any():
                break
            total += covering
            count += 1
        return total / count

    def lower_bound(self, point: Point) -> Proof:
        """The least that this tangent can be. It may pass below the function's own point."""
        corner, least, prices = self._linear_optimum(point.gradient, point.x)
        # At a maximum the tangent is flat too, and no step would ever show the fault.
        halfway = self.at((point.x + corner) / 2)
        if halfway is not None:
            self._require_above(halfway, point)
        lower = point.value + least - float(point.gradient @ point.x)
        return Proof(lower - rounding_error(point.size), prices)

    def _linear_optimum(self, costs: Floats, x: Floats) -> tuple[Floats, float, Floats]:
        """The best occupancy for linear costs, a lower bound on their total, and the prices."""
        if self.polytope.has_loops:
            return self._capped_optimum(costs, _MOST_STEPS * float(x.sum()))
        if self.limits:
            found = constrained_optimum(self._criterion, costs, self.limits, 0.0)
            least = float(costs @ found.occupancy) - found.bound
            return found.occupancy, least, self.limits.prices(found.multipliers)
        choice, least = self._criterion.best(costs, 0.0)
        return self._criterion.occupancy(self.dynamics.indicator(choice)), least, np.empty(0)

    def _capped_optimum(self, costs: Floats, steps: float) -> tuple[Floats, float, Floats]:
        """The same where a loop may gain, with a bound for the policies of at most so many steps.

        With prices on the limits, and a toll on each step that leaves no loop gaining, the bound is
        the optimum less what the prices and the toll can collect.
        """
        corner = None
        multipliers = np.zeros(len(self.bounds))
        if self.limits:
            answer = self.program(costs, steps).solve_with_highs()
            if answer.status is Status.SOLVED:
                corner = np.maximum(answer.x, 0.0)
                multipliers = np.maximum(-answer.prices[self.dynamics.n_states :], 0.0)
                multipliers = multipliers[: len(self.bounds)]
        toll, choice, least = self._least_toll(costs + multipliers @ self.rows)
        if corner is None:
            corner = self.occupancy(self.dynamics.indicator(choice))
        prices = self.limits.prices(multipliers) if self.limits else np.empty(0)
        return corner, least - float(multipliers @ self.bounds) - toll * steps, prices

    def _least_toll(self, costs: Floats) -> tuple[float, Ints, float]:
        """Roughly the least toll under which there is a best policy, that policy and its total."""
        with suppress(NoOptimum):
            return 0.0, *self._criterion.best(costs, 0.0)
        high = -2 * float(costs.min())
        low = NEGLIGIBLE * high
        best = self._criterion.best(costs + high, 0.0)
        while high > 2 * low:
            toll = float(np.sqrt(low) * np.sqrt(high))
            try:
                best = self._criterion.best(costs + toll, 0.0)
                high = toll
            except NoOptimum:
                low = toll
        return high, *best

    def program(self, costs: Floats, steps: float) -> Program:
        """The LP over the occupancies. Among loops, a cap on the expected steps bounds it."""
        rows, bounds = self.polytope.side_rows()
        if self.polytope.has_loops:
            rows = np.vstack([rows, np.ones(len(costs))])
            bounds = np.append(bounds, steps)
        matrix = sparse.vstack([self.dynamics.flow_columns().T, sparse.csr_array(rows)])
        return Program(costs, matrix, np.append(self.mdp.start, bounds), len(bounds))

    def refuse_runaway(self, x: Floats) -> None:
        if x.sum() > self.first.x.sum() / FEASIBLE:
            raise NoOptimum(
                f"With discount 1 there is no best policy: the objective keeps falling along a "
                f"loop through {self.mdp.space.name_pairs([int(x.argmax())])}. Use a discount "
                f"below 1, or limit the number of steps with a Constraint."
            )

    def check_convexity(self, one: Point, other: Point) -> None:
        """Each point must lie above the other's tangent, or no bound from a tangent holds."""
        self._require_above(one, other)
        self._require_above(other, one)

    def _require_above(self, point: Point, tangent: Point) -> None:
        shortfall = tangent.tangent_at(point.x) - point.value
        if shortfall > SIX_DIGITS * (point.size + tangent.size + self.first.size):
            raise ModelError(
                f"The objective is not convex, or its gradient is wrong: its value at one "
                f"occupancy is {shortfall:.3g} below its tangent at another. To maximise a concave "
                f"function, such as an entropy, negate both its value and its gradient."
            )


# Projected steps are the cheapest, and suit a function that curves about equally everywhere. An
# entropy curves like 1/x, which natural steps allow for. A maximum or an absolute value has kinks,
# where no single tangent proves anything, and cutting planes combine several.

_MEMORY = 10  # a step need only improve on the worst of this many last points
_ENOUGH = 0.001  # of the gain that the slope promises
_LARGEST_LOG_CHANGE = 5.0  # in a probability, in one step
_MOST_CUT_ENTRIES = 200_000  # cuts are dense, and HiGHS slows with them


def projected_steps(problem: ConvexProblem, point: Point) -> Iterator[Point]:
    """x ← Π(x − a∇f), with Barzilai and Borwein's step a: the inverse of the last curvature."""
    recent = deque([point], _MEMORY)
    step = np.inf
    while point.gradient.any():
        reach = float(np.linalg.norm(point.x) / np.linalg.norm(point.gradient))
        # Much farther out, the projection would lose the digits of x.
        step = reach if np.isinf(step) else min(step, reach / SIX_DIGITS)
        try:
            direction = problem.project(point.x - step * point.gradient) - point.x
        except ModelError:  # too far out to project, so let another method go on
            return
        slope = -float(direction @ direction) / step
        along = partial(_along_line, point.x, direction)
        reached = _backtrack(problem, recent, along, slope, np.zeros(len(direction)))
        if reached is None:
            return
        moved = reached.x - point.x
        step = _spectral_step(moved, reached.gradient - point.gradient, 1.0, step)
        point = reached
        recent.append(point)
        yield point
    yield point


def natural_steps(problem: ConvexProblem, point: Point) -> Iterator[Point]:
    """log π ← log π − aA, where A is the policy's advantage when the gradient is the cost.

    This is the natural policy gradient. A rare action moves by a factor, not by an amount, so it
    can become as rare as it should be and never vanishes. Constraints add prices to the gradient,
    chosen afresh so that each step meets them to first order.
    """
    probabilities = _tilted(problem, problem.shares(point.x), 0.0)
    start = problem.at(problem.occupancy(probabilities))
    if start is None:
        return
    point = start
    recent = deque([point], _MEMORY)
    advantages = _advantages(problem, probabilities, point)
    step = 1 / max(np.abs(advantages[0]).max(), TINY)
    while True:
        prices = _prices(problem, point.x, advantages, step)
        weights = np.append(1.0, prices)
        change = np.clip(-step * (weights @ advantages), -_LARGEST_LOG_CHANGE, _LARGEST_LOG_CHANGE)
        slope = float((point.x * change) @ (weights @ advantages))
        path = _PolicyPath(problem, probabilities, change)
        reached = _backtrack(problem, recent, path, slope, prices @ problem.rows)
        if reached is None:
            return
        moved = np.log((path.reached + TINY) / (probabilities + TINY))
        before = advantages
        point = reached
        probabilities = path.reached
        advantages = _advantages(problem, probabilities, point)
        step = _spectral_step(moved, weights @ (advantages - before), point.x, step)
        recent.append(point)
        yield point


def cutting_planes(problem: ConvexProblem, point: Point) -> Iterator[Point]:
    """Minimise the highest of the tangents so far, by an LP, and take a tangent on the way there.

    The LP's multipliers average the tangents into one plane that lies below the function too, and
    that is what is yielded.
    """
    best = point
    cuts = problem.cuts
    cuts.append(point)
    most = _MOST_CUT_ENTRIES // len(point.x)
    while len(cuts) <= most:
        lowest = _lowest_above(problem, cuts, best)
        if lowest is None:
            return
        x, weights = lowest
        value = weights @ [cut.tangent_at(best.x) for cut in cuts]
        average = Point(best.x, float(value), weights @ [cut.gradient for cut in cuts])
        # The LP's answer jumps about, so look mostly near the best point.
        for share in (0.1, 0.5, 1.0):
            trial = problem.at(best.x + share * (x - best.x))
            if trial is None:
                break
            problem.check_convexity(best, trial)
            cuts.append(trial)
            if trial.value >= best.value:
                break
            best = trial
        yield Point(best.x, average.tangent_at(best.x), average.gradient)


def _lowest_above(
    problem: ConvexProblem, cuts: list[Point], best: Point
) -> tuple[Floats, Floats] | None:
    """The occupancy at which the highest tangent is lowest, and each tangent's weight there."""
    # The last variable is the depth of that tangent below the best value, in units of `scale`.
    scale = max(np.abs(cut.gradient).max() for cut in cuts) + TINY
    slopes = np.array([cut.gradient for cut in cuts]) / scale
    room = np.array([best.value - cut.value + cut.gradient @ cut.x for cut in cuts]) / scale
    within = problem.program(np.zeros(len(best.x)), 2 * float(best.x.sum()))
    depth = sparse.csr_array(np.ones((len(cuts), 1)))
    program = Program(
        costs=np.append(within.costs, -1.0),
        matrix=sparse.block_array([[within.matrix, None], [sparse.csr_array(slopes), depth]]),
        totals=np.append(within.totals, room),
        inequalities=within.inequalities + len(cuts),
    )
    answer = program.solve_with_highs()
    weights = -answer.prices[-len(cuts) :]
    if answer.status is not Status.SOLVED or not weights.any():
        return None
    return answer.x[:-1], weights / weights.sum()


def _backtrack(
    problem: ConvexProblem,
    recent: deque[Point],
    path: Callable[[float], Floats],
    slope: float,
    charges: Floats,
) -> Point | None:
    """Halve the way along a path until f(x) + charges @ x is low enough, or give None."""
    point = recent[-1]
    ceiling = max(old.value + charges @ old.x for old in recent) + NEGLIGIBLE * point.size
    length = 1.0
    while slope < 0 and length > FEASIBLE:
        trial = problem.at(path(length))
        if trial is not None:
            problem.check_convexity(point, trial)
            if trial.value + charges @ trial.x <= ceiling + _ENOUGH * length * slope:
                return trial
        length /= 2
    return None


def _spectral_step(moved: Floats, turned: Floats, weights: Floats | float, last: float) -> float:
    """The distance moved over the change in gradient, or a longer step if there was none."""
    curvature = float((weights * moved) @ turned)
    if curvature <= 0:
        return min(10 * last, 1 / TINY**0.5)
    return float((weights * moved) @ moved) / curvature


def _along_line(x: Floats, direction: Floats, length: float) -> Floats:
    return x + length * direction


class _PolicyPath:
    """The occupancies of the policies π exp(length × change). It keeps the last one `reached`."""

    def __init__(self, problem: ConvexProblem, probabilities: Floats, change: Floats):
        self._problem = problem
        self._probabilities = probabilities
        self._change = change
        self.reached = probabilities

    def __call__(self, length: float) -> Floats:
        self.reached = _tilted(self._problem, self._probabilities, length * self._change)
        return self._problem.occupancy(self.reached)


def _tilted(problem: ConvexProblem, probabilities: Floats, change: Floats | float) -> Floats:
    """The policy in proportion to π exp(change), with no action too rare to come back."""
    weights = np.maximum(probabilities * np.exp(change), EPSILON) * problem.polytope.allowed
    shares: Floats = weights / problem.dynamics.spread(problem.dynamics.total(weights))
    return shares


def _advantages(problem: ConvexProblem, probabilities: Floats, point: Point) -> Floats:
    """A row of advantages for the gradient as costs, then one for each limit's usage."""
    dynamics = problem.dynamics
    chain = Chain(dynamics, probabilities)
    rows = []
    for costs in (point.gradient, *problem.rows):
        values = chain.values(costs)
        rows.append(dynamics.lookahead(costs, values) - dynamics.spread(values))
    return np.array(rows)


def _prices(problem: ConvexProblem, x: Floats, advantages: Floats, step: float) -> Floats:
    """The prices λ ≥ 0 with which a step keeps the limits, as far as they are linear in it.

    A change d in log π changes a usage by Σ x d A, where A is the usage's own advantage.
    """
    from scipy.optimize import nnls

    if not len(problem.rows):
        return np.empty(0)
    products = (advantages[1:] * x) @ advantages.T
    excess = (problem.rows @ x - problem.bounds) / step - products[:, 0]
    curvature = products[:, 1:]
    # An upper and a lower limit on one usage make the matrix singular.
    ridge = FEASIBLE * np.trace(curvature) + EPSILON**2
    root = np.linalg.cholesky(curvature + ridge * np.eye(len(excess))).T
    prices: Floats = nnls(root, np.linalg.solve(root.T, excess))[0]
    return prices
