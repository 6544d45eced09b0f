"""What a model's table means, long or wide: its rows as the outcomes of states and actions."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lpmdp._base.arrays import Bools, Floats, Ints, first
from lpmdp._base.errors import ModelError, Option, listing, nearest
from lpmdp.model.build import Setting, model_from_outcomes
from lpmdp.model.inputs import RESCALED, values_and_sense
from lpmdp.model.labels import Labels
from lpmdp.model.mdp import MDP
from lpmdp.model.terminal import TerminalLike, as_label_list, terminal_values
from lpmdp.tables.cells import (
    flag_cells,
    label_cells,
    lookalikes,
    matching,
    number_cells,
    shared_labels,
    slip_message,
    whole_numbers,
)
from lpmdp.tables.headers import SPARE, Columns, Schema
from lpmdp.tables.sheets import Table

# The ways to head the column of the state "good": to good, p_good, P(good), good (%) and so on.
_DRESSED = re.compile(
    r"(?:(?:p|pr|prob|probability)[ _(]+)?(?:(?:to|next)[ _]+|→ *)?(.+?)(?: ?\(%\)|\))?$",
    re.IGNORECASE | re.DOTALL,
)


def lengthened(table: Table, terminal: list[Any]) -> Table:
    """The same transitions with the columns next_state and probability. A blank cell is 0."""
    import pandas as pd

    header = table.header
    targets = _next_states(table, terminal)
    if not targets:
        raise header.lacks("next_state")
    ending = ["ends"] if "ends" in table and "ends" not in targets else []
    numeric = [role for p, role in header.roles.items() if header.holds_numbers(p)]
    others = [role for role in numeric if not role.startswith(SPARE)]
    # All numbers are read at once, since any of them may show which is the decimal mark.
    numbers = number_cells(table, [*targets, *ending, *others], may_be_blank=True)
    total = sum(np.nan_to_num(numbers[role]) for role in [*targets, *ending])
    resting = flag_cells(table, "state_is_terminal")
    spare = [p for p in table.unused if header.roles[p] not in targets]
    for role in _missed_states(table, spare, np.where(resting, 1.0, total)):
        targets[role] = header.name_of(role)
        numbers |= number_cells(table, [role], may_be_blank=True)

    roles = [*targets, *ending]
    chances = np.nan_to_num(np.column_stack([numbers[role] for role in roles]), copy=False)
    happens = chances != 0
    happens[:, 0] |= ~happens.any(axis=1)  # an empty row stays, to be refused for its sum
    row, column = np.nonzero(happens)

    kept = [role for role in table.frame if not role.startswith(SPARE) and role != "ends"]
    frame = table.frame[kept].assign(**{role: numbers[role] for role in others}).iloc[row]
    labels = pd.Index(list(targets.values()), dtype=object, tupleize_cols=False)
    codes = np.where(column < len(targets), column, -1)
    frame = frame.assign(
        next_state=pd.Categorical.from_codes(codes, labels),
        probability=chances[row, column],
        ends=codes < 0,
    )
    return replace(table, frame=frame, unused=[p for p in spare if header.roles[p] not in targets])


def _next_states(table: Table, terminal: list[Any]) -> dict[str, Any]:
    """The columns that are named after a state, and that state's label."""
    _, labels = label_cells(table, "state")
    labels += map(str, terminal) if table.from_file else terminal
    states = Labels("state", tuple(dict.fromkeys(labels)))

    # A state may well be named "done", which otherwise heads the chance of ending.
    roles = [role for role in table.frame if role.startswith(SPARE) or role == "ends"]
    names = [table.header.name_of(role) for role in roles]
    exact = matching(states, names)
    undressed = matching(states, [_DRESSED.sub(r"\1", name) for name in names])

    targets: dict[int, str] = {}
    for role, position, otherwise in zip(roles, exact, undressed, strict=True):
        position = otherwise if position is None else position
        if position is not None and targets.setdefault(position, role) != role:
            raise ModelError(
                f"{table.header.source} has two columns for the next state {states[position]!r}; "
                f"rename or remove one."
            )
    return {role: states[position] for position, role in targets.items()}


def _missed_states(table: Table, spare: list[int], total: Floats) -> list[str]:
    """The unused columns that hold just what some row lacks of 1.

    They are next states with no rows of their own, and the error for those says what to do.
    """
    row = first(total < 1 - RESCALED)
    if row is None:
        return []
    one_row = replace(table, frame=table.frame.iloc[[row]])
    shares = {}
    for role in (table.header.roles[position] for position in spare):
        try:
            shares[role] = number_cells(one_row, [role])[role][0]
        except ModelError:  # a note, or a blank
            continue
    likely = {role: share for role, share in shares.items() if 0 < share <= 1}
    return list(likely) if abs(total[row] + sum(likely.values()) - 1) <= RESCALED else []


