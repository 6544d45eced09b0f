"""What a policy chosen from a log is worth, judged on steps that played no part in choosing it.

The log is cut into folds. For each, the other folds give a policy π, its values V and Q, and its
visits d. The fold's own steps then correct the model's claim:

    mean V(s₀) + folds · Σ d(s) π(a | s) / n(s, a) · (c + βV(s′) - Q(s, a))

where n counts the whole log. That is right if either the values or the visits are.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp.data.experience import Experience
from lpmdp.inference.cautious import Appraisal, Counts, ShrunkenModel
from lpmdp.inference.counts import distinct, first_states, successors
from lpmdp.model.mdp import signed
from lpmdp.model.outcomes import ENDS

FOLDS = 10
_FEWEST_BLOCKS = 50
_MOST_BANDS = 16
_PSEUDO_STEPS = 2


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
