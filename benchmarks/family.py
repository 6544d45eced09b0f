"""Models to learn, each with a sampler and a budget: six named ones, and a seeded family."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import lpmdp
from benchmarks.models import garnet

Noise = Callable[[np.ndarray, np.random.Generator], np.ndarray]


class Case(NamedTuple):
    """`draw(pairs, rng)` gives a cost for each position in `mdp.pairs`."""

    name: str
    mdp: lpmdp.MDP
    samples: int
    draw: Noise
    features: dict | None = None

    def sampler(self):
        """A sampler that goes from labels back to pairs."""
        mdp = self.mdp
        table = np.zeros((len(mdp.states), len(mdp.actions)), dtype=np.int64)
        table[mdp.pair_states, mdp.pair_actions] = np.arange(len(mdp.pair_states))
        state, action = _finder(mdp.states), _finder(mdp.actions)
        return lambda states, actions, rng: self.draw(table[state(states), action(actions)], rng)

    def learned(self, learner, seed: int, factor: float = 1) -> lpmdp.Learned:
        """One run that is shown no costs, with `factor` times the budget."""
        return lpmdp.learn(
            self.mdp.without_costs(),
            learner,
            samples=int(factor * self.samples),
            sampler=self.sampler(),
            checkpoints=1,
            rng=seed,
            **({"features": self.features} if self.features else {}),
        )

    def regret(self, learner, seed: int, factor: float = 1) -> float:
        return lpmdp.regret(self.mdp, self.learned(learner, seed, factor).policy)


def _finder(labels: tuple) -> Callable[[np.ndarray], np.ndarray]:
    if labels == tuple(range(len(labels))):
        return np.asarray
    place = {label: position for position, label in enumerate(labels)}
    return lambda some: np.array([place[label] for label in some.tolist()], dtype=np.int64)


def numbered(mdp: lpmdp.MDP, costs: np.ndarray | None = None) -> lpmdp.MDP:
    """The same model in costs, with positions for labels, which a sampler looks up fast."""
    return lpmdp.from_pairs(
        mdp.transitions,
        mdp.pair_states,
        np.maximum(mdp.pair_actions, 0),
        costs=mdp.costs if costs is None else costs,
        ending=mdp.ending,
        discount=mdp.discount,
        start=mdp.start,
    )


def gaussian(name: str, mdp: lpmdp.MDP, samples: float, sd: float | np.ndarray) -> Case:
    mdp = numbered(mdp)
    costs = mdp.costs
    sds = np.broadcast_to(sd, costs.shape)
    return Case(name, mdp, int(samples), lambda pairs, rng: rng.normal(costs[pairs], sds[pairs]))


def blackjack(samples: float) -> Case:
    """Hands as they are dealt: a win, a draw or a loss."""
    cards = lpmdp.envs.blackjack()
    rows = cards.to_frame()
    position = {pair: place for place, pair in enumerate(cards.pairs)}
    pair = [position[label] for label in zip(rows["state"], rows["action"], strict=True)]
    wins = np.bincount(pair, rows["probability"] * (rows["reward"] > 0))
    losses = np.bincount(pair, rows["probability"] * (rows["reward"] < 0))

    def draw(pairs, rng):
        luck = rng.random(len(pairs))
        return 1.0 * (luck < losses[pairs]) - (luck > 1 - wins[pairs])

    return Case("Blackjack, 290 states", numbered(cards), int(samples), draw)


def uniform_start(name: str) -> lpmdp.MDP:
    mdp = lpmdp.from_gymnasium(name, discount=0.99)
    return mdp.replace(start=np.full(len(mdp.states), 1 / len(mdp.states)))


def named_cases() -> list[Case]:
    return [
        blackjack(2e5),
        blackjack(2e6),
        gaussian("FrozenLake 8×8, sd 0.1", uniform_start("FrozenLake8x8-v1"), 2e5, 0.1),
        gaussian("Garnet 200, sd 1", garnet(200, 5, 5, 0.95).build(), 4e5, 1),
        gaussian("Queue, sd 1", lpmdp.envs.tandem_queue(), 5e5, 1),
        gaussian("CliffWalking, sd 10", uniform_start("CliffWalking-v1"), 1e5, 10),
        gaussian("Taxi, sd 10", uniform_start("Taxi-v4"), 3e5, 10),
    ]


def family(seed: int = 0) -> Iterator[Case]:
    """Nine kinds of costs and noise, each on four kinds of dynamics. All of them are made up."""
    rng = np.random.default_rng(seed)
    shapes = {
        "Garnet 40": garnet(40, 4, 3, 0.9, seed + 1).build(),
        "Garnet 120": garnet(120, 3, 2, 0.97, seed + 2).build(),
        "grid": lpmdp.envs.grid_world(7, discount=0.95),
        "inventory": lpmdp.envs.inventory(12),
    }
    for kind in KINDS:
        for shape, mdp in shapes.items():
            costs, draw, per_pair = kind(len(mdp.pair_states), rng)
            name = f"{kind.__name__.replace('_', ' ')}, {shape}"
            yield Case(name, numbered(mdp, costs), per_pair * len(costs), draw)


# Each kind gives the mean costs, a way to draw them, and the budget for each pair.


def _normal(costs: np.ndarray, sd: float) -> Noise:
    return lambda pairs, rng: rng.normal(costs[pairs], sd)


def distinct_costs(size, rng):
    costs = rng.random(size)
    return costs, _normal(costs, 1), 200


def three_prices(size, rng):
    costs = rng.choice([0.0, 0.3, 1.0], size)
    return costs, _normal(costs, 1.5), 100


def unequal_noise(size, rng):
    costs = rng.random(size)
    sds = 10 ** rng.uniform(-1.5, 1, size)
    return costs, lambda pairs, rng: rng.normal(costs[pairs], sds[pairs]), 300


def rare_large_costs(size, rng):
    chances = rng.uniform(0, 0.02, size)
    usual = 0.3 * rng.random(size)

    def draw(pairs, rng):
        return usual[pairs] + 50 * (rng.random(len(pairs)) < chances[pairs])

    return usual + 50 * chances, draw, 500


def skewed_noise(size, rng):
    costs = 1 + rng.random(size)
    return costs, lambda pairs, rng: costs[pairs] * rng.lognormal(-0.5, 1, len(pairs)), 200


def one_good_pair(size, rng):
    costs = np.ones(size)
    costs[rng.integers(size // 2)] = 0.6
    return costs, _normal(costs, 1), 60


def shifted_costs(size, rng):
    costs = 1e6 + rng.normal(size=size)
    return costs, _normal(costs, 3), 100


def rescaled_costs(size, rng):
    costs = 1e-8 * rng.exponential(size=size)
    return costs, _normal(costs, 2e-8), 100


def four_samples_a_pair(size, rng):
    costs = rng.random(size)
    return costs, _normal(costs, 0.3), 4


KINDS = (
    distinct_costs,
    three_prices,
    unequal_noise,
    rare_large_costs,
    skewed_noise,
    one_good_pair,
    shifted_costs,
    rescaled_costs,
    four_samples_a_pair,
)
