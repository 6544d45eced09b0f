import numpy as np
import pytest
from hypothesis import given

import lpmdp
from lpmdp import Constraint, ModelError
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
