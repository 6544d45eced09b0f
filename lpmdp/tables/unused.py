"""The columns that were given no role. One that may hold an unfilled role is refused."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, Option
from lpmdp._base.tolerances import SIX_DIGITS
from lpmdp.model.labels import Labels
from lpmdp.tables.cells import BLANK, as_flag, distinct_cells
from lpmdp.tables.labels import matched_rows
from lpmdp.tables.table import Header, Table
from lpmdp.tables.times import clock_of, look_like_dates, names_a_time

# Words in a column's name that say what it holds.
_WORDS = {
    "note": "note comment remark description memo reason operator technician engineer inspector "
    "mechanic analyst author clerk doctor nurse staff crew who by shift weekday season",
    "episode": "id unit machine asset device vehicle bus truck car pump patient subject customer "
    "client user account site store run trial game session case env environment worker agent "
    "seed rollout serial sheet ep traj",
    "ends": "end ended ending done terminal terminated term final finished over dead died death "
    "absorbing absorbed exit exited stop stopped last",
    "truncated": "truncated trunc timeout limit cut censored reset",
    "start": "first start begin new",
    "next_state": "next to after new result resulting successor following destination",
    "count": "count n frequency freq weight repeat repetition occurrence sample times",
}
_STOPS = re.compile(
    "terminated|terminal|done|ended|died|dead|death|censored|truncated", re.IGNORECASE
)
_MOSTLY = 0.8
_ENOUGH_FALLS = 2


def says(name: str | int, meaning: str) -> bool:
    """Whether a word of a column's name, such as machine in MachineNo, has this meaning."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))}
    words |= {word.removesuffix("s") for word in words}
    return not words.isdisjoint(_WORDS[meaning].split())


def without_notes(table: Table) -> Table:
    names = table.header.names
    return replace(table, unused=[p for p in table.unused if not says(names[p], "note")])


def without_times(table: Table) -> Table:
    names = table.header.names
    return replace(table, unused=[p for p in table.unused if not names_a_time(names[p])])


def may_hold_a_role(header: Header, position: int) -> bool:
    """Whether an unused column of a log of steps is worth reading, to judge by its first cells."""
    name = header.names[position]
    if names_a_time(name):
        return True
    roles = set(header.roles.values())
    cells = header.sample_of(position)
    given = (row[position] for row in header.sample if len(row) > position)
    if not all(isinstance(cell, Hashable) for cell in given):
        return False
    if roles.isdisjoint({"step", "next_state"}) and _may_run_backwards(name, cells):
        return True
    if says(name, "note"):
        return False
    if says(name, "next_state") or any(map(_STOPS.fullmatch, cells)):
        return True
    if "episode" in roles and roles & {"step", "next_state"}:  # only how episodes stop is open
        return None not in map(as_flag, cells)
    if all(re.fullmatch(r"-?\d+([.,]0*(e\+\d+)?)?", cell) for cell in cells):
        return True
    may_name_units = len(set(cells)) < len(cells) or says(name, "episode")
    return may_name_units or as_flag(cells[0]) is not None or look_like_dates(cells)


def refuse_repeats(table: Table) -> None:
    """A column that counts how often each row happened would weigh the rows."""
    for position, name in table.unused_columns().items():
        cells = table.header.sample_of(position)
        are_whole = all(re.fullmatch(r"\d+(\.0+)?", cell) for cell in cells)
        if says(name, "count") and are_whole and not all(map(as_flag, cells)):
            raise ModelError(
                f"The column {name!r} of {table.header.source} may say how often each row "
                f"happened, but every row would count once. Give each measurement a row of its own",
                *or_set_aside(name),
            )


def refuse_missed_actions(table: Table) -> None:
    """A table with no column of actions is a Markov chain, unless another column may be that."""
    for name in without_times(without_notes(table)).unused_columns().values():
        if not says(name, "episode"):
            raise ModelError(
                table.header.lacks("action"),
                " If there is only one action, pass ",
                Option("columns", {name: None}),
                ".",
            )


def refuse_named_endings(table: Table) -> None:
    """Refuse a model's column of flags whose name speaks of endings."""
    for position, name in table.unused_columns().items():
        flags = set(map(as_flag, table.header.sample_of(position)))
        if says(name, "ends") and None not in flags:
            sign = "may mark the outcomes that end an episode"
            raise _suspected(name, sign, *_mapping(name, "ends"))


