"""Gymnasium's discrete spaces, as labels and domains."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from lpmdp._base.errors import ModelError
from lpmdp.model.domains import Domain

MOST_ACTIONS = 10_000
_WRAPPERS = {
    "observation": "gymnasium.wrappers.DiscretizeObservation(env, bins=20)",
    "action": "gymnasium.wrappers.DiscretizeAction(env, bins=5)",
}


def is_environment(thing: object) -> bool:
    return all(hasattr(thing, name) for name in ("step", "reset", "action_space"))


def check_environment(env: Any) -> None:
    if not is_environment(env):
        raise ModelError(
            f"env must be a Gymnasium environment, not {type(env).__name__}; "
            f"make one with gymnasium.make."
        )
    if hasattr(env, "num_envs"):
        raise ModelError("This is a vector environment; make a single one with gymnasium.make.")
    domain_of(env.observation_space, "observation")
    domain_of(env.action_space, "action")


def domain_of(space: Any, kind: str) -> Domain:
    """The points of the environment's "observation" or "action" space."""
    from gymnasium import spaces

    if isinstance(space, spaces.Tuple):
        return Domain(form="tuple", parts=tuple(domain_of(part, kind) for part in space.spaces))
    if isinstance(space, spaces.Dict):
        parts = tuple(domain_of(part, kind) for part in space.spaces.values())
        return Domain(form="dict", parts=parts, keys=tuple(space.spaces))
    if isinstance(space, spaces.Text):
        low, high = np.array(space.min_length), np.array(space.max_length)
        return Domain(form="text", low=low, high=high, keys=tuple(space.character_list))
    form: Any = "bits" if isinstance(space, spaces.MultiBinary) else "numbers"
    bounds = _bounds(space)
    if bounds is None:
        raise ModelError(
            f"The environment's {kind} space, {space}, is not discrete. If it is continuous, "
            f"give it finite bounds and wrap the environment in {_WRAPPERS[kind]}."
        )
    return Domain(form=form, low=np.array(bounds[0]), high=np.array(bounds[1]))


def _bounds(space: Any) -> tuple[Any, Any] | None:
    """The least and the greatest point of a space of whole numbers."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return space.start, space.start + (space.n - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + (space.nvec - 1)
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, dtype=np.int8), np.ones(space.shape, dtype=np.int8)
    if isinstance(space, spaces.Box) and space.low.dtype.kind in "iub":
        return space.low, space.high
    return None


def all_actions(space: Any) -> list[Any]:
    """Every point of a discrete space, as `env.step` takes it."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return [one for (one,) in _combinations(space, [range(space.start, space.start + space.n)])]
    if isinstance(space, spaces.Tuple):
        return _combinations(space, [all_actions(part) for part in space.spaces])
    if isinstance(space, spaces.Dict):
        points = _combinations(space, [all_actions(part) for part in space.spaces.values()])
        return [dict(zip(space.spaces, point, strict=True)) for point in points]
    ends = _bounds(space)
    if ends is None:
        raise ModelError(f"The actions of {space} cannot be listed; use a Discrete space.")
    bounds = zip(ends[0].flat, ends[1].flat, strict=True)
    points = _combinations(space, [range(int(low), int(high) + 1) for low, high in bounds])
    return [np.array(point, dtype=space.dtype).reshape(space.shape) for point in points]


def _combinations(space: Any, parts: Sequence[Sequence[Any]]) -> list[Any]:
    if math.prod(len(part[: MOST_ACTIONS + 1]) for part in parts) > MOST_ACTIONS:
        raise ModelError(
            f"The action space {space} has more than {MOST_ACTIONS:,} actions, and a table must "
            f"try each in each state. Offer fewer, with gymnasium.wrappers.TransformAction."
        )
    return list(product(*parts))
