"""Models whose best reward is hard to find, for testing how a learner explores."""

import numpy as np

from lpmdp._base.errors import as_count
from lpmdp.envs.classics import check_size
from lpmdp.model.build import Setting, model_from_outcomes
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP
from lpmdp.model.outcomes import ENDS

_ACTIONS = Labels("action", ("left", "right"))


def river_swim(size: int = 6, *, discount: float = 0.99) -> MDP:
    """RiverSwim: a small reward at hand, and a large one far upstream.

    The swimmer starts in state 0. "left" always moves one state downstream, and pays 0.005 in
    state 0. "right" moves upstream with probability 0.35 and downstream with 0.05, and pays 1 in
    the last state. The two ends block.

    Parameters
    ----------
    size : int
        The number of states.
    discount : float

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If an argument is out of range, or the model would be too large.

    Examples
    --------
    >>> lpmdp.solve(lpmdp.envs.river_swim()).policy(0)
    'right'
    """
    size = as_count("size", size, 2)
    check_size(f"river_swim({size:,})", 4 * size)
    # In each state there are four events: drifting, and swimming that loses, holds or gains ground.
    state, event = np.indices((size, 4), dtype=np.int32).reshape(2, -1)
    swims = event > 0
    after = np.clip(state + np.array([-1, -1, 0, 1], dtype=np.int32)[event], 0, size - 1)
    probability = np.array([1.0, 0.05, 0.6, 0.35])[event]
    reward = np.where(swims, state == size - 1, 0.005 * (state == 0))
    setting = Setting(Labels("state", range(size)), _ACTIONS, discount, "reward", start=0)
    return model_from_outcomes(setting, state, swims.astype(np.int32), after, probability, reward)


def deep_sea(size: int = 10, *, discount: float = 1.0) -> MDP:
    """DeepSea: of the 2^size ways down, one finds the treasure. A state is (depth, column).

    The diver starts in (0, 0) and sinks by one at each of `size` steps. "left" is free, and a wall
    blocks it in column 0. "right" costs 0.01 / size. Going right at every step also pays 1, at the
    last. Every other dive that goes right does worse than one that never does.

    Parameters
    ----------
    size : int
        The length of an episode.
    discount : float

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If an argument is out of range, or the model would be too large.

    Examples
    --------
    >>> round(lpmdp.solve(lpmdp.envs.deep_sea()).objective, 6)
    0.99
    """
    size = as_count("size", size)
    check_size(f"deep_sea({size:,})", size * (size + 1))
    depths, columns = np.tril_indices(size)
    state, action = np.indices((len(depths), 2), dtype=np.int32).reshape(2, -1)
    depth, column = depths[state], columns[state]
    below = (depth + 1) * (depth + 2) // 2  # the position of (depth + 1, 0)
    after = np.where(depth < size - 1, below + np.maximum(column + 2 * action - 1, 0), ENDS)
    reward = np.where(action == 1, (column == size - 1) - 0.01 / size, 0.0)
    states = Labels("state", tuple(zip(depths.tolist(), columns.tolist(), strict=True)))
    setting = Setting(states, _ACTIONS, discount, "reward", start=(0, 0))
    return model_from_outcomes(setting, state, action, after, np.ones(len(state)), reward)
