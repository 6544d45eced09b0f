"""A log's rows as episodes: their order, their gaps, and how each one stops."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, Option
from lpmdp.model.labels import Labels
from lpmdp.tables.cells import BLANK
from lpmdp.tables.labels import labels_of, refuse_blank, refuse_lookalikes
from lpmdp.tables.table import Table, key_of
from lpmdp.tables.times import Clock, unreadable

CUTTING = (", or cut the episode there with ", Option("skip_missing", True))
_SORTING = (". Put the rows in order, or pass ", Option("sort", True))
_ABOUT_EQUAL = 0.15  # so that months of 28 to 31 days are all the usual wait
_LONG_WAIT = 1.5  # times the usual one
_ENOUGH_EPISODES = 5  # for their one length to be no accident
_ENOUGH_ROWS = 15  # and the same for the steps in fewer, longer ones
_ODD_ENDING = 3  # so many endings were due after a kind of step that had had none
_BY_CHANCE = 0.001  # a pattern of endings that is likelier than this may be no pattern
_MISSED_STOPS = 6  # none of so many that were due happens by chance once in 400 times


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
        return self.state.astype(np.int64) * (len(self.actions) + 1) + self.action + 1

    def moves_to(self, after: Ints) -> Ints:
        """A number for each row's state, action and next state."""
        return self.pair * (len(self.states) + 1) + after

    def take(self, kept: Bools) -> "Rows":
        parts: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays: dict[str, Any] = {
            name: a[kept] for name, a in parts.items() if isinstance(a, np.ndarray)
        }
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
        shown = (
            ends.astype("datetime64[D]") if clock.kind == "date" else [f"{t:.10g}" for t in ends]
        )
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


def mark_time_limits(rows: Rows, cut_short: bool | None, ordered: bool) -> None:
    """Where `done` may stand for a time limit too, as in old Gym, tell the two apart."""
    done = rows.terminated
    if cut_short is False or not done.any():
        return
    # An ending belongs to the state that was reached or, if that is not given, to the last pair.
    is_given = bool((rows.after[done] != BLANK).all())
    kind = _numbered(rows.after if is_given else rows.pair)
    steps = np.bincount(kind)
    goes_on = np.bincount(kind, ~done if not ordered else rows.goes_on) > 0
    if ordered:
        age = _ages(rows)
        limit = age.max()
        at_limit = done & (age == limit)
        if limit == 1 or not at_limit.any() or (~done & (age == limit))[:-1].any():
            return
        sign = f"Episodes are marked as done after {limit:,} steps, and none is longer"
    else:
        at_limit = done
        goes_on[kind[np.isin(rows.after, rows.state)]] = True
        sign = "Steps are marked as done though others go on from where they led"

    earlier = np.bincount(kind, done & ~at_limit)
    doubtful = at_limit & goes_on[kind]
    kinds = kind[doubtful]
    # The longest episode had to end somehow, so the least likely ending is no evidence.
    chances = np.sort((np.bincount(kind, done) / steps)[kinds])[1:]
    are_certain = not (goes_on & (earlier > 0)).any()  # other endings never fail to happen
    is_odd = (earlier[kinds] == 0) & (steps[kinds] * earlier.sum() / len(done) >= _ODD_ENDING)
    is_limit = len(kinds) > 0 and (
        chances.prod() < _BY_CHANCE
        or is_odd.any()
        or (are_certain and (len(kinds) > 1 or (is_given and earlier.any())))
    )
    if is_limit and not cut_short:
        raise _stop_in_doubt(rows, doubtful, sign)
    has_other_stops = (rows.is_last & ~done)[:-1].any()  # to which cut_short can refer
    if not cut_short or (has_other_stops and not is_limit):
        return
    if is_limit or are_certain:
        cut = doubtful
        if ordered and (is_limit or not earlier.any()):  # also in states met only at the limit
            cut = cut | (at_limit & (earlier[kind] == 0))
        rows.terminated = done & ~cut
        rows.truncated |= cut
    else:
        name = rows.table.header.name_of("ends")
        raise ModelError(
            f"Every episode is marked as {name!r}, at no one length, so none is cut short. If the "
            f"mark only shows where each record stops, pass ",
            Option("columns", {name: "truncated"}),
            "; if the episodes end there, ",
            Option("cut_short", False),
            ".",
        )


