"""Sample where it matters, until a tolerance is proved."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lpmdp._base.arrays import Ints
from lpmdp._base.display import figure
from lpmdp._base.errors import as_number, warn
from lpmdp.data.experience import Batch
from lpmdp.data.observations import mean_costs, unseen_pairs
from lpmdp.exact.optimise import exact_optimum
from lpmdp.inference.advantages import Advantages
from lpmdp.inference.belief import believe
from lpmdp.inference.certificate import (
    LOOPS,
    Certificate,
    Proof,
    is_spoilt_by_loops,
    prove,
    refuse_counted,
    warn_if_doubtful,
)
from lpmdp.inference.focus import Focus, apportion, even_shares, rough_optimum
from lpmdp.inference.fresh import PLANNED_BLOCKS, FreshTest
from lpmdp.inference.intervals import Assumptions
from lpmdp.inference.trend import doubt_from_dates
from lpmdp.learners.protocol import Run, refuse_constraints
from lpmdp.learners.rounds import Round
from lpmdp.learners.task import Task
from lpmdp.model.graph import reachable_pairs, require_way_to_end
from lpmdp.model.mdp import signed
from lpmdp.model.policy import Policy, policy_of
from lpmdp.projection.loops import without_gaining_loops

_GROWTH = 0.25
# The bound of `certify` is looked at again once the samples have grown by so much.
_GROWTH_TO_LOOK = 1.01
_GROWTH_IN_TEST = 1.1
_EVEN_SHARE = 0.05  # a pair with no part in the bound now may have one once others shrink
_FRESH_RISK = 0.5  # the share of the risk that is kept for tests on fresh samples

# Samples of each pair: before a noise that was not stated is judged, before a run on such noise
# stops, and before a stated noise_sd is believed. Ten expose one that is a third of the truth.
_FEWEST_TO_JUDGE_NOISE = 30
_FEWEST_FOR_RARE_EVENTS = 500
_FEWEST_TO_CHECK_NOISE = 10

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
        self._asked = 0  # blocks
        # A block holds every pair, and should have as many samples again to share out.
        self._least_test = 2 * PLANNED_BLOCKS * len(task.mdp.dynamics.live_pairs)
        self._next_look = 0.0
        self.bound = np.inf
        self.proved: Policy | None = None
        if task.memory:
            self._risk_left, self._focused_rounds, self._is_near, self._next_look, self.bound = (
                task.memory["tests"]
            )
            choice = task.memory["proved"]
            self.proved = None if choice is None else policy_of(task.mdp, choice)

    def memory(self) -> dict[str, Any] | None:
        """What outlasts a test. During one, a study is left to repeat its steps instead."""
        if self._test is not None or self._is_preparing:
            return None
        tests = (self._risk_left, self._focused_rounds, self._is_near, self._next_look, self.bound)
        return {"tests": tests, "proved": self.proved and self.proved.choice}

    def next_round(self, fitted: Callable[[], Policy]) -> Ints | None:
        """The next samples towards a test, which if new is of the `fitted` policy, or None."""
        if self._test is None and not self._is_preparing:
            self._consider(fitted())
        if self._is_preparing:
            return self._focused_round()
        # While the last blocks are awaited, the run goes on with its other rounds.
        while self._test is not None and self._asked < _LONGEST_TEST * PLANNED_BLOCKS:
            self._asked += 1
            wanted = self._test.shortfall(self._asked, self._task.taken)
            if wanted.sum() > self._task.remaining:
                self._test = None
            elif wanted.any():
                return wanted
        return None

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
        if not is_due or not self._risk_left or len(unseen_pairs(seen)):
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
        self._asked = 0
        self._next_look = 0.0

    def _focused_round(self) -> Ints:
        task = self._task
        belief = believe(task.observations)
        shares = self._focus.shares(belief, rough_optimum(task.mdp, belief))
        # Samples from an earlier log count for nothing here: they may be far more than we need.
        used = max(task.samples - task.remaining, self._least_test // _FRESH_FOR_EACH)
        self._focused_rounds += 1
        return apportion(shares, min(int(_FOCUSED_GROWTH * used), task.remaining))

    def add(self, batch: Batch, to_beat: float) -> None:
        """Give samples to the test that is under way, if any, and judge it if they end a block."""
        test = self._test
        if test is None or not test.add(batch.pairs, signed(self._task, batch.values)):
            return
        if 2 * test.blocks < PLANNED_BLOCKS:
            return  # too early to be worth a look
        bound = test.bound(min(to_beat, self.bound))
        if bound < self.bound:
            self.bound = bound
            self.proved = self._tested
        # Past its planned length, give it up unless a fall as fast as 1/t² would be in time.
        used = test.blocks / (_LONGEST_TEST * PLANNED_BLOCKS)
        if test.blocks >= PLANNED_BLOCKS and bound * used**2 > self._tolerance:
            self._test = None


@dataclass(frozen=True)
class Adaptive:
    """Sample in rounds, and stop once the regret is proved to be at most `tolerance`.

    Each round adds a quarter to the samples, and shares them out by each pair's part in the bound
    of `certify`. If `value_range` or `noise_sd` is stated, the run also tests its policy on fresh
    samples as soon as that looks likely to succeed, which often takes several times fewer samples.
    The two kinds of proof share the risk, so the confidence holds for whichever comes first.

    With `noise_sd`, it takes ten samples of each pair before it stops, so that they can contradict
    it. With nothing stated it takes 500, and the certificate says how rare an event they may hide.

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
        If an option is out of range. A run refuses constraints, and all that `certify` refuses.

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
        refuse_counted(task.mdp)
        return _Run(self, task)


