"""Small random models, against every policy tried in exact arithmetic."""

import math
import warnings
from fractions import Fraction

import numpy as np
import pytest

import lpmdp
from lpmdp import ModelError
from tests.exact.rational import Chain, Oracle, badly_scaled
from tests.support import METHODS


def tangled(seed):
    """Up to 6 states at discount 1, rich in free loops, dead ends and ties."""
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 7)
    states = np.repeat(np.arange(size), rng.integers(1, 4 if size < 5 else 3, size))
    actions = np.arange(len(states)) - np.searchsorted(states, states)
    rows = np.zeros((len(states), size + 1))
    for row in rows:
        outcomes = rng.integers(size + (rng.random() < 0.8), size=rng.choice([1, 1, 2, 3, 4]))
        np.add.at(row, outcomes, 1 / len(outcomes))
    amounts = [[0, 0, 1, 2], [0, 0, 0, 0.1, 0.3], [0, 0, 0, -1], [-1, 0, 0, 1, 1, 2]][seed % 4]
    costs = rng.choice(amounts, len(states)).astype(float)
    return lpmdp.from_pairs(
        rows[:, :-1], states, actions, costs=costs, ending=rows[:, -1], discount=1, start=0
    )


def reach_of(oracle):
    """The states that some policy can get to, from each state."""
    columns = [zip(*(oracle.rows[p] for p in pairs), strict=True) for pairs in oracle.pairs_of]
    return Chain([[sum(column) for column in state] for state in columns]).reach


def with_free_sets_ended(mdp):
    oracle = Oracle(mdp)
    for state, seen in enumerate(reach_of(oracle)):
        if not any(oracle.costs[pair] for other in seen for pair in oracle.pairs_of[other]):
            for pair in oracle.pairs_of[state]:
                oracle.rows[pair] = [Fraction(0)] * len(oracle.pairs_of)
    return oracle


def gains_for_ever(oracle, states):
    for policy in oracle.policies():
        chain, means = oracle._followed(policy, None, 1)
        if any(means[state] < 0 for state in chain.recurrent):
            gain = chain.gain(means)
            if any(gain[state] < 0 for state in chain.recurrent & states):
                return True
    return False


def assert_within(values, exact, bound):
    for value, truth in zip(values, exact, strict=True):
        assert value == truth if truth == math.inf else abs(Fraction(value) - truth) <= bound


def check_total(seed, method):
    """Returns what kind of model it was."""
    mdp = tangled(seed)
    oracle = with_free_sets_ended(mdp)
    exact = oracle.optimal_values()
    try:
        solution = lpmdp.solve(mdp, method)
    except ModelError as error:
        if "gains for ever" in str(error):
            assert gains_for_ever(oracle, set(range(len(exact))))
            return "gains for ever"
        assert exact[0] == math.inf
        assert "solve_reachability" in str(error)
        return "doomed"
    live = [state for state, value in enumerate(exact) if value < math.inf]
    assert not gains_for_ever(oracle, reach_of(oracle)[0])
    assert solution.converged
    assert solution.error_bound < 1e-10
    assert_within(solution.values, exact, solution.error_bound)
    assert_within(solution.values, oracle.values(solution.policy.probabilities), 1e-10)
    assert lpmdp.evaluate(mdp, solution.policy)[live] == pytest.approx(solution.values[live])
    assert solution.occupancy @ mdp.costs == pytest.approx(solution.objective)
    assert lpmdp.regret(mdp, solution.policy) == 0
    return "solved" if len(live) == len(exact) else "dead ends"


def check_reachability(seed):
    mdp = tangled(seed)
    size = len(mdp.states)
    avoid = [0] if seed % 3 == 0 else []
    oracle = Oracle(mdp)
    for state in [size - 1, *avoid]:
        for pair in oracle.pairs_of[state]:
            oracle.rows[pair] = [Fraction(0)] * size
    arrived = mdp.pair_states == size - 1

    def chances(policy):
        chain, means = oracle._followed(policy, arrived, 1)
        return chain.totals(means)

    columns = list(zip(*map(chances, oracle.policies()), strict=True))
    for best in (min, max):
        solution = lpmdp.solve_reachability(mdp, [size - 1], avoid=avoid, minimise=best is min)
        assert solution.error_bound < 1e-12
        assert_within(solution.values, map(best, columns), solution.error_bound)
        assert chances(solution.policy.probabilities) == list(map(best, columns))


def check_scaled(seed, digits):
    """Returns whether the answer was flagged."""
    mdp = badly_scaled(seed, digits, total=seed % 2 == 0)
    oracle = Oracle(mdp)
    exact = oracle.optimal_values()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        solution = lpmdp.solve(mdp)
        assert solution.converged != bool(caught)
        some_policy = next(oracle.policies())
        regret = lpmdp.regret(mdp, lpmdp.Policy(mdp, probabilities=some_policy))
    if math.isfinite(solution.error_bound):
        assert_within(solution.values, exact, solution.error_bound)
        own = oracle.values(solution.policy.probabilities)
        assert_within(solution.values, own, solution.error_bound)
    values = lpmdp.evaluate(mdp, lpmdp.Policy(mdp, probabilities=some_policy))
    sizes = oracle.values(some_policy, np.abs(mdp.costs))
    for value, truth, size in zip(values, oracle.values(some_policy), sizes, strict=True):
        assert abs(Fraction(value) - truth) <= size / 10**13
    if not caught:
        best = min(oracle.policies(), key=lambda policy: sum(oracle.values(policy)))
        size = oracle.from_start(sizes) + oracle.objective(best, np.abs(mdp.costs))
        assert abs(Fraction(regret) - oracle.regret(some_policy)) <= size / 10**9
    return not solution.converged


def test_totals_with_free_loops_dead_ends_and_ties():
    kinds = {check_total(seed, METHODS[seed // 4 % 5]) for seed in range(120)}
    assert kinds == {"solved", "dead ends", "doomed", "gains for ever"}


def test_chances_of_reaching():
    for seed in range(60):
        check_reachability(seed)


@pytest.mark.parametrize("digits", [6, 12])
def test_badly_scaled_models(digits):
    flagged = sum(check_scaled(seed, digits) for seed in range(60))
    assert flagged <= (0 if digits == 6 else 6)


def test_a_regret_that_has_no_bound_is_refused():
    mdp = badly_scaled(658, 12, total=True)
    with pytest.raises(ModelError, match="too long for the arithmetic"):
        lpmdp.regret(mdp, lpmdp.Policy(mdp, probabilities=next(Oracle(mdp).policies())))


@pytest.mark.slow
def test_many_more_models():
    for seed in range(120, 1500):
        check_total(seed, "auto")
        check_reachability(seed)
