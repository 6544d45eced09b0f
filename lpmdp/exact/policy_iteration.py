"""Policy iteration: evaluate a policy, improve it, and stop when no action improves.

At discount 1 it starts from a policy that ends, and every policy that it tries ends too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lpmdp._base.arrays import Floats, Ints, first
from lpmdp.exact.bellman import Sweep
from lpmdp.exact.chain import Chain
from lpmdp.exact.ordered import FEW_SWEEPS, Effort
from lpmdp.exact.run import Run


class EndlessGain(Exception):
    """At discount 1, some policy gains for ever by looping through this pair."""

    def __init__(self, pair: int):
        self.pair = pair


class Evaluated(NamedTuple):
    chain: Chain
    values: Floats


def policy_iteration(
    run: Run,
    chain: Chain,
    stops_at: Callable[[Sweep], bool],
    hasty: bool = False,
    guess: Floats | None = None,
) -> tuple[Evaluated, bool]:
    """From a deterministic policy's chain, the last policy and whether nothing improves on it.

    `stops_at` sees each round's sweep. If `hasty`, sweeps look ahead between evaluations, which
    saves most of them.
    """
    previous: Floats | None = None
    while True:
        # Evaluate: solve v = c + βPv.
        policy = Evaluated(chain, chain.values(run.costs, guess))

        # Improve. Ties keep their action, and the total must fall: either guard stops a cycle.
        sweep = run.bellman.improve(policy.values)
        better = sweep.values < policy.values - 4 * sweep.rounding
        better &= sweep.choice != chain.pairs
        fell = previous is None or (policy.values - previous).sum() < 0
        is_stable = not (better.any() and fell)
        if stops_at(sweep) or is_stable:
            return policy, is_stable

        previous, guess = policy.values, sweep.values
        chain = switch(run, run.costs, policy, np.where(better, sweep.choice, chain.pairs), hasty)


def switch(run: Run, costs: Floats, policy: Evaluated, improved: Ints, hasty: bool = True) -> Chain:
    """The next policy: `improved`, or if `hasty` what sweeps from there find."""
    system = policy.chain.system
    # Another policy can fill in where this one did not, so only "iterate" is carried over.
    iterate = system.iterate or None
    if hasty and not iterate:
        effort = Effort(0.0, most=FEW_SWEEPS)
        if not system.is_thin:  # evaluating is dear, so more sweeps pay
            effort = Effort(run.ordered.reach if run.ordered.reach < np.inf else 0.0)
        ahead = run.ordered.run(costs, policy.values, improved, effort).choice
        chain = Chain.of(run.dynamics, ahead)
        if chain.is_finite and not np.array_equal(ahead, policy.chain.pairs):
            return chain
    return _still_ending(run, policy.chain.pairs, improved, iterate)


def _still_ending(run: Run, old: Ints, new: Ints, iterate: bool | None) -> Chain:
    """An improvement closes a loop only if the loop gains; undo those that rounding closed."""
    while True:
        chain = Chain.of(run.dynamics, new, iterate)
        if chain.is_finite:
            return chain
        looping = chain.classes >= 0
        falling = chain.loop_signs(run.costs) < 0
        gaining = first(falling & (run.costs[new] < 0))
        if gaining is not None:
            raise EndlessGain(int(new[gaining]))
        new = np.where(looping, old, new)
