"""`solve` to 1e-6 against quantecon and mdpsolver, each with the best of its algorithms."""

import time
from functools import partial
from itertools import pairwise
from statistics import geometric_mean, median

import numpy as np

import lpmdp
from benchmarks.models import Arrays, arrays_of, garnet
from benchmarks.tools import header, isolated, megabytes, peak_resident, row, seconds, timed

MODELS = {
    "Taxi": lambda: arrays_of(lpmdp.from_gymnasium("Taxi-v4")),
    "Garnet 10⁴": lambda: garnet(10**4, 10, 10, 0.99),
    "Garnet 10⁵": lambda: garnet(10**5, 10, 10, 0.99),
    "Grid": lambda: grid(),
    "Grid, shuffled": lambda: grid().shuffled(),
    "Queue": lambda: arrays_of(lpmdp.envs.tandem_queue(100)),
    "Slow, 2 successors, 0.995": lambda: garnet(10**5, 2, 2, 0.995),
    "Slow, 3 successors, 0.999": lambda: garnet(5 * 10**4, 4, 3, 0.999),
    "Slow, 2 successors, 0.999": lambda: garnet(2 * 10**4, 5, 2, 0.999),
    "Slow, 2 successors, 0.9999": lambda: garnet(10**4, 3, 2, 0.9999),
    "Slow, 3 successors, 0.9999": lambda: garnet(2 * 10**4, 2, 3, 0.9999),
}
CAP = 25  # seconds for one algorithm, building included; policy iteration never ends on Garnets


def grid() -> Arrays:
    return arrays_of(lpmdp.envs.grid_world(300, discount=0.999))


def with_lpmdp(arrays: Arrays):
    mdp = arrays.build()
    return lambda: lpmdp.solve(mdp).values


def with_quantecon(method: str, k: int, arrays: Arrays):
    from quantecon.markov import DiscreteDP
    from scipy.sparse import csr_matrix

    model = DiscreteDP(
        arrays.rewards,
        csr_matrix(arrays.transitions),
        arrays.discount,
        arrays.states,
        arrays.actions,
    )
    # Its epsilon is twice the error in the values. Its policy iteration can cycle on ties.
    most = 200 if method == "pi" else 10**6
    return lambda: model.solve(method, epsilon=2e-6, max_iter=most, k=k).v


def with_mdpsolver(algorithm: str, update: str, arrays: Arrays):
    import mdpsolver

    matrix = arrays.transitions
    width = int(arrays.actions.max()) + 1

    def nested(flat: np.ndarray) -> list:
        items = flat.tolist()
        cuts = matrix.indptr.tolist()
        rows = [items[a:b] for a, b in pairwise(cuts)]
        return [rows[i : i + width] for i in range(0, len(rows), width)]

    model = mdpsolver.model()
    model.mdp(
        discount=arrays.discount,
        rewards=arrays.rewards.reshape(-1, width).tolist(),
        tranMatProbs=nested(matrix.data),
        tranMatColumns=nested(matrix.indices),
    )

    def solve() -> list:
        model.solve(algorithm=algorithm, update=update, tolerance=1e-6)
        return model.getValueVector()

    return solve


SOLVERS = {
    "lpmdp": {"auto": with_lpmdp},
    "quantecon": {
        "VI": partial(with_quantecon, "vi", 0),
        "PI": partial(with_quantecon, "pi", 0),
        **{f"MPI k={k}": partial(with_quantecon, "mpi", k) for k in (10, 50, 200)},
    },
    "mdpsolver": {
        **{name.upper(): partial(with_mdpsolver, name, "standard") for name in ("vi", "pi", "mpi")},
        "MPI Gauss-Seidel": partial(with_mdpsolver, "mpi", "gs"),
    },
}


def measure(model: str, solver: str, algorithm: str) -> dict:
    """Median times over fresh models, after a warm-up on a small one."""
    build = SOLVERS[solver][algorithm]
    arrays = MODELS[model]()
    build(garnet(50, 2, 2, 0.9))()
    builds = []
    solves = []
    busy = []
    began = time.perf_counter()
    while len(solves) < 21 and time.perf_counter() - began < 3:
        building, solve = timed(lambda: build(arrays))
        cpu = time.process_time()
        solving, values = timed(solve)
        busy.append((time.process_time() - cpu) / solving)
        builds.append(building)
        solves.append(solving)
    return {
        "algorithm": algorithm,
        "build": median(builds),
        "solve": median(solves),
        "threads": median(busy),
        "memory": peak_resident(),
        "values": np.array(values),
    }


