"""Studies: the price of late answers, kills, workers for a slow sampler, and reopening."""

import multiprocessing
import os
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import lpmdp
from benchmarks.family import Case, blackjack, gaussian, uniform_start
from benchmarks.models import garnet
from benchmarks.tools import header, row, seconds, timed

ROUNDS = 20
LOST = 0.05


def measure(case: Case, trials: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    return case.sampler()(trials["state"].to_numpy(), trials["action"].to_numpy(), rng)


def late_regret(case: Case, seed: int) -> float:
    """Answers come a round late and shuffled, until as many have come as the case's budget."""
    rng = np.random.default_rng(seed)
    study = lpmdp.Study(case.mdp.without_costs(), rng=rng)
    size = case.samples // ROUNDS
    late = study.ask(size)
    left = case.samples
    while left:
        late, trials = study.ask(size), late.sample(frac=1, random_state=rng)
        is_lost = rng.random(len(trials)) < LOST
        study.cancel(trials[is_lost])
        came = trials[~is_lost][:left]
        study.tell(came, measure(case, came, rng))
        left -= len(came)
    return lpmdp.regret(case.mdp, study.policy)


def late_answers(seeds: int = 20) -> None:
    cases = [
        blackjack(5e4),
        gaussian("Garnet 40, sd 1", garnet(40, 5, 5, 0.95).build(), 2e4, 1),
        gaussian("FrozenLake 8×8, sd 0.1", uniform_start("FrozenLake8x8-v1"), 5e4, 0.1),
        gaussian("Queue, sd 1", lpmdp.envs.tandem_queue(), 2e4, 1),
    ]
    header("Model", "Samples", "Study", "learn", "Ratio")
    for case in cases:
        late = np.array([late_regret(case, seed) for seed in range(seeds)])
        prompt = np.array([case.regret(None, seed) for seed in range(seeds)])
        means = (
            f"{runs.mean():.2g} ± {runs.std(ddof=1) / seeds**0.5:.1g}" for runs in (late, prompt)
        )
        row(case.name, f"{case.samples:,}", *means, f"{late.mean() / prompt.mean():.2f}")


def _ask_and_tell(path: Path, log: Path) -> None:
    """For ever. A trial's value is its number, and a line is logged once a call has returned."""
    out = os.open(log, os.O_WRONLY | os.O_APPEND)
    study = lpmdp.Study.open(path)
    while True:
        numbers = study.ask(3)["trial"].tolist()
        os.write(out, "".join(f"asked {number}\n" for number in numbers).encode())
        # Those that a killed process left, or that the other is telling now, are told too.
        numbers = [*study.pending["trial"][:3], *numbers]
        study.tell(numbers, numbers)
        os.write(out, "".join(f"told {number}\n" for number in numbers).encode())


def kills(folder: Path, count: int) -> dict[str, int]:
    """Two processes ask and tell. Again and again one is killed, and another takes its place."""
    path, log = folder / "study.db", folder / "acknowledged.txt"
    log.touch()
    study = lpmdp.Study(lpmdp.envs.ring().without_costs(), path=path, rng=0)
    for _ in range(3):  # so that the forked processes find all that they need loaded
        numbers = study.ask(30)["trial"]
        study.tell(numbers, numbers)
    lpmdp.Study.open(path)

    def begin():
        process = multiprocessing.get_context("fork").Process(
            target=_ask_and_tell, args=(path, log)
        )
        process.start()
        return process

    rng = np.random.default_rng(0)
    processes = [begin(), begin()]
    try:
        for victim in rng.integers(2, size=count):
            time.sleep(rng.uniform(0, 0.3))
            assert processes[victim].is_alive(), "a process failed by itself"
            processes[victim].kill()
            processes[victim].join()
            processes[victim] = begin()
    finally:
        for process in processes:
            process.kill()
            process.join()

    lines = [line.split() for line in log.read_text().splitlines()]
    asked = Counter(int(number) for kind, number in lines if kind == "asked")
    acknowledged = {int(number) for kind, number in lines if kind == "told"}
    study = lpmdp.Study.open(path)
    told = study.to_frame().query("status == 'told' and cost == trial")
    return {
        "kills": count,
        "acknowledged": len(acknowledged),
        "lost": len(acknowledged - set(told["trial"])),
        "counted twice": int(study.observations.count.sum()) - len(told),
        "numbers given twice": asked.total() - len(asked),
    }


def killed() -> None:
    with tempfile.TemporaryDirectory() as folder:
        found = kills(Path(folder), 100)
    header(*found)
    row(*found.values())


def workers(samples: int = 400) -> None:
    """A sampler that waits 20 ms a sample. The workers are running before the clock starts."""
    from distributed import Client

    def wait(state, action, rng):
        time.sleep(0.02)
        return rng.normal(state)

    def run(learner, n_jobs, samples=samples):
        sampler = lpmdp.per_sample(wait)
        ring = lpmdp.envs.ring().without_costs()
        return lpmdp.learn(ring, learner, samples=samples, sampler=sampler, rng=0, n_jobs=n_jobs)

    learners = ("focused-psgd", "plug-in")
    run(None, 1, 30)
    alone = {learner: timed(lambda one=learner: run(one, 1)) for learner in learners}

    def rows(backend):
        run(None, 8, 100)
        for learner in learners:
            took, learned = timed(lambda one=learner: run(one, 8))
            before, reference = alone[learner]
            is_same = np.array_equal(learned.observations.mean, reference.observations.mean)
            row(learner, backend, seconds(before), seconds(took), f"{before / took:.1f}×", is_same)

    header("Learner", "Backend", "One process", "Eight workers", "Speed", "Same result")
    rows("processes")
    cluster = Client(n_workers=2, threads_per_worker=4, dashboard_address="127.0.0.1:0")
    with cluster, joblib.parallel_config(backend="dask"):
        rows("Dask")


def reopening(samples: int = 1_000_000) -> None:
    """Open, ask and tell, beside pandas reading the same samples from CSV. The best of three."""
    small = gaussian("Garnet 40", garnet(40, 5, 5, 0.95).build(), samples, 1)
    large = gaussian("Garnet 1,000", garnet(1000, 5, 5, 0.95).build(), samples, 1)
    runs = [(small, "focused-psgd", 200), (large, "focused-psgd", 10), (small, "adaptive", 100)]
    header("Model", "Learner", "Tells", "Study", "pandas", "Ratio")
    for case, learner, tells in runs:
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = _reopened(case, learner, tells, Path(folder))
        row(case.name, learner, tells, seconds(ours), seconds(theirs), f"{ours / theirs:.1f}")


def _reopened(case: Case, learner: str, tells: int, folder: Path) -> tuple[float, float]:
    rng = np.random.default_rng(0)

    def one_round(study, size):
        trials = study.ask(size)
        study.tell(trials, measure(case, trials, rng))

    study = lpmdp.Study(case.mdp.without_costs(), learner, path=folder / "study.db", rng=0)
    for _ in range(tells):
        one_round(study, case.samples // tells)
    assert study.observations.count.sum() == case.samples
    study.to_frame()[["state", "action", "cost"]].to_csv(folder / "samples.csv", index=False)
    calls = [
        lambda: one_round(lpmdp.Study.open(study.path), 100),
        lambda: pd.read_csv(folder / "samples.csv"),
    ]
    ours, theirs = (min(timed(call)[0] for _ in range(3)) for call in calls)
    return ours, theirs


def main() -> None:
    warnings.simplefilter("ignore")
    for table in (late_answers, killed, workers, reopening):
        table()
        print()
