"""What a user tells a study, as numbers or as a table, and which of it is news."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, Option
from lpmdp._base.tolerances import SPREADSHEET_DIGITS
from lpmdp.data.observations import LARGEST_VALUE, as_values, by_period, out_of_range
from lpmdp.inference.trend import find_trend
from lpmdp.model.inputs import is_frame, is_series
from lpmdp.model.mdp import MDP, signed
from lpmdp.model.terminal import as_label_list
from lpmdp.study.course import PENDING, TOLD, Trials
from lpmdp.study.journal import UNASKED, Event
from lpmdp.tables.cells import BLANK, number_cells
from lpmdp.tables.logs import check_unused, pairs_of, require_values
from lpmdp.tables.sources import open_table
from lpmdp.tables.table import Columns, Schema, Sheets
from lpmdp.tables.times import Clock, may_date, possible_dates


class Answers(NamedTuple):
    """Rows as they were given. A blank is NaN or, for a pair, `BLANK`."""

    trials: Floats
    pairs: Ints
    values: Floats
    where: Callable[[int], str]
    file: str = ""
    dates: Sequence[Clock] = ()


def from_numbers(numbers: Any, values: Any, sense: str) -> Answers:
    trials = trial_numbers(numbers)
    if is_series(values):
        _check_order(numbers, trials, values.index)
    given = _finite(sense, values)
    if len(given) != len(trials):
        raise ModelError(
            f"There are {len(trials):,} trials and {len(given):,} values; give one for each."
        )
    return Answers(trials, np.full(len(trials), BLANK), given, _entry)


def trial_numbers(numbers: Any) -> Floats:
    if is_frame(numbers) and "trial" in numbers:
        numbers = numbers["trial"]
    if hasattr(numbers, "dtype") and numbers.dtype.kind == "b":
        raise ModelError("Give the trials by their numbers, not as true and false.")
    return _finite("trial", numbers)


def _entry(row: int) -> str:
    return f"row {row}"


def _finite(name: str, given: Any) -> Floats:
    """One number or a flat list of them. What is no number is named with its place."""
    if isinstance(given, Mapping) or getattr(given, "ndim", 0) > 1:
        raise ModelError(f"Give the {name}s as a flat list of numbers.")
    if not hasattr(given, "dtype"):
        given = as_label_list(given)

    def number(entry: Any) -> float:
        try:
            return float(as_values(name, entry).item())
        except ValueError:
            return math.nan

    try:
        numbers = np.atleast_1d(as_values(name, given))
    except ModelError:
        numbers = np.array([*map(number, given)])
    if numbers.ndim != 1:
        raise ModelError(f"Give the {name}s as a flat list of numbers.")
    row = first(~np.isfinite(numbers))
    if row is not None:
        entry = [*given][row] if np.iterable(given) else given
        raise ModelError(
            f"The {name} on {_entry(row)} is {entry!s:.80}, which is no finite number. Correct it, "
            f"or leave that row out; a trial stays pending until it is told or cancelled."
        )
    return numbers


def _check_order(numbers: Any, trials: Floats, index: Any) -> None:
    """Values whose labels name the same trials in another order can be matched in two ways."""
    candidates = [numbers.index, trials] if is_series(numbers) or is_frame(numbers) else [trials]
    labels = index.tolist()
    orders = [candidate.tolist() for candidate in candidates]
    if labels not in orders and any(set(order) == set(labels) for order in orders):
        raise ModelError(
            "The values are a Series whose labels are in another order than the trials. To match "
            "them by position, give values.to_numpy(); by label, give a frame with both columns."
        )


def from_table(
    source: Any, mdp: MDP, columns: Columns, sheet: Sheets, encoding: str, decimal: str | None
) -> Answers:
    if not is_frame(source) and not isinstance(source, str | os.PathLike):
        raise ModelError(
            f"Give tell(numbers, values), or one frame or file with the columns trial and "
            f"{mdp.sense}; this is a {type(source).__name__} alone."
        )
    roles = ("trial", "state", "action")
    parts = mdp.space.state_labels.parts
    fields = tuple("state_trial" if part == "trial" else part for part in parts)  # as `ask` has it
    optional = ("cost", "reward", "step")
    schema = Schema(roles, optional, columns, required=(), fields=fields, looks_at=may_date)
    table = open_table(source, schema, sheet, encoding, decimal)
    require_values(table, mdp.sense)
    if "state" not in table:
        table.require("trial")
    check_unused(table, mdp.sense)
    numbers = number_cells(table, ["trial", mdp.sense], may_be_blank=True)
    trials = numbers.get("trial", np.full(len(table), np.nan))
    values = numbers[mdp.sense]

    pairs = np.full(len(table), BLANK)
    if "state" in table and ("action" in table or "trial" not in table or len(mdp.actions) == 1):
        pairs = pairs_of(table, mdp.space, may_be_blank=True)
    row = first(np.isnan(trials) & (pairs == BLANK) & ~np.isnan(values))
    if row is not None:
        raise ModelError(
            f"The {mdp.sense} on {table.where(row)} has no trial, and no state and action. Fill "
            f"them in, or remove the row if it holds a total or a note."
        )
    file = "" if is_frame(source) else os.fspath(Path(source).expanduser().resolve())
    return Answers(trials, pairs, values, table.where, file, list(possible_dates(table)))


def tell_event(answers: Answers, mdp: MDP, trials: Trials, past: Sequence[Event]) -> Event:
    """The answers that are new. If any row is wrong, all are refused."""
    numbers = _known(answers.trials, trials, answers.where)
    is_asked = numbers != UNASKED
    costs = signed(mdp, answers.values)
    row = first(np.abs(costs) > LARGEST_VALUE)
    if row is not None:
        raise ModelError(f"On {answers.where(row)}: ", out_of_range(abs(costs[row])))

    pairs = answers.pairs.copy()
    pairs[is_asked] = trials.pairs[numbers[is_asked]]
    row = first((answers.pairs != BLANK) & (answers.pairs != pairs))
    if row is not None:
        names = [mdp.space.name_pairs([int(some[row])]) for some in (pairs, answers.pairs)]
        raise ModelError(
            f"Trial {numbers[row]} is of {names[0]}, but {answers.where(row)} has {names[1]}. "
            f"See that the table is this study's. If that pair was measured instead, leave the "
            f"trial blank."
        )

    has_value = ~np.isnan(costs)
    is_new = np.zeros(len(costs), dtype=bool)
    is_new[_first_told(np.flatnonzero(has_value & is_asked), numbers, answers, mdp, trials)] = True
    unasked = np.flatnonzero(has_value & ~is_asked)
    row = first(mdp.without_costs().dynamics.overrules(pairs[unasked], costs[unasked]))
    if row is not None:
        raise ModelError(
            f"The state on {answers.where(unasked[row])} is terminal, so the model says what it is "
            f"worth. Put that {mdp.sense} on the action that leads there, or remove the row."
        )

    origin = _origin(numbers[is_asked], answers.file) if len(unasked) else ""
    earlier = [event for event in past if event.origin == origin] if origin else []
    if is_asked.any():
        is_new[unasked] = ~_are_repeats(pairs[unasked], costs[unasked], earlier)
    else:
        _refuse_repeated_file(pairs[unasked], costs[unasked], earlier, answers.file)
        is_new[unasked] = True
    for clock in answers.dates:
        _refuse_trend(mdp, clock.name, pairs[is_new], clock.times[is_new], costs[is_new])
    return Event("tell", numbers[is_new], pairs[is_new], costs[is_new], origin)


def _refuse_trend(mdp: MDP, column: str, pairs: Ints, times: Floats, costs: Floats) -> None:
    """A study takes one tell as one moment, and would put a trend down to the actions."""
    known = np.isfinite(times)
    if len(np.unique(times[known])) < 2:
        return
    trend = find_trend(by_period(pairs[known], times[known], costs[known]))
    if trend.moves:
        raise ModelError(
            f"{trend.words(mdp.sense)}, but a study takes all the rows of one tell as of one "
            f"moment. Begin with the log, as in Study(mdp, observations=read_observations(...)), "
            f"or tell one period at a time. If the column {column!r} plays no part, pass ",
            Option("columns", {column: None}),
            ".",
        )


def cancel_event(given: Floats, trials: Trials) -> Event:
    numbers = _known(given, trials, _entry)
    status = trials.status[numbers]
    row = first(status == TOLD)
    if row is not None:
        raise ModelError(
            f"Trial {numbers[row]} has been told, and its value stays. Cancel only trials that "
            f"are in study.pending."
        )
    numbers = np.unique(numbers[status == PENDING])
    return Event("cancel", numbers, trials.pairs[numbers])


def _known(given: Floats, trials: Trials, where: Callable[[int], str]) -> Ints:
    is_blank = np.isnan(given)
    row = first(~is_blank & ((given < 0) | (given >= trials.count) | (given % 1 != 0)))
    if row is not None:
        issued = f"are 0 to {trials.count - 1}" if trials.count else "have yet to be asked for"
        raise ModelError(
            f"There is no trial {given[row]:.15g} ({where(row)}); this study's trials {issued}. "
            f"For a measurement that nobody asked for, give a table with its state and action."
        )
    return np.where(is_blank, UNASKED, given).astype(np.int64)


def _first_told(rows: Ints, numbers: Ints, answers: Answers, mdp: MDP, trials: Trials) -> Ints:
    """Those of these rows that are the first to give their trial a value. The rest must agree."""
    values = answers.values[rows]
    told = signed(mdp, trials.costs[numbers[rows]])
    _, firsts, inverse = np.unique(numbers[rows], return_index=True, return_inverse=True)
    before = np.where(np.isnan(told), values[firsts][inverse], told)
    clash = first(~np.isclose(values, before, rtol=SPREADSHEET_DIGITS, atol=0))
    if clash is not None:
        other = "was told"
        if np.isnan(told[clash]):
            other = f"is on {answers.where(rows[firsts[inverse[clash]]])}"
        raise ModelError(
            f"Trial {numbers[rows[clash]]} has {values[clash]:.15g} on "
            f"{answers.where(rows[clash])}, but {before[clash]:.15g} {other} already. A trial has "
            f"one value. For a second measurement, give its state and action with no trial."
        )
    return rows[firsts[np.isnan(told[firsts])]]


# An unasked measurement has no number to show that it was told before. So its table is known by
# its first trial, which lasts while a sheet is filled in day by day, or else by its file.


def _origin(numbers: Ints, file: str) -> str:
    if len(numbers):
        return f"trial {numbers.min()}"
    return file and f"file {hashlib.sha256(os.fsencode(file)).hexdigest()[:16]}"


def _marks(pairs: Ints, costs: Floats) -> list[tuple[int, str]]:
    return [(pair, f"{cost:.14g}") for pair, cost in zip(pairs.tolist(), costs, strict=True)]


def _are_repeats(pairs: Ints, costs: Floats, earlier: list[Event]) -> Bools:
    told: Counter[tuple[int, str]] = Counter()
    for event in earlier:
        is_unasked = event.trials == UNASKED
        told.update(_marks(event.pairs[is_unasked], event.costs[is_unasked]))
    repeats = np.zeros(len(pairs), dtype=bool)
    for row, mark in enumerate(_marks(pairs, costs) if told else ()):
        repeats[row] = told[mark] > 0
        told[mark] -= 1
    return repeats


def _refuse_repeated_file(pairs: Ints, costs: Floats, earlier: list[Event], file: str) -> None:
    for event in earlier:
        if _are_repeats(pairs, costs, [event]).sum() == len(event.pairs):
            raise ModelError(
                f"{len(event.pairs):,} of the rows of {Path(file).name} were told before, from "
                f"the same file, and would count twice. Remove them or, if they are new "
                f"measurements with the same values, save the file under another name."
            )
