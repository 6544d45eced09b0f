"""PSGD along one trajectory, on a single timescale."""

from dataclasses import dataclass, replace

import numpy as np

from lpmdp._base.arrays import Floats
from lpmdp.data.simulator import RESTART_CHANCE
from lpmdp.exact.chain import Chain
from lpmdp.learners.protocol import Run, refuse_constraints
from lpmdp.learners.psgd import BatchDescent
from lpmdp.learners.task import Task
from lpmdp.learners.trajectory import Steps, Walk, check_walk_options
from lpmdp.model.lp import PerState
from lpmdp.sa.schedules import Schedule, check_schedule

# A rarely visited pair would get a huge weight. Capped, its gradient leans on its mean so far,
# which is still right in the limit.
_LARGEST_WEIGHT = 3  # times that of uniform sampling


@dataclass(frozen=True)
class MarkovPSGD:
    """`PSGD` whose batches are stretches of a trajectory that follows the current iterate.

    The importance weights come from the stationary law of that walk, which the dynamics give.

    Parameters
    ----------
    step, batch_size, weights
        As in `PSGD`.
    exploration : float
        The share of actions that are drawn uniformly.

    Examples
    --------
    >>> lpmdp.learn(lpmdp.envs.ring(), lpmdp.MarkovPSGD(), samples=20_000, rng=0).policy(3)
    'clockwise'
    """

    step: Schedule | None = None
    batch_size: int | None = None
    exploration: float = 0.2
    weights: PerState | None = None

    def __post_init__(self) -> None:
        check_schedule("step", self.step)
        check_walk_options(self.exploration, self.batch_size)

    def start(self, task: Task) -> Run:
        """Begin a run; see `Learner`."""
        refuse_constraints(task, self)
        return _Run(self, task)


class _Run(BatchDescent, Walk):
    """Follows the occupancy's policy, and weighs each sample by the walk's stationary law."""

    def __init__(self, options: MarkovPSGD, task: Task):
        Walk.__init__(self, task, options.exploration, options.batch_size)
        BatchDescent.__init__(self, task, options.weights, options.step, self.batch)
        dynamics = task.mdp.dynamics
        # A walk that restarts at random visits pairs in proportion to a discounted occupancy.
        self._restarting = replace(dynamics, discount=1 - RESTART_CHANCE)
        restarts = task.mdp.start if task.is_live else ~dynamics.terminal
        self._restarts = restarts / restarts.sum()
        self._least_share = 1 / (_LARGEST_WEIGHT * len(dynamics.live_pairs))
        self._iterative: bool | None = None

    def followed(self) -> Floats:
        return self.shares()

    def learn_from(self, steps: Steps) -> None:
        shares = self._stationary(self.behaviour())
        self.learn(steps.pairs, steps.costs, 1 / np.maximum(shares, self._least_share))

    def _stationary(self, behaviour: Floats) -> Floats:
        dynamics = self._restarting
        system = Chain(dynamics, behaviour, self._iterative).system
        visits = system.solve(self._restarts, transposed=True) * ~dynamics.over
        self._iterative = system.iterate
        shares: Floats = behaviour * dynamics.spread(visits) / visits.sum()
        return shares
