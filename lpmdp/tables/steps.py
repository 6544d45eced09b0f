"""Experience from a log with a row for each step."""

from typing import TYPE_CHECKING

import numpy as np

from lpmdp._base.arrays import Bools, first
from lpmdp._base.errors import ModelError, Option, warn
from lpmdp.data.experience import Experience, tried_pairs
from lpmdp.model.mdp import Sense
from lpmdp.tables import unused
from lpmdp.tables.cells import BLANK, flag_cells, number_cells, refuse_blank_number
from lpmdp.tables.episodes import CUTTING, Rows, gaps_in_time, in_order
from lpmdp.tables.labels import ENDING, actions_of, labels_of, refuse_blank, refuse_lookalikes
from lpmdp.tables.logs import SKIPPING, report_skipped
from lpmdp.tables.sources import open_table
from lpmdp.tables.stops import (
    hidden_by_resets,
    mark_endings,
    mark_time_limits,
    may_hide_limits,
    spent_on_resets,
)
from lpmdp.tables.table import Columns, FilePath, Schema, Sheets, Table, key_of, spells
from lpmdp.tables.times import Clock, clocks_of

if TYPE_CHECKING:
    import pandas as pd

_OPTIONAL = ("cost", "reward", "next_state", "episode", "ends", "truncated", "step")
_USES = (
    "A column can be mapped to next_state, episode, ends, truncated or step with ",
    Option("columns"),
    ".",
)


