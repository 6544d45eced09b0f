"""Small models from papers and textbooks."""

from itertools import product

import numpy as np

from lpmdp._base.arrays import spans
from lpmdp._base.errors import ModelError, as_count, as_number
from lpmdp.model.arrays import from_arrays
from lpmdp.model.build import Setting, model_from_outcomes
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP, with_law, with_layout
from lpmdp.model.outcomes import CostLaw
from lpmdp.model.space import Grid

MOST_OUTCOMES = 15_000_000  # building takes up to 170 bytes for each


def check_size(call: str, outcomes: float) -> None:
    """Refuse a model of this many (state, action, outcome) triples before any of it is built."""
    if outcomes > MOST_OUTCOMES:
        raise ModelError(
            f"{call} would have more than {MOST_OUTCOMES:,} transitions, the most that a built-in "
            f"model can have. Make it smaller, or build it from sparse arrays with from_pairs."
        )


def ring(discount: float = 0.9) -> MDP:
    """The three-state ring of Law, Walton and Yang.

    A move, "anticlockwise" or "clockwise", happens with probability 2/3; otherwise the next state
    is uniform. The cost in state i = 1, 2, 3 is Gaussian with mean i and variance 1.

    Parameters
    ----------
    discount : float

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If the discount is not from 0 to 1.

    Examples
    --------
    >>> lpmdp.solve(lpmdp.envs.ring()).policy
    Policy({1: 'clockwise', 2: 'anticlockwise', 3: 'clockwise'})
    """
    moves = np.stack([np.roll(np.eye(3), shift, axis=1) for shift in (-1, 1)], axis=1)
    mdp = from_arrays(
        2 / 3 * moves + 1 / 9,
        costs=[1, 2, 3],
        discount=discount,
        states=[1, 2, 3],
        actions=["anticlockwise", "clockwise"],
    )
    return with_law(mdp, CostLaw(noise_sd=1.0))


def forest(size: int = 3, *, fire: float = 0.1, discount: float = 0.9) -> MDP:
    """Forest management, as in pymdptoolbox.

    "wait" ages the forest unless it burns, and pays 4 at the oldest age. "cut" starts again, and
    pays 0 at age 0, 2 at the oldest age and 1 in between.

    Parameters
    ----------
    size : int
        The state is the age, from 0 to `size - 1`.
    fire : float
        The chance that a forest left to wait burns down.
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
    >>> lpmdp.solve(lpmdp.envs.forest()).values.round(3)
    array([26.244, 29.484, 33.484])
    """
    size = as_count("size", size, 2)
    fire = as_number("fire", fire, 0, 1, "[]")
    check_size(f"forest({size:,})", 3 * size)
    oldest = size - 1
    # In each state there are three events: waiting and burning, waiting and growing, and cutting.
    age, event = np.indices((size, 3), dtype=np.int32).reshape(2, -1)
    grows = event == 1
    cuts = event == 2
    next_age = np.where(grows, np.minimum(age + 1, oldest), 0)
    probability = np.array([fire, 1 - fire, 1.0])[event]
    reward = np.where(age == oldest, np.where(cuts, 2.0, 4.0), cuts & (age > 0))
    states = Labels("state", range(size))
    setting = Setting(states, Labels("action", ("wait", "cut")), discount, "reward")
    return model_from_outcomes(setting, age, cuts.astype(np.int32), next_age, probability, reward)


def gambler(goal: int = 100, *, win: float = 0.4, discount: float = 1.0) -> MDP:
    """Sutton and Barto's gambler. The state is the capital and the action a stake, from 0 up.

    Parameters
    ----------
    goal : int
        Reaching it pays 1, so at discount 1 a value is the chance of getting there.
    win : float
        The chance of winning a bet.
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
    >>> float(lpmdp.solve(lpmdp.envs.gambler()).values[50].round(6))
    0.4
    """
    goal = as_count("goal", goal, 2)
    win = as_number("win", win, 0, 1, "[]")
    check_size(f"gambler({goal:,})", 2 * (goal * goal // 4 + goal - 1))
    capitals = np.arange(1, goal, dtype=np.int32)
    n_stakes = np.minimum(capitals, goal - capitals) + 1
    # Each bet has two rows: it is won, or lost.
    capital = np.repeat(capitals, 2 * n_stakes)
    stake = np.repeat(spans(np.zeros_like(n_stakes), n_stakes).astype(np.int32), 2)
    wins = np.tile([True, False], len(stake) // 2)
    after = np.where(wins, capital + stake, capital - stake)
    setting = Setting(
        Labels("state", range(goal + 1)),
        Labels("action", range(goal // 2 + 1)),
        discount,
        "reward",
        terminal=[0, goal],
    )
    probability = np.where(wins, win, 1 - win)
    return model_from_outcomes(setting, capital, stake, after, probability, 1.0 * (after == goal))


def grid_world(
    rows: int = 5, columns: int | None = None, *, slip: float = 0.2, discount: float = 0.99
) -> MDP:
    """A walk to the bottom right corner, at a reward of -1 a step. A state is (row, column).

    Parameters
    ----------
    rows, columns : int
        The grid is square unless `columns` is given.
    slip : float
        A move, "up", "right", "down" or "left", slips to each side with half this probability.
        Walls block.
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
    >>> lpmdp.solve(lpmdp.envs.grid_world(3)).policy((2, 1))
    'right'
    """
    rows = as_count("rows", rows)
    columns = rows if columns is None else as_count("columns", columns)
    slip = as_number("slip", slip, 0, 1, "[]")
    check_size(f"grid_world({rows:,}, {columns:,})", 12 * rows * columns)
    moves = ((-1, 0), (0, 1), (1, 0), (0, -1))
    # A move turns left (0), goes straight (1) or turns right (2).
    state, action, turn = np.indices((rows * columns, 4, 3), dtype=np.int32).reshape(3, -1)
    down, right = np.array(moves, dtype=np.int8)[(action + turn - 1) % 4].T
    row = np.clip(state // columns + down, 0, rows - 1)
    column = np.clip(state % columns + right, 0, columns - 1)
    setting = Setting(
        Labels("state", tuple(product(range(rows), range(columns)))),
        Labels("action", ("up", "right", "down", "left")),
        discount,
        "reward",
        terminal={(rows - 1, columns - 1): 0.0},
    )
    probability = np.where(turn == 1, 1 - slip, slip / 2)
    mdp = model_from_outcomes(
        setting, state, action, row * columns + column, probability, np.full(len(state), -1.0)
    )
    cells = ("." * columns,) * (rows - 1) + ("." * (columns - 1) + "G",)
    return with_layout(mdp, Grid(cells, moves))
