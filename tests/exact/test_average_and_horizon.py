import numpy as np
import pytest
from hypothesis import given
from scipy import sparse
from scipy.optimize import linprog

import lpmdp
from benchmarks.constraints import single_queue
from benchmarks.models import garnet
from lpmdp import Constraint, ModelError
from lpmdp.exact.average import Average
from tests.support import every_policy, model_of, random_arrays, seeds


def test_maintenance():
    mdp = lpmdp.envs.maintenance()
    free = lpmdp.solve_average(mdp)
    assert free.objective == pytest.approx(0.433790, abs=1e-6)
    assert [free.policy(state) for state in (2, 3, 4)] == ["run", "run", "repair"]
    limited, looser = (
        lpmdp.solve_average(mdp, constraints=[Constraint(lambda s, a: a == "repair", h)])
        for h in (0.08, 0.0801)
    )
    assert limited.objective == pytest.approx(0.442286, abs=1e-6)
    assert limited.policy.probabilities[mdp.pairs.index((3, "run"))] == pytest.approx(
        0.5747, abs=1e-4
    )
    assert limited.shadow_prices[0] == pytest.approx((looser.objective - limited.objective) / 1e-4)


def test_forest():
    assert lpmdp.solve_average(lpmdp.envs.forest()).objective == pytest.approx(3.24)
    assert lpmdp.solve_finite_horizon(lpmdp.envs.forest(), 3).values == pytest.approx(
        [2.6973, 5.9373, 9.9373]
    )


def test_a_periodic_chain():
    solution = lpmdp.solve_average(
        lpmdp.from_arrays([[[0, 1]], [[1, 0]]], rewards=[2, 0], discount=1)
    )
    assert [*solution.gain, *solution.bias, *solution.occupancy] == pytest.approx(
        [1, 1, 0.5, -0.5, 0.5, 0.5]
    )


@given(seed=seeds)
def test_gain_matches_brute_force_on_chains_with_many_classes(seed):
    rows, costs = random_arrays(seed, states=5, actions=2, successors=1 + seed % 2)

    def gain(chain, cost):
        limit = (chain + np.eye(5)) / 2
        for _ in range(40):
            limit = limit @ limit
            limit /= limit.sum(axis=1, keepdims=True)
        return limit @ cost

    solution = lpmdp.solve_average(model_of(rows, costs, 1))
    assert solution.gain == pytest.approx(
        np.min([gain(*one) for one in every_policy(rows, costs)], axis=0), abs=1e-7
    )
    assert solution.occupancy @ costs.ravel() == pytest.approx(solution.objective)


def test_a_split_between_classes_is_found_when_a_stationary_policy_can_make_it():
    rows = [[0, 1, 0], [0, 0, 1], [0, 1, 0], [0, 0, 1]]
    mdp = lpmdp.from_pairs(
        rows, [0, 0, 1, 2], [0, 1, 0, 0], rewards=[0, 0, 3, 1], discount=1, start=0
    )
    solution = lpmdp.solve_average(mdp, constraints=[Constraint(lambda s, a: s == 1, at_most=0.25)])
    assert (solution.objective, solution.policy.probabilities[0]) == pytest.approx((1.5, 0.25))


def test_an_optimum_beyond_stationary_policies_is_refused():
    mdp = lpmdp.from_pairs(
        [[1, 0], [0, 1], [0, 1]], [0, 0, 1], [0, 1, 0], rewards=[3, 0, 1], discount=1, start=0
    )
    with pytest.raises(ModelError, match="stationary"):
        lpmdp.solve_average(mdp, constraints=[Constraint(lambda s, a: s == 0, at_most=0.5)])


@pytest.mark.parametrize(
    ("name", "steps", "chance"),
    [("FrozenLake-v1", 100, 0.744190), ("FrozenLake8x8-v1", 200, 0.913220)],
)
def test_frozen_lake_within_its_time_limit(name, steps, chance):
    plan = lpmdp.solve_finite_horizon(lpmdp.from_gymnasium(name, discount=1), steps)
    assert plan.objective == pytest.approx(chance, abs=1e-6)
    assert len(plan.policies) == steps


