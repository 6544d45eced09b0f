"""Where the next samples do most to lower the regret."""

from collections import deque
from dataclasses import replace

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp.exact.bellman import Estimate
from lpmdp.exact.chain import Chain
from lpmdp.exact.optimise import NoOptimum, exact_optimum
from lpmdp.inference.advantages import Advantages, random_signs
from lpmdp.inference.belief import Belief
from lpmdp.model.mdp import MDP

_RIVALS = 4
_NEW_RIVALS = 1
_EVEN_SHARE = 0.1  # so that a pair with unlucky first samples is looked at again
_ROUGH = 0.1  # of the least standard error: how exactly the model is solved
_LEAST_EXPONENT = -200.0  # keeps clear of subnormal numbers, on which arithmetic is slow


def even_shares(mdp: MDP) -> Floats:
    """The same share for each pair that is not a terminal state's."""
    dynamics = mdp.dynamics
    share = 1 / max(len(dynamics.live_pairs), 1)
    return dynamics.zero_if_terminal(np.full(dynamics.n_pairs, share))


def with_even_share(mdp: MDP, wanted: Floats) -> Floats:
    """Shares in proportion to `wanted`, but for a tenth that is spread evenly."""
    if not wanted.any():
        return even_shares(mdp)
    shares: Floats = (1 - _EVEN_SHARE) * wanted / wanted.sum() + _EVEN_SHARE * even_shares(mdp)
    return shares


class Focus:
    """Finds the share of all samples that each pair should have had, to lower the regret.

    A decision with advantage a, known to a standard error τ, in a state with d visits from
    `mdp.start`, has the weight w = d·exp(-a²/2τ²)/τ: the rate at which the expected regret grows
    with τ². Since τ² = K²·se², a pair's influence is h = (K²)ᵀw, and Σ h·sd²/n is least for
    n ∝ sd·√h. `Advantages` explains K.
    """

    def __init__(self, mdp: MDP, rng: np.random.Generator):
        self._mdp = mdp
        self._dynamics = mdp.dynamics
        self._rng = rng
        self._rivals: deque[Floats] = deque(maxlen=_RIVALS)

    def shares(self, belief: Belief, best: Estimate | None) -> Floats:
        """`best` is the `rough_optimum`. The shares are even if it leaves nothing to go by."""
        if best is None or not belief.sd.any():
            return even_shares(self._mdp)
        advantages = Advantages(self._dynamics, best.choice)
        signs = random_signs(self._dynamics.n_pairs, self._rng)
        weights = _decision_weights(
            gaps=gaps_of(self._mdp, belief.mean, best),
            doubts=advantages.errors(belief.sd, signs),
            visits=self._plausible_visits(belief, best, advantages.is_sweeping),
        )
        wanted = belief.noise * np.sqrt(advantages.influence(weights, signs))
        return with_even_share(self._mdp, wanted)

    def _plausible_visits(self, belief: Belief, best: Estimate, iterate: bool) -> Floats:
        """The visits to each pair's state, under the best policies for a few plausible costs.

        With the visits of the estimated best policy alone, other routes would never be looked at.
        The first call finds all of these rivals, and each later one replaces the oldest.
        """
        for _ in range(_NEW_RIVALS if self._rivals else _RIVALS):
            plausible = replace(belief, mean=belief.draw(self._rng))
            rival = rough_optimum(self._mdp, plausible, best) or best
            self._rivals.append(visits_of(self._mdp, rival.choice, iterate))
        return self._dynamics.spread(np.mean(self._rivals, axis=0))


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


def rough_optimum(mdp: MDP, belief: Belief, like: Estimate | None = None) -> Estimate | None:
    """The optimum, as exactly as the estimates deserve. `like` is that of a like problem.

    There is none if, at discount 1, the estimates make a loop look as if it paid.
    """
    errors = belief.sd
    target = _ROUGH * errors[errors > 0].min() if errors.any() else 0.0
    try:
        guess = None if like is None else like.values
        return exact_optimum(mdp, belief.mean, guess=guess, target=target)
    except NoOptimum:
        return None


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


def next_counts(shares: Floats, taken: Ints, samples: int) -> Ints:
    """Share out more samples by how far each pair would fall short of its share of them all."""
    shortfalls = np.maximum(shares * (taken.sum() + samples) - taken, 0.0)
    return apportion(shortfalls, samples)


def apportion(shares: Floats, total: int) -> Ints:
    """Whole numbers in proportion to `shares` that add up to `total`, by largest remainders."""
    exact = shares / shares.sum() * total
    counts: Ints = exact.astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts
