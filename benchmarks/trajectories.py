"""Simulated Q-learning against a plain Python loop over the Gymnasium environment."""

import random
import warnings
from collections import defaultdict
from functools import partial

import gymnasium

import lpmdp
from benchmarks.tools import allocated, header, row, timed


def plain_q_learning(name: str, discount: float, steps: int) -> None:
    env, rng = gymnasium.make(name), random.Random(0)
    actions = int(env.action_space.n)
    q = defaultdict(lambda: [0.0] * actions)
    state, _ = env.reset(seed=0)
    for _ in range(steps):
        values = q[state]
        action = rng.randrange(actions) if rng.random() < 0.2 else values.index(max(values))
        state, reward, terminated, truncated, _ = env.step(action)
        ahead = 0.0 if terminated else discount * max(q[state])
        values[action] += 0.1 * (reward + ahead - values[action])
        if terminated or truncated:
            state, _ = env.reset()


def main() -> None:
    warnings.simplefilter("ignore")
    header("Steps a second on", "lpmdp", "Python loop", "Ratio")
    for name in ("Blackjack-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4"):
        mdp = lpmdp.from_gymnasium(name)
        learn = partial(lpmdp.learn, mdp, "q-learning", rng=0)
        learn(samples=10**4)
        ours = 10**7 / timed(partial(learn, samples=10**7))[0]
        plain = 10**5 / timed(partial(plain_q_learning, name, mdp.discount, 10**5))[0]
        row(name, f"{ours:.3g}", f"{plain:.3g}", f"{ours / plain:.0f}")
    print()
    for steps in (4 * 10**7, 16 * 10**7):
        peak = allocated(partial(learn, samples=steps))
        print(f"Peak allocation over {steps:.1e} steps of Taxi: {peak / 1e6:.1f} MB")
