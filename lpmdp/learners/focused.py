"""Projected stochastic gradient descent whose sampling follows the doubtful decisions."""

from dataclasses import dataclass

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp.data.experience import Batch
from lpmdp.inference.belief import check_shrinkage
from lpmdp.inference.focus import gaps_of
from lpmdp.learners.protocol import Run
from lpmdp.learners.psgd import Descent, norm
from lpmdp.learners.rounds import FocusedRounds
from lpmdp.learners.task import Task
from lpmdp.model.lp import PerState

_STRIDE = 100.0
_LEAST_NOISE = 1e-4  # as a share of the usual gap; with none, the step would be infinite
_CAP = 10.0  # times ‖se‖


@dataclass(frozen=True)
class FocusedPSGD:
    """PSGD that spends its samples where they lower the regret from `mdp.start` most.

    It samples in rounds. The first are even. Each later one adds a fifth to the samples, and
    favours the pairs that bear on decisions which are both in doubt and often met. After each round
    it takes the step x ← Π(x - αg), with α = 100·D/‖se‖.

    The gradient g weights each pair's samples by one over their number, which is the
    self-normalised importance weight; the usual 1/p would be ruined by so uneven a p. se holds the
    standard errors of g, and D is the larger of ‖x₀‖ and the farthest that x has moved. So the
    costs' units make no difference, and there is nothing to tune.

    Parameters
    ----------
    shrinkage : bool
        Whether to draw each pair's mean towards those of the pairs that it resembles, by empirical
        Bayes. That is a large gain where many pairs share a cost, and about neutral elsewhere.
    weights : array or mapping
        ξ, as in `FlowPolytope`. With constraints, the limits then hold from ξ, not `mdp.start`.

    Raises
    ------
    ModelError
        If `shrinkage` is neither True nor False. A run refuses a model in which, at discount 1,
        some policy never ends; `PlugIn(sampling="focused")` takes those.

    Examples
    --------
    >>> cards = lpmdp.envs.blackjack()
    >>> learned = lpmdp.learn(cards, lpmdp.FocusedPSGD(), samples=200_000, rng=0)
    >>> lpmdp.regret(cards, learned.policy) < 0.001
    True
    >>> counts = learned.observations.count
    >>> bool(counts.max() > 50 * np.median(counts))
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
        super().__init__(task, options.weights)
        self._rounds = FocusedRounds(task, options.shrinkage, self.weights)

    def propose(self, n: int) -> Ints:
        return self._rounds.propose(n)

    def update(self, batch: Batch) -> None:
        task = self._task
        if not self._rounds.update():
            return
        if task.remaining and task.observations.count.max() < 2:
            return  # nothing is known of the noise yet
        gradient, noise = self._gradient()
        # Steps grow, as the gradient's own error shrinks.
        self.descend(gradient, _STRIDE * self.reach / noise if noise else 0.0)

    def _gradient(self) -> tuple[Floats, float]:
        """The believed costs, in a form that no huge penalty or common offset swamps; and ‖se‖.

        The projection ignores any term Aᵀv, so each cost may be measured from its state's value.
        Capping what is left moves no optimum, since the capped pairs stay far from being chosen.
        """
        rounds = self._rounds
        assert rounds.best is not None  # there is an optimum wherever there is a polytope
        gaps = gaps_of(self._task.mdp, rounds.belief.mean, rounds.best)
        usual_gap = np.median(gaps[gaps > 0]) if gaps.max() > 0 else 0.0
        least_noise = _LEAST_NOISE * max(usual_gap, np.abs(rounds.tolls).mean())
        noise = norm(np.maximum(rounds.belief.sd, least_noise))
        return np.minimum(gaps, _CAP * noise) - rounds.tolls, noise
