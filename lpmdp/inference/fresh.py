"""A bound on one policy's regret, from samples that are drawn after it was chosen.

The regret is then one linear function of the sample means, so one confidence statement covers it,
where `certify` needs one for every pair. docs/certificates.md has the proof, in the same letters.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.tolerances import TINY
from lpmdp.data.observations import Observations, Tally
from lpmdp.inference.advantages import Advantages, random_signs
from lpmdp.inference.belief import believe
from lpmdp.inference.certificate import RowNorms, advantage_bound, best_case
from lpmdp.inference.focus import apportion, even_shares, with_even_share
from lpmdp.inference.intervals import Assumptions
from lpmdp.model.graph import reachable_pairs
from lpmdp.model.mdp import MDP

PLANNED_BLOCKS = 12
_PLANNING_ROUNDS = 6
_HOPELESS = 8.0  # times the tolerance, before the samples are shared out with care
_TRUST_IN_STATED = 1.25  # a stated sd has no range term, so it wins unless it is this much wider


class Plan(NamedTuple):
    shares: Floats
    expected_bound: float


class FreshTest:
    """One test of a policy whose totals are finite, which fails with probability `risk` at most.

    Make it, `plan` it, and `begin`. Then `add` every sample that comes, and ask for the `bound`
    at any time. Each pair's samples fill its places in the blocks in the order of their coming, and
    only whole blocks count. So samples may be late, missing or unasked for.
    """

    block: Ints  # b: how often each pair is sampled in one block
    blocks = 0  # t: how many blocks are whole

    def __init__(
        self,
        mdp: MDP,
        observations: Observations,
        advantages: Advantages,
        assumptions: Assumptions,
        risk: float,
        rng: np.random.Generator,
    ):
        self._mdp = mdp
        self._advantages = advantages
        self._rng = rng
        self._level = -np.log(risk)  # L
        self._signs = random_signs(mdp.dynamics.n_pairs, rng)
        self._before = Tally._make(column.copy() for column in observations.tally)
        self._reachable = reachable_pairs(mdp)
        self._matters = self._reachable & (even_shares(mdp) > 0)

        belief = believe(observations)
        self._costs = np.where(self._reachable, belief.mean, 0.0)
        self._errors = self._matters * belief.sd
        stated = assumptions.stated_sd(mdp)
        self._is_stated = np.isfinite(stated)
        reach = np.zeros(len(stated))
        if assumptions.value_range is not None:
            self._is_stated &= stated <= _TRUST_IN_STATED * belief.noise
            low, high = assumptions.cost_range(mdp)
            reach = np.maximum(high - self._before.mean, self._before.mean - low)
        noise = np.where(self._is_stated, stated, belief.noise)
        self._noise: Floats = np.where(self._matters, noise, 0.0)
        self._reach = self._matters * np.where(self._is_stated, 0.0, reach)  # r

    def plan(self, samples: int, tolerance: float) -> Plan:
        """How to share out this many fresh samples, and the bound to expect of them.

        Each round plays the test out on plausible costs, and moves the shares towards the pairs
        that would lower its bound most. Nothing here bears on whether the real bound holds.
        """
        advantages = self._advantages
        dynamics = advantages.dynamics
        gaps = advantages.of(self._costs)
        present_doubts = advantages.errors(self._errors, self._signs)
        shares = with_even_share(self._mdp, 1.0 * self._matters * self._before.count)
        visits = np.zeros(dynamics.n_pairs)
        bounds = []
        for _ in range(_PLANNING_ROUNDS):
            counts = np.maximum(shares * samples, 1.0)
            errors = self._noise / np.sqrt(counts)
            doubts = advantages.errors(errors, self._signs)
            margins = np.sqrt(2 * self._level) * doubts
            margins += self._level * advantages.errors(self._reach / counts, self._signs)

            plausible = self._rng.normal(self._costs, np.hypot(self._errors, errors))
            lowest, rival = best_case(self._mdp, advantages.of(plausible) - margins)
            bounds.append(-lowest)
            if np.isinf(lowest) or min(bounds) > _HOPELESS * tolerance:
                return Plan(shares, min(bounds) if np.isfinite(lowest) else np.inf)

            # A margin counts as often as its state is visited, and only where it passes the gap.
            visits += dynamics.spread(dynamics.total(rival()))
            is_open = doubts > 0
            scatter = np.hypot(present_doubts, doubts)[is_open]
            chance = ndtr((margins - gaps)[is_open] / scatter)
            weights = np.zeros(dynamics.n_pairs)
            weights[is_open] = chance * (visits * margins)[is_open] / doubts[is_open] ** 2
            wanted = self._noise * np.sqrt(advantages.influence(weights, self._signs))
            target = with_even_share(self._mdp, wanted)
            shares = np.sqrt(shares * target)  # halfway, or it swings
            shares /= shares.sum()
        return Plan(shares, float(np.mean(bounds[_PLANNING_ROUNDS // 2 :])))

    def begin(self, shares: Floats, samples: int) -> None:
        """Fix the block, and tune the bound to be at its best after about this many samples."""
        spare = max(samples // PLANNED_BLOCKS - int(self._matters.sum()), 0)
        self.block = self._matters + apportion(shares, spare) * self._matters
        self._divisors = np.maximum(self.block, 1)
        # The range keeps the scale above 0 for pairs that have shown no noise so far.
        errors = np.hypot(self._noise, self._reach / self._divisors) / np.sqrt(self._divisors)
        doubts = self._advantages.errors(errors, self._signs)
        self._scales = np.maximum(doubts * np.sqrt(PLANNED_BLOCKS / (2 * self._level)), TINY)  # g
        # Of the samples in whole blocks, about the earlier means: Σ deviations and Σ squares.
        self._sums, self._squares = np.zeros((2, len(self.block)))
        self._waiting: list[tuple[Ints, Floats]] = []
        self._come = np.zeros_like(self.block)

    def shortfall(self, blocks: int, taken: Ints) -> Ints:
        """The samples to ask for, beyond those taken or pending, to make so many blocks whole."""
        return np.maximum(self._before.count + blocks * self.block - taken, 0)

    def add(self, pairs: Ints, costs: Floats) -> bool:
        """Take in samples that were unknown when the test was made. True if they end a block."""
        size = len(self.block)
        self._waiting.append((pairs, costs - self._before.mean[pairs]))
        self._come += np.bincount(pairs, minlength=size)
        whole = int((self._come // self._divisors)[self._matters].min())
        if whole == self.blocks:
            return False
        pairs, deviations = map(np.concatenate, zip(*self._waiting, strict=True))
        order = np.argsort(pairs, kind="stable")
        pairs, deviations = pairs[order], deviations[order]
        place = np.arange(len(pairs)) - np.searchsorted(pairs, np.arange(size))[pairs]
        used = place < ((whole - self.blocks) * self.block)[pairs]
        self._sums += np.bincount(pairs, used * deviations, size)
        self._squares += np.bincount(pairs, used * deviations**2, size)
        self._waiting = [(pairs[~used], deviations[~used])]
        self.blocks = whole
        return True

    def bound(self, to_beat: float) -> float:
        """The bound after t ≥ 1 blocks, with the margins (L(g + ρ) + V/2g)/t."""
        blocks = self.blocks
        fresh = blocks * self._divisors
        costs = np.where(self._matters, self._before.mean + self._sums / fresh, self._costs)
        squares = np.where(self._is_stated, fresh * self._noise**2, self._squares)  # Q
        sizes = np.array([np.sqrt(squares), self._reach]) / self._divisors

        def margins(norms: Floats, pairs: Ints) -> Floats:
            spread, farthest = norms  # √V and ρ
            scales = self._scales[pairs]
            with np.errstate(over="ignore"):
                total: Floats = self._level * (scales + farthest) + spread * (spread / scales) / 2
            return np.where(spread + farthest > 0, total / blocks, 0.0)

        norms = RowNorms(self._advantages, sizes, power=2)
        value, _ = advantage_bound(self._mdp, self._advantages.of(costs), norms, margins, to_beat)
        return max(value, 0.0)
