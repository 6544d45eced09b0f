"""Built-in models. Each function returns an `MDP` that can sample its own costs."""

from lpmdp.envs.cards import blackjack
from lpmdp.envs.classics import forest, gambler, grid_world, ring
from lpmdp.envs.exploration import deep_sea, river_swim
from lpmdp.envs.operations import inventory, maintenance, tandem_queue

__all__ = [
    "blackjack",
    "deep_sea",
    "forest",
    "gambler",
    "grid_world",
    "inventory",
    "maintenance",
    "ring",
    "river_swim",
    "tandem_queue",
]
