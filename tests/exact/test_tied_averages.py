"""Under limits, `solve_average` finds a stationary optimum whenever there is one."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.sparse.csgraph import connected_components

import lpmdp


def problem(seed, n=4):
    """Stay or move, at whole costs, so that many classes tie."""
    rng = np.random.default_rng(seed)
    moves = np.eye(n)[np.column_stack([np.arange(n), rng.integers(n, size=n)]).ravel()]
    costs, usage = rng.integers(2, size=(2, 2 * n)).astype(float)
    costs = np.maximum(costs, 1 - usage)
    start = rng.multinomial(3, np.ones(n) / n) / 3
    return moves, costs, usage, start, rng.choice([0.2, 0.5, 0.7])


def least(moves, costs, usage, start, limit, spent, passed, floor):
    """Hordijk and Kallenberg's LP, with time only on `spent` and routes only on `passed`."""
    leaving = np.repeat(np.eye(len(start)), 2, axis=0).T
    balance = leaving - moves.T
    rows = np.block([[balance, 0 * balance], [leaving, balance]])
    bounds = [(floor, None) if on else (0, 0) for on in spent]
    bounds += [(0, None if on else 0) for on in passed]
    pad = np.zeros(len(costs))
    totals = np.append(0 * start, start)
    found = linprog([*costs, *pad], [[*usage, *pad]], [limit], rows, totals, bounds)
    return found.fun if found.success else np.inf


def least_stationary(moves, *rest):
    """The best over every set of actions that a stationary policy could take in each state."""
    n = moves.shape[1]
    best = np.inf
    for support in itertools.product([(1, 0), (0, 1), (1, 1)], repeat=n):
        taken = np.ravel(support) > 0
        graph = (moves * taken[:, None]).reshape(n, 2, n).sum(axis=1)
        part = connected_components(graph, connection="strong")[1]
        leaks = {part[a] for a, b in np.argwhere(graph) if part[a] != part[b]}
        closed = sorted(set(part) - leaks)
        for visited in itertools.product([False, True], repeat=len(closed)):
            spent = taken & np.repeat(np.isin(part, np.compress(visited, closed)), 2)
            if spent.any():
                best = min(best, least(moves, *rest, spent, taken, 1e-4))
    return best


def solved(moves, costs, usage, start, limit):
    states, actions = np.divmod(np.arange(len(costs)), 2)
    mdp = lpmdp.from_pairs(moves, states, actions, costs=costs + 1, discount=1, start=start)
    return lpmdp.solve_average(mdp, constraints=[lpmdp.Constraint(usage, at_most=limit)])


@pytest.mark.slow
def test_it_refuses_only_where_no_stationary_policy_is_optimal():
    refused = 0
    for seed in range(60):
        parts = problem(seed)
        best = least(*parts, [True] * 8, [True] * 8, 0)
        if best == np.inf:
            continue
        try:
            assert solved(*parts).objective - 1 == pytest.approx(best, abs=1e-7)
        except lpmdp.ModelError:
            refused += 1
            assert least_stationary(*parts) > best + 1e-7, seed
    assert refused >= 3


@pytest.mark.parametrize("seed", [25, 51, 55, 88, 93, 122, 145])
def test_an_optimum_that_lies_behind_many_ties(seed):
    parts = problem(seed, n=14)
    solution = solved(*parts)
    assert solution.objective - 1 == pytest.approx(least(*parts, [True] * 28, [True] * 28, 0))
    assert solution.usage[0] <= parts[-1] + 1e-9
