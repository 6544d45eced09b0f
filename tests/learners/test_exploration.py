"""`ModelBased` writes no pair off."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lpmdp
from benchmarks.no_model import TRAPS, arms, by_position, corridor, final_regrets
from lpmdp.learners.optimism import BRANCH, PAIR, STATE, TOTALS, choose_pair, count_step


def one_state(*rewards_by_arm):
    totals = np.zeros(1, TOTALS)
    totals["states"] = 1
    states = np.zeros(1, STATE)
    states["end_pair"] = len(rewards_by_arm)
    pairs = np.zeros(len(rewards_by_arm), PAIR)
    branches = np.zeros(len(rewards_by_arm) + 2, BRANCH)
    for arm, rewards in enumerate(rewards_by_arm):
        for reward in rewards:
            count_step(totals, pairs, branches, arm, float(reward), 0, True)
    return totals, states, pairs, branches


def test_optimism_by_hand():
    totals, states, pairs, branches = one_state([1, 3], [])
    assert choose_pair(totals, states, pairs, branches, 0, False, 0.5) == 1
    # The variance is 2, so U = 2 + (2 - 0) + √2; and α = (1 + 0) / (1 + 1) / 2.
    unknown = 4 + 2**0.5
    assert pairs["hopeful"] == pytest.approx([(2 * 2 + 0.25 * unknown) / 2.25 + 1, unknown])


def test_doubt_grows_while_a_pair_is_passed_over():
    totals, states, pairs, branches = one_state([0, 2], [0, 2] * 5)
    choose_pair(totals, states, pairs, branches, 0, False, 0.5)
    usual = 12 / 10
    alpha = 0.5 / (1 + 1 + sum(1 / n for n in range(1, 10)))
    doubt = (2 + usual) / 2 * (1 + 1.5 * np.log(6 / 2)) / 2
    hope = (2 + alpha * (2 + np.sqrt(usual))) / (2 + alpha)
    assert pairs["hopeful"][0] == pytest.approx(hope + np.sqrt(doubt))


def test_an_errand_takes_the_least_tried_pair_whatever_it_has_paid():
    tables = one_state([5] * 30, [-9] * 2, [4] * 3)
    assert choose_pair(*tables, 0, False, 0.5) == 0
    assert choose_pair(*tables, 0, True, 0.5) == 1


@pytest.mark.parametrize(("name", "scale"), [*zip(TRAPS, [1e-6, 1, 1e6] * 3, strict=False)])
def test_the_traps_in_any_units(name, scale):
    build, steps = TRAPS[name]
    assert not final_regrets(build(), steps, 2, scale).any()


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TRAPS][:2])
def test_at_most_one_run_in_forty_is_wrong(name):
    build, steps = TRAPS[name]
    assert np.count_nonzero(final_regrets(build(), steps, 40)) <= 1


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(2, 15), st.integers(-8, 8))
def test_a_prize_is_found_behind_any_toll(length, power):
    assert final_regrets(corridor(length), 1200, 1, 10.0**power).item() == 0


def test_errands_thin_out_and_never_stop():
    env = lpmdp.to_gymnasium(arms((1, 1), (1, 0)))
    steps = lpmdp.learn(env, samples=10_000, checkpoints=1, rng=0).experience
    pulls = np.cumsum(steps.pairs == 1)[[2499, 9999]]
    assert pulls == pytest.approx(4 * np.sqrt(np.log(3) * np.array([2500, 10_000])), rel=0.1)


def test_going_on_in_short_runs_explores_no_less():
    sea = lpmdp.envs.deep_sea(8, discount=0.99)
    steps = None
    for seed in range(10):
        env = lpmdp.to_gymnasium(sea)
        learned = lpmdp.learn(env, samples=160, experience=steps, checkpoints=1, rng=seed)
        steps = learned.experience
    assert lpmdp.regret(by_position(sea), learned.policy) == 0


def test_a_prize_is_found_where_only_a_time_limit_ends_an_episode():
    def outcomes(place, action):
        if action == "back":
            return [(1.0, 0, 0.1)]
        return [(1.0, place + 1, -1.0) if place < 9 else (1.0, 0, 100.0)]

    lock = lpmdp.from_function(0, lambda _: ["back", "on"], outcomes, discount=0.99, sense="reward")
    env = gymnasium.wrappers.TimeLimit(lpmdp.to_gymnasium(lock), 12)
    learned = lpmdp.learn(env, samples=1500, checkpoints=1, rng=0)
    assert lpmdp.regret(by_position(lock), learned.policy) == 0
