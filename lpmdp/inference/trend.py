"""Whether costs moved over a log's dates, and what they would all have been on the last one.

Only the samples of one pair are compared with each other, so a change of habit is never taken for
a change of prices.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, eval_legendre, ndtr

from lpmdp._base.arrays import Bools, Floats, Ints
from lpmdp._base.errors import ModelError
from lpmdp._base.tolerances import ACCURATE, NEGLIGIBLE
from lpmdp.data.observations import Dated, Observations, Tally, observations_from

_FALSE_ALARMS = 0.002  # for each of the three tests
_HINT = 0.05
_CURVES = range(2, 9)  # the degrees of the polynomials that stand for steps and seasons
# No trend is quite straight. What a line leaves over counts only if this many samples would show
# it, which is if it makes about a hundredth of the variance.
_MOST_AGAINST_A_LINE = 1000
_AS_GOOD = 6.0  # in the sum of squared scores
_CHANCE_OFFSET = 4.0  # standard errors by which a pair's dates may differ from the others'
_SLIGHT_OFFSET = 0.25  # standard deviations of all the dates
_FITTING_ROUNDS = 8
_SETTLED = 0.05  # standard errors
_STEEPEST = 20.0  # a proportional rate; it keeps a hopeless fit from overflowing


class _Evidence(NamedTuple):
    """The chances that steady costs would show as much of each kind of movement."""

    line: float  # a rise or fall that the pairs share
    curve: float  # any other shape that they share
    own: float  # a rise or fall of some pairs alone
    scatter: float  # the sum of the pairs' squared slopes, in standard errors


@dataclass(frozen=True)
class Trend:
    """The line that the pairs' costs share, and what the log shows of it."""

    rate: float  # the rise from the first date to the last, or the logarithm of its factor
    error: float  # the standard error of that, or 0 if no pair was seen to vary between dates
    is_proportional: bool
    first: float
    last: float
    is_fixed: Bools  # the pairs that cost the same on several dates, and so take no part
    moves: bool = False  # whether the costs are shown to move in any way
    is_line: bool = False  # whether they are shown to follow this line
    is_hinted: bool = False  # whether there is some sign of the line, short of proof
    is_seasonal: bool = False  # whether they follow a curve, all of which every pair has met
    is_tangled: bool = False  # whether they move so that the pairs cannot be compared
    rival: "Trend | None" = None  # the line of the other kind, if it fits about as well

    def levelled(self, pairs: Ints, times: Floats, costs: Floats) -> Floats:
        """What these costs would have been on the last date."""
        rise = self.rate * self._ages(pairs, times)
        levelled: Floats = costs * np.exp(rise) if self.is_proportional else costs + rise
        return levelled

    def leverage(self, pairs: Ints, times: Floats, levelled: Floats) -> Floats:
        """How much each levelled cost grows with the rate."""
        return self._ages(pairs, times) * (levelled if self.is_proportional else 1.0)

    def _ages(self, pairs: Ints, times: Floats) -> Floats:
        ages: Floats = ~self.is_fixed[pairs] * (self.last - times) / (self.last - self.first or 1.0)
        return ages

    def applied(self, dated: Dated) -> Dated:
        mean = self.levelled(dated.pairs, dated.time, dated.mean)
        stretch = self.levelled(dated.pairs, dated.time, np.ones(len(mean)))
        squares = dated.squares * (stretch**2 if self.is_proportional else 1.0)
        return dated._replace(mean=mean, squares=squares)

    def words(self, sense: str, unit: float = 1.0) -> str:
        """What was found, as a clause. The costs were in multiples of `unit`."""
        if not self.is_line:
            return f"The {sense}s show a trend or a season: they change with the log's dates"
        rise = self.rate * unit * (1 if sense == "cost" else -1)
        size = f"{abs(rise):.3g}"
        if self.is_proportional:
            rise = np.expm1(self.rate)
            size = f"{abs(rise):.1%}"
        verb = "rise" if rise > 0 else "fall"
        return f"The {sense}s show a trend: they {verb} by about {size} over the log's dates"

    def allowance(self, sense: str, unit: float = 1.0) -> str:
        """A sentence on what is done about it, if anything need be. Refuses if nothing can be."""
        words = self.words(sense, unit)
        if self.is_tangled:
            raise ModelError(
                f"{words}, and no one rate fits all the pairs, so earlier and later rows cannot be "
                f"compared. Keep only the rows since the last change, bring the {sense}s to one "
                f"date's prices, or make the season a part of the state."
            )
        if self.is_seasonal:
            return f"{words}. Every pair met those changes alike, so the figures average over them."
        return f"{words}. The figures are at the last date's level." if self.is_line else ""


