"""Where the next samples do most to lower the regret."""

from collections import deque
from dataclasses import replace

import numpy as np
from scipy import special

from lpmdp._base.arrays import Floats, Ints
from lpmdp.exact.bellman import Estimate
from lpmdp.exact.chain import Chain
from lpmdp.exact.optimise import exact_optimum
from lpmdp.inference.advantages import Advantages, mean_square, random_signs
from lpmdp.inference.belief import Belief
from lpmdp.model.mdp import MDP
from lpmdp.projection.loops import without_gaining_loops

_RIVALS = 4
_NEW_RIVALS = 1
_EVEN_SHARE = 1 / 3  # so that no pair is written off: a rare refund may not have come up yet
_WATCHING_SHARE = 0.1  # of each round. It counts towards that third
_CHECKING_SHARE = 1 / 3  # at most, of the rest, for pairs that may be exceptions to the pooling
_MODESTY = 1.5  # widens a pooled doubt, which takes the structure that was found for certain
_ROUGH = 0.1  # of the least standard error: how exactly the model is solved
_LEAST_EXPONENT = -200.0  # keeps clear of subnormal numbers, on which arithmetic is slow


def even_shares(mdp: MDP) -> Floats:
    """The same share for each pair that is not a terminal state's."""
    dynamics = mdp.dynamics
    share = 1 / max(len(dynamics.live_pairs), 1)
    return dynamics.zero_if_terminal(np.full(dynamics.n_pairs, share))


def with_even_share(mdp: MDP, wanted: Floats, even: float = 0.1) -> Floats:
    """Shares in proportion to `wanted`, but for the part `even`, which is spread evenly."""
    if not wanted.any():
        return even_shares(mdp)
    shares: Floats = (1 - even) * wanted / wanted.sum() + even * even_shares(mdp)
    return shares


class Focus:
    """Finds the share of all samples that each pair should have had, to lower the regret.

    A decision with advantage a, known to a standard error τ, in a state with d visits from
    `mdp.start`, has the weight w = d·exp(-a²/2τ²)/τ: the rate at which the expected regret grows
    with τ². Since τ² = K²·se², a pair's influence is h = (K²)ᵀw, and Σ h·sd²/n is least for
    n ∝ sd·√h. `Advantages` explains K. Under a pooled belief with the covariance Σ, a sample counts
    for every pair that it informs: K becomes KΣ/se², which is K again if nothing is pooled.
    """

    def __init__(self, mdp: MDP, rng: np.random.Generator):
        self._mdp = mdp
        self._dynamics = mdp.dynamics
        self._rng = rng
        self._rivals: deque[Floats] = deque(maxlen=_RIVALS)

    def shares(self, belief: Belief, best: Estimate) -> Floats:
        """`best` is the `rough_optimum`. The shares are even if nothing is known of the noise."""
        if not belief.sd.any():
            return even_shares(self._mdp)
        advantages = Advantages(self._dynamics, best.choice)
        signs = random_signs(self._dynamics.n_pairs, self._rng)
        gaps = np.maximum(gaps_of(self._mdp, belief.mean, best), 0.0)
        visits = self._plausible_visits(belief, best, advantages.is_sweeping)
        if belief.shared is None:
            weights = _decision_weights(gaps, advantages.errors(belief.sd, signs), visits)
            wanted = belief.noise * np.sqrt(advantages.influence(weights, signs))
            return with_even_share(self._mdp, wanted, _EVEN_SHARE)

        draws = belief.shared.times(random_signs(len(belief.shared.root.T), self._rng))
        doubts = _MODESTY * advantages.errors(belief.own_sd, signs, draws)
        weights = _decision_weights(gaps, doubts, visits)
        probes = advantages.transposed_times(signs * np.sqrt(weights)[:, None])
        unit = belief.sd.max()  # so that fourth powers of the costs stay within range
        noise = np.where(belief.noise > 0, belief.noise / unit, np.inf)
        gains = mean_square(belief.covariance_times(probes) / unit**2) / noise**2
        # At the best design every sampled pair's next sample gains alike. This step leads there.
        wanted = (belief.tally.count + 1) * gains
        return with_even_share(self._mdp, _with_checks(wanted, belief, gaps, visits), _EVEN_SHARE)

    def _plausible_visits(self, belief: Belief, best: Estimate, iterate: bool) -> Floats:
        """The visits to each pair's state, under the best policies for a few plausible costs.

        With the visits of the estimated best policy alone, other routes would never be looked at.
        The first call finds all of these rivals, and each later one replaces the oldest.
        """
        for _ in range(_NEW_RIVALS if self._rivals else _RIVALS):
            plausible = replace(belief, mean=belief.draw(self._rng))
            rival = rough_optimum(self._mdp, plausible, best)
            self._rivals.append(visits_of(self._mdp, rival.choice, iterate))
        return self._dynamics.spread(np.mean(self._rivals, axis=0))


