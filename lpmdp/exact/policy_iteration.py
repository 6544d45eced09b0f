"""Policy iteration, which also finishes the other methods' work where sweeps prove too little."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints, first
from lpmdp.exact.bellman import Bellman, Sweep
from lpmdp.exact.chain import Chain
from lpmdp.exact.ordered import Effort, OrderedSweeps
from lpmdp.model.graph import Graph


class EndlessGain(Exception):
    """At discount 1, some policy gains for ever by looping through this pair."""

    def __init__(self, pair: int):
        self.pair = pair


class Evaluated(NamedTuple):
    chain: Chain
    values: Floats


class PolicyIteration:
    """Evaluate, then improve, until no action improves. At discount 1, every policy tried ends."""

    def __init__(self, graph: Graph, costs: Floats):
        self.graph = graph
        self.dynamics = graph.dynamics
        self.costs = costs
        self.ordered = OrderedSweeps(graph)

    @cached_property
    def bellman(self) -> Bellman:
        return Bellman(self.dynamics, self.costs)

    def rounds(
        self, chain: Chain, hasty: bool, guess: Floats | None = None
    ) -> Iterator[tuple[Evaluated, Sweep]]:
        """From a deterministic policy's chain on: each policy's values, and one sweep from them.

        If `hasty`, sweeps look ahead between evaluations, which saves most of them.
        """
        previous: Floats | None = None
        while True:
            policy = Evaluated(chain, chain.values(self.costs, guess))
            sweep = self.bellman.improve(policy.values)
            yield policy, sweep
            # Ties keep their action, and the total must fall: either guard stops a cycle.
            better = sweep.values < policy.values - 4 * sweep.rounding
            better &= sweep.choice != chain.pairs
            fell = previous is None or (policy.values - previous).sum() < 0
            if not (better.any() and fell):
                return
            previous = policy.values
            guess = sweep.values
            improved = np.where(better, sweep.choice, chain.pairs)
            chain = self.switch(self.costs, policy, improved, hasty)

    def switch(self, costs: Floats, policy: Evaluated, improved: Ints, hasty: bool = True) -> Chain:
        """The next policy: `improved`, or if `hasty` what sweeps from there find."""
        system = policy.chain.system
        # Another policy can fill in where this one did not, so only "iterate" is carried over.
        iterate = system.iterate or None
        if hasty and not iterate:
            led_by_goal = not system.is_thin and self.ordered.reach < np.inf
            effort = Effort(self.ordered.reach if led_by_goal else 0.0)
            ahead = self.ordered.run(costs, policy.values, improved, effort).choice
            chain = Chain.of(self.dynamics, ahead)
            if chain.is_finite and not np.array_equal(ahead, policy.chain.pairs):
                return chain
        return self._still_ending(policy.chain.pairs, improved, iterate)

    def _still_ending(self, old: Ints, new: Ints, iterate: bool | None) -> Chain:
        """An improvement closes a loop only if the loop gains; undo those that rounding closed."""
        while True:
            chain = Chain.of(self.dynamics, new, iterate)
            if chain.is_finite:
                return chain
            looping = chain.classes >= 0
            falling = chain.loop_signs(self.costs) < 0
            gaining = first(falling & (self.costs[new] < 0))
            if gaining is not None:
                raise EndlessGain(int(new[gaining]))
            new = np.where(looping, old, new)

    def greedy_ending_choice(self, values: Floats, slack: float) -> Ints:
        """A policy that ends and is greedy within `slack` where it can be.

        Plain argmin will not do: waiting for free ties with the way to the goal.
        """
        dynamics = self.dynamics
        q_values = dynamics.lookahead(self.costs, values)
        best = dynamics.spread(dynamics.least(q_values))
        return self.graph.ending_choice(q_values <= best + slack)
