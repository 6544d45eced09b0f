"""What a policy is worth by a log of steps, and how far that can be trusted.

The log is cut into folds. For each, the other folds give a policy π, its values V and Q, and its
visits d. The fold's own steps then correct the model's claim:

    mean V(s₀) + folds · Σ d(s) π(a | s) / n(s, a) · (c + βV(s′) - Q(s, a))

where n counts the whole log. That is right if either the values or the visits are. The scatter of
the terms measures the error from what was seen. To that are added the errors from what was not: a
surprise that has so far come up only elsewhere, the states beyond the log, and a trend.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.tolerances import SIX_DIGITS
from lpmdp.data.experience import Experience
from lpmdp.data.observations import by_period
from lpmdp.inference.cautious import Appraisal, Counts, ShrunkenModel
from lpmdp.inference.counts import distinct, first_steps, start_shares, successors
from lpmdp.inference.trend import Trend, find_trend
from lpmdp.model.mdp import signed
from lpmdp.model.outcomes import ENDS

FOLDS = 10
MOST_BEYOND = 0.1  # with more of its total beyond the log, a policy cannot be valued
_FEWEST_BLOCKS = 50
_MOST_BANDS = 16
_PSEUDO_STEPS = 2
_SLIGHT_JUMP = 0.2  # standard errors; a sum of such steps is as good as Gaussian
_USUAL_SURPRISE = 2.0  # root mean squares; the variance allows for so much already
# Each fold's policy was chosen on the other folds, so the folds' errors are not independent.
_DEPENDENCE = 2.0  # times the variance
_WELL_SEEN = 30  # visits, after which a state is less and less likely to hide a way out of the log


@dataclass(frozen=True)
class Measured:
    """An estimate in costs, and what its error is made of. A pair of numbers is (below, above)."""

    value: float
    variance: float
    freedom: float  # few degrees of freedom mean that a few steps make most of the variance
    unmet: float  # the discounted chance that an episode meets a state that the log lacks
    beyond: float = 0.0  # the share of the total that lies beyond the log
    jumps: tuple[float, float] = (0.0, 0.0)  # the most that one more step could move it
    slack: tuple[float, float] = (0.0, 0.0)  # what it may be off by, with no chance about it
    rival: tuple[float, float] = (0.0, 0.0)  # its shift, and more variance, under another trend

    def limits(self, level: float) -> Floats:
        """Two limits, each of which holds with this chance.

        Each counts one more step, the most telling there could be, as Fay and Feuer's limits for a
        weighted sum of rare events do. An event that was never seen thus has a chance of about 3/n.
        """
        jumps = np.array(self.jumps)
        jumps *= jumps > _SLIGHT_JUMP * np.sqrt(self.variance)

        def around(value: float, variance: float) -> Floats:
            scatter = stdtrit(self.freedom, level) * np.sqrt(variance)
            margins = jumps + np.hypot(scatter, ndtri(level) * jumps) + self.slack
            return np.asarray(value + margins * [-1, 1])

        shift, more = self.rival
        both = around(self.value, self.variance), around(self.value + shift, self.variance + more)
        return np.array([np.min(both), np.max(both)])


class Valuation(NamedTuple):
    """From where the log's episodes began."""

    new: Measured
    current: Measured
    copy: Measured  # of current practice, by a policy that takes each action as often as the log
    saving: Measured
    candidates: list[Measured]


class _Exposure(NamedTuple):
    """How a policy's total depends on the whole log."""

    occupancy: Floats
    beyond: float
    surprises: Floats  # the greatest below and above, in any pair, less what is usual
    claim: float  # the model's own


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
        variance = _DEPENDENCE * self._variance
        return Measured(self._value, variance, max(freedom, 1.0), min(self._unmet, 1.0))


