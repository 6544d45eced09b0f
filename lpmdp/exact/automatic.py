"""The method "auto": ever costlier stages, each of which goes on for as long as it gains fast."""

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.tolerances import SIX_DIGITS
from lpmdp.exact.bellman import Estimate
from lpmdp.exact.chain import Chain
from lpmdp.exact.dense import dense_policy_iteration, is_small
from lpmdp.exact.induction import backward_induction
from lpmdp.exact.ordered import FEW_SWEEPS, Effort
from lpmdp.exact.policy_iteration import policy_iteration
from lpmdp.exact.proof import proved_optimum, swept_errors
from lpmdp.exact.relaxation import Relaxation
from lpmdp.exact.run import Run
from lpmdp.exact.value_iteration import modified_policy_iteration, value_iteration

_FAR_GOAL = 10  # with the end fewer steps away than this, the order of a sweep hardly matters
# In multiply-adds: what a call from Python costs, and what setting up a cleverer method does.
_CALL = 10_000
_SET_UP = 350_000
_WELL_MIXED = 0.8  # if each sweep leaves more of the change than this, extrapolation pays
_MOST_QUICK_ROUNDS = 25  # with more, news is crossing the model one step a round


def discounted_stages(run: Run, values: Floats, handover: float) -> None:
    """Go on until the run is over. The last stage, policy iteration, stops at `handover` too."""
    if is_small(run.dynamics):
        dense_policy_iteration(run, values)
        return

    # Plain sweeps go on until they have cost as much as setting up anything cleverer.
    values = value_iteration(run, values, most=_SET_UP // (run.bellman.work + _CALL))
    if not run.is_over:
        values = modified_policy_iteration(run, values, slowest=_WELL_MIXED)
    if run.is_over:
        return

    rounds = RelaxedRounds(run, values)
    if not run.is_over and not _has_far_goal(run):
        _quick_rounds(run, rounds)
    if not run.is_over:
        _sweeps_in_order(run, rounds)
    if run.is_over:
        return

    chain = Chain.of(run.dynamics, run.sweep.choice)
    if not chain.system.is_thin:
        _long_rounds(run, rounds)
        chain = Chain.of(run.dynamics, run.sweep.choice)
    if not run.is_over:
        # A caller that goes on with linear solves of its own gains nothing from our last ones.
        run.target = max(run.target, handover)
        policy_iteration(run, chain, run.stops_at, hasty=True, guess=run.sweep.values)


def by_induction(run: Run) -> Estimate | None:
    """The first stage at discount 1. It fails wherever a `Reduction` is needed."""
    found = backward_induction(run.graph, run.costs)
    if found is None:
        return None
    run.iterations += 1
    return found if run.accepts(found.bound) else proved_optimum(run, found.choice)


def undiscounted_stages(run: Run, guess: Floats | None) -> Estimate:
    """Sweep the components in order. If any is too slow for that, evaluate policies."""
    dynamics = run.dynamics
    run.iterations += 1
    values = guess if guess is not None and np.isfinite(guess).all() else _pessimistic(run)
    effort = Effort(run.ordered.reach, spare=_SET_UP // (dynamics.transitions.nnz + len(run.costs)))
    swept = run.ordered.run(
        run.costs, values, dynamics.first_pair[:-1], effort, values is not guess
    )
    errors = swept_errors(run, swept, effort) if swept.settled else None
    if errors is not None and run.accepts(errors.max()):
        return Estimate(swept.values, swept.choice, float(errors.max()), errors)
    return proved_optimum(run, run.graph.ending_choice(dynamics.indicator(swept.choice) > 0))


class RelaxedRounds:
    """Modified policy iteration whose evaluations are extrapolated Gauss-Seidel sweeps."""

    def __init__(self, run: Run, values: Floats):
        self._run = run
        self._relaxation: Relaxation | None = None
        self._evaluated: Ints | None = None
        self.spent = 0  # the sweeps of single policies so far
        self.restart(values)

    def restart(self, values: Floats) -> None:
        """Make a full sweep from these values."""
        self._values = values
        self._run.stops_at(self._run.bellman.improve(values))

    def advance(self, most: int) -> bool:
        """Evaluate in at most `most` sweeps, and improve. Returns whether they were enough."""
        run = self._run
        bellman = run.bellman
        choice = run.sweep.choice
        changed = len(choice)
        if self._relaxation is None:
            self._relaxation = Relaxation(bellman.rows, bellman.room, run.dynamics.discount, choice)
        else:
            changed = int(np.count_nonzero(choice != self._evaluated))
            self._relaxation.choose(choice, changed)
        self._evaluated = choice
        # The fewer actions still change, the more an accurate evaluation is worth.
        size = run.sweep.residual
        final = max(SIX_DIGITS, max(run.enough, run.sweep.rounding) / size / 10)
        moved = 3 * changed / len(choice)
        shrink = max(final, min(0.2, moved, 100 * moved**2))
        residual = run.sweep.values - self._values
        residual /= size
        correction, sweeps, reached = self._relaxation.relax(residual, shrink, most)
        self.spent += sweeps
        correction *= size
        correction += self._values
        self.restart(correction)
        return reached or run.sweep.residual < size / 10


def _quick_rounds(run: Run, rounds: RelaxedRounds) -> None:
    """Go on while a few sweeps are enough for each evaluation."""
    for _ in range(_MOST_QUICK_ROUNDS):
        if not rounds.advance(2 * FEW_SWEEPS) or run.is_over:
            return


def _sweeps_in_order(run: Run, rounds: RelaxedRounds) -> None:
    """Value iteration in place, if the model has a far goal or falls into many components."""
    if _has_far_goal(run):
        values, reach = _pessimistic(run), run.ordered.reach
    elif 2 * run.ordered.largest_component <= run.dynamics.n_states:
        values, reach = run.sweep.values, 0.0
    else:
        return
    effort = Effort(reach, run.enough, most=run.left - 1)
    swept = run.ordered.run(run.costs, values, run.sweep.choice, effort, afresh=True)
    run.iterations += swept.sweeps
    rounds.restart(swept.values)


def _long_rounds(run: Run, rounds: RelaxedRounds) -> None:
    """Elimination would take several rounds, each of which costs a few times √n sweeps."""
    side = int(np.sqrt(run.dynamics.n_states))
    slow_rounds = 0
    while rounds.spent < 25 * side and slow_rounds < 4 and not run.is_over:
        slow_rounds = 0 if rounds.advance(side + 2 * FEW_SWEEPS) else slow_rounds + 1


def _has_far_goal(run: Run) -> bool:
    return _FAR_GOAL <= run.ordered.reach < np.inf


def _pessimistic(run: Run) -> Floats:
    """Values that are too high, or at discount 1 are likely to be."""
    discount = run.dynamics.discount
    steps = 1 / (1 - discount) if discount < 1 else 2 * run.ordered.reach + 1
    return np.full(run.dynamics.n_states, steps * max(run.costs.max(), 0.0))
