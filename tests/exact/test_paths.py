"""A model's size and shape choose among several ways to one answer. Each checks the others."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lpmdp
from lpmdp.exact import chain, dense, induction, ordered
from lpmdp.model.graph import Graph
from tests.exact.rational import Oracle, mixed_sizes
from tests.exact.test_against_rationals import assert_within, check_scaled, check_total
from tests.exact.trials import WRONG, trial
from tests.support import METHODS, model_of, random_arrays, seeds


def take_the_long_way(patch):
    patch.setattr(dense, "MOST_TO_SOLVE", 0)
    patch.setattr(chain, "MOST_TO_EVALUATE", 0)
    patch.setattr(induction, "_MOST_STATES", 0)


def answers(mdp, shares):
    best = lpmdp.solve(mdp, tol=1e-9)
    policy = lpmdp.Policy(mdp, shares)
    totals = (lpmdp.evaluate(mdp, policy), lpmdp.occupancy(mdp, policy))
    return np.concatenate([best.values, best.policy.probabilities, *totals])


@given(seed=seeds, setting=st.sampled_from([(0, 0), (0.95, 0), (0.99, 0.1), (1, 0.3)]))
def test_dense_and_sparse_agree(seed, setting):
    states = 3 + seed % 40
    arrays = random_arrays(seed, states=states, successors=1 + seed % 3, ending=setting[1])
    shares = np.random.default_rng(seed).dirichlet(np.ones(3), states)
    quick = answers(model_of(*arrays, setting[0]), shares)
    with pytest.MonkeyPatch.context() as patch:
        take_the_long_way(patch)
        assert quick == pytest.approx(answers(model_of(*arrays, setting[0]), shares), abs=2e-9)


def test_the_long_way_passes_the_checks_against_rationals_too(monkeypatch):
    take_the_long_way(monkeypatch)
    for seed in range(40):
        check_total(seed, METHODS[seed // 4 % 5])
        check_scaled(seed, 12)
        assert WRONG not in [trial(name, seed)[1] for name in ("solve", "evaluate", "regret")]


def test_an_infinite_cost_reaches_only_the_states_that_lead_to_it():
    mdp = lpmdp.from_arrays([[[0, 1, 0]], [[0, 1, 0]], [[0, 0, 1]]], costs=[1, 1, 1], discount=0.5)
    values = chain.Chain.of(mdp.dynamics, np.arange(3)).values(np.array([1, np.inf, 1]))
    assert values.tolist() == [np.inf, np.inf, 2]


@pytest.mark.parametrize("seed", range(40))
def test_backward_induction_is_within_its_bound(seed):
    rng = np.random.default_rng(seed)
    states = np.repeat(np.arange(4), 2)
    rows = 10 ** rng.uniform(-9 * (seed % 2), 0, (8, 5)) * (np.arange(5) >= states[:, None])
    if seed % 4 == 0:  # with loops
        rows += rng.random((8, 5)) * [0.2, 0.2, 0.2, 0.2, 1]
    rows /= rows.sum(axis=1, keepdims=True)
    costs = mixed_sizes(rng, 8, 12 * (seed % 3 == 0))
    mdp = lpmdp.from_pairs(
        rows[:, :-1], states, [0, 1] * 4, costs=costs, ending=rows[:, -1], discount=1
    )
    found = induction.backward_induction(Graph(mdp.dynamics), mdp.costs.copy())
    oracle = Oracle(mdp)
    own = oracle.values(mdp.dynamics.indicator(found.choice))
    sizes = oracle.values(mdp.dynamics.indicator(found.choice), np.abs(costs))
    for state, best in enumerate(oracle.optimal_values()):
        assert_within([found.values[state]] * 2, [best, own[state]], found.errors[state])
        assert found.errors[state] < 1e-13 * sizes[state]


def test_a_gain_within_a_free_loop_is_not_taken_for_waiting():
    rows = [[0, 1], [0, 1], [1, 0], [0, 0]]
    costs, ending = [0, -1, 0, 0], [0, 0, 0, 1]
    mdp = lpmdp.from_pairs(rows, [0, 0, 1, 1], [0, 1] * 2, costs=costs, ending=ending, discount=1)
    with pytest.raises(lpmdp.ModelError, match="state 0, action 1 gains for ever"):
        lpmdp.solve(mdp)


@pytest.mark.parametrize("discount", [0.999, 1])
def test_the_moving_window_saves_sweeps_and_changes_no_answer(monkeypatch, discount):
    grid = lpmdp.envs.grid_world(60, discount=discount)
    quick = lpmdp.solve(grid)
    monkeypatch.setattr(ordered, "_DEEP", np.inf)
    slow = lpmdp.solve(grid)
    assert np.abs(quick.values - slow.values).max() <= quick.error_bound + slow.error_bound < 2e-6
    assert quick.iterations <= max(slow.iterations / 2, 1)


@pytest.mark.parametrize("discount", [0.9, 1])
def test_copies_share_work_but_not_answers(discount):
    rows, costs = random_arrays(0, states=8, ending=0.2)
    first = model_of(rows, costs, discount)
    for other in np.random.default_rng(0).integers(0, 3, (10, *costs.shape)):
        fresh = lpmdp.solve(model_of(rows, other, discount))
        copy = lpmdp.solve(first.replace(costs=other.ravel()))
        assert (copy.values.tolist(), copy.policy) == (fresh.values.tolist(), fresh.policy)


@pytest.mark.parametrize("most", [0, 320])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_system_solves_a_block_of_columns(monkeypatch, most, transposed):
    monkeypatch.setattr(chain, "MOST_TO_EVALUATE", most)
    dynamics = model_of(*random_arrays(0, states=180, successors=8), 0.9).dynamics
    policy = chain.Chain(dynamics, dynamics.uniform())
    matrix = np.eye(180) - 0.9 * policy.matrix.toarray()
    b = np.random.default_rng(0).normal(size=(180, 3))
    expected = np.linalg.solve(matrix.T if transposed else matrix, b)
    assert policy.system.solve(b, transposed=transposed) == pytest.approx(expected)
