"""A bound on each state's error that holds at any discount, with rounding error included.

A residual says little by itself, since it adds up over an episode, and a policy that is better by
less than rounding error at each step may have episodes of 10¹² steps. So the bound is the answer to
a second problem: with the advantages as costs, each lowered by its possible error, how much could
any policy gain? A vector l ≤ 0 with l ≤ those costs + βPl at every pair is a proof that no policy
that ends gains more than -l. It is found by policy iteration, and then checked.
"""

from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.tolerances import EPSILON, NEGLIGIBLE, TINY
from lpmdp.exact.advantages import advantages
from lpmdp.exact.bellman import Estimate, Sweep
from lpmdp.exact.chain import Chain
from lpmdp.exact.ordered import Effort, Swept
from lpmdp.exact.policy_iteration import Evaluated, policy_iteration, switch
from lpmdp.exact.run import Run

_MOST_ROUNDS = 100
_MOST_MARGINS = 4  # tries for one policy; more are needed only if episodes outlast 1 / EPSILON


class _Proof(NamedTuple):
    values: Floats  # the policy's, refined
    errors: Floats  # from these to the optimum, and to the policy's true values
    rounding: Floats  # what the errors would be if no other policy came close
    rival: Ints  # the policy that might gain the most


def proved_optimum(run: Run, choice: Ints, hasty: bool = True, counted: bool = True) -> Estimate:
    """Policy iteration, and a proof. If that finds a policy that may be better, try it too.

    Unless `counted`, its rounds only finish another method's work, and the run's cap is ignored.
    """

    def is_capped(sweep: Sweep) -> bool:
        run.iterations += counted
        return counted and run.left <= 0

    best: Estimate | None = None
    least_excess = np.inf
    while True:
        policy, is_stable = policy_iteration(run, Chain.of(run.dynamics, choice), is_capped, hasty)
        if not is_stable:
            return best or Estimate(policy.values, policy.chain.pairs, np.inf)
        proof = _prove(run, policy)
        allowed = run.target + 100 * proof.rounding + NEGLIGIBLE * np.abs(proof.values)
        excess = float(np.max(proof.errors - allowed))
        if best is not None and not excess < least_excess / 2:
            return best
        best = Estimate(proof.values, policy.chain.pairs, float(proof.errors.max()), proof.errors)
        if excess <= 0 or np.array_equal(proof.rival, policy.chain.pairs):
            return best
        least_excess = excess
        choice = proof.rival


def _prove(run: Run, policy: Evaluated) -> _Proof:
    """Refine a policy's values, and bound their distance from the optimum."""
    dynamics = run.dynamics
    choice = policy.chain.pairs
    system = policy.chain.system
    rough = advantages(dynamics, run.costs, policy.values)
    correction = system.solve(rough.gap[choice])
    fine = advantages(dynamics, rough.gap, correction)
    noise = rough.noise + fine.noise
    # The policy's own residuals count in both directions, so that the bound covers its values too.
    worst = fine.gap - noise
    worst[choice] = -np.abs(fine.gap[choice]) - noise[choice]

    own = system.solve(worst[choice])
    gains, rival = _greatest_gains(run, worst, noise, policy._replace(values=own))
    values = policy.values + correction
    last_digit = EPSILON * np.abs(values)
    return _Proof(values, np.abs(gains) + last_digit, np.abs(own) + last_digit, rival)


def _greatest_gains(
    run: Run, worst: Floats, noise: Floats, policy: Evaluated
) -> tuple[Floats, Ints]:
    """l, or infinities if none was found, and the last policy tried.

    The search lowers the costs by a further margin. That lets it stop short of its optimum, and
    lets the check pass in spite of its own rounding.
    """
    dynamics = run.dynamics
    chain, gains = policy
    choice = chain.pairs
    margin = noise + TINY
    solved_for = worst[choice]
    tries = 0
    for _ in range(_MOST_ROUNDS):
        check = advantages(dynamics, worst, gains)
        failing = ~(check.gap >= check.noise)
        if not failing.any():
            return gains, choice
        needed = 4 * check.blur + 2 * check.noise
        if not chain.system.is_exact:
            needed += 2 * np.abs(check.gap[choice] - (worst[choice] - solved_for)).max()
        margin = np.where(margin < needed, 2 * needed, margin)
        lowered = worst - margin

        tries += 1
        if tries > _MOST_MARGINS or not np.isfinite(needed).all():
            break
        own_failure = failing[choice].any()
        failing[choice] = False
        rivals = np.flatnonzero(failing)
        if len(rivals):
            better = choice.copy()
            best_last = rivals[np.argsort(-check.gap[rivals])]
            better[dynamics.pair_states[best_last]] = best_last
            chain = switch(run, lowered, Evaluated(chain, gains), better)
            if not np.array_equal(chain.pairs, choice):
                tries = 0
            elif not own_failure:
                return gains, choice  # all that fails would close a loop that gains nothing
            choice = chain.pairs
        solved_for = lowered[choice]
        gains = chain.system.solve(solved_for, guess=gains)
    return np.full(len(gains), np.inf), choice


def swept_errors(run: Run, settled: Swept, effort: Effort) -> Floats | None:
    """The same bound by sweeps alone, for values on which sweeps have settled. None if they fail.

    One margin serves all pairs, so it is quick to find, but the largest values set its size.
    """
    dynamics = run.dynamics
    values, choice = settled.values, settled.choice
    found = advantages(dynamics, run.costs, values)
    worst = found.gap - found.noise
    own = -np.abs(found.gap[choice]) - found.noise[choice] - TINY
    worst[choice] = own  # below 0, so that passing the check also proves that the policy ends
    margin = -2 * float(own.min())
    effort = effort._replace(enough=margin / 2)
    swept = run.ordered.run(worst - margin, np.zeros(len(values)), choice, effort, afresh=True)
    if not swept.settled:
        return None
    check = advantages(dynamics, worst, swept.values)
    return -swept.values if (check.gap >= check.noise).all() else None
