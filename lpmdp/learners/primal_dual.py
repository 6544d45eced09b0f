"""Stochastic gradient steps on the saddle point of the occupancy LP."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.jit import kernel
from lpmdp.learners.protocol import Run, refuse_constraints
from lpmdp.learners.task import Task
from lpmdp.learners.trajectory import Steps, Walk, check_walk_options, padded, steps_by_visit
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
        return _Run(self, task).replay(self)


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


class _Run(Walk):
    def __init__(self, options: PrimalDual, task: Task):
        super().__init__(task, options.exploration, options.batch_size)
        self._schedule = options.step or _STEP
        self._point = Saddle(np.zeros(0), np.zeros(0))
        self._lowest = np.inf
        self._highest = -np.inf
        self._average = np.zeros(0)
        self._visits = np.zeros(0, dtype=np.int64)

    def grow(self, space: Space) -> None:
        weights = padded(self._point.weights, space.n_pairs, 1.0)
        values = padded(self._point.values, space.n_states, self.first_value)
        self._point = Saddle(weights, values)
        self._average = padded(self._average, space.n_pairs, 1.0)
        self._visits = padded(self._visits, space.n_pairs, 0)

    def followed(self) -> Floats:
        space = self.space()
        return space.shares(self._average * self._visits, space.uniform())

    def learn_from(self, steps: Steps) -> None:
        task = self.task
        if not self.batches:
            self._point.values[:] = self.first_value
        self._lowest = min(self._lowest, steps.costs.min())
        self._highest = max(self._highest, steps.costs.max())
        spread = (self._highest - self._lowest) / _RANGE_IN_SPREADS or abs(self._highest)
        sizes = steps_by_visit(self._schedule, steps.pairs, self._visits)
        if spread:  # while every cost is 0, there is nothing to learn
            states = task.space.pair_states[steps.pairs]
            inflow = 1 / self.horizon
            saddle_updates(self._point, task.discount, inflow, spread, states, steps, sizes)
        # The iterates circle the saddle point. It is their average that tends to it.
        share = _RECENCY / (_RECENCY + self.batches)
        self._average += share * (self._point.weights - self._average)

    def policy(self) -> Policy:
        return policy_of(self.task, self.task.space.argmin(-self.followed()))

    @property
    def stochastic_policy(self) -> Policy:
        return Policy(self.task.space, probabilities=self.followed())
