"""The best long-run average, on periodic chains and on several closed classes too."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lpmdp._base.arrays import Bools, Floats, Ints, Sparse, typical_size
from lpmdp._base.errors import warn
from lpmdp._base.tolerances import (
    ACCURATE,
    AVERAGE_ACCURACY,
    NEGLIGIBLE,
    SIX_DIGITS,
    TINY,
    rounding_error,
)
from lpmdp.exact.advantages import advantages
from lpmdp.exact.chain import Chain, shared_pattern
from lpmdp.exact.constrained import constrained_optimum
from lpmdp.exact.criterion import Criterion
from lpmdp.exact.dense import is_small
from lpmdp.exact.evaluation import from_start
from lpmdp.exact.long_run import LongRun
from lpmdp.exact.optimise import Search
from lpmdp.exact.reduction import with_way_out
from lpmdp.exact.run import cost_scale
from lpmdp.exact.solution import AverageSolution
from lpmdp.linalg.programs import Program
from lpmdp.model.constraint import Constraint, as_limits
from lpmdp.model.dynamics import Dynamics
from lpmdp.model.graph import Graph
from lpmdp.model.mdp import MDP, check_model, known_costs, measure_named, signed
from lpmdp.model.policy import Policy, PolicyLike, as_policy, policy_of

# For any h, the shaped costs c + Ph - h give every policy the same average as c does, so their
# least entry is a lower bound. With the optimal bias as h it is tight. If rounding has spoilt a
# large bias, the method runs again on the shaped costs, whose own bias is small.

_MOST_ROUNDS = 1000
_MOST_SHAPINGS = 3
_ROUGH = 0.001  # of a step's cost. From so near, policy iteration needs only a round or two.
_SOLVE_TERMS = 8  # an elimination's answer is about as accurate as a sum of this many terms


class Gain(NamedTuple):
    """A policy, with its average cost from each state and a lower bound on any policy's."""

    choice: Ints
    gain: Floats
    lower: Floats
    size: Floats  # the policy's average of the costs' magnitudes
    surplus: Floats  # by pair; only where it is 0 can an optimal policy spend its time

    @property
    def bound(self) -> float:
        gaps = np.abs(self.gain - self.lower) + rounding_error(self.size, _SOLVE_TERMS)
        return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max())


