"""A certificate that assumes Gaussian noise says so, and widens when the samples say otherwise."""

import warnings

import numpy as np
import pytest

import lpmdp
from benchmarks.calibration import choice
from tests.support import model_of, random_arrays

RING = lpmdp.envs.ring()
STATES, ACTIONS = map(list, zip(*RING.pairs, strict=True))
NOISES = {
    "lognormal": lambda means, rng: means * rng.lognormal(-2, 2, means.shape),
    "exponential": lambda means, rng: rng.exponential(means),
    "rare": lambda means, rng: 1.0 * (rng.random(means.shape) < 0.05 * means),
    "rare, beside noise": lambda means, rng: rng.normal(
        rng.random(means.shape) < 0.05 * means, 0.01
    ),
}


def logged(costs):
    """Observations of the ring, from a row of six costs for each round."""
    seen = lpmdp.Observations(RING)
    seen.add(STATES * len(costs), ACTIONS * len(costs), np.ravel(costs))
    return seen


def certified(mdp, seen):
    """The fitted policy, its certificate, and whether there was a warning."""
    policy = lpmdp.fit(mdp, seen).policy
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        certificate = lpmdp.certify(mdp, policy, seen)
    return policy, certificate, bool(caught)


def test_every_display_names_the_assumption():
    seen = logged(np.random.default_rng(0).normal(size=(100, 6)))
    policy, approximate, warned = certified(RING, seen)
    strict = lpmdp.certify(RING, policy, seen, noise_sd=1)
    learned = lpmdp.learn(RING, lpmdp.Adaptive(1), samples=10**5, rng=0)
    assert not warned
    for show in (repr, lambda it: it._repr_html_(), lambda it: it.to_frame().to_csv()):
        assert "assumes Gaussian noise" in show(approximate)
        assert "Gaussian" not in show(strict)
    assert "assumes Gaussian noise" in repr(learned)
    assert "assumes Gaussian noise" in learned._repr_html_()


def test_equal_samples_do_not_pass_for_no_noise():
    seen = logged(np.tile([1.0, 1.1, 2, 2, 3, 3], (30, 1)))
    policy = lpmdp.fit(RING, seen).policy
    with pytest.warns(UserWarning, match="widened.*all equal.*noise_sd"):
        assert lpmdp.certify(RING, policy, seen).regret_bound > 1
    assert lpmdp.certify(RING, policy, seen, noise_sd=0).regret_bound < 1e-9
    assert lpmdp.certify(RING, policy, logged(np.zeros((30, 6)))).regret_bound == np.inf


def test_the_skewed_pair_is_named():
    costs = np.random.default_rng(0).normal(size=(200, 6))
    costs[0, 5] = 30
    with pytest.warns(UserWarning, match="skewed, most of all for state 3, action 'clockwise'"):
        lpmdp.certify(RING, ["clockwise"] * 3, logged(costs))


def test_adaptive_warns_of_skew():
    def sampler(states, actions, rng):
        return NOISES["lognormal"](states, rng)

    with pytest.warns(UserWarning, match="widened.*skewed"):
        learned = lpmdp.learn(RING, lpmdp.Adaptive(50), samples=10**5, sampler=sampler, rng=0)
    assert "skewed" in repr(learned.certificate)


@pytest.mark.slow
@pytest.mark.parametrize("count", [15, 20, 300])
def test_gaussian_noise_seldom_gets_a_warning(count):
    rng = np.random.default_rng(0)
    warned = [certified(RING, logged(rng.normal(size=(count, 6))))[2] for _ in range(300)]
    assert np.mean(warned) <= 0.03


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("count", [10, 15, 20])
def test_a_false_certificate_is_rare_whatever_the_noise(noise, count):
    false = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        means = rng.uniform(0.2, 1.8, (3, 2))
        mdp = model_of(random_arrays(seed, states=3, actions=2)[0], means, 0.9)
        pairs = np.repeat(np.arange(6), count)
        seen = lpmdp.Observations(mdp)
        seen.add(*np.divmod(pairs, 2), NOISES[noise](means.ravel()[pairs], rng))
        policy, certificate, _ = certified(mdp, seen)
        unit = 0.05 if noise.startswith("rare") else 1
        false += unit * lpmdp.regret(mdp, policy) > certificate.regret_bound
    assert false <= 7


def test_an_accident_seen_under_one_action_is_allowed_for_under_another():
    """Forty accidents make the first action's own mean as good as Gaussian."""
    rng = np.random.default_rng(0)
    mdp = choice([12.5, 20])
    seen = lpmdp.Observations(mdp)
    seen.add([0] * 8000, [0] * 8000, rng.normal(10 + 500 * (np.arange(8000) % 200 == 0)))
    seen.add([0] * 40, [1] * 40, rng.normal(5, 1, 40))
    policy, certificate, warned = certified(mdp, seen)
    assert warned
    assert certificate.regret_bound > lpmdp.regret(mdp, policy) == 7.5
