"""The wide layout of a model, with a column for each next state, turned into the long one."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from lpmdp._base.arrays import Floats, first
from lpmdp._base.errors import ModelError, Option
from lpmdp.model.labels import Labels
from lpmdp.model.probabilities import RESCALED
from lpmdp.tables.cells import flag_cells, number_cells
from lpmdp.tables.labels import actions_of, labels_of, matching
from lpmdp.tables.table import SPARE, Table
from lpmdp.tables.unused import or_set_aside

# The ways to head the column of the state "good": to good, p_good, P(good), good (%) and so on.
_DRESSED = re.compile(
    r"(?:(?:p|pr|prob|probability)[ _(]+)?(?:(?:to|next)[ _]+|→ *)?(.+?)(?: ?\(%\)|\))?$",
    re.IGNORECASE | re.DOTALL,
)


def lengthened(table: Table, terminal: list[Any], counted: bool) -> Table:
    """The same transitions with the columns next_state and probability.

    A blank cell is no transition. Nor is 0, except that a count of 0 keeps a move as possible.
    """
    import pandas as pd

    if "state" not in table:
        table = _with_states(table)
    elif table.header.parts_of("state"):
        table = _with_whole_states(table)
    header = table.header
    targets = _next_states(table, terminal)
    if not targets:
        raise header.lacks("next_state")
    ending = ["ends"] if "ends" in table and "ends" not in targets else []
    numeric = [role for p, role in header.roles.items() if header.holds_numbers(p)]
    others = [role for role in numeric if not role.startswith(SPARE)]
    # All numbers are read at once, since any of them may show which is the decimal mark.
    numbers = number_cells(table, [*targets, *ending, *others], may_be_blank=True)
    total: Any = sum(np.nan_to_num(numbers[role]) for role in [*targets, *ending])
    resting = flag_cells(table, "state_is_terminal")
    spare = [p for p in table.unused if header.roles[p] not in targets]
    if counted:
        _refuse_missed_counts(table, spare, total)
    for role in () if counted else _missed_states(table, spare, np.where(resting, 1.0, total)):
        targets[role] = header.name_of(role)
        numbers |= number_cells(table, [role], may_be_blank=True)

    roles = [*targets, *ending]
    chances = np.column_stack([numbers[role] for role in roles])
    happens = ~np.isnan(chances) & (counted | (chances != 0))
    np.nan_to_num(chances, copy=False)
    happens[:, 0] |= ~happens.any(axis=1)  # an empty row stays, to be refused for its sum
    row, column = np.nonzero(happens)

    kept = [role for role in table.frame if not role.startswith(SPARE) and role != "ends"]
    frame = table.frame[kept].assign(**{role: numbers[role] for role in others}).iloc[row]
    # They are read with the states again, and so must be as a file would have them.
    written = [
        str(s) if table.from_file and not isinstance(s, tuple) else s for s in targets.values()
    ]
    labels = pd.Index(written, dtype=object, tupleize_cols=False)
    codes = np.where(column < len(targets), column, -1)
    frame = frame.assign(
        next_state=pd.Categorical.from_codes(codes, labels),
        probability=chances[row, column],
        ends=codes < 0,
    )
    return replace(table, frame=frame, unused=[p for p in spare if header.roles[p] not in targets])


def _with_states(table: Table) -> Table:
    """A bare square of numbers, or one for each action, has its rows in its columns' order."""
    header = table.header
    names = [header.names[position] for position in table.unused]
    if len(table) == 3 and [header.sample_of(p)[:1] for p in table.unused] == [["0"], ["1"]]:
        table = table.take([1, 2])  # that row of probabilities was pandas' header after all
    _, action = actions_of(table)
    if (np.bincount(action + 1)[1:] != len(names)).any():
        raise ModelError(
            f"{header.source} has no column of states, and its {len(table):,} rows and "
            f"{len(names):,} columns of numbers make no square matrix. If the header is missing, "
            f"add one, or name the columns by position, as in ",
            Option("columns", dict(enumerate(["state", "action", "next_state", "probability"]))),
            ".",
        )
    row = table.frame.groupby(action).cumcount().to_numpy()
    return replace(table, frame=table.frame.assign(state=np.array(names, dtype=object)[row]))


def _with_whole_states(table: Table) -> Table:
    """The state's several columns as one of named tuples, like the next states to come."""
    import pandas as pd

    header = table.header
    states, (state,) = labels_of(table, "state")
    labels = pd.Index(states.labels, dtype=object, tupleize_cols=False)
    parts = header.parts_of("state")
    frame = table.frame.drop(columns=parts)
    return replace(
        table,
        frame=frame.assign(state=pd.Categorical.from_codes(state, labels, ordered=True)),
        header=replace(header, roles={p: r for p, r in header.roles.items() if r not in parts}),
    )


def _next_states(table: Table, terminal: list[Any]) -> dict[str, Any]:
    """The columns that are named after a state, and that state's label."""
    own, _ = labels_of(table, "state")
    found = matching(own, terminal)
    others = [label for label, at in zip(terminal, found, strict=True) if at is None]
    states = Labels("state", tuple(dict.fromkeys([*own.labels, *others])))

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
    one_row = table.take([row])
    shares = {}
    for role in (table.header.roles[position] for position in spare):
        try:
            shares[role] = number_cells(one_row, [role])[role][0]
        except ModelError:  # a note, or a blank
            continue
    likely = {role: share for role, share in shares.items() if 0 < share <= 1}
    return list(likely) if abs(total[row] + sum(likely.values()) - 1) <= RESCALED else []


def _refuse_missed_counts(table: Table, spare: list[int], total: Floats) -> None:
    """Counts have no sum to check, so any other column of numbers may be a next state."""
    for position, name in replace(table, unused=spare).unused_columns().items():
        role = table.header.roles[position]
        try:
            counts = np.nan_to_num(number_cells(table, [role], may_be_blank=True)[role])
        except ModelError:  # a note
            continue
        if not np.array_equal(counts, total):
            raise ModelError(
                f"The column {name!r} of {table.header.source} may count the moves to a state "
                f"that has no rows. If episodes end there, pass ",
                Option("terminal", [name]),
                *or_set_aside(name),
            )
