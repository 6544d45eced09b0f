"""Bounds on a policy's regret that hold with a stated confidence.

Intervals for the costs go in, and a bound on the regret comes out. docs/certificates.md has the
proof.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.display import figure, html_card
from lpmdp._base.errors import ModelError, Option, warn
from lpmdp._base.results import Result, Share, Size
from lpmdp.data.observations import Observations, check_observations
from lpmdp.exact.chain import Chain
from lpmdp.exact.evaluation import from_start
from lpmdp.exact.optimise import NoOptimum, exact_optimum
from lpmdp.inference.advantages import Advantages
from lpmdp.inference.intervals import Assumptions, Intervals
from lpmdp.inference.trend import doubt_from_dates
from lpmdp.model.graph import reachable_pairs
from lpmdp.model.mdp import MDP
from lpmdp.model.policy import Policy, PolicyLike, as_policy

if TYPE_CHECKING:
    import pandas as pd


# Rows of K are dense. They are found a block at a time, and only so many of them.
_BLOCK_ENTRIES = 250_000
_MOST_ENTRIES = 30_000_000
_ROW_ACCURACY = 1e-4
_WORTH_THE_WORK = 0.9  # of the bound in hand

# From the norms of some pairs' rows, and those pairs, to how far their advantages may be too high.
Margins: TypeAlias = Callable[[Floats, Ints], Floats]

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
        The bound is then wider, to allow in every pair for the surprises that any has shown.
    fewest : int
        In an approximate certificate from `Adaptive`, the fewest samples n of any pair that can be
        reached. An event rarer than 3/n may not have come up, and is not covered. Otherwise 0.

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
    fewest: int = 0

    @property
    def assumption(self) -> str:
        """What the certificate assumes beyond what you stated, in words. Empty if it is strict."""
        if not self.approximate:
            return ""
        rare = f", and covers no event rarer than 3/{self.fewest:,}" if self.fewest else ""
        doubt = f"; it was widened since {self.warning}" if self.warning else ""
        return f"assumes Gaussian noise{rare}{doubt}"

    def to_frame(self) -> "pd.DataFrame":
        """One row: regret_bound, confidence, samples, approximate and assumption."""
        import pandas as pd

        names = ("regret_bound", "confidence", "samples", "approximate", "assumption")
        return pd.DataFrame({name: [getattr(self, name)] for name in names})

    def __repr__(self) -> str:
        notes = f", approximate: {self.assumption}" if self.approximate else ""
        notes += f", too few samples of {len(self.unbounded):,} pairs" if self.unbounded else ""
        return (
            f"Certificate(regret ≤ {figure(self.regret_bound, 4)} at {100 * self.confidence:g}% "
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
    then says so. If the samples are skewed, all equal, or too few to tell, it is widened, with a
    warning.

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
        If the observations are of another model, contradict `value_range` or `noise_sd`, or show a
        trend over their dates; or if the model's probabilities were counted.

    Examples
    --------
    >>> ring = lpmdp.envs.ring()
    >>> learned = lpmdp.learn(ring, samples=20_000, rng=0)
    >>> lpmdp.certify(ring, learned.policy, learned.observations, noise_sd=1)
    Certificate(regret ≤ 0 at 95% confidence, 20,000 samples)
    """
    check_observations(mdp, observations)
    refuse_counted(mdp)
    mdp = mdp.without_costs()
    assumptions = Assumptions(confidence, value_range, noise_sd)
    slack = doubt_from_dates(observations)
    certificate = prove(mdp, as_policy(mdp, policy), observations, assumptions, slack).certificate
    if is_spoilt_by_loops(certificate):
        warn(LOOPS)
    warn_if_doubtful(certificate)
    return certificate


def refuse_counted(mdp: MDP) -> None:
    if mdp.law.is_counted:
        raise ModelError(
            "This model's probabilities were counted, and a certificate would take them for exact. "
            "For advice that allows for their doubt, use improve on the log of steps, or assess on "
            "this model. If the counts are large enough to pass for exact, give "
            "mdp.replace(transitions=mdp.transitions)."
        )


