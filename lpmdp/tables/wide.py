"""The wide layout of a model, with a column for each next state, turned into the long one."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from lpmdp._base.arrays import Floats, first
from lpmdp._base.errors import ModelError
from lpmdp.model.inputs import RESCALED
from lpmdp.model.labels import Labels
from lpmdp.tables.cells import (
    flag_cells,
    label_cells,
    matching,
    number_cells,
)
from lpmdp.tables.table import SPARE, Table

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
