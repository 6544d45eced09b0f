import warnings

import numpy as np
import pytest
from scipy import stats

import lpmdp
from lpmdp import ModelError
from lpmdp.analysis import simulation
from tests.support import random_model


def assert_estimates(samples, expected):
    """Within 4.5 standard errors, which a right answer misses once in 150,000 tries."""
    assert abs(samples.mean() - expected) < 4.5 * stats.sem(samples)


@pytest.mark.parametrize(
    ("seed", "options", "steps"),
    [(0, {}, None), (1, {}, 3), (2, {"discount": 1, "ending": 0.3}, None), (3, {"discount": 1}, 7)],
)
def test_means_agree_with_evaluate(seed, options, steps):
    rng = np.random.default_rng(seed)
    mdp = random_model(seed, **options)
    mdp = mdp.replace(start=rng.dirichlet(np.ones(6)), measures={"wear": rng.random(18)})
    policy = rng.dirichlet(np.ones(3), 6)
    frame = lpmdp.simulate(mdp, policy, episodes=4000, steps=steps, rng=seed).to_frame()
    assert_estimates(frame.cost, lpmdp.evaluate(mdp, policy, horizon=steps) @ mdp.start)
    wear = lpmdp.evaluate(mdp, policy, horizon=steps, measure="wear")
    assert_estimates(frame.wear, wear @ mdp.start)


def test_lengths_follow_their_geometric_law():
    mdp = lpmdp.from_pairs([[0.75]], [0], [0], rewards=[2], ending=[0.25], discount=1)
    run = lpmdp.simulate(mdp, [0], episodes=20_000, rng=0)
    np.testing.assert_array_equal(run.returns, 2 * run.lengths)
    counts = np.bincount(np.minimum(run.lengths, 12))[1:]
    expected = np.append(stats.geom.pmf(range(1, 12), 0.25), 0.75**11)
    assert stats.chisquare(counts, 20_000 * expected).pvalue > 1e-5


def test_a_reward_is_drawn_with_its_outcome_and_the_steps_can_be_learned_from():
    lake = lpmdp.from_gymnasium("FrozenLake-v1", discount=1)
    run = lpmdp.simulate(lake, np.full((16, 4), 0.25), episodes=5000, rng=0)
    assert set(run.returns) == {0, 1}
    np.testing.assert_array_equal(np.bincount(run.experience.episodes), run.lengths)
    assert lpmdp.estimate(run.experience, discount=1).space.actions_in(0) == (0, 1, 2, 3)
    better = lpmdp.improve(run.experience, discount=0.99, rng=0).policy
    assert lpmdp.evaluate(lake, better)[0] > 10 * run.mean


def test_terminal_values_and_starts_in_a_terminal_state():
    rows = [[[0.5, 0.4, 0.1]], [[0, 1, 0]], [[0, 0, 1]]]
    mdp = lpmdp.from_arrays(rows, rewards=[-1, 0, 0], terminal={1: 10, 2: 0}, discount=0.9)
    run = lpmdp.simulate(mdp, [0, 0, 0], episodes=5000, rng=0)
    value = lpmdp.evaluate(mdp, [0, 0, 0]) @ mdp.start
    assert_estimates(run.returns, value)
    counted = lpmdp.estimate(run.experience, discount=0.9)
    assert lpmdp.solve(counted).objective == pytest.approx(value, abs=4.5 * run.standard_error)
    with pytest.warns(UserWarning, match="cut short at 1 step"):
        short = lpmdp.simulate(mdp, [0, 0, 0], episodes=5000, steps=1, rng=0)
    assert_estimates(short.returns, lpmdp.evaluate(mdp, [0, 0, 0], horizon=1) @ mdp.start)


def test_it_says_when_episodes_were_cut_short(monkeypatch):
    monkeypatch.setattr(simulation, "_USUAL_STEPS", 10_000)
    cliff = lpmdp.from_gymnasium("CliffWalking-v1", discount=1)
    with pytest.warns(UserWarning, match="5 of 5 episodes were cut short at 2,000 steps"):
        run = lpmdp.simulate(cliff, lambda state: 0, episodes=5)
    assert run.returns.tolist() == [-2000] * 5
    for text in (repr(run), run._repr_html_(), run.plot().get_title()):
        assert "all cut short at 2,000 steps" in text


def test_the_same_seed_gives_the_same_episodes():
    ring = lpmdp.envs.ring()
    runs = [lpmdp.simulate(ring, ["clockwise"] * 3, episodes=9, rng=seed) for seed in (1, 1, 2)]
    assert runs[0].returns.tolist() == runs[1].returns.tolist() != runs[2].returns.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes is 0"),
        ({"steps": 2.5}, "steps is 2.5"),
        ({"rng": "seed"}, "rng is"),
        ({"episodes": 10**6, "steps": 10**6}, "limit of 100,000,000 steps"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.simulate(lpmdp.envs.ring(), ["clockwise"] * 3, **options)


def test_a_measure_is_drawn_with_its_outcome():
    rows, down = [[[0.9, 0.1]], [[0, 1]]], [[[0, 10]], [[0, 0]]]
    for costs in (3 * np.array(down), [1, 0]):
        mdp = lpmdp.from_arrays(rows, costs=costs, measures={"down": down}, discount=1, start=0)
        for model in (mdp, mdp.replace(costs=[2, 2])):
            with warnings.catch_warnings(action="ignore"):
                policies = [lambda state: 0], [0, 0]
                runs = [lpmdp.simulate(model, one, steps=1, rng=0) for one in policies]
            for run in runs:
                assert run.measure_totals[0].tolist() == (10 * run.experience.next_states).tolist()
                assert run.measure_totals.mean() == pytest.approx(1, abs=4 * 3 / 1000**0.5)


@pytest.mark.parametrize(
    ("mdp", "last"),
    [
        (lpmdp.envs.forest(), {2: 30}),
        (lpmdp.envs.ring(), None),
        (lpmdp.envs.gambler(6), {0: -2, 3: 1}),
        (lpmdp.envs.forest().replace(discount=1), None),
        (
            lpmdp.from_pairs([[0.6, 0.4]], [0], [0], costs=[1], terminal={1: 9}, discount=0.8),
            {0: 4},
        ),
    ],
)
def test_a_policy_that_changes_by_period_earns_its_value(mdp, last):
    best = lpmdp.solve_finite_horizon(mdp, 3, terminal_values=last)
    mixed = [best.policies[2], lpmdp.Policy(mdp, probabilities=mdp.space.uniform())]
    for plan, values in ((best, best.values), (mixed, lpmdp.evaluate(mdp, mixed))):
        run = lpmdp.simulate(mdp, plan, episodes=20_000, rng=0)
        assert run.mean == pytest.approx(mdp.start @ values, abs=4 * run.standard_error)
    steps = run.experience
    goes_on = ~(steps.terminated | steps.truncated)[:-1]
    assert (steps.next_states[:-1] == mdp.pair_states[steps.pairs[1:]])[goes_on].all()
    with pytest.raises(ModelError, match="covers 3 periods"):
        lpmdp.simulate(mdp, best, steps=4)
