"""Recommendations from logs: whether the intervals cover, and whether the advice does harm."""

import os
from itertools import product

import numpy as np
import pandas as pd

import lpmdp
from benchmarks.models import garnet
from benchmarks.tools import header, row, seconds, timed


def made_up_log(mdp, policy, episodes, most_steps, rng, noise_sd=0.0):
    """A frame of steps, drawn from the model's table with none of lpmdp's own sampling."""
    table = mdp.to_frame()
    pair = table.groupby(["state", "action"], sort=False, dropna=False).ngroup().to_numpy()
    state = mdp.pair_states[pair]
    position = {label: number for number, label in enumerate(mdp.states)}
    after = table["next_state"].map(position).to_numpy()
    ends = table.get("ends", pd.Series(False, table.index)).to_numpy()
    cumulative = np.cumsum(policy.probabilities[pair] * table["probability"].to_numpy())
    last_row = np.searchsorted(state, np.arange(len(mdp.states)), side="right") - 1

    running = np.arange(episodes)
    here = rng.choice(len(mdp.states), episodes, p=mdp.start)
    rows = []
    numbers = []
    while len(running) and len(rows) < most_steps:
        # Each state's rows add up to 1, so state s owns the stretch from s to s + 1.
        drawn = np.searchsorted(cumulative, here + rng.random(len(here)), side="right")
        drawn = np.minimum(drawn, last_row[here])
        rows.append(drawn)
        numbers.append(running)
        running = running[~ends[drawn]]
        here = after[drawn[~ends[drawn]]]
    episode = np.concatenate(numbers)
    order = np.argsort(episode, kind="stable")
    taken = np.concatenate(rows)[order]
    log = table[["state", "action", "next_state", mdp.sense]].iloc[taken].reset_index(drop=True)
    log[mdp.sense] += noise_sd * rng.standard_normal(len(log))
    return log.assign(episode=episode[order], ends=ends[taken])


def habit(mdp, skill):
    """The best action with probability `skill`, and otherwise any."""
    anything = lpmdp.Policy(mdp, occupancy=np.ones(len(mdp.pairs))).probabilities
    best = lpmdp.solve(mdp).policy.probabilities
    return lpmdp.Policy(mdp, probabilities=skill * best + (1 - skill) * anything)


def followed(mdp, advised, practice):
    """The advice where it makes a claim, and the habit in the states that the log never met."""
    table = advised.to_frame().dropna(subset="action")
    shares = table.get("probability", np.ones(len(table)))
    given = dict(zip(zip(table["state"], table["action"], strict=True), shares, strict=True))
    probabilities = np.array([given.get(pair, 0.0) for pair in mdp.pairs])
    is_met = np.bincount(mdp.pair_states, probabilities)[mdp.pair_states] > 0
    return lpmdp.Policy(mdp, probabilities=np.where(is_met, probabilities, practice.probabilities))


def worth(mdp, policy):
    """In rewards, from the start."""
    value = float(lpmdp.evaluate(mdp, policy)[mdp.start > 0] @ mdp.start[mdp.start > 0])
    return value if mdp.sense == "reward" else -value


def families():
    """Each is (name, model, noise, and a short and a long log as (episodes, most steps))."""
    lake = lpmdp.from_gymnasium("FrozenLake-v1", discount=0.99)
    cards = lpmdp.envs.blackjack()
    cliff = lpmdp.from_gymnasium("CliffWalkingSlippery-v1", discount=0.95)
    random = garnet(30, 4, 4, 0.9).build().replace(start=0)
    machine = lpmdp.envs.maintenance().replace(start=1)
    stock = lpmdp.envs.inventory(8, discount=0.9).replace(start=0)
    return [
        ("FrozenLake", lake, 0.0, (20, 100), (2000, 100)),
        ("Blackjack", cards, 0.0, (300, 99), (30_000, 99)),
        ("CliffWalking, slippery", cliff, 0.0, (10, 200), (500, 200)),
        ("Garnet 30, one run", random, 1.0, (1, 500), (1, 20_000)),
        ("Maintenance, one run", machine, 1.0, (1, 300), (1, 20_000)),
        ("Inventory, one run", stock, 0.0, (1, 300), (1, 20_000)),
    ]


