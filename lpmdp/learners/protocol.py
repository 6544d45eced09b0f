"""What a learner must do."""

from contextlib import suppress
from typing import Protocol, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Ints
from lpmdp._base.errors import ModelError, Option
from lpmdp.data.experience import Batch
from lpmdp.exact.optimise import NoOptimum
from lpmdp.learners.task import Task, as_positions
from lpmdp.model.policy import Policy, PolicyLike

LARGEST_BATCH = 2**20  # so that memory does not grow with the budget
_MOST_IDLE_PROPOSALS = 1_000_000


class Proposer(Protocol):
    """A run that may sample any pair. It never calls the sampler, so the values may come late."""

    def propose(self, n: int, /) -> ArrayLike:
        """At most `n` positions in `task.space.pairs` to sample next, with any repeats."""

    def update(self, batch: Batch, /) -> bool | None:
        """Learn from samples, which `task.observations` holds already. Return True to stop."""

    def policy(self) -> Policy | PolicyLike:
        """The best policy so far, as a `Policy` or anything that `Policy` takes."""


class Actor(Protocol):
    """A run that takes its own steps through the task."""

    def step(self) -> bool | None:
        """Take a batch of samples and learn from it. Return True to stop before the budget ends."""

    def policy(self) -> Policy | PolicyLike:
        """The best policy so far, as a `Policy` or anything that `Policy` takes."""


Run: TypeAlias = Proposer | Actor


class Learner(Protocol):
    """What `learn` and `compare` need of a learner: `start(task)`, which returns a fresh run.

    A run that may sample any pair has `propose(n)`, which names at most `n` pairs, and
    `update(batch)`, which is given their values. A run that acts has `step()` instead, and samples
    through the task. `learn` goes on until the budget is spent or `update` or `step` returns True,
    and calls `policy()` at each checkpoint. `check_learner` tests a learner against this contract.

    A run may also have the attributes `iterate` and `q_values` (arrays), `stochastic_policy` and
    `certificate`, which become those of `Learned`, and a method `details()`, whose numbers go into
    the history.

    Examples
    --------
    >>> class RoundRobin:
    ...     def start(self, task):
    ...         return RoundRobinRun(task)
    >>> class RoundRobinRun:
    ...     def __init__(self, task):
    ...         self.task = task
    ...     def propose(self, n):
    ...         return range(min(n, len(self.task.space.pairs)))
    ...     def update(self, batch):
    ...         pass  # the task keeps the means
    ...     def policy(self):
    ...         return lpmdp.fit(self.task.mdp, self.task.observations, unseen=0).policy
    >>> lpmdp.check_learner(RoundRobin())
    >>> lpmdp.learn(lpmdp.envs.ring(), RoundRobin(), samples=3000, rng=0).policy(2)
    'anticlockwise'
    """

    def start(self, task: Task, /) -> Run:
        """Begin a run. Keep all of its state in the run, so that the learner can be used again."""


def started(learner: Learner, task: Task) -> Run:
    """A fresh run, which has the methods of one kind of run or the other."""
    run = learner.start(task)
    if not _has(run, "policy") or not (is_proposer(run) or _has(run, "step")):
        raise ModelError(
            f"{type(learner).__name__}.start(task) returned a {type(run).__name__}. It must return "
            f"a run that has policy(), and either propose(n) with update(batch), or step()."
        )
    return run


def is_proposer(run: Run) -> TypeGuard[Proposer]:
    return _has(run, "propose") and _has(run, "update")


def _has(run: Run, method: str) -> bool:
    return callable(getattr(run, method, None))


def proposal(run: Proposer, task: Task, n: int) -> Ints:
    """What the run proposes, checked."""
    name = f"{type(run).__name__}.propose"
    pairs = as_positions(task.space, run.propose(n), f"{name} must return")
    if len(pairs) > n:
        raise ModelError(f"{name}({n}) returned {len(pairs):,} pairs; return at most n.")
    return pairs


def new_trials(run: Proposer, task: Task, n: int) -> Ints:
    """`n` pairs to sample, from as many proposals as it takes; fewer if the run wants no more."""
    ledger = task._ledger
    dynamics = task.mdp.dynamics
    waiting = ledger.pending
    ledger.pending = waiting + np.zeros(dynamics.n_pairs, dtype=np.int64)
    chosen: list[Ints] = [np.zeros(0, dtype=np.int64)]
    idle = 0
    try:
        while n and len(pairs := proposal(run, task, n)):
            np.add.at(ledger.pending, pairs, 1)
            # What a terminal state is worth is known, so nobody is sent to measure it.
            chosen.append(pairs[~dynamics.terminal[dynamics.pair_states[pairs]]])
            n -= len(chosen[-1])
            idle = 0 if len(chosen[-1]) else idle + 1
            if idle > _MOST_IDLE_PROPOSALS:
                raise ModelError(
                    f"{type(run).__name__}.propose names only the pairs of terminal states, which "
                    f"need no samples. Propose others, or none."
                )
    finally:
        ledger.pending = waiting
    return np.concatenate(chosen)


def batch_size(task: Task, given: int | None = None) -> int:
    """By default a thousand batches; down to 200 on large models, where each update is dear."""
    if given:
        return int(given)
    batches = int(min(max(70_000 / task.space.n_pairs**0.5, 200), 1000))
    return int(np.clip(-(-task.samples // batches), task.least_batch, LARGEST_BATCH))


def refuse_constraints(task: Task, learner: object) -> None:
    """For a learner that cannot keep constraints to call first, before any sample is spent."""
    if task.constraints:
        raise _no_constraints(learner)


def require_heeded(learner: Learner, run: Run, task: Task) -> None:
    """Refuse a run that has still not read the constraints or features, once it gives a policy."""

    def unread() -> Exception | None:
        if task._constraints and not task._has_shown_constraints:
            return _no_constraints(learner)
        if task._features and not task._has_shown_features:
            return ModelError(
                f"{type(learner).__name__} makes no use of features. Drop ",
                Option("features"),
                ", or use 'focused-psgd', PlugIn(shrinkage=True) or a learner that reads "
                "task.features.",
            )
        return None

    if unread():
        with suppress(NoOptimum):
            run.policy()
    if error := unread():
        raise error


def _no_constraints(learner: object) -> ModelError:
    return ModelError(
        f"{type(learner).__name__} cannot keep to constraints; use 'focused-psgd', 'psgd', "
        f"'two-timescale' or 'plug-in', or a learner that reads task.constraints."
    )
