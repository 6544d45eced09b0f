"""How good a policy is."""

from weakref import WeakKeyDictionary

import numpy as np

from lpmdp._arrays import Bools, Floats
from lpmdp.exact.bellman import Estimate
from lpmdp.exact.chain import Chain
from lpmdp.exact.optimise import exact_optimum
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.mdp import MDP
from lpmdp.model.policy import PolicyLike, as_policy

# Regret is asked for at every checkpoint of every run, so each model's optimum is found once.
_optima: WeakKeyDictionary[MDP, Estimate] = WeakKeyDictionary()


def evaluate(mdp: MDP, policy: PolicyLike) -> Floats:
    """The expected discounted total of a policy from each of `mdp.states`.

    `policy` is a `Policy`, a mapping or function from state to action, or one action a state.
    At discount 1, a policy that loops for ever gets its true total: finite if the loop is free,
    else ±inf.

    Examples
    --------
    >>> lpmdp.evaluate(lpmdp.envs.forest(), lambda state: "cut")
    array([0., 1., 2.])
    """
    return mdp._signed(_cost_to_go(mdp, policy, "evaluate"))


def regret(mdp: MDP, policy: PolicyLike) -> float:
    """How much worse a policy is than the optimum, from `mdp.start`. Never negative.

    A difference within rounding error counts as 0.

    Examples
    --------
    >>> ring = lpmdp.envs.ring()
    >>> round(lpmdp.regret(ring, lambda state: "clockwise"), 6)
    3.25
    """
    values = _cost_to_go(mdp, policy, "regret")
    best = optimum(mdp)
    loss = from_start(mdp, values - best.values)
    return loss if loss > best.bound + best.floor else 0.0


def optimal_share(mdp: MDP, policy: PolicyLike) -> float:
    """The share of non-terminal states where the policy's likeliest action is among the best."""
    right = optimal_pairs(mdp)[as_policy(mdp, policy)._choice][~mdp._dynamics.terminal]
    return float(right.mean()) if len(right) else 1.0


def optimal_pairs(mdp: MDP) -> Bools:
    best = optimum(mdp)
    return tied_pairs(mdp._dynamics, mdp._known_costs("regret"), best.values, 4 * best.bound)


def tied_pairs(dynamics: Dynamics, costs: Floats, values: Floats, slack: float) -> Bools:
    """The pairs within `slack` of their state's best. At discount 1, a sure loop never is."""
    q_values = dynamics.lookahead(costs, values)
    if dynamics.discount == 1:
        q_values[np.diff(dynamics.flow_columns().indptr) == 0] = np.inf
    tied: Bools = q_values <= dynamics.spread(dynamics.least(q_values)) + slack
    return tied


def optimum(mdp: MDP) -> Estimate:
    if mdp not in _optima:
        _optima[mdp] = exact_optimum(mdp, mdp._known_costs("regret"))
    return _optima[mdp]


def from_start(mdp: MDP, values: Floats) -> float:
    """The mean under `mdp.start`, to which infinite values of other states make no difference."""
    starts = mdp.start > 0
    return float(np.sum(mdp.start[starts] * values[starts]))


def _cost_to_go(mdp: MDP, policy: PolicyLike, purpose: str) -> Floats:
    probabilities = as_policy(mdp, policy).probabilities
    return Chain(mdp._dynamics, probabilities).values(mdp._known_costs(purpose))
