"""Default `learn` on growing Garnets, and the memory of a model with a million states."""

import lpmdp
from benchmarks.models import garnet, noisy_sampler
from benchmarks.tools import header, isolated, megabytes, peak_resident, row, seconds, timed


def learn_garnet(states: int) -> tuple[float, float, int]:
    lpmdp.learn(garnet(500, 5, 5, 0.95).build(), samples=50_000, rng=0)  # loads the kernels
    mdp = garnet(states, 5, 5, 0.95).build()
    sampler = noisy_sampler(mdp, 1.0)
    time, learned = timed(lambda: lpmdp.learn(mdp, samples=2000 * states, sampler=sampler, rng=0))
    return time, lpmdp.regret(mdp, learned.policy), peak_resident()


def million_states() -> tuple[int, int, float, float]:
    lpmdp.solve(garnet(500, 5, 5, 0.95).build())
    before = peak_resident()
    arrays = garnet(10**6, 4, 5, 0.99)
    building, mdp = timed(arrays.build)
    solving, solution = timed(lambda: lpmdp.solve(mdp))
    if not solution.converged:
        raise SystemExit("The million-state Garnet was not solved")
    return arrays.nbytes, peak_resident() - before, building, solving


def main() -> None:
    header("States", "Time", "× the row above", "Regret", "Peak memory")
    before = None
    for states in (10**3, 10**4, 10**5):
        time, regret, memory = isolated(learn_garnet, states)
        growth = f"{time / before:.1f}" if before else ""
        row(f"{states:,}", seconds(time), growth, f"{regret:.3f}", megabytes(memory))
        before = time
    size, peak, building, solving = isolated(million_states)
    print(
        f"\nA million states: arrays of {megabytes(size)}; built in {seconds(building)} and solved "
        f"in {seconds(solving)}, with a peak of {peak / size:.2f}× the arrays, counting them."
    )
