"""Q-learning, the baseline that everybody knows."""

from dataclasses import dataclass

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp._base.jit import Indices, kernel, unsigned
from lpmdp.learners.protocol import Run, refuse_constraints
from lpmdp.learners.task import Task
from lpmdp.learners.trajectory import Steps, ValueWalk, check_walk_options
from lpmdp.model.outcomes import ENDS
from lpmdp.sa.schedules import Schedule, check_schedule


@dataclass(frozen=True)
class QLearning:
    """Q(s, a) += α (ĉ + β min Q(s′, ·) - Q(s, a)). It needs no model.

    Parameters
    ----------
    step : schedule or float
        α, by the pair's earlier visits. By default H / (H + t), for the horizon H that the discount
        and the episodes seen so far imply.
    batch_size : int
        The steps for which the behaviour stays frozen. By default a thousandth of the budget.
    exploration : float
        The share of actions that are drawn uniformly.

    Examples
    --------
    >>> lpmdp.learn(lpmdp.envs.ring(), lpmdp.QLearning(), samples=20_000, rng=0).policy(3)
    'clockwise'
    """

    step: Schedule | None = None
    batch_size: int | None = None
    exploration: float = 0.2

    def __post_init__(self) -> None:
        check_schedule("step", self.step)
        check_walk_options(self.exploration, self.batch_size)

    def start(self, task: Task) -> Run:
        """Begin a run; see `Learner`."""
        refuse_constraints(task, self)
        return _Run(task, self.exploration, self.batch_size, self.step).replay(self)


class _Run(ValueWalk):
    def update_q(self, steps: Steps, sizes: Floats) -> None:
        q_updates(self.q, unsigned(self.task.space.first_pair), self.task.discount, steps, sizes)


@kernel
def q_updates(q: Floats, first_pair: Indices, discount: float, steps: Steps, sizes: Floats) -> None:
    for t in range(len(sizes)):
        pair = steps.pairs[t]
        next_state = steps.next_states[t]
        ahead = 0.0
        if next_state != ENDS:
            ahead = np.inf
            for option in range(first_pair[next_state], first_pair[next_state + 1]):
                ahead = min(ahead, q[option])
        q[pair] += sizes[t] * (steps.costs[t] + discount * ahead - q[pair])
