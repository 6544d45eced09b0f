"""What the learners that follow one trajectory share."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.errors import ModelError, as_count, as_number, warn
from lpmdp._base.jit import Indices, kernel, unsigned
from lpmdp.data.experience import Batch, Experience
from lpmdp.learners.protocol import batch_size
from lpmdp.learners.task import Task
from lpmdp.model.mdp import HasSense, signed
from lpmdp.model.outcomes import ENDS
from lpmdp.model.space import Space
from lpmdp.sa.schedules import Schedule, step_sizes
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


class Explorer:
    """Walks by a policy mixed with a share of uniform exploration, frozen for a batch."""

    def __init__(self, task: Task, exploration: float, batch: int | None):
        self._task = task
        self._exploration = exploration
        self._uniform = np.zeros(0)
        self.batch = batch_size(task, batch)
        if batch is None:  # large models need longer walks to pay for each update
            self.batch = min(self.batch, max(_LONGEST_WALK, task.space.n_pairs))

    def behaviour(self, probabilities: Floats) -> Floats:
        if len(self._uniform) != len(probabilities):
            self._uniform = self._task.space.uniform()
        return (1 - self._exploration) * probabilities + self._exploration * self._uniform

    def walk(self, probabilities: Floats) -> Steps:
        task = self._task
        length = min(self.batch, task.remaining)
        return steps_of(task, task.walk(self.behaviour(probabilities), length))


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


class Horizon:
    """How many steps a cost is felt for, judged from experience and the discount alone."""

    def __init__(self, discount: float):
        self._discount = discount
        self._endings = 0
        self.steps = 0

    def after(self, steps: Steps) -> float:
        self.steps += len(steps.pairs)
        self._endings += int(np.count_nonzero(steps.next_states == ENDS))
        ending_chance = max(self._endings, self._discount == 1) / self.steps
        return 1 / (1 - self._discount * (1 - ending_chance))


def first_value(steps: Steps, horizon: float) -> float:
    """A typical cost, paid over the horizon, is a start that suits any units and any offset."""
    return float(np.median(steps.costs)) * horizon


def replayed(task: Task, learner: object, batch: int) -> Iterator[Steps]:
    """The earlier steps, in batches like a run's own."""
    earlier = steps_of(task, earlier_experience(task, learner))
    size = max(batch, len(earlier.pairs) // _MOST_REPLAYED_BATCHES)
    for begin in range(0, len(earlier.pairs), size):
        yield Steps._make(column[begin : begin + size] for column in earlier)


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


class ActionValues:
    """A table of Q, in costs, with a count of visits. It grows with the task's space."""

    def __init__(self, task: Task):
        self._task = task
        self._horizon = Horizon(task.discount)
        self._first_value = 0.0
        self.q = np.zeros(0)
        self.visits = np.zeros(0, dtype=np.int64)

    def space(self) -> Space:
        """The task's space, once the table has an entry for each of its pairs."""
        space = self._task.space
        if space.n_pairs > len(self.q):
            self.visits = padded(self.visits, space.n_pairs, 0)
            self.q = padded(self.q, space.n_pairs, self._first_value)
        return space

    def horizon_after(self, steps: Steps) -> float:
        """The horizon once these steps are counted. The first of them also set where Q starts."""
        is_first = self._horizon.steps == 0
        horizon = self._horizon.after(steps)
        if is_first:
            self._first_value = first_value(steps, horizon)
            self.q[:] = self._first_value
        return horizon

    def greedy(self) -> Floats:
        """The policy that shares each state evenly among its best actions."""
        space = self.space()
        shares = np.zeros(space.n_pairs)
        _share_among_best(self.q, unsigned(space.first_pair), shares)
        return shares

    def in_users_sign(self) -> Floats:
        """Q, which is 0 in a terminal state that no walk enters."""
        space = self.space()
        never_entered = space.spread(space.terminal & space.every(self.visits == 0))
        return signed(self._task, np.where(never_entered, 0.0, self.q))
