"""Masks, and what a policy knows of the environment in which it was learned."""

import pickle
from typing import ClassVar

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text import TaxiEnv

import lpmdp
from lpmdp import ModelError


class Echo(gymnasium.Env):
    """One step, which pays for naming a number that the observation gives away."""

    def __init__(self, space, points):
        self.observation_space = space
        self.action_space = spaces.Discrete(len(points))
        self.points = points

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(len(self.points))
        return self.points[self.shown], {}

    def step(self, action):
        return self.points[self.shown], float(action == self.shown), True, False, {}


PAIR = spaces.Dict({"y": spaces.Discrete(2), "x": spaces.Discrete(3, start=-1)})
GRID = spaces.Box(0, 1, (2, 2), np.uint8)
WORLDS = {  # the space, two points that are met, one that is not, and what is no point
    "number": (spaces.Discrete(3, start=5), [5, 6], 7, [0, 8, 5.5, [5]]),
    "dict": (
        PAIR,
        [{"x": -1, "y": 1}, {"y": 0, "x": 1}],
        {"x": 0, "y": 0},
        [{"a": -1, "b": 1}, {"x": 1}, {"x": 1, "y": 2}],
    ),
    "array": (GRID, [np.eye(2, dtype=np.uint8), np.ones((2, 2))], [[0, 0], [0, 0]], [np.eye(3), 1]),
    "tuple": (
        spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]),
        [(0, np.array([0, 1])), (1, np.array([0, 1]))],
        (0, [1, 1]),
        [(0, [1, 2]), (0,), (0, {})],
    ),
    "text": (spaces.Text(3, charset="ab"), ["a", "bb"], "ab", ["c", "abab", 1]),
}


@pytest.mark.parametrize("world", WORLDS)
def test_a_policy_knows_its_observations_also_when_saved(world, tmp_path):
    space, points, unmet, strangers = WORLDS[world]
    env = Echo(space, points)
    learned = lpmdp.learn(env, "q-learning", samples=200, rng=0)
    lpmdp.save(tmp_path / "learned", learned)
    loaded = lpmdp.load(tmp_path / "learned")
    for policy in (learned.policy, loaded.policy, pickle.loads(pickle.dumps(learned.policy))):
        assert [policy(point) for point in points] == [0, 1]
        assert sorted(map(policy, policy.space.states)) == [0, 1]
        assert policy(unmet) in (0, 1)
        for stranger in ["banana", None, env.reset(), (1, (2, [3])), *strangers]:
            with pytest.raises(ModelError, match="is no observation"):
                policy(stranger)


def test_nested_lists_stand_for_the_array():
    policy = lpmdp.learn(Echo(*WORLDS["array"][:2]), "q-learning", samples=200, rng=0).policy
    assert [policy([[1, 0], [0, 1]]), policy([[1, 1], [1, 1]])] == [0, 1]


def test_a_mask_is_honoured_and_asked_for_in_a_state_never_met(tmp_path):
    env = gymnasium.make("Taxi-v4")
    lpmdp.save(tmp_path / "policy", lpmdp.learn(env, "q-learning", samples=500, rng=0).policy)
    policy = lpmdp.load(tmp_path / "policy")
    for state in range(500):
        mask = env.unwrapped.action_mask(state)
        assert mask[policy(state, mask=mask)]
        assert mask[policy.sample(state, 0, mask=mask)]
        if state in policy.space.states:
            assert policy(state) == policy(state, mask)
        else:
            with pytest.raises(ModelError, match="never met.*mask="):
                policy(state)
    taxi = lpmdp.from_gymnasium(env)
    assert lpmdp.regret(taxi, policy) > 0
    assert lpmdp.regret(taxi, lpmdp.Policy(taxi, policy)) == lpmdp.regret(taxi, policy)
    bad = [([0] * 6, "allows no action"), ([1, 1], "2 actions"), ("all", "0 or 1")]
    for mask, message in [*bad, (range(6), "0 or 1"), ([0] * 5 + [-np.inf], "0 or 1")]:
        with pytest.raises(ModelError, match=message):
            policy(0, mask=mask)


def test_a_natural_is_played_in_the_model_as_its_observation_is():
    env = gymnasium.make("Blackjack-v1")
    cards = lpmdp.from_gymnasium(env)
    policy = lpmdp.learn(env, "q-learning", samples=1500, rng=0).policy
    played = lpmdp.Policy(cards, policy)
    naturals = [state for state in cards.states if len(state) == 4]
    assert any(policy(state[:3]) != policy.otherwise for state in naturals)
    assert [played(state) for state in naturals] == [policy(state[:3]) for state in naturals]


def test_a_models_policy_takes_a_mask_too():
    machine = lpmdp.envs.maintenance()
    policy = lpmdp.Policy(machine, dict.fromkeys([2, 3, 4], "run"))
    assert [policy(2, mask=[1, 1]), policy(2, mask=[0, 1])] == ["run", "repair"]
    assert policy(2, mask=pd.Series({"repair": True, "run": False})) == "repair"
    with pytest.raises(ModelError, match="allows no action in state 1"):
        policy(1, mask=[0, 1])  # a new machine cannot be repaired
    mixed = lpmdp.Policy(machine, probabilities=machine.space.uniform())
    assert {mixed.sample(2, seed, mask=[False, True]) for seed in range(9)} == {"repair"}


