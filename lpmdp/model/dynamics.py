"""The numbers of a model, without labels or costs: all that the algorithms work on."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints, ReadOnlyArrays, Sparse, read_only

_Found = TypeVar("_Found")


def sealed(matrix: Sparse) -> Sparse:
    """A matrix of our own, made read-only. Kernels take it through `jit.rows_of`."""
    matrix.sum_duplicates()  # or SciPy would try to do so later, in place
    for name in ("data", "indices", "indptr"):
        # Pickle can bring an array back in memory that `jit.unsealed` would have to copy each time.
        setattr(matrix, name, read_only(np.require(getattr(matrix, name), requirements="W")))
    return matrix


class Grouping:
    """Every state has at least one pair. A terminal state's have nothing to decide or learn."""

    first_pair: Ints  # state s owns the pairs first_pair[s]:first_pair[s + 1]
    terminal: Bools

    @property
    def n_states(self) -> int:
        return len(self.first_pair) - 1

    @property
    def n_pairs(self) -> int:
        return int(self.first_pair.item(-1))

    @cached_property
    def _pair_counts(self) -> Ints:
        return np.diff(self.first_pair)

    @cached_property
    def pair_states(self) -> Ints:
        return read_only(self.spread(np.arange(self.n_states, dtype=np.int32)))

    @cached_property
    def live_pairs(self) -> Ints:
        """The pairs that have a cost to learn: all but those of terminal states."""
        return read_only(np.flatnonzero(~self.spread(self.terminal)))

    @cached_property
    def _resting_pairs(self) -> Ints:
        return np.flatnonzero(self.spread(self.terminal))

    def pairs_of(self, state: int) -> slice:
        return slice(self.first_pair[state], self.first_pair[state + 1])

    def state_of(self, pair: int) -> int:
        return int(np.searchsorted(self.first_pair, pair, side="right")) - 1

    def zero_if_terminal(self, per_pair: Floats) -> Floats:
        if len(self.live_pairs) == self.n_pairs:
            return per_pair
        return np.where(self.spread(self.terminal), 0.0, per_pair)

    def spread(self, per_state: NDArray[Any]) -> NDArray[Any]:
        """Repeat each state's entry for each of its pairs."""
        return np.repeat(per_state, self._pair_counts)

    def total(self, per_pair: Floats) -> Floats:
        return np.add.reduceat(per_pair, self.first_pair[:-1])

    def least(self, per_pair: Floats) -> Floats:
        return np.minimum.reduceat(per_pair, self.first_pair[:-1])

    def every(self, per_pair: Bools) -> Bools:
        """The states all of whose pairs are marked."""
        return np.logical_and.reduceat(per_pair, self.first_pair[:-1])

    def argmin(self, per_pair: Floats) -> Ints:
        """Each state's first pair with the least score."""
        best = np.flatnonzero(per_pair == self.spread(self.least(per_pair)))
        return best[np.searchsorted(best, self.first_pair[:-1])]

    def uniform(self) -> Floats:
        """The probabilities of the policy that picks any available action."""
        shares: Floats = self.spread(1.0 / self._pair_counts)
        return shares

    def indicator(self, choice: Ints) -> Floats:
        """The probabilities of the policy that takes the pair choice[s] in state s."""
        probabilities = np.zeros(self.n_pairs)
        probabilities[choice] = 1.0
        return probabilities

    def shares(self, occupancy: Floats, otherwise: Floats) -> Floats:
        """The policy x(s, a) / Σ x(s, ·), and `otherwise` in the states that x never visits."""
        visits = self.spread(self.total(occupancy))
        shares: Floats = np.divide(occupancy, visits, out=otherwise.copy(), where=visits > 0)
        return shares

    def by_state(self, weights: Floats) -> Sparse:
        """The states-by-pairs matrix that takes each state's weighted sum over its pairs."""
        pairs = np.arange(self.n_pairs, dtype=np.int32)
        matrix = sparse.csr_array(
            (weights.copy(), pairs, self.first_pair.astype(np.int32)),
            shape=(self.n_states, self.n_pairs),
        )
        matrix.eliminate_zeros()
        return matrix


