"""The optimum of the discounted or the total cost: each method, from its start to its bound."""

from dataclasses import dataclass, field, replace

import numpy as np

from lpmdp._base.arrays import Floats, Ints
from lpmdp._base.errors import ModelError
from lpmdp.exact.automatic import by_induction, discounted_stages, undiscounted_stages
from lpmdp.exact.bellman import Estimate, Sweep, estimate
from lpmdp.exact.chain import Chain
from lpmdp.exact.policy_iteration import EndlessGain, policy_iteration
from lpmdp.exact.proof import proved_optimum
from lpmdp.exact.reduction import Reduction, with_way_out
from lpmdp.exact.run import DEFAULT_CAP, Run
from lpmdp.exact.value_iteration import modified_policy_iteration, value_iteration
from lpmdp.linalg.programs import Program
from lpmdp.linalg.simplex import Status
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.graph import (
    OTHER_CRITERIA,
    Graph,
    endless_pairs,
    is_bounded,
    reachable_pairs,
    remembered,
    require_live_start,
)
from lpmdp.model.mdp import MDP

METHODS = ("auto", "value-iteration", "policy-iteration", "modified-policy-iteration", "lp")


class NoOptimum(ModelError):
    """At discount 1, these costs reward looping for ever."""


@dataclass
class Search:
    """Analyses the graph, runs a method on the problem that is left, and lifts the answer back.

    `target`, `cap` and `acceptable` are as for `Run`, and `handover` as for `discounted_stages`.
    """

    dynamics: Dynamics
    costs: Floats
    target: float = 0.0
    cap: int = DEFAULT_CAP
    acceptable: float | None = None
    handover: float = 0.0
    iterates: list[Floats] | None = None  # gets the values before the first sweep and after each
    iterations: int = field(default=0, init=False)

    def run(self, method: str = "auto", guess: Floats | None = None) -> Estimate:
        """`guess` is the values of a like problem. Dead ends get an infinite value."""
        graph = remembered(Graph, self.dynamics)
        settings = (self.target, self.cap, self.acceptable, self.iterates)
        run = Run(graph, self.costs, *settings)
        found = None
        if self.dynamics.discount < 1:
            found = _discounted(run, method, guess, self.handover)
        elif method == "auto":
            found = by_induction(run)
        if found is not None:
            self.iterations = run.iterations
            return found

        reduction = Reduction(graph, self.costs)
        if reduction.graph is None:
            return reduction.lifted(Estimate(np.empty(0), np.empty(0, dtype=np.int64), 0.0))
        run = Run(reduction.graph, reduction.costs, *settings)
        try:
            if method == "auto" and reduction.graph is not graph:
                found = by_induction(run)
            lowered = None if guess is None else reduction.lowered(guess)
            found = found or _undiscounted(run, method, lowered)
        except EndlessGain as loop:
            raise EndlessGain(reduction.given_pair(loop.pair)) from None
        self.iterations = run.iterations
        if self.iterates is not None:
            self.iterates = [reduction.lifted_values(values) for values in self.iterates]
        return reduction.lifted(found)


def _discounted(run: Run, method: str, guess: Floats | None, handover: float) -> Estimate:
    """The last sweep gives the bound. If rounding spoils it, a proof that loses less follows."""
    dynamics = run.dynamics
    values = np.zeros(dynamics.n_states) if guess is None else guess
    if method == "lp":
        found = _linear_program(run)
    else:
        if method == "auto":
            discounted_stages(run, values, handover)
        elif method == "policy-iteration":
            policy_iteration(run, Chain.of(dynamics, dynamics.argmin(run.costs)), run.stops_at)
        else:
            _sweep(run, method, values)
        found = estimate(dynamics, run.sweep)
    if run.left <= 0 or run.accepts(found.bound):
        return found
    proved = proved_optimum(run, found.choice, counted=False)
    return proved if proved.bound < found.bound else found


def _undiscounted(run: Run, method: str, guess: Floats | None) -> Estimate:
    """A small residual proves nothing at discount 1, so every method ends with a proof."""
    if method == "lp":
        return _linear_program(run)
    if method == "auto":
        return undiscounted_stages(run, guess)
    choice = run.graph.choice_towards(run.graph.steps_to_end)
    if method == "policy-iteration":
        return proved_optimum(run, choice, hasty=False)

    endless = endless_pairs(run.dynamics)
    values = np.zeros(run.dynamics.n_states)
    if endless.any():
        # Sweeps from the value of a policy that ends descend to the best policy that ends.
        # From 0 they could settle on waiting for ever.
        values = Chain.of(run.dynamics, choice).values(run.costs)
    if (run.costs[endless] < 0).any():
        proved_optimum(run, choice, counted=False)  # sweeps never notice a loop that gains
    _sweep(run, method, values)
    choice = _greedy_ending_choice(run, run.sweep)
    if run.is_settled:
        return proved_optimum(run, choice, counted=False)
    return Estimate(run.sweep.values, choice, _unfinished_bound(run.dynamics, run.sweep))


def _sweep(run: Run, method: str, values: Floats) -> None:
    if run.iterates is not None:
        run.iterates.append(values)
    (value_iteration if method == "value-iteration" else modified_policy_iteration)(run, values)


def _greedy_ending_choice(run: Run, sweep: Sweep) -> Ints:
    """A policy that ends, and is greedy where it can be.

    Plain argmin will not do: waiting for free ties with the way to the goal.
    """
    dynamics = run.dynamics
    q_values = dynamics.lookahead(run.costs, sweep.values)
    best = dynamics.spread(dynamics.least(q_values))
    return run.graph.ending_choice(q_values <= best + 4 * sweep.rounding)


def _linear_program(run: Run) -> Estimate:
    """HiGHS finds the vertex; evaluating it gives values free of HiGHS's tolerances."""
    dynamics = run.dynamics
    program = Program(run.costs, dynamics.flow_columns().T, np.ones(dynamics.n_states))
    result = program.solve_with_highs(None if run.cap == DEFAULT_CAP else run.cap)
    # If the LP is unbounded, policy iteration names the loop.
    choice = dynamics.argmin(-result.x if result.status is Status.SOLVED else run.costs)
    finish = replace(run, cap=1 if result.status is Status.CAPPED else DEFAULT_CAP)
    run.iterations = result.iterations
    if dynamics.discount == 1:
        return proved_optimum(finish, run.graph.ending_choice(dynamics.indicator(choice) > 0))
    policy_iteration(finish, Chain.of(dynamics, choice), finish.stops_at)
    return estimate(dynamics, finish.sweep)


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
