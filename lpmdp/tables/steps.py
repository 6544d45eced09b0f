"""Experience from a log with a row for each step."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, Option, warn
from lpmdp.data.experience import Experience, tried_pairs
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import Sense
from lpmdp.tables.cells import (
    BLANK,
    flag_cells,
    label_cells,
    lookalikes,
    number_cells,
    shared_labels,
    slip_message,
)
from lpmdp.tables.episodes import CUTTING, gaps_in_time, in_order, warn_of_doubtful_endings
from lpmdp.tables.logs import SKIPPING, report_skipped
from lpmdp.tables.sources import open_table
from lpmdp.tables.table import Columns, FilePath, Schema, Table, key_of

if TYPE_CHECKING:
    import pandas as pd

_OPTIONAL = ("cost", "reward", "next_state", "episode", "ends", "truncated", "step")
_USES = (
    "A column can be mapped to next_state, episode, ends, truncated or step with ",
    Option("columns"),
    ".",
)


@dataclass
class _Rows:
    """What is known of each row, as the reading goes on."""

    states: Labels
    actions: Labels
    state: Ints
    action: Ints
    after: Ints  # BLANK while unknown
    terminated: Bools
    truncated: Bools
    is_last: Bools  # of its episode

    @property
    def goes_on(self) -> Bools:
        """Whether the next row takes up where this one leaves off."""
        return ~(self.is_last | self.terminated | self.truncated)


def read_experience(
    path_or_frame: "FilePath | pd.DataFrame",
    *,
    columns: Columns = None,
    sort: bool = False,
    skip_missing: bool = False,
    cut_short: bool | None = None,
    sheet: int | str = 0,
    encoding: str = "utf-8",
    decimal: str | None = None,
) -> Experience:
    """Experience from a log with a row a step: state, action, and cost or reward.

    These columns are optional.

    - `next_state`. Without it, the episode's next row gives it. An episode may then close with a
      row that holds only the state that was reached.
    - `episode`. Without it, the log is one run, broken only where the next two columns say.
    - `ends` is true if the step ended its episode, so that nothing more was paid.
    - `truncated` is true if the episode was only cut short after the step.
    - `step`, a count or a time, by which the order of the rows is checked.

    With no `ends` column, an episode whose last state is given was cut short there, and any other
    ended with its last step, unless `cut_short` is true. One unbroken run never ends. A step that
    did not end, and whose next state is unknown, is left out with a warning.

    Parameters
    ----------
    path_or_frame : str, path or DataFrame
        A CSV file, an .xlsx workbook or a frame.
    columns, encoding, decimal
        As in `read_csv`.
    sort : bool
        Whether to put the rows in order of episode and step first, as interleaved episodes need.
    skip_missing : bool
        Whether to cut an episode short where a step or its value is missing, with a warning that
        counts such places.
    cut_short : bool
        True says that the episodes only stop because the record does, as with machines that are
        still in use. False says that they end. By default they end, with a warning if the log
        suggests otherwise.
    sheet : str or int
        As in `read_excel`.

    Returns
    -------
    Experience

    Raises
    ------
    ModelError
        If a cell is missing or unreadable, rows are out of order, an episode has a gap, or a next
        state is not the state of the following row. It names the line.

    Examples
    --------
    >>> import pandas as pd
    >>> log = pd.DataFrame(
    ...     {"episode": [1, 1, 2], "state": [*"aba"], "action": "go", "cost": [1, 2, 4]}
    ... )
    >>> steps = lpmdp.read_experience(log)
    >>> steps.values, steps.terminated
    (array([1., 2., 4.]), array([False,  True,  True]))
    """
    schema = Schema(("state", "action"), _OPTIONAL, columns)
    table = open_table(path_or_frame, schema, sheet, encoding, decimal)
    sense: Sense = "reward" if "reward" in table else "cost"
    table.require("action", sense)
    if not len(table):
        raise ModelError("The log has a header but no rows; add one for each step.")

    table, is_last, times = in_order(table, sort)
    rows = _rows(table, is_last)
    closing = _closing_rows(table, rows)
    values = number_cells(table, [sense], closing | skip_missing, SKIPPING)[sense]
    _refuse_closing_values(table, sense, values, closing)
    _link(table, rows, gaps_in_time(table, times, rows.goes_on, skip_missing), skip_missing)
    _mark_endings(table, rows, closing, cut_short)

    missing = np.isnan(values) & ~closing
    unfinished = (rows.after == BLANK) & ~(rows.terminated | closing | missing)
    kept = ~(closing | missing | unfinished)
    if not kept.any():
        raise ModelError(
            f"No step of the log has both a {sense} and a next state. Log more steps, and mark "
            f"only the last row of an episode as truncated."
        )
    rows.truncated[:-1] |= ~kept[1:] & ~rows.terminated[:-1]

    _warn_of_slips(table, rows)
    report_skipped(table, missing, f"whose {sense} is blank or n/a")
    report_skipped(
        table,
        unfinished & (not cut_short),
        "which neither end an episode nor show where they led",
        " To keep them, give their next_state or, if nothing more was paid, set `ends` to true.",
    )
    table.warn_of_unused(*_USES)
    return _experience(rows, values, sense, slice(None) if kept.all() else kept)


def _rows(table: Table, is_last: Bools) -> _Rows:
    terminated = flag_cells(table, "ends")
    truncated = flag_cells(table, "truncated")
    if "ends" in table and key_of(table.header.name_of("ends")).startswith("done"):
        terminated &= ~truncated  # "done" stands for either, as it did in Gym

    visits = [label_cells(table, "state")]
    if "next_state" in table:
        may_end = terminated | truncated | is_last
        visits.append(label_cells(table, "next_state", may_be_blank=may_end))
    states, (state, *given) = shared_labels(table, "state", *visits)
    after = given[0] if given else np.full(len(table), BLANK, dtype=np.int32)
    stops = is_last | terminated | truncated
    may_close = stops | np.append(False, stops[:-1])
    actions, (action,) = shared_labels(table, "action", label_cells(table, "action", may_close))
    return _Rows(states, actions, state, action, after, terminated, truncated, is_last)


def _closing_rows(table: Table, rows: _Rows) -> Bools:
    """The rows with no action, which only give the state in which an episode stopped."""
    closing: Bools = (rows.action == BLANK) & (rows.after == BLANK)
    # The mark of how it stopped may be on the step before. It is moved to the closing row.
    before_closing = closing[1:] & ~closing[:-1] & ~rows.is_last[:-1]
    for marks in (rows.terminated, rows.truncated):
        moved = np.flatnonzero(before_closing & marks[:-1])
        marks[moved] = False
        marks[moved + 1] = True

    follows = np.append(False, rows.goes_on[:-1])
    # In a state that was given no action, `to_frame` shows a step that ends at once.
    at_rest = rows.terminated & ~closing & (rows.after == rows.state)
    row = first((rows.action == BLANK) & ~(closing & follows & ~rows.goes_on) & ~at_rest)
    if row is not None:
        raise ModelError(f"The action is blank on {table.where(row)}. Fill it in.")

    row = first(rows.terminated & ~rows.is_last) if "episode" in table else None
    if row is not None:
        raise ModelError(
            f"The episode ends on {table.where(row)}, but goes on in the next row. Put the rows in "
            f"order, or give what follows an episode of its own."
        )
    return closing


def _refuse_closing_values(table: Table, sense: str, values: Floats, closing: Bools) -> None:
    row = first(closing & (values != 0) & ~np.isnan(values))
    if row is not None:
        raise ModelError(
            f"There is a {sense} but no action on {table.where(row)}. Fill in the action, add the "
            f"{sense} to the step before, or remove the row if it holds a total."
        )


def _link(table: Table, rows: _Rows, gaps: Bools, skip_missing: bool) -> None:
    """Take each next state from the following row, or check it against that row."""
    following = np.append(rows.state[1:], np.int32(BLANK))
    if "next_state" in table:
        jumps = rows.goes_on & (rows.after != following) & (rows.after != BLANK)
        row = first(jumps)
        if row is not None and not skip_missing:
            raise ModelError(
                f"The next state on {table.where(row)} is {rows.states[rows.after[row]]!r}, but "
                f"the state on {table.where(row + 1)} is {rows.states[following[row]]!r}. If a new "
                f"episode begins there, say so in a column `episode`, `ends` or `truncated`. If "
                f"rows are out of order or missing, mend the log",
                *CUTTING,
                ".",
            )
        gaps = gaps | jumps
    rows.truncated |= gaps
    np.copyto(rows.after, following, where=rows.goes_on)

    row = first(gaps)
    if row is not None:
        warn(
            f"Episodes were cut short at {np.count_nonzero(gaps):,} gaps. The first is after "
            f"{table.where(row)}."
        )


def _mark_endings(table: Table, rows: _Rows, closing: Bools, cut_short: bool | None) -> None:
    """Say of each episode's last step whether it ended, or was cut short."""
    rows.terminated[np.flatnonzero(closing & rows.terminated) - 1] = True
    unmarked = rows.is_last & ~(rows.terminated | rows.truncated | closing)
    if "ends" not in table and "episode" in table and not cut_short:
        ended = unmarked & (rows.after == BLANK)
        rows.terminated |= ended
        unmarked &= ~ended
        if cut_short is None and "truncated" not in table:
            warn_of_doubtful_endings(table, rows.state, rows.action, rows.is_last, ended)
    # The end of the log needs no mark, so one is added only to match the other episodes.
    unmarked[-1] &= "episode" in table and "truncated" not in table
    rows.truncated |= unmarked


def _warn_of_slips(table: Table, rows: _Rows) -> None:
    """With no model to match them to, labels such as Run and run stay two."""
    if not table.from_file:
        return
    uses = [(rows.states, (rows.state, rows.after)), (rows.actions, (rows.action,))]
    for labels, columns in uses:
        twins = next(lookalikes(labels), None)
        if twins is not None:
            warn(slip_message(table, labels, twins, *columns))


def _experience(rows: _Rows, values: Floats, sense: Sense, kept: Bools | slice) -> Experience:
    space, pairs = tried_pairs(rows.states, rows.actions, rows.state[kept], rows.action[kept])
    return Experience(
        space=space,
        sense=sense,
        pairs=pairs,
        values=values[kept].copy(),
        next_states=rows.after[kept],
        terminated=rows.terminated[kept],
        truncated=rows.truncated[kept],
    )