@dataclass(frozen=True, eq=False)
class Dynamics(Grouping, ReadOnlyArrays):
    """One CSR row for each state-action pair, grouped by state.

    A row and its `ending` sum to 1. The pairs of a terminal state end at once, at a known cost:
    0, unless `terminal_costs` has another.
    """

    transitions: Sparse
    first_pair: Ints
    ending: Floats
    terminal: Bools
    discount: float
    terminal_costs: Floats | None = None  # by state

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        sealed(self.transitions)

    def kept(self, work: Callable[["Dynamics"], _Found]) -> _Found:
        """`work(self)`, done once for all the models that differ only in their costs."""
        memory: dict[Any, _Found] = vars(self).setdefault("_kept", {})
        if work not in memory:
            memory[work] = work(self)
        return memory[work]

    @cached_property
    def can_end(self) -> bool:
        return bool(self.ending.any())

    @cached_property
    def over(self) -> Bools:
        """The terminal states that are worth 0. Entering one is as good as ending."""
        if self.terminal_costs is None:
            return self.terminal
        free: Bools = self.terminal & (self.terminal_costs == 0)
        return read_only(free)

    def with_terminal_costs(self, costs: Floats) -> Floats:
        """These per-pair costs, but for those of terminal states, which are known."""
        if self.terminal_costs is None:
            return self.zero_if_terminal(costs)
        return np.where(self.spread(self.terminal), self.spread(self.terminal_costs), costs)

    def overrules(self, pairs: Ints, costs: Floats) -> Bools:
        """Which of these samples give a terminal state another cost than the one that it has."""
        states = self.pair_states[pairs]
        worth = 0.0 if self.terminal_costs is None else self.terminal_costs[states]
        overruled: Bools = self.terminal[states] & (costs != worth)
        return overruled

    def lookahead(self, costs: Floats, values: Floats) -> Floats:
        """c + βPv: the cost of each pair followed by `values`."""
        q_values: Floats = costs + self.discount * (self.transitions @ values)
        return q_values

    def flow_columns(self) -> Sparse:
        """Aᵀ, with a row for each pair, where Ax = ξ says that flow out is flow in plus ξ."""
        leaving = self.by_state(np.ones(self.n_pairs)).T.tocsr()
        return leaving - self.discount * self.transitions

    def restricted(self, pairs: Ints) -> "Dynamics":
        """The same dynamics with only these pairs, which ascend and leave no state empty."""
        return replace(
            self,
            transitions=self.transitions[pairs],
            first_pair=np.searchsorted(pairs, self.first_pair),
            ending=self.ending[pairs],
        )

    @cached_property
    def _idle_pairs(self) -> Ints:
        """The pairs of the states that every action surely leads back to."""
        starts = self.transitions.indptr
        pairs = np.flatnonzero((np.diff(starts) == 1) & (self.ending == 0))
        loops = np.zeros(self.n_pairs, dtype=bool)
        loops[pairs] = self.transitions.indices[starts[pairs]] == self.pair_states[pairs]
        return np.flatnonzero(self.spread(self.every(loops))) if loops.any() else pairs[:0]

    def settled(self, free: Bools) -> "Dynamics":
        """The same dynamics, in which a state whose every pair is a `free` loop is terminal."""
        loops = self._idle_pairs[free[self._idle_pairs]]
        if not len(loops):
            return self
        # Copies of a model with other costs mostly have the same free loops, and share the result.
        known, settled = vars(self).get("_settled", (None, None))
        if known != loops.tobytes():
            counts = np.bincount(self.pair_states[loops], minlength=self.n_states)
            settled = self._ended_in(counts == self._pair_counts)
            vars(self)["_settled"] = (loops.tobytes(), settled)
        return settled or self

    def _ended_in(self, absorbing: Bools) -> "Dynamics | None":
        if not absorbing.any():
            return None
        idle = self.spread(absorbing)
        transitions = self.transitions.copy()
        transitions.data[transitions.indptr[:-1][idle]] = 0.0
        transitions.eliminate_zeros()
        return replace(
            self,
            transitions=sealed(transitions),
            ending=np.where(idle, 1.0, self.ending),
            terminal=self.terminal | absorbing,
        )

    def resting(self) -> "Dynamics":
        """The same dynamics with free terminal states as loops, for criteria that count time."""
        if not self.over.any():
            return self
        loops = self.spread(self.over).astype(float)
        transitions = (self.transitions + self.by_state(loops).T).tocsr()
        return replace(self, transitions=transitions, ending=self.ending - loops)
