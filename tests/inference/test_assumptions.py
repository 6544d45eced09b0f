"""A certificate checks what it assumes, and Adaptive stops only once it could have."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import lpmdp
from benchmarks import calibration
from benchmarks.calibration import choice
from lpmdp import Adaptive, ModelError
from lpmdp.data.observations import record
from lpmdp.inference.intervals import Assumptions

TWO = choice([0, 1])


def observed(mdp, actions, costs):
    seen = lpmdp.Observations(mdp)
    seen.add(0 * actions, actions, costs)
    return seen


def run(mdp, learner, noise, seed, samples=10**5):
    def sampler(states, actions, rng):
        return noise(actions, rng)

    return lpmdp.learn(mdp, learner, samples=samples, sampler=sampler, checkpoints=1, rng=seed)


def test_a_noise_sd_that_is_a_tenth_of_the_truth_is_refused_at_once():
    for seed in range(30):
        seen = lpmdp.Observations(TWO)
        with pytest.raises(ModelError, match="contradict noise_sd=1.*value_range"):
            lpmdp.learn(
                TWO,
                Adaptive(0.1, noise_sd=1),
                samples=10**5,
                sampler=lambda states, actions, rng: rng.normal(actions, 10),
                observations=seen,
                rng=seed,
            )
        assert seen.count.sum() == 20


@pytest.mark.filterwarnings("ignore:The budget")
@pytest.mark.parametrize("sd", [2, 3])
def test_a_noise_sd_that_is_too_near_to_refuse_does_no_harm(sd):
    false = 0
    for seed in range(25):
        with suppress(ModelError):
            learned = run(TWO, Adaptive(0.1, noise_sd=1), lambda a, r: r.normal(a, sd), seed)
            false += lpmdp.regret(TWO, learned.policy) > learned.certificate.regret_bound
    assert false <= 1


def test_each_kind_of_contradiction_is_seen():
    rng = np.random.default_rng(0)
    actions = np.arange(20_000) % 2
    costs = rng.normal(actions, 0.5)
    costs[7] = 40  # too little to move the variance past 1
    with pytest.raises(ModelError, match="action 1 run from .* to 40"):
        lpmdp.certify(TWO, [0], observed(TWO, actions, costs), noise_sd=1)

    many = choice(np.zeros(200))
    actions = np.arange(400) % 200  # too few to tell for any one pair
    with pytest.raises(ModelError, match="contradict"):
        lpmdp.certify(many, [0], observed(many, actions, rng.normal(0, 1.5, 400)), noise_sd=1)

    actions = np.array([0, 0, 1, 1])
    with pytest.raises(ModelError, match="contradict noise_sd=0"):
        lpmdp.certify(TWO, [0], observed(TWO, actions, [0, 0, 1, 1.001]), noise_sd=0)
    rounded = observed(TWO, actions, [0.1 + 0.2, 0.3, 1, 1])
    assert lpmdp.certify(TWO, [0], rounded, noise_sd=0).regret_bound == 0


@pytest.mark.parametrize("noise", ["gaussian", "coin"])
def test_a_rightly_stated_noise_sd_is_hardly_ever_refused_however_often_it_is_checked(noise):
    stated = Assumptions(0.95, None, 1)
    refused = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        seen = lpmdp.Observations(TWO)
        try:
            for size in 2 ** np.arange(1, 12):
                costs = (
                    rng.normal(size=size) if noise == "gaussian" else rng.choice([-1.0, 1], size)
                )
                record(seen, np.arange(size) % 2, costs)
                stated.check(seen)
        except ModelError:
            refused += 1
    assert refused <= 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The budget", "ignore:This certificate")
def test_with_no_stated_noise_adaptive_waits_for_rare_events():
    mdp = choice([10, 25])

    def noise(actions, rng):
        return rng.normal(10 - 5 * actions + 2000 * actions * (rng.random(len(actions)) < 0.01))

    runs = [run(mdp, Adaptive(0.1), noise, seed, 10**4) for seed in range(40)]
    assert sum(lpmdp.regret(mdp, one.policy) > one.certificate.regret_bound for one in runs) <= 2
    assert min(one.observations.count.min() for one in runs) >= 500


def test_the_certificate_says_how_rare_an_event_it_covers():
    learned = run(TWO, Adaptive(0.1), lambda a, rng: rng.normal(a, 0.1), 0)
    assert learned.samples == 1000
    assert "no event rarer than 3/500" in repr(learned.certificate)
    with pytest.warns(UserWarning, match="before each pair had the 500.*rarer than 3/50"):
        run(TWO, Adaptive(0.1), lambda a, rng: rng.normal(a, 0.1), 0, samples=100)


def test_counted_probabilities_do_not_pass_for_known():
    ring = lpmdp.envs.ring()
    habit = lpmdp.Policy(ring, probabilities=[0.5] * 6)
    steps = lpmdp.simulate(ring, habit, episodes=1, steps=40, rng=0).experience
    model = lpmdp.estimate(steps, discount=0.9)
    seen = lpmdp.read_observations(steps.to_frame(), model)
    fitted = lpmdp.fit(model, seen)
    for counted in (model, model.without_costs(), model.replace(discount=0.5), fitted.mdp):
        with pytest.raises(ModelError, match="counted.*improve.*assess"):
            lpmdp.certify(counted, fitted.policy, seen, noise_sd=1)
    with pytest.raises(ModelError, match="counted.*improve.*assess"):
        lpmdp.learn(model, Adaptive(0.1, noise_sd=1), samples=100)


@pytest.mark.parametrize("stated", [{"value_range": (0, 10)}, {"noise_sd": 0.5}])
def test_adaptive_avoids_a_dead_end_at_discount_1(stated):
    rows = [("home", "road", "goal", 6), ("home", "bog", "stuck", 2), ("stuck", "wait", "stuck", 1)]
    table = pd.DataFrame(rows, columns=["state", "action", "next_state", "cost"])
    mdp = lpmdp.from_frame(table.assign(probability=1), discount=1, terminal=["goal"], start="home")
    learned = lpmdp.learn(mdp, Adaptive(0.1, **stated), samples=10**5, rng=0)
    assert learned.policy("home") == "road"
    assert learned.certificate.regret_bound <= 0.1


@pytest.mark.slow
@pytest.mark.parametrize("family", calibration.CHOICES)
def test_certificates_hold_on_hard_logs(family):
    def trial(rng):
        return calibration.choice_trial(calibration.CHOICES[family], rng, ["certify"])

    held = calibration.results(trial, 20).groupby("claim")["held"].mean()
    assert len(held) == 3
    assert held.min() >= 0.9
