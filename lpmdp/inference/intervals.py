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
from lpmdp._base.errors import ModelError, Option, as_finite, as_number
from lpmdp._base.tolerances import TINY
from lpmdp.data.observations import Observations, Tally, as_range, mean_costs
from lpmdp.model.inputs import per_pair
from lpmdp.model.mdp import MDP, signed

# The bets of the Bernstein bound. One of them is within a factor √2 of the best for any variance.
_BETS = 0.8 * 0.5 ** np.arange(16)

_FALSE_ALARMS = 0.01  # for each of the three tests of skew
_FEWEST_TO_TELL = 15  # ten samples of even a wild distribution often look Gaussian
# A mean is near enough Gaussian, whatever the noise, once no one sample holds this share of the
# root sum of squares. For a rare cost, that is once it has been seen 25 times.
_NEGLIGIBLE_SAMPLE = 0.2
_LEAN_SD = 0.65  # with Gaussian noise, the lean's standard deviation stays under this at any count
_LEAN_TAIL = 1.8  # and it passes z of those with a chance under exp(-1.8z), for z > 2


class Intervals(NamedTuple):
    centre: Floats
    radius: Floats  # infinite where nothing is known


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

    def intervals(self, observations: Observations) -> Intervals:
        mdp = observations.mdp
        dynamics = mdp.dynamics
        tally = observations.tally
        count = np.maximum(tally.count, 1).astype(float)
        kinds = 2 if self.value_range is not None and self.noise_sd is not None else 1
        risk = (1 - self.confidence) / (max(len(dynamics.live_pairs), 1) * kinds)

        centre = mean_costs(observations)
        if self.approximate:
            radius = _student(count, tally.squares, risk)
            hidden = np.maximum(radius, _unseen_outcome(tally, risk))
            radius = np.where(tally.lowest == tally.highest, hidden, radius)
        else:
            radius = self.stated_sd(mdp) * _sub_gaussian(count, risk)
        radius = np.where(tally.count > 0, radius, np.inf)
        if self.value_range is not None:
            self._check_range(observations)
            low, high = self.cost_range(mdp)
            width = high - low
            bernstein = width * _bernstein(count, tally.squares / width / width, risk)
            radius = np.where(tally.count > 0, np.minimum(radius, bernstein), np.inf)
            lower = np.maximum(centre - radius, low)
            upper = np.minimum(centre + radius, high)
            centre = (lower + upper) / 2
            radius = (upper - lower) / 2
        return Intervals(dynamics.with_terminal_costs(centre), dynamics.zero_if_terminal(radius))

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


def _unseen_outcome(tally: Tally, risk: float) -> Floats:
    """The radius for n equal samples, which do not show that there is no noise.

    They can hide an outcome whose chance p has (1 - p)ⁿ ≥ risk. Its size is taken to be the span
    of all the values seen. If all of those are equal too, nothing says how large it may be.
    """
    span = tally.highest.max() - tally.lowest.min()
    chance = -np.expm1(np.log(risk) / np.maximum(tally.count, 1))
    radius: Floats = chance * (span if span > 0 else np.inf)
    return radius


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


def sign_of_other_noise(observations: Observations, pairs: Ints) -> str:
    """Words for what in these pairs' samples casts doubt on Gaussian noise, if anything does."""
    space = observations.mdp.space
    tally = observations.tally
    pairs = pairs[tally.count[pairs] > 1]
    is_equal = tally.lowest[pairs] == tally.highest[pairs]
    if is_equal.any():
        return f"the samples are all equal for {space.name_pairs(pairs[is_equal], 2)}"
    pairs = pairs[tally.squares[pairs] > 0]
    skewed = _most_skewed(Tally._make(column[pairs] for column in tally))
    if skewed is not None:
        return f"the samples are skewed, most of all for {space.name_pairs([pairs[skewed]])}"
    few = pairs[tally.count[pairs] < _FEWEST_TO_TELL]
    if len(few):
        return f"under {_FEWEST_TO_TELL} samples cannot show that, for {space.name_pairs(few, 2)}"
    return ""


def _most_skewed(tally: Tally) -> int | None:
    """The position of the most skewed pair, if the skew matters and chance does not explain it.

    A pair's lean is how much farther its samples reach above their mean than below, in standard
    deviations. The tests find a lean that the pairs share, leans either way, and one great lean.
    """
    above = tally.highest - tally.mean
    below = tally.mean - tally.lowest
    at_risk = np.maximum(above, below) > _NEGLIGIBLE_SAMPLE * np.sqrt(tally.squares)
    if not at_risk.any():
        return None
    scores = (above - below) / np.sqrt(tally.squares / (tally.count - 1)) / _LEAN_SD
    shared = 2 * ndtr(-abs(scores.sum()) / np.sqrt(len(scores)))
    scattered = chdtrc(len(scores), np.sum(scores**2))
    alone = len(scores) * np.exp(-_LEAN_TAIL * np.abs(scores).max())
    if min(shared, scattered, alone) > _FALSE_ALARMS:
        return None
    return int(np.argmax(at_risk * np.abs(scores)))