class GainSearch:
    """Finds the best average for one set of costs after another, each from where the last ended."""

    def __init__(self, dynamics: Dynamics):
        self.dynamics = replace(dynamics.resting(), discount=1.0)
        self.rounds = 0
        horizon = 1000 + 100 * dynamics.n_states
        # Terminal states stay endings here, so that the search sweeps outwards from them.
        self._far_sighted = replace(dynamics, discount=1 - 1 / horizon)
        self._far_sighted_values: Floats | None = None
        self._last: tuple[Floats, LongRun] | None = None

    def long_run(self, probabilities: Floats) -> LongRun:
        """A policy's chain. The last one is kept, since it is usually asked for again."""
        popular = None
        iterate = None
        if self._last is not None:
            known, chain = self._last
            if np.array_equal(known, probabilities):
                return chain
            popular = chain.stationary
            iterate = chain.iterates or None
        mix = self.dynamics.by_state(probabilities)
        matrix = mix @ self.dynamics.transitions
        pattern = shared_pattern(self._far_sighted, matrix.nnz, find=True)
        chain = LongRun(matrix, mix @ self.dynamics.ending, pattern, popular, iterate)
        self._last = (probabilities, chain)
        return chain

    def run(self, costs: Floats, target: float = 0.0) -> Gain:
        """The optimum, within `target` or to the accuracy that counts as converged."""
        choice = self._opening(costs, target)
        shaped = costs
        lower = np.full(self.dynamics.n_states, -np.inf)
        found = []
        for _ in range(_MOST_SHAPINGS):
            choice, shaped = self._policy_iteration(shaped, choice, target)
            chain = self.long_run(self.dynamics.indicator(choice))
            gain = chain.gain(costs[choice])
            size = chain.gain(np.abs(costs[choice]))
            enough = np.maximum(target, ACCURATE * size)
            lower = np.maximum(lower, max(self._floor(shaped), self._floor(costs)))
            if not self._has_one_gain(chain) and (gain - lower > enough).any():
                lower = np.maximum(lower, self._lower_by_state(shaped, costs))
            found.append(Gain(choice, gain, lower, size, shaped - self.dynamics.spread(gain)))
            if (gain - lower <= enough).all():
                return found[-1]
        return min((each._replace(lower=lower) for each in found), key=lambda each: each.bound)

    def _opening(self, costs: Floats, target: float) -> Ints:
        """The best policy for a long but discounted future.

        A short-sighted policy can take astronomically long to mix, and its bias then says nothing.
        """
        horizon = 1 / (1 - self._far_sighted.discount)
        scale = cost_scale(costs)
        accuracy = horizon * max(target, SIX_DIGITS * scale)
        handover = horizon * _ROUGH * scale
        costs = np.where(self._far_sighted.spread(self._far_sighted.over), horizon * costs, costs)
        search = Search(self._far_sighted, costs, accuracy, acceptable=np.inf, handover=handover)
        found = search.run("auto", self._far_sighted_values)
        self._far_sighted_values = found.values
        return found.choice.astype(np.int64)

    def _policy_iteration(self, costs: Floats, choice: Ints, target: float) -> tuple[Ints, Floats]:
        """Improve the gain where possible, else the bias. Also returns costs shaped by the bias."""
        dynamics = self.dynamics
        seen = set()
        while True:
            self.rounds += 1
            chain = self.long_run(dynamics.indicator(choice))
            gain = chain.gain(costs[choice])
            bias = chain.bias(costs[choice], gain)
            if not np.abs(bias).max() < 1 / np.sqrt(TINY):
                return choice, costs
            gaps = advantages(dynamics, costs, bias)
            # Rounded down, so that a lower bound for the shaped costs holds for the true ones.
            shaped = gaps.gap - gaps.noise
            improved, keeps_gain = self._improve_gain(chain, costs, choice, gain)
            if np.array_equal(improved, choice):
                doubt = gaps.noise + _SOLVE_TERMS * gaps.blur
                if chain.iterates:
                    doubt += np.abs(gaps.gap[choice] - gain).max()
                improved = _improve(dynamics, choice, np.where(keeps_gain, shaped, np.inf), doubt)
            seen.add(hash(choice.tobytes()))
            is_close = gain.max() - self._floor(shaped) <= target
            if is_close or hash(improved.tobytes()) in seen or len(seen) >= _MOST_ROUNDS:
                return choice, shaped
            choice = improved

    def _improve_gain(
        self, chain: LongRun, costs: Floats, choice: Ints, gain: Floats
    ) -> tuple[Ints, Bools]:
        """The policy that heads for better classes, and the pairs that head for no worse ones."""
        if self._has_one_gain(chain):
            return choice, np.ones(len(costs), dtype=bool)
        nothing = np.zeros(len(costs))
        rise, noise, _ = advantages(self.dynamics, nothing, gain)
        sizes = chain.gain(np.abs(costs[choice]))
        doubt = noise + _SOLVE_TERMS * advantages(self.dynamics, nothing, sizes).blur
        if chain.iterates:
            doubt += np.abs(rise[choice]).max()
        # The chosen pairs keep the gain by definition, whatever rounding makes of the sum.
        rise[choice] = 0.0
        doubt[choice] = 0.0
        return _improve(self.dynamics, choice, rise, doubt), rise <= doubt

    def _has_one_gain(self, chain: LongRun) -> bool:
        """Whether every pair leads to the same gain, if this chain's policy follows it."""
        return chain.has_one_fate and not self.dynamics.can_end

    def _floor(self, costs: Floats) -> float:
        """No average is below the least cost of a step, which is 0 after an ending."""
        return float(costs.min(initial=0.0 if self.dynamics.can_end else np.inf))

    def _lower_by_state(self, shaped: Floats, costs: Floats) -> Floats:
        """Every run ends, or settles in an end component and pays at least its least cost there.

        Choosing where to settle is a problem of total cost, in which only settling costs anything.
        """
        dynamics = self.dynamics
        component, inside = Graph(dynamics).end_components()
        owner = dynamics.spread(component)
        # The last column stays infinite, for the states that are in no component.
        floors = np.full((2, component.max() + 2), np.inf)
        np.minimum.at(floors[0], owner[inside], shaped[inside])
        np.minimum.at(floors[1], owner[inside], costs[inside])
        stoppable, given = with_way_out(dynamics, np.arange(dynamics.n_pairs))
        on_settling = np.where(given < 0, stoppable.spread(floors.max(axis=0)[component]), 0.0)
        possible = np.flatnonzero(np.isfinite(on_settling))
        found = Search(stoppable.restricted(possible), on_settling[possible]).run()
        return found.values - found.state_errors


