import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import lpmdp
from benchmarks.models import garnet
from lpmdp import FlowPolytope, ModelError, sa
from lpmdp.projection.polytope import Occupancies
from tests.support import qp_projection, random_model, seeds, sparse_qp_projection

both_solvers = pytest.mark.parametrize("solver", ["cholesky", "cg"])


@both_solvers
@pytest.mark.parametrize("discount", [0, 0.9, 0.9999, 1])
@settings(max_examples=12)
@given(seed=seeds, size=st.sampled_from([0.01, 1, 100]))
def test_it_agrees_with_a_qp_solver(solver, discount, seed, size):
    mdp = random_model(
        seed, discount, states=20, successors=1 + seed % 4, ending=0.3 * (discount == 1)
    )
    lp, polytope = lpmdp.occupancy_lp(mdp), FlowPolytope(mdp, linear_solver=solver)
    for y in np.random.default_rng(seed).normal(0, size, (3, 60)):
        assert polytope.project(y) == pytest.approx(qp_projection(y, lp.A_eq, lp.b_eq), abs=1e-7)


@pytest.mark.parametrize("discount", [0.9, 0.9999, 1])
@settings(max_examples=12)
@given(seed=seeds, size=st.sampled_from([0.01, 1, 1e4]))
def test_a_few_projections_agree_with_the_compiled_ones(discount, seed, size):
    mdp = random_model(seed, discount, successors=1 + seed % 4, ending=0.3 * (discount == 1))
    few, many = Occupancies(mdp, mdp.start, None, few=True), FlowPolytope(mdp)
    for y in np.random.default_rng(seed).normal(0, size, (4, 18)):
        assert few.project(y) == pytest.approx(many.project(y), abs=1e-8)


@both_solvers
@pytest.mark.parametrize("name", ["Taxi-v4", "FrozenLake8x8-v1", "CliffWalking-v1"])
@pytest.mark.parametrize("size", [1, 100])
def test_far_points_agree_too(solver, name, size):
    mdp = lpmdp.from_gymnasium(name)
    lp, y = lpmdp.occupancy_lp(mdp), np.random.default_rng(0).normal(0, size, len(mdp.pairs))
    assert FlowPolytope(mdp, linear_solver=solver).project(y) == pytest.approx(
        sparse_qp_projection(y, lp.A_eq, lp.b_eq), abs=1e-7
    )


def test_states_that_no_flow_reaches_do_not_stall_it():
    taxi = lpmdp.from_gymnasium("Taxi-v4")
    lp, points = lpmdp.occupancy_lp(taxi), Occupancies(taxi, taxi.start, None)
    reached = lpmdp.occupancy(taxi, lpmdp.Policy(taxi, occupancy=np.ones(3000))) > 0
    rows = np.bincount(taxi.pair_states, reached) > 0
    for y in np.random.default_rng(0).normal(-10 * lp.c, 10, (3, 3000)):
        x = points.project(y)
        expected = sparse_qp_projection(y[reached], lp.A_eq[rows][:, reached], taxi.start[rows])
        assert x[reached] == pytest.approx(expected, abs=1e-6)
        assert not x[~reached].any()


@both_solvers
@given(seed=seeds, size=st.sampled_from([1, 1e3, 1e8]))
def test_it_is_feasible_idempotent_and_nearest(solver, seed, size):
    mdp = random_model(seed, 0.99, states=30, successors=1 + seed % 2)
    lp, polytope = lpmdp.occupancy_lp(mdp), FlowPolytope(mdp, linear_solver=solver)
    y = np.random.default_rng(seed).normal(0, size, 90)
    x = polytope.project(y)
    assert x.min() >= 0
    assert lp.A_eq @ x == pytest.approx(lp.b_eq, abs=1e-11)
    assert polytope.project(x) == pytest.approx(x, abs=1e-9)
    direction = (x - y) / np.abs(x - y).max()
    assert direction @ x <= linprog(direction, A_eq=lp.A_eq, b_eq=lp.b_eq).fun + 1e-6


