import runpy
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import lpmdp
import lpmdp.gym
from lpmdp import ModelError
from tests.support import METHODS, ROOT

Corridor = runpy.run_path(ROOT / "envs/corridor.py")["Corridor"]
ANSWERS = [
    ("FrozenLake-v1", {}, 14 / 17, 0.542026),
    ("FrozenLake8x8-v1", {}, 1, 0.414640),
    ("CliffWalking-v1", {}, -13, -12.247898),
    ("CliffWalkingSlippery-v1", {}, -64.709176, -46.352672),
    ("Taxi-v4", {}, 7.93, 6.327464),
    ("Taxi-v4", {"is_rainy": True}, 3.954575, 2.247629),
    ("Blackjack-v1", {}, -0.0431131, None),
    ("Blackjack-v1", {"sab": False}, -0.0465560, None),
    ("Blackjack-v1", {"sab": False, "natural": True}, -0.0257292, None),
]


@pytest.mark.parametrize(("name", "options", "total", "discounted"), ANSWERS)
def test_every_method_gives_the_known_returns(name, options, total, discounted):
    assert lpmdp.from_gymnasium(name, **options).discount == (0.99 if discounted else 1)
    for discount, expected in ((1, total), (None, discounted or total)):
        mdp = lpmdp.from_gymnasium(name, discount=discount, **options)
        for method in METHODS:
            solution = lpmdp.solve(mdp, method)
            assert solution.objective == pytest.approx(expected, abs=1.5e-6)
            assert mdp.start @ lpmdp.evaluate(mdp, solution.policy) == pytest.approx(
                expected, abs=1e-6
            )


def assert_earns_its_prediction(env, episodes):
    solution, returns = lpmdp.solve(lpmdp.from_gymnasium(env, discount=1)), np.zeros(episodes)
    env.reset(seed=0)
    for episode in range(episodes):
        state, ended = env.reset()[0], False
        while not ended:
            state, reward, ended, *_ = env.step(solution.policy(state))
            returns[episode] += reward
    assert returns.mean() == pytest.approx(
        solution.objective, abs=4 * returns.std() / episodes**0.5 + 1e-9
    )


@pytest.mark.parametrize("many", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("name", "options"), [case[:2] for case in ANSWERS])
def test_optimal_policies_earn_it_in_the_real_environment(name, options, many):
    episodes = (8000 if name.startswith("Blackjack") else 200) * (25 if many else 1)
    assert_earns_its_prediction(gymnasium.make(name, **options).unwrapped, episodes)


def test_a_users_own_environment():
    check_env(Corridor(), skip_render_check=True)
    assert_earns_its_prediction(Corridor(), 1000)


@pytest.mark.parametrize("name", [name for name in gymnasium.registry if name.startswith("lpmdp/")])
def test_registered_environments_pass_the_checker(name):
    env = gymnasium.make(name).unwrapped
    check_env(env)
    assert abs(
        lpmdp.solve(lpmdp.from_gymnasium(env, discount=env.mdp.discount)).objective
    ) == pytest.approx(abs(lpmdp.solve(env.mdp).objective))


def test_a_model_played_as_an_environment_earns_its_value():
    assert_earns_its_prediction(lpmdp.to_gymnasium(lpmdp.envs.gambler(10)), 3000)


def test_ids_need_no_import():
    code = "import gymnasium; print(gymnasium.make('lpmdp.gym:lpmdp/Ring-v0').action_space)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "Discrete(2)"


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPole-v1", "continuous observations"),
        ("Taxi-v3", "Taxi-v4"),
        ("Blackjak-v1", "Blackjack"),
        (gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger=False"),
        (
            gymnasium.wrappers.TransformReward(gymnasium.make("Taxi-v4"), abs),
            "TransformReward.*unwrapped",
        ),
    ],
)
def test_what_cannot_be_modelled_is_refused(env, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.from_gymnasium(env)
