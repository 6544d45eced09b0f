"""The best policy under side constraints, for the discounted, the total or the average cost.

HiGHS or column generation makes a plan: an occupancy, and prices on the limits. Neither is
trusted. The plan's policy is evaluated afresh, and the prices give a lower bound by duality.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats
from lpmdp._base.display import figure, progress_bar
from lpmdp._base.errors import ModelError, Option
from lpmdp._base.tolerances import ACCURATE, SIX_DIGITS, is_accurate, is_feasible, rounding_error
from lpmdp.exact.chain import Chain
from lpmdp.exact.columns import OCCUPANCY_TERMS, Columns, Plan
from lpmdp.exact.criterion import Criterion as Criterion
from lpmdp.exact.criterion import Discounted as Discounted
from lpmdp.exact.evaluation import from_start
from lpmdp.exact.optimise import NoOptimum
from lpmdp.exact.rationals import exact_optimum_within
from lpmdp.exact.solution import Solution
from lpmdp.linalg.programs import Answer, Program, exact_is_affordable
from lpmdp.linalg.simplex import Status
from lpmdp.model.constraint import Limits
from lpmdp.model.graph import OTHER_CRITERIA
from lpmdp.model.mdp import MDP, signed, with_costs
from lpmdp.model.policy import Policy

_MOST_POLICIES = 10_000
# When the first optimum belongs to no policy, tied ones are tried. That is as hard as the knapsack
# problem, so the search ends after this many small programs, or fewer large ones.
_MOST_TIES = 3000
_TIES_WORK = 2_000_000  # entries of all those programs together


class Constrained(NamedTuple):
    """A policy, with its own occupancy and a bound on the error in its objective."""

    probabilities: Floats
    occupancy: Floats
    multipliers: Floats
    bound: float  # infinite if the policy breaks a limit
    iterations: int
    size: float  # of the objective's terms


def solve_constrained(
    mdp: MDP,
    costs: Floats,
    limits: Limits,
    method: str = "auto",
    tol: float = SIX_DIGITS,
    cap: int | None = None,
) -> Solution:
    """What `solve` returns under constraints, for these costs."""
    criterion = Discounted(mdp, method, amounts=np.abs(costs) + np.abs(limits.rows).sum(axis=0))
    found = constrained_optimum(criterion, costs, limits, tol, cap)
    values = Chain(criterion.dynamics, found.probabilities).values(costs)
    bound = found.bound + abs(from_start(mdp, values) - float(costs @ found.occupancy))
    return Solution(
        policy=Policy(mdp, probabilities=found.probabilities),
        values=signed(mdp, values),
        objective=from_start(mdp, signed(mdp, values)),
        error_bound=bound,
        converged=bound <= tol * max(1.0, found.size * ACCURATE / SIX_DIGITS),
        iterations=found.iterations,
        constraint_names=limits.names,
        usage=limits.usage @ found.occupancy,
        shadow_prices=signed(mdp, limits.prices(found.multipliers)),
        mdp=with_costs(mdp, costs),
    )


def constrained_optimum(
    criterion: Criterion, costs: Floats, limits: Limits, tol: float, cap: int | None = None
) -> Constrained:
    """The best policy found that keeps the limits. Raises `ModelError` if none is."""
    problem = _Problem(criterion, costs, limits, tol, cap)
    plan = None
    best = None
    for plan in problem.plans():
        found = problem.realise(plan)
        best = found if best is None or found.bound < best.bound else best
        if problem.is_settled(best):
            break
    if best is None or not problem.is_settled(best) or problem.is_degenerate(best):
        exact = problem.exact_plan()
        if exact is not None:
            plan = exact
            found = problem.realise(exact)
            # The simpler policy stands, unless the exact optimum shows that it falls short.
            best = None if best is None else problem.judged_by(exact, best)
            if best is None or (not problem.is_settled(best) and found.bound < best.bound):
                best = found
    if plan is None or best is None:
        raise _infeasible(criterion, limits)
    if problem.is_converged(best):
        return best

    missed = np.abs(found.occupancy - plan.occupancy)
    if missed.max() > SIX_DIGITS * plan.occupancy.max():
        tied = next(filter(problem.is_converged, problem.tied_optima(plan)), None)
        if tied is not None:
            return tied
        pair = criterion.mdp.space.name_pairs([int(missed.argmax())])
        raise ModelError(criterion.unattainable(pair))
    if best.bound == np.inf:
        raise ModelError(
            "Rounding error kept the solver from meeting the constraints. Bring the largest "
            "usages nearer to the others; to forbid an action, mark it unavailable."
        )
    return best


def require_feasible(criterion: Criterion, limits: Limits) -> None:
    """Raise a `ModelError` that names the limits which no policy can keep, if there are any."""
    if _first_plan(criterion, np.zeros(criterion.dynamics.n_pairs), limits) is None:
        raise _infeasible(criterion, limits)


class _Problem:
    """Minimise costs @ x over a criterion's occupancies that keep the limits."""

    def __init__(
        self, criterion: Criterion, costs: Floats, limits: Limits, tol: float, cap: int | None
    ):
        self._criterion = criterion
        self._costs = costs
        self._limits = limits
        self._tol = tol
        self._cap = cap

    def plans(self) -> Iterator[Plan]:
        """One method's plan and then the other's. There is none if the limits cannot be kept."""
        if self._criterion.use_highs:
            yield from self._by_highs()
        try:
            yield from self._by_columns()
        except NoOptimum:
            # At discount 1, prices can make a loop gain. Only the whole LP can then weigh it.
            yield from self._by_highs(alone=True)

    def exact_plan(self) -> Plan | None:
        """The plan that rational arithmetic finds, if it can be afforded and there is one."""
        criterion = self._criterion
        if self._cap or not exact_is_affordable(criterion.dynamics.n_states, len(self._costs)):
            return None
        if not self._whole.is_small:
            return None
        variables = self._variables(criterion.usable)
        answer = exact_optimum_within(criterion, self._costs, self._limits, variables)
        if answer.status is not Status.SOLVED:
            return None
        plan = self._plan_of(answer, variables)
        return plan._replace(lower=float(self._costs @ plan.occupancy), is_exact=True)

    def realise(self, plan: Plan) -> Constrained:
        """The plan's policy, judged by what it really does."""
        probabilities, occupancy = self._criterion.realise(plan.occupancy, plan.choice)
        found = Constrained(
            probabilities, occupancy, plan.multipliers, np.inf, plan.iterations, 0.0
        )
        return self.judged_by(plan, found)

    def judged_by(self, plan: Plan, found: Constrained) -> Constrained:
        """The same policy, with the bound that this plan proves."""
        limits = self._limits
        occupancy = found.occupancy
        if not (np.isfinite(occupancy).all() and limits.are_met(occupancy)):
            return found._replace(bound=np.inf)
        size = float(np.abs(self._costs) @ occupancy)
        bound = abs(self._costs @ occupancy - plan.lower) + rounding_error(size, OCCUPANCY_TERMS)
        if not plan.is_exact:
            # An excess within rounding error still buys a lower cost, at these prices.
            excess = np.maximum(limits.rows @ occupancy - limits.bounds, 0.0)
            doubt = rounding_error(np.abs(limits.rows) @ occupancy, OCCUPANCY_TERMS)
            bound += plan.multipliers @ (excess + doubt)
        return found._replace(bound=float(bound), size=size)

    def is_settled(self, found: Constrained) -> bool:
        """Whether the bound is within the tolerance, or as near as arithmetic allows."""
        floor = 8 * rounding_error(found.size, OCCUPANCY_TERMS)
        return found.bound <= max(self._criterion.allowed_error(self._tol, found.size), floor)

    def is_converged(self, found: Constrained) -> bool:
        """Whether the bound is small enough to show that the policy is the plan's."""
        allowed = self._criterion.allowed_error(self._tol, found.size)
        return is_accurate(found.bound, found.size, allowed)

    def is_degenerate(self, found: Constrained) -> bool:
        """Whether more limits bind than the policy mixes for, so that prices say too little."""
        limits = self._limits
        room = limits.bounds - limits.rows @ found.occupancy
        binds = is_feasible(room, np.abs(limits.rows) @ found.occupancy) & (limits.bounds != 0)
        used = (found.probabilities > SIX_DIGITS) & (found.occupancy > 0)
        mixes = used.sum() - np.count_nonzero(self._criterion.dynamics.total(found.occupancy))
        return bool(len(set(limits.owner[binds])) > mixes)

    def tied_optima(self, plan: Plan) -> Iterator[Constrained]:
        """The policies of other occupancies that are as good as the plan's.

        A vertex can split into loops that an optimum with more pairs in use links. If that too
        holds a loop that its policy cannot leave, or does not enter, look for one without it.
        """
        criterion = self._criterion
        priced = self._costs + plan.multipliers @ self._limits.rows
        slack = SIX_DIGITS * float(np.abs(self._costs) @ plan.occupancy)
        waiting = [self._variables(criterion.tied(priced) | (plan.occupancy > 0))]
        tries = int(np.clip(_TIES_WORK // self._program(waiting[0]).matrix.nnz, 3, _MOST_TIES))
        while waiting and tries:
            tries -= 1
            variables = waiting.pop()
            program = self._program(variables)
            answer = program.solve_with_highs()
            worse_by = program.costs @ answer.x - self._costs @ plan.occupancy
            if answer.status is not Status.SOLVED or worse_by > slack:
                continue
            planned = self._occupancy(program.widest(answer), variables)
            found = self.realise(plan._replace(occupancy=planned))
            yield found
            misfits = islice(
                criterion.misfits(planned, found.probabilities, found.occupancy, variables), tries
            )
            fewer = [variables & ~misfit for misfit in misfits if (variables & misfit).any()]
            waiting += [each for each in reversed(fewer) if each.any()]

    def _by_columns(self) -> Iterator[Plan]:
        columns = Columns(self._criterion, self._costs, self._limits.rows, self._limits.bounds)
        with progress_bar(None, "policies", False if self._criterion.use_highs else None) as bar:

            def report(gap: float) -> None:
                bar.set_postfix_str(f"gap {gap:.2g}", refresh=False)
                bar.update()

            plan = columns.optimise(self._tol, self._cap or _MOST_POLICIES, report)
        if plan is not None:
            yield plan

    def _by_highs(self, alone: bool = False) -> Iterator[Plan]:
        variables = self._variables(self._criterion.usable)
        program = self._program(variables)
        answer = program.solve(self._cap) if alone else program.solve_with_highs(self._cap)
        if answer.status is Status.CAPPED:
            raise ModelError(
                f"The constrained problem was not solved in {self._cap} iterations. Raise ",
                Option("max_iterations"),
                ".",
            )
        if alone and answer.status not in (Status.SOLVED, Status.INFEASIBLE):
            raise NoOptimum(
                f"With discount 1 there is no best policy: within the constraints, a loop gains "
                f"for ever. {OTHER_CRITERIA}"
            )
        if answer.status is not Status.SOLVED:
            return
        try:
            yield self._plan_of(answer, variables)
        except NoOptimum:
            if alone:
                raise

    def _plan_of(self, answer: Answer, variables: Bools) -> Plan:
        occupancy = self._occupancy(answer.x, variables)
        multipliers = -answer.prices[len(answer.prices) - len(self._limits) :]
        size = float(np.abs(self._costs) @ occupancy)
        target = self._criterion.allowed_error(self._tol, size) / 10
        choice, value = self._criterion.best(self._costs + multipliers @ self._limits.rows, target)
        lower = value - float(multipliers @ self._limits.bounds)
        return Plan(occupancy, multipliers, choice, lower, answer.iterations)

    @cached_property
    def _whole(self) -> Program:
        equalities, totals = self._criterion.flow(self._criterion.balance, self._criterion.start)
        extra = equalities.shape[1] - len(self._costs)
        rows = sparse.csr_array(np.pad(self._limits.rows, ((0, 0), (0, extra))))
        return Program(
            np.pad(self._costs, (0, extra)),
            sparse.vstack([equalities, rows], format="csc"),
            np.append(totals, self._limits.bounds),
            inequalities=len(self._limits),
        )

    def _variables(self, pairs: Bools) -> Bools:
        """The LP's variables that are left if only these pairs may have an occupancy."""
        return np.pad(pairs, (0, len(self._whole.costs) - len(pairs)), constant_values=True)

    def _program(self, variables: Bools) -> Program:
        whole = self._whole
        return replace(whole, costs=whole.costs[variables], matrix=whole.matrix[:, variables])

    def _occupancy(self, x: Floats, variables: Bools) -> Floats:
        every = np.zeros(len(variables))
        every[variables] = x
        return every[: len(self._costs)]


def _first_plan(criterion: Criterion, costs: Floats, limits: Limits) -> Plan | None:
    """A plan that keeps the limits, and is the best to the accuracy that a message needs."""
    problem = _Problem(criterion, costs, limits, ACCURATE, None)
    kept = None
    for plan in problem.plans():
        if limits.are_met(plan.occupancy):
            kept = plan
            size = float(np.abs(costs) @ plan.occupancy)
            if abs(costs @ plan.occupancy - plan.lower) <= SIX_DIGITS * size:
                break
    return kept


def _infeasible(criterion: Criterion, limits: Limits) -> ModelError:
    """Name the limits that cannot be met alone or, failing that, a least set that conflicts."""

    def attainable(row: int, others: list[int]) -> float:
        """The least of one row while the others hold: inf if they cannot, -inf if it has no end."""
        rest = limits.only([other for other in others if other != row])
        try:
            plan = _first_plan(criterion, limits.rows[row], rest)
        except NoOptimum:
            return -np.inf
        return np.inf if plan is None else float(limits.rows[row] @ plan.occupancy)

    def report(row: int, least: float) -> str:
        usage = least / limits.factor[row] + 0.0
        # Six digits may not show how the usage differs from the limit.
        is_close = abs(least - limits.bounds[row]) <= 10 * SIX_DIGITS * abs(least)
        digits = 12 if is_close else 6
        best = figure(usage, digits)
        return f"for {limits.describe(row, digits)} the best usage attainable is {best}"

    every = list(range(len(limits)))
    alone = [attainable(row, []) for row in every]
    hopeless = [report(row, alone[row]) for row in every if alone[row] > limits.bounds[row]]
    if hopeless:
        return ModelError(f"No policy meets the constraints: {'; '.join(hopeless)}. Relax it.")
    conflict = every
    for row in every:
        if attainable(row, conflict) == np.inf:
            conflict = [other for other in conflict if other != row]
    reports = [report(row, attainable(row, conflict)) for row in conflict]
    return ModelError(
        f"No policy meets these constraints together. While the others hold, "
        f"{'; '.join(reports)}. Relax one of them."
    )
