"""Observations from a log of what things cost."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, Option, warn
from lpmdp.data.observations import Observations, as_range, record_given
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP, check_model, signed
from lpmdp.model.space import Space
from lpmdp.tables.cells import MISSING, label_cells, matching, number_cells
from lpmdp.tables.sources import open_table
from lpmdp.tables.table import Columns, FilePath, Header, Schema, Table, spells

if TYPE_CHECKING:
    import pandas as pd

SKIPPING = (", or leave such rows out with ", Option("skip_missing", True))

# These say when a step was taken and where it led, which the model knows already.
_OF_STEPS = ("step", "episode", "next_state", "ends", "truncated")
_FIGURE = re.compile(r"true|false|yes|no|[-+$€£]*\d+([.,]\d+)?(e[-+]?\d+)? ?%?", re.IGNORECASE)


def read_observations(
    path_or_frame: "FilePath | pd.DataFrame",
    mdp: MDP,
    *,
    columns: Columns = None,
    value_range: tuple[float, float] | None = None,
    skip_missing: bool = False,
    sheet: int | str = 0,
    encoding: str = "utf-8",
    decimal: str | None = None,
) -> Observations:
    """Observations from rows of state, action, and cost or reward.

    Labels are matched to the model's, whatever their letter case. A model with one action needs
    no column for it. Columns of times, names and notes are passed over. Any other column of
    numbers, or of true and false, is named in a warning.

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
        Whether to leave out the rows whose value is blank or n/a, with a warning that counts them.
    sheet : str or int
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
    schema = Schema(("state", "action"), ("cost", "reward"), columns)
    table = open_table(path_or_frame, schema, sheet, encoding, decimal)
    _require_values(table, mdp.sense)
    pairs = _pairs(table, mdp.space)
    values = number_cells(table, [mdp.sense], skip_missing, SKIPPING)[mdp.sense]
    if value_range is not None:
        _check_range(table, mdp.sense, values, as_range(value_range))

    missing = np.isnan(values)
    report_skipped(table, missing, f"whose {mdp.sense} is blank or n/a")
    figures = [position for position in table.unused if _holds_figures(table.header, position)]
    replace(table, unused=figures).warn_of_unused(f"Each row counts as one {mdp.sense}.")
    observations = Observations(mdp)
    record_given(observations, pairs[~missing], signed(mdp, values[~missing]))
    return observations


def report_skipped(table: Table, skipped: Bools, reason: str, mend: str = "") -> None:
    row = first(skipped)
    if row is not None:
        warn(
            f"Left out {np.count_nonzero(skipped):,} of {len(table):,} rows, {reason}. The first "
            f"is on {table.where(row)}.{mend}"
        )


def _holds_figures(header: Header, position: int) -> bool:
    """Whether a column has numbers or flags, such as counts, that may be meant to change a mean."""
    if spells(header.names[position], *_OF_STEPS):
        return False
    cells = [str(row[position]).strip() for row in header.sample if position < len(row)]
    filled = [cell for cell in cells if cell not in MISSING]
    return bool(filled) and all(map(_FIGURE.fullmatch, filled))


def _require_values(table: Table, sense: str) -> None:
    other = "reward" if sense == "cost" else "cost"
    if other in table:
        raise ModelError(
            f"The log has no {sense!r} column, which this model needs. It has {other}s: build the "
            f"model with ",
            Option("sense", other),
            ", or negate them.",
        )
    table.require(sense)


def _pairs(table: Table, space: Space) -> Ints:
    if len(space.action_labels) > 1:
        table.require("action")
    state = _positions(table, space.state_labels)
    action = _positions(table, space.action_labels) if "action" in table else np.zeros_like(state)
    pairs = space.find_pairs(state, action)
    row = first(pairs < 0)
    if row is not None:
        raise ModelError(f"On {table.where(row)}: {space.unavailable(state[row], action[row])}")
    return pairs


def _positions(table: Table, labels: Labels) -> Ints:
    """Each row's position among the model's labels."""
    codes, cells = label_cells(table, labels.kind)
    found = matching(labels, cells)
    if None in found:
        bad = found.index(None)
        place = table.where(int(np.argmax(codes == bad)))
        raise ModelError(f"On {place}: {labels.missing(cells[bad])}")
    return np.array(found, dtype=np.int64)[codes]


def _check_range(table: Table, sense: str, values: Floats, limits: tuple[float, float]) -> None:
    low, high = limits
    row = first((values < low) | (values > high))
    if row is not None:
        raise ModelError(
            f"The {sense} on {table.where(row)} is {values[row]:g}, outside ",
            Option("value_range", (low, high)),
            ". Correct it, or widen the range to all that can happen.",
        )