def test_an_episode_that_starts_in_a_terminal_state_is_over_at_once():
    env = lpmdp.to_gymnasium(lpmdp.envs.gambler(10))
    policy = lpmdp.learn(env, samples=20_000, discount=1, rng=0).policy
    model = lpmdp.from_gymnasium(env, discount=1)
    assert lpmdp.regret(model, policy) < 0.01
    assert policy(0, mask=np.zeros(env.action_space.n)) is None


class Choice(gymnasium.Env):
    """One step, which pays the sum of the action's parts. The mask allows only some."""

    observation_space = spaces.Discrete(1)

    def __init__(self, space, mask):
        self.action_space = space
        self.info = {"action_mask": mask}
        self.taken = set()

    def reset(self, *, seed=None, options=None):
        return 0, self.info

    def step(self, action):
        parts = [action["x"], action["y"]] if isinstance(action, dict) else action
        self.taken.add(tuple(np.hstack(parts).tolist()))
        return 0, float(np.hstack(parts).sum()), True, False, self.info


def bits(*values):
    return np.array(values, dtype=np.int8)


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (PAIR, {"x": bits(1, 1, 0), "y": bits(0, 1)}),
        (spaces.Dict(y=PAIR["y"], x=PAIR["x"]), {"x": bits(1, 1, 0), "y": bits(0, 1)}),
        (spaces.MultiBinary(3), bits(0, 2, 1)),
        (spaces.MultiDiscrete([2, 3]), (bits(1, 0), bits(1, 0, 1))),
        (spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]), (bits(1, 1), bits(0, 2))),
    ],
)
def test_a_mask_means_what_it_does_to_gymnasium(space, mask):
    env, sampled = Choice(space, mask), Choice(space, mask)
    space.seed(0)
    for _ in range(100):
        sampled.step(space.sample(mask))
    policy = lpmdp.learn(env, "q-learning", samples=300, rng=0).policy
    assert env.taken == sampled.taken
    assert tuple(np.hstack(policy(0, mask))) == max(sampled.taken, key=sum)


def test_a_mask_that_changes_is_refused():
    class Growing(Choice):
        def step(self, action):
            self.info = {"action_mask": bits(2, 2)}
            return super().step(action)

    with pytest.raises(ModelError, match="not what it was there before"):
        lpmdp.learn(Growing(spaces.MultiBinary(2), bits(0, 2)), samples=10)


class Cheat(gymnasium.Env):
    """A corridor. Action 1 goes on, and 0 starts again. In the `locked` cells, 2 would pay 100."""

    action_space = spaces.Discrete(3)
    initial_state_distrib: ClassVar = {0: 1}

    def __init__(self, length, locked):
        self.observation_space = spaces.Discrete(length)
        self.locked = locked
        self.P = {
            cell: {
                0: [(1, 0, 0, False)],
                1: [(1, min(cell + 1, length - 1), 1, cell == length - 1)],
                2: [(1, cell, 100 * (cell in locked), True)],
            }
            for cell in range(length)
        }

    def info(self):
        return {"action_mask": bits(1, 1, self.cell not in self.locked)}

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return 0, self.info()

    def step(self, action):
        assert self.info()["action_mask"][action]
        ((_, self.cell, reward, ends),) = self.P[self.cell][action]
        return self.cell, reward, ends, False, self.info()


@pytest.mark.parametrize("locked", [range(60), [57]])
def test_what_the_mask_forbids_is_not_in_the_model(locked):
    env = Cheat(60, locked)
    mdp = lpmdp.from_gymnasium(env, discount=0.5)
    assert {(cell, 2) for cell in range(60)} - set(mdp.pairs) == {(cell, 2) for cell in locked}
    assert lpmdp.solve(mdp).objective == pytest.approx(2)
    assert mdp.actions == (0, 1, 2)  # so that it can be learned in this environment


def test_a_model_that_offers_what_the_live_mask_forbids_is_refused():
    env = Cheat(3, [1])
    with pytest.raises(ModelError, match="forbids state 1, action 2, which the model offers"):
        lpmdp.learn(lpmdp.from_gymnasium(Cheat(3, [])), "q-learning", env=env, samples=500, rng=0)
    learned = lpmdp.learn(lpmdp.from_gymnasium(env), "q-learning", env=env, samples=2000, rng=0)
    assert learned.policy(1) != 2


def test_masks_that_a_search_cannot_all_see_are_refused(monkeypatch):
    monkeypatch.setattr("lpmdp.gym.masks._MOST_STEPS", 30)
    with pytest.raises(ModelError, match="forbids actions that its table P lists"):
        lpmdp.from_gymnasium(Cheat(60, range(60)))


def test_taxi_keeps_its_pairs_unless_a_forbidden_one_pays():
    env = TaxiEnv()
    assert len(lpmdp.from_gymnasium(env).pairs) == 3000
    best = lpmdp.solve(lpmdp.from_gymnasium(env)).objective
    state = next(state for state in range(1, 500) if not env.action_mask(state)[5])
    env.P[state][5] = [(1.0, state, 100, True)]
    assert lpmdp.solve(lpmdp.from_gymnasium(env)).objective == pytest.approx(best)
