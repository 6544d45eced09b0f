"""The yardstick: average the samples, then solve."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lpmdp._base.arrays import Ints
from lpmdp._base.errors import check_choice
from lpmdp.data.experience import Batch
from lpmdp.exact.constrained import Discounted, require_feasible
from lpmdp.exact.optimise import exact_optimum
from lpmdp.exact.solve import solve_constrained
from lpmdp.inference.belief import Belief, believe, check_shrinkage
from lpmdp.inference.estimates import Estimates, estimates_of
from lpmdp.inference.focus import levelled
from lpmdp.inference.pooling import Pool
from lpmdp.learners.protocol import LARGEST_BATCH, Run, batch_size
from lpmdp.learners.rounds import FocusedRounds
from lpmdp.learners.task import Task
from lpmdp.model.constraint import as_limits
from lpmdp.model.graph import require_way_to_end
from lpmdp.model.policy import Policy, policy_of
from lpmdp.projection.loops import without_gaining_loops


@dataclass(frozen=True)
class PlugIn:
    """Estimate every pair's cost from samples, and solve the model that has those costs.

    `PlugIn(sampling="focused", shrinkage=True)` sees what `FocusedPSGD` sees, so the two differ
    only in whether they solve the model or descend on it.

    Parameters
    ----------
    sampling : {"even", "focused"}
        Sample every pair equally often, or follow the doubtful decisions as `FocusedPSGD` does.
    shrinkage : bool
        Whether to pool what the costs have in common, as `FocusedPSGD` does. `features` need it.

    Raises
    ------
    ModelError
        If an option is none of those.

    Examples
    --------
    >>> lpmdp.learn(lpmdp.envs.ring(), lpmdp.PlugIn(), samples=6000, rng=0).observations.count
    array([1000, 1000, 1000, 1000, 1000, 1000])
    """

    sampling: str = "even"
    shrinkage: bool = False

    def __post_init__(self) -> None:
        check_choice("sampling", self.sampling, ("even", "focused"))
        check_shrinkage(self.shrinkage)

    def start(self, task: Task) -> Run:
        """Begin a run; see `Learner`."""
        return (_FocusedRun if self.sampling == "focused" else _EvenRun)(task, self.shrinkage)


class _Run:
    """What both kinds of sampling share: the policy is the best for the `belief`."""

    def __init__(self, task: Task):
        mdp = task.mdp
        self._task = task
        self._limits = as_limits(mdp, task.constraints)
        if mdp.discount == 1:
            require_way_to_end(mdp)
        if self._limits:
            require_feasible(Discounted(mdp), self._limits)

    def _best(self, belief: Belief) -> Policy:
        mdp = self._task.mdp
        costs = without_gaining_loops(mdp, belief.mean, belief.sd, self._limits)
        if self._limits:
            return solve_constrained(mdp, costs, self._limits).policy
        return policy_of(mdp, exact_optimum(mdp, costs).choice)


class _FocusedRun(_Run):
    def __init__(self, task: Task, shrinkage: bool):
        super().__init__(task)
        self._rounds = FocusedRounds(task, shrinkage, task.mdp.start)

    def propose(self, n: int) -> Ints:
        return self._rounds.propose(n)

    def update(self, batch: Batch) -> None:
        self._rounds.update(len(batch.pairs))

    def policy(self) -> Policy:
        return self._best(self._rounds.belief())

    @property
    def estimates(self) -> Estimates:
        return self._rounds.estimates()

    def memory(self) -> dict[str, Any]:
        return self._rounds.memory()


class _EvenRun(_Run):
    def __init__(self, task: Task, shrinkage: bool):
        super().__init__(task)
        self._pool = Pool(task.mdp, task.features, task.memory.get("pool")) if shrinkage else None
        self._learn()
        # The least seen go first, so that short runs on the same observations add up evenly.
        live = task.space.live_pairs
        if shrinkage and task.samples < len(live):
            live = task.rng.permutation(live)  # or all would be foretold from the first few states
        self._order = live[np.argsort(task.taken[live], kind="stable")]
        self._turn = 0

    def propose(self, n: int) -> Ints:
        task = self._task
        if not task.has_budget:  # trials may have been cancelled, or others told
            live = task.space.live_pairs
            ahead = task.taken[live] - task.taken[live].min()
            n = min(n, LARGEST_BATCH)
            return np.repeat(live, levelled(ahead, n, n, task.rng))
        turns = self._turn + np.arange(min(batch_size(task), n))
        self._turn += len(turns)
        return self._order[turns % len(self._order)]

    def update(self, batch: Batch) -> None:
        self._learn()

    def _learn(self) -> None:
        if self._pool is not None:
            self._pool.learn(self._task.observations.tally)

    def _belief(self) -> Belief:
        seen = self._task.observations
        return believe(seen) if self._pool is None else self._pool.belief(seen.tally)

    def policy(self) -> Policy:
        return self._best(self._belief())

    @property
    def estimates(self) -> Estimates:
        return estimates_of(self._task.observations, self._belief())

    def memory(self) -> dict[str, Any]:
        return {"pool": self._pool and self._pool.memory()}
