import gymnasium
import numpy as np
import pandas as pd
import pytest

import lpmdp
from lpmdp import ModelError, sa
from lpmdp.data.simulator import Simulator
from lpmdp.learners.actor_critic import actor_update, critic_updates
from lpmdp.learners.off_policy import METHODS, gradient_td_updates
from lpmdp.learners.q_learning import q_updates
from lpmdp.learners.trajectory import Steps
from lpmdp.learners.two_timescale import track
from tests.support import model_of, random_arrays

RING = lpmdp.envs.ring()
WALKERS = ["markov-psgd", "two-timescale", "actor-critic", "q-learning"]
FIRST_PAIR = np.array([0, 2, 4], dtype=np.uint32)


def one_step(after):
    return Steps(np.array([1]), np.array([3.0]), np.array([after]))


@pytest.mark.parametrize(("after", "expected"), [(1, 2 + 0.5 * (3 + 0.9 * 4 - 2)), (-1, 2.5)])
def test_q_learning_by_hand(after, expected):
    q = np.array([1.0, 2, 8, 4])
    q_updates(q, FIRST_PAIR, 0.9, one_step(after), np.array([0.5]))
    assert q == pytest.approx([1, expected, 8, 4])


def test_critic_and_actor_by_hand():
    q = np.array([1.0, 2, 8, 4])
    critic_updates(
        q, np.array([0.5, 0.5, 0.25, 0.75]), FIRST_PAIR, 0.9, one_step(1), np.array([0.5])
    )
    assert q == pytest.approx([1, 2 + 0.5 * (3 + 0.9 * 5 - 2), 8, 4])
    moved = actor_update(RING.dynamics, np.zeros(6), np.array([1.0, -1, 0, 0, -50, 50]), 0.5)
    assert moved.tolist() == [-1, 0, 0, 0, 0, -10]


def test_the_cost_tracker_by_hand():
    tracked = np.array([1.0, 2.0])
    track(tracked, np.array([1, 1]), np.array([4.0, 7.0]), np.array([0.5, 0.25]))
    assert tracked.tolist() == [1, 4]


BANDIT = lpmdp.from_arrays(np.ones((1, 2, 1)), costs=[[1, 3]], discount=0)


def test_the_slow_step_by_hand():
    learner = lpmdp.TwoTimescalePSGD(slow_step=sa.PowerSteps(0.1), batch_size=50)
    assert lpmdp.learn(BANDIT, learner, samples=50, rng=0).iterate == pytest.approx([0.6, 0.4])


def test_markov_psgd_by_hand():
    seen, drawn = lpmdp.Observations(BANDIT), []
    seen.add([0, 0], [0, 1], [0, 0])

    def sampler(states, actions, rng):
        drawn.extend(actions)
        return 1.0 + actions

    learner = lpmdp.MarkovPSGD(step=0.1, batch_size=20)
    x = lpmdp.learn(BANDIT, learner, samples=20, sampler=sampler, observations=seen, rng=0).iterate
    g = np.array([drawn.count(0) * 1, drawn.count(1) * 2]) / 0.5 / 20
    assert x == pytest.approx(0.5 - 0.1 * (g - g.mean()))


@pytest.mark.parametrize(
    ("method", "theta", "helper"),
    [("td", [1.6, 2], [0.5, 1]), ("tdc", [1.6, 1.95], [1.6, 1]), ("gtd2", [1.1, 1.95], [1.6, 1])],
)
def test_gradient_td_by_hand(method, theta, helper):
    # φ = (1, 0) and φ′ = (0, 1), so δ = 3 + 0.5·2 - 1 = 3 and φᵀw = 0.5; ρ = 2, α = 0.1, b = 0.2.
    weights, second = np.array([1.0, 2]), np.array([0.5, 1])
    sizes = np.array([0.1]), np.array([0.2])
    gradient_td_updates(
        METHODS.index(method),
        np.eye(2),
        0.5,
        np.array([0], dtype=np.int32),
        one_step(1),
        np.array([0, 2.0]),
        *sizes,
        weights,
        second,
    )
    assert [*weights, *second] == pytest.approx([*theta, *helper])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("live", [False, True])
def test_tabular_features_learn_the_targets_values(method, live):
    mdp = model_of(*random_arrays(1, states=4, actions=2, ending=0.5), 0.8)
    target, env = [0, 1, 1, 0], lpmdp.to_gymnasium(mdp) if live else None
    result = lpmdp.evaluate_off_policy(
        mdp,
        target,
        features=np.eye(4),
        method=method,
        samples=15_000 if live else 2_000_000,
        env=env,
        rng=0,
    )
    assert result.values == pytest.approx(lpmdp.evaluate(mdp, target), abs=0.3 if live else 0.06)
    assert result.errors[-1] < result.errors[0] / 5


