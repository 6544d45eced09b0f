"""Models from CSV files, workbooks and frames: the rows as outcomes of states and actions."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, Option, nearest
from lpmdp._base.tolerances import are_equal
from lpmdp.model.build import Setting, model_from_outcomes
from lpmdp.model.inputs import (
    COLUMNS,
    OPTIONAL_COLUMNS,
    check_measure_names,
    is_frame,
    values_and_sense,
)
from lpmdp.model.labels import Labels, quoted
from lpmdp.model.mdp import MDP
from lpmdp.model.space import pair_keys
from lpmdp.model.terminal import TerminalLike, as_label_list, terminal_values
from lpmdp.tables.cells import BLANK, flag_cells, number_cells, refuse_blank_number
from lpmdp.tables.labels import (
    ENDING,
    actions_of,
    labels_of,
    lookalikes,
    matching,
    refuse_blank,
    slip,
)
from lpmdp.tables.sources import existing_file, open_table
from lpmdp.tables.table import Columns, FilePath, Schema, Sheets, Table
from lpmdp.tables.unused import refuse_missed_actions, refuse_named_endings
from lpmdp.tables.wide import lengthened

if TYPE_CHECKING:
    import pandas as pd

_COUNT = "count"  # in place of a probability. Beside one, it can be the name of a measure.
_USES = (
    "A column can be mapped to cost, reward or ends with ",
    Option("columns"),
    ", or kept as a measure with ",
    Option("measures"),
    ".",
)


def read_csv(
    path: FilePath,
    *,
    discount: float,
    terminal: TerminalLike = (),
    columns: Columns = None,
    measures: Iterable[str] = (),
    start: Any = None,
    sense: str | None = None,
    counted: bool = False,
    encoding: str = "utf-8",
    decimal: str | None = None,
) -> MDP:
    """A model from a file with columns state, action, next_state, probability, cost or reward.

    Leave out the last column if costs are unknown, and the action for a Markov chain. In place of
    next_state and probability, there can be a column of probabilities for each next state.
    A column `count` in place of probability says how often each move was seen. Repeated
    transitions add up. A column that is not used is named in a warning.

    The separator, a title above the header, empty rows, decimal commas, percentages, fractions and
    currency signs are recognised. Labels are integers if all of them are, and otherwise text.

    Parameters
    ----------
    path : str or path
    discount : float
        From 0 to 1.
    terminal : labels, or a mapping from label to value
        States that end the episode, and what arriving there is worth. They need no rows.
    columns : mapping or list
        From your column names, or their positions from 0, to those above, as in
        `{"from": "state"}`. A list names every column in order. None leaves a column out.
        Several columns that are mapped to the state make named tuples.
    measures : list of str
        Columns of other quantities than the cost, such as downtime, to keep in `mdp.measures`.
    start, sense
        As in `from_arrays`.
    counted : bool
        Whether the columns of the next states hold counts. A count of 0 says that a move is
        possible, and a blank that it is not.
    encoding : str
    decimal : {".", ","}, optional
        Needed only if no number shows which it is.

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If a cell is unreadable or ambiguous, or the rows make no model. It names the line.

    Examples
    --------
    >>> lpmdp.read_csv("envs/pump.csv", discount=0.95)
    MDP(5 states, 3 actions, 11 pairs, discount 0.95, unknown costs)
    """
    return read_table(
        path,
        discount=discount,
        terminal=terminal,
        columns=columns,
        measures=measures,
        start=start,
        sense=sense,
        counted=counted,
        encoding=encoding,
        decimal=decimal,
    )


def read_excel(
    path: FilePath,
    *,
    discount: float,
    sheet: Sheets = None,
    terminal: TerminalLike = (),
    columns: Columns = None,
    measures: Iterable[str] = (),
    start: Any = None,
    sense: str | None = None,
    counted: bool = False,
    decimal: str | None = None,
) -> MDP:
    """A model from a sheet of an .xlsx workbook, laid out as for `read_csv`.

    A formula counts as the value that the spreadsheet last computed for it.

    Parameters
    ----------
    path : str or path
    discount : float
        From 0 to 1.
    sheet : str, int or list
        A sheet's name, or its position from 0 among those that are not hidden. By default it is
        the first with a table, unless others are headed alike. A list of sheets makes one table,
        in which each sheet's name is the action if there is no column for it.
    terminal, columns, measures, start, sense, counted
        As in `read_csv`.
    decimal : {".", ","}, optional
        The decimal mark of numbers that were typed as text, if none of them shows which it is.

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If the workbook is damaged or too large, a cell is unreadable, or the rows make no model.
        It names the sheet and the row.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "forest.xlsx")
    ...     lpmdp.envs.forest().to_frame().to_excel(path, sheet_name="Model", index=False)
    ...     lpmdp.read_excel(path, sheet="Model", discount=0.9)
    MDP(3 states, 2 actions, 6 pairs, discount 0.9, known rewards)
    """
    return read_table(
        path,
        discount=discount,
        sheet=sheet,
        terminal=terminal,
        columns=columns,
        measures=measures,
        start=start,
        sense=sense,
        counted=counted,
        decimal=decimal,
    )


def from_frame(
    frame: "pd.DataFrame",
    *,
    discount: float,
    terminal: TerminalLike = (),
    columns: Columns = None,
    measures: Iterable[str] = (),
    start: Any = None,
    sense: str | None = None,
    counted: bool = False,
) -> MDP:
    """A model from a DataFrame laid out as for `read_csv`. Labels are taken as they are.

    Parameters
    ----------
    frame : DataFrame
    discount : float
        From 0 to 1.
    terminal, columns, measures, start, sense, counted
        As in `read_csv`. A frame from `MDP.to_frame` remembers its measures and counts.

    Returns
    -------
    MDP

    Raises
    ------
    ModelError
        If a cell is unreadable, or the rows make no model. It names the row by its index.

    Examples
    --------
    >>> lpmdp.from_frame(lpmdp.envs.forest().to_frame(), discount=0.9)
    MDP(3 states, 2 actions, 6 pairs, discount 0.9, known rewards)
    """
    if not is_frame(frame):
        raise ModelError(f"Expected a pandas DataFrame, not {type(frame).__name__}.")
    schema = _schema(columns, measures)
    if not schema.measures:
        remembered = frame.attrs.get("measures", ())
        kept = [name for name in remembered if name in frame and name not in schema.given]
        schema = _schema(columns, kept)
    table = open_table(frame, schema)
    counted = counted or (bool(frame.attrs.get("counted")) and _still_counted(table))
    return _model(
        table,
        schema,
        discount=discount,
        terminal=terminal,
        start=start,
        sense=sense,
        counted=counted,
    )


def read_table(
    path: FilePath,
    *,
    columns: Columns,
    measures: Iterable[str],
    sheet: Sheets = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    **meaning: Any,
) -> MDP:
    """A model from a text file or a workbook, whichever it is. See `_model` for the rest."""
    schema = _schema(columns, measures)
    table = open_table(existing_file(path), schema, sheet, encoding, decimal)
    return _model(table, schema, **meaning)


@dataclass(frozen=True)
class _Rows:
    """The labels of a table, and each row's positions among them."""

    states: Labels
    actions: Labels
    state: Ints
    action: Ints
    after: Ints


