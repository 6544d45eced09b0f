"""A fast critic and a slow softmax actor."""

from dataclasses import dataclass

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp._base.jit import Indices, kernel, unsigned
from lpmdp.learners.protocol import Run, refuse_constraints
from lpmdp.learners.task import Task
from lpmdp.learners.trajectory import (
    Steps,
    ValueWalk,
    check_walk_options,
    padded,
    relative_change,
    warn_unless_separated,
)
from lpmdp.model.dynamics import Grouping
from lpmdp.model.outcomes import ENDS
from lpmdp.model.policy import Policy, policy_of
from lpmdp.model.space import Space
from lpmdp.sa.schedules import PowerSteps, Schedule, check_schedule, step_size

_SLOW = PowerSteps(100, u=100)
# An action's preference stays within this of the best one's, so that early mistakes can be undone.
_PREFERENCE_RANGE = 10.0


@dataclass(frozen=True)
class ActorCritic:
    """A natural actor-critic. It needs no model.

    Fast, at each step: Q(s, a) += b (ĉ + β Σ π(a′ | s′) Q(s′, a′) - Q(s, a)). The expectation
    makes Q that of the actor π, not of the exploring walk. Slow, after each batch:
    θ(s, a) -= a (Q(s, a) - V(s)), and π is the softmax of θ.

    Parameters
    ----------
    slow_step : schedule or float
        a, by batch. By default it falls like 1/t, over the size of the advantages.
    fast_step : schedule or float
        b, by the pair's earlier visits. By default (H / (H + t))^0.9, with H as in `QLearning`.
        Unless a / b tends to 0, there is a warning.
    batch_size, exploration
        As in `QLearning`.

    Examples
    --------
    >>> lpmdp.learn(lpmdp.envs.ring(), lpmdp.ActorCritic(), samples=20_000, rng=0).policy(3)
    'clockwise'
    """

    slow_step: Schedule | None = None
    fast_step: Schedule | None = None
    batch_size: int | None = None
    exploration: float = 0.2

    def __post_init__(self) -> None:
        check_schedule("slow_step", self.slow_step)
        check_schedule("fast_step", self.fast_step)
        check_walk_options(self.exploration, self.batch_size)

    def start(self, task: Task) -> Run:
        """Begin a run; see `Learner`."""
        refuse_constraints(task, self)
        run = _Run(self, task)
        warn_unless_separated(self.slow_step or _SLOW, run.schedule())
        return run.replay(self)


class _Run(ValueWalk):
    """Q is the critic."""

    decay = 0.9

    def __init__(self, options: ActorCritic, task: Task):
        super().__init__(task, options.exploration, options.batch_size, options.fast_step)
        self.figures = {"slow_movement": 0.0, **self.figures}
        self._slow_step = options.slow_step
        self._preferences = np.zeros(0)
        self._actor = np.zeros(0)

    def grow(self, space: Space) -> None:
        super().grow(space)
        self._prefer(space, padded(self._preferences, space.n_pairs, 0.0))

    def _prefer(self, space: Space, preferences: Floats) -> None:
        weights = np.exp(preferences)
        self._preferences = preferences
        self._actor = weights / space.spread(space.total(weights))

    def followed(self) -> Floats:
        return self._actor

    def update_q(self, steps: Steps, sizes: Floats) -> None:
        first_pair = unsigned(self.task.space.first_pair)
        critic_updates(self.q, self._actor, first_pair, self.task.discount, steps, sizes)

    def learn_from(self, steps: Steps) -> None:
        super().learn_from(steps)
        space = self.task.space
        before = self._actor
        advantages = self.q - space.spread(space.total(before * self.q))
        size = step_size(self._slow_step or _SLOW, self.batches)
        if self._slow_step is None:
            size /= _typical_gap(space, self.q)
        self._prefer(space, actor_update(space, self._preferences, advantages, size))
        self.figures["slow_movement"] = relative_change(before, self._actor)

    def policy(self) -> Policy:
        return policy_of(self.task, self.space().argmin(-self._preferences))


@kernel
def critic_updates(
    q: Floats, policy: Floats, first_pair: Indices, discount: float, steps: Steps, sizes: Floats
) -> None:
    for t in range(len(sizes)):
        pair = steps.pairs[t]
        next_state = steps.next_states[t]
        ahead = 0.0
        if next_state != ENDS:
            for option in range(first_pair[next_state], first_pair[next_state + 1]):
                ahead += policy[option] * q[option]
        q[pair] += sizes[t] * (steps.costs[t] + discount * ahead - q[pair])


def actor_update(space: Grouping, preferences: Floats, advantages: Floats, size: float) -> Floats:
    moved = preferences - size * advantages
    relative: Floats = moved + space.spread(space.least(-moved))
    return np.maximum(relative, -_PREFERENCE_RANGE)


def _typical_gap(space: Grouping, q: Floats) -> float:
    """The median gap to a state's best action. A mean would be swamped by a few disasters."""
    gaps = q - space.spread(space.least(q))
    return float(np.median(gaps[gaps > 0])) if gaps.any() else np.inf
