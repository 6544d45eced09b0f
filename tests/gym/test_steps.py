"""Real steps against a table, and a model's steps as an environment."""

import runpy

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv

import lpmdp
from lpmdp import ModelError
from tests.support import ROOT

Corridor = runpy.run_path(ROOT / "envs/corridor.py")["Corridor"]


def lake_with(change, **options):
    class Changed(FrozenLakeEnv):
        def step(self, action):
            return change(self, action, super().step)

    return Changed(**options)


def paying(extra):
    def change(env, action, step):
        state, reward, *rest = step(action)
        return state, reward + extra(env, action), *rest

    return change


def always_right(env, action, step):
    while True:  # draw again until the move is the one that was meant
        state = env.s
        result = step(action)
        if result[0] == env.P[state][action][len(env.P[state][action]) // 2][1]:
            return result
        env.s = state


@pytest.mark.parametrize(
    ("change", "slippery", "message"),
    [
        (paying(lambda env, action: -0.1), False, "paid -0.1 where P says 0"),
        (paying(lambda env, action: env.s == 8), True, "paid 1 where P says 0"),
        (lambda env, action, step: step(3 - action), False, "gives that probability 0"),
        (always_right, True, "gives that probability 0.[36]"),
    ],
)
def test_steps_that_disagree_with_the_table_are_refused(change, slippery, message):
    with pytest.raises(ModelError, match=f"disagree with its table.*{message}"):
        lpmdp.from_gymnasium(lake_with(change, is_slippery=slippery))


def test_a_start_that_disagrees_is_refused():
    class Moved(FrozenLakeEnv):
        def reset(self, **options):
            super().reset(**options)
            self.s = 2
            return 2, {}

    with pytest.raises(ModelError, match="reset began in state 2"):
        lpmdp.from_gymnasium(Moved())


@pytest.mark.slow
def test_noise_about_the_tables_rewards_is_no_disagreement():
    plain = lpmdp.from_gymnasium("FrozenLake-v1")
    for noise in (lambda rng: rng.normal(), lambda rng: (rng.random() < 0.01) - 0.01):
        env = lake_with(paying(lambda env, action, noise=noise: noise(env.np_random)))
        assert lpmdp.from_gymnasium(env) == plain
    with pytest.raises(ModelError, match="on average"):
        lpmdp.from_gymnasium(lake_with(paying(lambda env, action: env.np_random.normal(0.2))))


def test_the_check_leaves_the_environment_as_it_was():
    env = Corridor()
    env.reset(seed=1)
    before = env.np_random.bit_generator.state
    lpmdp.from_gymnasium(env)
    assert (env.cell, env.np_random.bit_generator.state) == (1, before)


def test_a_table_with_no_steps_is_a_model_too():
    class Table(gymnasium.Env):
        def __init__(self):
            self.P = {0: {0: [(1.0, 0, 2.0, True)]}}

    assert lpmdp.from_gymnasium(Table()).rewards.tolist() == [2]


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1"])
def test_an_episode_ends_in_the_state_that_the_real_one_does(name):
    options = {"desc": ["HSG"]} if name == "FrozenLake-v1" else {}
    real = gymnasium.make(name, **options).unwrapped
    mdp = lpmdp.from_gymnasium(real)
    policy = lpmdp.solve(mdp).policy if not options else lambda state: 1
    endings = []
    for env in (real, lpmdp.to_gymnasium(mdp)):
        found = set()
        for seed in range(20):
            state = env.reset(seed=seed)[0]
            ended = False
            while not ended:
                state, reward, ended, *_ = env.step(policy(state))
            found.add((state, reward))
        endings.append(found)
    assert endings[0] == endings[1]


def test_arriving_in_a_terminal_state_pays_its_value():
    mdp = lpmdp.from_pairs([[0, 1]], [0], [0], costs=[1], terminal={1: 10}, discount=0.5, start=0)
    env = lpmdp.to_gymnasium(mdp)
    env.reset(seed=0)
    assert env.step(0)[:3] == (1, -lpmdp.solve(mdp).objective, True)


@pytest.mark.parametrize("labels", [[0, "end", (1, 2)], [1, 2.5, 10**30], [True, 5, None]])
def test_mixed_labels_pass_through_a_vector_environment(labels):
    mdp = lpmdp.from_arrays(np.full((3, 1, 3), 1 / 3), costs=[1, 2, 3], discount=0.5, states=labels)
    envs = gymnasium.vector.SyncVectorEnv([lambda: lpmdp.to_gymnasium(mdp)] * 4)
    envs.reset(seed=0)
    for _ in range(10):
        states, *_, info = envs.step(np.zeros(4, dtype=int))
        assert info["state"].tolist() == [labels[state] for state in states]


def test_where_an_episode_ends_outlasts_every_copy_of_the_model(tmp_path):
    lake = lpmdp.from_gymnasium("FrozenLake-v1", desc=["HSG"])
    lpmdp.save(tmp_path / "lake", lake.without_costs())
    hidden = lpmdp.load(tmp_path / "lake")
    copies = [
        hidden,
        lake.replace(costs=np.zeros(12), transitions=lake.transitions),
        *(lpmdp.from_frame(mdp.to_frame(), discount=0.9) for mdp in (lake, hidden)),
        *(lpmdp.from_networkx(lpmdp.to_networkx(mdp), discount=0.9) for mdp in (lake, hidden)),
    ]
    for mdp in copies:
        frame = mdp.to_frame().query("state == 1 and action == 1")
        assert frame["next_state"].sort_values().tolist() == [0, 1, 2]
        assert frame["probability"].tolist() == pytest.approx([1 / 3] * 3)
