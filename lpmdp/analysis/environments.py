"""What `compare` does with a live environment: copy it for each repeat, and try policies in it."""

import sys
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import EzPickle

from lpmdp.learners.learn import make_task
from lpmdp.learners.task import Task
from lpmdp.model.policy import Policy

_MOST_EPISODES = 200
_LONGEST_EPISODE = 10_000
_NEGLIGIBLE_WEIGHT = 1e-3  # an episode is cut once the discount has left this much of a reward


class Original:
    """An environment as it is now, from which repeats take copies, in any process.

    Copied or pickled, an `EzPickle` is built afresh from its constructor's arguments, and loses
    any later change. So its attributes travel beside it, and are put back in each copy.
    """

    def __init__(self, env: Any):
        self._env = env
        self._attributes = [(one, vars(one)) for one in _parts(env) if isinstance(one, EzPickle)]
        self.is_shared = False
        try:
            self.copy()
        except Exception:  # it holds an open file, say, or a simulator written in C
            self.is_shared = True

    def copy(self) -> Any:
        """The environment itself if it `is_shared`, in which case repeats must take turns."""
        if self.is_shared:
            return self._env
        env, rebuilt = deepcopy((self._env, self._attributes))
        for part, attributes in rebuilt:
            part.__dict__ = attributes
        return env


def _parts(env: Any) -> list[Any]:
    """The environment, and those that it wraps or holds."""
    parts = [env]
    for part in parts:  # which grows as it is read
        for held in getattr(part, "__dict__", {}).values():
            if isinstance(held, gymnasium.Env | EzPickle) and not any(held is one for one in parts):
                parts.append(held)
    return parts


def mean_return(
    env: Any, policy: Policy, steps: int, discount: float | None, rng: np.random.Generator
) -> float:
    """The mean discounted return of fresh episodes, of which none begins after `steps` steps."""
    task = make_task(env, sys.maxsize, rng, discount=discount)
    returns: list[float] = []
    while len(returns) < _MOST_EPISODES and task.samples - task.remaining < steps:
        returns.append(_episode_return(task, policy))
    return float(np.mean(returns))


def _episode_return(task: Task, policy: Policy) -> float:
    state = task.reset()
    total = 0.0
    weight = 1.0
    for _ in range(_LONGEST_EPISODE):
        space = task.space
        allowed = np.zeros(len(space.action_labels), dtype=bool)
        allowed[space.pair_actions[space.pairs_of(space.state_labels.position(state))]] = True
        action = policy.sample(state, task.rng, mask=allowed)
        state, reward, terminated, truncated = task.step(action)
        total += weight * reward
        weight *= task.discount
        if terminated or truncated or weight < _NEGLIGIBLE_WEIGHT:
            break
    return total
