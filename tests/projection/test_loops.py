"""Discount 1, where some policy never ends."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from scipy.optimize import linprog

import lpmdp
from lpmdp import Constraint, FlowPolytope, ModelError
from lpmdp.model.constraint import as_limits
from lpmdp.projection.loops import warn_if_a_loop_gains, without_gaining_loops
from lpmdp.projection.polytope import Occupancies
from tests.support import model_of, random_arrays, seeds, sparse_qp_projection

LEARNERS = [
    lpmdp.FocusedPSGD(),
    lpmdp.PSGD(batch_size=50),
    lpmdp.TwoTimescalePSGD(batch_size=50),
    lpmdp.MarkovPSGD(batch_size=50),
]


def looping_model(seed, states=12, start=None):
    """Action 0 steps down towards the end. The others move at random, or wait, and never end."""
    rows, costs = random_arrays(seed, states, successors=1 + seed % 2)
    rows[:, 0] = np.eye(states, k=-1)
    return model_of(rows, np.abs(costs), 1, start=start)


def town(side=4):
    roads = nx.DiGraph(nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)))
    times = np.random.default_rng(0).uniform(0.1, 1, len(roads.edges))
    nx.set_edge_attributes(roads, dict(zip(roads.edges, times, strict=True)), "cost")
    roads.remove_edges_from(list(roads.out_edges(0)))
    return lpmdp.from_networkx(roads, discount=1, terminal=[0])


def with_noise(mdp, sd):
    means = dict(zip(mdp.pairs, mdp.costs, strict=True))
    return lambda states, actions, rng: rng.normal(
        [means[pair] for pair in zip(states, actions, strict=True)], sd
    )


def steps_of(mdp, policy):
    """The longest expected episode from any state."""
    return lpmdp.evaluate(mdp.replace(costs=np.ones(len(mdp.pairs))), policy).max()


def with_a_bog():
    """From home, a loop through the park, a road to the end, and a short cut that risks a bog."""
    rows = [[0, 1, 0], [0, 0, 0], [0, 0, 0.5], [1, 0, 0], [0, 0, 1]]
    return lpmdp.from_pairs(
        rows,
        [0, 0, 0, 1, 2],
        [0, 1, 2, 0, 0],
        costs=[1, 6, 0, 1, 1],
        ending=[0, 1, 0.5, 0, 0],
        discount=1,
        start=0,
    )


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
@settings(max_examples=15)
@given(seed=seeds)
def test_the_projection_agrees_with_a_qp_solver(solver, seed):
    mdp = looping_model(seed)
    lp, polytope = lpmdp.occupancy_lp(mdp), FlowPolytope(mdp, linear_solver=solver)
    for y in np.random.default_rng(seed).normal(0, [[0.01], [1], [100]], (3, 36)):
        expected = sparse_qp_projection(y, lp.A_eq, lp.b_eq)
        assert polytope.project(y) == pytest.approx(expected, abs=1e-6)


def test_no_flow_enters_a_dead_end():
    polytope = FlowPolytope(with_a_bog())
    rows, bounds = polytope.inequalities()
    y = np.array([3, 0, 9, 2, 9.0])
    expected = [7 / 3, 2 / 3, 0, 8 / 3, 0]
    assert polytope.project(y) == pytest.approx(expected)
    assert lpmdp.sa.Polytope(rows.toarray(), bounds).project(y) == pytest.approx(expected, abs=1e-6)


def test_a_model_in_which_no_policy_ends_is_refused():
    with pytest.raises(ModelError, match="no policy ends"):
        FlowPolytope(lpmdp.envs.ring().replace(discount=1))


@settings(max_examples=15)
@given(seed=seeds)
def test_mended_costs_have_an_optimum_and_others_are_left_alone(seed):
    mdp = looping_model(seed)
    lp, rng = lpmdp.occupancy_lp(mdp), np.random.default_rng(seed)
    shaped = lp.c + lp.A_eq.T @ rng.normal(0, 10, 12)
    assert without_gaining_loops(mdp, shaped) is shaped
    noisy = shaped + rng.normal(0, 2, 36)
    mended = without_gaining_loops(mdp, noisy, np.full(36, 2.0))
    best = linprog(mended, A_eq=lp.A_eq, b_eq=lp.b_eq)
    assert best.status == 0
    assert (mended >= noisy).all()
    # The true costs have no gaining loop, so the nearest that have none are at least as near.
    assert np.linalg.norm(mended - noisy) <= np.linalg.norm(shaped + 2 - noisy) * 1.01
    x = FlowPolytope(mdp).linear_minimizer(noisy)
    assert lp.A_eq @ x == pytest.approx(lp.b_eq)


def test_the_doubtful_cost_gives_way():
    costs = np.array([-3, 6, 0, 1, 1.0])
    mended = without_gaining_loops(with_a_bog(), costs, np.array([1, 1, 1, 0.1, 1]))
    assert mended == pytest.approx([-3 + 3.1 / 1.01, 6, 0, 1 + 0.031 / 1.01, 1], abs=0.01)


def test_mended_costs_tempt_no_policy_to_linger():
    cliff = lpmdp.from_gymnasium("CliffWalkingSlippery-v1", discount=1)
    costs = lpmdp.occupancy_lp(cliff).c
    errors = np.where(costs > 0, 1.5, 0)
    regrets = []
    for noisy in np.random.default_rng(0).normal(costs, errors, (9, len(costs))):
        mended = cliff.replace(costs=without_gaining_loops(cliff, noisy, errors))
        regrets.append(lpmdp.regret(cliff, lpmdp.solve(mended).policy))
    assert np.median(regrets) < 25  # usually 5, and 250 if loops are left to break even


def test_only_a_gain_beyond_the_noise_is_reported():
    costs = np.array([-3, 6, 0, 1, 1.0])
    warn_if_a_loop_gains(with_a_bog(), costs, np.full(5, 0.3))
    warn_if_a_loop_gains(with_a_bog(), costs, np.array([0, 0, 0, np.inf, 0]))
    with pytest.warns(UserWarning, match="a loop through state 0, action 0 gains"):
        warn_if_a_loop_gains(with_a_bog(), costs, np.full(5, 0.1))


def test_a_loop_that_a_limit_bounds_may_gain():
    laps = Constraint([1, 0, 0, 0, 0], at_most=4)
    x = FlowPolytope(with_a_bog(), constraints=[laps]).linear_minimizer([-3, 6, 0, 1, 1])
    assert x == pytest.approx([4, 1, 0, 4, 0])


@pytest.mark.parametrize("learner", LEARNERS)
def test_learners_find_the_way_through_a_town(learner):
    mdp = town()
    learned = lpmdp.learn(mdp, learner, samples=20_000, sampler=with_noise(mdp, 0.5), rng=0)
    assert lpmdp.regret(mdp, learned.policy) < 0.03  # the optimum is 1.3; chance is worth 25


@pytest.mark.filterwarnings("ignore:.*never sampled", "ignore:.*pays not to")
@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("shift", [0, -2])
def test_no_policy_circles_though_loops_seem_to_pay(learner, shift):
    mdp = town()
    sampler = with_noise(mdp.replace(costs=mdp.costs + shift * (mdp.costs > 0)), 5)
    learned = lpmdp.learn(mdp, learner, samples=400, sampler=sampler, checkpoints=10, rng=0)
    assert max(steps_of(mdp, point.policy) for point in learned.history.checkpoints) <= 16
    assert steps_of(mdp, learned.stochastic_policy) < np.inf


@pytest.mark.parametrize("learner", LEARNERS)
def test_learners_keep_out_of_a_dead_end(learner):
    mdp = with_a_bog()
    learned = lpmdp.learn(mdp, learner, samples=300, sampler=with_noise(mdp, 3), rng=0)
    assert learned.policy(0) == 1


@pytest.mark.parametrize("learner", LEARNERS[:3])
def test_learners_keep_a_limit_among_loops(learner):
    mdp = town().replace(start=15)
    usage = lpmdp.occupancy(mdp, lpmdp.solve(mdp).policy) * (mdp.costs > 0)
    limits = [Constraint(usage, at_most=3)]
    sampler = with_noise(mdp, 0.5)
    learned = lpmdp.learn(mdp, learner, samples=5000, sampler=sampler, constraints=limits, rng=0)
    x = lpmdp.occupancy(mdp, learned.policy)
    assert usage @ x <= 3 + 1e-6
    assert mdp.costs @ x <= lpmdp.solve(mdp, constraints=limits).objective + 0.15
    assert steps_of(mdp, learned.policy) < np.inf


def with_a_lay_by():
    """State 0 ends or moves on to state 1, which waits or ends."""
    rows = [[0, 0], [0, 1], [0, 1], [0, 0]]
    options = {"costs": [0, 9, 1, 9], "ending": [1, 0, 0, 1], "discount": 1, "start": 0}
    return lpmdp.from_pairs(rows, [0, 0, 1, 1], [0, 1, 0, 1], **options)


def test_a_limit_is_not_owed_to_a_loop_that_is_never_entered():
    mdp = with_a_lay_by()
    limits = as_limits(mdp, Constraint([0, 1, 1, 0], at_least=0.25))
    x = Occupancies(mdp, mdp.start, limits).attainable(np.array([1, 0, 0.25, 0]))
    assert x == pytest.approx([0.75, 0.25, 0, 0.25])
    with pytest.raises(ModelError, match=r"loop through state 1.*never enters"):
        lpmdp.learn(mdp, "psgd", samples=500, constraints=Constraint([0, 0, 1, 0], at_least=2))


@pytest.mark.parametrize("seed", range(4))
def test_a_convex_optimum_may_hold_loops(seed):
    mdp = looping_model(seed, start=11)
    wanted = np.random.default_rng(seed).normal(0, 1, 36)
    found = lpmdp.solve_convex(mdp, lambda x: (np.sum((x - wanted) ** 2), 2 * (x - wanted)))
    nearest = sparse_qp_projection(wanted, lpmdp.occupancy_lp(mdp).A_eq, mdp.start)
    assert found.converged
    assert found.objective == pytest.approx(np.sum((nearest - wanted) ** 2), abs=2e-6)
    assert lpmdp.occupancy(mdp, found.policy) == pytest.approx(found.occupancy)


def test_a_convex_function_that_falls_for_ever_needs_a_limit():
    def distance(x):
        return -np.log(1 + x[0]), -np.eye(5)[0] / (1 + x[0])

    with pytest.raises(ModelError, match="keeps falling along a loop"):
        lpmdp.solve_convex(with_a_bog(), distance)
    found = lpmdp.solve_convex(with_a_bog(), distance, constraints=Constraint([1] * 5, at_most=9))
    assert found.occupancy == pytest.approx([4, 1, 0, 4, 0], abs=1e-5)
    assert found.shadow_prices == pytest.approx([-0.1], abs=1e-5)
