"""The methods for the discounted and the total cost, and the automatic choice among them."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.errors import ModelError
from lpmdp._base.tolerances import NEGLIGIBLE, SIX_DIGITS
from lpmdp.exact.bellman import Estimate, Sweep
from lpmdp.exact.chain import Chain
from lpmdp.exact.ordered import FEW_SWEEPS, Effort
from lpmdp.exact.policy_iteration import EndlessGain, Evaluated, PolicyIteration
from lpmdp.exact.proof import prove, swept_errors
from lpmdp.exact.reduction import Reduction, with_way_out
from lpmdp.exact.sweeps import RelaxedRounds, policy_sweeps, value_sweeps
from lpmdp.linalg.programs import Program
from lpmdp.linalg.simplex import Status
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.graph import (
    OTHER_CRITERIA,
    Graph,
    endless_pairs,
    is_bounded,
    reachable_pairs,
    require_live_start,
)
from lpmdp.model.mdp import MDP

METHODS = ("auto", "value-iteration", "policy-iteration", "modified-policy-iteration", "lp")

_FAR_GOAL = 10  # with the end fewer steps away than this, the order of a sweep hardly matters
# In multiply-adds: what a call from Python costs, and what setting up a cleverer method does.
_CALL = 10_000
_SET_UP = 350_000
_WELL_MIXED = 0.8  # if each sweep leaves more of the change than this, extrapolation pays
_MOST_QUICK_ROUNDS = 25  # with more, news is crossing the model one step a round


class NoOptimum(ModelError):
    """At discount 1, these costs reward looping for ever."""


def cost_scale(costs: Floats) -> float:
    """The size of the costs that matter: penalties do not set it, even if most pairs have one."""
    sample = costs[:: 1 + len(costs) // 1000]
    sizes = np.abs(sample if sample.any() else costs)
    sizes = np.sort(sizes[sizes > 0])
    return float(min(sizes[-1], 1000 * sizes[len(sizes) // 10])) if len(sizes) else 0.0


class Search:
    """One run of one method: it holds the budget of iterations that the method's stages share.

    It stops at an error of `target`. If rounding error stops it first, with a bound above
    `acceptable`, it goes on with slower arithmetic that loses fewer digits. By default that is six
    digits of the costs.
    """

    DEFAULT_CAP = 1_000_000

    def __init__(
        self,
        dynamics: Dynamics,
        costs: Floats,
        target: float = 0.0,
        cap: int | None = None,
        acceptable: float | None = None,
        handover: float = 0.0,
    ):
        self.dynamics = dynamics
        self.costs = costs
        self.target = target
        self.cap = self.DEFAULT_CAP if cap is None else cap
        self.iterations = 0
        self.iterates: list[Floats] | None = None
        self._acceptable = acceptable
        self._handover = handover

    def run(self, method: str = "auto", guess: Floats | None = None) -> Estimate:
        """`guess` is the values of a like problem. Dead ends get an infinite value."""
        if self.dynamics.discount < 1:
            self._iteration = PolicyIteration(Graph(self.dynamics), self.costs)
            return self._discounted(method, guess)
        reduction = Reduction(self.dynamics, self.costs)
        if reduction.graph is None:
            return reduction.lifted(Estimate(np.empty(0), np.empty(0, dtype=np.int64), 0.0, 0.0))
        self._iteration = PolicyIteration(reduction.graph, reduction.costs)
        try:
            found = self._undiscounted(method, None if guess is None else reduction.lowered(guess))
        except EndlessGain as loop:
            raise EndlessGain(reduction.given_pair(loop.pair)) from None
        if self.iterates is not None:
            self.iterates = [reduction.lifted_values(values) for values in self.iterates]
        return reduction.lifted(found)

    @property
    def _left(self) -> int:
        return self.cap - self.iterations

    def _is_over(self, estimate: Estimate) -> bool:
        return estimate.meets(self.target) or self._left <= 0

    def _accepts(self, bound: float) -> bool:
        if bound <= self.target:
            return True
        if self._acceptable is None:
            return bound <= SIX_DIGITS * cost_scale(self.costs)
        return bound <= self._acceptable

    def _discounted(self, method: str, guess: Floats | None) -> Estimate:
        values = np.zeros(self.dynamics.n_states) if guess is None else guess
        if method == "auto":
            found = self._until_over(self._automatic(values))
        elif method == "lp":
            found = self._linear_program()
        elif method == "policy-iteration":
            greedy = Chain.of(self.dynamics, self.dynamics.argmin(self.costs))
            found = self._until_over(self._evaluated_sweeps(greedy))
        else:
            found = self._until_over(self._sweeps(method, values))
        if self._left <= 0 or self._accepts(found.bound):
            return found
        proved = self._proved_rounds(found.choice, counted=False)
        return proved if proved.bound < found.bound else found

    def _sweeps(self, method: str, values: Floats) -> Iterator[Sweep]:
        if self.iterates is not None:
            self.iterates.append(values)
        sweeps = value_sweeps if method == "value-iteration" else policy_sweeps
        for sweep in sweeps(self._iteration.bellman, values):
            if self.iterates is not None:
                self.iterates.append(sweep.values)
            yield sweep

    def _until_over(self, sweeps: Iterator[Sweep]) -> Estimate:
        for sweep in sweeps:
            self.iterations += 1
            estimate = self._iteration.bellman.estimate(sweep)
            if self._is_over(estimate):
                break
        return estimate

    def _automatic(self, values: Floats) -> Iterator[Sweep]:
        """Full sweeps from ever costlier methods. Each goes on for as long as it gains fast."""
        bellman = self._iteration.bellman
        # Plain sweeps go on until they have cost as much as setting up anything cleverer.
        for sweep in islice(value_sweeps(bellman, values), _SET_UP // (bellman.work + _CALL)):
            values = sweep.values
            yield sweep
        values = yield from policy_sweeps(bellman, values, slowest=_WELL_MIXED)

        rounds = RelaxedRounds(bellman, values, self._enough)
        yield rounds.sweep
        for _ in range(0 if self._has_far_goal else _MOST_QUICK_ROUNDS):
            is_quick = rounds.advance(2 * FEW_SWEEPS)
            yield rounds.sweep
            if not is_quick:
                break

        swept = self._sweep_in_order(rounds.sweep)
        if swept is not None:
            rounds.restart(swept)
            yield rounds.sweep
        chain = Chain.of(self.dynamics, rounds.sweep.choice)
        if not chain.system.is_thin:
            # Elimination would take several rounds, each of which costs a few times √n sweeps.
            side = int(np.sqrt(self.dynamics.n_states))
            slow_rounds = 0
            while rounds.spent < 25 * side and slow_rounds < 4:
                slow_rounds = 0 if rounds.advance(side + 2 * FEW_SWEEPS) else slow_rounds + 1
                yield rounds.sweep
            chain = Chain.of(self.dynamics, rounds.sweep.choice)
        # A caller that goes on with linear solves of its own gains nothing from our last ones.
        self.target = max(self.target, self._handover)
        yield from self._evaluated_sweeps(chain, hasty=True, guess=rounds.sweep.values)

    @property
    def _has_far_goal(self) -> bool:
        return _FAR_GOAL <= self._iteration.ordered.reach < np.inf

    def _sweep_in_order(self, sweep: Sweep) -> Floats | None:
        """Better values, if the model has a far goal or falls into many components."""
        ordered = self._iteration.ordered
        if self._has_far_goal:
            values = self._pessimistic()
            reach = ordered.reach
        elif 2 * ordered.largest_component <= self.dynamics.n_states:
            values = sweep.values
            reach = 0.0
        else:
            return None
        effort = Effort(reach, self._enough, most=self._left - 1)
        swept = ordered.run(self.costs, values, sweep.choice, effort)
        self.iterations += swept.sweeps
        return swept.values

    def _pessimistic(self) -> Floats:
        """Values that are too high, or at discount 1 are likely to be."""
        iteration = self._iteration
        discount = self.dynamics.discount
        steps = 1 / (1 - discount) if discount < 1 else 2 * iteration.ordered.reach + 1
        return np.full(iteration.dynamics.n_states, steps * max(iteration.costs.max(), 0.0))

    @property
    def _enough(self) -> float:
        """A residual that is small enough for the target, if there is a discount."""
        return self.target * (1 - self.dynamics.discount) / 2

    def _evaluated_sweeps(
        self, chain: Chain, hasty: bool = False, guess: Floats | None = None
    ) -> Iterator[Sweep]:
        return (sweep for _, sweep in self._iteration.rounds(chain, hasty, guess))

    def _proved_rounds(self, choice: Ints, hasty: bool = True, counted: bool = True) -> Estimate:
        """Policy iteration, and a proof. If that finds a policy that may be better, try it too."""
        best: Estimate | None = None
        least_excess = np.inf
        while True:
            policy, finished = self._last_round(choice, hasty, counted)
            if not finished:
                return best or Estimate(policy.values, policy.chain.pairs, np.inf, 0.0)
            proof = prove(self._iteration, policy)
            allowed = self.target + 100 * proof.rounding + NEGLIGIBLE * np.abs(proof.values)
            excess = float(np.max(proof.errors - allowed))
            if best is not None and not excess < least_excess / 2:
                return best
            bound = float(proof.errors.max())
            floor = float(proof.rounding.max())
            best = Estimate(proof.values, policy.chain.pairs, bound, floor, proof.errors)
            if excess <= 0 or np.array_equal(proof.rival, policy.chain.pairs):
                return best
            least_excess = excess
            choice = proof.rival

    def _last_round(self, choice: Ints, hasty: bool, counted: bool) -> tuple[Evaluated, bool]:
        """The last policy, and whether it is last because no action improves on it."""
        last = None
        for policy, _ in self._iteration.rounds(Chain.of(self._iteration.dynamics, choice), hasty):
            if counted and last is not None and self._left <= 0:
                return last, False
            self.iterations += counted
            last = policy
        return policy, True

    def _undiscounted(self, method: str, guess: Floats | None) -> Estimate:
        """A small residual proves nothing at discount 1, so every method ends with a proof."""
        iteration = self._iteration
        if method == "lp":
            return self._linear_program()
        if method == "auto":
            return self._automatic_undiscounted(guess)
        choice = iteration.graph.choice_towards(iteration.graph.steps_to_end)
        if method == "policy-iteration":
            return self._proved_rounds(choice, hasty=False)

        dynamics = iteration.dynamics
        endless = endless_pairs(dynamics)
        values = np.zeros(dynamics.n_states)
        if endless.any():
            # Sweeps from the value of a policy that ends descend to the best policy that ends.
            # From 0 they could settle on waiting for ever.
            values = Chain.of(dynamics, choice).values(iteration.costs)
        if (iteration.costs[endless] < 0).any():
            self._proved_rounds(choice, counted=False)  # sweeps never notice a loop that gains
        for sweep in self._sweeps(method, values):
            self.iterations += 1
            settled = sweep.residual <= max(self.target, 2 * sweep.rounding)
            if settled or self._left <= 0:
                break
        choice = iteration.greedy_ending_choice(sweep.values, 4 * sweep.rounding)
        if settled:
            return self._proved_rounds(choice, counted=False)
        return Estimate(sweep.values, choice, _unfinished_bound(dynamics, sweep), 0.0)

    def _automatic_undiscounted(self, guess: Floats | None) -> Estimate:
        """Sweep the components in order. If any is too slow for that, evaluate policies."""
        iteration = self._iteration
        dynamics = iteration.dynamics
        values = guess if guess is not None and np.isfinite(guess).all() else self._pessimistic()
        effort = Effort(iteration.ordered.reach)
        swept = iteration.ordered.run(iteration.costs, values, dynamics.first_pair[:-1], effort)
        self.iterations += 1
        errors = swept_errors(iteration, swept.values, swept.choice) if swept.settled else None
        if errors is not None and self._accepts(errors.max()):
            bound = float(errors.max())
            return Estimate(swept.values, swept.choice, bound, bound, errors)
        return self._proved_rounds(
            iteration.graph.ending_choice(dynamics.indicator(swept.choice) > 0)
        )

    def _linear_program(self) -> Estimate:
        """HiGHS finds the vertex; evaluating it gives values free of HiGHS's tolerances."""
        iteration = self._iteration
        dynamics = iteration.dynamics
        program = Program(iteration.costs, dynamics.flow_columns().T, np.ones(dynamics.n_states))
        result = program.solve_with_highs(None if self.cap == self.DEFAULT_CAP else self.cap)
        # If the LP is unbounded, policy iteration names the loop.
        choice = dynamics.argmin(-result.x if result.status is Status.SOLVED else iteration.costs)
        cap = self.cap
        self.cap = 1 if result.status is Status.CAPPED else self.DEFAULT_CAP
        if dynamics.discount < 1:
            found = self._until_over(self._evaluated_sweeps(Chain.of(dynamics, choice)))
        else:
            choice = iteration.graph.ending_choice(dynamics.indicator(choice) > 0)
            found = self._proved_rounds(choice)
        self.cap = cap
        self.iterations = result.iterations
        return found


