"""The Markov chain that a policy makes of a model, and its totals and averages."""

from dataclasses import replace
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints, Sparse
from lpmdp._base.tolerances import is_zero
from lpmdp.exact.dense import MOST_TO_EVALUATE, DenseSystem
from lpmdp.exact.long_run import LongRun
from lpmdp.exact.system import ChainSystem
from lpmdp.linalg.elimination import Pattern, pattern_of
from lpmdp.linalg.sparse import fills_in
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.graph import Components, closed_classes, components, hops_from, hops_to, rows_at

# Finding an order of elimination takes as long as eliminating, so a model's policies share one.
_patterns: WeakKeyDictionary[Dynamics, Pattern | None] = WeakKeyDictionary()


def shared_pattern(dynamics: Dynamics, transitions: int, find: bool) -> Pattern | None:
    """A pattern for all policies, unless it would be much fuller than a chain of this size needs.

    Unless `find`, it is given only if it is known already.
    """
    if find and dynamics not in _patterns:
        graph = dynamics.by_state(np.ones(dynamics.n_pairs)) @ dynamics.transitions
        is_alike = graph.nnz <= 3 * transitions and not fills_in(graph)
        _patterns[dynamics] = pattern_of(graph) if is_alike else None
    return _patterns.get(dynamics)


