"""Models whose costs have a structure, which the learner is not told. Most are made up.

`python -m benchmarks.structured FOLDER` adds Anaheim, from the TNTP files in that folder.
"""

import sys
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import networkx as nx
import numpy as np
from scipy import sparse, stats

import lpmdp
from benchmarks.family import Case, Noise
from benchmarks.tools import header, row


def model(states, actions, moves, cost, discount) -> lpmdp.MDP:
    """`actions(state)` lists the actions, and `moves(state, action)` gives (next state, chance)."""
    place = {state: position for position, state in enumerate(states)}
    pairs = [(state, action) for state in states for action in actions(state)]
    names = list(dict.fromkeys(action for _, action in pairs))
    entries = [(at, place[to], p) for at, pair in enumerate(pairs) for to, p in moves(*pair)]
    rows, columns, chances = zip(*entries, strict=True)
    return lpmdp.from_pairs(
        sparse.csr_array((chances, (rows, columns)), (len(pairs), len(states))),
        [place[state] for state, _ in pairs],
        [names.index(action) for _, action in pairs],
        costs=[cost(*pair) for pair in pairs],
        states=states,
        actions=names,
        discount=discount,
    )


def normal(mdp: lpmdp.MDP, sd: float) -> Noise:
    return lambda pairs, rng: rng.normal(mdp.costs[pairs], sd)


def gamma(mdp: lpmdp.MDP, shape: float) -> Noise:
    return lambda pairs, rng: mdp.costs[pairs] * rng.gamma(shape, 1 / shape, len(pairs))


def lognormal(mdp: lpmdp.MDP, sigma: float) -> Noise:
    return lambda pairs, rng: mdp.costs[pairs] * rng.lognormal(-(sigma**2) / 2, sigma, len(pairs))


def queue(places: int = 10, samples: int = 20_000) -> Case:
    mdp = lpmdp.envs.tandem_queue(places)
    return Case("Queue", mdp, samples, normal(mdp, 1))


def inventory(capacity=60, demand=12.0, fixed=20.0, short=6.0, samples=3000) -> Case:
    """A sample is one period's cost."""
    mdp = lpmdp.envs.inventory(capacity, demand=demand, order_cost=fixed, shortage_cost=short)

    def draw(pairs, rng):
        order = mdp.pair_actions[pairs]
        left = mdp.pair_states[pairs] + order - rng.poisson(demand, len(pairs))
        return fixed * (order > 0) + order + np.where(left > 0, 0.5, -short) * left

    return Case("Inventory", mdp, samples, draw)


def inventory_features(mdp: lpmdp.MDP) -> dict[str, np.ndarray]:
    order = mdp.pair_actions
    left = mdp.transitions @ np.arange(len(mdp.states))
    return {
        "ordered": order > 0,
        "units": order,
        "left": left,
        "sold": mdp.pair_states + order - left,
    }


def habit_log(case: Case, periods: int, seed: int) -> lpmdp.Observations:
    """An inventory's record under the habit of ordering 20 to 30 whenever the stock is below 12."""
    mdp = case.mdp
    rng = np.random.default_rng(seed)
    first = np.searchsorted(mdp.pair_states, mdp.states)
    moves = mdp.transitions.toarray()
    pairs = []
    stock = 0
    for _ in range(periods):
        pairs.append(first[stock] + rng.integers(20, 31) * (stock < 12))
        stock = rng.choice(len(first), p=moves[pairs[-1]])
    pairs = np.array(pairs)
    log = lpmdp.Observations(mdp)
    log.add(mdp.pair_states[pairs], mdp.pair_actions[pairs], case.draw(pairs, rng))
    return log