def mark_endings(rows: Rows, closing: Bools, cut_short: bool | None) -> None:
    """Say of each episode's last step whether it ended, or was cut short."""
    table = rows.table
    unmarked = rows.is_last & ~(rows.terminated | rows.truncated)
    if "ends" not in table and "episode" in table and not cut_short:
        reached = np.where(closing, rows.state, rows.after)
        ended = unmarked if cut_short is False else unmarked & (reached == BLANK)
        if cut_short is None:
            _refuse_doubtful_stops(rows, closing, unmarked, reached)
            # Beside a column of time limits, the log's last row may be just where it stops.
            ended[-1] &= "truncated" not in table or _never_goes_on(rows)[-1]
        rows.terminated |= ended
        unmarked = unmarked & ~ended
    # The end of the log needs no mark, so one is added only to match the other episodes.
    unmarked[-1] &= "episode" in table and "truncated" not in table
    rows.truncated |= unmarked
    rows.terminated[np.flatnonzero(closing & rows.terminated) - 1] = True


def _refuse_doubtful_stops(rows: Rows, closing: Bools, unmarked: Bools, reached: Ints) -> None:
    """With no column of endings, a last state means cut short, and the lack of one an ending."""
    given = unmarked & (reached != BLANK)
    if given.any():
        is_left = np.isin(reached[given], rows.state[~closing])
        if not is_left.any() and np.array_equal(given, unmarked):
            raise _stop_in_doubt(rows, given, "Every episode stops in a state that no row leaves")
        if rows.truncated.any() and given[:-1].any() and "truncated" in rows.table:
            raise _stop_in_doubt(rows, given, "Some episodes stop without being truncated")
        return
    if "truncated" in rows.table or rows.is_last.all():
        return

    age = _ages(rows)
    lengths = age[unmarked]
    is_long = len(lengths) >= _ENOUGH_EPISODES or lengths.sum() >= _ENOUGH_ROWS
    if is_long and lengths.min() == lengths.max():
        raise _stop_in_doubt(rows, unmarked, f"Every episode has {lengths[0]:,} steps")
    pair = _numbered(rows.pair)
    stops = np.bincount(pair, unmarked)
    mostly_stop = np.bincount(pair, ~unmarked)[stops > 0].sum() < len(lengths)
    # That says nothing where long episodes each stop after a step that was never taken before.
    if mostly_stop and (2 * np.count_nonzero(stops) <= len(lengths) or lengths.mean() <= 2):
        return
    # A record stops whatever the step, while real endings spare some pairs. Compare each step with
    # those of its age, since a machine that has been followed for longer is also more worn.
    due = np.bincount(pair, (np.bincount(age, unmarked) / np.maximum(np.bincount(age), 1))[age])
    spared = np.exp(-due)  # the chance that a pair sees no stop, if records merely stop
    excess = due[stops == 0].sum() - due @ spared
    at_limit = unmarked & (age == lengths.max())
    if excess < max(_MISSED_STOPS, 4 * np.sqrt(due**2 @ (spared * (1 - spared)))):
        raise _stop_in_doubt(rows, unmarked, "No kind of step accounts for where episodes stop")
    if np.prod(np.sort((stops / np.bincount(pair))[pair[at_limit]])[1:]) < _BY_CHANCE:
        raise _stop_in_doubt(rows, at_limit, f"Many episodes stop at {lengths.max():,} steps")


def _stop_in_doubt(rows: Rows, stops: Bools, sign: str) -> ModelError:
    return ModelError(
        f"{sign}, as on {rows.table.where(int(stops.argmax()))}. If only the record stops there, "
        f"and more would have been paid, pass ",
        Option("cut_short", True),
        "; if they do end, ",
        Option("cut_short", False),
        ". If some do each, mark the endings in a column `ends`.",
    )


def _never_goes_on(rows: Rows) -> Bools:
    pair = rows.pair
    return ~np.isin(pair, pair[rows.goes_on])


def _ages(rows: Rows) -> Ints:
    """Each row's number in its episode, from 1."""
    numbers = np.arange(1, len(rows.state) + 1)
    before = np.maximum.accumulate(np.where(rows.goes_on, 0, numbers))
    ages: Ints = numbers - np.append(0, before[:-1])
    return ages


def _numbered(keys: Ints) -> Ints:
    import pandas as pd

    numbers: Ints = pd.factorize(keys)[0]
    return numbers
