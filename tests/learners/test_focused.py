"""Focused sampling: in FocusedPSGD, in PlugIn and in suggest."""

from contextlib import nullcontext

import numpy as np
import pytest

import lpmdp
from benchmarks.family import family, named_cases
from lpmdp import FocusedPSGD, ModelError, PlugIn
from tests.support import brute_force, model_of, noisy, random_arrays, random_model

FOCUSED = [FocusedPSGD(), PlugIn(sampling="focused", shrinkage=True)]
RING = lpmdp.envs.ring()


def one_decision(costs):
    """One state, in which every action ends the episode."""
    count = len(costs)
    return lpmdp.from_pairs(
        np.zeros((count, 1)), [0] * count, range(count), costs=costs, ending=[1] * count, discount=1
    )


def run(mdp, learner, samples, sampler, **options):
    blind = mdp.without_costs()
    return lpmdp.learn(blind, learner, samples=samples, sampler=sampler, rng=0, **options)


def test_it_is_the_default():
    default = lpmdp.learn(RING, samples=500, rng=0).observations
    named = lpmdp.learn(RING, FocusedPSGD(), samples=500, rng=0).observations
    assert default.count.tolist() == named.count.tolist()


@pytest.mark.parametrize("learner", FOCUSED)
@pytest.mark.parametrize("sd", [0, 1e-3])
def test_little_noise_gives_the_best_of_all_policies(learner, sd):
    rows, costs = random_arrays(3)
    mdp = model_of(rows, costs, 0.9)
    learned = run(mdp, learner, 2000, noisy(mdp, sd))
    assert lpmdp.evaluate(mdp, learned.policy) == pytest.approx(brute_force(rows, costs, 0.9))


@pytest.mark.parametrize("learner", FOCUSED)
@pytest.mark.parametrize("samples", [1, 5, 7, 13, 101])
def test_any_budget_is_spent_exactly_and_evenly_at_first(learner, samples):
    with pytest.warns(UserWarning, match="never sampled") if samples < 6 else nullcontext():
        counts = lpmdp.learn(RING, learner, samples=samples, rng=0).observations.count
    assert counts.sum() == samples
    assert counts.min() >= min(samples // 6, 3)


@pytest.mark.parametrize("learner", FOCUSED)
def test_a_close_call_is_shared_out_in_proportion_to_the_noise(learner):
    """That is Neyman's allocation, the best for the difference of two means."""
    mdp = one_decision([0, 0, 50, 50])

    def sampler(states, actions, rng):
        return rng.normal(mdp.costs[actions], np.where(actions == 0, 3, 1))

    counts = run(mdp, learner, 20_000, sampler).observations.count
    even = counts.sum() / 12  # each pair's part of the even third
    assert (counts[0] - even) / (counts[1] - even) == pytest.approx(3, rel=0.15)
    assert counts[2:] == pytest.approx(even, rel=0.05)


def test_samples_follow_the_start():
    for start in (0, 1):
        apart = lpmdp.from_arrays(
            [[[1, 0]] * 2, [[0, 1]] * 2], costs=np.ones((2, 2)), discount=0.9, start=start
        )
        counts = run(apart, FocusedPSGD(), 5000, noisy(apart)).observations.count
        assert counts.reshape(2, 2)[start].sum() == pytest.approx(5000 * 5 / 6, rel=0.02)


@pytest.mark.parametrize(("scale", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e6)])
def test_the_costs_unit_and_origin_make_no_difference(scale, shift):
    mdp = random_model(0, states=12)
    plain = run(mdp, FocusedPSGD(), 2000, noisy(mdp))
    moved = run(mdp, FocusedPSGD(), 2000, noisy(mdp, scale=scale, shift=shift))
    assert moved.policy.probabilities.tolist() == plain.policy.probabilities.tolist()


