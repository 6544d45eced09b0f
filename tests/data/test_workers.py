"""`learn(n_jobs=)`: one seed gives one result, and an error loses nothing that came back."""

import random
import threading
from functools import partial

import joblib
import numpy as np
import pytest
from scipy import stats

import lpmdp
from lpmdp import ModelError

RING = lpmdp.envs.ring()
one_at_a_time = lpmdp.per_sample(lambda state, action, rng: rng.normal(state))


def with_arrays(states, actions, rng):
    return rng.normal(states)


def trace(sampler, n_jobs, learner=None):
    learned = lpmdp.learn(RING, learner, samples=200, sampler=sampler, rng=4, n_jobs=n_jobs)
    seen = learned.observations
    return seen.count.tolist(), seen.mean.tolist(), [point.policy for point in learned.history]


@pytest.mark.parametrize("learner", ["focused-psgd", "psgd", "two-timescale"])
def test_a_seed_gives_one_result_for_any_number_of_workers(learner):
    with joblib.parallel_config(backend="threading"):
        assert trace(with_arrays, 3, learner) == trace(with_arrays, 1, learner)
        assert trace(one_at_a_time, 8, learner) == trace(one_at_a_time, 1, learner)


def test_the_pieces_of_a_batch_are_independent():
    values = []

    def sampler(states, actions, rng):
        values.extend(rng.normal(size=len(states)))
        return values[-len(states) :]

    lpmdp.learn(RING, samples=2000, sampler=sampler, rng=0, n_jobs=1)
    assert len(set(values)) == 2000
    assert stats.kstest(values, "norm").pvalue > 1e-4


@pytest.mark.parametrize("learner", ["psgd", "plug-in"])
def test_even_a_small_budget_keeps_eight_workers_busy(learner):
    together = threading.Barrier(8, timeout=10)  # breaks unless eight calls run at once

    def one(state, action, rng):
        together.wait()
        return rng.normal(state)

    with joblib.parallel_config(backend="threading"):
        learned = lpmdp.learn(RING, learner, samples=320, sampler=lpmdp.per_sample(one), n_jobs=8)
    assert learned.samples == 320


def test_an_error_on_a_worker_keeps_every_other_value():
    given = []
    lock = threading.Lock()

    def one(state, action, rng):
        with lock:
            given.append(0.0 if len(given) == 300 else rng.normal(state))
            if len(given) == 301:
                raise OSError("the rig broke")
            return given[-1]

    with joblib.parallel_config(backend="threading"), pytest.raises(OSError, match="rig") as caught:
        lpmdp.learn(RING, samples=9000, sampler=lpmdp.per_sample(one), rng=0, n_jobs=4)
    seen = caught.value.observations
    assert seen.count.sum() == len(given) - 1
    assert seen.count @ seen.mean == pytest.approx(sum(given))


class Rig:
    def __init__(self):
        self.noise = np.random.default_rng(0)

    def measure(self, states, actions, rng):
        return self.noise.normal(states)


def samplers_with_a_generator_of_their_own():
    own = random.Random(0)
    law = stats.norm()
    return [
        lpmdp.per_sample(lambda state, action, rng: own.gauss(state, 1)),
        lambda states, actions, rng: states + law.rvs(len(states)),
        Rig().measure,
        partial(lambda noise, states, actions, rng: noise.normal(states), np.random.default_rng(0)),
    ]


@pytest.mark.parametrize("sampler", samplers_with_a_generator_of_their_own())
def test_a_generator_that_each_worker_would_copy_is_refused(sampler):
    with joblib.parallel_config(backend="threading"), pytest.raises(ModelError, match="of its own"):
        trace(sampler, 2)
    assert sum(trace(sampler, 1)[0]) == 200


def test_a_generator_that_is_held_but_not_used_is_no_fault():
    law = stats.norm()

    def sampler(states, actions, rng):
        return states + law.rvs(len(states), random_state=rng)

    with joblib.parallel_config(backend="threading"):
        assert trace(sampler, 2) == trace(sampler, 1)


def check_on_processes():
    def broken(state, action, rng):
        return rng.normal(state) / (rng.random() > 0.01)

    sampler = lpmdp.per_sample(lambda state, action, rng: rng.normal(state))
    assert trace(sampler, 2) == trace(sampler, 1)
    with pytest.raises(ZeroDivisionError) as caught:
        lpmdp.learn(RING, samples=9000, sampler=lpmdp.per_sample(broken), rng=1, n_jobs=2)
    assert "in broken" in caught.value.__notes__[0]
    with pytest.raises(ZeroDivisionError) as alone:
        lpmdp.learn(RING, samples=9000, sampler=lpmdp.per_sample(broken), rng=1, n_jobs=1)
    assert caught.value.observations.count.sum() >= alone.value.observations.count.sum() > 0


@pytest.mark.slow
def test_worker_processes():
    check_on_processes()


@pytest.mark.slow
def test_a_dask_cluster():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(**options), joblib.parallel_config(backend="dask"):
        check_on_processes()
