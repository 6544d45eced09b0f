"""Garnet 10⁴ with two binding constraints: column generation, beside HiGHS with a cap."""

import numpy as np

import lpmdp
from benchmarks.models import garnet
from benchmarks.tools import header, isolated, row, seconds, timed

CAP = 60


def problem() -> tuple[lpmdp.MDP, list[lpmdp.Constraint]]:
    mdp = garnet(10**4, 10, 10, 0.99).build()
    usages = np.random.default_rng(1).random((2, 10**5))
    free = usages @ lpmdp.solve(mdp).occupancy
    return mdp, [lpmdp.Constraint(u, at_most=0.8 * f) for u, f in zip(usages, free, strict=True)]


def with_highs() -> tuple[float, float]:
    mdp, limits = problem()
    time, solution = timed(lambda: lpmdp.solve(mdp, "lp", constraints=limits))
    return time, solution.objective


def main() -> None:
    mdp, limits = problem()
    solution, frees, times = lpmdp.solve(mdp, constraints=limits), [], []
    for _ in range(9):  # in turn, so that both meet the same load on the machine
        frees += [timed(lambda: lpmdp.solve(mdp))[0] for _ in range(9)]
        times.append(timed(lambda: lpmdp.solve(mdp, constraints=limits))[0])
    free, time = np.median(frees), np.median(times)
    if not (solution.converged and solution.shadow_prices.all()):
        raise SystemExit("The constraints do not bind, or the solve did not converge")
    header("Solve", "Time", "× unconstrained")
    row("Unconstrained", seconds(free), "1")
    row(f"Column generation, {solution.iterations} policies", seconds(time), f"{time / free:.0f}")
    highs = isolated(with_highs, cap=CAP)
    if highs and abs(highs[1] - solution.objective) > 1e-5:
        raise SystemExit("HiGHS disagrees with column generation")
    row(
        "HiGHS",
        *((seconds(highs[0]), f"{highs[0] / free:.0f}") if highs else (f"over {CAP} s", "")),
    )