def race(model: str, solver: str, algorithm: str) -> float:
    """The median of a peer's time over lpmdp's. They take turns, as the machine's speed drifts."""
    builds = (with_lpmdp, SOLVERS[solver][algorithm])
    arrays = MODELS[model]()
    for build in builds:
        build(garnet(50, 2, 2, 0.9))()
    ratios = []
    began = time.perf_counter()
    while len(ratios) < 3 or (len(ratios) < 101 and time.perf_counter() - began < 10):
        ours, theirs = (timed(build(arrays))[0] for build in builds)
        ratios.append(theirs / ours)
    return median(ratios)


def fastest(model: str, solver: str, runs: list[dict]) -> tuple[float, dict]:
    """A solver's lowest ratio and that run. Drift can misorder close times, so those all race."""
    if solver == "lpmdp":
        return 1.0, runs[0]
    least = min(run["solve"] for run in runs)
    close = [run for run in runs if run["solve"] <= 2 * least]
    raced = [(isolated(race, model, solver, run["algorithm"]), run) for run in close]
    return min(raced, key=lambda pair: pair[0])


def small_loop(states: int) -> tuple[float, float, float]:
    """A solve's time for new costs, ours and quantecon's on dense arrays, and the median ratio."""
    from quantecon.markov import DiscreteDP

    arrays = garnet(states, 4, 5, 0.95)
    mdp = arrays.build()
    dense = arrays.transitions.toarray().reshape(states, 4, states)
    draws = np.random.default_rng(0).random((100, 4 * states))

    def ours() -> list:
        return [lpmdp.solve(mdp.replace(costs=costs)).values for costs in draws]

    def theirs(method: str) -> list:
        models = (DiscreteDP(-costs.reshape(states, 4), dense, 0.95) for costs in draws)
        return [model.solve(method, epsilon=2e-6).v for model in models]

    loops = (ours, partial(theirs, "pi"), partial(theirs, "mpi"))
    values, *others = (np.array(loop()) for loop in loops)
    if np.abs(values + others).max() > 3e-6:
        raise SystemExit(f"quantecon differs from lpmdp on {states} states")
    times = np.array([[timed(loop)[0] for loop in loops] for _ in range(15)]) / len(draws)
    own, peer = times[:, 0], times[:, 1:].min(axis=1)
    return median(own), median(peer), median(peer / own)


def main() -> None:
    header("States", "lpmdp", "quantecon", "× lpmdp")
    for states in (10, 50):
        ours, theirs, ratio = isolated(small_loop, states)
        row(states, seconds(ours), seconds(theirs), f"{ratio:.2f}")
    print()
    header("Model", "Solver", "Solve", "× lpmdp", "Build", "Threads busy", "Peak memory")
    ratios = {}
    for model in MODELS:
        values = {}
        raced = {}
        for solver, algorithms in SOLVERS.items():
            runs = [isolated(measure, model, solver, name, cap=CAP) for name in algorithms]
            if not any(runs):
                row(model, solver, f"over {CAP} s", "", "", "", "")
                continue
            raced[solver], run = fastest(model, solver, [run for run in runs if run])
            values[solver] = run["values"]
            difference = np.abs(values[solver] - values["lpmdp"]).max()
            if difference > 3e-6:
                raise SystemExit(f"{solver} differs from lpmdp by {difference:.1e} on {model}")
            row(
                model,
                f"{solver}, {run['algorithm']}",
                seconds(run["solve"]),
                f"{raced[solver]:.2f}",
                seconds(run["build"]),
                f"{run['threads']:.1f}",
                megabytes(run["memory"]),
            )
        ratios[model] = min(ratio for solver, ratio in raced.items() if solver != "lpmdp")
    del ratios["Taxi"]
    print(
        f"\nGeometric mean over the faster peer, Taxi aside: {geometric_mean(ratios.values()):.1f}×"
    )
