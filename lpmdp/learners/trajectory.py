"""The one run that the learners which follow a trajectory share. Each adds its update rule."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.errors import ModelError, as_count, as_number, warn
from lpmdp._base.jit import Indices, kernel, unsigned
from lpmdp.data.experience import Batch, Experience
from lpmdp.learners.protocol import batch_size
from lpmdp.learners.task import Task
from lpmdp.model.mdp import HasSense, signed
from lpmdp.model.outcomes import ENDS
from lpmdp.model.policy import Policy, policy_of
from lpmdp.model.space import Space
from lpmdp.sa.schedules import PowerSteps, Schedule, step_sizes
from lpmdp.sa.steps import separation_problem

_LONGEST_WALK = 2**15  # a walk's arrays then stay in cache
_MOST_REPLAYED_BATCHES = 1000  # as many as a run has by default


class Steps(NamedTuple):
    """Steps as kernels take them. A restart or a time limit is no ending, and has a next state."""

    pairs: Ints
    costs: Floats
    next_states: Ints  # ENDS if the episode terminated


def steps_of(task: HasSense, taken: Batch | Experience) -> Steps:
    pairs = np.require(taken.pairs, np.int64, ["C", "W"])
    next_states = np.where(taken.terminated, ENDS, taken.next_states)
    return Steps(pairs, signed(task, taken.values), next_states)


def check_walk_options(exploration: float, batch: int | None) -> None:
    as_number("exploration", exploration, 0, 1, "(]")
    if batch is not None:
        as_count("batch_size", batch)


def warn_unless_separated(slow: Schedule, fast: Schedule) -> None:
    problem = separation_problem(slow, fast)
    if problem:
        warn(problem)


def earlier_experience(task: Task, learner: object) -> Experience:
    """The steps to go on from, for a learner that has no use for a tally of costs alone."""
    experience = task.experience
    if task.has_model and task.observations.count.sum() > len(experience):
        warn(
            f"{type(learner).__name__} cannot go on from observations, which hold no next states, "
            f"so it starts afresh. Pass experience=learned.experience to go on from a run."
        )
    return experience


class Walk(ABC):
    """A run that walks for a batch of steps, learns from them, and walks on.

    A learner says which policy is `followed` and how to `learn_from` the steps. With no model, new
    states are met on the way, and `grow` makes room for them.
    """

    def __init__(self, task: Task, exploration: float, batch: int | None):
        self.task = task
        self.batch = batch_size(task, batch)
        if batch is None:  # large models need longer walks to pay for each update
            self.batch = min(self.batch, max(_LONGEST_WALK, task.space.n_pairs))
        self.batches = 0  # that were learned from
        self.horizon = 1.0  # how many steps a cost is felt for, by the discount and the endings
        self.first_value = 0.0  # where estimates of values start
        self._exploration = exploration
        self._uniform = np.zeros(0)
        self._steps = 0
        self._endings = 0

    @abstractmethod
    def followed(self) -> Floats:
        """The policy to walk by, before exploration, as a probability for each pair."""

    @abstractmethod
    def learn_from(self, steps: Steps) -> None:
        """Apply the learner's rule to one batch."""

    def grow(self, space: Space) -> None:  # noqa: B027 - a model's states are all known at once
        """Give the learner's arrays an entry for each state or pair that has been met."""

    def space(self) -> Space:
        """The task's space, once the learner has grown to it."""
        space = self.task.space
        if space.n_pairs > len(self._uniform):
            self._uniform = space.uniform()
            self.grow(space)
        return space

    def behaviour(self) -> Floats:
        """The followed policy, mixed with a share of uniform exploration."""
        self.space()
        return (1 - self._exploration) * self.followed() + self._exploration * self._uniform

    def step(self) -> None:
        task = self.task
        self._take_in(steps_of(task, task.walk(self.behaviour(), min(self.batch, task.remaining))))

    def replay(self, learner: object) -> Self:
        """Learn from the steps of earlier runs, in batches like this run's own."""
        earlier = steps_of(self.task, earlier_experience(self.task, learner))
        size = max(self.batch, len(earlier.pairs) // _MOST_REPLAYED_BATCHES)
        for begin in range(0, len(earlier.pairs), size):
            self._take_in(Steps._make(column[begin : begin + size] for column in earlier))
        return self

    def _take_in(self, steps: Steps) -> None:
        discount = self.task.discount
        self._steps += len(steps.pairs)
        self._endings += int(np.count_nonzero(steps.next_states == ENDS))
        ending_chance = max(self._endings, discount == 1) / self._steps
        self.horizon = 1 / (1 - discount * (1 - ending_chance))
        if not self.batches:  # a typical cost, paid over the horizon, suits any units and offset
            self.first_value = float(np.median(steps.costs)) * self.horizon
        self.space()
        self.learn_from(steps)
        self.batches += 1


class ValueWalk(Walk):
    """A walk that keeps a table of Q, in costs, and follows its best actions.

    The default step size at a pair's visit t is (H / (H + t))^decay, for the horizon H.
    """

    decay = 1.0

    def __init__(self, task: Task, exploration: float, batch: int | None, step: Schedule | None):
        super().__init__(task, exploration, batch)
        self.q = np.zeros(0)
        self.figures = {"fast_movement": 0.0}
        self._schedule = step
        self._visits = np.zeros(0, dtype=np.int64)

    @abstractmethod
    def update_q(self, steps: Steps, sizes: Floats) -> None:
        """Move Q in place, by one step size for each step."""

    def grow(self, space: Space) -> None:
        self._visits = padded(self._visits, space.n_pairs, 0)
        self.q = padded(self.q, space.n_pairs, self.first_value)

    def followed(self) -> Floats:
        shares = np.zeros(len(self.q))
        _share_among_best(self.q, unsigned(self.task.space.first_pair), shares)
        return shares

    def schedule(self) -> Schedule:
        return self._schedule or PowerSteps(self.horizon**self.decay, self.horizon, self.decay)

    def learn_from(self, steps: Steps) -> None:
        if not self.batches:
            self.q[:] = self.first_value
        before = self.q.copy()
        self.update_q(steps, steps_by_visit(self.schedule(), steps.pairs, self._visits))
        self.figures["fast_movement"] = relative_change(before, self.q)

    def policy(self) -> Policy:
        return policy_of(self.task, self.space().argmin(self.q))

    @property
    def q_values(self) -> Floats:
        """Q in the user's sign. It is 0 in a terminal state that no walk enters."""
        space = self.space()
        never_entered = space.spread(space.terminal & space.every(self._visits == 0))
        return signed(self.task, np.where(never_entered, 0.0, self.q))

    def details(self) -> dict[str, float]:
        return self.figures


@kernel
def _share_among_best(q: Floats, first_pair: Indices, shares: Floats) -> None:
    for state in range(len(first_pair) - 1):
        least = np.inf
        ties = 0
        for pair in range(first_pair[state], first_pair[state + 1]):
            if q[pair] < least:
                least = q[pair]
                ties = 0
            ties += q[pair] == least
        for pair in range(first_pair[state], first_pair[state + 1]):
            if q[pair] == least:
                shares[pair] = 1 / ties


@kernel
def _count_visits(places: Ints, visits: Ints, earlier: Ints) -> None:
    for t in range(len(places)):
        earlier[t] = visits[places[t]]
        visits[places[t]] += 1


def steps_by_visit(schedule: Schedule, places: Ints, visits: Ints) -> Floats:
    """Each place has its own clock: its step is schedule(its earlier visits). Updates `visits`."""
    earlier = np.empty(len(places), dtype=np.int64)
    _count_visits(places.astype(np.int64, copy=False), visits, earlier)
    return step_sizes(schedule, earlier)


def relative_change(before: Floats, after: Floats) -> float:
    """How far an iterate moved, as a share of the spread of its entries."""
    change = after - before
    centred = after - after.mean()
    moved = np.einsum("i,i", change, change)
    if not np.isfinite(moved):
        raise ModelError("The learner's estimates diverged; use steps of at most 1.")
    return float(np.sqrt(moved / (np.einsum("i,i", centred, centred) or len(after))))


def padded(array: Any, size: int, filler: float) -> Any:
    """The array, with new entries for the states or pairs that have been met since it was made."""
    return np.pad(array, (0, size - len(array)), constant_values=filler)
