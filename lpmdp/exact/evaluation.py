"""How good a policy is."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lpmdp._base.arrays import Bools, Floats
from lpmdp._base.errors import ModelError
from lpmdp._base.tolerances import ACCURATE, are_equal, rounding_error
from lpmdp.exact.advantages import advantages
from lpmdp.exact.bellman import Estimate
from lpmdp.exact.chain import Chain
from lpmdp.exact.horizon import Plan, PlanLike, as_plan, solve_finite_horizon
from lpmdp.exact.optimise import Search, run_search
from lpmdp.exact.run import cost_scale
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.graph import Graph, ending_dynamics
from lpmdp.model.mdp import MDP, check_model, known_costs, measure_named, signed
from lpmdp.model.policy import Policy, PolicyLike, as_policy

_MOST_REFINEMENTS = 5


class _Optimum(NamedTuple):
    found: Estimate
    dynamics: Dynamics  # with closed free sets as endings
    gaps: Floats  # each pair's advantage; meaningless where it can lead to a dead end


# Regret is asked for at every checkpoint of every run, so each model's optimum is found once.
# The refined one is kept apart, so that no result depends on what was asked before it.
_optima: WeakKeyDictionary[MDP, _Optimum] = WeakKeyDictionary()
_refined_optima: WeakKeyDictionary[MDP, _Optimum] = WeakKeyDictionary()


def evaluate(
    mdp: MDP, policy: PlanLike, *, horizon: int | None = None, measure: str | None = None
) -> Floats:
    """The expected discounted total of a policy from each of `mdp.states`.

    It solves v = c + βPv for the policy's costs c and transitions P. A value is right to nine
    digits of the total that the absolute costs would give.

    Parameters
    ----------
    mdp : MDP
    policy : Policy, mapping, function, sequence or matrix
        Anything that `Policy` takes. To change by period, give a list with a policy for each
        period, or a `HorizonSolution`, whose own `terminal_values` then count too. Where a policy
        from `improve` makes no claim, a warning names the action that is assumed.
    horizon : int
        Count only this many steps. By default a policy that changes runs to its last period.
    measure : str
        Add up this one of `mdp.measures`, in place of the cost. The model then needs no costs.

    Returns
    -------
    ndarray
        In the model's own sign. At discount 1, a policy that can loop for ever gets its true
        total: finite if the loop is free, and else ±inf.

    Raises
    ------
    ModelError
        If the costs are unknown, there is no such measure, or the policy does not fit the model.

    Examples
    --------
    >>> lpmdp.evaluate(lpmdp.envs.forest(), lambda state: "cut")
    array([0., 1., 2.])
    >>> lpmdp.evaluate(lpmdp.envs.forest(), [lambda state: "wait", lambda state: "cut"])
    array([0.81, 1.62, 5.62])
    """
    check_model(mdp)
    amounts = known_costs(mdp, "evaluate") if measure is None else measure_named(mdp, measure)
    plan = as_plan(mdp, policy, horizon)
    if measure is None:
        return signed(mdp, plan_costs(mdp, plan, amounts))
    return _totals(mdp.dynamics, plan, amounts, np.zeros(len(mdp.start)))


def plan_costs(mdp: MDP, plan: Plan, costs: Floats) -> Floats:
    """`evaluate` for a plan that is already read, with costs in and costs out."""
    dynamics = mdp.dynamics
    if plan.terminal_values is not None:
        return _totals(dynamics.resting(), plan, costs, signed(mdp, plan.terminal_values))
    arriving = dynamics.terminal_costs
    return _totals(
        dynamics, plan, costs, np.zeros(len(mdp.start)) if arriving is None else arriving
    )


def _totals(dynamics: Dynamics, plan: Plan, amounts: Floats, last: Floats) -> Floats:
    """Over a horizon, work back from the `last` values: vₜ = c + βPvₜ₊₁."""
    if plan.horizon is None:
        return _checked_totals(dynamics, plan.at(0), amounts)
    totals = last
    if len(plan.policies) == 1:
        chain = _chain(dynamics, plan.at(0))
        per_step = chain.by_state(amounts)
        for _ in range(plan.horizon):
            totals = per_step + dynamics.discount * (chain.matrix @ totals)
        return totals
    for policy in reversed(plan.policies):
        totals = _chain(dynamics, policy).by_state(dynamics.lookahead(amounts, totals))
    return totals


def _chain(dynamics: Dynamics, policy: Policy) -> Chain:
    if policy.mixed is None:
        return Chain.of(dynamics, policy.choice)
    return Chain(dynamics, policy.mixed)


def _checked_totals(dynamics: Dynamics, policy: Policy, amounts: Floats) -> Floats:
    """Iteration gives only a small residual, so it is refined. Failing that, elimination serves."""
    chain = _chain(dynamics, policy)
    totals = chain.values(amounts)
    if chain.system.is_exact:
        return totals
    finite = np.isfinite(totals)
    known = np.where(finite, totals, 0.0)
    allowed = ACCURATE * (np.abs(known) + cost_scale(chain.by_state(amounts)))
    if rounding_error(np.abs(known).max(), terms=10) <= (1 - dynamics.discount) * allowed.min():
        return totals
    for _ in range(_MOST_REFINEMENTS):
        residuals = chain.by_state(advantages(dynamics, amounts, known).gap)
        correction = chain.system.solve(np.where(finite, residuals, 0.0))
        known += correction
        if (np.abs(correction) <= allowed).all():
            return np.where(finite, known, totals)
    return Chain(dynamics, policy.probabilities, iterate=False).values(amounts)


def occupancy(mdp: MDP, policy: PlanLike) -> Floats:
    """A policy's expected discounted number of visits to each of `mdp.pairs`, from `mdp.start`.

    It needs no costs. The policy's objective is `occupancy(mdp, policy) @ mdp.costs`, and
    `Policy(mdp, occupancy=x)` goes the other way.

    Parameters
    ----------
    mdp : MDP
    policy : Policy, mapping, function, sequence or matrix
        Anything that `evaluate` takes. One that changes by period stops after its last.

    Returns
    -------
    ndarray
        Arriving at a terminal state counts once. At discount 1 so does arriving in a closed set
        where all is free, and any other loop that the policy never leaves has infinite visits.

    Raises
    ------
    ModelError
        If the policy does not fit the model.

    Examples
    --------
    >>> lpmdp.occupancy(lpmdp.envs.forest(), lambda state: "cut").round(4)
    array([0.    , 9.3333, 0.    , 0.3333, 0.    , 0.3333])
    """
    plan = as_plan(mdp, policy)
    dynamics = ending_dynamics(mdp)
    if plan.horizon is None:
        return _chain(dynamics, plan.at(0)).occupancy(mdp.start)
    visits = np.zeros(dynamics.n_pairs)
    here = mdp.start
    for one in plan.policies:
        taken = dynamics.spread(here) * one.probabilities
        visits += taken
        here = dynamics.discount * (taken @ dynamics.transitions)
    arrived: Floats = dynamics.spread(here * dynamics.terminal) * one.probabilities
    return visits + arrived


def regret(mdp: MDP, policy: PlanLike) -> float:
    """How much worse a policy is than the optimum, from `mdp.start`.

    It is computed as the policy's expected total of the optimal advantages, Q*(s, a) - V*(s), so
    that a small regret keeps its digits beside large values.

    Parameters
    ----------
    mdp : MDP
    policy : Policy, mapping, function, sequence or matrix
        Anything that `evaluate` takes. One that changes by period is compared with the best plan
        for as many periods.

    Returns
    -------
    float
        Never negative. A difference within the rounding error of the values that the start leads
        to counts as 0. At discount 1 it is infinite if the policy may pay for ever.

    Raises
    ------
    ModelError
        If the policy does not fit the model, or `solve` would refuse the model or find no bound.

    Examples
    --------
    >>> ring = lpmdp.envs.ring()
    >>> round(lpmdp.regret(ring, lambda state: "clockwise"), 6)
    3.25
    """
    plan = as_plan(mdp, policy)
    if plan.horizon is not None:
        return _regret_by_period(mdp, plan)
    best = _optimum(mdp)
    chain = _chain(best.dynamics, plan.at(0))
    loss, doubt = _loss(mdp, chain, best)
    if not doubt <= ACCURATE * loss:
        best = _optimum(mdp, refined=True)
        loss, doubt = _loss(mdp, chain, best)
    if not np.isfinite(doubt):
        raise ModelError(
            "regret cannot be computed: some policy's episodes are too long for the arithmetic, so "
            "no optimum can be proved. Lower the discount, or compare policies with evaluate."
        )
    return loss if loss > doubt else 0.0


def _regret_by_period(mdp: MDP, plan: Plan) -> float:
    costs = known_costs(mdp, "regret")
    best = solve_finite_horizon(mdp, len(plan.policies), terminal_values=plan.terminal_values)
    dynamics = mdp.dynamics.resting()
    losses = np.zeros(dynamics.n_states)
    for policy, after in zip(reversed(plan.policies), best.values_by_period[::-1], strict=False):
        q_values = dynamics.lookahead(costs, signed(mdp, after))
        gaps = q_values - dynamics.spread(dynamics.least(q_values))
        gaps[are_equal(q_values, q_values - gaps, np.diff(dynamics.transitions.indptr))] = 0.0
        losses = _chain(dynamics, policy).by_state(dynamics.lookahead(gaps, losses))
    return from_start(mdp, losses)


def _loss(mdp: MDP, chain: Chain, best: _Optimum) -> tuple[float, float]:
    """The regret, and how far from it the truth may be."""
    doubt = from_start(mdp, best.found.state_errors)
    if chain.is_finite:
        return from_start(mdp, chain.values(best.gaps)), doubt
    reached = chain.reached(mdp.start)
    if (chain.classes[reached] >= 0).any():
        totals = chain.values(known_costs(mdp, "regret"))
        return from_start(mdp, totals) - from_start(mdp, best.found.values), doubt
    gaps = np.where(reached, chain.by_state(best.gaps), 0.0)
    return from_start(mdp, chain.system.solve(gaps)), doubt


def _optimum(mdp: MDP, refined: bool = False) -> _Optimum:
    """If `refined`, it has every digit that can be had."""
    known = _refined_optima if refined else _optima
    if mdp not in known:
        costs = known_costs(mdp, "regret")
        dynamics = ending_dynamics(mdp)
        search = Search(dynamics, costs, acceptable=0.0 if refined else None)
        found = run_search(mdp, search, guess=optimum(mdp).values if refined else None)
        finite = np.where(np.isfinite(found.values), found.values, 0.0)
        gaps = advantages(dynamics, costs, finite).gap
        known[mdp] = _Optimum(found, dynamics, gaps)
    return known[mdp]


def optimum(mdp: MDP) -> Estimate:
    """The model's optimum, in costs. It is found once."""
    return _optimum(mdp).found


