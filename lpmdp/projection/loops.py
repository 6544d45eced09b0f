"""At discount 1: costs and flows that would send a policy round in circles, and their mends."""

from weakref import WeakKeyDictionary

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, typical_size
from lpmdp._base.errors import warn
from lpmdp._base.tolerances import FEASIBLE, SIX_DIGITS
from lpmdp.exact.optimise import NoOptimum, exact_optimum
from lpmdp.model.constraint import Limits
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.graph import NEVER, Graph, is_bounded
from lpmdp.model.mdp import MDP

# In standard errors a step. A loop that only broke even would tempt a policy to linger near it.
_MARGIN = 1.0
_BEYOND_DOUBT = 5.0
_ERROR_RANGE = 30.0  # errors are taken to lie within this factor of the usual one

# A learner asks about the same model in every round.
_looping_pairs: WeakKeyDictionary[Dynamics, Bools] = WeakKeyDictionary()


def without_gaining_loops(
    mdp: MDP, costs: Floats, errors: Floats | None = None, limits: Limits | None = None
) -> Floats:
    """These costs if they have an optimum, and otherwise the nearest under which no loop gains.

    Noise can make a loop look as if it paid, and then no policy is best. Nearness is by least
    squares in units of the standard `errors`, so the doubtful costs give way, and each loop is left
    costing one error a step. A loop that gains beyond doubt is left as it is if the `limits` keep a
    policy from following it for ever.
    """
    dynamics = mdp.dynamics
    if dynamics.discount < 1 or costs.min() >= 0:
        return costs
    if dynamics not in _looping_pairs:
        _looping_pairs[dynamics] = Graph(dynamics).end_components()[1]
    looping = _looping_pairs[dynamics]
    if not (costs[looping] < 0).any() or _has_optimum(mdp, costs):
        return costs
    errors = np.zeros(len(costs)) if errors is None else errors
    rises = _rises(dynamics, looping, costs, errors)
    if limits and (rises > _BEYOND_DOUBT * errors).any():
        unlimited = Graph(dynamics).end_components(limits.rows.max(axis=0) <= 0)[1]
        rises = _rises(dynamics, unlimited, costs, errors)
    return costs + rises


def warn_if_a_loop_gains(mdp: MDP, means: Floats, errors: Floats) -> None:
    """Say so if noise cannot explain a loop's gain. An error is infinite if it is not known."""
    highest = means + _BEYOND_DOUBT * errors
    if mdp.discount < 1 or not (highest < 0).any() or is_bounded(mdp.dynamics):
        return
    dear = np.abs(means).max() / SIX_DIGITS
    try:
        exact_optimum(mdp, np.where(np.isfinite(highest), highest, dear))
    except NoOptimum as gain:
        warn(f"The learned policy ends, but by the samples it pays not to. {gain}")


def _has_optimum(mdp: MDP, costs: Floats) -> bool:
    try:
        exact_optimum(mdp, costs)
    except NoOptimum:
        return False
    return True


def _rises(dynamics: Dynamics, looping: Bools, costs: Floats, errors: Floats) -> Floats:
    """How much to add to the costs of the `looping` pairs so that none of their loops gains.

    Round any loop the terms Pv - v add up to nothing, whatever v is. So it is enough to raise each
    c + Pv - v to 0. Any v will do, and the search for one only makes the rises small.
    """
    from scipy.optimize import minimize

    rises = np.zeros(len(costs))
    if not (costs[looping] < 0).any():
        return rises
    columns = dynamics.flow_columns()[looping]
    usual = typical_size(errors[looping] if errors[looping].any() else costs[looping])
    doubts = np.clip(errors[looping] / usual, 1 / _ERROR_RANGE, _ERROR_RANGE)
    lowered = costs[looping] / usual - _MARGIN * np.minimum(doubts, errors[looping] / usual)
    rows = columns.T

    def squares(v: Floats) -> tuple[float, Floats]:
        scores = np.maximum(columns @ v - lowered, 0.0) / doubts
        return float(np.sum(scores**2)) / 2, rows @ (scores / doubts)

    zero = np.zeros(dynamics.n_states)
    v = minimize(squares, zero, jac=True, method="L-BFGS-B", tol=1e-4, options={"maxiter": 500}).x
    rounding = FEASIBLE * (abs(columns) @ np.abs(v) + 1)
    rises[looping] = usual * np.maximum(columns @ v - lowered + rounding, 0.0)
    return rises


def busiest_ending_choice(graph: Graph, flows: Floats, allowed: Bools) -> Ints:
    """Each state's `allowed` pair with the most flow, unless those pairs go round in circles.

    A flow may circle many times before it leaves. The states that are caught so may also use ever
    smaller flows, until they have a way out.
    """
    flows = np.where(allowed, flows, -1.0)
    used = graph.dynamics.indicator(graph.dynamics.argmin(-flows)) > 0
    while True:
        steps = graph.steps_to(graph.ends, used)
        spare = graph.pairs_of(steps.states == NEVER) & allowed & ~used
        if not spare.any():
            return graph.choice_towards(steps)
        used |= spare & (flows >= flows[spare].max() / 2)