def _unfinished_bound(dynamics: Dynamics, sweep: Sweep) -> float:
    """At discount 1 a residual adds up over at most the longest expected episode."""
    if not is_bounded(dynamics):
        return np.inf
    steps = Search(dynamics, -np.ones(dynamics.n_pairs)).run()
    return float((steps.bound - steps.values.min()) * (sweep.residual + sweep.rounding))


def run_search(
    mdp: MDP, search: Search, method: str = "auto", guess: Floats | None = None
) -> Estimate:
    """Run a search, with what is wrong at discount 1 said in the model's own labels."""
    try:
        found = search.run(method, guess)
        if mdp.discount == 1 and np.isinf(found.values).any():
            require_live_start(mdp, np.isinf(found.values))
            _refuse_gain_in_dead_ends(mdp, search.costs, found.values)
    except EndlessGain as loop:
        raise NoOptimum(
            f"With discount 1 there is no best policy: a loop through "
            f"{mdp.space.name_pairs([loop.pair])} gains for ever. {OTHER_CRITERIA}"
        ) from None
    return found


def _refuse_gain_in_dead_ends(mdp: MDP, costs: Floats, values: Floats) -> None:
    """To avoid a dead end in which one could gain for ever would not be the best policy."""
    dynamics = mdp.dynamics
    dead = dynamics.spread(np.isinf(values))
    if not (costs[dead] < 0).any():
        return
    stoppable, given = with_way_out(dynamics, np.flatnonzero(dead & reachable_pairs(mdp)))
    try:
        Search(stoppable, np.append(costs, 0.0)[given]).run()
    except EndlessGain as loop:
        raise EndlessGain(int(given[loop.pair])) from None


def exact_optimum(
    mdp: MDP, costs: Floats, *, guess: Floats | None = None, target: float = 0.0
) -> Estimate:
    """The optimum for these costs, within `target` or as exact as arithmetic allows.

    `guess` is the values of a like problem, in costs.
    """
    return run_search(mdp, Search(mdp.dynamics, costs, target), guess=guess)
