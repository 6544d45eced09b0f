"""States laid out in rows and columns: grid worlds, Blackjack's tables, and maps of two parts."""

import math
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from lpmdp._base.arrays import Bools, Ints
from lpmdp._base.display import figure, short
from lpmdp._base.errors import listing
from lpmdp.model.mdp import MDP
from lpmdp.model.policy import Policy
from lpmdp.model.space import CardTable, Grid, Space

EMPTY = -1
SUMS = range(21, 3, -1)
DEALER = ("A", *map(str, range(2, 11)))

_ARROWS = {(-1, 0): "↑", (0, 1): "→", (1, 0): "↓", (0, -1): "←"}
_MOST_PANELS = 12
_MOST_CELLS_A_STATE = 100  # states that fill less of their map than this are only specks on it
_TICKS = 14  # along a whole side


class Side(NamedTuple):
    """An axis of a board: its name, and the text at some of its positions."""

    name: str
    ticks: dict[int, str]


class Panel(NamedTuple):
    """A titled block of a board's cells."""

    title: str
    top: int
    left: int
    height: int
    width: int


class Board(NamedTuple):
    states: Ints  # the state in each cell, or EMPTY
    across: Side
    down: Side
    marks: dict[tuple[int, int], str]  # what stands in a cell that has no state to show
    panels: tuple[Panel, ...] = ()
    note: str = ""  # what was left off


def board_of(space: Space) -> Board | None:
    """The model's own board, or a map if its states are tuples of two or more parts."""
    if isinstance(space.layout, Grid):
        return _grid(space.layout)
    if isinstance(space.layout, CardTable):
        return _card_table(space)
    return _map_of_parts(space)


def symbols(space: Space) -> list[str] | None:
    """One character for each action, on the boards that have them."""
    if isinstance(space.layout, Grid):
        return [_ARROWS[move] for move in space.layout.moves]
    return ["S", "H"] if isinstance(space.layout, CardTable) else None


def _grid(grid: Grid) -> Board:
    rows, columns = grid.shape
    states = np.arange(rows * columns).reshape(rows, columns)
    cells = np.array([list(row) for row in grid.cells])
    marked = np.isin(cells, ["G", "H", "C"])
    marks = {(row, column): grid.cells[row][column] for row, column in np.argwhere(marked).tolist()}
    across = Side("column", _ticks(range(columns), _TICKS))
    down = Side("row", _ticks(range(rows), _TICKS))
    return Board(np.where(marked, EMPTY, states), across, down, marks)


def _card_table(space: Space) -> Board:
    """Two tables side by side, without and with a usable ace."""
    width = len(DEALER)
    states = np.full((len(SUMS), 2 * width + 1), EMPTY)
    cards = {}
    panels = []
    for ace, title in enumerate(("no usable ace", "usable ace")):
        left = ace * (width + 1)
        panels.append(Panel(title, 0, left, len(SUMS), width))
        for row, column in np.ndindex(len(SUMS), width):
            state = space.state_labels.find((SUMS[row], column + 1, ace))
            states[row, left + column] = EMPTY if state is None else state
            cards[left + column] = DEALER[column]
    sums = Side("player's sum", dict(enumerate(map(str, SUMS))))
    return Board(states, Side("dealer's card", cards), sums, {}, tuple(panels))


class _Part(NamedTuple):
    """One position of tuple states, or several together."""

    name: str
    levels: list[Any]  # its distinct values, ascending if they can be
    codes: Ints  # each state's position among them


def _map_of_parts(space: Space) -> Board | None:
    """Two parts make the map, and the rest choose the panel."""
    labels = space.state_labels.labels
    if isinstance(labels, range):
        return None
    shapes = Counter((type(label), len(label)) for label in labels if isinstance(label, tuple))
    if 2 * max(shapes.values(), default=0) <= len(labels):
        return None
    kind, size = shapes.most_common(1)[0][0]
    members = [i for i, label in enumerate(labels) if type(label) is kind and len(label) == size]
    names = getattr(kind, "_fields", [f"state[{i}]" for i in range(size)])
    parts = [_part(name, [labels[state][i] for state in members]) for i, name in enumerate(names)]

    drawn = _parts_to_draw(parts)
    if len(drawn) < 2:
        return None
    others = [i for i in range(size) if i not in drawn]
    rest = _part("", [tuple(labels[state][i] for i in others) for state in members])
    titles = [
        ", ".join(
            f"{names[i]} = {short(value, 12)}" for i, value in zip(others, level, strict=True)
        )
        for level in rest.levels
    ]
    across = parts[drawn[0]]
    up = parts[drawn[1]]
    cells = len(across.levels) * len(up.levels) * min(len(titles), _MOST_PANELS)
    if cells > _MOST_CELLS_A_STATE * len(members):
        return None
    board = _tiled(np.array(members), across, up, rest.codes, titles)
    return board._replace(note=_left_off(space, members, len(titles)))


