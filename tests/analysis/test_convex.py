import numpy as np
import piqp
import pytest
from hypothesis import given, settings
from scipy.optimize import linprog
from scipy.special import xlogy

import lpmdp
from lpmdp import Constraint, ModelError
from tests.support import random_model, seeds


def qp_optimum(mdp, hessian, linear, usage=None, limit=None):
    solver = piqp.DenseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-11
    solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = 1e-13
    flow = np.asfortranarray(lpmdp.occupancy_lp(mdp).A_eq.toarray())
    limits = {} if usage is None else {"G": np.asfortranarray([usage]), "h_u": np.array([limit])}
    lowest = np.zeros(len(linear))
    solver.setup(np.asfortranarray(hessian), linear, flow, mdp.start.copy(), x_l=lowest, **limits)
    solver.solve()
    x = solver.result.x
    return x @ hessian @ x / 2 + linear @ x


@pytest.mark.parametrize("limited", [False, True])
@pytest.mark.parametrize(("seed", "rank"), [(0, 30), (1, 18), (2, 3), (3, 0)])
def test_quadratics_agree_with_a_qp_solver(seed, rank, limited):
    rng = np.random.default_rng(seed)
    mdp = random_model(seed).replace(start=0)
    factor = rng.normal(size=(rank, 18))
    hessian = factor.T @ factor
    linear = 5 * rng.normal(size=18)

    def quadratic(x):
        return x @ hessian @ x / 2 + linear @ x, hessian @ x + linear

    found = lpmdp.solve_convex(mdp.without_costs(), quadratic)
    expected = qp_optimum(mdp, hessian, linear)
    if limited:
        usage = found.occupancy.copy()
        limit = 0.8 * usage @ usage
        found = lpmdp.solve_convex(mdp, quadratic, constraints=[Constraint(usage, at_most=limit)])
        expected = qp_optimum(mdp, hessian, linear, usage, limit)
        price = (qp_optimum(mdp, hessian, linear, usage, limit + 1e-4) - expected) / 1e-4
        assert found.usage[0] == pytest.approx(limit)
        assert found.shadow_prices[0] == pytest.approx(price, rel=0.01)
    assert -1e-7 <= found.objective - expected <= found.error_bound + 1e-8 <= 1.01e-6
    np.testing.assert_allclose(lpmdp.occupancy(mdp, found.policy), found.occupancy, atol=1e-12)


def with_entropy(mdp, temperature):
    """The costs less the entropy of each choice, whose optimum `solve_soft` finds."""

    def objective(x):
        shares = x / np.bincount(mdp.pair_states, x)[mdp.pair_states]
        return mdp.costs @ x + temperature * xlogy(
            x, shares
        ).sum(), mdp.costs + temperature * np.log(shares)

    return objective


def test_an_entropy_with_very_rare_actions_agrees_with_soft_values():
    mdp = random_model(0)
    found = lpmdp.solve_convex(mdp, with_entropy(mdp, 0.05))
    assert found.objective == pytest.approx(lpmdp.solve_soft(mdp, 0.05).objective, abs=1e-6)


def test_a_limited_entropy_is_the_soft_optimum_at_its_shadow_price():
    mdp = random_model(1)
    usage = (mdp.pair_actions == 0).astype(float)
    soft = lpmdp.solve_soft(mdp.replace(costs=mdp.costs + 2 * usage), 0.1)
    limit = soft.occupancy @ usage
    constraint = Constraint(usage, at_most=limit)
    found = lpmdp.solve_convex(mdp, with_entropy(mdp, 0.1), constraints=[constraint])
    assert found.objective == pytest.approx(soft.objective - 2 * limit, abs=2e-6)
    assert found.shadow_prices[0] == pytest.approx(-2, abs=1e-3)


def test_a_limit_may_forbid_pairs_where_the_gradient_is_infinite():
    mdp = lpmdp.from_arrays(np.ones((1, 3, 1)), discount=0.5)
    never = Constraint([1, 0, 0], at_most=0)
    found = lpmdp.solve_convex(mdp, lambda x: (xlogy(x, x).sum(), np.log(x) + 1), constraints=never)
    np.testing.assert_allclose(found.occupancy, [0, 1, 1], atol=1e-3)