def test_terminal_values():
    plan = lpmdp.solve_finite_horizon(lpmdp.envs.forest(), 1, terminal_values={0: 10})
    assert plan.values == pytest.approx([9, 10, 11])
    assert plan.to_frame()["action"].tolist() == ["cut"] * 3


def test_a_huge_horizon_is_refused():
    with pytest.raises(ModelError, match="GiB"):
        lpmdp.solve_finite_horizon(lpmdp.envs.forest(), 10**12)


@pytest.mark.parametrize(("chance", "elsewhere"), [(1e-11, 0.7), (1e-3, 1e9), (1e-30, -1e15)])
def test_a_rare_way_to_a_better_class_is_taken(chance, elsewhere):
    rows = [[1, 0, 0], [1 - chance, chance, 0], [0, 1, 0], [0, 0, 1]]
    costs = [1, 1.5, 0.5, elsewhere]
    mdp = lpmdp.from_pairs(rows, [0, 0, 1, 2], [0, 1, 0, 0], costs=costs, discount=0.9, start=0)
    solution = lpmdp.solve_average(mdp)
    assert (solution.objective, solution.policy(0)) == (0.5, 1)


def test_ending_is_better_than_a_class_that_costs():
    mdp = lpmdp.from_pairs([[1], [0.9]], [0, 0], [0, 1], costs=[1, 50], ending=[0, 0.1], discount=1)
    solution = lpmdp.solve_average(mdp)
    assert [*solution.gain, *solution.bias] == pytest.approx([0, 500])


def walk(ups):
    """A chain on a line whose cost is its place. It steps up with these chances, else down."""
    places = np.arange(len(ups))
    after = np.clip(np.stack([places + 1, places - 1]), 0, places[-1])
    rows = sparse.csr_array((np.append(ups, 1 - ups), (np.tile(places, 2), after.ravel())))
    return lpmdp.from_pairs(rows, places, 0 * places, costs=places, discount=1)


@pytest.mark.parametrize(("up", "mean"), [(0.1, 1 / 8), (0.9, 2999 - 1 / 8)])
def test_states_too_rare_for_floats_do_no_harm(up, mean):
    mdp = walk(np.full(3000, up))
    assert lpmdp.evaluate_average(mdp, lambda state: 0) == pytest.approx(mean, rel=1e-13)
    assert lpmdp.solve_average(mdp).objective == pytest.approx(mean, rel=1e-13)


def test_two_wells_are_weighed_rightly_or_flagged():
    shallow, deep = (walk(np.repeat([0.1, 0.9], depth)) for depth in (100, 1000))
    assert lpmdp.evaluate_average(shallow, lambda state: 0) == pytest.approx(99.5, rel=1e-12)
    with pytest.warns(UserWarning, match="evaluate_average may be wrong"):
        lpmdp.evaluate_average(deep, lambda state: 0)
    with pytest.warns(UserWarning, match="did not converge"):
        assert lpmdp.solve_average(deep).error_bound == np.inf


@pytest.mark.parametrize("mdp", [single_queue(300), garnet(300, 3, 4, 0.9).build()])
def test_the_average_of_a_larger_model_agrees_with_highs(mdp):
    balance = lpmdp.occupancy_lp(mdp.replace(discount=1)).A_eq
    rows = sparse.vstack([balance, np.ones((1, len(mdp.costs)))])
    # A large total keeps HiGHS's absolute tolerance away from the rare states.
    expected = linprog(mdp.costs, A_eq=rows, b_eq=1e5 * np.eye(301)[-1]).fun / 1e5
    assert lpmdp.solve_average(mdp).occupancy @ mdp.costs == pytest.approx(expected, rel=1e-8)


MACHINE = lpmdp.from_pairs(
    [[0.9, 0.1], [0, 1], [1, 0]],
    [0, 1, 1],
    [0, 0, 1],
    rewards=[5, 1, -3],
    measures={"downtime": [0, 0, 2]},
    discount=0.5,
    start=0,
)