def is_spoilt_by_loops(certificate: Certificate) -> bool:
    return certificate.regret_bound == np.inf and not certificate.unbounded


def warn_if_doubtful(certificate: Certificate) -> None:
    if certificate.warning and certificate.regret_bound < np.inf:
        warn(
            f"This certificate {certificate.assumption}. It allows for no greater surprise than "
            f"the samples hold. For a strict one, state ",
            Option("value_range"),
            " or ",
            Option("noise_sd"),
            ", which is 0 for values that never vary.",
        )


class Proof(NamedTuple):
    certificate: Certificate
    parts: Callable[[], Floats]  # each pair's part in the bound


def prove(
    mdp: MDP,
    policy: Policy,
    observations: Observations,
    assumptions: Assumptions,
    slack: Floats | float = 0.0,
) -> Proof:
    """The certificate that the observations give, without its warnings. `slack` adds to radii."""
    reachable = reachable_pairs(mdp)
    live = mdp.dynamics.live_pairs
    centre, radius, doubt = assumptions.intervals(observations, live[reachable[live]])
    unbounded = reachable & np.isinf(radius)
    parts: Callable[[], Floats]
    if unbounded.any():
        value = np.inf
        parts = unbounded.astype(np.float64).copy
    else:
        # What cannot be reached plays no part. Free of cost, it cannot gain for ever either.
        centre, radius = np.where(reachable, [centre, radius + slack], 0.0)
        value, parts = _least_bound(mdp, policy, Intervals(centre, radius))
    certificate = Certificate(
        regret_bound=max(value, 0.0) + 0.0,
        confidence=assumptions.confidence,
        approximate=assumptions.approximate,
        samples=int(observations.count.sum()),
        unbounded=tuple(map(mdp.space.pair_labels, np.flatnonzero(unbounded).tolist())),
        warning=doubt,
    )
    return Proof(certificate, parts)


def _least_bound(
    mdp: MDP, policy: Policy, intervals: Intervals
) -> tuple[float, Callable[[], Floats]]:
    dynamics = mdp.dynamics
    chain = Chain(dynamics, policy.probabilities)
    bound = _value_bound(mdp, chain, intervals)
    if policy.mixed is None and chain.is_finite:
        advantages = Advantages(dynamics, policy.choice)
        sharper = _interval_bound(mdp, advantages, intervals, to_beat=bound.value)
        if sharper.value < bound.value:
            bound = sharper
    if np.isinf(bound.value):
        return np.inf, intervals.radius.copy
    return bound.value, lambda: intervals.radius * bound.leverage()


class Bound(NamedTuple):
    value: float
    leverage: Callable[[], Floats]  # how much the value grows with each pair's radius


def best_case(mdp: MDP, costs: Floats) -> tuple[float, Callable[[], Floats]]:
    """A lower bound on the optimum for these costs, and a way to the occupancy that attains it."""
    dynamics = mdp.dynamics
    try:
        best = exact_optimum(mdp, costs)
    except NoOptimum:
        return -np.inf, lambda: np.zeros(len(costs))

    def occupancy() -> Floats:
        visits = Chain.of(dynamics, best.choice).occupancy(mdp.start)
        # A loop that may be free, as in a dead end, matters as much as anything does.
        return np.nan_to_num(visits, posinf=visits[np.isfinite(visits)].max(initial=1.0))

    return from_start(mdp, best.values) - best.bound, occupancy


def _value_bound(mdp: MDP, chain: Chain, intervals: Intervals) -> Bound:
    """The policy at its worst, less the optimum at its best. It is loose, but suits any policy."""
    best, rival = best_case(mdp, intervals.centre - intervals.radius)
    worst = from_start(mdp, chain.values(intervals.centre + intervals.radius))
    if not np.isfinite(worst):
        return Bound(np.inf, rival)
    return Bound(
        worst - best, lambda: rival() + np.nan_to_num(chain.occupancy(mdp.start), posinf=0.0)
    )


