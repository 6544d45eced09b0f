"""What the exact solvers return."""

from dataclasses import field
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from lpmdp._base.arrays import Bools, Floats, read_only
from lpmdp._base.errors import ModelError
from lpmdp._base.results import ByPair, ErrorBound, along
from lpmdp.exact.evaluation import occupancy, tied_pairs
from lpmdp.model.graph import ending_dynamics
from lpmdp.model.mdp import MDP, known_costs, signed
from lpmdp.model.policy import PolicyResult


def _none() -> Floats:
    return np.empty(0)


class Solved(PolicyResult):
    """The fields that the answers of all the exact solvers share."""

    mdp: MDP
    objective: float
    error_bound: ErrorBound
    converged: bool
    iterations: int
    constraint_names: Annotated[tuple[str, ...], along("constraints")] = ()
    usage: Annotated[Floats, along("constraints")] = field(default_factory=_none)
    shadow_prices: Annotated[Floats, along("constraints")] = field(default_factory=_none)

    def _note(self) -> str:
        limits = zip(self.constraint_names[:10], self.usage, self.shadow_prices, strict=False)
        return " · ".join(
            f"“{name[:60]}”: usage {usage:.6g}, shadow price {price:.6g}"
            for name, usage, price in limits
        )


class Solution(Solved, kind="solution"):
    """The answer of `solve` or `fit`, in the model's own sign.

    Attributes
    ----------
    policy : Policy
        Right in every state, reached or not. It randomises only if constraints make it.
    values : ndarray
        The expected discounted total from each of `mdp.states`. In a dead end it is a cost of inf,
        or a reward of -inf.
    objective : float
        The same from `mdp.start`.
    error_bound : float
        No value is further than this from the optimum, or from the policy's own value. With
        constraints it bounds the objective.
    converged : bool
        Whether `error_bound` is within the tolerance.
    iterations : int
    iterates : ndarray or None
        With `keep_iterates=True`: the values before the first sweep and after each one.
    constraint_names, usage, shadow_prices
        One entry for each constraint. A shadow price is the change in `objective` for each unit
        by which the limit rises.
    """

    values: Annotated[Floats, along("states", column="value")]
    iterates: Annotated[Floats, along(None, "states")] | None = None

    @cached_property
    def q_values(self) -> Floats:
        """For each of `mdp.pairs`, the value of taking it and then following the policy."""
        costs = known_costs(self.mdp, "Solution")
        q_costs = self.mdp.dynamics.lookahead(costs, signed(self.mdp, self.values))
        return read_only(signed(self.mdp, q_costs))

    @cached_property
    def occupancy(self) -> Floats:
        """The expected discounted number of visits to each of `mdp.pairs`, from `mdp.start`."""
        return read_only(occupancy(self.mdp, self.policy))

    def best_actions(self, state: Any) -> tuple[Any, ...]:
        """All the actions in a state that `error_bound` cannot tell from the best.

        Parameters
        ----------
        state : label

        Returns
        -------
        tuple
            In a dead end, all its actions.

        Raises
        ------
        ModelError
            If there is no such state, or the solution has constraints.

        Examples
        --------
        >>> lpmdp.solve(lpmdp.envs.gambler()).best_actions(64)
        (11, 14, 36)
        """
        if self.constraint_names:
            raise ModelError(
                "Under constraints, actions are best only as a mix; see policy.to_frame()."
            )
        space = self.mdp.space
        pairs = space.pairs_of(space.state_labels.position(state))
        return tuple(space.action_labels[a] for a in space.pair_actions[pairs][self._tied[pairs]])

    @cached_property
    def _tied(self) -> Bools:
        costs = known_costs(self.mdp, "Solution")
        values = signed(self.mdp, self.values)
        return tied_pairs(ending_dynamics(self.mdp), costs, values, 2 * self.error_bound)


class AverageSolution(Solved, kind="average solution"):
    """The answer of `solve_average`. The fields not listed here are those of `Solution`.

    Attributes
    ----------
    objective : float
        The long-run average per step, from `mdp.start`.
    gain : ndarray
        The same from each of `mdp.states`. It differs only between closed classes.
    bias : ndarray
        The total by which starting in each state exceeds its gain.
    occupancy : ndarray
        The long-run share of steps spent on each of `mdp.pairs`.
    """

    gain: Annotated[Floats, along("states", column="gain")]
    bias: Annotated[Floats, along("states", column="bias")]
    occupancy: ByPair