def test_evaluating_the_average_of_a_reward_and_of_a_measure():
    assert lpmdp.evaluate_average(MACHINE, [0, 1]) == pytest.approx([47 / 11] * 2)
    assert lpmdp.evaluate_average(MACHINE, [0, 0]) == pytest.approx([1, 1])
    unpriced = MACHINE.without_costs()
    assert lpmdp.evaluate_average(unpriced, [0, 1], measure="downtime") == pytest.approx(2 / 11)
    with pytest.raises(ModelError, match="evaluate_average needs rewards"):
        lpmdp.evaluate_average(unpriced, [0, 1])
    with pytest.raises(ModelError, match="Did you mean 'downtime'"):
        lpmdp.evaluate_average(MACHINE, [0, 1], measure="down time")


@given(seed=seeds)
def test_evaluating_over_a_horizon_matches_matrix_powers(seed):
    rows, costs = random_arrays(seed, ending=0.3 * (seed % 2))
    mdp = model_of(rows, costs, 0.8, measures={"squares": costs.ravel() ** 2})
    shares = np.random.default_rng(seed).dirichlet(np.ones(3), 6)
    policy = lpmdp.Policy(mdp, probabilities=shares.ravel())
    chain = 0.8 * np.einsum("sa,sat->st", shares, rows)
    visits = sum(np.linalg.matrix_power(chain, step) for step in range(4))
    for measure, amounts in ((None, costs), ("squares", costs**2)):
        expected = visits @ (shares * amounts).sum(axis=1)
        assert lpmdp.evaluate(mdp, policy, horizon=4, measure=measure) == pytest.approx(expected)


@pytest.mark.parametrize("horizon", [1, 2, 30])
def test_a_terminal_state_has_its_value_even_after_the_last_period(horizon):
    rows = [[[0.5, 0.5]], [[0, 1]]]
    mdp = lpmdp.from_arrays(rows, rewards=[-1, 0], terminal={1: 10}, discount=1)
    plan = lpmdp.solve_finite_horizon(mdp, horizon)
    assert plan.values == pytest.approx([8 * (1 - 0.5**horizon), 10])
    assert lpmdp.evaluate(mdp, plan.policy, horizon=horizon) == pytest.approx(plan.values)
    with pytest.raises(ModelError, match="is 3 for state 1.*worth 10"):
        lpmdp.solve_finite_horizon(mdp, horizon, terminal_values={1: 3})


def test_a_huge_cost_elsewhere_hides_no_better_action_over_a_horizon():
    rows = [[1, 0], [1, 0], [0, 1]]
    mdp = lpmdp.from_pairs(rows, [0, 0, 1], [0, 1, 0], costs=[2, 1, 1e16], discount=0.9, start=0)
    assert [policy(0) for policy in lpmdp.solve_finite_horizon(mdp, 4).policies] == [1] * 4


@pytest.mark.parametrize("goals", [[(11, 11)], [(0, 11), (11, 0)]])
def test_ending_at_once_agrees_with_policy_iteration(goals, monkeypatch):
    grid = lpmdp.envs.grid_world(12)
    frame = grid.to_frame()
    if len(goals) > 1:
        frame = frame[["state", "action", "next_state", "probability", "reward"]]
        frame = frame[~frame["state"].isin(goals)]
        grid = lpmdp.from_frame(frame, discount=0.9, terminal=[*goals, (11, 11)], start=(2, 3))
    quick = lpmdp.solve_average(grid)
    monkeypatch.setattr("lpmdp.exact.average._by_ending", lambda mdp, costs: None)
    slow = lpmdp.solve_average(grid)
    assert quick.occupancy.sum() == pytest.approx(1)
    shares = Average(grid).occupancy(quick.policy.probabilities)  # tied policies differ in these
    assert quick.occupancy == pytest.approx(shares)
    for part in ("gain", "bias"):
        assert getattr(quick, part) == pytest.approx(getattr(slow, part), abs=1e-6)
