"""Stochastic gradient steps on the saddle point of the occupancy LP."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.jit import kernel
from lpmdp.learners.protocol import Run, refuse_constraints
from lpmdp.learners.task import Task
from lpmdp.learners.trajectory import (
    Explorer,
    Horizon,
    Steps,
    check_walk_options,
    first_value,
    padded,
    replayed,
    steps_by_visit,
)
from lpmdp.model.outcomes import ENDS
from lpmdp.model.policy import Policy, policy_of
from lpmdp.model.space import Space
from lpmdp.sa.schedules import PowerSteps, Schedule, check_schedule

_STEP = PowerSteps(0.25, gamma=0.5)
_RANGE_IN_SPREADS = 6
_RECENCY = 3  # the average weighs the t-th iterate as t², so that the start fades fast


@dataclass(frozen=True)
class PrimalDual:
    """Descend in the occupancy and ascend in the values, on the LP's Lagrangian. It needs no model.

    The flow constraints hold the probabilities, so with those unknown there is nothing to project
    on. The constraints get multipliers v instead, which are the states' values. The occupancy is
    x = ρw, for the rate ρ at which the walk takes each pair, and the inflow is ρ / H, for the
    horizon H. Then

        L(w, v) = E[v(s) / H + w(s, a) (c + β v(s′) - v(s))]

    is a mean over the walk's own steps, and each step gives its gradient. The policy takes the
    action of the largest average occupancy.

    Parameters
    ----------
    step : schedule or float
        The step size, by the pair's earlier visits and for costs of unit spread. By default it is
        0.25 / √(1 + t).
    batch_size : int
        As in `QLearning`.
    exploration : float
        The share of actions that are drawn uniformly; the rest follow the occupancy. By default all
        are, since a saddle point that moves with the behaviour is harder to find.

    Examples
    --------
    >>> lpmdp.learn(lpmdp.envs.ring(), lpmdp.PrimalDual(), samples=20_000, rng=0).policy(3)
    'clockwise'
    """

    step: Schedule | None = None
    batch_size: int | None = None
    exploration: float = 1.0

    def __post_init__(self) -> None:
        check_schedule("step", self.step)
        check_walk_options(self.exploration, self.batch_size)

    def start(self, task: Task) -> Run:
        """Begin a run; see `Learner`."""
        refuse_constraints(task, self)
        return _Run(self, task)


class Saddle(NamedTuple):
    weights: Floats  # w, by pair
    values: Floats  # v, by state


@kernel
def saddle_updates(
    point: Saddle,
    discount: float,
    inflow: float,
    spread: float,
    states: Ints,
    steps: Steps,
    sizes: Floats,
) -> None:
    weights, values = point
    for t in range(len(sizes)):
        pair = steps.pairs[t]
        state = states[t]
        next_state = steps.next_states[t]
        ahead = 0.0 if next_state == ENDS else values[next_state]
        advantage = steps.costs[t] + discount * ahead - values[state]
        weight = weights[pair]
        weights[pair] = max(weight - sizes[t] * advantage / spread, 0.0)
        values[state] += sizes[t] * spread * (inflow - weight)
        if next_state != ENDS:
            values[next_state] += sizes[t] * spread * discount * weight


class _Run:
    def __init__(self, options: PrimalDual, task: Task):
        self._task = task
        self._schedule = options.step or _STEP
        self._explorer = Explorer(task, options.exploration, options.batch_size)
        self._horizon = Horizon(task.discount)
        self._point = Saddle(np.zeros(0), np.zeros(0))
        self._first_value = 0.0
        self._lowest = np.inf
        self._highest = -np.inf
        self._average = np.zeros(0)
        self._visits = np.zeros(0, dtype=np.int64)
        self._batches = 0
        for steps in replayed(task, options, self._explorer.batch):
            self._learn(steps)

    def _space(self) -> Space:
        """The task's space, once every array has an entry for each of its states or pairs."""
        space = self._task.space
        if space.n_pairs > len(self._visits):
            weights = padded(self._point.weights, space.n_pairs, 1.0)
            values = padded(self._point.values, space.n_states, self._first_value)
            self._point = Saddle(weights, values)
            self._average = padded(self._average, space.n_pairs, 1.0)
            self._visits = padded(self._visits, space.n_pairs, 0)
        return space

    def step(self) -> None:
        self._learn(self._explorer.walk(self._shares()))

    def _learn(self, steps: Steps) -> None:
        space = self._space()
        horizon = self._horizon.after(steps)
        if self._batches == 0:
            self._first_value = first_value(steps, horizon)
            self._point.values[:] = self._first_value
        self._batches += 1

        self._lowest = min(self._lowest, steps.costs.min())
        self._highest = max(self._highest, steps.costs.max())
        spread = (self._highest - self._lowest) / _RANGE_IN_SPREADS or abs(self._highest)
        sizes = steps_by_visit(self._schedule, steps.pairs, self._visits)
        if spread:  # while every cost is 0, there is nothing to learn
            states = space.pair_states[steps.pairs]
            discount = self._task.discount
            saddle_updates(self._point, discount, 1 / horizon, spread, states, steps, sizes)
        # The iterates circle the saddle point. It is their average that tends to it.
        share = _RECENCY / (_RECENCY + self._batches - 1)
        self._average += share * (self._point.weights - self._average)

    def _shares(self) -> Floats:
        space = self._space()
        return space.shares(self._average * self._visits, space.uniform())

    def policy(self) -> Policy:
        return policy_of(self._task, self._space().argmin(-self._shares()))

    @property
    def stochastic_policy(self) -> Policy:
        return Policy(self._task.space, probabilities=self._shares())
