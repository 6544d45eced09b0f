"""The long-run average and constraints, each beside the plain solve of the same model."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

import lpmdp
from benchmarks.models import Arrays, garnet
from benchmarks.solve import with_quantecon
from benchmarks.tools import header, isolated, row, seconds, timed

CAP = 60
ROUNDS = 3


def single_queue(places: int) -> lpmdp.MDP:
    """Arrivals at 0.25, and a server whose speed of 0.1, 0.25 or 0.37 costs 0, 0.05 or 0.25."""
    length, speed = np.divmod(np.arange(3 * places), 3)
    service = np.array([0.1, 0.25, 0.37])[speed]
    chances = np.stack([service, 0.75 - service, np.full(len(speed), 0.25)], axis=1)
    after = np.clip(length[:, None] + [-1, 0, 1], 0, places - 1)
    pairs = np.repeat(np.arange(len(speed)), 3)
    transitions = sparse.csr_array((chances.ravel(), (pairs, after.ravel())))
    costs = 0.01 * length + np.array([0, 0.05, 0.25])[speed]
    return lpmdp.from_pairs(transitions, length, speed, costs=costs, discount=0.999)


def tandem_problem() -> tuple[lpmdp.MDP, np.ndarray]:
    mdp = lpmdp.envs.tandem_queue(141)
    fast = np.array([action.count("fast") for action in mdp.actions])
    return mdp, fast[mdp.pair_actions][None]


def single_problem() -> tuple[lpmdp.MDP, np.ndarray]:
    mdp = single_queue(20_000)
    return mdp, (mdp.pair_actions == 2)[None]


def garnet_problem() -> tuple[lpmdp.MDP, np.ndarray]:
    return garnet(10**4, 10, 10, 0.99).build(), np.random.default_rng(1).random((2, 10**5))


PROBLEMS = {
    "Tandem queue, one limit": tandem_problem,
    "Single queue, one limit": single_problem,
    "Garnet 10⁴, two limits": garnet_problem,
}


def limits_for(solver: Callable, mdp: lpmdp.MDP, usages: np.ndarray) -> list[lpmdp.Constraint]:
    """Each usage is held to 80% of what the unconstrained optimum uses."""
    free = usages @ solver(mdp).occupancy
    return [lpmdp.Constraint(u, at_most=0.8 * f) for u, f in zip(usages, free, strict=True)]


def fresh(mdp: lpmdp.MDP) -> lpmdp.MDP:
    """A copy, in which a solve finds nothing that an earlier one worked out."""
    return mdp.replace(transitions=mdp.transitions, ending=mdp.ending)


def peer_solve(method: str, arrays: Arrays) -> None:
    """quantecon's plain solve, building included."""
    with_quantecon(method, 10, arrays)()


def race(name: str, ours: Callable, peer: Callable) -> None:
    """A row of both times and their ratio: medians of rounds in turn, after one to warm up."""
    times = np.array([[timed(ours)[0], timed(peer)[0]] for _ in range(1 + ROUNDS)])[1:]
    ratio = np.median(times[:, 0] / times[:, 1])
    row(name, *map(seconds, np.median(times, axis=0)), f"{ratio:.1f}")


def on_a_fresh_copy(solver: Callable, mdp: lpmdp.MDP, limits: list) -> float:
    time, solution = timed(partial(solver, fresh(mdp), constraints=limits))
    if not (solution.converged and solution.shadow_prices.all()):
        raise SystemExit("The constraints do not bind, or the solve did not converge")
    return time


def report(name: str) -> None:
    mdp, usages = PROBLEMS[name]()
    cases = []
    for solver in (lpmdp.solve, lpmdp.solve_average):
        cases += [(solver, mdp, []), (solver, mdp, limits_for(solver, mdp, usages))]
    # In turn, so that all meet the same load on the machine.
    times = [[on_a_fresh_copy(*case) for case in cases] for _ in range(ROUNDS)]
    plain, limited, average, limited_average = np.median(times, axis=0)
    ratios = (limited / plain, average / plain, limited_average / average)
    row(name, seconds(plain), *(f"{ratio:.1f}" for ratio in ratios))


def with_highs() -> tuple[float, float]:
    """HiGHS's time on the Garnet problem, and its distance from column generation's answer."""
    mdp, usages = garnet_problem()
    limits = limits_for(lpmdp.solve, mdp, usages)
    time, solution = timed(lambda: lpmdp.solve(mdp, "lp", constraints=limits))
    return time, abs(solution.objective - lpmdp.solve(mdp, constraints=limits).objective)


def against_plain_solves() -> None:
    header("Work", "Time", "Plain solve", "Ratio")
    mdp, usages = garnet_problem()
    limits = limits_for(lpmdp.solve, mdp, usages)
    race(
        "Two limits on Garnet 10⁴, over quantecon",
        lambda: lpmdp.solve(fresh(mdp), constraints=limits),
        partial(peer_solve, "mpi", garnet(10**4, 10, 10, 0.99)),
    )
    grid = lpmdp.envs.grid_world(150, discount=0.999)
    race(
        "`solve_average` of a 150 × 150 grid, over `solve`",
        lambda: lpmdp.solve_average(fresh(grid)),
        lambda: lpmdp.solve(fresh(grid)),
    )


def main() -> None:
    against_plain_solves()
    print()
    header("Model", "Discounted", "Limited ÷ that", "Average ÷ that", "Limited average ÷ average")
    for name in PROBLEMS:
        report(name)
    highs = isolated(with_highs, cap=CAP)
    if highs and highs[1] > 1e-5:
        raise SystemExit("HiGHS disagrees with column generation")
    print("\nHiGHS on the Garnet problem:", seconds(highs[0]) if highs else f"over {CAP} s")
