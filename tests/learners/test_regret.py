"""Mean regret over ten seeds, with no options set."""

import gymnasium
import numpy as np
import pytest

import lpmdp
from benchmarks.models import garnet
from tests.support import noisy

pytestmark = pytest.mark.slow
RING, CARDS = lpmdp.envs.ring(), lpmdp.envs.blackjack()


def mean_regret(mdp, learner, samples, seeds=10, **options):
    blind = mdp.without_costs() if options else mdp
    runs = (lpmdp.learn(blind, learner, samples=samples, rng=s, **options) for s in range(seeds))
    return np.mean([lpmdp.regret(mdp, run.policy) for run in runs])


@pytest.mark.parametrize("scale", [1, 1e6, 1e-6])
@pytest.mark.parametrize(
    ("name", "samples", "most"),
    [("ring", 2e4, 0), ("CliffWalking-v1", 1e5, 0.05), ("Taxi-v4", 1e6, 0.01)],
)
def test_psgd(name, samples, most, scale):
    mdp = RING if name == "ring" else lpmdp.from_gymnasium(name)
    assert mean_regret(mdp, "psgd", samples, sampler=noisy(mdp, scale=scale)) <= most


@pytest.mark.parametrize(
    ("learner", "most"),
    [
        ("psgd", 5e-4),
        ("two-timescale", 1e-3),
        ("markov-psgd", 2e-3),
        ("q-learning", 5e-3),
        ("actor-critic", 1e-2),
    ],
)
def test_blackjack_and_the_ring(learner, most):
    assert mean_regret(CARDS, learner, 2e6) <= most
    assert mean_regret(RING, learner, 2e5) == 0


def test_live_blackjack():
    env = gymnasium.make("Blackjack-v1")
    assert mean_regret(lpmdp.from_gymnasium(env), "two-timescale", 3e5, seeds=2, env=env) <= 0.01


def test_a_random_model():
    mdp = garnet(1000, 5, 5, 0.95).build()
    assert mean_regret(mdp, "psgd", 2e6, sampler=noisy(mdp)) < 0.3
