"""Intervals for every pair's mean cost that hold together, at all sample counts at once.

Each comes from a non-negative supermartingale and Ville's inequality, so looking early and choosing
what to sample are both safe. docs/certificates.md gives the argument.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, ndtr

from lpmdp._base.arrays import Floats, Ints, first
from lpmdp._base.display import figure
from lpmdp._base.errors import ModelError, Option, as_finite, as_number
from lpmdp._base.tolerances import ACCURATE, TINY
from lpmdp.data.observations import Observations, Tally, as_range, mean_costs
from lpmdp.model.inputs import per_pair
from lpmdp.model.mdp import MDP, signed

# The bets of the Bernstein bound. One of them is within a factor √2 of the best for any variance.
_BETS = 0.8 * 0.5 ** np.arange(16)

_FALSE_ALARMS = 0.01  # for each of the three tests of skew
_FEWEST_TO_TELL = 15  # ten samples of even a wild distribution often look Gaussian
# A mean is near enough Gaussian, whatever the noise, once no one sample could hold this share of
# the root sum of squares. For a rare cost, that is once it has been seen 25 times.
_NEGLIGIBLE_SAMPLE = 0.2
_LEAN_SD = 0.65  # with Gaussian noise, the lean's standard deviation stays under this at any count
_LEAN_TAIL = 1.8  # and it passes z of those with a chance under exp(-1.8z), for z > 2
_CLEAR_LEAN = 2.0

_WRONGLY_REFUSED = 0.002  # for each of the three tests of a stated noise_sd


class Intervals(NamedTuple):
    centre: Floats
    radius: Floats  # infinite where nothing is known
    doubt: str = ""  # what in the samples belies Gaussian noise, if that was assumed


@dataclass(frozen=True)
class Assumptions:
    """What the user says of the noise, and the confidence that they want."""

    confidence: float
    value_range: tuple[float, float] | None
    noise_sd: ArrayLike | None

    def __post_init__(self) -> None:
        as_number("confidence", self.confidence, 0, 1)
        if self.value_range is not None:
            as_range(self.value_range)
        if self.noise_sd is not None and not _is_labelled(self.noise_sd):
            _check_sd(as_finite("noise_sd", self.noise_sd))

    @property
    def approximate(self) -> bool:
        return self.value_range is None and self.noise_sd is None

    def cost_range(self, mdp: MDP) -> tuple[float, float]:
        """`value_range`, in costs."""
        low, high = sorted(signed(mdp, np.array(as_range(self.value_range))))
        return low, high

    def stated_sd(self, mdp: MDP) -> Floats:
        """`noise_sd` for each pair. It is infinite if none was stated."""
        space = mdp.space
        if self.noise_sd is None:
            return np.full(space.n_pairs, np.inf)
        if not _is_labelled(self.noise_sd) and np.ndim(self.noise_sd) == 0:
            return np.full(space.n_pairs, as_finite("noise_sd", self.noise_sd))
        return _check_sd(as_finite("noise_sd", per_pair("noise_sd", self.noise_sd, space)))

    def check(self, observations: Observations) -> None:
        """Refuse samples that contradict what was stated."""
        if self.value_range is not None:
            self._check_range(observations)
        if self.noise_sd is not None:
            _check_noise(observations, self.stated_sd(observations.mdp))

    def intervals(self, observations: Observations, pairs: Ints) -> Intervals:
        """Intervals for all pairs. The shape of the noise is judged by `pairs` alone."""
        self.check(observations)
        mdp = observations.mdp
        dynamics = mdp.dynamics
        tally = observations.tally
        count = np.maximum(tally.count, 1).astype(float)
        kinds = 2 if self.value_range is not None and self.noise_sd is not None else 1
        risk = (1 - self.confidence) / (max(len(dynamics.live_pairs), 1) * kinds)

        centre = mean_costs(observations)
        doubt = ""
        if self.approximate:
            below, above, doubt = _hidden_outcomes(observations, pairs)
            chance = -np.expm1(np.log(risk) / count)  # the greatest that n samples may have missed
            radius = _student(count, tally.squares, risk) + chance * (above + below) / 2
            if np.isfinite(above).all():
                centre += chance * (above - below) / 2
        else:
            radius = self.stated_sd(mdp) * _sub_gaussian(count, risk)
        radius = np.where(tally.count > 0, radius, np.inf)
        if self.value_range is not None:
            low, high = self.cost_range(mdp)
            width = high - low
            bernstein = width * _bernstein(count, tally.squares / width / width, risk)
            radius = np.where(tally.count > 0, np.minimum(radius, bernstein), np.inf)
            lower = np.maximum(centre - radius, low)
            upper = np.minimum(centre + radius, high)
            centre = (lower + upper) / 2
            radius = (upper - lower) / 2
        centre = dynamics.with_terminal_costs(centre)
        return Intervals(centre, dynamics.zero_if_terminal(radius), doubt)

    def _check_range(self, observations: Observations) -> None:
        mdp = observations.mdp
        tally = observations.tally
        low, high = self.cost_range(mdp)
        outside = (tally.lowest < low) | (tally.highest > high)
        pair = first(mdp.dynamics.zero_if_terminal(outside.astype(float)) > 0)
        if pair is not None:
            value = signed(mdp, tally.lowest if tally.lowest[pair] < low else tally.highest)[pair]
            raise ModelError(
                f"A {mdp.sense} of {value:g} was observed for {mdp.space.name_pairs([pair])}, "
                f"outside ",
                Option("value_range", tuple(np.asarray(self.value_range).tolist())),
                ". Widen the range to all that can happen.",
            )


def _is_labelled(given: object) -> bool:
    """Whether it is a mapping, a Series or a DataFrame, which only a model can read."""
    return hasattr(given, "keys")


def _check_sd(sd: Floats) -> Floats:
    if (sd < 0).any():
        raise ModelError(f"noise_sd holds {sd.min():g}; it cannot be negative.")
    return sd


def _sub_gaussian(count: Floats, risk: float) -> Floats:
    """Robbins's normal mixture, for unit variance."""
    return np.asarray(np.sqrt((count + 1) * (np.log(count + 1) - 2 * np.log(risk))) / count)


