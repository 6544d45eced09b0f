"""Pictures of what a policy does."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp._base import drawing
from lpmdp._base.arrays import Bools, Floats, Ints
from lpmdp._base.errors import ModelError
from lpmdp._base.tolerances import ACCURATE
from lpmdp.exact.evaluation import optimal_pairs
from lpmdp.exact.long_run import LongRun
from lpmdp.model.mdp import MDP, known_costs
from lpmdp.model.policy import Policy, PolicyLike, as_policy
from lpmdp.model.space import NO_ACTION, CardTable, Space
from lpmdp.plots import canvas
from lpmdp.plots.boards import EMPTY, Board, board_of, symbols

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STRIPES = 25  # a randomised policy's cell is shared out in this many
_LEAST_LETTERED = 0.01  # an action rarer than this gets no letter
_FEW_ACTIONS = 4  # this many keep their colours from one policy to the next, taken or not
_MOST_IN_LEGEND = 10
_MEANINGS = {"G": "goal", "H": "hole", "C": "cliff"}


def policy(
    mdp: MDP | Space, policy: PolicyLike, *, mark_mistakes: bool = True, ax: "Axes | None" = None
) -> "Axes":
    """A policy: on the model's board, on a map of the states' parts, or else state by state.

    Blackjack has its tables and a grid world its arrows. States that are tuples make a map of two
    parts, with a panel for each value of any other part. Where the policy randomises,
    its actions share the cell by their probabilities.

    Parameters
    ----------
    mdp : MDP or Space
        For a policy that was learned without a model, pass `policy.space`.
    policy : Policy, mapping, function or sequence
    mark_mistakes : bool
        If the model has costs, mark the states where the action is not optimal. A policy that
        randomises, or is optimal for the long-run average, answers another question and gets no
        marks. Turn them off for a policy that keeps a constraint.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ModelError
        If the policy does not fit the model.

    Examples
    --------
    >>> lake = lpmdp.from_gymnasium("FrozenLake-v1")
    >>> ax = lpmdp.plots.policy(lake, lpmdp.solve(lake).policy)
    """
    space = canvas.checked_space(mdp)
    chosen = as_policy(mdp, policy)
    wrong = np.zeros(space.n_states, dtype=bool)
    if mark_mistakes and isinstance(mdp, MDP):
        wrong = mistakes(mdp, chosen)
        if wrong.any() and _is_best_on_average(mdp, chosen):
            wrong[:] = False
    board = board_of(space)
    if board is None:
        return _state_by_state(space, chosen, wrong, ax)
    return _on_board(space, board, chosen, wrong, ax)


def mistakes(mdp: MDP, policy: Policy) -> Bools:
    """The states where a deterministic policy's action is not among the best, if that is known."""
    nowhere = np.zeros(len(mdp.start), dtype=bool)
    if mdp.costs is None or policy.mixed is not None:
        return nowhere
    try:
        return ~optimal_pairs(mdp)[policy.choice]
    except ModelError:  # at discount 1, a model may have no optimum to compare with
        return nowhere


def _is_best_on_average(mdp: MDP, policy: Policy) -> bool:
    """Whether no action improves the policy's gain or, where the gain ties, its bias."""
    dynamics = mdp.dynamics.resting()
    costs = known_costs(mdp, "plots.policy")
    choice = policy.choice
    chain = LongRun(dynamics.transitions[choice], dynamics.ending[choice])
    gain = chain.gain(costs[choice])
    bias = chain.bias(costs[choice], gain)
    tie = ACCURATE * (np.abs(bias).max() + np.abs(gain).max())
    gain_changes = dynamics.transitions @ gain - dynamics.spread(gain)
    bias_changes = costs + dynamics.transitions @ bias - dynamics.spread(gain + bias)
    improves = (gain_changes < -tie) | ((gain_changes <= tie) & (bias_changes < -tie))
    return not improves.any()


def _state_by_state(space: Space, policy: Policy, wrong: Bools, ax: "Axes | None") -> "Axes":
    """A dot for each action that is taken, whose area is its probability."""
    from matplotlib.lines import Line2D

    ax = drawing.axes(ax)
    pairs = policy.support
    pairs = pairs[space.pair_actions[pairs] != NO_ACTION]
    states = space.pair_states[pairs]
    actions = space.pair_actions[pairs]
    tint = drawing.colour(0)
    if policy.mixed is None:
        ax.plot(states, actions, "o", color=tint, markersize=4)
    else:
        width = 16 if space.n_states <= 20 else 7
        ax.scatter(states, actions, width**2 * policy.probabilities[pairs], tint)
        shares = (1, 0.5, 0.1)
        dots = [Line2D([], [], ls="", marker="o", c=tint, ms=width * p**0.5) for p in shares]
        drawing.side_legend(ax, dots, [f"probability {share:g}" for share in shares])
    ringed = wrong[states]
    if ringed.any():
        rings = ax.plot(states[ringed], actions[ringed], "ko", fillstyle="none", markersize=10)
        drawing.side_legend(ax, rings, ["not optimal"])
    canvas.name_ticks(ax.xaxis, "state", space.state_labels.labels)
    canvas.name_ticks(ax.yaxis, "action", space.action_labels.labels)
    ax.set_ylim(-0.5, len(space.action_labels) - 0.5)
    return ax