def _interval_bound(
    mdp: MDP, advantages: Advantages, intervals: Intervals, to_beat: float
) -> Bound:
    """The `advantage_bound` in which each advantage may be wrong by ``|K|`` times the radii.

    Errors on the pairs that two policies both go on to use cancel inside K, which often makes this
    far sharper than bounding their values apart.
    """
    norms = RowNorms(advantages, intervals.radius[None], power=1)
    gaps = advantages.of(intervals.centre)
    value, rival = advantage_bound(mdp, gaps, norms, lambda found, _: found[0], to_beat)

    def leverage() -> Floats:
        visits = rival()
        visits[advantages.choice] = 0.0
        used = np.argsort(-visits, kind="stable")[: np.count_nonzero(visits)]
        for pairs in norms.blocks(used[: norms.most_rows]):
            rows, _ = advantages.rows(pairs, _ROW_ACCURACY)
            visits[advantages.choice] += np.abs(rows) @ visits[pairs]
        return visits

    return Bound(value, leverage)


class RowNorms:
    """Upper bounds on (Σᵢ |Kⱼᵢ·sᵢ|ᵖ)^(1/p), for pairs j and each vector s among `sizes`."""

    def __init__(self, advantages: Advantages, sizes: Floats, power: int):
        self.advantages = advantages
        self._sizes = sizes
        self._power = power
        self._totals = np.array([advantages.chain.values(size) for size in sizes])
        states = len(advantages.choice)
        self.block_rows = max(_BLOCK_ENTRIES // states, 1)
        self.most_rows = max(_MOST_ENTRIES // states, 1)

    def blocks(self, pairs: Ints) -> Iterator[Ints]:
        for begin in range(0, len(pairs), self.block_rows):
            yield pairs[begin : begin + self.block_rows]

    def loose(self) -> Floats:
        """For every pair at once, as if nothing cancelled after the first step."""
        delayed = self.advantages.most_delayed(self._totals.T).T
        norms: Floats = self._sizes + self._sizes[:, self.advantages.own] + delayed
        return norms

    def sharp(self, pairs: Ints) -> Floats:
        """For a block of pairs that the policy does not take, from their rows."""
        rows, left_out = self.advantages.rows(pairs, _ROW_ACCURACY)
        powers = self._sizes[:, self.advantages.choice] ** self._power @ np.abs(rows) ** self._power
        powers += self._sizes[:, pairs] ** self._power
        norms: Floats = powers ** (1 / self._power) + self._totals @ np.abs(left_out)
        return norms


def advantage_bound(
    mdp: MDP, gaps: Floats, norms: RowNorms, margins: Margins, to_beat: float
) -> tuple[float, Callable[[], Floats]]:
    """The most that any policy gains if each advantage is its gap less its margin, and its visits.

    Every margin starts loose. The lowest advantages are then sharpened first, for as long as the
    allowance of work lasts, unless a sample of them shows no hope of getting under `to_beat`.
    """
    choice = norms.advantages.choice
    margin = margins(norms.loose(), np.arange(len(gaps)))
    margin[choice] = 0.0  # the policy's own advantages are exactly 0
    doubted = np.flatnonzero(margin > 0)
    if len(doubted) > norms.block_rows:  # pass over those that are plainly worse as it is
        doubted = doubted[gaps[doubted] < 2 * margin[doubted]]
    doubted = doubted[np.argsort((gaps - margin)[doubted], kind="stable")][: norms.most_rows]

    def sharpened(pairs: Ints) -> Floats:
        return np.minimum(margins(norms.sharp(pairs), pairs), margin[pairs])

    if len(doubted) > norms.block_rows and (gaps < margin).any():
        sample = doubted[:: -(-len(doubted) // norms.block_rows)]
        hoped = margin.copy()
        hoped[doubted] *= np.quantile(sharpened(sample) / margin[sample], 0.1)
        if -best_case(mdp, gaps - hoped)[0] > _WORTH_THE_WORK * to_beat:
            doubted = doubted[:0]
    for pairs in norms.blocks(doubted):
        if (gaps >= margin).all():
            break
        margin[pairs] = sharpened(pairs)
    if (gaps >= margin).all():
        return 0.0, lambda: np.zeros(len(gaps))
    lowest, rival = best_case(mdp, gaps - margin)
    return -lowest, rival
