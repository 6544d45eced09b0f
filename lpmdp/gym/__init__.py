"""Gymnasium in both directions. Importing this registers the built-in models' ids.

`gymnasium.make("lpmdp.gym:lpmdp/Ring-v0")` therefore works with no import of lpmdp.
"""

import gymnasium

from lpmdp import envs

# Some models never end, and most agents expect a time limit.
for _name in envs.__all__:
    gymnasium.register(
        f"lpmdp/{_name.title().replace('_', '')}-v0",
        entry_point="lpmdp.gym.environment:built_in",
        max_episode_steps=200,
        kwargs={"model": _name},
    )