def _schema(columns: Columns, measures: Iterable[str]) -> Schema:
    if isinstance(measures, Mapping):
        raise ModelError("For a table, list the names of its columns in ", Option("measures"), ".")
    names = [] if measures is None else as_label_list(measures)
    check_measure_names(names)
    optional = OPTIONAL_COLUMNS if _COUNT in names else (*OPTIONAL_COLUMNS, _COUNT)
    return Schema(COLUMNS, optional, columns, tuple(dict.fromkeys(names)))


def _model(
    table: Table,
    schema: Schema,
    *,
    discount: float,
    terminal: TerminalLike = (),
    start: Any = None,
    sense: str | None = None,
    counted: bool = False,
    may_lack_rows: Sequence[str] = (),
) -> MDP:
    """The model of a table. The states in `may_lack_rows` are terminal if they have no rows."""
    declared = terminal_values(terminal)
    weight = "probability"
    if _COUNT in table and _COUNT not in schema.measures:
        if counted or weight not in table:
            weight, counted = _COUNT, True
        else:
            spare = [p for p, role in table.header.roles.items() if role == _COUNT]
            table = replace(table, unused=table.unused + spare)
    if "next_state" in table or weight in table:
        table.require("next_state", weight)
    if not len(table):
        raise ModelError("The table has a header but no rows; add one for each transition.")
    if "next_state" not in table:
        table = lengthened(table, [*declared, *may_lack_rows], counted)
    elif "ends" not in table:
        refuse_named_endings(table)

    ends = flag_cells(table, "ends")
    resting = flag_cells(table, "state_is_terminal")
    rows = _labelled_rows(table, ends, resting)
    numbers = _numbers(table, weight, schema.measures, resting, counted)
    values, sense = values_and_sense(numbers.get("cost"), numbers.get("reward"), sense)
    if "action" not in table and counted:
        refuse_missed_actions(table)
    elif "action" not in table:
        _refuse_choices(table, rows.state, numbers[weight])

    worth = _terminal_column(table, rows, resting, numbers.get("terminal_value"))
    for label, value in declared.items():
        state = _find_state(rows.states, label)
        worth[state] = worth.get(state) if value is None else value
    excused = [*worth, *(_find_state(rows.states, label) for label in may_lack_rows)]
    worth = dict.fromkeys(_states_without_rows(table, rows, ends, excused)) | worth
    if ends.any():
        # A row that ends in a terminal state still earns what that state is worth.
        valued = [state for state, value in worth.items() if value]
        ends = ends & ~np.isin(rows.after, valued)

    if start is None and "start_probability" in numbers:
        start = _same_in_a_state(table, rows, "start_probability", numbers["start_probability"])
    elif isinstance(start, str):
        start = rows.states[_find_state(rows.states, start)]
    setting = Setting(
        rows.states,
        rows.actions,
        discount,
        sense,
        start,
        {rows.states[state]: value for state, value in worth.items()},
        place=lambda row: f" ({table.where(row)})" if row < len(table) else "",
        advice=_advice(table),
        counted=counted,
    )
    mdp = model_from_outcomes(
        setting,
        rows.state,
        rows.action,
        rows.after,
        numbers[weight],
        values,
        ends=ends,
        amounts={name: numbers[name] for name in schema.measures},
    )
    table.warn_of_unused(_missing_costs(table) if values is None else "", *_USES)
    return mdp


