"""A model as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from lpmdp import envs
from lpmdp._base.errors import ModelError
from lpmdp.model.labels import all_integers
from lpmdp.model.mdp import MDP, check_model, known_costs, listed_outcomes
from lpmdp.model.outcomes import ENDS


class _WholeLabel(int):
    """An int that Gymnasium's vector environments keep as an object."""


class _RealLabel(float):
    """A float that Gymnasium's vector environments keep as an object."""


_AS_OBJECT: dict[type, type] = {int: _WholeLabel, float: _RealLabel, bool: np.bool_}


class ModelEnv(gymnasium.Env[Any, Any]):
    """See `to_gymnasium`."""

    def __init__(self, mdp: MDP):
        check_model(mdp)
        known_costs(mdp, "to_gymnasium")
        self.mdp = mdp
        self.state_labels = mdp.states
        self.action_labels = mdp.actions
        self.observation_space = Discrete(len(mdp.states))
        self.action_space = Discrete(len(mdp.actions))
        self._space = mdp.space
        self._dynamics = mdp.dynamics
        self._law = mdp.law
        self._outcomes = listed_outcomes(mdp).possible()
        self._starts = np.cumsum(mdp.start)
        self._state = 0
        # A vector environment gives all labels the type of its first, if that is a number.
        kinds = set(map(type, mdp.states))
        self._labels_are_alike = all_integers(mdp.states) or kinds in ({float}, {bool})

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        target = self.np_random.random() * self._starts[-1]
        self._state = int(np.searchsorted(self._starts, target, side="right"))
        return self._state, self._info()

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        dynamics = self._dynamics
        resting = action is None and dynamics.terminal[self._state]
        if not (resting or self.action_space.contains(action)):
            raise ModelError(
                f"The action is {action!r}; give its position in mdp.actions, "
                f"from 0 to {len(self.action_labels) - 1}."
            )
        pairs = self._space.pairs_of(self._state)
        matches = self._space.pair_actions[pairs] == action
        pair = pairs.start + int(matches.argmax())
        outcome = self._outcomes.draw(np.array([pair]), self.np_random)[0]
        cost = float(self._outcomes.cost[outcome])
        ends = self._outcomes.next_state[outcome] == ENDS
        reached = int(self._outcomes.place[outcome])
        self._state = self._state if reached == ENDS else reached
        if self._law.noise_sd:
            cost += self._law.noise_sd * self.np_random.standard_normal()

        info = {**self._info(), "action_replaced": not matches.any()}
        arrives = not ends and dynamics.terminal[self._state]
        if arrives and dynamics.terminal_costs is not None:
            # The terminal state's value falls due one step later, and no such step is taken.
            arrival_cost = float(dynamics.discount * dynamics.terminal_costs[self._state])
            info["terminal_reward"] = 0.0 - arrival_cost
            cost += arrival_cost
        return self._state, 0.0 - cost, bool(ends or arrives), False, info

    def _info(self) -> dict[str, Any]:
        offered = self._space.pair_actions[self._space.pairs_of(self._state)]
        mask = np.zeros(len(self.action_labels), dtype=np.int8)
        mask[offered[offered >= 0]] = 1
        label = self.state_labels[self._state]
        if not self._labels_are_alike and type(label) in _AS_OBJECT:
            label = _AS_OBJECT[type(label)](label)
        return {"state": label, "action_mask": mask}


def to_gymnasium(mdp: MDP) -> gymnasium.Env[Any, Any]:
    """The model as a Gymnasium environment, with no time limit.

    Observations and actions are positions in `mdp.states` and `mdp.actions`, and costs become
    negative rewards. `info` holds the `state`'s label and an `action_mask`. Gymnasium requires that
    every action can be taken, so an unavailable one acts as the state's first available one and
    sets `info["action_replaced"]`.

    The step that ends an episode gives the state reached, or the state left if the model names
    none. What arriving in a terminal state is worth is added to that step's reward, discounted
    once, and stands in `info["terminal_reward"]`.

    Parameters
    ----------
    mdp : MDP

    Returns
    -------
    gymnasium.Env

    Raises
    ------
    ModelError
        If the model's costs are unknown.

    Examples
    --------
    >>> env = lpmdp.to_gymnasium(lpmdp.envs.ring())
    >>> observation, info = env.reset(seed=0)
    >>> observation, info["state"]
    (1, 2)
    """
    return ModelEnv(mdp)


def built_in(model: str, render_mode: None = None, **options: Any) -> ModelEnv:
    return ModelEnv(getattr(envs, model)(**options))
