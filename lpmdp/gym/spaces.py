"""Gymnasium's discrete spaces, as labels."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from lpmdp._base.errors import ModelError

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
    for kind, space in (("observation", env.observation_space), ("action", env.action_space)):
        if not _is_discrete(space):
            raise ModelError(
                f"The environment's {kind} space, {space}, is not discrete. If it is continuous, "
                f"give it finite bounds and wrap the environment in {_WRAPPERS[kind]}."
            )


def _is_discrete(space: Any) -> bool:
    from gymnasium import spaces

    if isinstance(space, spaces.Tuple):
        return all(map(_is_discrete, space.spaces))
    if isinstance(space, spaces.Dict):
        return all(map(_is_discrete, space.spaces.values()))
    if isinstance(space, spaces.Box):
        return space.dtype is not None and space.dtype.kind in "iub"
    return isinstance(
        space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Text
    )


def label_of(point: Any) -> Any:
    """A number for a number, and a tuple for the rest. An array is flattened, a dict sorted."""
    if type(point) is int:
        return point
    if isinstance(point, np.ndarray | np.generic):
        return tuple(point.ravel().tolist()) if point.ndim else point.item()
    if isinstance(point, tuple | list):
        return tuple(map(label_of, point))
    if isinstance(point, Mapping):
        return tuple(label_of(point[key]) for key in sorted(point))
    return point


def could_observe(space: Any, label: Any) -> bool:
    """False if a label is plainly not one of the space's points."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return bool(space.contains(label))
    if isinstance(space, spaces.Text) or getattr(space, "shape", None) == ():
        return True
    return isinstance(label, tuple)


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

    if isinstance(space, spaces.MultiDiscrete):
        lows = space.start
        highs = space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        lows = np.zeros(space.shape)
        highs = np.ones(space.shape)
    elif isinstance(space, spaces.Box):
        lows = space.low
        highs = space.high
    else:
        raise ModelError(f"The actions of {space} cannot be listed; use a Discrete space.")
    bounds = zip(lows.flat, highs.flat, strict=True)
    points = _combinations(space, [range(int(low), int(high) + 1) for low, high in bounds])
    return [np.array(point, dtype=space.dtype).reshape(space.shape) for point in points]


def _combinations(space: Any, parts: Sequence[Sequence[Any]]) -> list[Any]:
    if math.prod(len(part[: MOST_ACTIONS + 1]) for part in parts) > MOST_ACTIONS:
        raise ModelError(
            f"The action space {space} has more than {MOST_ACTIONS:,} actions, and a table must "
            f"try each in each state. Offer fewer, with gymnasium.wrappers.TransformAction."
        )
    return list(product(*parts))


def allowed_actions(mask: Any, count: int) -> list[int]:
    """The positions that an action mask allows. It has an entry an action, or a mask a part."""
    flat = _flat_mask(mask)
    if len(flat) != count:
        raise ModelError(
            f"The environment's action_mask describes {len(flat)} actions, but it has {count}. "
            f"Give a 0 or 1 for each action, or a tuple with a mask for each part of an action."
        )
    allowed: list[int] = flat.nonzero()[0].tolist()
    return allowed


def _flat_mask(mask: Any) -> Any:
    if not (isinstance(mask, tuple) and mask and np.iterable(mask[0])):
        return np.asarray(mask).ravel()
    flat = np.ones(1)
    for part in mask:
        flat = np.outer(flat, _flat_mask(part)).ravel()
    return flat