@both_solvers
@given(seed=seeds, size=st.sampled_from([0.1, 10]))
def test_extra_rows_agree_with_a_qp_solver(solver, seed, size):
    mdp, rng = random_model(seed, states=10), np.random.default_rng(seed)
    lp, rows = lpmdp.occupancy_lp(mdp), rng.normal(size=(3, 30))
    bounds = rows @ FlowPolytope(mdp).project(np.zeros(30))
    limits = [lpmdp.Constraint(row, at_most=bound) for row, bound in zip(rows, bounds, strict=True)]
    polytope = FlowPolytope(mdp, constraints=limits, linear_solver=solver)
    for y in rng.normal(0, size, (3, 30)):
        assert polytope.project(y) == pytest.approx(
            qp_projection(y, lp.A_eq, lp.b_eq, rows, bounds), abs=1e-7
        )


@given(seed=seeds)
def test_the_linear_minimiser_agrees_with_highs(seed):
    mdp = random_model(seed)
    lp = lpmdp.occupancy_lp(mdp)
    assert FlowPolytope(mdp).linear_minimizer(lp.c) == pytest.approx(
        linprog(lp.c, A_eq=lp.A_eq, b_eq=lp.b_eq).x, abs=1e-7
    )


def test_the_linear_solver_follows_the_fill():
    assert FlowPolytope(garnet(500, 5, 5, 0.95).build()).linear_solver == "cg"
    assert FlowPolytope(lpmdp.envs.grid_world(40)).linear_solver == "cholesky"


@pytest.mark.parametrize("method", [sa.psgd, sa.frank_wolfe, sa.kiefer_wolfowitz])
def test_the_general_methods_run_on_a_model(method):
    ring = lpmdp.envs.ring()
    costs, polytope = lpmdp.occupancy_lp(ring).c, pickle.loads(pickle.dumps(FlowPolytope(ring)))

    def oracle(x, rng):
        sample = rng.normal(costs, 0.05, x.shape)
        return np.vecdot(sample, x) if method is sa.kiefer_wolfowitz else sample

    step = sa.PowerSteps(1 if method is sa.frank_wolfe else 20)
    result = method(
        oracle, polytope.project(np.ones((2, 6))), over=polytope, step=step, iterations=150, rng=0
    )
    assert result.x @ costs == pytest.approx(16.75, abs=0.05)


def test_a_labelled_point_is_read_by_label():
    ring = lpmdp.envs.ring()
    y = pd.Series(np.arange(6.0), pd.MultiIndex.from_tuples(ring.pairs))
    assert FlowPolytope(ring).project(y[::-1]) == pytest.approx(FlowPolytope(ring).project(y.array))


def test_bad_input():
    polytope = FlowPolytope(lpmdp.envs.ring())
    with pytest.raises(ModelError, match="6 entries"):
        polytope.project(np.ones(5))
    with pytest.raises(ModelError, match="not finite"):
        polytope.project([np.nan] * 6)


@pytest.mark.parametrize("chance", [1e-3, 1e-9])
@pytest.mark.parametrize("common", [0, 1])
def test_a_limit_on_a_rare_accident_binds(chance, common):
    rows = [[1 - chance, chance], [1, 0], [1, 0]]
    mdp = lpmdp.from_pairs(rows, [0, 0, 1], [0, 1, 0], costs=[0, 1, 0], discount=0.99, start=0)
    limit = lpmdp.Constraint(np.array([0, 0, 1]) + common, at_most=10 * chance + 100 * common)
    x = FlowPolytope(mdp, constraints=[limit]).project([100, 0, 0])
    assert x[0] == pytest.approx(10 / 0.99, rel=1e-4)
    assert x[2] == pytest.approx(10 * chance, rel=1e-4)


@both_solvers
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_units_of_flow_and_usage_make_no_difference(solver, unit):
    mdp = random_model(1, states=10)
    usage, y = np.random.default_rng(0).normal(size=(2, 30))
    limit = usage @ FlowPolytope(mdp).project(y) - 1

    def nearest(unit):
        limits = [lpmdp.Constraint(usage / unit**2, at_most=limit / unit)]
        polytope = FlowPolytope(mdp, unit * mdp.start, constraints=limits, linear_solver=solver)
        return polytope.project(unit * y) / unit

    assert nearest(unit) == pytest.approx(nearest(1), abs=1e-9)
    assert usage @ nearest(unit) == pytest.approx(limit)


def test_its_inequalities_describe_the_same_set():
    limit = lpmdp.Constraint(lambda state, action: action == "clockwise", at_least=8)
    polytope = FlowPolytope(lpmdp.envs.ring(), constraints=[limit])
    rows, bounds = polytope.inequalities()
    y = np.arange(6.0)[::-1]
    assert sa.Polytope(rows.toarray(), bounds).project(y) == pytest.approx(polytope.project(y))
