import os
import signal
import time
from pathlib import Path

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