def test_a_maximum_agrees_with_highs():
    mdp = random_model(2)
    usages = np.random.default_rng(0).random((4, 18))
    found = lpmdp.solve_convex(mdp, lambda x: ((usages @ x).max(), usages[(usages @ x).argmax()]))
    flow = np.pad(lpmdp.occupancy_lp(mdp).A_eq.toarray(), ((0, 0), (0, 1)))
    below = np.column_stack([usages, -np.ones(4)])
    expected = linprog(np.eye(19)[-1], below, np.zeros(4), flow, mdp.start).fun
    assert found.objective == pytest.approx(expected, abs=1e-6)


def distance_from(target):
    return lambda x: (np.abs(x - target).sum(), np.sign(x - target))


def test_a_sum_of_absolute_values_is_convex():
    stay = np.array([[0.9, 0.2], [0.1, 0.3]])
    mdp = lpmdp.from_arrays(np.stack([stay, 1 - stay], axis=2), discount=0.9)
    found = lpmdp.solve_convex(mdp, distance_from([2, 4, 2, 0]))
    assert found.objective == pytest.approx(6.477064, abs=1e-6)


@settings(max_examples=5)
@given(seed=seeds)
def test_absolute_values_agree_with_highs(seed):
    mdp = random_model(seed, states=3, actions=2)
    target = np.random.default_rng(seed).integers(0, 5, 6)
    eye = np.eye(6)
    flow = np.pad(lpmdp.occupancy_lp(mdp).A_eq.toarray(), ((0, 0), (0, 12)))
    equalities = np.vstack([flow, np.hstack([eye, eye, -eye])])
    lp = linprog(np.repeat([0, 1, 1], 6), A_eq=equalities, b_eq=np.append(mdp.start, target))
    found = lpmdp.solve_convex(mdp, distance_from(target))
    assert found.objective == pytest.approx(lp.fun, abs=2e-6)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_make_no_difference(unit):
    mdp = random_model(3)
    weights = np.arange(1.0, 19)
    found = lpmdp.solve_convex(mdp, lambda x: (unit * weights @ x**2, 2 * unit * weights * x))
    expected = qp_optimum(mdp, np.diag(2 * weights), np.zeros(18))
    assert found.objective / unit == pytest.approx(expected)


def test_stopping_early_is_flagged_with_a_bound_that_holds():
    mdp = random_model(0)
    with pytest.warns(UserWarning, match="after 3 steps.*Raise max_iterations"):
        found = lpmdp.solve_convex(mdp, with_entropy(mdp, 0.05), max_iterations=3)
    assert not found.converged
    assert 0 < found.objective - lpmdp.solve_soft(mdp, 0.05).objective <= found.error_bound


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (np.ones(64), "must be a function"),
        (lambda x: x @ x, r"must return \(value, gradient\)"),
        (lambda x: (x @ x, x[:16]), r"gradient .* has shape \(16,\)"),
        (lambda x: (x, x), "value has shape"),
        (lambda x: (-x @ x, -2 * x), "not convex"),
        (lambda x: (x @ x, -2 * x), "gradient is wrong"),
        (lambda x: (x @ np.log(x), np.log(x) + 1), "No policy visits state 5.*xlogy"),
    ],
)
def test_a_bad_function_is_named(objective, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.solve_convex(lpmdp.from_gymnasium("FrozenLake-v1"), objective)


def test_impossible_problems_are_named():
    with pytest.raises(ModelError, match="no policy ends"):
        lpmdp.solve_convex(lpmdp.envs.maintenance(discount=1), lambda x: (x @ x, 2 * x))
    with pytest.raises(ModelError, match="No policy meets"):
        limit = Constraint(np.ones(6), at_most=1)
        lpmdp.solve_convex(lpmdp.envs.ring(), lambda x: (x @ x, 2 * x), constraints=[limit])


def test_a_concave_function_is_refused_even_from_its_maximum():
    with pytest.raises(lpmdp.ModelError, match="not convex"):
        lpmdp.solve_convex(lpmdp.envs.ring(), lambda x: (-x @ x, -2 * x))
