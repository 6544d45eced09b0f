import numpy as np
import pytest
from hypothesis import given

import lpmdp
from lpmdp import Adaptive, ModelError
from lpmdp.inference import certificate, intervals
from tests.support import mean_by_pair, model_of, noisy, random_arrays, seeds

RING = lpmdp.envs.ring()


@pytest.mark.parametrize("kind", ["range", "scale", "approximate"])
def test_intervals_hold_at_all_times_and_are_not_idle(kind):
    rng, count, risk = np.random.default_rng(0), np.arange(1.0, 2001), 0.2
    mean = 0.03 if kind == "range" else 0
    draws = (
        1.0 * (rng.random((400, 2000)) < mean) if kind == "range" else rng.normal(size=(400, 2000))
    )
    means = draws.cumsum(axis=1) / count
    squares = np.maximum((draws**2).cumsum(axis=1) - count * means**2, 0)
    radius = {
        "range": lambda s: intervals._bernstein(count, s, risk),
        "scale": lambda s: intervals._sub_gaussian(count, risk),
        "approximate": lambda s: intervals._student(count, s, risk),
    }[kind]
    radii = np.array([*map(radius, squares)])
    assert (np.abs(means - mean) > radii).any(axis=1).mean() <= risk
    assert radii[:, -1].mean() < 4.5 * draws.std() / 2000**0.5


@given(seed=seeds)
def test_the_bound_covers_every_cost_inside_the_intervals(seed):
    rng, (rows, costs) = np.random.default_rng(seed), random_arrays(seed, states=4, actions=2)
    mdp = model_of(rows, costs, 0.9)
    seen = lpmdp.learn(mdp, "plug-in", samples=80, checkpoints=1, rng=0).observations
    policy = lpmdp.solve(mdp).policy if seed % 2 else rng.integers(2, size=4)
    bound = lpmdp.certify(mdp, policy, seen, noise_sd=0.2).regret_bound
    radius = 0.2 * intervals._sub_gaussian(np.array(10.0), 0.05 / 8)
    for corner in rng.choice([-radius, radius], (8, 4, 2)):
        assert lpmdp.regret(model_of(rows, costs + corner, 0.9), policy) <= bound + 1e-9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The budget")
def test_regret_exceeds_the_bound_no_more_often_than_allowed():
    failures = imperfect = 0
    for seed in range(500):
        rows, _ = random_arrays(seed, states=3, actions=2)
        means = 0.05 + 0.02 * np.random.default_rng(seed).random((3, 2))  # near ties, rare costs
        mdp = model_of(rows, means, 0.7)
        learner = Adaptive(0.05, confidence=0.9, value_range=(0, 1))
        sampler = lambda s, a, rng, means=means: 1.0 * (rng.random(len(s)) < means[s, a])  # noqa: E731
        learned = lpmdp.learn(mdp, learner, samples=200_000, sampler=sampler, rng=seed)
        regret = lpmdp.regret(mdp, learned.policy)
        failures += regret > learned.certificate.regret_bound
        imperfect += regret > 0
    assert failures <= 50
    assert imperfect > 50  # or a bound of 0 would pass


@pytest.mark.parametrize(
    ("tolerance", "budget"), [(0.01, 7e5), pytest.param(0.001, 3e6, marks=pytest.mark.slow)]
)
def test_blackjack_is_certified_within_budget(tolerance, budget):
    mdp = lpmdp.envs.blackjack()
    learned = lpmdp.learn(mdp, Adaptive(tolerance, value_range=(-1, 1)), samples=budget, rng=0)
    assert lpmdp.regret(mdp, learned.policy) <= learned.certificate.regret_bound <= tolerance
    assert not learned.certificate.approximate


def test_a_spent_budget_says_what_was_proved():
    with pytest.warns(UserWarning, match="ran out.*at most"):
        learned = lpmdp.learn(RING, Adaptive(0.001, noise_sd=1), samples=60, rng=0)
    assert 0.001 < learned.certificate.regret_bound < np.inf


def test_blocks_and_the_looser_bound(monkeypatch):
    seen = lpmdp.learn(RING, "plug-in", samples=600, rng=0).observations
    bound = lambda: lpmdp.certify(RING, lpmdp.solve(RING).policy, seen, noise_sd=1).regret_bound  # noqa: E731
    whole = bound()
    monkeypatch.setattr(certificate, "_BLOCK_ENTRIES", 1)
    assert bound() == pytest.approx(whole)
    monkeypatch.setattr(certificate, "_MOST_ENTRIES", 1)
    assert 0 < whole < bound() < np.inf


