"""What can happen after each pair, and how costs scatter about their means."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints, ReadOnlyArrays, Sparse, read_only
from lpmdp.model.dynamics import Dynamics

ENDS = -1  # the next state of an outcome that ends the episode


@dataclass(frozen=True, eq=False)
class Outcomes(ReadOnlyArrays):
    """Pair p has the outcomes first[p]:first[p + 1], at least one, all of positive probability."""

    first: Ints
    probability: Floats
    next_state: Ints
    cost: Floats

    @classmethod
    def of(cls, dynamics: Dynamics, costs: Floats) -> "Outcomes":
        """The outcomes of a model whose costs depend on the pair alone."""
        matrix = dynamics.transitions
        ends = np.flatnonzero(dynamics.ending)
        counts = np.diff(matrix.indptr) + (dynamics.ending > 0)
        return cls(
            np.concatenate([[0], np.cumsum(counts)]),
            np.insert(matrix.data, matrix.indptr[ends + 1], dynamics.ending[ends]),
            np.insert(matrix.indices, matrix.indptr[ends + 1], ENDS),
            np.repeat(costs, counts),
        )

    @property
    def pair(self) -> Ints:
        return read_only(np.repeat(np.arange(len(self.first) - 1), np.diff(self.first)))

    def varies(self, amounts: Floats) -> Bools:
        """The pairs whose outcomes do not all have the same amount."""
        starts = self.first[:-1]
        differs = amounts != np.repeat(amounts[starts], np.diff(self.first))
        if not differs.any():
            return np.zeros(len(starts), dtype=bool)
        return np.logical_or.reduceat(differs, starts)

    def mean(self, amounts: Floats) -> Floats:
        """Each pair's expected amount. One that is certain is kept to the last digit."""
        starts = self.first[:-1]
        varies = self.varies(amounts)
        if not varies.any():
            return amounts[starts]
        expected = np.add.reduceat(self.probability * amounts, starts)
        return np.where(varies, expected, amounts[starts])

    def merged(self, n_states: int) -> tuple[Sparse, Floats]:
        """A row of transitions for each pair, and each pair's chance of ending."""
        ends = self.next_state == ENDS
        ending = np.zeros(len(self.first) - 1)
        moving = self.probability
        if ends.any():
            ending = np.add.reduceat(self.probability * ends, self.first[:-1])
            moving = self.probability * ~ends
        parts = (moving, np.maximum(self.next_state, 0), self.first.astype(np.int32))
        return sparse.csr_array(parts, shape=(len(ending), n_states)), ending

    def with_arrivals(self, arrivals: "Outcomes | None") -> tuple["Outcomes", Ints]:
        """A row for each way of ending, and the state that each row reaches: ENDS if unknown."""
        if arrivals is None:
            return self, self.next_state
        pair = self.pair
        n_arrivals = np.diff(arrivals.first)[pair]
        is_known = (self.next_state == ENDS) & (n_arrivals > 0)
        # Either a pair's ways of ending are listed here already, or one row stands for them all.
        is_merged = np.bincount(pair, is_known)[pair] == 1
        copies = np.where(is_known & is_merged, n_arrivals, 1)
        rows = np.repeat(np.arange(len(pair)), copies)
        probability = self.probability[rows]
        probability[is_known[rows]] = arrivals.probability
        reached = self.next_state[rows]
        reached[is_known[rows]] = arrivals.next_state
        first = np.searchsorted(rows, self.first)
        return Outcomes(first, probability, self.next_state[rows], self.cost[rows]), reached

    @cached_property
    def _cumulative(self) -> Floats:
        return np.concatenate([[0.0], np.cumsum(self.probability)])

    def draw(self, pairs: Ints, rng: np.random.Generator) -> Ints:
        """One outcome for each of `pairs`, by bisection within each pair's own few outcomes."""
        low = self.first[pairs]
        last = self.first[pairs + 1] - 1
        target = self._cumulative[low] + rng.random(len(pairs))
        for power in reversed(range(int((last - low).max(initial=0)).bit_length())):
            trial = np.minimum(low + (1 << power), last)
            low += (self._cumulative[trial] <= target) * (trial - low)
        return low


@dataclass(frozen=True, eq=False)
class CostLaw:
    """How a model's own samples scatter about its mean costs. By default they do not."""

    outcomes: Outcomes | None = None  # kept if a cost depends on what happens
    noise_sd: float = 0.0  # of Gaussian noise on top
    # The outcomes that end the episode, with the state in which they do so, if the user gave it.
    # A pair can have none. No value depends on them, but what can be reached does.
    arrivals: Outcomes | None = None

    def varies(self, n_pairs: int) -> Bools:
        """The pairs whose cost depends on the outcome."""
        if self.outcomes is None:
            return np.zeros(n_pairs, dtype=bool)
        return self.outcomes.varies(self.outcomes.cost)

    def forgotten(self) -> "CostLaw":
        """What stays of the law when the costs change or are hidden: where episodes end."""
        if self.arrivals is None:
            return CostLaw()
        return CostLaw(arrivals=replace(self.arrivals, cost=np.zeros(len(self.arrivals.cost))))

    def with_noise(self, costs: Floats, rng: np.random.Generator) -> Floats:
        if not self.noise_sd:
            return costs
        return costs + self.noise_sd * rng.standard_normal(len(costs))