def _improve(dynamics: Dynamics, choice: Ints, scores: Floats, doubt: Floats) -> Ints:
    """Change the action only where another is better beyond doubt."""
    at_worst = scores + doubt
    best = dynamics.argmin(at_worst)
    return np.where(at_worst[best] < scores[choice] - doubt[choice], best, choice)


def solve_average(mdp: MDP, *, constraints: Iterable[Constraint] = ()) -> AverageSolution:
    """The policy with the best long-run average per step. The model's discount plays no part.

    It finds the gain g and a bias h with::

        g(s) = min Σ P(s′ | s, a) g(s′)                       over all actions
        g(s) + h(s) = min c(s, a) + Σ P(s′ | s, a) h(s′)      over those that attain the first

    An episode that has ended costs nothing from then on.

    Parameters
    ----------
    mdp : MDP
        A model with known costs or rewards.
    constraints : list of Constraint
        Limits on average usage per step, from `mdp.start`.

    Returns
    -------
    AverageSolution
        It has converged if `error_bound` is at most 10⁻⁷ of the average size of the costs paid.

    Raises
    ------
    ModelError
        If the costs are unknown, if no policy keeps the limits, or if their optimum needs a policy
        that changes with time.

    Examples
    --------
    >>> solution = lpmdp.solve_average(lpmdp.envs.maintenance())
    >>> round(solution.objective, 6), solution.policy(4)
    (0.43379, 'repair')
    """
    check_model(mdp)
    costs = known_costs(mdp, "solve_average")
    limits = as_limits(mdp, constraints, average=True)
    ending = _by_ending(mdp, costs) if limits is None else None
    if ending is not None:
        return ending
    criterion = Average(mdp)
    if limits is None:
        best = criterion.search.run(costs)
        probabilities = criterion.dynamics.indicator(best.choice)
        size = float(best.size.max())
        solution = _solution(criterion, probabilities, best.bound, size, criterion.search.rounds)
    else:
        found = constrained_optimum(criterion, costs, limits, AVERAGE_ACCURACY / 10)
        solution = replace(
            _solution(criterion, found.probabilities, found.bound, found.size, found.iterations),
            constraint_names=limits.names,
            usage=limits.usage @ found.occupancy,
            shadow_prices=signed(mdp, limits.prices(found.multipliers)),
        )
    if not solution.converged:
        warn(
            f"solve_average did not converge: its error bound is {solution.error_bound:.3g}. "
            f"Rounding error allows no better with numbers so different in size."
        )
    return solution


