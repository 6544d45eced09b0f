"""A better policy from a log's counts, which does not trust rarely tried actions.

A pair that was tried n times is taken to act like itself with weight n / (n + k), and otherwise
like current practice in its state. The log itself chooses k.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints
from lpmdp.exact.chain import Chain
from lpmdp.inference.counts import beyond_the_log
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.outcomes import ENDS
from lpmdp.model.space import Space

_SHRINKAGES = 2.0 ** np.arange(-2, 13)
_MOST_ROUNDS = 10
# Each state is given this much of a visit that ends, so that totals are finite at discount 1.
_LEAK = 1e-3


@dataclass(frozen=True)
class Counts:
    """Steps gathered into outcomes: those of one pair, next state and band of costs."""

    space: Space
    discount: float
    pair: Ints
    next_state: Ints
    kind: Ints  # the same for like outcomes of all the actions of one state
    count: Floats
    total: Floats  # Σ cost
    squares: Floats  # Σ (cost - centre)²
    centre: Floats

    def without(self, part: "Counts") -> "Counts":
        return replace(
            self,
            count=self.count - part.count,
            total=self.total - part.total,
            squares=self.squares - part.squares,
        )

    def by_pair(self, per_outcome: Floats) -> Floats:
        return np.bincount(self.pair, per_outcome, self.space.n_pairs).astype(float, copy=False)

    @cached_property
    def tries(self) -> Floats:
        return self.by_pair(self.count)

    def ahead(self, values: Floats) -> Floats:
        """β v(s′) for each outcome."""
        return np.where(self.next_state == ENDS, 0.0, self.discount * values[self.next_state])

    def sum_of_squares(self, slope: Floats | float, offset: Floats) -> Floats:
        """Σ (slope · cost + offset)² over each outcome's steps."""
        at_centre = slope * self.centre + offset
        deviations = self.total - self.count * self.centre
        spread = slope**2 * self.squares + 2 * slope * at_centre * deviations
        return np.maximum(spread + self.count * at_centre**2, 0.0)


class Appraisal(NamedTuple):
    """What the shrunken model says of a policy, in costs."""

    values: Floats
    q_values: Floats
    chain: Chain


