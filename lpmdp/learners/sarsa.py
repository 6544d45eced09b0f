"""Sarsa, the baseline that learns the values of the policy that it follows."""

from dataclasses import dataclass

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.jit import kernel
from lpmdp.learners.protocol import Run, refuse_constraints
from lpmdp.learners.task import Task
from lpmdp.learners.trajectory import Steps, ValueWalk, check_walk_options
from lpmdp.model.outcomes import ENDS
from lpmdp.sa.schedules import Schedule, check_schedule


@dataclass(frozen=True)
class Sarsa:
    """Q(s, a) += α (ĉ + β Q(s′, a′) - Q(s, a)), for the action a′ taken next. It needs no model.

    Q is then that of the exploring policy, so where a slip is costly the result keeps further from
    danger than the optimum does. Where a walk stops before its next action, a′ is the greedy one.

    Parameters
    ----------
    step, batch_size, exploration
        As in `QLearning`.

    Examples
    --------
    >>> lpmdp.learn(lpmdp.envs.ring(), lpmdp.Sarsa(), samples=20_000, rng=0).policy(3)
    'clockwise'
    """

    step: Schedule | None = None
    batch_size: int | None = None
    exploration: float = 0.1

    def __post_init__(self) -> None:
        check_schedule("step", self.step)
        check_walk_options(self.exploration, self.batch_size)

    def start(self, task: Task) -> Run:
        """Begin a run; see `Learner`."""
        refuse_constraints(task, self)
        return _Run(task, self.exploration, self.batch_size, self.step).replay(self)


class _Run(ValueWalk):
    def update_q(self, steps: Steps, sizes: Floats) -> None:
        space = self.task.space
        following = np.roll(steps.pairs, -1)
        goes_on = space.pair_states[following] == steps.next_states
        goes_on[-1] = False
        next_pairs = np.where(goes_on, following, space.argmin(self.q)[steps.next_states])
        sarsa_updates(self.q, next_pairs, self.task.discount, steps, sizes)


@kernel
def sarsa_updates(
    q: Floats, next_pairs: Ints, discount: float, steps: Steps, sizes: Floats
) -> None:
    for t in range(len(sizes)):
        pair = steps.pairs[t]
        ahead = 0.0 if steps.next_states[t] == ENDS else q[next_pairs[t]]
        q[pair] += sizes[t] * (steps.costs[t] + discount * ahead - q[pair])
