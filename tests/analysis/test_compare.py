import os
import signal
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import joblib
import numpy as np
import pytest

import lpmdp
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
