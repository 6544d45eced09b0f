"""Bounds on a policy's regret that hold with a stated confidence."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, ndtr

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.display import html_card
from lpmdp._base.errors import Option, warn
from lpmdp._base.results import Result, Share, Size
from lpmdp.data.observations import Observations, Tally, check_observations
from lpmdp.exact.chain import Chain
from lpmdp.inference.advantages import Advantages
from lpmdp.inference.bounds import interval_bound, value_bound
from lpmdp.inference.intervals import Assumptions, Intervals
from lpmdp.model.graph import reachable_pairs
from lpmdp.model.mdp import MDP
from lpmdp.model.policy import Policy, PolicyLike, as_policy

if TYPE_CHECKING:
    import pandas as pd


_FALSE_ALARMS = 0.01  # for each of the three tests of skew
_FEWEST_TO_TELL = 15  # ten samples of even a wild distribution often look Gaussian
# A mean is near enough Gaussian, whatever the noise, once no one sample holds this share of the
# root sum of squares. For a rare cost, that is once it has been seen 25 times.
_NEGLIGIBLE_SAMPLE = 0.2
_LEAN_SD = 0.65  # with Gaussian noise, the lean's standard deviation stays under this at any count
_LEAN_TAIL = 1.8  # and it passes z of those with a chance under exp(-1.8z), for z > 2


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


LOOPS = (
    "The regret has no bound: at discount 1, either the policy never ends or the observations "
    "cannot rule out a loop that gains for ever. If loops cost nothing, no number of samples can. "
    "Use a discount below 1."
)


class Certificate(Result, kind="certificate", eq=True):
    """With probability `confidence`, the regret from `mdp.start` is at most `regret_bound`.

    Attributes
    ----------
    regret_bound : float
        0 proves the policy optimal. It is infinite while `unbounded` names any pair, and at
        discount 1 while the observations cannot rule out a loop that gains for ever.
    confidence : float
    approximate : bool
        True if neither `value_range` nor `noise_sd` was given, so that the noise was assumed to be
        Gaussian with the variance that the samples show.
    samples : int
    unbounded : tuple
        The (state, action) pairs that can be reached, and whose samples say nothing yet.
    warning : str
        What in the samples casts doubt on Gaussian noise, if that was assumed. Otherwise empty.

    Examples
    --------
    >>> ring = lpmdp.envs.ring()
    >>> learned = lpmdp.learn(ring, "plug-in", samples=60_000, rng=0)
    >>> lpmdp.certify(ring, learned.policy, learned.observations)
    Certificate(regret ≤ 0 at 95% confidence, 60,000 samples, approximate: assumes Gaussian noise)
    """

    regret_bound: Size
    confidence: Share
    approximate: bool
    samples: int
    unbounded: tuple[tuple[Any, Any], ...] = ()
    warning: str = ""

    @property
    def assumption(self) -> str:
        """What the certificate assumes beyond what you stated, in words. Empty if it is strict."""
        if not self.approximate:
            return ""
        return "assumes Gaussian noise" + (f", but {self.warning}" if self.warning else "")

    def to_frame(self) -> "pd.DataFrame":
        """One row: regret_bound, confidence, samples, approximate and assumption."""
        import pandas as pd

        names = ("regret_bound", "confidence", "samples", "approximate", "assumption")
        return pd.DataFrame({name: [getattr(self, name)] for name in names})

    def __repr__(self) -> str:
        notes = f", approximate: {self.assumption}" if self.approximate else ""
        notes += f", too few samples of {len(self.unbounded):,} pairs" if self.unbounded else ""
        return (
            f"Certificate(regret ≤ {self.regret_bound:.4g} at {100 * self.confidence:g}% "
            f"confidence, {self.samples:,} samples{notes})"
        )

    def _repr_html_(self) -> str:
        facts = {
            "regret at most": self.regret_bound,
            "confidence": f"{100 * self.confidence:g}%{' (approximate)' * self.approximate}",
            "samples": f"{self.samples:,}",
        }
        header = ("too few samples in state", "action") if self.unbounded else ()
        note = f"This {self.assumption}." if self.approximate else ""
        return html_card("Certificate", facts, header, self.unbounded, len(self.unbounded), note)


def certify(
    mdp: MDP,
    policy: PolicyLike,
    observations: Observations,
    *,
    confidence: float = 0.95,
    value_range: tuple[float, float] | None = None,
    noise_sd: ArrayLike | None = None,
) -> Certificate:
    """Bound a policy's regret from observations alone.

    The bound holds however the pairs were chosen, whenever you stopped, and for a policy that was
    fitted to these same observations. Each pair's samples must be independent with a fixed mean.

    With neither `value_range` nor `noise_sd`, the noise is assumed to be Gaussian. The certificate
    then says so, and there is a warning if the samples are skewed, all equal, or too few to tell.

    Parameters
    ----------
    mdp : MDP
        Its costs, if it has any, are not used.
    policy : Policy, or anything that Policy takes
    observations : Observations
    confidence : float
        The probability that the bound holds.
    value_range : (lowest, highest)
        Limits that no single cost or reward can pass.
    noise_sd : float, array or mapping
        A sub-Gaussian scale, such as Gaussian noise's standard deviation; or one for each pair.

    Returns
    -------
    Certificate

    Raises
    ------
    ModelError
        If the observations are of another model, or one of them lies outside `value_range`.

    Examples
    --------
    >>> ring = lpmdp.envs.ring()
    >>> learned = lpmdp.learn(ring, samples=20_000, rng=0)
    >>> lpmdp.certify(ring, learned.policy, learned.observations, noise_sd=1)
    Certificate(regret ≤ 0 at 95% confidence, 20,000 samples)
    """
    check_observations(mdp, observations)
    mdp = mdp.without_costs()
    assumptions = Assumptions(confidence, value_range, noise_sd)
    certificate = assess(mdp, as_policy(mdp, policy), observations, assumptions).certificate
    if is_spoilt_by_loops(certificate):
        warn(LOOPS)
    warn_if_doubtful(certificate)
    return certificate


def is_spoilt_by_loops(certificate: Certificate) -> bool:
    return certificate.regret_bound == np.inf and not certificate.unbounded


def warn_if_doubtful(certificate: Certificate) -> None:
    if certificate.warning and certificate.regret_bound < np.inf:
        warn(
            f"This certificate may be false. It {certificate.assumption}. For a strict one, state ",
            Option("value_range"),
            " or ",
            Option("noise_sd"),
            ", which is 0 for values that never vary.",
        )


class Assessment(NamedTuple):
    certificate: Certificate
    parts: Callable[[], Floats]  # each pair's part in the bound


def assess(
    mdp: MDP, policy: Policy, observations: Observations, assumptions: Assumptions
) -> Assessment:
    """The certificate that the observations give, without its warnings."""
    dynamics = mdp.dynamics
    centre, radius = assumptions.intervals(observations)
    reachable = reachable_pairs(mdp)
    unbounded = reachable & np.isinf(radius)
    # What cannot be reached plays no part. Free of cost, it cannot gain for ever either.
    intervals = Intervals(np.where(reachable, centre, 0.0), np.where(reachable, radius, 0.0))
    parts: Callable[[], Floats]
    if unbounded.any():
        value = np.inf
        parts = unbounded.astype(np.float64).copy
    else:
        value, parts = _least_bound(mdp, policy, intervals)
    warning = ""
    if assumptions.approximate:
        live = dynamics.live_pairs
        warning = sign_of_other_noise(observations, live[reachable[live]])
    certificate = Certificate(
        regret_bound=max(value, 0.0) + 0.0,
        confidence=assumptions.confidence,
        approximate=assumptions.approximate,
        samples=int(observations.count.sum()),
        unbounded=tuple(map(mdp.space.pair_labels, np.flatnonzero(unbounded).tolist())),
        warning=warning,
    )
    return Assessment(certificate, parts)


def _least_bound(
    mdp: MDP, policy: Policy, intervals: Intervals
) -> tuple[float, Callable[[], Floats]]:
    dynamics = mdp.dynamics
    chain = Chain(dynamics, policy.probabilities)
    bound = value_bound(mdp, chain, intervals)
    if policy.mixed is None and chain.is_finite:
        advantages = Advantages(dynamics, policy.choice)
        sharper = interval_bound(mdp, advantages, intervals, to_beat=bound.value)
        if sharper.value < bound.value:
            bound = sharper
    if np.isinf(bound.value):
        return np.inf, intervals.radius.copy
    return bound.value, lambda: intervals.radius * bound.leverage()