def find_trend(dated: Dated) -> Trend:
    """Test for a trend, and fit the one that the pairs share: by an amount, or by a factor."""
    evidence = _evidence(dated)
    trend = _fitted(dated, is_proportional=False)
    if min(evidence.line, evidence.curve, evidence.own) > _FALSE_ALARMS:
        return replace(trend, is_hinted=evidence.line < _HINT)
    lines = (trend, _fitted(dated, is_proportional=True))
    tried = [(line, _evidence(line.applied(dated), _MOST_AGAINST_A_LINE)) for line in lines]
    (trend, left), (rival, other) = sorted(tried, key=lambda one: one[1].scatter)
    is_close = other.scatter < left.scatter + _AS_GOOD
    trend = replace(trend, moves=True, rival=rival if is_close else None)
    if min(left.curve, left.own) > _FALSE_ALARMS:
        is_hinted = evidence.line < _HINT
        return replace(trend, is_line=evidence.line <= _FALSE_ALARMS, is_hinted=is_hinted)
    shapes = (eval_legendre(degree, _places(dated)) for degree in (1, *_CURVES))
    met_alike = all(_offsets(dated, shape).max() < _SLIGHT_OFFSET * shape.std() for shape in shapes)
    is_seasonal = met_alike and left.own > _FALSE_ALARMS
    return replace(trend, is_seasonal=is_seasonal, is_tangled=not is_seasonal)


def at_last_date(observations: Observations) -> tuple[Observations, str]:
    """The observations with any shared trend taken out, and a sentence if there is one to say.

    Samples with no date count as the latest. A trend that the pairs do not share is refused.
    """
    dated = observations.dated
    if dated is None:
        return observations, ""
    trend = find_trend(dated)
    sentence = trend.allowance(observations.mdp.sense)
    if not trend.is_line:
        return observations, sentence
    old = observations.tally

    def moments(part: Dated) -> Floats:
        deviation = part.mean - old.mean[part.pairs]
        powers = (part.count * deviation, part.count * deviation**2 + part.squares)
        return np.array([np.bincount(part.pairs, power, len(old.count)) for power in powers])

    total, squares = moments(trend.applied(dated)) - moments(dated)
    shift = total / np.maximum(old.count, 1)
    squares = np.maximum(old.squares + squares - total * shift, 0.0)
    new = Tally(old.count, old.mean + shift, squares, old.lowest + shift, old.highest + shift)
    return observations_from(observations.mdp, new), sentence


def doubt_from_dates(observations: Observations) -> Floats:
    """How far a hinted trend would move each pair's mean beside the others'. Refuses a sure one."""
    dated = observations.dated
    doubt = np.zeros(len(observations.tally.count))
    if dated is None:
        return doubt
    trend = find_trend(dated)
    sense = observations.mdp.sense
    if trend.moves:
        raise ModelError(
            f"{trend.words(sense)}. A certificate needs means that stay put, so there is none. "
            f"Keep only the recent rows, or bring the {sense}s to one date's prices."
        )
    if trend.is_hinted:
        offsets = _offsets(dated, dated.time) / (trend.last - trend.first)
        doubt[: len(offsets)] = abs(trend.rate) * offsets
    return doubt


def _total(dated: Dated, per_entry: Floats | Ints) -> Floats:
    return np.bincount(dated.pairs, per_entry).astype(float, copy=False)


def _centred(dated: Dated, per_entry: Floats) -> Floats:
    """Less its mean over each pair's samples."""
    means = _total(dated, dated.count * per_entry) / np.maximum(_total(dated, dated.count), 1)
    centred: Floats = per_entry - means[dated.pairs]
    return centred


def _squares(dated: Dated) -> Floats:
    """Each entry's sum of squares about its pair's mean; 0 for a pair that does not vary."""
    squares = dated.squares + dated.count * _centred(dated, dated.mean) ** 2
    varies = _total(dated, squares) > ACCURATE**2 * _total(dated, dated.count * dated.mean**2)
    return np.where(varies[dated.pairs], squares, 0.0)


