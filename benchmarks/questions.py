"""Roll-outs against a Python loop over Gymnasium, and the other questions on a large queue."""

import random
import statistics
import warnings
from functools import partial

import gymnasium
import numpy as np

import lpmdp
from benchmarks.constraints import fresh, peer_solve, race
from benchmarks.models import arrays_of
from benchmarks.tools import header, isolated, megabytes, peak_resident, row, seconds, timed

ENVIRONMENTS = ("Blackjack-v1", "FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4")
LOOP_STEPS = 30_000


def plain_roll_outs(env: gymnasium.Env, actions: dict) -> None:
    """The least that a user would write: a dict for the policy, and a total for each episode."""
    state, _ = env.reset(seed=random.randrange(10**6))
    returns = [0.0]
    for _ in range(LOOP_STEPS):
        state, reward, terminated, truncated, _ = env.step(actions[state])
        returns[-1] += reward
        if terminated or truncated:
            state, _ = env.reset()
            returns.append(0.0)


def roll_outs() -> None:
    header("Steps a second on", "`simulate`", "Python loop", "Ratio", "Ratio at 1,000 episodes")
    for name in ENVIRONMENTS:
        mdp = lpmdp.from_gymnasium(name)
        policy = lpmdp.solve(mdp).policy
        loop = partial(plain_roll_outs, gymnasium.make(name), {s: policy(s) for s in mdp.states})

        def speed(episodes: int, mdp=mdp, policy=policy) -> float:
            time, run = timed(partial(lpmdp.simulate, mdp, policy, episodes=episodes))
            return len(run.experience) / time

        speed(10)
        rounds = [(speed(50_000), speed(1000), LOOP_STEPS / timed(loop)[0]) for _ in range(3)]
        long, short, plain = map(statistics.median, zip(*rounds, strict=True))
        row(name, f"{long:.2g}", f"{plain:.2g}", f"{long / plain:.0f}", f"{short / plain:.0f}")


def ask(question: str, queue: lpmdp.MDP) -> str:
    queue = fresh(queue)
    if question == "sensitivity":
        return f"{len(lpmdp.sensitivity(queue)):,} ranges"
    if question == "pareto":
        effort = np.array([2 - action.count("slow") for action in queue.actions])
        curve = lpmdp.pareto(queue, effort[queue.pair_actions])
        share = curve.error_bound / np.ptp(curve.objective)
        return f"{len(curve)} corners, within {share:.0e} of the curve's height"
    if question == "solve_soft":
        soft = lpmdp.solve_soft(queue, 0.01)
        return f"{soft.iterations} rounds, bound {soft.error_bound:.0e}"
    even = lpmdp.solve_convex(queue, lambda x: (queue.costs @ x + x @ x, queue.costs + 2 * x))
    return f"{even.iterations} steps, gap {even.error_bound:.0e}"


def measured(question: str) -> tuple[str, ...]:
    warnings.simplefilter("ignore")
    ask(question, lpmdp.envs.tandem_queue(20))
    time, result = timed(partial(ask, question, lpmdp.envs.tandem_queue(99)))
    return seconds(time), megabytes(peak_resident()), result


def against_quantecon() -> None:
    header("Work", "Time", "Plain solve", "Ratio")
    queue = lpmdp.envs.tandem_queue(99)
    peer = partial(peer_solve, "pi", arrays_of(queue))
    with warnings.catch_warnings(action="ignore"):  # pareto says that it stopped at 100 corners
        for question in ("sensitivity", "pareto"):
            race(f"`{question}` of the queue, over quantecon", partial(ask, question, queue), peer)


def main() -> None:
    roll_outs()
    print()
    against_quantecon()
    print()
    header("On the 10,000-state queue", "Time", "Peak memory", "Result")
    for question in ("sensitivity", "pareto", "solve_soft", "solve_convex"):
        row(f"`{question}`", *isolated(measured, question))
