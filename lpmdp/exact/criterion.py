"""What constraints need to know of a criterion, and the discounted or total cost as one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints, Sparse
from lpmdp._base.tolerances import FEASIBLE
from lpmdp.exact.automatic import RelaxedRounds
from lpmdp.exact.bellman import Estimate, estimate
from lpmdp.exact.chain import Chain, shared_pattern
from lpmdp.exact.dense import is_small
from lpmdp.exact.optimise import Search, run_search
from lpmdp.exact.policy_iteration import EndlessGain, policy_iteration
from lpmdp.exact.run import Run
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.graph import (
    OTHER_CRITERIA,
    Graph,
    hops_from,
    remembered,
    require_live_start,
    with_free_endings,
)
from lpmdp.model.mdp import MDP

# Past this size HiGHS slows sharply on random models, whose bases fill in.
HIGHS_TRANSITIONS = 10_000
# From a close guess, these rounds of sweeps cost about half an elimination and spare a whole one.
_POLISHING_SWEEPS = (15, 15)
_MOST_POLISHES = 5  # sweeps can undo an improvement, so plain policy iteration has the last word


class Criterion(ABC):
    """A way of counting costs from a start, under which a policy's cost is costs @ occupancy."""

    def __init__(self, mdp: MDP, dynamics: Dynamics, start: Floats, method: str):
        self.mdp = mdp
        self.dynamics = dynamics
        self.start = start
        self.safe = np.ones(dynamics.n_pairs, dtype=bool)  # the pairs that risk no dead end
        suits_highs = dynamics.transitions.nnz <= HIGHS_TRANSITIONS
        self.use_highs = method == "lp" or (method == "auto" and suits_highs)

    @abstractmethod
    def best(self, costs: Floats, target: float, near: Floats | None = None) -> tuple[Ints, float]:
        """The best policy without constraints, and a lower bound on the best objective.

        The bound is within `target` of that policy's objective, if rounding allows. `near` is a
        close guess at the optimal values, in the terms of `latest_values`.
        """

    @abstractmethod
    def occupancy(self, probabilities: Floats) -> Floats:
        """How much each pair counts in a policy's objective."""

    @abstractmethod
    def allowed_error(self, tol: float, size: float) -> float:
        """What `tol` means for an objective whose terms have this size."""

    @abstractmethod
    def flow(self, balance: Sparse, start: Floats) -> tuple[Sparse, Floats]:
        """The equalities of the LP, whose first variables are the occupancy. Fractions will do."""

    @abstractmethod
    def misfits(
        self, planned: Floats, probabilities: Floats, actual: Floats, variables: Bools
    ) -> Iterator[Bools]:
        """Sets of the LP's `variables`, each of which may be why a plan's policy does otherwise."""

    @abstractmethod
    def unattainable(self, pair: str) -> str:
        """Why no policy has a planned occupancy, which is missed by most at this pair."""

    def realise(self, occupancy: Floats, otherwise: Ints) -> tuple[Floats, Floats]:
        """The policy that should have this occupancy, and its occupancy computed afresh."""
        probabilities = self.dynamics.shares(occupancy, self.dynamics.indicator(otherwise))
        return probabilities, self.occupancy(probabilities)

    @property
    def is_dear(self) -> bool:
        """Whether policies have been evaluated by an elimination that costs many sweeps."""
        return shared_pattern(self.dynamics, 0, find=False) is not None

    def latest_values(self, costs: Floats) -> Floats | None:
        """The values of the policy whose occupancy was last asked for, if they come cheap."""
        return None

    def tied(self, costs: Floats) -> Bools:
        """Pairs that include all those that a best policy for these costs can use."""
        return self.usable

    @cached_property
    def usable(self) -> Bools:
        """The safe pairs that a policy can take from the start."""
        graph = self.dynamics.by_state(self.safe.astype(float)) @ self.dynamics.transitions
        reached = np.isfinite(hops_from(graph, self.start > 0))
        usable: Bools = self.safe & self.dynamics.spread(reached)
        return usable

    @cached_property
    def balance(self) -> Sparse:
        """A, where Ax is each state's flow out less its flow in. No entry is a difference."""
        dynamics = self.dynamics
        entries = dynamics.transitions.tocoo()
        goes = entries.col != dynamics.pair_states[entries.row]
        places = (entries.col[goes], entries.row[goes])
        shape = (dynamics.n_states, dynamics.n_pairs)
        arrivals = sparse.csr_array((dynamics.discount * entries.data[goes], places), shape)
        leak = 1 - dynamics.discount + dynamics.discount * dynamics.ending
        return dynamics.by_state(leak + arrivals.sum(axis=0)) - arrivals