class _Run:
    def __init__(self, options: Adaptive, task: Task):
        mdp = task.mdp
        self._task = task
        self._options = options
        stated = Assumptions(options.confidence, options.value_range, options.noise_sd)
        fresh_risk = 0.0 if stated.approximate else _FRESH_RISK * (1 - options.confidence)
        self._tests = FreshTests(task, stated, options.tolerance, fresh_risk)
        self._assumptions = replace(stated, confidence=options.confidence + fresh_risk)
        if mdp.discount == 1:
            require_way_to_end(mdp)
        self._even = even_shares(mdp)
        self._matters = reachable_pairs(mdp) & (self._even > 0)
        self._fewest_to_go_on = _FEWEST_TO_JUDGE_NOISE if stated.approximate else 1
        self._fewest_to_stop = _FEWEST_FOR_RARE_EVENTS if stated.approximate else 0
        if options.noise_sd is not None:
            self._fewest_to_go_on = self._fewest_to_stop = _FEWEST_TO_CHECK_NOISE
        self._round = Round(task.memory.get("round", np.zeros(0, dtype=np.int64)))
        self._round_ends: int = task.memory.get("round_ends", 0)  # samples in all
        self._latest: tuple[Policy, Proof] | None = None
        # Reading `certificate` never changes this.
        self._looked: Certificate = task.memory.get("looked") or self._fit()[1].certificate

    def memory(self) -> dict[str, Any] | None:
        own = {"round": self._round._left, "round_ends": self._round_ends}
        tests = self._tests.memory()
        return tests and {**tests, **own, "looked": self._looked}

    @property
    def _samples(self) -> int:
        return int(self._task.observations.tally.count.sum())

    def _fit(self) -> tuple[Policy, Proof]:
        """The best policy for all the samples so far, and its proof as `certify` would give it."""
        if self._latest is None or self._latest[1].certificate.samples != self._samples:
            mdp = self._task.mdp
            seen = self._task.observations
            costs = without_gaining_loops(mdp, mean_costs(seen))
            policy = policy_of(mdp, exact_optimum(mdp, costs).choice)
            slack = doubt_from_dates(seen)
            self._latest = policy, prove(mdp, policy, seen, self._assumptions, slack)
        return self._latest

    @property
    def _fewest(self) -> int:
        return int(self._task.observations.tally.count[self._matters].min(initial=self._samples))

    @property
    def _is_within_tolerance(self) -> bool:
        return min(self._looked.regret_bound, self._tests.bound) <= self._options.tolerance

    @property
    def _is_done(self) -> bool:
        return self._is_within_tolerance and self._fewest >= self._fewest_to_stop

    @property
    def certificate(self) -> Certificate:
        """The better of the two proofs. Both hold at all times, so neither goes stale."""
        certificate = self._fit()[1].certificate
        return replace(
            certificate,
            regret_bound=min(certificate.regret_bound, self._tests.bound),
            confidence=self._options.confidence,
            fewest=self._fewest if certificate.approximate else 0,
        )

    def policy(self) -> Policy:
        fitted, proof = self._fit()
        is_fresh = self._tests.bound < proof.certificate.regret_bound
        return self._tests.proved if is_fresh and self._tests.proved is not None else fitted

    def details(self) -> dict[str, float]:
        return {"regret_bound": self.certificate.regret_bound}

    def propose(self, n: int) -> Ints:
        if self._is_done:
            return np.zeros(0, dtype=np.int64)
        taken = self._task.taken
        fewest = (self._even > 0) * self._fewest_to_go_on
        if self._is_within_tolerance:
            fewest = self._matters * self._fewest_to_stop
        if (taken < fewest).any():
            return Round(np.maximum(fewest - taken, 0)).take(n)
        # Samples that nobody asked for can overtake a round.
        if self._round.is_over or self._samples >= self._round_ends:
            counts = self._next_round(int(taken.sum()))
            self._round = Round(counts)
            self._round_ends = int(taken.sum() + counts.sum())
        return self._round.take(n)

    def _next_round(self, taken: int) -> Ints:
        for_test = self._tests.next_round(lambda: self._fit()[0])
        if for_test is not None:
            return for_test
        size = max(int(_GROWTH * taken), int(np.count_nonzero(self._even)))
        parts = self._fit()[1].parts()
        shares = parts / parts.sum() + _EVEN_SHARE * self._even if parts.any() else self._even
        return apportion(shares, min(size, self._task.remaining))

    def update(self, batch: Batch) -> bool:
        is_spent = not self._task.remaining
        self._assumptions.check(self._task.observations)
        self._tests.add(batch, to_beat=self._looked.regret_bound)
        growth = _GROWTH_IN_TEST if self._tests.is_drawing else _GROWTH_TO_LOOK
        if is_spent or self._is_within_tolerance or self._samples > growth * self._looked.samples:
            self._looked = self._fit()[1].certificate
        if is_spent and not self._is_done:
            self._warn_of_spent_budget()
        if is_spent or self._is_done:
            warn_if_doubtful(self.certificate)
        return self._is_done

    def _warn_of_spent_budget(self) -> None:
        certificate = self.certificate
        outcome = (
            f"The regret is at most {figure(certificate.regret_bound, 3)}; "
            f"pass these observations in to go on."
        )
        if is_spoilt_by_loops(certificate):
            outcome = LOOPS
        elif certificate.approximate:
            outcome += f" That {certificate.assumption}."
        goal = f"the tolerance {figure(self._options.tolerance)} was proved"
        if self._is_within_tolerance:
            goal = f"each pair had the {self._fewest_to_stop} that are needed to check its noise"
        warn(f"The budget of {self._task.samples:,} samples ran out before {goal}. {outcome}")
