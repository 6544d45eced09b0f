"""The pooled belief, and features: in learn, fit and suggest."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lpmdp
from benchmarks import structured
from benchmarks.family import Case
from lpmdp import ModelError
from lpmdp.data.observations import record
from lpmdp.inference.focus import levelled, next_counts
from lpmdp.inference.pooling import Pool
from lpmdp.inference.regression import _lower_inverse
from tests.support import seeds

Shelf = namedtuple("Shelf", "aisle height")
KM = np.random.default_rng(0).uniform(1, 9, 40)


def choice(costs, actions=None, sense="costs"):
    """One state, in which every action ends the episode."""
    size = len(costs)
    return lpmdp.from_pairs(
        np.zeros((size, 1)),
        [0] * size,
        range(size),
        actions=actions,
        ending=[1] * size,
        discount=1,
        **{sense: costs},
    )


def log_of(mdp, pairs, sd=1.0, seed=0):
    seen = lpmdp.Observations(mdp)
    record(seen, pairs, np.random.default_rng(seed).normal(mdp.costs[pairs], sd))
    return seen


def believed(mdp, each=2, sd=1.0):
    tally = log_of(mdp, np.repeat(np.arange(len(mdp.costs)), each), sd).tally
    pool = Pool(mdp, {})
    pool.learn(tally)
    return pool.belief(tally)


def error(mdp, belief):
    return np.sqrt(np.mean((belief.mean - mdp.costs) ** 2))


@pytest.mark.parametrize(
    "label",
    [
        lambda k: k,
        lambda k: k / 7,
        lambda k: f"size {k}",
        lambda k: (k // 10, k % 10),
        lambda k: Shelf(f"aisle {k // 10}", k % 10),
        lambda k: ((k // 10,), (None, k % 10)),
        lambda k: {0: None, 1: "one", 2: (2, 2), 3: 10**400, 4: np.inf}.get(k, k),
    ],
)
def test_a_slope_is_found_under_any_kind_of_label(label):
    mdp = choice(np.arange(200) / 20, [label(k) for k in range(200)])
    assert error(mdp, believed(mdp)) < 0.25  # the sample means: 0.71


@pytest.mark.parametrize(
    "shape",
    [
        lambda k: np.abs(k - 70) / 10,
        lambda k: 5.0 * (k >= 120) + k / 50,
        lambda k: np.sin(k / 20) * 3,
    ],
)
def test_kinks_jumps_and_waves_are_followed_and_the_doubt_is_honest(shape):
    mdp = choice(shape(np.arange(200)))
    belief = believed(mdp)
    assert error(mdp, belief) < 0.35
    assert np.mean(np.abs(belief.mean - mdp.costs) < 2 * belief.sd) > 0.85


def test_costs_with_no_structure_are_not_pooled():
    assert believed(choice(np.random.default_rng(1).normal(size=200))).shared is None


@pytest.mark.parametrize("odd", [-8.0, 1e9])
def test_an_exception_keeps_its_own_mean_and_spoils_no_other(odd):
    mdp = choice(np.where(np.arange(200) == 77, odd, np.arange(200) / 20))
    belief = believed(mdp, each=4)
    assert belief.mean[77] == pytest.approx(odd, abs=1.5)
    assert error(mdp, belief) < 0.2


def test_samples_with_no_noise_are_kept_as_they_are():
    mdp = choice(np.arange(200) / 20 + np.random.default_rng(0).normal(0, 0.3, 200))
    assert error(mdp, believed(mdp, sd=0)) < 0.01


def test_draws_and_products_have_one_covariance():
    belief = believed(choice(np.arange(40) / 4))
    covariance = belief.covariance_times(np.eye(40))
    rng = np.random.default_rng(0)
    drawn = np.cov([belief.draw(rng) for _ in range(4000)], rowvar=False)
    assert np.diag(covariance) == pytest.approx(belief.sd**2)
    assert covariance[0, 1] > 0.3 * covariance[0, 0]
    assert np.abs(drawn - covariance).max() < 0.1 * covariance.max()


def test_a_triangular_inverse():
    lower = np.tril(np.random.default_rng(0).random((101, 101))) + 10 * np.eye(101)
    assert _lower_inverse(lower) @ lower == pytest.approx(np.eye(101), abs=1e-12)


@pytest.mark.parametrize(("scale", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e6)])
def test_the_unit_and_origin_make_no_difference(scale, shift):
    def estimates(scale, shift):
        def sampler(states, actions, rng):
            return scale * rng.normal(np.abs(actions - 20) / 5) + shift

        learned = lpmdp.learn(choice(np.ones(60)), samples=150, sampler=sampler, rng=0)
        assert learned.belief.pooled_by
        return (learned.estimates["estimate"].to_numpy() - shift) / scale

    assert estimates(scale, shift) == pytest.approx(estimates(1, 0), abs=1e-3)


@settings(max_examples=30)
@given(seeds, st.integers(1, 300), st.integers(0, 6))
def test_counts_add_up_and_level_from_below(seed, samples, level):
    rng = np.random.default_rng(seed)
    taken = rng.integers(5, size=20)
    assert next_counts(rng.dirichlet(np.ones(20)), taken, samples, rng).sum() == samples
    counts = levelled(taken, level, samples, rng)
    assert counts.sum() == min(samples, np.maximum(level - taken, 0).sum())
    assert (taken + counts)[counts > 0].max(initial=0) <= (taken + counts).min() + 1


@pytest.mark.parametrize("sense", ["costs", "rewards"])
def test_fit_prices_unseen_pairs_by_least_squares_and_then_with_caution(sense):
    sign = 1 if sense == "costs" else -1
    mdp = choice(sign * (2 + 3 * KM), sense=sense)
    pairs = np.repeat(np.flatnonzero(KM.min() < KM), 2)
    seen = log_of(mdp, pairs, 0.1)
    fitted = lpmdp.fit(mdp, seen, features={"km": KM})
    row = fitted.estimates.iloc[KM.argmin()]
    line = np.polyfit(KM[pairs], seen.mean[pairs], 1)
    assert row["samples"] == 0
    assert np.isnan(row["mean"])
    assert row["estimate"] == pytest.approx(np.polyval(line, KM.min()), abs=0.02)
    assert fitted.mdp.costs[KM.argmin()] == pytest.approx(sign * row["estimate"] + row["sd"])
    assert (fitted.policy(0), fitted.unseen_share) == (KM.argmin(), 1)
    assert "100.0%" in repr(fitted)


def test_a_constant_or_repeated_feature_changes_nothing():
    mdp = choice(3 * KM).replace(measures={"km": KM})
    seen = log_of(mdp, np.arange(30))
    plain = lpmdp.fit(mdp, seen, features=["km"]).estimates
    padded = lpmdp.fit(mdp, seen, features={"km": KM, "one": np.ones(40), "again": KM}).estimates
    pd.testing.assert_frame_equal(plain, padded)


@pytest.mark.parametrize("features", [None, {}, {"one": np.ones(40)}])
def test_fit_never_extrapolates_from_labels_alone(features):
    mdp = choice(np.arange(40.0))
    with pytest.raises(ModelError, match="10 pairs were never observed.*features="):
        lpmdp.fit(mdp, log_of(mdp, np.arange(30)), features=features)


def test_a_learner_does_not_extrapolate_from_a_log_of_one_corner():
    mdp = choice(np.abs(np.arange(100.0) - 50))
    result = lpmdp.Study(mdp.without_costs(), observations=log_of(mdp, np.arange(50), 0.1))
    with pytest.warns(UserWarning, match="50 of 100 pairs were never sampled"):
        assert result.result().policy(0) == 49


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (["km"], "no measure 'km'"),
        ({"km": KM[:-1]}, "feature 'km'.*shape"),
        ({"km": np.where(KM > 8, np.nan, KM)}, "feature 'km' is nan for state 0"),
        ({"km": {(0, 1): 2.0}}, "feature 'km' has nothing for"),
        (KM, "must map names"),
    ],
)
def test_a_bad_feature_is_refused_by_name(features, message):
    mdp = choice(KM)
    seen = log_of(mdp, np.arange(40))
    with pytest.raises(ModelError, match=message):
        lpmdp.fit(mdp, seen, features=features)
    with pytest.raises(ModelError, match=message):
        lpmdp.suggest(mdp, seen, 5, features=features)


def test_focused_suggestions_go_to_the_pairs_that_a_feature_shows_to_be_cheap():
    mdp = choice(3 * KM)
    seen = log_of(mdp, np.flatnonzero((KM < 6) | (KM > 8)).repeat(3))
    unseen = np.flatnonzero(seen.count == 0)

    def plan(**options):
        table = lpmdp.suggest(mdp, seen, len(unseen), sampling="focused", rng=0, **options)
        return np.repeat(table["action"].to_numpy(), table["samples"])

    assert sorted(plan(shrinkage=False)) == unseen.tolist()
    assert KM[plan(features={"km": KM})[0]] < 2


def test_a_fit_is_saved_with_its_estimates(tmp_path):
    mdp = choice(3 * KM)
    fitted = lpmdp.fit(mdp, log_of(mdp, np.arange(30)), features={"km": KM})
    lpmdp.save(tmp_path / "fit.lpmdp", fitted)
    pd.testing.assert_frame_equal(lpmdp.load(tmp_path / "fit.lpmdp").estimates, fitted.estimates)


def test_the_picture_has_each_pair_at_its_mean_and_estimate():
    mdp = choice(3 * KM)
    fitted = lpmdp.fit(mdp, log_of(mdp, np.arange(30)), features={"$km$": KM})
    ax = lpmdp.plots.estimates(fitted)
    table = fitted.estimates
    drawn = np.sort(np.asarray(ax.collections[0].get_offsets()), axis=0)
    assert drawn == pytest.approx(np.sort(table[["mean", "estimate"]][:30], axis=0))
    assert sorted(ax.lines[0].get_ydata()) == sorted(table["estimate"][30:])
    assert ax.get_title() == r"Pooled by \$km\$"
    with pytest.raises(ModelError, match="learn or fit"):
        lpmdp.plots.estimates(lpmdp.solve(mdp))


def test_four_features_and_a_log_of_one_habit_give_a_good_policy():
    case = structured.inventory()
    features = structured.inventory_features(case.mdp)
    logs = (structured.habit_log(case, 500, seed) for seed in range(10))
    policies = (lpmdp.fit(case.mdp, log, features=features).policy for log in logs)
    assert np.mean([lpmdp.regret(case.mdp, policy) for policy in policies]) < 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "most"), [(structured.queue, 12), (structured.inventory, 1.5), (structured.fleet, 12)]
)
def test_regret_on_structured_models(make, most):
    """Each pair alone has 70, 18 and 115."""
    assert structured.mean_regret(make(), None, seeds=2) < most


@pytest.mark.slow
def test_a_bargain_among_smooth_costs_is_found():
    assert sum(structured.bargain(1, 10, seed).regret(None, seed) == 0 for seed in range(10)) >= 9


@pytest.mark.slow
def test_a_rare_refund_is_not_written_off():
    """A third of the samples leaves a chance of 0.12 never to see it; a tenth, 0.52."""
    mdp = choice(np.append(np.ones(30), -0.5))

    def draw(pairs, rng):
        refund = (pairs == 30) * (0.5 - 1000 * (rng.random(len(pairs)) < 0.002))
        return rng.normal(1 + refund)

    case = Case("refund", mdp, 100_000, draw)
    assert sum(case.regret(None, seed) > 0 for seed in range(40)) <= 10


@pytest.mark.parametrize("rare", [False, True])
@pytest.mark.slow
def test_a_pair_with_huge_noise_sets_no_scale_for_the_others(rare):
    mdp = choice(np.append(np.random.default_rng(0).permutation(np.linspace(0, 1, 30)), 1e6))

    def draw(pairs, rng):
        huge = 1e7 * (rng.random(len(pairs)) < 0.1) if rare else rng.normal(1e6, 1e5, len(pairs))
        return rng.normal(np.where(pairs == 30, huge, mdp.costs[pairs]))

    case = Case("loud", mdp, 30_000, draw)
    default, even = (structured.mean_regret(case, name, seeds=12) for name in (None, "plug-in"))
    assert default <= even