def _places(dated: Dated) -> Floats:
    """The dates' ranks, from -1 to 1, so that one mistyped year cannot hide a trend."""
    _, date = np.unique(dated.time, return_inverse=True)
    count = np.bincount(date, dated.count)
    places: Floats = (2 * np.cumsum(count) - count)[date] / count.sum() - 1
    return places


def _offsets(dated: Dated, shape: Floats) -> Floats:
    """How far each pair's mean of `shape` lies from that of all, beyond what chance explains."""
    count = _total(dated, dated.count)
    deviation = shape - np.average(shape, weights=dated.count)
    chance = _CHANCE_OFFSET * np.sqrt(count * np.average(deviation**2, weights=dated.count))
    excess = np.maximum(np.abs(_total(dated, dated.count * deviation)) - chance, 0.0)
    offsets: Floats = excess / np.maximum(count, 1)
    return offsets


def _evidence(dated: Dated, most: float = np.inf) -> _Evidence:
    """Correlate each pair's costs with shapes in time, as if there were at most `most` samples.

    A score's variance is the larger of that under shuffled dates and the sum of its terms' squares.
    So no one sample can raise an alarm, however rare and large it is.
    """
    squares = _squares(dated)
    count = _total(dated, dated.count)
    noise = np.sqrt(_total(dated, squares) / np.maximum(count - 1, 1))
    scale = np.divide(1.0, noise, out=np.zeros(len(noise)), where=noise > 0)[dated.pairs]
    deviations = scale * dated.count * _centred(dated, dated.mean)
    places = _places(dated)

    def scores(degree: int, groups: Ints) -> Floats:
        shape = _centred(dated, eval_legendre(degree, places)) * (scale > 0)
        shuffled = np.bincount(groups, shape**2 * dated.count)
        variance = np.maximum(shuffled, np.bincount(groups, shape**2 * squares * scale * scale))
        variance *= np.maximum(np.bincount(groups, dated.count * (scale > 0)) / most, 1.0)
        told = shuffled > NEGLIGIBLE
        found: Floats = np.bincount(groups, shape * deviations)[told] / np.sqrt(variance[told])
        return found

    def chance(found: Floats) -> float:
        return float(2 * len(found) * ndtr(-np.abs(found).max())) if len(found) else 1.0

    together = np.zeros_like(dated.pairs)
    curves = np.concatenate([scores(degree, together) for degree in _CURVES])
    slopes = scores(1, dated.pairs)
    scatter = float(slopes @ slopes)
    own = 2 * min(chance(slopes), chdtrc(max(len(slopes), 1), scatter))
    return _Evidence(chance(scores(1, together)), chance(curves), own, scatter)


def _fitted(dated: Dated, is_proportional: bool) -> Trend:
    """The rate that leaves no slope, with each pair weighted by its precision."""
    count = _total(dated, dated.count)
    has_dates = np.bincount(dated.pairs) > 1
    is_fixed = has_dates & (_total(dated, _squares(dated)) == 0)
    trend = Trend(0.0, 0.0, is_proportional, dated.time.min(), dated.time.max(), is_fixed)
    freedom = np.maximum(count - 1, 0) * ~is_fixed
    for _ in range(_FITTING_ROUNDS):
        level = trend.applied(dated)
        deviation = _centred(dated, level.mean)
        pull = _centred(dated, trend.leverage(dated.pairs, dated.time, level.mean - deviation))
        pull *= has_dates[dated.pairs]  # not even by rounding does one date show a slope
        squares = _total(dated, _squares(level))
        if not squares.any():
            return replace(trend, error=0.0)
        # Each pair borrows a sample of the others' noise, lest a few equal costs decide it all.
        pooled = squares.sum() / freedom.sum()
        weights = dated.count * ((freedom + 1) / (squares + pooled))[dated.pairs]
        information = weights @ pull**2
        if not information:
            break
        rate = trend.rate - weights @ (pull * deviation) / information
        if is_proportional:
            rate = np.clip(rate, -_STEEPEST, _STEEPEST)
        step = abs(rate - trend.rate)
        trend = replace(trend, rate=float(rate), error=float(information**-0.5))
        if step < _SETTLED * trend.error:
            break
    return trend