def _with_checks(wanted: Floats, belief: Belief, gaps: Floats, visits: Floats) -> Floats:
    """Add samples for each pair by the chance that it is a bargain, which no pooling foretells.

    A bargain is a cost low enough to change the decision. Its odds are those of the pair's own
    samples under such a cost, against the same under the estimate.
    """
    assert belief.shared is not None
    count = belief.tally.count
    errors = np.where(belief.noise > 0, belief.noise, np.inf) / np.sqrt(np.maximum(count, 1))
    surprise = (belief.tally.mean - belief.mean) / errors
    margin = np.where(np.isfinite(gaps), gaps, 0.0) / errors + surprise
    evidence = special.log_ndtr(-margin) + surprise**2 / 2 - np.log(np.maximum(count, 1)) / 2
    chances = special.expit(np.where(count > 0, evidence, 0.0) - np.log(len(count)))
    checks: Floats = chances * np.sqrt(visits) * (np.isfinite(gaps) & (belief.noise > 0))
    if not (checks.any() and wanted.any()):
        return wanted + checks
    checks *= _CHECKING_SHARE * belief.shared.reliance / checks.sum()
    mixed: Floats = (1 - checks.sum()) * wanted / wanted.sum() + checks
    return mixed


def _decision_weights(gaps: Floats, doubts: Floats, visits: Floats) -> Floats:
    """w, up to a factor."""
    weights = np.zeros(len(gaps))
    is_open = (doubts > 0) & (visits > 0) & np.isfinite(gaps)
    if is_open.any():
        # In logarithms, so that the least settled decision keeps a weight when all are settled.
        scores = gaps[is_open] / doubts[is_open]
        exponents = np.log(visits[is_open]) - np.log(doubts[is_open]) - scores**2 / 2
        weights[is_open] = np.exp(np.maximum(exponents - exponents.max(), _LEAST_EXPONENT))
    return weights


def rough_optimum(mdp: MDP, belief: Belief, like: Estimate | None = None) -> Estimate:
    """The optimum, as exactly as the estimates deserve. `like` is that of a like problem."""
    errors = belief.sd
    target = _ROUGH * errors[errors > 0].min() if errors.any() else 0.0
    costs = without_gaining_loops(mdp, belief.mean, errors)
    return exact_optimum(mdp, costs, guess=None if like is None else like.values, target=target)


def gaps_of(mdp: MDP, costs: Floats, best: Estimate) -> Floats:
    """How much more each pair costs than its state's value, if the best policy follows it."""
    dynamics = mdp.dynamics
    finite_values = np.where(np.isinf(best.values), 0.0, best.values)  # dead ends keep gaps of inf
    gaps: Floats = dynamics.lookahead(costs, best.values) - dynamics.spread(finite_values)
    return gaps


def visits_of(mdp: MDP, choice: Ints, iterate: bool) -> Floats:
    """A policy's visits to each state from `mdp.start`, without those of its endless loops."""
    dynamics = mdp.dynamics
    occupancy = Chain(dynamics, dynamics.indicator(choice), iterate).occupancy(mdp.start)
    return np.nan_to_num(occupancy[choice], posinf=0.0)


def next_counts(shares: Floats, taken: Ints, samples: int, rng: np.random.Generator) -> Ints:
    """Share out more samples by how far each pair would fall short of its share of them all.

    A few go to all pairs alike, since one that is far ahead may yet change its cost. Fractions are
    rounded at random, so that a few samples at a time still reach every pair.
    """
    lacking = np.maximum(shares * (taken.sum() + samples) - taken, 0.0)
    watching = _WATCHING_SHARE * (shares > 0) / np.count_nonzero(shares)
    shortfalls = np.cumsum((1 - _WATCHING_SHARE) * lacking / lacking.sum() + watching)
    edges = np.minimum(shortfalls / shortfalls[-1] * samples + rng.random(), samples)
    counts: Ints = np.diff(edges.astype(np.int64), prepend=0)
    return counts


def levelled(taken: Ints, level: int, samples: int, rng: np.random.Generator) -> Ints:
    """At most `samples` more, which bring the pairs up to `level`: the least seen first."""
    whole = np.minimum(taken, level).astype(np.int64)
    reached = np.cumsum(np.cumsum(np.bincount(whole, minlength=level))[:level])
    full = int(np.searchsorted(reached, samples, side="right"))
    counts: Ints = np.maximum(full - whole, 0)
    if full < level:
        counts[
            rng.choice(np.flatnonzero(whole <= full), samples - counts.sum(), replace=False)
        ] += 1
    return counts


def apportion(shares: Floats, total: int) -> Ints:
    """Whole numbers in proportion to `shares` that add up to `total`, by largest remainders."""
    exact = shares / shares.sum() * total
    counts: Ints = exact.astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts
