"""A fast tracker of the costs, and a slow projected occupancy."""

from dataclasses import dataclass

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.jit import kernel
from lpmdp.data.observations import mean_costs
from lpmdp.learners.protocol import Run
from lpmdp.learners.psgd import Descent
from lpmdp.learners.task import Task
from lpmdp.learners.trajectory import (
    Steps,
    Walk,
    check_walk_options,
    relative_change,
    steps_by_visit,
    warn_unless_separated,
)
from lpmdp.model.lp import PerState
from lpmdp.sa.schedules import PowerSteps, Schedule, check_schedule, step_size

_SLOW = PowerSteps(300)  # times ‖x₀‖ over the spread of the tracked costs
_FAST = PowerSteps(1, gamma=0.9)


@dataclass(frozen=True)
class TwoTimescalePSGD:
    """Fast: w(pair) += b (ĉ - w(pair)) at each step. Slow: x ← Π(x - a w) after each batch.

    Parameters
    ----------
    slow_step : schedule or float
        a, by batch. By default 300 ‖x₀‖ / (‖w - mean(w)‖ (1 + t)).
    fast_step : schedule or float
        b, by the pair's earlier visits. By default (1 + t)^-0.9. Unless a / b tends to 0, there is
        a warning.
    batch_size, weights
        As in `PSGD`.
    exploration : float
        The share of actions that are drawn uniformly.

    Examples
    --------
    >>> lpmdp.learn(lpmdp.envs.ring(), lpmdp.TwoTimescalePSGD(), samples=20_000, rng=0).policy(3)
    'clockwise'
    """

    slow_step: Schedule | None = None
    fast_step: Schedule | None = None
    batch_size: int | None = None
    exploration: float = 0.2
    weights: PerState | None = None

    def __post_init__(self) -> None:
        check_schedule("slow_step", self.slow_step)
        check_schedule("fast_step", self.fast_step)
        check_walk_options(self.exploration, self.batch_size)

    def start(self, task: Task) -> Run:
        """Begin a run; see `Learner`."""
        warn_unless_separated(self.slow_step or _SLOW, self.fast_step or _FAST)
        return _Run(self, task)


@kernel
def track(tracked: Floats, pairs: Ints, costs: Floats, sizes: Floats) -> None:
    for t in range(len(pairs)):
        tracked[pairs[t]] += sizes[t] * (costs[t] - tracked[pairs[t]])


class _Run(Descent, Walk):
    def __init__(self, options: TwoTimescalePSGD, task: Task):
        Walk.__init__(self, task, options.exploration, options.batch_size)
        Descent.__init__(self, task, options.weights)
        self._options = options
        self._tracked = mean_costs(task.observations)
        self._visits = task.observations.count.copy()

    def followed(self) -> Floats:
        return self.shares()

    def learn_from(self, steps: Steps) -> None:
        before = self._tracked
        # Until it is seen, a pair is taken to be typical. That holds in any units.
        guesses = np.where(self._visits == 0, steps.costs.mean(), before)
        self._tracked = self._dynamics.with_terminal_costs(guesses)
        sizes = steps_by_visit(self._options.fast_step or _FAST, steps.pairs, self._visits)
        track(self._tracked, steps.pairs, steps.costs, sizes)
        self.descend(self._tracked, self._slow_step())
        self.figures["fast_movement"] = relative_change(before, self._tracked)

    def _slow_step(self) -> float:
        if self._options.slow_step is not None:
            return step_size(self._options.slow_step, self.steps)
        spread = self.cost_spread(self._tracked)
        return step_size(_SLOW, self.steps) * self.radius / spread if spread else 0.0