CHAIN_ACTION = "go"  # the one action of a table with no action column

_USUAL = ("state", "action", "next_state", "probability")
_OPTIONAL = ("cost", "reward", "ends", "state_is_terminal", "start_probability", "terminal_value")
_USES = (
    "A column can be mapped to cost, reward or ends with ",
    Option("columns"),
    ", or kept as a measure with ",
    Option("measures"),
    ".",
)


@dataclass(frozen=True)
class _Rows:
    """The labels of a table, and each row's positions among them."""

    states: Labels
    actions: Labels
    state: Ints
    action: Ints
    after: Ints


def model_schema(columns: Columns, measures: Iterable[str]) -> Schema:
    if isinstance(measures, Mapping):
        raise ModelError("For a table, list the names of its columns in ", Option("measures"), ".")
    names = [] if measures is None else as_label_list(measures)
    for name in names:
        if not isinstance(name, str) or name in _USUAL + _OPTIONAL:
            raise ModelError(f"A measure cannot be named {name!r}; give it a name of its own.")
    return Schema(_USUAL, _OPTIONAL, columns, tuple(dict.fromkeys(names)))


def model_of(
    table: Table,
    schema: Schema,
    *,
    discount: float,
    terminal: TerminalLike = (),
    start: Any = None,
    sense: str | None = None,
    may_lack_rows: Sequence[str] = (),
) -> MDP:
    """The model of a table. The states in `may_lack_rows` are terminal if they have no rows."""
    declared = terminal_values(terminal)
    if "next_state" in table or "probability" in table:
        table.require("next_state", "probability")
    if not len(table):
        raise ModelError("The table has a header but no rows; add one for each transition.")
    if "next_state" not in table:
        table = lengthened(table, [*declared, *may_lack_rows])

    ends = flag_cells(table, "ends")
    resting = flag_cells(table, "state_is_terminal")
    rows = _labelled_rows(table, ends, resting)
    numbers = _numbers(table, schema.measures, resting)
    values, sense = values_and_sense(numbers.get("cost"), numbers.get("reward"), sense)
    if "action" not in table:
        _refuse_choices(table, rows.state, numbers["probability"])

    worth = _terminal_column(table, rows, resting, numbers.get("terminal_value"))
    for label, value in declared.items():
        state = _find_state(rows.states, label)
        worth[state] = worth.get(state) if value is None else value
    excused = [*worth, *(_find_state(rows.states, label) for label in may_lack_rows)]
    worth = dict.fromkeys(_states_without_rows(table, rows, ends, excused)) | worth
    if ends.any():
        # A row that ends in a terminal state still earns what that state is worth.
        valued = [state for state, value in worth.items() if value]
        ends = ends & ~np.isin(rows.after, valued)

    if start is None and "start_probability" in numbers:
        start = _same_in_a_state(table, rows, "start_probability", numbers["start_probability"])
    elif isinstance(start, str):
        start = rows.states[_find_state(rows.states, start)]
    setting = Setting(
        rows.states,
        rows.actions,
        discount,
        sense,
        start,
        {rows.states[state]: value for state, value in worth.items()},
        place=lambda row: f" ({table.where(row)})" if row < len(table) else "",
        advice=_advice(table),
    )
    mdp = model_from_outcomes(
        setting,
        rows.state,
        rows.action,
        rows.after,
        numbers["probability"],
        values,
        ends=ends,
        amounts={name: numbers[name] for name in schema.measures},
    )
    table.warn_of_unused(_missing_costs(table) if values is None else "", *_USES)
    return mdp


def _labelled_rows(table: Table, ends: Bools, resting: Bools) -> _Rows:
    sources = label_cells(table, "state")
    if "action" in table:
        choices = label_cells(table, "action", may_be_blank=resting)
    else:
        choices = (np.zeros(len(table), dtype=np.int8), [CHAIN_ACTION])
    targets = label_cells(table, "next_state", may_be_blank=ends | resting)
    states, (state, after) = shared_labels(table, "state", sources, targets)
    actions, (action,) = shared_labels(table, "action", choices)
    rows = _Rows(states, actions, state, action, after)
    if table.from_file:
        _refuse_slips(table, rows)
    return rows


