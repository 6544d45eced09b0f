"""From doubt about the costs to a bound on the regret. docs/certificates.md has the proof."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp.exact.chain import Chain
from lpmdp.exact.evaluation import from_start
from lpmdp.exact.optimise import NoOptimum, exact_optimum
from lpmdp.inference.advantages import Advantages
from lpmdp.inference.intervals import Intervals
from lpmdp.model.mdp import MDP

# Rows of K are dense. They are found a block at a time, and only so many of them.
_BLOCK_ENTRIES = 250_000
_MOST_ENTRIES = 30_000_000
_ROW_ACCURACY = 1e-4
_WORTH_THE_WORK = 0.9  # of the bound in hand

# From the norms of some pairs' rows, and those pairs, to how far their advantages may be too high.
Margins: TypeAlias = Callable[[Floats, Ints], Floats]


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
        return Chain(dynamics, dynamics.indicator(best.choice)).occupancy(mdp.start)

    return from_start(mdp, best.values) - best.bound, occupancy


def value_bound(mdp: MDP, chain: Chain, intervals: Intervals) -> Bound:
    """The policy at its worst, less the optimum at its best. It is loose, but suits any policy."""
    best, rival = best_case(mdp, intervals.centre - intervals.radius)
    worst = from_start(mdp, chain.values(intervals.centre + intervals.radius))
    if not np.isfinite(worst):
        return Bound(np.inf, rival)
    return Bound(
        worst - best, lambda: rival() + np.nan_to_num(chain.occupancy(mdp.start), posinf=0.0)
    )


def interval_bound(mdp: MDP, advantages: Advantages, intervals: Intervals, to_beat: float) -> Bound:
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
