"""Q-learning, the baseline that everybody knows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp._base.jit import Indices, kernel, unsigned
from lpmdp.learners.protocol import Run, refuse_constraints
from lpmdp.learners.task import Task
from lpmdp.learners.trajectory import (
    ActionValues,
    Explorer,
    Steps,
    check_walk_options,
    relative_change,
    replayed,
    steps_by_visit,
)
from lpmdp.model.outcomes import ENDS
from lpmdp.model.policy import Policy, policy_of
from lpmdp.sa.schedules import PowerSteps, Schedule, check_schedule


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
        return TemporalDifferences(self, task, partial(_update, task))


def _update(task: Task, q: Floats, steps: Steps, sizes: Floats) -> None:
    q_updates(q, unsigned(task.space.first_pair), task.discount, steps, sizes)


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


class TemporalDifferences:
    """A run that walks nearly greedily, and moves Q by `update(q, steps, step sizes)`."""

    def __init__(self, options: Any, task: Task, update: Callable[[Floats, Steps, Floats], None]):
        self._task = task
        self._update = update
        self._schedule = options.step
        self._explorer = Explorer(task, options.exploration, options.batch_size)
        self._table = ActionValues(task)
        self._moved = 0.0
        for steps in replayed(task, options, self._explorer.batch):
            self._learn(steps)

    def step(self) -> None:
        self._learn(self._explorer.walk(self._table.greedy()))

    def _learn(self, steps: Steps) -> None:
        table = self._table
        table.space()  # which grows the table to the states that the walk has met
        horizon = table.horizon_after(steps)
        schedule = self._schedule or PowerSteps(horizon, horizon)
        sizes = steps_by_visit(schedule, steps.pairs, table.visits)
        before = table.q.copy()
        self._update(table.q, steps, sizes)
        self._moved = relative_change(before, table.q)

    def policy(self) -> Policy:
        space = self._table.space()
        return policy_of(self._task, space.argmin(self._table.q))

    @property
    def q_values(self) -> Floats:
        return self._table.in_users_sign()

    def details(self) -> dict[str, float]:
        return {"fast_movement": self._moved}
