import numpy as np
import pytest

import lpmdp
from lpmdp.inference.belief import DECIDING, believe, posterior_means


def squared_errors(truth, errors):
    """Those of the raw means, and of the shrunken ones."""
    means = np.random.default_rng(1).normal(truth, errors)
    shrunken = posterior_means(means, errors, DECIDING)
    return np.mean((means - truth) ** 2), np.mean((shrunken - truth) ** 2)


def test_a_normal_prior_gives_the_linear_rule():
    means = np.random.default_rng(0).normal(5, np.hypot(2, 1), 5000)
    shrunken = posterior_means(means, np.ones(5000), DECIDING)
    assert np.sqrt(np.mean((shrunken - (5 + 0.8 * (means - 5))) ** 2)) < 0.12  # raw means: 0.45


def test_repeated_costs_are_found_far_more_exactly():
    rng = np.random.default_rng(0)
    raw, shrunken = squared_errors(rng.choice([0.0, 8.0], 1000), rng.uniform(0.5, 1.5, 1000))
    assert shrunken < raw / 10


def test_costs_that_all_differ_are_not_harmed():
    raw, shrunken = squared_errors(np.random.default_rng(0).uniform(0, 300, 1000), np.ones(1000))
    assert shrunken < 1.05 * raw


@pytest.mark.parametrize("odd", [-10, 1e12])
def test_a_mean_like_no_other_stays_where_it_is(odd):
    means = np.append(np.random.default_rng(0).normal(size=500), odd)
    shrunken = posterior_means(means, np.ones(501), DECIDING)
    assert shrunken[-1] == pytest.approx(odd, abs=0.5)
    assert shrunken[:-1].std() < 0.3


def test_the_origin_and_unit_make_no_difference():
    rng = np.random.default_rng(0)
    means = rng.normal(rng.choice([0, 3], 200))
    errors = rng.uniform(0.5, 2, 200)
    moved = posterior_means(1e-3 + 1e-9 * means, 1e-9 * errors, DECIDING)
    assert (moved - 1e-3) / 1e-9 == pytest.approx(
        posterior_means(means, errors, DECIDING), abs=1e-6
    )


def test_equal_samples_borrow_noise_from_the_other_pairs():
    ring = lpmdp.envs.ring()
    seen = lpmdp.Observations(ring)
    seen.add([1] * 3, ["clockwise"] * 3, [2, 2, 2])
    seen.add([2] * 3, ["clockwise"] * 3, [0, 5, 10])
    assert (believe(seen).sd > 0.5).all()