def _student(count: Floats, squares: Floats, risk: float) -> Floats:
    """The same mixture with the scale unknown: exact for Gaussian noise, approximate otherwise."""
    shrink = np.expm1((2 * np.log(risk) - np.log(count + 1)) / count)
    room = (count + 1) * (1 + shrink) - 1
    ratio = np.divide(-shrink * (count + 1), room, out=np.zeros(len(count)), where=room > 0)
    return np.where(room > 0, np.sqrt(squares / count * ratio), np.inf)


def _bernstein(count: Floats, squares: Floats, risk: float) -> Floats:
    """Empirical Bernstein, for values whose range has width 1.

    For each bet λ and ψ = -ln(1 - λ) - λ, the mean's error d obeys λnd - ψ(squares + nd²) ≤ level.
    Bounding d² by d times the best bound so far, which starts at 1, makes that linear in d.
    """
    level = np.log(2 * len(_BETS) / risk)
    radius = np.ones(len(count))
    for bet in (*_BETS, *_BETS[:4]):
        psi = -np.log1p(-bet) - bet
        gain = np.maximum(count * (bet - psi * radius), np.sqrt(TINY))
        radius = np.minimum(radius, (level + psi * squares) / gain)
    return radius


def _check_noise(observations: Observations, stated: Floats) -> None:
    """Refuse a spread that σ-sub-Gaussian noise would hardly ever show, at any sample count.

    Its sum of squares has a tail no heavier than χ²'s, for one pair and for all together. Its
    farthest two samples are tested too, since one rare cost can hide in a long sum.
    """
    mdp = observations.mdp
    live = mdp.dynamics.live_pairs
    pairs = live[observations.tally.count[live] > 1]
    if not len(pairs):
        return
    tally = Tally._make(column[pairs] for column in observations.tally)
    rounding = ACCURATE * np.maximum(-tally.lowest, tally.highest) + TINY  # so little is no noise
    scale = stated[pairs] + rounding
    freedom = tally.count.astype(float) - 1
    spread = np.sqrt(tally.squares / freedom)
    ratio = spread / scale
    span = (tally.highest - tally.lowest) / scale

    def surprise(variance: Floats, freedom: Floats) -> Floats:
        """Chernoff's exponent, less the price of looking at every count: Σ 1/f(f + 1) = 1."""
        excess = np.maximum(variance - 1, 0.0)
        return np.asarray(freedom / 2 * (excess - np.log1p(excess)) - np.log(freedom**2 + freedom))

    level = -np.log(_WRONGLY_REFUSED)
    alone = surprise(ratio**2, freedom)
    apart = span**2 / 4 - 2 * np.log(freedom**2 + freedom)
    together = surprise(np.average(ratio**2, weights=freedom), freedom.sum())
    if max(alone.max(), apart.max()) <= level + np.log(len(live)) and together <= level:
        return
    worst = int(np.argmax(np.maximum(alone, apart)))
    low, high = sorted(signed(mdp, np.array([tally.lowest[worst], tally.highest[worst]])))
    raise ModelError(
        "The samples contradict ",
        Option("noise_sd", float(stated[pairs[worst]])),
        f": the {tally.count[worst]:,} of {mdp.space.name_pairs([pairs[worst]])} run from "
        f"{figure(low)} to {figure(high)}, with a standard deviation of "
        f"{figure(spread[worst], 3)}. State a larger one or, if some values are rare and large, ",
        Option("value_range"),
        " in its place.",
    )


