"""Projected stochastic gradient descent whose sampling follows the doubtful decisions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lpmdp._base.arrays import Ints
from lpmdp.data.experience import Batch
from lpmdp.inference.belief import check_shrinkage
from lpmdp.inference.estimates import Estimates
from lpmdp.inference.focus import gaps_of
from lpmdp.learners.protocol import Run
from lpmdp.learners.psgd import Descent, norm
from lpmdp.learners.rounds import FocusedRounds
from lpmdp.learners.task import Task
from lpmdp.model.lp import PerState

_STRIDE = 100.0
_LEAST_NOISE = 1e-4  # as a share of the usual gap; with none, the step would be infinite
_WIDEST = 3.0  # times the median standard error
_CAP = 10.0  # times ‖se‖


@dataclass(frozen=True)
class FocusedPSGD:
    """PSGD that spends its samples where they lower the regret from `mdp.start` most.

    It samples in rounds. The first are even. Each later one adds a fifth to the samples: a third
    of them evenly, and the rest on the pairs that bear on decisions which are both in doubt and
    often met. After each round it takes the step x ← Π(x - αg), with α = 100·D/‖se‖.

    The gradient g holds the believed costs, which draw on what the pairs have in common, and
    forget the samples from before a change. se holds their standard errors, and D is the larger
    of ‖x₀‖ and the farthest that x has moved. So the costs' units make no difference, and there is
    nothing to tune.

    Parameters
    ----------
    shrinkage : bool
        Whether to pool the pairs: by the parts of their labels, where they lead and any `features`,
        or else by clusters of like costs. That is a large gain where costs have a structure, and
        about neutral elsewhere.
    weights : array or mapping
        ξ, as in `FlowPolytope`. With constraints, the limits then hold from ξ, not `mdp.start`.

    Raises
    ------
    ModelError
        If `shrinkage` is neither True nor False.

    Examples
    --------
    >>> cards = lpmdp.envs.blackjack()
    >>> learned = lpmdp.learn(cards, lpmdp.FocusedPSGD(), samples=200_000, rng=0)
    >>> lpmdp.regret(cards, learned.policy) < 0.001
    True
    >>> counts = learned.observations.count
    >>> bool(counts.max() > 20 * np.median(counts))
    True
    """

    shrinkage: bool = True
    weights: PerState | None = None

    def __post_init__(self) -> None:
        check_shrinkage(self.shrinkage)

    def start(self, task: Task) -> Run:
        """Begin a run; see `Learner`."""
        return _Run(self, task)


class _Run(Descent):
    def __init__(self, options: FocusedPSGD, task: Task):
        super().__init__(task, options.weights, few_steps=True)
        self._rounds = FocusedRounds(task, options.shrinkage, self.weights)
        if not task.has_budget and not task.memory and task.observations.tally.count.any():
            self._step(is_final=True)

    def propose(self, n: int) -> Ints:
        return self._rounds.propose(n)

    def update(self, batch: Batch) -> None:
        task = self._task
        if not self._rounds.update(len(batch.pairs)):
            return
        is_final = not (task.has_budget and task.remaining)
        if is_final or self._rounds.belief(is_final).sd.any():  # or nothing is known of the noise
            self._step(is_final)

    def _step(self, is_final: bool) -> None:
        """Descend on the believed costs, in a form that no huge penalty or common offset swamps.

        The projection ignores any term Aᵀv, so each cost may be measured from its state's value.
        Capping what is left moves no optimum, since the capped pairs stay far from being chosen.
        """
        belief, tolls, best = self._rounds.outlook(is_final)
        gaps = gaps_of(self._task.mdp, belief.mean, best)
        wide = gaps[(gaps > 0) & np.isfinite(gaps)]
        least = _LEAST_NOISE * max(np.median(wide) if len(wide) else 0.0, np.abs(tolls).mean())
        # A pair whose noise is huge must not shorten the step of all the others.
        most = _WIDEST * np.median(belief.sd[belief.sd > 0]) if belief.sd.any() else 0.0
        noise = norm(np.maximum(np.minimum(belief.sd, most), least))
        gradient = np.minimum(gaps, _CAP * noise) - tolls
        # Steps grow, as the gradient's own error shrinks.
        self.descend(gradient, _STRIDE * self.reach / noise if noise else 0.0)

    @property
    def estimates(self) -> Estimates:
        return self._rounds.estimates()

    def memory(self) -> dict[str, Any]:
        return super().memory() | self._rounds.memory()