def _by_ending(mdp: MDP, costs: Floats) -> AverageSolution | None:
    """If every step costs something and every run can end, the best average is 0, by ending.

    The bias is then the least total cost, which on a large model is found with no elimination.
    """
    dynamics = replace(mdp.dynamics, discount=1.0)
    if is_small(dynamics) or not dynamics.can_end or (costs[dynamics.live_pairs] <= 0).any():
        return None
    search = Search(dynamics, costs, ACCURATE * cost_scale(costs))
    found = search.run()
    if not np.isfinite(found.values).all() or not found.bound <= SIX_DIGITS * cost_scale(costs):
        return None
    resting = dynamics.indicator(found.choice) * dynamics.spread(dynamics.over)
    if np.count_nonzero(dynamics.ending[found.choice]) > 1:  # or else all runs end in one place
        resting *= Chain.of(dynamics, found.choice).occupancy(mdp.start)
    return AverageSolution(
        policy=policy_of(mdp, found.choice),
        objective=0.0,
        gain=np.zeros(dynamics.n_states),
        bias=signed(mdp, found.values),
        occupancy=resting,
        error_bound=0.0,
        converged=True,
        iterations=search.iterations,
        mdp=mdp,
    )


def _solution(
    criterion: "Average", probabilities: Floats, bound: float, size: float, iterations: int
) -> AverageSolution:
    mdp = criterion.mdp
    costs = known_costs(mdp, "solve_average")
    chain = criterion.search.long_run(probabilities)
    per_step = criterion.dynamics.total(probabilities * costs)
    gain = chain.gain(per_step)
    bound = bound if chain.is_accurate else np.inf
    # A policy that pays nothing has no size of its own.
    allowed = AVERAGE_ACCURACY * size if size else NEGLIGIBLE * typical_size(costs)
    return AverageSolution(
        policy=Policy(mdp, probabilities=probabilities),
        objective=from_start(mdp, signed(mdp, gain)),
        gain=signed(mdp, gain),
        bias=signed(mdp, chain.bias(per_step, gain)),
        occupancy=criterion.occupancy(probabilities),
        error_bound=bound,
        converged=bool(bound <= allowed),
        iterations=iterations,
        mdp=mdp,
    )


def evaluate_average(mdp: MDP, policy: PolicyLike, *, measure: str | None = None) -> Floats:
    """A policy's long-run average per step, from each of `mdp.states`.

    The model's discount plays no part, and an episode that has ended costs nothing from then on.

    Parameters
    ----------
    mdp : MDP
        The model. With `measure`, its costs may be unknown.
    policy : Policy, mapping, function or array
        As in `evaluate`.
    measure : str
        The name of one of `mdp.measures`, to average in place of the cost or reward.

    Returns
    -------
    ndarray
        The average from each state. It is the same from all if the policy has one closed class.

    Raises
    ------
    ModelError
        If the policy does not fit the model, or the costs or the measure are unknown.

    Examples
    --------
    >>> lpmdp.evaluate_average(lpmdp.envs.forest(), lambda state: "wait").round(6)
    array([3.24, 3.24, 3.24])
    """
    check_model(mdp)
    probabilities = as_policy(mdp, policy).probabilities
    if measure is None:
        amounts = signed(mdp, known_costs(mdp, "evaluate_average"))
    else:
        amounts = measure_named(mdp, measure)
    dynamics = mdp.dynamics.resting()
    mix = dynamics.by_state(probabilities)
    chain = LongRun(mix @ dynamics.transitions, mix @ dynamics.ending)
    if not chain.is_accurate:
        warn(
            "evaluate_average may be wrong: this policy moves between parts of the model more "
            "rarely than floats can tell. No real run sees that average; evaluate over a horizon."
        )
    return chain.gain(mix @ amounts) + 0.0


