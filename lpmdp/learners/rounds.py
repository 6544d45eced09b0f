"""Sampling in rounds, each of which is shared out by what the earlier ones showed."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints, typical_size
from lpmdp._base.tolerances import SIX_DIGITS
from lpmdp.exact.bellman import Estimate
from lpmdp.exact.constrained import Discounted, constrained_optimum
from lpmdp.inference.belief import Belief, separately
from lpmdp.inference.drift import Memory
from lpmdp.inference.estimates import Estimates, estimates_of
from lpmdp.inference.focus import Focus, apportion, levelled, next_counts, rough_optimum
from lpmdp.inference.pooling import Pool
from lpmdp.learners.protocol import LARGEST_BATCH
from lpmdp.learners.task import Task
from lpmdp.model.constraint import as_limits
from lpmdp.projection.loops import without_gaining_loops

_GROWTH = 0.2
# Every pair is first sampled alike, with a tenth of all the samples, but within these counts.
# Pairs that are pooled need no samples of their own.
_EVEN_PART = 0.1
_FEWEST_EVEN = 3
_MOST_EVEN = 50
_EARLY = 0.005
_FIRST_LOOK = 30  # the fewest samples in which to look for structure
_BATCHES = 25  # in a budget, at least. A change in the costs is dated to within one of them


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


class Outlook(NamedTuple):
    """What to decide by."""

    belief: Belief  # with no loop that gains, and the tolls added to the costs
    tolls: Floats  # each pair's usage of the constraints, at their shadow prices
    best: Estimate  # its `rough_optimum`


class FocusedRounds:
    """Rounds that are even at first, and then follow the doubtful decisions.

    With no budget, whatever is asked for is a round, and whatever is told ends one. `start` is
    where any constraints hold from.
    """

    def __init__(self, task: Task, shrinkage: bool, start: Floats):
        self._task = task
        self._start = start
        self._limits = as_limits(task.mdp, task.constraints)
        self._memory = Memory(task.observations, task.memory.get("drift"))
        self._pool = Pool(task.mdp, task.features, task.memory.get("pool")) if shrinkage else None
        self._focus = Focus(task.mdp, task.rng)
        self._round = Round(np.zeros(0, dtype=np.int64))
        self._outlook: Outlook | None = None
        self._looked_at: Belief | None = None  # what the outlook was made from
        self._unreviewed = 0
        self._learn(afresh=False)

    def memory(self) -> dict[str, Any]:
        return {"drift": self._memory.memory(), "pool": self._pool and self._pool.memory()}

    def propose(self, n: int) -> Ints:
        task = self._task
        if not task.has_budget:
            # A study may be closed at any time, so nothing is carried from one round to the next.
            self._focus = Focus(task.mdp, task.rng)
            return Round(self._counts(n, n, n)).take(n)
        if self._round.is_over:
            self._round = Round(self._next_round())
        return self._round.take(min(n, self._batch))

    @property
    def _batch(self) -> int:
        return max(-(-self._task.samples // _BATCHES), self._task.least_batch)

    def update(self, samples: int) -> bool:
        """Bring the belief up to date if a round is over, and say whether one is."""
        self._unreviewed += samples
        is_over = self._round.is_over or not self._task.remaining
        if not is_over and self._unreviewed < self._batch:
            return False
        self._unreviewed = 0
        has_changed = self._memory.review()
        if has_changed:
            self._round = Round(np.zeros(0, dtype=np.int64))
        if is_over or has_changed:
            self._learn(afresh=has_changed)
        return is_over or has_changed

    def _learn(self, afresh: bool) -> None:
        task = self._task
        tally = self._memory.tally
        # So early in a budget, the rounds are even whatever structure there is.
        is_early = task.has_budget and task.taken.sum() < _EARLY * task.samples
        if self._pool is not None and not is_early:
            self._pool.learn(tally, afresh)
        self._beliefs: dict[bool, Belief] = {}

    def belief(self, is_final: bool = True) -> Belief:
        """As of the end of the last round."""
        if is_final not in self._beliefs:
            tally = self._memory.tally
            pool = self._pool
            belief = (
                pool.belief(tally, is_final) if pool else separately(self._task.mdp.dynamics, tally)
            )
            self._beliefs[is_final] = belief
            if belief.shared is not None:
                self._beliefs[not is_final] = belief
        return self._beliefs[is_final]

    def estimates(self) -> Estimates:
        return estimates_of(self._task.observations, self.belief(), self._memory.change)

    def outlook(self, is_final: bool) -> Outlook:
        mdp = self._task.mdp
        belief = self.belief(is_final)
        last = self._outlook
        if last is not None and self._looked_at is belief:
            return last
        costs = without_gaining_loops(mdp, belief.mean, belief.sd, self._limits)
        tolls = np.zeros(len(costs))
        if self._limits:
            criterion = Discounted(mdp, start=self._start)
            found = constrained_optimum(
                criterion, costs, self._limits, SIX_DIGITS * typical_size(costs)
            )
            tolls = found.multipliers @ self._limits.rows
            costs = without_gaining_loops(mdp, costs + tolls, belief.sd)
        tolled = replace(belief, mean=costs)
        like = last.best if last is not None and self._task.has_budget else None
        self._looked_at = belief
        self._outlook = Outlook(tolled, tolls, rough_optimum(mdp, tolled, like))
        return self._outlook

    def _next_round(self) -> Ints:
        task = self._task
        taken = int(task.taken.sum())
        n_live = len(task.space.live_pairs)
        # While some pairs are unseen, look often for a structure that would spare them a visit.
        first = min(n_live, max(int(_EVEN_PART * task.samples), _FIRST_LOOK))
        even = max(first, taken // 2) if taken + first <= n_live else max(2 * taken, n_live - taken)
        # A short run on a long log still has several rounds in which to change its mind.
        focused = max(int(np.ceil(_GROWTH * min(taken, task.samples))), task.least_batch)
        return self._counts(min(even, task.remaining), min(focused, task.remaining), 0)

    def _counts(self, even: int, focused: int, least: int) -> Ints:
        """Up to `even` samples for the pairs that have too few, or else `focused` ones."""
        task = self._task
        live = task.space.live_pairs
        belief = self.belief(is_final=False)
        taken = belief.tally.count + (task.taken - task.observations.tally.count)
        budget = task.remaining + taken.sum() if task.has_budget else 0
        fewest = 0 if belief.shared else _FEWEST_EVEN
        level = int(np.clip(_EVEN_PART * budget / len(live), fewest, _MOST_EVEN))
        counts = np.zeros(len(taken), dtype=np.int64)
        counts[live] = levelled(taken[live], level, even, task.rng)
        more = least - int(counts.sum()) if counts.any() else focused
        if more > 0:
            outlook = self.outlook(is_final=False)
            shares = self._focus.shares(outlook.belief, outlook.best)
            counts += next_counts(shares, taken + counts, more, task.rng)
        return counts
