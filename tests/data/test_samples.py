"""No sample is lost, and nothing passes for a sample that is not one."""

from copy import deepcopy

import numpy as np
import pytest

import lpmdp
from lpmdp import ModelError

RING = lpmdp.envs.ring()


@pytest.mark.parametrize("learner", ["psgd", "q-learning"])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failing_per_sample_function_loses_nothing(learner, error):
    seen = lpmdp.Observations(RING)
    calls = []

    def one(state, action, rng):
        if len(calls) == 999:
            raise error
        calls.append(state)
        return float(state)

    with pytest.raises(error):
        lpmdp.learn(RING, learner, samples=2e6, sampler=lpmdp.per_sample(one), observations=seen)
    assert seen.count.sum() == 999
    assert seen.count @ np.nan_to_num(seen.mean) == sum(calls)


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (lambda states, actions, rng: np.ma.masked_equal(1.0 * states, 2), "nan for state 2"),
        (lambda states, actions, rng: states.astype("timedelta64[s]"), "holds times"),
    ],
)
def test_hidden_entries_and_durations_are_no_data(sampler, message):
    with pytest.raises(ModelError, match=message):
        lpmdp.learn(RING, "psgd", samples=9000, sampler=sampler, rng=0)


@pytest.mark.parametrize("learner", ["focused-psgd", "psgd", "adaptive", "q-learning"])
@pytest.mark.parametrize("unit", [1e-170, 1e160])
def test_values_whose_squares_leave_the_floats_are_refused(learner, unit):
    def sampler(states, actions, rng):
        return unit * rng.normal(states, 30)

    with pytest.raises(ModelError, match="range 1e-120 to 1e\\+120"):
        lpmdp.learn(RING, learner, samples=9000, sampler=sampler, rng=0)


def test_few_and_many_samples_are_tallied_alike():
    forest = lpmdp.envs.forest(200)
    rng = np.random.default_rng(0)
    states = rng.integers(3, size=60)
    values = rng.normal(size=60)
    at_once = lpmdp.Observations(forest)
    at_once.add(states, ["cut"] * 60, values)
    singly = lpmdp.Observations(forest)
    for state, value in zip(states, values, strict=True):
        singly.add(state, "cut", value)
    assert singly.mean == pytest.approx(at_once.mean, nan_ok=True)
    assert singly.variance[1] == pytest.approx(values[states == 0].var(ddof=1))


def failing_after(calls, count, error=RuntimeError):
    def one(state, action, rng):
        if len(calls) == count:
            raise error
        calls.append(rng.normal(state))
        return calls[-1]

    return lpmdp.per_sample(one)


@pytest.mark.parametrize("learner", ["focused-psgd", "two-timescale"])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_the_exception_carries_the_samples_and_a_run_goes_on_from_it(learner, error):
    calls = []
    with pytest.raises(error) as caught:
        lpmdp.learn(RING, learner, samples=5000, sampler=failing_after(calls, 777, error), rng=0)
    seen = caught.value.observations
    assert seen.count.sum() == 777
    assert seen.count @ seen.mean == pytest.approx(sum(calls))
    assert "observations= to go on" in caught.value.__notes__[-1]
    steps = getattr(caught.value, "experience", None)
    later = lpmdp.learn(RING, learner, samples=100, observations=seen, experience=steps, rng=1)
    assert later.observations.count.sum() == 877


@pytest.mark.parametrize("learner", ["focused-psgd", "q-learning"])
@pytest.mark.parametrize("bad", [np.nan, None, 1e200])
def test_one_bad_value_loses_no_other_of_its_batch(learner, bad):
    calls = []

    def one(state, action, rng):
        calls.append(bad if len(calls) == 500 else float(state))
        return calls[-1]

    with pytest.raises(ModelError) as caught:
        lpmdp.learn(RING, learner, samples=1e6, sampler=lpmdp.per_sample(one), rng=0)
    seen = caught.value.observations
    assert len(calls) > 501
    assert seen.count.sum() == len(calls) - 1
    assert seen.count @ np.nan_to_num(seen.mean) == pytest.approx(sum(calls[:500] + calls[501:]))


def test_observations_and_experience_count_each_step_once_or_are_refused():
    first = lpmdp.learn(RING, "two-timescale", samples=300, rng=0)
    second = lpmdp.learn(RING, "two-timescale", samples=200, experience=first.experience, rng=1)

    def total(seen, steps):
        learned = lpmdp.learn(RING, samples=10, observations=seen, experience=steps, rng=2)
        return learned.observations.count.sum()

    assert total(lpmdp.Observations(RING), first.experience) == 310
    assert total(deepcopy(first.observations), first.experience) == 310
    assert total(deepcopy(first.observations), second.experience) == 510
    assert [total(first.observations, first.experience) for _ in range(2)] == [310, 320]
    for samples in (100, 300, 9000):
        other = lpmdp.learn(RING, samples=samples, rng=3).observations
        with pytest.raises(ModelError, match="may or may not hold the steps"):
            total(other, first.experience)
        assert other.count.sum() == samples