@pytest.mark.parametrize("learner", FOCUSED)
def test_limits_are_kept_and_the_constrained_optimum_is_found(learner):
    mdp = random_model(1)
    best = lpmdp.solve(mdp)
    usage = best.policy.probabilities
    limit = lpmdp.Constraint(usage, at_most=6)
    learned = run(mdp, learner, 5000, noisy(mdp, 0.1), constraints=[limit])
    visits = lpmdp.occupancy(mdp, learned.policy)
    optimum = lpmdp.solve(mdp, constraints=[limit]).objective
    assert visits @ usage <= 6 + 1e-6
    assert visits @ mdp.costs - optimum < 0.02 * (optimum - best.objective)


@pytest.mark.parametrize("learner", FOCUSED)
def test_a_run_goes_on_from_earlier_observations(learner):
    mdp = one_decision([0, 0.01, 50, 50])
    seen = run(mdp, "plug-in", 4000, noisy(mdp)).observations
    learned = run(mdp, learner, 100, noisy(mdp), observations=seen)
    assert seen.count[2:].sum() - 2000 < 10  # their part of the tenth that watches for a change
    assert learned.policy(0) == np.argmin(seen.mean)


@pytest.mark.parametrize("learner", FOCUSED)
def test_a_model_with_loops_is_learned_at_discount_1(learner):
    cliff = lpmdp.from_gymnasium("CliffWalking-v1", discount=1)
    learned = run(cliff, learner, 10_000, noisy(cliff))
    assert lpmdp.regret(cliff, learned.policy) == 0


def test_shrinkage_alone_helps_where_costs_repeat():
    cliff = lpmdp.from_gymnasium("CliffWalking-v1", discount=0.99)
    raw, shrunken = (
        run(cliff, PlugIn(shrinkage=shrinkage), 10_000, noisy(cliff, 10), checkpoints=1)
        for shrinkage in (False, True)
    )
    assert shrunken.observations.count.tolist() == raw.observations.count.tolist()
    assert lpmdp.regret(cliff, shrunken.policy) < lpmdp.regret(cliff, raw.policy) / 10


def test_bad_options_are_named():
    with pytest.raises(ModelError, match="shrinkage is 0.5"):
        FocusedPSGD(shrinkage=0.5)
    with pytest.raises(ModelError, match="focused"):
        PlugIn(sampling="focussed")
    with pytest.raises(ModelError, match="focused"):
        lpmdp.suggest(RING, lpmdp.Observations(RING), 10, sampling="even")


@pytest.mark.parametrize("shrinkage", [False, True])
def test_focused_suggestions_go_to_the_unseen_and_then_to_the_close_call(shrinkage):
    mdp = one_decision([0, 0, 50, 50])
    seen = lpmdp.Observations(mdp)
    actions = np.repeat([0, 1, 2], 100)
    seen.add([0] * 300, actions, np.random.default_rng(0).normal(mdp.costs[actions]))

    def plan(samples):
        table = lpmdp.suggest(mdp, seen, samples, sampling="focused", shrinkage=shrinkage, rng=0)
        return dict(zip(table["action"], table["samples"], strict=True))

    assert plan(1) == {3: 1}
    seen.add([0] * 100, [3] * 100, np.random.default_rng(1).normal(50, size=100))
    assert plan(200) == pytest.approx({0: 95, 1: 95, 2: 5, 3: 5}, rel=0.25)


def mean_regret(case, learner, seeds, factor=1):
    return np.mean([case.regret(learner, seed, factor) for seed in range(seeds)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "most"), list(enumerate([2.5e-4, 2.5e-5, 0.002, 0.045, 7.5, 0.5, 10]))
)
def test_regret_on_the_named_models(place, most):
    assert mean_regret(named_cases()[place], "focused-psgd", 10) <= most


@pytest.mark.slow
def test_it_beats_plug_in_with_twice_the_samples_on_most_of_another_family():
    wins = [
        mean_regret(case, "focused-psgd", 2) <= mean_regret(case, "plug-in", 2, factor=2)
        for case in family(seed=100)
    ]
    assert np.mean(wins) > 0.5
