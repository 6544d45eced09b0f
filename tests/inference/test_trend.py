"""Costs that move with a log's dates."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import lpmdp
from benchmarks.calibration import choice
from lpmdp import ModelError
from lpmdp.data.observations import by_period
from lpmdp.inference.trend import at_last_date, find_trend
from tests.support import seeds

TWO = choice([6, 5])
DAYS = np.arange(600)
DATES = pd.date_range("2023-01-01", periods=600)
SWITCH = DAYS // 300  # the dearer action, and then the cheaper
USUAL = 6.0 - SWITCH
NOISE = np.random.default_rng(0).normal(0, 0.3, 600)


def observed(costs, actions=SWITCH, dates=DATES, mdp=TWO):
    seen = lpmdp.Observations(mdp)
    seen.add(0 * actions, actions, costs, dates=dates)
    return seen


def advised(costs, actions=SWITCH, sense="cost", **columns):
    log = pd.DataFrame({"state": "s", "action": actions, sense: costs, "next_state": "s"})
    return lpmdp.improve(lpmdp.read_experience(log.assign(**columns)), discount=0.9, rng=0)


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize(
    ("costs", "at_last"),
    [(USUAL + 0.01 * DAYS, [11.99, 10.99]), (USUAL * 1.002**DAYS, np.array([6, 5]) * 1.002**599)],
    ids=["by an amount", "by a factor"],
)
def test_a_shared_rise_is_taken_out_and_gets_no_certificate(costs, at_last, noise):
    seen = observed(costs + noise * NOISE)
    assert seen.mean[0] < seen.mean[1]
    level, sentence = at_last_date(seen)
    assert level.mean == pytest.approx(at_last, rel=0.03 if noise else 2e-3)  # a period is 2 days
    assert level.variance.max() < seen.variance.min() * noise + 0.01
    assert "trend: they rise" in sentence
    assert lpmdp.fit(TWO, seen).policy(0) == 1
    with pytest.raises(ModelError, match="trend: they rise"):
        lpmdp.certify(TWO, [0], seen, value_range=(0, 30))
    with pytest.raises(ModelError, match="trend"):
        lpmdp.learn(TWO, lpmdp.Adaptive(0.1, noise_sd=9), samples=100, observations=seen)


@pytest.mark.parametrize("sense", ["cost", "reward"])
@pytest.mark.parametrize("columns", [{}, {"date": DATES}], ids=["in order", "dated"])
def test_improve_advises_the_cheaper_action_at_the_last_dates_prices(sense, columns):
    sign = 1 if sense == "cost" else -1
    advice = advised(sign * (USUAL + 0.01 * DAYS + NOISE), sense=sense, **columns)
    assert advice.changed
    assert advice.policy("s") == 1
    assert advice.interval[0] < sign * 109.9 < advice.interval[1]
    assert f"they {'rise' if sign > 0 else 'fall'} by about" in advice.assumptions[1]


@pytest.mark.parametrize(
    "change", [3 * (DAYS > 200), 2 * np.sin(DAYS / 95.5)], ids=["step", "wave"]
)
def test_other_shapes_are_refused_unless_every_action_met_them(change):
    with pytest.raises(ModelError, match="trend.*cannot be compared"):
        at_last_date(observed(USUAL + change + NOISE))
    with pytest.raises(ModelError, match="trend.*cannot be compared"):
        advised(USUAL + change + NOISE)
    advice = advised(6 - DAYS % 2 + change + NOISE, DAYS % 2)
    assert advice.policy("s") == 1
    assert "average over them" in advice.trend


def test_a_mistyped_year_does_not_hide_a_trend():
    dates = DATES.where(DAYS != 100, pd.Timestamp("1923-04-11"))
    with pytest.raises(ModelError, match="trend"):
        lpmdp.certify(TWO, [0], observed(USUAL + 0.01 * DAYS + NOISE, dates=dates))


@pytest.mark.parametrize("kind", ["gaussian", "rare, on clumped dates", "skewed, in many pairs"])
def test_steady_costs_seldom_raise_an_alarm(kind):
    """The measured rates are 0.2% or less, so 1% of 300 is passed one time in 300."""
    alarms = 0
    for seed in range(300):
        rng = np.random.default_rng(seed)
        pairs, times, costs = SWITCH, 1.0 * DAYS, rng.normal(size=600)
        if kind.startswith("rare"):
            times = rng.exponential(size=600)
            costs += 500 * (rng.random(600) < 0.01)
        elif kind.startswith("skewed"):
            pairs, costs = rng.integers(100, size=600), np.exp(2 * costs)
        alarms += find_trend(by_period(pairs, times, costs)).moves
    assert alarms <= 3


def test_steady_dates_change_no_certificate():
    dated, undated = observed(USUAL + NOISE), observed(USUAL + NOISE, dates=None)
    assert at_last_date(dated) == (dated, "")
    assert lpmdp.certify(TWO, [0], dated) == lpmdp.certify(TWO, [0], undated)


@given(seeds)
def test_periods_keep_each_pairs_moments_in_bounded_space(seed):
    rng = np.random.default_rng(seed)
    actions, days, costs = rng.integers(2, size=2000), rng.random(2000), rng.normal(1e6, 1, 2000)
    seen = lpmdp.Observations(TWO)
    for part in np.array_split(np.argsort(days), 4):
        seen.add(0 * part, actions[part], costs[part], dates=days[part])
    dated = seen.dated
    assert len(dated.pairs) <= 2 * 256
    for action in (0, 1):
        count, time, mean, squares = (column[dated.pairs == action] for column in dated[1:])
        own = costs[actions == action]
        assert count @ time == pytest.approx(days[actions == action].sum())
        assert squares.sum() + count @ (mean - own.mean()) ** 2 == pytest.approx(
            len(own) * own.var()
        )


def test_dates_come_in_any_usual_form_and_are_kept(tmp_path):
    actions = np.array([0, 1])
    noon = pd.Timestamp("1970-01-03 13:00+01:00")
    forms = [(datetime.date(1970, 1, 3), 2), (np.datetime64("1970-01-03"), 2), (noon, 2.5), (7, 7)]
    for date, day in forms:
        assert observed([1, 2], actions, date).dated.time.tolist() == [day, day]
        assert observed([1, 2], actions, [date, None]).dated.time.tolist() == [day]
    for bad in (["3 May", "4 May"], [1, 2, 3]):
        with pytest.raises(ModelError, match="dates must be"):
            observed([1, 2], actions, bad)

    seen = observed(USUAL + 0.01 * DAYS)
    lpmdp.save(tmp_path / "seen.lpmdp", seen)
    for copy in (lpmdp.load(tmp_path / "seen.lpmdp"), pickle.loads(pickle.dumps(seen))):
        assert at_last_date(copy)[0].mean == pytest.approx([11.99, 10.99], abs=0.01)
