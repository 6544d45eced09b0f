"""The learners' mean regret over ten seeds, and the samples that a certificate takes."""

import warnings

import gymnasium
import numpy as np

import lpmdp
from benchmarks.family import Case, family, named_cases, numbered
from benchmarks.models import garnet, noisy_sampler
from benchmarks.tools import header, row

SEEDS = range(10)
MULTIPLES = (1, 2, 4, 8, 16)  # of a model's budget, at which plug-in is measured


def regrets(case: Case, learner: object, factor: float = 1) -> np.ndarray:
    return np.array([case.regret(learner, seed, factor) for seed in SEEDS])


def any_pair() -> None:
    """Each of the two ideas alone and both together, with an exact solve and with PSGD."""
    learners = {
        "psgd": "psgd",
        "plug-in": "plug-in",
        "Shrunken": lpmdp.PlugIn(shrinkage=True),
        "Focused": lpmdp.PlugIn(sampling="focused"),
        "Both": lpmdp.PlugIn(sampling="focused", shrinkage=True),
        "focused-psgd": "focused-psgd",
    }
    header("Model", "Samples", *learners)
    for case in named_cases():
        means = [regrets(case, learner).mean() for learner in learners.values()]
        row(case.name, f"{case.samples:.0e}", *(f"{mean:.2g}" for mean in means))


def multiple_needed(plug_in: list[float], target: float) -> float:
    """The multiple of the budget at which plug-in's regret first falls to the target.

    It is interpolated in logarithms, and kept within `MULTIPLES`.
    """
    reached = np.flatnonzero(np.array(plug_in) <= target)
    if not len(reached):
        return MULTIPLES[-1]
    place = reached[0]
    if place == 0 or plug_in[place] == 0:
        return MULTIPLES[max(place - 1, 0)]
    before = plug_in[place - 1]
    share = np.log(before / target) / np.log(before / plug_in[place])
    return MULTIPLES[place - 1] * (MULTIPLES[place] / MULTIPLES[place - 1]) ** share


def other_models() -> None:
    header("Model", "focused-psgd", "plug-in", "Excess, in standard errors", "Plug-in's samples")
    needed = []
    for case in family():
        focused = regrets(case, "focused-psgd")
        plug_in = [regrets(case, "plug-in", multiple) for multiple in MULTIPLES]
        needed.append(multiple_needed([runs.mean() for runs in plug_in], focused.mean()))
        error = np.sqrt((focused.var(ddof=1) + plug_in[0].var(ddof=1)) / len(SEEDS))
        excess = (focused.mean() - plug_in[0].mean()) / (error or 1)
        means = (f"{runs.mean():.2g}" for runs in (focused, plug_in[0]))
        row(case.name, *means, f"{excess:+.1f}", f"{needed[-1]:.1f}×")
    print(f"\nIn the median, plug-in needs {np.median(needed):.1f} times the samples.")


def drifting_regret(learner: object, seed: int) -> float:
    """The ring's costs are reversed 70% of the way through. The regret is under the new ones."""
    ring = lpmdp.envs.ring()
    samples = 100_000
    taken = 0

    def sampler(states, actions, rng):
        nonlocal taken
        is_late = taken + np.arange(len(states)) >= 0.7 * samples
        taken += len(states)
        return rng.normal(np.where(is_late, 4 - states, states))

    learned = lpmdp.learn(ring.without_costs(), learner, samples=samples, sampler=sampler, rng=seed)
    return lpmdp.regret(ring.replace(costs=4 - ring.costs), learned.policy)


def drifting_costs() -> None:
    learners = {
        "focused-psgd": "focused-psgd",
        "plug-in": "plug-in",
        "psgd": "psgd",
        "PSGD(step=0.3)": lpmdp.PSGD(step=0.3),
    }
    header(*learners)
    runs = ([drifting_regret(learner, seed) for seed in SEEDS] for learner in learners.values())
    row(*(f"{np.mean(run):.2g}" for run in runs))


