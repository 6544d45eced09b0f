"""Sampling in rounds, each of which is shared out by what the earlier ones showed."""

from dataclasses import replace

import numpy as np

from lpmdp._base.arrays import Floats, Ints, typical_size
from lpmdp._base.tolerances import SIX_DIGITS
from lpmdp.exact.bellman import Estimate
from lpmdp.exact.constrained import Discounted, constrained_optimum
from lpmdp.inference.belief import believe
from lpmdp.inference.focus import Focus, apportion, even_shares, next_counts, rough_optimum
from lpmdp.learners.protocol import LARGEST_BATCH
from lpmdp.learners.task import Task
from lpmdp.model.constraint import as_limits

_GROWTH = 0.2
# Every pair is first sampled alike, with a tenth of all the samples, but within these counts.
_EVEN_PART = 0.1
_FEWEST_EVEN = 3
_MOST_EVEN = 50


class Round:
    """How often each pair is still to be proposed."""

    def __init__(self, counts: Ints):
        self._left = counts

    @property
    def is_over(self) -> bool:
        return not self._left.any()

    def take(self, n: int) -> Ints:
        """All the pairs that are left, or `n` of them in the same proportions."""
        n = min(n, LARGEST_BATCH)
        counts = self._left if self._left.sum() <= n else apportion(self._left.astype(float), n)
        self._left = self._left - counts
        return np.repeat(np.arange(len(counts)), counts)


class FocusedRounds:
    """Rounds that are even at first, and then follow the doubtful decisions.

    `start` is where any constraints hold from.

    Attributes
    ----------
    tolls : ndarray
        Each pair's usage of the constraints, at their shadow prices.
    belief : Belief
        From all the samples so far, with the tolls added to the costs.
    best : Estimate or None
        Its `rough_optimum`.
    """

    def __init__(self, task: Task, shrinkage: bool, start: Floats):
        self._task = task
        self._shrinkage = shrinkage
        self._start = start
        self._limits = as_limits(task.mdp, task.constraints)
        self._focus = Focus(task.mdp, task.rng)
        self._is_live = even_shares(task.mdp) > 0
        in_all = task.samples + int(task.observations.count.sum())
        even_count = _EVEN_PART * in_all / self._is_live.sum()
        self._even_count = int(np.clip(even_count, _FEWEST_EVEN, _MOST_EVEN))
        self.best: Estimate | None = None
        self._round = Round(np.zeros(0, dtype=np.int64))
        self._estimate()

    def propose(self, n: int) -> Ints:
        if self._round.is_over:
            self._round = Round(self._next_round())
        return self._round.take(n)

    def update(self) -> bool:
        """Bring the belief up to date if a round is over, and say whether one is."""
        if self._round.is_over:
            self._estimate()
        return self._round.is_over

    def _estimate(self) -> None:
        mdp = self._task.mdp
        is_final = not self._task.remaining
        belief = believe(self._task.observations, self._shrinkage, is_final)
        self.tolls = np.zeros(len(belief.mean))
        if self._limits:
            criterion = Discounted(mdp, start=self._start)
            target = SIX_DIGITS * typical_size(belief.mean)
            found = constrained_optimum(criterion, belief.mean, self._limits, target)
            self.tolls = found.multipliers @ self._limits.rows
        self.belief = replace(belief, mean=belief.mean + self.tolls)
        self.best = rough_optimum(mdp, self.belief, self.best)

    def _next_round(self) -> Ints:
        task = self._task
        taken = task.taken
        fewest = int(taken[self._is_live].min())
        if fewest < self._even_count:
            level = min(max(3 * fewest, 1), self._even_count)
            missing: Ints = np.where(self._is_live, np.maximum(level - taken, 0), 0)
            if missing.sum() <= task.remaining:
                return missing
            # The budget ends here. The least seen go first, in an order that favours none.
            order = np.lexsort((task.rng.random(len(taken)), taken, missing == 0))
            extra = np.zeros(len(taken), dtype=np.int64)
            wanting = np.count_nonzero(missing)
            extra[order[:wanting]] = apportion(np.ones(wanting), task.remaining)
            return extra
        # A short run on a long log still has several rounds in which to change its mind.
        size = int(np.ceil(_GROWTH * min(taken.sum(), task.samples)))
        shares = self._focus.shares(self.belief, self.best)
        return next_counts(shares, taken, min(size, task.remaining))