def _hidden_outcomes(observations: Observations, pairs: Ints) -> tuple[Floats, Floats, str]:
    """How far below and above its mean an outcome may lie that a pair has not shown yet, and why.

    Both are 0 while the noise looks Gaussian. Otherwise, what one pair has shown, any other may.
    """
    space = observations.mdp.space
    below, above = np.zeros((2, space.n_pairs))
    pairs = pairs[observations.tally.count[pairs] > 1]
    tally = Tally._make(column[pairs] for column in observations.tally)
    is_equal = (tally.lowest == tally.highest) | (tally.squares == 0)
    is_few = tally.count < _FEWEST_TO_TELL
    doubt = ""
    if is_few.any():
        farthest = np.maximum(tally.highest - tally.mean, tally.mean - tally.lowest).max()
        below[pairs[is_few]] = above[pairs[is_few]] = farthest
        names = space.name_pairs(pairs[is_few], 2)
        doubt = f"under {_FEWEST_TO_TELL} samples cannot show that, for {names}"

    varied = Tally._make(column[~is_equal] for column in tally)
    leans = _leans(varied)
    fall = (varied.mean - varied.lowest)[leans < 0].max(initial=0.0)
    rise = (varied.highest - varied.mean)[leans > 0].max(initial=0.0)
    if leans.any() and max(fall, rise) > _NEGLIGIBLE_SAMPLE * np.sqrt(varied.squares.min()):
        below = np.maximum(below, fall)
        above = np.maximum(above, rise)
        names = space.name_pairs([pairs[~is_equal][np.abs(leans).argmax()]])
        doubt = f"the samples are skewed, most of all for {names}"

    if is_equal.any():
        # If all the values seen are equal too, nothing says how large another may be.
        span = observations.tally.highest.max() - observations.tally.lowest.min()
        below[pairs[is_equal]] = above[pairs[is_equal]] = span or np.inf
        doubt = f"the samples are all equal for {space.name_pairs(pairs[is_equal], 2)}"
    return below, above, doubt


def _leans(tally: Tally) -> Floats:
    """The scores of the pairs that lean most, and 0 for the rest, or for all if chance explains it.

    A pair's lean is how much farther its samples reach above their mean than below, in standard
    deviations. The tests find a lean that the pairs share, leans either way, and one great lean.
    """
    if not len(tally.count):
        return np.zeros(0)
    lean = (tally.highest - tally.mean) - (tally.mean - tally.lowest)
    scores = lean / np.sqrt(tally.squares / (tally.count - 1)) / _LEAN_SD
    largest = np.abs(scores).max()
    shared = 2 * ndtr(-abs(scores.sum()) / np.sqrt(len(scores)))
    scattered = chdtrc(len(scores), np.sum(scores**2))
    alone = len(scores) * np.exp(-_LEAN_TAIL * largest)
    is_skewed = min(shared, scattered, alone) <= _FALSE_ALARMS
    return np.where(is_skewed & (np.abs(scores) >= min(_CLEAR_LEAN, largest)), scores, 0.0)