class Discounted(Criterion):
    """The discounted or total cost from `start`. Each search starts from where the last ended.

    At discount 1 it counts the policies that end. A closed set of states is an ending if `amounts`,
    by default the model's costs, are 0 throughout it, and otherwise a dead end.
    """

    def __init__(
        self,
        mdp: MDP,
        method: str = "auto",
        start: Floats | None = None,
        amounts: Floats | None = None,
    ):
        dynamics = mdp.dynamics
        amounts = mdp.costs if amounts is None else amounts
        if dynamics.discount == 1 and amounts is not None:
            dynamics = with_free_endings(dynamics, amounts)
        super().__init__(mdp, dynamics, mdp.start if start is None else start, method)
        if dynamics.discount == 1:
            graph = Graph(dynamics)
            self.safe = graph.safe_pairs()
            require_live_start(mdp, ~graph.has(self.safe))
        self._method = "auto" if method == "lp" else method
        self._values: Floats | None = None
        self._eliminated: Chain | None = None  # the last policy's chain, if it has factors
        self._visits: Floats | None = None  # the last policy's, if its system was iterated

    def best(self, costs: Floats, target: float, near: Floats | None = None) -> tuple[Ints, float]:
        if near is not None:
            # From so near, policy iteration needs a round or two, and leaves its factors for use.
            run = Run(remembered(Graph, self.dynamics), costs, target, acceptable=target or None)
            self._eliminated = self._settled_from(run, near)
            found = estimate(self.dynamics, run.sweep)
            if run.accepts(found.bound):
                return self._eliminated.pairs, self._lower(found)
        if not self.safe.all():  # a dead end stays one, even if it is free at these costs
            costs = np.where(self.safe, costs, np.abs(costs[self.safe]).max() or 1.0)
        guess = self._values if self._eliminated is None else self._eliminated.values(costs)
        try:
            search = Search(self.dynamics, costs, target, acceptable=target or None)
            found = search.run(self._method, guess)
        except EndlessGain:
            return self._best_without_loops(costs)
        self._values = found.values
        return found.choice, self._lower(found)

    def _settled_from(self, run: Run, near: Floats) -> Chain:
        """Policy iteration. Where eliminations are dear, sweeps mend the policy before each."""
        rounds = RelaxedRounds(run, near)
        for _ in range(_MOST_POLISHES if self.is_dear else 0):
            for sweeps in _POLISHING_SWEEPS:
                if not run.is_over:
                    rounds.advance(sweeps)
            chain = Chain.of(self.dynamics, run.sweep.choice, iterate=False)
            rounds.restart(chain.values(run.costs))
            if run.is_over or np.array_equal(run.sweep.choice, chain.pairs):
                return chain
        chain = Chain.of(self.dynamics, run.sweep.choice)
        return policy_iteration(run, chain, run.stops_at)[0].chain

    def _best_without_loops(self, costs: Floats) -> tuple[Ints, float]:
        """At the optimal prices a loop can be free, and rounding can tip it into gaining."""
        lift = FEASIBLE / 10 * np.abs(costs[self.usable]).max()
        lifted = np.where(self.usable, costs + lift, np.abs(costs))
        found = run_search(self.mdp, Search(self.dynamics, lifted))
        steps = self.occupancy(self.dynamics.indicator(found.choice)).sum()
        return found.choice, self._lower(found) - lift * steps

    def occupancy(self, probabilities: Floats) -> Floats:
        chain = Chain(self.dynamics, probabilities, None if self._visits is None else True)
        known = self._eliminated
        if known is not None and len(chain.pairs) == self.dynamics.n_states:
            chain = known if np.array_equal(known.pairs, chain.pairs) else chain
        occupancy = chain.occupancy(self.start, self._visits)
        iterated = chain.is_finite and chain.system.iterate
        self._visits = self.dynamics.total(occupancy) if iterated else None
        self._eliminated = chain if chain.is_finite and chain.system.is_exact else None
        return occupancy

    def latest_values(self, costs: Floats) -> Floats | None:
        if self._eliminated is None or self.dynamics.discount == 1 or is_small(self.dynamics):
            return None
        return self._eliminated.values(costs)

    def allowed_error(self, tol: float, size: float) -> float:
        """With costs in small units, an absolute tolerance would accept any policy."""
        return tol * min(1.0, size)

    def flow(self, balance: Sparse, start: Floats) -> tuple[Sparse, Floats]:
        return balance, start

    def misfits(
        self, planned: Floats, probabilities: Floats, actual: Floats, variables: Bools
    ) -> Iterator[Bools]:
        yield (planned > 0) & (actual == 0)

    def unattainable(self, pair: str) -> str:
        return (
            f"The constrained optimum relies on a loop through {pair} that it never enters, so no "
            f"policy attains it. {OTHER_CRITERIA}"
        )

    def _lower(self, found: Estimate) -> float:
        starts = self.start > 0
        return float(self.start[starts] @ (found.values[starts] - found.state_errors[starts]))
