import os
import signal
import threading
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import joblib
import numpy as np
import pytest
from gymnasium.utils import EzPickle

import lpmdp
from benchmarks.no_model import arms
from lpmdp import ModelError

RING = lpmdp.envs.ring()


def regrets(**options):
    learners = [lpmdp.PSGD(batch_size=10), lpmdp.QLearning(batch_size=10)]
    return (
        lpmdp.compare(RING, learners, samples=300, repeats=4, rng=7, **options)
        .to_frame()
        .drop(columns="seconds")
    )


def test_frame_summary_and_plot():
    result = lpmdp.compare(
        RING,
        ["psgd", lpmdp.PSGD(batch_size=50), "adaptive"],
        samples=20_000,
        repeats=3,
        rng=0,
        n_jobs=1,
    )
    frame, summary = result.to_frame(), result.summary()
    assert list(summary.index) == ["psgd", "psgd 2", "adaptive"]
    assert frame.groupby(["learner", "repeat"]).ngroups == 9
    assert frame["regret"].max() > 0 == summary["regret"].max()
    assert result.optimum == pytest.approx(16.75)
    assert all(np.min(line.get_ydata()) > 0 for line in result.plot().lines)


def test_failures_are_reported_and_the_rest_kept():
    class Flaky:
        def start(self, task):
            if task.rng.random() < 0.5:
                raise RuntimeError("<boom>")
            return lpmdp.PlugIn().start(task)

    with pytest.warns(UserWarning, match="repeats failed.*boom"):
        result = lpmdp.compare(RING, {"<mine>": Flaky()}, samples=60, repeats=8, rng=0, n_jobs=1)
    assert len(result.failures) + result.summary()["repeats"].item() == 8
    assert "<mine>" not in result._repr_html_()
    with pytest.raises(ModelError, match="2 of 2 repeats failed"):
        lpmdp.compare(RING, "psgd", samples=60, repeats=2, sampler=lambda *_: 1 / 0, n_jobs=1)


def test_workers_make_no_difference():
    alone = regrets(n_jobs=1)
    assert alone.groupby("repeat")["regret"].sum().nunique() > 1
    assert alone.equals(regrets(n_jobs=2))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Port 8787")
def test_dask_gives_the_same_even_if_a_worker_is_killed(tmp_path):
    from dask.distributed import Client, LocalCluster

    marker, tester = str(tmp_path / "killed"), os.getpid()

    def sampler(states, actions, rng):
        if os.getpid() != tester:
            time.sleep(0.002)
            try:
                Path(marker).touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        return rng.normal(states)

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**options) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        calm, stormy = regrets(), regrets(sampler=sampler)
    assert Path(marker).exists()
    assert calm.equals(regrets(n_jobs=1))
    assert stormy.equals(regrets(sampler=sampler, n_jobs=1))


class AlwaysClockwise:
    def start(self, task):
        policy = lpmdp.Policy(task.space, lambda state: "clockwise")
        return SimpleNamespace(step=lambda: task.walk(policy, 30) is None, policy=lambda: policy)


@pytest.mark.filterwarnings("ignore:.*never sampled")
def test_cumulative_regret_adds_up_the_gaps_of_the_steps_taken():
    # Clockwise in a live ring, each of the three states is left equally often.
    best = lpmdp.solve(RING)
    gaps = best.q_values[1::2] - best.values
    env = lpmdp.to_gymnasium(RING)
    live = lpmdp.compare(RING, AlwaysClockwise(), samples=300, repeats=1, env=env, rng=0).to_frame()
    visits = lpmdp.learn(RING, AlwaysClockwise(), samples=3000, env=env, rng=0).observations.count
    assert live["cumulative_regret"].iloc[-1] == pytest.approx(visits[1::2] @ gaps / 10, rel=0.25)
    assert live["cumulative_regret"].is_monotonic_increasing
    drawn = lpmdp.compare(RING, "plug-in", samples=60, repeats=1, rng=0)
    assert drawn.to_frame()["cumulative_regret"].isna().all()
    assert "cumulative_regret" not in drawn.summary()


def test_under_constraints_regret_is_from_the_constrained_optimum():
    limits = [lpmdp.Constraint(lambda state, action: action == "clockwise", at_most=2)]
    with pytest.warns(UserWarning, match="QLearning cannot keep to constraints"):
        result = lpmdp.compare(
            RING, ["plug-in", "q-learning"], samples=6000, repeats=1, constraints=limits, n_jobs=1
        )
    assert result.optimum == pytest.approx(lpmdp.solve(RING, constraints=limits).objective)
    assert result.summary()["regret"].item() < 0.5 < result.optimum - 16.75


def test_with_no_model_policies_are_tried_in_the_environment():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    result = lpmdp.compare(env, "model-based", samples=800, repeats=2, discount=0.9, n_jobs=1)
    assert result.summary()["value"].item() == pytest.approx(0.9**5)
    assert result.plot().get_ylabel().startswith("value")
    assert "unknown" in result._repr_html_()