def test_a_frame_of_features_is_read_by_label():
    table = pd.DataFrame({"one": 1.0, "square": [1.0, 4, 9]}, index=RING.states)
    plain, shuffled = (
        lpmdp.evaluate_off_policy(RING, ["clockwise"] * 3, features=given, samples=500, rng=0)
        for given in (table.to_numpy(), table.loc[[2, 3, 1]])
    )
    assert shuffled.values.tolist() == plain.values.tolist()


def test_off_policy_needs_cover_and_reports_divergence():
    with pytest.raises(ModelError, match="never does"):
        lpmdp.evaluate_off_policy(
            RING, ["clockwise"] * 3, ["anticlockwise"] * 3, features=np.eye(3), samples=9
        )
    with pytest.warns(UserWarning, match="diverged"):
        result = lpmdp.evaluate_off_policy(
            RING, ["clockwise"] * 3, features=np.eye(3), samples=9000, slow_step=9, rng=0
        )
    assert result.diverged
    assert np.isnan(result.values).all()


def test_simulated_walks_follow_the_model():
    rows, costs = random_arrays(2, states=3, actions=2, ending=0.3)
    mdp, size = model_of(rows, costs, 0.9), 300_000
    source = Simulator(mdp, np.random.default_rng(0), restart_chance=0.02)
    steps = source.walk(np.array([0.25, 0.75] * 3), size)
    counts = np.bincount(4 * steps.pairs + steps.next_states % 4, minlength=24).reshape(6, 4)
    assert (counts / counts.sum(axis=1, keepdims=True))[:, :3] == pytest.approx(
        rows.reshape(6, 3), abs=2.5 / counts.sum(axis=1).min() ** 0.5
    )
    assert np.mean(steps.pairs % 2) == pytest.approx(0.75, abs=0.004)


@pytest.mark.parametrize("learner", WALKERS)
def test_a_time_limit_is_no_ending(learner):
    # With one-step episodes taken as endings, both actions would look alike.
    env = gymnasium.wrappers.TimeLimit(lpmdp.to_gymnasium(RING), 1)
    learned = lpmdp.learn(RING.without_costs(), learner, samples=15_000, env=env, rng=0)
    assert lpmdp.regret(RING, learned.policy) == 0


@pytest.mark.parametrize("learner", ["actor-critic", "q-learning"])
def test_model_free_learners_ignore_the_models_transitions(learner):
    wrong = lpmdp.from_arrays(
        np.full((3, 2, 3), 1 / 3), discount=0.9, states=RING.states, actions=RING.actions
    )
    assert (
        lpmdp.regret(
            RING,
            lpmdp.learn(wrong, learner, samples=15_000, env=lpmdp.to_gymnasium(RING), rng=0).policy,
        )
        == 0
    )


@pytest.mark.filterwarnings("ignore:.*never sampled")
def test_a_live_natural_is_seen_as_one():
    env = gymnasium.make("Blackjack-v1", sab=False, natural=True)
    mdp = lpmdp.from_gymnasium(env)
    seen = lpmdp.learn(mdp, "q-learning", samples=10_000, env=env, rng=0).observations
    assert seen.mean[mdp.pairs.index(((21, 10, 1, "natural"), 0))] > 1


def test_environments_that_do_not_match_are_refused():
    lake = lpmdp.from_gymnasium("FrozenLake-v1")
    shifted = gymnasium.wrappers.TransformObservation(
        gymnasium.make("FrozenLake-v1"), lambda s: s + 99, None
    )
    for env, message in [
        (gymnasium.make("FrozenLake8x8-v1"), "impossible|observation space"),
        (gymnasium.make("Taxi-v4"), "action space"),
        (shifted, "no state 99"),
    ]:
        with pytest.raises(ModelError, match=message):
            lpmdp.learn(lake, "q-learning", samples=100, env=env)


@pytest.mark.parametrize("kind", [lpmdp.TwoTimescalePSGD, lpmdp.ActorCritic])
def test_timescales(kind):
    frame = lpmdp.learn(RING, kind(), samples=3000, rng=0).history.to_frame()
    assert (frame[["slow_movement", "fast_movement"]] > 0).any().all()
    with pytest.warns(UserWarning, match="does not tend to 0"):
        lpmdp.learn(
            RING,
            kind(slow_step=sa.PowerSteps(1, gamma=0.6), fast_step=lambda t: 1 / (1 + t)),
            samples=500,
            rng=0,
        )