def trial(mdp, practice, size, noise_sd, seed):
    """Whether each interval covers, whether the advice harms, and its share of the gain."""
    rng = np.random.default_rng(seed)
    log = lpmdp.read_experience(made_up_log(mdp, practice, *size, rng, noise_sd))
    advice = lpmdp.improve(log, discount=mdp.discount, rng=rng)
    sign = 1 if mdp.sense == "reward" else -1
    new = worth(mdp, followed(mdp, advice.policy, practice))
    old = worth(mdp, practice)
    best = worth(mdp, habit(mdp, 1.0))
    gap = best - worth(mdp, habit(mdp, 0.0))
    return {
        "covered": advice.interval[0] <= sign * new <= advice.interval[1],
        "current covered": advice.current_interval[0] <= sign * old <= advice.current_interval[1],
        "changed": advice.changed,
        "changed and worse": advice.changed and new < old,
        "worse by 2%": new < old - 0.02 * gap,
        "worse by 10%": new < old - 0.1 * gap,
        "gain won": (new - old) / (best - old),
    }


def coverage(repeats):
    results = []
    for name, mdp, noise_sd, short, long in families():
        for skill, (length, size) in product((0.3, 0.95), (("short", short), ("long", long))):
            practice = habit(mdp, skill)
            for _ in range(repeats):
                outcome = trial(mdp, practice, size, noise_sd, seed=len(results))
                results.append({"model": name, "skill": skill, "log": length, **outcome})
    return pd.DataFrame(results)


def sepsis(folder):
    """The intensive-care model of the `icu-sepsis` package, and its clinicians' policy."""
    arrays = np.load(os.path.join(folder, "envs/assets/dynamics.npz"))
    states = len(arrays["d_0"])
    transitions = arrays["tx_mat"]
    alive = states - 3  # then come death, survival, and the state after both
    rows = transitions[:alive].reshape(-1, states)
    pair, after = np.nonzero(rows)
    state, action = np.divmod(pair, transitions.shape[1])
    table = pd.DataFrame(
        {
            "state": state,
            "action": action,
            "next_state": np.where(after < alive, after, state),
            "probability": rows[pair, after],
            "reward": arrays["r_mat"][state, action, after],
            "ends": after >= alive,
        }
    )
    mdp = lpmdp.from_frame(table, discount=1, start=arrays["d_0"][:alive])
    return mdp, lpmdp.Policy(mdp, probabilities=arrays["expert_policy"][:alive].ravel())


def main() -> None:
    from importlib.util import find_spec

    results = coverage(repeats=10)
    columns = list(results)[3:]
    header("Logs", "Number", *columns)
    groups = results.groupby(["skill", "log"])
    for name, logs in [*groups, ("All", results)]:
        row(name, len(logs), *(f"{logs[column].mean():.0%}" for column in columns))

    package = find_spec("icu_sepsis")
    if package is None:
        print("\nFor the intensive-care model: pip install --no-deps icu-sepsis")
        return
    mdp, clinicians = sepsis(package.submodule_search_locations[0])
    print(f"\nICU-Sepsis: the clinicians' policy is worth {worth(mdp, clinicians):.3f}\n")
    header("Seed", "True worth", "Estimate", "Interval", "Time")
    for seed in range(5):
        log = made_up_log(mdp, clinicians, 17_000, 10_000, np.random.default_rng(seed))
        steps = lpmdp.read_experience(log)
        time, advice = timed(lambda: lpmdp.improve(steps, discount=1, rng=seed))  # noqa: B023
        interval = "{:.3f} to {:.3f}".format(*advice.interval)
        row(
            seed,
            f"{worth(mdp, followed(mdp, advice.policy, clinicians)):.3f}",
            f"{advice.estimate:.3f}",
            interval,
            seconds(time),
        )
