"""Pictures of a run of `learn`."""

from typing import TYPE_CHECKING

import numpy as np

from lpmdp._base import drawing
from lpmdp._base.arrays import Floats
from lpmdp._base.errors import ModelError
from lpmdp._base.tolerances import NEGLIGIBLE
from lpmdp.learners.history import Learned
from lpmdp.model.mdp import MDP
from lpmdp.model.policy import Policy
from lpmdp.model.space import Grid
from lpmdp.plots import canvas
from lpmdp.plots.boards import Board, board_of
from lpmdp.plots.quantities import by_pair

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def history(learned: Learned, *, truth: MDP | None = None, ax: "Axes | None" = None) -> "Axes":
    """A run's regret, and how far a batch moved its slow and fast iterates, against samples.

    Parameters
    ----------
    learned : Learned
    truth : MDP, optional
        A like model with costs, to measure regret on if the one learned on has none.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ModelError
        If the run has neither a regret nor an iterate to draw.

    Examples
    --------
    >>> ax = lpmdp.plots.history(lpmdp.learn(lpmdp.envs.ring(), samples=2000, rng=0))
    >>> ax.get_xlabel()
    'samples'
    """
    _check_learned(learned)
    frame = learned.history.to_frame(truth)
    names = {
        "regret": "regret",
        "regret_bound": "regret bound",
        "slow_movement": "slow iterate's move" if "fast_movement" in frame else "iterate's move",
        "fast_movement": "fast iterate's move" if "slow_movement" in frame else "iterate's move",
    }
    curves = {name: _denoised(frame[key].to_numpy()) for key, name in names.items() if key in frame}
    if not curves:
        raise ModelError("This run has nothing to draw without its regret; pass truth=, a model.")
    ax = drawing.axes(ax, (7.6, 4.0))
    floor = drawing.zero_floor(ax, list(curves.values()))
    lines = []
    for number, curve in enumerate(curves.values()):
        lines += ax.plot(frame["samples"], np.maximum(curve, floor), ".-", c=drawing.colour(number))
    kinds = ["regret" if "regret" in name else "relative move in a batch" for name in curves]
    ax.set(xlabel="samples", ylabel="; ".join(dict.fromkeys(kinds)))
    drawing.side_legend(ax, lines, list(curves))
    return ax


def samples(learned: Learned, *, ax: "Axes | None" = None) -> "Axes":
    """Where a run's samples went: on the model's board or map, or else state by state.

    On Blackjack's tables and on a map, a line marks where the learned action changes. A focused
    learner spends most of its samples along it, since the close decisions are there.

    Parameters
    ----------
    learned : Learned
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ModelError
        If the run kept neither observations nor experience.

    Examples
    --------
    >>> ax = lpmdp.plots.samples(lpmdp.learn(lpmdp.envs.blackjack(), samples=20_000, rng=0))
    """
    _check_learned(learned)
    space = learned.policy.space
    if learned.observations is not None:
        counts = learned.observations.count
    elif learned.experience is not None:
        counts = np.bincount(learned.experience.pairs, minlength=space.n_pairs)
    else:
        raise ModelError("This run kept neither observations nor experience, so it has no counts.")
    board = board_of(space)
    ax = by_pair(space, board, counts.astype(float), "samples", ax)
    # In a grid world the action changes at nearly every cell, so a boundary would say nothing.
    if board is not None and not isinstance(space.layout, Grid):
        _outline_actions(ax, board, learned.policy)
    return ax


def _check_learned(learned: object) -> None:
    if not isinstance(learned, Learned):
        raise ModelError(f"Expected the result of learn, not {type(learned).__name__}.")


def _denoised(curve: Floats) -> Floats:
    """Rounding error would stretch a log axis over a dozen empty decades, so it counts as 0."""
    largest = curve.max(initial=0, where=np.isfinite(curve))
    return np.where(curve < NEGLIGIBLE * largest, 0.0, curve)


def _outline_actions(ax: "Axes", board: Board, policy: Policy) -> None:
    """A line along each edge between two cells whose actions differ."""
    actions = canvas.on_board(board, policy.space.pair_actions[policy.choice])
    tint = drawing.colour(1)
    # Beside an empty cell the difference is NaN, which is not above 0.
    rows, columns = np.nonzero(np.abs(np.diff(actions, axis=0)) > 0)
    line = ax.hlines(rows + 0.5, columns - 0.5, columns + 0.5, tint, linewidth=2)
    rows, columns = np.nonzero(np.abs(np.diff(actions, axis=1)) > 0)
    ax.vlines(columns + 0.5, rows - 0.5, rows + 0.5, tint, linewidth=2)
    line.set_label("where the learned action changes")
    ax.legend(handles=[line], frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1.05))