class Chain:
    """A policy's chain. Costs go in by pair, values come out by state, occupancies by pair.

    `iterate` is as for `ChainSystem`.
    """

    def __init__(self, dynamics: Dynamics, probabilities: Floats, iterate: bool | None = None):
        pairs = np.flatnonzero(probabilities)
        self._follow(dynamics, pairs, probabilities[pairs], iterate)

    @classmethod
    def of(cls, dynamics: Dynamics, choice: Ints, iterate: bool | None = None) -> "Chain":
        """The chain of the policy that takes the pair choice[s] in state s."""
        chain = object.__new__(cls)
        chain._follow(dynamics, choice, np.ones(len(choice)), iterate)
        return chain

    def _follow(
        self, dynamics: Dynamics, pairs: Ints, shares: Floats, iterate: bool | None
    ) -> None:
        self._dynamics = dynamics
        self.pairs = pairs  # those that the policy can take
        self._shares = shares
        self._iterate = iterate
        self._is_pure = len(pairs) == dynamics.n_states and bool((shares == 1).all())

    @cached_property
    def mix(self) -> Sparse:
        """The policy, as a matrix of states by pairs."""
        dynamics = self._dynamics
        starts = np.searchsorted(self.pairs, dynamics.first_pair).astype(np.int32)
        parts = (self._shares, self.pairs.astype(np.int32), starts)
        return sparse.csr_array(parts, shape=(dynamics.n_states, dynamics.n_pairs))

    @cached_property
    def matrix(self) -> Sparse:
        transitions = self._dynamics.transitions
        return rows_at(transitions, self.pairs) if self._is_pure else self.mix @ transitions

    def by_state(self, per_pair: Floats) -> Floats:
        """Each state's mean under the policy."""
        return per_pair.take(self.pairs) if self._is_pure else self.mix @ per_pair

    @cached_property
    def _ending(self) -> Floats:
        return self.by_state(self._dynamics.ending)

    @cached_property
    def _parts(self) -> Components:
        return components(self.matrix.indptr, self.matrix.indices)

    @cached_property
    def classes(self) -> Ints:
        """Each state's closed class, or -1 if it is transient."""
        return closed_classes(self.matrix, self._ending, self._parts)

    @property
    def is_finite(self) -> bool:
        """Whether discounting or ending keeps every total finite."""
        if self._dynamics.discount < 1 or (self._dense is not None and self._dense.surely_ends):
            return True
        return bool(self.classes.max() < 0)

    @cached_property
    def _dense(self) -> DenseSystem | None:
        if self._dynamics.n_states > MOST_TO_EVALUATE:
            return None
        shares = np.zeros(self._dynamics.n_pairs)
        shares[self.pairs] = self._shares
        return DenseSystem(self._dynamics, shares)

    @cached_property
    def system(self) -> ChainSystem | DenseSystem:
        """I - βP. At discount 1, the chain stops where it enters a closed class."""
        if self._dense is not None:
            if self.is_finite:
                return self._dense
            return DenseSystem(self._dynamics, self._by_pair(np.where(self.classes < 0, 1.0, 0.0)))
        discount = self._dynamics.discount
        leak = 1 - discount + discount * self._ending
        shared = partial(shared_pattern, self._dynamics, self.matrix.nnz)
        if discount < 1:
            return ChainSystem(discount * self.matrix, leak, self._iterate, None, shared)
        if self.is_finite:
            return ChainSystem(self.matrix, leak, self._iterate, self._parts, shared)
        looping = self.classes >= 0
        moves = sparse.diags_array(1.0 - looping, format="csr") @ self.matrix
        return ChainSystem(moves, np.where(looping, 1.0, leak), self._iterate, None, shared)

    def values(self, costs: Floats, guess: Floats | None = None) -> Floats:
        """Expected discounted totals. An endless loop adds ±inf, or its bias if its mean is 0."""
        cost = self.by_state(costs)
        if self.is_finite:
            return self.system.solve(cost, guess=guess)
        signs = self.loop_signs(costs)
        rises = np.isfinite(hops_to(self.matrix, signs > 0))
        falls = np.isfinite(hops_to(self.matrix, signs < 0))
        balanced = (self.classes >= 0) & (signs == 0)
        if not (rises & falls).any() and not cost[balanced].any():
            totals = self.system.solve(np.where(self.classes >= 0, 0.0, cost))
            return np.where(rises, np.inf, np.where(falls, -np.inf, totals))
        gain = self._significant_gain(cost)
        totals = self._long_run.bias(cost, gain)
        return np.where(gain == 0, totals, np.copysign(np.inf, gain))

    def loop_signs(self, costs: Floats) -> Floats:
        """The sign of the mean cost in each state's closed class, and 0 in transient states."""
        cost = self.by_state(costs)
        looping = self.classes >= 0
        labels = self.classes[looping]
        pays = np.bincount(labels, cost[looping] > 0) > 0
        gains = np.bincount(labels, cost[looping] < 0) > 0
        if (pays & gains).any():
            return np.where(looping, np.sign(self._significant_gain(cost)), 0.0)
        signs = np.zeros(len(cost))
        signs[looping] = (pays.astype(float) - gains)[labels]
        return signs

    def _significant_gain(self, cost: Floats) -> Floats:
        gain = self._long_run.gain(cost)
        size = self._long_run.gain(np.abs(cost))
        return np.where(is_zero(gain, size, terms=4 * len(cost)), 0.0, gain)

    def occupancy(self, start: Floats, guess: Floats | None = None) -> Floats:
        """Expected discounted visits to each pair: infinite on the endless loops it reaches.

        `guess` is a like policy's visits to each state.
        """
        visits = self.system.solve(start, transposed=True, guess=guess)
        if not self.is_finite:
            visits[self.classes >= 0] = np.inf
        elif self.system.is_exact:
            return self._by_pair(visits)
        return self._by_pair(np.where(self.reached(start), visits, 0.0))

    def reached(self, start: Floats) -> Bools:
        return start > 0 if start.all() else np.isfinite(hops_from(self.matrix, start > 0))

    @cached_property
    def _long_run(self) -> LongRun:
        return LongRun(self.matrix, self._ending)

    def time_shares(self, start: Floats) -> Floats:
        """The long-run share of steps in each state, if every ending is followed by a new start."""
        shares = np.where(self.reached(start), self._long_run.shares(start), 0.0)
        if not shares.any():
            probabilities = self._by_pair(np.ones(len(start)))
            undiscounted = Chain(replace(self._dynamics, discount=1.0), probabilities)
            shares = self._dynamics.total(undiscounted.occupancy(start))
        return np.asarray(shares / shares.sum())

    def _by_pair(self, visits: Floats) -> Floats:
        occupancy = np.zeros(self._dynamics.n_pairs)
        visits = np.maximum(visits, 0.0)
        if not self._is_pure:
            visits = self._shares * visits[self._dynamics.pair_states[self.pairs]]
        occupancy[self.pairs] = visits
        return occupancy
