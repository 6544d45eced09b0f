"""The best policy for costs estimated from observations."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints
from lpmdp._base.errors import ModelError, Option, as_number
from lpmdp.data.observations import Observations, check_observations, unseen_pairs
from lpmdp.exact.solution import Solution
from lpmdp.exact.solve import solve
from lpmdp.inference.belief import believe
from lpmdp.model.constraint import Constraint, as_constraints, usage_by_pair
from lpmdp.model.graph import Graph, reachable_pairs
from lpmdp.model.mdp import MDP, signed, with_costs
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
    mdp : MDP
        Its costs, if it has any, are not used.
    observations : Observations
    unseen : "avoid" or float
        What to do about pairs never observed: never take them, or give them this value. By default
        they are an error that names them, since any guess can spoil the policy. A state that
        cannot avoid them is avoided too, and its value is infinitely bad.
    constraints : list of Constraint
        As in `solve`.

    Returns
    -------
    Solution

    Raises
    ------
    ModelError
        If some pairs were never observed and `unseen` is not given, or they cannot be avoided; if
        the observations are of another model; and wherever `solve` does.

    Examples
    --------
    >>> ring = lpmdp.envs.ring()
    >>> seen = lpmdp.Observations(ring)
    >>> seen.add([1, 2, 3], ["clockwise"] * 3, [1.1, 1.9, 3.2])
    >>> lpmdp.fit(ring, seen, unseen="avoid").policy(2)
    'clockwise'
    """
    check_observations(mdp, observations)
    mdp = mdp.without_costs()
    missing = unseen_pairs(observations)
    avoid = isinstance(unseen, str) and unseen == "avoid"
    value = 0.0 if unseen is None or avoid else as_number('unseen ("avoid" or a value)', unseen)
    if len(missing) and unseen is None:
        names = mdp.space.name_pairs(missing, 10)
        raise ModelError(
            f"{len(missing):,} pairs were never observed: {names}. Measure them, pass ",
            Option("unseen", "avoid"),
            f" to do without them, or give their {mdp.sense} as ",
            Option("unseen"),
            ".",
        )
    costs = believe(observations).mean
    costs[missing] = value if mdp.sense == "cost" else -value
    if avoid and len(missing):
        return _solve_without(mdp, costs, missing, constraints)
    return solve(with_costs(mdp, costs), constraints=constraints)


def _solve_without(
    mdp: MDP, costs: Floats, missing: Ints, constraints: Iterable[Constraint]
) -> Solution:
    """Solve the model that lacks these pairs, and lift its solution to the whole one."""
    dynamics = mdp.dynamics
    allowed, lost = _avoiding(mdp, missing)
    kept = np.flatnonzero(allowed | dynamics.spread(lost))
    fewer = dynamics.restricted(kept)
    space = mdp.space
    space = replace(space, first_pair=fewer.first_pair, pair_actions=space.pair_actions[kept])
    smaller = MDP(space, mdp.sense, mdp.start, fewer, costs[kept])
    trimmed = [
        replace(limit, usage=usage_by_pair(mdp, limit, "a constraint")[kept])
        for limit in as_constraints(constraints)
    ]
    solution = solve(smaller, constraints=trimmed)

    probabilities = np.zeros(dynamics.n_pairs)
    probabilities[kept] = solution.policy.probabilities
    costs[missing] = np.inf
    return replace(
        solution,
        policy=Policy(mdp, probabilities=probabilities),
        values=np.where(lost, signed(mdp, np.array(np.inf)), solution.values),
        mdp=with_costs(mdp, costs),
    )


def _avoiding(mdp: MDP, missing: Ints) -> tuple[Bools, Bools]:
    """The pairs that never lead to a missing one, and the states that have none of those."""
    graph = Graph(mdp.dynamics)
    observed = graph.all_pairs.copy()
    observed[missing] = False
    allowed = graph.avoiding(observed)
    lost = ~graph.has(allowed)
    if mdp.start[lost].any():
        state = int(np.argmax(~graph.has(observed) & graph.has(reachable_pairs(mdp))))
        raise ModelError(
            f"No action of state {mdp.space.state_labels[state]!r} was ever observed, so they "
            f"cannot all be avoided. Measure one, or give their {mdp.sense} as ",
            Option("unseen"),
            ".",
        )
    return allowed, lost