def refuse_missed_endings(table: Table, states: Labels, is_last: Bools, goes_on: Bools) -> None:
    """Refuse what may say how episodes stop: by its name, its words, or being on last rows only."""
    for role, name, top in _spare_columns(table):
        are_flags = None not in map(as_flag, top)
        if not are_flags and ("ends" in table or not any(map(_STOPS.fullmatch, top))):
            continue
        codes, cells = distinct_cells(table, role)
        is_true = as_flag if are_flags else lambda cell: _STOPS.fullmatch(str(cell).strip())
        marks = [bool(is_true(cell)) and (are_flags or states.find(cell) is None) for cell in cells]
        marked = np.array([*marks, False])[codes]
        if not marked.any():
            continue
        sign = f"may mark where episodes stop, as on {table.where(int(marked.argmax()))}"
        if not are_flags:
            raise _suspected(name, sign, "add a column `ends`, of true and false")
        if says(name, "start") and (marked[1:] & goes_on[:-1]).any():
            sign = "may mark where episodes begin"
            raise _suspected(name, sign, "number them in a column `episode`")
        says_ends, says_cut = says(name, "ends"), says(name, "truncated")
        is_at_ends = "episode" in table and not (is_last.all() or (marked & ~is_last).any())
        if "ends" not in table and (says_ends or is_at_ends) and not says_cut:
            raise _suspected(name, sign, *_mapping(name, "ends"))
        is_news = "ends" not in table or (marked & goes_on).any()
        if "truncated" not in table and (says_ends or says_cut) and is_news:
            raise _suspected(name, sign, *_mapping(name, "truncated"))


def refuse_missed_next_states(table: Table, states: Labels, state: Ints, goes_on: Bools) -> None:
    """Refuse a column of states whose name looks ahead, where the following rows differ from it."""
    for role, name, _ in _spare_columns(table):
        if says(name, "next_state"):
            codes, cells = distinct_cells(table, role)
            after = matched_rows(states, codes, cells)
            row = first(goes_on & (after != np.roll(state, -1)) & (codes != BLANK))
            if row is not None and np.mean(after != BLANK) > 0.5:
                place = table.where(row)
                sign = f"may give the next state, and on {place} it is not the next row's"
                raise _suspected(name, sign, *_mapping(name, "next_state"))


def refuse_missed_order(table: Table, goes_on: Bools, dayfirst: bool | None) -> None:
    """Refuse dates that go backwards, and counts that would be in step in another order."""
    run: Ints = np.cumsum(~goes_on) - ~goes_on
    for role, name, top in _spare_columns(table):
        is_dated = look_like_dates(top)
        if not is_dated and not _counts_down(name):
            _refuse_falling_labels(table, role, name, goes_on)
        if not is_dated and (table.frame[role].dtype.kind not in "iufO" or _counts_down(name)):
            continue
        clock = clock_of(table, role, dayfirst)
        times = np.unwrap(clock.times, period=clock.cycle) if clock.cycle else clock.times
        row = first((np.diff(times) < 0) & goes_on[:-1]) if clock.is_readable else None
        if row is None:
            continue
        waits = np.diff(times[np.lexsort((times, run))])[goes_on[:-1]]
        is_count = len(waits) > 1 and (waits > 0).all() and (waits == waits.min()).mean() > _MOSTLY
        if is_dated or is_count:
            raise _backwards(table, name, row)


def _backwards(table: Table, name: str | int, row: int) -> ModelError:
    sign = f"goes backwards on {table.where(row + 1)}, and may give the order of the rows"
    return _suspected(name, sign, *_mapping(name, "step", sort=True))


def _ranks(cells: list[Any]) -> Floats | None:
    """The order of the numbers within texts of one shape, such as FY24 or 2023/24."""
    texts = [str(cell).strip().casefold() for cell in cells]
    shapes = {re.sub(r"\d+", "0", text) for text in texts}
    if len(shapes) != 1 or "0" not in min(shapes) or re.fullmatch(r"[-+0.,e]+", min(shapes)):
        return None
    numbers = [tuple(map(float, re.findall(r"\d+", text))) for text in texts]
    return np.unique(numbers, axis=0, return_inverse=True)[1].ravel().astype(float)


def _may_run_backwards(name: str, top: list[str]) -> bool:
    ranks = _ranks(top)
    return ranks is not None and (_is_season(name) or np.sign(np.diff(ranks)).sum() < 0)


def _is_season(name: str | int) -> bool:
    return "season" in str(name).casefold()


