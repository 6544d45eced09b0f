"""A log's rows as episodes: their order, and their gaps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, Option
from lpmdp.model.labels import Labels
from lpmdp.model.space import pair_keys
from lpmdp.tables.cells import BLANK
from lpmdp.tables.labels import labels_of, refuse_blank, refuse_lookalikes
from lpmdp.tables.table import Table, key_of
from lpmdp.tables.times import Clock, unreadable

CUTTING = (", or cut the episode there with ", Option("skip_missing", True))
_SORTING = (". Put the rows in order, or pass ", Option("sort", True))
_ABOUT_EQUAL = 0.15  # so that months of 28 to 31 days are all the usual wait
_LONG_WAIT = 1.5  # times the usual one


@dataclass
class Rows:
    """What is known of each row, as the reading goes on."""

    table: Table
    states: Labels
    actions: Labels
    state: Ints
    action: Ints  # BLANK in a row that only gives the state in which an episode stopped
    after: Ints  # BLANK while unknown
    values: Floats
    terminated: Bools
    truncated: Bools
    is_last: Bools  # of its episode
    clock: Floats | None  # the times that order the rows
    times: Floats | None  # and those that date them

    @property
    def goes_on(self) -> Bools:
        """Whether the next row takes up where this one leaves off."""
        return ~(self.is_last | self.terminated | self.truncated)

    @property
    def pair(self) -> Ints:
        return pair_keys(self.state, self.action, self.actions)

    def moves_to(self, after: Ints) -> Ints:
        """A number for each row's state, action and next state."""
        return self.pair * (len(self.states) + 1) + after

    def take(self, kept: Bools) -> "Rows":
        parts = vars(self).items()
        arrays: dict[str, Any] = {name: a[kept] for name, a in parts if isinstance(a, np.ndarray)}
        return replace(self, table=self.table.take(kept), **arrays)


def in_order(table: Table, clock: Clock | None, sort: bool) -> tuple[Any, Bools, Floats | None]:
    """The order in which to take the rows, and in it each episode's last row and the times."""
    episode: Ints = np.zeros(len(table), dtype=np.int32)
    if "episode" in table:
        labels, (episode,) = labels_of(table, "episode")
        refuse_blank(table, "episode", episode == BLANK)
        refuse_lookalikes(table, labels, episode)
    times = None if clock is None else _usable_times(table, clock, episode, sort)
    order: Any = slice(None)
    if sort:
        order = np.lexsort((episode,) if times is None else (times, episode))
        episode = episode[order]
        times = None if times is None else times[order]
    is_last = np.append(episode[1:] != episode[:-1], True)

    if sort and clock and times is not None and "next_state" not in table:
        tie = first((np.diff(times) == 0) & ~is_last[:-1])
        if tie is not None and ((np.diff(order) < 0) & ~is_last[:-1]).any():
            raise ModelError(
                f"The {clock.name} is the same on {table.where(order[tie])} and on "
                f"{table.where(order[tie + 1])}, so it cannot put them in order. Tell their "
                f"episodes apart in a column `episode`, or number the steps in a column `step`."
            )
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
    return order, is_last, times


def _usable_times(table: Table, clock: Clock, episode: Ints, sort: bool) -> Floats | None:
    """The clock's times, or None where the rows are known to be in order without them."""
    problem = unreadable(table, clock)
    if problem is None and clock.cycle:
        order = np.argsort(episode, kind="stable")
        turns = np.diff(clock.times[order]) % clock.cycle / clock.cycle
        place = first((turns > 0.5) & (np.diff(episode[order]) == 0))
        if place is None:
            return None
        problem = f"The {clock.name} on {table.where(order[place + 1])} may have gone backwards"
    blank = first(np.isnan(clock.times)) if sort else None
    if problem is None and blank is not None:
        problem = f"The {clock.name} on {table.where(blank)} is blank"
    if problem is None:
        return clock.times
    if "next_state" in table and not sort:  # which checks the order too
        return None
    raise ModelError(
        f"{problem}, so the order of the rows is unknown. Write a count, or a date such as "
        f"2024-01-31. If each episode's rows stand in order, pass ",
        Option("columns", {clock.name: None}),
        ".",
    )


def gaps_in_time(rows: Rows, clock: Clock | None, skip_missing: bool) -> Bools:
    """The rows after which a step is missing."""
    table, times = rows.table, rows.clock
    gaps = np.zeros(len(table), dtype=bool)
    if times is None or clock is None:
        return gaps
    name = clock.name
    waits = np.diff(times, append=times[-1])
    goes_on = rows.goes_on & ~np.isnan(waits)
    if not goes_on.any():
        return gaps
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

    if clock.kind == "date" and (waits == 3).any():
        waits = _in_working_days(times, waits)
    shortest = waits.min(where=goes_on & (waits > 0), initial=np.inf)
    is_whole = not (times % 1 > 0).any() and key_of(name) != "year"
    if is_whole and (shortest == 1 or "step" in key_of(name)):
        row = first(goes_on & (waits == 0))
        if row is not None:
            raise ModelError(
                f"The {name} on {table.where(row + 1)} repeats that of the row before. Remove one "
                f"of the rows, or tell their episodes apart in a column `episode`",
                *otherwise,
            )
        gaps = goes_on & (waits > 1)
    elif "next_state" not in table:  # which would show a missing row by itself
        usual = np.quantile(waits[goes_on], 0.5, method="lower")
        is_even = np.mean(np.abs(waits[goes_on] - usual) < _ABOUT_EQUAL * usual) > 0.5
        gaps = goes_on & (waits > _LONG_WAIT * usual) & is_even

    row = first(gaps)
    if row is not None and not skip_missing:
        ends = times[row : row + 2]
        is_dated = clock.kind == "date"
        shown = ends.astype("datetime64[D]") if is_dated else [f"{time:.10g}" for time in ends]
        raise ModelError(
            f"There is a gap in an episode: the {name} jumps from {shown[0]} to {shown[1]} on "
            f"{table.where(row + 1)}. Add the missing rows",
            *CUTTING,
            *otherwise,
        )
    return gaps


def _in_working_days(times: Floats, waits: Floats) -> Floats:
    """In a log that has no Saturday or Sunday, Monday comes a day after Friday."""
    weeks, weekday = np.divmod(times + 3, 7)  # 1970 began on a Thursday
    return waits if (weekday >= 5).any() else waits - 2 * np.diff(weeks, append=weeks[-1])
