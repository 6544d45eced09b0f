"""The best policy for costs estimated from observations."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lpmdp._arrays import first
from lpmdp._errors import ModelError, as_number
from lpmdp.exact.solution import Solution
from lpmdp.exact.solve import solve
from lpmdp.learning.observations import Observations, check_observations
from lpmdp.model.constraint import Constraint, as_constraints, usage_by_pair
from lpmdp.model.mdp import MDP
from lpmdp.model.policy import Policy


def fit(
    mdp: MDP,
    observations: Observations,
    *,
    unseen: str | float | None = None,
    constraints: Iterable[Constraint] = (),
) -> Solution:
    """Solve the model with the observed means as its costs or rewards.

    The solution's `error_bound` is the solver's. For the effect of sampling error, see `certify`.

    Parameters
    ----------
    unseen : "avoid" or float
        What to do about pairs never observed: never take them, or give them this value. By default
        they are an error that names them, since any guess can spoil the policy.
    constraints : list of Constraint
        As in `solve`.

    Examples
    --------
    >>> ring = lpmdp.envs.ring()
    >>> seen = lpmdp.Observations(ring)
    >>> seen.add([1, 2, 3], ["clockwise"] * 3, [1.1, 1.9, 3.2])
    >>> lpmdp.fit(ring, seen, unseen="avoid").policy(2)
    'clockwise'
    """
    check_observations(mdp, observations)
    missing, avoid = observations._unseen_pairs(), isinstance(unseen, str) and unseen == "avoid"
    value = 0.0 if unseen is None or avoid else as_number('unseen ("avoid" or a value)', unseen)
    if len(missing) and unseen is None:
        raise ModelError(
            f"{len(missing):,} pairs were never observed: {mdp._name_pairs(missing, 10)}. Measure "
            f'them, pass unseen="avoid" to do without them, or give their {mdp.sense} as unseen=.'
        )
    costs = observations._estimates(value if mdp.sense == "cost" else -value)
    estimated = replace(mdp.without_costs(), _costs=costs)
    if not (avoid and len(missing)):
        return solve(estimated, constraints=constraints)

    dynamics = mdp._dynamics
    allowed = np.ones(dynamics.n_pairs)
    allowed[missing] = 0.0
    if (state := first(dynamics.total(allowed) == 0)) is not None:
        raise ModelError(
            f"No action of state {mdp._states[state]!r} was ever observed, so they cannot all "
            f"be avoided. Measure one, or give their {mdp.sense} as unseen=."
        )
    kept = np.flatnonzero(allowed)
    smaller = replace(
        estimated,
        _dynamics=dynamics.restricted(kept),
        _pair_action=mdp._pair_action[kept],
        _costs=costs[kept],
    )
    trimmed = [
        replace(limit, usage=usage_by_pair(mdp, limit, "a constraint")[kept])
        for limit in as_constraints(constraints)
    ]
    solution = solve(smaller, constraints=trimmed)
    allowed[kept] = solution.policy.probabilities
    costs[missing] = np.inf
    return replace(
        solution, policy=Policy(mdp.without_costs(), probabilities=allowed), _costs=costs
    )
