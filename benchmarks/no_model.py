"""Learning from a live environment whose table the learner cannot see."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np

import lpmdp
from benchmarks.tools import header, row, timed

DISCOUNT = 0.99
SEEDS = 10
STEPS = {
    "FrozenLake-v1": 20_000,
    "FrozenLake8x8-v1": 200_000,
    "Taxi-v4": 30_000,
    "CliffWalkingSlippery-v1": 100_000,
    "RiverSwim": 20_000,
}

# Each hides its best policy from a learner that trusts its first samples. With it, the steps given.
TRAPS = {
    "Two arms that pay 1 with chances .5 and .6": (lambda: arms((0.5, 1), (0.6, 1)), 3000),
    "A sure 0.2, or a fair coin for 1": (lambda: arms((1, 0.2), (0.5, 1)), 2000),
    "A sure 1, or 100 with chance .05": (lambda: arms((1, 1), (0.05, 100)), 2000),
    "Quit, or pay 1 five times and win 100": (lambda: corridor(6), 2000),
    "Quit, or pay 1 five times and win 100 with chance .3": (lambda: corridor(6, 0.3), 3000),
    "Quit, or pay 1 29 times and win 100": (lambda: corridor(30), 4000),
    "DeepSea of size 10": (partial(lpmdp.envs.deep_sea, 10, discount=DISCOUNT), 5000),
    "DeepSea of size 20": (partial(lpmdp.envs.deep_sea, 20, discount=DISCOUNT), 10_000),
}


def arms(*prizes: tuple[float, float]) -> lpmdp.MDP:
    """One choice among arms, each a chance and the prize that it pays with that chance."""

    def outcomes(state: int, arm: int) -> list[tuple[float, None, float]]:
        chance, prize = prizes[arm]
        return [(chance, None, prize), (1 - chance, None, 0.0)]

    actions = range(len(prizes))
    return lpmdp.from_function(0, lambda _: actions, outcomes, discount=DISCOUNT, sense="reward")


def corridor(length: int, chance: float = 1.0) -> lpmdp.MDP:
    """Quitting is free, and each step on costs 1. The last step wins 100 with the chance given."""

    def outcomes(place: int, action: str) -> list[tuple[float, int | None, float]]:
        if action == "quit":
            return [(1.0, None, 0.0)]
        if place < length - 1:
            return [(1.0, place + 1, -1.0)]
        return [(chance, None, 100.0), (1 - chance, None, 0.0)]

    actions = ["quit", "on"]
    return lpmdp.from_function(0, lambda _: actions, outcomes, discount=DISCOUNT, sense="reward")


class Hidden(gymnasium.Env):
    """An environment's steps alone, with its rewards scaled and Gaussian noise added."""

    def __init__(self, env: gymnasium.Env, scale: float = 1.0, noise_sd: float = 0.0):
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self._step = env.step
        self._reset = env.reset
        self._scale = scale
        self._noise_sd = noise_sd

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=None if seed is None else seed + 1)
        return self._reset(seed=seed)

    def step(self, action: Any) -> Any:
        state, reward, terminated, truncated, info = self._step(action)
        if self._noise_sd:
            reward += self._noise_sd * self.np_random.standard_normal()
        return state, self._scale * reward, terminated, truncated, info


def problem(name: str) -> tuple[Callable[[], gymnasium.Env], lpmdp.MDP]:
    """A way to make the environment, and the true model by the environment's own labels."""
    if name != "RiverSwim":
        return partial(gymnasium.make, name), lpmdp.from_gymnasium(name, discount=DISCOUNT)
    river = lpmdp.envs.river_swim(12, discount=DISCOUNT)
    return partial(lpmdp.to_gymnasium, river), by_position(river)


def by_position(mdp: lpmdp.MDP) -> lpmdp.MDP:
    """The model with the labels that `to_gymnasium` shows."""
    return lpmdp.from_pairs(
        mdp.transitions,
        mdp.pair_states,
        mdp.pair_actions,
        rewards=mdp.rewards,
        ending=mdp.ending,
        discount=mdp.discount,
        start=mdp.start,
    )


def final_regrets(mdp: lpmdp.MDP, steps: int, seeds: int, scale: float = 1.0) -> np.ndarray:
    """The default learner's regret in each run, when it sees only the model's steps."""
    env = Hidden(lpmdp.to_gymnasium(mdp), scale)
    truth = by_position(mdp)
    options = {"samples": steps, "discount": mdp.discount, "checkpoints": 1}
    runs = (lpmdp.learn(env, rng=seed, **options) for seed in range(seeds))
    return np.array([lpmdp.regret(truth, learned.policy) for learned in runs])


def regrets(name: str, learner: str, seeds: int = SEEDS, **changes: float) -> np.ndarray:
    """The mean final and cumulative regret, in the units of the unchanged environment."""
    make, truth = problem(name)
    best = lpmdp.solve(truth)
    gaps = dict(zip(truth.pairs, best.values[truth.pair_states] - best.q_values, strict=True))
    results = []
    for seed in range(seeds):
        env = Hidden(make(), **changes)
        learned = lpmdp.learn(env, learner, samples=STEPS[name], checkpoints=1, rng=seed)
        steps = learned.experience
        by_pair = np.array([gaps.get(pair, 0.0) for pair in steps.space.pairs])
        results.append((lpmdp.regret(truth, learned.policy), by_pair[steps.pairs].sum()))
    return np.mean(results, axis=0)


def step_at_random(env: gymnasium.Env, steps: int) -> None:
    env.reset(seed=0)
    for _ in range(steps):
        _, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if terminated or truncated:
            env.reset()


def time_ratio(name: str) -> float:
    lpmdp.learn(gymnasium.make(name), samples=1000, rng=0)
    ours = partial(lpmdp.learn, gymnasium.make(name), samples=STEPS[name], rng=0)
    plain = partial(step_at_random, gymnasium.make(name), STEPS[name])
    return float(np.median([timed(ours)[0] / timed(plain)[0] for _ in range(3)]))


def main() -> None:
    warnings.simplefilter("ignore")
    runs = {
        "ModelBased": ("model-based", {}),
        "Q-learning": ("q-learning", {}),
        "Sarsa": ("sarsa", {}),
        "PrimalDual": ("primal-dual", {}),
        "ModelBased, noise sd 1": ("model-based", {"noise_sd": 1.0}),
        "Q-learning, noise sd 1": ("q-learning", {"noise_sd": 1.0}),
    }
    header("Regret (cumulative regret)", *STEPS)
    for title, (learner, changes) in runs.items():
        results = (regrets(name, learner, **changes) for name in STEPS)
        row(title, *(f"{final:.2g} ({cumulative:,.0f})" for final, cumulative in results))
    print()
    header("ModelBased on", "Steps", "Runs of 40 that end with a wrong policy")
    for title, (build, steps) in TRAPS.items():
        row(title, f"{steps:,}", f"{np.count_nonzero(final_regrets(build(), steps, 40))}")
    regret = final_regrets(lpmdp.envs.blackjack(), 400_000, 5).mean()
    print(f"\nRegret on a hidden Blackjack table after 400,000 steps: {regret:.2g}\n")
    header("ModelBased on", "Its time over that of random steps")
    for name in ("Taxi-v4", "FrozenLake8x8-v1"):
        row(name, f"{time_ratio(name):.2f}")