def optimal_share(mdp: MDP, policy: PolicyLike) -> float:
    """The share of non-terminal states where the policy's likeliest action is among the best."""
    right = optimal_pairs(mdp)[as_policy(mdp, policy).choice][~mdp.dynamics.terminal]
    return float(right.mean()) if len(right) else 1.0


def optimal_pairs(mdp: MDP) -> Bools:
    """The pairs that cannot be told from the best. In a dead end, all are."""
    best = _optimum(mdp)
    errors = best.found.state_errors
    slack = 2 * (best.dynamics.spread(errors) + best.dynamics.transitions @ errors)
    return tied_pairs(best.dynamics, known_costs(mdp, "regret"), best.found.values, slack)


def tied_pairs(dynamics: Dynamics, costs: Floats, values: Floats, slack: float | Floats) -> Bools:
    """The pairs within `slack` of their state's best. At discount 1, a sure loop never is."""
    q_values = dynamics.lookahead(costs, values)
    if dynamics.discount == 1:
        q_values[Graph(dynamics).waits] = np.inf
    best = dynamics.spread(dynamics.least(q_values))
    sizes = np.abs(best) + np.nan_to_num(np.abs(costs), posinf=0.0)  # inf marks an avoided pair
    rounding = rounding_error(sizes, np.diff(dynamics.transitions.indptr))
    tied: Bools = q_values <= best + rounding + slack
    return tied


def from_start(mdp: MDP, values: Floats) -> float:
    """The mean under `mdp.start`, to which infinite values of other states make no difference."""
    starts = mdp.start > 0
    return float((mdp.start[starts] * values[starts]).sum())
