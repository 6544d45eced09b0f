"""Pictures of a number, or a range, for each state or pair."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp._base import drawing
from lpmdp._base.arrays import Floats
from lpmdp._base.display import figure
from lpmdp._base.errors import ModelError, as_count
from lpmdp._base.tolerances import NEGLIGIBLE
from lpmdp.model.inputs import by_state, per_pair
from lpmdp.model.mdp import MDP
from lpmdp.model.space import Space
from lpmdp.plots import canvas
from lpmdp.plots.boards import Board, board_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


_MOST_NUMBERED_SIDE = 12  # a board with more rows or columns has no room for numbers
_INFINITIES = {np.inf: "∞", -np.inf: "−∞"}
_INFINITE_TINTS = {np.inf: "0.8", -np.inf: "0.5"}


def values(mdp: MDP | Space, values: Any, *, ax: "Axes | None" = None) -> "Axes":
    """A value for each state: on the model's board, on a map of the states' parts, or in a row.

    Values of both signs get a colour scale that is white at zero, and blue where they are good.
    Infinite values are marked as such.

    Parameters
    ----------
    mdp : MDP or Space
    values : array, mapping or Series
        An array follows `mdp.states`. States that a mapping leaves out stay blank.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ModelError
        If the values do not fit the states.

    Examples
    --------
    >>> cards = lpmdp.envs.blackjack()
    >>> ax = lpmdp.plots.values(cards, lpmdp.solve(cards).values)
    """
    space = canvas.checked_space(mdp)
    numbers = by_state("values", values, space.state_labels, missing=np.nan)
    name = f"expected {mdp.sense}" if isinstance(mdp, MDP) else "value"
    board = board_of(space)
    if board is None:
        return _in_a_row(space, numbers, name, ax)
    return _on_board(board, numbers, name, ax, low_is_good=name == "expected cost")


def occupancy(mdp: MDP | Space, occupancy: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Visits to each pair: stacked by action for a small model, or else each state's total.

    Parameters
    ----------
    mdp : MDP or Space
    occupancy : array, mapping or Series
        An array follows `mdp.pairs`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ModelError
        If the occupancy does not fit the pairs.

    Examples
    --------
    >>> ring = lpmdp.envs.ring()
    >>> ax = lpmdp.plots.occupancy(ring, lpmdp.solve(ring).occupancy)
    """
    space = canvas.checked_space(mdp)
    visits = per_pair("occupancy", occupancy, space, missing=0.0)
    return by_pair(space, board_of(space), visits, "occupancy", ax)


def by_pair(
    space: Space, board: Board | None, amounts: Floats, name: str, ax: "Axes | None"
) -> "Axes":
    """Bars stacked by action where they can be read, and otherwise each state's total."""
    if board is not None:
        return _on_board(board, space.total(amounts), name, ax, counts=True)
    crowded = space.n_states > canvas.MOST_NAMED_STATES or len(space.action_labels) > len(
        drawing.COLOURS
    )
    if crowded or not np.isfinite(amounts).all():
        return _in_a_row(space, space.total(amounts), name, ax)
    ax = drawing.axes(ax)
    below = np.zeros(space.n_states)
    bars = []
    for action in range(len(space.action_labels)):
        heights = space.total(amounts * (space.pair_actions == action))
        bars.append(ax.bar(range(len(below)), heights, bottom=below, color=drawing.colour(action)))
        below = below + heights
    canvas.name_ticks(ax.xaxis, "state", space.state_labels.labels)
    ax.set(ylabel=name, ylim=(0, 1.05 * below.max() or 1))
    drawing.side_legend(
        ax, bars, [drawing.literal(action) for action in space.action_labels.labels]
    )
    return ax


def _has_both_signs(numbers: Floats) -> bool:
    finite = numbers[np.isfinite(numbers)]
    noise = NEGLIGIBLE * np.abs(finite).max(initial=0.0)
    return bool((finite < -noise).any() and (finite > noise).any())


def _in_a_row(space: Space, numbers: Floats, name: str, ax: "Axes | None") -> "Axes":
    ax = drawing.axes(ax)
    style = "o" if len(numbers) <= canvas.MOST_NAMED_STATES else "-"
    ax.plot(numbers, style, color=drawing.colour(0))
    if _has_both_signs(numbers):
        ax.axhline(0, color="0.3", linewidth=0.8)
    # An infinite value has no place on the scale, so it is an arrowhead on the frame.
    arrowheads = []
    texts = []
    for infinity, marker, edge in ((np.inf, "^", 1), (-np.inf, "v", 0)):
        states = np.flatnonzero(numbers == infinity)
        if len(states):
            place: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
            heights = np.full(len(states), edge)
            arrowheads += ax.plot(states, heights, marker, color=drawing.colour(1), **place)
            texts.append(_INFINITIES[infinity])
    if texts:
        drawing.side_legend(ax, arrowheads, texts)
    canvas.name_ticks(ax.xaxis, "state", space.state_labels.labels)
    ax.set_ylabel(name)
    ax.grid(alpha=0.25)
    return ax