def fleet(
    ages=30, wears=25, running=lambda age, wear: 0.004 * (age + 5) * wear**1.7, price=70.0
) -> Case:
    def moves(state, action):
        age, wear = state
        age, wear = {"run": (age + 1, wear), "service": (age + 1, wear // 3)}.get(action, (0, 0))
        for more, chance in enumerate((0.4, 0.35, 0.25)):
            yield (min(age, ages - 1), min(wear + more, wears - 1)), chance

    def cost(state, action):
        age, wear = state
        costs = {"run": 5 + running(age, wear), "service": 16 + 0.5 * age + 0.4 * wear}
        return costs.get(action, price - 20 * np.exp(-age / 6))

    states = list(product(range(ages), range(wears)))
    mdp = model(states, lambda state: ("run", "service", "replace"), moves, cost, 0.97)
    return Case("Fleet", mdp, 3000, gamma(mdp, 4))


def roads(folder: Path, city: str = "Anaheim", goal: int = 10, samples: int = 300) -> Case:
    """The quickest way to one place, from the files of Transportation Networks for Research."""
    net = np.loadtxt(folder / f"{city}_net.tntp", comments=("<", "~"), usecols=(0, 1, 4))
    lines = (folder / f"{city}_flow.tntp").read_text().splitlines()
    times = np.loadtxt([line for line in lines if line.strip()[:1].isdigit()], usecols=3)
    graph = nx.DiGraph()
    for (start, end, free), time in zip(net, times, strict=True):
        graph.add_edge(int(start), int(end), cost=time, free=free)
    mdp = lpmdp.from_networkx(graph, terminal=[goal], discount=1)
    free = [graph.edges[pair]["free"] if pair in graph.edges else 0.0 for pair in mdp.pairs]
    return Case(city, mdp, samples, lognormal(mdp, 0.5), {"free-flow time": np.array(free)})


def bargain(depth: float, per_pair: int, seed: int) -> Case:
    """One choice among 200 whose costs lie on a curve, but for one that is `depth` below all."""
    costs = 4 * np.linspace(-0.5, 0.5, 200) ** 2
    costs[np.random.default_rng(seed).integers(200)] = -depth
    mdp = lpmdp.from_pairs(
        np.zeros((200, 1)), [0] * 200, range(200), costs=costs, ending=[1] * 200, discount=1
    )
    return Case("bargain", mdp, 200 * per_pair, normal(mdp, 1))


# The family: each kind of model draws its own size and figures.


def _queues(rng) -> Case:
    """Waiting costs more beyond a promised length: a kink."""
    mdp = lpmdp.envs.tandem_queue(int(rng.integers(8, 14)), discount=0.98)
    one, two = np.array([state for state, _ in mdp.pairs]).T
    costs = mdp.costs + rng.uniform(0.02, 0.06) * np.maximum(one + two - rng.integers(5, 12), 0)
    mdp = mdp.replace(costs=costs)
    return Case("queues with a kink", mdp, 6 * len(costs), normal(mdp, 0.5))


def _stock(rng) -> Case:
    """Each lorry is paid for whole: jumps."""
    capacity = int(rng.integers(35, 70))
    plain = inventory(capacity, rng.uniform(5, 12), 0.0, rng.uniform(4, 9))
    lorries = rng.uniform(8, 20) * np.ceil(plain.mdp.pair_actions / rng.integers(10, 25))
    mdp = plain.mdp.replace(costs=plain.mdp.costs + lorries)
    return Case(
        "stock by the lorry",
        mdp,
        2 * len(lorries),
        lambda pairs, rng: plain.draw(pairs, rng) + lorries[pairs],
    )


def _machines(rng) -> Case:
    """Running costs leap when the warranty ends, and the noise is skewed."""
    warranty, leap, power = rng.integers(4, 12), rng.uniform(3, 10), rng.uniform(1.2, 2)
    sizes = map(int, rng.integers(18, 32, 2))
    case = fleet(
        *sizes,
        lambda age, wear: leap * (age >= warranty) + 30 * (wear / 20) ** power,
        rng.uniform(50, 90),
    )
    return Case(
        "fleet with a warranty", case.mdp, 2 * len(case.mdp.costs), lognormal(case.mdp, 0.7)
    )


def _reservoir(rng) -> Case:
    """Shortfalls cost their square, and floods begin at some level."""
    size, need, flood = int(rng.integers(60, 120)), rng.uniform(6, 10), rng.uniform(0.6, 0.85)
    rains = list(enumerate(stats.binom.pmf(range(17), 16, need / 17)))

    def moves(level, release):
        return [(min(level - release + rain, size), chance) for rain, chance in rains]

    def cost(level, release):
        return 5 + max(need - release, 0) ** 2 + 0.3 * release + max(level - flood * size, 0)

    mdp = model(range(size + 1), lambda level: range(min(level, 15) + 1), moves, cost, 0.95)
    return Case("reservoir", mdp, 3 * len(mdp.costs), gamma(mdp, 2))


def _terrain(rng) -> Case:
    """Hills, and a marsh with a sharp edge."""
    size = int(rng.integers(15, 25))
    steps = {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}
    hills, edge = rng.uniform(0, size, (5, 2)), rng.integers(3, size - 3)

    def moves(cell, action):
        for name, step in steps.items():
            to = np.clip(np.add(cell, step), 0, size - 1)
            yield tuple(to.tolist()), 0.85 if name == action else 0.05

    def cost(cell, action):
        heights = np.exp(-np.sum((hills - cell) ** 2, axis=1) / (size / 4) ** 2)
        return 1 + 2 * heights.sum() + (cell[0] >= edge) + 0.3 * (action == "north")

    mdp = model(list(product(range(size), repeat=2)), lambda cell: steps, moves, cost, 0.95)
    return Case("terrain", mdp, 3 * len(mdp.costs), lognormal(mdp, 0.6))


def _staffing(rng) -> Case:
    """The action is the next head count, and hiring costs more than letting go."""
    most, hire, wage = int(rng.integers(14, 22)), rng.uniform(1, 3), rng.uniform(1, 2)
    loads = {"quiet": 0.3 * most, "usual": 0.5 * most, "busy": 0.8 * most}

    def moves(state, staff):
        return [((season, staff), 0.8 if season == state[0] else 0.1) for season in loads]

    def cost(state, staff):
        season, before = state
        change = hire * max(staff - before, 0) + max(before - staff, 0) / 2
        return 1 + wage * staff + change + 5 * max(loads[season] - staff, 0)

    mdp = model(list(product(loads, range(most))), lambda state: range(most), moves, cost, 0.9)
    return Case("staffing", mdp, 3 * len(mdp.costs), gamma(mdp, 6))


def structured_family(seed: int = 0, each: int = 4) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    for _ in range(each):
        for kind in (_queues, _stock, _machines, _reservoir, _terrain, _staffing):
            yield kind(rng)


def mean_regret(case: Case, learner: object, factor: float = 1, seeds: int = 10) -> float:
    return float(np.mean([case.regret(learner, seed, factor) for seed in range(seeds)]))


def main(folder: str | None = None) -> None:
    warnings.simplefilter("ignore")
    alone = lpmdp.FocusedPSGD(shrinkage=False)
    header("Model", "Samples", "Default", "Each pair alone", "The same, 10× the samples")
    for case in [queue(), inventory(), fleet(), *([roads(Path(folder))] if folder else [])]:
        plain = case._replace(features=None)
        means = mean_regret(case, None), mean_regret(plain, alone), mean_regret(plain, alone, 10)
        row(case.name, f"{case.samples:,}", *(f"{mean:.2g}" for mean in means))

    print()
    header("Model", "Samples", "Default", "Each pair alone, 8× the samples")
    for case in structured_family():
        means = mean_regret(case, None), mean_regret(case, alone, 8)
        row(case.name, f"{case.samples:,}", *(f"{mean:.2g}" for mean in means))

    case = inventory()
    features = inventory_features(case.mdp)
    fits = [
        lpmdp.fit(case.mdp, habit_log(case, 500, seed), features=features) for seed in range(10)
    ]
    regret = np.mean([lpmdp.regret(case.mdp, fitted.policy) for fitted in fits])
    found = sum(bargain(1, 10, seed).regret(None, seed) == 0 for seed in range(40))
    print(f"\nFrom 500 periods of one habit, with four features, fit has a regret of {regret:.2g}.")
    print(f"A bargain among smooth costs is found in {found} of 40 runs.")


if __name__ == "__main__":
    main(*sys.argv[1:2])
