"""Every learner's mean regret with no options set, over ten seeds."""

import warnings

import gymnasium
import numpy as np

import lpmdp
from benchmarks.models import noisy_sampler
from benchmarks.tools import header, row

SEEDS = range(10)


def table(learners: list[str], cases: list[tuple[str, lpmdp.MDP, float, float | None]]) -> None:
    header("Model", "Samples", *learners)
    for name, mdp, samples, sd in cases:
        sampler = sd and noisy_sampler(mdp, sd)
        result = lpmdp.compare(
            mdp, learners, samples=samples, repeats=len(SEEDS), sampler=sampler, rng=0
        )
        row(name, f"{samples:.0e}", *(f"{regret:.2g}" for regret in result.summary()["regret"]))
    print()


def main() -> None:
    warnings.simplefilter("ignore")
    ring, cards = lpmdp.envs.ring(), lpmdp.envs.blackjack()
    names = "Blackjack-v1", "CliffWalking-v1", "Taxi-v4", "FrozenLake8x8-v1"
    dealt, cliff, taxi, lake = map(lpmdp.from_gymnasium, names)
    shared = [
        ("Blackjack, 290 states", cards, 2e6, None),
        ("Blackjack-v1", dealt, 2e6, None),
        ("Taxi, noise sd 1", taxi, 1e6, 1),
        ("FrozenLake 8×8, noise sd 0.1", lake, 1e6, 0.1),
    ]
    table(
        ["psgd", "plug-in"],
        [("Ring", ring, 2e4, None), ("CliffWalking, noise sd 1", cliff, 1e5, 1), *shared],
    )
    table(
        ["two-timescale", "markov-psgd", "q-learning", "actor-critic"],
        [("Ring", ring, 2e5, None), ("CliffWalking, noise sd 1", cliff, 1e6, 1), *shared],
    )
    env = gymnasium.make("Blackjack-v1")
    live = [lpmdp.learn(dealt, "two-timescale", samples=3e5, env=env, rng=seed) for seed in SEEDS]
    regrets = [lpmdp.regret(dealt, learned.policy) for learned in live]
    print(
        f"Two-timescale on live Blackjack-v1, 3e5 steps: "
        f"mean {np.mean(regrets):.2g}, worst {max(regrets):.2g}"
    )
    for tolerance in (0.01, 0.001):
        learner = lpmdp.Adaptive(tolerance, value_range=(-1, 1))
        used = [lpmdp.learn(cards, learner, samples=1e8, rng=seed).samples for seed in SEEDS]
        print(
            f"Samples to certify Blackjack to {tolerance}: "
            f"mean {np.mean(used):.2g}, worst {max(used):.2g}"
        )
