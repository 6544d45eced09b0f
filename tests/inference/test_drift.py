"""Costs that move: in learn, in a study, and in a dated log."""

import numpy as np
import pytest
from hypothesis import given, settings

import lpmdp
from benchmarks.regret import DRIFTS, drifting_regret, regret_in_force
from lpmdp import ModelError
from lpmdp.data.observations import record
from lpmdp.inference.drift import Memory, Sums
from tests.inference.test_pooling import choice
from tests.support import seeds

COSTS = np.random.default_rng(0).random(50)


def followed(draw, rounds=40, pairs=None):
    """`draw(pairs, time, rng)` gives each round's costs."""
    pairs = np.repeat(np.arange(50), 5) if pairs is None else pairs
    seen = lpmdp.Observations(choice(COSTS))
    memory = Memory(seen)
    rng = np.random.default_rng(1)
    for turn in range(rounds):
        record(seen, pairs, draw(pairs, turn / rounds, rng))
        memory.review()
    return memory


@settings(max_examples=20)
@given(seeds)
def test_sums_add_and_subtract_as_their_samples_do(seed):
    def sums(samples):
        count = np.full(len(samples), 1.0 * samples.shape[1])
        return Sums(count, samples.mean(axis=1), count * samples.var(axis=1))

    samples = np.random.default_rng(seed).normal(100, 2, (3, 9))
    early, late, whole = sums(samples[:, :6]), sums(samples[:, 6:]), sums(samples)
    assert np.array(early.plus(late)) == pytest.approx(np.array(whole))
    assert np.array(whole.minus(early)) == pytest.approx(np.array(late))


@pytest.mark.parametrize(
    "noise",
    [
        lambda size, rng: np.zeros(size),
        lambda size, rng: rng.normal(size=size),
        lambda size, rng: rng.lognormal(0, 2, size),
        lambda size, rng: 1000.0 * (rng.random(size) < 0.005),
        lambda size, rng: 1.0 * (rng.random(size) < 0.1),
        lambda size, rng: rng.standard_cauchy(size),
    ],
)
def test_steady_costs_lose_no_sample_whatever_the_noise(noise):
    memory = followed(lambda pairs, time, rng: COSTS[pairs] + noise(len(pairs), rng))
    assert memory.change == ""
    assert memory.tally.count.tolist() == [200] * 50


@pytest.mark.parametrize("sd", [0, 1])
def test_a_change_in_one_pair_forgets_that_pair_alone(sd):
    def draw(pairs, time, rng):
        return rng.normal(COSTS[pairs] + 30 * (pairs == 7) * (time >= 0.5), sd)

    memory = followed(draw)
    assert "after about 5,000 samples (state 0, action 7)" in memory.change
    assert memory.tally.mean[7] == pytest.approx(COSTS[7] + 30, abs=0.35)
    assert np.delete(memory.tally.count, 7).tolist() == [200] * 49


def test_a_shift_that_all_pairs_share_forgets_nothing():
    memory = followed(lambda pairs, time, rng: rng.normal(COSTS[pairs] + 4 * (time >= 0.9)))
    assert memory.tally.count == pytest.approx(200)
    assert np.abs(memory.tally.mean - COSTS - 4).max() < 0.4


@pytest.mark.parametrize("turn", [lambda time: time >= 0.6, lambda time: 0.3 <= time < 0.6])
def test_fresh_costs_are_followed_there_and_back(turn):
    def costs(time):
        return 3 * (COSTS[::-1] if turn(time) else COSTS)

    memory = followed(lambda pairs, time, rng: rng.normal(costs(time)[pairs]))
    assert np.std(memory.tally.mean - costs(1)) < 0.15  # the 80 samples since allow 0.11


def test_the_default_learner_follows_the_reversed_ring():
    assert np.mean([drifting_regret(None, seed) for seed in range(3)]) < 0.5


def test_a_result_says_when_it_has_found_a_change():
    taken = []

    def sampler(states, actions, rng):
        taken.extend(states)
        return rng.normal(states if len(taken) < 3000 else 4 - states)

    ring = lpmdp.envs.ring()
    assert "change" in repr(lpmdp.learn(ring, samples=5000, sampler=sampler, rng=0))
    assert lpmdp.learn(ring, samples=5000, rng=0).change == ""


def dated_log(costs, actions, days):
    mdp = choice(np.zeros(actions.max() + 1))
    log = lpmdp.Observations(mdp)
    log.add([0] * len(days), actions, np.random.default_rng(0).normal(costs, 0.5), dates=days)
    return mdp, log


def test_an_action_given_up_does_not_look_cheap_after_prices_have_risen():
    days = np.arange(600)
    actions = 1 * (days >= 300)
    mdp, log = dated_log(6 - actions + 0.01 * days, actions, days)
    fitted = lpmdp.fit(mdp, log)
    assert fitted.policy(0) == 1
    assert fitted.estimates["estimate"].tolist() == pytest.approx([12, 11], abs=0.4)
    assert "trend" in fitted.change
    assert lpmdp.Study(mdp, observations=log).policy(0) == 1
    advice = lpmdp.suggest(mdp, log, 10, sampling="focused", rng=0)
    assert advice["samples"].sum() == 10
    with pytest.raises(ModelError, match="trend.*sampling='focused'"):
        lpmdp.suggest(mdp, log, 10)


def test_fit_follows_costs_that_swap():
    days = np.arange(600)
    actions = days % 2
    mdp, log = dated_log(np.where(days < 450, actions, 1 - actions), actions, days)
    fitted = lpmdp.fit(mdp, log)
    assert fitted.estimates["estimate"].tolist() == pytest.approx([1, 0], abs=0.25)
    assert "change" in repr(fitted)


def test_a_rival_with_no_samples_since_a_jump_is_refused():
    days = np.arange(600)
    actions = 1 * (days >= 200)
    mdp, log = dated_log(6 - actions + 4 * (days >= 450), actions, days)
    with pytest.raises(ModelError, match="no recent samples.*action 0"):
        lpmdp.fit(mdp, log)
    assert lpmdp.fit(mdp, log, unseen="avoid").policy(0) == 1


def test_a_steady_dated_log_gives_its_plain_means():
    days = np.arange(600)
    mdp, log = dated_log(days % 3, days % 3, days)
    fitted = lpmdp.fit(mdp, log)
    assert (fitted.change, fitted.mdp.costs.tolist()) == ("", log.mean.tolist())


@pytest.mark.slow
def test_a_study_follows_a_jump():
    """Plain means have 1.9."""
    assert regret_in_force(None, list(DRIFTS.values())[1], 0, rounds=100) < 0.5