def test_warnings_come_back_from_threads_and_later_ones_still_show():
    before = list(warnings.filters)
    with joblib.parallel_config(backend="threading"), pytest.warns(UserWarning, match="never"):
        lpmdp.compare(RING, "psgd", samples=2, repeats=16, rng=0, n_jobs=4)
    assert warnings.filters == before
    with pytest.warns(UserWarning, match="never sampled"):
        lpmdp.learn(RING, "psgd", samples=2, rng=0)


def test_repeats_that_warn_alike_give_one_warning():
    with pytest.warns(UserWarning) as caught:
        lpmdp.compare(lpmdp.envs.forest(30), ["psgd", "sarsa"], samples=9, repeats=3, n_jobs=1)
    [message] = [str(one.message) for one in caught]
    assert message.startswith("6 of 6 repeats warned (psgd, sarsa).")
    assert "never sampled" in message


def test_repeats_that_fail_alike_give_one_reason():
    def sampler(states, actions, rng):
        raise RuntimeError(f"gauge {rng.integers(1000)} is stuck")

    with pytest.raises(ModelError, match="4 of 4 repeats failed") as caught:
        lpmdp.compare(RING, "psgd", samples=60, repeats=4, sampler=sampler, rng=0, n_jobs=1)
    assert str(caught.value).count("is stuck") == 1


def test_the_picture_of_cumulative_regret():
    result = lpmdp.compare(RING, ["plug-in", "sarsa"], samples=60, repeats=2, rng=0, n_jobs=1)
    [line] = result.plot(cumulative=True).lines
    assert line.get_ydata()[-1] == pytest.approx(result.summary()["cumulative_regret"]["sarsa"])
    assert line.get_color() == result.plot().lines[-1].get_color()
    with pytest.raises(ModelError, match="a learner that acts"):
        lpmdp.compare(RING, "plug-in", samples=60, repeats=1, rng=0).plot(cumulative=True)


class Levers(gymnasium.Env, EzPickle):
    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prizes):
        EzPickle.__init__(self, prizes)
        self.prizes = prizes
        self.pulls = 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.pulls += 1
        return 0, self.prizes[action], True, False, {}


@pytest.mark.parametrize(("n_jobs", "can_be_copied"), [(1, True), (2, True), (2, False)])
def test_an_environment_is_raced_as_it_is_now(n_jobs, can_be_copied):
    levers = Levers((1.0, 0.0))
    levers.prizes = (1.0, 7.0)
    levers.lock = None if can_be_copied else threading.Lock()
    env = gymnasium.wrappers.TimeLimit(levers, 5)
    truth = arms((1, 1), (1, 7))
    options = {"samples": 20, "repeats": 2, "rng": 0, "n_jobs": n_jobs}
    assert lpmdp.compare(env, "model-based", **options).summary()["value"].item() == 7
    assert lpmdp.compare(truth, "model-based", env=env, **options).summary()["regret"].item() == 0
    assert (levers.pulls == 0) == can_be_copied


def test_a_policy_is_tried_within_the_masks_of_states_that_it_never_met():
    class Strict(gymnasium.Wrapper):
        def step(self, action):
            assert self.unwrapped.action_mask(self.unwrapped.s)[action]
            return super().step(action)

    env = Strict(gymnasium.make("Taxi-v4"))
    result = lpmdp.compare(env, "model-based", samples=100, repeats=1, rng=0)
    # Nothing that the mask allows costs more than 1, and an episode has 200 steps.
    assert result.to_frame()["value"].min() >= -(1 - 0.99**200) / 0.01 - 1e-9


@pytest.mark.parametrize("limits", [[], [lpmdp.Constraint(lambda state, action: 1, at_most=99)]])
def test_features_reach_the_learners_that_read_them_and_stop_no_other(limits):
    seen = []

    class Reader:
        def start(self, task):
            seen.append(task.features["size"].tolist())
            return lpmdp.PlugIn().start(task)

    options = {"samples": 60, "repeats": 1, "constraints": limits, "rng": 0, "n_jobs": 1}
    features = {"size": lambda state, action: state}
    result = lpmdp.compare(RING, [Reader(), "plug-in"], features=features, **options)
    assert seen == [[1, 1, 2, 2, 3, 3]]
    assert list(result.summary().index) == ["Reader", "plug-in"]


def test_bad_features_are_refused_by_name():
    with pytest.raises(ModelError, match="^(?!.*repeats failed).*size"):
        lpmdp.compare(RING, "plug-in", samples=60, features={"size": [1, 2, 3, 4]})
    with pytest.raises(ModelError, match="features= needs a model"):
        lpmdp.compare(Levers((0, 1)), "sarsa", samples=9, features=["size"], n_jobs=1)