def _on_board(
    space: Space, board: Board, policy: Policy, wrong: Bools, ax: "Axes | None"
) -> "Axes":
    from matplotlib.patches import Patch

    ax = canvas.board_axes(board, ax)
    stripes = np.where(space.terminal[:, None], NO_ACTION, _stripes(space, policy))
    cells = np.where(board.states[..., None] != EMPTY, stripes[board.states], NO_ACTION)
    cells = cells.reshape(len(cells), -1)
    legend = _colour_actions(ax, space, board, cells)

    letters = symbols(space)
    if letters is not None:
        words = _lettered(space, policy, letters)
        shown = board.states[board.states != EMPTY]
        longest = max(
            (len(words[state]) for state in shown[: canvas.MOST_LETTERED_CELLS]), default=1
        )
        canvas.write_cells(ax, board, lambda state: (words[state], "black"), longest**-0.25)
    for mark, meaning in _MEANINGS.items():
        if mark in board.marks.values():
            legend.append((Patch(alpha=0), f"{mark}  {meaning}"))
    if policy.mixed is not None:
        legend.append((Patch(alpha=0), "cells are split\nby probability"))
    if _box_mistakes(ax, board, wrong):
        legend.append((Patch(fill=False, linewidth=2), "not optimal"))

    handles = [handle for handle, _ in legend]
    names = [name for _, name in legend]
    if ax.images[-1].colorbar is None:
        drawing.side_legend(ax, handles, names, None if letters else "action")
    elif legend:
        ax.legend(handles, names, loc="lower left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _stripes(space: Space, policy: Policy) -> Ints:
    """A row of actions for each state, in which each appears in proportion to its probability."""
    if policy.mixed is None:
        return space.pair_actions[policy.choice][:, None]
    # The probabilities of state s add up from s to s + 1.
    quantiles = np.arange(space.n_states)[:, None] + (np.arange(_STRIPES) + 0.5) / _STRIPES
    return space.pair_actions[np.searchsorted(np.cumsum(policy.probabilities), quantiles)]


def _colour_actions(ax: "Axes", space: Space, board: Board, cells: Ints) -> list[tuple[Any, str]]:
    """Colour the cells. Returns the legend's entries, or none if a colour bar names the actions."""
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap, to_rgba
    from matplotlib.patches import Patch

    letters = symbols(space)
    actions = np.arange(len(space.action_labels))
    if len(actions) > _FEW_ACTIONS:
        actions = np.unique(cells[cells != NO_ACTION])
    ranks: Floats = np.where(cells != NO_ACTION, np.searchsorted(actions, cells), np.nan)
    scale = {"vmin": -0.5, "vmax": len(actions) - 0.5}
    labels = [space.action_labels[action] for action in actions]
    if len(actions) > _MOST_IN_LEGEND:
        image = canvas.fill(ax, board, ranks, cmap=colormaps["viridis"], **scale)
        canvas.name_ticks(ax.figure.colorbar(image, ax=ax).ax.yaxis, "action", labels)
        return []

    few = len(actions) <= _FEW_ACTIONS
    palette = drawing.COLOURS if few else colormaps["tab10"](range(_MOST_IN_LEGEND))
    tints = [to_rgba(palette[rank], 0.4 if letters else 0.7) for rank in range(len(actions))]
    canvas.fill(ax, board, ranks, cmap=ListedColormap(tints or ["white"]), **scale)
    names = letters or [drawing.literal(label) for label in labels]
    if isinstance(space.layout, CardTable):
        names = ["S  stick", "H  hit"]
    patches = [Patch(color=tint, linewidth=0) for tint in tints]
    return list(zip(patches, names, strict=True))


def _lettered(space: Space, policy: Policy, letters: list[str]) -> list[str]:
    """For each state, the letters of the actions that it takes."""
    words = [""] * space.n_states
    taken = (policy.probabilities >= _LEAST_LETTERED) & (space.pair_actions != NO_ACTION)
    for pair in np.flatnonzero(taken):
        words[space.pair_states[pair]] += letters[space.pair_actions[pair]]
    return words


def _box_mistakes(ax: "Axes", board: Board, wrong: Bools) -> bool:
    """Put a box round each wrong cell, and return whether there was one."""
    from matplotlib.collections import PatchCollection
    from matplotlib.patches import Rectangle

    cells = np.argwhere((board.states != EMPTY) & wrong[board.states])
    large = board.states.size > canvas.MOST_LETTERED_CELLS
    style: dict[str, Any] = {"fill": False, "linewidth": 0.4 if large else 2, "zorder": 3}
    boxes = [Rectangle((column - 0.5, row - 0.5), 1, 1, **style) for row, column in cells]
    if large:  # one by one, thousands of patches take seconds
        ax.add_collection(PatchCollection(boxes, match_original=True, zorder=3))
    else:
        for box in boxes:
            ax.add_patch(box)
    return bool(boxes)