def test_rewards_and_ranges_keep_the_users_sign():
    mdp = lpmdp.envs.forest()
    seen = lpmdp.learn(mdp, "q-learning", samples=200_000, rng=0).observations
    assert seen.mean == pytest.approx(mean_by_pair(mdp))
    assert (
        lpmdp.certify(mdp, lpmdp.fit(mdp, seen).policy, seen, value_range=(0, 4)).regret_bound == 0
    )
    with pytest.raises(ModelError, match="reward of 4 .*state 2, action 'wait'"):
        lpmdp.certify(mdp, ["wait"] * 3, seen, value_range=(0, 3))


def test_unseen_pairs_are_named_not_guessed():
    seen = lpmdp.Observations(RING)
    seen.add(
        [1, 1, 2, 3, 3],
        ["clockwise", "anticlockwise", "clockwise", "clockwise", "anticlockwise"],
        [1, 1, 2, 3, 3],
    )
    with pytest.raises(ModelError, match="state 2, action 'anticlockwise'"):
        lpmdp.fit(RING, seen)
    assert lpmdp.fit(RING, seen, unseen=2).values == pytest.approx([16, 16.625, 17.625])
    avoiding = lpmdp.fit(RING, seen, unseen="avoid")
    assert avoiding.values == pytest.approx(lpmdp.evaluate(RING, avoiding.policy))
    assert avoiding.best_actions(2) == ("clockwise",)
    proof = lpmdp.certify(RING, avoiding.policy, seen, noise_sd=1)
    assert (proof.regret_bound, proof.unbounded) == (np.inf, ((2, "anticlockwise"),))
    assert lpmdp.suggest(RING, seen, 1, noise_sd=1).iloc[0, :3].tolist() == [2, "anticlockwise", 1]


def test_following_suggestions_beats_even_sampling():
    mdp = model_of(*random_arrays(4, states=12), 0.9)
    sampler, bounds = noisy(mdp), []
    for follow in (True, False):
        seen = lpmdp.learn(mdp, "plug-in", samples=7200, sampler=sampler, rng=0).observations
        plan = (
            lpmdp.suggest(mdp, seen, 7200, noise_sd=1)
            if follow
            else seen.to_frame().assign(samples=200)
        )
        states, actions = (
            np.repeat(plan[name].to_numpy(), plan["samples"]) for name in ("state", "action")
        )
        seen.add(states, actions, sampler(states, actions, np.random.default_rng(1)))
        bounds.append(
            lpmdp.certify(mdp, lpmdp.fit(mdp, seen).policy, seen, noise_sd=1).regret_bound
        )
    assert bounds[0] < bounds[1]


def detour():
    """From home, a toll road ends the trip; the free road goes by a town and a lane."""
    roads = {"home": {"toll": None, "free": "town"}, "town": {"on": "lane"}, "lane": {"on": None}}
    return lpmdp.from_function("home", roads.get, lambda s, a: [(1, roads[s][a], None)], discount=1)


def test_avoiding_unseen_pairs_avoids_the_states_that_lead_only_to_them():
    seen = lpmdp.Observations(mdp := detour())
    seen.add(["home", "town"], ["free", "on"], [0, 0])
    with pytest.raises(lpmdp.ModelError, match="No action of state 'lane'"):
        lpmdp.fit(mdp, seen, unseen="avoid")
    seen.add("home", "toll", 5)
    solution = lpmdp.fit(mdp, seen, unseen="avoid")
    assert (solution.objective, solution.best_actions("home")) == (5, ("toll",))
    assert solution.values.tolist() == [5, np.inf, np.inf]


def test_values_observed_in_a_terminal_state_are_not_lost():
    breaks = lpmdp.from_arrays([[[0.5, 0.5]], [[0, 1]]], costs=[1, 0], discount=0.9, terminal=[1])
    seen = lpmdp.Observations(breaks)
    seen.add([0, 1], [0, 0], [1, 0])
    with pytest.raises(ModelError, match="state 1, action 0 would be lost"):
        seen.add([0, 1], [0, 0], [1, 40])
    assert seen.count.tolist() == [1, 1]
    valued = lpmdp.from_arrays([[[0.5, 0.5]], [[0, 1]]], discount=0.9, terminal={1: 40})
    with pytest.warns(UserWarning, match="state 1, action 0 play no part"):
        lpmdp.Observations(valued).add([1], [0], [38])


def test_free_loops_at_discount_one_are_named_as_the_cause_of_no_bound():
    lake = lpmdp.from_gymnasium("FrozenLake-v1", discount=1)
    with pytest.warns(UserWarning, match="ran out.*Use a discount below 1"):
        learned = lpmdp.learn(lake, lpmdp.Adaptive(0.1, value_range=(-1, 1)), samples=2000, rng=0)
    with pytest.warns(UserWarning, match="no bound"):
        lpmdp.certify(lake, learned.policy, learned.observations, value_range=(-1, 1))
