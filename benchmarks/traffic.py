"""Traffic from day to day, where a road slows as it fills.

`python -m benchmarks.traffic NET TRIPS` races on a network and its trips in the TNTP format. Every
node is then open to through traffic.
"""

import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

import lpmdp
from benchmarks.tools import header, row

NOISE = 0.2  # σ of the lognormal factor in each road's reported time
SEEDS = 5

Report = Callable[[np.ndarray], np.ndarray]  # from a day's occupancy to each pair's time


class Town:
    """Roads and trips as an MDP, whose state is (destination, place) and whose action is a road.

    `roads` has the columns tail, head, capacity and free. A road with the volume v takes the time
    free · (1 + 0.15 (v / capacity)⁴). `trips` maps (destination, origin) to a number of trips.
    """

    def __init__(self, roads: pd.DataFrame, trips: dict[tuple[int, int], float]):
        leaving = roads.groupby("tail").indices
        heads = roads["head"].tolist()
        self.trips = sum(trips.values())
        self.mdp = lpmdp.from_function(
            {state: number / self.trips for state, number in trips.items()},
            lambda state: leaving[state[1]].tolist(),
            lambda state, road: [
                (1, None if heads[road] == state[0] else (state[0], heads[road]), None)
            ],
            discount=1,
        )
        self.road = np.array([road for _, road in self.mdp.pairs])
        self.free = roads["free"].to_numpy()
        self.capacity = roads["capacity"].to_numpy()

    def potential(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Beckmann's potential for each trip, which is least at equilibrium, and the times."""
        shares = np.bincount(self.road, x, len(self.free))
        strain = (self.trips * shares / self.capacity) ** 4
        times = self.free * (1 + 0.15 * strain)
        return self.free @ (shares * (1 + 0.03 * strain)), times[self.road]

    def report(self, x: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
        factors = rng.lognormal(-(noise**2) / 2, noise, len(self.free))
        return self.potential(x)[1] * factors[self.road]

    def quickest(self, times: np.ndarray) -> np.ndarray:
        return lpmdp.occupancy(self.mdp, lpmdp.solve(self.mdp.replace(costs=times)).policy)


def made_up_town(side: int = 5, seed: int = 0) -> Town:
    """A grid of two-way roads of random lengths and capacities, with trips between all corners."""
    rng = np.random.default_rng(seed)
    grid = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)).to_directed()
    roads = pd.DataFrame(list(grid.edges), columns=["tail", "head"])
    roads["free"] = rng.uniform(2, 6, len(roads))
    roads["capacity"] = rng.uniform(0.5, 1.5, len(roads)) * 10 * side**3
    return Town(roads, {(a, b): rng.uniform(0, 100) for a in grid for b in grid if a != b})


def read_town(network: str, demand: str) -> Town:
    lines = [line.split() for line in Path(network).read_text().splitlines()]
    cells = [line[:5] for line in lines if line and line[0].isdigit()]
    roads = pd.DataFrame(cells, columns=["tail", "head", "capacity", "length", "free"])
    trips = {}
    for block in Path(demand).read_text().split("Origin")[1:]:
        origin = int(block.split()[0])
        for destination, number in re.findall(r"(\d+)\s*:\s*([\d.]+)", block):
            if float(number) and int(destination) != origin:
                trips[int(destination), origin] = float(number)
    return Town(roads.apply(pd.to_numeric), trips)


def studied(learner: str, town: Town, report: Report) -> Iterator[np.ndarray]:
    study = lpmdp.Study(town.mdp, learner, rng=0)
    table = pd.DataFrame(town.mdp.pairs, columns=["state", "action"])
    x = study.occupancy
    while True:
        study.tell(table.assign(cost=report(x)))
        x = study.occupancy
        yield x


def successive_averages(town: Town, report: Report) -> Iterator[np.ndarray]:
    """On day t, one traveller in t + 1 moves to that day's quickest way."""
    x = town.quickest(town.free[town.road])
    for day in count(1):
        x = x + (town.quickest(report(x)) - x) / (day + 1)
        yield x


METHODS = {
    'Average the times, then solve: `"plug-in"`': partial(studied, "plug-in"),
    "Successive averages": successive_averages,
    'Projected steps: `"psgd"`': partial(studied, "psgd"),
}


def gaps(town: Town, least: float, method: Callable, noise: float, seed: int, days: int) -> list:
    """How far the potential is above its least value after each day, as a share of that value."""
    flows = method(town, partial(town.report, noise=noise, rng=np.random.default_rng(seed)))
    return [town.potential(x)[0] / least - 1 for x in islice(flows, days)]


def main(town: Town | None = None) -> None:
    town = town or made_up_town()
    least = lpmdp.solve_convex(town.mdp, town.potential).objective
    print(f"{len(town.mdp.pairs):,} pairs. The least potential is {least * town.trips:.10g}.\n")
    header("Relative gap", "20 days", "100 days", "500 days", "100 days, no noise")
    for name, method in METHODS.items():
        noisy = np.mean([gaps(town, least, method, NOISE, seed, 500) for seed in range(SEEDS)], 0)
        exact = gaps(town, least, method, 0.0, 0, 100)
        row(name, *(f"{gap:.2g}" for gap in (*noisy[[19, 99, 499]], exact[-1])))


if __name__ == "__main__":
    main(read_town(*sys.argv[1:]) if sys.argv[1:] else None)