def _parts_to_draw(parts: list[_Part]) -> list[int]:
    """The first two numeric parts or, if that would leave too many panels, the two widest.

    Parts that are words fill in for numeric ones that are lacking.
    """
    sizes = [len(part.levels) for part in parts]
    varying = [i for i, size in enumerate(sizes) if size > 1]
    drawn = [i for i in varying if all(map(_is_number, parts[i].levels))]
    panels = math.prod(size for i, size in enumerate(sizes) if i not in drawn[:2])
    if panels > _MOST_PANELS:
        drawn.sort(key=lambda i: -sizes[i])
    words = sorted(set(varying) - set(drawn), key=lambda i: -sizes[i])
    return [*sorted(drawn[:2]), *words][:2]


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _part(name: str, values: list[Any]) -> _Part:
    levels = list(dict.fromkeys(values))
    flat = (item for level in levels for item in (level if isinstance(level, tuple) else [level]))
    if all(isinstance(item, Real) for item in flat):
        levels.sort()
    positions = {level: position for position, level in enumerate(levels)}
    return _Part(name, levels, np.array([positions[value] for value in values]))


def _tiled(members: Ints, across: _Part, up: _Part, panel_of: Ints, titles: list[str]) -> Board:
    """A panel for each title, or for an even selection of too many, in rows of up to four."""
    shown = np.linspace(0, len(titles) - 1, min(len(titles), _MOST_PANELS)).round().astype(int)
    n_rows = math.ceil(len(shown) / 4)
    n_columns = math.ceil(len(shown) / n_rows)
    height = len(up.levels)
    width = len(across.levels)
    row_stride = height + math.ceil(height / 4)  # the gap holds the next panel's title
    column_stride = width + math.ceil(width / 10)
    shape = ((n_rows - 1) * row_stride + height, (n_columns - 1) * column_stride + width)

    states = np.full(shape, EMPTY)
    panels = []
    x_ticks: dict[int, str] = {}
    y_ticks: dict[int, str] = {}
    for place, panel in enumerate(shown):
        top = place // n_columns * row_stride
        left = place % n_columns * column_stride
        bottom = top + height - 1
        inside = panel_of == panel
        states[bottom - up.codes[inside], left + across.codes[inside]] = members[inside]
        panels.append(Panel(titles[panel], top, left, height, width))
        for step, text in _ticks(across.levels, (_TICKS + 6) // (n_columns + 1)).items():
            x_ticks[left + step] = text
        for step, text in _ticks(up.levels, _TICKS // n_rows).items():
            y_ticks[bottom - step] = text
    return Board(states, Side(across.name, x_ticks), Side(up.name, y_ticks), {}, tuple(panels))


def _ticks(levels: Sequence[Any], most: int) -> dict[int, str]:
    """The text of at most about this many levels, at a stride of 1, 2, 5, 10, 20 and so on."""
    # A number between two ticks can be guessed, and a word cannot.
    needed = len(levels) / (most + 1 if _is_number(levels[0]) else 2 * most)
    strides = (digit * 10**power for power in range(10) for digit in (1, 2, 5))
    stride = next(stride for stride in strides if stride >= needed)
    return {i: _tick_text(levels[i]) for i in range(0, len(levels), stride)}


def _tick_text(level: object) -> str:
    return figure(level, 3) if isinstance(level, float) else short(level, 12)


def _left_off(space: Space, members: list[int], n_panels: int) -> str:
    notes = []
    if n_panels > _MOST_PANELS:
        notes.append(f"{_MOST_PANELS} of {n_panels:,} panels")
    strays = np.setdiff1d(np.flatnonzero(~space.terminal), members)
    if len(strays):
        names = (short(repr(space.state_labels[state]), 16) for state in strays)
        notes.append(f"not shown: {listing(names, len(strays), 2, ', ')}")
    return "; ".join(notes)


_MOST_COLUMNS = 40


def board_text(mdp: MDP, policy: Policy, wrong: Bools) -> str | None:
    """The board with a star on each `wrong` state, or None if one character a cell will not do."""
    space = mdp.space
    letters = symbols(space)
    if letters is None or policy.mixed is not None:
        return None
    board = board_of(space)
    if board is None or board.states.shape[1] > _MOST_COLUMNS:
        return None
    actions = space.pair_actions[policy.choice]

    def cell(row: int, column: int) -> str:
        state = board.states[row, column]
        if state == EMPTY:
            return f" {board.marks.get((row, column), ' ')} "
        return f" {letters[actions[state]]}{'*' if wrong[state] else ' '}"

    n_rows, n_columns = board.states.shape
    lines = ["".join(cell(row, column) for column in range(n_columns)) for row in range(n_rows)]
    notes = []
    if isinstance(space.layout, CardTable):
        cards = "".join(f"{card:>2} " for card in DEALER)
        lines = [f"{total:>6}{line}" for total, line in zip(SUMS, lines, strict=True)]
        lines = [f"{'':7}{'No usable ace':33}Usable ace", f"Dealer{cards}   {cards}", *lines]
        notes.append("rows: your sum, S stick, H hit")
    if wrong[board.states[board.states != EMPTY]].any():
        notes.append("* not optimal")
    if notes:
        lines.append(", ".join(notes))
    return "\n".join(line.rstrip() for line in lines)
