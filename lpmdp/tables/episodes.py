"""The order of a log's rows: which belong to one episode, and whether any is out of place."""

from dataclasses import replace

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, Option, warn
from lpmdp.tables.cells import are_counts, as_dates, label_cells, number_cells, shared_labels
from lpmdp.tables.table import Table, key_of

CUTTING = (", or cut the episode there with ", Option("skip_missing", True))
_SORTING = (". Put the rows in order, or pass ", Option("sort", True))
_LONG_WAIT = 1.5  # times the usual wait between rows. Months of 28 to 31 days are all usual.
_ENOUGH_EPISODES = 5  # fewer say nothing about why they stop
_BY_CHANCE = 0.001  # a pattern of endings that is likelier than this may be no pattern


def in_order(table: Table, sort: bool) -> tuple[Table, Bools, Floats | None]:
    """The table, whether each row is its episode's last, and each row's step or time if known."""
    episode = _episodes(table)
    times = _times(table, sort)
    if sort:
        order = np.lexsort((episode,) if times is None else (times, episode))
        table = replace(table, frame=table.frame.iloc[order])
        episode = episode[order]
        times = None if times is None else times[order]

    is_last = np.append(episode[1:] != episode[:-1], True)
    heads = np.append(0, np.flatnonzero(is_last[:-1]) + 1)
    _, first_visits = np.unique(episode[heads], return_index=True)
    if len(first_visits) < len(heads):
        row = np.delete(heads, first_visits)[0]
        earlier = np.flatnonzero(episode[:row] == episode[row])[-1]
        raise ModelError(
            f"The rows are out of order: the episode that broke off after {table.where(earlier)} "
            f"resumes on {table.where(row)}",
            *_SORTING,
            ". If these are two episodes, number them apart.",
        )
    return table, is_last, times


def gaps_in_time(table: Table, times: Floats | None, goes_on: Bools, skip_missing: bool) -> Bools:
    """The rows after which a step is missing. `goes_on` marks those that the next row follows."""
    gaps = np.zeros(len(table), dtype=bool)
    if times is None or not goes_on.any():
        return gaps
    name = table.header.name_of("step") or "step"
    waits = np.diff(times, append=times[-1])
    shortest = waits.min(where=goes_on & (waits > 0), initial=np.inf)
    counts_steps = (times % 1 == 0).all() and (shortest == 1 or "step" in key_of(name))
    otherwise = ("; if it does not number the steps, pass ", Option("columns", {name: None}), ".")

    row = first(goes_on & (waits < 0))
    if row is not None:
        raise ModelError(
            f"The rows are out of order: the {name} on {table.where(row + 1)} is earlier than on "
            f"{table.where(row)}",
            *_SORTING,
            ". If a new episode begins there, say so in a column `episode`",
            *otherwise,
        )
    is_unchecked = "episode" not in table and "next_state" not in table
    if is_unchecked and np.median(waits[goes_on]) == 0:
        row = int(np.argmax(goes_on & (waits == 0)))
        raise ModelError(
            f"Most rows share their {name} with the row before, as on {table.where(row + 1)}. If "
            f"the log follows several units, map their column to episode, as in ",
            Option("columns", {"unit": "episode"}),
            ", and pass ",
            Option("sort", True),
            *otherwise,
        )
    if not counts_steps:
        row = first(goes_on & (waits > _LONG_WAIT * np.median(waits[goes_on])))
        if row is not None and shortest < np.inf:
            warn(
                f"The {name} jumps by more than usual on {table.where(row + 1)}, so there may be a "
                f"gap. Every row still counts as one step after the last. If that is right, pass ",
                Option("columns", {name: None}),
                ".",
            )
        return gaps

    row = first(goes_on & (waits == 0))
    if row is not None:
        raise ModelError(
            f"The {name} on {table.where(row + 1)} repeats that of the row before. Remove one of "
            f"the rows, or tell their episodes apart in a column `episode`",
            *otherwise,
        )
    gaps = goes_on & (waits > 1)
    row = first(gaps)
    if row is not None and not skip_missing:
        raise ModelError(
            f"There is a gap in an episode: the {name} jumps from {times[row]:.0f} to "
            f"{times[row + 1]:.0f} on {table.where(row + 1)}. Add the missing rows",
            *CUTTING,
            *otherwise,
        )
    return gaps


def warn_of_doubtful_endings(
    table: Table, state: Ints, action: Ints, is_last: Bools, ended: Bools
) -> None:
    """The rows marked `ended` were only taken to end. Warn if they look merely cut short."""
    if np.count_nonzero(ended) < _ENOUGH_EPISODES or is_last.all():
        return
    lengths = np.diff(np.flatnonzero(is_last), prepend=-1)
    if lengths.min() == lengths.max():
        sign = f"Every episode has {lengths[0]:,} steps"
    elif _fall_evenly(state, action, ended):
        sign = "Episodes stop after every kind of step alike"
    else:
        return
    warn(
        f"{sign}, and each was taken to end with its last, as on "
        f"{table.where(int(ended.argmax()))}, with nothing more to pay. If it is only the record "
        f"that stops, pass ",
        Option("cut_short", True),
        "; if they do end, ",
        Option("cut_short", False),
        ".",
    )


def _fall_evenly(state: Ints, action: Ints, ended: Bools) -> bool:
    """Pearson's test of whether an ending is as likely after one pair as after another."""
    import pandas as pd
    from scipy.special import chdtrc

    pair, _ = pd.factorize(state.astype(np.int64) * (int(action.max()) + 2) + action)
    share = ended.mean()
    expected = share * np.bincount(pair)
    surprise = (np.bincount(pair, ended) - expected) ** 2 / (expected * (1 - share))
    return len(expected) == 1 or bool(chdtrc(len(expected) - 1, surprise.sum()) > _BY_CHANCE)


def _episodes(table: Table) -> Ints:
    if "episode" not in table:
        return np.zeros(len(table), dtype=np.int8)
    _, (episode,) = shared_labels(table, "episode", label_cells(table, "episode"))
    return episode


def _times(table: Table, needed: bool) -> Floats | None:
    """Each row's step, or its date in days. None if the column has neither."""
    if "step" not in table:
        return None
    column = table.frame["step"]
    if column.dtype.kind in "iuf" or (column.dtype.kind != "M" and are_counts(column)):
        return number_cells(table, ["step"])["step"]

    dates = as_dates(column)
    times: Floats = (dates - dates.min()).to_numpy() / np.timedelta64(1, "D")
    row = first(np.isnan(times))
    if row is None:
        return times
    name = table.header.name_of("step")
    problem = f"The {name} on {table.where(row)} is neither a number nor a date such as 2024-01-31"
    if needed:
        raise ModelError(f"{problem}, so the rows cannot be sorted. Write it as one.")
    warn(f"{problem}, so the rows are taken in the order in which they stand.")
    return None
