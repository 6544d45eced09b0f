"""Sample where it matters, until a tolerance is proved."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Ints
from lpmdp._base.errors import as_number, warn
from lpmdp.data.experience import Batch
from lpmdp.data.observations import mean_costs, unseen_pairs
from lpmdp.exact.optimise import NoOptimum, exact_optimum
from lpmdp.inference.advantages import Advantages
from lpmdp.inference.belief import believe
from lpmdp.inference.certificate import (
    LOOPS,
    Certificate,
    is_spoilt_by_loops,
    prove,
    warn_if_doubtful,
)
from lpmdp.inference.focus import Focus, apportion, even_shares, rough_optimum
from lpmdp.inference.fresh import PLANNED_BLOCKS, FreshTest
from lpmdp.inference.intervals import Assumptions
from lpmdp.learners.protocol import Run, refuse_constraints
from lpmdp.learners.rounds import Round
from lpmdp.learners.task import Task
from lpmdp.model.graph import require_way_to_end
from lpmdp.model.policy import Policy, policy_of

# These rules decide only how many samples a proof takes. Whether it holds is up to `FreshTest`.

_NEXT_TEST_RISK = 0.8  # the share of the risk that is left, for each test
_FRESH_FOR_EACH = 3  # a test is planned with at most this many samples for each one so far
_LONGEST_TEST = 2  # times its planned length
_LONGEST_WAIT = 2.5  # the most that the samples grow before a test is considered again
# No test can prove less than the policy's own regret. So once a test is near, a few focused rounds
# improve the policy first.
_NEAR = 3.0  # times the tolerance
_FOCUSED_ROUNDS = 4
_FOCUSED_GROWTH = 0.1


class FreshTests:
    """One run's tests, which together fail with probability `risk` at most.

    `bound` is the least that any of them has given, and `proved` the policy that it holds for.
    """

    def __init__(self, task: Task, assumptions: Assumptions, tolerance: float, risk: float):
        self._task = task
        self._assumptions = assumptions
        self._tolerance = tolerance
        self._risk_left = risk
        self._focus = Focus(task.mdp, task.rng)
        self._focused_rounds = 0
        self._is_near = False
        self._test: FreshTest | None = None
        self._blocks = 0
        # A block holds every pair, and should have as many samples again to share out.
        self._least_test = 2 * PLANNED_BLOCKS * len(task.mdp.dynamics.live_pairs)
        self._next_look = 0.0
        self.bound = np.inf
        self.proved: Policy | None = None

    def next_round(self, policy: Policy) -> Ints | None:
        """The next samples towards a test, of `policy` if it is a new one, or None."""
        if self._test is None and not self._is_preparing:
            self._consider(policy)
        if self._is_preparing:
            return self._focused_round()
        if self._test is None or self._test.block.sum() > self._task.remaining:
            self._test = None
            return None
        return self._test.block

    @property
    def is_drawing(self) -> bool:
        """Whether a test is under way."""
        return self._test is not None

    @property
    def _is_preparing(self) -> bool:
        return self._is_near and self._focused_rounds < _FOCUSED_ROUNDS

    def _consider(self, policy: Policy) -> None:
        task = self._task
        seen = task.observations
        taken = int(seen.count.sum())
        samples = min(_FRESH_FOR_EACH * taken, task.remaining)
        is_due = taken >= self._next_look and samples >= self._least_test
        if not self._risk_left or not is_due or len(unseen_pairs(seen)):
            return
        self._next_look = _LONGEST_WAIT * taken
        advantages = Advantages(task.mdp.dynamics, policy.choice)
        if not advantages.chain.is_finite:
            return
        risk = _NEXT_TEST_RISK * self._risk_left
        test = FreshTest(task.mdp, seen, advantages, self._assumptions, risk, task.rng)
        plan = test.plan(samples, self._tolerance)
        if plan.expected_bound <= _NEAR * self._tolerance and not self._is_near:
            self._is_near = True
            self._next_look = 0.0
            return
        if plan.expected_bound > self._tolerance:
            if self._tolerance:  # a bound seldom falls faster than 1/n³
                growth = np.cbrt(plan.expected_bound / self._tolerance)
                self._next_look = min(growth * taken, self._next_look)
            return

        while samples > 2 * self._least_test:
            shorter = test.plan(2 * samples // 3, self._tolerance)
            if shorter.expected_bound > self._tolerance:
                break
            samples = 2 * samples // 3
            plan = shorter
        test.begin(plan.shares, samples)
        self._risk_left -= risk
        self._test = test
        self._tested = policy
        self._blocks = 0
        self._next_look = 0.0

    def _focused_round(self) -> Ints:
        task = self._task
        belief = believe(task.observations)
        shares = self._focus.shares(belief, rough_optimum(task.mdp, belief))
        # Samples from an earlier log count for nothing here: they may be far more than we need.
        used = max(task.samples - task.remaining, self._least_test // _FRESH_FOR_EACH)
        self._focused_rounds += 1
        return apportion(shares, min(int(_FOCUSED_GROWTH * used), task.remaining))

    def end_round(self, to_beat: float) -> None:
        """Judge the test that is under way, if there is one, now that its block has come."""
        if self._test is None:
            return
        self._blocks += 1
        if 2 * self._blocks < PLANNED_BLOCKS:
            return  # too early to be worth a look
        bound = self._test.bound(self._blocks, to_beat)
        if bound < self.bound:
            self.bound = bound
            self.proved = self._tested
        # Past its planned length, give it up unless a fall as fast as 1/t² would be in time.
        used = self._blocks / (_LONGEST_TEST * PLANNED_BLOCKS)
        if self._blocks >= PLANNED_BLOCKS and bound * used**2 > self._tolerance:
            self._test = None


_GROWTH = 0.25
_GROWTH_IN_TEST = 1.1  # during a test, the other bound is looked at again after this growth
_EVEN_SHARE = 0.05  # a pair with no part in the bound now may have one once others shrink
_FEWEST_TO_JUDGE_NOISE = 30  # samples of each pair, where neither a range nor a scale is stated
_FRESH_RISK = 0.5  # the share of the risk that is kept for tests on fresh samples


@dataclass(frozen=True)
class Adaptive:
    """Sample in rounds, and stop once the regret is proved to be at most `tolerance`.

    Each round adds a quarter to the samples, and shares them out by each pair's part in the bound
    of `certify`. If `value_range` or `noise_sd` is stated, the run also tests its policy on fresh
    samples as soon as that looks likely to succeed, which often takes several times fewer samples.
    The two kinds of proof share the risk, so the confidence holds for whichever comes first.

    If the budget ends first, there is a warning. Either way `learned.certificate` says what was
    proved. `certify` cannot repeat a proof on fresh samples, as a tally keeps no order of events.

    Parameters
    ----------
    tolerance : float
        The regret to prove. 0 asks for proof that the policy is optimal.
    confidence, value_range, noise_sd
        As in `certify`.

    Raises
    ------
    ModelError
        If an option is out of range. A run refuses constraints, and a sample outside `value_range`.

    Examples
    --------
    >>> learner = lpmdp.Adaptive(0.01, noise_sd=1)
    >>> learned = lpmdp.learn(lpmdp.envs.ring(), learner, samples=1_000_000, rng=0)
    >>> learned.certificate.regret_bound <= 0.01, learned.samples < 20_000
    (True, True)
    """

    tolerance: float = 0.0
    confidence: float = 0.95
    value_range: tuple[float, float] | None = None
    noise_sd: ArrayLike | None = None

    def __post_init__(self) -> None:
        as_number("tolerance", self.tolerance, 0, ends="[)")
        Assumptions(self.confidence, self.value_range, self.noise_sd)

    def start(self, task: Task) -> Run:
        """Begin a run; see `Learner`."""
        refuse_constraints(task, self)
        return _Run(self, task)


class _Run:
    def __init__(self, options: Adaptive, task: Task):
        self._task = task
        self._options = options
        self._assumptions = Assumptions(options.confidence, options.value_range, options.noise_sd)
        risk = 1 - options.confidence
        fresh_risk = 0.0 if self._assumptions.approximate else _FRESH_RISK * risk
        self._tests = FreshTests(task, self._assumptions, options.tolerance, fresh_risk)
        self._assumptions = replace(self._assumptions, confidence=options.confidence + fresh_risk)
        if task.mdp.discount == 1:
            require_way_to_end(task.mdp)
        self._even = even_shares(task.mdp)
        self._fitted = policy_of(task.mdp, exact_optimum(task.mdp, self._even).choice)
        self._round = Round(np.zeros(0, dtype=np.int64))
        self._prove()

    def _prove(self) -> None:
        """Fit a policy to all the samples, and bound its regret as `certify` would."""
        mdp = self._task.mdp
        seen = self._task.observations
        # Rough estimates can make a loop look as if it paid. The last policy then stands.
        with suppress(NoOptimum):
            self._fitted = policy_of(mdp, exact_optimum(mdp, mean_costs(seen)).choice)
        self._proof = prove(mdp, self._fitted, seen, self._assumptions)

    @property
    def certificate(self) -> Certificate:
        """The better of the two proofs. Both hold at all times, so neither goes stale."""
        certificate = self._proof.certificate
        return replace(
            certificate,
            regret_bound=min(certificate.regret_bound, self._tests.bound),
            confidence=self._options.confidence,
            samples=int(self._task.observations.count.sum()),
        )

    def propose(self, n: int) -> Ints:
        if self._round.is_over and self.certificate.regret_bound > self._options.tolerance:
            counts = self._tests.next_round(self._fitted)
            self._round = Round(self._next_round() if counts is None else counts)
        return self._round.take(n)

    def update(self, batch: Batch) -> bool:
        task = self._task
        tolerance = self._options.tolerance
        if not self._round.is_over:
            return False
        if len(batch.pairs):
            self._tests.end_round(to_beat=self.certificate.regret_bound)
            grown = self.certificate.samples / max(self._proof.certificate.samples, 1)
            if not self._tests.is_drawing or grown > _GROWTH_IN_TEST or not task.remaining:
                self._prove()
        is_proved = self.certificate.regret_bound <= tolerance
        if not is_proved and not task.remaining:
            self._warn_of_spent_budget()
        if is_proved or not task.remaining:
            warn_if_doubtful(self.certificate)
        return is_proved

    def _next_round(self) -> Ints:
        taken = self._task.taken
        remaining = self._task.remaining
        is_live = self._even > 0
        fewest = _FEWEST_TO_JUDGE_NOISE if self._assumptions.approximate else 1
        missing = is_live * np.maximum(fewest - taken, 0)
        if missing.any():
            return apportion(missing.astype(float), min(int(missing.sum()), remaining))
        size = max(int(_GROWTH * taken.sum()), int(is_live.sum()))
        parts = self._proof.parts()
        shares = parts / parts.sum() + _EVEN_SHARE * self._even if parts.any() else self._even
        return apportion(shares, min(size, remaining))

    def _warn_of_spent_budget(self) -> None:
        outcome = (
            f"The regret is at most {self.certificate.regret_bound:.3g}; "
            f"pass these observations in to go on."
        )
        if is_spoilt_by_loops(self.certificate):
            outcome = LOOPS
        elif self.certificate.approximate:
            outcome += f" That {self.certificate.assumption}."
        warn(
            f"The budget of {self._task.samples:,} samples ran out before the tolerance "
            f"{self._options.tolerance:g} was proved. {outcome}"
        )

    def policy(self) -> Policy:
        is_fresh = self._tests.bound < self._proof.certificate.regret_bound
        return self._tests.proved if is_fresh and self._tests.proved is not None else self._fitted

    def details(self) -> dict[str, float]:
        return {"regret_bound": self.certificate.regret_bound}