class Average(Criterion):
    """The average cost from `mdp.start`."""

    def __init__(self, mdp: MDP):
        self.search = GainSearch(mdp.dynamics)
        super().__init__(mdp, self.search.dynamics, mdp.start, "auto")

    def best(self, costs: Floats, target: float, near: Floats | None = None) -> tuple[Ints, float]:
        found = self.search.run(costs, target)
        return found.choice, float(self.start @ found.lower)

    def occupancy(self, probabilities: Floats) -> Floats:
        shares = self.search.long_run(probabilities).shares(self.start)
        occupancy: Floats = self.dynamics.spread(shares) * probabilities
        return occupancy

    def allowed_error(self, tol: float, size: float) -> float:
        return tol * size

    def flow(self, balance: Sparse, start: Floats) -> tuple[Sparse, Floats]:
        """Hordijk and Kallenberg's LP: x is stationary, and y carries the start to it."""
        leaving = self.dynamics.by_state(np.ones(self.dynamics.n_pairs))
        totals = np.concatenate([0 * start, start])
        if sparse.issparse(balance):
            return sparse.block_array([[balance, None], [leaving, balance]]), totals
        return np.block([[balance, 0 * balance], [leaving.toarray(), balance]]), totals

    def realise(self, occupancy: Floats, otherwise: Ints) -> tuple[Floats, Floats]:
        probabilities, actual = super().realise(occupancy, otherwise)
        is_as_planned = (np.abs(actual - occupancy) <= NEGLIGIBLE * occupancy).all()
        if is_as_planned or self.search.long_run(probabilities).has_one_fate:
            return probabilities, actual
        routed = self.dynamics.shares(self._routes(occupancy, probabilities), probabilities)
        return routed, self.occupancy(routed)

    def tied(self, costs: Floats) -> Bools:
        found = self.search.run(costs)
        sizes = np.abs(costs) + self.dynamics.spread(found.size)
        is_tied: Bools = found.surplus <= SIX_DIGITS * sizes + found.bound
        return self.usable & is_tied

    def misfits(
        self, planned: Floats, probabilities: Floats, actual: Floats, variables: Bools
    ) -> Iterator[Bools]:
        """A stationary policy never leaves a class in which it spends time.

        So either no route leaves the plan's classes, or there is a first state by which one does,
        and that state gets no time. No stationary optimum escapes these cases.
        """
        dynamics = self.dynamics
        classes = self.search.long_run(probabilities).classes
        classes = np.where(dynamics.total(planned) > 0, classes, -1)
        exits = _exits(dynamics, classes) & variables[dynamics.n_pairs :]
        closed = np.zeros(dynamics.n_pairs, dtype=bool)
        yield np.concatenate([closed, exits])
        surplus = dynamics.total(actual) - dynamics.total(planned)
        doors = np.flatnonzero(~dynamics.every(~exits))
        for state in doors[np.lexsort((-self.start[doors], -surplus[doors]))]:
            own = dynamics.pair_states == state
            yield np.concatenate([own, closed])
            closed |= exits & own

    def unattainable(self, pair: str) -> str:
        return (
            f"The constrained optimum shares its time among several closed classes (one holds "
            f"{pair}) in proportions that no stationary policy found can keep. Use solve with a "
            f"discount near 1, or link the classes in the model."
        )

    def _routes(self, occupancy: Floats, probabilities: Floats) -> Floats:
        """Visits to the other states that deliver its share of the start to each closed class."""
        dynamics = self.dynamics
        shares = dynamics.total(occupancy)
        classes = self.search.long_run(probabilities).classes
        # A class is one node, since a stationary policy has no say in what happens inside it.
        states = np.arange(dynamics.n_states)
        nodes = np.where((shares > 0) & (classes >= 0), len(states) + classes, states)
        nodes = np.unique(nodes, return_inverse=True)[1]
        merge = sparse.csr_array((np.ones(len(states)), (nodes, states)))
        free = np.flatnonzero(dynamics.spread(shares == 0) & self.usable)
        visits = np.zeros(dynamics.n_pairs)
        if len(free):
            balance = merge @ self.balance[:, free]
            program = Program(np.ones(len(free)), balance, merge @ (self.start - shares))
            visits[free] = program.solve_with_highs().x
        return visits


def _exits(dynamics: Dynamics, classes: Ints) -> Bools:
    """The pairs that may leave their state's class."""
    entries = dynamics.transitions.tocoo()
    own = dynamics.spread(classes)
    exits = dynamics.ending > 0
    exits[entries.row[classes[entries.col] != own[entries.row]]] = True
    in_class: Bools = own >= 0
    return exits & in_class
