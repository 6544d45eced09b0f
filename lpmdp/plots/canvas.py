"""Axes for states: a board's frame and cells, or a row of named ticks."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lpmdp._base import drawing
from lpmdp._base.arrays import Floats
from lpmdp._base.errors import ModelError
from lpmdp.model.mdp import MDP
from lpmdp.model.space import Space
from lpmdp.plots.boards import EMPTY, Board

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LETTERED_CELLS = 1000
MOST_NAMED_STATES = 40


def checked_space(mdp: object) -> Space:
    if not isinstance(mdp, MDP | Space):
        raise ModelError(
            f"Expected an MDP, not {type(mdp).__name__}. Without a model, pass policy.space."
        )
    return mdp if isinstance(mdp, Space) else mdp.space


def board_axes(board: Board, ax: "Axes | None") -> "Axes":
    """Axes with the board's ticks, panels and note, and nothing yet in its cells."""
    n_rows, n_columns = board.states.shape
    panel_rows = len({panel.top for panel in board.panels})
    height = min(max(5.2 * n_rows / n_columns + 0.8, 2.6, 2.0 * panel_rows), 6.0)
    ax = drawing.axes(ax, (7.6 if len(board.panels) > 1 else 7.0, height))
    size = 8 if len(board.panels) > 1 else None
    for axis, side in ((ax.xaxis, board.across), (ax.yaxis, board.down)):
        texts = [drawing.literal(text) for text in side.ticks.values()]
        axis.set_ticks(list(side.ticks), texts, fontsize=size)
        axis.set_label_text(drawing.literal(side.name))
    if board.note:
        ax.set_xlabel(f"{ax.get_xlabel()}\n({drawing.literal(board.note, 90)})")
    if board.panels:
        ax.spines[:].set_visible(False)
    for panel in board.panels:
        left = panel.left - 0.5
        top = panel.top - 0.5
        across = left + panel.width * np.array([0, 1, 1, 0, 0])
        down = top + panel.height * np.array([0, 0, 1, 1, 0])
        ax.plot(across, down, color="black", linewidth=0.8, clip_on=False)
        ax.annotate(
            drawing.literal(panel.title, 40),
            (left + panel.width / 2, top),
            (0, 3),
            textcoords="offset points",
            ha="center",
            fontsize="medium" if len(board.panels) <= 3 else "small",
            annotation_clip=False,
        )
    return ax


def on_board(board: Board, per_state: NDArray[Any]) -> Floats:
    """Each cell's number, and NaN where it has no state."""
    return np.where(board.states != EMPTY, per_state[board.states], np.nan)


def fill(ax: "Axes", board: Board, cells: Floats, **colours: Any) -> Any:
    """Stretch an image over the board. It may have several columns for each cell."""
    n_rows, n_columns = board.states.shape
    extent = (-0.5, n_columns - 0.5, n_rows - 0.5, -0.5)
    return ax.imshow(cells, aspect="auto", extent=extent, interpolation="nearest", **colours)


def write_cells(
    ax: "Axes", board: Board, entry: Callable[[int], tuple[str, str]], scale: float = 1.0
) -> None:
    """Write `entry(state)`, a text and its colour, in each cell, and the marks in the others."""
    if board.states.size > MOST_LETTERED_CELLS:
        return
    size = scale * min(14, 170 / max(board.states.shape))
    for (row, column), state in np.ndenumerate(board.states):
        if state == EMPTY:
            text = board.marks.get((row, column), "")
            tint = "0.35"
        else:
            text, tint = entry(int(state))
        if text:
            ax.text(column, row, text, color=tint, fontsize=size, ha="center", va="center")


def name_ticks(axis: Any, name: str, labels: Sequence[Any]) -> None:
    """Label positions 0, 1, 2, … of an axis, or about ten of them if there are many."""
    stride = 1 if len(labels) <= 20 else math.ceil(len(labels) / 10)
    texts = [drawing.literal(label, 16) for label in labels[::stride]]
    crowded = axis.axis_name == "x" and sum(map(len, texts)) > 50
    slant = {"rotation": 45, "ha": "right"} if crowded else {}
    axis.set_ticks(range(0, len(labels), stride), texts, **slant)
    axis.set_label_text(name)
