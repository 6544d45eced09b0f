"""A better policy from a log's counts, which does not trust rarely tried actions, and its worth.

A pair that was tried n times is taken to act like itself with weight n / (n + k), and otherwise
like current practice in its state. The log itself chooses k.

The policy is judged on steps that played no part in choosing it.
The log is cut into folds. For each, the other folds give a policy π, its values V and Q, and its
visits d. The fold's own steps then correct the model's claim:

    mean V(s₀) + folds · Σ d(s) π(a | s) / n(s, a) · (c + βV(s′) - Q(s, a))

where n counts the whole log. That is right if either the values or the visits are.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints
from lpmdp.data.experience import Experience
from lpmdp.exact.chain import Chain
from lpmdp.inference.counts import distinct, first_states, successors
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.mdp import signed
from lpmdp.model.outcomes import ENDS
from lpmdp.model.space import Space

_SHRINKAGES = 2.0 ** np.arange(-2, 13)
_MOST_ROUNDS = 10
# Each state is given this much of a visit that ends, so that totals are finite at discount 1.
_LEAK = 1e-3

FOLDS = 10
_FEWEST_BLOCKS = 50
_MOST_BANDS = 16
_PSEUDO_STEPS = 2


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

        # Of a state or pair that was never tried, nothing is known but the log's averages.
        ending_rate = counts.count[counts.next_state == ENDS].sum() / counts.count.sum()
        felt = max(1 - counts.discount * (1 - ending_rate), 1 / counts.count.sum())
        self.typical_value = counts.total.sum() / counts.count.sum() / felt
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
        self._costs = (counts.by_pair(counts.total) + leak * self.typical_value) / tries

    def keeps(self, policy: Floats) -> Bools:
        """The states where a policy is current practice."""
        return self.counts.space.every(policy == self.practice)

    def appraise(self, policy: Floats) -> Appraisal:
        """Following a policy in the shrunken model is following a blend in the count model."""
        space = self.counts.space
        doubted = space.total(policy * (1 - self._trust))
        blend = policy * self._trust + space.spread(doubted) * self.practice
        blend = np.where(space.spread(self.keeps(policy)), self.practice, blend)
        chain = Chain(self._dynamics, blend)
        values = chain.values(self._costs)
        counted = self._dynamics.lookahead(self._costs, values)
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
            q_values = self.appraise(policy).q_values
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


class Measured(NamedTuple):
    """An estimate, and what its error is made of."""

    value: float
    variance: float
    freedom: float  # few degrees of freedom mean that a few steps make most of the variance
    unmet: float  # the discounted chance that an episode meets a state that the log lacks

    def margin(self, level: float) -> float:
        from scipy.special import stdtrit

        return float(stdtrit(self.freedom, level) * np.sqrt(self.variance))


class Verdict(NamedTuple):
    """In costs, from where the log's episodes began."""

    new: Measured
    current: Measured
    saving: Measured


class _Terms(NamedTuple):
    """One fold's part in an estimate: weight · cost + offset for each of its steps."""

    weight: Floats  # by pair
    offset: Floats  # by outcome
    openings: Floats  # V(s₀) for each state

    def less(self, other: "_Terms") -> "_Terms":
        return _Terms(*(mine - theirs for mine, theirs in zip(self, other, strict=True)))


class _Sum:
    """Gathers the folds' terms into an estimate."""

    def __init__(self, start: Floats, episodes: int):
        self._start = start
        self._episodes = episodes
        self._value = 0.0
        self._variance = 0.0
        self._fourth_powers = 0.0
        self._unmet = 0.0

    def add(self, held_out: Counts, terms: _Terms, model: ShrunkenModel) -> None:
        weight = terms.weight[held_out.pair]
        claim = self._start @ terms.openings
        correction = weight @ held_out.total + terms.offset @ held_out.count
        self._value += float(claim / FOLDS + correction)
        squares = held_out.sum_of_squares(weight, terms.offset)
        self._variance += squares.sum()
        self._fourth_powers += (squares**2 / np.maximum(held_out.count, 1)).sum()
        # A few lucky steps can agree with each other. Each state's usual noise stands against them.
        heaviest = -held_out.space.least(-np.abs(terms.weight))
        self._variance += _PSEUDO_STEPS * np.sum((heaviest * model.noise) ** 2) / FOLDS
        # The log's first states are a sample too.
        spread = self._start @ (terms.openings - claim) ** 2 / max(self._episodes - 1, 1)
        self._variance += spread / FOLDS
        self._fourth_powers += spread**2 / FOLDS / max(self._episodes - 1, 1)
        # How often a fold meets what the others lack tells how often the future will.
        unmet = model.visits == 0
        here = held_out.space.pair_states[held_out.pair]
        strays = (held_out.next_state != ENDS) & unmet[held_out.next_state] & ~unmet[here]
        self._unmet += weight[strays] @ held_out.count[strays]
        self._unmet += self._start[unmet].sum() if self._episodes > 1 else 0.0

    def measured(self) -> Measured:
        freedom = self._variance**2 / self._fourth_powers if self._fourth_powers else 1.0
        return Measured(self._value, self._variance, max(freedom, 1.0), min(self._unmet, 1.0))


