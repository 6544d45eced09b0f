"""The projection against OSQP and PIQP at 1e-9: along PSGD paths, and from far away."""

import numpy as np
import osqp
import piqp
from scipy import sparse

import lpmdp
from benchmarks.models import garnet
from benchmarks.tools import header, row, seconds, timed

BATCH, STEPS = 200, 300


def with_osqp(lp):
    pairs, solver = len(lp.c), osqp.OSQP()
    solver.setup(
        sparse.csc_matrix(sparse.eye(pairs)),
        np.zeros(pairs),
        sparse.csc_matrix(sparse.vstack([lp.A_eq, sparse.eye(pairs)])),
        np.append(lp.b_eq, np.zeros(pairs)),
        np.append(lp.b_eq, np.full(pairs, np.inf)),
        eps_abs=1e-9,
        eps_rel=1e-9,
        max_iter=10**6,
        warm_starting=True,
        verbose=False,
    )

    def project(y):
        solver.update(q=-y)
        return solver.solve(raise_error=True).x

    return project


def with_piqp(lp):
    pairs, solver = len(lp.c), piqp.SparseSolver()
    solver.settings.eps_abs = solver.settings.eps_rel = 1e-9
    identity, flow = sparse.csc_matrix(sparse.eye(pairs)), sparse.csc_matrix(lp.A_eq)
    solver.setup(identity, np.zeros(pairs), flow, lp.b_eq.copy(), x_l=np.zeros(pairs))

    def project(y):
        solver.update(c=-y)
        solver.solve()
        return solver.result.x.copy()

    return project


def psgd_path(mdp: lpmdp.MDP, steps: int) -> list[np.ndarray]:
    """The points that the paper's PSGD projects, with noise of sd 1 on the costs."""
    rng, polytope, lp = np.random.default_rng(0), lpmdp.FlowPolytope(mdp), lpmdp.occupancy_lp(mdp)
    size = len(lp.c)
    x, points = polytope.project(np.zeros(size)), []
    for t in range(steps):
        pairs = rng.integers(size, size=BATCH)
        gradient = np.bincount(pairs, rng.normal(lp.c[pairs]), size) * size / BATCH
        points.append(x - 0.1 / (1 + t) * gradient)
        x = polytope.project(points[-1])
    return points


def race(mdp: lpmdp.MDP, points: list[np.ndarray], peers: dict) -> tuple[float, dict[str, float]]:
    """Mean seconds a projection, set-up aside: the best of five passes over the points."""
    lp, answers = lpmdp.occupancy_lp(mdp), {}
    solvers = {"lpmdp": lambda _: lpmdp.FlowPolytope(mdp).project, **peers}
    passes = {name: [] for name in solvers}
    for _ in range(5):  # in turn, so that all meet the same load on the machine
        for name, make in solvers.items():
            if sum(passes[name]) < 20:
                project = make(lp)
                project(np.zeros(len(lp.c)))
                time, answers[name] = timed(lambda project=project: [project(y) for y in points])
                passes[name].append(time)
    for name in peers:
        # An interior point with a gap of 1e-9 is only good to about its square root.
        if (difference := np.abs(np.subtract(answers[name], answers["lpmdp"])).max()) > 1e-3:
            raise SystemExit(f"{name} differs from lpmdp by {difference:.1e}")
    times = {name: min(spent) / len(points) for name, spent in passes.items()}
    return times.pop("lpmdp"), times


def main() -> None:
    models = {
        "Blackjack": lpmdp.envs.blackjack(),
        "FrozenLake 8×8": lpmdp.from_gymnasium("FrozenLake8x8-v1"),
        "Taxi": lpmdp.from_gymnasium("Taxi-v4"),
        "Garnet 500": garnet(500, 5, 5, 0.95).build(),
    }
    header("PSGD path on", "lpmdp", "OSQP", "PIQP", "× faster peer")
    for name, mdp in models.items():
        ours, peers = race(mdp, psgd_path(mdp, STEPS), {"OSQP": with_osqp, "PIQP": with_piqp})
        row(name, *map(seconds, [ours, *peers.values()]), f"{min(peers.values()) / ours:.1f}")
    print()
    sizes = (1, 100, 10_000)
    header("PIQP's time over lpmdp's", *(f"Gaussian, sd {size:,}" for size in sizes))
    models["CliffWalking"] = lpmdp.from_gymnasium("CliffWalking-v1")
    for name, mdp in models.items():
        noise = np.random.default_rng(0).standard_normal((10, len(mdp.pairs)))
        races = [race(mdp, list(size * noise), {"PIQP": with_piqp}) for size in sizes]
        row(name, *(f"{peers['PIQP'] / ours:.1f}" for ours, peers in races))