def read_experience(
    path_or_frame: "FilePath | pd.DataFrame",
    *,
    columns: Columns = None,
    sort: bool = False,
    skip_missing: bool = False,
    cut_short: bool | None = None,
    ordered: bool = True,
    dayfirst: bool | None = None,
    resets: bool | None = None,
    sheet: Sheets = None,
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
    ended with its last step. Where the log suggests otherwise, it is refused until `cut_short` is
    given. One unbroken run never ends. A step that did not end, and whose next state is unknown,
    is left out with a warning. A log with no actions is that of a Markov chain.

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
        still in use, or at a time limit that the log marks as `done`. False says that they end.
    ordered : bool
        False says that the rows are separate steps, each with its `next_state`, in no order.
    dayfirst : bool
        Whether 01/02/2024 is in February. It is needed only if the dates do not show it.
    resets : bool
        Whether the log shows a vector environment's resets as steps, which are then left out. It
        is needed only if the log does not show it.
    sheet : str, int or list
        As in `read_excel`.

    Returns
    -------
    Experience

    Raises
    ------
    ModelError
        If a cell is missing or unreadable, rows are out of order, an episode has a gap, a next
        state is not the state of the following row, or the log has two readings. It names the line.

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
    schema = Schema(("state", "action"), _OPTIONAL, columns, looks_at=unused.may_hold_a_role)
    table = open_table(path_or_frame, schema, sheet, encoding, decimal)
    sense: Sense = "reward" if "reward" in table else "cost"
    table.require(sense, *(() if ordered else ["next_state"]))
    if not len(table):
        raise ModelError("The log has a header but no rows; add one for each step.")
    if "action" not in table:
        unused.refuse_missed_actions(table)

    cut_short, resets = (None if given is None else bool(given) for given in (cut_short, resets))
    clock, calendar = clocks_of(table, dayfirst)
    rows = _rows(table, sense, clock, calendar, sort, ordered, skip_missing)
    if ordered:
        _refuse_missed_roles(rows, dayfirst)
        rows, closing = _as_episodes(rows, clock, cut_short, resets, skip_missing)
    else:
        closing = _as_separate_steps(rows, cut_short, skip_missing)
    kept = _kept_steps(rows, sense, closing, cut_short, skip_missing)

    unused.without_times(unused.without_notes(table)).warn_of_unused(*_USES)
    taken = slice(None) if kept.all() else kept
    space, pairs = tried_pairs(rows.states, rows.actions, rows.state[taken], rows.action[taken])
    return Experience(
        space=space,
        sense=sense,
        pairs=pairs,
        values=rows.values[taken].copy(),
        next_states=rows.after[taken],
        terminated=rows.terminated[taken],
        truncated=rows.truncated[taken],
        times=None if rows.times is None else rows.times[taken],
    )


def _rows(
    table: Table,
    sense: Sense,
    clock: Clock | None,
    calendar: Clock | None,
    sort: bool,
    ordered: bool,
    skip_missing: bool,
) -> Rows:
    order, is_last, ticks = slice(None), np.ones(len(table), dtype=bool), None
    if ordered:
        order, is_last, ticks = in_order(table, clock, sort)
        table = table.take(order)
    times = calendar.times[order] if calendar and calendar.is_readable else None

    terminated = flag_cells(table, "ends")
    truncated = flag_cells(table, "truncated")
    if "ends" in table and "done" in key_of(table.header.name_of("ends")):
        terminated &= ~truncated  # "done" stands for either, as it did in Gym
    values = number_cells(table, [sense], may_be_blank=True)[sense]

    visits = [role for role in ("state", "next_state") if role in table]
    states, (state, *given) = labels_of(table, *visits)
    after = given[0] if given else np.full(len(table), BLANK, dtype=np.int32)
    actions, action = actions_of(table)
    refuse_lookalikes(table, states, state, after)
    refuse_lookalikes(table, actions, action)
    stops = is_last | terminated | truncated
    if "action" not in table:
        action[stops & np.isnan(values) & (after == BLANK)] = BLANK
    if not skip_missing:
        refuse_blank(table, "state", state == BLANK, *SKIPPING)
        if given:
            may_end = stops if ordered else terminated
            refuse_blank(table, "next_state", (after == BLANK) & ~may_end, *SKIPPING, *ENDING)
    return Rows(
        table,
        states,
        actions,
        state,
        action,
        after,
        values,
        terminated,
        truncated,
        is_last,
        ticks,
        times,
    )


def _refuse_missed_roles(rows: Rows, dayfirst: bool | None) -> None:
    table = rows.table
    if not table.unused:
        return
    is_given = "next_state" in table
    unused.refuse_missed_endings(table, rows.states, rows.is_last, rows.goes_on)
    if not is_given:
        unused.refuse_missed_next_states(table, rows.states, rows.state, rows.goes_on)
    if "episode" not in table:
        joins = rows.after == np.roll(rows.state, -1) if is_given else None
        unused.refuse_missed_episodes(table, rows.state, rows.pair, rows.goes_on, joins)
    if "step" not in table and not is_given:
        unused.refuse_missed_order(table, rows.goes_on, dayfirst)


def _as_episodes(
    rows: Rows, clock: Clock | None, cut_short: bool | None, resets: bool | None, skip_missing: bool
) -> tuple[Rows, Bools]:
    """The rows joined up, and which of them only give the state in which an episode stopped."""
    spent = spent_on_resets(rows, resets)
    if spent.any():
        report_skipped(rows.table, spent, "which a vector environment spent on its resets")
        before = np.flatnonzero(spent) - 1
        rows.after[before] = rows.state[spent]
        rows.is_last[before] |= rows.is_last[spent]
        rows = rows.take(~spent)

    closing = _closing_rows(rows, skip_missing)
    _link(rows, gaps_in_time(rows, clock, skip_missing), skip_missing)
    if may_hide_limits(rows.table):
        mark_time_limits(rows, cut_short, ordered=True)
    hidden = hidden_by_resets(rows, resets)
    rows.after[hidden] = BLANK
    mark_endings(rows, closing, cut_short)
    return rows, closing


def _as_separate_steps(rows: Rows, cut_short: bool | None, skip_missing: bool) -> Bools:
    """Each step is an episode of its own, and none of the rows closes one."""
    table = rows.table
    unused.refuse_repeats(table)
    unused.refuse_missed_endings(table, rows.states, rows.is_last, rows.goes_on)
    if not skip_missing:
        refuse_blank(table, "action", _lacks_action(rows), *SKIPPING)
    if may_hide_limits(table):
        mark_time_limits(rows, cut_short, ordered=False)
    elif "ends" not in table and cut_short is False:
        rows.terminated = ~(np.isin(rows.after, [BLANK, *np.unique(rows.state)]) | rows.truncated)
    rows.truncated |= ~rows.terminated
    return np.zeros(len(table), dtype=bool)


def _lacks_action(rows: Rows) -> Bools:
    """A step that ends where it is needs none: `to_frame` shows so a state that has no action."""
    lacks: Bools = (rows.action == BLANK) & ~(rows.terminated & (rows.after == rows.state))
    return lacks


def _closing_rows(rows: Rows, skip_missing: bool) -> Bools:
    """The rows with no action, which only give the state in which an episode stopped."""
    table = rows.table
    closing: Bools = (rows.action == BLANK) & (rows.after == BLANK)
    # The mark of how it stopped may be on the step before. It is moved to the closing row.
    before_closing = closing[1:] & ~closing[:-1] & ~rows.is_last[:-1]
    for marks in (rows.terminated, rows.truncated):
        moved = np.flatnonzero(before_closing & marks[:-1])
        marks[moved] = False
        marks[moved + 1] = True
    goes_on = rows.goes_on
    closing &= np.append(False, goes_on[:-1]) & ~goes_on
    if not skip_missing:
        refuse_blank(table, "action", _lacks_action(rows) & ~closing, *SKIPPING)

    inside = rows.terminated & ~rows.is_last
    if "episode" in table and inside.any():
        # One machine or environment can go through many episodes, unless its rows are reversed.
        name = table.header.name_of("episode") if "episode" in table.frame else ""
        is_unit = not spells(name, "episode")
        is_later = (inside & np.append(False, goes_on[:-1])).any()
        ends_twice = (inside[:-1] & rows.terminated[1:]).sum() > inside.sum() / 2
        if ends_twice or not (is_unit and is_later):
            raise ModelError(
                f"The episode ends on {table.where(int(inside.argmax()))}, but goes on in the next "
                f"row. Put the rows in order, or give what follows an episode of its own."
            )
    return closing


def _link(rows: Rows, gaps: Bools, skip_missing: bool) -> None:
    """Take each next state from the following row, or check it against that row."""
    table = rows.table
    following = np.append(rows.state[1:], np.int32(BLANK))
    if "next_state" in table:
        are_known = (rows.after != BLANK) & (following != BLANK)
        jumps = rows.goes_on & (rows.after != following) & are_known
        row = first(jumps)
        if row is not None and not skip_missing:
            raise ModelError(
                f"The next state on {table.where(row)} is {rows.states[rows.after[row]]!r}, but "
                f"the state on {table.where(row + 1)} is {rows.states[following[row]]!r}. If the "
                f"rows are separate steps, pass ",
                Option("ordered", False),
                ". If a new episode begins there, say so in a column `episode`, `ends` or "
                "`truncated`. If rows are out of order or missing, mend the log",
                *CUTTING,
                ".",
            )
        gaps = gaps | jumps
    rows.truncated |= gaps
    np.copyto(rows.after, following, where=rows.goes_on & (following != BLANK))

    row = first(gaps)
    if row is not None:
        warn(
            f"Episodes were cut short at {np.count_nonzero(gaps):,} gaps. The first is after "
            f"{table.where(row)}."
        )


def _kept_steps(
    rows: Rows, sense: Sense, closing: Bools, cut_short: bool | None, skip_missing: bool
) -> Bools:
    """The rows that are whole steps. An episode is cut short before any other."""
    table = rows.table
    is_blank = np.isnan(rows.values)
    row = first(closing & (rows.values != 0) & ~is_blank)
    if row is not None:
        raise ModelError(
            f"There is a {sense} but no action on {table.where(row)}. Fill in the action, add the "
            f"{sense} to the step before, or remove the row if it holds a total."
        )
    if not skip_missing:
        refuse_blank_number(table, sense, is_blank & ~closing, *SKIPPING)
    unnamed = (rows.state == BLANK) | _lacks_action(rows)
    missing = (is_blank | unnamed) & ~closing
    unfinished = (rows.after == BLANK) & ~(rows.terminated | closing | missing)
    kept: Bools = ~(closing | missing | unfinished)
    if not kept.any():
        raise ModelError(
            f"No step of the log has both a {sense} and a next state. Log more steps, and mark "
            f"only the last row of an episode as truncated."
        )
    rows.truncated[:-1] |= ~kept[1:] & ~rows.terminated[:-1]

    report_skipped(table, missing, f"whose state, action or {sense} is blank or n/a")
    report_skipped(
        table,
        unfinished & (not cut_short),
        "which neither end an episode nor show where they led",
        " To keep them, give their next_state or, if nothing more was paid, set `ends` to true.",
    )
    return kept