def _numbers(table: Table, measures: tuple[str, ...], resting: Bools) -> dict[str, Floats]:
    """The numeric columns. In the rows of a terminal state, a blank counts as 0."""
    roles = ("probability", "cost", "reward", "start_probability", *measures)
    numbers = number_cells(table, roles, may_be_blank=resting)
    if resting.any():
        numbers = {role: np.nan_to_num(column) for role, column in numbers.items()}
    return numbers | number_cells(table, ["terminal_value"], may_be_blank=True)


def _refuse_slips(table: Table, rows: _Rows) -> None:
    """Labels such as Run and run are one label mistyped, unless the file uses both in full."""
    for twins in lookalikes(rows.states):
        if not all(state in rows.state and state in rows.after for state in twins):
            raise ModelError(slip_message(table, rows.states, twins, rows.state, rows.after))
    for twins in lookalikes(rows.actions):
        one, other = (np.unique(rows.state[rows.action == action]) for action in twins)
        if not np.array_equal(one, other):
            raise ModelError(slip_message(table, rows.actions, twins, rows.action))


def _refuse_choices(table: Table, state: Ints, probability: Floats) -> None:
    """If a chain's probabilities would do for two actions, a column of actions was missed."""
    total = np.bincount(state, probability).max()
    if table.unused and 1.5 < total < 50:
        raise table.header.lacks("action")


def _find_state(states: Labels, label: Hashable) -> int:
    """A file does not say whether 7 is a number or text, so either names it."""
    numbers = whole_numbers([str(label)])
    for spelling in (label, str(label), *([] if numbers is None else numbers.tolist())):
        found = states.find(spelling)
        if found is not None:
            return found
    return states.position(label)


def _terminal_column(
    table: Table, rows: _Rows, resting: Bools, values: Floats | None
) -> dict[int, Any]:
    """The states that the table calls terminal, each with its value, or None if it gives none."""
    if values is None:
        return dict.fromkeys(rows.state[resting].tolist())
    is_given = ~np.isnan(values)
    values = np.nan_to_num(values)
    row = first((values != 0) & ~resting)
    if row is not None:
        raise ModelError(
            f"There is a terminal_value on {table.where(row)}, but state_is_terminal is not true "
            f"there. Set it, or clear the value."
        )
    by_state = _same_in_a_state(table, rows, "terminal_value", values)
    valued = {state: by_state[state] for state in rows.state[resting & is_given].tolist()}
    return dict.fromkeys(rows.state[resting].tolist()) | valued


def _states_without_rows(table: Table, rows: _Rows, ends: Bools, excused: list[int]) -> list[int]:
    """They are terminal. Unless a state is excused, every row that leads to it must end there."""
    has_rows = np.bincount(rows.state, minlength=len(rows.states)) > 0
    known = np.append(has_rows, True)  # the last is for a blank next state
    known[excused] = True
    row = None if known.all() else first(~(known[rows.after] | ends))
    if row is not None:
        label = rows.states[rows.after[row]]
        others = (rows.states[state] for state in np.flatnonzero(known[:-1]))
        raise ModelError(
            f"The next state {label!r} on {table.where(row)} has no rows of its own."
            f"{nearest(label, others)} If episodes end there, pass ",
            Option("terminal", [label]),
            ".",
        )
    without: list[int] = np.flatnonzero(~has_rows).tolist()
    return without


def _same_in_a_state(table: Table, rows: _Rows, role: str, numbers: Floats) -> Floats:
    """Each state's number, from a column that repeats it in all the state's rows."""
    by_state = np.zeros(len(rows.states))
    by_state[rows.state] = numbers
    row = first(by_state[rows.state] != numbers)
    if row is not None:
        raise ModelError(
            f"The {role} on {table.where(row)} differs from a later one of the same state; give "
            f"all of a state's rows the same."
        )
    return by_state


def _advice(table: Table) -> str:
    """What unused columns may have to do with probabilities that do not sum to 1."""
    header = table.header
    empty = [header.names[p] for p in header.unused if p not in header.roles and header.names[p]]
    names = table.unused_names() or empty
    if not names:
        return ""
    shown = listing(map(repr, names), len(names), separator=", ")
    return (
        f" Nothing was made of the column {shown}: if it tells several models apart, keep the "
        f"rows of one."
    )


def _missing_costs(table: Table) -> str:
    names = table.unused_names()
    close = nearest("cost", names) or nearest("reward", names)
    return f"No column is named cost or reward, so they are unknown.{close} "