class ShrunkenModel:
    """The count model of some steps, with each pair shrunk towards its state's current practice."""

    def __init__(self, counts: Counts):
        self.counts = counts
        space = counts.space
        self.visits = space.total(counts.tries)
        self.practice = space.shares(counts.tries, space.uniform())
        self.shrinkage = _best_shrinkage(counts)
        self._trust = counts.tries / (counts.tries + self.shrinkage)

        self.beyond = beyond_the_log(
            space, counts.discount, counts.pair, counts.next_state, counts.count, counts.total
        )
        # A pair that was never tried leaves the log at once.
        leak = _LEAK * self.practice * (counts.discount == 1) + (counts.tries == 0)
        tries = counts.tries + leak
        moves = (counts.next_state != ENDS) & (counts.count > 0)
        transitions = sparse.csr_array(
            (
                (counts.count / tries[counts.pair])[moves],
                (counts.pair[moves].astype(np.int32), counts.next_state[moves].astype(np.int32)),
            ),
            shape=(space.n_pairs, space.n_states),
        )
        ending = (counts.by_pair(counts.count * ~moves) + leak) / tries
        nowhere = np.zeros(space.n_states, dtype=bool)
        self._dynamics = Dynamics(transitions, space.first_pair, ending, nowhere, counts.discount)
        self.leaving = leak / tries  # each pair's chance of doing so
        self._costs = counts.by_pair(counts.total) / tries + self.leaving * self.beyond.typical

    def keeps(self, policy: Floats) -> Bools:
        """The states where a policy is current practice."""
        return self.counts.space.every(policy == self.practice)

    def occupancy(self, policy: Floats, start: Floats) -> Floats:
        """A policy's visits to each pair in the count model, with nothing shrunk."""
        return Chain(self._dynamics, policy).occupancy(start)

    def appraise(self, policy: Floats, is_wary: bool = False) -> Appraisal:
        """Following a policy in the shrunken model is following a blend in the count model.

        What lies beyond the log is worth its average or, if `is_wary`, the worst that it may be.
        """
        space = self.counts.space
        fear = is_wary * (self.beyond.worst - self.beyond.typical)
        costs = self._costs + fear * (self.counts.tries == 0)
        doubted = space.total(policy * (1 - self._trust))
        blend = policy * self._trust + space.spread(doubted) * self.practice
        blend = np.where(space.spread(self.keeps(policy)), self.practice, blend)
        chain = Chain(self._dynamics, blend)
        values = chain.values(costs)
        counted = self._dynamics.lookahead(costs, values)
        pooled = space.spread(space.total(self.practice * counted))
        return Appraisal(values, self._trust * counted + (1 - self._trust) * pooled, chain)

    @cached_property
    def current(self) -> Appraisal:
        """Current practice, whose steps the log holds as they were: there is nothing to shrink."""
        chain = Chain(self._dynamics, self.practice)
        values = chain.values(self._costs)
        return Appraisal(values, self._dynamics.lookahead(self._costs, values), chain)

    @cached_property
    def noise(self) -> Floats:
        """σ(s): the root mean square of current practice's surprises, c + βv(s′) - v(s)."""
        counts = self.counts
        values = self.current.values
        here = values[counts.space.pair_states[counts.pair]]
        squares = counts.sum_of_squares(1.0, counts.ahead(values) - here)
        overall = squares.sum() / counts.count.sum()
        by_state = counts.space.total(counts.by_pair(squares))
        # One pseudo-observation of the overall mean keeps a rare state from seeming certain.
        noise: Floats = np.sqrt((by_state + overall) / (self.visits + 1))
        return noise

    @cached_property
    def span(self) -> float:
        """How much worse than current practice a state may turn out, for all that the log shows."""
        values = self.current.values
        return float(np.ptp(values) + np.ptp(self.counts.centre))

    def better_policy(self) -> Floats:
        """Policy iteration from current practice, on Q + σ(s) / √(n + k).

        The penalty guides the choice and never enters an evaluation. A state keeps its current
        practice unless the chosen action gains half of the doubt that it adds.
        """
        space = self.counts.space
        tries = self.counts.tries
        penalty = space.spread(self.noise) / np.sqrt(tries + self.shrinkage)
        penalty[tries == 0] = np.inf
        own_penalty = self.noise / np.sqrt(self.visits + self.shrinkage)
        policy = self.practice
        for _ in range(_MOST_ROUNDS):
            q_values = self.appraise(policy, is_wary=True).q_values
            best = space.argmin(q_values + penalty)
            gain = space.total(self.practice * q_values) - q_values[best]
            changes = space.spread(gain > (penalty[best] - own_penalty) / 2)
            improved = np.where(changes, space.indicator(best), self.practice)
            if np.array_equal(improved, policy):
                break
            policy = improved
        return self._without_loops(policy)

    def _without_loops(self, policy: Floats) -> Floats:
        """At discount 1 a loop can look as good as progress, so practice stands in loops."""
        counts = self.counts
        if counts.discount < 1:
            return policy
        ends = counts.by_pair(counts.count * (counts.next_state == ENDS)) + (counts.tries == 0)
        as_seen = replace(self._dynamics, ending=ends)
        while True:
            looping = counts.space.spread(Chain(as_seen, policy).classes >= 0)
            if np.array_equal(policy[looping], self.practice[looping]):
                return policy
            policy = np.where(looping, self.practice, policy)


def _best_shrinkage(counts: Counts) -> float:
    """The k under which each step is best foretold by all the others.

    An outcome seen only once in its state is skipped, since no k could have foretold it.
    """
    space = counts.space
    in_state = np.bincount(counts.kind, counts.count)[counts.kind]
    used = (counts.count > 0) & (in_state > 1)
    pair = counts.pair[used]
    count = counts.count[used]
    visits = space.total(counts.tries)[space.pair_states[pair]]
    pooled = (in_state[used] - 1) / (visits - 1)
    others = counts.tries[pair] - 1
    likelihoods = [count @ np.log((count - 1 + k * pooled) / (others + k)) for k in _SHRINKAGES]
    return float(_SHRINKAGES[np.argmax(likelihoods)])