class FoldedLog:
    """A log's counts, whole and by fold. Costs are divided by `unit`, to keep squares finite.

    Attributes
    ----------
    model : ShrunkenModel
        Of the whole log, whose costs are at the last date's level if they follow a trend.
    trend : str
        A sentence on that, or nothing.
    """

    def __init__(self, experience: Experience, discount: float, rng: np.random.Generator):
        space = experience.space
        costs = signed(experience, experience.values)
        self.unit = float(np.abs(costs).max()) or 1.0
        self._pairs = experience.pairs
        self._after = successors(experience)
        self._first_steps = first_steps(experience)
        self._lengths = np.diff(self._first_steps, append=len(costs))
        self.start = start_shares(experience)
        self._level(experience, costs / self.unit)

        banded_pairs = experience.pairs.astype(np.int64) * _MOST_BANDS + _bands(self._costs)
        self._outcome, banded_pair, next_state = distinct(banded_pairs, self._after, space.n_states)
        pair, band = np.divmod(banded_pair, _MOST_BANDS)
        banded_state = space.pair_states[pair].astype(np.int64) * _MOST_BANDS + band
        kind = distinct(banded_state, next_state, space.n_states)[0]
        count = np.bincount(self._outcome).astype(float)
        centre = np.bincount(self._outcome, self._costs) / count
        blank = Counts(space, discount, pair, next_state, kind, count, count, count, centre)
        self.whole = self._counted(blank, slice(None))
        self.model = ShrunkenModel(self.whole)
        self._fold = _folds(self._first_steps, len(costs), rng)

    def _level(self, experience: Experience, costs: Floats) -> None:
        """Take any trend out of the costs, and note how each pair's mean depends on it."""
        self._costs = costs
        self.trend = ""
        self._may_drift = False
        # By pair: the standard error that the trend adds; the shift and error of a rival trend.
        self._from_trend = np.zeros((3, experience.space.n_pairs))
        times = _times(experience, len(self._first_steps))
        if times is None:
            return
        # Only steps that led to the same state are compared, as that bears on the later dates.
        moves = distinct(self._pairs, self._after, experience.space.n_states)[0]
        trend = find_trend(by_period(moves, times, costs))
        times = times - (times.max() - trend.last)  # to the very last date, not its period's middle
        self.trend = trend.allowance(experience.sense, self.unit)
        # Dates make the totals those of the last date, so even a trend not yet seen bears on them.
        self._may_drift = trend.is_hinted or experience.times is not None
        tries = np.maximum(np.bincount(self._pairs, minlength=experience.space.n_pairs), 1)

        def by_pair(per_step: Floats) -> Floats:
            return np.asarray(np.bincount(self._pairs, per_step, len(tries)) / tries)

        rival: Trend | None = None if trend.is_seasonal else trend
        if trend.is_line:
            rival = trend.rival
            self._costs = trend.levelled(moves, times, costs)
            self._from_trend[0] = trend.error * by_pair(trend.leverage(moves, times, self._costs))
        if rival is not None:
            levelled = rival.levelled(moves, times, costs)
            self._from_trend[1] = by_pair(levelled - self._costs)
            if not trend.is_line:
                self._from_trend[2] = rival.error * by_pair(rival.leverage(moves, times, levelled))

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

    def value(
        self, proposal: Floats, candidates: Sequence[Floats], tick: Callable[[], object]
    ) -> Valuation:
        """Value the whole model's better policy, current practice, and some fixed policies.

        What a candidate's probabilities lack of 1 in a state goes to actions never tried there.
        Where they are NaN, it keeps current practice. `tick` is called after each fold.
        """
        sums = [_Sum(self.start, len(self._first_steps)) for _ in range(3 + len(candidates))]
        for fold in range(FOLDS):
            held_out = self._counted(self.whole, np.flatnonzero(self._fold == fold))
            model = ShrunkenModel(self.whole.without(held_out))
            policies = [model.better_policy(), *(_filled(one, model) for one in candidates)]
            chosen, *fixed = (self._terms(model, one, model.appraise(one)) for one in policies)
            usual = self._terms(model, model.practice, model.current)
            for total, terms in zip(sums, (chosen, usual, usual.less(chosen), *fixed), strict=True):
                total.add(held_out, terms, model)
            tick()

        model = self.model
        new = self._exposure(proposal)
        habit = self._exposure(model.practice)
        # Current practice needs no correction, and meets nothing new while its records last.
        copy = replace(sums[1].measured(), value=habit.claim)
        current = replace(
            copy, variance=copy.variance / _DEPENDENCE, unmet=min(copy.unmet, self._outlived())
        )
        return Valuation(
            new=self._total(sums[0].measured(), new),
            current=self._total(current, habit),
            copy=self._total(copy, habit),
            saving=self._saving(sums[2].measured(), habit, new),
            candidates=[
                self._total(total.measured(), self._exposure(one))
                for total, one in zip(sums[3:], candidates, strict=True)
            ],
        )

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

    def _exposure(self, policy: Floats) -> _Exposure:
        model = self.model
        space = self.whole.space
        filled = _filled(policy, model)
        occupancy = model.occupancy(filled, self.start)
        visits = space.total(occupancy)
        untried = np.nan_to_num(1 - space.total(policy)) * (model.visits > 0)
        leaves = occupancy @ model.leaving + visits @ untried
        # The model holds a policy for ever in the last states that a few records reached, only
        # because no way on was seen. Such a state has a far larger share of visits than of the log.
        hazard = 1 / (model.visits + 1) / (1 + model.visits / _WELL_SEEN)
        thin = np.max((visits - 1) * hazard) - 2 * visits.sum() / len(self._costs)
        beyond = float(np.clip(leaves - np.expm1(-max(thin, 0.0)), 0.0, 1.0))

        # A step's surprise is measured against the other steps of its pair.
        values = model.appraise(filled).values
        ahead = np.where(self._after == ENDS, 0.0, self.whole.discount * values[self._after])
        tries = self.whole.tries
        totals = self._costs + ahead
        means = np.bincount(self._pairs, totals, len(tries)) / np.maximum(tries, 1)
        surprises = (totals - means[self._pairs]) * (tries / np.maximum(tries - 1, 1))[self._pairs]
        usual = _USUAL_SURPRISE * np.sqrt(np.mean(surprises**2))
        farthest = np.maximum([-surprises.min() - usual, surprises.max() - usual], 0.0)
        return _Exposure(occupancy * (tries > 0), beyond, farthest, float(self.start @ values))

    def _widened(self, measured: Measured, occupancy: Floats, surprises: Floats) -> Measured:
        """With the doubt from a surprise in any one pair, and from the trend."""
        weights = occupancy / np.maximum(self.whole.tries, 1)
        moves = np.outer([weights.min(), weights.max()], surprises * [-1, 1])
        error, shift, rival_error = self._from_trend @ occupancy
        return replace(
            measured,
            variance=measured.variance + error**2,
            jumps=(-min(moves.min(), 0.0), max(moves.max(), 0.0)),
            rival=(shift, rival_error**2),
        )

    def _total(self, measured: Measured, exposure: _Exposure) -> Measured:
        best, typical, worst = self.model.beyond
        below = exposure.beyond * (typical - best)
        above = exposure.beyond * (worst - typical) + measured.unmet * self.model.span
        measured = self._widened(measured, exposure.occupancy, exposure.surprises)
        return replace(
            measured,
            value=exposure.claim if exposure.beyond > MOST_BEYOND else measured.value,
            beyond=exposure.beyond,
            slack=(below, above),
            rival=measured.rival if self._may_drift else (0.0, 0.0),
        )

    def _saving(self, measured: Measured, usual: _Exposure, new: _Exposure) -> Measured:
        """A gain must stand even with a trend too slight to be shown, if the dates differ."""
        best, typical, worst = self.model.beyond
        below = usual.beyond * (typical - best) + new.beyond * (worst - typical)
        surprises = np.maximum(usual.surprises, new.surprises)
        measured = self._widened(measured, usual.occupancy - new.occupancy, surprises)
        return replace(measured, beyond=new.beyond, slack=(below, np.inf))

    def _outlived(self) -> float:
        """The discounted share of the episodes that goes on after their records stop."""
        goes_on = self._after[self._first_steps + self._lengths - 1] != ENDS
        return float(np.mean(goes_on * self.whole.discount**self._lengths))

    def allowed(self) -> Floats:
        """The least and the greatest total that can be made of the costs seen."""
        ends = self._after == ENDS
        discount = self.whole.discount
        totals = [*_extremes(self._costs[ends])]
        for cost in _extremes(self._costs[~ends]):
            totals.append(cost / (1 - discount) if discount < 1 else cost and cost * np.inf)
        return _extremes(np.array(totals))

    def opening(self) -> tuple[int, float]:
        """How many steps a usual record has, and what current practice costs over so many.

        A record that stops is left out from there on, as in Kaplan and Meier's estimate.
        """
        steps = int(np.median(self._lengths))
        age = np.arange(len(self._costs)) - np.repeat(self._first_steps, self._lengths)
        records = np.bincount(age)[:steps]
        going_on = 1 - np.bincount(age, self._after == ENDS)[:steps] / records
        weights = np.cumprod(np.append(1.0, self.whole.discount * going_on[:-1]))
        return steps, float(weights @ (np.bincount(age, self._costs)[:steps] / records))


