"""Policies that change by period, against products of dense matrices."""

import numpy as np
import pytest
from hypothesis import given

import lpmdp
from lpmdp import ModelError, Policy
from tests.support import model_of, random_arrays, seeds

FOREST = lpmdp.envs.forest()
WAIT, CUT = (dict.fromkeys(FOREST.states, action) for action in ("wait", "cut"))


def with_a_paid_goal():
    rows = [[0.5, 0.3, 0.2], [0, 0.5, 0.5], [0.6, 0.2, 0], [0, 0, 0]]
    ending = [0, 0, 0.2, 1]
    mdp = lpmdp.from_pairs(
        rows,
        [0, 0, 1, 2],
        [0, 1, 0, 0],
        costs=[1, 3, 2, 0],
        ending=ending,
        discount=0.9,
        terminal=[2],
    )
    return mdp.replace(costs=[1, 3, 2, -7])


@given(seed=seeds)
def test_a_random_plan_is_worth_what_its_distributions_pay(seed):
    rows, costs = random_arrays(seed, states=4, ending=0.2)
    mdp = model_of(rows, costs, 0.9)
    shares = np.random.default_rng(seed).dirichlet(np.ones(3), (5, 4))
    plan = [Policy(mdp, one) for one in shares]
    here, visits = np.eye(4), 0
    for one in shares:
        taken = (here[:, :, None] * one).reshape(4, 12)
        visits += taken
        here = 0.9 * taken @ mdp.transitions.toarray()
    assert lpmdp.evaluate(mdp, plan) == pytest.approx(visits @ mdp.costs)
    assert lpmdp.occupancy(mdp, plan) == pytest.approx(mdp.start @ visits)
    best = lpmdp.solve_finite_horizon(mdp, 5).objective
    assert lpmdp.regret(mdp, plan) == pytest.approx(mdp.start @ visits @ mdp.costs - best)


@pytest.mark.parametrize("mdp", [FOREST, lpmdp.envs.gambler(10), with_a_paid_goal()])
@pytest.mark.parametrize("worth", [None, {0: 5.0, 1: -2.0}])
def test_the_best_plan_earns_its_values(mdp, worth):
    best = lpmdp.solve_finite_horizon(mdp, 4, terminal_values=worth)
    assert lpmdp.evaluate(mdp, best) == pytest.approx(best.values)
    assert lpmdp.regret(mdp, best) == 0
    bare = lpmdp.evaluate(mdp, best.policies)
    assert lpmdp.evaluate(mdp, list(best.policies)) == pytest.approx(bare)
    assert (bare == pytest.approx(best.values)) == (worth is None)
    paid = mdp.costs if mdp.sense == "cost" else mdp.rewards
    assert lpmdp.occupancy(mdp, best) @ paid == pytest.approx(mdp.start @ bare)


@pytest.mark.parametrize("periods", [2, 3])
def test_mappings_and_functions_serve_as_periods(periods):
    plan = [WAIT] * (periods - 1) + [CUT]
    expected = lpmdp.evaluate(FOREST, [Policy(FOREST, one) for one in plan])
    assert lpmdp.evaluate(FOREST, plan).tolist() == expected.tolist()
    assert lpmdp.evaluate(FOREST, [one.get for one in plan]).tolist() == expected.tolist()
    assert lpmdp.evaluate(FOREST, plan, horizon=1).tolist() == [0, 0, 4]
    assert lpmdp.evaluate(FOREST, [{"cut": 1}] * 3).tolist() == [0, 1, 2]


def test_a_plan_is_read_by_label_in_another_model():
    best = lpmdp.solve_finite_horizon(FOREST, 3, terminal_values={2: 50})
    backwards = lpmdp.from_pairs(
        FOREST.transitions[:, ::-1],
        2 - FOREST.pair_states,
        FOREST.pair_actions,
        costs=FOREST.costs,
        discount=0.9,
        states=FOREST.states[::-1],
        actions=FOREST.actions,
    )
    assert lpmdp.evaluate(backwards, best) == pytest.approx(-best.values[::-1])


def test_what_does_not_fit_is_refused():
    with pytest.raises(ModelError, match="covers 2 periods, and 3 are needed"):
        lpmdp.evaluate(FOREST, [WAIT, CUT], horizon=3)
    with pytest.raises(ModelError, match="In period 1: .*'burn'"):
        lpmdp.evaluate(FOREST, [WAIT, lambda state: "burn"])
    with pytest.raises(ModelError, match="a policy for each period, or the chances"):
        lpmdp.evaluate(
            model_of(*random_arrays(0, states=2, successors=2), 0.9), [{0: 1, 1: 0}, {0: 0, 1: 1}]
        )
