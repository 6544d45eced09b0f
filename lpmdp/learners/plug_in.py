"""The yardstick: average the samples, then solve."""

from dataclasses import dataclass

import numpy as np

from lpmdp._base.arrays import Ints
from lpmdp._base.errors import check_choice
from lpmdp.data.experience import Batch
from lpmdp.exact.constrained import Discounted, require_feasible
from lpmdp.exact.optimise import exact_optimum
from lpmdp.exact.solve import solve_constrained
from lpmdp.inference.belief import believe, check_shrinkage
from lpmdp.learners.protocol import Run, batch_size
from lpmdp.learners.rounds import FocusedRounds
from lpmdp.learners.task import Task
from lpmdp.model.constraint import as_limits
from lpmdp.model.graph import require_way_to_end
from lpmdp.model.policy import Policy, policy_of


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
        Whether to draw each pair's mean towards those of the pairs that it resembles.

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
        return _Run(self, task)


class _Run:
    def __init__(self, options: PlugIn, task: Task):
        mdp = task.mdp
        self._task = task
        self._shrinkage = options.shrinkage
        self._limits = as_limits(mdp, task.constraints)
        if mdp.discount == 1:
            require_way_to_end(mdp)
        if self._limits:
            require_feasible(Discounted(mdp), self._limits)
        self._rounds = None
        if options.sampling == "focused":
            self._rounds = FocusedRounds(task, options.shrinkage, mdp.start)
        # The least seen go first, so that short runs on the same observations add up evenly.
        live = mdp.dynamics.live_pairs
        self._order = live[np.argsort(task.taken[live], kind="stable")]
        self._turn = 0

    def propose(self, n: int) -> Ints:
        if self._rounds is not None:
            return self._rounds.propose(n)
        turns = self._turn + np.arange(min(batch_size(self._task), n))
        self._turn += len(turns)
        return self._order[turns % len(self._order)]

    def update(self, batch: Batch) -> None:
        if self._rounds is not None:
            self._rounds.update()

    def policy(self) -> Policy:
        mdp = self._task.mdp
        costs = believe(self._task.observations, self._shrinkage).mean
        if self._limits:
            return solve_constrained(mdp, costs, self._limits).policy
        return policy_of(mdp, exact_optimum(mdp, costs).choice)