def _still_counted(table: Table) -> bool:
    """Whether the probabilities of a counted model's frame are as `to_frame` left them."""
    if not {"state", "action", "probability", _COUNT} <= set(table.frame):
        return False
    numbers = number_cells(table, ["probability", _COUNT], may_be_blank=True)
    _, (state,) = labels_of(table, "state")
    actions, action = actions_of(table)
    pair = np.unique(pair_keys(state, action, actions), return_inverse=True)[1]
    expected = numbers["probability"] * np.bincount(pair, numbers[_COUNT])[pair]
    return bool(are_equal(expected, numbers[_COUNT], terms=len(table)).all())


def _labelled_rows(table: Table, ends: Bools, resting: Bools) -> _Rows:
    states, (state, after) = labels_of(table, "state", "next_state")
    actions, action = actions_of(table)
    refuse_blank(table, "state", state == BLANK)
    refuse_blank(table, "action", (action == BLANK) & ~resting)
    refuse_blank(table, "next_state", (after == BLANK) & ~(ends | resting), *ENDING)
    rows = _Rows(states, actions, state, action, after)
    if table.from_file:
        _refuse_slips(table, rows)
    return rows


def _numbers(
    table: Table, weight: str, measures: tuple[str, ...], resting: Bools, counted: bool
) -> dict[str, Floats]:
    """The numeric columns. A blank counts as 0 in a terminal state, or in what cannot happen."""
    roles = (weight, "cost", "reward", "start_probability", *measures)
    numbers = number_cells(table, roles, may_be_blank=True)
    for role, column in numbers.items():
        is_blank = np.isnan(column)
        if is_blank.any():
            is_moot = (numbers[weight] == 0) & (not counted and role != "start_probability")
            refuse_blank_number(table, role, is_blank & ~resting & ~is_moot)
            numbers[role] = np.nan_to_num(column)
    return numbers | number_cells(table, ["terminal_value"], may_be_blank=True)