def _refuse_falling_labels(table: Table, role: str, name: str | int, goes_on: Bools) -> None:
    """Numbered periods fall steadily in a log that has its newest row first."""
    if table.frame[role].dtype.kind in "iuf":
        return
    codes, cells = distinct_cells(table, role)
    ranks = _ranks(cells) if _ranks(cells[:2]) is not None else None
    if ranks is None:
        return
    changes = np.diff(np.append(ranks, np.nan)[codes]) * goes_on[:-1]
    falls, rises = np.count_nonzero(changes < 0), np.count_nonzero(changes > 0)
    # Among names, such as those of two crews, one fall may be chance.
    if falls >= (1 if _is_season(name) else _ENOUGH_FALLS) and falls > _MOSTLY * (falls + rises):
        raise _backwards(table, name, int(np.argmax(changes < 0)))


def _counts_down(name: str | int) -> bool:
    return re.search(r"left|remain|to.?go|until", str(name), re.IGNORECASE) is not None


def refuse_missed_episodes(
    table: Table, state: Ints, pair: Ints, goes_on: Bools, joins: Bools | None
) -> None:
    """Refuse a column that may tell units apart, where one row would lead to another unit's.

    `joins` says which rows give the following row's state as their next, if the log gives any.
    """
    for role, name, top in _spare_columns(table):
        unit, cells = distinct_cells(table, role)
        changes = np.append(unit[1:] != unit[:-1], False)
        crossings = changes & goes_on
        is_time = names_a_time(str(name)) or look_like_dates(top)
        if not crossings.any() or len(cells) == len(table) or is_time or says(name, "note"):
            continue
        in_blocks = np.count_nonzero(changes) == len(cells) - 1
        if joins is not None and joins[crossings].all():
            is_suspect = says(name, "episode") and in_blocks
        elif says(name, "episode"):
            is_suspect = True
        elif (unit < 0).any() or 2 * len(cells) > len(table):
            is_suspect = False
        else:
            is_text = not all(re.fullmatch(r"[-+\d.,eE]+", str(cell)) for cell in cells)
            # Text that follows from the pair is only another name for the state or the action.
            is_own = is_text and _surprise(pair, unit) > SIX_DIGITS
            is_patterned = in_blocks or _take_turns(unit)
            is_suspect = is_patterned or (is_own and _foretells(unit, pair, state))
        if is_suspect:
            if joins is None and "step" not in table and not says(name, "episode"):
                _refuse_falling_labels(table, role, name, goes_on)  # the likelier reading
            row = int(crossings.argmax())
            sign = f"changes on {table.where(row + 1)}, and may tell several units apart"
            raise _suspected(name, sign, *_mapping(name, "episode", sort=not in_blocks))


def _take_turns(unit: Ints) -> bool:
    """Whether most rows come as many rows after their unit's last as the row before did."""
    order = np.argsort(unit, kind="stable")
    waits = np.zeros(len(unit), dtype=np.int64)
    waits[order[1:]] = np.where(np.diff(unit[order]) == 0, np.diff(order), 0)
    waits = waits[waits > 0]
    return bool(((waits[1:] == waits[:-1]) & (waits[1:] > 1)).mean() >= _MOSTLY)


def _foretells(unit: Ints, pair: Ints, state: Ints) -> bool:
    """Whether a state follows better from its unit's last row than from the row before."""
    order = np.argsort(unit, kind="stable")
    same = np.diff(unit[order]) == 0
    earlier, later = order[:-1][same], order[1:][same]
    gain = _surprise(pair[later - 1], state[later]) - _surprise(pair[earlier], state[later])
    return gain > SIX_DIGITS


def _surprise(given: Ints, outcome: Ints) -> float:
    """The conditional entropy of the outcomes, times their number."""
    both = given * (int(outcome.max()) + 2) + outcome + 1
    counts = [np.unique(keys, return_counts=True)[1] for keys in (given, both)]
    return float(counts[0] @ np.log(counts[0]) - counts[1] @ np.log(counts[1]))


def _spare_columns(table: Table) -> Iterator[tuple[str, str | int, list[str]]]:
    """The role, name and first cells of each unused column that was read."""
    header = table.header
    for position, name in table.unused_columns().items():
        if position in header.roles:
            yield header.roles[position], name, header.sample_of(position)


def _suspected(name: str | int, sign: str, *mend: object) -> ModelError:
    return ModelError(
        f"The column {name!r} has no role, but {sign}. If so, ", *mend, *or_set_aside(name)
    )


def _mapping(name: str | int, role: str, sort: bool = False) -> tuple[object, ...]:
    return "pass ", Option("columns", {name: role}), *((" and ", Option("sort", True)) * sort)


def or_set_aside(name: str | int) -> tuple[object, ...]:
    return ". If it plays no part, pass ", Option("columns", {name: None}), "."