class FoldedLog:
    """A log's counts, whole and by fold. Costs are divided by `unit`, to keep squares finite."""

    def __init__(self, experience: Experience, discount: float, rng: np.random.Generator):
        space = experience.space
        costs = signed(experience, experience.values)
        self.unit = float(np.abs(costs).max()) or 1.0
        self._costs = costs / self.unit
        bands = _bands(costs)
        after = successors(experience)
        banded_pairs = experience.pairs.astype(np.int64) * _MOST_BANDS + bands
        self._outcome, banded_pair, next_state = distinct(banded_pairs, after, space.n_states)
        pair, band = np.divmod(banded_pair, _MOST_BANDS)
        banded_state = space.pair_states[pair].astype(np.int64) * _MOST_BANDS + band
        kind = distinct(banded_state, next_state, space.n_states)[0]
        count = np.bincount(self._outcome).astype(float)
        centre = np.bincount(self._outcome, self._costs) / count
        blank = Counts(space, discount, pair, next_state, kind, count, count, count, centre)
        self.whole = self._counted(blank, slice(None))

        starts = first_states(experience)
        self._episodes = len(starts)
        self.start = np.bincount(starts, minlength=space.n_states) / len(starts)
        self._fold = _folds(experience, rng)

    def _counted(self, like: Counts, steps: slice | Ints) -> Counts:
        outcome = self._outcome[steps]
        costs = self._costs[steps]
        size = len(like.pair)
        return replace(
            like,
            count=np.bincount(outcome, minlength=size).astype(float),
            total=np.bincount(outcome, costs, size).astype(float),
            squares=np.bincount(outcome, (costs - like.centre[outcome]) ** 2, size).astype(float),
        )

    def verdict(self, tick: Callable[[], object]) -> Verdict:
        """`tick` is called after each fold."""
        new = _Sum(self.start, self._episodes)
        current = _Sum(self.start, self._episodes)
        saving = _Sum(self.start, self._episodes)
        for fold in range(FOLDS):
            held_out = self._counted(self.whole, np.flatnonzero(self._fold == fold))
            model = ShrunkenModel(self.whole.without(held_out))
            policy = model.better_policy()
            new_terms = self._terms(model, policy, model.appraise(policy))
            current_terms = self._terms(model, model.practice, model.current)
            new.add(held_out, new_terms, model)
            current.add(held_out, current_terms, model)
            saving.add(held_out, current_terms.less(new_terms), model)
            tick()
        return Verdict(new.measured(), current.measured(), saving.measured())

    def _terms(self, model: ShrunkenModel, policy: Floats, appraisal: Appraisal) -> _Terms:
        """Where current practice is kept, a state's steps count alike, whatever their action."""
        whole = self.whole
        space = whole.space
        visits = space.spread(space.total(appraisal.chain.occupancy(self.start)))
        kept = space.spread(model.keeps(policy))
        chances = np.where(kept, 1.0, policy)
        seen = np.where(kept, space.spread(space.total(whole.tries)), whole.tries)
        expected = np.where(kept, space.spread(appraisal.values), appraisal.q_values)
        weight = visits * chances / np.maximum(seen, 1)
        offset = weight[whole.pair] * (whole.ahead(appraisal.values) - expected[whole.pair])
        return _Terms(weight, offset, appraisal.values)


def _bands(costs: Floats) -> Ints:
    """Number the distinct costs or, if they are many, their quartiles."""
    import pandas as pd

    numbers, values = pd.factorize(costs)
    if len(values) <= _MOST_BANDS:
        return np.asarray(numbers)
    return np.searchsorted(np.quantile(costs, [0.25, 0.5, 0.75]), costs)


def _folds(experience: Experience, rng: np.random.Generator) -> Ints:
    """Each step's fold. Episodes go whole, but long ones are cut to make enough blocks."""
    steps = len(experience)
    opens = np.append(True, (experience.terminated | experience.truncated)[:-1])
    if np.count_nonzero(opens) < _FEWEST_BLOCKS:
        opens[:: max(steps // _FEWEST_BLOCKS, 1)] = True
    block = np.cumsum(opens) - 1
    fold_of_block = (rng.permutation(block[-1] + 1) % FOLDS).astype(np.int8)
    folds: Ints = fold_of_block[block]
    return folds