def _extremes(numbers: Floats) -> Floats:
    return np.array([numbers.min(), numbers.max()] if len(numbers) else [])


def _filled(policy: Floats, model: ShrunkenModel) -> Floats:
    """A policy whose probabilities are made up to 1 with current practice."""
    space = model.counts.space
    given = np.nan_to_num(policy)
    lacking = 1 - space.total(given)
    filled: Floats = given + space.spread(lacking * (lacking > SIX_DIGITS)) * model.practice
    return filled


def _times(experience: Experience, episodes: int) -> Floats | None:
    """Each step's date, or in one unbroken run its number. A step with none counts as the last."""
    times = experience.times
    if times is not None and np.isfinite(times).any():
        return np.where(np.isfinite(times), times, times[np.isfinite(times)].max())
    return np.arange(len(experience), dtype=float) if episodes == 1 else None


def _bands(costs: Floats) -> Ints:
    """Number the distinct costs or, if they are many, their quartiles."""
    import pandas as pd

    numbers, values = pd.factorize(costs)
    if len(values) <= _MOST_BANDS:
        return np.asarray(numbers)
    return np.searchsorted(np.quantile(costs, [0.25, 0.5, 0.75]), costs)


def _folds(first_steps: Ints, steps: int, rng: np.random.Generator) -> Ints:
    """Each step's fold. Episodes go whole, but long ones are cut to make enough blocks."""
    opens = np.zeros(steps, dtype=bool)
    opens[first_steps] = True
    if len(first_steps) < _FEWEST_BLOCKS:
        opens[:: max(steps // _FEWEST_BLOCKS, 1)] = True
    block = np.cumsum(opens) - 1
    fold_of_block = (rng.permutation(block[-1] + 1) % FOLDS).astype(np.int8)
    folds: Ints = fold_of_block[block]
    return folds
