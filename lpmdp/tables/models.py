"""Models from CSV files, workbooks and DataFrames."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from lpmdp._base.errors import ModelError
from lpmdp.model.mdp import MDP
from lpmdp.model.terminal import TerminalLike
from lpmdp.tables.headers import Columns
from lpmdp.tables.sheets import FilePath, existing_file
from lpmdp.tables.sources import open_table
from lpmdp.tables.transitions import model_of, model_schema

if TYPE_CHECKING:
    import pandas as pd


def read_csv(
    path: FilePath,
    *,
    discount: float,
    terminal: TerminalLike = (),
    columns: Columns = None,
    measures: Iterable[str] = (),
    start: Any = None,
    sense: str | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
) -> MDP:
    """A model from a file with columns state, action, next_state, probability, cost or reward.

    Leave out the last column if costs are unknown, and the action for a Markov chain. In place of
    next_state and probability, there can be a column of probabilities for each next state.
    Repeated transitions add up. A column that is not used is named in a warning.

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
    measures : list of str
        Columns of other quantities than the cost, such as downtime, to keep in `mdp.measures`.
    start, sense
        As in `from_arrays`.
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
        encoding=encoding,
        decimal=decimal,
    )


def read_excel(
    path: FilePath,
    *,
    discount: float,
    sheet: int | str = 0,
    terminal: TerminalLike = (),
    columns: Columns = None,
    measures: Iterable[str] = (),
    start: Any = None,
    sense: str | None = None,
    decimal: str | None = None,
) -> MDP:
    """A model from a sheet of an .xlsx workbook, laid out as for `read_csv`.

    A formula counts as the value that the spreadsheet last computed for it.

    Parameters
    ----------
    path : str or path
    discount : float
        From 0 to 1.
    sheet : str or int
        The sheet's name, or its position from 0.
    terminal, columns, measures, start, sense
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
) -> MDP:
    """A model from a DataFrame laid out as for `read_csv`. Labels are taken as they are.

    Parameters
    ----------
    frame : DataFrame
    discount : float
        From 0 to 1.
    terminal, columns, measures, start, sense
        As in `read_csv`. A frame from `MDP.to_frame` remembers its measures.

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
    if not hasattr(frame, "columns") or not hasattr(frame, "iloc"):
        raise ModelError(f"Expected a pandas DataFrame, not {type(frame).__name__}.")
    schema = model_schema(columns, measures)
    if not schema.measures:
        remembered = frame.attrs.get("measures", ())
        kept = [name for name in remembered if name in frame and name not in schema.given]
        schema = model_schema(columns, kept)
    table = open_table(frame, schema)
    return model_of(table, schema, discount=discount, terminal=terminal, start=start, sense=sense)


def read_table(
    path: FilePath,
    *,
    columns: Columns,
    measures: Iterable[str],
    sheet: int | str | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    **meaning: Any,
) -> MDP:
    """A model from a text file or a workbook, whichever it is. See `model_of` for the rest."""
    schema = model_schema(columns, measures)
    table = open_table(existing_file(path), schema, sheet, encoding, decimal)
    return model_of(table, schema, **meaning)