def _refuse_slips(table: Table, rows: _Rows) -> None:
    """Labels such as Run and run are one label mistyped, unless the file uses both in full."""
    for twins in lookalikes(rows.states):
        if not all(state in rows.state and state in rows.after for state in twins):
            raise slip(table, rows.states, twins, rows.state, rows.after)
    for twins in lookalikes(rows.actions):
        one, other = (np.unique(rows.state[rows.action == action]) for action in twins)
        if not np.array_equal(one, other):
            raise slip(table, rows.actions, twins, rows.action)


def _refuse_choices(table: Table, state: Ints, probability: Floats) -> None:
    """If a chain's probabilities would do for two actions, a column of actions was missed."""
    total = np.bincount(state, probability).max()
    if table.unused and 1.5 < total < 50:
        raise table.header.lacks("action")


def _find_state(states: Labels, label: Hashable) -> int:
    """A file does not say whether 7 is a number or text, so either names it."""
    (found,) = matching(states, [label])
    return states.position(label) if found is None else found


def _terminal_column(
    table: Table, rows: _Rows, resting: Bools, values: Floats | None
) -> dict[int, Any]:
    """The states that the table calls terminal, each with its value, or None if it gives none."""
    declared = dict.fromkeys(rows.state[resting].tolist())
    if values is None:
        return declared
    is_given = ~np.isnan(values)
    values = np.nan_to_num(values)
    row = first((values != 0) & ~resting)
    if row is not None:
        raise ModelError(
            f"There is a terminal_value on {table.where(row)}, but state_is_terminal is not true "
            f"there. Set it, or clear the value."
        )
    by_state = _same_in_a_state(table, rows, "terminal_value", values)
    return declared | {state: by_state[state] for state in rows.state[resting & is_given].tolist()}


def _states_without_rows(table: Table, rows: _Rows, ends: Bools, excused: list[int]) -> list[int]:
    """They are terminal. Unless a state is excused, every row that leads to it must end there."""
    has_rows = np.bincount(rows.state, minlength=len(rows.states)) > 0
    known = np.append(has_rows, True)  # the last is for a blank next state
    known[excused] = True
    row = None if known.all() else first(~(known[rows.after] | ends))
    if row is not None:
        label = rows.states[rows.after[row]]
        others = (rows.states[state] for state in np.flatnonzero(known[:-1]))
        raise ModelError(
            f"The next state {label!r} on {table.where(row)} has no rows of its own."
            f"{nearest(label, others)} If episodes end there, pass ",
            Option("terminal", [label]),
            ".",
        )
    without: list[int] = np.flatnonzero(~has_rows).tolist()
    return without


def _same_in_a_state(table: Table, rows: _Rows, role: str, numbers: Floats) -> Floats:
    """Each state's number, from a column that repeats it in all the state's rows."""
    by_state = np.zeros(len(rows.states))
    by_state[rows.state] = numbers
    row = first(by_state[rows.state] != numbers)
    if row is not None:
        raise ModelError(
            f"The {role} on {table.where(row)} differs from a later one of the same state; give "
            f"all of a state's rows the same."
        )
    return by_state


def _advice(table: Table) -> str:
    """What unused columns may have to do with probabilities that do not sum to 1."""
    header = table.header
    empty = [header.names[p] for p in header.unused if p not in header.roles and header.names[p]]
    names = list(table.unused_columns().values()) or empty
    if not names:
        return ""
    shown = quoted(names)
    return (
        f" Nothing was made of the column {shown}: if it tells several models apart, keep the "
        f"rows of one."
    )


def _missing_costs(table: Table) -> str:
    names = list(table.unused_columns().values())
    close = nearest("cost", names) or nearest("reward", names)
    return f"No column is named cost or reward, so they are unknown.{close} "