# How far the costs have gone from the first ones to fresh ones, by the share of the run.
DRIFTS = {
    "Stay": lambda time: 0,
    "Are drawn afresh after 60% of the run": lambda time: time >= 0.6,
    "Move in a straight line to fresh ones": lambda time: time,
}


def regret_in_force(learner: object, drift, seed: int, rounds: int = 200) -> float:
    """The mean regret from round 20 on, of a study that is told 2,000 even samples a round."""
    mdp = numbered(garnet(40, 5, 5, 0.95, seed).build())
    rng = np.random.default_rng(1000 + seed)
    fresh = rng.permutation(mdp.costs)
    pairs = np.repeat(np.arange(len(fresh)), 10)
    table = mdp.space.to_frame().iloc[pairs]
    study = lpmdp.Study(mdp.without_costs(), learner, rng=seed)
    found = []
    for turn in range(rounds):
        costs = mdp.costs + drift(turn / rounds) * (fresh - mdp.costs)
        study.tell(table.assign(cost=rng.normal(costs[pairs])))
        if turn >= 20:
            found.append(lpmdp.regret(mdp.replace(costs=costs), study.policy))
    return float(np.mean(found))


def drifting_study() -> None:
    learners = ("focused-psgd", "plug-in")
    header("The costs", *learners)
    for name, drift in DRIFTS.items():
        runs = ([regret_in_force(learner, drift, seed) for seed in SEEDS] for learner in learners)
        row(name, *(f"{np.mean(run):.2g}" for run in runs))


def along_a_trajectory() -> None:
    dealt = lpmdp.from_gymnasium("Blackjack-v1")
    cases = [
        ("Ring", lpmdp.envs.ring(), 2e5, None),
        ("CliffWalking, sd 1", lpmdp.from_gymnasium("CliffWalking-v1"), 1e6, 1),
        ("Blackjack, 290 states", lpmdp.envs.blackjack(), 2e6, None),
        ("Blackjack-v1", dealt, 2e6, None),
        ("Taxi, sd 1", lpmdp.from_gymnasium("Taxi-v4"), 1e6, 1),
        ("FrozenLake 8×8, sd 0.1", lpmdp.from_gymnasium("FrozenLake8x8-v1"), 1e6, 0.1),
    ]
    learners = ["two-timescale", "markov-psgd", "q-learning", "actor-critic"]
    header("Model", "Steps", *learners)
    for name, mdp, samples, sd in cases:
        sampler = sd and noisy_sampler(mdp, sd)
        result = lpmdp.compare(
            mdp, learners, samples=samples, repeats=len(SEEDS), sampler=sampler, rng=0
        )
        row(name, f"{samples:.0e}", *(f"{regret:.2g}" for regret in result.summary()["regret"]))

    env = gymnasium.make("Blackjack-v1")
    live = [lpmdp.learn(dealt, "two-timescale", samples=3e5, env=env, rng=seed) for seed in SEEDS]
    found = [lpmdp.regret(dealt, learned.policy) for learned in live]
    print(
        f"\nTwo-timescale on live Blackjack-v1, 3e5 steps: "
        f"mean {np.mean(found):.2g}, worst {max(found):.2g}"
    )


def certificates() -> None:
    cards = lpmdp.envs.blackjack()
    header("Tolerance", "Mean samples", "Most samples")
    for tolerance in (0.01, 0.001):
        learner = lpmdp.Adaptive(tolerance, value_range=(-1, 1))
        used = [lpmdp.learn(cards, learner, samples=1e8, rng=seed).samples for seed in SEEDS]
        row(tolerance, f"{np.mean(used):.2g}", f"{max(used):.2g}")


def main() -> None:
    warnings.simplefilter("ignore")
    drifts = (drifting_costs, drifting_study)
    for table in (any_pair, other_models, *drifts, along_a_trajectory, certificates):
        table()
        print()
