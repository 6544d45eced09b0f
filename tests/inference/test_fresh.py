"""The bound on fresh samples, apart from the rules by which Adaptive uses it."""

import numpy as np
import pandas as pd
import pytest

import lpmdp
from lpmdp.inference.advantages import Advantages
from lpmdp.inference.fresh import PLANNED_BLOCKS, FreshTest
from lpmdp.inference.intervals import Assumptions
from tests.support import brute_force, model_of, random_arrays

DISCOUNT = 0.7
STATED = {"range": ((0, 1), None), "scale": (None, 0.5), "both": ((0, 1), 0.5)}


def sample(seen, means, counts, rng):
    """Add costs of 0 or 1, and return them with their pairs."""
    pairs = np.repeat(np.arange(means.size), counts)
    costs = 1.0 * (rng.random(len(pairs)) < means.ravel()[pairs])
    seen.add(*np.divmod(pairs, means.shape[1]), costs)
    return pairs, costs


def begun(mdp, seen, stated, risk, samples, rng):
    """A test of the policy that fits the observations, and that policy."""
    policy = lpmdp.fit(mdp, seen).policy
    advantages = Advantages(mdp.dynamics, policy.choice)
    test = FreshTest(mdp, seen, advantages, Assumptions(0.95, *STATED[stated]), risk, rng)
    test.begin(rng.dirichlet(np.full(len(mdp.pairs), 5)), samples)
    return test, policy


@pytest.mark.parametrize("stated", ["range", "scale"])
def test_the_bound_is_the_manuals_formula(stated):
    rng = np.random.default_rng(0)
    rows, _ = random_arrays(0, states=4, actions=2)
    means = rng.uniform(0.3, 0.4, (4, 2))
    mdp = model_of(rows, means, DISCOUNT)
    seen = lpmdp.Observations(mdp)
    sample(seen, means, 40, rng)
    earlier = seen.mean.copy()
    test, policy = begun(mdp, seen, stated, 0.05, 3000, rng)
    blocks = 5
    pairs, costs = sample(seen, means, blocks * test.block, rng)
    # They come in any order and any batches, and what passes the whole blocks plays no part.
    for batch in np.array_split(rng.permutation(len(pairs)), 7):
        test.add(pairs[batch], costs[batch])
    test.add(np.zeros(5000, dtype=int), np.ones(5000))
    assert test.blocks == blocks

    own = policy.choice
    flow = np.repeat(np.eye(4), 2, axis=0) - DISCOUNT * rows.reshape(8, 4)
    k = np.eye(8) - flow @ np.linalg.solve(flow[own], np.eye(8)[own])
    squares = np.bincount(pairs, (costs - earlier[pairs]) ** 2)
    reach = np.maximum(earlier, 1 - earlier)
    if stated == "scale":
        squares = blocks * test.block * 0.5**2
        reach = np.zeros(8)
    v = (k / test.block) ** 2 @ squares
    rho = np.linalg.norm(k * reach / test.block, axis=1)
    g = test._scales
    margins = (np.log(1 / 0.05) * (g + rho) + v / (2 * g)) / blocks
    margins[own] = 0
    lowest = k @ (np.bincount(pairs, costs) / (blocks * test.block)) - margins
    expected = -mdp.start @ brute_force(rows, lowest.reshape(4, 2), DISCOUNT)
    assert expected > 0
    assert test.bound(np.inf) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("stated", STATED)
@pytest.mark.parametrize("usual", [0.02, 0.45])
def test_the_bound_holds_at_every_look(stated, usual):
    """One decision is the hardest case, as the proof then gives nothing away in its last step."""
    risk = 0.3
    means = np.array([[usual, usual + 0.02]])
    mdp = model_of(np.ones((1, 2, 1)), means, DISCOUNT)
    failures = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        seen = lpmdp.Observations(mdp)
        seen.add([0] * 4, [0, 0, 1, 1], [1, 0, 0, 0])  # misleading: the worse action looks better
        test, policy = begun(mdp, seen, stated, risk, 2000, rng)
        bounds = []
        for _ in range(1, 2 * PLANNED_BLOCKS):
            assert test.add(*sample(seen, means, test.block, rng))
            bounds.append(test.bound(np.inf))
        failures.append(min(bounds) < lpmdp.regret(mdp, policy))
    assert np.mean(failures) <= risk


@pytest.mark.slow
@pytest.mark.parametrize("stated", [{"value_range": (0, 1)}, {"noise_sd": 0.5}])
def test_adaptive_proves_more_than_certify_can_and_is_right(stated):
    fresh = 0
    failures = 0
    for seed in range(40):
        rows, _ = random_arrays(seed, states=20, actions=2)
        means = np.random.default_rng(seed).uniform(0.4, 0.5, (20, 2))
        mdp = model_of(rows, means, DISCOUNT)

        def sampler(states, actions, rng, means=means):
            return 1.0 * (rng.random(len(states)) < means[states, actions])

        learner = lpmdp.Adaptive(0.05, **stated)
        learned = lpmdp.learn(mdp, learner, samples=10**7, sampler=sampler, checkpoints=1, rng=seed)
        bound = learned.certificate.regret_bound
        again = lpmdp.certify(mdp, learned.policy, learned.observations, **stated)
        fresh += again.regret_bound > 0.05 >= bound
        failures += lpmdp.regret(mdp, learned.policy) > bound
    assert fresh >= 30
    assert failures <= 2


@pytest.mark.parametrize("seed", range(3))
def test_in_a_study_a_fresh_proof_stands_late_lost_and_unasked_samples(seed):
    rng = np.random.default_rng(seed)
    rows, _ = random_arrays(seed, states=20, actions=2)
    means = rng.uniform(0.4, 0.5, (20, 2))
    mdp = model_of(rows, means, DISCOUNT)
    study = lpmdp.Study(mdp.without_costs(), lpmdp.Adaptive(0.1, value_range=(0, 1)), rng=seed)

    def measured(trials):
        chances = means[trials["state"], trials["action"]]
        return trials.assign(cost=1.0 * (rng.random(len(trials)) < chances))

    while len(study.ask(4000)):
        pending = study.pending
        luck = rng.random(len(pending))
        study.cancel(pending["trial"][luck < 0.1])
        study.tell(measured(pending[luck > 0.3].sample(frac=1, random_state=rng)))
        study.tell(measured(pd.DataFrame({"state": [0] * 300, "action": 1})))
    learned = study.result()
    again = lpmdp.certify(mdp, learned.policy, learned.observations, value_range=(0, 1))
    assert lpmdp.regret(mdp, learned.policy) <= learned.certificate.regret_bound <= 0.1
    assert again.regret_bound > 0.1  # so the proof was on fresh samples
