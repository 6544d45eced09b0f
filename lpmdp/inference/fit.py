"""The best policy for costs estimated from observations."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints
from lpmdp._base.errors import ModelError, Option, as_number
from lpmdp._base.results import Share
from lpmdp.data.observations import Observations, check_observations, unseen_pairs
from lpmdp.exact.solution import Solution
from lpmdp.exact.solve import solve
from lpmdp.inference.belief import Belief, separately
from lpmdp.inference.drift import Memory
from lpmdp.inference.estimates import Estimates, estimates_of
from lpmdp.inference.features import Features, as_features, varies
from lpmdp.inference.pooling import Pool
from lpmdp.model.constraint import Constraint, as_constraints, as_limits, usage_by_pair
from lpmdp.model.graph import Graph, reachable_pairs
from lpmdp.model.mdp import MDP, signed, with_costs
from lpmdp.model.policy import Policy
from lpmdp.projection.loops import without_gaining_loops

if TYPE_CHECKING:
    import pandas as pd


class Fitted(Solution, kind="fitted"):
    """The answer of `fit`: a `Solution`, with the estimates that it rests on.

    Attributes
    ----------
    belief : Estimates
    unseen_share : float
        The share of the policy's cost, from `mdp.start`, that rests on pairs never observed.
    """

    belief: Estimates
    unseen_share: Share

    @property
    def estimates(self) -> "pd.DataFrame":
        """A row for each pair: state, action, samples, mean (of those), estimate and sd."""
        return self.belief.to_frame()

    @property
    def change(self) -> str:
        """How the costs moved over a dated log. It is empty if they seem steady."""
        return self.belief.change

    def _facts(self) -> dict[str, Any]:
        facts = super()._facts()
        del facts["unseen_share"]
        if self.unseen_share:
            facts["unseen_share"] = f"{self.unseen_share:.1%}"
        return facts | ({"change": self.change} if self.change else {})

    def _note(self) -> str:
        return f"{super()._note()} {self.belief._note()}".strip()


def fit(
    mdp: MDP,
    observations: Observations,
    *,
    unseen: str | float | None = None,
    features: Features = None,
    constraints: Iterable[Constraint] = (),
) -> Fitted:
    """Solve the model with the observed means as its costs or rewards.

    If the log has dates and its costs have moved, the means are those of its last date. The
    solution's `error_bound` is the solver's. For the effect of sampling error, see `certify`.

    Parameters
    ----------
    mdp : MDP
        Its costs, if it has any, are not used.
    observations : Observations
    unseen : "avoid" or float
        What to do about pairs never observed, or not since the costs changed: never take them, or
        give them this value. With neither this nor `features` they are an error that names them,
        since any guess can spoil the policy. A state that cannot avoid them is avoided too, and its
        value is infinitely bad.
    features : mapping or list of str
        Known quantities that may foretell a pair's cost, as in `learn`. The estimates are then
        pooled, and a pair never observed is priced worse than its estimate: by one standard
        deviation, or up to three if it lies far from all that was seen.
    constraints : list of Constraint
        As in `solve`.

    Returns
    -------
    Fitted

    Raises
    ------
    ModelError
        If some pairs were never observed and nothing prices them, or they cannot be avoided; if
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
    named = as_features(mdp, features)
    constraints = as_constraints(constraints)
    avoid = isinstance(unseen, str) and unseen == "avoid"
    value = None if unseen is None or avoid else as_number('unseen ("avoid" or a value)', unseen)

    memory = Memory(observations)
    tally = memory.tally
    belief = separately(mdp.dynamics, tally)
    live = mdp.dynamics.live_pairs
    if len(live) and any(varies(numbers[live]) for numbers in named.values()):
        pool = Pool(mdp, named)
        pool.learn(tally, is_cautious=True)
        belief = pool.pooled(tally)
    missing = np.union1d(unseen_pairs(observations), np.flatnonzero(memory.outdated))
    if len(missing) and unseen is None and belief.shared is None:
        raise _unpriced(observations, memory, bool(named))

    costs = belief.mean.copy()
    costs[missing] += _margins(belief, missing)
    if value is not None:
        costs[missing] = value if mdp.sense == "cost" else -value
    if avoid and len(missing):
        solution = _solve_without(mdp, costs, belief.sd, missing, constraints)
    else:
        solution = _solve(mdp, costs, belief.sd, constraints)
    return Fitted(
        **{field.name: getattr(solution, field.name) for field in fields(solution)},
        belief=estimates_of(observations, belief, memory.change),
        unseen_share=0.0 if avoid else _share_of_cost(solution, costs, missing),
    )


def _margins(belief: Belief, pairs: Ints) -> Floats:
    """One standard deviation, or up to three for a pair so far from the log that it is a guess."""
    noise = np.median(belief.noise[belief.tally.count > 0]) if belief.shared else 0.0
    doubts = belief.sd[pairs]
    margins: Floats = doubts * np.clip(doubts / (noise or np.inf) - 2, 1, 3)
    return margins


def _unpriced(observations: Observations, memory: Memory, has_features: bool) -> ModelError:
    mdp = observations.mdp
    pairs = unseen_pairs(observations)
    found = "were never observed"
    if not len(pairs):
        pairs = np.flatnonzero(memory.outdated)
        found = "have no recent samples, so a trend or a change may have passed them by"
    ending = "that differ between pairs, on a log whose costs differ too" if has_features else ""
    return ModelError(
        f"{len(pairs):,} pairs {found}: {mdp.space.name_pairs(pairs, 10)}. Measure them, pass ",
        Option("unseen", "avoid"),
        f" to do without them, give their {mdp.sense} as ",
        Option("unseen"),
        ", or have them priced by ",
        Option("features"),
        f" {ending or 'that foretell it'}.",
    )


def _share_of_cost(solution: Solution, costs: Floats, pairs: Ints) -> float:
    """By size, so that costs of either sign cannot hide each other."""
    if not len(pairs):
        return 0.0
    paid = np.abs(costs) * np.nan_to_num(solution.occupancy, posinf=0.0)
    return min(float(paid[pairs].sum() / (paid.sum() or 1.0)), 1.0)


def _solve(mdp: MDP, costs: Floats, errors: Floats, constraints: Iterable[Constraint]) -> Solution:
    costs = without_gaining_loops(mdp, costs, errors, as_limits(mdp, constraints))
    return solve(with_costs(mdp, costs), constraints=constraints)


def _solve_without(
    mdp: MDP, costs: Floats, errors: Floats, missing: Ints, constraints: Iterable[Constraint]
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
    solution = _solve(smaller, costs[kept], errors[kept], trimmed)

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