def _on_board(
    board: Board,
    numbers: Floats,
    name: str,
    ax: "Axes | None",
    *,
    low_is_good: bool = False,
    counts: bool = False,
) -> "Axes":
    from matplotlib.colors import CenteredNorm, PowerNorm

    ax = canvas.board_axes(board, ax)
    cells = canvas.on_board(board, numbers)
    if _has_both_signs(cells):
        colours = "RdBu_r" if low_is_good else "RdBu"
        image = canvas.fill(ax, board, cells, cmap=colours, norm=CenteredNorm())
        ax.figure.colorbar(image, ax=ax, label=name).ax.axhline(0, color="black", linewidth=1)
    else:
        # On an even scale, one busy state would leave all the other counts dark.
        scale = PowerNorm(0.4, vmin=0) if counts else None
        image = canvas.fill(ax, board, cells, cmap="viridis", norm=scale)
        ax.figure.colorbar(image, ax=ax, label=name)
    _grey_infinities(ax, board, cells)

    numbered = max(board.states.shape) <= _MOST_NUMBERED_SIDE

    def entry(state: int) -> tuple[str, str]:
        number = numbers[state]
        if np.isinf(number):
            return _INFINITIES[number], "black"
        if not numbered or np.isnan(number):
            return "", "black"
        red, green, blue, _ = image.to_rgba(number)
        dark = 0.3 * red + 0.6 * green + 0.1 * blue < 0.5
        return _figure(number, image.norm.vmax - image.norm.vmin), "white" if dark else "black"

    canvas.write_cells(ax, board, entry, 8 / 14 if numbered else 1.0)
    return ax


def _figure(number: float, span: float) -> str:
    """A number short enough for a cell."""
    if 1000 <= abs(number) < 10**5:
        return f"{number:.0f}"
    if abs(number) < 1 and span >= 0.1:
        return f"{number:.2f}"
    return figure(number, 3 if abs(number) >= 1 else 2)


def _grey_infinities(ax: "Axes", board: Board, cells: Floats) -> None:
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    patches = []
    for infinity, tint in _INFINITE_TINTS.items():
        if (cells == infinity).any():
            marked = np.where(cells == infinity, 1.0, np.nan)
            canvas.fill(ax, board, marked, cmap=ListedColormap([tint]))
            patches.append(Patch(color=tint, label=_INFINITIES[infinity]))
    if patches:
        ax.legend(handles=patches, loc="lower left", bbox_to_anchor=(1, 1), frameon=False, ncols=2)


_COLUMNS = {"state", "action", "taken", "low", "high", "margin"}
_KINDS = {True: "taken by the policy", False: "not taken"}


def sensitivity(ranges: "pd.DataFrame", *, most: int = 12, ax: "Axes | None" = None) -> "Axes":
    """The tightest of the ranges that `lpmdp.sensitivity` found, as changes from each cost.

    A bar covers the changes that leave the policy optimal, and the figure at its end is the cost at
    which that stops. An arrowhead means that the range goes on.

    Parameters
    ----------
    ranges : DataFrame
        The result of `lpmdp.sensitivity`, or some of its rows.
    most : int
        How many pairs to draw.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    ModelError
        If `ranges` is no such frame, or none of its ranges has an end.

    Examples
    --------
    >>> ax = lpmdp.plots.sensitivity(lpmdp.sensitivity(lpmdp.envs.maintenance()))
    """
    from matplotlib.patches import Patch

    columns = set(getattr(ranges, "columns", ()))
    sense = "cost" if "cost" in columns else "reward"
    if not columns >= {*_COLUMNS, sense}:
        raise ModelError("plots.sensitivity draws the frame that lpmdp.sensitivity(mdp) returns.")
    tightest = ranges[np.isfinite(ranges["margin"])].nsmallest(as_count("most", most), "margin")
    if tightest.empty:
        raise ModelError(f"No {sense} changes the policy, so there is no range to draw.")

    ax = drawing.axes(ax, (7.6, 1.2 + 0.32 * len(tightest)))
    reach = 1.4 * (tightest["margin"].max() or tightest[sense].abs().max() or 1.0)
    names = []
    for place, row in enumerate(tightest.to_dict("records")):
        _draw_range(ax, place, row, row[sense], reach)
        pair = f"{drawing.literal(row['state'], 20)}, {drawing.literal(row['action'], 20)}"
        names.append(f"{pair} ({figure(row[sense], 4)})")
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(range(len(names)), names)
    ax.set(xlim=(-1.3 * reach, 1.3 * reach), ylim=(len(names) - 0.4, -0.6))
    ax.set(xlabel=f"change in {sense} that leaves the policy optimal")
    ax.set(ylabel=f"state, action ({sense})")
    drawing.side_legend(ax, [Patch(color=_tint(taken)) for taken in _KINDS], [*_KINDS.values()])
    return ax


def _tint(taken: bool) -> str:
    return drawing.colour(0 if taken else 4)


def _draw_range(ax: "Axes", place: int, row: dict[Any, Any], cost: float, reach: float) -> None:
    tint = _tint(row["taken"])
    low = max(row["low"] - cost, -reach)
    high = min(row["high"] - cost, reach)
    ax.barh(place, high - low, 0.3, low, color=tint)
    for change, end, outwards in ((low, row["low"], -1), (high, row["high"], 1)):
        if abs(change) == reach:
            ax.plot(change, place, "<" if outwards < 0 else ">", color=tint, markersize=10)
            continue
        ax.annotate(
            figure(end, 4),
            (change, place),
            (3 * outwards, 0),
            textcoords="offset points",
            ha="right" if outwards < 0 else "left",
            va="center",
            fontsize="small",
            bbox={"facecolor": "white", "linewidth": 0, "pad": 0.5},
        )
