"""Tables about the pairs of a known model: a log of what they cost, and a policy."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, Option, warn
from lpmdp.data.observations import Observations, as_range, record_given
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP, check_model, signed
from lpmdp.model.policy import Policy
from lpmdp.model.space import Space
from lpmdp.tables.cells import BLANK, MISSING, number_cells
from lpmdp.tables.labels import labels_of, matched_rows, refuse_blank
from lpmdp.tables.sources import open_table
from lpmdp.tables.table import Columns, FilePath, Header, Schema, Sheets, Table, spells
from lpmdp.tables.times import clocks_of, look_like_dates, names_a_time, unreadable
from lpmdp.tables.unused import refuse_repeats

if TYPE_CHECKING:
    import pandas as pd

SKIPPING = (", or leave such rows out with ", Option("skip_missing", True))

# These say where a step led, which the model knows already.
_OF_STEPS = ("episode", "next_state", "ends", "truncated")
_FIGURE = re.compile(r"true|false|yes|no|[-+$€£]*\d+([.,]\d+)?(e[-+]?\d+)? ?%?", re.IGNORECASE)


def read_observations(
    path_or_frame: "FilePath | pd.DataFrame",
    mdp: MDP,
    *,
    columns: Columns = None,
    value_range: tuple[float, float] | None = None,
    skip_missing: bool = False,
    dayfirst: bool | None = None,
    sheet: Sheets = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
) -> Observations:
    """Observations from rows of state, action, and cost or reward.

    Labels are matched to the model's, whatever their letter case. A model with one action needs
    no column for it. A column such as `date` or `week` is kept, so that a trend can be found. Names
    and notes are passed over, and any other column of numbers is named in a warning.

    Parameters
    ----------
    path_or_frame : str, path or DataFrame
        A CSV file, an .xlsx workbook or a frame.
    mdp : MDP
    columns, encoding, decimal
        As in `read_csv`.
    value_range : (float, float), optional
        A value outside it is refused by its line.
    skip_missing : bool
        Whether to leave out the rows with a blank or n/a cell, with a warning that counts them.
    dayfirst : bool
        Whether 01/02/2024 is in February. It is needed only if the dates do not show it.
    sheet : str, int or list
        As in `read_excel`.

    Returns
    -------
    Observations

    Raises
    ------
    ModelError
        If a value is missing or unreadable, or the model lacks a row's pair. It names the line.

    Examples
    --------
    >>> pump = lpmdp.read_csv("envs/pump.csv", discount=0.95)
    >>> lpmdp.read_observations("envs/pump_log.csv", pump)
    Observations(600 samples, 0 of 11 pairs unseen)
    """
    check_model(mdp)
    fields = tuple(mdp.space.state_labels.parts)
    roles = ("cost", "reward", "step")
    schema = Schema(("state", "action"), roles, columns, fields=fields, looks_at=_is_timed)
    table = open_table(path_or_frame, schema, sheet, encoding, decimal)
    require_values(table, mdp.sense)
    pairs = pairs_of(table, mdp.space, skip_missing, SKIPPING)
    values = number_cells(table, [mdp.sense], skip_missing, SKIPPING)[mdp.sense]
    if value_range is not None:
        _check_range(table, mdp.sense, values, as_range(value_range))
    times = _times(table, dayfirst)

    kept = ~np.isnan(values) & (pairs != BLANK)
    report_skipped(table, ~kept, f"whose state, action or {mdp.sense} is blank or n/a")
    check_unused(table, mdp.sense)
    del table  # whose memory the tallies can use
    rows = slice(None) if kept.all() else kept
    observations = Observations(mdp)
    costs = signed(mdp, values[rows])
    record_given(observations, pairs[rows], costs, None if times is None else times[rows])
    return observations


def read_policy(
    path_or_frame: "FilePath | pd.DataFrame",
    mdp: MDP,
    *,
    encoding: str = "utf-8",
    decimal: str | None = None,
) -> Policy | list[Policy]:
    """A policy from rows of state and action, with a probability for each if it is randomised.

    A table with a column `period` gives a list, with a policy for each period in order.
    """
    space = mdp.space
    fields = tuple(space.state_labels.parts)
    schema = Schema(("state", "action"), ("probability", "period"), None, fields=fields)
    table = open_table(path_or_frame, schema, encoding=encoding, decimal=decimal)
    table.require("action")
    state = _positions(table, space.state_labels)
    refuse_blank(table, "state", state == BLANK)
    is_live = ~space.terminal[state]
    table = table.take(is_live)
    pairs = pairs_of(table, space)
    numbers = number_cells(table, ["probability", "period"])
    shares = numbers.get("probability", np.ones(len(table)))

    def policy(rows: Ints) -> Policy:
        nested: dict[Any, dict[Any, float]] = {}
        for row in rows:
            label, action = space.pair_labels(pairs[row])
            chosen = nested.setdefault(label, {})
            if "probability" not in table and chosen and action not in chosen:
                raise ModelError(
                    f"The state {label!r} gets a second action on {table.where(row)}. Keep one, "
                    f"or add a column `probability`."
                )
            chosen[action] = shares[row] + (chosen.get(action, 0) if "probability" in table else 0)
        try:
            is_sure = all(list(chosen.values()) == [1] for chosen in nested.values())
            return Policy(mdp, {s: next(iter(c)) for s, c in nested.items()} if is_sure else nested)
        except ModelError as error:
            raise ModelError(f"In {table.header.source}: ", error) from None

    if "period" not in table:
        return policy(np.arange(len(table)))
    periods = np.unique(numbers["period"])
    gap = first(np.diff(periods) != 1)
    if gap is not None:
        raise ModelError(f"{table.header.source} has no period {periods[gap] + 1:g}; add its rows.")
    return [policy(np.flatnonzero(numbers["period"] == period)) for period in periods]


def _is_timed(header: Header, position: int) -> bool:
    return names_a_time(header.names[position])


def _times(table: Table, dayfirst: bool | None) -> Floats | None:
    """When each row was measured, if the log says."""
    for position, name in table.unused_columns().items() if "step" not in table else ():
        if look_like_dates(table.header.sample_of(position)):
            warn(
                f"The log is taken as undated, and no trend is looked for. If the column {name!r} "
                f"says when each row was measured, pass ",
                Option("columns", {name: "date"}),
                "; if not, ",
                Option("columns", {name: None}),
                ".",
            )
    _, calendar = clocks_of(table, dayfirst) if len(table) else (None, None)
    if calendar is None:
        return None
    problem = unreadable(table, calendar)
    if problem is None:
        return calendar.times if calendar.is_readable else None
    mend = ("Write it as 2024-01-31, or pass ", Option("columns", {calendar.name: None}), ".")
    if calendar.kind == "date" and np.isfinite(calendar.times).any():
        raise ModelError(f"{problem}. ", *mend)
    warn(f"{problem}, so the log is taken as undated, and no trend is looked for. ", *mend)
    return None


def report_skipped(table: Table, skipped: Bools, reason: str, mend: str = "") -> None:
    row = first(skipped)
    if row is not None:
        warn(
            f"Left out {np.count_nonzero(skipped):,} of {len(table):,} rows, {reason}. The first "
            f"is on {table.where(row)}.{mend}"
        )


def check_unused(table: Table, sense: str) -> None:
    """Refuse a column that may weigh the rows of a log of costs, and name any others of figures."""
    refuse_repeats(table)
    figures = [position for position in table.unused if _holds_figures(table.header, position)]
    replace(table, unused=figures).warn_of_unused(f"Each row counts as one {sense}.")


def _holds_figures(header: Header, position: int) -> bool:
    """Whether a column has numbers or flags, and is not a mere note."""
    if spells(header.names[position], *_OF_STEPS) or _is_timed(header, position):
        return False
    filled = [cell for cell in header.sample_of(position) if cell not in MISSING]
    return bool(filled) and all(map(_FIGURE.fullmatch, filled))


def require_values(table: Table, sense: str) -> None:
    other = "reward" if sense == "cost" else "cost"
    if other in table:
        raise ModelError(
            f"The log has no {sense!r} column, which this model needs. It has {other}s: build the "
            f"model with ",
            Option("sense", other),
            ", or negate them.",
        )
    table.require(sense)


def pairs_of(table: Table, space: Space, may_be_blank: bool = False, mend: Any = ()) -> Ints:
    """Each row's position among the model's pairs, or BLANK where a label may be and is."""
    if len(space.action_labels) > 1:
        table.require("action")
    state = _positions(table, space.state_labels)
    action = _positions(table, space.action_labels) if "action" in table else np.zeros_like(state)
    if not may_be_blank:
        refuse_blank(table, "state", state == BLANK, *mend)
        refuse_blank(table, "action", action == BLANK, *mend)
    is_named = (state != BLANK) & (action != BLANK)
    pairs = space.find_pairs(state, action)
    row = first((pairs < 0) & is_named)
    if row is not None:
        raise ModelError(f"On {table.where(row)}: {space.unavailable(state[row], action[row])}")
    pairs[~is_named] = BLANK
    return pairs


def _positions(table: Table, labels: Labels) -> Ints:
    """Each row's position among the model's labels, or BLANK."""
    cells, (codes,) = labels_of(table, labels.kind, known=labels)
    positions = matched_rows(labels, codes, list(cells.labels))
    row = first((positions == BLANK) & (codes != BLANK))
    if row is not None:
        raise ModelError(f"On {table.where(row)}: {labels.missing(cells[codes[row]])}")
    return positions


def _check_range(table: Table, sense: str, values: Floats, limits: tuple[float, float]) -> None:
    low, high = limits
    row = first((values < low) | (values > high))
    if row is not None:
        raise ModelError(
            f"The {sense} on {table.where(row)} is {values[row]:g}, outside ",
            Option("value_range", (low, high)),
            ". Correct it, or widen the range to all that can happen.",
        )
